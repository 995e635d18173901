"""A vehicle that rolls past a line scanner, whose speed and direction nobody tells."""

import csv
import json
from collections import Counter
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import pytest
import yaml
from inspection.vehicles import SCANNER, by_fastener, heights_of, inspected, messages, record, roll, vehicle, worn
from PIL import Image

from boltsight.cli.main import main
from boltsight.errors import InputError
from boltsight.formats import read_frames
from boltsight.formats.heightmap import ScaledFrame, grid_points
from boltsight.frame import Frame
from boltsight.inspection import inspect, load_reference, make_reference
from boltsight.inspection.registration.coverage import grid_of
from boltsight.reference import save_reference, storage
from boltsight_training.simulator import pose
from boltsight_training.vehicle_study import commission, enrolled

SOUND = vehicle()
WORN, VERDICTS, CHANGES = worn(SOUND)
RESTLESS = {"aside_mm": 6, "sway_mm": 4, "bounce_mm": 2, "lean_deg": 0.7, "yaw_deg": 0.2, "lead_mm": 200}


@pytest.fixture(scope="module")
def car(pipeline):
    return make_reference(pipeline, [roll(SOUND).frame()], with_sites=False)


@pytest.fixture(scope="module")
def monotonous(pipeline):
    each = vehicle(1600, designs=1)
    return each, make_reference(pipeline, [roll(each).frame()], with_sites=False)


@pytest.fixture
def run(car, tmp_path, monkeypatch, capsys):
    """Runs a command beside car.yaml. Returns its status and its last line of JSON, or its text."""
    monkeypatch.chdir(tmp_path)
    save_reference(car, Path("car.yaml"))

    def run(words):
        status = main([*words.split(), "--device", "cpu"])
        out, run.errors = capsys.readouterr()
        return status, json.loads(out.splitlines()[-1]) if "--json" in words else out

    return run


def verdicts(reference, findings):
    return [each.verdict for each in by_fastener(SOUND, reference, findings)]


def told(summary):
    return {each["id"]: each["verdict"] for each in summary["inspection"]}, sorted(
        c["change"] for c in summary["changes"]
    )


def expected(car):
    ids = [each.id for each in by_fastener(SOUND, car, car.bolts)]
    return dict(zip(ids, VERDICTS, strict=True)), ["added", "removed"]


@pytest.mark.parametrize(
    "motion",
    [
        {"speed": 0.6},
        {"speed": 1.5, "wobble": 0.1},
        {"speed": 1.15, "wobble": 0.2, "backward": True},
        {"speed": 0.9, "turned": True},
        {"turned": True, "backward": True},
        {"stop": 0.45, "standing": 1500},
        {"stop": 0.6, "back_mm": 180},
    ],
    ids=str,
)
def test_each_fault_is_found_however_it_moves(pipeline, car, motion):
    inspection = inspected(pipeline, car, roll(WORN, 1, **RESTLESS | motion))
    findings = by_fastener(SOUND, car, inspection.findings)
    wrong = [found for found, true in zip(findings, VERDICTS, strict=True) if found.verdict != true]
    # The heads that a halt has under the laser may be read too roughly, or twice with different outcomes.
    assert wrong == [] or ("stop" in motion and {each.verdict for each in wrong} == {"unseen"})
    assert len(wrong) <= 2 and np.ptp([each.center[1] for each in wrong] or [0]) < 20
    assert len(inspection.findings) == len(VERDICTS)
    assert findings[1].turn_deg == pytest.approx(35, abs=3)
    # A change beside a halt may be in doubt. Its stretch is then listed as not compared.
    uncompared = grid_of(car).uncompared(inspection.verdicts.covered) if "standing" in motion else []
    in_doubt = [
        kind for kind, (_, y, _) in CHANGES.items() for start, end in uncompared if start < y - car.origin_mm[1] < end
    ]
    assert sorted([*(each.change for each in inspection.changes), *in_doubt]) == list(CHANGES)
    for each in inspection.changes:
        assert each.center[:2] == pytest.approx(CHANGES[each.change][:2], abs=8)


