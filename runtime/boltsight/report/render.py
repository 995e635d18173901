"""Draws points as a lit surface: each is a small disc, and neighbouring discs are blended."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from boltsight import geometry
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
    pixels = view.project(points)
    depth_limit = 20 * max(view.size)
    inside = ((pixels > (-8, -8, -depth_limit)) & (pixels < (view.size[0] + 8, view.size[1] + 8, depth_limit))).all(1)
    blank = Image.new("RGB", view.size, BACKGROUND)
    if inside.sum() < _NEIGHBOURS:
        return blank
    paint = np.broadcast_to(STEEL, points.shape) if colours is None else colours
    centers, normals, radii, paint = _discs(pixels[inside].astype(np.float32), paint[inside])
    width, height = view.size
    depth, sums = np.full((height, width), -np.inf, np.float32), np.zeros((height, width, 7), np.float32)
    for blend in (False, True):
        _splat(centers, normals, radii, paint, blend, depth, sums)
    return Image.fromarray(_light(depth, sums)) if sums.any() else blank


def _discs(pixels: np.ndarray, colours: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """At most about one disc a pixel, wide enough to meet its neighbours."""
    voxels = geometry.voxel_grid(pixels, 1.5)
    centers = voxels.centroids
    paint = np.empty((len(centers), 3), np.float32)
    paint[voxels.of_point] = colours
    neighbours, squared = geometry.knn(centers, _NEIGHBOURS)
    normals = geometry.normals(centers, neighbours=(neighbours, squared))[0]
    normals = normals * np.where(normals[:, 2:] < 0, -1, 1)
    reach = np.sqrt(squared[:, squared.shape[1] * 2 // 3])
    # A stray's neighbours are far away but close to each other. It would otherwise be a large blot.
    stray = reach > 1.8 * np.median(reach[neighbours], axis=1)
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
    open_sky = np.ones(depth.shape, np.float32)
    _shade_creases(depth, normals, max(depth.shape) / 45 + 6, open_sky)
    diffuse = (0.24 + 0.12 * normals[..., 2] + 0.72 * np.maximum(normals @ _KEY_LIGHT, 0)) * open_sky
    # What is farther is a little darker, which parts one level from the next.
    far, near = np.quantile(depth[np.isfinite(depth)], [0.02, 0.98])
    diffuse *= 0.76 + 0.3 * np.clip((depth - far) / max(near - far, 0.2 * max(depth.shape)), 0, 1)
    gloss = 34 * np.maximum(normals @ _HIGHLIGHT, 0) ** 24 * open_sky
    lit = colour * diffuse[..., None] + gloss[..., None]
    cover = np.minimum(12 * sums[..., 6:], 1)
    return np.clip(cover * lit + (1 - cover) * BACKGROUND, 0, 255).astype(np.uint8)


@kernel
def _shade_creases(depth: np.ndarray, normals: np.ndarray, reach: float, open_sky: np.ndarray) -> None:
    """Ambient occlusion: a pixel darkens by how much of a spiral around it rises above its own plane."""
    samples = 32
    spiral = np.empty((samples, 2), np.int64)
    for k in range(samples):
        distance = 2 + reach * (k / samples) ** 1.3
        spiral[k, 0], spiral[k, 1] = round(distance * np.cos(2.39996 * k)), round(distance * np.sin(2.39996 * k))
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            if depth[row, column] == -np.inf:
                continue
            hidden = 0.0
            for k in range(samples):
                dx, dy = spiral[k, 0], spiral[k, 1]
                if 0 <= row + dy < depth.shape[0] and 0 <= column + dx < depth.shape[1]:
                    dz = depth[row + dy, column + dx] - depth[row, column]
                    if dz > -np.inf:
                        rise = (
                            dx * normals[row, column, 0] - dy * normals[row, column, 1] + dz * normals[row, column, 2]
                        )
                        distance = np.sqrt(dx * dx + dy * dy + dz * dz)
                        hidden += max(0.0, rise / distance - 0.15) / (1 + (distance / (3 * reach)) ** 2)
            open_sky[row, column] = max(0.3, 1 - 1.7 * hidden / samples)
