"""A cloud seen down its z axis, as an image of heights."""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import load, store, where_less
from boltsight.jit import kernel

# In pixels: points this far below a pixel's highest are another layer.
_LAYER = 3.0
_ONE = np.array([0, 1], np.float32)


@kernel
def _tops(points: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's highest z, flat and with a block to spare, and each point's pixel."""
    lanes.keep_loops()
    # Whatever is outside goes to one pixel more.
    beyond, zero, pixels = rows * columns, lanes.splat(0.0, WIDTH), np.empty(len(points) + WIDTH, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        x, y = lanes.floor(x), lanes.floor(y)
        pixel = lanes.convert(y, np.int32) * columns + lanes.convert(x, np.int32)
        pixel = where_less(y, rows, where_less(x, columns, pixel, beyond), beyond)
        store(pixels, first, where_less(zero - 1, y, where_less(zero - 1, x, pixel, beyond), beyond))
    tops = blocks.filled(beyond + WIDTH, -np.inf)
    blocks.raise_tops(tops, pixels, points)
    return tops, pixels


def highest_points(points: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """`height_image`, with the highest z of each pixel."""
    tops = _tops(points, rows, columns)[0][: rows * columns].reshape(rows, columns)
    return np.where(tops > -np.inf, tops, np.float32(np.nan))


@kernel
def height_image(points: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """From (N, 3) float32 points in pixels, the mean z of each pixel's top layer, at [y, x]. NaN where it has none."""
    lanes.keep_loops()
    (tops, pixels), beyond = _tops(points, rows, columns), rows * columns
    sums = blocks.filled(4 * (beyond + WIDTH), 0.0)
    count, height = load(_ONE, 0, 2), lanes.pick(load(_ONE, 0, 2), 1, 1, 2)
    for p in range(len(points)):
        pixel, z = lanes.get(pixels, p), lanes.get(points, 3 * p + 2)
        at = 4 * np.int64(pixel) + 2 * (z < lanes.get(tops, pixel) - np.float32(_LAYER))
        store(sums, at, load(sums, at, 2) + (height * z + count))
    for first in range(0, beyond, WIDTH):
        both = load(sums, 4 * first, 32)
        upper, lower = lanes.pick(both, 1, 4, WIDTH), lanes.pick(both, 3, 4, WIDTH)
        # A few points over many are strays.
        total = where_less(upper * 3, lower, lanes.pick(both, 2, 4, WIDTH), lanes.pick(both, 0, 4, WIDTH))
        store(tops, first, total / where_less(upper * 3, lower, lower, upper))
    return tops[:beyond].reshape(rows, columns)
