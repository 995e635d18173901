"""Where a pass's rows are laid, and how honest the stated doubt is."""

import subprocess
import sys

import numpy as np
import pytest
from inspection.vehicles import by_fastener, heights_of, inspected, messages, record, roll, vehicle, worn

from boltsight.formats.heightmap import ScaledFrame, grid_points
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame
from boltsight.inspection import Fusion, Inspector, decide, inspect, make_reference
from boltsight.inspection.inspect import inspect_frame
from boltsight.reference import save_reference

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


def _in_blocks(pipeline, car, rolled, heights, cuts):
    """The verdicts on a pass that is cut at these profiles, and where its rows were laid, in cells."""
    inspector, fusion, ys = Inspector(pipeline, car, {}, keeps_scans=True), Fusion(car), []
    for first, end in zip([0, *cuts], [*cuts, len(heights)], strict=True):
        offset = (rolled.offset[0], first * rolled.scale[1], 0)
        header = {STACKED: {"first": first == 0, "last": end == len(heights)}}
        frame = Frame(grid_points(heights[first:end], rolled.scale, offset, ()), "mm", header=header)
        inspection = inspect_frame(inspector, pipeline.prepare(frame))
        fusion.add(inspection.seen)
        ys += [scan.first + scan.ys for scan in inspection.scans]
    return decide(fusion.seen, car, "outside"), np.concatenate(ys)


@pytest.mark.parametrize("motion", [{"speed": 1.3, "wobble": 0.15}, {"stop": 0.6, "back_mm": 120}], ids=str)
def test_cutting_a_pass_into_other_blocks_changes_nothing(pipeline, car, motion):
    heights = heights_of(rolled := roll(WORN, 4, lead_mm=100, sway_mm=3, lean_deg=1, turned=True, **motion))
    whole, ys = _in_blocks(pipeline, car, rolled, heights, [])
    rng = np.random.default_rng(0)
    for count in (1, 7, 150):
        cuts = np.sort(rng.choice(np.arange(1, len(heights)), count, replace=False)).tolist()
        cut, cut_ys = _in_blocks(pipeline, car, rolled, heights, cuts)
        assert cut_ys == pytest.approx(ys, abs=0.02)
        assert [each.change for each in cut.changes] == [each.change for each in whole.changes]
        for ours, theirs in zip(cut.findings, whole.findings, strict=True):
            assert (ours.id, ours.verdict, ours.cause) == (theirs.id, theirs.verdict, theirs.cause)
            # Each block is rounded to float32 by itself, so a fit may draw other points.
            assert ours.turn_deg is None or abs(ours.turn_deg - theirs.turn_deg) < theirs.sigma.turn_deg / 2


_NEW_KERNELS = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from boltsight.config import Config
from boltsight.formats import read_frames
from boltsight.formats.arrivals import Arrival
from boltsight.inspection import load_reference
from boltsight.inspection.warm_up import warm_up_inspection
from boltsight.pipeline import Pipeline
from boltsight.station import Engine, Station
from pathlib import Path

def loaded():
    kernels = [each for each in gc.get_objects() if type(each) in Dispatcher.__subclasses__()]
    return {f"{each.__name__}{types}" for each in kernels for types in each.signatures}

pipeline = Pipeline("inspect", device="cpu")
car = load_reference(Path("car.yaml"), pipeline)
pipeline.warm_up()
warm_up_inspection(pipeline, [car], {})
before = loaded()
arrivals = (Arrival(frame, at) for at, frame in enumerate(read_frames(Path("run.mcap")), 1))
events = list(Station(Engine(pipeline, {None: car}), Config()).run(arrivals))
assert any("_profile_hashes" in each for each in before) and events[-1].outcome == "faults"
print(*loaded() - before, sep="\\n", end="")
"""


def test_after_the_warm_up_a_pass_needs_no_further_kernel(car, tmp_path):
    save_reference(car, tmp_path / "car.yaml")
    rolled = roll(WORN, 4, lead_mm=100, stop=0.6, back_mm=120, turned=True)
    record(tmp_path / "run.mcap", messages(heights_of(rolled), rolled))
    done = subprocess.run([sys.executable, "-c", _NEW_KERNELS], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
