"""How far a top has risen, from the heights of a scan's points over the stored ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.rings import distances_from_axis
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.readings import Lift
from boltsight.inspection.measurement.surface_fit import SECTORS, Relief
from boltsight.jit import inlined, kernel

# The standard deviation of a normal distribution, in median absolute deviations.
_MAD = 1.4826


class _Rules(NamedTuple):
    #: A flange turns and lifts with its head, and reaches up to so many radii. It is this many mm over the seat.
    flange: float = 2.0
    over_seat_mm: float = 0.5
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
    least_sigma_mm: float = 0.008
    least_noise_mm: float = 0.01


_RULES = _Rules()
_PRIOR = 0.0, _RULES.tilt**-2, _RULES.tilt**-2, _RULES.bend_per_mm**-2


class FaceLevel(NamedTuple):
    """How far a face lies over the stored one, block by block. It has no blocks where it was not seen."""

    #: (blocks, 4): the means of 1, x, y and y².
    places: np.ndarray
    errors: np.ndarray
    #: Of each of those means, if the points' errors were independent.
    variances: np.ndarray
    #: The mean of the blocks' errors, each weighed by its variance; and the variance of that mean.
    level: float
    variance: float
    noise: float
    #: The share of its points that lie on it.
    share: float
    #: The mean stored height under them.
    height: float

    @property
    def weights(self) -> np.ndarray:
        return self.variance / self.variances


@kernel
def ring_level(
    points: np.ndarray, relief: Relief, turn: float, ring: tuple[float, float], deepest: float, flat: float
) -> FaceLevel:
    """Of the points in a ring about the axis, where the stored surface is `flat` in variance, and not deeper."""
    (errors, variances), out = surface_fit.residuals(points, relief, turn), distances_from_axis(points)
    rows, count = np.empty(len(points) + 1, np.int32), 0
    for p in range(len(points)):
        rows[count], is_flat = p, (variances[p] < flat) & (abs(points[p, 2] - errors[p]) < deepest)
        count += is_flat & (ring[0] <= out[p]) & (out[p] < ring[1])
    return _level_of(points, errors, variances, rows[:count], 0.0)


@kernel
def seat_level(scan: np.ndarray, relief: Relief, inner: float, radius: float, height: float, flat: float) -> FaceLevel:
    """Of the flat points beyond `inner`, without a flange. `height` is the head's, or 0 where that is not known."""
    (errors, variances), out = surface_fit.residuals(scan, relief, 0.0), distances_from_axis(scan)
    around, stored, count, far = np.empty(len(scan) + 1, np.int32), np.empty(len(scan) + 1, np.float32), 0, 0
    for p in range(len(scan)):
        around[count], stored[far] = p, scan[p, 2] - errors[p]
        is_around = (out[p] > inner) & (variances[p] < flat) & np.isfinite(errors[p])
        count, far = count + is_around, far + (is_around & (out[p] > _RULES.flange * radius))
    base, clear, kept = -height if height else blocks.median(stored[:far]), np.empty(count + 1, np.int32), 0
    for p in around[:count]:
        clear[kept] = p
        kept += (out[p] > _RULES.flange * radius) | (scan[p, 2] - errors[p] < base + _RULES.over_seat_mm)
    # On a narrow boss with nothing beyond it, all that is about the head has to do.
    rows = clear[:kept] if kept > 0.25 * count else around[:count]
    return _level_of(scan, errors, variances, rows, (_RULES.flange + 0.2) * radius)


