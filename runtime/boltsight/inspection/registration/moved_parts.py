"""Where a head has gone with a part that moves by itself, such as a lever or a coupler. Lengths are in cells.

Both maps are (rows, 3, columns) slopes of one size, as in a residual map.
"""

import numpy as np

from boltsight.inspection.registration.reference_map import (
    ACROSS,
    ALONG,
    CLOSE_CORRELATION,
    FULL_SLOPE,
    MOST_SWING,
    NO_SLOPE,
    SURE_CORRELATION,
)
from boltsight.jit import kernel


@kernel
def shift_of(scan: np.ndarray, stored: np.ndarray, row: int, column: int, radius: int) -> tuple[int, int]:
    """By how many rows and columns the scan shows the stored shapes about a cell elsewhere.

    It is (0, 0) where they are in their place, where they are nowhere, and where a like neighbour could pass for them.
    """
    in_place = _correlation(scan, stored, row, column, radius, 0, 0)
    if in_place > CLOSE_CORRELATION:  # a head's own fit reaches the rest of the way
        return 0, 0
    best, down, right = max(SURE_CORRELATION, in_place / CLOSE_CORRELATION), 0, 0
    for i in range(-MOST_SWING, MOST_SWING + 1):
        for j in range(-MOST_SWING, MOST_SWING + 1):
            correlation = _correlation(scan, stored, row, column, radius, i, j)
            if correlation > best:
                best, down, right = correlation, i, j
    return (0, 0) if _has_a_nearer_twin(stored, row, column, radius, down, right) else (down, right)


@kernel
def _has_a_nearer_twin(stored: np.ndarray, row: int, column: int, radius: int, down: int, right: int) -> bool:
    """Whether like shapes are stored less than twice as far from the shifted place as these are."""
    reach = 2 * np.hypot(down, right)
    for i in range(down - int(reach), down + int(reach) + 1):
        for j in range(right - int(reach), right + int(reach) + 1):
            is_other = np.hypot(i, j) > radius and np.hypot(i - down, j - right) < reach
            if is_other and _correlation(stored, stored, row, column, radius, i, j) > SURE_CORRELATION:
                return True
    return False


@kernel
def _correlation(
    scan: np.ndarray, stored: np.ndarray, row: int, column: int, radius: int, down: int, right: int
) -> float:
    """Of the stored slopes in a square, and the scan's at a shift. Tiny shapes, or unequal heights, get less."""
    rows, _, columns = stored.shape
    both = squares = 0
    for i in range(max(row - radius, 0, -down), min(row + radius + 1, rows, rows - down)):
        for kind in (ACROSS, ALONG):
            for j in range(max(column - radius, 0, -right), min(column + radius + 1, columns, columns - right)):
                own, theirs = int(scan[i + down, kind, j + right]), int(stored[i, kind, j])
                if theirs != NO_SLOPE:
                    own = 0 if own == NO_SLOPE else own
                    both += own * theirs
                    squares += own * own + theirs * theirs
    return 2 * both / (squares + 2 * FULL_SLOPE**2)
