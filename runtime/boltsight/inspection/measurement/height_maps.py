"""Small square height maps about a head's axis, so that no neighbour is ever searched for.

In a `SmoothMap` each cell holds the mean and the variance of the heights about it. At an edge that variance is large,
so an edge counts alike whatever its height, and a point is judged by how sure the map is there.
All points are (N, 3) contiguous float32, in mm. No points give an empty map, or empty results.
"""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes, convert, load, pick, store, where_less
from boltsight.geometry.tree import position
from boltsight.jit import inlined, kernel

# A cell with less than this share of a point only has the fringe of one, and counts as not seen.
_LEAST_WEIGHT = 0.04
# A cell with this share of the usual points is full. Dropouts and the points' grid account for the rest.
_FULL_SHARE = 0.85
# As a share of its reach: the usual depth of a recess.
_RECESS_DEPTH = 0.6
_UNIT_VECTORS = np.eye(4, dtype=np.float32)


class SmoothMap(NamedTuple):
    #: (side, side, 2) at [y, x]: the mean height and its variance. The height is NaN where nothing was seen.
    cells: np.ndarray
    cell_mm: float


class TopMap(NamedTuple):
    #: (side, side): the highest point in each cell, or -inf.
    own: np.ndarray
    #: The same, of the nine cells about each.
    near: np.ndarray
    cell_mm: float


def smooth_map(
    points: np.ndarray, reach_mm: float, cell_mm: float, copies: int = 1, recess_mm: float = 0.0
) -> SmoothMap:
    """Each point is laid down `copies` times in a turn. Within `recess_mm` of the axis, no return means a recess."""
    cells = _smooth_cells(points, _side(reach_mm, cell_mm), float(cell_mm), copies, float(recess_mm))
    return SmoothMap(cells, float(cell_mm))


def top_map(points: np.ndarray, reach_mm: float, cell_mm: float) -> TopMap:
    own, near = _top_cells(points, _side(reach_mm, cell_mm), float(cell_mm))
    return TopMap(own, near, float(cell_mm))


def _side(reach_mm: float, cell_mm: float) -> int:
    """A cell on the axis, and a border of two all round."""
    return 2 * (int(reach_mm / cell_mm) + 2) + 1


@kernel
def _smooth_cells(points: np.ndarray, side: int, cell_mm: float, copies: int, recess_mm: float) -> np.ndarray:
    moments = _moments(points, side, cell_mm, copies)
    if recess_mm:
        _fill_recess(moments, recess_mm / cell_mm, -_RECESS_DEPTH * recess_mm)
    cells = np.empty((side, side, 2), np.float32)
    for i in range(side):
        for j in range(side):
            weight = moments[i, j, 0]
            mean = moments[i, j, 1] / weight if weight > _LEAST_WEIGHT else np.nan
            cells[i, j, 0] = mean
            cells[i, j, 1] = max(0.0, moments[i, j, 2] / weight - mean * mean)
    return cells


@kernel
def _moments(points: np.ndarray, side: int, cell_mm: float, copies: int) -> np.ndarray:
    """(side, side, 4): the sums of 1, z and z², and a spare. Each point is shared among the four cells about it."""
    moments = np.zeros((side, side, 4), np.float32)
    middle = (side - 1) / 2
    for copy in range(copies):
        cos = np.cos(2 * np.pi * copy / copies) / cell_mm
        sin = np.sin(2 * np.pi * copy / copies) / cell_mm
        for p in range(len(points)):
            x, y, z = position(points, 3 * p)
            u = cos * x - sin * y + middle
            v = sin * x + cos * y + middle
            if 0 <= u < side - 1 and 0 <= v < side - 1:
                at = 4 * (int(v) * side + int(u))
                powers = _powers(z)
                right = powers * (u - int(u))
                _share(moments, at, at + 4 * side, powers - right, v - int(v))
                _share(moments, at + 4, at + 4 + 4 * side, right, v - int(v))
    return moments


@inlined
def _powers(z: float) -> Lanes:
    """1, z, z² and 0."""
    return (load(_UNIT_VECTORS, 8, 4) * z + load(_UNIT_VECTORS, 4, 4)) * z + load(_UNIT_VECTORS, 0, 4)


@inlined
def _share(moments: np.ndarray, first: int, second: int, powers: Lanes, share_of_second: float) -> None:
    store(moments, first, load(moments, first, 4) + powers * (1 - share_of_second))
    store(moments, second, load(moments, second, 4) + powers * share_of_second)


@kernel
def _fill_recess(moments: np.ndarray, reach_cells: float, floor_z: float) -> None:
    """A cell within reach that has fewer points than those just beyond gets the rest, on the recess's floor."""
    side = len(moments)
    middle = (side - 1) / 2
    total = 0.0
    count = 0
    for i in range(side):
        for j in range(side):
            if reach_cells**2 < (i - middle) ** 2 + (j - middle) ** 2 < (reach_cells + 2) ** 2:
                total += moments[i, j, 0]
                count += 1
    full = _FULL_SHARE * total / max(count, 1)
    weights = moments[:, :, 0].copy()
    for i in range(1, side - 1):
        for j in range(1, side - 1):
            if (i - middle) ** 2 + (j - middle) ** 2 < reach_cells**2:
                # With its neighbours, or each dropout on the top would become a pit.
                beside = weights[i - 1, j] + weights[i + 1, j] + weights[i, j - 1] + weights[i, j + 1]
                lacking = max(0.0, full - (weights[i, j] + beside) / 5)
                moments[i, j, 0] += lacking
                moments[i, j, 1] += lacking * floor_z
                moments[i, j, 2] += lacking * floor_z * floor_z


