"""The channels that the search network reads from a height map. Its weights depend on every number here."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes, load, store, where_less
from boltsight.jit import inlined, kernel

#: The channel that is 1 where a height was measured, 0 where it was filled in, and -1 where there is none.
MEASURED = 0
#: The channel of the step in height to the next column.
SLOPE_X = 1
#: The channel of the step in height to the next row.
SLOPE_Y = 2
#: The channel of the height above the mean of a wide box, which is about as wide as a head.
PROMINENCE = 3
#: The channel of the height above the mean of a narrow box, which shows creases as fine as a pixel.
CREASE = 4
#: How many channels there are.
CHANNELS = 5

# In pixels: the side of the narrow box.
_NARROW_BOX = 3
# In narrow boxes: the side of the wide box.
_WIDE_BOX = 5
# In pixels: an empty border about each image, which is wider than the wide box reaches.
_BORDER = 8
# In pixels: the step at which a slope's channel is half of its largest value.
_SLOPE_SCALE = 1.2
# In pixels: the same for the prominence.
_PROMINENCE_SCALE = 4.0
# In pixels: the same for a crease.
_CREASE_SCALE = 0.3


class GridBounds(NamedTuple):
    """A rectangle of an image. `bottom` and `right` are the first row and column after it."""

    top: int
    left: int
    bottom: int
    right: int


@kernel
def extent(heights: np.ndarray) -> GridBounds:
    """The part of a height map that has heights, in whole blocks of columns. The map's rows are whole blocks too.

    An empty map gives a `top` and a `left` past its end.
    """
    lanes.keep_loops()
    rows, columns = heights.shape
    top, left = rows, columns
    bottom, right = 0, 0
    for i in range(rows):
        for j in range(0, columns, WIDTH):
            z = load(heights, i * columns + j, WIDTH)
            if z == z:  # in any lane, so not all are NaN
                top = min(top, i)
                left = min(left, j)
                bottom = i + 1
                right = max(right, j + WIDTH)
    return GridBounds(top, left, bottom, right)


@kernel
def channels(heights: np.ndarray) -> np.ndarray:
    """(CHANNELS, rows, columns) float32, from a float32 height map in pixels that is NaN where it is empty."""
    lanes.keep_loops()
    rows, columns = heights.shape
    one = lanes.splat(1.0, WIDTH)
    # Each image here is a flat array with an empty border. It is 0 where it is empty, and a mask says where that is.
    row_length = columns + _BORDER
    size = (rows + 2 * _BORDER + 1) * row_length
    start = _BORDER * (row_length + 1)
    z = blocks.filled(size, 0.0)
    measured = blocks.filled(size, 0.0)
    for i in range(rows):
        for j in range(columns):
            height = lanes.get(heights, i * columns + j)
            lanes.put(z, start + i * row_length + j, 0 if np.isnan(height) else height)
            lanes.put(measured, start + i * row_length + j, not np.isnan(height))
    z, known = _fill_holes(z, measured, start, rows, columns)
    z, known = _fill_holes(z, known, start, rows, columns)
    narrow_sums = _box_sums(z, row_length, _NARROW_BOX, 1)
    narrow_counts = _box_sums(known, row_length, _NARROW_BOX, 1)
    wide_sums = _box_sums(narrow_sums, row_length, _WIDE_BOX, _NARROW_BOX)
    wide_counts = _box_sums(narrow_counts, row_length, _WIDE_BOX, _NARROW_BOX)

    pixels = rows * columns
    image = np.empty(CHANNELS * pixels, np.float32)
    for i in range(rows):
        for j in range(0, columns, WIDTH):
            at = start + i * row_length + j
            to = i * columns + j
            left = columns - j
            here = load(z, at, WIDTH)
            mask = load(known, at, WIDTH)
            blocks.store_up_to(image, MEASURED * pixels + to, mask + load(measured, at, WIDTH) - 1, left)
            for channel, neighbour in ((SLOPE_X, at + 1), (SLOPE_Y, at + row_length)):
                slope = _squashed((load(z, neighbour, WIDTH) - here) * (1 / _SLOPE_SCALE))
                blocks.store_up_to(image, channel * pixels + to, slope * mask * load(known, neighbour, WIDTH), left)
            wide_mean = load(wide_sums, at, WIDTH) / max(load(wide_counts, at, WIDTH), one)
            prominence = _squashed((here - wide_mean) * (1 / _PROMINENCE_SCALE))
            blocks.store_up_to(image, PROMINENCE * pixels + to, prominence * mask, left)
            narrow_mean = load(narrow_sums, at, WIDTH) / max(load(narrow_counts, at, WIDTH), one)
            crease = _squashed((here - narrow_mean) * (1 / _CREASE_SCALE))
            blocks.store_up_to(image, CREASE * pixels + to, crease * mask, left)
    return image.reshape(CHANNELS, rows, columns)


@inlined
def _squashed(values: Lanes) -> Lanes:
    """2 v / (|v| + 1), which lies between -2 and 2."""
    return (values + values) / (max(values, values * -1) + 1)


@kernel
def _fill_holes(z: np.ndarray, known: np.ndarray, start: int, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each empty pixel takes the mean of those of its four neighbours that are known. Gives the heights and mask."""
    lanes.keep_loops()
    row_length = columns + _BORDER
    filled = blocks.filled(len(z), 0.0)
    now_known = blocks.filled(len(z), 0.0)
    for i in range(rows):
        for j in range(0, columns, WIDTH):
            at = start + i * row_length + j
            mask = load(known, at, WIDTH)
            neighbours = _sum_of_neighbours(known, at, row_length)
            mean = _sum_of_neighbours(z, at, row_length) / max(neighbours, 1)
            height = where_less(mask, 0.5, mean, load(z, at, WIDTH))
            store(filled, at, blocks.only_present(height, columns - j))
            store(now_known, at, blocks.only_present(min(neighbours + mask, 1), columns - j))
    return filled, now_known


@inlined
def _sum_of_neighbours(image: np.ndarray, at: int, row_length: int) -> Lanes:
    beside = load(image, at - 1, WIDTH) + load(image, at + 1, WIDTH)
    return beside + load(image, at - row_length, WIDTH) + load(image, at + row_length, WIDTH)


@kernel
def _box_sums(image: np.ndarray, row_length: int, count: int, step: int) -> np.ndarray:
    """About each pixel, the sum of `count` by `count` pixels that are `step` apart."""
    along_rows = _sums_along(image, count, step)
    return _sums_along(along_rows, count, step * row_length)


@kernel
def _sums_along(image: np.ndarray, count: int, step: int) -> np.ndarray:
    """About each element of a flat array, the sum of `count` elements that are `step` apart. Four blocks at a time."""
    lanes.keep_loops()
    sums = blocks.filled(len(image), 0.0)
    reach = count // 2 * step
    for at in range(reach, len(image) - reach - 4 * WIDTH, 4 * WIDTH):
        total = load(image, at - reach, 32)
        for i in range(1, count):
            total = total + load(image, at - reach + i * step, 32)
        store(sums, at, total)
    return sums