@pytest.mark.parametrize("stop", np.arange(0.1, 0.9, 0.09).round(2))
def test_a_halt_anywhere_raises_no_alarm(pipeline, car, stop):
    inspection = inspected(pipeline, car, roll(SOUND, 6, speed=1.3, stop=stop, back_mm=90, **RESTLESS))
    said = verdicts(car, inspection.all_findings)
    assert (set(said) - {"unseen"}, said.count("ok") >= 20, list(inspection.changes)) == ({"ok"}, True, [])


@pytest.mark.parametrize("stop", [0.36, 0.48, 0.51])
def test_amid_equal_and_mirrored_units_it_goes_on_from_a_halt_the_right_way(pipeline, monotonous, stop):
    each, made = monotonous
    findings = inspected(pipeline, made, roll(each, 1, speed=1.1, stop=stop, back_mm=120, standing=600)).all_findings
    said = Counter(finding.verdict for finding in findings)
    assert (said.keys() - {"unseen"}, said["unseen"] <= 4) == ({"ok"}, True)


def test_a_first_unit_that_the_reference_lacks_is_not_taken_for_its_equal(pipeline):
    points = roll(each := vehicle(1500, designs=4)).frame().points
    made = make_reference(pipeline, [Frame(points[points[:, 1] < each.units[-1].start], "mm")], with_sites=False)
    findings = inspected(pipeline, made, roll(each, 1, lead_mm=300, backward=True)).all_findings
    said = Counter(finding.verdict for finding in findings)
    assert (said.keys() - {"unseen"}, said["ok"] > 40) == ({"ok"}, True)


def test_a_new_vehicle_with_equal_ends_is_not_enrolled_the_wrong_way_round(pipeline):
    (each, scanner, _), (_, _, first) = (commission(np.random.default_rng((4, 12)), sister) for sister in (0, 1))
    rolled = roll(each, 1, scanner, speed=1.06, lead_mm=57, backward=True, turned=True)
    _, (summary,) = enrolled(pipeline, make_reference(pipeline, [first.frame()], with_sites=False), [rolled.frame()])
    causes = Counter(finding.cause for finding in summary.findings)
    assert (list(summary.changes), causes["no_baseline"] > 120) == ([], True)


def test_split_pins_are_told_under_glare_and_at_speed(pipeline):
    glaring = replace(SCANNER, triangulation_deg=25, glare=0.01)
    pinned = vehicle(1200, kinds={"castle_nut": 1.0}, sizes=("M10", "M12"))
    made = make_reference(pipeline, [roll(pinned, 0, glaring).frame()], with_sites=False)
    bare = replace(pinned, units=[replace(unit, locks={}) for unit in pinned.units])
    for each, verdict in ((pinned, "ok"), (bare, "unlocked")):
        findings = inspected(pipeline, made, roll(each, 1, glaring, speed=1.45, wobble=0.1)).all_findings
        said = Counter(finding.verdict for finding in findings)
        assert (said.keys() - {"unseen"}, said["unseen"] <= 3) == ({verdict}, True)


def test_a_sister_vehicle_enrols_as_it_moves_and_then_shows_its_faults(pipeline, car):
    sister = vehicle(sister=1)
    passes = roll(sister, 1, speed=1.3, wobble=0.15, **RESTLESS), roll(sister, 2, speed=0.8, backward=True)
    own, (first, _) = enrolled(pipeline, car, (each.frame() for each in passes))
    assert {each.verdict for each in first.findings} == {"unseen"}
    # The wire that it loses is so thin that the first pass misses it.
    findings = by_fastener(SOUND, own, inspected(pipeline, own, roll(worn(sister)[0], 3, turned=True)).findings)
    wrong = [(found.cause, true) for found, true in zip(findings, VERDICTS, strict=True) if found.verdict != true]
    assert wrong in ([], [("imprecise", "ok")])


def test_new_shadows_and_glare_are_no_changes(pipeline, car):
    dazzled = replace(SCANNER, triangulation_deg=30, glare=0.01)
    inspection = inspected(pipeline, car, roll(SOUND, 2, dazzled, turned=True, **RESTLESS))
    assert (set(verdicts(car, inspection.findings)) - {"unseen"}, list(inspection.changes)) == ({"ok"}, [])