@inlined
def look_up(surface: SmoothMap, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The height, its variance, and its slopes in x and y. The height is NaN where the map has none."""
    side = len(surface.cells)
    scale = 1 / surface.cell_mm
    middle = (side - 1) / 2
    # The last term keeps a NaN in either coordinate, so that such a place lies outside.
    out = where_less(x * x, y * y, y * y, x * x) * (scale * scale) + (x + y) * 0
    limit = (middle - 0.001) ** 2
    u = where_less(out, limit, x * scale + middle, 0)
    v = where_less(out, limit, y * scale + middle, 0)
    at = (convert(v, np.int32) * side + convert(u, np.int32)) * 2
    # Each has the height and the variance of two cells that lie side by side.
    near = lanes.load_each(surface.cells, at, 4)
    far = lanes.load_each(surface.cells, at + 2 * side, 4)
    u = u - lanes.floor(u)
    v = v - lanes.floor(v)

    near_left, near_right = pick(near, 0, 4, WIDTH), pick(near, 2, 4, WIDTH)
    far_left, far_right = pick(far, 0, 4, WIDTH), pick(far, 2, 4, WIDTH)
    near_z = _mixed(near_left, near_right, u)
    far_z = _mixed(far_left, far_right, u)
    z = _mixed(near_z, far_z, v)
    variance = _mixed(_variance_about(near, z, u), _variance_about(far, z, u), v)
    slope_x = _mixed(near_right - near_left, far_right - far_left, v) * scale
    slope_y = (far_z - near_z) * scale
    return where_less(out, limit, z, np.nan), where_less(out, limit, variance, 0), slope_x, slope_y


@inlined
def _variance_about(pair: Lanes, z: Lanes, share: Lanes) -> Lanes:
    left = pick(pair, 0, 4, WIDTH) - z
    right = pick(pair, 2, 4, WIDTH) - z
    return _mixed(pick(pair, 1, 4, WIDTH) + left * left, pick(pair, 3, 4, WIDTH) + right * right, share)


@inlined
def _mixed(first: Lanes, second: Lanes, share: Lanes) -> Lanes:
    return first + share * (second - first)


@kernel
def residuals(points: np.ndarray, surface: SmoothMap, turn: float) -> tuple[np.ndarray, np.ndarray]:
    """How far each point lies over the map, once that is turned by so many radians, and the map's variance there."""
    lanes.keep_loops()
    errors = np.empty(len(points) + WIDTH, np.float32)
    variances = np.empty(len(points) + WIDTH, np.float32)
    cos, sin = np.cos(turn), np.sin(turn)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        height, variance, _, _ = look_up(surface, x * cos + y * sin, y * cos - x * sin)
        store(errors, first, z - height)
        store(variances, first, variance)
    return errors[: len(points)], variances[: len(points)]


@kernel
def _top_cells(points: np.ndarray, side: int, cell_mm: float) -> tuple[np.ndarray, np.ndarray]:
    lanes.keep_loops()
    own = blocks.filled(side * side + WIDTH, -np.inf)
    spare_cell = len(own) - 1
    cells = np.empty(len(points) + WIDTH, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        store(cells, first, _cells_at(x, y, cell_mm, side, spare_cell))
    blocks.raise_tops(own, cells, points)

    near = blocks.filled(side * side + WIDTH, -np.inf)
    for i in range(1, side - 1):
        for j in range(1, side - 1, WIDTH):
            highest = load(own, i * side + j, WIDTH)
            for row in range(i - 1, i + 2):
                for column in range(j - 1, j + 2):
                    highest = max(highest, load(own, row * side + column, WIDTH))
            blocks.store_up_to(near, i * side + j, highest, side - 1 - j)
    return own[: side * side].reshape(side, side), near[: side * side].reshape(side, side)


@inlined
def _cells_at(x: Lanes, y: Lanes, cell_mm: float, side: int, outside: int) -> Lanes:
    """Offsets into a `TopMap`'s image. Places in its border or beyond get `outside`."""
    limit = ((side / 2 - 1.001) * cell_mm) ** 2
    at = convert(y * (1 / cell_mm) + side / 2, np.int32) * side + convert(x * (1 / cell_mm) + side / 2, np.int32)
    return where_less(x * x, limit, where_less(y * y, limit, at, outside), outside)


@kernel
def tops_at(image: np.ndarray, cell_mm: float, points: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """(moves, N): one of a `TopMap`'s images where each of the (moves, 3) shifts in x and y and turns takes a point."""
    lanes.keep_loops()
    found = np.empty((len(moves), len(points)), np.float32)
    for m in range(len(moves)):
        cos, sin = np.cos(moves[m, 2]), np.sin(moves[m, 2])
        for first in range(0, len(points), WIDTH):
            x, y, _ = blocks.rows(points, first)
            x, y = x + moves[m, 0], y + moves[m, 1]
            # The first cell is in the border, which is empty.
            at = _cells_at(x * cos - y * sin, x * sin + y * cos, cell_mm, len(image), 0)
            blocks.store_up_to(found, m * len(points) + first, lanes.load_each(image, at, 1), len(points) - first)
    return found


def turning_moves(radians: np.ndarray) -> np.ndarray:
    """(N, 3) moves that only turn."""
    moves = np.zeros((len(radians), 3))
    moves[:, 2] = radians
    return moves


def shifting_moves(xs: list[float], ys: list[float]) -> np.ndarray:
    """(N, 3) moves that only shift, by each x with each y."""
    return np.array([(x, y, 0) for x in xs for y in ys], np.float64)


def median(values: np.ndarray) -> float:
    """The upper one, and 0 of none. NumPy's own takes many times as long on so few."""
    return blocks.median(values.astype(np.float32))
