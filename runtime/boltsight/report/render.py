"""Draws points as a lit surface: each is a small disc, and neighbouring discs are blended."""

from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import inlined, kernel
from boltsight.reference.surface import SURFACE_VOXEL_MM

Colour = tuple[int, int, int]

BACKGROUND: Colour = (22, 26, 33)
STEEL: Colour = (138, 149, 166)

_NEIGHBOURS = 14
# A point this far outside a picture may still reach into it.
_BESIDE_PIXELS = 8

# Where a pixel's sums lie among its eight, which make one SIMD value: three of a normal, three of a colour, a weight.
_NORMAL, _COLOUR, _WEIGHT = 0, 3, 6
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


class Backdrop(NamedTuple):
    """Points of a stored surface. Their normals and their spacing are known, so they take less time to draw."""

    points: np.ndarray
    normals: np.ndarray


class _Discs(NamedTuple):
    """In pixels, as float32."""

    centers: np.ndarray
    radii: np.ndarray
    #: (N, 8): what each adds to a pixel's sums, at a weight of 1.
    terms: np.ndarray


def look_along(toward: np.ndarray, up: np.ndarray) -> np.ndarray:
    """A view's axes, for a viewer in the direction `toward`."""
    toward = toward / np.linalg.norm(toward)
    right = np.cross(up, toward)
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(toward, right), toward])


def render(
    points: np.ndarray, view: View, colours: np.ndarray | None = None, backdrop: Backdrop | None = None
) -> Image.Image:
    """(N, 3) points in mm, with (N, 3) colours from 0 to 255."""
    layers = []
    pixels, rows = _in_view(points, view, _BESIDE_PIXELS)
    if len(rows) >= _NEIGHBOURS:
        paint = np.broadcast_to(STEEL, points.shape) if colours is None else colours
        layers.append(_fitted_discs(pixels, paint, rows))
    if backdrop:
        radius = max(1.0, SURFACE_VOXEL_MM * view.pixels_per_mm)
        pixels, rows = _in_view(backdrop.points, view, radius)
        normals = backdrop.normals[rows] @ view.axes.T * (1, -1, 1)
        layers.append(_discs(pixels, np.full(len(rows), radius), normals, STEEL))
    width, height = view.size
    depth = np.full((height, width), -np.inf, np.float32)
    sums = np.zeros((height, width, WIDTH), np.float32)
    for blend in (False, True):
        for discs in layers:
            _splat(discs, blend, depth, sums)
    return Image.fromarray(_light(depth, sums))


