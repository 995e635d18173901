"""Pieces of surface that know their outside."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boltsight import geometry
from boltsight.objects.scene import ObjectScene

#: A smaller piece is no thing of its own.
FEWEST_VOXELS = 70

_NEIGHBOURS = 24
_SAME_FACE = float(np.cos(np.radians(12)))


@dataclass(frozen=True, eq=False)
class Patch:
    """(n, 3) points and outward normals, and the usual distance between the points."""

    points: np.ndarray
    normals: np.ndarray
    pitch: float

    @classmethod
    def of(cls, scene: ObjectScene, indices: np.ndarray) -> tuple[Self, geometry.Neighbours]:
        """At least 9 voxels, and their neighbours."""
        points = scene.points[indices]
        neighbours = geometry.knn(points, _NEIGHBOURS)
        return cls._outward(
            scene, points, geometry.normals(points, neighbours=neighbours)[0], neighbours[1]
        ), neighbours

    @classmethod
    def sampled(cls, scene: ObjectScene, indices: np.ndarray, most: int) -> Self:
        """Like `of` and then `thinned`, without the normals that would be left out."""
        points = scene.points[indices]
        chosen = points[geometry.monte_carlo(points, min(most, len(points)))]
        neighbours, squares = geometry.nearest(points, chosen, _NEIGHBOURS)
        offsets = points[neighbours] - points[neighbours].mean(1, keepdims=True)
        return cls._outward(scene, chosen, np.linalg.eigh(offsets.mT @ offsets)[1][..., 0], squares)

    @classmethod
    def _outward(cls, scene: ObjectScene, points: np.ndarray, normals: np.ndarray, squares: np.ndarray) -> Self:
        """Outward is toward the sensor; without one, up and away from the middle."""
        if scene.viewpoint is None:
            outward = points - points.mean(0)
            outward[:, 2] = np.linalg.norm(outward[:, :2], axis=1).mean()
        else:
            outward = scene.viewpoint - points
        normals[np.einsum("nd,nd->n", normals, outward) < 0] *= -1
        return cls(points, normals, max(scene.voxel, float(np.sqrt(np.median(squares[:, 8]))) / 1.5))

    def select(self, indices: np.ndarray) -> Self:
        return type(self)(self.points[indices], self.normals[indices], self.pitch)

    def thinned(self, most: int) -> Self:
        return self.select(geometry.monte_carlo(self.points, min(most, len(self.points))))

    def heights_of(self, other: Self) -> np.ndarray:
        """(n, m): how far each of the other's points lies in front of each tangent plane."""
        return self.normals @ other.points.T - np.einsum("nd,nd->n", self.normals, self.points)[:, None]

    def flush_with(self, other: Self) -> np.ndarray:
        """(n, m): which pairs of points lie in one flat face."""
        return (abs(self.heights_of(other)) < self.pitch) & (self.normals @ other.normals.T > _SAME_FACE)

    def faces(self, other: Self, pitches: float = 1, slope: float = 0.15) -> np.ndarray:
        """(n, m): which of the other's points lie in front, by more than noise and a normal's error explain."""
        spans = np.sqrt(sum((self.points[:, axis, None] - other.points[:, axis]) ** 2 for axis in range(3)))
        return self.heights_of(other) > pitches * self.pitch + slope * spans

    def hollowness(self, other: Self) -> float:
        """The share of the other's points that lie in front of the tangent planes: 0 if convex, 0.5 inside a cup."""
        return float(self.faces(other).mean())
