"""A cloud seen down its z axis, as an image of heights."""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes, load, store, where_less
from boltsight.jit import inlined, kernel

# In pixels. A point this far below the highest one of its pixel is on another surface.
_LAYER_DEPTH = 3.0
# Where a pixel's lower layer has over this many times the points of its upper one, the upper points are outliers.
_OUTLIER_RATIO = 3
# What a point adds to its layer's pair (sum of heights, count), apart from its height.
_ONE_POINT = np.array([0, 1], np.float32)


def highest_points(points: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Like `height_image`, but with the highest z of each pixel."""
    tops = _tops(*_binned(points, rows, columns), rows * columns)
    tops = tops[: rows * columns].reshape(rows, columns)
    return np.where(tops > -np.inf, tops, np.float32(np.nan))


@kernel
def height_image(points: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """From (N, 3) float32 points in pixels, the mean z of each pixel's top layer, at [y, x]. NaN where it has none."""
    pixels, zs = _binned(points, rows, columns)
    return binned_heights(pixels, zs, rows, columns)


@inlined
def pixels_at(x: Lanes, y: Lanes, rows: int, columns: int) -> Lanes:
    """As int32 offsets. There is one more pixel, for all points that are not in the image."""
    outside = rows * columns
    minus_one = lanes.splat(-1.0, WIDTH)
    x, y = lanes.floor(x), lanes.floor(y)
    pixel = lanes.convert(y, np.int32) * columns + lanes.convert(x, np.int32)
    pixel = where_less(x, columns, where_less(minus_one, x, pixel, outside), outside)
    return where_less(y, rows, where_less(minus_one, y, pixel, outside), outside)


@kernel
def binned_heights(pixels: np.ndarray, zs: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """`height_image` of points whose `pixels_at` are known."""
    lanes.keep_loops()
    size = rows * columns
    tops = _tops(pixels, zs, size)
    # Four numbers a pixel: the upper layer's sum of heights and its count, and then the same for the lower layer.
    sums = blocks.filled(4 * (size + WIDTH), 0.0)
    to_count = load(_ONE_POINT, 0, 2)
    to_height = lanes.pick(to_count, 1, 1, 2)
    for p in range(len(zs)):
        pixel = lanes.get(pixels, p)
        z = lanes.get(zs, p)
        is_lower = z < lanes.get(tops, pixel) - np.float32(_LAYER_DEPTH)
        at = 4 * np.int64(pixel) + 2 * is_lower  # a branch here could not be predicted
        store(sums, at, load(sums, at, 2) + (to_height * z + to_count))
    heights = tops  # which are no longer needed
    for first in range(0, size, WIDTH):
        block = load(sums, 4 * first, 32)
        upper_sum, upper_count = lanes.pick(block, 0, 4, WIDTH), lanes.pick(block, 1, 4, WIDTH)
        lower_sum, lower_count = lanes.pick(block, 2, 4, WIDTH), lanes.pick(block, 3, 4, WIDTH)
        total = where_less(upper_count * _OUTLIER_RATIO, lower_count, lower_sum, upper_sum)
        count = where_less(upper_count * _OUTLIER_RATIO, lower_count, lower_count, upper_count)
        store(heights, first, total / count)
    return heights[:size].reshape(rows, columns)


@kernel
def _binned(points: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's pixel, and its z."""
    lanes.keep_loops()
    pixels, zs = np.empty(len(points) + WIDTH, np.int32), np.empty(len(points) + WIDTH, np.float32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        store(pixels, first, pixels_at(x, y, rows, columns))
        store(zs, first, z)
    return pixels[: len(points)], zs[: len(points)]


@kernel
def _tops(pixels: np.ndarray, zs: np.ndarray, size: int) -> np.ndarray:
    """The highest z of each pixel, as a flat array with a spare block at its end."""
    lanes.keep_loops()
    tops = blocks.filled(size + WIDTH, -np.inf)
    for p in range(len(zs)):
        pixel = lanes.get(pixels, p)
        store(tops, pixel, max(load(tops, pixel, 1), load(zs, p, 1)))
    return tops
