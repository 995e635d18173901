"""Single profiles become overlapping frames."""

import math
from dataclasses import replace

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.wire.header import STACKED, numbers
from boltsight.formats.wire_options import ProfileOptions
from boltsight.frame import MM_PER_UNIT, UNKNOWN_UNITS, Frame

MAX_SENDERS = 64

_MAX_PROFILES = 50_000
# Travel against the run by more than this starts a new run. Less is an encoder's jitter.
_REVERSAL_MM = 10.0
# A number that goes back by more than this starts a new run. Less is a profile that was overtaken.
_OVERTAKEN_BY = 16


def is_profile(message: Frame) -> bool:
    return message.points.shape[1] == 2


def fault_of(profile: Frame, options: ProfileOptions) -> str | None:
    """What keeps a profile from being stacked."""
    try:
        if _given_y(profile) is None and options.step_mm is None:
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
        """`profile.points` is (N, 2): x and z, and it has no fault. Returns the frames that it completes."""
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
        self._holds_last = False

    def goes_on_with(self, profile: Frame, y: float | None) -> bool:
        last = self.last
        restarted = profile.seq is not None and last.seq is not None and profile.seq < last.seq - _OVERTAKEN_BY
        turned = y is not None and bool(self._ys) and (self._ys[-1] - y) * self._heading * self._mm > _REVERSAL_MM
        same = (profile.tags.pass_id, profile.tags.part) == (last.tags.pass_id, last.tags.part)
        return same and profile.units == last.units and not restarted and not turned

    def hole_mm(self, message: Frame, missing: int) -> float:
        """Measured where the run goes on beyond it, and else judged by the run's usual step."""
        if is_profile(message) and (y := _given_y(message)) is not None and self.goes_on_with(message, y):
            return abs(y - self._ys[-1]) * self._mm
        if len(self._ys) < 2:
            return math.inf
        return (missing + 1) * abs(self._ys[-1] - self._ys[0]) * self._mm / (len(self._ys) - 1)

    def add(self, profile: Frame, y: float | None, received_ns: int) -> list[Frame]:
        if y is None:
            first = self._first.seq
            steps = self._added if profile.seq is None or first is None else profile.seq - first
            y = steps * (self._options.step_mm or 0) / self._mm
        self.last, self._added = profile, self._added + 1
        # A scanner that stands still repeats one line. That adds nothing, and counts as being idle.
        if self._ys and y == self._ys[-1]:
            return []
        full = self._points + len(profile.points) > self._max_points or len(self._ys) >= _MAX_PROFILES
        frames = self.cut(final=False) if full else []
        self._ys.append(y)
        self._lines.append(profile.points)
        self._points, self.idle_ns = self._points + len(profile.points), received_ns + int(self._options.idle_s * 1e9)
        self._oldest_new, self._new = self._oldest_new or profile, self._new + 1
        travel_mm = (y - self._ys[0]) * self._mm
        if not self._heading and abs(travel_mm) > _REVERSAL_MM:
            self._heading = 1 if travel_mm > 0 else -1
        return frames + (self.cut(final=False) if abs(travel_mm) >= self._options.frame_mm else [])

    def cut(self, *, final: bool) -> list[Frame]:
        """The frame so far. It reports from the last seam to the next; a final one, to its end.

        If the run goes on after a final frame, the next one holds all of it, as it may have been too short to align.
        """
        if (first := self._oldest_new) is None:
            return []
        ys, lines = np.array(self._ys), np.concatenate(self._lines)
        points = np.column_stack((lines[:, 0], np.repeat(ys, list(map(len, self._lines))), lines[:, 1]))
        # Once it has a y, the (0, 0) of no return would no longer be known for what it is.
        points[(lines[:, 0] == 0) & (lines[:, 1] == 0), 2] = np.nan
        overlap = int(np.argmax(np.abs(ys - ys[-1]) * self._mm <= self._options.overlap_mm))
        # A frame that was cut for its size still has to make room.
        start = 0 if final else max(overlap, len(ys) // 2)
        seam = float(ys[start] + ys[-1]) / 2
        span = [self._seam, None if final else seam][:: self._heading or 1]
        header = {key: value for key, value in self.last.header.items() if key != "y"}
        header[STACKED] = {
            "count": self._new,
            "first": first is self._first,
            "span_y": span,
            "holds_last": self._holds_last,
        }
        viewpoint = first.viewpoint and (first.viewpoint[0], float(ys.mean()), first.viewpoint[2])
        self._seam, self._holds_last = self._seam if final else seam, final
        self._ys, self._lines, self._oldest_new, self._new = self._ys[start:], self._lines[start:], None, 0
        self._points = sum(map(len, self._lines))
        return [replace(first, points=points, viewpoint=viewpoint, header=header)]
