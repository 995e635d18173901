"""sensor_msgs/PointCloud2, as ROS 1 serialises it or in ROS 2's CDR."""

import struct

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import check_count, xyz
from boltsight.frame import MAX_POINTS, Frame

_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), 1))
_CDR_ORDER = {b"\x00\x00": ">", b"\x00\x01": "<"}


class _Cursor:
    """Reads values in turn. CDR aligns each to its own size; ROS 1 packs them."""

    def __init__(self, data: memoryview, order: str, aligned: bool) -> None:
        self._data, self._order, self._aligned, self._at = data, order, aligned, 0

    def take(self, size: int) -> memoryview:
        if self._at + size > len(self._data):
            raise InputError("it is truncated, or not a PointCloud2 message")
        self._at += size
        return self._data[self._at - size : self._at]

    def number(self, code: str = "I") -> int:
        size = struct.calcsize(code)
        self.take(-self._at % size if self._aligned else 0)
        return struct.unpack(self._order + code, self.take(size))[0]

    def text(self) -> str:
        return bytes(self.take(self.number())).rstrip(b"\0").decode(errors="replace")


def decode_pointcloud2(buffer: bytes | memoryview, max_points: int = MAX_POINTS) -> Frame:
    """One message, in metres. The two serialisations are told apart by which one parses."""
    data = memoryview(buffer).cast("B")
    ros1 = _Cursor(data, "<", aligned=False)
    order = _CDR_ORDER.get(bytes(data[:2]))
    if order is None:
        return _decode(ros1, ros1.number(), max_points)
    try:
        return _decode(_Cursor(data[4:], order, aligned=True), None, max_points)
    except InputError as as_cdr:
        # A ROS 1 message whose sequence number is 0 or 256 begins as CDR does.
        try:
            return _decode(ros1, ros1.number(), max_points)
        except InputError as as_ros1:
            raise (as_cdr if order == "<" else as_ros1) from None


def _decode(cursor: _Cursor, seq: int | None, max_points: int) -> Frame:
    stamp_ns = cursor.number() * 10**9 + cursor.number()
    frame_id, height, width = cursor.text(), cursor.number(), cursor.number()
    fields = {}
    for _ in range(cursor.number()):
        name, offset, code, _count = cursor.text().lower(), cursor.number(), cursor.number("B"), cursor.number()
        fields[name] = offset, code
    order = ">" if cursor.number("B") else "<"
    point_step, row_step = cursor.number(), cursor.number()
    count = check_count(height * width, max_points)
    data = cursor.take(cursor.number())
    cursor.number("B")  # is_dense, which senders get wrong

    if height == 1 or len(data) == count * point_step:  # some senders leave row_step at 0
        row_step = width * point_step
    if count and (row_step < width * point_step or len(data) < (height - 1) * row_step + width * point_step):
        raise InputError(f"its {len(data):,} bytes of data are too few for {height:,} x {width:,} points")
    columns = {name: np.empty(0, np.float32) for name in fields}
    for axis in fields.keys() & set("xyz") if count else ():
        offset, code = fields[axis]
        if code not in _TYPES or offset + np.dtype(_TYPES[code]).itemsize > point_step:
            raise InputError(f"its field {axis} (type {code}, offset {offset}) does not fit a point of {point_step}")
        grid = np.ndarray((height, width), order + _TYPES[code], data, offset, (row_step, point_step))
        columns[axis] = grid.reshape(-1)
    return Frame(xyz(columns), "m", seq=seq, stamp_ns=stamp_ns, header={"frame_id": frame_id} if frame_id else {})
