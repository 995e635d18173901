"""A piece of a pass, and the ways in which it can lie on a strip. Lengths are in cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boltsight.geometry.height_maps import height_image
from boltsight.inspection.registration.reference_map import ALONG, CELL_MM, NO_SLOPE, Strip, detail_of, slopes_of
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.rows import Bands, thinning
from boltsight.inspection.registration.tracking import beam_search
from boltsight.inspection.registration.tracking.beam_search import PARTS, SAME_ROWS, TURNING_ROWS
from boltsight.threads import parallel_map


@dataclass(frozen=True)
class _Fitting:
    #: A peak of this sharpness is as good as one measurement to a cell, and none counts for more than so many.
    sharpness: float = 30.0
    most_weight: float = 8.0
    #: The weight of the path itself, where no peak says more.
    path_weight: float = 0.03
    #: The standard deviations of a change in speed, and in sway, from row to row; and of the yaw.
    speed_change: float = 0.02
    sway_change: float = 0.006
    yaw: float = 0.012
    #: A band is taken once the vehicle has gone on by this much. It rolls back from that much on.
    least_step: float = 0.2
    reversal: float = 1.5
    #: Under this speed it may be about to stand, or to reverse.
    halting: float = 0.35


@dataclass(frozen=True)
class _Seeking:
    #: About two small heads' worth of squared twists. With less, a piece can neither find nor lose its place.
    least_detail: float = 70_000.0
    #: The correlation of twists that finds a place, that keeps one, and with which no other is looked for.
    finding: float = 0.58
    keeping: float = 0.35
    sure: float = 0.68
    #: So many of its rows are looked for, as far as this to each side, in rows with this share of their detail.
    rows: int = 3
    shifts: int = 22
    detail_share: float = 0.2
    #: A place with this share of the best one's gain is tried: for so many rows each way, and kept with that share.
    first_share: float = 0.6
    trials: tuple[tuple[int, float], ...] = ((6, 0.62), (20, 0.72))
    most_places: int = 5000
    #: Two ways differ where they lay this share of the detail apart.
    unlike: float = 0.15


_FITTING, _SEEKING = _Fitting(), _Seeking()


class _Traced(NamedTuple):
    path: np.ndarray
    gain: float
    agreed: int


class Piece:
    """Its x is the column in a strip that it is declared to lie in. Only the columns near the strip are read."""

    def __init__(self, bands: Bands, columns: int) -> None:
        self.bands, margin = bands, 2 * _SEEKING.shifts
        count, across = len(bands), bands.points[:: 1 + len(bands.points) // 4000, 0]
        low, high = np.clip(np.quantile(across, [0.001, 0.999]) if len(across) else (0, 0), -margin, columns + margin)
        self.column = int(low) - 1
        places = bands.places(np.arange(count) + 0.5, np.ones(count), np.full(count, -self.column))
        step = thinning(
            (max(1, np.count_nonzero(np.diff(bands.starts))) * (high - low + 1) / max(1, len(bands.points))) ** 0.5
        )
        heights = height_image(bands.laid(places, step), count, int(high) + 3 - self.column)
        self.slopes = slopes_of(heights)
        #: In mm, between its points at the nominal speed.
        self.spacing = CELL_MM * (max(1, int(np.isfinite(heights).sum())) / max(1, len(bands.points))) ** 0.5
        self.detail = detail_of(self.slopes)

    @property
    def has_detail(self) -> bool:
        return bool(self.detail.sum() > _SEEKING.least_detail)

    @cached_property
    def _reversed(self) -> np.ndarray:
        slopes = self.slopes[::-1].copy()
        slopes[:, ALONG:] *= np.where(slopes[:, ALONG:] == NO_SLOPE, 1, -1).astype(np.int8)
        return slopes

    def way_from(self, strip: Strip, y: float, shift: float, spread: int, speed: float) -> "Way":
        """With its first band near a place, and at about a speed."""
        start = int(y), round(shift) + self.column
        return Way(self, strip, _Traced(*beam_search.trace(self.slopes, strip.slopes, start, spread, speed, True)))

    def seek(self, strips: Sequence[Strip]) -> list["Way"]:
        """All the ways in which it fits."""
        parts = (part for part in np.array_split(np.arange(len(self.bands)), _SEEKING.rows) if len(part))
        rows = [
            r for part in parts if self.detail[r := int(part[self.detail[part].argmax()])] >= self.detail.max() / 10
        ]
        ways = list[Way]()
        for r, places in zip(rows, parallel_map(lambda r: self._tried(r, strips), rows), strict=True):
            for place in places:
                if not any(way.comes_near(r, *place) for way in ways):
                    ways.append(Way(self, place[0], self._through(r, *place, len(self.bands))))
        return [way for way in ways if way.correlation > _SEEKING.finding and way.shows_its_place]

    def _tried(self, r: int, strips: Sequence[Strip]) -> list[tuple[Strip, int, int, float]]:
        """A row's places and headings at which the rows about it fit too."""
        places = [(*place, heading) for place in self._places(r, strips) for heading in (1.0, -1.0)]
        for reach, share in _SEEKING.trials:
            gains = [self._through(r, *each, reach).gain for each in places]
            best = max(gains, default=0)
            places = [each for each, gain in zip(places, gains, strict=True) if gain > share * best]
        return places

    def _places(self, r: int, strips: Sequence[Strip]) -> list[tuple[Strip, int, int]]:
        """Where one row fits best by itself."""
        shifts, found = self.column + np.arange(-_SEEKING.shifts, _SEEKING.shifts + 1), []
        for strip in strips:
            rows = np.flatnonzero(strip.detail > _SEEKING.detail_share * self.detail[r])
            gains = beam_search.matches(self.slopes, r, strip.slopes, rows, shifts)
            best, along = gains.argmax(axis=1), np.zeros(len(strip.heights) + 4)
            along[rows + 2] = gains.max(axis=1)
            is_peak = np.all([along[rows + 2] >= along[rows + step] for step in range(5)], axis=0)
            found += [
                (along[row + 2], strip, row, shifts[s]) for row, s in zip(rows[is_peak], best[is_peak], strict=True)
            ]
        found = sorted(found, key=lambda each: -each[0])[: _SEEKING.most_places]
        return [(strip, int(row), int(s)) for gain, strip, row, s in found if gain > _SEEKING.first_share * found[0][0]]

    def _through(self, r: int, strip: Strip, row: int, shift: int, heading: float, reach: int) -> _Traced:
        """The path through a place, for so many rows before and after it."""
        backward, forward = self._reversed[len(self.bands) - 1 - r :][:reach], self.slopes[r:][:reach]
        earlier, before, _ = beam_search.trace(backward, strip.slopes, (row, shift), 0, -heading, False)
        later, after, agreed = beam_search.trace(forward, strip.slopes, (row, shift), 0, heading, False)
        return _Traced(np.concatenate([earlier[:0:-1] * (1, 1, -1), later]), before + after, r + agreed)


