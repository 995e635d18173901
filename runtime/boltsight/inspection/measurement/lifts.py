"""How far a top has risen, from the heights of a scan's points over the stored ones. Lengths are in mm.

Neighbouring points share their errors: ripples, dirt, a vehicle's bounce. So each face is cut into blocks, and the
scatter of the blocks gives the uncertainty.
"""

import math
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.matrices import dot, invert
from boltsight.geometry.rings import distances_from_axis
from boltsight.inspection.certainty import CLEAR_MAJORITY, LEAST_POINTS
from boltsight.inspection.measurement.height_maps import SmoothMap, residuals
from boltsight.inspection.measurement.surface_fit import HALF_WEIGHT_VARIANCES
from boltsight.inspection.measurement.template import HeadShape
from boltsight.inspection.measurement.zones import (
    CLEAN_NOISE_MM,
    FLANGE_REACH,
    LOWEST_HEAD,
    MIDDLE,
    SECTORS,
    WITHIN_FLATS,
    sector_of,
)
from boltsight.jit import inlined, kernel
from boltsight.reference.packed import STEP_MM

#: The relief of the thinnest crust of dirt. A scanner's own ripples are mostly lower.
CRUST_MM = 0.04

# A crust's mean thickness on a head is unknown by so many times its relief, since it also varies over longer ways.
_CRUST_FACTOR = 1.6
# The standard deviation of a normal distribution, in median absolute deviations.
_SIGMA_PER_MAD = 1.4826
# The standard deviation of a seat's tilt, once its patch is fitted.
_SEAT_TILT_SIGMA = 0.02
# Those of all its terms: any height, a tilt in x and y, in mm the shaking of the profiles that cross the head, and a
# drifted height scale, which shows where it has steps.
_SEAT_SIGMAS = (np.inf, _SEAT_TILT_SIGMA, _SEAT_TILT_SIGMA, 0.1, 0.02)
# A dome that is fitted a little out of place seems to have risen, by this share of its heights' scatter in a cell.
_SLOPE_SHARE = 0.11


class FaceLevel(NamedTuple):
    """How far a face lies over the stored one, block by block. It has no blocks where it was not seen."""

    #: (blocks, 5): the means of 1, x, y, `_band` and the stored height.
    places: np.ndarray
    #: The mean of each block's heights over the stored ones.
    errors: np.ndarray
    #: How many level points each block is worth.
    weights: np.ndarray
    #: Their sum.
    weight: float
    #: The mean of the blocks' errors.
    level: float
    #: The standard deviation of one point's error.
    noise: float
    #: The share of its points that lie on it.
    share: float
    #: The mean stored height under them.
    height: float
    #: The mean variance of the stored heights under them, which grows with their slope.
    roughness: float


class Rise(NamedTuple):
    """A `Lift`, for kernels. Its value is NaN where it could not be measured."""

    value: float
    sigma: float
    height_mm: float
    surface_sigma: float


NO_RISE = Rise(math.nan, 0.0, 0.0, 0.0)


class Seat(NamedTuple):
    """The surface through a seat's errors, in the terms of `FaceLevel.places` but the last."""

    terms: np.ndarray
    covariance: np.ndarray
    #: The variance that a block's points share.
    ripple: float
    #: Its mean stored height.
    height: float


@kernel
def top_of(shape: HeadShape, points: np.ndarray, turn: float) -> FaceLevel:
    """Of the points that turn with the head."""
    ring = shape.top_from, WITHIN_FLATS
    return _ring_face(points, shape.folded, turn, shape.radius, ring, LOWEST_HEAD, shape.tolerance)


@kernel
def seat_of(shape: HeadShape, scan: np.ndarray) -> Seat:
    """It has no terms where too little of it shows."""
    inner = shape.reach + shape.coarse.cell_mm
    face = _seat_face(scan, shape.coarse, inner, shape.radius, shape.height, shape.tolerance)
    terms, covariance, ripple = _fit_seat(face)
    # The scale is left out of the surface. It is taken from all heads together, later on.
    return Seat(terms[:-1], covariance[:-1, :-1], ripple, face.height)


