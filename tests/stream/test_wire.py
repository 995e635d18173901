"""Each sender's layout comes to the same points, and no bytes at all come to anything but a clear refusal."""

import json
import pickle
import struct
import tracemalloc

import msgpack
import msgpack_numpy
import numpy as np
import pytest
from formats.stacking import Stacking
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_typestore

from boltsight.errors import InputError
from boltsight.formats.wire.arrays import pack_numpy
from boltsight.formats.wire.decoder import BadMessage, Decoder, recorded_decoder
from boltsight.formats.wire.guess import guess
from boltsight.formats.wire_options import WireOptions
from boltsight.frame import Frame

_ROW, _COLUMN = np.divmod(np.arange(840), 30)
POINTS = np.column_stack([_COLUMN * 0.4 - 7, _ROW * 0.5 + 20, 300 + np.sin(_COLUMN)]).astype(np.float32)


def padded(columns, dtype="f4"):
    return np.column_stack([POINTS, np.random.default_rng(0).uniform(1, 99, (840, columns - 3))]).astype(dtype)


def recipe(array, **header):
    return [json.dumps({"dtype": str(array.dtype), "shape": array.shape} | header).encode(), array.tobytes()]


def packed(value):
    return msgpack.packb(value, default=msgpack_numpy.encode)


def open3d(array):
    vertices = {"type": array.dtype.str, "shape": array.shape, "data": array.tobytes()}
    return msgpack.packb({"msg_id": "set_mesh_data"}) + msgpack.packb({"path": "a", "data": {"vertices": vertices}})


def pointcloud2(ros1):
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    types, name = store.types, "sensor_msgs/msg/PointCloud2"
    header = types["std_msgs/msg/Header"](*[7][:ros1], types["builtin_interfaces/msg/Time"](2, 5), "laser")
    fields = [types["sensor_msgs/msg/PointField"](axis, 4 * place, 7, 1) for place, axis in enumerate("xyz")]
    cloud = types[name](header, 1, 840, fields, False, 48, 48 * 840, padded(12).view(np.uint8).ravel(), True)
    return bytes((store.serialize_ros1 if ros1 else store.serialize_cdr)(cloud, name))


RECORDS = np.zeros(840, np.dtype([("ring", "u2"), ("X", "f4"), ("Y", "f4"), ("Z", "f4")], align=True))
RECORDS["X"], RECORDS["Y"], RECORDS["Z"] = POINTS.T
COUNT = struct.pack("<i", 840)
RAW = {"format": "raw", "layout": "float32x3"}
LAYOUTS = {
    "ours": ({"format": "numpy"}, pack_numpy(Frame(POINTS), "scan"), "scan"),
    "recipe": ({"format": "numpy"}, recipe(POINTS.astype(float)), None),
    "organised": ({"format": "numpy"}, recipe(padded(4, ">f4").reshape(28, 30, 4)), None),
    "msgpack": ({"format": "msgpack"}, [packed(POINTS)], None),
    "msgpack map": ({"format": "msgpack"}, [b"a", packed({"rgb": padded(4), "points": POINTS})], "a"),
    "msgpack records": ({"format": "msgpack"}, [packed({b"sweep": RECORDS})], None),
    "open3d": ({"format": "open3d"}, [open3d(POINTS.astype(float))], None),
    "ros1": ({"format": "pointcloud2"}, [b"/cloud", pointcloud2(ros1=True)], "/cloud"),
    "cdr": ({"format": "pointcloud2"}, [pointcloud2(ros1=False)], None),
    "xyz": (RAW, [POINTS.tobytes()], None),
    "xyzi": (RAW | {"layout": "float32x4"}, [b"scan", padded(4).tobytes()], "scan"),
    "count apart": (RAW | {"counted": True}, [b"scan", COUNT, POINTS.tobytes()], "scan"),
    "count within": (RAW | {"counted": True}, [b"scan", COUNT + POINTS.tobytes()], "scan"),
    "count alone": (RAW | {"counted": True}, [COUNT, POINTS.tobytes()], None),
    "glued": (RAW | {"layout": "float32x7", "separator": "|"}, [b"lidar|" + padded(7).tobytes()], "lidar"),
    "fixed header": (RAW | {"layout": "512+float32x3"}, [b"\x01" * 512 + POINTS.tobytes()], None),
}


def decode(parts, **wire):
    return Decoder(WireOptions(**wire)).read([memoryview(part) for part in parts])


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_points(name):
    wire, parts, topic = LAYOUTS[name]
    frame = decode(parts, **wire)
    np.testing.assert_array_equal(frame.points, POINTS)
    assert frame.source == topic


