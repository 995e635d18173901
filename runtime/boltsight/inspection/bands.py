"""Points in the order of the travel, so that a place's can be found without an index. Lengths are in cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from boltsight.jit import inlined, kernel
from boltsight.reference.transform import Transform

# Whatever lies farther than this from the middle of a frame is a stray.
_MOST_BANDS = 1 << 16
_POINTS_A_CELL = 9


@dataclass(frozen=True, eq=False)
class Bands:
    """A band is one cell long. Its points' y runs from 0 to 1."""

    points: np.ndarray
    #: Where each band's points begin, and where the last one's end.
    starts: np.ndarray
    #: Each band's y as its scan declares it.
    numbers: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, to_cells: Transform) -> Self:
        """From (N, 3) float32 points."""
        middle = to_cells(points[:: 1 + len(points) // 1000])[:, 1]
        first = int(np.median(middle)) if len(points) else 0
        # Counted from a band nearby, so that float32 is enough however long the pass.
        moves = np.column_stack([to_cells.linear, to_cells.shift - (0, first, 0)]).astype(np.float32)
        counts = _counts(points, moves, -_MOST_BANDS, 2 * _MOST_BANDS)
        filled = np.flatnonzero(counts >= min(3, counts.max()))[[0, -1]] if len(points) else (0, -1)
        starts, lowest = np.append(0, counts[filled[0] : filled[1] + 1].cumsum()), int(filled[0]) - _MOST_BANDS
        return cls(_sorted(points, moves, lowest, starts), starts, first + lowest + np.arange(len(starts) - 1))

    def __len__(self) -> int:
        return len(self.numbers)

    def between(self, start: int, end: int) -> Self:
        starts = self.starts[start : end + 1]
        return type(self)(self.points[starts[0] : starts[-1]], starts - starts[0], self.numbers[start:end])

    def only(self, bands: np.ndarray) -> "Bands":
        """Those at some rising places."""
        runs = np.split(bands, np.flatnonzero(np.diff(bands) > 1) + 1)
        return joined([self.between(run[0], run[-1] + 1) for run in runs if len(run)])

    def followed_by(self, later: "Bands") -> "Bands":
        """With empty bands between the two. A band that both have a part of becomes one."""
        if not (len(self) and len(later)):
            return self if len(self) else later
        numbers = np.arange(self.numbers[-1] + 1, later.numbers[0])
        whole = joined([self, Bands(self.points[:0], np.zeros(len(numbers) + 1, np.int64), numbers), later])
        twice = [len(self)] if later.numbers[0] <= self.numbers[-1] else []
        return Bands(whole.points, np.delete(whole.starts, twice), np.delete(whole.numbers, twice))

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
def _moved(points: np.ndarray, p: int, moves: np.ndarray, axis: int) -> float:
    return (
        moves[axis, 0] * points[p, 0] + moves[axis, 1] * points[p, 1] + moves[axis, 2] * points[p, 2] + moves[axis, 3]
    )


@kernel
def _counts(points: np.ndarray, moves: np.ndarray, lowest: int, bands: int) -> np.ndarray:
    counts = np.zeros(bands, np.int64)
    for p in range(len(points)):
        band = np.floor(_moved(points, p, moves, 1)) - lowest
        if 0 <= band < bands:
            counts[np.uint64(band)] += 1
    return counts


@kernel
def _sorted(points: np.ndarray, moves: np.ndarray, lowest: int, starts: np.ndarray) -> np.ndarray:
    ordered, free = np.empty((starts[-1], 3), np.float32), starts[:-1].astype(np.uint64)
    for p in range(len(points)):
        y = _moved(points, p, moves, 1)
        band = np.floor(y) - lowest
        if 0 <= band < len(free):
            q = free[np.uint64(band)]
            ordered[q, 0], ordered[q, 1] = _moved(points, p, moves, 0), y - np.floor(y)
            ordered[q, 2], free[np.uint64(band)] = _moved(points, p, moves, 2), q + np.uint64(1)
    return ordered


@inlined
def lay(points: np.ndarray, p: int, places: np.ndarray, band: int) -> tuple[float, float]:
    """A point's x and y at its band's place."""
    x, y = points[p, 0], points[p, 1] - np.float32(0.5)
    return x + places[band, 2] + places[band, 3] * y, places[band, 0] + places[band, 1] * y + places[band, 4] * x


@kernel
def _laid(points: np.ndarray, starts: np.ndarray, places: np.ndarray, step: int) -> np.ndarray:
    laid, count = np.empty((len(points) // step + 1, 3), np.float32), 0
    for band in range(len(places)):
        for first in range(starts[band], starts[band + 1] - step + 1, step):
            # Not in even steps, which could line up with a grid's columns.
            p = first + ((count * 40503 & 0xFFFF) * step >> 16)
            laid[count, 0], laid[count, 1] = lay(points, p, places, band)
            laid[count, 2], count = points[p, 2], count + 1
    return laid[:count]


def thinning(spacing_cells: float) -> int:
    """One in so many points is enough for a height image."""
    return max(1, int(spacing_cells**-2 / _POINTS_A_CELL))
