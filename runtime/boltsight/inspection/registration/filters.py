"""Order statistics of (rows, columns) images. NaN is left out, and so is all beyond an image's edge."""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import kernel


def lowest_near(image: np.ndarray, down: int, across: int) -> np.ndarray:
    """The least float32 within so many rows and columns of each cell. NaN where there is none."""
    return extremes_near(np.ascontiguousarray(image, np.float32), down, across, np.float32(1))


def highest_near(image: np.ndarray, down: int, across: int) -> np.ndarray:
    return extremes_near(np.ascontiguousarray(image, np.float32), down, across, np.float32(-1))


def widened(is_set: np.ndarray, reach: int) -> np.ndarray:
    """Which cells have a set one within so many rows and columns."""
    return lowest_near((~is_set).astype(np.float32), reach, reach) == 0


def median(values: np.ndarray) -> float:
    """Of those that are not NaN; NaN if none is. For a few values it is ten times as quick as NumPy's."""
    return median_of_floats(values.astype(np.float32).ravel())


@kernel
def median_of_floats(values: np.ndarray) -> float:
    """`median` for kernels, of (N,) float32 values, which it overwrites."""
    count = 0
    for value in values:
        values[count] = value
        count += value < np.inf
    return blocks.mean_of_ranks(values[:count], (count - 1) // 2, count // 2 + 1) if count else np.nan


@kernel
def extremes_near(image: np.ndarray, down: int, across: int, sign: np.float32) -> np.ndarray:
    """For kernels: the least of a float32 image, or with a `sign` of -1 the greatest."""
    lanes.keep_loops()
    rows, columns = image.shape
    extremes = np.empty((rows, columns), np.float32)
    along = blocks.filled(columns + 2 * across + 2 * WIDTH, np.inf)
    none = lanes.splat(np.inf, WIDTH)
    for row in range(rows):
        for first in range(0, columns, WIDTH):
            lowest = none
            for near in range(max(0, row - down), min(rows, row + down + 1)):
                values = blocks.load_up_to(image, near * columns + first, columns - first, WIDTH) * sign
                lowest = lanes.where_less(values, lowest, values, lowest)
            blocks.store_up_to(along, across + first, lowest, columns - first)
        for first in range(0, columns, WIDTH):
            lowest = none
            for near in range(first, first + 2 * across + 1):
                lowest = min(lowest, lanes.load(along, near, WIDTH))
            found = blocks.if_known(lowest, lowest * sign, np.nan)
            blocks.store_up_to(extremes, row * columns + first, found, columns - first)
    return extremes
