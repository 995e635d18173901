"""Points in the order of the travel, so that a place's can be found without an index. Lengths are in cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import call
from typing import Any, NamedTuple, Self

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.cells import LEAST_SPAN
from boltsight.geometry.height_maps import binned_heights, pixels_at
from boltsight.geometry.lanes import Lanes
from boltsight.geometry.transforms import Transform
from boltsight.inspection.certainty import SAMPLE_POINTS
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

# In rows, 200 m. Whatever lies farther from the middle of a frame is a stray.
_FARTHEST_ROW = 1 << 16
# So many points in a cell give its height well enough, and so many in a row show that it holds more than strays.
_ENOUGH_POINTS = 9

#: So many points in a row make a run. In a scan line they lie side by side, about as far as a head's patch is wide.
RUN_POINTS = 8 * WIDTH

#: Where a row lies. Its middle comes to `y`, and it is drawn out to `length`. It is turned about y by the angle whose
#: `cos` and `sin` these are. Then `shift` is added to x, with `slide` more over its length, `yaw` times x to y,
#: and `rise` to z.
PLACE = np.dtype([(name, np.float32) for name in ("y", "length", "cos", "sin", "shift", "slide", "yaw", "rise")])


def sample_of(points: np.ndarray) -> np.ndarray:
    return points[:: 1 + len(points) // SAMPLE_POINTS]


@dataclass(frozen=True, eq=False)
class CountedPoints:
    """Points that have been counted by row, so that they can be sorted straight into their place."""

    #: The points, in as many parts as threads may sort.
    parts: Sequence[np.ndarray]
    #: (parts, rows)
    counts: np.ndarray
    #: (3, 4) float32, into cells. The y that it gives is `lowest` in the first row.
    to_cells: np.ndarray
    lowest: int
    #: Each row's y as its scan declares it.
    numbers: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, to_cells: Transform) -> Self:
        """From (N, 3) float32 points."""
        if not len(points):
            return cls([], np.zeros((0, 0), np.int64), np.zeros((3, 4), np.float32), 0, np.zeros(0, np.int64))
        # Counted from a row nearby, so that float32 is enough however long the pass.
        ys = sample_of(points) @ to_cells.linear[1] + to_cells.shift[1]
        middle = int(np.sort(ys)[len(ys) // 2])
        matrix = np.column_stack([to_cells.linear, to_cells.shift - (0, middle, 0)]).astype(np.float32)
        parts = [points[slice(*span)] for span in spans(len(points), LEAST_SPAN, 1)]
        counts = parallel_map(lambda part: _counts(part, matrix, -_FARTHEST_ROW, 2 * _FARTHEST_ROW), parts)
        totals = reduce(np.add, counts)
        first, last = np.flatnonzero(totals >= min(_ENOUGH_POINTS, totals.max()))[[0, -1]].tolist()
        kept = np.array([each[first : last + 1] for each in counts], np.int64)
        lowest = first - _FARTHEST_ROW
        return cls(parts, kept, matrix, lowest, middle + lowest + np.arange(last + 1 - first))


class RunExtents(NamedTuple):
    """Where the runs of each row lie across the travel, so that a wide row need not be read for one place."""

    #: For each row, the number of its first run.
    firsts: np.ndarray
    #: (runs, 2): the least and the greatest x.
    xs: np.ndarray


@dataclass(frozen=True, eq=False)
class Rows:
    """A row is one cell long. Its points' y runs from 0 to 1."""

    points: np.ndarray
    #: Where each row's points begin, and where the last one's end.
    starts: np.ndarray
    #: Each row's y as its scan declares it.
    numbers: np.ndarray

    @staticmethod
    def of(points: np.ndarray, to_cells: Transform) -> "Rows":
        return NO_ROWS.followed_by(CountedPoints.of(points, to_cells))

    def __len__(self) -> int:
        return len(self.numbers)

    def between(self, start: int, end: int) -> Self:
        starts = self.starts[start : end + 1]
        return type(self)(self.points[starts[0] : starts[-1]], starts - starts[0], self.numbers[start:end])

    def only(self, indices: np.ndarray) -> "Rows":
        """Those at some rising indices."""
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        parts = [self.between(run[0], run[-1] + 1) for run in runs if len(run)] or [NO_ROWS]
        if len(parts) == 1:
            return parts[0]
        counts = np.concatenate([[0], *(np.diff(each.starts) for each in parts)])
        return Rows(np.concatenate([each.points for each in parts]), counts.cumsum(), self.numbers[indices])

    def followed_by(self, later: CountedPoints) -> "Rows":
        """With empty rows between the two. A row that both have a part of becomes one."""
        if not len(later.numbers):
            return self
        ends = len(self.points) + later.counts.sum(axis=0).cumsum()
        points = np.empty((ends[-1], 3), np.float32)
        starts_by_part = ends - later.counts[::-1].cumsum(axis=0)[::-1]
        jobs = [
            partial(_sort, part, starts, later.to_cells, later.lowest, points)
            for part, starts in zip(later.parts, starts_by_part, strict=True)
        ]
        parallel_map(call, [partial(np.copyto, points[: len(self.points)], self.points), *jobs])
        gap = np.arange(self.numbers[-1] + 1, later.numbers[0]) if len(self) else self.numbers
        starts = np.concatenate([self.starts, np.full(len(gap), len(self.points)), ends])
        numbers = np.concatenate([self.numbers, gap, later.numbers])
        twice = [len(self)] if len(self) and later.numbers[0] <= self.numbers[-1] else []
        return Rows(points, np.delete(starts, twice), np.delete(numbers, twice))

    def as_they_come(self, shift: float = 0.0) -> np.ndarray:
        """A `PLACE` for each row, one after the other from y = 0."""
        places = np.zeros(len(self), PLACE)
        places["y"] = np.arange(len(self)) + 0.5
        places["length"] = places["cos"] = 1
        places["shift"] = shift
        return places

    def laid(self, places: np.ndarray) -> np.ndarray:
        """Its points at those places."""
        return _laid(self.points, self.starts, places)

    def extents(self, places: np.ndarray) -> RunExtents:
        """Of its points at those places."""
        return _extents(self.points, self.starts, places)

    def heights(self, places: np.ndarray, spacing: float, rows: int, columns: int) -> np.ndarray:
        """The `height_image` of those. It takes only as many as it needs at their `spacing`."""
        step = max(1, int(spacing**-2 / _ENOUGH_POINTS))
        return _heights(self.points, self.starts, places, step, rows, columns)


