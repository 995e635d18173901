"""Robust fits of the flat faces about a bolt: its top, its seat and a stud's tip. All are near level in its frame."""

import math
from dataclasses import dataclass, replace

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH, total
from boltsight.geometry.poses import Pose
from boltsight.jit import inlined, kernel

SECTORS = 12

_MOST_POINTS = 3000
_FEWEST_POINTS = 8
_STEEPEST = 0.7
_QUIETEST_MM = 0.004


@dataclass(frozen=True, eq=False)
class Face:
    """The plane z = slope · (x, y) + height, in mm."""

    #: The mean of its points.
    middle: np.ndarray
    slope: np.ndarray
    #: The inverse of the slope's covariance.
    information: np.ndarray
    #: The scatter of its points, and one standard deviation of the plane at its middle.
    noise: float
    sigma: float
    #: How many points it has in each direction from the z axis.
    counts: np.ndarray

    def height(self, slope: np.ndarray, at: np.ndarray | tuple[float, float] = (0, 0)) -> float:
        """Of the plane through its middle with this slope."""
        return float(self.middle[2] + slope @ (at - self.middle[:2]))

    def reframed(self, old: Pose, new: Pose) -> "Face":
        normal = new.basis @ (np.append(-self.slope, 1) @ old.basis)
        return replace(self, middle=new.to_local(old.from_local(self.middle)), slope=-normal[:2] / normal[2])


def fit_face(points: np.ndarray, height: float, tolerance: float) -> Face | None:
    """The plane of most of the (N, 3) points that lie within about `tolerance` of `height`."""
    stride = 1 + len(points) // _MOST_POINTS
    some = np.ascontiguousarray(points[::stride], np.float32)
    plane, noise, moments, counts, offsets = _fit(some, float(height), float(tolerance))
    if moments[2, 2] < _FEWEST_POINTS or not math.hypot(plane[0], plane[1]) < _STEEPEST:
        return None
    middle, information, sigma = _certainty(plane, noise, moments, counts, offsets)
    return Face(middle, plane[:2], information, noise, sigma, stride * counts)


def commonest_height(heights: np.ndarray, window: float, weights: np.ndarray | None = None) -> float:
    """The middle of the heaviest run of float32 heights that fits in `window`. There must be at least one."""
    if weights is None:
        return _heaviest_run(np.sort(heights), np.ones(len(heights)), float(window))
    order = np.argsort(heights)
    return _heaviest_run(heights[order], weights[order].astype(np.float64), float(window))


@kernel
def _heaviest_run(heights: np.ndarray, weights: np.ndarray, window: float) -> float:
    end, held, most, middle = 0, 0.0, -1.0, 0
    for start in range(len(heights)):
        while end < len(heights) and heights[end] <= heights[start] + window:
            end, held = end + 1, held + weights[end]
        if held > most:
            most, middle = held, (start + end - 1) // 2
        held -= weights[start]
    return heights[middle]


@kernel
def _fit(
    points: np.ndarray, height: float, tolerance: float
) -> tuple[np.ndarray, float, np.ndarray, np.ndarray, np.ndarray]:
    """Tukey's biweight, with a limit that closes in on the noise.

    Gives (slope x, slope y, height), the noise, the weighted moments of (x, y, 1), and each sector's weight and mean
    residual.
    """
    lanes.keep_loops()
    plane, limit, noise = np.zeros(3), tolerance, tolerance
    moments, pull, counts, offsets = np.zeros((3, 3)), np.zeros(3), np.zeros(SECTORS), np.zeros(SECTORS)
    plane[2] = height
    for step in range(9):
        n, sx, sy, xx, xy, yy, sr, xr, yr, rr = _sums(points, plane, limit)
        if step == 8:
            _by_sector(points, plane, limit, counts, offsets)
        moments[0, 0], moments[1, 1], moments[2, 2] = xx + 1, yy + 1, n  # the 1 holds a thin arc of points level
        moments[0, 1], moments[2, 0], moments[2, 1] = xy, sx, sy
        moments[1, 0], moments[0, 2], moments[1, 2] = xy, sx, sy
        if n < 3:
            break
        pull[0], pull[1], pull[2] = xr, yr, sr
        change = solve(moments, pull)
        for axis in range(3):
            plane[axis], rr = plane[axis] + change[axis], rr - change[axis] * pull[axis]
        noise = max(_QUIETEST_MM, 1.17 * np.sqrt(max(rr, 0.0) / n))  # the weights trim the spread by this much
        limit = min(1.5 * limit, 3.8 * noise, 3 * tolerance)
    return plane, noise, moments, counts, offsets


