"""A smooth curve through a path's measurements, with its posterior variance. Lengths are in cells.

The curve's slope takes a random step from row to row. A vehicle that cruises is too heavy for large ones: a quick
excursion of its path is that of a lever, or of a brake disc's vanes. One that brakes or starts is free to bend.
"""

from typing import NamedTuple

import numpy as np

from boltsight.inspection.certainty import ROBUST_ROUNDS
from boltsight.inspection.registration.filters import median_of_floats
from boltsight.inspection.registration.residual_map import SHAPE_ROWS
from boltsight.inspection.registration.tracking.beam_search import SETTLING_ROWS, STANDING
from boltsight.jit import kernel

# The standard deviation of a change in speed from row to row, in a vehicle that wavers by a fifth within a metre.
_CRUISING_SIGMA = 0.003
# The least for one that is free. It grows where the curve is seen to bend.
_FREE_SIGMA = 0.01
# A lasting change of speed by this much is a braking or a start. An excursion by a head's width feigns half as much.
_FREEING_CHANGE = 0.5
# The variance of a row's shapes about the vehicle's place, which they get from the play of their parts.
_PLAY_VARIANCE = 0.3
# The weight of the beam's path in a row without a measurement. It shapes the curve, but is no evidence for it.
_PATH_WEIGHT = 0.1


class Curve(NamedTuple):
    values: np.ndarray
    variances: np.ndarray
    #: Of the step from each row to the next. The last row has that of the one before.
    slope_variances: np.ndarray


@kernel
def freedom_of(path: np.ndarray, speeds: np.ndarray) -> np.ndarray:
    """For each row: 0 where the vehicle cruises, and 1 near a standstill or a lasting change of speed."""
    rows = len(path)
    paces = np.empty(rows, np.float32)
    # For each row, how many of those up to it stand.
    standing = np.empty(rows, np.int64)
    count = 0
    for r in range(rows):
        paces[r] = abs(speeds[r])
        count += abs(speeds[r]) < STANDING
        standing[r] = count
    pace = max(median_of_floats(paces), STANDING)
    freedom = np.empty(rows)
    for r in range(rows):
        reach = min(SHAPE_ROWS, r, rows - 1 - r)
        change = abs(path[r + reach] - 2 * path[r] + path[r - reach]) / SHAPE_ROWS / pace
        stands_near = standing[min(r + SHAPE_ROWS, rows - 1)] > standing[max(r - SHAPE_ROWS, 0)]
        freedom[r] = 1.0 if stands_near else min(change / _FREEING_CHANGE, 1.0) ** 4
    return freedom


@kernel
def gradient(values: np.ndarray) -> np.ndarray:
    """As NumPy's, of two or more values."""
    slopes = np.empty(len(values))
    for r in range(len(values)):
        before, after = max(r - 1, 0), min(r + 1, len(values) - 1)
        slopes[r] = (values[after] - values[before]) / (after - before)
    return slopes


@kernel
def robust_curve(path: np.ndarray, measured: np.ndarray, weights: np.ndarray, freedom: np.ndarray) -> Curve:
    """`weights` are the measurements' inverse variances. A misfit lowers its weight."""
    rows = len(path)
    offsets, trusted, fitted, evidence = np.empty(rows), np.empty(rows), np.empty(rows), np.empty(rows)
    for r in range(rows):
        offsets[r] = (weights[r] * measured[r] + _PATH_WEIGHT * path[r]) / (weights[r] + _PATH_WEIGHT) - path[0]
        trusted[r] = weights[r] / (1 + weights[r] * (1 - freedom[r]) * _PLAY_VARIANCE)
        fitted[r] = trusted[r] + _PATH_WEIGHT
    stiffness = np.empty(max(0, rows - 2))
    values = np.zeros(rows)
    for _ in range(ROBUST_ROUNDS):
        for r in range(rows - 2):
            stiffness[r] = 1 / (_CRUISING_SIGMA**2 + freedom[r] * (_FREE_SIGMA**2 + _bend(values, r) ** 2))
        values = smooth(offsets, fitted, stiffness).values
        for r in range(rows):
            share = 1 / (1 + (offsets[r] - values[r]) ** 2)
            fitted[r] = share * (trusted[r] + _PATH_WEIGHT)
            evidence[r] = share * trusted[r] + _PATH_WEIGHT / rows
    posterior = smooth(offsets, evidence, _local_stiffness(values, freedom))
    for r in range(rows):
        values[r] += path[0]
    return Curve(values, posterior.variances, posterior.slope_variances)


@kernel
def _bend(values: np.ndarray, r: int) -> float:
    return float(values[r] - 2 * values[r + 1] + values[r + 2])


@kernel
def _local_stiffness(values: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """A bend may as well lie some rows earlier or later, so each loosens its neighbours. Smoothing hides half of it."""
    stiffness = np.empty(max(0, len(values) - 2))
    for r in range(len(stiffness)):
        variance = _CRUISING_SIGMA**2 + freedom[r] * (_FREE_SIGMA / 2) ** 2
        for near in range(max(0, r - SETTLING_ROWS // 2), min(len(stiffness), r + SETTLING_ROWS // 2)):
            variance += (2 * _bend(values, near)) ** 2
        stiffness[r] = 1 / variance
    return stiffness


@kernel
def smooth(values: np.ndarray, weights: np.ndarray, stiffness: np.ndarray) -> Curve:
    """The least-squares curve through (N,) values with positive weights, where (N - 2,) bends cost so much."""
    count = len(values)
    # The normal equations, as each row's diagonal and the two entries to the right of it.
    normal, curve = np.zeros((count + 2, 3)), np.zeros(count + 2)
    for i in range(count):
        normal[i, 0] = weights[i]
        curve[i] = weights[i] * values[i]
    for i in range(count - 2):
        for row, right, factor in ((0, 0, 1), (0, 1, -2), (0, 2, 1), (1, 0, 4), (1, 1, -2), (2, 0, 1)):
            normal[i + row, right] += factor * stiffness[i]
    for i in range(count):
        for down in (1, 2):
            factor = normal[i, down] / normal[i, 0]
            curve[i + down] -= factor * curve[i]
            for right in range(3 - down):
                normal[i + down, right] -= factor * normal[i, down + right]
    # Back substitution, and Takahashi's recursion for the same three diagonals of the inverse.
    variances, with_next = np.zeros(count + 2), np.zeros(count + 2)
    slope_variances = np.zeros(count)
    for i in range(count - 1, -1, -1):
        first, second = normal[i, 1] / normal[i, 0], normal[i, 2] / normal[i, 0]
        curve[i] = curve[i] / normal[i, 0] - first * curve[i + 1] - second * curve[i + 2]
        with_next[i] = -first * variances[i + 1] - second * with_next[i + 1]
        with_second = -first * with_next[i + 1] - second * variances[i + 2]
        variances[i] = 1 / normal[i, 0] - first * with_next[i] - second * with_second
        slope_variances[i] = max(0.0, variances[i] + variances[i + 1] - 2 * with_next[i])
    slope_variances[-1] = slope_variances[max(0, count - 2)]
    return Curve(curve[:count], variances[:count], slope_variances)