def test_a_scan_that_begins_partway_leaves_the_rest_unseen(pipeline, car):
    findings = by_fastener(SOUND, car, inspected(pipeline, car, roll(WORN, 3, lead_mm=-300, speed=1.2)).all_findings)
    assert {(each.verdict, each.cause) for each in findings[:8]} == {("unseen", "outside")}
    assert [each.verdict for each in findings[16:]] == VERDICTS[16:]


def test_a_sister_vehicle_gets_no_ok(pipeline, car):
    inspection = inspected(pipeline, car, roll(vehicle(sister=1), 1))
    assert "another specimen" in inspection.warning
    assert set(verdicts(car, inspection.findings)) <= {"loose", "unseen"}


def test_a_file_that_begins_one_equal_unit_late_is_not_laid_where_it_is_declared(pipeline):
    sound = vehicle(designs=1)
    made, skipped = make_reference(pipeline, [roll(sound).frame()], with_sites=False), sound.units[0]
    inspection = inspected(pipeline, made, roll(sound, 1, lead_mm=-skipped.end))
    said = [each.verdict for each in by_fastener(sound, made, inspection.all_findings)]
    count = len(skipped.fasteners)
    assert (set(said[:count]), set(said[count + 2 : -count])) == ({"unseen"}, {"ok"})


def test_equal_units_are_told_apart_by_their_order_or_not_at_all(pipeline, run):
    units = vehicle(designs=1).units
    same = [replace(u, fasteners=[replace(f, angle_deg=10, finish=0) for f in u.fasteners]) for u in units]
    sound = replace(SOUND, units=same)
    made = make_reference(pipeline, [roll(sound).frame()], with_sites=False)
    save_reference(made, Path("equal.yaml"))
    lacking = sound.with_unit(1, same[1].with_fastener(2, same[1].fasteners[2].removed()))
    lost = by_fastener(sound, made, made.bolts)[len(same[0].fasteners) + 2].id
    heights = heights_of(rolled := roll(lacking, 1, speed=1.1, lead_mm=same[0].end))
    record(Path("whole.mcap"), messages(heights, rolled))
    said = told(run("inspect whole.mcap --reference equal.yaml --only-verdicts --json")[1])[0]
    assert said == dict.fromkeys(made.by_id, "ok") | {lost: "missing"}
    first, last = (int((same[0].end + y) / 1.1 / 0.55) for y in (same[1].start + 20, same[2].end - 20))
    record(Path("middle.mcap"), messages(heights[first:last], rolled))
    summary = run("inspect middle.mcap --reference equal.yaml --only-verdicts --json")[1]
    assert {(each["verdict"], each["cause"]) for each in summary["inspection"]} == {("unseen", "unaligned")}


@pytest.mark.parametrize(("rows", "flag"), [(1, "--only-verdicts"), (77, "--only-verdicts"), (900, "")])
def test_blocks_of_any_size_give_the_verdicts_of_one_file(run, car, rows, flag):
    heights = heights_of(rolled := roll(WORN, 4, speed=1.3, wobble=0.15, **RESTLESS))
    record(Path("run.mcap"), messages(heights, rolled, rows))
    status, summary = run(f"inspect run.mcap --reference car.yaml --json {flag}")
    assert (status, told(summary), summary["counts"]["frames_lost"]) == (1, expected(car), 0)


def test_a_change_alone_or_a_lost_block_makes_a_pass_unsound(run):
    stony = SOUND.with_unit(1, SOUND.units[1].with_stone(np.random.default_rng(0)))
    for each, lost, wanted in ((SOUND, None, (0, True, 0)), (stony, None, (1, False, 0)), (SOUND, 3, (1, False, 1))):
        blocks = messages(heights_of(rolled := roll(each, 5, lead_mm=900)), rolled)
        Path("run.mcap").unlink(missing_ok=True)
        record(Path("run.mcap"), (parts for at, parts in enumerate(blocks) if lost is None or at != lost + 8))
        status, summary = run("inspect run.mcap --reference car.yaml --only-verdicts --json")
        assert (status, summary["sound"], summary["counts"]["frames_lost"]) == wanted


