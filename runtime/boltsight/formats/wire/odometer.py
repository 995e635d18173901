"""Where each profile lies along the travel, by its encoder count or its time stamp. Lengths are in mm."""

import math
from collections import deque
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from boltsight.frame import RowCounters

#: Travel against the run by more than this starts a new run. Less is an encoder's jitter.
REVERSAL_MM = 10.0

# The usual time between two profiles is the median of so many, at the start of a run.
_LEARNT_INTERVALS = 200
# The speed is the mean over so many profiles: enough for several counts of a coarse encoder.
_SPEED_ROWS = 128
# A time stamp that jumps by more travel than this is from a clock that was set, or a scanner that has paused.
_LONGEST_GAP_MM = 1000.0
# A count that lies this far from where the speed leads, and half of the way more, is from a counter that was reset.
_RESET_MM = 100.0
# A profile that lies nearer to the last one than this share of the nominal step adds nothing.
_LEAST_STEP_SHARE = 0.5


class Leg(NamedTuple):
    """The rows of one message that go one way, and their places."""

    rows: list[int]
    ys: list[float]
    #: Whether the travel turns round before them.
    reverses: bool = False


class Odometer:
    """For one run. It goes row by row, so the size of the blocks does not matter."""

    def __init__(self, y: float) -> None:
        self._y = y
        self._intervals: list[int] = []
        self._usual_ns = math.inf
        self._stamp: int | None = None
        self._count: int | None = None
        self._is_first = True
        # Until the count changes, a dead encoder cannot be told from a halt.
        self._is_counting = False
        # The place that the count gives, and the time in nominal steps. `_recent` has both for the last profiles.
        self._counted_y = y
        self._time = 0.0
        self._recent = deque[tuple[float, float]](maxlen=_SPEED_ROWS)
        self._speed = 0.0
        # The stretch that the present leg has covered, and its direction once that is known.
        self._low, self._high = math.inf, -math.inf
        self._heading = 0

    @property
    def stands(self) -> bool:
        return self._is_counting and not self._speed

    def doubt_the_encoder(self) -> None:
        """Go by the time until it counts again."""
        self._is_counting = False

    def legs(self, counters: RowCounters, step: float, missing: int) -> list[Leg]:
        """`step` is the nominal one, and `missing` rows never came. Rows that show nothing new are left out."""
        legs, least = [Leg([], [])], _LEAST_STEP_SHARE * abs(step)
        for row, y in enumerate(self._places(counters, step, missing)):
            behind = self._high - y if self._heading > 0 else y - self._low
            if self._heading and behind > REVERSAL_MM:
                legs.append(Leg([], [], reverses=True))
                self._low, self._high, self._heading = math.inf, -math.inf, -self._heading
            rises = y >= self._high + least and self._heading >= 0
            falls = y <= self._low - least and self._heading <= 0
            if rises or falls:
                legs[-1].rows.append(row)
                legs[-1].ys.append(y)
                self._low, self._high = min(self._low, y), max(self._high, y)
                if not self._heading and self._high - self._low > REVERSAL_MM:
                    self._heading = 1 if rises else -1
        return legs

    def _places(self, counters: RowCounters, step: float, missing: int) -> Iterator[float]:
        for row in range(len(counters.counts or counters.stamps_ns)):
            steps = 1.0 if row else 1.0 + missing
            if counters.stamps_ns:
                steps = self._steps_until(counters.stamps_ns[row], counters.rate_hz, step) or steps
            if self._is_first:
                steps, self._is_first = 0.0, False
            self._time += steps
            if counters.counts:
                self._read_encoder(counters.counts[row], counters.encoder_mm, steps)
            if self._is_counting and counters.counts:
                # Between two counts it keeps its speed, so that a coarse encoder leaves no steps.
                leeway = abs(counters.encoder_mm) / 2
                self._y = min(max(self._y + self._speed * steps, self._counted_y - leeway), self._counted_y + leeway)
            else:
                self._y += steps * math.copysign(step, self._heading or step)
                self._counted_y = self._y
            yield self._y

    def _steps_until(self, stamp: int, rate_hz: float | None, step: float) -> float | None:
        """The time since the last profile, in nominal steps. None where the stamps do not tell it."""
        before, self._stamp = self._stamp, stamp
        if before is None or stamp <= before:
            return None
        if not rate_hz and len(self._intervals) < _LEARNT_INTERVALS:
            self._intervals.append(stamp - before)
            self._usual_ns = median(self._intervals)
        steps = (stamp - before) / (1e9 / rate_hz if rate_hz else self._usual_ns)
        return steps if abs(steps * step) <= _LONGEST_GAP_MM else None

    def _read_encoder(self, count: int, encoder_mm: float, steps: float) -> None:
        before, self._count = self._count, count
        if before is not None:
            expected = self._speed * steps
            travel = _counts_between(before, count, expected / encoder_mm) * encoder_mm
            is_reset = abs(travel - expected) > _RESET_MM + abs(expected) / 2
            self._counted_y += expected if is_reset else travel
            if travel and not self._is_counting:
                self._is_counting = True
                self._recent = deque([(self._time - steps, self._y)], _SPEED_ROWS)
        self._recent.append((self._time, self._counted_y))
        then, there = self._recent[0]
        self._speed = (self._counted_y - there) / (self._time - then) if self._time > then else 0.0


def _counts_between(before: int, after: int, expected: float) -> float:
    """Also where a counter of 16 or 32 bits, signed or not, has wrapped between the two."""
    size = 1 << 16 if max(abs(before), abs(after)) < 1 << 16 else 1 << 32
    return after - before - size * ((after - before - expected + size / 2) // size)
