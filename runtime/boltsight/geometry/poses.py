"""Where a bolt is thought to be, and the frame that goes with it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltsight.geometry.frames import transform


@dataclass(frozen=True, eq=False)
class Pose:
    """The middle of a top face, the unit vector out of the surface, and half the width, in a cloud's millimetres."""

    center: np.ndarray
    axis: np.ndarray
    radius: float

    @cached_property
    def basis(self) -> np.ndarray:
        return basis_about(self.axis)

    def to_local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.center) @ self.basis.T

    def from_local(self, points: np.ndarray) -> np.ndarray:
        return points @ self.basis + self.center

    def reframe(self, local: np.ndarray, other: "Pose") -> np.ndarray:
        """(N, 3) float32 points in this frame, in the other's."""
        return transform(local, self.basis @ other.basis.T, other.to_local(self.center))

    def steps_to(self, other: "Pose") -> float:
        """How far off it is: the largest of the shift in its radii, the tilt, and the radii's logarithmic ratio."""
        shift, tilt = (other.center - self.center) / other.radius, other.axis - self.axis
        return max(math.hypot(*shift), math.hypot(*tilt), 1.5 * abs(math.log(other.radius / self.radius)))


def basis_about(axis: np.ndarray) -> np.ndarray:
    """Rows x, y, z, with z along `axis` and x where `angle_deg` counts from."""
    a, b, c = np.asarray(axis, np.float64).tolist()
    u, v, w = (1 - a * a, -a * b, -a * c) if abs(a) < 0.9 else (-b * a, 1 - b * b, -b * c)
    length = math.hypot(u, v, w)
    u, v, w = u / length, v / length, w / length
    return np.array([[u, v, w], [b * w - c * v, c * u - a * w, a * v - b * u], [a, b, c]])


def corner_angle_deg(axis: np.ndarray, corner: np.ndarray, symmetry: int = 6) -> float:
    """A result's `angle_deg`, in [0, 360 / symmetry), for a head with a corner in the direction `corner`."""
    x, y, _ = basis_about(axis) @ corner
    period = 360 / symmetry
    return float(np.degrees(np.arctan2(y, x)) % period % period)
