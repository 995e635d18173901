"""A window of a pass's rows, and the search for all the places where it fits. Lengths are in cells."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boltsight.cached import cached
from boltsight.inspection.certainty import MINOR_SHARE
from boltsight.inspection.registration.reference_map import (
    ALONG,
    CELL_MM,
    NO_SLOPE,
    SAME_CELLS,
    SURE_CORRELATION,
    ReferenceMap,
    detail_of,
    slopes_of,
    steady_slopes,
)
from boltsight.inspection.registration.rows import Rows
from boltsight.inspection.registration.tracking.beam_search import SETTLING_ROWS, STEP, Speeds, Traced, mirrored, trace
from boltsight.inspection.registration.tracking.gains import gains_anywhere
from boltsight.jit import kernel
from boltsight.threads import parallel_map

#: In columns: a pass may lie 65 mm to the side of where it is declared.
MOST_ASIDE = 22
#: Two small heads' worth. With less detail, a window can neither find nor lose its place.
LEAST_DETAIL = 4.0

# So many of a window's rows are searched for, so that one of them lies beside any halt or change.
_SEARCHED_ROWS = 3
# For one row. It bounds the time on a train of equal units.
_MOST_PLACES = 5000


class Anchor(NamedTuple):
    """One of a window's rows, at a place in a reference map."""

    window_row: int
    reference_map: ReferenceMap
    row: int
    shift: int
    heading: int


class _Reaches(NamedTuple):
    """A window's slopes from one of its rows on: backward, as a reversing vehicle would show them, and forward."""

    backward: np.ndarray
    forward: np.ndarray
    window_row: int


