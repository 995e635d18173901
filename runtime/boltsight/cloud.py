"""The door: a frame's rows become valid float32 millimetres about a nearby origin, once. A grid stays a grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from boltsight.cached import cached
from boltsight.errors import InputError
from boltsight.frame import MAX_POINTS, MM_PER_UNIT, GridPoints, PointTable, Vector, check_shape
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.checks import frozen
from boltsight.geometry.grids import Grid, ListedPoints, append_listed
from boltsight.geometry.lanes import Lanes
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

#: The heights that profilers write where they saw nothing: Gocator's two, then Keyence's.
VENDOR_MARKERS = (-32768.0, -32.768, -999.9999, -99999.9999)

_BLOCK = 1 << 14
_GRID_BLOCK = 1 << 18
_ORIGIN_SAMPLE = 4096
# Squared distances between points this far from the origin still fit in float32.
_FARTHEST_MM = 1e15


class _Rules(NamedTuple):
    """How an input's point becomes a cloud's."""

    origin: Vector
    mm_per_unit: float
    #: As float32, through which a marker may have passed on its way into a float64 file.
    markers: np.ndarray
    #: Markers are mostly far below every height, which one comparison with this shows.
    highest_marker: np.float32

    @classmethod
    def of(cls, origin: np.ndarray, mm_per_unit: float, markers: np.ndarray) -> Self:
        x, y, z = origin.tolist()
        return cls((x, y, z), mm_per_unit, markers, np.fmax.reduce(markers, initial=-np.inf))


@dataclass(frozen=True, eq=False)
class Cloud:
    """The valid points of a frame, in mm."""

    valid: Grid | ListedPoints
    count: int
    invalid: int
    origin: np.ndarray
    mm_per_unit: float
    viewpoint: np.ndarray | None = None

    @property
    def points(self) -> np.ndarray:
        """(N, 3) float32. A grid's are listed when they are first asked for."""
        return self._listed.points

    @property
    def rows(self) -> np.ndarray:
        """Each point's row in the input."""
        return self._listed.rows

    @cached
    def _listed(self) -> ListedPoints:
        return self.valid.listed() if isinstance(self.valid, Grid) else self.valid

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
    table = points if isinstance(points, GridPoints) else as_table(points)
    if units is None or units not in MM_PER_UNIT:
        raise InputError(f"units must be 'mm' or 'm', not {units!r}")
    scale, heights = MM_PER_UNIT[units], np.array(markers, np.float32)
    origin = _robust_origin(table, heights)
    rules = _Rules.of(origin, scale, heights)
    valid = _convert_grid(table, rules) if isinstance(table, GridPoints) else _convert(table, rules)
    count = int(valid.counts.sum()) if isinstance(valid, Grid) else len(valid.points)
    seen_from = None if viewpoint is None else (np.array(viewpoint, np.float64) - origin) * scale
    return Cloud(valid, count, len(table) - count, origin, scale, seen_from)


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
        valid = sample[_convert(sample, _Rules.of(np.zeros(3), 1.0, markers)).rows]
        if len(valid) >= 64 or (stride == 1 and len(valid)):
            ordered = np.sort(valid.T.astype(np.float64, order="C"))  # many times as quick as `np.median`
            return np.asarray(ordered[:, (len(valid) - 1) // 2] + ordered[:, len(valid) // 2]) / 2
    return np.zeros(3)


def _convert(table: np.ndarray, rules: _Rules) -> ListedPoints:
    kept, rows = listed = ListedPoints(np.empty((len(table), 3), np.float32), np.empty(len(table), np.int32))
    floats = np.float32 if table.dtype == np.float32 else np.float64
    step = max(1, len(table)) if table.dtype == floats and table.flags.c_contiguous else _BLOCK

    def convert(span: tuple[int, int]) -> tuple[int, int]:
        # Every dtype and layout goes through small blocks of floats, so that two compiled kernels serve them all.
        (start, stop), end = span, span[0]
        with np.errstate(invalid="ignore", over="ignore"):
            for first in range(start, stop, step):
                end = _keep_valid(frozen(table[first : min(first + step, stop)], floats), first, rules, listed, end)
        return start, end

    count, flat = 0, kept.reshape(-1)
    for start, end in parallel_map(convert, spans(len(table), 4 * _BLOCK, 1)):
        before, count = count, count + end - start
        if before < start:  # close the gap that invalid rows left
            flat[3 * before : 3 * count], rows[before:count] = flat[3 * start : 3 * end], rows[start:end]
    return ListedPoints(kept[:count], rows[:count])


def _convert_grid(table: GridPoints, rules: _Rules) -> Grid:
    xs, ys = np.array(table.xs, np.float64), np.array(table.ys, np.float64)
    zs, counts = np.empty((len(ys), len(xs)), np.float32), np.empty(len(ys), np.int64)
    step = 1 + _GRID_BLOCK // max(1, len(xs))

    def convert(first: int) -> None:
        lines = slice(first, first + step)
        given = table.zs_at(lines)
        _keep_valid_heights(xs, ys[lines], frozen(given, given.dtype.type), rules, zs[lines], counts[lines])

    parallel_map(convert, range(0, len(ys), step))
    with np.errstate(invalid="ignore", over="ignore"):
        xs, ys = (xs - rules.origin[0]) * rules.mm_per_unit, (ys - rules.origin[1]) * rules.mm_per_unit
        return Grid(xs.astype(np.float32), ys.astype(np.float32), zs, counts)


@kernel
def _keep_valid(block: np.ndarray, first_row: int, rules: _Rules, listed: ListedPoints, count: int) -> int:
    lanes.keep_loops()
    whole = len(block) & -WIDTH
    for first in range(0, whole, WIDTH):
        count = _keep_eight(lanes.load(block, 3 * first, 24), first_row + first, rules, listed, count)
    tail = np.zeros(3 * WIDTH, block.dtype)  # which is no return
    for i in range(3 * (len(block) - whole)):
        tail[i] = lanes.get(block, 3 * whole + i)
    return _keep_eight(lanes.load(tail, 0, 24), first_row + whole, rules, listed, count)


@inlined
def _keep_eight(given: Lanes, first_row: int, rules: _Rules, listed: ListedPoints, count: int) -> int:
    wide = lanes.convert(given, np.float64)
    u, v, w = lanes.pick(wide, 0, 3, WIDTH), lanes.pick(wide, 1, 3, WIDTH), lanes.pick(wide, 2, 3, WIDTH)
    xyz, valid = _admitted(u, v, w, rules)
    return append_listed(listed, count, valid, first_row, xyz)


@kernel
def _keep_valid_heights(
    xs: np.ndarray, ys: np.ndarray, given: np.ndarray, rules: _Rules, zs: np.ndarray, counts: np.ndarray
) -> None:
    """Fill a `Grid`'s `zs` and `counts` for some lines."""
    lanes.keep_loops()
    columns, last_xs = len(xs), blocks.entries(xs, len(xs) & -WIDTH)
    for line in range(len(ys)):
        y = lanes.convert(lanes.splat(0.0, WIDTH), np.float64) + ys[line]
        count = 0
        for column in range(0, columns, WIDTH):
            cell, left = line * columns + column, columns - column
            x = lanes.load(xs, column, WIDTH) if left >= WIDTH else last_xs
            heights = lanes.load(given, cell, WIDTH) if left >= WIDTH else blocks.load_up_to(given, cell, left, WIDTH)
            (_, _, z), valid = _admitted(x, y, lanes.convert(heights, np.float64), rules)
            valid &= blocks.present(left)
            blocks.store_up_to(zs, cell, blocks.where_set(valid, z, np.nan), left)
            count += lanes.count_bits(valid)
        counts[line] = count


@inlined
def _admitted(u: Lanes, v: Lanes, w: Lanes, rules: _Rules) -> tuple[tuple[Lanes, Lanes, Lanes], int]:
    """From float64 lanes of an input's points: their float32 x, y and z in the cloud, and which are valid."""
    origin, scale, markers, highest_marker = rules
    x, y, z = (u - origin[0]) * scale, (v - origin[1]) * scale, (w - origin[2]) * scale
    # The first test fails for NaN too.
    valid = (x * x + y * y + z * z < _FARTHEST_MM**2) & ~((u == 0) & (v == 0) & (w == 0))
    if lanes.convert(w, np.float32) <= highest_marker:
        for marker in markers:
            valid &= ~(lanes.convert(w, np.float32) == marker)
    return (lanes.convert(x, np.float32), lanes.convert(y, np.float32), lanes.convert(z, np.float32)), valid
