"""What scanners' SDKs hand over beside a grid of heights."""

import json
import runpy
from itertools import islice
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from formats.stacking import Stacking

from boltsight.formats.arrivals import is_tag
from boltsight.formats.wire.decoder import BadMessage, Decoder
from boltsight.formats.wire_options import WireOptions

BLOCK = {"content": "profiles", "scale": (1, 0.5, 1)}


def message(array, **header):
    dtype = array.dtype.descr if array.dtype.names else array.dtype.str
    return [json.dumps({"dtype": dtype, "shape": array.shape, "units": "mm"} | header).encode(), array.tobytes()]


def stacked(messages, **options):
    stack = Stacking(Decoder(WireOptions(**options)))
    return [frame for parts in messages for frame in stack.decode(parts)] + stack.flush()


def runs(key, values, rows=50, lost=(), **profiles):
    """For each run, the y of each profile by its number, which is also its height."""
    heights, blocks = np.arange(len(values), dtype=np.float32)[:, None] + 1, []
    for seq, row in enumerate(range(0, len(values), rows)):
        own = {key: [int(value) for value in values[row : row + rows]], "seq": seq}
        blocks += [] if seq in lost else [message(heights[row : row + rows], **BLOCK, **own)]
    frames = stacked(blocks, profiles={"frame_mm": 1e5} | profiles)
    return [{int(z) - 1: y for _, y, z in frame.points.tolist()} for frame in frames]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", [np.uint16, np.int16, np.uint32, np.int32, np.int64])
def test_counts_give_the_places_through_a_wrap_and_a_lost_block(kind, sign):
    travel = sign * np.cumsum(np.r_[0, np.linspace(400, 1800, 399)].astype(int))
    edge = min(np.iinfo(kind).max, 2**40)
    (ys,) = runs("encoder_counts", (edge - travel[70] + travel).astype(kind), lost=[4], encoder_mm=0.001)
    assert list(ys) == [*range(200), *range(250, 400)]
    np.testing.assert_allclose(list(ys.values()), travel[list(ys)] / 1000, atol=0.001)


def test_a_halt_adds_nothing_and_a_roll_back_is_a_run_of_its_own():
    counts = np.r_[0:100, 99 - np.arange(300) % 3, 99:40:-1, 40:150]
    forth, back, on = runs("encoder_counts", counts * 50, encoder_mm=0.01)
    assert list(forth) == list(range(100))
    assert (np.diff(list(back.values())) < 0).all() and max(back.values()) == pytest.approx(39.25, abs=0.3)
    for ys in (forth, back, on):
        np.testing.assert_allclose(list(ys.values()), counts[list(ys)] / 2, atol=0.01)


