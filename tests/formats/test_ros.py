import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
import zstandard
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


def make_bag(folder, kind, topics, compression="NONE"):
    """Three messages on each topic, of which the second may be damaged."""
    ros = 1 if kind == "bag" else 2
    store = get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)
    path = folder / ("run.bag" if ros == 1 else "run")
    plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
    bag = rosbag1.Writer(path) if ros == 1 else rosbag2.Writer(path, version=9, storage_plugin=plugin)
    if ros == 2:
        bag.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with bag:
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


def edit_metadata(bag, **changes):
    metadata = yaml.safe_load((bag / "metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"] |= changes
    (bag / "metadata.yaml").write_text(yaml.safe_dump(metadata))


@pytest.mark.parametrize("kind", ["db3", "mcap"])
@pytest.mark.parametrize("compression", ["NONE", "FILE", "MESSAGE"])
def test_a_compressed_bag_is_read_whole_by_the_file_reindexed_and_without_metadata(tmp_path, kind, compression):
    bag, file = paths_into(make_bag(tmp_path, kind, ["/cloud"], compression))
    expected = POINTS + np.arange(3)[:, None, None]
    for path in (bag, file):
        assert_array_equal([frame.points for frame in read_frames(path)], expected)
    edit_metadata(bag, storage_identifier="", compression_format="", compression_mode="")
    assert_array_equal([frame.points for frame in read_frames(bag)], expected)
    (bag / "metadata.yaml").unlink()
    assert find_scans([bag]) == [file]
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match=file.name):
        list(read_frames(file))


@pytest.mark.parametrize("kind", ["db3", "mcap"])
def test_a_fault_in_a_split_bag_is_blamed_on_its_file(tmp_path, kind):
    bag = make_bag(tmp_path, kind, ["/damaged"])
    names = [f"run_{number}.{kind}" for number in range(4)]
    (bag / f"run.{kind}").rename(bag / names[2])
    for name in names[:2]:
        (make_bag(tmp_path / name, kind, ["/other"]) / f"run.{kind}").rename(bag / name)
    edit_metadata(bag, relative_file_paths=names)
    first, bad, last, missing = read_entries(bag)
    assert_array_equal([first.points, last.points], [POINTS, POINTS + 2])
    assert str(bad).startswith(f"{bag / names[2]}: ")
    assert str(missing).startswith(f"{bag / names[3]}: No such file")


def test_a_compressed_message_is_refused_by_the_size_that_it_claims(tmp_path):
    with rosbag2.Writer(tmp_path / "run", version=9) as bag:
        connection = bag.add_connection("/cloud", CLOUD_TYPE, typestore=get_typestore(Stores.ROS2_HUMBLE))
        bag.write(connection, 1, zstandard.compress(bytes(5_000_000)))
    with pytest.raises(InputError, match="would unpack to 5,000,000"):
        list(read_frames(tmp_path / "run", ReadOptions(max_points=100)))


@pytest.mark.parametrize("name", ["run.mcap.zstd", "run.db3.zstd"])
def test_a_bag_that_unpacks_to_too_much_is_refused_and_leaves_nothing(tmp_path, monkeypatch, name):
    (tmp_path / name).write_bytes(zstandard.compress(bytes(10**7)) * 2)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with pytest.raises(InputError, match="unpack to more than the limit of 16,000,000 bytes"):
        list(read_frames(tmp_path / name, ReadOptions(max_points=500_000)))
    monkeypatch.setattr("boltsight.formats.ros.disk_usage", lambda _: SimpleNamespace(free=10**7))
    with pytest.raises(InputError, match="set TMPDIR"):
        list(read_frames(tmp_path / name))
    assert not any(scratch.iterdir())
