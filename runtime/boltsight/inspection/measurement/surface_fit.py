"""The robust least-squares fit of points to a `SmoothMap`.

`tolerance` is always the least error of a height, in mm. Under it, noise in a flat map would pass for an edge.
"""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH, if_known
from boltsight.geometry.lanes import Lanes, load, store
from boltsight.geometry.matrices import dot, invert
from boltsight.inspection.measurement.height_maps import SmoothMap, look_up
from boltsight.inspection.measurement.zones import sector_of
from boltsight.jit import inlined, kernel

#: A pose's entries. It shifts, turns, stretches along y and shears the plan, and lowers the heights by a plane.
X, Y, TURN, STRETCH, SHEAR, Z, TILT_X, TILT_Y = range(8)
ENTRIES = TILT_Y + 1

#: A residual loses half its weight at so many variances. The weights are then 95% efficient on normal noise.
HALF_WEIGHT_VARIANCES = 5.7
#: From within a cell of the truth, a fit has settled after so many steps.
ROUNDS = 3
# The mean loss of a point that lies where it should. One over a blank of the map gets it, and so favours no move.
_USUAL_LOSS = 0.3
# A slope as gentle as this is half the map's noise, and counts half toward a shift.
_LEVEL_SLOPE = 0.2


def freedom(
    shift_mm: float,
    turn: float = 0.0,
    stretch: float = 0.0,
    shear: float = 0.0,
    height_mm: float = 0.0,
    tilt: float = 0.0,
) -> np.ndarray:
    """The standard deviations by which a fit may move a pose's entries. It holds those that have none."""
    return np.array([shift_mm, shift_mm, turn, stretch, shear, height_mm, tilt, tilt])


@inlined
def _posed(x: Lanes, y: Lanes, z: Lanes, pose: np.ndarray) -> tuple[Lanes, Lanes, Lanes]:
    return (
        x + y * pose[SHEAR] - pose[X],
        y + x * pose[SHEAR] + y * pose[STRETCH] - pose[Y],
        z - pose[Z] - x * pose[TILT_X] - y * pose[TILT_Y],
    )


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


@inlined
def loss_of(error: Lanes, variance: Lanes, tolerance: float) -> Lanes:
    """From 0 for a point that fits to 1 for one that does not."""
    square = error * error
    return square / (square + variance + tolerance * tolerance)


@kernel
def losses(points: np.ndarray, surface: SmoothMap, moves: np.ndarray, tolerance: float) -> np.ndarray:
    """(moves, N): each point's loss, where the map has made each of the (moves, 3) shifts in x and y and turns."""
    lanes.keep_loops()
    found = np.empty((len(moves), len(points)), np.float32)
    for m in range(len(moves)):
        cos, sin = np.cos(moves[m, TURN]), np.sin(moves[m, TURN])
        for first in range(0, len(points), WIDTH):
            x, y, z = blocks.rows(points, first)
            x, y = x - moves[m, X], y - moves[m, Y]
            height, variance, _, _ = look_up(surface, x * cos + y * sin, y * cos - x * sin)
            loss = if_known(height, loss_of(z - height, variance, tolerance), _USUAL_LOSS)
            blocks.store_up_to(found, m * len(points) + first, loss, len(points) - first)
    return found


def sigmas_worse(worse: np.ndarray, better: np.ndarray) -> float:
    """Of two rows of `losses`. Half a point's loss is added to their scatter, so that equal rows differ by nothing."""
    differences = worse - better
    return float(differences.sum() / (np.sqrt(differences @ differences) + 0.5))


@kernel
def fit(points: np.ndarray, surface: SmoothMap, pose: np.ndarray, sigmas: np.ndarray, tolerance: float) -> None:
    """Improves `pose` in place, within the `freedom` of `sigmas` about where it was."""
    fit_with_errors(points, surface, pose, sigmas, tolerance, np.zeros((0, ENTRIES)))


