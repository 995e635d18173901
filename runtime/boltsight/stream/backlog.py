"""The queue between the socket and the detectors. It is bounded in bytes, and its results leave in order."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from boltsight.frame import Frame
from boltsight.result import Result

if TYPE_CHECKING:
    from boltsight.inspection import Inspection, Reference
    from boltsight.stream.passes import OpenPass

QUEUE_FULL = "the queue was full"

# Small frames and refusals have a cost that is not their points', so their number is bounded too.
_MAX_TICKETS = 10_000
_OVERHEAD_BYTES = 2000
_SENDER_KEYS = ("sensor", "pass", "part")


@dataclass(eq=False)
class Ticket:
    """A frame's place in line, from its arrival until its result is published."""

    frame: Frame
    size: int = 0
    result: Result | None = None
    #: False for frames that are known only by a gap in their sender's numbers.
    received: bool = True
    route: list[bytes] | None = None
    reference: "Reference | None" = None
    open_pass: "OpenPass | None" = None
    inspection: "Inspection | None" = None
    #: Set when work on it starts: whether the queue was backing up.
    behind: bool = False
    arrived: float = field(default_factory=time.monotonic)


def failed(frame: Frame, cause: str) -> Result:
    return Result(frame.source, frame.seq, frame.stamp_ns, "error", error=cause, header=frame.header or None)


def dropped(frame: Frame, reason: str, frames: int = 1) -> Result:
    header = {key: frame.header[key] for key in _SENDER_KEYS if key in frame.header} or None
    return Result(frame.source, frame.seq, frame.stamp_ns, "dropped", frames=frames, reason=reason, header=header)


def merge_dropped(results: Iterable[Result]) -> list[Result]:
    """Each unbroken run of one sender's dropped frames becomes one result."""
    merged: list[Result] = []
    runs: dict[str, int] = {}
    for result in results:
        sender = repr((result.source, result.header, result.reason)) if result.status == "dropped" else None
        if sender is None:
            runs.clear()
        elif sender in runs and _continues(run := merged[runs[sender]], result):
            merged[runs[sender]] = replace(run, frames=(run.frames or 0) + (result.frames or 0))
            continue
        else:
            runs[sender] = len(merged)
        merged.append(result)
    return merged


def _continues(run: Result, result: Result) -> bool:
    return result.seq == (None if run.seq is None else run.seq + (run.frames or 0))


class Backlog:
    """One thread adds and collects; any number take and finish."""

    def __init__(self, max_bytes: float, pushes_back: bool, behind_s: float) -> None:
        self._max_bytes, self._pushes_back, self._behind_s = max_bytes, pushes_back, behind_s
        self._changed = threading.Condition()
        self._order: deque[Ticket] = deque()
        self._waiting: deque[Ticket] = deque()
        self._running: dict[Ticket, float] = {}
        self._overflowed = self._closed = False
        #: The size of the frames that wait, and the number of received frames whose results are still to come.
        self.bytes = self.pending = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def empty(self) -> bool:
        return not self._order

    @property
    def accepting(self) -> bool:
        return len(self._order) < _MAX_TICKETS and not (self._pushes_back and self.bytes >= self._max_bytes)

    def add(self, ticket: Ticket) -> None:
        """The newest frame is always kept, even if it alone is over the limit."""
        with self._changed:
            overflows = not self._pushes_back or not self.accepting
            self._order.append(ticket)
            self.pending += ticket.received
            if ticket.result:
                return self._settle(ticket, ticket.result)
            ticket.size = max(ticket.size, ticket.frame.points.nbytes) + _OVERHEAD_BYTES
            self._waiting.append(ticket)
            self.bytes += ticket.size
            while overflows and self.waiting > 1 and (self.bytes > self._max_bytes or self.waiting > _MAX_TICKETS // 2):
                oldest, self._overflowed = self._next(), True
                self._settle(oldest, dropped(oldest.frame, QUEUE_FULL))
            self._changed.notify()

    def take(self) -> Ticket | None:
        """Wait for the oldest frame. None once the backlog is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return None
            crowded = self.waiting > 1 and self.bytes > self._max_bytes / 2
            ticket = self._next()
            self._running[ticket] = now = time.monotonic()
            late = now - ticket.arrived > self._behind_s
            ticket.behind = not self._pushes_back and (crowded or late or self._overflowed)
            self._overflowed = False
            return ticket

    def finish(self, ticket: Ticket, result: Result, inspection: "Inspection | None" = None) -> None:
        with self._changed:
            del self._running[ticket]
            if ticket.result is None:
                ticket.inspection = inspection
                self._settle(ticket, result)

    def collect(self) -> list[Ticket]:
        """The finished tickets at the head of the line."""
        with self._changed:
            done = []
            while self._order and self._order[0].result:
                done.append(self._order.popleft())
            self.pending -= sum(ticket.received for ticket in done)
            return done

    def running_for(self, seconds: float) -> list[Ticket]:
        with self._changed:
            return [ticket for ticket, since in self._running.items() if time.monotonic() - since >= seconds]

    def close(self, reason: str, stuck: Iterable[Ticket] = ()) -> None:
        """Give every ticket a result now: an error for those that are stuck, and `dropped` for the rest."""
        with self._changed:
            for ticket in self._order:
                if ticket.result is None:
                    self._settle(ticket, (failed if ticket in stuck else dropped)(ticket.frame, reason))
            self._waiting.clear()
            self._closed, self.bytes = True, 0
            self._changed.notify_all()

    def _next(self) -> Ticket:
        self.bytes -= self._waiting[0].size
        return self._waiting.popleft()

    @staticmethod
    def _settle(ticket: Ticket, result: Result) -> None:
        # The result may wait behind a slow frame, and must not keep the points alive meanwhile.
        ticket.frame, ticket.result = replace(ticket.frame, points=np.empty((0, 3))), result
