"""The door: a frame's rows become valid, contiguous float32 millimetres about a nearby origin, once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.errors import InputError
from boltsight.frame import MAX_POINTS, MM_PER_UNIT, Vector
from boltsight.jit import kernel

#: The heights that profilers write where they saw nothing: Gocator's two, then Keyence's.
VENDOR_MARKERS = (-32768.0, -32.768, -999.9999, -99999.9999)

_BLOCK = 1 << 16
_ORIGIN_SAMPLE = 4096
# Squared distances between points this far from the origin still fit in float32.
_FARTHEST_MM = 1e15


@dataclass(frozen=True, eq=False)
class Cloud:
    """The valid points of a frame. `points` is (N, 3) float32 in mm; `rows` is each one's input row."""

    points: np.ndarray
    rows: np.ndarray
    invalid: int
    origin: np.ndarray
    mm_per_unit: float
    viewpoint: np.ndarray | None = None

    def to_input(self, position: np.ndarray) -> Vector:
        """A position in this cloud, in the input's frame and units."""
        x, y, z = np.asarray(position, np.float64) / self.mm_per_unit + self.origin
        return float(x), float(y), float(z)

    def from_input(self, positions: np.ndarray | Sequence[float]) -> np.ndarray:
        """Positions in the input's frame and units, in this cloud."""
        return (np.asarray(positions, np.float64) - self.origin) * self.mm_per_unit


def admit(
    points: np.ndarray, units: str | None, viewpoint: Vector | None = None, markers: Sequence[float] = VENDOR_MARKERS
) -> Cloud:
    """Check (N, C) or (rows, columns, C) input with x, y, z first, and leave out what is not a measurement.

    That is a row with a non-finite value, the (0, 0, 0) of no return, or a z that is one of `markers`.
    """
    table = _as_table(points)
    if units not in MM_PER_UNIT:
        raise InputError(f"units must be 'mm' or 'm', not {units!r}")
    scale = MM_PER_UNIT[units]
    # A marker may have passed through float32 on its way into a float64 file, so both sides are compared as float32.
    heights = np.array(markers, np.float32)
    origin = _robust_origin(table, heights)
    kept, rows = _convert(table, origin, scale, heights)
    seen_from = None if viewpoint is None else (np.array(viewpoint, np.float64) - origin) * scale
    return Cloud(kept, rows, len(table) - len(kept), origin, scale, seen_from)


def _as_table(points: np.ndarray) -> np.ndarray:
    array = np.asarray(points)
    if array.dtype.kind not in "fiu":
        raise InputError(f"points must be numbers, not {array.dtype}")
    if array.ndim not in (2, 3) or array.shape[-1] < 3:
        raise InputError(f"points must have the shape (N, C) or (rows, columns, C) with C >= 3, not {array.shape}")
    if array.size // array.shape[-1] > MAX_POINTS:
        raise InputError(f"{array.size // array.shape[-1]:,} points are more than the limit of {MAX_POINTS:,}")
    return array.reshape(-1, array.shape[-1])[:, :3]


def _robust_origin(table: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """The median of a sample of the valid rows, so that no stray point moves it."""
    for stride in (max(1, len(table) // _ORIGIN_SAMPLE), 1):
        sample = table[::stride]
        valid = sample[_convert(sample, np.zeros(3), 1.0, markers)[1]]
        if len(valid) >= 64 or (stride == 1 and len(valid)):
            return np.median(valid.astype(np.float64), axis=0)
    return np.zeros(3)


def _convert(table: np.ndarray, origin: np.ndarray, scale: float, markers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Every dtype and layout goes through one small float64 block, so that one compiled kernel serves them all.
    kept, rows = np.empty((len(table), 3), np.float32), np.empty(len(table), np.int32)
    block, count = np.empty((min(_BLOCK, len(table)), 3)), 0
    for start in range(0, len(table), _BLOCK):
        part = block[: min(_BLOCK, len(table) - start)]
        with np.errstate(invalid="ignore", over="ignore"):
            part[:] = table[start : start + _BLOCK]
        count = _keep_valid(part, start, origin, scale, markers, kept, rows, count)
    return kept[:count], rows[:count]


@kernel
def _keep_valid(
    block: np.ndarray,
    first_row: int,
    origin: np.ndarray,
    scale: float,
    markers: np.ndarray,
    kept: np.ndarray,
    rows: np.ndarray,
    count: int,
) -> int:
    for i in range(len(block)):
        x, y, z = (
            (block[i, 0] - origin[0]) * scale,
            (block[i, 1] - origin[1]) * scale,
            (block[i, 2] - origin[2]) * scale,
        )
        valid = abs(x) + abs(y) + abs(z) < _FARTHEST_MM  # false for NaN too
        valid &= (block[i, 0] != 0) | (block[i, 1] != 0) | (block[i, 2] != 0)
        height = np.float32(block[i, 2])
        for j in range(len(markers)):
            valid &= height != markers[j]
        kept[count, 0], kept[count, 1], kept[count, 2], rows[count] = x, y, z, first_row + i
        count += valid
    return count
