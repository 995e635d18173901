"""Points sorted into coarse cubes, so that the points about a place are a few unbroken runs of memory."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes
from boltsight.geometry.tree import position
from boltsight.geometry.voxels import voxel_grid
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

#: In points: a smaller piece of work is not worth a thread.
LEAST_SPAN = 1 << 16
# About this many cells are enough to find the longest axis of a cloud.
_AXIS_SAMPLES = 256
# In sides of a cube: from its middle to a corner, rounded up.
_HALF_DIAGONAL = 0.87
# The floats in a line of the processor's cache.
_LINE_FLOATS = 16
# This many lines of a cell are fetched ahead. After them, the processor goes on by itself.
_FETCHED_LINES = 16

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
    pieces = spans(len(points), LEAST_SPAN, 1)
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
    start = 0
    while start < len(groups):
        cell, end = _stretch_from(start, len(groups), groups, cell_of_group)
        lanes.put(counts, cell, lanes.get(counts, cell) + end - start)
        start = end
    return counts


@inlined
def _stretch_from(start: int, stop: int, groups: np.ndarray, cell_of_group: np.ndarray) -> tuple[int, int]:
    """The cell of point `start`, and the first point after it that is in another. A scan line stays long in one."""
    cell = lanes.get(cell_of_group, lanes.get(groups, start))
    end = start + 1
    while end < stop and lanes.get(cell_of_group, lanes.get(groups, end)) == cell:
        end += 1
    return cell, end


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
    lanes.keep_loops()
    i = start
    while i < end:
        cell = lanes.get(cell_of_group, lanes.get(groups, i))
        place = lanes.get(next_places, cell)
        while i < end and lanes.get(cell_of_group, lanes.get(groups, i)) == cell:
            lanes.store(runs.points, 3 * place, lanes.load(points, 3 * i, 3))
            lanes.put(runs.rows, place, i)
            place += 1
            i += 1
        lanes.put(next_places, cell, place)


def frame_of(origin: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """A coordinate frame, packed for the kernels here. A point's place in it is `axes @ (point - origin)`."""
    frame = np.zeros(_FRAME_SHAPE, np.float32)
    frame[:3, :3] = axes.T
    frame[_ORIGIN_ROW, :3] = origin
    frame[_SHIFT_ROW, :3] = axes @ (frame[_ORIGIN_ROW, :3] - origin)
    return frame


