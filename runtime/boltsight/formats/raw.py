"""Bare numbers, whose layout must be declared: 48 bytes are four xyz or three xyzi."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.declared import declared_frame, declared_points
from boltsight.formats.options import ReadOptions, check_count
from boltsight.formats.pointcloud2 import decode_pointcloud2
from boltsight.formats.unnamed import USUAL_COLUMNS, has_attributes
from boltsight.frame import MAX_POINTS, MOST_COLUMNS, Frame

_NAMED = {"xyz": "float32x3", "xyzi": "float32x4"}
_FORM = re.compile(r"(?:([0-9]{1,9})\+)?(float(?:32|64)|u?int(?:16|32))(be)?x([0-9]{1,4})")


@dataclass(frozen=True)
class RawLayout:
    """`skip` bytes of header, then `columns` numbers a point, x, y, z first."""

    dtype: np.dtype
    columns: int
    skip: int = 0

    @classmethod
    def parse(cls, text: str) -> "RawLayout":
        """From `xyz`, `xyzi` or `[SKIP+]TYPE[be]xCOLUMNS`."""
        head, plus, tail = text.rpartition("+")
        match = _FORM.fullmatch(head + plus + _NAMED.get(tail, tail))
        if not match or int(match[4]) < 3:
            raise InputError(
                f"the layout {text!r} is not xyz, xyzi or [SKIP+]TYPExCOLUMNS, as in float32x5 or 512+float64x3"
            )
        return cls(np.dtype(match[2]).newbyteorder(">" if match[3] else "<"), int(match[4]), int(match[1] or 0))

    def count(self, size: int, max_points: int = MAX_POINTS) -> int:
        """How many points `size` bytes hold."""
        stride = self.dtype.itemsize * self.columns
        if size < self.skip or (size - self.skip) % stride:
            header = f"a header of {self.skip} and " if self.skip else ""
            raise InputError(f"{size:,} bytes are not {header}whole points of {stride}: truncated, or another layout")
        return check_count((size - self.skip) // stride, max_points)

    def points(self, buffer: bytes | memoryview, max_points: int = MAX_POINTS) -> np.ndarray:
        """An (N, 3) view of the buffer."""
        return self.table(buffer, max_points)[:, :3]

    def table(self, buffer: bytes | memoryview, max_points: int = MAX_POINTS) -> np.ndarray:
        """An (N, columns) view of the buffer."""
        count = self.count(memoryview(buffer).nbytes, max_points)
        return np.frombuffer(buffer, self.dtype, count * self.columns, self.skip).reshape(-1, self.columns)


def read_raw(path: Path, options: ReadOptions) -> list[Frame]:
    """Rows that are too long for a point are a height map's."""
    if options.layout in (None, "grid"):
        raise InputError(
            "bare numbers need --layout: xyz, xyzi, another such as float32x5, or pointcloud2; for a height map, its"
            " type and width, such as uint16x2048"
        )
    if options.layout == "pointcloud2":
        return [decode_pointcloud2(path.read_bytes(), options.max_points)]
    layout = RawLayout.parse(options.layout or "")
    if not layout.count(size := path.stat().st_size, options.max_points) and not size:
        raise InputError("it is empty")
    if layout.columns > MOST_COLUMNS:
        check_count(layout.count(size) * layout.columns, options.max_points)
        return [declared_frame(layout.table(path.read_bytes()), options)]
    table = layout.table(path.read_bytes(), options.max_points)
    if options.expects_grids and layout.columns > USUAL_COLUMNS and not has_attributes(table):
        raise InputError(
            f"its rows of {layout.columns} numbers may be points or heights: for points, leave out --scale and"
            " --intrinsics; save so narrow a height map as NPY"
        )
    return [declared_points(table[:, :3], options)]
