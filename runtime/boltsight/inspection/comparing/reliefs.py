"""Small height images about a head's axis, and the fit of points to them. No neighbour is ever searched for.

Each cell holds the mean and the variance of the heights about it. At an edge that variance is large, so an edge
counts alike whatever its height, and a point is judged by how sure the image is there.
"""

from typing import NamedTuple

import numpy as np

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
    sums, middle, usual, count = np.zeros((side, side, 3)), (side - 1) / 2, 0.0, 0
    for copy in range(copies):
        cos, sin = np.cos(2 * np.pi * copy / copies) / cell, np.sin(2 * np.pi * copy / copies) / cell
        for p in range(len(points)):
            x, y, z = points[p, 0], points[p, 1], np.float64(points[p, 2])
            u, v = cos * x - sin * y + middle, sin * x + cos * y + middle
            if 0 <= u < side - 1 and 0 <= v < side - 1:
                for corner in range(4):
                    i, j = int(v) + corner // 2, int(u) + corner % 2
                    weight = (1 - abs(v - i)) * (1 - abs(u - j))
                    sums[i, j, 0] += weight
                    sums[i, j, 1] += weight * z
                    sums[i, j, 2] += weight * z * z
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
def _look_up(relief: Relief, x: float, y: float) -> tuple[float, float, float, float]:
    """The height, its variance, and its slopes in x and y. The height is NaN where the image has none."""
    cells, last = relief.cells, len(relief.cells) - 1
    u, v = x / relief.cell_mm + last / 2, y / relief.cell_mm + last / 2
    if not (0 <= u < last and 0 <= v < last):
        return np.nan, 0.0, 0.0, 0.0
    i, j = int(v), int(u)
    u, v = u - j, v - i
    a, b, c, d = cells[i, j, 0], cells[i, j + 1, 0], cells[i + 1, j, 0], cells[i + 1, j + 1, 0]
    low, high = a + u * (b - a), c + u * (d - c)
    height = low + v * (high - low)
    first = (1 - u) * (cells[i, j, 1] + (a - height) ** 2) + u * (cells[i, j + 1, 1] + (b - height) ** 2)
    second = (1 - u) * (cells[i + 1, j, 1] + (c - height) ** 2) + u * (cells[i + 1, j + 1, 1] + (d - height) ** 2)
    across = (b - a + v * (a - b - c + d)) / relief.cell_mm
    return height, first + v * (second - first), across, (high - low) / relief.cell_mm


@inlined
def _posed(points: np.ndarray, p: int, pose: np.ndarray) -> tuple[float, float, float]:
    """Before the turn."""
    x, y = points[p, 0], points[p, 1]
    z = points[p, 2] - pose[Z] - pose[TILT_X] * x - pose[TILT_Y] * y
    return x + pose[SHEAR] * y - pose[X], y + pose[SHEAR] * x + pose[STRETCH] * y - pose[Y], z