@kernel
def frame_at(origin: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """For kernels: a frame whose origin is zero, moved to a float32 one."""
    frame = centred.copy()
    for axis in range(3):
        frame[_ORIGIN_ROW, axis] = origin[axis]
    return frame


@kernel
def points_in_column(cells: Cells, runs: Runs, frame: np.ndarray, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Their int32 rows from before they were sorted, and the points in that frame."""
    near = cells_in_column(cells, frame, column)
    rows, local = cut_column(runs, near, np.ones(len(near), np.int64), frame, column)
    for i in range(len(rows)):
        lanes.put(rows, i, lanes.get(runs.rows, lanes.get(rows, i)))
    return rows, local


@kernel
def cells_in_column(cells: Cells, frame: np.ndarray, column: Column) -> np.ndarray:
    """The int32 numbers of the cells that may reach into the column, in rising order."""
    scale = np.sqrt(frame[0, 0] ** 2 + frame[1, 0] ** 2 + frame[2, 0] ** 2)
    margin = scale * cells.radius
    widened = Column(column.radius + margin, column.below + margin, column.above + margin)
    # Only the cells in a slab across the longest axis need a test.
    middle = frame[_ORIGIN_ROW, cells.axis]
    reach = np.hypot(widened.radius, max(widened.below, widened.above)) / scale
    first = count_below(cells.places, middle - reach)
    end = count_below(cells.places, middle + reach)
    found = np.empty(end - first + WIDTH, np.int32)
    count = 0
    for cell in range(first, end, WIDTH):
        x, y, z = moved_block(cells.middles, cell, 1, end, frame)
        count = blocks.append_where(found, count, _are_in_column(x, y, z, widened) & blocks.present(end - cell), cell)
    return found[:count]


@kernel
def count_below(rising: np.ndarray, value: float) -> int:
    """`np.searchsorted` of one value."""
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
    lanes.keep_loops()
    local = blocks.room_for(count_taken(runs, cells, steps))
    count = 0
    for i in range(len(cells)):
        first, end, left = begin_cell(runs, cells, steps, i)
        while left > 0:
            x, y, z = moved_block(runs.points, first, steps[i], end, frame)
            blocks.store_rows(local, count, x, y, z)
            count += min(left, WIDTH)
            first += WIDTH * steps[i]
            left -= WIDTH
    return local[:count]


@kernel
def cut_column(
    runs: Runs, cells: np.ndarray, steps: np.ndarray, frame: np.ndarray, column: Column
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the `moved` points that are in the column: their int32 places in `runs`, and the points."""
    lanes.keep_loops()
    local = blocks.room_for(count_taken(runs, cells, steps))
    places = np.empty(len(local), np.int32)
    block = blocks.room_for(1)
    count = 0
    for i in range(len(cells)):
        first, end, left = begin_cell(runs, cells, steps, i)
        step = steps[i]
        while left > 0:
            x, y, z = moved_block(runs.points, first, step, end, frame)
            inside = _are_in_column(x, y, z, column) & blocks.present(left)
            if inside == blocks.present(WIDTH):
                blocks.store_rows(local, count, x, y, z)
                lanes.store(places, count, blocks.lane_numbers() * step + first)
                count += WIDTH
            elif inside:
                blocks.store_rows(block, 0, x, y, z)
                # Each point is written, and only one that is inside is counted. That spares a branch.
                for lane in range(WIDTH):
                    lanes.store(local, 3 * count, lanes.load(block, 3 * lane, 4))
                    lanes.put(places, count, first + lane * step)
                    count += inside >> lane & 1
            first += WIDTH * step
            left -= WIDTH
    return places[:count], local[:count]


@inlined
def count_taken(runs: Runs, cells: np.ndarray, steps: np.ndarray) -> int:
    """How many points `moved` gives."""
    total = 0
    for i in range(len(cells)):
        total += (runs.starts[cells[i] + 1] - runs.starts[cells[i]] + steps[i] - 1) // steps[i]
    return total


@inlined
def begin_cell(runs: Runs, cells: np.ndarray, steps: np.ndarray, i: int) -> tuple[int, int, int]:
    """The start and the end of `cells[i]`, and how many of its points are taken. It starts to fetch the next cell."""
    upcoming = 3 * runs.starts[cells[min(i + 1, len(cells) - 1)]]
    for line in range(_FETCHED_LINES):
        lanes.prefetch(runs.points, upcoming + line * _LINE_FLOATS)
    start, end = runs.starts[cells[i]], runs.starts[cells[i] + 1]
    return start, end, (end - start + steps[i] - 1) // steps[i]


@inlined
def moved_block(points: np.ndarray, first: int, step: int, end: int, frame: np.ndarray) -> tuple[Lanes, Lanes, Lanes]:
    """The x, y and z in a frame of the first eight of `points[first:end:step]`. Any further lanes mean nothing."""
    if step == 1:
        x, y, z = blocks.rows(points, first)
    else:
        block = lanes.load_each(points, min(blocks.lane_numbers() * step + first, end - 1) * 3, 3)
        x, y, z = lanes.pick(block, 0, 3, WIDTH), lanes.pick(block, 1, 3, WIDTH), lanes.pick(block, 2, 3, WIDTH)
    x0, y0, z0 = position(frame, 4 * _ORIGIN_ROW)
    x, y, z = x - x0, y - y0, z - z0
    return _coordinate(x, y, z, frame, 0), _coordinate(x, y, z, frame, 1), _coordinate(x, y, z, frame, 2)


@inlined
def _coordinate(x: Lanes, y: Lanes, z: Lanes, frame: np.ndarray, axis: int) -> Lanes:
    along = x * lanes.get(frame, axis) + y * lanes.get(frame, 4 + axis) + z * lanes.get(frame, 8 + axis)
    return along + lanes.get(frame, 4 * _SHIFT_ROW + axis)


@inlined
def _are_in_column(x: Lanes, y: Lanes, z: Lanes, column: Column) -> int:
    is_within_radius = x * x + y * y < column.radius * column.radius
    return is_within_radius & (lanes.splat(-column.below, WIDTH) < z) & (z < column.above)
