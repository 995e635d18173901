"""A regular polygon or a circle in the plane, and how far points lie from it. A circle has `ROUND` sides."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import inlined, kernel


class OutlineShape(NamedTuple):
    """All fields are floats. Lengths are in mm."""

    #: The centre.
    x: float
    y: float
    #: Half the width across the flats, or a circle's radius.
    apothem: float
    #: The direction of one corner, in radians.
    bearing: float

    @property
    def center(self) -> np.ndarray:
        return np.array([self.x, self.y])


@kernel
def distances(points: np.ndarray, sides: int, shape: OutlineShape) -> np.ndarray:
    """(N,) float32: from the shape to the x and y of (N, 3) contiguous float32 points. Negative inside it."""
    lanes.keep_loops()
    normals = side_normals(sides, shape.bearing)
    found = np.empty(len(points) + WIDTH, np.float32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        outward, _, _ = toward_nearest_side(x - shape.x, y - shape.y, normals)
        lanes.store(found, first, outward - shape.apothem)
    return found[: len(points)]


@kernel
def side_normals(sides: int, bearing: float) -> np.ndarray:
    """(sides, 2) float32: the outward normals of a polygon with a corner at `bearing`. A circle has none."""
    half_step = np.pi / max(sides, 1)
    cos, sin = np.cos(2 * half_step), np.sin(2 * half_step)
    x, y = np.cos(bearing + half_step), np.sin(bearing + half_step)
    normals = np.empty((sides, 2), np.float32)
    for i in range(sides):
        normals[i, 0], normals[i, 1] = x, y
        x, y = x * cos - y * sin, x * sin + y * cos
    return normals


@inlined
def toward_nearest_side(
    x: lanes.Lanes, y: lanes.Lanes, normals: np.ndarray
) -> tuple[lanes.Lanes, lanes.Lanes, lanes.Lanes]:
    """For eight points about the centre: how far out each is along its nearest side's normal, and that normal."""
    if len(normals) == 0:
        outward = lanes.sqrt(x * x + y * y) + 1e-12
        return outward, x / outward, y / outward
    outward = normal_x = normal_y = lanes.splat(-np.inf, WIDTH)
    for i in range(len(normals)):
        side_x = lanes.splat(lanes.get(normals, 2 * i), WIDTH)
        side_y = lanes.splat(lanes.get(normals, 2 * i + 1), WIDTH)
        along = x * side_x + y * side_y
        normal_x = lanes.where_less(outward, along, side_x, normal_x)
        normal_y = lanes.where_less(outward, along, side_y, normal_y)
        outward = max(outward, along)
    return outward, normal_x, normal_y