def test_a_coarse_encoder_leaves_no_steps_whatever_the_size_of_the_blocks():
    travel = np.arange(600) * 0.43
    (ys,), (singly,) = (runs("encoder_counts", travel // 2, rows, encoder_mm=2) for rows in (200, 1))
    assert ys == singly
    assert np.ptp([ys[row] - travel[row] for row in range(130, 600)]) < 0.25


def test_a_counter_or_a_clock_that_is_set_costs_no_profile():
    numbers = np.arange(300)
    for key, values in (
        ("encoder_counts", np.where(numbers < 120, 5_000_000, 0) + 50 * numbers),
        ("stamps_ns", np.select([numbers < 120, numbers < 220], [10**18, 0], 10**12) + 1000 * numbers),
    ):
        (ys,) = runs(key, values, encoder_mm=0.01)
        np.testing.assert_allclose(list(ys.values()), numbers / 2, atol=0.01)


def test_stamps_give_the_places_at_the_first_rate_or_at_the_given_one():
    ticks = np.cumsum(np.r_[0, np.full(249, 2), np.full(100, 3), 40, np.full(49, 2)])
    for rate, step in ({}, 0.25), ({"rate_hz": 1000}, 0.5):
        (ys,) = runs("stamps_ns", 10**18 + ticks * 10**6, lost=[5], **rate)
        assert len(ys) == 350
        np.testing.assert_allclose(list(ys.values()), ticks[list(ys)] * step, atol=0.001)


def test_single_profiles_and_msgpack_carry_counts_too():
    line, options = np.float32([[1, 5]]), {"profiles": {"step_mm": 1, "encoder_mm": 0.001}}
    (frame,) = stacked([message(line, content="profile", encoder_counts=n) for n in (9000, 8000, 6000)], **options)
    np.testing.assert_allclose(frame.points[:, 1], [0, -1, -3], atol=0.001)
    assert "encoder_counts" not in frame.header

    def packed(array):
        return {"nd": True, "type": array.dtype.str, "shape": array.shape, "data": array.tobytes()}

    block = {"heights": packed(np.ones((40, 3))), "encoder_counts": packed(np.arange(40) * 700), "units": "mm"}
    (frame,) = stacked([[msgpack.packb(block | BLOCK)]], format="msgpack", **options)
    np.testing.assert_allclose(frame.points[::3, 1], np.arange(40) * 0.7, atol=0.001)


@pytest.mark.parametrize("where", ["header", "config"])
def test_pairs_honour_their_scale_offset_and_markers(where):
    pairs = np.int16([[-100, 40], [0, 7], [-32768, 3], [32767, 3], [5, -32768], [0, 0], [30, 99], [70, 0]])
    grid = {"scale": (0.1, 1, 0.5), "offset": (2, 0, 10), "invalid": [99]}
    header, options = (grid, {}) if where == "header" else ({}, grid)
    single = message(pairs, content="profile", y=0, **header)
    block = message(pairs[None], content="profiles", channels=["x", "z"], **header)
    for parts in (single, block):
        (frame,) = stacked([parts], **options)
        assert frame.points[np.isfinite(frame.points[:, 2])].tolist() == [[-8, 0, 30], [2, 0, 13.5], [9, 0, 10]]


@pytest.mark.parametrize("content", ["height_map", "profiles", "profile"])
def test_intensities_are_never_heights(content):
    heights = np.uint16([[5, 6, 7]])[0 if content == "profile" else ...]
    header, bright = {"content": content, "scale": (1, 1, 1), "y": 0}, np.full_like(heights, 200, np.uint8)
    beside = message(np.stack([bright, heights], axis=-1), channels=["intensity", "z"], **header)
    record = message(np.rec.fromarrays([heights, bright], names="Z,luminance"), **header)
    for parts in (beside, record):
        (frame,) = stacked([message(bright, content="intensity"), parts])
        assert frame.points.tolist() == [[0, 0, 5], [1, 0, 6], [2, 0, 7]]


@pytest.mark.parametrize(
    ("shape", "header", "cause"),
    [
        ((4, 5, 2), BLOCK, "needs channels"),
        ((4, 5, 2), BLOCK | {"channels": ["x", "intensity"]}, "none of the channels"),
        ((4, 5, 2), BLOCK | {"channels": ["x", "z", "intensity"]}, "does not fit"),
        ((4, 5, 2), BLOCK | {"channels": ["x", "z"], "content": "height_map"}, "has no x"),
        ((4, 5, 3), {"channels": ["x", "z", "intensity"]}, "no x, y and z"),
        ((5, 3), {"content": "profile"}, "channels named"),
        ((2, 5), BLOCK | {"encoder_counts": [1, 2]}, "encoder_mm"),
        ((2, 5), BLOCK | {"stamps_ns": [1, 2, 3]}, "each of the 2 profiles"),
        ((2, 5), BLOCK | {"stamps_ns": [1, None]}, "each of the 2 profiles"),
        ((2, 3), {"stamps_ns": [1, 2]}, "is for the content"),
    ],
)
def test_what_would_need_a_guess_is_refused(shape, header, cause):
    with pytest.raises(BadMessage, match=cause):
        Decoder(WireOptions()).read(message(np.ones(shape), **header))


def test_a_message_without_a_stamp_has_that_of_its_first_profile():
    decoder, heights = Decoder(WireOptions()), np.ones((2, 3))
    assert decoder.read(message(heights, **BLOCK, stamps_ns=[70, 80])).stamp_ns == 70
    assert decoder.read(message(heights, **BLOCK, stamps_ns=[70, 80], stamp_ns=5)).stamp_ns == 5


def test_the_bridge_forwards_a_profile_a_record_a_separate_x_and_a_tag():
    make = runpy.run_path(Path(__file__).parents[2] / "deploy/profile_bridge.py")["Bridge"]
    bridge, heights = make("inproc://bridge", (2, 1, 1), (0, 0, 0)), np.uint16([5, 6])
    with bridge.socket, zmq.Context.instance().socket(zmq.SUB) as daemon:
        daemon.subscribe(b"")
        daemon.connect("inproc://bridge")
        while bridge.socket.send(b"") or not daemon.poll(10):
            pass
        bridge.send(heights, 1)
        bridge.send(np.rec.fromarrays([heights[None], np.uint8([[200, 200]])], names="z,intensity"), 2)
        bridge.send(heights[None], 3, xs=np.int16([[-4, 9]]))
        bridge.send_tag("car 1", np.int64(2))
        received = (parts for parts in iter(daemon.recv_multipart, None) if len(parts) > 1)
        (frame,) = stacked(islice(received, 3))
        tag = Decoder(WireOptions()).arrival(next(received), 0).message
    assert (is_tag(tag), tag.tags.vehicle, tag.stamp_ns) == (True, "car 1", 2)
    assert frame.points.tolist() == [[0, 0, 5], [2, 0, 6], [0, 1, 5], [2, 1, 6], [-8, 2, 5], [18, 2, 6]]


@pytest.mark.parametrize(
    ("line", "described"),
    [
        (np.uint16([5, 0, 7]), {"scale": (1, 1, 2)}),
        (np.float32([[1, 5], [2, 6]]), {}),
        (np.int16([[1, 9, 5], [2, 9, 6]]), {"channels": ["x", "intensity", "z"], "offset": (1, 0, 1)}),
    ],
)
def test_a_profile_is_read_alike_whatever_came_before_it(line, described):
    def read(decoder, parts):
        arrival = decoder.arrival(parts, 0)
        frame = arrival.message
        numbers = frame.seq, frame.stamp_ns, frame.header, frame.tags, frame.row_counters, frame.units
        return arrival.refusal, type(frame), numbers, frame.points.tolist(), str(getattr(frame, "xs", None))

    usual = {"content": "profile", "seq": 1, "stamp_ns": 5, "y": 0.5, "stamps_ns": 8} | described
    others = [{"seq": 2, "stamp_ns": 6, "y": 1, "stamps_ns": 9}, {"stamp_ns": None}, {"stamps_ns": [9]}, {"pass": "B"}]
    others += [{key: value} for key in ("seq", "stamp_ns", "y", "stamps_ns") for value in (-1, 2.5, "3", None, np.nan)]
    sent = [message(line + 1, **usual | other) for other in others] + [[message(line, **usual)[0], b"short"]]
    for parts in sent:
        (warm := Decoder(WireOptions())).read(message(line, **usual))
        assert read(warm, parts) == read(Decoder(WireOptions()), parts)


def test_single_profiles_whose_scale_changes_keep_their_own():
    line = np.uint16([5, 6])
    (frame,) = stacked(message(line, content="profile", y=y, scale=(1, 1, z)) for y, z in enumerate((1, 1, 2)))
    assert frame.points[:, 2].tolist() == [5, 6, 5, 6, 10, 12]
