"""A part's shape as evenly spread points, to align to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltsight import geometry

SURFACE_VOXEL_MM = 3.0

_NEIGHBOURS = 10


@dataclass(frozen=True, eq=False)
class PartSurface:
    points: np.ndarray

    @cached_property
    def normals(self) -> np.ndarray:
        return geometry.normals(self.points, _NEIGHBOURS)[0]

    @cached_property
    def index(self) -> geometry.Index:
        return geometry.Index(self.points)

    def reaches(self, positions: np.ndarray, within_mm: float) -> np.ndarray:
        """For each of (N, 3) positions, whether the surface comes that close to it."""
        return np.asarray((self.index.nearest(positions, 1, within_mm)[0] >= 0).any(axis=1))


def common_normal(normals: np.ndarray) -> np.ndarray:
    """The direction that most of these normals share, whatever their signs."""
    return np.linalg.eigh(normals.T.astype(np.float64) @ normals)[1][:, 2]
