"""Draws points as a lit surface: each is a small disc, and neighbouring discs are blended."""

from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Self

import numpy as np
from PIL import Image

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import kernel

Colour = tuple[int, int, int]

BACKGROUND: Colour = (22, 26, 33)
STEEL: Colour = (138, 149, 166)

_NEIGHBOURS = 14
_KEY_LIGHT = np.array([-0.48, 0.56, 0.675], np.float32)
_HIGHLIGHT = np.array([-0.262, 0.306, 0.915], np.float32)


@dataclass(frozen=True, eq=False)
class View:
    """An orthographic camera. The rows of `axes` point right, up and toward the viewer."""

    center: np.ndarray
    axes: np.ndarray
    pixels_per_mm: float
    size: tuple[int, int]

    @classmethod
    def fitted(cls, points: np.ndarray, axes: np.ndarray, largest: tuple[int, int], margin: int) -> Self:
        """The view that just holds `points`. The picture is as wide as `largest`, and no higher than it needs to be."""
        turned = points.astype(np.float64) @ axes.T
        low, high = turned.min(axis=0), turned.max(axis=0)
        extent = np.maximum(high - low, 1.0)[:2]
        scale = float(((np.array(largest) - 2 * margin) / extent).min())
        height = max(largest[1] // 2, round(extent[1] * scale) + 2 * margin)
        return cls((low + high) / 2 @ axes, axes, scale, (largest[0], height))

    def project(self, points: np.ndarray) -> np.ndarray:
        """Pixels from the left, from the top, and toward the viewer."""
        turned = (points - self.center) @ self.axes.T * self.pixels_per_mm
        return turned * (1, -1, 1) + (self.size[0] / 2, self.size[1] / 2, 0)


def look_along(toward: np.ndarray, up: np.ndarray) -> np.ndarray:
    """A view's axes, for a viewer in the direction `toward`."""
    toward = toward / np.linalg.norm(toward)
    right = np.cross(up, toward)
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(toward, right), toward])


def render(points: np.ndarray, view: View, colours: np.ndarray | None = None) -> Image.Image:
    """(N, 3) points in mm, with (N, 3) colours from 0 to 255."""
    matrix, limits = (
        view.axes.T * view.pixels_per_mm * (1, -1, 1),
        (view.size[0] / 2 + 8, view.size[1] / 2 + 8, 20 * max(view.size)),
    )
    pixels = geometry.transform(points, matrix, -view.center @ matrix)
    inside = np.flatnonzero(reduce(and_, (abs(column) < limit for column, limit in zip(pixels.T, limits, strict=True))))
    blank = Image.new("RGB", view.size, BACKGROUND)
    if len(inside) < _NEIGHBOURS:
        return blank
    paint = np.broadcast_to(STEEL, points.shape) if colours is None else colours
    (width, height), pixels = view.size, pixels.take(inside, axis=0)
    pixels[:, 0] += width / 2
    pixels[:, 1] += height / 2
    centers, normals, radii, paint = _discs(pixels, paint, inside)
    depth, sums = np.full((height, width), -np.inf, np.float32), np.zeros((height, width, 7), np.float32)
    for blend in (False, True):
        _splat(centers, normals, radii, paint, blend, depth, sums)
    return Image.fromarray(_light(depth, sums)) if sums.any() else blank


