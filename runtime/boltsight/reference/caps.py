"""An axle's end cap, whose ring of screws is met at any rotation.

The wheel rolls on while the laser crosses it, so a scan shows the cap twisted: by 12% at 50 mm from the axle of a
common wheel. A reference stores the screws as they would look on a wheel that stands.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltsight.geometry.poses import Pose
from boltsight.reference.heads import PATCH_REACH
from boltsight.reference.zones import Zone


@dataclass(frozen=True, eq=False)
class EndCap(Pose):
    """`center` is on the axle, level with the screws' tops, and `radius` is that of their ring."""

    #: The unit vector along the travel, at right angles to the axle.
    travel: np.ndarray
    #: How many screws stand on the ring, evenly spaced.
    count: int
    #: Half the width of a screw's head.
    head_radius: float
    #: In radians for each mm of travel, right-handed about the axis. It is one over the wheel's radius.
    rolling: float
    #: The factor by which the reference is drawn out along the travel here.
    stretch: float

    @cached_property
    def basis(self) -> np.ndarray:
        return np.array([np.cross(self.travel, self.axis), self.travel, self.axis])

    @property
    def reach_mm(self) -> float:
        """From the axle to the end of a screw's patch."""
        return self.radius + PATCH_REACH * self.head_radius

    @cached_property
    def zone(self) -> Zone:
        """About the screws, wherever they stand."""
        across = (self.radius + 2 * self.head_radius) * np.sqrt(np.maximum(1 - self.axis**2, 0))
        half_extent = across + 2 * self.head_radius * abs(self.axis)
        return Zone(np.array([self.center - half_extent, self.center + half_extent]))

    def standing(self, local: np.ndarray) -> np.ndarray:
        """Where scanned (N, 3) points of its own frame were when the laser crossed the axle."""
        true = local / np.array([1, self.stretch, 1], np.float32)
        return turned(true, np.float32(-self.rolling) * true[:, 1])

    def carries(self, head: Pose) -> bool:
        """Whether a head stands on its ring, as scanned or as stored."""
        x, y, z = self.to_local(head.center)
        return bool(abs(np.hypot(x, y) - self.radius) < 1.5 * self.head_radius and abs(z) < self.head_radius)


def turned(local: np.ndarray, radians: np.ndarray | float) -> np.ndarray:
    """(N, 3) points about z, by one angle or each by its own, as float32."""
    cos, sin = np.cos(radians), np.sin(radians)
    x, y, z = local.T
    return np.column_stack([cos * x - sin * y, sin * x + cos * y, z]).astype(np.float32)
