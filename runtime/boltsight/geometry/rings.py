"""The points in a ring about the z axis."""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import kernel


def ring(points: np.ndarray, out: np.ndarray, inner: float, outer: float, low: float, high: float) -> np.ndarray:
    """The rows of (N, 3) points from `inner` to `outer` away from the axis, and between two heights."""
    return _ring(points, out, float(inner), float(outer), float(low), float(high))


@kernel
def _ring(points: np.ndarray, out: np.ndarray, inner: float, outer: float, low: float, high: float) -> np.ndarray:
    lanes.keep_loops()
    found, count, zero = np.empty(len(points) + WIDTH, np.int32), 0, lanes.splat(0.0, WIDTH)
    for first in range(0, len(points), WIDTH):
        z, away = blocks.rows(points, first)[2], blocks.entries(out, first)
        inside = (zero + inner <= away) & (away < outer) & (zero + low < z) & (z < high)
        count = blocks.append_where(found, count, inside & blocks.present(len(points) - first), first)
    return blocks.taken(points, found[:count])


@kernel
def distances_from_axis(points: np.ndarray) -> np.ndarray:
    out = np.empty(len(points) + WIDTH, np.float32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        lanes.store(out, first, lanes.sqrt(x * x + y * y))
    return out[: len(points)]
