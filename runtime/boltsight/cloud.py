"""The door: a frame's rows become valid, contiguous float32 millimetres about a nearby origin, once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.errors import InputError
from boltsight.frame import MAX_POINTS, MM_PER_UNIT, LazyPoints, PointTable, Vector, check_shape
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.checks import frozen
from boltsight.geometry.lanes import Lanes
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

#: The heights that profilers write where they saw nothing: Gocator's two, then Keyence's.
VENDOR_MARKERS = (-32768.0, -32.768, -999.9999, -99999.9999)

_BLOCK = 1 << 14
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
    points: PointTable, units: str | None, viewpoint: Vector | None = None, markers: Sequence[float] = VENDOR_MARKERS
) -> Cloud:
    """Check (N, C) or (rows, columns, C) input with x, y, z first, and leave out what is not a measurement.

    That is a row with a non-finite value, the (0, 0, 0) of no return, or a z that is one of `markers`.
    """
    table = points if isinstance(points, LazyPoints) else as_table(points)
    if units is None or units not in MM_PER_UNIT:
        raise InputError(f"units must be 'mm' or 'm', not {units!r}")
    scale = MM_PER_UNIT[units]
    # A marker may have passed through float32 on its way into a float64 file, so both sides are compared as float32.
    heights = np.array(markers, np.float32)
    origin = _robust_origin(table, heights)
    kept, rows = _convert(table, origin, scale, heights)
    seen_from = None if viewpoint is None else (np.array(viewpoint, np.float64) - origin) * scale
    return Cloud(kept, rows, len(table) - len(kept), origin, scale, seen_from)


def as_table(points: np.ndarray) -> np.ndarray:
    """The (N, 3) coordinates of (N, C) or (rows, columns, C) input, which is checked."""
    array = np.asarray(points)
    if array.dtype.kind not in "fiu":
        raise InputError(f"points must be numbers, not {array.dtype}")
    check_shape(array, "for a depth image or a height map, use boltsight.from_grid with its intrinsics or its scale")
    if array.size // array.shape[-1] > MAX_POINTS:
        raise InputError(f"{array.size // array.shape[-1]:,} points are more than the limit of {MAX_POINTS:,}")
    return array.reshape(-1, array.shape[-1])[:, :3]


def _robust_origin(table: PointTable, markers: np.ndarray) -> np.ndarray:
    """The median of a sample of the valid rows, so that no stray point moves it."""
    for stride in (max(1, len(table) // _ORIGIN_SAMPLE), 1):
        sample = table[::stride]
        valid = sample[_convert(sample, np.zeros(3), 1.0, markers)[1]]
        if len(valid) >= 64 or (stride == 1 and len(valid)):
            ordered = np.sort(valid.T.astype(np.float64, order="C"))  # many times as quick as `np.median`
            return np.asarray(ordered[:, (len(valid) - 1) // 2] + ordered[:, len(valid) // 2]) / 2
    return np.zeros(3)


def _convert(table: PointTable, origin: np.ndarray, scale: float, markers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kept, rows = np.empty((len(table), 3), np.float32), np.empty(len(table), np.int32)
    floats = np.float32 if table.dtype == np.float32 else np.float64
    is_ready = isinstance(table, np.ndarray) and table.dtype == floats and table.flags.c_contiguous
    step = max(1, len(table)) if is_ready else _BLOCK

    def convert(span: tuple[int, int]) -> tuple[int, int]:
        # Every dtype and layout goes through small blocks of floats, so that two compiled kernels serve them all.
        (start, stop), end = span, span[0]
        with np.errstate(invalid="ignore", over="ignore"):
            for first in range(start, stop, step):
                block = frozen(table[first : min(first + step, stop)], floats)
                end = _keep_valid(block, first, origin, scale, markers, kept, rows, end)
        return start, end

    count, flat = 0, kept.reshape(-1)
    for start, end in parallel_map(convert, spans(len(table), 4 * _BLOCK, 1)):
        before, count = count, count + end - start
        if before < start:  # close the gap that invalid rows left
            flat[3 * before : 3 * count], rows[before:count] = flat[3 * start : 3 * end], rows[start:end]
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
    lanes.keep_loops()
    whole, settings = len(block) & -WIDTH, (origin, scale, markers)
    for first in range(0, whole, WIDTH):
        count = _keep_eight(lanes.load(block, 3 * first, 24), first_row + first, settings, kept, rows, count)
    tail = np.zeros(3 * WIDTH, block.dtype)  # which is no return
    for i in range(3 * (len(block) - whole)):
        tail[i] = lanes.get(block, 3 * whole + i)
    return _keep_eight(lanes.load(tail, 0, 24), first_row + whole, settings, kept, rows, count)


@inlined
def _keep_eight(
    given: Lanes,
    first_row: int,
    settings: tuple[np.ndarray, float, np.ndarray],
    kept: np.ndarray,
    rows: np.ndarray,
    count: int,
) -> int:
    (origin, scale, markers), wide = settings, lanes.convert(given, np.float64)
    u, v, w = lanes.pick(wide, 0, 3, WIDTH), lanes.pick(wide, 1, 3, WIDTH), lanes.pick(wide, 2, 3, WIDTH)
    x, y, z = (u - origin[0]) * scale, (v - origin[1]) * scale, (w - origin[2]) * scale
    # The first test fails for NaN too.
    valid = (x * x + y * y + z * z < _FARTHEST_MM**2) & ~((u == 0) & (v == 0) & (w == 0))
    for marker in markers:
        valid &= ~(lanes.convert(w, np.float32) == marker)
    left, at = valid, count
    if valid == blocks.present(WIDTH):
        left, at = 0, blocks.append_where(rows, count, valid, first_row)
    while left:
        lanes.put(rows, at, first_row + lanes.first_bit(left))
        left, at = left & left - 1, at + 1
    x, y, z = lanes.convert(x, np.float32), lanes.convert(y, np.float32), lanes.convert(z, np.float32)
    return blocks.append_rows(kept, count, valid, x, y, z)
