"""One way in which a window can lie on a reference map: each row's place, and how sure it is. Lengths are in cells."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, pairwise
from typing import NamedTuple

import numpy as np

from boltsight.cached import cached
from boltsight.inspection.certainty import MINOR_SHARE, OUTLIER_SIGMAS
from boltsight.inspection.registration.filters import median, median_of_floats
from boltsight.inspection.registration.reference_map import (
    BLOCK,
    CELL_MM,
    SAME_CELLS,
    SURE_CORRELATION,
    ReferenceMap,
)
from boltsight.inspection.registration.registered_scan import SLIP_ODDS, RegisteredScan
from boltsight.inspection.registration.residual_map import LEAST_CORRELATION, SAME_HEIGHT_MM, SHAPE_ROWS
from boltsight.inspection.registration.rows import PLACE
from boltsight.inspection.registration.tracking.beam_search import (
    SETTLING_ROWS,
    STANDING,
    Speeds,
    Traced,
    cruising_at,
    trace,
)
from boltsight.inspection.registration.tracking.fitting import NEAR_SLIP_ODDS, NO_START, Start, cruises, fit_path
from boltsight.inspection.registration.tracking.refinement import MOST_TILT
from boltsight.inspection.registration.tracking.smoother import gradient
from boltsight.inspection.registration.tracking.window import LEAST_DETAIL, Anchor, Window
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map


class Path:
    def __init__(self, window: Window, reference_map: ReferenceMap, traced: Traced, start: Start) -> None:
        self.window, self.reference_map = window, reference_map
        self._steps = traced.steps.copy()
        self._start = start
        self.score = traced.score
        self.traced_rows = traced.steps["row"]
        fitted = fit_path(window.slopes, reference_map.slopes, window.detail, self._steps, start, window.is_last)
        at, self.errors, anchored = fitted.refinement
        self._anchored = slice(*anchored)
        self._freedom = fitted.freedom
        #: For each row: the y of its middle in the map, and how far that moves on.
        self.ys, self.speeds = at.rows + 0.5, at.speeds
        #: For each row: what is added to its x.
        self.shifts = at.shifts - window.first_column
        #: How y grows with x.
        self.yaw = at.yaw
        #: From this row on, later rows may yet move it.
        self.settled = min(traced.settled, self._anchored.stop)
        #: For each row.
        self.agreement = fitted.agreement
        self.correlation = fitted.correlation

    @cached
    def shows_its_place(self) -> bool:
        is_alike = self.correlation > LEAST_CORRELATION
        return bool(is_alike and self.agreement.both.sum() > LEAST_CORRELATION * LEAST_DETAIL)

    @property
    def is_sure(self) -> bool:
        return self.shows_its_place and self.correlation > SURE_CORRELATION

    @property
    def fits_throughout(self) -> bool:
        """In each stretch, down to its first and its last row. After a halt, a cruising path does not."""
        both, scan, stored = self.agreement
        shortfalls = np.convolve(SURE_CORRELATION * (scan + stored) / 2 - both, np.ones(SHAPE_ROWS))
        detail, is_off_the_map = self.window.detail, (self.ys < 0) | (self.ys > len(self.reference_map.heights))
        return self.is_sure and bool(shortfalls.max() < 1 and detail @ is_off_the_map <= MINOR_SHARE * detail.sum())

    @property
    def may_hold(self) -> bool:
        """Also where both it and the map are too plain to tell."""
        return self.shows_its_place or bool(max(self.agreement.scan.sum(), self.agreement.stored.sum()) < LEAST_DETAIL)

    @property
    def is_upright(self) -> bool:
        pitch = _median_slope(self.window.heights, self.reference_map.heights, self._steps, 1, (BLOCK, 0))
        return max(abs(self.yaw), abs(self._lean), abs(pitch)) < MOST_TILT

    @cached
    def sweeps(self) -> list[np.ndarray]:
        """The rows of each stretch of travel in one direction, without those that a standing vehicle repeats."""
        numbers = _sweep_numbers(self.ys)
        return [np.flatnonzero(numbers == number) for number in range(numbers.max() + 1)]

    @property
    def worth_keeping(self) -> np.ndarray:
        """The rows of its sweeps, and of each standstill as many as tell that it was one."""
        moving, indices = np.concatenate(self.sweeps), np.arange(len(self.ys))
        stood = indices - moving[np.searchsorted(moving, indices, "right") - 1]
        return indices[stood <= OUTLIER_SIGMAS * SETTLING_ROWS]

    def cruises(self, first: int = 0) -> bool:
        """Whether from a row on it neither halts nor changes its speed by much."""
        return cruises(self._freedom[first:])

    def forks(self, first: int = 0) -> Iterator["Path"]:
        """The paths that go on the other way wherever its speed reaches 0, from a row on.

        Amid mirrored shapes they fit as well, and a beam would keep only one.
        """
        for run in _runs(np.flatnonzero(abs(self.speeds) < STANDING)):
            index = int(run[abs(self.speeds[run]).argmin()])
            if index < first:
                continue
            speed = -math.copysign(STANDING / 2, self.speeds[min(run[-1] + 1, len(self.speeds) - 1)])
            _, reference_map, row, shift, _ = self.anchor_at(index)
            allowed = Speeds(lowest=0.0) if speed > 0 else Speeds(highest=0.0)
            later = trace(self.window.slopes[index:], reference_map.slopes, row, shift, 1, speed, allowed)
            steps = np.concatenate([self._steps[:index], later.steps], dtype=later.steps.dtype)
            fork = Path(self.window, reference_map, Traced(steps, later.score, index + later.settled), self._start)
            yield fork
            moves = index + np.flatnonzero(abs(fork.speeds[index:]) >= STANDING)
            if len(moves) and not first:
                yield from fork.forks(moves[0] + 1)

    @property
    def fit(self) -> np.ndarray:
        """For each row, how much of its detail the map explains."""
        return np.asarray(2 * self.agreement.both - self.agreement.stored)

    def doubt_against(self, earlier_ys: np.ndarray) -> None:
        """Where the window before had its first rows elsewhere, either may be right."""
        count = min(len(earlier_ys), len(self.ys))
        self.errors.rival_odds[:count][abs(self.ys[:count] - earlier_ys[:count]) > SAME_CELLS] += 0.5

    def rivalled(self) -> list[range]:
        """The stretches that some other path has elsewhere, with odds that matter."""
        return [range(run[0], run[-1] + 1) for run in _runs(np.flatnonzero(self.errors.rival_odds > 2 * SLIP_ODDS))]

    def doubts(self) -> Iterator[tuple[range, float]]:
        """The stretches that may have slipped as a whole, as by one bolt of a row, and the odds of that.

        It may slip wherever its place or its direction is in doubt. Other shapes soon bring it back, so what lies
        farther off has slipped only amid equal or mirrored units.
        """
        is_wide = abs(self.speeds) < STANDING
        is_wide[self._anchored] |= self.errors.along[self._anchored] > SAME_CELLS / OUTLIER_SIGMAS
        wide = np.flatnonzero(is_wide)
        is_inherited = self._start.slip_odds > SLIP_ODDS
        if not (len(wide) or is_inherited):
            return
        gaps = abs(np.arange(len(is_wide))[:, None] - wide)
        is_near = np.count_nonzero(gaps <= SHAPE_ROWS, axis=1) > 0
        borders = {len(is_wide), *(int(sweep[0]) for sweep in self.sweeps)}
        borders.update(int(run[-1]) + 1 for run in _runs(wide))
        borders.update((np.flatnonzero(np.diff(is_near)) + 1).tolist())
        for first, end in pairwise(sorted(borders)):
            if is_near[first]:
                yield range(first, end), NEAR_SLIP_ODDS
            elif is_inherited or is_wide[:first].any():
                yield range(first, end), SLIP_ODDS

    def start_at(self, index: int) -> Start:
        at_row = self.ys[index], self.errors.along[index], self.shifts[index], self.speeds[index]
        y, y_sigma, shift, speed = map(float, at_row)
        return Start(y, y_sigma, shift, speed, self.yaw, float(self.errors.rival_odds[index]))

    def anchor_at(self, index: int) -> Anchor:
        row, shift, speed, _ = self._steps[index].tolist()
        return Anchor(index, self.reference_map, row, shift, -1 if speed < 0 else 1)

    def comes_near(self, anchor: Anchor) -> bool:
        own = self.anchor_at(anchor.window_row)
        is_near = max(abs(own.row - anchor.row), abs(own.shift - anchor.shift)) <= SAME_CELLS
        return is_near and own.reference_map is anchor.reference_map and own.heading == anchor.heading

    def is_like(self, other: "Path") -> bool:
        """In nearly all of the window's detail, or else in its last, from where the two have the same future."""
        detail, is_apart = self.window.detail, self.rows_apart(other)
        after_meeting = detail[np.flatnonzero(is_apart).max(initial=-1) + 1 :].sum()
        is_alike = detail @ is_apart <= MINOR_SHARE * detail.sum() or after_meeting > LEAST_DETAIL
        return bool(is_alike and other.reference_map is self.reference_map)

    def begins_like(self, other: "Path") -> bool:
        """Sideways they may differ, as a hose can draw a path aside."""
        own, theirs = self.anchor_at(0), other.anchor_at(0)
        is_near = abs(own.row - theirs.row) <= BLOCK
        return is_near and own.reference_map is theirs.reference_map and own.heading == theirs.heading

    def parts_from(self, other: "Path") -> int:
        """The row from which on they stay apart, if they lie together before it. Else the number of rows."""
        together = np.flatnonzero(~self.rows_apart(other))
        return int(together[-1]) + 1 if len(together) and self.begins_like(other) else len(self.ys)

    def rows_apart(self, other: "Path") -> np.ndarray:
        """For each row, whether the other path has it elsewhere."""
        gaps = [abs(self._steps[name] - other._steps[name]) for name in ("row", "shift")]
        return np.asarray((np.maximum(*gaps) > SAME_CELLS) | (other.reference_map is not self.reference_map))

    def scans(self, own: range, margin: float = np.inf) -> Iterator[RegisteredScan]:
        """One for each sweep. It owns only what the rows in `own` show, and has at most `margin` rows about those."""
        for whole in self.sweeps:
            sweep = whole[(own.start - margin <= whole) & (whole < own.stop + margin)]
            ys = self.ys[sweep]
            owned = ys[(own.start <= sweep) & (sweep < own.stop)]
            if not len(owned) or np.ptp(ys) < SAME_CELLS or ys.max() < 0 or ys.min() > len(self.reference_map.heights):
                continue
            first = int(ys.min()) - SAME_CELLS
            yield RegisteredScan(
                self.reference_map,
                self.window.rows.only(sweep),
                self._places(sweep, first),
                ys - first,
                first,
                self.window.spacing * median(abs(self.speeds[sweep])) ** 0.5,
                self.errors.only(sweep),
                # Neighbouring windows may place their border a little apart, and nothing may fall between them.
                own=(owned.min() - first - SAME_CELLS / 2, owned.max() - first + SAME_CELLS / 2),
            )

    def _places(self, sweep: np.ndarray, first: int) -> np.ndarray:
        """The lean is turned out about the edges that gave the shifts, so that those stay where they are."""
        window, shifts = self.window, self.shifts[sweep]
        middle = window.first_column + window.columns / 2
        cos, sin = math.cos(math.atan(self._lean)), math.sin(math.atan(self._lean))
        places = np.empty(len(sweep), PLACE)
        places["y"] = self.ys[sweep] - first - self.yaw * (middle + shifts)
        places["length"] = self.speeds[sweep]
        places["cos"], places["sin"] = cos, sin
        places["shift"] = shifts + middle * (1 - cos) - window.edge_height * sin
        places["slide"] = gradient(shifts)
        places["yaw"] = self.yaw
        places["rise"] = -self._bounce(sweep)
        return places

    @cached
    def _lean(self) -> float:
        return _median_slope(self.window.heights, self.reference_map.heights, self._steps, SAME_CELLS, (0, BLOCK))

    def _bounce(self, sweep: np.ndarray) -> np.ndarray:
        """For each of a sweep's rows, how far the vehicle has risen in the standstills that were left out before it."""
        rises = np.zeros(len(sweep))
        for gap in np.flatnonzero(np.diff(sweep) > 1):
            changes = self.window.heights[sweep[gap + 1]] - self.window.heights[sweep[gap]]
            changes = changes[abs(changes) < SAME_HEIGHT_MM / CELL_MM]
            rises[gap + 1 :] += np.median(changes) if len(changes) else 0
        return rises


