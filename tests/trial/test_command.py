"""`boltsight trial`, and its page."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from inspection.plates import SCATTERED, changed, moved, plate, points_of, without
from inspection.test_commands import HOSTILE, opened

from boltsight.cli.main import main
from boltsight.reference import save_reference


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, reference, sound):
    """Returns the status, and the JSON or the text."""
    monkeypatch.chdir(tmp_path)
    save_reference(reference, tmp_path / "plate.yaml")
    np.save("sound", sound)

    def run(words, *more):
        status = main(["trial", *words.split(), *more, "--reference", "plate.yaml", "--units", "mm", "--device", "cpu"])
        out, run.errors = capsys.readouterr()
        return status, json.loads(out) if "--json" in words else out

    return run


@pytest.fixture(scope="module")
def ids(reference):
    """In the order of the plate's fasteners."""
    centers = np.array(reference.centers())[:, :2]
    return [reference.bolts[np.linalg.norm(centers - place, axis=1).argmin()].id for place in SCATTERED]


def test_a_hidden_fastener_and_a_false_alarm_are_not_guarded(run, ids):
    np.save("odd", moved(without(points_of(changed(plate(), {1: (20, None)}), 2), SCATTERED[3])))
    status, trial = run("odd.npy --rounds 4 --json")
    assert status == 0
    assert {each["weakness"]: each["ids"] for each in trial["unguarded"]} == {
        "false_alarm": [ids[1]],
        "hidden": [ids[3]],
    }
    assert [each["id"] for each in trial["passes"][0]["false_alarms"]] == [ids[1]]
    assert {each["id"] for each in trial["plantings"] if not each["spot"]} == set(ids) - {ids[1], ids[3]}
    assert (trial["groups"][0]["fasteners"], trial["groups"][0]["guarded"]) == (6, 4)


def test_seeded_faults_are_answered_and_are_no_false_alarms(run, ids):
    np.save("seeded", without(points_of(changed(plate(), {0: (20, None), 1: None, 2: (3, None)}), 2), SCATTERED[3]))
    rows = [f"{ids[0]},loose,20", f"{ids[1]},missing,", f"{ids[2]},loose,3", f"{ids[3]},loose,", f"{ids[4]},loose,"]
    Path("faults.csv").write_text("id,fault,turn_deg,scan\n" + "".join(f"{row},seeded\n" for row in rows))
    status, trial = run("sound.npy seeded.npy --seeded faults.csv --rounds 1 --json")
    assert status == 0
    assert [each["answer"] for each in trial["seeded"]] == ["alarmed", "alarmed", "ok", "unseen", "wrongly_ok"]
    assert [(each["ok"], each["false_alarms"], each["false_changes"]) for each in trial["passes"]] == [
        (6, [], []),
        (1, [], []),
    ]
    assert [each["id"] for each in trial["fasteners"] if each["weakness"] == "missed_seeded"] == [ids[4]]
    assert not Path(os.environ["STATE_DIRECTORY"]).exists()


def test_bad_input_is_refused_with_its_cause(run):
    Path("faults.csv").write_text("id,fault,scan\nB1,loose,monday\n")
    np.save("other", points_of(plate([(-30, 0), (25, 0), (70, 5)]), 1))
    for words, cause in (
        ("sound.npy --seeded faults.csv", "line 2: no scan or pass is called 'monday'"),
        ("sound.npy --seeded none.csv", "none.csv"),
        ("sound.npy --seeded faults.csv --report faults.csv", "faults.csv"),
        ("sound.npy other.npy", "other.npy"),
    ):
        assert run(words) == (2, "")
        assert cause in run.errors


def test_the_page_has_the_figures_and_keeps_names_as_text(run, browser, sound):
    np.save(HOSTILE, sound)
    status, text = run("--rounds 16 --report trial.html", f"{HOSTILE}.npy")
    assert (status, "0 false alarms in 6 readings" in text, "no new shadows" in text) == (0, True, True)
    page, counts = opened(browser, "trial.html")
    assert (counts["passes"], counts["fasteners"], counts["guarded"], counts["false_alarms"]) == (1, 6, 6, 0)
    assert sum(map(int, page.locator("#faults td:nth-child(2)").all_inner_texts())) == counts["faults_planted"]
    assert "no a90/95: fewer than 60 faults" in page.locator("#faults").inner_text()
    assert page.locator("#passes td").first.inner_text() == f"{HOSTILE}.npy"
    assert page.title() == "Trial of plate.yaml"
    assert (page.locator("figure svg").count(), page.locator("#fasteners tbody tr").count()) == (5, 6)
