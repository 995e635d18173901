"""From a scan's points to its rows. A grid that lies along the rows needs no sorting, and stays a grid."""

from functools import partial, reduce

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.cells import LEAST_SPAN
from boltsight.geometry.grids import Grid
from boltsight.geometry.lanes import Lanes
from boltsight.geometry.transforms import Transform
from boltsight.inspection.registration.rows import ENOUGH_POINTS, LINE, NO_ROWS, Coordinates, Rows, sample_of
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

# In rows, 200 m. Whatever lies farther from the middle of a frame is a stray.
_FARTHEST_ROW = 1 << 16
# In cells for each mm. So small a part of one coordinate in another is only the rounding of a rotation.
_NO_TILT = 1e-9


def in_rows(points: np.ndarray | Grid, to_cells: Transform) -> Rows:
    """From a grid, or from (N, 3) float32 points."""
    if not isinstance(points, Grid):
        return _of_points(points, to_cells)
    tilts = to_cells.linear - np.diag(to_cells.linear.diagonal())
    return _of_grid(points, to_cells) if abs(tilts).max() < _NO_TILT else _of_points(points.listed().points, to_cells)


def _of_grid(grid: Grid, to_cells: Transform) -> Rows:
    (x_scale, y_scale, z_scale), (x_shift, y_shift, z_shift) = to_cells.linear.diagonal(), to_cells.shift
    kept = np.flatnonzero(grid.counts)
    if not len(kept):
        return NO_ROWS
    ys = y_scale * grid.ys[kept] + y_shift
    order = np.argsort(ys, kind="stable")
    order = order[abs(ys[order] - ys[order[len(order) // 2]]) < _FARTHEST_ROW]
    kept, ys = kept[order], ys[order]
    numbers = np.floor(ys).astype(np.int64)
    lines = np.zeros(len(kept), LINE)
    lines["first"], lines["length"] = kept * len(grid.xs), len(grid.xs)
    lines["count"], lines["y"] = grid.counts[kept], ys - numbers
    xs, zs = _scaled(grid.xs, x_scale, x_shift), _scaled(grid.zs.ravel(), z_scale, z_shift)
    all_numbers = np.arange(numbers[0], numbers[-1] + 2)
    rows = Rows(
        Coordinates.of(xs, np.zeros_like(xs), zs), lines, np.searchsorted(numbers, all_numbers), all_numbers[:-1]
    )
    return rows.between(*_without_strays(np.bincount(numbers - numbers[0], lines["count"])))


def _of_points(points: np.ndarray, to_cells: Transform) -> Rows:
    """A counting sort, in as many parts as there are threads."""
    if not len(points):
        return NO_ROWS
    # Counted from a row nearby, so that float32 is enough however long the pass.
    ys = sample_of(points) @ to_cells.linear[1] + to_cells.shift[1]
    middle = int(np.sort(ys)[len(ys) // 2])
    matrix = np.column_stack([to_cells.linear, to_cells.shift - (0, middle, 0)]).astype(np.float32)
    parts = [points[slice(*span)] for span in spans(len(points), LEAST_SPAN, 1)]
    by_part = parallel_map(partial(_counts, matrix=matrix, lowest=-_FARTHEST_ROW, rows=2 * _FARTHEST_ROW), parts)
    first, end = _without_strays(reduce(np.add, by_part))
    counts = np.array([each[first:end] for each in by_part], np.int64)
    totals = counts.sum(axis=0)
    ends, lowest = totals.cumsum(), first - _FARTHEST_ROW
    ordered = np.empty((3, ends[-1] + WIDTH), np.float32)
    starts_by_part = ends - counts[::-1].cumsum(axis=0)[::-1]
    parallel_map(lambda part: _sort(*part, matrix, lowest, ordered), zip(parts, starts_by_part, strict=True))
    lines = np.zeros(np.count_nonzero(totals), LINE)
    lines["first"] = lines["plan"] = (ends - totals)[totals > 0]
    lines["length"] = lines["count"] = totals[totals > 0]
    starts = np.append(0, np.cumsum(totals > 0))
    return Rows(Coordinates.of(*ordered), lines, starts, middle + lowest + np.arange(end - first))


def _without_strays(counts: np.ndarray) -> tuple[int, int]:
    """From which row up to which they have enough points."""
    first, last = np.flatnonzero(counts >= min(ENOUGH_POINTS, counts.max()))[[0, -1]].tolist()
    return first, last + 1


@kernel
def _scaled(values: np.ndarray, scale: float, shift: float) -> np.ndarray:
    """With a spare block."""
    scaled = np.empty(len(values) + WIDTH, np.float32)
    for at in range(len(values)):
        scaled[at] = values[at] * np.float32(scale) + np.float32(shift)
    return scaled


@inlined
def _moved(x: Lanes, y: Lanes, z: Lanes, matrix: np.ndarray, axis: int) -> Lanes:
    return x * matrix[axis, 0] + y * matrix[axis, 1] + z * matrix[axis, 2] + matrix[axis, 3]


@inlined
def _rows_of(ys: Lanes, lowest: int, rows: int, left: int) -> tuple[Lanes, int]:
    """Each point's row, and which of them have one."""
    row = lanes.floor(ys) - lowest
    return lanes.convert(row, np.int32), (row * -1 <= 0) & (row < rows) & blocks.present(left)


@kernel
def _counts(points: np.ndarray, matrix: np.ndarray, lowest: int, rows: int) -> np.ndarray:
    lanes.keep_loops()
    counts = np.zeros(rows, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        numbers, left = _rows_of(_moved(x, y, z, matrix, 1), lowest, rows, len(points) - first)
        while left:  # along a scan line, all are in one row
            row = lanes.lane(numbers, lanes.first_bit(left))
            own = left & (numbers == row)
            lanes.put(counts, row, lanes.get(counts, row) + lanes.count_bits(own))
            left ^= own
    return counts


@kernel
def _sort(points: np.ndarray, free: np.ndarray, matrix: np.ndarray, lowest: int, ordered: np.ndarray) -> None:
    """Into (3, N) `ordered`. `free` comes holding where each row starts."""
    lanes.keep_loops()
    for first in range(0, len(points), WIDTH):
        u, v, w = blocks.rows(points, first)
        x, y, z = _moved(u, v, w, matrix, 0), _moved(u, v, w, matrix, 1), _moved(u, v, w, matrix, 2)
        numbers, left = _rows_of(y, lowest, len(free), len(points) - first)
        while left:
            row = lanes.lane(numbers, lanes.first_bit(left))
            own = left & (numbers == row)
            start = lanes.get(free, row)
            _put_lanes(ordered, start, own, x)
            _put_lanes(ordered, start + ordered.shape[1], own, y - lanes.floor(y))
            _put_lanes(ordered, start + 2 * ordered.shape[1], own, z)
            lanes.put(free, row, start + lanes.count_bits(own))
            left ^= own


@inlined
def _put_lanes(array: np.ndarray, at: int, mask: int, values: Lanes) -> None:
    """Those in the mask, one after the other. Nothing past them is written."""
    if mask == blocks.present(WIDTH):
        lanes.store(array, at, values)
        return
    while mask:
        lanes.put(array, at, lanes.lane(values, lanes.first_bit(mask)))
        mask, at = mask & mask - 1, at + 1
