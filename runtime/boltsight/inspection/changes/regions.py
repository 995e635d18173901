"""From cells at an unexplained step to the whole of what has risen or sunk there. Heights are in mm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from boltsight import geometry
from boltsight.inspection.certainty import MINOR_SHARE
from boltsight.inspection.changes.boxes import LEAST_CELLS, SLENDER
from boltsight.inspection.changes.steps import PARTING_MM, SAME_PART_MM, WINDOW_REACH, HeightRanges
from boltsight.inspection.registration.filters import median, median_of_floats, widened
from boltsight.inspection.registration.reference_map import BLOCK, CELL_MM
from boltsight.inspection.registration.residual_map import APART_MM, SAME_HEIGHT_MM
from boltsight.jit import kernel

# In cells: those that touch, also by a corner, lie no farther apart.
_TOUCHING = 1.5


class Steps(NamedTuple):
    """(N, 2) cells on the upper side of steps that a scan has and a sound pass has not, or the other way round."""

    differing: np.ndarray
    #: Those of them that neither a movement nor another sound pass explains.
    unexplained: np.ndarray
    are_in_scan: bool


@dataclass(frozen=True, eq=False)
class Region:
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
    is_flush: bool = False

    def only(self, indices: np.ndarray) -> Self:
        return replace(
            self,
            cells=self.cells[indices],
            now=self.now[indices],
            before=self.before[indices],
            rises=self.rises[indices],
        )


def groups_of(cells: np.ndarray, reach: float = _TOUCHING) -> Iterator[np.ndarray]:
    """The indices of each cluster of (N, 2) cells that is large enough to be a change."""
    if len(cells) < LEAST_CELLS:
        return
    labels = geometry.euclidean_clusters(np.column_stack([cells, np.zeros(len(cells))]), reach)
    for label in np.flatnonzero(np.bincount(labels) >= LEAST_CELLS):
        yield np.flatnonzero(labels == label)


def region_at(
    step: np.ndarray, steps: Steps, scan: HeightRanges, sound: HeightRanges, all_sound: Sequence[HeightRanges]
) -> Region | None:
    """`step` is (N, 2) unexplained cells that touch. The side that is not level with its surroundings has changed."""
    shape = scan.heights.shape
    about, surroundings, upper_level = _surroundings(step, scan, sound)
    is_at_upper_level = abs(surroundings - upper_level) < SAME_HEIGHT_MM
    # Nearly all about a pit is level with its rim, as where a flush cover is gone. About a large sheet's edge, half is.
    if np.count_nonzero(~is_at_upper_level) < MINOR_SHARE * len(surroundings):
        region = _region(_cells_about(step, shape), upper_level, scan, sound, is_added=not steps.are_in_scan)
        if not _could_be_seen_into(region):
            return None
        steps_reach = WINDOW_REACH
    else:
        # Nothing grows where another part has only hidden the step, or laid it bare.
        level = median(surroundings[~is_at_upper_level])
        region = _region(step, level, scan, sound, is_added=steps.are_in_scan)
        steps_reach = 1  # the ranges of heights take a cell off its rim
    differing, unexplained = _count_near(region.cells, steps, steps_reach, shape)
    # As if it were square. A small one is all rim.
    rim = min(len(region.cells), 4 * WINDOW_REACH * len(region.cells) ** 0.5)
    # Where most of its steps are explained, it is a part that has moved and bent. With hardly a new step on its rim, it
    # is a slope that lies out of place. A cover between two beams still has steps at its ends.
    if unexplained < max(LEAST_CELLS, differing / 2, MINOR_SHARE * rim):
        return None
    is_level = abs(surroundings - region.level) < SAME_HEIGHT_MM
    if _varies(region, about[is_level], scan, all_sound):
        return None
    return replace(region, is_flush=_is_flush(region.cells, scan.heights if region.is_added else sound.heights))


def _is_flush(cells: np.ndarray, outer: np.ndarray) -> bool:
    top, left = np.maximum(cells.min(axis=0) - WINDOW_REACH, 0)
    bottom, right = cells.max(axis=0) + WINDOW_REACH + 1
    outer = outer[top:bottom, left:right]
    is_inside = mask_of(cells - (top, left), outer.shape)
    return median(outer[is_inside]) < median(outer[widened(is_inside, WINDOW_REACH) & ~is_inside]) + SAME_HEIGHT_MM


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


def mask_of(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    is_set = np.zeros(shape, bool)
    is_set[tuple(cells.T)] = True
    return is_set


def _region(seeds: np.ndarray, level: float, scan: HeightRanges, sound: HeightRanges, *, is_added: bool) -> Region:
    limits = sound.highs if is_added else sound.lows
    cells, rises = _grown(seeds, scan.heights, limits, np.float32(level), np.float32(1 if is_added else -1))
    at = tuple(cells.T)
    before = np.where(np.isnan(sound.heights[at]), limits[at], sound.heights[at])
    return Region(cells, scan.heights[at] - level, before, rises, is_added, level)


def _could_be_seen_into(pit: Region) -> bool:
    """Else the scanner has looked in under a surface from the side, where a drop or glare hid that."""
    return bool(median(pit.rises) < SLENDER * CELL_MM * len(pit.cells) ** 0.5)


@kernel
def _surroundings(step: np.ndarray, scan: HeightRanges, sound: HeightRanges) -> tuple[np.ndarray, np.ndarray, float]:
    """The (N, 2) cells about a step's box that both show, on the part that the step is on.

    Also how far the scan lies over the sound pass in each of those, and on the step.
    """
    rows, columns = scan.heights.shape
    top, left, bottom, right = rows, columns, 0, 0
    on_step, under_step = np.empty(len(step), np.float32), np.empty(len(step), np.float32)
    for at in range(len(step)):
        i, j = step[at, 0], step[at, 1]
        top, left, bottom, right = min(top, i), min(left, j), max(bottom, i + 1), max(right, j + 1)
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
    is_near = np.zeros((shape[0] + 2 * reach, shape[1] + 2 * reach), np.bool_)
    for at in range(len(cells)):
        for i in range(cells[at, 0], cells[at, 0] + 2 * reach + 1):
            for j in range(cells[at, 1], cells[at, 1] + 2 * reach + 1):
                is_near[i, j] = True
    differing = unexplained = 0
    for at in range(len(steps.differing)):
        differing += is_near[steps.differing[at, 0] + reach, steps.differing[at, 1] + reach]
    for at in range(len(steps.unexplained)):
        unexplained += is_near[steps.unexplained[at, 0] + reach, steps.unexplained[at, 1] + reach]
    return differing, unexplained


def _cells_about(step: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    offsets = WINDOW_REACH * np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])
    return np.asarray(np.clip((step[:, None] + offsets).reshape(-1, 2), 0, np.subtract(shape, 1)))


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
