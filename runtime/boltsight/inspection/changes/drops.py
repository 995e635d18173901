"""Things that have come toward the scanner where the sound passes show that nothing is sprung. Heights are in mm.

A high step may divide two parts, so its height says nothing until several passes have all agreed on it.
"""

from collections.abc import Sequence

import numpy as np

from boltsight.inspection.certainty import LEAST_WITNESSES
from boltsight.inspection.changes.steps import PARTING_MM, WINDOW_REACH, HeightRanges
from boltsight.inspection.registration.filters import highest_near, lowest_near, widened
from boltsight.inspection.registration.residual_map import SAME_HEIGHT_MM


def dropped_cells(now: HeightRanges, sound: Sequence[HeightRanges]) -> np.ndarray:
    """(N, 2) rows and columns: the upper side of high steps that are alike in all sound passes, and are now higher."""
    none = np.empty((0, 2), np.int64)
    # A part that rides by a centimetre lies level with the first pass in so many more once in a thousand references.
    if len(sound) - 1 < LEAST_WITNESSES:
        return none
    first, *later = sound
    # Beside an edge, a cell's height depends on how the cell is cut.
    is_flat = np.logical_and.reduce([each.highs - each.lows < SAME_HEIGHT_MM for each in (now, *sound)])
    heights = np.where(is_flat, first.heights, np.float32(np.nan))
    is_foot = heights < _highest(heights) - PARTING_MM + SAME_HEIGHT_MM
    rides = now.heights - heights
    is_dropped = ~is_foot & (rides > _highest(np.where(is_foot, rides, np.float32(np.nan))) + 2 * SAME_HEIGHT_MM)
    for other in later:
        if not is_dropped.any():
            return none
        sound_rides = other.heights - heights
        is_dropped &= _highest(sound_rides) - _lowest(sound_rides) < SAME_HEIGHT_MM
    is_dropped[is_dropped] = [not _spans_the_width(rides, ride) for ride in rides[is_dropped]]
    # With the rim, which is not flat.
    return np.ascontiguousarray(np.argwhere(widened(is_dropped, WINDOW_REACH // 2)))


def _highest(image: np.ndarray) -> np.ndarray:
    return highest_near(image, WINDOW_REACH, WINDOW_REACH)


def _lowest(image: np.ndarray) -> np.ndarray:
    return lowest_near(image, WINDOW_REACH, WINDOW_REACH)


def _spans_the_width(rides: np.ndarray, ride: float) -> bool:
    """Then it is a bogie or an axle, which a load that no sound pass had may have moved."""
    is_with_it = (abs(rides - ride) < SAME_HEIGHT_MM).any(axis=0)
    return bool(2 * np.count_nonzero(is_with_it) > np.count_nonzero(np.isfinite(rides).any(axis=0)))
