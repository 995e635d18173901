"""Profiles, singly or in blocks, become overlapping frames."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from boltsight.cloud import VENDOR_MARKERS, admit
from boltsight.errors import InputError
from boltsight.formats.heightmap import ScaledFrame, channel_bytes, grid_heights, grid_places, is_marker
from boltsight.formats.wire.channels import scaled_pairs
from boltsight.formats.wire.header import LARGEST_NUMBER, STACKED, numbers, steps_between
from boltsight.formats.wire.odometer import REVERSAL_MM, Leg, Odometer
from boltsight.formats.wire_options import ProfileOptions
from boltsight.frame import MM_PER_UNIT, NO_POINTS, UNKNOWN_UNITS, Frame, GridFrame, GridPoints, RowCounters, Vector
from boltsight.geometry.checks import frozen
from boltsight.jit import kernel
from boltsight.tags import Tags

MAX_SENDERS = 64

_MAX_PROFILES = 50_000
# A number that goes back by more than this starts a new run. Less is a profile that was overtaken.
_OVERTAKEN_BY = 16
# Up to here float32 holds a y to 0.01 mm.
_FLOAT32_MM = 250_000.0
_BYTES_A_MESSAGE = 1000
# While an encoder stands, the view has moved if so large a share of its heights has changed by so many mm.
_MOVED_SHARE = 0.25
_MOVED_MM = 5.0

#: A message, and those of its rows that a frame has.
_Block = tuple[Frame, Sequence[int]]


@dataclass(frozen=True, eq=False)
class ProfileBlock(ScaledFrame):
    """Its `points` are (rows, columns, 1) heights as they came. The offset's y is that of a run's first row."""

    scale: Vector = (1.0, 1.0, 1.0)
    offset: Vector = (0.0, 0.0, 0.0)
    invalid: Sequence[float] = ()
    #: The (rows, columns) x as they came, where each point has its own.
    xs: np.ndarray | None = None

    @property
    def held_bytes(self) -> int:
        return channel_bytes(self.points[..., 0])

    def lines(self, rows: slice | Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The x of its columns, or of each point where they are uneven; and some rows' z."""
        if self.xs is not None:
            return scaled_pairs(self.xs[rows], self.points[rows, :, 0], self.scale, self.offset, self.invalid)
        heights = self.points[rows, :, 0]
        zs = np.empty(heights.shape, np.float32)
        self.scale_into(zs, heights)
        return grid_places(heights.shape[1], self.scale[0], self.offset[0]), zs

    def scale_into(self, zs: np.ndarray, heights: np.ndarray) -> None:
        """The float32 z of some of its rows. Most scanners send 16 bits, whose every value is scaled only once."""
        if heights.dtype.kind in "iu" and heights.itemsize == 2:
            table = _heights_by_bits(heights.dtype, self.scale[2], self.offset[2], tuple(self.invalid))
            _look_up(frozen(heights.view(np.uint16), np.uint16), table, zs)
        else:
            with np.errstate(over="ignore"):
                zs[:] = grid_heights(heights, self.scale, self.offset, self.invalid)


class ProfileLine(ProfileBlock):
    """A single profile, as a block of one row. The y of its scale and its offset say nothing."""


