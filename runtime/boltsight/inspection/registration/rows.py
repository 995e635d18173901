"""Points in the order of the travel, so that a place's can be found without an index. Lengths are in cells."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from boltsight.cached import cached
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.height_maps import height_image
from boltsight.geometry.lanes import Lanes
from boltsight.inspection.certainty import SAMPLE_POINTS
from boltsight.jit import inlined, kernel

#: So many points in a cell give its height well enough, and so many in a row show that it holds more than strays.
ENOUGH_POINTS = 9
#: So many points in a line make a run. In a profile they lie side by side, about as far as a head's patch is wide.
RUN_POINTS = 8 * WIDTH

#: Points that lie in one row: a grid's profile, or else all that the row has. They have `length` heights from `first`
#: on, of which `count` are not NaN. Their x and y are those from `plan` on, and `y` is added.
LINE = np.dtype([(name, np.int64) for name in ("first", "plan", "length", "count")] + [("y", np.float32)], align=True)
#: Where a row lies. Its middle comes to `y`, and it is drawn out to `length`. It is turned about y by the angle whose
#: `cos` and `sin` these are. Then `shift` is added to x, with `slide` more over its length, `yaw` times x to y,
#: and `rise` to z.
PLACE = np.dtype([(name, np.float32) for name in ("y", "length", "cos", "sin", "shift", "slide", "yaw", "rise")])


def sample_of(points: np.ndarray) -> np.ndarray:
    return points[:: 1 + len(points) // SAMPLE_POINTS]


class Coordinates(NamedTuple):
    """What lines refer to, as float32. The profiles of a grid all share one set of x and y.

    Each array ends in a spare block, so that the last line can be read in blocks too.
    """

    xs: np.ndarray
    ys: np.ndarray
    zs: np.ndarray
    #: (runs, 2): the least and the greatest of each run of `xs`, so that a wide row need not be read for one place.
    extents: np.ndarray

    @classmethod
    def of(cls, xs: np.ndarray, ys: np.ndarray, zs: np.ndarray) -> Self:
        return cls(xs, ys, zs, _extents(xs))


class LaidRows(NamedTuple):
    """For kernels: rows, and a `PLACE` for each."""

    coordinates: Coordinates
    lines: np.ndarray
    starts: np.ndarray
    places: np.ndarray


@dataclass(frozen=True, eq=False)
class Rows:
    """A row is one cell long. Its points' y runs from 0 to 1."""

    coordinates: Coordinates
    #: A `LINE` each, row after row.
    lines: np.ndarray
    #: Where each row's lines begin, and where the last one's end.
    starts: np.ndarray
    #: Each row's y as its scan declares it.
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    @cached
    def count(self) -> int:
        """Of its points."""
        return int(self.lines["count"].sum())

    def between(self, start: int, end: int) -> "Rows":
        starts = self.starts[start : end + 1]
        return Rows(self.coordinates, self.lines[starts[0] : starts[-1]], starts - starts[0], self.numbers[start:end])

    def only(self, indices: np.ndarray) -> "Rows":
        """Those at some rising indices."""
        return Rows(self.coordinates, *_lines_of(self.lines, self.starts, indices), self.numbers[indices])

    def followed_by(self, later: "Rows") -> "Rows":
        """With empty rows between the two. A row that both have a part of becomes one."""
        if not (len(self) and len(later)):
            return self if len(self) else later
        coordinates, lines = _joined(((self.coordinates, self.lines), (later.coordinates, later.lines)))
        gap = np.arange(self.numbers[-1] + 1, later.numbers[0])
        is_shared = int(later.numbers[0] <= self.numbers[-1])
        later_starts = len(self.lines) + later.starts[is_shared:]
        starts = np.concatenate([self.starts[:-1], np.full(len(gap), len(self.lines)), later_starts])
        return Rows(coordinates, lines, starts, np.concatenate([self.numbers, gap, later.numbers[is_shared:]]))

    def as_they_come(self, shift: float = 0.0) -> np.ndarray:
        """A `PLACE` for each row, one after the other from y = 0."""
        places = np.zeros(len(self), PLACE)
        places["y"] = np.arange(len(self)) + 0.5
        places["length"] = places["cos"] = 1
        places["shift"] = shift
        return places

    def at(self, places: np.ndarray) -> LaidRows:
        return LaidRows(self.coordinates, self.lines, self.starts, places)

    def laid(self, places: np.ndarray) -> np.ndarray:
        """Its (N, 3) points at those places."""
        return _laid(self.at(places), 1)

    def sample(self) -> np.ndarray:
        """Enough of its points to stand for all, as they come."""
        return _laid(self.at(self.as_they_come()), 1 + self.count // SAMPLE_POINTS)

    def heights(self, places: np.ndarray, spacing: float, rows: int, columns: int) -> np.ndarray:
        """The `height_image` of its points at those places. It takes only as many as it needs at their `spacing`."""
        step = max(1, int(spacing**-2 / ENOUGH_POINTS))
        return height_image(_laid(self.at(places), step), rows, columns)


_SPARE = np.zeros(WIDTH, np.float32)
NO_ROWS = Rows(
    Coordinates(_SPARE, _SPARE, _SPARE, np.empty((0, 2), np.float32)),
    np.empty(0, LINE),
    np.zeros(1, np.int64),
    np.empty(0, np.int64),
)


@inlined
def lay(coordinates: Coordinates, line: Any, at: int, place: Any) -> tuple[Lanes, Lanes, Lanes]:
    """A block of a line's points, from `at` on, at their row's `PLACE`. Those past the line's end are any numbers."""
    x = lanes.load(coordinates.xs, line.plan + at, WIDTH)
    y = lanes.load(coordinates.ys, line.plan + at, WIDTH)
    return _placed(x, y + line.y, lanes.load(coordinates.zs, line.first + at, WIDTH), place)


@inlined
def _lay_one_in(
    step: int, first_step: int, coordinates: Coordinates, line: Any, passed: int, place: Any
) -> tuple[Lanes, Lanes, Lanes]:
    """As `lay`, with one point of each of a block of steps. It is NaN where that point is another line's.

    Steps run on through all lines, of whose points so many have `passed` before this one.
    """
    if step == 1:
        return lay(coordinates, line, first_step - passed, place)
    numbers = blocks.lane_numbers() + first_step
    # Jittered by multiples of the golden ratio, as even steps could line up with a grid's columns.
    wanted = numbers * step + ((numbers * 40503 & 0xFFFF) * step >> 16) - passed
    at = max(min(wanted, line.length - 1), 0)
    x = lanes.load_each(coordinates.xs, at + line.plan, 1)
    y = lanes.load_each(coordinates.ys, at + line.plan, 1)
    z = lanes.load_each(coordinates.zs, at + line.first, 1)
    return _placed(x, y + line.y, blocks.where_set(at == wanted, z, np.nan), place)


@inlined
def _placed(x: Lanes, y: Lanes, z: Lanes, place: Any) -> tuple[Lanes, Lanes, Lanes]:
    along = y - np.float32(0.5)
    laid_x = x * place.cos + z * place.sin + along * place.slide + place.shift
    laid_y = along * place.length + laid_x * place.yaw + place.y
    return laid_x, laid_y, z * place.cos - x * place.sin + place.rise


@inlined
def _steps_over(line: Any, passed: int, step: int) -> tuple[int, int]:
    """From which up to which the steps reach into a line."""
    return passed // step, -(-(passed + line.length) // step)


@inlined
def _most_steps(lines: np.ndarray, step: int) -> int:
    count = 0
    for at in range(len(lines)):
        count += lines[at].length // step + 2
    return count


@kernel
def _laid(rows: LaidRows, step: int) -> np.ndarray:
    """One in every `step` points."""
    lanes.keep_loops()
    laid = blocks.room_for(_most_steps(rows.lines, step))
    count = passed = 0
    for row, place in enumerate(rows.places):
        for line in rows.lines[rows.starts[row] : rows.starts[row + 1]]:
            first, end = _steps_over(line, passed, step)
            for at in range(first, end, WIDTH):
                x, y, z = _lay_one_in(step, at, rows.coordinates, line, passed, place)
                count = blocks.append_rows(laid, count, (z < np.inf) & blocks.present(end - at), x, y, z)
            passed += line.length
    return laid[:count]


@kernel
def _extents(xs: np.ndarray) -> np.ndarray:
    lanes.keep_loops()
    count = len(xs) - WIDTH
    extents = np.empty((-(-count // RUN_POINTS), 2), np.float32)
    for run in range(len(extents)):
        leftmost = rightmost = lanes.splat(-np.inf, WIDTH)
        for first in range(run * RUN_POINTS, min((run + 1) * RUN_POINTS, count), WIDTH):
            x = lanes.where_less(blocks.lane_numbers(), count - first, lanes.load(xs, first, WIDTH), xs[first])
            leftmost, rightmost = max(leftmost, x * -1), max(rightmost, x)
        extents[run, 0], extents[run, 1] = -lanes.largest(leftmost), lanes.largest(rightmost)
    return extents


@kernel
def _lines_of(lines: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lines of some rising rows, and their starts."""
    kept, kept_starts = np.empty_like(lines), np.zeros(len(rows) + 1, np.int64)
    count = 0
    for at, row in enumerate(rows):
        for line in range(starts[row], starts[row + 1]):
            kept[count] = lines[line]
            count += 1
        kept_starts[at + 1] = count
    return kept[:count], kept_starts


@kernel
def _joined(parts: tuple[tuple[Coordinates, np.ndarray], ...]) -> tuple[Coordinates, np.ndarray]:
    """The lines of all parts, with new coordinates that hold nothing else."""
    line_count, size, plan_size = 0, WIDTH, WIDTH
    for _, lines in parts:
        line_count += len(lines)
        for at, line in enumerate(lines):
            size += line.length
            plan_size += line.length * _has_its_own_plan(lines, at)
    xs, ys, zs = np.empty(plan_size, np.float32), np.empty(plan_size, np.float32), np.empty(size, np.float32)
    joined = np.empty(line_count, LINE)
    count = size = plan_size = 0
    for coordinates, lines in parts:
        for at, line in enumerate(lines):
            if _has_its_own_plan(lines, at):
                _copy(coordinates.xs, line.plan, xs, plan_size, line.length)
                _copy(coordinates.ys, line.plan, ys, plan_size, line.length)
                plan_size += line.length
            _copy(coordinates.zs, line.first, zs, size, line.length)
            joined[count] = line
            joined[count].first, joined[count].plan = size, plan_size - line.length
            size += line.length
            count += 1
    return Coordinates(xs, ys, zs, _extents(xs)), joined


@inlined
def _has_its_own_plan(lines: np.ndarray, at: int) -> bool:
    return bool(at == 0 or lines[at].plan != lines[at - 1].plan)


@inlined
def _copy(source: np.ndarray, first: int, target: np.ndarray, at: int, count: int) -> None:
    for i in range(0, count, WIDTH):
        lanes.store(target, at + i, lanes.load(source, first + i, WIDTH))
