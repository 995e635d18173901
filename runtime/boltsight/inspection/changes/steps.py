"""Steps in one height map that another does not show. Both have the same cells, and heights are in mm.

Whatever comes or goes makes or takes away a step. A part that rides higher or lower keeps its steps, and a part that
swings takes them with it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.lanes import Lanes
from boltsight.inspection.registration.filters import extremes_near, highest_near
from boltsight.inspection.registration.reference_map import MOST_SWING, SAME_CELLS
from boltsight.inspection.registration.residual_map import SAME_HEIGHT_MM
from boltsight.jit import inlined, kernel

#: In cells: a window reaches so far to each side of its middle. That is 27 mm across, about a head or a stone.
WINDOW_REACH = SAME_CELLS
#: How many cells a window has.
WINDOW_CELLS = (2 * WINDOW_REACH + 1) ** 2
#: Between two passes, a part may lie this much higher or lower: a bogie's springs and its axle's together.
MOST_RIDE_MM = 45.0
#: A part that moves clears what is behind it by this much, so a higher step may divide two parts.
PARTING_MM = 10.0
#: A step up to this height is a shape of one part, such as a head or a cover. It keeps its height when that swings.
SAME_PART_MM = 25.0

# So many of a window's cells may misfit, as under raindrops and glints. An edge that is out of place gives 9 or more.
_MOST_MISFITS = 6
# A window has changed where so many of its cells have. One row is not enough, as the tracking may be out by a cell.
_LEAST_CHANGED = 2 * _MOST_MISFITS + 1
# A cell lies beside a shadow where so many of the nine about it are empty. Fewer are only holes.
_SHADOW_CELLS = 3
# Up to this share of a map's cells, it is quicker to count the steps of each than to screen them first.
_FEW_ASKED_SHARE = 0.03
_SAME_MM = np.float32(SAME_HEIGHT_MM)
# Enough for a window's row.
_LANES = 16
_LANE_NUMBERS = np.arange(_LANES, dtype=np.int32)


class Play(NamedTuple):
    """How the parts of what is scanned can move against each other."""

    #: In cells, sideways.
    shift: int
    #: A step that is higher than this may divide two parts, so that its height says nothing.
    parting_step_mm: float


STILL = Play(0, np.inf)
MOVING = Play(MOST_SWING, PARTING_MM)


class HeightRanges(NamedTuple):
    """(rows, columns) float32 images, NaN where nothing was seen."""

    heights: np.ndarray
    #: The lowest and the highest of each cell and the eight about it, as two scans place an edge only to a cell.
    #: Beside a shadow the lowest is not known.
    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def of(cls, heights: np.ndarray) -> Self:
        heights = np.ascontiguousarray(heights, np.float32)
        return cls(heights, _lows_of(heights), highest_near(heights, 1, 1))


def new_steps(own: HeightRanges, other: HeightRanges, is_asked: np.ndarray, play: Play) -> np.ndarray:
    """(N, 2) rows and columns: those of the asked cells that stand over their window, and do not in the other map."""
    return _with_new_steps(own, other, is_asked, np.float32(play.parting_step_mm))


def unexplained(own: HeightRanges, cells: np.ndarray, others: Sequence[HeightRanges], play: Play) -> np.ndarray:
    """Those of (N, 2) cells whose window none of the other maps shows, in its place or moved."""
    # Most fit in their place in some map, which spares them the search.
    in_place = 0, np.float32(play.parting_step_mm)
    for most_shift, parting_mm in (in_place, (play.shift, np.float32(SAME_PART_MM))) if play.shift else (in_place,):
        for other in others:
            if len(cells):
                cells = _unexplained(own, cells, other, most_shift, parting_mm)
    return cells


@kernel
def _lows_of(heights: np.ndarray) -> np.ndarray:
    lows = extremes_near(heights, 1, 1, np.float32(1))
    rows, columns = heights.shape
    empty = np.zeros(columns + 2, np.int32)
    for row in range(rows):
        empty[:] = 0
        for near in range(max(0, row - 1), min(rows, row + 2)):
            for column in range(columns):
                empty[column + 1] += np.isnan(heights[near, column])
        for column in range(columns):
            is_beside = empty[column] + empty[column + 1] + empty[column + 2] >= _SHADOW_CELLS
            lows[row, column] = np.nan if is_beside else lows[row, column]
    return lows


@inlined
def _offsets(first: int, second: int, count: int) -> tuple[int, int]:
    """From which offset up to which the windows about two indices both lie in the image."""
    return -min(WINDOW_REACH, first, second), min(WINDOW_REACH + 1, count - first, count - second)


@kernel
def _with_new_steps(own: HeightRanges, other: HeightRanges, is_asked: np.ndarray, parting_mm: np.float32) -> np.ndarray:
    rows, columns = is_asked.shape
    asked = 0
    for each in is_asked.ravel():
        asked += each
    if asked > _FEW_ASKED_SHARE * is_asked.size:
        is_asked = _may_have_new_steps(own, other, is_asked)
    cells = np.empty((is_asked.size, 2), np.int64)
    count = 0
    for row in range(rows):
        for column in range(columns):
            if is_asked[row, column] and _count_new_steps(own, other, row, column, parting_mm) >= _LEAST_CHANGED:
                cells[count, 0] = row
                cells[count, 1] = column
                count += 1
    return cells[:count].copy()


@kernel
def _may_have_new_steps(own: HeightRanges, other: HeightRanges, is_asked: np.ndarray) -> np.ndarray:
    """Those of the asked cells that have risen by more than some cell of their window."""
    rows, columns = is_asked.shape
    rises = np.empty((rows, columns), np.float32)
    for row in range(rows):
        for c in range(columns):
            rises[row, c] = own.heights[row, c] - other.lows[row, c]
    least_rises = extremes_near(rises, WINDOW_REACH, WINDOW_REACH, np.float32(1))
    may_have = np.empty((rows, columns), np.bool_)
    for row in range(rows):
        for c in range(columns):
            has_risen = own.heights[row, c] - other.highs[row, c] > least_rises[row, c] + _SAME_MM
            may_have[row, c] = is_asked[row, c] & has_risen
    return may_have


@inlined
def _count_new_steps(own: HeightRanges, other: HeightRanges, row: int, column: int, parting_mm: np.float32) -> int:
    rows, columns = own.heights.shape
    first, end = _offsets(column, column, columns)
    count = 0
    for i in range(max(0, row - WINDOW_REACH), min(rows, row + WINDOW_REACH + 1)):
        depths = _under(own.heights[row, column], own.heights, i, column + first, end - first)
        deepest = _under(other.highs[row, column], other.lows, i, column + first, end - first)
        count += lanes.count_bits(~(depths <= _SAME_MM) & _are_too_shallow(deepest, depths, parting_mm))
    return count


@inlined
def _under(top: np.float32, image: np.ndarray, row: int, column: int, count: int) -> Lanes:
    """How far so many cells of a window's row lie under a height. The other lanes are NaN."""
    heights = blocks.load_up_to(image, row * image.shape[1] + column, count, _LANES)
    return lanes.where_less(lanes.load(_LANE_NUMBERS, 0, _LANES), count, heights * -1 + top, np.nan)