@kernel
def _level_of(
    points: np.ndarray, errors: np.ndarray, variances: np.ndarray, rows: np.ndarray, parting: float
) -> FaceLevel:
    """Of some rows. `variances` is the stored surface's. The blocks are sectors, cut at a distance from the axis."""
    rows, gaps = rows[: len(rows) * (len(rows) >= _RULES.least_points)], np.empty(len(rows), np.float32)
    for i, p in enumerate(rows):
        gaps[i] = errors[p]
    middle = blocks.median(gaps[: len(rows)])
    for i in range(len(rows)):
        gaps[i] = abs(gaps[i] - middle)
    noise = max(_MAD * blocks.median(gaps[: len(rows)]), _RULES.least_noise_mm)
    sums, gate, on_it = np.zeros((2 * SECTORS, 5)), max(_RULES.gate_mm, _RULES.gate_sigmas * noise), 0
    height = 0.0
    for p in rows:
        if abs(errors[p] - middle) < gate:
            x, y, weight = points[p, 0], points[p, 1], 1 / (1 + variances[p] / (4 * noise**2))
            block, on_it = 2 * surface_fit.sector_of(x, y) + (x * x + y * y > parting * parting), on_it + 1
            height += weight * (points[p, 2] - errors[p])
            for term, value in enumerate((np.float32(1), x, y, y * y, errors[p])):
                sums[block, term] += weight * value
    places, means, own, count = np.empty((len(sums), 4)), np.empty(len(sums)), np.empty(len(sums)), 0
    whole, level = 1e-300, 0.0
    for block in range(len(sums)):
        if sums[block, 0] > 0:
            for term in range(4):
                places[count, term] = sums[block, term] / sums[block, 0]
            # The stored surface has as much noise again, shared among neighbouring points.
            means[count], own[count] = sums[block, 4] / sums[block, 0], 2 * noise**2 / sums[block, 0]
            count, whole, level = count + 1, whole + sums[block, 0], level + sums[block, 4]
    variance, share = 2 * noise**2 / whole, on_it / max(1, len(rows))
    return FaceLevel(places[:count], means[:count], own[:count], level / whole, variance, noise, share, height / whole)


@dataclass(frozen=True, eq=False)
class Seat:
    """The surface through a seat's errors, and the ripple that is left: the variance that a block's points share."""

    terms: np.ndarray
    covariance: np.ndarray
    ripple: float
    #: Its mean stored height.
    height: float

    def lift_of(self, top: FaceLevel) -> Lift:
        place = (weights := top.weights) @ top.places
        # A top is as large as a few of the seat's blocks, and has a scatter of its own where it is dirty or bent.
        scatter = top.errors - top.places @ self.terms
        lift = float(weights @ scatter)
        own = max(top.variance, weights**2 @ (scatter - lift) ** 2)
        variance = place @ self.covariance @ place + own + self.ripple / 2 + _RULES.least_sigma_mm**2
        return Lift(lift, float(np.sqrt(variance)), top.height - self.height)


def seat_of(face: FaceLevel) -> Seat | None:
    is_solid = face.variances < 4 * face.noise**2 / _RULES.block_points
    if np.count_nonzero(is_solid) < _RULES.least_blocks:
        return None
    return Seat(*_fit_seat(face.places[is_solid], face.errors[is_solid], face.variances[is_solid]), face.height)


@kernel
def _fit_seat(places: np.ndarray, errors: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    count, terms, covariance = len(errors), np.zeros(4), np.empty((4, 4))
    squares, scratch, ripple = np.zeros(count), np.empty(count, np.float32), 0.03**2
    for block in range(count):
        scratch[block] = variances[block]
    usual = blocks.median(scratch)
    for step in range(4):
        pull = np.zeros(4)
        for a in range(4):
            for b in range(4):
                covariance[a, b] = _PRIOR[a] * (a == b)
                for block in range(count):
                    # A block that is far off lies on something else, such as a neighbour that has moved.
                    weighted = places[block, a] / (variances[block] + ripple + squares[block] / 6)
                    covariance[a, b] += weighted * places[block, b]
                    pull[a] += weighted * errors[block] * (a == b)
        surface_fit.invert(covariance)
        if step == 3:
            break
        for a in range(4):
            terms[a] = _dot(covariance[a], pull)
        for block in range(count):
            scratch[block] = squares[block] = (errors[block] - _dot(places[block], terms)) ** 2 * count / (count - 3)
        ripple = max(0.0, _MAD**2 * blocks.median(scratch) - usual)
    return terms, covariance, ripple


@inlined
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


def over(top: FaceLevel, stud: FaceLevel, ripple: float) -> Lift:
    """A nut's top against the tip of its stud, which is small and rounded, so that ripples move it more."""
    own = top.variance + stud.variance
    tilt = 0.01 * np.hypot(*(top.weights @ top.places - stud.weights @ stud.places)[1:3])
    sigma = float(1.5 * np.sqrt(own + 2 * ripple + tilt**2 + _RULES.least_sigma_mm**2))
    return Lift(top.level - stud.level, sigma, top.height - stud.height)
