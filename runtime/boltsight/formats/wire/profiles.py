"""Single profiles become overlapping frames, and a bolt that two of them hold is reported once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.wire.header import STACKED, name_of, numbers
from boltsight.formats.wire.options import ProfileOptions
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.result import Bolt, DetectedObject, Result

Detection = TypeVar("Detection", Bolt, DetectedObject)

_MAX_SENDERS = 64
_MAX_PROFILES = 50_000
# Two measurements of one bolt agree within this, and the centres of two M6 heads cannot be as close.
_SAME_MM = 5.0
# Travel against the run by more than this starts a new run. Less is an encoder's jitter.
_REVERSAL_MM = 10.0


class Stacker:
    """Keeps a run for each topic and sensor. Time comes from the caller, so a recording stacks as it did live."""

    def __init__(self, options: ProfileOptions, max_points: int) -> None:
        self._options, self._max_points = options, max_points
        self._runs: dict[tuple[str | None, str | None], _Run] = {}

    def add(self, profile: Frame, received_ns: int) -> list[Frame]:
        """`profile.points` is (N, 2): x and z. Returns the frames that it completes."""
        given = numbers(dict(profile.header), "y", 1)
        if profile.units is None:
            raise InputError("the units are not known: send units in the header, or pass --units mm or --units m")
        if not given and self._options.step_mm is None:
            raise InputError("a profile needs a y in its header, or wire.profiles.step_mm in the config")
        y, sender = given[0] if given else None, (profile.source, name_of(profile.header, "sensor"))
        if sender not in self._runs and len(self._runs) == _MAX_SENDERS:
            frames = self._runs.pop(next(iter(self._runs))).cut(final=True)
        else:
            frames = []
        frames += self.flush(received_ns)
        run = self._runs.get(sender)
        if run is None or not run.goes_on_with(profile, y):
            frames += run.cut(final=True) if run else []
            run = self._runs[sender] = _Run(profile, self._options, self._max_points)
        frames += run.add(profile, y, received_ns)
        return frames + (self._runs.pop(sender).cut(final=True) if profile.header.get("pass_end") else [])

    def flush(self, now_ns: float = math.inf) -> list[Frame]:
        """The unfinished frames of the runs that have gone idle. A run that resumes overlaps its last frame."""
        idle = [run for run in self._runs.values() if now_ns - run.received_ns > self._options.idle_s * 1e9]
        return [frame for run in idle for frame in run.cut(final=True)]


class _Run:
    """The profiles of one sender while it travels one way."""

    def __init__(self, first: Frame, options: ProfileOptions, max_points: int) -> None:
        self._first = self._last = first
        self._options, self._max_points, self._mm = options, max_points, MM_PER_UNIT[first.units or "mm"]
        self._ys: list[float] = []
        self._lines: list[np.ndarray] = []
        self._oldest_new: Frame | None = None
        self._seam: float | None = None
        self._added = self._new = self._points = self._heading = self.received_ns = 0

    def goes_on_with(self, profile: Frame, y: float | None) -> bool:
        last = self._last
        restarted = profile.seq is not None and last.seq is not None and profile.seq < last.seq
        turned = y is not None and bool(self._ys) and (self._ys[-1] - y) * self._heading * self._mm > _REVERSAL_MM
        same = all(profile.header.get(key) == last.header.get(key) for key in ("pass", "part"))
        return same and profile.units == last.units and not restarted and not turned

    def add(self, profile: Frame, y: float | None, received_ns: int) -> list[Frame]:
        if y is None:
            first = self._first.seq
            steps = self._added if profile.seq is None or first is None else profile.seq - first
            y = steps * (self._options.step_mm or 0) / self._mm
        self._last, self._added = profile, self._added + 1
        # A scanner that stands still repeats one line. That adds nothing, and counts as being idle.
        if self._ys and y == self._ys[-1]:
            return []
        full = self._points + len(profile.points) > self._max_points or len(self._ys) >= _MAX_PROFILES
        frames = self.cut(final=False) if full else []
        self._ys.append(y)
        self._lines.append(profile.points)
        self._points, self.received_ns = self._points + len(profile.points), received_ns
        self._oldest_new, self._new = self._oldest_new or profile, self._new + 1
        travel_mm = (y - self._ys[0]) * self._mm
        if not self._heading and abs(travel_mm) > _REVERSAL_MM:
            self._heading = 1 if travel_mm > 0 else -1
        return frames + (self.cut(final=False) if abs(travel_mm) >= self._options.frame_mm else [])

    def cut(self, *, final: bool) -> list[Frame]:
        """The frame so far. It reports from the last seam to the next; a final one, to its end."""
        if (first := self._oldest_new) is None:
            return []
        ys, lines = np.array(self._ys), np.concatenate(self._lines)
        points = np.column_stack((lines[:, 0], np.repeat(ys, list(map(len, self._lines))), lines[:, 1]))
        # Once it has a y, the (0, 0) of no return would no longer be known for what it is.
        points[(lines[:, 0] == 0) & (lines[:, 1] == 0), 2] = np.nan
        start = int(np.argmax(np.abs(ys - ys[-1]) * self._mm <= self._options.overlap_mm))
        if not final:  # a frame that was cut for its size still has to make room
            start = max(start, len(ys) // 2)
        seam = float(ys[start] + ys[-1]) / 2
        span = [self._seam, None if final else seam][:: self._heading or 1]
        header = {key: value for key, value in self._last.header.items() if key != "y"}
        header[STACKED] = {"count": self._new, "first": first is self._first, "span_y": span}
        viewpoint = first.viewpoint and (first.viewpoint[0], float(ys.mean()), first.viewpoint[2])
        # Until the overlap has passed, the next frame holds all of this one, and the seam stays where it was.
        self._seam = seam if start or not final else self._seam
        self._ys, self._lines, self._oldest_new, self._new = self._ys[start:], self._lines[start:], None, 0
        self._points = sum(map(len, self._lines))
        return [replace(first, points=points, viewpoint=viewpoint, header=header)]


class Seams:
    """Takes the results of one stream in order. Those that do not come from stacked profiles pass unchanged."""

    def __init__(self) -> None:
        self._reported: dict[tuple[str | None, ...], list[Any]] = {}

    def once(self, result: Result) -> Result:
        if not (result.header and STACKED in result.header):
            return result
        bolts, objects = self._new(result, "bolts", result.bolts), self._new(result, "objects", result.objects)
        return replace(result, bolts=bolts, objects=objects)

    def _new(self, result: Result, task: str, found: Sequence[Detection] | None) -> list[Detection] | None:
        stacked, key = (result.header or {})[STACKED], (task, result.source, name_of(result.header, "sensor"))
        before = self._reported.pop(key, [])
        if found is None:
            return None
        near, (low, high) = _SAME_MM / MM_PER_UNIT[result.units or "mm"], stacked["span_y"]
        own = [
            item
            for item in found
            if (low is None or item.center[1] >= low - near) and (high is None or item.center[1] <= high + near)
        ]
        self._reported[key] = [item.center for item in own]
        if len(self._reported) > 2 * _MAX_SENDERS:
            del self._reported[next(iter(self._reported))]
        before = [] if stacked["first"] else before
        return [item for item in own if all(math.dist(item.center, center) > near for center in before)]
