"""One scanner's pass, piece by piece. Lengths are in cells.

Equal units fit in several places. Each such track is followed and looked at, and what it shows is held back until the
order of the shapes, or the angles of the heads, leave only one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic

import numpy as np

from boltsight.geometry.transforms import Transform
from boltsight.inspection.registration.reference_map import CELL_MM, Strip
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.result import Measured, Registration
from boltsight.inspection.registration.rows import Unsorted, joined
from boltsight.inspection.registration.tracking.paths import Piece, Way
from boltsight.threads import parallel_map


@dataclass(frozen=True)
class _Pieces:
    #: So many new bands make a piece. While no place is known, up to so many earlier ones are tried again with them.
    bands: int = 120
    unplaced: int = 480
    #: A way's last rows may yet turn out otherwise, so up to so many wait for the next piece.
    longest_lag: int = 200
    #: A longer gap is jumped, and not crossed.
    longest_gap: int = 300
    #: The place after a jump is known to this share of its length, and so many rows more.
    jump_spread: float = 0.4
    least_jump_spread: int = 6
    #: After so many failures in a row, pieces are so many times as long, as seeking costs much more than following.
    patience: int = 3
    #: A scan that leans or yaws more than this is of a still part in another pose, which a rigid fit places better.
    most_lean: float = 0.05
    most_yaw: float = 0.025
    #: So many rows of a strip may go unseen, as at its two ends, for all of it to count as seen.
    spare_rows: int = 12


@dataclass(frozen=True)
class _Evidence:
    """In natural logarithms of the odds."""

    decisive: float = 6.0
    #: For going on from where it was, rather than being somewhere else all at once.
    staying: float = 4.0
    #: For lying where the frame says that it does: of a frame that shows a part, and of one that shows most of it.
    declared: float = 3.0
    declared_surely: float = 7.0
    declared_rows: float = 65 / CELL_MM
    #: Shapes count by blocks of bands. Equal units differ by this share of a block's detail, and by this much more;
    #: beyond that, each so much counts 1, up to a limit, since one lost cover must not decide.
    block: int = 16
    slack_share: float = 0.4
    slack: float = 8000.0
    unit: float = 15_000.0
    most_a_block: float = 3.0
    #: A thing that has come or gone counts so much, up to a limit for one look. Laid mirrored, each cover is two.
    a_change: float = 1.0
    most_changes: float = 4.0
    #: The chance that its angles say nothing, as on another specimen.
    other_specimen: float = 0.2
    #: After a halt, its place is sought again where its angles say less than the first, until they say the second.
    astray: float = -2.0
    confirmed: float = 3.0


_PIECES, _EVIDENCE = _Pieces(), _Evidence()


@dataclass(frozen=True, eq=False)
class Tracked(Registration[Measured]):
    #: Whether some of these rows fitted beyond doubt, and whether all with detail did.
    sure_somewhere: bool = False
    sure_everywhere: bool = False


@dataclass(eq=False)
class _Track(Generic[Measured]):
    way: Way
    by_shape: float
    by_angles: float = 0.0
    held: list[tuple[Measured | RegisteredScan, slice]] = field(default_factory=list)
    #: The band of `way` that the next piece begins with, and whether its y was declared to rise or to fall.
    band: int = 0
    heading: int = 1
    #: Amid mirrored shapes, it may have gone on from a halt the wrong way, and still fit.
    has_halted: bool = False
    #: Whether it was found in this piece. The end of a unit may fit an equal one better than its own.
    is_new: bool = True

    def go_on(self, piece: Piece, heading: int, jumped: bool) -> None:
        way, band, self.is_new = self.way, self.band, False
        jump = heading * (piece.bands.numbers[0] + 0.5) - self.heading * (way.piece.bands.numbers[band] + 0.5)
        y = way.ys[band] + self.heading * float(np.median(way.speeds)) * jump
        spread = way.spread_at(band) + int(_PIECES.jump_spread * abs(jump)) + _PIECES.least_jump_spread * jumped
        self.way = piece.way_from(
            way.strip, y, way.shifts[band], spread, float(way.speeds[band]) * self.heading * heading
        )

    @property
    def merit(self) -> float:
        doubt = _EVIDENCE.other_specimen
        return self.by_shape + float(np.logaddexp(np.log(1 - doubt) + self.by_angles, np.log(doubt)))


class Tracker(Generic[Measured]):
    """The first strip is the reference as declared, and the second the same turned round.

    `look` inspects a placed scan, for which it needs `margin_mm` on each side of a place. `glance` gives only the
    evidence of a few of its heads.
    """

    def __init__(
        self,
        strips: Sequence[Strip],
        look: Callable[[RegisteredScan], Measured],
        glance: Callable[[RegisteredScan], float],
        margin_mm: float,
    ) -> None:
        self._strips, self._look, self._evidence, self._margin = strips, look, glance, margin_mm / CELL_MM
        # The bands that are not done with. So many at their start are carried over from the last piece.
        self._bands, self._carried = joined([]), 0
        self._tracks, self._decided = list[_Track[Measured]](), list[Measured | RegisteredScan]()
        self._unseen = np.isfinite(strips[0].heights).any(axis=1)
        # How many of those have had their say.
        self._done = self._failures = 0
        self._heading, self._trust, self._jumped, self._shows_most = 1, 0.0, False, False
        self._placed, self._adrift, self._sure = False, False, set[bool]()

    def feed(
        self, points: np.ndarray, declared: Transform, *, heading: int, goes_on: bool, ends: bool, trusted: bool
    ) -> Tracked[Measured]:
        """(N, 3) float32 points, which `declared` takes into the reference, and whose y goes with `heading`.

        `goes_on`: they follow the last ones without overlap. `trusted`: they are near where they are declared to be.
        """
        self._placed, self._adrift, self._sure = False, self._adrift and not self._tracks, set[bool]()
        to_cells = self._strips[0].to_cells.after(declared)
        to_cells = Transform(to_cells.linear * [[1], [heading], [1]], to_cells.shift * (1, heading, 1))
        bands = Unsorted.of(points, to_cells)
        gap = int(bands.numbers[0] - self._bands.numbers[-1]) if len(bands.numbers) and len(self._bands) else 0
        if not (goes_on and heading == self._heading and 0 <= gap < _PIECES.longest_gap):
            self._take(ends=True)
            self._bands, self._carried, self._done = joined([]), 0, 0
            self._heading, self._jumped, self._adrift = heading, True, False
        self._shows_most = ends and 2 * len(bands.numbers) > len(self._unseen)
        self._trust = _EVIDENCE.declared_surely if trusted or self._shows_most else _EVIDENCE.declared
        self._bands = self._bands.followed_by(bands)
        # A short part may have passed before a piece is full.
        is_short = len(self._unseen) < _PIECES.unplaced and len(self._bands) - self._carried <= _PIECES.bands
        self._take(ends or (is_short and not (self._tracks or self._failures)))
        decided, self._decided = self._decided, []
        whole = bool(np.count_nonzero(self._unseen) <= _PIECES.spare_rows)
        placed = self._placed or (not self._adrift and bool(self._tracks))
        sure = True in self._sure, self._sure == {True} and not self._adrift
        return Tracked(decided, placed, self._adrift, len(self._tracks) > 1, whole, *sure)

    def _take(self, ends: bool) -> None:
        """Pieces are cut by their number of bands alone, so that a pass gives the same however it is parted."""
        while waiting := len(self._bands) - self._carried:
            size = _PIECES.bands * (1 if self._failures < _PIECES.patience else _PIECES.patience)
            if waiting <= size and not ends:
                return
            count = self._carried + min(size, waiting)
            if self._place(piece := Piece(self._bands.between(0, count), self._strips[0].heights.shape[1])):
                carried = self._follow(piece, is_last=waiting <= size)
            else:
                carried = np.arange(count)[-(_PIECES.unplaced if piece.has_detail else _PIECES.bands // 2) :]
                self._done, self._adrift = 0, self._adrift or piece.has_detail
            self._bands, self._carried = self._bands.only(np.r_[carried, count : len(self._bands)]), len(carried)

    def _place(self, piece: Piece) -> bool:
        parallel_map(lambda track: track.go_on(piece, self._heading, self._jumped), self._tracks)
        holding = [track for track in self._tracks if track.way.may_hold]
        sure = [track for track in holding if track.way.is_sure and not self._is_astray(track)]
        if not holding or (piece.has_detail and all(track.way.halts for track in sure)):
            self._seek(piece, holding, any(track.way.is_sure and track not in sure for track in holding))
        self._jumped = False
        return bool(self._tracks)

    def _is_astray(self, track: _Track[Measured]) -> bool:
        if not track.has_halted or track.way.halts:
            return False
        evidence = self._glance_at(track)
        track.has_halted = evidence < _EVIDENCE.confirmed
        return evidence < _EVIDENCE.astray

    def _seek(self, piece: Piece, holding: Sequence[_Track[Measured]], is_astray: bool) -> None:
        """New places join those that still fit. From a halt amid mirrored shapes, a vehicle may go on either way."""
        ways = piece.seek(self._strips) if piece.has_detail else []
        ways = ways if ways and self._is_upright(max(ways, key=lambda way: way.correlation)) else []
        forks = [(track, way) for track in self._tracks for way in ways if way.begins_like(track.way)]
        holding = [track for track in holding if track.way.shows_its_place or not ways]
        holding += [replace(track, way=way, held=list(track.held)) for track, way in forks]
        ways = [] if not is_astray and any(track.way.is_sure for track in holding) else ways
        self._failures = 0 if ways or holding else self._failures + piece.has_detail
        if ways and not holding:
            self._adrift &= self._placed  # what had not been placed before is part of this piece
        self._adrift |= not holding and any(track.held for track in self._tracks)
        start = max((track.merit - _EVIDENCE.staying for track in holding), default=0.0)
        trust = 0.0 if self._tracks and not self._jumped else self._trust
        self._tracks = [*holding, *(_Track(way, start + trust * self._is_as_declared(way)) for way in ways)]

    def _is_upright(self, way: Way) -> bool:
        return abs(way.yaw) < _PIECES.most_yaw and way.lean < _PIECES.most_lean

    def _is_as_declared(self, way: Way) -> bool:
        off = np.median(abs(np.array([way.ys - self._heading * way.piece.bands.numbers, way.shifts])), axis=1).max()
        is_steady = abs(self._heading * np.median(way.speeds) - 1) < 0.1
        return bool(way.strip is self._strips[0] and is_steady and off < _EVIDENCE.declared_rows)

    def _follow(self, piece: Piece, is_last: bool) -> np.ndarray:
        """Returns the bands to carry over."""
        self._weigh_shapes(piece)
        # A place does not win by being the declared one before the angles have had their say.
        self._keep_the_likely(spare=self._trust)
        # Nor before the shapes have had theirs, where all of the pass is at hand.
        spare = self._trust * (self._shows_most and not is_last)
        if len(self._tracks) > 1:
            self._glance(spare)
        first = self._tracks[0]
        on_trial = first.is_new and not is_last and self._glance_at(first) < _EVIDENCE.confirmed
        leader = first.way
        kept = leader.worth_keeping
        to_the_end = np.append(abs(np.diff(leader.ys[kept]))[::-1].cumsum()[::-1], 0)
        lag = max(self._margin, min(_PIECES.longest_lag, to_the_end[kept >= leader.open_from].max(initial=0)))
        carried, waits = kept[to_the_end <= lag + self._margin], kept[to_the_end <= lag]
        for track in self._tracks:
            for placed in track.way.placed(range(self._done, len(piece.bands) if is_last else waits[0])):
                low, high = np.maximum(np.add(placed.own, placed.first), 0).astype(int)
                track.held.append((seen := self._look(placed) if len(self._tracks) > 1 else placed, slice(low, high)))
                if not isinstance(seen, RegisteredScan):
                    track.by_angles += seen.angle_evidence
                    track.by_shape -= min(_EVIDENCE.a_change * len(seen.changes), _EVIDENCE.most_changes)
            track.band, track.heading = carried[0], self._heading
            track.has_halted |= track.way.halts
        self._done = len(carried) - len(waits)
        leading = self._keep_the_likely(spare)
        self._placed |= leading.way.shows_its_place
        self._sure |= {leading.way.is_sure} if piece.has_detail else set()
        self._adrift |= piece.has_detail and not leading.way.shows_its_place
        if len(self._tracks) == 1 and not on_trial:
            for seen, rows in leading.held:
                self._unseen[:: 1 if leading.way.strip is self._strips[0] else -1][rows] = False
                self._decided.append(seen)
            leading.held = []
        return np.asarray(carried)

    def _glance(self, spare: float) -> None:
        """A few heads' angles rule out most of a train's equal units, for much less than a whole look."""
        glanced = zip(self._tracks, parallel_map(self._glance_at, self._tracks), strict=True)
        merits = [replace(track, by_angles=track.by_angles + evidence).merit for track, evidence in glanced]
        least = max(merits) - _EVIDENCE.decisive - spare
        self._tracks = [track for track, merit in zip(self._tracks, merits, strict=True) if merit > least]

    def _glance_at(self, track: _Track[Measured]) -> float:
        if (way := track.way).glanced is None:
            way.glanced = sum(map(self._evidence, way.placed(range(self._done, len(way.piece.bands)))))
        return way.glanced

    def _weigh_shapes(self, piece: Piece) -> None:
        starts = np.arange(self._done, len(piece.bands), _EVIDENCE.block)
        fits = np.add.reduceat([track.way.twists @ (2, 0, -1) for track in self._tracks], starts, axis=1)
        slack = _EVIDENCE.slack_share * np.add.reduceat(piece.detail, starts) + _EVIDENCE.slack
        lacks = np.clip((fits.max(axis=0) - fits - slack) / _EVIDENCE.unit, 0, _EVIDENCE.most_a_block)
        for track, lack in zip(self._tracks, lacks.sum(axis=1), strict=True):
            track.by_shape -= lack

    def _keep_the_likely(self, spare: float = 0.0) -> _Track[Measured]:
        """Returns the likeliest."""
        best, *others = sorted(self._tracks, key=lambda track: -track.merit)
        self._tracks, least = [best], best.merit - _EVIDENCE.decisive - spare
        for track in others:
            if track.merit > least and not any(track.way.is_like(t.way) for t in self._tracks):
                self._tracks.append(track)
        return best