@inlined
def _are_too_shallow(other_depths: Lanes, depths: Lanes, parting_mm: np.float32) -> int:
    """For lanes or for one cell. Not where either is NaN, nor where the other map has another part in front."""
    reached = other_depths + _SAME_MM
    return (reached < depths) & (reached < parting_mm) & (other_depths * -1 < parting_mm)


@kernel
def _unexplained(
    own: HeightRanges, cells: np.ndarray, other: HeightRanges, most_shift: int, parting_mm: np.float32
) -> np.ndarray:
    lanes.keep_loops()
    left = np.empty_like(cells)
    count = 0
    # Neighbours move together, so the last shift that fitted is tried first.
    last = (0, 0)
    for at in range(len(cells)):
        cell = (cells[at, 0], cells[at, 1])
        left[count, 0], left[count, 1] = cell
        if most_shift == 0:
            count += not _fits(own, cell, other, cell, parting_mm)
            continue
        foot = _foot_of(own, cell)
        is_found = _has_moved(own, cell, foot, other, last, parting_mm)
        # Every second shift is enough, as a cell is held against a range of three.
        for along in range(-most_shift, most_shift + 1, 2):
            if is_found:
                break
            for across in range(-most_shift, most_shift + 1, 2):
                if not is_found and _has_moved(own, cell, foot, other, (along, across), parting_mm):
                    is_found = True
                    last = (along, across)
        count += not is_found
    return left[:count]


@inlined
def _foot_of(own: HeightRanges, cell: tuple[int, int]) -> tuple[int, int]:
    """The cell of a window that lies lowest, with all its neighbours."""
    rows, columns = own.heights.shape
    foot = cell
    for i in range(max(0, cell[0] - WINDOW_REACH), min(rows, cell[0] + WINDOW_REACH + 1)):
        for j in range(max(0, cell[1] - WINDOW_REACH), min(columns, cell[1] + WINDOW_REACH + 1)):
            if own.highs[i, j] < own.highs[foot]:
                foot = (i, j)
    return foot


