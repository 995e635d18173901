"""The map from one scan's millimetres to another's."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from boltsight.cached import cached
from boltsight.geometry.frames import transform


@dataclass(frozen=True, eq=False)
class Transform:
    """`linear` is a rotation, with some stretch or shear where a scanner's travel was misjudged."""

    linear: np.ndarray
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.linear.T + self.shift

    @cached
    def rotation(self) -> np.ndarray:
        left, _, right = np.linalg.svd(self.linear)
        return left @ right

    @property
    def angle(self) -> float:
        """Of its rotation, in radians."""
        cosine = (np.trace(self.rotation) - 1) / 2
        return float(np.arccos(np.clip(cosine, -1, 1)))

    @cached
    def scales(self) -> np.ndarray:
        """The factors by which it scales lengths in its three principal directions, the largest first."""
        return np.linalg.svd(self.linear, compute_uv=False)

    @property
    def stretch(self) -> float:
        """The largest share by which it changes a length. For a pure shear, that is half of the shear."""
        return float(np.abs(self.scales - 1).max())

    @cached
    def inverse(self) -> "Transform":
        linear = np.linalg.inv(self.linear)
        return Transform(linear, -linear @ self.shift)

    def after(self, first: "Transform") -> "Transform":
        return Transform(self.linear @ first.linear, self(first.shift))

    def moved(self, points: np.ndarray) -> np.ndarray:
        """For many (N, 3) float32 points."""
        return transform(points, self.linear.T, self.shift)


def bounds_of(points: np.ndarray) -> np.ndarray:
    """(2, 3) float64: the lowest and the highest of (N, 3) coordinates. By columns, NumPy is many times as quick."""
    return np.array([[each.min() for each in points.T], [each.max() for each in points.T]], np.float64)


def corners_of(bounds: np.ndarray) -> np.ndarray:
    """The (8, 3) corners of the box with these (2, 3) lowest and highest coordinates."""
    return np.array(list(product(*bounds.T)), np.float64)


def rotation_by(vector: np.ndarray) -> np.ndarray:
    """About `vector`, by its length in radians."""
    angle = np.linalg.norm(vector)
    cross = np.cross(np.eye(3), vector / (angle or 1))
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