class Window:
    """Its points' x is the column of a reference map that they are declared to lie in. Those far aside are not read."""

    def __init__(self, rows: Rows, map_columns: int, is_last: bool) -> None:
        self.rows = rows
        #: Whether no rows follow it for now.
        self.is_last = is_last
        xs = rows.sample()[:, 0]
        ends = (float(xs.min()), float(xs.max())) if len(xs) else (0.0, 0.0)
        low, high = (min(max(x, -2 * MOST_ASIDE), map_columns + 2 * MOST_ASIDE) for x in ends)
        #: The declared x of its first column.
        self.first_column = int(low) - 1
        points = max(1, rows.count)
        area = max(1, int(np.count_nonzero(np.diff(rows.starts)))) * (high - low + 1)
        places = rows.as_they_come(-self.first_column)
        self.heights = rows.heights(places, (area / points) ** 0.5, len(rows), int(high) + 3 - self.first_column)
        self.slopes = slopes_of(self.heights)
        self.detail = detail_of(self.slopes)
        #: In mm, between its points at the nominal speed.
        self.spacing = CELL_MM * (max(1, int(np.count_nonzero(np.isfinite(self.heights)))) / points) ** 0.5

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> int:
        return int(self.heights.shape[1])

    @cached
    def has_detail(self) -> bool:
        return bool(self.detail.sum() > LEAST_DETAIL)

    @cached
    def edge_height(self) -> float:
        """The mean height of the edges that place it sideways."""
        return _edge_height(self.heights)

    def anchors(self, maps: Sequence[ReferenceMap]) -> list[Anchor]:
        """The places of its most detailed rows at which the rows about them fit too."""
        detail = detail_of(steady_slopes(self.heights)) if maps[0].is_vehicle else self.detail
        parts = np.array_split(np.arange(len(self)), _SEARCHED_ROWS)
        richest = [int(part[detail[part].argmax()]) for part in parts if len(part)]
        searched = [index for index in richest if detail[index] >= MINOR_SHARE * detail.max()]
        found = parallel_map(lambda index: self._tried(index, maps), searched)
        return [each for some in found for each in some]

    def ends(self, maps: Sequence[ReferenceMap]) -> Iterator[Anchor]:
        """Most passes begin at an end of their vehicle, where all that stands out may be parts that move."""
        for reference_map in maps if maps[0].is_vehicle else ():
            yield Anchor(0, reference_map, 1, self.first_column, 1)
            yield Anchor(0, reference_map, len(reference_map.heights) - 2, self.first_column, -1)

    def through(self, anchor: Anchor, reach: int, allowed: Speeds, pace: float = 1.0) -> Traced:
        """The path through an anchor, for so many rows before and after it."""
        index, reference_map, row, shift, heading = anchor
        return _through(self._about(index, reach), reference_map.slopes, row, shift, pace * heading, allowed)

    def _about(self, index: int, reach: int) -> _Reaches:
        return _Reaches(self._reversed[len(self) - 1 - index :][:reach], self.slopes[index:][:reach], index)

    @cached
    def _reversed(self) -> np.ndarray:
        slopes = self.slopes[::-1].copy()
        slopes[:, ALONG:] *= np.where(slopes[:, ALONG:] == NO_SLOPE, 1, -1).astype(np.int8)
        return slopes

    def _tried(self, index: int, maps: Sequence[ReferenceMap]) -> list[Anchor]:
        """A place stays while it has that share of the best one's gain which the right place is sure to have."""
        anchors = self._row_matches(index, maps)
        for reach in (SETTLING_ROWS // 2, 2 * SETTLING_ROWS):  # a short trial spares most of them the longer one
            scores = np.empty(len(anchors))
            for reference_map in maps:
                own = [at for at, each in enumerate(anchors) if each.reference_map is reference_map]
                places = np.array([anchors[at][2:] for at in own], np.int64).reshape(-1, 3)
                scores[own] = _scores_through(self._about(index, reach), reference_map.slopes, places, Speeds())
            least = SURE_CORRELATION * max(scores.tolist(), default=0)
            anchors = [each for each, score in zip(anchors, scores, strict=True) if score > least]
        return anchors

    def _row_matches(self, index: int, maps: Sequence[ReferenceMap]) -> list[Anchor]:
        """Where one row fits best by itself, with either heading."""
        shifts = self.first_column + np.arange(-MOST_ASIDE, MOST_ASIDE + 1)
        found = list[tuple[float, ReferenceMap, int, int]]()
        for reference_map in maps:
            rows = np.flatnonzero(reference_map.detail > MINOR_SHARE * self.detail[index])
            gains = gains_anywhere(self.slopes, index, reference_map.slopes, rows, shifts)
            by_row = np.zeros(len(reference_map.heights) + SAME_CELLS)
            by_row[rows + SAME_CELLS // 2] = best = gains.max(axis=1)
            is_peak = np.all([best >= by_row[rows + step] for step in range(SAME_CELLS + 1)], axis=0)
            peaks = zip(best[is_peak], rows[is_peak], shifts[gains[is_peak].argmax(axis=1)], strict=True)
            found += [(gain, reference_map, int(row), int(shift)) for gain, row, shift in peaks]
        found = sorted(found, key=lambda each: -each[0])[:_MOST_PLACES]
        return [
            Anchor(index, reference_map, row, shift, heading)
            for gain, reference_map, row, shift in found
            if gain > SURE_CORRELATION * found[0][0]
            for heading in (1, -1)
        ]


@kernel
def _through(reaches: _Reaches, stored: np.ndarray, row: int, shift: int, speed: float, allowed: Speeds) -> Traced:
    earlier = trace(reaches.backward, stored, row, shift, 0, -speed, mirrored(allowed))
    later = trace(reaches.forward, stored, row, shift, 0, speed, allowed)
    before = len(earlier.steps) - 1
    steps = np.empty(before + len(later.steps), STEP)
    for r in range(before):
        steps[r] = earlier.steps[before - r]
        steps[r].speed *= -1
    for r in range(len(later.steps)):
        steps[before + r] = later.steps[r]
    return Traced(steps, earlier.score + later.score, reaches.window_row + later.settled)


@kernel
def _scores_through(reaches: _Reaches, stored: np.ndarray, places: np.ndarray, allowed: Speeds) -> np.ndarray:
    """For each of (N, 3) places: a row, a shift and a heading."""
    scores = np.empty(len(places))
    for at, (row, shift, heading) in enumerate(places):
        scores[at] = _through(reaches, stored, row, shift, float(heading), allowed).score
    return scores


@kernel
def _edge_height(heights: np.ndarray) -> float:
    total, count = 0.0, 0
    for row in heights:
        for c in range(len(row) - 2):
            if abs(row[c] - row[c + 2]) > 1:
                total, count = total + max(row[c], row[c + 2]), count + 1
    return total / max(count, 1)