class Way:
    def __init__(self, piece: Piece, strip: Strip, traced: _Traced) -> None:
        self.piece, self.strip, self._path, columns = piece, strip, (path := traced.path), piece.slopes.shape[2]
        #: From this band on, it may yet turn out otherwise.
        self.open_from = traced.agreed
        #: What the angles of a few heads say for it, once they have been asked.
        self.glanced: float | None = None
        offsets, sharpness = beam_search.peaks(piece.slopes, strip.slopes, path).transpose(2, 0, 1)
        weights = np.minimum(sharpness / _FITTING.sharpness, _FITTING.most_weight)
        along, across = path[:, :1] + offsets[:, :PARTS], path[:, 1] + offsets[:, PARTS]
        arms = ((np.arange(PARTS) + 0.5) / PARTS - 0.5) * columns
        # Within a row, the parts' places differ by the yaw alone.
        sums = weights[:, :PARTS].sum(axis=1) + 1e-9
        levers = arms - (weights[:, :PARTS] @ arms / sums)[:, None]
        yaw = float(
            (weights[:, :PARTS] * levers * along).sum() / ((weights[:, :PARTS] * levers**2).sum() + _FITTING.yaw**-2)
        )
        ys = _curve(
            path[:, 0], (weights[:, :PARTS] * (along - yaw * arms)).sum(axis=1) / sums, sums, _FITTING.speed_change
        )
        shifts = _curve(path[:, 1], across, weights[:, PARTS], _FITTING.sway_change)
        #: For each band: the y of its middle in the strip, how far that moves on, and what is added to its x.
        self.speeds = np.gradient(ys) if len(ys) > 1 else path[:, 2].astype(float)
        self.ys, self.shifts, self.yaw = ys + 0.5, shifts - piece.column, yaw
        self._sharpness = sums
        places = np.column_stack([ys - yaw * columns / 2, self.speeds, shifts])
        #: By band: the sums of the product of its twists and the strip's, and of the squares of each.
        self.twists = beam_search.twist_sums(piece.slopes, strip.slopes, places, yaw)

    @property
    def correlation(self) -> float:
        agreed, own, theirs = self.twists.sum(axis=0)
        return float(agreed / (np.sqrt(own * theirs) + 1))

    @property
    def shows_its_place(self) -> bool:
        agreed = self.twists[:, 0].sum()
        return bool(self.correlation > _SEEKING.keeping and agreed > _SEEKING.keeping * _SEEKING.least_detail)

    @property
    def is_sure(self) -> bool:
        return self.shows_its_place and self.correlation > _SEEKING.sure

    @property
    def halts(self) -> bool:
        return bool(abs(self.speeds).min() < _FITTING.halting)

    @property
    def may_hold(self) -> bool:
        """Also where it has too little in common with the strip to tell."""
        return self.shows_its_place or bool(self.twists[:, 1:].sum(axis=0).max() < _SEEKING.least_detail)

    @property
    def lean(self) -> float:
        """How much the piece is tilted against the strip."""
        return max((float(np.hypot(*each.overlay.lean)) for each in self.placed(range(len(self.ys)))), default=0.0)

    @cached_property
    def sweeps(self) -> list[np.ndarray]:
        """The bands of each stretch of travel in one direction, without those that a stop repeats."""
        ys, sweeps, heading = self.ys.tolist(), [[0]], 0.0
        for band, y in enumerate(ys):
            step = y - ys[sweeps[-1][-1]]
            if heading * step < -_FITTING.reversal:
                heading = -heading
                sweeps.append([band])
            elif abs(step) > _FITTING.least_step and heading * step >= 0:
                heading = np.sign(step)
                sweeps[-1].append(band)
        return list(map(np.array, sweeps))

    @property
    def worth_keeping(self) -> np.ndarray:
        """The bands of its sweeps, and of each stop as many as tell that it was one."""
        moving, bands = np.concatenate(self.sweeps), np.arange(len(self.ys))
        return bands[bands - moving[np.searchsorted(moving, bands, "right") - 1] <= TURNING_ROWS]

    def spread_at(self, band: int) -> int:
        """How many rows it may be out by there, after bands with nothing to go by."""
        telling = np.flatnonzero(self._sharpness[: band + 1] > _FITTING.most_weight / 2)
        return 2 + (band - (telling[-1] if len(telling) else -len(self.ys))) // 2

    def comes_near(self, band: int, strip: Strip, row: int, shift: int, heading: float) -> bool:
        own_row, own_shift, own_heading = self._path[band].tolist()
        is_near = abs(own_row - row) <= SAME_ROWS and abs(own_shift - shift) <= SAME_ROWS
        return bool(is_near and strip is self.strip and own_heading == heading)

    def begins_like(self, other: "Way") -> bool:
        return self.comes_near(0, other.strip, *other._path[0])

    def is_like(self, other: "Way") -> bool:
        """Wherever the piece has detail."""
        apart = abs(self._path - other._path)[:, :2].max(axis=1) > SAME_ROWS
        return other.strip is self.strip and bool(
            self.piece.detail @ apart <= _SEEKING.unlike * self.piece.detail.sum()
        )

    def placed(self, own: range) -> Iterator[RegisteredScan]:
        """One for each sweep. Only the bands in `own` have the say."""
        for bands in self.sweeps:
            ys, owned = self.ys[bands], bands[(own.start <= bands) & (bands < own.stop)]
            if not len(owned) or np.ptp(ys) < 3 or ys.max() < 0 or ys.min() > len(self.strip.heights):
                continue
            first, piece = int(ys.min()) - 3, self.piece
            taken = piece.bands if len(bands) == len(self.ys) else piece.bands.only(bands)
            middle = piece.column + piece.slopes.shape[2] / 2
            places = taken.places(ys - first - self.yaw * middle, self.speeds[bands], self.shifts[bands], self.yaw)
            spacing = piece.spacing * float(np.median(abs(self.speeds[bands]))) ** 0.5
            say = self.ys[owned].min() - first - 2, self.ys[owned].max() - first + 2
            yield RegisteredScan(self.strip, taken, places, ys - first, first, spacing, say, halts=self.halts)


def _curve(path: np.ndarray, measured: np.ndarray, weights: np.ndarray, change: float) -> np.ndarray:
    """A smooth curve through the measurements. It may bend sharply here and there, as at a stop."""
    curve, values = path.astype(float), np.where(weights > 1e-6, measured, path) - path[0]
    stiffness, trust = np.full(max(0, len(path) - 2), change**-2), weights + _FITTING.path_weight
    for _ in range(3):
        curve = beam_search.smooth(values, trust, stiffness)
        stiffness = 1 / (change**2 + np.diff(curve, 2) ** 2)
        trust = (weights + _FITTING.path_weight) / (1 + (values - curve) ** 2)
    return curve + path[0]