def _discs(
    pixels: np.ndarray, colours: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """At most about one disc a pixel, wide enough to meet its neighbours. `rows` is each pixel's in `colours`."""
    voxels = geometry.voxel_grid(pixels, 1.5)
    centers, last = voxels.centroids, np.empty(len(voxels.counts), np.int64)
    last[voxels.of_point] = rows
    paint = colours[last].astype(np.float32)
    neighbours, squared = geometry.knn(centers, _NEIGHBOURS)
    normals = geometry.normals(centers, neighbours=(neighbours, squared))[0]
    normals = normals * np.where(normals[:, 2:] < 0, -1, 1)
    reach = np.sqrt(squared[:, squared.shape[1] * 2 // 3])
    # A stray's neighbours are far away but close to each other. It would otherwise be a large blot.
    stray = reach > 1.8 * np.sort(reach[neighbours], axis=1)[:, neighbours.shape[1] // 2]
    radii = np.where(stray, 0.8, np.clip(0.72 * reach, 1.0, max(3.0, 1.1 * np.median(reach))))
    normals[stray] = (0, 0, 1)
    return np.ascontiguousarray(centers, np.float32), normals.astype(np.float32), radii.astype(np.float32), paint


@kernel
def _splat(
    centers: np.ndarray,
    normals: np.ndarray,
    radii: np.ndarray,
    paint: np.ndarray,
    blend: bool,
    depth: np.ndarray,
    sums: np.ndarray,
) -> None:
    """First find the nearest depth at each pixel; then, with `blend`, sum normal, colour and weight just behind it."""
    for i in range(len(centers)):
        x, y, z, radius = centers[i, 0], centers[i, 1], centers[i, 2], radii[i]
        facing = max(normals[i, 2], 0.3)
        for row in range(max(0, int(y - radius)), min(depth.shape[0], int(y + radius) + 1)):
            for column in range(max(0, int(x - radius)), min(depth.shape[1], int(x + radius) + 1)):
                dx, dy = column + 0.5 - x, row + 0.5 - y
                dz = -(dx * normals[i, 0] + dy * normals[i, 1]) / facing
                weight = 1 - (dx * dx + dy * dy + 0.7 * dz * dz) / (radius * radius)
                if weight <= 0:
                    continue
                if not blend:
                    depth[row, column] = max(depth[row, column], z + dz)
                elif z + dz > depth[row, column] - 1.5 * radius - 1:
                    weight *= weight
                    for k in range(3):
                        sums[row, column, k] += weight * normals[i, k]
                        sums[row, column, 3 + k] += weight * paint[i, k]
                    sums[row, column, 6] += weight


def _light(depth: np.ndarray, sums: np.ndarray) -> np.ndarray:
    normals = sums[..., :3] * np.array([1, -1, 1], np.float32)
    normals /= np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-12)
    colour = sums[..., 3:6] / np.maximum(sums[..., 6:], 1e-12)
    reach = max(depth.shape) / 45 + 6
    open_sky = _open_sky(np.pad(depth, int(reach) + 3 + WIDTH, constant_values=-np.inf), normals, reach)
    diffuse = (0.24 + 0.12 * normals[..., 2] + 0.72 * np.maximum(normals @ _KEY_LIGHT, 0)) * open_sky
    # What is farther is a little darker, which parts one level from the next.
    far, near = np.quantile(depth[np.isfinite(depth)], [0.02, 0.98])
    diffuse *= 0.76 + 0.3 * np.clip((depth - far) / max(near - far, 0.2 * max(depth.shape)), 0, 1)
    gloss = 34 * np.maximum(normals @ _HIGHLIGHT, 0) ** 24 * open_sky
    lit = colour * diffuse[..., None] + gloss[..., None]
    cover = np.minimum(12 * sums[..., 6:], 1)
    return np.clip(cover * lit + (1 - cover) * BACKGROUND, 0, 255).astype(np.uint8)


@kernel
def _open_sky(depth: np.ndarray, normals: np.ndarray, reach: float) -> np.ndarray:
    """Ambient occlusion: a pixel darkens by how much of a spiral around it rises above its own plane.

    `depth` has an empty border that is wider than the spiral.
    """
    lanes.keep_loops()
    (rows, columns, _), samples, row = normals.shape, 32, depth.shape[1]
    spiral, border, sky = np.empty((samples, 2), np.int64), (row - columns) // 2, np.empty((rows, columns), np.float32)
    for k in range(samples):
        distance = 2 + reach * (k / samples) ** 1.3
        spiral[k, 0], spiral[k, 1] = round(distance * np.cos(2.39996 * k)), round(distance * np.sin(2.39996 * k))
    for i in range(rows):
        for j in range(0, columns, WIDTH):
            at, (nx, ny, nz), hidden = (
                (i + border) * row + j + border,
                blocks.rows(normals[i], j),
                lanes.splat(0.0, WIDTH),
            )
            for k in range(samples):
                dx, dy = spiral[k, 0], spiral[k, 1]
                dz = lanes.load(depth, at + dy * row + dx, WIDTH) - lanes.load(depth, at, WIDTH)
                square = dz * dz + (dx * dx + dy * dy)
                rise = (nx * dx - ny * dy + nz * dz) / lanes.sqrt(square) - 0.15
                # Beside emptiness it is NaN, which is not over 0.
                hidden = hidden + lanes.where_less(rise * -1, 0, rise / (square * (3 * reach) ** -2 + 1), 0)
            blocks.store_up_to(sky, i * columns + j, max(hidden * (-1.7 / samples) + 1, 0.3), columns - j)
    return sky
