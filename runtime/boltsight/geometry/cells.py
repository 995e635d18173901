"""Points sorted into coarse cubes, so that the points about a place are a few unbroken runs of memory."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.tree import position
from boltsight.geometry.voxels import voxel_grid
from boltsight.jit import kernel
from boltsight.threads import parallel_map, spans

# In points: a smaller piece of work is not worth a thread.
_LEAST_SPAN = 1 << 16
# About this many cells are enough to find the longest axis of a cloud.
_AXIS_SAMPLES = 256
# In sides of a cube: from its middle to a corner, rounded up.
_HALF_DIAGONAL = 0.87

# A frame is packed for SIMD loads, in rows of four floats. Rows 0 to 2 hold what a step along x, y and z adds.
_FRAME_SHAPE = (5, 4)
# The row of a frame that holds its origin, rounded to float32.
_ORIGIN_ROW = 3
# The row of a frame that holds the shift which makes up for that rounding.
_SHIFT_ROW = 4


class Cells(NamedTuple):
    """The cubes that hold points, sorted along the cloud's longest axis."""

    #: (C, 3) float32.
    middles: np.ndarray
    #: No point of a cube is farther than this from its middle.
    radius: float
    #: The longest axis: 0, 1 or 2.
    axis: int
    #: (C,): the middles' coordinates on that axis, in rising order.
    places: np.ndarray


class Runs(NamedTuple):
    """Points, sorted by their cells."""

    #: (N, 3) float32.
    points: np.ndarray
    #: (N,): the row that each point had before.
    rows: np.ndarray
    #: (C + 1,): the points of cell `i` are from `starts[i]` up to `starts[i + 1]`.
    starts: np.ndarray


class Column(NamedTuple):
    """A cylinder about a frame's z axis, in that frame's units."""

    radius: float
    #: How far it reaches down and up from z = 0.
    below: float
    above: float