@kernel
def ripple_over(shape: HeadShape, points: np.ndarray, surface: SmoothMap, turn: float) -> float:
    """The variance that neighbouring points of a top share, over a map. 0 where it is not seen."""
    return _ripple_of(_ring_face(points, surface, turn, shape.radius, (0.0, np.inf), np.inf, shape.tolerance))


@kernel
def _ripple_of(face: FaceLevel) -> float:
    """The variance of its blocks, beyond what their points' noise explains."""
    if len(face.errors) < 2:
        return 0.0
    scatter = 0.0
    for block in range(len(face.errors)):
        scatter += face.weights[block] * (face.errors[block] - face.level) ** 2
    by_noise = 2 * face.noise**2 * (len(face.errors) - 1)
    return max(0.0, (scatter - by_noise) / face.weight)


@inlined
def _crust_variance(shape: HeadShape, top: FaceLevel, variance: float) -> float:
    """What dirt that has come or gone may add to a lift, by the variance that it leaves on both faces together."""
    # Far under a crust's relief, it is the scanner's own ripple, which averages out.
    share_of_crust = variance / (variance + CRUST_MM**2)
    # A crust also has a fine grain, which a scanner's ripple has not. The stored scan may have had one too.
    grain = max(0.0, top.noise**2 - min(2 * shape.noise**2, CLEAN_NOISE_MM**2))
    return _CRUST_FACTOR**2 * min(share_of_crust * variance, grain)


@kernel
def lift_over_seat(shape: HeadShape, top: FaceLevel, seat: Seat, top_change: float) -> Rise:
    """`top_change` is the variance by which patches of the top have changed."""
    if not len(seat.terms):
        return NO_RISE
    lift, by_blocks, by_seat = _rise_over(top, seat)
    # No two scans agree better than the stored points are rounded, whatever their scatter suggests.
    by_noise = _variance_of(top) + _SLOPE_SHARE**2 * top.roughness + STEP_MM**2
    # A top has a scatter of its own where it is dirty or bent.
    of_top = max(0.0, by_blocks - _variance_of(top))
    # A top is as large as three of the seat's blocks.
    of_seat = by_seat + seat.ripple / 3
    by_surface = of_top + of_seat + _crust_variance(shape, top, top_change + seat.ripple)
    return Rise(lift, math.sqrt(by_noise + by_surface), top.height - seat.height, math.sqrt(by_surface))


@kernel
def _rise_over(top: FaceLevel, seat: Seat) -> tuple[float, float, float]:
    """The mean of a top's blocks over a seat, and its variances: by their scatter, and by the seat's own errors."""
    terms = len(seat.terms)
    place, rises = np.zeros(terms), np.empty(len(top.errors))
    lift = by_blocks = by_seat = 0.0
    for block, weight in enumerate(top.weights):
        rises[block] = top.errors[block] - dot(seat.terms, top.places[block])
        lift += weight / top.weight * rises[block]
        for term in range(terms):
            place[term] += weight / top.weight * top.places[block, term]
    for block, weight in enumerate(top.weights):
        by_blocks += (weight / top.weight * (rises[block] - lift)) ** 2
    for term in range(terms):
        by_seat += place[term] * dot(seat.covariance[term], place)
    return lift, by_blocks, by_seat


@kernel
def lift_over_stud(
    shape: HeadShape, points: np.ndarray, turn: float, top: FaceLevel, seat: Seat, top_change: float
) -> Rise:
    """Of a nut's top against the tip of its stud, if it has one that shows."""
    if not shape.top_from:
        return NO_RISE
    tip = _ring_face(points, shape.folded, turn, shape.radius, (0.0, MIDDLE), np.inf, shape.tolerance)
    if not len(tip.errors):
        return NO_RISE
    # Without a seat to tell, the ripple may be as large as the noise. Each face has it in full, as both are small.
    ripple = seat.ripple if len(seat.terms) else top.noise**2
    (top_x, top_y), (tip_x, tip_y) = _middle_of(top), _middle_of(tip)
    by_tilt = _SEAT_TILT_SIGMA * math.hypot(top_x - tip_x, top_y - tip_y)
    by_noise = _variance_of(top) + _variance_of(tip) + 2 * STEP_MM**2 + by_tilt**2
    by_surface = 2 * ripple + _crust_variance(shape, top, top_change + max(ripple, _ripple_of(tip)))
    return Rise(top.level - tip.level, math.sqrt(by_noise + by_surface), top.height - tip.height, math.sqrt(by_surface))


