"""Robust fits of planes that are nearly level: a fastener's top, its seat and a stud's tip, in its own frame."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH, total
from boltsight.geometry.poses import Pose
from boltsight.jit import inlined, kernel

#: A face's points are counted in this many directions from the z axis.
SECTORS = 12

# More points are thinned to about this many, which bounds the time of a fit.
_MOST_POINTS = 3000
# The least sum of weights. Fewer points do not show the noise about a plane.
_FEWEST_POINTS = 8
# A slope of 35°. A steeper plane is a wall or a chamfer, and not the face that was asked for.
_STEEPEST = 0.7
# The least noise that is assumed, so that the limit for outliers does not close on a perfect plane.
_LEAST_NOISE_MM = 0.004
# Rounds of weighting and fitting. Their number is fixed, and so is their time.
_ITERATIONS = 9
# The robust weights make the scatter look smaller. This factor corrects that.
_SCATTER_CORRECTION = 1.17
# In sigmas of the noise: the residual at which a point's weight falls to zero.
_OUTLIER_SIGMAS = 3.8
# In one round that limit grows by this factor at most, so that it cannot jump to another face.
_MOST_LIMIT_GROWTH = 1.5
# In tolerances of the caller: the widest that this limit gets.
_WIDEST_LIMIT = 3
# Two slopes and a height.
_PLANE_PARAMETERS = 3


@dataclass(frozen=True, eq=False)
class Face:
    """A plane through `middle`, whose z rises by slope · (x, y). Lengths are in mm."""

    #: The weighted mean of its points.
    middle: np.ndarray
    slope: np.ndarray
    #: (2, 2): the inverse of the slope's covariance.
    information: np.ndarray
    #: The scatter of its points.
    noise: float
    #: One standard deviation of the plane's height at its middle.
    sigma: float
    #: (SECTORS,): how many points it has in each direction from the z axis, by weight.
    counts: np.ndarray

    def height(self, slope: np.ndarray, at: np.ndarray | tuple[float, float] = (0, 0)) -> float:
        """The z at (x, y) of the plane that has this slope and goes through the face's middle."""
        return float(self.middle[2] + slope @ (at - self.middle[:2]))

    def reframed(self, old: Pose, new: Pose) -> "Face":
        """This face, which is in the frame `old`, in the frame `new`."""
        normal = new.basis @ (np.append(-self.slope, 1) @ old.basis)
        middle = new.to_local(old.from_local(self.middle))
        return replace(self, middle=middle, slope=-normal[:2] / normal[2])


class _PlaneFit(NamedTuple):
    #: The slope in x, the slope in y and the height at the axis.
    plane: np.ndarray
    noise: float
    #: The sum of the points' weights.
    weight: float
    #: (3, 3): the weighted moments of (x, y, 1).
    moments: np.ndarray
    #: (SECTORS,) each: the sum of weights, and the mean residual.
    sector_weights: np.ndarray
    sector_residuals: np.ndarray


class _WeightedSums(NamedTuple):
    """Each field is the weighted sum of the product that it names. `r` is the residual."""

    weight: float
    x: float
    y: float
    r: float
    xx: float
    xy: float
    yy: float
    xr: float
    yr: float
    rr: float


def fit_face(points: np.ndarray, height: float, tolerance: float) -> Face | None:
    """Fit a plane to those of (N, 3) points that lie within about `tolerance` of `height`.

    None where they are too few, or where the plane is steep.
    """
    stride = 1 + len(points) // _MOST_POINTS
    sample = np.ascontiguousarray(points[::stride], np.float32)
    fit = _fit(sample, float(height), float(tolerance))
    slope = fit.plane[:2]
    if fit.weight < _FEWEST_POINTS or not math.hypot(*slope.tolist()) < _STEEPEST:
        return None
    middle, information, sigma = _uncertainty(fit)
    return Face(middle, slope, information, fit.noise, sigma, stride * fit.sector_weights)


def commonest_height(heights: np.ndarray, window: float, weights: np.ndarray | None = None) -> float:
    """The median of the heaviest group of float32 heights that fits in `window`. There must be at least one height."""
    if weights is None:
        return _heaviest_run(np.sort(heights), np.ones(len(heights)), float(window))
    order = np.argsort(heights)
    return _heaviest_run(heights[order], weights[order].astype(np.float64), float(window))


@kernel
def _heaviest_run(heights: np.ndarray, weights: np.ndarray, window: float) -> float:
    """`heights` is sorted."""
    end = 0
    weight = 0.0
    best_weight = -1.0
    best_middle = 0
    for start in range(len(heights)):
        while end < len(heights) and heights[end] <= heights[start] + window:
            weight += weights[end]
            end += 1
        if weight > best_weight:
            best_weight = weight
            best_middle = (start + end - 1) // 2
        weight -= weights[start]
    return heights[best_middle]


