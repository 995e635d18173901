"""Where a pass's rows are laid, and how honest the stated doubt is."""

import subprocess
import sys

import numpy as np
import pytest
from inspection.vehicles import SCANNER, by_fastener, heights_of, inspected, messages, record, roll, vehicle, worn

from boltsight.formats.heightmap import HeightGrid, ScaledFrame, grid_points
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame, GridFrame
from boltsight.inspection import Fusion, Inspector, decide, inspect, make_reference
from boltsight.inspection.inspect import inspect_frame
from boltsight.inspection.registration.coverage import grid_of
from boltsight.reference import save_reference
from boltsight_training.simulator.bogies import random_flank, random_underside
from boltsight_training.simulator.conditions import Conditions
from boltsight_training.simulator.everyday import EverydayVehicle
from boltsight_training.simulator.passes import simulate_pass
from boltsight_training.simulator.rolling import Motion

SOUND = vehicle()
WORN, VERDICTS, CHANGES = worn(SOUND)


@pytest.fixture(scope="module")
def car(pipeline):
    return make_reference(pipeline, [roll(SOUND).frame()], with_sites=False)


@pytest.mark.parametrize(("lean", "yaw", "turned"), [(3, 1.4, False), (-3, 1.4, True), (3, -1.4, True)])
def test_the_lean_and_the_yaw_that_the_manual_promises_hide_no_fault(pipeline, car, lean, yaw, turned):
    rolled = roll(WORN, 1, speed=1.1, wobble=0.1, lead_mm=100, lean_deg=lean, yaw_deg=yaw, turned=turned)
    inspection = inspected(pipeline, car, rolled)
    assert [each.verdict for each in by_fastener(SOUND, car, inspection.findings)] == VERDICTS
    assert sorted(each.change for each in inspection.changes) == list(CHANGES)


@pytest.mark.parametrize(("stop", "back_mm"), [(0.14, 0), (0.49, 150), (0.84, 30)])
def test_a_slow_vehicle_that_halts_is_not_slid_on_over_what_follows(pipeline, car, stop, back_mm):
    rolled = roll(SOUND, 7, speed=0.85, stop=stop, back_mm=back_mm, turned=True, lead_mm=200, sway_mm=4, bounce_mm=2)
    inspection = inspected(pipeline, car, rolled)
    said = [each.verdict for each in inspection.all_findings]
    assert (set(said) - {"unseen"}, list(inspection.changes)) == ({"ok"}, [])
    assert said.count("unseen") <= 3


@pytest.fixture(scope="module", params=[random_underside, random_flank])
def on_a_bogie(pipeline, request):
    """A vehicle, its reference, and the ids of its fasteners that do not spin, in its own order."""
    sound = request.param(np.random.default_rng(0), 1200, axles=1)
    first = simulate_pass(np.random.default_rng(0), sound, SCANNER)
    made = make_reference(pipeline, [first.roll.frame()], with_sites=False)
    gaps = [np.linalg.norm(made.centers() - each.center, axis=1) for each in first.fasteners if not each.spins]
    return sound, made, {made.bolts[each.argmin()].id for each in gaps}


@pytest.mark.parametrize(("seed", "speed"), [(1, 0.4), (2, 2.0), (4, 1.3)])
def test_fasteners_on_parts_that_ride_and_swing_are_found_at_any_speed(pipeline, on_a_bogie, seed, speed):
    sound, made, ids = on_a_bogie
    conditions = Conditions(bogies=1, axles=1, swing=1, spin=1, shaking=0.25, glints=0.3)
    motion = Motion(speed, wobble=0.05, lead_mm=50, turned=seed == 2)
    rolled = simulate_pass(np.random.default_rng(seed), sound, SCANNER, conditions, motion=motion).roll
    findings = [each for each in inspected(pipeline, made, rolled).all_findings if each.id in ids]
    assert {each.cause or each.verdict for each in findings} <= {"ok", "imprecise", "hidden", "unaligned"}
    # Beside a spinning disc, the rows' shapes can fit too badly to vouch for a head.
    assert sum(each.lift_mm is None for each in findings) <= 2
    # A thin wire can fall between the profiles of a fast pass, and is then hidden.
    assert sum(each.verdict == "ok" for each in findings) >= 0.7 * len(ids) > 10


