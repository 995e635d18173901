"""Points in the order of the travel, so that a place's can be found without an index. Lengths are in cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import call
from typing import Self

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes
from boltsight.geometry.transforms import Transform
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

# Whatever lies farther than this from the middle of a frame is a stray.
_MOST_BANDS = 1 << 16
_POINTS_A_CELL = 9
_LEAST_SPAN = 1 << 16


@dataclass(frozen=True, eq=False)
class Unsorted:
    """Points that have been counted by band, so that they can be sorted straight into their place."""

    #: The points in as many pieces as threads may sort, and (pieces, bands) counts.
    pieces: Sequence[np.ndarray]
    counts: np.ndarray
    #: (3, 4) float32, into cells. The y that it gives is `lowest` in the first band.
    moves: np.ndarray
    lowest: int
    numbers: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, to_cells: Transform) -> Self:
        """From (N, 3) float32 points."""
        middle = np.sort(to_cells(points[:: 1 + len(points) // 1000])[:, 1])
        first = int(middle[len(middle) // 2]) if len(points) else 0
        # Counted from a band nearby, so that float32 is enough however long the pass.
        moves = np.column_stack([to_cells.linear, to_cells.shift - (0, first, 0)]).astype(np.float32)
        pieces = [points[slice(*span)] for span in spans(len(points), _LEAST_SPAN, 1)]
        counts = parallel_map(lambda piece: _counts(piece, moves, -_MOST_BANDS, 2 * _MOST_BANDS), pieces)
        totals = reduce(np.add, counts)
        start, last = np.flatnonzero(totals >= min(3, totals.max()))[[0, -1]].tolist() if len(points) else (0, -1)
        kept, lowest = np.array([each[start : last + 1] for each in counts], np.int64), start - _MOST_BANDS
        return cls(pieces, kept, moves, lowest, first + lowest + np.arange(last + 1 - start))


@dataclass(frozen=True, eq=False)
class Bands:
    """A band is one cell long. Its points' y runs from 0 to 1."""

    points: np.ndarray
    #: Where each band's points begin, and where the last one's end.
    starts: np.ndarray
    #: Each band's y as its scan declares it.
    numbers: np.ndarray

    @staticmethod
    def of(points: np.ndarray, to_cells: Transform) -> "Bands":
        return joined([]).followed_by(Unsorted.of(points, to_cells))

    def __len__(self) -> int:
        return len(self.numbers)

    def between(self, start: int, end: int) -> Self:
        starts = self.starts[start : end + 1]
        return type(self)(self.points[starts[0] : starts[-1]], starts - starts[0], self.numbers[start:end])

    def only(self, bands: np.ndarray) -> "Bands":
        """Those at some rising places."""
        runs = np.split(bands, np.flatnonzero(np.diff(bands) > 1) + 1)
        return joined([self.between(run[0], run[-1] + 1) for run in runs if len(run)])

    def followed_by(self, later: Unsorted) -> "Bands":
        """With empty bands between the two. A band that both have a part of becomes one."""
        if not len(later.numbers):
            return self
        ends = len(self.points) + later.counts.sum(axis=0).cumsum()
        points, free = np.empty((ends[-1], 3), np.float32), ends - later.counts[::-1].cumsum(axis=0)[::-1]
        jobs = [
            partial(_sort, *each, later.moves, later.lowest, points) for each in zip(later.pieces, free, strict=True)
        ]
        parallel_map(call, [partial(np.copyto, points[: len(self.points)], self.points), *jobs])
        gap = np.arange(self.numbers[-1] + 1, later.numbers[0]) if len(self) else self.numbers
        starts = np.concatenate([self.starts, np.full(len(gap), len(self.points)), ends])
        numbers = np.concatenate([self.numbers, gap, later.numbers])
        twice = [len(self)] if len(self) and later.numbers[0] <= self.numbers[-1] else []
        return Bands(points, np.delete(starts, twice), np.delete(numbers, twice))

    def places(self, middles: np.ndarray, lengths: np.ndarray, shifts: np.ndarray, yaw: float = 0.0) -> np.ndarray:
        """For `laid`: each band's middle at a y, drawn to a length and shifted in x. `yaw` adds x's share to y."""
        slides = np.gradient(shifts) if len(self) > 1 else np.zeros(len(self))
        return np.column_stack([middles, lengths, shifts, slides, np.full(len(self), yaw)]).astype(np.float32)

    def laid(self, places: np.ndarray, step: int = 1) -> np.ndarray:
        """Its points at those places; or one in every `step` of them."""
        return _laid(self.points, self.starts, places, step)