@inlined
def _variance_of(face: FaceLevel) -> float:
    """Of its level, if its points' errors were independent. The stored surface has as much noise again."""
    return 2 * face.noise**2 / face.weight


@inlined
def _middle_of(face: FaceLevel) -> tuple[float, float]:
    x = y = 0.0
    for block in range(len(face.weights)):
        x += face.weights[block] * face.places[block, 1]
        y += face.weights[block] * face.places[block, 2]
    return x / face.weight, y / face.weight


@kernel
def _ring_face(
    points: np.ndarray,
    surface: SmoothMap,
    turn: float,
    radius: float,
    ring: tuple[float, float],
    deepest: float,
    tolerance: float,
) -> FaceLevel:
    """Of the points in a ring about the axis, where the stored surface is flat and not too deep. Both are in radii."""
    errors, variances = residuals(points, surface, turn)
    radial = distances_from_axis(points)
    inner, outer = ring[0] * radius, ring[1] * radius
    rows = np.empty(len(points) + 1, np.int32)
    count = 0
    for p in range(len(points)):
        is_in_ring = (inner <= radial[p]) & (radial[p] < outer)
        rows[count] = p
        count += is_in_ring & _is_flat(variances[p], tolerance) & (abs(points[p, 2] - errors[p]) < deepest * radius)
    return _face(points, errors, variances, rows[:count], radius, tolerance)


@kernel
def _seat_face(
    scan: np.ndarray, surface: SmoothMap, inner: float, radius: float, depth: float, tolerance: float
) -> FaceLevel:
    """Of the flat points beyond `inner`, but not of a flange, which lifts with its head."""
    errors, variances = residuals(scan, surface, 0.0)
    radial = distances_from_axis(scan)
    flange_reach = FLANGE_REACH * radius
    around = np.empty(len(scan) + 1, np.int32)
    far_heights = np.empty(len(scan) + 1, np.float32)
    count = far_count = 0
    for p in range(len(scan)):
        is_around = (radial[p] > inner) & _is_flat(variances[p], tolerance) & np.isfinite(errors[p])
        around[count] = p
        count += is_around
        far_heights[far_count] = scan[p, 2] - errors[p]
        far_count += is_around & (radial[p] > flange_reach)

    seat_z = -depth if depth else blocks.median(far_heights[:far_count])
    clear = np.empty(count + 1, np.int32)
    clear_count = 0
    for p in around[:count]:
        clear[clear_count] = p
        clear_count += (radial[p] > flange_reach) | (scan[p, 2] - errors[p] < seat_z + 2 * tolerance)
    # On a narrow boss with nothing beyond it, all that is about the head has to do.
    rows = clear[:clear_count] if clear_count > (1 - CLEAR_MAJORITY) * count else around[:count]
    return _face(scan, errors, variances, rows, radius, tolerance)


@inlined
def _is_flat(variance: float, tolerance: float) -> bool:
    return variance < 2 * tolerance * tolerance


@kernel
def _face(
    points: np.ndarray, errors: np.ndarray, variances: np.ndarray, rows: np.ndarray, radius: float, tolerance: float
) -> FaceLevel:
    """Of some rows. `variances` is the stored surface's. The blocks are sectors, cut where a flange ends."""
    if len(rows) < LEAST_POINTS:
        rows = rows[:0]
    middle, noise = _median_and_sigma(errors, rows)
    gate = 2 * max(tolerance, 2 * noise)
    sums = np.zeros((2 * SECTORS, 6))
    on_it = 0
    height = roughness = 0.0
    for p in rows:
        if abs(errors[p] - middle) < gate:
            x, y = points[p, 0], points[p, 1]
            weight = 1 / (1 + variances[p] / (2 * noise) ** 2)
            block = 2 * sector_of(x, y) + (x * x + y * y > (FLANGE_REACH * radius) ** 2)
            for term, value in enumerate((np.float32(1), x, y, _band(y, radius), points[p, 2] - errors[p], errors[p])):
                sums[block, term] += weight * value
            on_it += 1
            height += weight * (points[p, 2] - errors[p])
            roughness += weight * variances[p]
    places, means, weights = _block_means(sums)
    total = 1e-300
    for weight in weights:
        total += weight
    level, share = dot(weights, means) / total, on_it / max(1, len(rows))
    return FaceLevel(places, means, weights, total, level, noise, share, height / total, roughness / total)


