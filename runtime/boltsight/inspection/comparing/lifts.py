"""How far a top has risen, from the heights of a scan's points over the stored ones."""

from dataclasses import dataclass

import numpy as np

from boltsight.inspection.comparing import reliefs
from boltsight.inspection.comparing.reliefs import median

# The standard deviation of a normal distribution, in median absolute deviations.
_MAD = 1.4826


@dataclass(frozen=True)
class Reading:
    value: float
    sigma: float


@dataclass(frozen=True)
class _Rules:
    #: A point counts within this many mm, or standard deviations, of its face. Lettering is lower than that.
    gate_mm: float = 0.6
    gate_sigmas: float = 4.0
    least_points: int = 12
    #: A seat needs so many blocks of so many points.
    least_blocks: int = 4
    block_points: int = 5
    #: What is expected of a seat's tilt, once it is roughly fitted, and of the bend that a bouncing vehicle gives it.
    tilt: float = 0.02
    bend_per_mm: float = 2e-4
    #: No two scans agree better than this, whatever their scatter suggests.
    least_sigma_mm: float = 0.012
    least_noise_mm: float = 0.01


_RULES = _Rules()


@dataclass(frozen=True, eq=False)
class FaceLevel:
    """How far a face lies over the stored one, block by block."""

    #: (blocks, 4): the means of 1, x, y and y².
    places: np.ndarray
    errors: np.ndarray
    #: Of each of those means, if the points' errors were independent.
    variances: np.ndarray
    noise: float
    #: The share of its points that lie on it.
    share: float

    @property
    def weights(self) -> np.ndarray:
        return (1 / self.variances) / (1 / self.variances).sum()

    @property
    def level(self) -> float:
        return float(self.weights @ self.errors)


def level_of(points: np.ndarray, errors: np.ndarray, variances: np.ndarray, parting: float = 0.0) -> FaceLevel | None:
    """`variances` is the stored surface's at each point. Its blocks are sectors, cut at a distance from the axis."""
    if len(errors) < _RULES.least_points:
        return None
    gaps = abs(errors - median(errors))
    noise = max(_MAD * median(gaps), _RULES.least_noise_mm)
    on_it = gaps < max(_RULES.gate_mm, _RULES.gate_sigmas * noise)
    sums = reliefs.block_sums(points, errors, on_it / (1 + variances / np.float32(4 * noise**2)), parting)
    sums = sums[sums[:, 5] > 0]
    means = sums[:, :5] / sums[:, :1]
    # The stored surface has as much noise again, shared among neighbouring points.
    return FaceLevel(means[:, :4], means[:, 4], 2 * noise**2 / sums[:, 0], noise, float(sums[:, 5].sum() / len(errors)))


@dataclass(frozen=True, eq=False)
class Seat:
    """The surface through a seat's errors, and the ripple that is left: the variance that a block's points share."""

    terms: np.ndarray
    covariance: np.ndarray
    ripple: float

    def lift_of(self, top: FaceLevel) -> Reading:
        place, weights = top.weights @ top.places, top.weights
        # A top is as large as a few of the seat's blocks, and has a scatter of its own where it is dirty or bent.
        scatter = top.errors - top.places @ self.terms
        lift = float(weights @ scatter)
        own = max(1 / (1 / top.variances).sum(), weights**2 @ (scatter - lift) ** 2)
        variance = place @ self.covariance @ place + own + self.ripple / 2 + _RULES.least_sigma_mm**2
        return Reading(lift, float(np.sqrt(variance)))


def seat_of(face: FaceLevel | None) -> Seat | None:
    if face is None:
        return None
    is_solid = face.variances < 4 * face.noise**2 / _RULES.block_points
    places, errors, variances = face.places[is_solid], face.errors[is_solid], face.variances[is_solid]
    if len(errors) < _RULES.least_blocks:
        return None
    prior, weights = np.diag([0, _RULES.tilt**-2, _RULES.tilt**-2, _RULES.bend_per_mm**-2]), 1 / (variances + 0.03**2)
    for _ in range(3):
        covariance = np.linalg.inv(places.T * weights @ places + prior)
        terms = covariance @ (places.T @ (weights * errors))
        squares = (errors - places @ terms) ** 2 * len(errors) / (len(errors) - 3)
        ripple = max(0.0, _MAD**2 * median(squares) - median(variances))
        # A block that is far off lies on something else, such as a neighbour that has moved.
        weights = 1 / (variances + ripple + squares / 6)
    return Seat(terms, np.linalg.inv(places.T * weights @ places + prior), ripple)


def over(top: FaceLevel, stud: FaceLevel, ripple: float) -> Reading:
    """A nut's top against the tip of its stud, which is small and rounded, so that ripples move it more."""
    own = sum(1 / (1 / face.variances).sum() for face in (top, stud))
    tilt = 0.01 * np.hypot(*(top.weights @ top.places - stud.weights @ stud.places)[1:3])
    return Reading(top.level - stud.level, float(1.5 * np.sqrt(own + 2 * ripple + tilt**2 + _RULES.least_sigma_mm**2)))
