"""From cells at an unexplained step to the whole of what has risen or sunk there. Heights are in mm."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from boltsight.inspection.certainty import MINOR_SHARE
from boltsight.inspection.changes.boxes import LEAST_CELLS, SLENDER
from boltsight.inspection.changes.steps import PARTING_MM, SAME_PART_MM, WINDOW_REACH, HeightRanges
from boltsight.inspection.registration.filters import median, median_of_floats
from boltsight.inspection.registration.reference_map import BLOCK, CELL_MM
from boltsight.inspection.registration.residual_map import APART_MM, SAME_HEIGHT_MM
from boltsight.jit import inlined, kernel


class Steps(NamedTuple):
    """(N, 2) cells on the upper side of steps that a scan has and a sound pass has not, or the other way round."""

    differing: np.ndarray
    #: Those of them that neither a movement nor another sound pass explains.
    unexplained: np.ndarray
    are_in_scan: bool


class Region(NamedTuple):
    """Cells in which a scan lies higher than a sound pass, or lower."""

    #: (N, 2) rows and columns.
    cells: np.ndarray
    #: For each cell, the two heights.
    now: np.ndarray
    before: np.ndarray
    #: For each cell: how far the scan lies beyond all that the sound pass has near it.
    rises: np.ndarray
    is_added: bool
    #: How far the scan's ground lies over the sound pass's. `now` has been lowered by it.
    level: float
    #: Whether its outer surface is no higher than what lies about it: a pit that has opened or closed.
    is_flush: bool

    def only(self, indices: np.ndarray) -> Self:
        cells, now, before, rises = (each[indices] for each in (self.cells, self.now, self.before, self.rises))
        return self._replace(cells=cells, now=now, before=before, rises=rises)


def groups_of(cells: np.ndarray) -> list[np.ndarray]:
    """Of (N, 2) int64 cells, each set that touch, also by a corner, and that are enough to be a change."""
    if len(cells) < LEAST_CELLS:
        return []
    grouped, starts = _grouped(np.ascontiguousarray(cells))
    return [grouped[start:end] for start, end in pairwise(starts.tolist())]


def region_at(
    step: np.ndarray, steps: Steps, scan: HeightRanges, sound: HeightRanges, all_sound: Sequence[HeightRanges]
) -> Region | None:
    """`step` is (N, 2) unexplained cells that touch."""
    region, ground, has_changed = _changed_side(step, steps, scan, sound)
    return region if has_changed and not (len(all_sound) > 1 and _varies(region, ground, scan, all_sound)) else None


def _varies(region: Region, ground: np.ndarray, scan: HeightRanges, all_sound: Sequence[HeightRanges]) -> bool:
    """Whether the sound passes differ among themselves there, once each is levelled on the ground about the region."""
    rows, columns = region.cells.T
    # Its own cells, and those a window before and after them.
    rows = np.clip(rows + 2 * WINDOW_REACH * np.array([[0], [-1], [1]]), 0, len(scan.heights) - 1)
    at = tuple(ground.T)
    lifts = [median(scan.heights[at] - sound.heights[at]) - region.level for sound in all_sound]
    heights = np.array([sound.heights[rows, columns] + lift for sound, lift in zip(all_sound, lifts, strict=True)])
    return _may_tilt(region, heights[:, 0]) or _is_restless(heights[:, 1:])


def _may_tilt(region: Region, heights: np.ndarray) -> bool:
    """Whether (passes, N) heights differ by half as much as the scan does from the nearest of them.

    A pass that has another part in front says nothing, and two passes give no range.
    """
    is_shown = heights < np.maximum(region.now, region.before) + SAME_HEIGHT_MM
    gaps = [
        abs(median((region.now - own)[shown]))
        for own, shown in zip(heights, is_shown, strict=True)
        if 2 * np.count_nonzero(shown) > len(shown)
    ]
    return bool(len(gaps) > 2 and min(gaps) < 2 * np.ptp(gaps))


def _is_restless(heights: np.ndarray) -> bool:
    """Whether the passes along the first axis differ nearly everywhere, as along the vanes of a disc."""
    ranges = np.fmax.reduce(heights) - np.fmin.reduce(heights)
    return bool(np.count_nonzero(ranges <= APART_MM) < MINOR_SHARE * np.count_nonzero(np.isfinite(ranges)))


@kernel
def _grouped(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells of the groups, one after the other; and where each group begins, and the last one ends."""
    top, left, bottom, right = _box_of(cells)
    is_left = np.zeros((bottom - top + 2, right - left + 2), np.bool_)
    for at in range(len(cells)):
        is_left[cells[at, 0] - top + 1, cells[at, 1] - left + 1] = True
    grouped, starts = np.empty_like(cells), np.zeros(len(cells) + 1, np.int64)
    groups = 0
    for at in range(len(cells)):
        first = end = starts[groups]
        row, column, reach = cells[at, 0], cells[at, 1], 0
        for taken in range(first, len(cells) + 1):
            for i in range(row - reach, row + reach + 1):
                for j in range(column - reach, column + reach + 1):
                    if is_left[i - top + 1, j - left + 1]:
                        is_left[i - top + 1, j - left + 1] = False
                        grouped[end, 0], grouped[end, 1] = i, j
                        end += 1
            if taken == end:
                break
            row, column, reach = grouped[taken, 0], grouped[taken, 1], 1
        if end - first >= LEAST_CELLS:
            groups += 1
            starts[groups] = end
    return grouped, starts[: groups + 1]