class Way(NamedTuple):
    """A place from which paths go through a window."""

    reference_map: ReferenceMap
    #: Traces it at the speeds that are allowed.
    tracing: Callable[[Speeds], Traced]
    speed: float
    start: Start = NO_START

    @classmethod
    def from_start(cls, window: Window, reference_map: ReferenceMap, start: Start) -> "Way":
        shift = round(start.shift) + window.first_column
        spread = SAME_CELLS // 2 + int(OUTLIER_SIGMAS * start.y_sigma)
        tracing = partial(trace, window.slopes, reference_map.slopes, int(start.y), shift, spread, start.speed)
        return cls(reference_map, tracing, start.speed, start)

    @classmethod
    def through(cls, window: Window, anchor: Anchor) -> "Way":
        """A short trial gives its speed."""
        pace = median(abs(window.through(anchor, 2 * SETTLING_ROWS, Speeds()).steps["speed"]))

        def tracing(allowed: Speeds) -> Traced:
            return window.through(anchor, len(window), allowed, pace if allowed.notch else 1.0)

        return cls(anchor.reference_map, tracing, anchor.heading * pace)


def paths_on(window: Window, ways: Sequence[Way], known: Iterable[Path] = ()) -> list[list[Path]]:
    """For each way: the path that cruises, and before it one that is free to halt, where that is worth following.

    If any path cruises and fits throughout, the vehicle has not halted in this window, wherever it is.
    """

    def cruising_on(way: Way) -> list[Path]:
        allowed = cruising_at(way.speed)
        return [Path(window, way.reference_map, way.tracing(allowed), way.start)] if allowed else []

    cruising = parallel_map(cruising_on, ways)
    has_cruised = any(path.cruises() and path.fits_throughout for path in chain(known, *cruising))

    def with_a_free_one(way: Way, paths: list[Path]) -> list[Path]:
        """Moving parts can feign a halt. So it needs to part from the cruising one, and to fit better."""
        if paths and has_cruised:
            return paths
        free = way.tracing(Speeds())
        for path in paths:
            if free.score <= path.score or abs(free.steps["row"] - path.traced_rows).max() <= SAME_CELLS:
                return paths
        return [Path(window, way.reference_map, free, way.start), *paths]

    return parallel_map(lambda pair: with_a_free_one(*pair), zip(ways, cruising, strict=True))


