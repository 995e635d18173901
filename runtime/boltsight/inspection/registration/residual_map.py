"""A scan's coarse heights over its reference's: how it leans and is sprung. All is in cells."""

import math
from typing import Any, NamedTuple

import numpy as np

from boltsight.cached import cached
from boltsight.frame import Vector
from boltsight.geometry import blocks
from boltsight.geometry.matrices import dot, invert
from boltsight.inspection.certainty import LIKELY, MINOR_SHARE, ROBUST_ROUNDS
from boltsight.inspection.registration.filters import median, median_of_floats
from boltsight.inspection.registration.moved_parts import shift_of
from boltsight.inspection.registration.reference_map import (
    ALONG,
    BLOCK,
    CELL_MM,
    MIXED,
    NO_SLOPE,
    SAME_CELLS,
    UNIT_DETAIL,
    slopes_of,
)
from boltsight.jit import inlined, kernel

#: So many rows nearly always hold a shape that tells one place from the next.
SHAPE_ROWS = 3 * BLOCK
#: In mm. Two scans of one surface differ by less in nearly every cell that holds no edge.
SAME_HEIGHT_MM = 2.2
#: In mm. Surfaces that lie farther apart are different ones: by more than sampling, a washer or a soft spring makes.
APART_MM = 2 * CELL_MM
#: Shapes that correlate less are different ones.
LEAST_CORRELATION = 0.35


class Agreement(NamedTuple):
    """Sums of products of a scan's and a reference's mixed derivatives, in units of `UNIT_DETAIL`."""

    both: np.ndarray
    scan: np.ndarray
    stored: np.ndarray


class ResidualPlane(NamedTuple):
    #: Its height at x = y = 0, and its slopes.
    rise: float = 0.0
    across: float = 0.0
    along: float = 0.0

    def at(self, x: np.ndarray | float, y: np.ndarray | float) -> Any:
        return self.rise + self.across * x + self.along * y