@kernel
def posed(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Where a pose lays (N, 3) points, but for its turn."""
    moved = np.empty((len(points), 3), np.float32)
    for p in range(len(points)):
        moved[p, 0], moved[p, 1], moved[p, 2] = _posed(points, p, pose)
    return moved


@kernel
def residuals(points: np.ndarray, relief: Relief, turn: float) -> np.ndarray:
    """(2, N): how far each point lies over the image, once that is turned, and the image's variance there."""
    found, cos, sin = np.empty((2, len(points)), np.float32), np.cos(turn), np.sin(turn)
    for p in range(len(points)):
        x, y = points[p, 0], points[p, 1]
        height, variance, _, _ = _look_up(relief, cos * x + sin * y, cos * y - sin * x)
        found[0, p], found[1, p] = points[p, 2] - height, variance
    return found


@kernel
def losses(points: np.ndarray, relief: Relief, trials: np.ndarray, floor: float) -> np.ndarray:
    """(trials, N), from 0 to 1: how ill each point fits under each of the (trials, 3) shifts in x and y, and turns."""
    found = np.empty((len(trials), len(points)), np.float32)
    for t in range(len(trials)):
        cos, sin = np.cos(trials[t, TURN]), np.sin(trials[t, TURN])
        for p in range(len(points)):
            x, y = points[p, 0] - trials[t, X], points[p, 1] - trials[t, Y]
            loss = _loss(relief, cos * x + sin * y, cos * y - sin * x, points[p, 2], floor)
            found[t, p] = _UNKNOWN_LOSS if np.isnan(loss) else loss
    return found


@kernel
def turn_losses(
    points: np.ndarray, relief: Relief, turns: np.ndarray, reach: float, least_range: float, floor: float
) -> np.ndarray:
    """For each turn, the negative log-likelihood of those points within reach that a turn makes a difference to."""
    sums, own, cos, sin = np.zeros(len(turns)), np.empty(len(turns)), np.cos(turns), np.sin(turns)
    is_shaped = np.zeros(int(reach / relief.cell_mm) + 1, np.bool_)
    for ring in range(len(is_shaped)):
        low, high, radius = np.inf, -np.inf, (ring + 0.5) * relief.cell_mm
        for t in range(len(turns)):
            height = _look_up(relief, cos[t] * radius, sin[t] * radius)[0]
            low, high = (low, high) if np.isnan(height) else (min(low, height), max(high, height))
        is_shaped[ring] = high - low > least_range
    for p in range(len(points)):
        x, y, total, known = points[p, 0], points[p, 1], 0.0, 0
        ring = int(np.sqrt(x * x + y * y) / relief.cell_mm)
        if ring < len(is_shaped) and is_shaped[ring]:
            for t in range(len(turns)):
                loss = _loss(relief, cos[t] * x + sin[t] * y, cos[t] * y - sin[t] * x, points[p, 2], floor)
                own[t] = -np.log(1 + _STRAY - loss)
                total, known = (total, known) if np.isnan(own[t]) else (total + own[t], known + 1)
            for t in range(len(turns)):
                sums[t] += total / max(known, 1) if np.isnan(own[t]) else own[t]
    return sums


@inlined
def _loss(relief: Relief, x: float, y: float, z: float, floor: float) -> float:
    """From 0 to 1, or NaN."""
    height, variance, _, _ = _look_up(relief, x, y)
    return (z - height) ** 2 / ((z - height) ** 2 + variance + floor * floor)


@kernel
def fit(
    points: np.ndarray, relief: Relief, pose: np.ndarray, sigmas: np.ndarray, floor: float, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Improves `pose` in place, within `sigmas` of where it was. `floor` is the least error of a height.

    Returns the covariance that the image's variances imply, and how far each sector's points pull the pose.
    """
    # Where the heights are held, a point on level metal has nothing to say.
    start, row, count = pose.copy(), np.empty(8), Z if sigmas[Z] < 1e-3 else 8
    matrix, pulls = np.zeros((8, 8)), np.zeros((SECTORS, 8))
    for _ in range(rounds):
        matrix[:], pulls[:] = 0.0, 0.0
        cos, sin = np.cos(pose[TURN]), np.sin(pose[TURN])
        for p in range(len(points)):
            x, y, z = _posed(points, p, pose)
            height, variance, du, dv = _look_up(relief, cos * x + sin * y, cos * y - sin * x)
            error, variance = z - height, variance + floor * floor
            if np.isnan(error) or (count == Z and du * du + dv * dv < _LEVEL_SLOPE**2):
                continue
            dx, dy, weight = cos * du - sin * dv, sin * du + cos * dv, 1 / (variance + error * error / _HALF_WEIGHT)
            # Along a wall that the image has as a step, one wild point would otherwise outweigh many.
            weight *= variance * weight
            row[X], row[Y], row[TURN] = -dx, -dy, dx * y - dy * x
            row[STRETCH], row[SHEAR] = dy * points[p, 1], dx * points[p, 1] + dy * points[p, 0]
            row[Z], row[TILT_X], row[TILT_Y] = 1.0, points[p, 0], points[p, 1]
            sector = sector_of(x, y)
            for a in range(count):
                pulls[sector, a] += weight * error * row[a]
                for b in range(a + 1):
                    matrix[a, b] += weight * row[a] * row[b]
        for a in range(8):
            for b in range(a):
                matrix[b, a] = matrix[a, b]
            matrix[a, a] += 1 / sigmas[a] ** 2
            row[a] = (start[a] - pose[a]) / sigmas[a] ** 2
            for sector in range(SECTORS):
                row[a] += pulls[sector, a]
        _invert(matrix)
        for a in range(8):
            for b in range(8):
                pose[a] += matrix[a, b] * row[b]
    return matrix, pulls


@inlined
def sector_of(x: float, y: float) -> int:
    """Twelfths of a turn, in no order."""
    return 6 * (x < 0) + 3 * (y < 0) + (3 * x * x < y * y) + (x * x < 3 * y * y)


@inlined
def _invert(matrix: np.ndarray) -> None:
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


@kernel
def block_sums(points: np.ndarray, errors: np.ndarray, weights: np.ndarray, parting: float) -> np.ndarray:
    """By sector, within and beyond `parting` from the axis: weighted sums of 1, x, y, y² and the error, and a count."""
    sums = np.zeros((2 * SECTORS, 6))
    for p in range(len(points)):
        x, y, weight = points[p, 0], points[p, 1], weights[p]
        if weight > 0:
            block = 2 * sector_of(x, y) + (x * x + y * y > parting * parting)
            sums[block, 0] += weight
            sums[block, 1] += weight * x
            sums[block, 2] += weight * y
            sums[block, 3] += weight * y * y
            sums[block, 4] += weight * errors[p]
            sums[block, 5] += 1
    return sums


def tops_of(points: np.ndarray, reach: float, cell: float) -> Tops:
    own, near = _tops(points, 2 * int(reach / cell) + 5, float(cell))
    return Tops(own, near, float(cell))


@kernel
def _tops(points: np.ndarray, side: int, cell: float) -> tuple[np.ndarray, np.ndarray]:
    own, near = np.full((side, side), -np.inf, np.float32), np.full((side, side), -np.inf, np.float32)
    for p in range(len(points)):
        u, v = points[p, 0] / cell + side / 2, points[p, 1] / cell + side / 2
        if 1 <= u < side - 1 and 1 <= v < side - 1:
            own[int(v), int(u)] = max(own[int(v), int(u)], points[p, 2])
    for i in range(1, side - 1):
        for j in range(1, side - 1):
            for k in range(9):
                near[i, j] = max(near[i, j], own[i + k // 3 - 1, j + k % 3 - 1])
    return own, near


@kernel
def heights_at(image: np.ndarray, cell: float, points: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """(moves, N): one of `Tops`' images where each of the (moves, 3) shifts in x and y, and turns, takes the points."""
    found, side = np.full((len(moves), len(points)), -np.inf, np.float32), len(image)
    for m in range(len(moves)):
        cos, sin = np.cos(moves[m, TURN]), np.sin(moves[m, TURN])
        for p in range(len(points)):
            x, y = points[p, 0] + moves[m, X], points[p, 1] + moves[m, Y]
            u, v = (cos * x - sin * y) / cell + side / 2, (sin * x + cos * y) / cell + side / 2
            if 0 <= u < side and 0 <= v < side:
                found[m, p] = image[int(v), int(u)]
    return found


def turns(radians: np.ndarray) -> np.ndarray:
    """As trials or moves."""
    trials = np.zeros((len(radians), 3))
    trials[:, TURN] = radians
    return trials


def median(values: np.ndarray) -> float:
    """The upper one, and 0 of none. NumPy's own takes five times as long on so few."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0
