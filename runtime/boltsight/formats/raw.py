"""Bare numbers, whose layout must be declared: 48 bytes are four xyz or three xyzi."""

import re
from dataclasses import dataclass

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import check_count
from boltsight.frame import MAX_POINTS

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
        count = self.count(memoryview(buffer).nbytes, max_points)
        return np.frombuffer(buffer, self.dtype, count * self.columns, self.skip).reshape(-1, self.columns)[:, :3]
