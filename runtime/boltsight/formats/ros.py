"""PointCloud2 topics in ROS 1 bags, ROS 2 bags and MCAP."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from mcap import records
from mcap.reader import make_reader

from boltsight.errors import InputError
from boltsight.formats.mcap_records import mcap_records
from boltsight.formats.options import ReadOptions, library
from boltsight.formats.pointcloud2 import decode_pointcloud2
from boltsight.frame import Frame

_TYPES = ("sensor_msgs/PointCloud2", "sensor_msgs/msg/PointCloud2")


def read_bag(path: Path, options: ReadOptions) -> Iterator[Frame | InputError]:
    """A ROS 1 `.bag`, a ROS 2 bag's folder, or one `.db3` of it."""
    with library("a ROS bag", extra="ros"):
        from rosbags import rosbag1, rosbag2

        with rosbag1.Reader(path) if path.suffix.lower() == ".bag" and path.is_file() else rosbag2.Reader(path) as bag:
            clouds = [connection for connection in bag.connections if connection.msgtype in _TYPES]
            topic = _choose({connection.topic for connection in clouds}, options.topic)
            for _, _, data in bag.messages([connection for connection in clouds if connection.topic == topic]):
                yield _frame(data, topic, options)


def read_mcap(path: Path, options: ReadOptions) -> Iterator[Frame | InputError]:
    """In file order, which needs no index. A file that was cut off gives its whole messages, and then an error."""
    with path.open("rb") as file, library("MCAP"):
        topic = options.topic
        if (topics := _indexed_topics(path)) is not None:
            topic = _choose(topics, topic)
        seen = set()
        for name, data in _clouds(mcap_records(file, options.max_points)):
            seen.add(name)
            if topic is None:
                _choose(seen, None)
            if topic is None or _same(name, topic):
                yield _frame(data, name, options)
        if topics is None:
            _choose(seen, topic)


def _clouds(found: Iterable[records.McapRecord]) -> Iterator[tuple[str, bytes]]:
    """The topic and data of each PointCloud2 message."""
    schemas, topics = set[int](), dict[int, str]()
    for record in found:
        if isinstance(record, records.Schema) and record.name in _TYPES:
            schemas.add(record.id)
        elif isinstance(record, records.Channel) and record.schema_id in schemas:
            topics[record.id] = record.topic
        elif isinstance(record, records.Message) and record.channel_id in topics:
            yield topics[record.channel_id], record.data


def _indexed_topics(path: Path) -> set[str] | None:
    with path.open("rb") as file:
        try:
            summary = make_reader(file).get_summary()
        except Exception:  # no index, or a damaged one: reading in file order finds out which
            return None
    if not summary or not summary.channels:
        return None
    clouds = {schema.id for schema in summary.schemas.values() if schema.name in _TYPES}
    return {channel.topic for channel in summary.channels.values() if channel.schema_id in clouds}


def _same(topic: str, other: str) -> bool:
    return topic.lstrip("/") == other.lstrip("/")


def _choose(topics: Collection[str], wanted: str | None) -> str:
    matches = [topic for topic in topics if wanted is None or _same(topic, wanted)]
    if len(matches) == 1:
        return matches[0]
    if not topics:
        raise InputError("it has no PointCloud2 topic")
    cause = "it has several PointCloud2 topics" if wanted is None else f"it has no PointCloud2 topic {wanted!r}"
    raise InputError(f"{cause}; choose with --topic among: {', '.join(sorted(topics))}")


def _frame(data: bytes | memoryview, topic: str, options: ReadOptions) -> Frame | InputError:
    try:
        frame = decode_pointcloud2(data, options.max_points)
    except InputError as error:
        return error
    return replace(frame, header={**frame.header, "topic": topic})