def find_cells(points: np.ndarray, size: float) -> tuple[Cells, np.ndarray]:
    """The cells of (N, 3) float32 points, and the cell of each point."""
    cubes = voxel_grid(points, size)
    middles = ((np.floor(cubes.centroids / size) + 0.5) * size).astype(np.float32)
    sample = np.sort(middles[:: 1 + len(middles) // _AXIS_SAMPLES], axis=0)
    interquartile_ranges = sample[3 * len(sample) // 4] - sample[len(sample) // 4]
    axis = int(np.argmax(interquartile_ranges))
    order = np.argsort(middles[:, axis], kind="stable")
    cell_of_cube = np.empty(len(order), np.int32)
    cell_of_cube[order] = np.arange(len(order))
    cells = Cells(middles[order], _HALF_DIAGONAL * size, axis, middles[order, axis])
    return cells, cell_of_cube.take(cubes.of_point)


def sort_into_runs(points: np.ndarray, groups: np.ndarray, cell_of_group: np.ndarray, cells: int) -> Runs:
    """Point `i` goes to the cell `cell_of_group[groups[i]]`. Within a cell, the points keep their order."""
    pieces = spans(len(points), _LEAST_SPAN, 1)
    counts = np.array(parallel_map(lambda span: _count(groups[slice(*span)], cell_of_group, cells), pieces))
    starts = np.append(0, counts.sum(axis=0).cumsum())
    runs = Runs(np.empty((len(points), 3), np.float32), np.empty(len(points), np.int32), starts)
    # For each piece of the work and each cell: where its next point goes.
    next_places = starts[:-1] + counts.cumsum(axis=0) - counts

    def scatter(piece: int) -> None:
        _scatter(points, groups, cell_of_group, runs, next_places[piece], *pieces[piece])

    parallel_map(scatter, range(len(pieces)))
    return runs


@kernel
def _count(groups: np.ndarray, cell_of_group: np.ndarray, cells: int) -> np.ndarray:
    counts = np.zeros(cells, np.int64)
    for i in range(len(groups)):
        cell = lanes.get(cell_of_group, lanes.get(groups, i))
        lanes.put(counts, cell, lanes.get(counts, cell) + 1)
    return counts


@kernel
def _scatter(
    points: np.ndarray,
    groups: np.ndarray,
    cell_of_group: np.ndarray,
    runs: Runs,
    next_places: np.ndarray,
    start: int,
    end: int,
) -> None:
    for i in range(start, end):
        cell = lanes.get(cell_of_group, lanes.get(groups, i))
        place = lanes.get(next_places, cell)
        lanes.put(next_places, cell, place + 1)
        lanes.store(runs.points, 3 * place, lanes.load(points, 3 * i, 3))
        lanes.put(runs.rows, place, i)


def frame_of(origin: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """A coordinate frame, packed for the kernels here. A point's place in it is `axes @ (point - origin)`."""
    frame = np.zeros(_FRAME_SHAPE, np.float32)
    frame[:3, :3] = axes.T
    frame[_ORIGIN_ROW, :3] = origin
    frame[_SHIFT_ROW, :3] = axes @ (frame[_ORIGIN_ROW, :3] - origin)
    return frame


@kernel
def frame_at(origin: np.ndarray) -> np.ndarray:
    """`frame_of` for kernels: with a float32 origin, and the cloud's own axes."""
    frame = np.zeros(_FRAME_SHAPE, np.float32)
    for axis in range(3):
        frame[axis, axis] = 1
        frame[_ORIGIN_ROW, axis] = origin[axis]
    return frame


@kernel
def cells_in_column(cells: Cells, frame: np.ndarray, column: Column) -> np.ndarray:
    """The int32 numbers of the cells that may reach into the column, in rising order."""
    scale = np.sqrt(frame[0, 0] ** 2 + frame[1, 0] ** 2 + frame[2, 0] ** 2)
    margin = scale * cells.radius
    widened = Column(column.radius + margin, column.below + margin, column.above + margin)
    # Only the cells in a slab across the longest axis need a test.
    middle = frame[_ORIGIN_ROW, cells.axis]
    reach = np.hypot(widened.radius, max(widened.below, widened.above)) / scale
    first = _count_below(cells.places, middle - reach)
    end = _count_below(cells.places, middle + reach)
    local = np.empty((end - first + 1, 3), np.float32)
    _move(cells.middles, first, end, 1, frame, local, 0)
    found = _rows_in_column(local[:-1], widened)
    for i in range(len(found)):
        found[i] += first
    return found


@kernel
def _count_below(rising: np.ndarray, value: float) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) // 2
        if rising[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def moved(runs: Runs, cells: np.ndarray, steps: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """The points of some cells in a frame, as (N, 3) float32. Of `cells[i]`, every `steps[i]`-th point is taken."""
    total = 0
    for i in range(len(cells)):
        in_cell = runs.starts[cells[i] + 1] - runs.starts[cells[i]]
        total += (in_cell + steps[i] - 1) // steps[i]
    local = np.empty((total + 1, 3), np.float32)
    count = 0
    for i in range(len(cells)):
        start, end = runs.starts[cells[i]], runs.starts[cells[i] + 1]
        count = _move(runs.points, start, end, steps[i], frame, local, count)
    return local[:count]


@kernel
def _move(points: np.ndarray, start: int, end: int, step: int, frame: np.ndarray, local: np.ndarray, count: int) -> int:
    """Append `points[start:end:step]`, in a frame, to the `count` rows of `local`. Returns the new count.

    `local` needs a spare row, as four floats are written for each point.
    """
    lanes.keep_loops()
    along_x, along_y, along_z = lanes.load(frame, 0, 4), lanes.load(frame, 4, 4), lanes.load(frame, 8, 4)
    x0, y0, z0 = position(frame, 4 * _ORIGIN_ROW)
    shift = lanes.load(frame, 4 * _SHIFT_ROW, 4)
    p = start
    while p < end:
        x, y, z = position(points, 3 * p)
        lanes.store(local, 3 * count, along_x * (x - x0) + along_y * (y - y0) + along_z * (z - z0) + shift)
        p += step
        count += 1
    return count


@kernel
def _rows_in_column(local: np.ndarray, column: Column) -> np.ndarray:
    lanes.keep_loops()
    floor = lanes.splat(-column.below, WIDTH)
    squared_radius = column.radius * column.radius
    found = np.empty(len(local) + WIDTH, np.int32)
    count = 0
    for first in range(0, len(local), WIDTH):
        x, y, z = blocks.rows(local, first)
        inside = (x * x + y * y < squared_radius) & (floor < z) & (z < column.above)
        count = blocks.append_where(found, count, inside & blocks.present(len(local) - first), first)
    return found[:count]


@kernel
def cut_column(local: np.ndarray, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The rows of those of (N, 3) float32 points that are in the column, and those points."""
    found = _rows_in_column(local, column)
    return found, blocks.taken(local, found)


@kernel
def rows_of(runs: Runs, cells: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The rows in the cloud of some points. `chosen` is their rows, rising, in what `moved` gives with steps of 1."""
    rows = np.empty(len(chosen), np.int32)
    i = 0
    in_earlier_cells = 0
    for cell in cells:
        start = runs.starts[cell]
        in_cell = runs.starts[cell + 1] - start
        while i < len(chosen) and lanes.get(chosen, i) < in_earlier_cells + in_cell:
            lanes.put(rows, i, lanes.get(runs.rows, start + lanes.get(chosen, i) - in_earlier_cells))
            i += 1
        in_earlier_cells += in_cell
    return rows
