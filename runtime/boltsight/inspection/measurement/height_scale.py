"""The error that all of a scanner's lifts share: a height scale that has drifted since the baseline.

A scale that is off by 2% adds 2% of each head's height to its lift. The scale is taken from the heads that have not
turned, of which some may still have lifted. Heads of one height would read the same if they had all risen alike, so
that is weighed against it, and where the two cannot be told apart the lifts become uncertain.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from boltsight.inspection.certainty import LEAST_WITNESSES, MINOR_SHARE, UNLIKELY
from boltsight.inspection.measurement.angles import has_turned
from boltsight.inspection.measurement.readings import Lift, Measurement
from boltsight.inspection.registration.rigid.evidence import MAX_STRAIN
from boltsight.jit import inlined, kernel

# The standard deviation of a sound scanner's scale from pass to pass. Steel grows by half of it over 40 K.
_STEADY_SIGMA = 0.001
# The standard deviation of a scale that has drifted.
_DRIFTED_SIGMA = 0.02
# In 1/mm: the density of the lifts of heads that have really risen, where one in ten has, by up to a millimetre.
_RISEN_DENSITY = 0.1
# The errors that are tried. Beyond these, a scan no longer registers.
_ERRORS = np.arange(-MAX_STRAIN, MAX_STRAIN, _STEADY_SIGMA / 2)
#: More heads than this add only time to an estimate of what they share.
MOST_HEADS = 200


@dataclass(frozen=True)
class HeightScale:
    """Each value is relative: 0.02 where heights read 2% too high."""

    #: What is taken out, and its standard deviation.
    error: float = 0.0
    sigma: float = 0.0
    #: What the heads share, whether by the scale or by having risen alike.
    shared: float = 0.0

    def corrected(self, measured: Measurement) -> Measurement:
        return measured.but(lift=self._corrected(measured.lift), stud_lift=self._corrected(measured.stud_lift))

    def _corrected(self, lift: Lift | None) -> Lift | None:
        if lift is None:
            return None
        sigma = math.hypot(lift.sigma, self.sigma * lift.height_mm)
        value = (lift.value - self.error * lift.height_mm) / (1 + self.error)
        return Lift(value, sigma, lift.height_mm, lift.surface_sigma)


def height_scale_of(measurements: Iterable[Measurement]) -> HeightScale | None:
    """Of one scanner. None where it has too few heads."""
    lifts = [each.lift for each in measurements if each.lift and is_witness(each)]
    return _estimate(lifts[:: math.ceil(len(lifts) / MOST_HEADS)]) if len(lifts) >= LEAST_WITNESSES else None


def is_witness(measured: Measurement) -> bool:
    """Whether its lift should be 0. A head that awaits its baseline differs from its type's by how it was made."""
    return not measured.enrolment and not (measured.turn and has_turned(measured.turn))


def _estimate(lifts: list[Lift]) -> HeightScale:
    """The mean and the standard deviation of the posterior."""
    values, sigmas, heights = np.array([(each.value, each.sigma, each.height_mm) for each in lifts]).T.copy()
    return HeightScale(*_posterior(values, sigmas, heights, float(heights.mean())))


@kernel
def _posterior(
    values: np.ndarray, sigmas: np.ndarray, heights: np.ndarray, mean_height: float
) -> tuple[float, float, float]:
    """The fields of a `HeightScale`. Each error is weighed twice: as the scale's, and as a rise of all heads."""
    by_scale, by_rising = np.empty(len(_ERRORS)), np.empty(len(_ERRORS))
    likeliest = -np.inf
    for at, error in enumerate(_ERRORS):
        drifted = UNLIKELY * _normal(error, _DRIFTED_SIGMA)
        by_scale[at] = math.log((1 - UNLIKELY) * _normal(error, _STEADY_SIGMA) + drifted)
        by_rising[at] = math.log(drifted) if error > 0 else -np.inf
        for head, value in enumerate(values):
            by_scale[at] += lift_log_likelihood(value - error * heights[head], sigmas[head])
            by_rising[at] += lift_log_likelihood(value - error * mean_height, sigmas[head]) if error > 0 else 0.0
        likeliest = max(likeliest, by_scale[at], by_rising[at])
    total = scale_error = squares = rise = 0.0
    for at, error in enumerate(_ERRORS):
        of_scale, of_rising = math.exp(by_scale[at] - likeliest), math.exp(by_rising[at] - likeliest)
        total += of_scale + of_rising
        scale_error += of_scale * error
        squares += of_scale * error**2
        rise += of_rising * error
    mean = scale_error / total
    return mean, math.sqrt(max(squares / total - mean**2, 0.0)), mean + rise / total


@inlined
def lift_log_likelihood(lift: float, sigma: float) -> float:
    """Of a head that has not turned. A few of those may still have moved, and seldom inward."""
    return math.log(_normal(lift, sigma) + (_RISEN_DENSITY if lift > 0 else MINOR_SHARE * _RISEN_DENSITY))


@inlined
def _normal(value: float, sigma: float) -> float:
    return math.exp(-0.5 * (value / sigma) ** 2) / (math.sqrt(2 * math.pi) * sigma)
