"""Order statistics of (rows, columns) images. NaN is left out, and so is all beyond an image's edge."""

import numpy as np

from boltsight.jit import inlined, kernel


@kernel
def lowest_near(image: np.ndarray, down: int, across: int) -> np.ndarray:
    """The least float32 within so many rows and columns of each cell. NaN where there is none."""
    rows, columns = image.shape
    lowest = np.empty((rows, columns), np.float32)
    along = np.empty(columns + 2 * across, np.float32)
    for row in range(rows):
        along[:] = np.inf
        for near in range(max(0, row - down), min(rows, row + down + 1)):
            _lower_to(along[across : across + columns], image[near])
        lowest[row] = np.inf
        for first in range(2 * across + 1):
            _lower_to(lowest[row], along[first : first + columns])
        for column in range(columns):
            lowest[row, column] = lowest[row, column] if lowest[row, column] < np.inf else np.nan
    return lowest


def highest_near(image: np.ndarray, down: int, across: int) -> np.ndarray:
    return -lowest_near(-image, down, across)


def widened(is_set: np.ndarray, reach: int) -> np.ndarray:
    """Which cells have a set one within so many rows and columns."""
    return lowest_near((~is_set).astype(np.float32), reach, reach) == 0


def median(values: np.ndarray) -> float:
    """Of those that are not NaN; NaN if none is. For a few values it is ten times as quick as NumPy's."""
    ordered = np.sort(values, axis=None)
    count = ordered.searchsorted(np.inf)
    return float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else np.nan


@inlined
def _lower_to(lowest: np.ndarray, values: np.ndarray) -> None:
    for at in range(len(lowest)):
        lowest[at] = values[at] if values[at] < lowest[at] else lowest[at]
