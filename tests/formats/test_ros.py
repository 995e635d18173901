import numpy as np
import pytest
from formats.samples import CLOUD_TYPE, POINTS, pointcloud2
from numpy.testing import assert_array_equal
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from boltsight import InputError
from boltsight.formats import ReadOptions, find_scans, read_entries, read_frames
from boltsight.formats.pointcloud2 import decode_pointcloud2


@pytest.mark.parametrize("ros", [1, 2])
@pytest.mark.parametrize(
    "form", [{}, {"point_step": 48}, {"height": 3, "row_padding": 5}, {"big": True}, {"seq": 0}, {"seq": 256}], ids=str
)
def test_pointcloud2_as_rosbags_serialises_it(ros, form):
    frame = decode_pointcloud2(pointcloud2(ros, **form))
    assert_array_equal(frame.points, POINTS)
    assert (frame.units, frame.stamp_ns, frame.header) == ("m", 100_000_000_007, {"frame_id": "laser"})
    assert frame.seq == (form.get("seq", 5) if ros == 1 else None)


@pytest.mark.parametrize("ros", [1, 2])
def test_a_cut_or_oversized_message_is_refused(ros):
    message = pointcloud2(ros)
    for size in range(len(message)):
        with pytest.raises(InputError):
            decode_pointcloud2(message[:size])
    with pytest.raises(InputError, match="limit of 11"):
        decode_pointcloud2(message, max_points=11)


def make_bag(folder, kind, topics):
    """Three messages on each topic, of which the second may be damaged."""
    ros = 1 if kind == "bag" else 2
    store = get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)
    path = folder / ("run.bag" if ros == 1 else "run")
    plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if ros == 1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as bag:
        for shift, topic in enumerate(topics):
            connection = bag.add_connection(topic, CLOUD_TYPE, typestore=store)
            for step in range(3):
                message = pointcloud2(ros, POINTS + 100 * shift + step)
                bag.write(connection, step + 1, message[:-9] if (topic, step) == ("/damaged", 1) else message)
    return path


def paths_into(path):
    return [path, *(file for file in path.iterdir() if file.suffix != ".yaml")] if path.is_dir() else [path]


@pytest.mark.parametrize("kind", ["bag", "db3", "mcap"])
def test_a_bag_gives_the_frames_of_one_topic(tmp_path, kind):
    bag = make_bag(tmp_path, kind, ["/left", "/right", "/damaged"])
    assert find_scans([tmp_path]) == [bag]
    for path in paths_into(bag):
        frames = list(read_frames(path, ReadOptions(topic="right", units="mm")))
        assert_array_equal([frame.points for frame in frames], POINTS + 100 + np.arange(3)[:, None, None])
        assert (frames[0].units, frames[0].header["topic"]) == ("m", "/right")
        with pytest.raises(InputError, match="--topic among: /damaged, /left, /right"):
            list(read_frames(path))
        entries = read_entries(path, ReadOptions(topic="/damaged"))
        assert [isinstance(entry, InputError) for entry in entries] == [False, True, False]


@pytest.mark.parametrize("kind", ["bag", "db3", "mcap"])
def test_a_lone_topic_needs_no_name_and_a_cut_bag_is_an_error(tmp_path, kind):
    file = paths_into(make_bag(tmp_path, kind, ["/cloud"]))[-1]
    assert len(list(read_frames(file))) == 3
    content = file.read_bytes()
    for size in (0, 20, len(content) // 2, len(content) - 30):
        file.write_bytes(content[:size])
        with pytest.raises(InputError, match=file.name):
            list(read_frames(file))
