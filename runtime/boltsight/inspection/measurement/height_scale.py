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

# The standard deviation of a sound scanner's scale from pass to pass. Steel grows by half of it over 40 K.
_STEADY_SIGMA = 0.001
# The standard deviation of a scale that has drifted.
_DRIFTED_SIGMA = 0.02
# In 1/mm: the density of the lifts of heads that have really risen, where one in ten has, by up to a millimetre.
_RISEN_DENSITY = 0.1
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
    values, sigmas, heights = np.array([(each.value, each.sigma, each.height_mm) for each in lifts]).T
    # Beyond these, a scan no longer registers.
    errors = np.arange(-MAX_STRAIN, MAX_STRAIN, _STEADY_SIGMA / 2)
    drifted = UNLIKELY * _normal(errors, _DRIFTED_SIGMA)
    steady = (1 - UNLIKELY) * _normal(errors, _STEADY_SIGMA)
    by_scale = np.log(steady + drifted) + lift_log_likelihoods(values - np.outer(errors, heights), sigmas).sum(axis=1)
    rises = np.outer(errors, np.full(len(lifts), heights.mean()))
    by_rising = np.log(drifted) + lift_log_likelihoods(values - rises, sigmas).sum(axis=1)
    by_rising[errors <= 0] = -np.inf
    weights = np.exp(np.array([by_scale, by_rising]) - max(by_scale.max(), by_rising.max()))
    of_scale, of_rising = weights / weights.sum()
    error = float(of_scale @ errors)
    variance = of_scale @ (errors - error) ** 2 + of_rising.sum() * error**2
    return HeightScale(error, math.sqrt(variance), error + float(of_rising @ errors))


def lift_log_likelihoods(lifts: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Of heads that have not turned, of which a few may still have moved, and seldom inward."""
    moved = np.where(lifts > 0, _RISEN_DENSITY, MINOR_SHARE * _RISEN_DENSITY)
    return np.asarray(np.log(_normal(lifts, sigmas) + moved))


def _normal(values: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    return np.asarray(np.exp(-0.5 * (values / sigma) ** 2) / (math.sqrt(2 * math.pi) * sigma))
