"""The points in a ring about the z axis."""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import kernel


@kernel
def distances_from_axis(points: np.ndarray) -> np.ndarray:
    """(N,) float32: how far each of (N, 3) contiguous float32 points is from the z axis."""
    radial = np.empty(len(points) + WIDTH, np.float32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        lanes.store(radial, first, lanes.sqrt(x * x + y * y))
    return radial[: len(points)]


@kernel
def count_in_ring(points: np.ndarray, inner: float, outer: float) -> int:
    """How many of (N, 3) contiguous float32 points are from `inner` to `outer` away from the z axis."""
    count = 0
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        squares = x * x + y * y
        count += lanes.count_bits(~(squares < inner**2) & (squares < outer**2) & blocks.present(len(points) - first))
    return count


def ring(points: np.ndarray, radial: np.ndarray, inner: float, outer: float, low: float, high: float) -> np.ndarray:
    """Those of (N, 3) points that are from `inner` to `outer` away from the axis, with z between `low` and `high`.

    `radial` is their `distances_from_axis`. No points give (0, 3).
    """
    return in_ring(points, radial, float(inner), float(outer), float(low), float(high))


@kernel
def in_ring(points: np.ndarray, radial: np.ndarray, inner: float, outer: float, low: float, high: float) -> np.ndarray:
    """`ring` for kernels."""
    lanes.keep_loops()
    zero = lanes.splat(0.0, WIDTH)
    found = np.empty(len(points) + WIDTH, np.int32)
    count = 0
    for first in range(0, len(points), WIDTH):
        _, _, z = blocks.rows(points, first)
        distance = blocks.entries(radial, first)
        inside = (zero + inner <= distance) & (distance < outer) & (zero + low < z) & (z < high)
        count = blocks.append_where(found, count, inside & blocks.present(len(points) - first), first)
    return blocks.taken(points, found[:count])
