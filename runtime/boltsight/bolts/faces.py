"""Robust fits of the flat faces about a bolt: its top, its seat and a stud's tip. All are near level in its frame."""

from dataclasses import dataclass, replace

import numpy as np

from boltsight.bolts.pose import Pose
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
    stiffness: np.ndarray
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
    plane, noise, moments, counts, offsets = _fit(np.ascontiguousarray(points[::stride]), height, tolerance)
    total, filled = moments[2, 2], counts > 0
    if total < _FEWEST_POINTS or not np.hypot(*plane[:2]) < _STEEPEST:
        return None
    middle = moments[2, :2] / total
    # Ripples move neighbouring points together. The scatter of whole sectors shows how few of them are independent.
    variance = max(noise**2 / total, float(counts[filled] @ offsets[filled] ** 2) / total / max(1, filled.sum() - 3))
    stiffness = (moments[:2, :2] / total - np.outer(middle, middle)) / variance
    return Face(np.append(middle, plane @ (*middle, 1)), plane[:2], stiffness, noise, variance**0.5, stride * counts)


def commonest_height(heights: np.ndarray, weights: np.ndarray, window: float) -> float:
    """The middle of the heaviest run of heights that fits in `window`. There must be at least one."""
    order = np.argsort(heights)
    heights, running = heights[order], np.concatenate([[0], np.cumsum(weights[order])])
    ends = np.searchsorted(heights, heights + window, "right")
    start = int(np.argmax(running[ends] - running[:-1]))
    return float(heights[(start + ends[start] - 1) // 2])


@kernel
def _fit(
    points: np.ndarray, height: float, tolerance: float
) -> tuple[np.ndarray, float, np.ndarray, np.ndarray, np.ndarray]:
    """Tukey's biweight, with a limit that closes in on the noise.

    Gives (slope x, slope y, height), the noise, the weighted moments of (x, y, 1), and each sector's weight and mean
    residual.
    """
    plane, limit, noise = np.array([0.0, 0.0, height]), tolerance, tolerance
    moments, pull, counts, offsets = np.zeros((3, 3)), np.zeros(3), np.zeros(SECTORS), np.zeros(SECTORS)
    for step in range(9):
        n = sx = sy = xx = xy = yy = sr = xr = yr = rr = 0.0
        for i in range(len(points)):
            x, y = np.float64(points[i, 0]), np.float64(points[i, 1])
            r = points[i, 2] - plane[0] * x - plane[1] * y - plane[2]
            k = max(0.0, 1 - (r / limit) ** 2) ** 2
            n, sx, sy, xx, xy, yy = n + k, sx + k * x, sy + k * y, xx + k * x * x, xy + k * x * y, yy + k * y * y
            sr, xr, yr, rr = sr + k * r, xr + k * x * r, yr + k * y * r, rr + k * r * r
            if step == 8:
                sector = sector_of(x, y, SECTORS)
                counts[sector], offsets[sector] = counts[sector] + k, offsets[sector] + k * r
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
    for sector in range(SECTORS):
        offsets[sector] /= max(counts[sector], 1e-9)
    return plane, noise, moments, counts, offsets


@inlined
def sector_of(x: float, y: float, sectors: int) -> int:
    return min(sectors - 1, int((np.arctan2(y, x) / (2 * np.pi) + 0.5) * sectors))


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