def joined(pieces: Sequence[Bands]) -> Bands:
    if len(pieces) == 1:
        return pieces[0]
    counts = np.concatenate([[0], *(np.diff(each.starts) for each in pieces)])
    points = np.concatenate([np.empty((0, 3), np.float32), *(each.points for each in pieces)])
    return Bands(points, counts.cumsum(), np.concatenate([np.empty(0, np.int64), *(each.numbers for each in pieces)]))


@inlined
def _moved(x: Lanes, y: Lanes, z: Lanes, moves: np.ndarray, axis: int) -> Lanes:
    return x * moves[axis, 0] + y * moves[axis, 1] + z * moves[axis, 2] + moves[axis, 3]


@inlined
def _bands_of(ys: Lanes, lowest: int, bands: int, left: int) -> tuple[Lanes, int]:
    """Each point's band, and which of them have one."""
    band = lanes.floor(ys) - lowest
    return lanes.convert(band, np.int32), (band * -1 <= 0) & (band < bands) & blocks.present(left)


@kernel
def _counts(points: np.ndarray, moves: np.ndarray, lowest: int, bands: int) -> np.ndarray:
    lanes.keep_loops()
    counts = np.zeros(bands, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        numbers, left = _bands_of(_moved(x, y, z, moves, 1), lowest, bands, len(points) - first)
        while left:  # along a scan line, all are in one band
            band = lanes.lane(numbers, lanes.first_bit(left))
            own = left & (numbers == band)
            lanes.put(counts, band, lanes.get(counts, band) + lanes.count_bits(own))
            left ^= own
    return counts


@kernel
def _sort(points: np.ndarray, free: np.ndarray, moves: np.ndarray, lowest: int, ordered: np.ndarray) -> None:
    """`free` comes holding where each band starts."""
    lanes.keep_loops()
    for first in range(0, len(points), WIDTH):
        u, v, w = blocks.rows(points, first)
        x, y, z = _moved(u, v, w, moves, 0), _moved(u, v, w, moves, 1), _moved(u, v, w, moves, 2)
        numbers, left = _bands_of(y, lowest, len(free), len(points) - first)
        while left:
            band = lanes.lane(numbers, lanes.first_bit(left))
            own = left & (numbers == band)
            lanes.put(free, band, blocks.append_rows(ordered, lanes.get(free, band), own, x, y - lanes.floor(y), z))
            left ^= own


@inlined
def lay(x: Lanes, y: Lanes, places: np.ndarray, band: int) -> tuple[Lanes, Lanes]:
    """The x and y of a point, or of lanes of them, at their band's place."""
    y = y - np.float32(0.5)
    return x + places[band, 2] + y * places[band, 3], y * places[band, 1] + places[band, 0] + x * places[band, 4]


@kernel
def _laid(points: np.ndarray, starts: np.ndarray, places: np.ndarray, step: int) -> np.ndarray:
    laid, count = np.empty((len(points) // step + 1, 3), np.float32), 0
    for band in range(len(places)):
        for first in range(starts[band], starts[band + 1] - step + 1, step):
            # Not in even steps, which could line up with a grid's columns.
            p = first + ((count * 40503 & 0xFFFF) * step >> 16)
            laid[count, 0], laid[count, 1] = lay(points[p, 0], points[p, 1], places, band)
            laid[count, 2], count = points[p, 2], count + 1
    return laid[:count]


def thinning(spacing_cells: float) -> int:
    """One in so many points is enough for a height image."""
    return max(1, int(spacing_cells**-2 / _POINTS_A_CELL))
