"""The plane that most points lie on."""

from dataclasses import dataclass

import numpy as np

from boltsight.geometry.checks import finite, length, localise
from boltsight.jit import kernel

_TRIALS = 512
_JUDGES = 4096
_REFITS = 3


@dataclass(frozen=True, eq=False)
class Plane:
    """The positions p where normal . p = offset. `normal` is a float64 unit vector of arbitrary sign."""

    normal: np.ndarray
    offset: float

    def distances(self, points: np.ndarray) -> np.ndarray:
        """The (N,) float32 signed distances of (N, 3) points, positive along the normal."""
        local, origin = localise(points)
        x, y, z = self.normal.tolist()
        return _distances(local, x, y, z, float(self.offset - self.normal @ origin))


def fit_plane(points: np.ndarray, tolerance: float, seed: int = 0) -> Plane | None:
    """The plane with most of (N, 3) points within `tolerance`, by RANSAC and a least-squares refit.

    It finds a plane that holds a quarter of the points nearly always. None where no three points span one.
    """
    (local, origin), tolerance = localise(points), length("tolerance", tolerance)
    if len(finite(local)) < 3:
        return None
    random = np.random.default_rng(seed)
    judges = local[random.integers(len(local), size=_JUDGES)] if len(local) > _JUDGES else local
    a, b, c = judges[random.integers(len(judges), size=(3, _TRIALS))].astype(np.float64)
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1)
    spanning = areas > 1e-5 * np.linalg.norm(b - a, axis=1) * np.linalg.norm(c - a, axis=1)
    if not spanning.any():
        return None
    normals = normals[spanning] / areas[spanning, None]
    trials = np.c_[normals, (normals * a[spanning]).sum(axis=1)]
    best = trials[_support(judges.T.copy(), trials.astype(np.float32), np.float32(tolerance)).argmax()]
    plane = Plane(best[:3], float(best[3]))
    for _ in range(_REFITS):
        plane = _refit(plane, local[:: 1 + len(local) // (16 * _JUDGES)], tolerance)
    return Plane(plane.normal, float(plane.offset + plane.normal @ origin))


def least_squares_plane(points: np.ndarray) -> Plane:
    """Through all of (N, 3) points, of which there are three or more."""
    center = points.mean(0, dtype=np.float64)
    normal = np.linalg.eigh((points - center).T @ (points - center))[1][:, 0]
    return Plane(normal, float(normal @ center))


def remove_plane(points: np.ndarray, tolerance: float, seed: int = 0) -> np.ndarray:
    """The indices of the points farther than `tolerance` from the plane of `fit_plane`; all, where it finds none."""
    plane = fit_plane(points, tolerance, seed)
    kept = np.arange(len(points)) if plane is None else np.flatnonzero(abs(plane.distances(points)) > tolerance)
    return kept.astype(np.int32)


def _refit(plane: Plane, points: np.ndarray, tolerance: float) -> Plane:
    inliers = points[abs(plane.distances(points)) <= tolerance].T.astype(np.float64, order="C")
    if inliers.shape[1] < 3:
        return plane
    center = inliers.mean(axis=1)
    inliers -= center[:, None]
    spreads, axes = np.linalg.eigh(np.einsum("in,jn->ij", inliers, inliers))
    if spreads[1] <= 1e-12 * spreads[2]:  # a line, or a far stray that happens to lie in the plane
        return plane
    return Plane(axes[:, 0], float(axes[:, 0] @ center))


@kernel
def _distances(points: np.ndarray, x: float, y: float, z: float, offset: float) -> np.ndarray:
    distances = np.empty(len(points), np.float32)
    for i in range(len(points)):
        distances[i] = points[i, 0] * x + points[i, 1] * y + points[i, 2] * z - offset
    return distances


@kernel
def _support(columns: np.ndarray, planes: np.ndarray, tolerance: np.float32) -> np.ndarray:
    counts = np.empty(len(planes), np.int32)
    for j in range(len(planes)):
        x, y, z, offset, count = planes[j, 0], planes[j, 1], planes[j, 2], planes[j, 3], np.int32(0)
        for i in range(columns.shape[1]):
            near = abs(columns[0, i] * x + columns[1, i] * y + columns[2, i] * z - offset) <= tolerance
            count = np.int32(count + near)
        counts[j] = count
    return counts