@kernel
def _fit(points: np.ndarray, height: float, tolerance: float) -> _PlaneFit:
    """Least squares with Tukey's biweight. The limit for outliers starts at `tolerance`, and then follows the noise."""
    lanes.keep_loops()
    plane = np.zeros(3)
    plane[2] = height
    limit = tolerance
    noise = tolerance
    moments = np.zeros((3, 3))
    gradient = np.zeros(3)
    sector_weights = np.zeros(SECTORS)
    sector_residuals = np.zeros(SECTORS)
    for iteration in range(_ITERATIONS):
        sums = _weighted_sums(points, plane, limit)
        if iteration == _ITERATIONS - 1:
            _sum_by_sector(points, plane, limit, sector_weights, sector_residuals)
        # The added 1 keeps the plane level where the points are only a thin arc.
        moments[0, 0], moments[0, 1], moments[0, 2] = sums.xx + 1, sums.xy, sums.x
        moments[1, 0], moments[1, 1], moments[1, 2] = sums.xy, sums.yy + 1, sums.y
        moments[2, 0], moments[2, 1], moments[2, 2] = sums.x, sums.y, sums.weight
        if sums.weight < _PLANE_PARAMETERS:
            break
        gradient[0], gradient[1], gradient[2] = sums.xr, sums.yr, sums.r
        step = solve(moments, gradient)
        squares = sums.rr
        for i in range(_PLANE_PARAMETERS):
            plane[i] += step[i]
            squares -= step[i] * gradient[i]
        noise = max(_LEAST_NOISE_MM, _SCATTER_CORRECTION * np.sqrt(max(squares, 0.0) / sums.weight))
        limit = min(_MOST_LIMIT_GROWTH * limit, _OUTLIER_SIGMAS * noise, _WIDEST_LIMIT * tolerance)
    return _PlaneFit(plane, noise, moments[2, 2], moments, sector_weights, sector_residuals)


@inlined
def _residuals(points: np.ndarray, first: int, plane: np.ndarray, limit: float) -> tuple[lanes.Lanes, ...]:
    """The x, y, residual and weight of eight points."""
    slope_x, slope_y, height = plane[0], plane[1], plane[2]
    x, y, z = blocks.rows(points, first)
    residual = z - height - x * slope_x - y * slope_y
    weight = blocks.only_present(biweight(residual * (1 / limit)), len(points) - first)
    return x, y, residual, weight


@inlined
def _weighted_sums(points: np.ndarray, plane: np.ndarray, limit: float) -> _WeightedSums:
    weights = sum_x = sum_y = sum_r = xx = xy = yy = xr = yr = rr = lanes.splat(0.0, WIDTH)
    for first in range(0, len(points), WIDTH):
        x, y, r, weight = _residuals(points, first, plane, limit)
        weights = weights + weight
        sum_x = sum_x + weight * x
        sum_y = sum_y + weight * y
        sum_r = sum_r + weight * r
        xx = xx + weight * x * x
        xy = xy + weight * x * y
        yy = yy + weight * y * y
        xr = xr + weight * x * r
        yr = yr + weight * y * r
        rr = rr + weight * r * r
    return _WeightedSums(
        weight=total(weights),
        x=total(sum_x),
        y=total(sum_y),
        r=total(sum_r),
        xx=total(xx),
        xy=total(xy),
        yy=total(yy),
        xr=total(xr),
        yr=total(yr),
        rr=total(rr),
    )


@inlined
def _sum_by_sector(
    points: np.ndarray, plane: np.ndarray, limit: float, weights: np.ndarray, residuals: np.ndarray
) -> None:
    """Fill in each sector's sum of `weights` and its mean of `residuals`. Both arrays come as zeros."""
    for first in range(0, len(points), WIDTH):
        x, y, residual, weight = _residuals(points, first, plane, limit)
        sectors = sectors_of(x, y, SECTORS)
        for i in range(WIDTH):
            sector = lanes.lane(sectors, i)
            weights[sector] += lanes.lane(weight, i)
            residuals[sector] += lanes.lane(weight * residual, i)
    for sector in range(SECTORS):
        residuals[sector] /= max(weights[sector], 1e-9)


@kernel
def _uncertainty(fit: _PlaneFit) -> tuple[np.ndarray, np.ndarray, float]:
    """A face's `middle`, `information` and `sigma`."""
    squares = 0.0
    filled_sectors = 0
    for sector in range(SECTORS):
        squares += fit.sector_weights[sector] * fit.sector_residuals[sector] ** 2
        if fit.sector_weights[sector] > 0:
            filled_sectors += 1
    # Ripples move neighbouring points together. The scatter of whole sectors shows how few of them are independent.
    variance_by_points = fit.noise**2 / fit.weight
    variance_by_sectors = squares / fit.weight / max(1, filled_sectors - _PLANE_PARAMETERS)
    variance = max(variance_by_points, variance_by_sectors)

    slope_x, slope_y, height = fit.plane[0], fit.plane[1], fit.plane[2]
    middle = np.empty(3)
    middle[0] = fit.moments[2, 0] / fit.weight
    middle[1] = fit.moments[2, 1] / fit.weight
    middle[2] = slope_x * middle[0] + slope_y * middle[1] + height
    information = np.empty((2, 2))
    for i in range(2):
        for j in range(2):
            information[i, j] = (fit.moments[i, j] / fit.weight - middle[i] * middle[j]) / variance
    return middle, information, np.sqrt(variance)


@inlined
def biweight(share: lanes.Lanes) -> lanes.Lanes:
    """Tukey's weight, for residuals that are given as shares of the limit."""
    root = max(share * share * -1 + 1, 0)
    return root * root


@inlined
def sectors_of(x: lanes.Lanes, y: lanes.Lanes, sectors: int) -> lanes.Lanes:
    """In which of `sectors` equal sectors about the origin each of eight points lies."""
    share_of_turn = blocks.bearings(x, y) * (0.5 / np.pi) + 0.5
    sector = lanes.convert(share_of_turn * sectors, np.int32)
    return max(min(sector, sectors - 1), 0)


@kernel
def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Gauss-Jordan elimination, for a small positive definite system. Numba's own solver needs SciPy."""
    reduced = matrix.copy()
    solution = right.copy()
    size = len(solution)
    for pivot in range(size):
        for row in range(size):
            if row != pivot:
                factor = reduced[row, pivot] / reduced[pivot, pivot]
                solution[row] -= factor * solution[pivot]
                for column in range(size):
                    reduced[row, column] -= factor * reduced[pivot, column]
    for row in range(size):
        solution[row] /= reduced[row, row]
    return solution