NO_ROWS = Rows(np.empty((0, 3), np.float32), np.zeros(1, np.int64), np.empty(0, np.int64))


@inlined
def dot(x: Lanes, y: Lanes, z: Lanes, factors: np.ndarray) -> Lanes:
    return x * factors[0] + y * factors[1] + z * factors[2]


@inlined
def _moved(x: Lanes, y: Lanes, z: Lanes, matrix: np.ndarray, axis: int) -> Lanes:
    return x * matrix[axis, 0] + y * matrix[axis, 1] + z * matrix[axis, 2] + matrix[axis, 3]


@inlined
def _rows_of(ys: Lanes, lowest: int, rows: int, left: int) -> tuple[Lanes, int]:
    """Each point's row, and which of them have one."""
    row = lanes.floor(ys) - lowest
    return lanes.convert(row, np.int32), (row * -1 <= 0) & (row < rows) & blocks.present(left)


@kernel
def _counts(points: np.ndarray, matrix: np.ndarray, lowest: int, rows: int) -> np.ndarray:
    lanes.keep_loops()
    counts = np.zeros(rows, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        numbers, left = _rows_of(_moved(x, y, z, matrix, 1), lowest, rows, len(points) - first)
        while left:  # along a scan line, all are in one row
            row = lanes.lane(numbers, lanes.first_bit(left))
            own = left & (numbers == row)
            lanes.put(counts, row, lanes.get(counts, row) + lanes.count_bits(own))
            left ^= own
    return counts


@kernel
def _sort(points: np.ndarray, free: np.ndarray, matrix: np.ndarray, lowest: int, ordered: np.ndarray) -> None:
    """`free` comes holding where each row starts."""
    lanes.keep_loops()
    for first in range(0, len(points), WIDTH):
        u, v, w = blocks.rows(points, first)
        x, y, z = _moved(u, v, w, matrix, 0), _moved(u, v, w, matrix, 1), _moved(u, v, w, matrix, 2)
        numbers, left = _rows_of(y, lowest, len(free), len(points) - first)
        while left:
            row = lanes.lane(numbers, lanes.first_bit(left))
            own = left & (numbers == row)
            lanes.put(free, row, blocks.append_rows(ordered, lanes.get(free, row), own, x, y - lanes.floor(y), z))
            left ^= own


@inlined
def lay(x: Lanes, y: Lanes, z: Lanes, place: Any) -> tuple[Lanes, Lanes, Lanes]:
    """A point, or lanes of them, at their row's `PLACE`."""
    along = y - np.float32(0.5)
    laid_x = x * place.cos + z * place.sin + along * place.slide + place.shift
    laid_y = along * place.length + laid_x * place.yaw + place.y
    return laid_x, laid_y, z * place.cos - x * place.sin + place.rise


@kernel
def _laid(points: np.ndarray, starts: np.ndarray, places: np.ndarray) -> np.ndarray:
    laid = np.empty_like(points)
    for row in range(len(places)):
        for p in range(starts[row], starts[row + 1]):
            laid[p, 0], laid[p, 1], laid[p, 2] = lay(points[p, 0], points[p, 1], points[p, 2], places[row])
    return laid


@kernel
def _extents(points: np.ndarray, starts: np.ndarray, places: np.ndarray) -> RunExtents:
    """A run's last block may reach into the next row, which only widens its extent."""
    lanes.keep_loops()
    firsts = np.empty(len(places), np.int64)
    xs = np.empty((len(points) // RUN_POINTS + len(places), 2), np.float32)
    count = 0
    for row in range(len(places)):
        firsts[row] = count
        for run in range(starts[row], starts[row + 1], RUN_POINTS):
            leftmost = rightmost = lanes.splat(-np.inf, WIDTH)
            for first in range(run, min(run + RUN_POINTS, starts[row + 1]), WIDTH):
                x, y, z = blocks.rows(points, first)
                x, _, _ = lay(x, y, z, places[row])
                leftmost, rightmost = max(leftmost, x * -1), max(rightmost, x)
            xs[count, 0], xs[count, 1] = -lanes.largest(leftmost), lanes.largest(rightmost)
            count += 1
    return RunExtents(firsts, xs[:count])


@kernel
def _heights(
    points: np.ndarray, starts: np.ndarray, places: np.ndarray, step: int, rows: int, columns: int
) -> np.ndarray:
    """Of one in every `step` points."""
    lanes.keep_loops()
    room = len(points) // step + WIDTH
    pixels, zs = np.empty(room, np.int32), np.empty(room, np.float32)
    count = 0
    for row in range(len(places)):
        wanted = (starts[row + 1] - starts[row]) // step
        for first in range(0, wanted, WIDTH):
            x, y, z = _every(points, starts[row] + first * step, step, count + first, wanted - first)
            x, y, z = lay(x, y, z, places[row])
            lanes.store(pixels, count + first, pixels_at(x, y, rows, columns))
            lanes.store(zs, count + first, z)
        count += wanted
    return binned_heights(pixels[:count], zs[:count], rows, columns)


@inlined
def _every(points: np.ndarray, first: int, step: int, count: int, left: int) -> tuple[Lanes, Lanes, Lanes]:
    """A block of points, one from each `step`, of which `left` are wanted. So many were taken before them."""
    if step == 1:
        return blocks.rows(points, first)
    numbers = min(blocks.lane_numbers(), left - 1)
    # Jittered by multiples of the golden ratio, as even steps could line up with a grid's columns.
    jitter = ((numbers + count) * 40503 & 0xFFFF) * step >> 16
    at = (numbers * step + jitter + first) * 3
    ends = lanes.load_each(points, at + 1, 2)
    return lanes.load_each(points, at, 1), lanes.pick(ends, 0, 2, WIDTH), lanes.pick(ends, 1, 2, WIDTH)
