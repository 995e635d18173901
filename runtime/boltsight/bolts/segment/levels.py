"""The heights of the surfaces about a head, which are an input of the segmentation network. Lengths are in radii."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry.faces import commonest_height
from boltsight.geometry.rings import distances_from_axis, ring
from boltsight.jit import kernel

# The inner and outer radius of the ring just beside the head, where a washer lies.
_BESIDE = (1.05, 1.25)
# The same for the ring just beyond a plain washer.
_NEAR = (1.35, 1.7)
# The same for the ring at the edge of a crop.
_AROUND = (1.9, 2.3)
# A higher point in those rings is the head's own, or on the surface that it is sunk in.
_HIGHEST = -0.3
# A ring with fewer points has no level.
_FEWEST_POINTS = 3
# The commonest height is sought among about this many points, which bounds the time.
_MOST_POINTS = 300
# The commonest height is that of the most points within a window of this height.
_LEVEL_WINDOW = 0.08
# A point within this of the level lies at it.
_AT_LEVEL = 0.06
# A share is over 1 where the points are denser than was assumed. It is cut off here.
_LARGEST_SHARE = 1.5


class RingLevel(NamedTuple):
    #: The commonest height in a ring about the axis.
    height: float
    #: The share of the ring's area that lies at that height.
    share: float


class Levels:
    """`points` is (N, 3) float32 in a pose's frame."""

    def __init__(self, points: np.ndarray, spacing: float) -> None:
        self._points = points
        self._radial = distances_from_axis(points)
        self._spacing = spacing
        self.beside = self.between(*_BESIDE, _HIGHEST)
        self.near = self.between(*_NEAR, _HIGHEST)
        self.around = self.between(*_AROUND, _HIGHEST)

    @property
    def heights(self) -> np.ndarray:
        """In the order that the network expects."""
        return np.array([self.beside.height, self.around.height, self.near.height], np.float32)

    def between(self, inner: float, outer: float, highest: float) -> RingLevel:
        """The level of the points between two radii that are lower than `highest`. Zeros where there are too few."""
        heights = ring(self._points, self._radial, inner, outer, -np.inf, highest)[:, 2]
        if len(heights) < _FEWEST_POINTS:
            return RingLevel(0.0, 0.0)
        height = commonest_height(heights[:: 1 + len(heights) // _MOST_POINTS], _LEVEL_WINDOW)
        area = _count_at_level(heights, height) * self._spacing**2
        share = float(area / np.pi / (outer**2 - inner**2))
        return RingLevel(height, min(_LARGEST_SHARE, share))


@kernel
def _count_at_level(heights: np.ndarray, level: float) -> int:
    count = 0
    for height in heights:
        count += abs(height - np.float32(level)) < np.float32(_AT_LEVEL)
    return count
