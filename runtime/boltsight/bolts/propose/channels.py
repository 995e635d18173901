"""A cloud seen along one direction as a height image, and the channels that the search network reads from it."""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes, load, store, where_less
from boltsight.jit import inlined, kernel

CHANNELS = 5

# The relief is over five by five boxes of three by three pixels. Images get a border that is wider than its reach.
_BOXES, _BORDER = 5, 8
# In pixels: the steps at which the channels of slope, relief and crease begin to saturate.
_SLOPE, _RELIEF, _CREASE = 1.2, 4.0, 0.3


@kernel
def extent(heights: np.ndarray) -> tuple[int, int, int, int]:
    """The first row and column that hold a height, and those after the last. Its rows are whole blocks long."""
    lanes.keep_loops()
    (rows, columns), bottom, right = heights.shape, 0, 0
    top, left = rows, columns
    for i in range(rows):
        for j in range(0, columns, WIDTH):
            z = load(heights, i * columns + j, WIDTH)
            if z == z:
                top, left, bottom, right = min(top, i), min(left, j), i + 1, max(right, j + WIDTH)
    return top, left, bottom, right


@kernel
def channels(heights: np.ndarray) -> np.ndarray:
    """(CHANNELS, rows, columns): what was measured, the two slopes, the relief, and creases as fine as a pixel."""
    lanes.keep_loops()
    (rows, columns), zero = heights.shape, lanes.splat(0.0, WIDTH)
    # Each image here is flat, and lies in an empty border. It is 0 where it is empty, and its mask says where that is.
    row = columns + _BORDER
    size, start = (rows + 2 * _BORDER + 1) * row, _BORDER * (row + 1)
    z, measured = blocks.filled(size, 0.0), blocks.filled(size, 0.0)
    for i in range(rows):
        for j in range(columns):
            height = lanes.get(heights, i * columns + j)
            lanes.put(z, start + i * row + j, 0 if np.isnan(height) else height)
            lanes.put(measured, start + i * row + j, not np.isnan(height))
    z, known = _filled(z, measured, start, rows, columns)
    z, known = _filled(z, known, start, rows, columns)
    narrow, narrow_count = _box_sums(z, row, 3, 1), _box_sums(known, row, 3, 1)
    wide, wide_count = _box_sums(narrow, row, _BOXES, 3), _box_sums(narrow_count, row, _BOXES, 3)
    out, plane = np.empty(CHANNELS * rows * columns, np.float32), rows * columns
    for i in range(rows):
        for j in range(0, columns, WIDTH):
            at, to, left = start + i * row + j, i * columns + j, columns - j
            here, is_known = load(z, at, WIDTH), load(known, at, WIDTH)
            blocks.store_up_to(out, to, is_known + load(measured, at, WIDTH) - 1, left)
            for channel, other in ((1, at + 1), (2, at + row)):
                slope = _squashed((load(z, other, WIDTH) - here) * (1 / _SLOPE)) * is_known * load(known, other, WIDTH)
                blocks.store_up_to(out, channel * plane + to, slope, left)
            relief = here - load(wide, at, WIDTH) / max(load(wide_count, at, WIDTH), zero + 1)
            crease = here - load(narrow, at, WIDTH) / max(load(narrow_count, at, WIDTH), zero + 1)
            blocks.store_up_to(out, 3 * plane + to, _squashed(relief * (1 / _RELIEF)) * is_known, left)
            blocks.store_up_to(out, 4 * plane + to, _squashed(crease * (1 / _CREASE)) * is_known, left)
    return out.reshape(CHANNELS, rows, columns)


@inlined
def _squashed(values: Lanes) -> Lanes:
    return (values + values) / (max(values, values * -1) + 1)


@kernel
def _filled(z: np.ndarray, known: np.ndarray, start: int, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each empty pixel takes the mean of its four neighbours, or of those that are not empty."""
    lanes.keep_loops()
    filled, now_known, row = blocks.filled(len(z), 0.0), blocks.filled(len(z), 0.0), columns + _BORDER
    for i in range(rows):
        for j in range(0, columns, WIDTH):
            at = start + i * row + j
            count, is_known = _around(known, at, row), load(known, at, WIDTH)
            height = where_less(is_known, 0.5, _around(z, at, row) / max(count, 1), load(z, at, WIDTH))
            store(filled, at, blocks.only_present(height, columns - j))
            store(now_known, at, blocks.only_present(min(count + is_known, 1), columns - j))
    return filled, now_known


@inlined
def _around(image: np.ndarray, at: int, row: int) -> Lanes:
    return load(image, at - 1, 8) + load(image, at + 1, 8) + load(image, at - row, 8) + load(image, at + row, 8)


@kernel
def _box_sums(image: np.ndarray, row: int, count: int, step: int) -> np.ndarray:
    """About each pixel, the sum of `count` by `count` pixels that are `step` apart."""
    return _sums_along(_sums_along(image, count, step), count, step * row)


@kernel
def _sums_along(image: np.ndarray, count: int, step: int) -> np.ndarray:
    lanes.keep_loops()
    sums, reach = blocks.filled(len(image), 0.0), count // 2 * step
    for at in range(reach, len(image) - reach - 4 * WIDTH, 4 * WIDTH):
        total = load(image, at - reach, 32)
        for i in range(1, count):
            total = total + load(image, at - reach + i * step, 32)
        store(sums, at, total)
    return sums
