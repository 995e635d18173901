"""Small height images about a head's axis, and the fit of points to them. No neighbour is ever searched for.

Each cell holds the mean and the variance of the heights about it. At an edge that variance is large, so an edge
counts alike whatever its height, and a point is judged by how sure the image is there.
"""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes, convert, load, pick, store, where_less
from boltsight.geometry.tree import position
from boltsight.jit import inlined, kernel

#: A pose's entries. It shifts, turns, stretches along y and shears the plan, and lowers the heights by a plane.
X, Y, TURN, STRETCH, SHEAR, Z, TILT_X, TILT_Y = range(8)
SECTORS = 12

# A point loses half its weight at this many variances from the image.
_HALF_WEIGHT = 5.0
# A cell needs this share of a point.
_LEAST_WEIGHT = 0.04
_UNKNOWN_LOSS, _LEVEL_SLOPE = 0.3, 0.2
# In a recess, a cell with less than this share of the usual points lacks the rest because they lie in its depth.
_FULL_SHARE = 0.85
# The chance of a point that lies anywhere.
_STRAY = 0.03
_MIDDLES = np.arange(WIDTH, dtype=np.float32) + 0.5
# For two cells side by side: where 1, z and z squared go; and the slope and the start of each one's share.
_POWERS = np.vstack([np.tile(np.eye(3, 4), 2), np.repeat([[-1, 1], [1, 0]], 4, axis=1)])


class Relief(NamedTuple):
    #: (side, side, 2) at [y, x]: the mean height and its variance, NaN where nothing was seen. The axis is midway.
    cells: np.ndarray
    cell_mm: float


class Tops(NamedTuple):
    #: (side, side): the highest point in each cell, and in the nine about it. -inf where there is none.
    own: np.ndarray
    near: np.ndarray
    cell_mm: float


def relief_of(points: np.ndarray, reach: float, cell: float, copies: int = 1, hollow: float = 0.0) -> Relief:
    """Of (N, 3) float32 points, each laid down `copies` times in a turn. Within `hollow`, no return means a recess."""
    return Relief(_relief(points, 2 * int(reach / cell) + 5, float(cell), copies, float(hollow)), float(cell))


@kernel
def _relief(points: np.ndarray, side: int, cell: float, copies: int, hollow: float) -> np.ndarray:
    sums, middle, usual, count = np.zeros((side, side, 4)), (side - 1) / 2, 0.0, 0
    for copy in range(copies):
        cos, sin = np.cos(2 * np.pi * copy / copies) / cell, np.sin(2 * np.pi * copy / copies) / cell
        for p in range(len(points)):
            x, y, z = position(points, 3 * p)
            u, v = cos * x - sin * y + middle, sin * x + cos * y + middle
            if 0 <= u < side - 1 and 0 <= v < side - 1:
                at, u, v = 4 * (int(v) * side + int(u)), u - int(u), v - int(v)
                powers = (load(_POWERS, 16, 8) * z + load(_POWERS, 8, 8)) * z + load(_POWERS, 0, 8)
                pair = powers * (load(_POWERS, 24, 8) * u + load(_POWERS, 32, 8))
                store(sums, at, load(sums, at, 8) + pair * (1 - v))
                store(sums, at + 4 * side, load(sums, at + 4 * side, 8) + pair * v)
    for i in range(side):
        for j in range(side):
            if hollow < cell * np.sqrt((i - middle) ** 2 + (j - middle) ** 2) < 1.2 * hollow:
                usual, count = usual + sums[i, j, 0], count + 1
    cells = np.empty((side, side, 2), np.float32)
    for i in range(side):
        for j in range(side):
            weight, total, squares = sums[i, j, 0], sums[i, j, 1], sums[i, j, 2]
            if cell * cell * ((i - middle) ** 2 + (j - middle) ** 2) < hollow * hollow:
                lacking, floor = max(0.0, _FULL_SHARE * usual / max(count, 1) - weight), -0.6 * hollow
                weight, total, squares = weight + lacking, total + lacking * floor, squares + lacking * floor * floor
            mean = total / weight if weight > _LEAST_WEIGHT else np.nan
            cells[i, j, 0], cells[i, j, 1] = mean, max(0.0, squares / weight - mean * mean)
    return cells


