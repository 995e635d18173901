"""What `inspect` did not see, or saw in two ways, is never sound."""

import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from inspection.plates import SCATTERED, changed, plate, points_of
from inspection.vehicles import heights_of, roll, stored, vehicle

from boltsight.cli.main import main
from boltsight.inspection import Fusion, Seen, decide
from boltsight.inspection.measurement import Lift, Look, Measurement, Reading

SOUND = vehicle()


@pytest.fixture(scope="module")
def car(pipeline, tmp_path_factory):
    return stored(pipeline, SOUND, tmp_path_factory.mktemp("car"))


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    """Returns the exit status, and the last line of JSON or else the text."""
    monkeypatch.chdir(tmp_path)

    def inspect(scan, reference, *flags):
        status = main(["inspect", scan, "--reference", str(reference), "--units", "mm", "--device", "cpu", *flags])
        out = capsys.readouterr().out
        return status, json.loads(out.splitlines()[-1]) if "--json" in flags else out

    return inspect


@pytest.mark.parametrize("past_mm", [-50, -30, -15, 0, 30])
def test_a_stone_beside_the_laser_at_a_halt_is_a_change_or_a_stretch_that_was_not_compared(inspect, car, past_mm):
    unit = SOUND.units[1]
    stony, y = SOUND.with_unit(1, unit.with_stone(np.random.default_rng(0))), unit.free_spot[1]
    # It takes 33 mm to brake.
    np.save("halt", roll(stony, 1, stop=(y + past_mm - 33) / SOUND.length, lead_mm=50).frame().points)
    status, result = inspect("halt.npy", car, "--only-verdicts", "--json")
    places = [each["center"][1] for each in result["changes"]] + [np.mean(each) for each in result["uncompared"]]
    assert (status, result["outcome"] != "sound", min(abs(np.subtract(places, y))) < 25) == (1, True, True)


@pytest.mark.parametrize(("blank_mm", "outcome"), [(0, "sound"), (30, "sound"), (70, "incomplete")])
def test_a_stretch_without_returns_that_is_too_long_for_a_shadow_is_not_sound(inspect, car, blank_mm, outcome):
    heights, middle = heights_of(rolled := roll(SOUND, 1)), SOUND.units[1].end + 2
    heights[int((middle - blank_mm / 2) / 0.55) : int((middle + blank_mm / 2) / 0.55)] = np.nan
    np.save("blank", heights)
    flags = "--only-verdicts", "--scale", "0.55,0.55,1", f"--offset={rolled.offset[0]},0,0"
    status, result = inspect("blank.npy", car, *flags, "--json")
    assert (status, result["outcome"], result["coverage"]["fasteners"]) == (outcome != "sound", outcome, 1)
    assert result["coverage"]["surface"] == pytest.approx(1 - blank_mm / SOUND.length, abs=0.02)
    if outcome != "sound":
        assert result["uncompared"] == [pytest.approx([middle - 35, middle + 35], abs=7)]
        assert "the surface was not compared from" in inspect("blank.npy", car, *flags, "--report", "a.html")[1]
        assert "not all of the surface was compared" in Path("a.html").read_text()


@pytest.mark.parametrize("place", [(28, 0), (29, 41), (-31, 2), (-80, 1)])
def test_a_14_mm_cube_between_the_bolts_is_a_change(inspect, first, sound, place):
    np.save("before", first)
    np.save("after", sound + np.outer((abs(sound[:, :2] - place) < 7).all(axis=1), (0, 0, 14)))
    assert inspect("after.npy", "before.npy", "--json")[1]["outcome"] == "faults"


def test_one_imprecise_reading_is_incomplete_and_a_missing_bolt_is_a_fault(inspect, first):
    np.save("before", first)
    np.save("lifted", points_of(changed(plate(), {1: (0, 0.28)}), 1))
    np.save("lacking", points_of(changed(plate(), {1: None}), 1))
    told = [inspect(name, "before.npy", "--json")[1] for name in ("lifted.npy", "lacking.npy")]
    assert [(each["outcome"], each["coverage"]["fasteners"]) for each in told] == [
        ("incomplete", 0.83333),
        ("faults", 1),
    ]


@pytest.mark.parametrize("kind", [np.uint16, np.int16])
def test_the_top_of_a_16_bit_range_is_no_surface(inspect, kind):
    top, ceiling_mm = np.iinfo(kind).max, plate().fasteners[0].height + 0.15

    def save(name, part, with_holes):
        points = points_of(part, 0, pitch=(0.5, 0.5), tilt_deg=0)
        grid = np.full((260, 400), top if with_holes else np.iinfo(kind).min, kind)
        column, row = np.rint(2 * (points[:, :2] + (100, 65))).astype(int).T
        grid[row, column] = np.minimum(top, top + 1000 * (points[:, 2] - ceiling_mm))
        if with_holes:
            grid[115:145, 240:270] = top
        np.save(name, grid)
        return f"{name}.npy"

    before, after = save("before", plate(), False), save("after", changed(plate(), {2: (0, 2)}), True)
    result = inspect(after, before, "--scale", "0.5,0.5,0.001", "--offset=-100,-65,0", "--json")[1]
    (wrong,) = (each for each in result["inspection"] if each["verdict"] != "ok")
    assert (wrong["center"][:2], result["changes"]) == (pytest.approx(SCATTERED[2], abs=2), [])


@pytest.mark.parametrize(
    ("looks", "told"),
    [
        ([(0, 1, False), (20, 1, True)], ("unseen", "conflict")),
        ([(0, 1, False), (20, 1, False)], ("loose", None)),
        ([(0, 1, False), (14, 4, False), (0, 30, False)], ("unseen", "conflict")),
        ([(0, 1, False), (0, 1, False), (20, 1, True)], ("unseen", "conflict")),
        ([(6, 0.5, False), (7.5, 1.5, False), (3, 30, False)], ("ok", None)),
        ([(0, 30, False), (20, 1, True)], ("unseen", "imprecise")),
    ],
)
def test_looks_that_disagree_are_not_ok_in_any_order(reference, looks, told):
    """Each look is a turn, its sigma, and whether it lay at a halt."""
    bolt = reference.bolts[0]
    for order in permutations(looks):
        fusion = Fusion(reference)
        for turn, sigma, at_a_halt in order:
            measured = Measurement("there", Reading(turn, sigma), lift=Lift(0, 0.05), misregistered=0.03 * at_a_halt)
            fusion.add(Seen([Look(bolt.id, bolt.head, measured)]))
        (found,) = decide(fusion.seen, reference).findings
        assert (found.verdict, found.cause) == told
