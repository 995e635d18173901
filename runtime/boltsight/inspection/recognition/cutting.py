"""Cuts one scanner's profiles into vehicles, as they come. Places along the travel are in steps of `STEP_MM`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from boltsight.inspection.recognition.outlines import PLAIN_SHARE, STEP_MM, Atlas, TypeOutline, detail_in, travel_slopes
from boltsight.inspection.recognition.search import OUTSIDE, RARE_EVENT, advance, first_states
from boltsight.inspection.registration.reference_map import CELL_MM, LONGEST_SHADOW_MM, SAME_CELLS
from boltsight.inspection.registration.tracking.beam_search import FASTEST

# Two paths that leave a vehicle within so many steps of each other, 180 mm, agree on its end.
_SAME_END = 20
# Less than a metre is no vehicle, but a coupling or a gangway.
_SHORTEST = round(1000 / STEP_MM)
# At a coupling, less than this share of what a vehicle shows is in view.
_COUPLING_SHARE = 0.35
# A coupling takes at least so many steps, 300 mm. A shorter gap lies between a vehicle's own parts.
_SHORTEST_COUPLING = 33
# A smaller share of the scanner's line is rain or strays.
_SHOWN_SHARE = 0.03
# No vehicle takes so many steps, 120 m, unless it is shunted to and fro. It bounds the memory.
_LONGEST = round(120_000 / STEP_MM)
# A step's slopes depend on so many steps to each side, as shadows are filled and edges are blurred.
_CONTEXT = int(LONGEST_SHADOW_MM / CELL_MM) + SAME_CELLS
# A vehicle has passed once so many steps have come after it, which show its coupling. A halt does not count.
_LAG = _SAME_END + _SHORTEST_COUPLING
# So many steps before and after what a vehicle shows may still be its own, and lie in shadow.
_MARGIN = math.ceil(LONGEST_SHADOW_MM / STEP_MM)


@dataclass(frozen=True, eq=False)
class ShapeFit:
    """How a segment's shapes fit the known types."""

    #: The likeliest first, and then those that fit nearly as well.
    outlines: Sequence[TypeOutline]
    #: Whether it has gone from one end to the other.
    is_whole: bool
    #: Against the nominal one, without its halts.
    speed: float


@dataclass(frozen=True, eq=False)
class Segment:
    """The steps of one vehicle. Where no coupling parts it from the next one, the two may overlap."""

    steps: range
    #: None for a vehicle of no known type.
    fit: ShapeFit | None = None