@inlined
def _residuals(points: np.ndarray, first: int, plane: np.ndarray, limit: float) -> tuple[lanes.Lanes, ...]:
    """Eight points' x, y, residual and weight."""
    x, y, z = blocks.rows(points, first)
    r = z - plane[2] - x * plane[0] - y * plane[1]
    return x, y, r, blocks.only_present(biweight(r * (1 / limit)), len(points) - first)


@inlined
def _sums(points: np.ndarray, plane: np.ndarray, limit: float) -> tuple[float, ...]:
    n = sx = sy = xx = xy = yy = sr = xr = yr = rr = lanes.splat(0.0, WIDTH)
    for first in range(0, len(points), WIDTH):
        x, y, r, k = _residuals(points, first, plane, limit)
        n, sx, sy, xx, xy, yy = n + k, sx + k * x, sy + k * y, xx + k * x * x, xy + k * x * y, yy + k * y * y
        sr, xr, yr, rr = sr + k * r, xr + k * x * r, yr + k * y * r, rr + k * r * r
    return total(n), total(sx), total(sy), total(xx), total(xy), total(yy), total(sr), total(xr), total(yr), total(rr)


@inlined
def _by_sector(points: np.ndarray, plane: np.ndarray, limit: float, counts: np.ndarray, offsets: np.ndarray) -> None:
    for first in range(0, len(points), WIDTH):
        x, y, r, k = _residuals(points, first, plane, limit)
        sectors = sectors_of(x, y, SECTORS)
        for i in range(WIDTH):
            counts[lanes.lane(sectors, i)] += lanes.lane(k, i)
            offsets[lanes.lane(sectors, i)] += lanes.lane(k * r, i)
    for sector in range(SECTORS):
        offsets[sector] /= max(counts[sector], 1e-9)


@kernel
def _certainty(
    plane: np.ndarray, noise: float, moments: np.ndarray, counts: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """A face's middle, information and sigma."""
    n, scatter, filled, middle, information = moments[2, 2], 0.0, 0, np.empty(3), np.empty((2, 2))
    for sector in range(SECTORS):
        scatter, filled = scatter + counts[sector] * offsets[sector] ** 2, filled + (counts[sector] > 0)
    # Ripples move neighbouring points together. The scatter of whole sectors shows how few of them are independent.
    variance = max(noise**2 / n, scatter / n / max(1, filled - 3))
    middle[0], middle[1] = moments[2, 0] / n, moments[2, 1] / n
    middle[2] = plane[0] * middle[0] + plane[1] * middle[1] + plane[2]
    for i in range(2):
        for j in range(2):
            information[i, j] = (moments[i, j] / n - middle[i] * middle[j]) / variance
    return middle, information, np.sqrt(variance)


@inlined
def biweight(share: lanes.Lanes) -> lanes.Lanes:
    """Tukey's weight, for residuals as shares of the limit."""
    left = max(share * share * -1 + 1, 0)
    return left * left


@inlined
def sectors_of(x: lanes.Lanes, y: lanes.Lanes, sectors: int) -> lanes.Lanes:
    turns = blocks.bearings(x, y) * (0.5 / np.pi) + 0.5
    return max(min(lanes.convert(turns * sectors, np.int32), sectors - 1), 0)


@kernel
def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For a small positive definite system. Numba's own solver needs SciPy."""
    a, x = matrix.copy(), right.copy()
    for i in range(len(x)):
        for j in range(len(x)):
            if j != i:
                factor = a[j, i] / a[i, i]
                x[j] -= factor * x[i]
                for k in range(len(x)):
                    a[j, k] -= factor * a[i, k]
    for i in range(len(x)):
        x[i] /= a[i, i]
    return x
