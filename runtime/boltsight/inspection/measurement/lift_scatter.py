"""How far dirt has moved the lifts of a pass, from the scatter of the heads that have not turned.

Dirt that has come or gone leaves a relief on a head and its seat, which gives each lift a first uncertainty. But the
relief is read from a few patches, and a crust that is as rough may be thicker or thinner. The lifts of a head's
neighbours show both much better. Dirt moves them either way, and a fault only some of them, and outward.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from boltsight.inspection.measurement.height_scale import is_witness, lift_log_likelihoods
from boltsight.inspection.measurement.readings import Lift, Measurement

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
    values, sigmas, by_relief = np.array([(each.value, each.sigma, each.surface_sigma) for each in lifts.values()]).T
    usual = _over_neighbours(by_relief**2) / _over_neighbours(np.ones(len(lifts)))
    own_excess = np.maximum(by_relief**2 - _CHANCE_RATIO * usual, 0)
    # (heads, factors)
    by_surface = np.outer(usual, _FACTORS**2) + own_excess[:, None]
    by_noise = np.maximum(sigmas**2 - by_relief**2, 0)
    likelihoods = lift_log_likelihoods(values[:, None], np.sqrt(by_noise[:, None] + by_surface))
    likelihoods[~are_witnesses] = 0
    # A head's own lift is left out, or it would excuse itself.
    posterior = _over_neighbours(likelihoods) - likelihoods
    weights = np.exp(posterior - posterior.max(axis=1, keepdims=True))
    scatters = np.sqrt(np.average(by_surface, axis=1, weights=weights))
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


def _over_neighbours(values: np.ndarray) -> np.ndarray:
    """For each row, the sum of itself and its neighbours. At an end, they all lie on one side."""
    width = min(NEIGHBOURS + 1, len(values))
    sums = np.insert(np.cumsum(values, axis=0), 0, 0, axis=0)
    firsts = np.clip(np.arange(len(values)) - width // 2, 0, len(values) - width)
    return np.asarray(sums[firsts + width] - sums[firsts])
