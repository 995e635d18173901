import json

import numpy as np
import pytest
from formats.stacking import Stacking
from stream.rig import one_bolt

from boltsight.errors import InputError
from boltsight.formats.heightmap import grid_points
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire_options import WireOptions
from boltsight.frame import Frame
from boltsight.pipeline import Pipeline
from boltsight.result import Bolt, Result
from boltsight.station.seams import Seams, own_ys

LINE = np.array([[0, 0], [1, 5], [2, 5]], np.float32)
SECOND = 10**9


def profile(**header):
    return [json.dumps({"dtype": "float32", "shape": LINE.shape} | header).encode(), LINE.tobytes()]


def decoder(max_points=10**6, **profiles):
    return Stacking(Decoder(WireOptions(content="profile", profiles=profiles), "mm"), max_points)


def reported(frames, bolt_ys, rng):
    """What a detector reports that sees each bolt with 30 mm around it, and places it to within a millimetre."""
    seams, found = Seams(), []
    for frame in frames:
        low, high = frame.points[:, 1].min(), frame.points[:, 1].max()
        start, end = own_ys(frame.header, "mm")
        ys = [y for y in bolt_ys if max(low + 30, start - 5) <= y <= min(high - 30, end + 5)]
        bolts = [Bolt((0, y + rng.uniform(-1, 1), 0), 1, 1) for y in ys]
        found += seams.once((None, None), Result(units="mm", bolts=bolts, header=frame.header)).bolts
    return sorted(bolt.center[1] for bolt in found)


@pytest.mark.parametrize("heading", [1, -1])
@pytest.mark.parametrize("pauses", [(), (20, 260), (499, 500, 510, 1100)])
@pytest.mark.parametrize("max_points", [10**6, 450])
def test_each_bolt_is_reported_once_wherever_the_seams_and_pauses_fall(heading, pauses, max_points):
    stack, frames, now = decoder(max_points), [], 0
    for y in range(1500):
        now += 2 * SECOND if y in pauses else 1000
        frames += stack.decode(profile(y=heading * y), now)
    frames += stack.flush()
    assert len(frames) >= 4
    assert sum(frame.header["stacked_profiles"]["count"] for frame in frames) == 1500
    for start in np.arange(35, 50, 0.5):
        bolt_ys = np.sort(heading * np.arange(start, 1465, 15))
        np.testing.assert_allclose(reported(frames, bolt_ys, np.random.default_rng(0)), bolt_ys, atol=1)


def test_a_bolt_is_measured_only_by_the_frames_that_may_report_it():
    pipeline = Pipeline("bolts", device="cpu")
    prepared = pipeline.prepare(Frame(one_bolt() / 1000 + (0, 7, 0), "m"))
    (bolt,) = pipeline.search(prepared).bolts
    y = bolt.center[1]
    spans = [(y, np.inf), (-np.inf, y), (y + 0.03, np.inf), (-np.inf, y - 0.03)]
    assert [pipeline.search(prepared, ys=each).bolts for each in spans] == [[bolt], [bolt], [], []]


def test_blocks_follow_each_other_and_a_lost_one_leaves_a_hole():
    stack, heights = decoder(), np.arange(1, 13, dtype=np.uint16).reshape(4, 3)
    header = {"dtype": "uint16", "shape": (4, 3), "content": "profiles", "scale": (2, 0.5, 0.1), "offset": (7, 3, 100)}
    for seq in (5, 6, 8):
        assert (
            stack.decode([b"scan", json.dumps(header | {"seq": seq, "invalid": [12]}).encode(), heights.tobytes()])
            == []
        )
    (frame,) = stack.flush()
    points = frame.points[np.isfinite(frame.points[:, 2])]
    assert np.unique(points[:, 1]).tolist() == [3 + row / 2 for row in (*range(8), *range(12, 16))]
    assert (len(points), points[4].tolist()) == (33, [9, 3.5, 100.5])


def test_a_lost_profile_leaves_a_hole_and_shifts_nothing():
    stack = decoder(step_mm=0.5)
    assert [stack.decode(profile(seq=seq)) for seq in (10, 11, 14)] == [[], [], []]
    (frame,) = stack.flush()
    assert frame.seq == 10
    np.testing.assert_array_equal(frame.points[1::3], [[1, 0, 5], [1, 0.5, 5], [1, 2, 5]])
    assert np.isnan(frame.points[::3, 2]).all()  # the (0, 0) of no return


@pytest.mark.parametrize("change", [{"seq": 0}, {"pass": "next"}, {"y": 0}])
def test_a_restart_a_new_pass_or_a_reversal_begins_a_new_run(change):
    stack = decoder()
    for seq in range(50):
        stack.decode(profile(seq=seq, y=seq))
    (old,) = stack.decode(profile(**{"seq": 50, "y": 50} | change))
    (new,) = stack.flush()
    assert (len(old.points), len(new.points), new.header["stacked_profiles"]["first"]) == (150, 3, True)


def test_sensors_are_stacked_apart_and_only_an_idle_one_is_flushed():
    stack = decoder()
    for y in range(10):
        stack.decode(profile(y=y, sensor="left"), 0)
    stack.decode(profile(y=0, sensor="right"), SECOND)
    assert [(frame.header["sensor"], len(frame.points)) for frame in stack.flush(1.5 * SECOND)] == [("left", 30)]
    assert len(stack.decode(profile(y=1, sensor="right", pass_end=True), SECOND)) == 1


def test_a_scanner_that_creeps_or_stands_cannot_fill_the_memory():
    stack = decoder(max_points=300)
    frames = [frame for step in range(1000) for frame in stack.decode(profile(y=step / 1000))]
    assert frames and max(len(frame.points) for frame in frames) <= 300
    assert not any(stack.decode(profile(y=0.999)) for _ in range(1000))
    assert stack.decode(profile(y=0.999), 2 * SECOND)  # standing still is being idle


def test_the_travel_is_never_guessed():
    with pytest.raises(InputError, match="needs a y"):
        decoder().decode(profile())


@pytest.mark.parametrize("kind", ["<u2", ">u2", "<i2", ">i2"])
def test_16_bit_heights_give_the_points_of_their_height_map(kind):
    heights = np.random.default_rng(0).integers(-40_000, 70_000, (6, 50)).clip(np.iinfo(kind).min, np.iinfo(kind).max)
    heights, scale, offset, invalid = heights.astype(kind), (2, 0.5, -0.1), (7, 0, 100), [int(heights[2, 3])]
    header = {"dtype": kind, "shape": (6, 50), "content": "profiles", "scale": scale, "offset": offset}
    stack = decoder()
    assert stack.decode([json.dumps(header | {"invalid": invalid}).encode(), heights.tobytes()]) == []
    (frame,) = stack.flush()
    np.testing.assert_array_equal(frame.points, grid_points(heights, scale, offset, invalid).astype(np.float32))
