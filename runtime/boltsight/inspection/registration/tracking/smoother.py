"""A smooth curve through a path's measurements, with its posterior variance. Lengths are in cells.

The curve's slope takes a random step from row to row. It is larger where the curve is seen to bend, as at a halt.
"""

from typing import NamedTuple

import numpy as np

from boltsight.inspection.registration.residual_map import ROBUST_ROUNDS
from boltsight.inspection.registration.tracking.beam_search import SETTLING_ROWS
from boltsight.jit import kernel

# The standard deviation of a change in speed from row to row, in a vehicle that wavers by a fifth within a metre.
_BEND_SIGMA = 0.01
# The weight of the beam's path in a row without a measurement. It shapes the curve, but is no evidence for it.
_PATH_WEIGHT = 0.1


class Curve(NamedTuple):
    values: np.ndarray
    variances: np.ndarray
    #: Of the step from each row to the next. The last row has that of the one before.
    slope_variances: np.ndarray


@kernel
def robust_curve(path: np.ndarray, measured: np.ndarray, weights: np.ndarray) -> Curve:
    """`weights` are the measurements' inverse variances. A misfit lowers its weight."""
    rows = len(path)
    offsets, fitted, evidence = np.empty(rows), np.empty(rows), np.empty(rows)
    for r in range(rows):
        fitted[r] = weights[r] + _PATH_WEIGHT
        offsets[r] = (weights[r] * measured[r] + _PATH_WEIGHT * path[r]) / fitted[r] - path[0]
    stiffness = np.full(max(0, rows - 2), _BEND_SIGMA**-2)
    values = offsets
    for _ in range(ROBUST_ROUNDS):
        values = smooth(offsets, fitted, stiffness).values
        for r in range(rows):
            share = 1 / (1 + (offsets[r] - values[r]) ** 2)
            fitted[r] = share * (weights[r] + _PATH_WEIGHT)
            evidence[r] = share * weights[r] + _PATH_WEIGHT / rows
        for r in range(rows - 2):
            stiffness[r] = 1 / (_BEND_SIGMA**2 + _bend(values, r) ** 2)
    posterior = smooth(offsets, evidence, _local_stiffness(values))
    for r in range(rows):
        values[r] += path[0]
    return Curve(values, posterior.variances, posterior.slope_variances)


@kernel
def _bend(values: np.ndarray, r: int) -> float:
    return float(values[r] - 2 * values[r + 1] + values[r + 2])


@kernel
def _local_stiffness(values: np.ndarray) -> np.ndarray:
    """A bend may as well lie some rows earlier or later, so each loosens its neighbours. Smoothing hides half of it."""
    stiffness = np.empty(max(0, len(values) - 2))
    for r in range(len(stiffness)):
        variance = (_BEND_SIGMA / 2) ** 2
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