def _in_view(points: np.ndarray, view: View, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """As `View.project`, but only those within a margin of the picture, in pixels; and their rows."""
    width, height = view.size
    matrix = view.axes.T * view.pixels_per_mm * (1, -1, 1)
    limits = width / 2 + margin, height / 2 + margin, 20 * max(view.size)
    pixels = geometry.transform(points, matrix, -view.center @ matrix)
    rows = np.flatnonzero(reduce(and_, (abs(column) < limit for column, limit in zip(pixels.T, limits, strict=True))))
    pixels = pixels.take(rows, axis=0)
    pixels[:, 0] += width / 2
    pixels[:, 1] += height / 2
    return pixels, rows


def _fitted_discs(pixels: np.ndarray, colours: np.ndarray, rows: np.ndarray) -> _Discs:
    """At most about one disc a pixel, wide enough to meet its neighbours. `rows` is each pixel's in `colours`."""
    voxels = geometry.voxel_grid(pixels, 1.5)
    centers, last = voxels.centroids, np.empty(len(voxels.counts), np.int64)
    last[voxels.of_point] = rows
    neighbours, squared = geometry.knn(centers, _NEIGHBOURS)
    normals = geometry.normals(centers, neighbours=(neighbours, squared))[0]
    reach = np.sqrt(squared[:, squared.shape[1] * 2 // 3])
    # A stray's neighbours are far away but close to each other. It would otherwise be a large blot.
    stray = np.count_nonzero(1.8 * reach.take(neighbours) < reach[:, None], axis=1) > neighbours.shape[1] // 2
    radii = np.where(stray, 0.8, np.clip(0.72 * reach, 1.0, max(3.0, 1.1 * np.median(reach))))
    normals = np.where(stray[:, None], np.array([0, 0, 1], np.float32), normals)
    return _discs(centers, radii, normals, colours.take(last, axis=0))


def _discs(centers: np.ndarray, radii: np.ndarray, normals: np.ndarray, colours: np.ndarray | Colour) -> _Discs:
    """Each is turned to face the viewer."""
    terms = np.ones((len(centers), WIDTH), np.float32)
    terms[:, _NORMAL:_COLOUR] = normals * np.copysign(1, normals[:, 2:])
    terms[:, _COLOUR:_WEIGHT] = colours
    return _Discs(np.ascontiguousarray(centers, np.float32), radii.astype(np.float32), terms)


@kernel
def _splat(discs: _Discs, blend: bool, depth: np.ndarray, sums: np.ndarray) -> None:
    """First find the nearest depth at each pixel; then, with `blend`, sum the discs that lie just behind it."""
    lanes.keep_loops()
    rows, columns = depth.shape
    steps = lanes.convert(blocks.lane_numbers(), np.float32)
    for i in range(len(discs.radii)):
        x, y, z = discs.centers[i, 0], discs.centers[i, 1], discs.centers[i, 2]
        radius = discs.radii[i]
        terms = lanes.load(discs.terms, WIDTH * i, WIDTH)
        facing = max(discs.terms[i, _NORMAL + 2], 0.3)
        slope_x, slope_y = -discs.terms[i, _NORMAL] / facing, -discs.terms[i, _NORMAL + 1] / facing
        end = min(columns, int(x + radius) + 1)
        for row in range(max(0, int(y - radius)), min(rows, int(y + radius) + 1)):
            dy = row + 0.5 - y
            for column in range(max(0, int(x - radius)), end, WIDTH):
                at = row * columns + column
                dx = steps + (column + 0.5 - x)
                dz = dx * slope_x + dy * slope_y
                weight = (dx * dx + dz * dz * 0.7 + dy * dy) * (-1 / (radius * radius)) + 1
                nearest = blocks.load_up_to(depth, at, end - column, WIDTH)
                if not blend:
                    nearest = lanes.where_less(weight * -1, 0, max(nearest, dz + z), nearest)
                    blocks.store_up_to(depth, at, nearest, end - column)
                    continue
                shown = (weight * -1 < 0) & (nearest < dz + (z + 1.5 * radius + 1)) & blocks.present(end - column)
                while shown:
                    lane = lanes.first_bit(shown)
                    shown &= shown - 1
                    place = WIDTH * (at + lane)
                    lanes.store(sums, place, lanes.load(sums, place, WIDTH) + terms * lanes.lane(weight * weight, lane))


def _light(depth: np.ndarray, sums: np.ndarray) -> np.ndarray:
    seen = depth[depth > -np.inf]
    if not len(seen):
        return np.full((*depth.shape, 3), BACKGROUND, np.uint8)
    normals = _unit_normals(sums)
    reach = max(depth.shape) / 45 + 6
    open_sky = _open_sky(np.pad(depth, int(reach) + 3 + WIDTH, constant_values=-np.inf), normals, reach)
    # What is farther is a little darker, which parts one level from the next.
    far, near = np.quantile(seen[:: 1 + len(seen) // 10_000], [0.02, 0.98]).tolist()
    nearness = np.clip((depth - far) / max(near - far, 0.2 * max(depth.shape)), 0, 1)
    return _shaded(sums, normals, open_sky, nearness)


@kernel
def _unit_normals(sums: np.ndarray) -> np.ndarray:
    """(rows, columns, 3), with y upward."""
    rows, columns, _ = sums.shape
    normals = np.empty((rows, columns, 3), np.float32)
    for i in range(rows):
        for j in range(columns):
            x, y, z = sums[i, j, _NORMAL], -sums[i, j, _NORMAL + 1], sums[i, j, _NORMAL + 2]
            scale = 1 / max(np.sqrt(x * x + y * y + z * z), 1e-12)
            normals[i, j, 0], normals[i, j, 1], normals[i, j, 2] = x * scale, y * scale, z * scale
    return normals


@kernel
def _shaded(sums: np.ndarray, normals: np.ndarray, open_sky: np.ndarray, nearness: np.ndarray) -> np.ndarray:
    """(rows, columns, 3) uint8."""
    rows, columns, _ = sums.shape
    image = np.empty((rows, columns, 3), np.uint8)
    for i in range(rows):
        for j in range(columns):
            x, y, z = normals[i, j, 0], normals[i, j, 1], normals[i, j, 2]
            diffuse = (0.24 + 0.12 * z + 0.72 * _facing(_KEY_LIGHT, x, y, z)) * (0.76 + 0.3 * nearness[i, j])
            gloss = 34 * _facing(_HIGHLIGHT, x, y, z) ** 24
            weight = sums[i, j, _WEIGHT]
            gain = diffuse / max(weight, 1e-12)
            cover = min(12 * weight, 1)
            for k in range(3):
                lit = (gain * sums[i, j, _COLOUR + k] + gloss) * open_sky[i, j]
                image[i, j, k] = min(cover * lit + (1 - cover) * BACKGROUND[k], 255)
    return image


@inlined
def _facing(light: np.ndarray, x: float, y: float, z: float) -> float:
    return max(np.float64(light[0] * x + light[1] * y + light[2] * z), 0.0)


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
