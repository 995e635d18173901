"""A bolt as inspection sees it, and the map from one scan's millimetres to another's."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from boltsight.bolts.pose import Pose, basis_about
from boltsight.cloud import Cloud
from boltsight.result import Bolt, Kind

NO_POINTS = np.empty((0, 3), np.float32)

# Stand-ins for a detection that has no such measurement. They only place marks and searches.
_USUAL_WIDTH_MM = 18.0
_USUAL_ANGLE_SIGMA_DEG = 2.0


@dataclass(frozen=True, eq=False)
class Head(Pose):
    """A pose with what was measured there. `radius` is half the width across flats."""

    kind: Kind | None = None
    size: str | None = None
    height: float | None = None
    #: The unit vector toward one of the hexagon's corners.
    corner: np.ndarray | None = None
    angle_sigma: float = _USUAL_ANGLE_SIGMA_DEG
    score: float = 0.0
    #: Whether the axis and width are measured.
    posed: bool = True
    #: In a reference: a fair sample of the points on and around it.
    patch: np.ndarray = field(default_factory=lambda: NO_POINTS, repr=False)

    @classmethod
    def of(cls, bolt: Bolt, cloud: Cloud) -> Self:
        axis, corner = np.array(bolt.axis or (0, 0, 1), np.float64), None
        axis /= np.linalg.norm(axis)
        if bolt.axis and bolt.angle_deg is not None:
            angle = np.radians(bolt.angle_deg)
            corner = np.array([np.cos(angle), np.sin(angle), 0]) @ basis_about(axis)
        radius, sigma = (bolt.width_mm or _USUAL_WIDTH_MM) / 2, bolt.sigma.angle_deg or _USUAL_ANGLE_SIGMA_DEG
        posed = bool(bolt.axis and bolt.width_mm)
        center = cloud.from_input(bolt.center)
        return cls(center, axis, radius, bolt.kind, bolt.size, bolt.height_mm, corner, sigma, bolt.score, posed)

    @property
    def width(self) -> float:
        return 2 * self.radius

    @property
    def depth(self) -> float:
        """The height above the seat, or a usual one."""
        return self.height or self.radius

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which points are on the head or its stud, roughly."""
        x, y, z = self.to_local(points).T
        return (np.hypot(x, y) < 1.25 * self.radius) & (z > -0.9 * self.depth) & (z < 3 * self.radius)

    def is_at(self, other: "Head") -> bool:
        """Whether `other` stands on this one's seat, however far it has backed out."""
        x, y, z = self.to_local(other.center)
        return bool(np.hypot(x, y) < 0.7 * self.radius and -self.depth - 3 < z < 4 * self.radius)

    def turn_to(self, other: "Head") -> float | None:
        """In [-30, 30) degrees, right-handed about the axis."""
        if self.corner is None or other.corner is None:
            return None
        angle = np.arctan2(np.cross(self.corner, other.corner) @ self.axis, self.corner @ other.corner)
        return float((np.degrees(angle) + 30) % 60 - 30)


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

    def carry(self, head: Head) -> Head:
        """A head moves whole. A stretch that is fitted across a part says too little about heights to rescale them."""
        center = self(head.center)
        return replace(
            head,
            center=center,
            axis=self.rotation @ head.axis,
            corner=None if head.corner is None else self.rotation @ head.corner,
            patch=((head.patch - head.center) @ self.rotation.T + center).astype(np.float32),
        )


def rotation_by(vector: np.ndarray) -> np.ndarray:
    """About `vector`, by its length in radians."""
    angle = np.linalg.norm(vector)
    cross = np.cross(np.eye(3), vector / (angle or 1))
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
