"""A support as it really lies: roads slope and have kerbs, and a depth camera bends a table."""

from dataclasses import dataclass

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes, get, put
from boltsight.jit import inlined, kernel
from boltsight.objects.supports import TOLERANCE, Surface
from boltsight.threads import parallel_map, spans

# In scene radii.
_CELL, _REACH = 1 / 8, 16
_CLEARANCES = 0.6 * TOLERANCE, 2.5 * TOLERANCE
# In tolerances: the step from one cell to the next that is still ground, and what each unseen cell between adds.
_STEP, _STEP_PER_GAP = 1.5, 0.8
_KERB_MM, _OUTDOOR_RADIUS_MM = 300.0, 3000
# In points. The cells and heights of so many stay in the processor's cache.
_PIECE = 4096


@dataclass(frozen=True, eq=False)
class Terrain:
    """A grid of levels over a plane. `to_grid` is the (3, 4) map from a point to its column, row and height."""

    to_grid: np.ndarray
    levels: np.ndarray
    #: How many cells away the surface was last seen.
    gaps: np.ndarray
    #: Points no higher than this, in mm, belong to the surface.
    clearance: float
    is_floor: bool

    def heights(self, points: np.ndarray) -> np.ndarray:
        """(N,) float32 heights above the surface, in mm."""
        cells, heights = _placed(np.ascontiguousarray(points, np.float32), self.to_grid, self.levels)
        return heights - self.levels.take(cells)

    def covers(self, points: np.ndarray) -> np.ndarray:
        """Which points lie over or under the part of the surface that was seen, or close beside it."""
        cells = geometry.transform(points, self.to_grid[:, :3].T, self.to_grid[:, 3])[:, :2]
        return self.gaps[tuple(cells.clip(0, np.subtract(self.gaps.shape, 1)).astype(int).T)] <= 1

    def clear(self, points: np.ndarray, standing: np.ndarray) -> None:
        """Set `standing` to False for the surface's points, and for reflections that seem to lie under a floor."""
        grid = self.to_grid, self.levels, self.gaps, self.clearance, self.is_floor
        parts = [slice(*span) for span in spans(len(points), 1 << 16)]
        parallel_map(lambda part: _clear(points[part], *grid, standing[part]), parts)


def kerb_height(radius: float) -> float:
    """How high a step, in mm, is still ground. On a table, a step is a book."""
    return _KERB_MM if radius > _OUTDOOR_RADIUS_MM else 0.0


def level_axes(up: np.ndarray) -> np.ndarray:
    """A rotation whose last row is the unit vector `up`."""
    other = np.eye(3)[0 if abs(up[0]) < 0.9 else 1]
    first = other - (other @ up) * up
    first /= np.linalg.norm(first)
    return np.array([first, np.cross(up, first), up])


def follow(surface: Surface, sample: np.ndarray, radius: float, *, is_floor: bool) -> Terrain:
    """Grow the surface outward from its plane, over the lowest points of `sample` in each cell."""
    tolerance, axes = TOLERANCE * radius, level_axes(surface.plane.normal)
    axes[:2] /= _CELL * radius
    plan, middle = geometry.transform(sample, axes.T).T[:2].copy(), axes[:2] @ surface.points.mean(0)
    low = np.maximum(plan.min(1), middle - _REACH / _CELL) - 2
    high = np.minimum(plan.max(1), middle + _REACH / _CELL) + 2
    to_grid = np.c_[axes, -np.append(low, surface.plane.offset)].astype(np.float32)
    levels = np.full(np.ceil(high - low).astype(int), np.inf, np.float32)
    bare = _lowest_levels(sample, to_grid, tolerance, levels)
    terrain = Terrain(to_grid, levels, _grow(levels, bare, tolerance, kerb_height(radius)), 0.0, is_floor)
    roughness = abs(terrain.heights(sample))
    roughness = np.append(roughness[roughness < _CLEARANCES[1] * radius], 0)
    clearance = np.clip(3 * np.quantile(roughness, 0.9) / radius, *_CLEARANCES) * radius
    return Terrain(to_grid, levels, terrain.gaps, float(clearance), is_floor)