def _strip(absent):
    """Heights of four pairs of hexagons beside a rib. A lost one leaves a hole that returns nothing."""
    rng = np.random.default_rng(0)
    ys, xs = np.mgrid[0:250:0.5, 0:140:0.5]
    heights = 8.0 * (abs(xs - 10 - 0.04 * ys) < 4)
    for index in range(8):
        x, y = np.array([55 + 55 * (index % 2), 32 + 62 * (index // 2)]) + rng.uniform(-6, 6, 2)
        turns = rng.uniform(0, np.pi) + np.radians([0, 60, 120])
        across = np.max([abs((xs - x) * np.cos(turn) + (ys - y) * np.sin(turn)) for turn in turns], axis=0)
        out = np.hypot(xs - x, ys - y)
        if index in absent:
            heights[out < 8] = np.nan
        else:
            heights += np.where(across < 12, 13 - np.maximum(out - 11.3, 0) / 2, 3 * (out < 15))
    return (heights + np.random.default_rng(len(absent)).normal(0, 0.03, heights.shape)).astype(np.float32)


@pytest.mark.parametrize("absent", [(0, 1), (6, 7), (0, 1, 6, 7)])
@pytest.mark.parametrize("heading", [1, -1])
def test_lost_first_and_last_bolts_are_missing_under_a_profiler(pipeline, absent, heading):
    def points(heights):
        return grid_points(heights, (0.5, 0.5, 1), (0, 0, 0), ())

    strip = make_reference(pipeline, [ScaledFrame(points(_strip(())), "mm")], with_sites=False)
    frame = Frame(points(_strip(absent)[::heading]), "mm", header={STACKED: {"first": True, "last": True}})
    findings = inspect(pipeline, pipeline.prepare(frame), None, strip).all_findings
    said = {2 * int(each.center[1] // 62) + (each.center[0] > 82): each.verdict for each in findings}
    assert said == {index: "missing" if index in absent else "ok" for index in range(8)}


def _in_blocks(pipeline, car, rolled, heights, cuts, as_a_grid):
    """The verdicts on a pass that is cut at these profiles, and where its rows were laid, in cells."""
    inspector, fusion, ys = Inspector(pipeline, car, {}, keeps_scans=True), Fusion(car), []
    for first, end in zip([0, *cuts], [*cuts, len(heights)], strict=True):
        offset = (rolled.offset[0], first * rolled.scale[1], 0)
        header = {STACKED: {"first": first == 0, "last": end == len(heights)}}
        grid = HeightGrid(heights[first:end], rolled.scale, offset)
        frame = (GridFrame.of(grid, "mm") if as_a_grid else Frame(grid[:], "mm")).but(header=header)
        inspection = inspect_frame(inspector, pipeline.prepare(frame))
        fusion.add(inspection.seen)
        ys += [scan.first + scan.ys for scan in inspection.scans]
    return decide(fusion.seen, car, "outside"), np.concatenate(ys)


@pytest.mark.parametrize("motion", [{"speed": 1.3, "wobble": 0.15}, {"stop": 0.6, "back_mm": 120}], ids=str)
@pytest.mark.parametrize("as_a_grid", [False, True])
def test_cutting_a_pass_into_other_blocks_changes_nothing(pipeline, car, motion, as_a_grid):
    heights = heights_of(rolled := roll(WORN, 4, lead_mm=100, sway_mm=3, lean_deg=1, turned=True, **motion))
    whole, ys = _in_blocks(pipeline, car, rolled, heights, [], as_a_grid)
    rng = np.random.default_rng(0)
    for count in (1, 7, 150):
        cuts = np.sort(rng.choice(np.arange(1, len(heights)), count, replace=False)).tolist()
        cut, cut_ys = _in_blocks(pipeline, car, rolled, heights, cuts, as_a_grid)
        assert cut_ys == pytest.approx(ys, abs=0.02)
        assert [each.change for each in cut.changes] == [each.change for each in whole.changes]
        for ours, theirs in zip(cut.findings, whole.findings, strict=True):
            assert (ours.id, ours.verdict, ours.cause) == (theirs.id, theirs.verdict, theirs.cause)
            # Each block is rounded to float32 by itself, so a fit may draw other points.
            assert ours.turn_deg is None or abs(ours.turn_deg - theirs.turn_deg) < theirs.sigma.turn_deg


_NEW_KERNELS = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from boltsight.config import Config
from boltsight.formats import read_frames
from boltsight.formats.arrivals import Arrival
from boltsight.inspection import load_reference
from boltsight.pipeline import Pipeline
from boltsight.station import Engine, Station
from pathlib import Path

def loaded():
    kernels = [each for each in gc.get_objects() if type(each) in Dispatcher.__subclasses__()]
    return {f"{each.__name__}{types}" for each in kernels for types in each.signatures}

pipeline = Pipeline("inspect", device="cpu")
car = load_reference(Path("car.yaml"), pipeline)
engine = Engine(pipeline, {None: car})
engine.warm_up()
before = loaded()
arrivals = (Arrival(frame, at) for at, frame in enumerate(read_frames(Path("run.mcap")), 1))
events = list(Station(engine, Config()).run(arrivals))
assert any("_profile_hashes" in each for each in before) and events[-1].outcome == "faults"
print(*loaded() - before, sep="\\n", end="")
"""


def test_after_the_warm_up_a_pass_needs_no_further_kernel(car, tmp_path):
    save_reference(car, tmp_path / "car.yaml")
    rolled = roll(WORN, 4, lead_mm=100, stop=0.6, back_mm=120, turned=True)
    record(tmp_path / "run.mcap", messages(heights_of(rolled), rolled))
    done = subprocess.run([sys.executable, "-c", _NEW_KERNELS], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize(("number", "index"), [(3, 18), (8, 15)])
def test_an_everyday_pass_is_laid_on_its_own_bay_and_its_beams_stay_straight(pipeline, number, index):
    """Both axles of a bogie are built alike, and a lever's nuts outweigh the beams beside it."""
    everyday = EverydayVehicle(100, number)
    made = make_reference(pipeline, [everyday.sound_passes[0].roll.frame()], with_sites=False)
    inspection = inspected(pipeline, made, everyday.passing("everyday", index).roll)
    grid = grid_of(made)
    assert grid.share(inspection.verdicts.covered, made.zones) > 0.85 * grid.share(None, made.zones)
    assert all(each.extent[1] < 150 for each in inspection.changes)
    assert sum(each.turn_deg is not None and abs(each.turn_deg) < 6 for each in inspection.findings) > 0.8 * len(
        made.bolts
    )


def test_a_split_pin_that_has_swung_with_its_lever_is_not_gone(pipeline):
    everyday = EverydayVehicle(100, 0)
    made = make_reference(pipeline, [everyday.sound_passes[0].roll.frame()], with_sites=False)
    findings = inspected(pipeline, made, everyday.passing("everyday", 18).roll).findings
    assert "unlocked" not in {each.verdict for each in findings}
    assert sum(made.by_id[each.id].head.kind == "castle_nut" and each.turn_deg is not None for each in findings) >= 3
