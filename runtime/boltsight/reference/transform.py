"""The map from one scan's millimetres to another's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from boltsight import geometry
from boltsight.reference.heads import MeasuredHead


@dataclass(frozen=True, eq=False)
class Transform:
    """`linear` is a rotation, with a slight stretch where a scanner's travel was misjudged."""

    linear: np.ndarray
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.linear.T + self.shift

    @cached_property
    def rotation(self) -> np.ndarray:
        left, _, right = np.linalg.svd(self.linear)
        return left @ right

    @cached_property
    def stretch(self) -> float:
        return float(np.abs(np.linalg.svd(self.linear, compute_uv=False) - 1).max())

    @cached_property
    def inverse(self) -> "Transform":
        linear = np.linalg.inv(self.linear)
        return Transform(linear, -linear @ self.shift)

    def after(self, first: "Transform") -> "Transform":
        return Transform(self.linear @ first.linear, self(first.shift))

    def carry(self, head: MeasuredHead) -> MeasuredHead:
        """A head moves whole, and without its patch."""
        corner = None if head.corner is None else self.rotation @ head.corner
        return replace(head.bare, center=self(head.center), axis=self.rotation @ head.axis, corner=corner)

    def moved(self, points: np.ndarray) -> np.ndarray:
        """For many (N, 3) float32 points."""
        return geometry.transform(points, self.linear.T, self.shift)


def rotation_by(vector: np.ndarray) -> np.ndarray:
    """About `vector`, by its length in radians."""
    angle = np.linalg.norm(vector)
    cross = np.cross(np.eye(3), vector / (angle or 1))
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
