"""One scanner's pass, window by window. Lengths are in cells, and evidence is in natural logarithms.

Equal units fit in several places. Each such hypothesis is tracked and measured, and its scans are held back until the
order of the shapes, or the angles of the heads, leave only one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, Self

import numpy as np

from boltsight.geometry.grids import Grid
from boltsight.geometry.transforms import Transform
from boltsight.inspection.angles import any_specimen_evidence
from boltsight.inspection.certainty import DECISIVE, LIKELY, MINOR_SHARE
from boltsight.inspection.registration.filters import median
from boltsight.inspection.registration.reference_map import BLOCK, CELL_MM, SAME_CELLS, ReferenceMap
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.result import Measured, Registration
from boltsight.inspection.registration.rows import NO_ROWS
from boltsight.inspection.registration.sorting import in_rows
from boltsight.inspection.registration.tracking.beam_search import FASTEST
from boltsight.inspection.registration.tracking.paths import Path, Way, paths_on, search
from boltsight.inspection.registration.tracking.window import MOST_ASIDE, Window
from boltsight.threads import parallel_map

# So many new rows, 360 mm, make a window: one or two units, which is enough to find a place.
_WINDOW_ROWS = 120
# The most rows that are carried into the next window, or filled in for a gap. It bounds a window's time and memory.
_MOST_CARRIED = 4 * _WINDOW_ROWS
# The relative standard deviation of a speed that was not seen, as over a gap.
_UNSEEN_SPEED_SIGMA = 0.12


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


@dataclass(frozen=True, eq=False)
class Tracked(Registration[Measured]):
    #: Whether some of these rows fitted beyond doubt.
    is_sure_somewhere: bool = False
    #: Whether all with detail did.
    is_sure_everywhere: bool = False


class _Held(NamedTuple, Generic[Measured]):
    scan: RegisteredScan | Measured
    #: The rows of its reference map that it owns.
    rows: slice


@dataclass(eq=False)
class _Hypothesis(Generic[Measured]):
    path: Path
    by_shapes: float
    by_angles: float = 0.0
    held: list[_Held[Measured]] = field(default_factory=list)
    #: The rows of its path that the next window begins with.
    carried: np.ndarray = field(default_factory=lambda: np.zeros(1, int))
    #: Whether the declared y of its path's rows rises or falls.
    heading: int = 1
    #: In so many windows before this one it has gone on.
    age: int = 0
    #: Whether it went through the last window without showing its place.
    has_coasted: bool = False
    #: Whether it has fitted beyond doubt in one of those windows.
    was_sure: bool = False

    @property
    def may_coast(self) -> bool:
        """A vehicle that cruised is likely to go on so, also through a window in which only moving parts are seen."""
        return self.path.cruises() and not self.has_coasted

    @property
    def is_on_trial(self) -> bool:
        """The end of a unit may fit an equal one better than its own, so the heads have two windows to speak."""
        return self.age < 2 and self.by_angles < LIKELY

    @property
    def is_established(self) -> bool:
        return self.path.shows_its_place and not self.is_on_trial

    @property
    def log_likelihood(self) -> float:
        return self.by_shapes + any_specimen_evidence(self.by_angles)

    def jump_to(self, window: Window, heading: int) -> float:
        """In rows, from its own last ones to the same in the next window."""
        was_at = self.heading * (self.path.window.rows.numbers[self.carried[0]] + 0.5)
        return float(heading * (window.rows.numbers[0] + 0.5) - was_at)

    def way_into(self, window: Window, heading: int) -> Way:
        start, jump = self.path.start_at(self.carried[0]), self.jump_to(window, heading)
        start = start._replace(
            y=start.y + self.heading * median(self.path.speeds) * jump,
            y_sigma=math.hypot(start.y_sigma, _UNSEEN_SPEED_SIGMA * jump),
            speed=start.speed * self.heading * heading,
        )
        return Way.from_start(window, self.path.reference_map, start)

    def continued(self, paths: list[Path], heading: int) -> list[Self]:
        """On each of these paths into the next window, and on the first one's forks."""
        paths = paths + [path for path in paths[0].forks() if path.may_hold]
        for path in paths if not self.jump_to(paths[0].window, heading) else ():
            path.doubt_against(self.path.ys[self.carried])
        later = replace(
            self, age=self.age + 1, has_coasted=not self.path.may_hold, was_sure=self.was_sure or self.path.is_sure
        )
        return [replace(later, path=path, held=list(self.held)) for path in paths]