@pytest.mark.parametrize("name", LAYOUTS)
def test_probe_guesses_every_layout(name):
    wire, parts, _ = LAYOUTS[name]
    assert guess(parts).wire == wire


def test_the_senders_keys_pass_through():
    frame = decode(recipe(POINTS, seq=7, stamp_ns=2**62, units="m", viewpoint=[0, 0, 9], car=4, heat=float("nan")))
    assert (frame.seq, frame.stamp_ns, frame.units, frame.viewpoint) == (7, 2**62, "m", (0, 0, 9))
    assert frame.header == {"car": 4, "heat": None}
    sent = {"points": POINTS, "seq": np.int64(3), "pose": np.eye(4), "pass_end": np.True_, "rgb": POINTS, "id": b"a"}
    frame = decode([packed(sent)], format="msgpack")
    assert (frame.seq, frame.header) == (3, {"pose": np.eye(4).tolist(), "pass_end": True, "id": "a"})
    frame = decode([pointcloud2(ros1=True)], format="pointcloud2")
    assert (frame.seq, frame.stamp_ns, frame.units, frame.header) == (7, 2_000_000_005, "m", {"frame_id": "laser"})


@pytest.mark.parametrize("channels", [None, ["x", "z"]])
def test_a_block_that_follows_its_like_is_read_as_the_first_would_be(channels):
    told = {"content": "profiles", "scale": [0.5, 0.5, 0.01], "units": "mm", "channels": channels, "encoder_mm": 0.1}
    blocks = np.random.default_rng(0).integers(1, 9000, (3, 4, 40, 2) if channels else (3, 4, 40), np.uint16)
    decoder = Decoder(WireOptions())
    for seq, block in enumerate(blocks):
        parts = recipe(block, seq=seq, encoder_counts=list(range(4 * seq, 4 * seq + 4)), **told)
        followed, alone = decoder.read(parts), Decoder(WireOptions()).read(parts)
        assert (followed.seq, followed.row_counters) == (seq, alone.row_counters)
        np.testing.assert_equal(followed.lines(slice(None)), alone.lines(slice(None)))
    with pytest.raises(BadMessage, match="each of the 4 profiles"):
        decoder.read(recipe(blocks[0], seq=3, encoder_counts=[12], **told))


def test_a_height_map_waits_as_it_came_whatever_becomes_of_its_header():
    heights = np.ones((40, 50), np.uint16)
    frame = decode(recipe(heights, content="height_map", scale=[1, 1, 1], part="car"))
    assert frame.tags.part == "car"
    renamed = frame.with_header({"part": "van"})
    assert (renamed.tags.part, renamed.count, renamed.held_bytes) == ("van", heights.size, heights.nbytes)


def test_a_height_map_is_scaled_by_its_header_or_the_config():
    heights, scaling = np.array([[10, -32768], [7, 30]], np.int16), {"scale": [2, 3, 0.5], "offset": [1, 0, 100]}
    expected = [[1, 0, 105], [3, 0, np.nan], [1, 3, np.nan], [3, 3, 115]]
    np.testing.assert_array_equal(decode(recipe(heights, content="height_map", invalid=7, **scaling)).points, expected)
    np.testing.assert_array_equal(
        decode(recipe(heights), content="height_map", invalid=[7], **scaling).points, expected
    )