@kernel
def _placed(points: np.ndarray, to_grid: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's cell, as an offset in `levels`, and its height over the plane."""
    lanes.keep_loops()
    columns, rows = levels.shape
    cells, heights = np.empty(len(points) + WIDTH, np.int32), np.empty(len(points) + WIDTH, np.float32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        column = lanes.convert(min(max(_along(to_grid, 0, x, y, z), 0), columns - 1), np.int32)
        row = lanes.convert(min(max(_along(to_grid, 1, x, y, z), 0), rows - 1), np.int32)
        lanes.store(cells, first, column * rows + row)
        lanes.store(heights, first, _along(to_grid, 2, x, y, z))
    return cells[: len(points)], heights[: len(points)]


@inlined
def _along(to_grid: np.ndarray, axis: int, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return x * to_grid[axis, 0] + y * to_grid[axis, 1] + z * to_grid[axis, 2] + to_grid[axis, 3]


@kernel
def _lowest_levels(points: np.ndarray, to_grid: np.ndarray, tolerance: float, levels: np.ndarray) -> np.ndarray:
    """Fill in the mean height of each cell's lowest layer of points. Returns which cells have nothing above that."""
    cells, heights = _placed(points, to_grid, levels)
    for i in range(len(points)):
        put(levels, cells[i], min(get(levels, cells[i]), heights[i]))
    sums, bare = np.zeros((levels.shape[0], levels.shape[1], 2)), np.ones(levels.shape, np.bool_)
    for i in range(len(points)):
        column, row = divmod(cells[i], levels.shape[1])
        if heights[i] <= levels[column, row] + 2.5 * tolerance:
            sums[column, row, 0] += heights[i]
            sums[column, row, 1] += 1
        else:
            bare[column, row] = False
    for column in range(levels.shape[0]):
        for row in range(levels.shape[1]):
            if sums[column, row, 1]:
                levels[column, row] = sums[column, row, 0] / sums[column, row, 1]
    return bare


@kernel
def _grow(levels: np.ndarray, bare: np.ndarray, tolerance: float, kerb: float) -> np.ndarray:
    """Breadth first from the cells on the plane. A cell keeps its level if that continues its neighbours'."""
    columns, rows = levels.shape
    gaps, queued = np.full(levels.shape, np.inf, np.float32), np.zeros(levels.shape, np.bool_)
    queue, count = np.empty(levels.size, np.int64), 0
    for cell in range(levels.size):
        column, row = cell // rows, cell % rows
        if abs(levels[column, row]) <= tolerance:
            gaps[column, row], queued[column, row], queue[count], count = 0, True, cell, count + 1
    if not count:
        levels[:] = 0
    for done in range(levels.size if count else 0):
        column, row = queue[done] // rows, queue[done] % rows
        total, weight, gap = 0.0, 0.0, np.inf
        for x in range(max(column - 1, 0), min(column + 2, columns)):
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                if not queued[x, y]:
                    queued[x, y], queue[count], count = True, x * rows + y, count + 1
                elif gaps[x, y] < np.inf:
                    trust = 1 / (1 + gaps[x, y]) ** 2
                    total, weight, gap = total + trust * levels[x, y], weight + trust, min(gap, gaps[x, y])
        if gap < np.inf and gaps[column, row] == np.inf:
            step = max(tolerance * (_STEP + _STEP_PER_GAP * min(gap, 8)), kerb)
            # The lowest points of a cell that holds more may be a car's bumper.
            if -step <= levels[column, row] - total / weight <= (step if bare[column, row] else _STEP * tolerance):
                gaps[column, row] = 0
            else:  # Under a thing, the doubt grows more slowly than where nothing was seen: else it ends as ground.
                gaps[column, row] = gap + (1 if levels[column, row] == np.inf else 0.2)
                levels[column, row] = total / weight
    return gaps


@kernel
def _clear(
    points: np.ndarray,
    to_grid: np.ndarray,
    levels: np.ndarray,
    gaps: np.ndarray,
    clearance: float,
    is_floor: bool,
    standing: np.ndarray,
) -> None:
    for first in range(0, len(points), _PIECE):
        cells, heights = _placed(points[first : first + _PIECE], to_grid, levels)
        own = standing[first : first + _PIECE]
        for i in range(len(cells)):
            height = heights[i] - get(levels, cells[i])
            seen, close = get(gaps, cells[i]) <= 1, height > -3 * clearance
            own[i] &= not (height <= clearance) & ((seen | close) if is_floor else (seen & close))