class Tracker(Generic[Measured]):
    """The first map is the reference as declared, and the second the same turned round. `turned` may say which it is.

    `measure` inspects a registered scan, for which it needs `margin_mm` on each side of a place. `precheck` gives only
    the evidence of a few of its heads.
    """

    def __init__(
        self,
        maps: Sequence[ReferenceMap],
        measure: Callable[[RegisteredScan], Measured],
        precheck: Callable[[RegisteredScan], float],
        margin_mm: float,
        turned: bool | None = None,
    ) -> None:
        self._maps, self._measure, self._precheck = maps, measure, precheck
        self._searched_maps = maps if turned is None else [maps[turned]]
        self._margin = margin_mm / CELL_MM
        self._hypotheses = list[_Hypothesis[Measured]]()
        self._failed_searches = 0
        # For each row of the first map, whether it has something that no settled scan has shown yet.
        self._unseen = np.isfinite(maps[0].heights).any(axis=1)
        # The rows that are not done with; how many of them the last window had too; and how many of those it owned.
        self._rows = NO_ROWS
        self._carried = 0
        self._owned = 0
        self._heading = 1
        self._has_jumped = False
        # The prior for lying where the present frame says that it does, and whether that frame is most of a pass.
        self._trust = 0.0
        self._shows_most = False
        # The evidence of the present window's paths, so far as they were pre-checked.
        self._prechecks = dict[tuple[Path, range], float]()
        # What the present frame has given so far.
        self._settled = list[RegisteredScan | Measured]()
        self._is_registered = False
        self._has_unregistered = False
        self._are_sure = set[bool]()

    def feed(
        self, points: np.ndarray | Grid, declared: Transform, *, heading: int, goes_on: bool, ends: bool, trusted: bool
    ) -> Tracked[Measured]:
        """A grid or (N, 3) float32 points, which `declared` takes into the reference, and whose y goes with `heading`.

        `goes_on`: they follow the last ones without overlap. `trusted`: they are near where they are declared to be.
        """
        self._settled = []
        self._are_sure = set()
        self._is_registered = False
        self._has_unregistered &= not self._hypotheses
        new = in_rows(points, self._to_rows(heading).after(declared))
        gap = int(new.numbers[0] - self._rows.numbers[-1]) if len(new) and len(self._rows) else 0
        if not (goes_on and heading == self._heading and 0 <= gap < _MOST_CARRIED):
            self._jump(heading)
        self._shows_most = ends and 2 * len(new) > len(self._unseen)
        self._trust = DECISIVE + 1 if trusted or self._shows_most else LIKELY
        self._rows = self._rows.followed_by(new)
        self._cut_windows(ends or self._may_have_passed)
        return Tracked(
            self._settled,
            is_registered=self._is_registered or (bool(self._hypotheses) and not self._has_unregistered),
            has_unregistered=self._has_unregistered,
            is_ambiguous=len(self._hypotheses) > 1,
            is_whole=bool(np.count_nonzero(self._unseen) < self._margin),
            is_sure_somewhere=True in self._are_sure,
            is_sure_everywhere=self._are_sure == {True} and not self._has_unregistered,
        )

    def _to_rows(self, heading: int) -> Transform:
        """From where a point is declared to be."""
        mirror = Transform(np.diag([1.0, heading, 1.0]), np.zeros(3))
        return mirror.after(self._maps[0].to_cells)

    @property
    def _may_have_passed(self) -> bool:
        """A short part can go by before a window is full, and an empty view adds no rows to fill it."""
        waiting = len(self._rows) - self._carried
        return len(self._unseen) < FASTEST * waiting <= FASTEST * _WINDOW_ROWS and not (
            self._hypotheses or self._failed_searches
        )

    def _jump(self, heading: int) -> None:
        self._cut_windows(ends=True)
        self._rows = NO_ROWS
        self._carried = self._owned = 0
        self._heading = heading
        self._has_jumped = True
        self._has_unregistered = False

    def _cut_windows(self, ends: bool) -> None:
        """By their number of rows alone, so that a pass gives the same however it is cut into frames."""
        while waiting := len(self._rows) - self._carried:
            size = self._window_rows
            if waiting <= size and not ends:
                return
            count = self._carried + min(size, waiting)
            window = Window(self._rows.between(0, count), self._maps[0].heights.shape[1], is_last=waiting <= size)
            carried = self._track(window)
            self._rows = self._rows.only(np.append(carried, np.arange(count, len(self._rows))))
            self._carried = len(carried)

    @property
    def _window_rows(self) -> int:
        """A slow pass needs more of them to show as much. Searching is dear, so it is put off after failures."""
        if not self._hypotheses:
            return min(_WINDOW_ROWS * max(1, self._failed_searches), _MOST_CARRIED)
        path = self._hypotheses[0].path
        return round(_WINDOW_ROWS / min(float(abs(path.speeds).mean()), 1)) if path.cruises() else _WINDOW_ROWS

    def _track(self, window: Window) -> np.ndarray:
        """Returns the rows to carry into the next window."""
        self._prechecks = {}
        self._extend_hypotheses(window)
        self._has_jumped = False
        if not self._hypotheses:
            self._owned = 0
            self._has_unregistered |= window.has_detail
            return np.arange(len(window))[-(_MOST_CARRIED if window.has_detail else _WINDOW_ROWS // 2) :]
        self._weigh_shapes(window)
        paths = [each.path for each in self._hypotheses]
        # A place does not win by being the declared one before the angles have had their say.
        self._prune(spare=self._trust)
        self._merge(window.is_last)
        # Nor before all the shapes have had theirs, where the whole pass is at hand.
        spare = self._trust if self._shows_most and not window.is_last else 0.0
        self._prune_by_precheck(spare)
        best = self._hypotheses[0]
        # Later rows are to decide between paths that part, even where one leads by now.
        settled = min(best.path.settled, *(best.path.parts_from(path) for path in paths))
        # At the end no heads are left to speak, so a sure fit of the shapes has to do.
        is_sure_at_the_end = window.is_last and (best.was_sure or best.path.is_sure)
        is_vouched_for = not best.is_on_trial or is_sure_at_the_end or self._precheck_of(best.path) > LIKELY
        carried, waiting = self._rows_to_carry(best.path, settled)
        own = range(self._owned, len(window) if window.is_last else waiting[0])
        parallel_map(lambda hypothesis: self._hold(hypothesis, own), self._hypotheses)
        for hypothesis in self._hypotheses:
            hypothesis.carried = carried
            hypothesis.heading = self._heading
        self._owned = len(carried) - len(waiting)
        self._prune(spare)
        best, *rivals = self._hypotheses
        self._note(best.path)
        if not rivals and best.path.may_hold and (is_vouched_for or not best.is_on_trial):
            self._settle(best)
        elif window.is_last and not rivals and best.held:
            self._has_unregistered = True
        return carried

    def _extend_hypotheses(self, window: Window) -> None:
        """Each goes on into the window. Unless that leaves one beyond doubt, new ones are searched for."""
        ways = [each.way_into(window, self._heading) for each in self._hypotheses]
        pairs = zip(self._hypotheses, paths_on(window, ways), strict=True)
        self._hypotheses = [new for old, paths in pairs for new in old.continued(paths, self._heading)]
        holding = [each for each in self._hypotheses if each.path.may_hold]
        if any(map(self._is_beyond_doubt, holding)) or (holding and not window.has_detail):
            self._hypotheses = holding
        else:
            self._search(window)

    def _is_beyond_doubt(self, hypothesis: _Hypothesis[Measured]) -> bool:
        """Where parts have moved, the shapes may leave a doubt that the heads settle."""
        path = hypothesis.path
        if hypothesis.is_on_trial and self._precheck_of(path) < -LIKELY / 2:
            return False
        is_placed = path.is_sure or (path.shows_its_place and self._precheck_of(path) > LIKELY)
        return is_placed and sum(min(self._evidence(path, rows), 0) for rows, _ in path.doubts()) > -LIKELY / 2

    def _search(self, window: Window) -> None:
        """A path that begins or ends as a hypothesis does is a fork of it. Others count only where there is none."""
        paths = self._found_in(window) if window.has_detail else []
        kept = [
            each
            for each in self._hypotheses
            if each.path.shows_its_place or each.may_coast or (each.path.may_hold and not paths)
        ]
        for old in self._hypotheses:
            for path in paths:
                if path.begins_like(old.path):
                    kept.append(replace(old, path=path, held=list(old.held)))
                # After a leap only the heads can vouch for what came before it.
                elif path.is_like(old.path) and old.by_angles >= 0:
                    kept.append(replace(old, path=path, held=list(old.held), by_shapes=old.by_shapes - LIKELY))
        kept = [each for each in kept if not self._wanders(each.path)]
        if any(map(self._is_beyond_doubt, kept)):
            paths = []
        self._failed_searches = 0 if paths or kept else self._failed_searches + window.has_detail
        if paths and not kept:
            self._has_unregistered &= self._is_registered  # the rows that had no place are part of this window
        if not kept and any(each.held for each in self._hypotheses):
            self._has_unregistered = True
        prior = max((each.log_likelihood - (DECISIVE if each.is_established else LIKELY) for each in kept), default=0)
        trust = self._trust if self._has_jumped or not self._hypotheses else 0.0
        for path in paths:
            kept.append(_Hypothesis(path, prior + (trust if self._is_as_declared(path) else 0)))
        self._hypotheses = kept

    def _wanders(self, path: Path) -> bool:
        """By halting and turning back, a path can fit the beams of any vehicle. It then misses the heads."""
        return not (path.cruises() or path.is_sure) and self._precheck_of(path) < -LIKELY / 2

    def _found_in(self, window: Window) -> list[Path]:
        paths = search(window, window.anchors(self._searched_maps))
        if self._hypotheses or any(path.is_sure and self._precheck_of(path) > LIKELY for path in paths):
            return paths
        return search(window, window.ends(self._searched_maps), paths)

    def _is_as_declared(self, path: Path) -> bool:
        offsets = np.array([path.ys - self._heading * path.window.rows.numbers, path.shifts])
        is_near = np.median(abs(offsets), axis=1).max() < MOST_ASIDE
        is_steady = abs(self._heading * np.median(path.speeds) - 1) < _UNSEEN_SPEED_SIGMA
        return bool(path.reference_map is self._maps[0] and is_near and is_steady)

    def _weigh_shapes(self, window: Window) -> None:
        """Block by block, against the best fit. A halt is rare, and lets mirrored or spinning shapes fit.

        Even equal units differ by a share of their detail, and what no path explains can mislead any.
        """
        starts = np.arange(self._owned, len(window), BLOCK)
        fits = np.add.reduceat([each.path.fit for each in self._hypotheses], starts, axis=1)
        unexplained = 1 - max(each.path.correlation for each in self._hypotheses)
        slack = (MINOR_SHARE + unexplained) * (np.add.reduceat(window.detail, starts) + 1)
        shortfalls = np.clip(fits.max(axis=0) - fits - slack, 0, LIKELY).sum(axis=1)
        for hypothesis, shortfall in zip(self._hypotheses, shortfalls, strict=True):
            hypothesis.by_shapes -= shortfall + (0.0 if hypothesis.path.cruises(self._owned) else LIKELY)

    def _prune(self, spare: float) -> None:
        """Keep the likely ones, the best first."""
        ranked = sorted(self._hypotheses, key=lambda each: (-each.log_likelihood, -each.path.fit.sum()))
        least = ranked[0].log_likelihood - DECISIVE - spare
        self._hypotheses = [each for each in ranked if each.log_likelihood > least]

    def _merge(self, is_last: bool) -> None:
        """Of those whose paths are alike, one stays. So it does of those that part where no later row can decide."""
        kept = list[_Hypothesis[Measured]]()
        for hypothesis in self._hypotheses:
            for at, other in enumerate(kept):
                is_offshoot = hypothesis.path.begins_like(other.path) or bool(hypothesis.age) != bool(other.age)
                if hypothesis.path.is_like(other.path) or (is_last and is_offshoot):
                    kept[at] = self._likelier(other, hypothesis)
                    break
            else:
                kept.append(hypothesis)
        self._hypotheses = kept

    def _likelier(self, first: _Hypothesis[Measured], second: _Hypothesis[Measured]) -> _Hypothesis[Measured]:
        """By the angles of the heads where they lie apart. There its rows get the other's odds."""
        apart = np.flatnonzero(first.path.rows_apart(second.path))
        if not len(apart):
            return first
        rows = range(apart[0], apart[-1] + 1)
        scores = [
            each.log_likelihood + any_specimen_evidence(self._evidence(each.path, rows)) for each in (first, second)
        ]
        likelier = first if scores[0] >= scores[1] else second
        rival_odds = likelier.path.errors.rival_odds
        # Where they part for good, the next window is to decide.
        is_for_later = rows.stop == len(first.path.window) and not first.path.window.is_last
        odds = 1.0 if is_for_later and first.path.begins_like(second.path) else math.exp(-abs(scores[0] - scores[1]))
        rival_odds[apart] = np.maximum(rival_odds[apart], odds)
        return likelier

    def _evidence(self, path: Path, rows: range) -> float:
        """Of a few heads' angles within some of its rows."""
        if (path, rows) not in self._prechecks:
            self._prechecks[path, rows] = sum(map(self._precheck, path.scans(rows, margin=SAME_CELLS)))
        return self._prechecks[path, rows]

    def _prune_by_precheck(self, spare: float) -> None:
        """A few heads' angles rule out most of a train's equal units, for much less than measuring all."""
        if len(self._hypotheses) == 1:
            return

        def score(hypothesis: _Hypothesis[Measured]) -> float:
            return hypothesis.by_shapes + any_specimen_evidence(
                hypothesis.by_angles + self._precheck_of(hypothesis.path)
            )

        # Those that would fall behind the first even with the best angles are not checked.
        first, *others = self._hypotheses
        least = score(first) - DECISIVE - spare
        hopeful = [first, *(each for each in others if each.log_likelihood + DECISIVE > least)]
        scores = parallel_map(score, hopeful)
        least = max(scores) - DECISIVE - spare
        self._hypotheses = [each for each, own in zip(hopeful, scores, strict=True) if own > least]

    def _precheck_of(self, path: Path) -> float:
        return self._evidence(path, range(self._owned, len(path.window)))

    def _rows_to_carry(self, path: Path, settled: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that the next window begins with, and the last of those, which it is to own."""
        kept = path.worth_keeping
        to_the_end = np.append(abs(np.diff(path.ys[kept]))[::-1].cumsum()[::-1], 0)
        unsettled = to_the_end[kept >= settled].max(initial=0)
        lag = max(self._margin, min(_MOST_CARRIED / 2, unsettled))
        return kept[to_the_end <= lag + self._margin], kept[to_the_end <= lag]

    def _hold(self, hypothesis: _Hypothesis[Measured], own: range) -> None:
        """With rivals, its scans are measured at once, for their evidence."""
        path = hypothesis.path
        self._weigh_doubts(path, range(own.start - int(self._margin), own.stop + int(self._margin)))
        for scan in path.scans(own):
            scan = replace(scan, declared_to_rows=self._to_rows(self._heading))
            owned = slice(*(max(0, int(scan.first + y)) for y in scan.own))
            if len(self._hypotheses) == 1:
                hypothesis.held.append(_Held(scan, owned))
                continue
            measured = self._measure(scan)
            hypothesis.held.append(_Held(measured, owned))
            hypothesis.by_angles += measured.angle_evidence
            # Laid mirrored, each cover is two changes.
            hypothesis.by_shapes -= min(len(measured.changes), LIKELY)

    def _weigh_doubts(self, path: Path, needed: range) -> None:
        """Bring the heads' angles to bear on the odds that some of the needed rows lie elsewhere."""
        rival_odds = path.errors.rival_odds
        for rows in path.rivalled():
            if _overlap(rows, needed):
                # Lost or loose heads may be why it has a rival, so those say nothing against it.
                rival_odds[rows] *= math.exp(-max(self._evidence(path, rows), 0))
        for rows, odds in path.doubts():
            if _overlap(rows, needed):
                rival_odds[rows] += odds * math.exp(-any_specimen_evidence(self._evidence(path, rows)))

    def _note(self, best: Path) -> None:
        self._is_registered |= best.shows_its_place
        if best.window.has_detail:
            self._are_sure.add(best.is_sure)
            self._has_unregistered |= not best.shows_its_place

    def _settle(self, hypothesis: _Hypothesis[Measured]) -> None:
        unseen = self._unseen if hypothesis.path.reference_map is self._maps[0] else self._unseen[::-1]
        for scan, rows in hypothesis.held:
            unseen[rows] = False
            self._settled.append(scan)
        hypothesis.held = []