@pytest.mark.parametrize(
    ("parts", "wire", "cause"),
    [
        ([b"scan"], {}, "has 1 part"),
        ([b"scan", b"{", b""], {}, "not JSON"),
        ([b"[" * 60_000, b""], {}, "not JSON"),
        (recipe(POINTS, shape=[841, 3]), {}, "needs 10,092 bytes, but the buffer has 10,080"),
        (recipe(POINTS, shape=[-1, 3]), {}, "shape must be"),
        (recipe(POINTS, dtype="object"), {}, "pickled data is refused"),
        (recipe(POINTS, units="cubits"), {}, "'cubits'"),
        (recipe(POINTS, seq="7"), {}, "seq must be a whole number"),
        (recipe(POINTS, viewpoint=[1, 2]), {}, "viewpoint must be 3 finite numbers"),
        (recipe(np.ones((50, 800), "i2")), {}, "height_map or a profile must be declared"),
        (recipe(np.ones((150, 200), "u2")), {}, "a depth image needs intrinsics"),
        ([packed(np.ones((150, 200), "f4"))], {"format": "msgpack"}, "with a scale"),
        (recipe(np.ones((50, 800), "i2"), content="height_map"), {}, "need a scale"),
        ([pickle.dumps(POINTS)], {}, "would run the sender's code"),
        ([b"scan", pickle.dumps({"a": POINTS}, 2)], RAW, "would run the sender's code"),
        ([packed(np.array([print], object))], {"format": "msgpack"}, "would run the sender's code"),
        ([packed({"a": POINTS, "b": POINTS})], {"format": "msgpack"}, "set wire.key"),
        ([b"\x81" * 20 + b"\xa1'" + b"\x00" * 20], {"format": "msgpack"}, "key must be text"),
        ([packed(POINTS)[:-1]], {"format": "msgpack"}, "msgpack"),
        ([struct.pack("<i", 630), POINTS.tobytes()], RAW | {"counted": True}, "claims 630 points, but holds 840"),
        ([POINTS.tobytes()[:-4]], RAW, "truncated, or another layout"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_its_cause(parts, wire, cause):
    with pytest.raises(BadMessage, match=cause):
        decode(parts, **wire)


def test_a_claim_past_the_limit_allocates_nothing_and_keeps_its_number():
    tracemalloc.start()
    with pytest.raises(BadMessage, match="more than the limit of 50,000,000") as refusal:
        decode([b"scan", *recipe(POINTS, shape=[50_000_001, 3], seq=4, sensor="left")])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    frame = refusal.value.frame
    assert (frame.source, frame.seq, frame.header, peak < 1e6) == ("scan", 4, {"sensor": "left"}, True)


def test_a_users_decoder_is_one_function(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def decode(parts):\n"
        "    if parts != [b'hello']:\n"
        "        return [[float(word) for word in parts[0].split()]], {'seq': 3, 'units': 'm', 'car': 'B'}\n"
    )
    decoder = Decoder(WireOptions(format="custom", decoder=f"{tmp_path}/mine.py:decode"))
    frame = decoder.read([b"1 2 3"])
    assert (frame.points.tolist(), frame.seq, frame.units, frame.header) == ([[1, 2, 3]], 3, "m", {"car": "B"})
    assert decoder.read([b"hello"]) is None
    with pytest.raises(BadMessage, match="the decoder failed: ValueError"):
        decoder.read([b"x"])
    with pytest.raises(InputError, match="a recording may not choose"):
        recorded_decoder(decoder.settings())
    with pytest.raises(InputError, match="cannot be loaded"):
        Decoder(WireOptions(format="custom", decoder=f"{tmp_path}/mine.py:other"))


def survives(wire, parts):
    decoder = Decoder(WireOptions(**wire), "mm")
    try:
        frames = (stack := Stacking(decoder)).decode(parts) + stack.flush()
    except InputError as refusal:
        assert str(refusal) and "\n" not in str(refusal)
        frames = [decoder.arrival(parts, 0).message]
    else:
        assert all(frame.points.shape[1:] == (3,) for frame in frames)
    json.dumps([frame.header for frame in frames], allow_nan=False)


@settings(max_examples=300)
@given(
    st.sampled_from(list(LAYOUTS.values())), st.lists(st.tuples(st.integers(0, 150), st.binary(max_size=4))), st.data()
)
def test_damaged_messages_are_read_or_refused(layout, edits, data):
    parts = [bytearray(part) for part in layout[1]]
    for place, replacement in edits:
        data.draw(st.sampled_from(parts))[place : place + data.draw(st.integers(0, 4))] = replacement
    survives(layout[0], list(map(bytes, parts)))


WORDS = st.sampled_from(["f4", "x", "profile", "height_map"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["nd", "type", "data"]), inner),
    max_leaves=6,
)
KEYS = st.sampled_from(
    [
        "dtype",
        "shape",
        "seq",
        "stamp_ns",
        "units",
        "viewpoint",
        "content",
        "scale",
        "offset",
        "invalid",
        "y",
        "pass",
        "part",
        "pass_end",
        "sensor",
    ]
)


@settings(max_examples=300)
@given(st.dictionaries(KEYS, VALUES, max_size=3), st.sampled_from(["points", "height_map", "profile"]))
def test_any_header_is_read_or_refused(header, content):
    wire, array = {"content": content, "scale": (1, 1, 1)}, POINTS[:, : 2 if content == "profile" else 3]
    survives(wire, recipe(array, **{"y": 0} | header))
    survives(wire | {"format": "msgpack"}, [packed({"points": array, "y": 0} | header)])
