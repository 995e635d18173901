"""Points sorted by coarse cubes, so that those about a place are a few unbroken runs of memory."""

from functools import partial
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.tree import position
from boltsight.geometry.voxels import voxel_grid
from boltsight.jit import kernel
from boltsight.threads import parallel_map, spans

_LEAST_SPAN = 1 << 16


class Cells(NamedTuple):
    """The cubes that hold points, in the order of their `places` along the cloud's longest axis."""

    #: (C, 3) float32, and how far from its middle a cube's points can be.
    middles: np.ndarray
    radius: float
    axis: int
    places: np.ndarray


class Runs(NamedTuple):
    """(N, 3) float32 `points` cell by cell, the row that each had before, and the C + 1 bounds of the cells."""

    points: np.ndarray
    rows: np.ndarray
    starts: np.ndarray


def find_cells(points: np.ndarray, size: float) -> tuple[Cells, np.ndarray]:
    """The cells of (N, 3) float32 points, and each point's."""
    cubes = voxel_grid(points, size)
    middles = ((np.floor(cubes.centroids / size) + 0.5) * size).astype(np.float32)
    some = np.sort(middles[:: 1 + len(middles) // 256], axis=0)
    axis = int(np.argmax(some[3 * len(some) // 4] - some[len(some) // 4]))
    order = np.argsort(middles[:, axis], kind="stable")
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.arange(len(order))
    return Cells(middles[order], 0.87 * size, axis, middles[order, axis]), numbers.take(cubes.of_point)


def sort_into_runs(points: np.ndarray, groups: np.ndarray, cell_of_group: np.ndarray, cells: int) -> Runs:
    """Point `i` goes to the cell `cell_of_group[groups[i]]`. Within a cell, the points keep their order."""
    pieces = spans(len(points), _LEAST_SPAN, 1)
    counts = np.array(parallel_map(lambda span: _count(groups[slice(*span)], cell_of_group, cells), pieces))
    starts = np.append(0, counts.sum(axis=0).cumsum())
    runs = Runs(np.empty((len(points), 3), np.float32), np.empty(len(points), np.int32), starts)
    scatter = partial(_scatter, points, groups, cell_of_group, runs)
    free = starts[:-1] + counts.cumsum(axis=0) - counts
    parallel_map(lambda piece: scatter(free[piece], *pieces[piece]), range(len(pieces)))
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
    free: np.ndarray,
    start: int,
    end: int,
) -> None:
    for i in range(start, end):
        cell = lanes.get(cell_of_group, lanes.get(groups, i))
        place = lanes.get(free, cell)
        lanes.put(free, cell, place + 1)
        lanes.store(runs.points, 3 * place, lanes.load(points, 3 * i, 3))
        lanes.put(runs.rows, place, i)


def frame_of(origin: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """(5, 4) float32, for `moved`. A point's place in that frame is `axes @ (point - origin)`."""
    frame = np.zeros((5, 4), np.float32)
    frame[:3, :3], frame[3, :3] = axes.T, origin
    frame[4, :3] = axes @ (frame[3, :3] - origin)  # what rounding the origin has cost
    return frame


@kernel
def cells_in_column(cells: Cells, frame: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Those that may reach into a cylinder about a frame's z axis. `limits` is its reach, its depth and its height."""
    scale = np.sqrt(frame[0, 0] ** 2 + frame[1, 0] ** 2 + frame[2, 0] ** 2)
    widened, middle = limits.copy(), frame[3, cells.axis]
    for i in range(3):
        widened[i] += scale * cells.radius
    span = np.hypot(widened[0], max(widened[1], widened[2])) / scale
    first, last = _rank(cells.places, middle - span), _rank(cells.places, middle + span)
    local = np.empty((last - first + 1, 3), np.float32)
    _move(cells.middles, first, last, 1, frame, local, 0)
    found = _in_column(local[:-1], widened)
    for i in range(len(found)):
        found[i] += first
    return found


@kernel
def _rank(rising: np.ndarray, value: float) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rising[middle] < value else (low, middle)
    return low


@kernel
def moved(runs: Runs, cells: np.ndarray, steps: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Some cells' points in a frame, as (N, 3) float32. Of each cell, one point in its `steps` is taken."""
    count = 0
    for i in range(len(cells)):
        count += (runs.starts[cells[i] + 1] - runs.starts[cells[i]] + steps[i] - 1) // steps[i]
    local, count = np.empty((count + 1, 3), np.float32), 0
    for i in range(len(cells)):
        count = _move(runs.points, runs.starts[cells[i]], runs.starts[cells[i] + 1], steps[i], frame, local, count)
    return local[:count]


@kernel
def _move(points: np.ndarray, start: int, end: int, step: int, frame: np.ndarray, local: np.ndarray, count: int) -> int:
    """`local` needs a spare row."""
    lanes.keep_loops()
    along_x, along_y, along_z = lanes.load(frame, 0, 4), lanes.load(frame, 4, 4), lanes.load(frame, 8, 4)
    (a, b, c), shift, p = position(frame, 12), lanes.load(frame, 16, 4), start
    while p < end:
        x, y, z = position(points, 3 * p)
        lanes.store(local, 3 * count, along_x * (x - a) + along_y * (y - b) + along_z * (z - c) + shift)
        p, count = p + step, count + 1
    return count


@kernel
def _in_column(local: np.ndarray, limits: np.ndarray) -> np.ndarray:
    lanes.keep_loops()
    found, count, floor = np.empty(len(local) + WIDTH, np.int32), 0, lanes.splat(-limits[1], WIDTH)
    square, ceiling = limits[0] * limits[0], limits[2]
    for first in range(0, len(local), WIDTH):
        x, y, z = blocks.rows(local, first)
        inside = (x * x + y * y < square) & (floor < z) & (z < ceiling)
        count = blocks.append_where(found, count, inside & blocks.present(len(local) - first), first)
    return found[:count]


@kernel
def cut_column(local: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of (N, 3) points are in the cylinder, and those points."""
    found = _in_column(local, limits)
    return found, blocks.taken(local, found)


@kernel
def rows_of(runs: Runs, cells: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The rows in the cloud of some of the points that `moved` gives unthinned. `chosen` rises."""
    rows, i, before = np.empty(len(chosen), np.int32), 0, 0
    for cell in cells:
        start, count = runs.starts[cell], runs.starts[cell + 1] - runs.starts[cell]
        while i < len(chosen) and lanes.get(chosen, i) < before + count:
            lanes.put(rows, i, lanes.get(runs.rows, start + lanes.get(chosen, i) - before))
            i += 1
        before += count
    return rows