@inlined
def _band(y: float, radius: float) -> np.float32:
    """How much of a top lies in the profile at that y. A scanner that shakes lifts the seat beside it just as much."""
    return np.float32(max(0.0, 1 - (y / radius) ** 2))


@kernel
def _median_and_sigma(errors: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    values = np.empty(len(rows), np.float32)
    for i, p in enumerate(rows):
        values[i] = errors[p]
    middle = blocks.median(values)
    for i in range(len(rows)):
        values[i] = abs(values[i] - middle)
    return middle, max(_SIGMA_PER_MAD * blocks.median(values), STEP_MM)


@kernel
def _block_means(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places, errors and weights of those blocks that have points."""
    places = np.empty((len(sums), 5))
    errors = np.empty(len(sums))
    weights = np.empty(len(sums))
    count = 0
    for block in sums:
        if block[0] > 0:
            for term in range(5):
                places[count, term] = block[term] / block[0]
            errors[count] = block[5] / block[0]
            weights[count] = block[0]
            count += 1
    return places[:count], errors[:count], weights[:count]


@kernel
def _fit_seat(face: FaceLevel) -> tuple[np.ndarray, np.ndarray, float]:
    """Its terms, their covariance, and the ripple. There are no terms where too few of its blocks are solid."""
    places, errors, variances = _solid_blocks(face)
    if len(errors) < SECTORS / 3:
        return np.empty(0), np.empty((0, 0)), 0.0
    count = len(errors)
    scratch = np.empty(count, np.float32)
    for block in range(count):
        scratch[block] = variances[block]
    by_noise = blocks.median(scratch)

    squares = np.zeros(count)
    ripple = by_noise
    # One step finds the outliers, the next the ripple without them, and the last the surface by both.
    for _ in range(3):
        terms, _covariance = _solve_seat(places, errors, variances, ripple, squares)
        for block in range(count):
            # The fit has taken up four blocks' worth of the scatter.
            squares[block] = (errors[block] - dot(places[block], terms)) ** 2 * count / max(1, count - 4)
            scratch[block] = squares[block]
        ripple = max(0.0, _SIGMA_PER_MAD**2 * blocks.median(scratch) - by_noise)
    terms, covariance = _solve_seat(places, errors, variances, ripple, squares)
    return terms, covariance, ripple


@kernel
def _solid_blocks(face: FaceLevel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their places about the face's height, their errors, and the variances that their points' noise gives those."""
    places, errors, variances = face.places.copy(), face.errors.copy(), face.weights.copy()
    count = 0
    for block, weight in enumerate(face.weights):
        for term in range(places.shape[1]):
            places[count, term] = face.places[block, term]
        places[count, -1] -= face.height
        errors[count] = face.errors[block]
        variances[count] = 2 * face.noise**2 / weight
        count += weight > LEAST_POINTS / 4
    return places[:count], errors[:count], variances[:count]


@kernel
def _solve_seat(
    places: np.ndarray, errors: np.ndarray, variances: np.ndarray, ripple: float, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`squares` is how far each block was off. One far off lies on something else, as a neighbour that moved."""
    count = len(_SEAT_SIGMAS)
    matrix = np.zeros((count, count))
    pull = np.zeros(count)
    for a in range(count):
        matrix[a, a] = 1 / _SEAT_SIGMAS[a] ** 2
        for block in range(len(errors)):
            weighted = places[block, a] / (variances[block] + ripple + squares[block] / HALF_WEIGHT_VARIANCES)
            pull[a] += weighted * errors[block]
            for b in range(count):
                matrix[a, b] += weighted * places[block, b]
    invert(matrix)
    terms = np.empty(count)
    for a in range(count):
        terms[a] = dot(matrix[a], pull)
    return terms, matrix
