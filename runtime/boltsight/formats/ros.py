"""PointCloud2 topics in ROS 1 bags, ROS 2 bags and MCAP."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import disk_usage
from tempfile import TemporaryDirectory, gettempdir
from typing import BinaryIO

import yaml
import zstandard
from mcap import records
from mcap.reader import make_reader

from boltsight.errors import InputError
from boltsight.formats.mcap_records import mcap_records
from boltsight.formats.options import PlacedError, ReadOptions, check_unpacked, library, most_unpacked
from boltsight.formats.pointcloud2 import decode_pointcloud2
from boltsight.frame import Frame

_TYPES = ("sensor_msgs/PointCloud2", "sensor_msgs/msg/PointCloud2")
# Even clouds that are mostly holes shrink by far less than this.
_MOST_RATIO = 100
_BYTES_AT_ONCE = 1 << 20


def read_bag(path: Path, options: ReadOptions) -> Iterator[Frame | InputError]:
    """A ROS 1 `.bag`, a ROS 2 bag's folder, or one `.db3` of it."""
    if not path.is_dir():
        yield from _read_file(path, options)
        return
    # Of the metadata only the files and the topics are used, as a reindex may lose the rest.
    with library("a ROS bag"):
        metadata = yaml.safe_load((path / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        topics = [entry["topic_metadata"] for entry in metadata["topics_with_message_count"]]
        topic = _choose({each["name"] for each in topics if each["type"] in _TYPES}, options.topic)
        files = [path / Path(name).name for name in metadata["relative_file_paths"]]
    for file in files:
        try:
            for entry in _read_file(file, options, topic):
                yield entry if isinstance(entry, Frame) else PlacedError(f"{file}: {entry}")
        except (InputError, OSError) as error:
            raise PlacedError(f"{file}: {getattr(error, 'strerror', None) or error}") from error


def _read_file(path: Path, options: ReadOptions, topic: str | None = None) -> Iterator[Frame | InputError]:
    """`topic` is what was chosen for a whole bag, of which this file need not hold any message."""
    with _unpacked(path, options) as plain, library("a ROS bag", extra="ros"):
        from rosbags import rosbag1, rosbag2

        with rosbag1.Reader(plain) if plain.suffix.lower() == ".bag" else rosbag2.Reader(plain) as bag:
            clouds = [connection for connection in bag.connections if connection.msgtype in _TYPES]
            topic = topic or _choose({connection.topic for connection in clouds}, options.topic)
            if chosen := [connection for connection in clouds if connection.topic == topic]:
                for _, _, data in bag.messages(chosen):
                    yield _frame(data, topic, options)


@contextmanager
def _unpacked(path: Path, options: ReadOptions) -> Iterator[Path]:
    """The file itself; or a temporary copy, where ROS 2 compressed it as a whole."""
    size = path.stat().st_size  # so that a missing file is not called damaged
    if path.suffix.lower() != ".zstd":
        yield path
        return
    with TemporaryDirectory() as folder:
        plain = Path(folder, path.stem.lower())
        limit = max(_MOST_RATIO * size, most_unpacked(None, options.max_points))
        room = disk_usage(folder).free // 2
        with path.open("rb") as packed, plain.open("wb") as file:
            for block in _blocks_of(packed):
                if file.tell() + len(block) > limit:
                    raise InputError(f"it would unpack to more than the limit of {limit:,} bytes")
                if file.tell() + len(block) > room:
                    raise InputError(f"it would fill over half of the room in {gettempdir()}; set TMPDIR")
                file.write(block)
        yield plain


def _blocks_of(packed: BinaryIO) -> Iterator[bytes]:
    reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    try:
        while block := reader.read(_BYTES_AT_ONCE):
            yield block
    except zstandard.ZstdError as error:
        raise InputError(f"it is damaged or not zstd ({error})") from error


def read_mcap(path: Path, options: ReadOptions) -> Iterator[Frame | InputError]:
    """In file order, which needs no index. A file that was cut off gives its whole messages, and then an error."""
    with _unpacked(path, options) as plain, plain.open("rb") as file, library("MCAP"):
        topic = options.topic
        if (topics := _indexed_topics(plain)) is not None:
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
        if data[:4] == zstandard.FRAME_HEADER:  # ROS 2's --compression-mode message
            with library("a zstd message"):
                check_unpacked(zstandard.frame_content_size(data), None, options.max_points)
                data = zstandard.decompress(data)
        frame = decode_pointcloud2(data, options.max_points)
    except InputError as error:
        return error
    return frame.with_header({**frame.header, "topic": topic})
