"""How far dirt has moved the lifts of a pass, from the scatter of the heads that have not turned.

Dirt that has come or gone leaves a relief on a head and its seat, which gives each lift a first uncertainty. But the
relief is read from a few patches, and a crust that is as rough may be thicker or thinner. The lifts of a head's
neighbours show both much better. Dirt moves them either way, and a fault only some of them, and outward.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from boltsight.geometry.matrices import dot
from boltsight.inspection.measurement.height_scale import is_witness, lift_log_likelihood
from boltsight.inspection.measurement.readings import Lift, Measurement
from boltsight.inspection.measurement.turns import chances_of
from boltsight.jit import inlined, kernel

#: So many heads in a row most often lie on one bogie or one bay, and share what has happened to it.
NEIGHBOURS = 24
# The true scatters that are tried, as multiples of what the relief suggests. Clean metal thus explains no lift. They
# are the quantiles of a log-normal prior with a mean square of 1, so that a lone head keeps its uncertainty.
_FACTORS = 0.7 * np.exp([NormalDist(sigma=0.6).inv_cdf(share) for share in np.linspace(0.01, 0.99, 25)])
# One head's relief may have so many times the variance of its neighbours' by chance. What it has beyond is its own.
_CHANCE_RATIO = 3.0


def with_pooled_scatter(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Of one scanner, in their order along the part."""
    pooled = list(measurements)
    lifts = {at: each.lift for at, each in enumerate(measurements) if each.lift and not each.enrolment}
    if len(lifts) < 2:
        return pooled
    are_witnesses = np.array([is_witness(measurements[at]) for at in lifts])
    readings = np.array([(each.value, each.sigma, each.surface_sigma) for each in lifts.values()])
    scatters = _scatters(readings, are_witnesses)
    for (at, lift), scatter in zip(lifts.items(), scatters.tolist(), strict=True):
        stud_lift = measurements[at].stud_lift
        # Too few heads have a stud to pool those, and a stud's tip is at least as dirty as a seat.
        if stud_lift and stud_lift.surface_sigma < scatter:
            stud_lift = _with_surface_sigma(stud_lift, scatter)
        pooled[at] = measurements[at].but(lift=_with_surface_sigma(lift, scatter), stud_lift=stud_lift)
    return pooled


def _with_surface_sigma(lift: Lift, surface_sigma: float) -> Lift:
    by_noise = max(lift.sigma**2 - lift.surface_sigma**2, 0)
    return Lift(lift.value, math.sqrt(by_noise + surface_sigma**2), lift.height_mm, surface_sigma)


@kernel
def _scatters(lifts: np.ndarray, are_witnesses: np.ndarray) -> np.ndarray:
    """From (heads, 3) values, sigmas and surface sigmas: the last of those again, by what the neighbours show."""
    count = len(lifts)
    by_surface, likelihoods = np.empty((count, len(_FACTORS))), np.zeros((count, len(_FACTORS)))
    for head in range(count):
        value, sigma, by_relief = lifts[head, 0], lifts[head, 1], lifts[head, 2]
        first, end = _neighbours(head, count)
        usual = 0.0
        for other in range(first, end):
            usual += lifts[other, 2] ** 2 / (end - first)
        own_excess, by_noise = max(by_relief**2 - _CHANCE_RATIO * usual, 0.0), max(sigma**2 - by_relief**2, 0.0)
        for at, factor in enumerate(_FACTORS):
            by_surface[head, at] = usual * factor**2 + own_excess
            if are_witnesses[head]:
                likelihoods[head, at] = lift_log_likelihood(value, math.sqrt(by_noise + by_surface[head, at]))
    scatters = np.empty(count)
    for head in range(count):
        costs = np.zeros(len(_FACTORS))
        for other in range(*_neighbours(head, count)):
            # A head's own lift is left out, or it would excuse itself.
            for at in range(len(_FACTORS) if other != head else 0):
                costs[at] -= likelihoods[other, at]
        scatters[head] = math.sqrt(dot(chances_of(costs, 1.0), by_surface[head]))
    return scatters


@inlined
def _neighbours(head: int, count: int) -> tuple[int, int]:
    """From which up to which they are, with itself. At an end, they all lie on one side."""
    width = min(NEIGHBOURS + 1, count)
    first = min(max(head - width // 2, 0), count - width)
    return first, first + width
