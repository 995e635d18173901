"""Points kept compressed until they are needed, so that a whole train's fit in memory."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import imagecodecs
import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.transforms import bounds_of
from boltsight.jit import kernel

#: Coordinates are rounded to this, which is well under any scanner's noise.
STEP_MM = 0.005

# Three 32-bit integers.
_BYTES_A_POINT = 12
# No more points than this are unpacked, so that a damaged count cannot exhaust the memory.
_MOST_POINTS = 1 << 23


@dataclass(frozen=True)
class Packed:
    """(N, 3) points within a few kilometres of 0, to `STEP_MM`."""

    data: bytes = field(default=b"", repr=False)
    count: int = 0

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        planes = _planes_of(np.ascontiguousarray(np.rint(points / STEP_MM), np.int32))
        # Its bytes are noise or runs of zeros, so a search for longer matches would only take time.
        packer = zlib.compressobj(strategy=zlib.Z_RLE)
        return cls(packer.compress(planes.data) + packer.flush(), len(points))

    def __len__(self) -> int:
        return self.count

    @cached_property
    def bounds(self) -> np.ndarray:
        """(2, 3): its lowest and its highest corner. It must have a point."""
        return bounds_of(self.unpacked())

    def unpacked(self) -> np.ndarray:
        if not self.count:
            return np.empty((0, 3), np.float32)
        try:
            # It reads zlib's format, in under half of zlib's time.
            data = imagecodecs.deflate_decode(self.data, out=_BYTES_A_POINT * min(abs(self.count), _MOST_POINTS))
            planes = np.frombuffer(data, np.uint8).reshape(3, 4, self.count)
        except (imagecodecs.DeflateError, ValueError) as error:
            raise InputError("its stored points are damaged; make the reference again") from error
        return _points_from(planes)


@kernel
def _planes_of(steps: np.ndarray) -> np.ndarray:
    """Neighbouring rows are mostly neighbouring points, so zlib does well on each byte of their differences alone."""
    planes = np.empty((3, 4, len(steps)), np.uint8)
    for axis in range(3):
        before = np.int32(0)
        for p in range(len(steps)):
            difference = np.int32(steps[p, axis] - before)
            # Zigzag coding makes the small negative ones small positive numbers.
            folded = difference << 1 ^ difference >> 31
            for byte in range(4):
                planes[axis, byte, p] = folded >> 8 * byte & 0xFF
            before = steps[p, axis]
    return planes.ravel()


@kernel
def _points_from(planes: np.ndarray) -> np.ndarray:
    """From each coordinate's (3, 4, N) bytes, the lowest first."""
    points = np.empty((planes.shape[2], 3), np.float32)
    for axis in range(3):
        first, second, third, fourth = planes[axis, 0], planes[axis, 1], planes[axis, 2], planes[axis, 3]
        total = np.int32(0)
        for p in range(len(points)):
            folded = (
                np.int64(first[p]) | np.int64(second[p]) << 8 | np.int64(third[p]) << 16 | np.int64(fourth[p]) << 24
            )
            total = np.int32(total + (folded >> 1 ^ -(folded & 1)))
            points[p, axis] = np.float32(total) * np.float32(STEP_MM)
    return points