@inlined
def _look_up(relief: Relief, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The height, its variance, and its slopes in x and y. The height is NaN where the image has none."""
    side, scale = len(relief.cells), 1 / relief.cell_mm
    middle = (side - 1) / 2
    out = where_less(x * x, y * y, y * y, x * x) * (scale * scale) + (x + y) * 0
    limit = (middle - 0.001) ** 2
    u, v = where_less(out, limit, x * scale + middle, 0), where_less(out, limit, y * scale + middle, 0)
    at = (convert(v, np.int32) * side + convert(u, np.int32)) * 2
    near, far = lanes.load_each(relief.cells, at, 4), lanes.load_each(relief.cells, at + 2 * side, 4)
    u, v = u - lanes.floor(u), v - lanes.floor(v)
    a, b, c, d = pick(near, 0, 4, WIDTH), pick(near, 2, 4, WIDTH), pick(far, 0, 4, WIDTH), pick(far, 2, 4, WIDTH)
    low, high = _mixed(a, b, u), _mixed(c, d, u)
    z = _mixed(low, high, v)
    first = _mixed(pick(near, 1, 4, WIDTH) + (a - z) * (a - z), pick(near, 3, 4, WIDTH) + (b - z) * (b - z), u)
    second = _mixed(pick(far, 1, 4, WIDTH) + (c - z) * (c - z), pick(far, 3, 4, WIDTH) + (d - z) * (d - z), u)
    variance = where_less(out, limit, _mixed(first, second, v), 0)
    return where_less(out, limit, z, np.nan), variance, _mixed(b - a, d - c, v) * scale, (high - low) * scale


@inlined
def _mixed(first: Lanes, second: Lanes, share: Lanes) -> Lanes:
    return first + share * (second - first)


@inlined
def _if_known(height: Lanes, values: Lanes, otherwise: Lanes | float) -> Lanes:
    return where_less(height, np.inf, values, otherwise)


@inlined
def _posed(x: Lanes, y: Lanes, z: Lanes, pose: np.ndarray) -> tuple[Lanes, Lanes, Lanes]:
    """Before the turn."""
    z = z - pose[Z] - x * pose[TILT_X] - y * pose[TILT_Y]
    return x + y * pose[SHEAR] - pose[X], y + x * pose[SHEAR] + y * pose[STRETCH] - pose[Y], z


@kernel
def posed(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Where a pose lays (N, 3) points, but for its turn."""
    lanes.keep_loops()
    moved = blocks.room_for(len(points))
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        x, y, z = _posed(x, y, z, pose)
        blocks.store_rows(moved, first, x, y, z)
    return moved[: len(points)]


@kernel
def residuals(points: np.ndarray, relief: Relief, turn: float) -> tuple[np.ndarray, np.ndarray]:
    """How far each point lies over the image, once that is turned, and the image's variance there."""
    lanes.keep_loops()
    errors, variances = np.empty(len(points) + WIDTH, np.float32), np.empty(len(points) + WIDTH, np.float32)
    cos, sin = np.cos(turn), np.sin(turn)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        height, variance, _, _ = _look_up(relief, x * cos + y * sin, y * cos - x * sin)
        store(errors, first, z - height)
        store(variances, first, variance)
    return errors[: len(points)], variances[: len(points)]


@kernel
def losses(points: np.ndarray, relief: Relief, trials: np.ndarray, floor: float) -> np.ndarray:
    """(trials, N), from 0 to 1: how ill each point fits under each of the (trials, 3) shifts in x and y, and turns."""
    lanes.keep_loops()
    found = np.empty((len(trials), len(points)), np.float32)
    for t in range(len(trials)):
        cos, sin = np.cos(trials[t, TURN]), np.sin(trials[t, TURN])
        for first in range(0, len(points), WIDTH):
            x, y, z = blocks.rows(points, first)
            x, y = x - trials[t, X], y - trials[t, Y]
            loss = _loss(relief, x * cos + y * sin, y * cos - x * sin, z, floor)
            blocks.store_up_to(
                found, t * len(points) + first, _if_known(loss, loss, _UNKNOWN_LOSS), len(points) - first
            )
    return found


@kernel
def turn_losses(
    points: np.ndarray, relief: Relief, turns: np.ndarray, reach: float, least_range: float, floor: float
) -> np.ndarray:
    """For each turn, the negative log-likelihood of those points within reach that a turn makes a difference to."""
    lanes.keep_loops()
    zero, ways = lanes.splat(0.0, WIDTH), np.empty((len(turns), 2), np.float32)
    for t in range(len(turns)):
        ways[t, 0], ways[t, 1] = np.cos(turns[t]), np.sin(turns[t])
    shaped = _on_shaped_rings(points, relief, ways, int(reach / relief.cell_mm) + 1, least_range)
    sums, own = blocks.filled(WIDTH * len(turns), 0.0), np.empty(WIDTH * len(turns), np.float32)
    for first in range(0, len(shaped), WIDTH):
        (x, y, z), whole, known = blocks.rows(shaped, first), zero, zero
        for t in range(len(turns)):
            loss = _loss(relief, x * ways[t, 0] + y * ways[t, 1], y * ways[t, 0] - x * ways[t, 1], z, floor)
            cost = _if_known(loss, zero - blocks.log(zero + (1 + _STRAY) - loss), np.nan)
            store(own, WIDTH * t, cost)
            whole, known = whole + _if_known(cost, cost, 0), known + _if_known(cost, zero + 1, 0)
        for at in range(0, len(own), WIDTH):
            cost = _if_known(load(own, at, WIDTH), load(own, at, WIDTH), whole / max(known, 1))
            store(sums, at, load(sums, at, WIDTH) + blocks.only_present(cost, len(shaped) - first))
    totals = np.empty(len(turns))
    for t in range(len(turns)):
        totals[t] = blocks.total(load(sums, WIDTH * t, WIDTH))
    return totals


@kernel
def _on_shaped_rings(
    points: np.ndarray, relief: Relief, ways: np.ndarray, rings: int, least_range: float
) -> np.ndarray:
    lanes.keep_loops()
    ranges, zero = blocks.filled(rings + WIDTH, 0.0), lanes.splat(0.0, WIDTH)
    for first in range(0, rings, WIDTH):
        low, high, radii = zero + np.inf, zero - np.inf, (load(_MIDDLES, 0, WIDTH) + first) * relief.cell_mm
        for t in range(len(ways)):
            height = _look_up(relief, radii * ways[t, 0], radii * ways[t, 1])[0]
            low, high = where_less(height, low, height, low), where_less(high, height, height, high)
        store(ranges, first, blocks.only_present(high - low, rings - first))
    found, count = np.empty(len(points) + WIDTH, np.int32), 0
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        out = lanes.sqrt(x * x + y * y) / relief.cell_mm
        is_shaped = zero + least_range < lanes.load_each(
            ranges, convert(where_less(out, rings, out, rings), np.int32), 1
        )
        count = blocks.append_where(found, count, is_shaped & blocks.present(len(points) - first), first)
    return blocks.taken(points, found[:count])


@inlined
def _loss(relief: Relief, x: Lanes, y: Lanes, z: Lanes, floor: float) -> Lanes:
    """From 0 to 1, or NaN."""
    height, variance, _, _ = _look_up(relief, x, y)
    square = (z - height) * (z - height)
    return square / (square + variance + floor * floor)


@kernel
def fit(
    points: np.ndarray, relief: Relief, pose: np.ndarray, sigmas: tuple[float, ...], floor: float, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Improves `pose` in place, within `sigmas` of where it was. `floor` is the least error of a height.

    Returns the covariance that the image's variances imply, and how far each sector's points pull the pose.
    """
    lanes.keep_loops()
    start, pull, count = pose.copy(), np.empty(8), Z if sigmas[Z] < 1e-3 else 8
    matrix, pulls = np.zeros((8, 8)), np.zeros((SECTORS, 8))
    for left in range(rounds - 1, -1, -1):
        sums = _normal_equations(points, relief, pose, floor, count, pulls[: SECTORS * (left == 0)])
        for a in range(8):
            for b in range(a + 1):
                matrix[a, b] = matrix[b, a] = blocks.total(load(sums, WIDTH * (9 * a + b), WIDTH))
            matrix[a, a] += 1 / sigmas[a] ** 2
            pull[a] = (start[a] - pose[a]) / sigmas[a] ** 2 + blocks.total(load(sums, WIDTH * (9 * a + 8), WIDTH))
        invert(matrix)
        for a in range(8):
            for b in range(8):
                pose[a] += matrix[a, b] * pull[b]
    return matrix, pulls


@kernel
def _normal_equations(
    points: np.ndarray, relief: Relief, pose: np.ndarray, floor: float, count: int, pulls: np.ndarray
) -> np.ndarray:
    """(8, 9, lanes), flat: for the first `count` entries, the lower triangle and then the pull. Adds to any `pulls`."""
    lanes.keep_loops()
    sums, row, zero = blocks.filled(72 * WIDTH, 0.0), np.empty(8 * WIDTH, np.float32), lanes.splat(0.0, WIDTH)
    # Where the heights are held, a point on level metal has nothing to say.
    cos, sin, least_slope = np.cos(pose[TURN]), np.sin(pose[TURN]), _LEVEL_SLOPE**2 if count == Z else 0.0
    for first in range(0, len(points), WIDTH):
        px, py, pz = blocks.rows(points, first)
        x, y, z = _posed(px, py, pz, pose)
        height, variance, du, dv = _look_up(relief, x * cos + y * sin, y * cos - x * sin)
        error, du, dv = _if_known(height, z - height, 0), _if_known(height, du, 0), _if_known(height, dv, 0)
        dx, dy, variance = du * cos - dv * sin, du * sin + dv * cos, variance + floor * floor
        # Along a wall that the image has as a step, one wild point would otherwise outweigh many.
        widened = variance + error * error * (1 / _HALF_WEIGHT)
        weight = where_less(du * du + dv * dv, least_slope, zero, _if_known(height, variance / (widened * widened), 0))
        weight = blocks.only_present(weight, len(points) - first)
        for a, slope in enumerate(
            (zero - dx, zero - dy, dx * y - dy * x, dy * py, dx * py + dy * px, zero + 1, px, py)
        ):
            store(row, WIDTH * a, slope)
        for a in range(count):
            weighted, at = load(row, WIDTH * a, WIDTH) * weight, 9 * WIDTH * a
            store(sums, at + 8 * WIDTH, load(sums, at + 8 * WIDTH, WIDTH) + weighted * error)
            for b in range(0, WIDTH * (a + 1), WIDTH):
                store(sums, at + b, load(sums, at + b, WIDTH) + weighted * load(row, b, WIDTH))
        for i in range(WIDTH if len(pulls) else 0):
            sector, force = sector_of(lanes.lane(x, i), lanes.lane(y, i)), lanes.lane(weight * error, i)
            for a in range(count):
                pulls[sector, a] += force * lanes.get(row, WIDTH * a + i)
    return sums


@inlined
def sector_of(x: float, y: float) -> int:
    """Twelfths of a turn, in no order."""
    return 6 * (x < 0) + 3 * (y < 0) + (3 * x * x < y * y) + (x * x < 3 * y * y)


@inlined
def invert(matrix: np.ndarray) -> None:
    """In place, by Gauss and Jordan. It is positive definite, so no pivot is sought."""
    for k in range(len(matrix)):
        scale, matrix[k, k] = 1 / matrix[k, k], 1.0
        for b in range(len(matrix)):
            matrix[k, b] *= scale
        for a in range(len(matrix)):
            if a != k:
                factor, matrix[a, k] = matrix[a, k], 0.0
                for b in range(len(matrix)):
                    matrix[a, b] -= factor * matrix[k, b]


def tops_of(points: np.ndarray, reach: float, cell: float) -> Tops:
    own, near = _tops(points, 2 * int(reach / cell) + 5, float(cell))
    return Tops(own, near, float(cell))


@kernel
def _tops(points: np.ndarray, side: int, cell: float) -> tuple[np.ndarray, np.ndarray]:
    lanes.keep_loops()
    own, near = blocks.filled(side * side + WIDTH, -np.inf), blocks.filled(side * side + WIDTH, -np.inf)
    cells, beyond, reach = np.empty(len(points) + WIDTH, np.int32), side * side + WIDTH - 1, (side / 2 - 1.001) * cell
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        store(cells, first, _cells_at(x, y, cell, side, reach, beyond))
    blocks.raise_tops(own, cells, points)
    for i in range(1, side - 1):
        for j in range(1, side - 1, WIDTH):
            highest = load(own, i * side + j, WIDTH)
            for k in range(9):
                highest = max(highest, load(own, (i + k // 3 - 1) * side + j + k % 3 - 1, WIDTH))
            blocks.store_up_to(near, i * side + j, highest, side - 1 - j)
    return own[: side * side].reshape(side, side), near[: side * side].reshape(side, side)


@inlined
def _cells_at(x: Lanes, y: Lanes, cell: float, side: int, reach: float, otherwise: int) -> Lanes:
    """Offsets into a square image about the axis, of the places within a reach each way."""
    at = convert(y * (1 / cell) + side / 2, np.int32) * side + convert(x * (1 / cell) + side / 2, np.int32)
    return where_less(x * x, reach * reach, where_less(y * y, reach * reach, at, otherwise), otherwise)


@kernel
def heights_at(image: np.ndarray, cell: float, points: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """(moves, N): one of `Tops`' images where each of the (moves, 3) shifts in x and y, and turns, takes the points."""
    lanes.keep_loops()
    found, side = np.empty((len(moves), len(points)), np.float32), len(image)
    for m in range(len(moves)):
        cos, sin = np.cos(moves[m, TURN]), np.sin(moves[m, TURN])
        for first in range(0, len(points), WIDTH):
            x, y, _ = blocks.rows(points, first)
            x, y = x + moves[m, X], y + moves[m, Y]
            # The first cell is in the border, which is empty.
            at = _cells_at(x * cos - y * sin, x * sin + y * cos, cell, side, (side / 2 - 1.001) * cell, 0)
            blocks.store_up_to(found, m * len(points) + first, lanes.load_each(image, at, 1), len(points) - first)
    return found


def turns(radians: np.ndarray) -> np.ndarray:
    """As trials or moves."""
    trials = np.zeros((len(radians), 3))
    trials[:, TURN] = radians
    return trials


def median(values: np.ndarray) -> float:
    """The upper one, and 0 of none. NumPy's own takes five times as long on so few."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0
