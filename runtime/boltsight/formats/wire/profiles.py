"""Profiles, singly or in blocks, become overlapping frames."""

import math
from dataclasses import dataclass

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import ScaledFrame
from boltsight.formats.wire.header import STACKED, numbers
from boltsight.formats.wire_options import ProfileOptions
from boltsight.frame import MM_PER_UNIT, UNKNOWN_UNITS, Frame

MAX_SENDERS = 64

_MAX_PROFILES = 50_000
# Travel against the run by more than this starts a new run. Less is an encoder's jitter.
_REVERSAL_MM = 10.0
# A number that goes back by more than this starts a new run. Less is a profile that was overtaken.
_OVERTAKEN_BY = 16
# Up to here float32 holds a y to 0.01 mm, and twice as many frames fit in the queue.
_FLOAT32_MM = 250_000.0


@dataclass(frozen=True, eq=False)
class ProfileBlock(ScaledFrame):
    """Its `points` are (rows, columns, 2) of x and z. The y of a run's first row is `first_y`."""

    step: float = 0.0
    first_y: float = 0.0


def is_profile(message: Frame) -> bool:
    return message.points.shape[-1] == 2


def fault_of(profile: Frame, options: ProfileOptions) -> str | None:
    """What keeps a profile from being stacked."""
    try:
        if _given_y(profile) is None and options.step_mm is None and not isinstance(profile, ProfileBlock):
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
    given = numbers(profile.header, "y", 1)
    return given[0] if given else None


def _rows(message: Frame) -> int:
    return len(message.points) if message.points.ndim == 3 else 1


class _Run:
    """The profiles of one sender while it travels one way."""

    def __init__(self, first: Frame, options: ProfileOptions, max_points: int) -> None:
        self._first = self.last = first
        self._options, self._max_points, self._mm = options, max_points, MM_PER_UNIT[first.units or "mm"]
        self._ys: list[float] = []
        self._lines: list[np.ndarray] = []
        self._oldest_new: Frame | None = None
        self._seam: float | None = None
        self._added = self._new = self._points = self._heading = self.idle_ns = 0
        self._holds_last = self._is_cut_short = False

    def goes_on_with(self, profile: Frame, y: float | None) -> bool:
        last = self.last
        restarted = profile.seq is not None and last.seq is not None and profile.seq < last.seq - _OVERTAKEN_BY
        turned = y is not None and bool(self._ys) and (self._ys[-1] - y) * self._heading * self._mm > _REVERSAL_MM
        same = all(getattr(profile.tags, name) == getattr(last.tags, name) for name in ("pass_id", "part", "vehicle"))
        return same and profile.units == last.units and not restarted and not turned

    def hole_mm(self, message: Frame, missing: int) -> float:
        """Measured where the run goes on beyond it, and else judged by the run's usual step."""
        if is_profile(message) and (y := _given_y(message)) is not None and self.goes_on_with(message, y):
            return abs(y - self._ys[-1]) * self._mm
        if len(self._ys) < 2:
            return math.inf
        return (missing * _rows(self.last) + 1) * abs(self._ys[-1] - self._ys[0]) * self._mm / (len(self._ys) - 1)

    def add(self, profile: Frame, y: float | None, received_ns: int) -> list[Frame]:
        is_block, last = isinstance(profile, ProfileBlock), self.last
        step = profile.step if isinstance(profile, ProfileBlock) else (self._options.step_mm or 0) / self._mm
        # What is missing is taken to have been as long as the message before it.
        if self._added and profile.seq is not None and last.seq is not None:
            self._added += (profile.seq - last.seq - 1) * _rows(last)
        if y is None:
            y = self._added * step + (self._first.first_y if isinstance(self._first, ProfileBlock) else 0)
        self.last, self._added = profile, self._added + _rows(profile)
        # A scanner that stands still repeats one line. That adds nothing, and counts as being idle.
        if self._ys and y == self._ys[-1] and not is_block:
            return []
        self.idle_ns, frames = received_ns + int(self._options.idle_s * 1e9), list[Frame]()
        for row, line in enumerate(profile.points if is_block else [profile.points]):
            if self._points + len(line) > self._max_points or len(self._ys) >= _MAX_PROFILES:
                frames += self.cut(final=False)
            self._ys.append(y + row * step)
            self._lines.append(line)
            self._oldest_new, self._new, self._points = (
                self._oldest_new or profile,
                self._new + 1,
                self._points + len(line),
            )
            travel_mm = (self._ys[-1] - self._ys[0]) * self._mm
            if not self._heading and abs(travel_mm) > _REVERSAL_MM:
                self._heading = 1 if travel_mm > 0 else -1
            if abs(travel_mm) >= self._options.frame_mm:
                frames += self.cut(final=False)
        return frames

    def cut(self, *, final: bool) -> list[Frame]:
        """The frame so far. It reports from the last seam to the next; a final one, to its end.

        If the run goes on after a final frame, the next one holds all of it, as it may have been too short to align.
        """
        if (first := self._oldest_new or (self.last if final and self._is_cut_short else None)) is None:
            return []
        ys = np.array(self._ys)
        is_small = isinstance(first, ProfileBlock) and abs(ys).max() * self._mm < _FLOAT32_MM
        points = np.empty((self._points, 3), np.float32 if is_small else np.float64)
        np.concatenate(self._lines, out=points[:, ::2])
        points[:, 1] = np.repeat(ys, list(map(len, self._lines)))
        if not isinstance(first, ProfileBlock):
            # Once it has a y, the (0, 0) of no return would no longer be known for what it is.
            points[(points[:, 0] == 0) & (points[:, 2] == 0), 2] = np.nan
        overlap = int(np.argmax(np.abs(ys - ys[-1]) * self._mm <= self._options.overlap_mm))
        # A frame that was cut for its size still has to make room.
        start = 0 if final else max(overlap, len(ys) // 2)
        seam = float(ys[start] + ys[-1]) / 2
        span = [self._seam, None if final else seam][:: self._heading or 1]
        header = {key: value for key, value in self.last.header.items() if key != "y"}
        header[STACKED] = {
            "count": self._new,
            "first": not (self._is_cut_short or self._holds_last),
            "last": final,
            "span_y": span,
            "holds_last": self._holds_last,
        }
        viewpoint = first.viewpoint and (first.viewpoint[0], float(ys.mean()), first.viewpoint[2])
        self._seam, self._holds_last, self._is_cut_short = self._seam if final else seam, final, not final
        self._ys, self._lines, self._oldest_new, self._new = self._ys[start:], self._lines[start:], None, 0
        self._points = sum(map(len, self._lines))
        return [Frame(points, first.units, first.source, first.seq, first.stamp_ns, viewpoint, header)]
