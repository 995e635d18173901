"""Messages without a header of ours: home-made raw layouts, and ROS PointCloud2."""

from collections.abc import Sequence

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.pointcloud2 import decode_pointcloud2
from boltsight.formats.raw import RawLayout
from boltsight.formats.wire.arrays import Packet
from boltsight.formats.wire.header import MAX_TOPIC_BYTES, Part, topic_of
from boltsight.formats.wire_options import WireOptions

_COUNT_BYTES = 4


def unpack_raw(parts: Sequence[Part], options: WireOptions, max_points: int) -> Packet:
    """The data is the last part. A count may be the part before it, or its own first four bytes."""
    before, topic, count = list(parts[:-1]), None, None
    data: Part = memoryview(parts[-1])
    if options.separator:
        mark = options.separator.encode()
        if (end := bytes(data[:MAX_TOPIC_BYTES]).find(mark)) < 0:
            raise InputError(f"the message does not begin with a topic that ends in {options.separator!r}")
        topic, data = topic_of(data[:end]), data[end + len(mark) :]
    if options.counted:
        # A lone part of four bytes before the data may be the count, or a topic such as "scan".
        apart = len(before) > 1 or (before and len(before[0]) == _COUNT_BYTES and not bytes(before[0]).isalnum())
        count, data = (before.pop(), data) if apart else (data[:_COUNT_BYTES], data[_COUNT_BYTES:])

    def points() -> np.ndarray:
        found = RawLayout.parse(options.layout or "").points(data, max_points)
        if count is not None and len(found) not in (int.from_bytes(count, order) for order in ("little", "big")):
            claimed = int.from_bytes(count[:_COUNT_BYTES], "little")
            raise InputError(f"the message claims {claimed:,} points, but holds {len(found):,} of {options.layout}")
        return found

    return Packet(topic_of(before[0]) if before else topic, {}, points)


def unpack_pointcloud2(parts: Sequence[Part], max_points: int) -> Packet:
    frame = decode_pointcloud2(parts[-1], max_points)
    header = {**frame.header, "units": frame.units, "seq": frame.seq, "stamp_ns": frame.stamp_ns}
    return Packet(topic_of(parts[0]) if len(parts) > 1 else None, header, lambda: frame.points)
