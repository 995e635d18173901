"""Cuts one scanner's profiles into vehicles, as they come. Places along the travel are in steps of `STEP_MM`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from boltsight.inspection.recognition.outlines import (
    PLAIN_SHARE,
    SLOWEST,
    STEP_MM,
    Atlas,
    TypeOutline,
    detail_in,
    travel_slopes,
)
from boltsight.inspection.recognition.search import OUTSIDE, advance, agreements, first_states

# A step's slopes depend on so many steps to each side, as shadows are filled.
_CONTEXT = 22
# A vehicle has passed once so many steps, 450 mm, have come after it. A halt does not count.
_LAG = 50
# Two paths that leave a vehicle within so many steps of each other agree on its end.
_SAME_END = 20
#: A type whose path lies no farther behind than this may be the true one.
RIVAL_SCORE = 20.0
# A fit is judged over each so many rows, 270 mm: about one unit.
_UNIT_ROWS = 30
# So much detail is taken to fit in each unit, so that a plain one cannot fail.
_CREDITED_DETAIL = 4.0
# Less than a metre is no vehicle, but a coupling or a gangway.
_SHORTEST = round(1000 / STEP_MM)
# At a coupling, less than this share of what a vehicle shows is in view.
_COUPLING_SHARE = 0.35
# A coupling takes at least so many steps, 300 mm. A shorter gap lies between a vehicle's own parts.
_SHORTEST_COUPLING = 33
# A smaller share of the scanner's line is rain or strays.
_SHOWN_SHARE = 0.03
# So many steps before and after its outline are a vehicle's, 70 mm. The tracking needs some room about a head.
_MARGIN = 8
# No vehicle takes so many steps, 120 m, unless it is shunted to and fro. It bounds the memory.
_LONGEST = round(120_000 / STEP_MM)


@dataclass(frozen=True, eq=False)
class TypeFit:
    """A way in which a segment may be a vehicle of a known type."""

    outline: TypeOutline
    #: Against the likeliest type's.
    score: float
    #: The correlation of the slopes in the unit that fits worst.
    worst: float
    #: Whether it has gone from one end to the other.
    is_whole: bool


@dataclass(frozen=True, eq=False)
class Segment:
    """The steps of one vehicle."""

    #: With the plain ends of its type, which may overlap the next vehicle's.
    steps: range
    #: The likeliest first. There is none for a vehicle of no known type.
    fits: Sequence[TypeFit] = ()


@dataclass(frozen=True, eq=False)
class _Step:
    states: np.ndarray
    #: That of its best state.
    score: float
    slopes: np.ndarray
    is_plain: bool
    #: The share of the scanner's line that shows more than the background. NaN where its profiles were lost.
    filled: float

    @property
    def is_lost(self) -> bool:
        return math.isnan(self.filled)

    @property
    def is_empty(self) -> bool:
        return self.filled < _SHOWN_SHARE


class Cutter:
    """It gives the same segments however the profiles are cut into frames."""

    def __init__(self, atlas: Atlas) -> None:
        self.atlas = atlas
        self._places = np.full(2 * len(atlas.pages.slopes) + 2, -1, np.int32)
        self._shortest = min([_SHORTEST, *(len(each.rows) // 2 for each in atlas.outlines)])
        # The entries of an atlas row that the scanner has shown.
        self._entries = range(0)
        # The points of the step that is not complete, and which of them are no background.
        self._points = np.empty((0, 3))
        self._is_shown = np.empty(0, bool)
        # Of the complete steps from `_first_row` on.
        self._heights = np.empty((0, atlas.columns), np.float32)
        self._filled = np.empty(0)
        self._first_row = 0
        self._states = first_states()
        self._score = 0.0
        self._steps = list[_Step]()
        #: All steps before this one are in a segment that was given out, or in none.
        self.settled = 0
        # The step at which the best path left a vehicle.
        self._passed = 0
        # How many steps have counted since.
        self._lag = 0
        plain_ends = [rows for each in atlas.outlines for rows in each.plain_ends]
        self._enough_lag = max(_LAG, _reach(max(plain_ends, default=0)))

    @property
    def is_within_a_vehicle(self) -> bool:
        """Whether one of a known type is over the scanner, with more than its last unit still to come."""
        best = self._states[0]
        if best["row"] == OUTSIDE:
            return False
        rows = self._outline_of(best).rows
        return bool(
            (rows.stop - best["row"] if best["heading"] > 0 else best["row"] - rows.start) > _UNIT_ROWS + _CONTEXT
        )

    def add(self, points: np.ndarray, is_shown: np.ndarray) -> list[Segment]:
        """A sample of some profiles: (N, 3) points in mm, and which of them are no background.

        Their y is the travel, which never falls. Their z is NaN where nothing returns.
        """
        points = np.concatenate([self._points, points])
        is_shown = np.concatenate([self._is_shown, is_shown])
        first = self._first_row + len(self._heights)
        steps = (points[:, 1] / STEP_MM).astype(np.int64) - first
        rows = int(steps[-1])
        with np.errstate(invalid="ignore"):
            filled = np.bincount(steps, is_shown) / np.bincount(steps)
        self._filled = np.concatenate([self._filled, filled[:rows]])
        seen = (points - (0, first * STEP_MM, 0))[np.isfinite(points[:, 2])].astype(np.float32)
        self._heights = np.concatenate([self._heights, self.atlas.heights(seen, rows)])
        complete = np.searchsorted(steps, rows)
        self._points, self._is_shown = points[complete:], is_shown[complete:]
        return self._search(len(self._heights) - _CONTEXT)

    def finish(self) -> list[Segment]:
        """No more profiles come."""
        return self._search(len(self._heights)) + self._settle_all()

    @property
    def _end(self) -> int:
        return self.settled + len(self._steps)

    def _search(self, end_row: int) -> list[Segment]:
        segments, first_row = list[Segment](), self._end - self._first_row
        if end_row <= first_row:
            return segments
        slopes = travel_slopes(self._heights)
        is_plain = detail_in(slopes) < PLAIN_SHARE * self.atlas.pages.usual_detail
        is_seen = np.isfinite(self._heights)
        starts, stops = 2 * is_seen.argmax(axis=1), 2 * (self.atlas.columns - is_seen[:, ::-1].argmax(axis=1))
        shows_any = np.asarray(is_seen.any(axis=1))
        for row in range(first_row, end_row):
            if shows_any[row]:
                self._widen(int(starts[row]), int(stops[row]))
            self._step(slopes[row], bool(is_plain[row]), float(self._filled[row]))
            if self._lag >= self._enough_lag:
                segments += self._settle_passed()
            elif len(self._steps) >= _LONGEST:
                segments += self._settle_all()
            elif self._end % _LAG == 0:
                segments += self._settle_unknown()
        done = max(0, end_row - _CONTEXT)
        self._heights, self._filled = self._heights[done:], self._filled[done:]
        self._first_row += done
        return segments

    def _widen(self, start: int, stop: int) -> None:
        """A reference may be from several scanners. What this one cannot see does not count against a type."""
        known = self._entries or range(start, stop)
        self._entries = range(min(start, known.start), max(stop, known.stop))

    def _step(self, slopes: np.ndarray, is_plain: bool, filled: float) -> None:
        entries = range(0) if math.isnan(filled) else self._entries
        scan = slopes[entries.start : entries.stop]
        self._states, gain = advance(self._states, self._end, scan, entries.start, self.atlas.pages, self._places)
        self._score += gain
        self._steps.append(step := _Step(self._states, self._score, slopes, is_plain, filled))
        passed = int(self._states[0]["passed"])
        has_passed_one = passed > self.settled + _SAME_END
        if not has_passed_one or passed > self._passed + _SAME_END:
            self._lag = 0
        self._passed = passed
        may_stand = step.is_plain and not step.is_empty
        if has_passed_one and not may_stand:
            self._lag += 1

    def _settle_passed(self) -> list[Segment]:
        """The vehicles that the best path has left, with whatever came before them."""
        segments = self._segments_of(self._path_to(self._end - 1, 0), self._passed)
        # The other paths stay in the lattice, but go no farther.
        self._states = self._states.copy()
        self._states["score"][self._states["passed"] < self._passed - _SAME_END] = -np.inf
        self._forget(self._passed)
        return segments

    def _settle_all(self) -> list[Segment]:
        segments = self._segments_of(self._path_to(self._end - 1, 0), self._end) if self._steps else []
        self._forget(self._end)
        self._states = first_states()
        return segments

    def _settle_unknown(self) -> list[Segment]:
        """Up to the last coupling that no path may still take for a part of a vehicle."""
        states = self._states[self._states["score"] > -np.inf]
        has_passed_one = states["passed"] > self.settled + _SAME_END
        if has_passed_one.any():
            return []
        end = int(states["entered"][states["row"] != OUTSIDE].min(initial=self._end))
        couplings = [each for each in self._couplings(range(self.settled, end)) if each < end - _LAG]
        if not couplings:
            return []
        segments = list(self._unknown(range(self.settled, couplings[-1])))
        self._forget(couplings[-1])
        return segments

    def _forget(self, end: int) -> None:
        del self._steps[: end - self.settled]
        self.settled, self._lag = end, 0

    def _path_to(self, step: int, state: int, first: int = 0) -> np.ndarray:
        """The states from the step `first` on, or from the first that is not settled."""
        steps = self._steps[max(0, first - self.settled) : step + 1 - self.settled]
        path = np.empty(len(steps), self._states.dtype)
        for at in reversed(range(len(steps))):
            path[at] = steps[at].states[state]
            state = path["before"][at]
        return path

    def _segments_of(self, path: np.ndarray, end: int) -> list[Segment]:
        segments, last = list[Segment](), self.settled
        inside = np.flatnonzero(np.diff(path["row"] != OUTSIDE, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in (inside + self.settled).tolist():
            is_abandoned = stop < self._end and path["passed"][stop - self.settled] != stop
            if stop <= end and stop - start > _SAME_END and not is_abandoned:
                own = path[start - self.settled : stop - self.settled]
                segments += self._unknown(range(last, start))
                segments.append(Segment(self._with_plain_ends(own, start), self._fits(own, start)))
                last = stop
        return [*segments, *self._unknown(range(last, end))]

    def _with_plain_ends(self, path: np.ndarray, start: int) -> range:
        """They stop short of anything with a shape, which would be a neighbour's."""
        before, after = self._outline_of(path[0]).plain_ends[:: path["heading"][0]]
        first, end = start - self.settled, start - self.settled + len(path)
        earlier = _plain_run(self._steps[:first][::-1][: _reach(before)])
        return range(start - earlier, start + len(path) + _plain_run(self._steps[end : end + _reach(after)]))

    def _fits(self, best: np.ndarray, start: int) -> list[TypeFit]:
        """That of the best path, and those of the paths that come to the end of another outline about when it ends."""
        pages, end = self.atlas.pages, start + len(best)
        fits = [self._fit(best, start, 0.0)]
        score = self._steps[end - 1 - self.settled].score + float(best["score"][-1])
        rivals = dict[TypeOutline, tuple[float, int, int]]()
        for step in range(max(end - _SAME_END, self.settled), min(end + _SAME_END, self._end)):
            own = self._steps[step - self.settled]
            states = own.states
            outlines = pages.outlines[states["row"]]
            last_rows = np.where(states["heading"] > 0, pages.starts[outlines + 1] - 1, pages.starts[outlines])
            is_alike = (abs(states["entered"] - start) < _SHORTEST) & (states["heading"] == best["heading"][-1])
            for at in np.flatnonzero((states["row"] != OUTSIDE) & (states["row"] == last_rows) & is_alike).tolist():
                outline, found = (
                    self._outline_of(states[at]),
                    (own.score + float(states["score"][at]) - score, step, at),
                )
                if outline is not fits[0].outline and found[0] > -RIVAL_SCORE:
                    rivals[outline] = max(found, rivals.get(outline, found))
        for behind, step, at in sorted(rivals.values(), reverse=True):
            path = self._path_to(step, at, int(self._steps[step - self.settled].states["entered"][at]))
            fits.append(self._fit(path, step + 1 - len(path), min(behind, 0.0)))
        return [each for each in fits if each.is_whole or not fits[0].is_whole]

    def _fit(self, path: np.ndarray, start: int, score: float) -> TypeFit:
        outline = self._outline_of(path[0])
        steps = self._steps[start - self.settled :][: len(path)]
        slopes = np.array([each.slopes for each in steps])
        by_step = agreements(path, slopes, self._entries.start, self._entries.stop, self.atlas.pages)
        rows = path["row"] - outline.rows.start
        counts = np.diff(rows, prepend=-1).astype(bool) & ~np.array([each.is_lost for each in steps])
        agreement, detail = (
            np.convolve(np.bincount(rows[counts], values[counts], len(outline.rows)), np.ones(_UNIT_ROWS))
            for values in by_step.T
        )
        worst = float(((agreement + _CREDITED_DETAIL) / (detail + _CREDITED_DETAIL)).min())
        return TypeFit(outline, score, worst, is_whole=bool(np.ptp(rows) > len(outline.rows) - _SAME_END))

    def _outline_of(self, state: np.void) -> TypeOutline:
        return self.atlas.outlines[self.atlas.pages.outlines[state["row"]]]

    def _couplings(self, steps: range) -> list[int]:
        """The emptiest step of each stretch in which little is in view."""
        own = self._steps[steps.start - self.settled : steps.stop - self.settled]
        filled = np.array([0.0 if each.is_empty else each.filled for each in own])
        is_narrow = filled <= _COUPLING_SHARE * np.nanmax(filled, initial=0)
        runs = np.flatnonzero(np.diff(is_narrow, prepend=False, append=False)).reshape(-1, 2).tolist()
        runs = [[start, stop] for start, stop in runs if stop - start >= _SHORTEST_COUPLING]
        emptiest = (start + np.flatnonzero(filled[start:stop] == filled[start:stop].min()) for start, stop in runs)
        return [steps.start + int(each[len(each) // 2]) for each in emptiest]

    def _unknown(self, steps: range) -> Iterator[Segment]:
        """The vehicles among some steps that fit no type."""
        for start, stop in pairwise([steps.start, *self._couplings(steps), steps.stop]):
            own = self._steps[start - self.settled : stop - self.settled]
            shown = np.flatnonzero([not each.is_empty for each in own])
            moving = np.flatnonzero([not (each.is_empty or each.is_plain) for each in own])
            if len(moving) > _SAME_END and moving[-1] - moving[0] >= self._shortest:
                first, last = start + int(shown[0]), start + int(shown[-1])
                yield Segment(range(max(start, first - _MARGIN), min(stop, last + 1 + _MARGIN)))


def warm_up() -> None:
    """So that no live profile waits for a compiler."""
    ys, atlas = np.arange(2 * _CONTEXT) * STEP_MM, Atlas.empty(0.0)
    Cutter(atlas).add(np.column_stack([ys, ys, ys]), np.ones(len(ys), bool))
    agreements(first_states()[:0], np.empty((0, 2), np.int8), 0, 0, atlas.pages)


def _reach(plain_rows: int) -> int:
    """The most steps that a type's plain end can take."""
    return _MARGIN + math.ceil(plain_rows / SLOWEST)


def _plain_run(steps: Sequence[_Step]) -> int:
    """How many of these steps, which lead away from an outline, are still its vehicle's."""
    return next((at for at, step in enumerate(steps) if at >= _MARGIN and not step.is_plain), len(steps))
