"""`reference`, `inspect` and `doctor`, and the pages that `inspect` and `detect` write."""

import csv
import json
import os
import subprocess
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from inspection.plates import plate, points_of
from PIL import Image
from stream.rig import COMMAND

from boltsight.cli.main import main

HOSTILE = '<img src=x onerror="document.title=1">'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, first, sound, faulty):
    """Runs a command in a folder of scans. Returns its status, and its lines of JSON or its text."""
    monkeypatch.chdir(tmp_path)
    halves = {"left": sound[sound[:, 0] < 25], "right": sound[sound[:, 0] > -30]}
    for name, points in {"first": first, "sound": sound, "faulty": faulty, **halves}.items():
        np.save(name, points)

    def run(words):
        status = main([*words.split(), "--units", "mm", "--device", "cpu"])
        out, run.errors = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()] if "--json" in words else out

    return run


def opened(browser, path):
    """The page, checked to fit a phone, to load every picture, and to ask for nothing else."""
    page, requests = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(path).absolute().as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    counts = {
        item.get_attribute("data-count"): int(item.locator("b").inner_text())
        for item in page.locator(".counts li").all()
    }
    return page, counts


def test_exit_status_and_lines(run):
    status, (result,) = run("inspect sound.npy --reference first.npy --json")
    assert (status, [found["verdict"] for found in result["inspection"]]) == (0, ["ok"] * 6)
    assert set(result["inspection"][0]) == {
        "id",
        "center",
        "verdict",
        "lift_mm",
        "turn_deg",
        "reason",
        "cause",
        "sigma",
        "total_turn_deg",
    }
    status, text = run("inspect faulty.npy --reference first.npy")
    assert status == 1
    assert "6 expected, 3 ok, 1 loose, 1 missing, 1 unseen" in text


def test_files_given_together_are_one_pass_and_a_bad_one_is_a_lost_frame(run):
    status, (left, _, summary) = run("inspect left.npy right.npy --reference first.npy --json")
    assert [found["verdict"] for found in left["inspection"]] == ["ok"] * 4
    assert len(run("inspect left.npy --reference first.npy --json")[1][-1]["inspection"]) == 6
    assert (status, summary["sound"], summary["counts"]["ok"]) == (0, True, 6)
    Path("cut.ply").write_text("ply")
    status, (cut, *_, summary) = run("inspect cut.ply left.npy right.npy --reference first.npy --json")
    assert (status, cut["status"], summary["counts"]["ok"], summary["counts"]["frames_lost"]) == (2, "error", 6, 1)


def test_another_part_or_a_bad_reference_gives_an_error_result_and_no_verdicts(run):
    np.save("other", points_of(plate([(-30, 0), (25, 0), (70, 5)]), 1))
    status, (result, summary) = run("inspect other.npy --reference first.npy --json")
    assert (status, result["status"], "inspection" in result, "other.npy" in run.errors) == (2, "error", False, True)
    assert {(found["verdict"], found["cause"]) for found in summary["inspection"]} == {("unseen", "unaligned")}
    status, (result,) = run("inspect sound.npy --reference no.yaml --json")
    assert (status, result["status"], "no.yaml" in run.errors.splitlines()[-1]) == (2, "error", True)


def test_renewing_says_what_it_keeps(run):
    run("reference first.npy -o part.yaml")
    _, (made,) = run("reference faulty.npy -o part.yaml --keep part.yaml --json")
    (loose,) = (bolt["id"] for bolt in made["bolts"] if "loose" in (bolt["note"] or ""))
    assert (sum(bolt["retained"] for bolt in made["bolts"]), f"--accept {loose}" in run.errors) == (3, True)
    assert "1 loose" in run("inspect faulty.npy --reference part.yaml")[1]
    assert run(f"reference faulty.npy -o part.yaml --keep part.yaml --accept {loose}")[0] == 0
    assert "4 ok, 1 missing" in run("inspect faulty.npy --reference part.yaml")[1]
    _, (made,) = run("reference first.npy -o part.yaml --keep part.yaml --accept-all --json")
    assert not any(bolt["retained"] for bolt in made["bolts"])
    assert run("reference first.npy -o new.yaml --accept B1")[0] == 2