@pytest.mark.parametrize(
    ("shape", "header"),
    [
        ((1, 1), {}),
        ((900, 1), {}),
        ((2, 400), {}),
        ((900, 400), {}),
        ((900, 400), {"scale": (1e-6, 1e-6, 1)}),
        ((900, 400), {"scale": (40, 900, 1e6)}),
        ((900, 400), {"scale": (0.5, -0.5, -1), "offset": (1e9, -1e12, 1e9)}),
        ((900, 400), {"scale": (1e20, 1e20, 1e20)}),
    ],
)
@pytest.mark.parametrize("kind", ["noise", "blocks", "nothing"])
def test_profiles_of_no_vehicle_break_nothing_and_are_never_ok(run, shape, header, kind):
    heights = np.random.default_rng(0).uniform(-20, 40, shape).astype(np.float32)
    if kind == "blocks":
        heights = heights.repeat(25, axis=0).repeat(25, axis=1)[: shape[0], : shape[1]]
    record(Path("odd.mcap"), messages(heights * (np.nan if kind == "nothing" else 1), roll(SOUND), 300, **header))
    status, summary = run("inspect odd.mcap --reference car.yaml --only-verdicts --json")
    assert (status, summary["sound"], summary["counts"]["unseen"], "failed" in run.errors) == (2, False, 30, False)


def test_another_vehicle_is_not_followed(pipeline, car):
    other = vehicle(kinds={"square_head": 1.0}, sizes=("M20",), designs=2)
    with pytest.raises(InputError, match="does not align"):
        inspected(pipeline, car, roll(other, 1))


def test_a_reference_from_blocks_has_each_bolt_once_and_its_ids_run_along(pipeline, car, tmp_path):
    heights = heights_of(rolled := roll(SOUND))
    made = make_reference(
        pipeline, read_frames(record(tmp_path / "a.mcap", messages(heights, rolled))), with_sites=False
    )
    assert len(made.bolts) == len(SOUND.fasteners)
    for ours, theirs in zip(*(by_fastener(SOUND, each, each.bolts) for each in (made, car)), strict=True):
        assert made.to_input(ours.head.center) == pytest.approx(car.to_input(theirs.head.center), abs=0.3)
    assert np.diff([y for _, y, _ in made.centers()]).min() > -13


@pytest.mark.parametrize("overlap", [0, 90])
def test_exact_slices_make_a_reference_without_drift_or_doubles(pipeline, car, overlap):
    points = roll(SOUND).frame().points
    slices = (points[(start <= points[:, 1]) & (points[:, 1] < start + 170 + overlap)] for start in range(0, 880, 170))
    made = make_reference(pipeline, (Frame(each, "mm") for each in slices), with_sites=False)
    assert len(made.bolts) == len(SOUND.fasteners)
    for ours, theirs in zip(*(by_fastener(SOUND, each, each.bolts) for each in (made, car)), strict=True):
        assert made.to_input(ours.head.center) == pytest.approx(car.to_input(theirs.head.center), abs=0.3)
    assert verdicts(made, inspected(pipeline, made, roll(WORN, 2, speed=1.2)).findings) == VERDICTS


def test_a_second_pass_fills_what_the_first_did_not_see(pipeline, tmp_path):
    first, second = roll(SOUND), roll(SOUND, 1, speed=1.2, turned=True, **RESTLESS)
    heights = heights_of(first)
    x, y, _ = first.where(SOUND.fasteners[3].T_part_top[:3, 3]) - first.offset
    heights[int((y - 20) / 0.55) : int((y + 20) / 0.55), int((x - 20) / 0.55) : int((x + 20) / 0.55)] = np.nan
    both = chain(messages(heights, first), messages(heights_of(second), second, first=100, **{"pass": "B"}))
    made = make_reference(pipeline, read_frames(record(tmp_path / "a.mcap", both)), with_sites=False)
    assert len(made.bolts) == len(SOUND.fasteners)
    assert verdicts(made, inspected(pipeline, made, roll(WORN, 2, speed=0.8)).findings) == VERDICTS