def search(window: Window, anchors: Iterable[Anchor], found: Sequence[Path] = ()) -> list[Path]:
    """The paths on which a window fits, with those `found` before. None, if the best of them is not upright."""
    tried = list(found)
    for _, of_one_row in groupby(anchors, lambda anchor: anchor.window_row):
        # A path that fits badly may only have crossed an anchor, at another speed than the right one.
        new = [anchor for anchor in of_one_row if not any(path.is_sure and path.comes_near(anchor) for path in tried)]
        tried += chain(*paths_on(window, parallel_map(partial(Way.through, window), new), tried))
    sure = [path for path in tried if path.is_sure]
    if not sure or not max(sure, key=lambda path: path.correlation).is_upright:
        return []
    # On a vehicle the right place may fit worse than an equal unit, whose parts happen to lie more like the scan's.
    best = max(path.score for path in sure)
    least = -np.inf if sure[0].reference_map.is_vehicle else min(best, SURE_CORRELATION * best)
    return [path for path in tried if path.shows_its_place and path.score >= least]


@kernel
def _sweep_numbers(ys: np.ndarray) -> np.ndarray:
    """For each row, the number of its sweep from 0, or -1 if it only repeats another row."""
    numbers = np.full(len(ys), -1)
    numbers[0] = last = 0
    heading = 0.0
    for index in range(len(ys)):
        step = ys[index] - ys[last]
        turns = heading * step < -SAME_CELLS / 2
        if turns or (abs(step) > STANDING and heading * step >= 0):
            heading = math.copysign(1, step)
            numbers[index] = numbers[last] + turns
            last = index
    return numbers


def _runs(indices: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1) if len(indices) else []


@kernel
def _median_slope(
    heights: np.ndarray, stored: np.ndarray, steps: np.ndarray, every: int, span: tuple[int, int]
) -> float:
    """Of a window's heights over a map's, in one of `every` rows, over a `span` of rows and columns.

    That is as long as a block, so edges and sprung parts do not count.
    """
    (down, across), (rows, columns) = span, heights.shape
    rises = np.empty(heights.size + 1, np.float32)
    count = 0
    for r in range(0, rows - down, every):
        for c in range(columns - across):
            farther_on = _residual(heights, stored, steps, r + down, c + across)
            rises[count] = farther_on - _residual(heights, stored, steps, r, c)
            count += np.isfinite(rises[count])
    return median_of_floats(rises[:count]) / (down + across) if count else 0.0


@inlined
def _residual(heights: np.ndarray, stored: np.ndarray, steps: np.ndarray, r: int, c: int) -> np.float32:
    """At the map's nearest cell. Its rim is empty."""
    row = min(max(steps[r].row, 0), len(stored) - 1)
    column = min(max(steps[r].shift + c, 0), stored.shape[1] - 1)
    return np.float32(heights[r, c] - stored[row, column])
