"""From cells at an unexplained step to the whole of what has risen or sunk there. Heights are in mm."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from boltsight import geometry
from boltsight.inspection.changes.boxes import LEAST_CELLS
from boltsight.inspection.changes.steps import WINDOW_REACH, HeightRanges, widened
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.inspection.registration.residual_map import SAME_HEIGHT_MM
from boltsight.jit import kernel

# In cells: the level of a step's surroundings is taken this far about it, so that a stone is a small part of them.
_SURROUNDINGS = 14
# Surfaces that lie farther apart in height may be of different parts, each at its own level.
_SAME_PART_MM = 25.0
# From one cell of a thing to the next, its surface rises by less than this: a slope of 70°.
_STEEPEST_MM = 8.0
# In cells: those that touch, also by a corner, lie no farther apart.
_TOUCHING = 1.5
# Where a smaller share of a region's steps is unexplained, it is a part that has moved and bent a little.
_LEAST_UNEXPLAINED = 0.5
# So much of a region's rim must be unexplained. Else it is a slope that lies out of place, or a part on its springs.
# It is not more, as a cover between two beams has steps only at its ends.
_LEAST_RIM_SHARE = 0.25
# In cells: a step shows this far from its edge.
_RIM_WIDTH = WINDOW_REACH - 1
# Of the surroundings of a pit, more than this share is level with its rim. Of a large sheet's edge, only half is.
_AROUND_A_PIT = 0.75
# In its widths: a scanner whose camera stands 14° from its laser sees no deeper into a pit.
_DEEPEST_PIT = 4.0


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


def region_at(step: np.ndarray, steps: Steps, scan: HeightRanges, sound: HeightRanges) -> Region | None:
    """`step` is (N, 2) unexplained cells that touch. The side that is not level with its surroundings has changed."""
    shape = scan.heights.shape
    surroundings = _surroundings(step, scan, sound)
    upper_level = _median(scan.heights[tuple(step.T)] - sound.heights[tuple(step.T)])
    is_at_upper_level = abs(surroundings - upper_level) < SAME_HEIGHT_MM
    if is_at_upper_level.sum() > _AROUND_A_PIT * len(surroundings):  # as where a flush cover is gone
        region = _region(_cells_about(step, shape), upper_level, scan, sound, is_added=not steps.are_in_scan)
        if not _could_be_seen_into(region):
            return None
        steps_reach = WINDOW_REACH
    else:
        # Nothing grows where another part has only hidden the step, or laid it bare.
        region = _region(step, _median(surroundings[~is_at_upper_level]), scan, sound, is_added=steps.are_in_scan)
        steps_reach = 1  # the ranges of heights take a cell off its rim
    is_at_its_steps = widened(mask_of(region.cells, shape), steps_reach)
    differing = np.count_nonzero(is_at_its_steps[tuple(steps.differing.T)])
    unexplained = np.count_nonzero(is_at_its_steps[tuple(steps.unexplained.T)])
    # As if it were square. A small one is all rim.
    rim = min(len(region.cells), 4 * _RIM_WIDTH * len(region.cells) ** 0.5)
    least = max(LEAST_CELLS, _LEAST_UNEXPLAINED * differing, _LEAST_RIM_SHARE * rim)
    return region if unexplained >= least else None


def mask_of(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    is_set = np.zeros(shape, bool)
    is_set[tuple(cells.T)] = True
    return is_set


def _region(seeds: np.ndarray, level: float, scan: HeightRanges, sound: HeightRanges, *, is_added: bool) -> Region:
    limits = sound.highs if is_added else sound.lows
    cells, rises = _grown(seeds, scan.heights, limits, np.float32(level), np.float32(1 if is_added else -1))
    at = tuple(cells.T)
    before = np.where(np.isnan(sound.heights[at]), limits[at], sound.heights[at])
    return Region(cells, scan.heights[at] - level, before, rises, is_added)


def _could_be_seen_into(pit: Region) -> bool:
    """Else the scanner has looked in under a surface from the side, where a drop or glare hid that."""
    return bool(_median(pit.rises) < _DEEPEST_PIT * CELL_MM * len(pit.cells) ** 0.5)


def _median(values: np.ndarray) -> float:
    """Of those that are numbers. NaN if none is."""
    numbers = values[np.isfinite(values)]
    return float(np.median(numbers)) if len(numbers) else np.nan


def _surroundings(step: np.ndarray, scan: HeightRanges, sound: HeightRanges) -> np.ndarray:
    """How far the scan lies over the sound pass in each cell about a step's box, on the part that the step is on."""
    low, high = step.min(axis=0), step.max(axis=0) + 1
    differences = scan.heights - sound.heights
    differences[low[0] : high[0], low[1] : high[1]] = np.nan
    low, high = np.maximum(low - _SURROUNDINGS, 0), high + _SURROUNDINGS
    about = np.s_[low[0] : high[0], low[1] : high[1]]
    under = _median(np.fmin(scan.lows[tuple(step.T)], sound.lows[tuple(step.T)]))
    is_on_the_part = abs(np.fmin(scan.heights[about], sound.heights[about]) - under) < _SAME_PART_MM
    return np.asarray(differences[about][is_on_the_part & np.isfinite(differences[about])])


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
                if rise > SAME_HEIGHT_MM and abs(slope) < _STEEPEST_MM and not is_taken[i, j]:
                    is_taken[i, j] = True
                    cells[count, 0] = i
                    cells[count, 1] = j
                    rises[count] = rise
                    count += 1
    return cells[:count].copy(), rises[:count].copy()