@kernel
def fit_with_errors(
    points: np.ndarray, surface: SmoothMap, pose: np.ndarray, sigmas: np.ndarray, tolerance: float, pulls: np.ndarray
) -> np.ndarray:
    """Also returns the pose's (8, 8) covariance, if the points' errors were independent.

    To (SECTORS, 8) `pulls` it adds how hard each sector's points pull on each entry.
    """
    lanes.keep_loops()
    start = pose.copy()
    count = ENTRIES if sigmas[Z] else Z
    matrix = np.zeros((ENTRIES, ENTRIES))
    pull = np.empty(ENTRIES)
    for step in range(ROUNDS):
        wanted_pulls = pulls if step == ROUNDS - 1 else pulls[:0]
        products, totals = _normal_equations(points, surface, pose, tolerance, count, wanted_pulls)
        for a in range(ENTRIES):
            for b in range(a + 1):
                matrix[a, b] = matrix[b, a] = blocks.total(load(products, WIDTH * (ENTRIES * a + b), WIDTH))
            information = 1 / (sigmas[a] ** 2 + 1e-12)
            matrix[a, a] += information
            pull[a] = information * (start[a] - pose[a]) + blocks.total(load(totals, WIDTH * a, WIDTH))
        invert(matrix)
        for a in range(ENTRIES):
            pose[a] += dot(matrix[a], pull)
    return matrix


@kernel
def _normal_equations(
    points: np.ndarray, surface: SmoothMap, pose: np.ndarray, tolerance: float, count: int, pulls: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the first `count` entries, lane by lane: the matrix's lower triangle, and the pull. Adds to any `pulls`."""
    lanes.keep_loops()
    products = blocks.filled(ENTRIES * ENTRIES * WIDTH, 0.0)
    totals = blocks.filled(ENTRIES * WIDTH, 0.0)
    derivatives = np.empty(ENTRIES * WIDTH, np.float32)
    zero = lanes.splat(0.0, WIDTH)
    cos, sin = np.cos(pose[TURN]), np.sin(pose[TURN])
    # Where the heights are held, a point on level metal has nothing to say.
    level_slope = _LEVEL_SLOPE if count == Z else 0.0
    for first in range(0, len(points), WIDTH):
        own_x, own_y, own_z = blocks.rows(points, first)
        x, y, z = _posed(own_x, own_y, own_z, pose)
        height, variance, du, dv = look_up(surface, x * cos + y * sin, y * cos - x * sin)
        error = if_known(height, z - height, 0)
        dx = if_known(height, du * cos - dv * sin, 0)
        dy = if_known(height, du * sin + dv * cos, 0)
        weight = if_known(height, _weight(error, variance + tolerance * tolerance), 0)
        steepness = dx * dx + dy * dy + 1e-12
        weight = weight * steepness / (steepness + level_slope * level_slope)
        weight = blocks.only_present(weight, len(points) - first)
        by_entry = zero - dx, zero - dy, dx * y - dy * x, dy * own_y, dx * own_y + dy * own_x, zero + 1, own_x, own_y
        for a, derivative in enumerate(by_entry):
            store(derivatives, WIDTH * a, derivative)
        for a in range(count):
            weighted = load(derivatives, WIDTH * a, WIDTH) * weight
            _add(totals, a, weighted * error)
            for b in range(a + 1):
                _add(products, ENTRIES * a + b, weighted * load(derivatives, WIDTH * b, WIDTH))
        if len(pulls):
            _add_by_sector(pulls, x, y, weight * error, derivatives, count)
    return products, totals


@inlined
def _weight(error: Lanes, variance: Lanes) -> Lanes:
    """It falls fast. Along a wall that the map has as a step, one wild point would otherwise outweigh many."""
    widened = variance + error * error * (1 / HALF_WEIGHT_VARIANCES)
    return variance / (widened * widened)


@inlined
def _add(sums: np.ndarray, entry: int, values: Lanes) -> None:
    store(sums, WIDTH * entry, load(sums, WIDTH * entry, WIDTH) + values)


@inlined
def _add_by_sector(pulls: np.ndarray, x: Lanes, y: Lanes, forces: Lanes, derivatives: np.ndarray, count: int) -> None:
    for i in range(WIDTH):
        force = lanes.lane(forces, i)
        if force:
            sector = sector_of(lanes.lane(x, i), lanes.lane(y, i))
            for a in range(count):
                pulls[sector, a] += force * lanes.get(derivatives, WIDTH * a + i)