def test_large_measurements_lie_beside_the_list(pipeline, car, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_MOST_INLINE_BYTES", 1000)
    save_reference(car, path := tmp_path / "car.yaml")
    assert path.stat().st_size < 5000
    assert [bolt.head.patch for bolt in load_reference(path, pipeline).bolts] == [bolt.head.patch for bolt in car.bolts]
    next(tmp_path.glob("*.measured")).unlink()
    with pytest.raises(InputError, match="has to lie beside it"):
        load_reference(path, pipeline)


def test_stretches_and_changes_reach_the_table_the_page_and_the_picture(run):
    named = 'stretches:\n  - {name: "<b>car 1", start: 0, end: 900}\n  - {name: "=bogie", start: 0, end: 240}'
    Path("car.yaml").write_text(Path("car.yaml").read_text().replace("stretches: []", named))
    np.save("worn", grid_points(heights_of(rolled := roll(WORN, 1)), rolled.scale, rolled.offset, ()))
    status, text = run("inspect worn.npy --units mm --reference car.yaml --csv a.csv --report a.html --picture a.png")
    assert (status, "2 unlocked, 2 changes" in text, "lump added" in text) == (1, True, True)
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["verdict"], rows[0]["stretch"]) == ("missing", "<b>car 1, =bogie")
    assert sorted(row["verdict"] for row in rows[-2:]) == ["added", "removed"]
    page = Path("a.html").read_text()
    assert ("5 bolts and 2 changes to check" in page, "<b>car" in page, "&lt;b&gt;car 1" in page) == (True, False, True)
    assert np.asarray(Image.open("a.png")).std() > 10


def _two_scanners(each, seed, **motion):
    """Each sees two thirds of the width. The second counts its columns from the other side, and hangs elsewhere."""
    heights = heights_of(rolled := roll(each, seed, **motion))
    third = heights.shape[1] // 3
    left = messages(heights[:, : 2 * third], rolled, sensor="left")
    own = {"scale": (-0.55, -0.55, 1.0), "offset": (40.0, 0.0, -300.0)}
    right = messages(heights[:, third:], rolled, sensor="right", **own)
    return [parts for pair in zip_longest(left, right) for parts in pair], rolled.offset[0] + 0.55 * third + 40


def test_calibrate_places_a_second_scanner_and_both_make_one_pass(run, car):
    sent, x = _two_scanners(SOUND, 1)
    record(Path("steady.mcap"), sent)
    status, text = run("calibrate steady.mcap")
    poses = {name: np.array(each["pose"]) for name, each in yaml.safe_load(text)["sensors"].items()}
    assert (status, poses["left"].tolist()) == (0, np.eye(4).tolist())
    far_corner = np.array([-100, -800, -280, 1])
    assert poses["right"] @ far_corner == pytest.approx(pose(x, 0, 300, yaw=180) @ far_corner, abs=0.7)

    Path("site.yaml").write_text(text)
    assert run("reference steady.mcap -o both.yaml --config site.yaml --expect 30")[0] == 0
    record(Path("worn.mcap"), _two_scanners(WORN, 2, speed=1.2, wobble=0.1, lead_mm=100)[0])
    for reference in ("car.yaml", "both.yaml"):
        summary = run(f"inspect worn.mcap --reference {reference} --config site.yaml --only-verdicts --json")[1]
        assert (sorted(told(summary)[0].values()), told(summary)[1]) == (sorted(VERDICTS), ["added", "removed"])


def test_calibrate_says_what_it_lacks(run):
    heights = heights_of(rolled := roll(SOUND))
    record(Path("one.mcap"), messages(heights, rolled, sensor="left"))
    assert (run("calibrate one.mcap")[0], "two scanners" in run.errors) == (2, True)
    halves = messages(heights[:800], rolled, sensor="a"), messages(heights[800:], rolled, sensor="b")
    record(Path("apart.mcap"), chain(*halves))
    assert (run("calibrate apart.mcap")[0], "b: fewer than 4 fasteners are shared with a" in run.errors) == (2, True)


def test_a_short_part_that_was_scanned_at_an_uneven_speed_is_followed_too(pipeline):
    sound, faulty = (replace(each, units=each.units[:2]) for each in (SOUND, WORN))
    made = make_reference(pipeline, [roll(sound).frame()], with_sites=False)
    rolled = roll(faulty, 1, speed=1.3, wobble=0.2)
    frame = ScaledFrame(grid_points(heights_of(rolled), rolled.scale, rolled.offset, ()), "mm")
    findings = inspect(pipeline, pipeline.prepare(frame), None, made).findings
    assert (made.is_long, [each.verdict for each in by_fastener(sound, made, findings)]) == (False, VERDICTS[:16])