class _StackedGrid(GridPoints):
    def __init__(self, xs: np.ndarray, ys: np.ndarray, zs: np.ndarray) -> None:
        self._xs, self._ys, self._zs = xs, ys, zs

    @property
    def xs(self) -> np.ndarray:
        return self._xs

    @property
    def ys(self) -> np.ndarray:
        return self._ys

    def zs_at(self, index: slice | tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return self._zs[index]


@dataclass(frozen=True, eq=False)
class Stack(Frame):
    """Profiles that make a frame. They wait as they came, in a fraction of the room, until `with_points` is asked."""

    #: For each profile: its message, its row in that, and its y.
    messages: Sequence[Frame] = ()
    rows: Sequence[int] = ()
    ys: Sequence[float] = ()

    @property
    def count(self) -> int:
        return _count(self.messages)

    @property
    def held_bytes(self) -> int:
        return sum(message.held_bytes + _BYTES_A_MESSAGE for message in set(self.messages))

    @property
    def with_points(self) -> Frame:
        """Profiles that all have the same columns stay a grid."""
        blocks = list(self._blocks())
        ys = np.array(self.ys)
        is_small = abs(ys).max() * MM_PER_UNIT[self.units or "mm"] < _FLOAT32_MM
        if is_small and all(isinstance(message, ProfileBlock) for message, _ in blocks):
            ys = ys.astype(np.float32)
        columns = {_columns_of(message) for message, _ in blocks}
        if len(columns) == 1 and (shared := columns.pop()):
            return GridFrame.of(_grid_of(blocks, grid_places(*shared), ys), *self._fields)
        return Frame(_points_of(blocks, ys), *self._fields)

    @property
    def without_points(self) -> Frame:
        return Frame(self.points, *self._fields)

    def of_rows(self, rows: slice) -> "Stack":
        """With only some of its profiles."""
        return replace(self, messages=self.messages[rows], rows=self.rows[rows], ys=self.ys[rows])

    def _blocks(self) -> Iterator[_Block]:
        """Each with the rows that it has of it. Single profiles of one kind are joined, to be scaled at once."""
        start = 0
        for _, of_one_kind in groupby(Counter(self.messages).items(), lambda pair: _kind_of(pair[0])):
            messages, counts = zip(*of_one_kind, strict=True)
            if isinstance(first := messages[0], ProfileLine):
                xs = None if first.xs is None else np.concatenate([each.xs for each in messages])
                yield first.but(points=np.concatenate([each.points for each in messages]), xs=xs), range(len(messages))
            else:
                yield first, self.rows[start : start + sum(counts)]
            start += sum(counts)

    @property
    def _fields(self) -> tuple[Any, ...]:
        return self.units, self.source, self.seq, self.stamp_ns, self.viewpoint, self.header


def _kind_of(message: Frame) -> object:
    if not isinstance(message, ProfileLine):
        return message
    xs_type = None if message.xs is None else message.xs.dtype.str
    return message.points.shape, message.points.dtype, xs_type, message.scale, message.offset, message.invalid


def _as_index(rows: Sequence[int]) -> slice | Sequence[int]:
    """A slice where none is left out, as that copies nothing."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows


def _columns_of(message: Frame) -> tuple[int, float, float] | None:
    """Their number, their pitch and the first one's x. None where each point has its own x."""
    if isinstance(message, ProfileBlock) and message.xs is None:
        return _width(message), message.scale[0], message.offset[0]
    return None


def _grid_of(blocks: Sequence[_Block], xs: np.ndarray, ys: np.ndarray) -> GridPoints:
    zs, start = np.empty((len(ys), len(xs)), np.float32), 0
    for message, rows in blocks:
        assert isinstance(message, ProfileBlock)
        message.scale_into(zs[start : start + len(rows)], message.points[_as_index(rows), :, 0])
        start += len(rows)
    return _StackedGrid(xs.astype(np.float32).astype(ys.dtype), ys, zs)


def _points_of(blocks: Sequence[_Block], ys: np.ndarray) -> np.ndarray:
    points = np.empty((sum(len(rows) * _width(message) for message, rows in blocks), 3), ys.dtype)
    start = place = 0
    for message, rows in blocks:
        own = points[start : start + len(rows) * _width(message)].reshape(len(rows), _width(message), 3)
        own[..., 0], own[..., 2] = _lines(message, _as_index(rows))
        own[..., 1] = ys[place : place + len(rows), None]
        start, place = start + len(rows) * _width(message), place + len(rows)
    return points


@lru_cache(maxsize=MAX_SENDERS)
def _heights_by_bits(kind: np.dtype, scale: float, offset: float, invalid: Sequence[float]) -> np.ndarray:
    values = np.arange(1 << 16, dtype=np.uint16).view(kind)
    with np.errstate(over="ignore"):
        return grid_heights(values[None], (1, 1, scale), (0, 0, offset), invalid)[0].astype(np.float32)


@kernel
def _look_up(bits: np.ndarray, table: np.ndarray, zs: np.ndarray) -> None:
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            zs[row, column] = table[bits[row, column]]


def warm_up() -> None:
    block = ProfileBlock(np.ones((1, 1, 1), np.uint16), "mm")
    _ = admit(Stack(NO_POINTS, "mm", messages=[block], rows=[0], ys=[0.0]).with_points.table, "mm").points


def _lines(message: Frame, rows: slice | Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(message, ProfileBlock):
        xs, zs = message.lines(rows)
        return xs.astype(np.float32), zs.astype(np.float32)
    # Once it has a y, the (0, 0) of no return would no longer be known for what it is.
    xs, zs = message.points.T
    return xs, np.where(np.logical_or(xs, zs), zs, np.nan)


def _width(message: Frame) -> int:
    return message.points.shape[-2]


def _count(messages: Sequence[Frame]) -> int:
    return sum(_width(message) * rows for message, rows in Counter(messages).items())


def is_profile(message: Frame) -> bool:
    return message.table.shape[-1] < 3


def shows_nothing(message: Frame) -> bool:
    """Whether none of its points has a measurement."""
    if not message.count:
        return True
    if is_profile(message):
        return not _has_a_height(_lines(message, slice(None))[1])
    # A sample spares nearly all frames a look at every point. Some sensors write zeros for no return.
    samples = (message.table[::step] for step in (1 + len(message.table) // 1000, 1))
    return not any(_has_a_height(points[points.any(axis=1), 2]) for points in samples)


def _has_a_height(heights: np.ndarray) -> bool:
    return bool((np.isfinite(heights) & ~is_marker(heights, VENDOR_MARKERS)).any())


def fault_of(profile: Frame, options: ProfileOptions) -> str | None:
    """What keeps a profile from being stacked."""
    try:
        if _given_y(profile) is None and options.step_mm is None and type(profile) is not ProfileBlock:
            return "a profile needs a y in its header, or wire.profiles.step_mm in the config"
    except InputError as error:
        return str(error)
    return None if profile.units else UNKNOWN_UNITS


class Stacker:
    """Keeps a run for each topic and sensor. Time comes from the caller, so a recording stacks as it did live."""

    def __init__(self, max_points: int) -> None:
        self._max_points = max_points
        self._runs: dict[tuple[str | None, str | None], _Run] = {}

    def add(self, profile: Frame, received_ns: int, options: ProfileOptions) -> list[Frame]:
        """`profile.points` is (N, 2) of x and z, or a block of those, and has no fault. Returns the frames it ends."""
        y, sender, frames = _given_y(profile), (profile.source, profile.tags.sensor), []
        if sender not in self._runs and len(self._runs) == MAX_SENDERS:
            frames += self._runs.pop(next(iter(self._runs))).cut(final=True)
        run = self._runs.get(sender)
        if run is None or not run.goes_on_with(profile, y):
            frames += run.cut(final=True) if run else []
            run = self._runs[sender] = _Run(profile, options, self._max_points)
        return frames + run.add(profile, y, received_ns)

    def end(self, message: Frame) -> list[Frame]:
        """The frames that a message's `pass_end` finishes. A named pass may be carried on, and its runs with it."""
        if message.tags.pass_id is not None:
            return self.flush_pass(message.tags.pass_id)
        run = self._runs.pop((message.source, message.tags.sensor), None)
        return run.cut(final=True) if run else []

    def flush(self, now_ns: float = math.inf) -> list[Frame]:
        """The unfinished frames of the runs that have gone idle; by default, of all."""
        return [frame for run in self._runs.values() if now_ns > run.idle_ns for frame in run.cut(final=True)]

    def flush_pass(self, pass_id: str) -> list[Frame]:
        """The unfinished frames of all sensors in one pass."""
        runs = (run for run in self._runs.values() if run.last.tags.pass_id == pass_id)
        return [frame for run in runs for frame in run.cut(final=True)]

    def hole_mm(self, message: Frame, missing: int) -> float:
        """The travel that goes unseen where so many of a sender's profiles are missing, up to or with this message."""
        run = self._runs.get((message.source, message.tags.sensor))
        return run.hole_mm(message, missing) if run else math.inf


def _given_y(profile: Frame) -> float | None:
    if type(y := profile.header.get("y")) is float and abs(y) < LARGEST_NUMBER:  # as most are, and much quicker
        return y
    given = numbers(profile.header, "y", 1)
    return given[0] if given else None


def _names_of(tags: Tags) -> tuple[str | None, ...]:
    return tags.pass_id, tags.part, tags.vehicle


def _steps(before: Frame, after: Frame) -> int:
    """Without numbers, nothing is taken to be missing."""
    return 1 if before.seq is None or after.seq is None else steps_between(before.seq, after.seq)


def _rows(message: Frame) -> int:
    return len(message.points) if message.points.ndim == 3 else 1


class _Run:
    """The profiles of one sender. Where they turn round within a message, it begins again."""

    def __init__(self, first: Frame, options: ProfileOptions, max_points: int) -> None:
        self.last = first
        self._options, self._max_points, self._mm = options, max_points, MM_PER_UNIT[first.units or "mm"]
        self._start_y = first.offset[1] if type(first) is ProfileBlock else 0.0
        self._added = self.idle_ns = 0
        self._odometer: Odometer | None = None
        self._standing_view: np.ndarray | None = None
        self._begin()

    def _begin(self) -> None:
        self._ys: list[float] = []
        self._messages, self._rows = list[Frame](), list[int]()
        self._oldest_new: Frame | None = None
        self._seam: float | None = None
        self._new = self._points = self._heading = 0
        self._holds_last = self._is_cut_short = False

    def goes_on_with(self, profile: Frame, y: float | None) -> bool:
        last = self.last
        restarted = _steps(last, profile) < -_OVERTAKEN_BY
        turned = y is not None and bool(self._ys) and (self._ys[-1] - y) * self._heading * self._mm > REVERSAL_MM
        same = profile.tags is last.tags or _names_of(profile.tags) == _names_of(last.tags)
        same &= (profile.row_counters is None) == (last.row_counters is None)
        return same and profile.units == last.units and not restarted and not turned

    def hole_mm(self, message: Frame, missing: int) -> float:
        """Measured where the run goes on beyond it, and else judged by the run's usual step."""
        if is_profile(message) and (y := _given_y(message)) is not None and self.goes_on_with(message, y):
            return abs(y - self._ys[-1]) * self._mm
        if len(self._ys) < 2:
            return math.inf
        return (missing * _rows(self.last) + 1) * abs(self._ys[-1] - self._ys[0]) * self._mm / (len(self._ys) - 1)

    def add(self, profile: Frame, y: float | None, received_ns: int) -> list[Frame]:
        frames = list[Frame]()
        for leg in self._legs(profile, y):
            if leg.reverses:
                frames += self.cut(final=True)
                self._begin()
            # A scanner that stands still adds nothing, and counts as being idle.
            if leg.rows:
                self.idle_ns = received_ns + int(self._options.idle_s * 1e9)
                frames += self._stack(profile, leg.rows, leg.ys)
        return frames

    def _legs(self, profile: Frame, y: float | None) -> list[Leg]:
        """Its rows' places: from the `y` that it gives, else by its counters, else by its number."""
        step = profile.scale[1] if type(profile) is ProfileBlock else (self._options.step_mm or 0) / self._mm
        # What is missing is taken to have been as long as the message before it.
        missing = (_steps(self.last, profile) - 1) * _rows(self.last) if self._added else 0
        first = self._added + missing
        self.last, self._added = profile, first + _rows(profile)
        if y is None and profile.row_counters:
            return self._counted_legs(profile, profile.row_counters, step, missing)
        if y is None:
            y = first * step + self._start_y
        if self._ys and y == self._ys[-1] and type(profile) is not ProfileBlock:
            return []
        rows = list(range(_rows(profile)))
        return [Leg(rows, [y + row * step for row in rows])]

    def _counted_legs(self, profile: Frame, counters: RowCounters, step: float, missing: int) -> list[Leg]:
        self._odometer = odometer = self._odometer or Odometer(self._start_y * self._mm)
        legs = odometer.legs(counters, step * self._mm, missing)
        if not odometer.stands:
            self._standing_view = None
        elif self._has_moved(_lines(profile, slice(-1, None))[1].ravel()):
            odometer.doubt_the_encoder()
        return [leg._replace(ys=[y / self._mm for y in leg.ys]) for leg in legs]

    def _has_moved(self, view: np.ndarray) -> bool:
        """Since the encoder came to a stand."""
        if self._standing_view is None or len(self._standing_view) != len(view):
            self._standing_view = view
        with np.errstate(invalid="ignore"):
            changes = abs(view - self._standing_view) * self._mm
        return bool(np.count_nonzero(changes > _MOVED_MM) > _MOVED_SHARE * np.count_nonzero(np.isfinite(view)))

    def _stack(self, profile: Frame, rows: list[int], ys: list[float]) -> list[Frame]:
        frames, width, start = list[Frame](), _width(profile), 0
        while start < len(ys):
            if self._points + width > self._max_points or len(self._ys) >= _MAX_PROFILES:
                frames += self.cut(final=False)
            room = max(1, min((self._max_points - self._points) // max(1, width), _MAX_PROFILES - len(self._ys)))
            count, is_full = self._travel(ys[start : start + room])
            self._messages += [profile] * count
            self._rows += rows[start : start + count]
            self._ys += ys[start : start + count]
            self._oldest_new, start = self._oldest_new or profile, start + count
            self._new, self._points = self._new + count, self._points + count * width
            frames += self.cut(final=False) if is_full else []
        return frames

    def _travel(self, ys: list[float]) -> tuple[int, bool]:
        """How many of these rows the frame takes, and whether that makes it long enough. It notes the heading."""
        first, frame_mm = (self._ys or ys)[0], self._options.frame_mm
        if self._heading and max(max(ys) - first, first - min(ys)) * self._mm < frame_mm:
            return len(ys), False
        for count, y in enumerate(ys, 1):
            travel_mm = (y - first) * self._mm
            if not self._heading and abs(travel_mm) > REVERSAL_MM:
                self._heading = 1 if travel_mm > 0 else -1
            if not -frame_mm < travel_mm < frame_mm:
                return count, True
        return len(ys), False

    def cut(self, *, final: bool) -> list[Frame]:
        """The frame so far. It reports from the last seam to the next; a final one, to its end.

        If the run goes on after a final frame, the next one holds all of it, as it may have been too short to align.
        """
        if (first := self._oldest_new or (self.last if final and self._is_cut_short else None)) is None:
            return []
        ys = np.array(self._ys)
        overlap = int(np.argmax(np.abs(ys - ys[-1]) * self._mm <= self._options.overlap_mm))
        # A frame that was cut for its size still has to make room.
        start = 0 if final else max(overlap, len(ys) // 2)
        seam = float(ys[start] + ys[-1]) / 2
        heading = self._heading or 1
        span = [self._seam, None if final else seam][::heading]
        header = {key: value for key, value in self.last.header.items() if key != "y"}
        header[STACKED] = {
            "count": self._new,
            "first": not (self._is_cut_short or self._holds_last),
            "last": final,
            "span_y": span,
            "heading": heading,
            "holds_last": self._holds_last,
        }
        viewpoint = first.viewpoint and (first.viewpoint[0], float(ys.mean()), first.viewpoint[2])
        self._seam, self._holds_last, self._is_cut_short = self._seam if final else seam, final, not final
        held = self._messages, self._rows, self._ys
        self._messages, self._rows, self._ys = self._messages[start:], self._rows[start:], self._ys[start:]
        self._oldest_new, self._new, self._points = None, 0, _count(self._messages)
        return [Stack(NO_POINTS, first.units, first.source, first.seq, first.stamp_ns, viewpoint, header, *held)]