@inlined
def _box_of(cells: np.ndarray) -> tuple[int, int, int, int]:
    """The top and the left of one or more (N, 2) cells, and the first row and column beyond them."""
    top, left = bottom, right = cells[0, 0], cells[0, 1]
    for at in range(len(cells)):
        top, left = min(top, cells[at, 0]), min(left, cells[at, 1])
        bottom, right = max(bottom, cells[at, 0]), max(right, cells[at, 1])
    return top, left, bottom + 1, right + 1


@kernel
def _changed_side(
    step: np.ndarray, steps: Steps, scan: HeightRanges, sound: HeightRanges
) -> tuple[Region, np.ndarray, bool]:
    """The side of a step that is not level with its surroundings, the ground about it, and whether it has changed."""
    about, surroundings, upper_level = _surroundings(step, scan, sound)
    others = np.empty(len(surroundings) + 1, np.float32)
    count = 0
    for difference in surroundings:
        others[count] = difference
        count += not abs(difference - upper_level) < SAME_HEIGHT_MM
    # Nearly all about a pit is level with its rim, as where a flush cover is gone. About a large sheet's edge, half is.
    is_a_pit = count < MINOR_SHARE * len(surroundings)
    # Nothing grows where another part has only hidden the step, or laid it bare.
    level = upper_level if is_a_pit else median_of_floats(others[:count])
    seeds = _cells_about(step, scan.heights.shape) if is_a_pit else step
    region = _region(seeds, level, scan, sound, steps.are_in_scan != is_a_pit)
    # The ranges of heights take a cell off the rim of what is no pit.
    differing, unexplained = _count_near(region.cells, steps, WINDOW_REACH if is_a_pit else 1, scan.heights.shape)
    # As if it were square. A small one is all rim.
    rim = min(len(region.cells), 4 * WINDOW_REACH * len(region.cells) ** 0.5)
    # Where most of its steps are explained, it is a part that has moved and bent. With hardly a new step on its rim, it
    # is a slope that lies out of place. A cover between two beams still has steps at its ends.
    has_changed = unexplained >= max(LEAST_CELLS, differing / 2, MINOR_SHARE * rim)
    count = 0
    for at, difference in enumerate(surroundings):
        about[count, 0], about[count, 1] = about[at, 0], about[at, 1]
        count += abs(difference - level) < SAME_HEIGHT_MM
    return region, about[:count], has_changed and (not is_a_pit or _could_be_seen_into(region))


@kernel
def _region(seeds: np.ndarray, level: float, scan: HeightRanges, sound: HeightRanges, is_added: bool) -> Region:
    limits = sound.highs if is_added else sound.lows
    cells, rises = _grown(seeds, scan.heights, limits, np.float32(level), np.float32(1 if is_added else -1))
    now, before = np.empty_like(rises), np.empty_like(rises)
    for at in range(len(cells)):
        cell = cells[at, 0], cells[at, 1]
        now[at] = scan.heights[cell] - level
        before[at] = limits[cell] if np.isnan(sound.heights[cell]) else sound.heights[cell]
    is_flush = len(cells) > 0 and _is_flush(cells, scan.heights if is_added else sound.heights)
    return Region(cells, now, before, rises, is_added, level, is_flush)


@kernel
def _is_flush(cells: np.ndarray, outer: np.ndarray) -> bool:
    is_near = mask_near(cells, WINDOW_REACH, outer.shape)
    inside = np.empty(len(cells), np.float32)
    for at in range(len(cells)):
        inside[at] = outer[cells[at, 0], cells[at, 1]]
        is_near[cells[at, 0], cells[at, 1]] = False
    top, left, bottom, right = _box_of(cells)
    beside = np.empty((bottom - top + 2 * WINDOW_REACH) * (right - left + 2 * WINDOW_REACH) + 1, np.float32)
    count = 0
    for i in range(max(top - WINDOW_REACH, 0), min(bottom + WINDOW_REACH, len(outer))):
        for j in range(max(left - WINDOW_REACH, 0), min(right + WINDOW_REACH, outer.shape[1])):
            beside[count] = outer[i, j]
            count += is_near[i, j]
    return median_of_floats(inside) < median_of_floats(beside[:count]) + SAME_HEIGHT_MM


