"""The outline of a head or a recess, seen along its axis: a polygon or a circle, fitted to points on its edge."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from boltsight.bolts.fit.edges import PERIMETER, Rim, edge_points
from boltsight.bolts.fit.shapes import OutlineShape, distances, side_normals, toward_nearest_side
from boltsight.fasteners import ROUND
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH, total
from boltsight.geometry.faces import biweight, solve
from boltsight.jit import inlined, kernel

# In spacings: the length of a sector of the outline. Each then has a few points of the face's last row.
_SECTOR_SPACINGS = 2.5
# Three sectors for each side of a hexagon, however coarse the scan is.
_FEWEST_SECTORS = 18
# This bounds the time for a dense scan. It is a whole number of SIMD blocks.
_MOST_SECTORS = 96
# Fewer edge points leave too few over a shape's parameters to show their scatter.
_FEWEST_EDGE_POINTS = 7

# In apothems: for each round, how far from the last shape the edge is sought. It narrows as the shape gets better.
_EDGE_TOLERANCES = (0.28, 0.16, 0.12)
# In apothems: the radius of the circle that stands for a polygon in the first round. It runs through the sides.
_CIRCLE_FOR_POLYGON = 1.05
# The least scatter that is assumed, as a share of the spacing and of the noise. No edge point is better than that.
_LEAST_SCATTER_SHARE = 0.2
# In apothems: the scatter that is assumed at the start of a fit from an unknown bearing.
_FIRST_SCATTER = 0.12
# In apothems: the same for a fit that starts from an earlier one.
_LATER_SCATTER = 0.05
# In first apothems. A short or straight piece of edge does not hold a shape, and a fit that shrinks to this has failed.
_SMALLEST_APOTHEM = 0.5
# In first apothems. So has a fit that grows to this.
_LARGEST_APOTHEM = 1.7
# A polygon is fitted from this many bearings between two corners, because a fit from the wrong one gets stuck.
_START_BEARINGS = 4

# The fields of a shape.
_PARAMETERS = 4
# The place of the bearing among them.
_BEARING = 3
# Steps of Gauss-Newton. Their number is fixed, and so is their time.
_ITERATIONS = 12
# In scatters: where the weight of an edge point that falls short of the outline is zero. A shadow or a hole can
# only take points off the face, so this is the narrower limit.
_SHORT_LIMIT = 3.5
# In scatters: the same for an edge point beyond the outline.
_BEYOND_LIMIT = 5
# An edge point with a greater robust weight than this is an inlier.
_INLIER_WEIGHT = 0.3
# In edge points: a weight that holds each parameter where it is. It keeps a circle's free bearing solvable.
_DAMPING = 1e-3
# The robust weights make the scatter look smaller. This factor corrects that.
_SCATTER_CORRECTION = 1.15

# The factor by which a shape's sigmas are widened, over what the scatter of its edge points gives.
_SIGMA_MARGIN = 1.15
# In scatters: residuals are cut off here, so that one outlier does not decide their correlation.
_CLIPPED_SCATTERS = 3
# The greatest correlation of neighbouring residuals that is believed. Toward 1, the sigmas would grow without bound.
_MOST_CORRELATION = 0.85
# The most that one edge point adds to a negative log-likelihood, so that an outlier does not choose the shape.
_MOST_POINT_COST = 3.0


@dataclass(frozen=True, eq=False)
class Outline:
    sides: int
    shape: OutlineShape
    #: One standard deviation of each field of `shape`.
    sigma: OutlineShape
    #: (M, 3) float32: the edge points' x, y and weight.
    edge: np.ndarray
    #: Of the inliers among them, in mm.
    scatter: float
    #: The share of the outline's sectors that have an inlier.
    support: float
    _ratios: dict[int, float] = field(default_factory=dict)

    def log_likelihood_ratio(self, sides: int) -> float:
        """How much better it explains its edge points than the best shape with this many sides does."""
        if sides not in self._ratios:
            self._ratios[sides] = _log_likelihood_ratio(self.edge, self.sides, self.shape, self.scatter, sides)
        return self._ratios[sides]


class _ShapeFit(NamedTuple):
    shape: OutlineShape
    scatter: float
    #: (4, 4). Divided by the squared scatter, it is the information about the shape's fields.
    normal_matrix: np.ndarray
    inliers: int


def fit_outline(rim: Rim, sides: int, center: np.ndarray, apothem: float) -> Outline | None:
    """Start from a circle that is right to about a fifth of its size. None where too little of the edge was seen."""
    sectors = PERIMETER * apothem / (_SECTOR_SPACINGS * rim.spacing)
    sectors = int(min(max(sectors, _FEWEST_SECTORS), _MOST_SECTORS))
    x, y = map(float, center)
    fitted = _fit(rim, sides, OutlineShape(x, y, float(apothem), 0.0), sectors)
    if fitted is None:
        return None
    fit, edge, sigma = fitted
    return Outline(sides, fit.shape, sigma, edge, fit.scatter, fit.inliers / sectors)


@kernel
def _fit(rim: Rim, sides: int, start: OutlineShape, sectors: int) -> tuple[_ShapeFit, np.ndarray, OutlineShape] | None:
    """Find edge points and fit a shape to them, in several rounds. Gives the last fit, its edge, and its sigma."""
    least_scatter = _LEAST_SCATTER_SHARE * rim.spacing + _LEAST_SCATTER_SHARE * rim.noise
    radius = start.apothem * _CIRCLE_FOR_POLYGON if sides else start.apothem
    shape = OutlineShape(start.x, start.y, radius, start.bearing)
    for round_number, share in enumerate(_EDGE_TOLERANCES):
        is_first_round = round_number == 0
        tolerance = share * start.apothem + rim.spacing / 2
        edge = edge_points(rim, ROUND if is_first_round else sides, shape, sectors, tolerance)
        if len(edge) < _FEWEST_EDGE_POINTS:
            return None
        if is_first_round:
            fit = _fit_from_any_bearing(edge, sides, start, least_scatter, rim.side)
        else:
            fit = _refine(edge, sides, shape, least_scatter, _LATER_SCATTER * start.apothem, rim.side)
        shape = fit.shape
        if not _is_near(shape, start):
            return None
    return fit, edge, _sigma(distances(edge, sides, shape), fit)


@inlined
def _is_near(shape: OutlineShape, start: OutlineShape) -> bool:
    shift = np.hypot(shape.x - start.x, shape.y - start.y)
    return _SMALLEST_APOTHEM < shape.apothem / start.apothem < _LARGEST_APOTHEM and shift < start.apothem


@kernel
def _log_likelihood_ratio(edge: np.ndarray, sides: int, shape: OutlineShape, scatter: float, rival_sides: int) -> float:
    own = _refine(edge, sides, shape, scatter, scatter, 0.0)
    rival = _fit_from_any_bearing(edge, rival_sides, shape, scatter, 0.0)
    return _cost(edge, rival_sides, rival.shape, scatter) - _cost(edge, sides, own.shape, scatter)


@kernel
def _fit_from_any_bearing(
    edge: np.ndarray, sides: int, start: OutlineShape, least_scatter: float, side: float
) -> _ShapeFit:
    """The best of the fits from several bearings. They are compared at the smallest scatter that any of them has."""
    fits = []
    scatter = np.inf
    for i in range(_START_BEARINGS if sides else 1):
        bearing = i * 2 * np.pi / _START_BEARINGS / max(sides, 1)
        turned = OutlineShape(start.x, start.y, start.apothem, bearing)
        fit = _refine(edge, sides, turned, least_scatter, _FIRST_SCATTER * start.apothem, side)
        fits.append(fit)
        scatter = min(scatter, fit.scatter)
    best = fits[0]
    lowest_cost = np.inf
    for fit in fits:
        cost = _cost(edge, sides, fit.shape, scatter)
        if cost < lowest_cost:
            best = fit
            lowest_cost = cost
    return best


@kernel
def _refine(
    edge: np.ndarray, sides: int, start: OutlineShape, least_scatter: float, first_scatter: float, side: float
) -> _ShapeFit:
    """Gauss-Newton with Tukey's biweight. `side` is the rim's, or 0.0 to treat both sides of the outline alike."""
    lanes.keep_loops()
    zero = lanes.splat(0.0, WIDTH)
    shape = start
    scatter = first_scatter
    most_scatter = max(first_scatter, least_scatter)
    inliers = 0
    normal_matrix = np.empty((_PARAMETERS, _PARAMETERS))
    gradient = np.empty(_PARAMETERS)
    # A row for each parameter: how a step in it moves the outline at each edge point. The last row has the residuals.
    jacobian = np.empty((_PARAMETERS + 1, _MOST_SECTORS), np.float32)
    weighted = np.empty((_PARAMETERS + 1, _MOST_SECTORS), np.float32)
    for _ in range(_ITERATIONS):
        normals = side_normals(sides, shape.bearing)
        per_short_limit = zero + 1 / (_SHORT_LIMIT * scatter)
        per_beyond_limit = 1 / (_BEYOND_LIMIT * scatter)
        weights = squares = zero
        inliers = 0
        for first in range(0, len(edge), WIDTH):
            x, y, point_weight = blocks.rows(edge, first)
            x, y = x - shape.x, y - shape.y
            outward, normal_x, normal_y = toward_nearest_side(x, y, normals)
            residual = outward - shape.apothem
            per_limit = lanes.where_less(residual * side, 0, per_short_limit, per_beyond_limit)
            weight = blocks.only_present(biweight(residual * per_limit), len(edge) - first)
            weights = weights + weight
            squares = squares + weight * residual * residual
            inliers += lanes.count_bits(zero + _INLIER_WEIGHT < weight)
            for row, values in enumerate((normal_x, normal_y, zero + 1, x * normal_y - y * normal_x, residual)):
                lanes.store(jacobian, row * _MOST_SECTORS + first, values)
                lanes.store(weighted, row * _MOST_SECTORS + first, values * (weight * point_weight))
        for i in range(_PARAMETERS):
            gradient[i] = _dot(weighted, i, jacobian, _PARAMETERS, len(edge))
            for j in range(i + 1):
                normal_matrix[i, j] = normal_matrix[j, i] = _dot(weighted, i, jacobian, j, len(edge))
            normal_matrix[i, i] += _DAMPING * (shape.apothem**2 if i == _BEARING else 1)
        step = solve(normal_matrix, gradient)
        shape = OutlineShape(shape.x + step[0], shape.y + step[1], shape.apothem + step[2], shape.bearing + step[3])
        scatter = _SCATTER_CORRECTION * np.sqrt(total(squares) / (total(weights) + 1e-9))
        scatter = max(least_scatter, min(scatter, most_scatter))
    return _ShapeFit(shape, scatter, normal_matrix, inliers)


@inlined
def _dot(left: np.ndarray, i: int, right: np.ndarray, j: int, count: int) -> float:
    """The dot product of the first `count` entries of `left[i]` and of `right[j]`."""
    sums = lanes.splat(0.0, WIDTH)
    for first in range(0, count, WIDTH):
        left_block = lanes.load(left, i * _MOST_SECTORS + first, WIDTH)
        right_block = lanes.load(right, j * _MOST_SECTORS + first, WIDTH)
        sums = sums + left_block * right_block
    return total(sums)


@kernel
def _sigma(residuals: np.ndarray, fit: _ShapeFit) -> OutlineShape:
    """One standard deviation of each field of the shape. `residuals` is its edge points' distances, in order."""
    limit = _CLIPPED_SCATTERS * fit.scatter
    previous = 0.0
    products = 0.0
    squares = 1e-12
    for residual in residuals:
        clipped = min(max(residual, -limit), limit)
        products += previous * clipped
        squares += clipped * clipped
        previous = clipped
    # Ragged edges, and rows of points that run along a side, move neighbouring edge points together.
    correlation = min(max(products / squares, 0.0), _MOST_CORRELATION)
    sigma = np.zeros(_PARAMETERS)
    for i in range(_PARAMETERS):
        unit = np.zeros(_PARAMETERS)
        unit[i] = 1
        variance = solve(fit.normal_matrix, unit)[i] * (1 + correlation) / (1 - correlation)
        sigma[i] = _SIGMA_MARGIN * fit.scatter * np.sqrt(variance)
    return OutlineShape(sigma[0], sigma[1], sigma[2], sigma[3])


@kernel
def _cost(edge: np.ndarray, sides: int, shape: OutlineShape, scatter: float) -> float:
    """A robust negative log-likelihood of the edge points."""
    residuals = distances(edge, sides, shape)
    cost = 0.0
    for i in range(len(edge)):
        weight = edge[i, 2]
        cost += min(_MOST_POINT_COST, np.sqrt(weight) * (residuals[i] / scatter) ** 2 / 2)
    return cost