class ResidualMap:
    """Both height maps are (rows, columns), and NaN where there is nothing.

    `slopes` are all those of the stored one, and `steady` those to track by.
    """

    def __init__(self, heights: np.ndarray, stored: np.ndarray, slopes: np.ndarray, steady: np.ndarray) -> None:
        self.heights, self.stored = heights, stored
        self._slopes = slopes_of(heights), slopes
        along, mixed = (_by_lane(self._slopes[0], steady, kind) for kind in (ALONG, MIXED))
        # An edge across the travel counts for a corner in each block that it crosses.
        self._by_lane = along / BLOCK + mixed
        levels = _levels(np.sort(_blocks(heights, stored)))
        #: The scan's height over the reference, but for the springs.
        self.plane = _robust_plane(levels)
        self._springs = _springs(levels, self.plane, mixed)

    @cached
    def height_range(self) -> tuple[float, float]:
        low, high = (float(each.reduce(self.stored, None, initial=np.nan)) for each in (np.fmin, np.fmax))
        return (0.0, 0.0) if math.isnan(low) else (low, high)

    def level(self, x: float, y: float) -> float:
        """The scan's height over the reference there."""
        rows, columns = self._springs.shape
        spring = float(self._springs[min(max(int(y // BLOCK), 0), rows - 1), min(max(int(x // BLOCK), 0), columns - 1)])
        return float(self.plane.at(x, y)) + spring

    def move_of(self, x: float, y: float, radius: float) -> Vector | None:
        """From a head's place to where its part has taken it, in x, y and z. None where it has stayed, or is gone."""
        column, row, reach = int(x), int(y), math.ceil(radius) + SAME_CELLS // 2
        down, right = shift_of(*self._slopes, row, column, reach)
        if not (down or right):
            return None
        rows, columns = np.mgrid[row - reach : row + reach + 1, column - reach : column + reach + 1]
        rises = _at(self.heights, rows + down, columns + right) - _at(self.stored, rows, columns)
        rises = rises[np.isfinite(rises)]
        return (right, down, median(rises)) if len(rises) else None

    def springs_at(self, places: np.ndarray) -> np.ndarray:
        columns, rows = np.clip(places[:, :2] // BLOCK, 0, np.array(self._springs.shape[::-1]) - 1).astype(int).T
        return np.asarray(self._springs[rows, columns])

    @cached
    def mismatch(self) -> np.ndarray:
        """For each row, the log-likelihood ratio that the shapes just before it, or after it, are of another place.

        It is never under 0, since an equal unit would match as well.
        """
        return _mismatch(self._by_lane)

    @cached
    def is_at_another_height(self) -> np.ndarray:
        """For each row, whether most of it, and of both its neighbours, lies farther off than springs explain."""
        ys, xs = np.ogrid[: len(self.heights), : self.heights.shape[1]]
        springs = self._springs[ys // BLOCK, xs // BLOCK]
        gaps = abs(self.heights - self.stored - self.plane.at(xs, ys) - springs)
        is_off = np.pad(2 * (gaps > APART_MM / CELL_MM).sum(axis=1) > np.isfinite(gaps).sum(axis=1), 1)
        return np.asarray(is_off[:-2] & is_off[1:-1] & is_off[2:])


@kernel
def _by_lane(own: np.ndarray, theirs: np.ndarray, kind: int) -> np.ndarray:
    """(3, rows, lanes): the sums of an `Agreement` for one kind of slope, over each block's columns."""
    rows, _, columns = own.shape
    sums = np.empty((3, rows, -(-columns // BLOCK)))
    products = np.zeros((3, sums.shape[2] * BLOCK), np.int32)
    for row in range(rows):
        for c in range(columns):
            is_in_both = min(own[row, kind, c], theirs[row, kind, c]) != NO_SLOPE
            p, q = own[row, kind, c] * is_in_both, theirs[row, kind, c] * is_in_both
            products[0, c], products[1, c], products[2, c] = p * q, p * p, q * q
        for term in range(3):
            for lane in range(sums.shape[2]):
                total = 0
                for c in range(BLOCK):
                    total += products[term, lane * BLOCK + c]
                sums[term, row, lane] = total / UNIT_DETAIL
    return sums


@kernel
def _mismatch(by_lane: np.ndarray) -> np.ndarray:
    _, rows, lane_count = by_lane.shape
    before, after = np.zeros(rows + 1), np.zeros(rows + 1)
    sums = np.zeros((3, rows + 1))
    for lane in range(lane_count):
        for term in range(3):
            for row in range(rows):
                sums[term, row + 1] = sums[term, row] + by_lane[term, row, lane]
        for row in range(rows):
            before[row] += _lane_mismatch(sums, max(row - SHAPE_ROWS, 0), row)
            after[row] += _lane_mismatch(sums, row, min(row + SHAPE_ROWS, rows))
    for row in range(rows):
        before[row] = max(0.0, before[row], after[row])
    return before[:rows]


@inlined
def _lane_mismatch(sums: np.ndarray, first: int, end: int) -> float:
    """From the running sums of an `Agreement`. It is bounded, as one part may have moved in any lane of blocks."""
    both, scan, stored = sums[0, end] - sums[0, first], sums[1, end] - sums[1, first], sums[2, end] - sums[2, first]
    return float(min(min(scan, stored) - both / LEAST_CORRELATION, LIKELY))


def _at(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(image[rows.clip(0, len(image) - 1), columns.clip(0, image.shape[1] - 1)])


@kernel
def _blocks(heights: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """(rows, columns, cells) of whole blocks: the differences of two maps, or NaN."""
    rows, columns = heights.shape
    shape = -(-rows // BLOCK), -(-columns // BLOCK), BLOCK**2
    differences = blocks.filled(shape[0] * shape[1] * shape[2], np.nan).reshape(shape)
    for row in range(rows):
        for first in range(0, columns, BLOCK):
            line = differences[row // BLOCK, first // BLOCK, row % BLOCK * BLOCK :]
            for c in range(min(BLOCK, columns - first)):
                line[c] = heights[row, first + c] - stored[row, first + c]
    return differences


@kernel
def _levels(ordered: np.ndarray) -> np.ndarray:
    """The median of each sorted block. NaN unless most of the block lies there."""
    levels = np.empty(ordered.shape[:2], np.float32)
    for row, column in np.ndindex(levels.shape):
        block = ordered[row, column]
        count = 0
        for difference in block:
            count += np.isfinite(difference)
        is_level = block[3 * count // 4] - block[count // 4] < 2 * SAME_HEIGHT_MM / CELL_MM
        levels[row, column] = block[count // 2] if is_level and count >= MINOR_SHARE * BLOCK**2 else np.nan
    return levels


@kernel
def _robust_plane(levels: np.ndarray) -> ResidualPlane:
    """The plane that most levels lie near. A prior of one cell in a block holds its slopes where blocks are few."""
    middle = median_of_floats(levels.copy().ravel())
    if np.isnan(middle):
        return ResidualPlane(0.0, 0.0, 0.0)
    plane = ResidualPlane(middle, 0.0, 0.0)
    for _ in range(ROBUST_ROUNDS):
        matrix, pull = np.zeros((3, 3)), np.zeros(3)
        matrix[1, 1] = matrix[2, 2] = BLOCK**2
        for row, column in np.ndindex(levels.shape):
            level = levels[row, column]
            if np.isnan(level):
                continue
            terms = 1.0, (column + 0.5) * BLOCK, (row + 0.5) * BLOCK
            weight = 1 / (1 + _over(plane, levels, row, column) ** 2)
            for a in range(3):
                pull[a] += weight * terms[a] * level
                for b in range(3):
                    matrix[a, b] += weight * terms[a] * terms[b]
        invert(matrix)
        plane = ResidualPlane(dot(matrix[0], pull), dot(matrix[1], pull), dot(matrix[2], pull))
    return plane


@inlined
def _over(plane: ResidualPlane, levels: np.ndarray, row: int, column: int) -> float:
    """How far a block's level lies over a plane."""
    return levels[row, column] - plane.rise - BLOCK * (plane.across * (column + 0.5) + plane.along * (row + 0.5))


@kernel
def _springs(levels: np.ndarray, plane: ResidualPlane, by_lane: np.ndarray) -> np.ndarray:
    """By block: how far it rides over the plane, or 0. It may ride far only if its own shape shows there."""
    springs = np.zeros(levels.shape)
    for row, lane in np.ndindex(levels.shape):
        both = scan = stored = 0.0
        for r in range(row * BLOCK, min((row + 1) * BLOCK, by_lane.shape[1])):
            both += by_lane[0, r, lane]
            scan += by_lane[1, r, lane]
            stored += by_lane[2, r, lane]
        is_itself = both - LEAST_CORRELATION * min(scan, stored) > 0.5
        spring = _over(plane, levels, row, lane)
        if abs(spring) < (np.inf if is_itself else APART_MM / CELL_MM):
            springs[row, lane] = spring
    return springs
