"""The heights of the surfaces about a head, which the segmentation network is told. Lengths are in radii."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry.faces import commonest_height
from boltsight.geometry.rings import distances_from_axis, ring

# Anything higher is the head's own, or the surface that it is sunk in.
_HIGHEST = -0.3


class RingLevel(NamedTuple):
    """The commonest height in a ring about the axis, and the share of the ring that lies at it."""

    height: float
    share: float


class Levels:
    """`points` is (N, 3) float32 in a pose's frame."""

    def __init__(self, points: np.ndarray, spacing: float) -> None:
        self._points, self._out, self._spacing = points, distances_from_axis(points), spacing
        self.beside = self.between(1.05, 1.25, _HIGHEST)
        self.near = self.between(1.35, 1.7, _HIGHEST)
        self.around = self.between(1.9, 2.3, _HIGHEST)

    @property
    def heights(self) -> np.ndarray:
        return np.array([self.beside.height, self.around.height, self.near.height], np.float32)

    def between(self, inner: float, outer: float, highest: float) -> RingLevel:
        heights = ring(self._points, self._out, inner, outer, -np.inf, highest)[:, 2]
        if len(heights) < 3:
            return RingLevel(0.0, 0.0)
        height = commonest_height(heights[:: 1 + len(heights) // 300], 0.08)
        area = np.count_nonzero(abs(heights - height) < 0.06) * self._spacing**2
        return RingLevel(height, min(1.5, float(area / np.pi / (outer**2 - inner**2))))
