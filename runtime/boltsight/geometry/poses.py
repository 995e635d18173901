"""Where a fastener is, and the coordinate frame that goes with it."""

import math
from dataclasses import dataclass

import numpy as np

from boltsight.cached import cached
from boltsight.geometry.frames import transform

#: In radians. Points that are this angle apart fill a disc or a sphere evenly, as the seeds of a sunflower do.
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))

# In `steps_to`, a change of the radius counts this many times as much as a shift of the same length.
_RADIUS_WEIGHT = 1.5
# A cosine. An axis that is nearer to x than this leaves too little of x to count angles from, so y is taken.
_NEARLY_ALONG_X = 0.9


@dataclass(frozen=True, eq=False)
class Pose:
    """In a cloud's millimetres."""

    #: The middle of the top face.
    center: np.ndarray
    #: The unit vector out of the surface.
    axis: np.ndarray
    #: Half the width.
    radius: float

    @cached
    def basis(self) -> np.ndarray:
        return basis_about(self.axis)

    def to_local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.center) @ self.basis.T

    def from_local(self, points: np.ndarray) -> np.ndarray:
        return points @ self.basis + self.center

    def reframe(self, local: np.ndarray, other: "Pose") -> np.ndarray:
        """Move (N, 3) float32 points from this pose's frame to the other's."""
        return transform(local, self.basis @ other.basis.T, other.to_local(self.center))

    def steps_to(self, other: "Pose") -> float:
        """How much two poses differ: the largest of the shift in the other's radii, the tilt and the change of size."""
        shift = math.hypot(*(other.center - self.center) / other.radius)
        tilt = math.hypot(*(other.axis - self.axis))
        growth = abs(math.log(other.radius / self.radius))
        return max(shift, tilt, _RADIUS_WEIGHT * growth)


def basis_about(axis: np.ndarray) -> np.ndarray:
    """(3, 3), with the rows x, y and z. z is `axis`, and x is the direction that `angle_deg` counts from."""
    a, b, c = np.asarray(axis, np.float64).tolist()
    # The cloud's x axis, or else its y axis, without the part that lies along `axis`.
    if abs(a) < _NEARLY_ALONG_X:
        u, v, w = 1 - a * a, -a * b, -a * c
    else:
        u, v, w = -b * a, 1 - b * b, -b * c
    length = math.hypot(u, v, w)
    u, v, w = u / length, v / length, w / length
    z_cross_x = [b * w - c * v, c * u - a * w, a * v - b * u]
    return np.array([[u, v, w], z_cross_x, [a, b, c]])


def corner_angle_deg(axis: np.ndarray, corner: np.ndarray, symmetry: int = 6) -> float:
    """A result's `angle_deg`, in [0, 360 / symmetry), for a head with a corner in the direction `corner`."""
    x, y, _ = basis_about(axis) @ corner
    period = 360 / symmetry
    # The first remainder of a tiny negative angle rounds to the period itself.
    return float(np.degrees(np.arctan2(y, x)) % period % period)