@dataclass(frozen=True, eq=False)
class _Step:
    states: np.ndarray
    is_plain: bool
    #: The share of the scanner's line that shows more than the background. NaN where its profiles were lost.
    filled: float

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
        self._steps = list[_Step]()
        #: All steps before this one are in a segment that was given out, or in none.
        self.settled = 0
        # Where the last segment that was given out ends, which may be beyond that.
        self._given = 0
        # The step at which the best path left a vehicle.
        self._passed = 0
        # How many steps have counted since.
        self._lag = 0
        plain_ends = [rows for each in atlas.outlines for rows in each.plain_ends]
        self._enough_lag = max(_LAG, _reach(max(plain_ends, default=0)))

    @property
    def is_within_a_vehicle(self) -> bool:
        """Whether one of a known type is over the scanner, and is not about to leave it."""
        best = self._states[0]
        if best["row"] == OUTSIDE:
            return False
        rows = self._outline_of(best).rows
        return bool((rows.stop - best["row"] if best["heading"] > 0 else best["row"] - rows.start) > _LAG)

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
            if self._lag >= self._enough_lag and self._has_shown_its_end():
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
        self._states = advance(self._states, self._end, scan, entries.start, self.atlas.pages, self._places)
        self._steps.append(step := _Step(self._states, is_plain, filled))
        passed = int(self._states[0]["passed"])
        has_passed_one = passed > self.settled + _SAME_END
        if not has_passed_one or passed > self._passed + _SAME_END:
            self._lag = 0
        self._passed = passed
        may_stand = step.is_plain and not step.is_empty
        if has_passed_one and not may_stand:
            self._lag += 1

    def _has_shown_its_end(self) -> bool:
        """Whether it is clear by now what else belongs to the vehicle that the best path has left."""
        if self._lag % _SAME_END:  # it need not be asked at each step
            return False
        after = range(self._passed, self._end)
        if self._couplings(after):
            return True
        entered = self._best_path()["entered"][self._passed - 1 - self.settled]
        return not self._may_be_part_of(after, range(entered, self._passed))

    def _may_be_part_of(self, steps: range, vehicle: range) -> bool:
        """What is half as long as a vehicle is another one."""
        return self._moving_span(steps) < len(vehicle) / 2

    def _settle_passed(self) -> list[Segment]:
        """The vehicles that the best path has left, with whatever came before them."""
        segments = self._segments_of(self._best_path(), self._passed)
        # The other paths stay in the lattice, but go no farther.
        self._states = self._states.copy()
        self._states["score"][abs(self._states["passed"] - self._passed) > _SAME_END] = -np.inf
        self._forget(self._passed)
        return segments

    def _settle_all(self) -> list[Segment]:
        segments = self._segments_of(self._best_path(), self._end) if self._steps else []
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

    def _best_path(self) -> np.ndarray:
        """Its states, from the first step that is not settled."""
        path, state = np.empty(len(self._steps), self._states.dtype), 0
        for at in reversed(range(len(path))):
            path[at] = self._steps[at].states[state]
            state = path["before"][at]
        return path

    def _segments_of(self, path: np.ndarray, end: int) -> list[Segment]:
        """Those that the path has left by the step `end`, and the unknown ones before that."""
        inside = np.flatnonzero(np.diff(path["row"] != OUTSIDE, prepend=False, append=False)).reshape(-1, 2)
        stretches = [range(start, stop) for start, stop in (inside + self.settled).tolist()]
        fitted = [each for each in stretches if self._is_a_vehicle(each, path)]
        segments, earliest = list[Segment](), self.settled
        for own, following in pairwise([*fitted, range(self._end, self._end)]):
            if own.stop <= end:
                states = path[own.start - self.settled : own.stop - self.settled]
                steps = self._with_what_adjoins(own, range(earliest, following.start), states[0])
                segments += [*self._unknown(range(earliest, steps.start)), Segment(steps, self._fit(own, states))]
                earliest, self._given = own.stop, steps.stop
        return [*segments, *self._unknown(range(earliest, end))]

    def _is_a_vehicle(self, steps: range, path: np.ndarray) -> bool:
        """Whether a path that lies in an outline for some steps has left it by its far end, or has come a long way."""
        if steps.stop == self._end:
            return self._moving_span(steps) > self._shortest
        return len(steps) > _SAME_END and bool(path["passed"][steps.stop - self.settled] == steps.stop)

    def _with_what_adjoins(self, own: range, free: range, first: np.void) -> range:
        """A type that only resembles a vehicle ends where the vehicle may not. So it reaches to its couplings.

        Of another vehicle that no gap parts from it, it takes only as much as its type's plain ends do.
        """
        before, after = range(free.start, own.start), range(own.stop, free.stop)
        before = range(max([before.start, *self._partings(before)]), own.start)
        after = range(own.stop, min([after.stop, *self._partings(after)]))
        start = before.start if self._may_be_part_of(before, own) else own.start
        stop = after.stop if self._may_be_part_of(after, own) else own.stop
        shown = self._without_empty_ends(range(start, stop))
        plain_before, plain_after = self._outline_of(first).plain_ends[:: first["heading"]]
        earlier = _plain_run(self._within(range(self.settled, own.start))[::-1][: _reach(plain_before)])
        later = _plain_run(self._within(range(own.stop, own.stop + _reach(plain_after))))
        return range(min(shown.start, own.start - earlier), max(shown.stop, own.stop + later))

    def _fit(self, own: range, states: np.ndarray) -> ShapeFit:
        """Its rivals are the outlines of the paths that have kept up with it until near its end."""
        best, steps = self._outline_of(states[0]), self._within(own)
        rivals = steps[-_SAME_END].states
        is_near = rivals["score"] > states["score"][-_SAME_END] - RARE_EVENT
        rivals = rivals[is_near & (rivals["row"] != OUTSIDE) & (rivals["entered"] < own.start + len(own) / 2)]
        outlines = [self.atlas.outlines[at] for at in dict.fromkeys(self.atlas.pages.outlines[rivals["row"]].tolist())]
        rows_gone = abs(np.diff(states["row"]))[[not each.is_plain for each in steps[1:]]]
        speed = float(np.clip(rows_gone.sum() / max(1, len(rows_gone)), 1 / FASTEST, FASTEST))
        is_whole = bool(np.ptp(states["row"]) > len(best.rows) - _SAME_END)
        return ShapeFit(list(dict.fromkeys([best, *outlines])), is_whole, speed)

    def _outline_of(self, state: np.void) -> TypeOutline:
        return self.atlas.outlines[self.atlas.pages.outlines[state["row"]]]

    def _within(self, steps: range) -> list[_Step]:
        return self._steps[steps.start - self.settled : max(steps.start, steps.stop) - self.settled]

    def _gaps(self, steps: range) -> list[tuple[int, int]]:
        """The length and the emptiest step of each stretch in which little is in view, against the steps about it."""
        about = range(max(self.settled, steps.start - _SHORTEST), steps.stop + _SHORTEST)
        filled = np.array([0.0 if each.is_empty else each.filled for each in self._within(about)])
        fullest, filled = np.nanmax(filled, initial=0), filled[steps.start - about.start :][: len(steps)]
        is_narrow, gaps = filled <= _COUPLING_SHARE * fullest, []
        for start, stop in np.flatnonzero(np.diff(is_narrow, prepend=False, append=False)).reshape(-1, 2).tolist():
            emptiest = start + np.flatnonzero(filled[start:stop] == filled[start:stop].min())
            gaps.append((stop - start, steps.start + int(emptiest[len(emptiest) // 2])))
        return gaps

    def _couplings(self, steps: range) -> list[int]:
        return [step for length, step in self._gaps(steps) if length >= _SHORTEST_COUPLING]

    def _partings(self, steps: range) -> list[int]:
        """Beside the end of an outline, a shorter gap may be a coupling too, if it is longer than a shadow."""
        longest = sorted(self._gaps(steps))[-1:]
        return self._couplings(steps) or [step for length, step in longest if length >= _MARGIN]

    def _unknown(self, steps: range) -> Iterator[Segment]:
        """The vehicles among some steps that fit no type."""
        steps = range(max(steps.start, self._given), steps.stop)
        for start, stop in pairwise([steps.start, *self._couplings(steps), steps.stop]):
            if self._moving_span(range(start, stop)) > self._shortest:
                yield Segment(self._without_empty_ends(range(start, stop)))

    def _moving_span(self, steps: range) -> int:
        """From the first that shows a shape to the last. A few are only an edge, or the jolt of a halt."""
        moving = np.flatnonzero([not (each.is_empty or each.is_plain) for each in self._within(steps)])
        return int(moving[-1] - moving[0]) if len(moving) > _SAME_END else 0

    def _without_empty_ends(self, steps: range) -> range:
        shown = np.flatnonzero([not each.is_empty for each in self._within(steps)]).tolist()
        return steps[max(0, shown[0] - _MARGIN) : shown[-1] + 1 + _MARGIN] if shown else steps


def warm_up() -> None:
    """So that no live profile waits for a compiler."""
    ys, atlas = np.arange(2 * _CONTEXT) * STEP_MM, Atlas.empty(0.0)
    Cutter(atlas).add(np.column_stack([ys, ys, ys]), np.ones(len(ys), bool))


def _reach(plain_rows: int) -> int:
    """The most steps that a type's plain end can take."""
    return _MARGIN + math.ceil(plain_rows * FASTEST)


def _plain_run(steps: Sequence[_Step]) -> int:
    """How many of these steps, which lead away from an outline, are still its vehicle's."""
    return next((at for at, step in enumerate(steps) if at >= _MARGIN and not step.is_plain), len(steps))