@kernel
def _could_be_seen_into(pit: Region) -> bool:
    """Else the scanner has looked in under a surface from the side, where a drop or glare hid that."""
    return bool(median_of_floats(pit.rises.copy()) < SLENDER * CELL_MM * len(pit.cells) ** 0.5)


@kernel
def _surroundings(step: np.ndarray, scan: HeightRanges, sound: HeightRanges) -> tuple[np.ndarray, np.ndarray, float]:
    """The (N, 2) cells about a step's box that both show, on the part that the step is on.

    Also how far the scan lies over the sound pass in each of those, and on the step.
    """
    rows, columns = scan.heights.shape
    top, left, bottom, right = _box_of(step)
    on_step, under_step = np.empty(len(step), np.float32), np.empty(len(step), np.float32)
    for at in range(len(step)):
        i, j = step[at, 0], step[at, 1]
        on_step[at] = scan.heights[i, j] - sound.heights[i, j]
        under_step[at] = np.fmin(scan.lows[i, j], sound.lows[i, j])
    under = median_of_floats(under_step)

    most = (bottom - top + 2 * BLOCK) * (right - left + 2 * BLOCK)
    cells, differences = np.empty((most, 2), np.int64), np.empty(most, np.float32)
    count = 0
    for i in range(max(top - BLOCK, 0), min(bottom + BLOCK, rows)):
        for j in range(max(left - BLOCK, 0), min(right + BLOCK, columns)):
            cells[count, 0], cells[count, 1] = i, j
            differences[count] = scan.heights[i, j] - sound.heights[i, j]
            is_in_the_box = (top <= i) & (i < bottom) & (left <= j) & (j < right)
            is_on_the_part = abs(min(scan.heights[i, j], sound.heights[i, j]) - under) < SAME_PART_MM
            count += is_on_the_part & np.isfinite(differences[count]) & (not is_in_the_box)
    return cells[:count], differences[:count], median_of_floats(on_step)


@kernel
def _count_near(cells: np.ndarray, steps: Steps, reach: int, shape: tuple[int, int]) -> tuple[int, int]:
    """How many of the differing and of the unexplained steps lie within reach of (N, 2) cells."""
    is_near = mask_near(cells, reach, shape)
    differing = unexplained = 0
    for at in range(len(steps.differing)):
        differing += is_near[steps.differing[at, 0], steps.differing[at, 1]]
    for at in range(len(steps.unexplained)):
        unexplained += is_near[steps.unexplained[at, 0], steps.unexplained[at, 1]]
    return differing, unexplained


@kernel
def mask_near(cells: np.ndarray, reach: int, shape: tuple[int, int]) -> np.ndarray:
    is_near = np.zeros(shape, np.bool_)
    for at in range(len(cells)):
        for i in range(max(cells[at, 0] - reach, 0), min(cells[at, 0] + reach + 1, shape[0])):
            for j in range(max(cells[at, 1] - reach, 0), min(cells[at, 1] + reach + 1, shape[1])):
                is_near[i, j] = True
    return is_near


@kernel
def _cells_about(step: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """For each cell, those at the four sides of its window."""
    about = np.empty((4 * len(step), 2), np.int64)
    for at in range(len(step)):
        for side, (down, across) in enumerate(((0, 1), (0, -1), (1, 0), (-1, 0))):
            about[4 * at + side, 0] = min(max(step[at, 0] + WINDOW_REACH * down, 0), shape[0] - 1)
            about[4 * at + side, 1] = min(max(step[at, 1] + WINDOW_REACH * across, 0), shape[1] - 1)
    return about


@kernel
def _grown(
    seeds: np.ndarray, heights: np.ndarray, limits: np.ndarray, level: np.float32, sign: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 2) cells that lie beyond their limit and hang together with a seed, and by how much they do."""
    rows, columns = heights.shape
    is_taken = np.zeros((rows, columns), np.bool_)
    cells = np.empty((rows * columns, 2), np.int64)
    rises = np.empty(rows * columns, np.float32)
    count = 0
    for at in range(len(seeds) + rows * columns):
        if at >= len(seeds) + count:
            break
        is_seed = at < len(seeds)
        row, column = seeds[at] if is_seed else cells[at - len(seeds)]
        reach = 0 if is_seed else 1
        for i in range(max(0, row - reach), min(rows, row + reach + 1)):
            for j in range(max(0, column - reach), min(columns, column + reach + 1)):
                rise = sign * (heights[i, j] - level - limits[i, j])
                # The outer surface is the scan's for what was added, and the sound pass's for what was removed.
                slope = heights[i, j] - heights[row, column] if sign > 0 else limits[i, j] - limits[row, column]
                if rise > SAME_HEIGHT_MM and abs(slope) < PARTING_MM and not is_taken[i, j]:
                    is_taken[i, j] = True
                    cells[count, 0] = i
                    cells[count, 1] = j
                    rises[count] = rise
                    count += 1
    return cells[:count].copy(), rises[:count].copy()