@inlined
def _has_moved(
    own: HeightRanges,
    cell: tuple[int, int],
    foot: tuple[int, int],
    other: HeightRanges,
    shift: tuple[int, int],
    parting_mm: np.float32,
) -> bool:
    """Whether the other map has a cell's window at a shift, and the own map no longer has it there.

    A part cannot be in two places, so a bolt that is still where it was does not explain a stone beside it.
    """
    rows, columns = own.heights.shape
    source = (cell[0] + shift[0], cell[1] + shift[1])
    if not (0 <= source[0] < rows and 0 <= source[1] < columns):
        return False
    if not abs(own.highs[cell] - other.highs[source]) < MOST_RIDE_MM:
        return False
    # One look at the foot rules out a plain source, which most are.
    source_foot = (foot[0] + shift[0], foot[1] + shift[1])
    if 0 <= source_foot[0] < rows and 0 <= source_foot[1] < columns:
        deepest = other.highs[source] - other.lows[source_foot]
        if _are_too_shallow(deepest, own.highs[cell] - own.highs[foot], parting_mm):
            return False
    if not _fits(own, cell, other, source, parting_mm):
        return False
    # The two maps may lie a cell apart there.
    for aside in ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)):
        if not _has_left(own, cell, other, source, aside, parting_mm):
            return False
    return True


@inlined
def _misfits(
    depths: Lanes, other: HeightRanges, top: np.float32, first: tuple[int, int], count: int, parting_mm: np.float32
) -> int:
    """Which of so many cells in a row of the other map are not as far under `top` as they should be, or farther.

    What stands higher than the window's middle is left out, as it may be another part.
    """
    are_too_shallow = _are_too_shallow(_under(top, other.lows, first[0], first[1], count), depths, parting_mm)
    are_too_deep = _are_too_shallow(depths, _under(top, other.highs, first[0], first[1], count), parting_mm)
    return int((depths * -1 < _SAME_MM) & (are_too_shallow | are_too_deep))


@inlined
def _fits(
    own: HeightRanges, cell: tuple[int, int], other: HeightRanges, source: tuple[int, int], parting_mm: np.float32
) -> bool:
    """Whether the other map shows most of a cell's window about `source`, and in the same shape."""
    rows, columns = own.heights.shape
    other_top = other.highs[source]
    first_row, end_row = _offsets(cell[0], source[0], rows)
    first, end = _offsets(cell[1], source[1], columns)
    misfits = counted = shown = 0
    for i in range(first_row, end_row):
        depths = _under(own.highs[cell], own.heights, cell[0] + i, cell[1] + first, end - first)
        there = (source[0] + i, source[1] + first)
        are_counted = depths * -1 < _SAME_MM
        are_shown = _under(other_top, other.lows, there[0], there[1], end - first) * -1 < parting_mm
        counted += lanes.count_bits(are_counted)
        shown += lanes.count_bits(are_counted & are_shown)
        misfits += lanes.count_bits(_misfits(depths, other, other_top, there, end - first, parting_mm))
        if misfits > _MOST_MISFITS:
            return False
    return 2 * shown > counted


@inlined
def _has_left(
    own: HeightRanges,
    cell: tuple[int, int],
    other: HeightRanges,
    source: tuple[int, int],
    aside: tuple[int, int],
    parting_mm: np.float32,
) -> bool:
    """Whether the own map has a cell's window `aside` from `source` clearly less than the other has it at `source`."""
    rows, columns = own.heights.shape
    row, column = min(max(source[0] + aside[0], 0), rows - 1), min(max(source[1] + aside[1], 0), columns - 1)
    if np.isnan(own.highs[row, column]):
        return True
    first_row, end_row = _offsets(min(cell[0], source[0], row), max(cell[0], source[0], row), rows)
    first, end = _offsets(min(cell[1], source[1], column), max(cell[1], source[1], column), columns)
    more_misfits = 0
    for i in range(first_row, end_row):
        depths = _under(own.highs[cell], own.heights, cell[0] + i, cell[1] + first, end - first)
        are_known = _under(np.float32(0), other.lows, source[0] + i, source[1] + first, end - first) < np.inf
        now = _misfits(depths, own, own.highs[row, column], (row + i, column + first), end - first, parting_mm)
        before = _misfits(
            depths, other, other.highs[source], (source[0] + i, source[1] + first), end - first, parting_mm
        )
        more_misfits += lanes.count_bits(now & are_known) - lanes.count_bits(before & are_known)
    return more_misfits >= _LEAST_CHANGED