def test_status_1_is_only_ever_a_finding(run, monkeypatch):
    command = [*COMMAND, "inspect", "sound.npy", "--reference", "first.npy", "--units", "mm"]
    plain = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, text=True)
    assert (plain.returncode, "6 ok" in plain.stdout) == (0, True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as unread:
        unread.stdout.close()
    assert unread.returncode not in (0, 1)
    for where, fault, status in (
        ("inspection.measurement.scan.compare", ZeroDivisionError, 2),
        ("station.engine.load_reference", MemoryError, 2),
        ("station.engine.load_reference", ZeroDivisionError, 3),
    ):
        monkeypatch.setattr(f"boltsight.{where}", Mock(side_effect=fault))
        assert run("inspect sound.npy --reference first.npy")[0] == status


def test_reference_draws_counts_and_spares_edits_and_inputs(run):
    status, text = run("reference faulty.npy -o part.yaml --expect 6")
    assert (status, "empty hole" in text, Path("part.yaml").exists()) == (2, True, False)
    assert "4 bolts were found and 6 expected" in run.errors
    assert Image.open("part.yaml.png").width == 1400
    assert run("reference first.npy -o part.yaml --expect 6")[0] == 0
    Path("part.yaml").write_text(Path("part.yaml").read_text().replace('"B1"', "mine"))
    assert run("reference sound.npy -o part.yaml")[0] == 2
    status, (made,) = run("reference sound.npy -o part.yaml --keep part.yaml --json")
    assert (status, made["bolts"][0]["id"]) == (0, "mine")
    for words in (
        "reference first.npy -o first.npy --force",
        "inspect sound.npy --reference part.yaml --csv part.yaml",
    ):
        assert run(words)[0] == 2
        assert "will not be overwritten" in run.errors


def test_the_inspection_page_and_csv(run, browser):
    run("reference first.npy -o part.yaml")
    Path("part.yaml").write_text(Path("part.yaml").read_text().replace('"B1"', f"'{HOSTILE}'").replace('"B2"', "=1+1"))
    Path("cut.ply").write_text("ply")
    assert run("inspect faulty.npy cut.ply --reference part.yaml --report page.html --csv rows.csv")[0] == 2
    order = ["missing", "loose", "unseen", "ok", "ok", "ok"]
    rows = list(csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines()))
    assert [row["verdict"] for row in rows] == order
    assert {HOSTILE, "'=1+1"} < {row["id"] for row in rows}
    assert float(rows[1]["turn_deg"]) == pytest.approx(20, abs=3)

    page, counts = opened(browser, "page.html")
    bolts = {
        "expected": 6,
        "ok": 3,
        "loose": 1,
        "missing": 1,
        "unseen": 1,
        "unexpected": 0,
        "unlocked": 0,
        "changes": 0,
    }
    assert counts == bolts | {"frames": 1, "frames_lost": 1}
    assert page.locator("h1").inner_text() == "3 bolts to check"
    assert page.locator(".verdict").all_inner_texts() == order
    assert HOSTILE in page.locator(".id").all_inner_texts()
    before, after = (image.get_attribute("src") for image in page.locator("article.missing img").all())
    assert before != after
    assert page.locator("#overview").is_visible()
    assert "cut.ply" in page.locator(".frame.trouble").inner_text()
    assert all(
        text in page.locator("#settings").inner_text() for text in ("turn 8°, lift 0.3 mm", "bolts.onnx, SHA-256")
    )


def test_the_detection_page_puts_failures_first(run, browser):
    Path("<b>cut.ply").write_text("ply")
    assert run("detect first.npy <b>cut.ply --task bolts --report page.html")[0] == 2
    page, counts = opened(browser, "page.html")
    assert counts == {"bolts": 6, "frames": 2, "frames_not_searched": 0, "frames_lost": 1}
    assert page.locator("section h2").all_inner_texts() == ["<b>cut.ply", "first.npy"]
    assert page.locator("td", has_text="M12 hex head").count() == 6


def test_doctor_names_the_provider_and_times_a_frame(run):
    status, (facts,) = run("doctor first.npy --json")
    assert (status, facts["bolts model"]["provider"], facts["objects model"]["provider"]) == (0, "cpu", "cpu")
    assert "6 bolts" in facts["frame"]["found"]
    assert facts["frame"]["total ms"] >= facts["frame"]["bolts ms"] > 0
    assert "the bundled scan" in run("doctor --task bolts")[1]
