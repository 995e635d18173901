"""When a pass begins and ends. What its frames add up to is the inspection's business."""

import time
from dataclasses import dataclass
from typing import Any

from boltsight.formats.wire.header import name_of
from boltsight.inspection import Pass, Reference
from boltsight.stream.backlog import Ticket

_MAX_OPEN = 256


@dataclass(eq=False)
class OpenPass:
    """The frames of one pass over one part. It keeps the reference that it began with, whatever is reloaded."""

    label: dict[str, Any]
    reference: Reference
    merged: Pass
    last_active: float = 0.0
    pending: int = 0
    ended: str | None = None


class Passes:
    """A pass ends when its last frame arrives, and its summary is due when all of its frames have results."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._open: dict[tuple[str, str | None], OpenPass] = {}
        self._ended: list[OpenPass] = []

    def arrive(self, ticket: Ticket) -> None:
        header = ticket.frame.header
        if (name := name_of(header, "pass")) is None:
            return
        key = (name, name_of(header, "part"))
        # A bare end mark must not open a pass of its own beside the parts that it ends.
        only_ends = header.get("pass_end") and not len(ticket.frame.points) and any(name == k[0] for k in self._open)
        if key not in self._open and ticket.reference and not only_ends:
            if len(self._open) == _MAX_OPEN:
                self._end(next(iter(self._open)), "too many open passes")
            label = {"pass": header["pass"], "part": header.get("part")}
            self._open[key] = OpenPass(label, ticket.reference, Pass(ticket.reference))
        if open_pass := self._open.get(key):
            ticket.open_pass, ticket.reference = open_pass, open_pass.reference
            open_pass.pending += 1
        if header.get("pass_end"):
            for other in [other for other in self._open if other[0] == name]:
                self._end(other, "flag")

    def settle(self, ticket: Ticket) -> None:
        result, own = ticket.result, ticket.open_pass
        if own:
            own.pending, own.last_active = own.pending - 1, time.monotonic()
        if own and ticket.inspection:
            own.merged.add(ticket.inspection)
        elif own and result and result.status != "ok":
            own.merged.lose(result.frames or 1)
        elif result and result.status != "ok" and result.points is None and "pass" not in ticket.frame.header:
            # A message too damaged to name its pass may have belonged to any that was under way.
            for other in (*self._open.values(), *(other for other in self._ended if other.pending)):
                other.merged.lose(result.frames or 1)

    def expire(self) -> None:
        since = time.monotonic() - self.timeout_s
        for key in [key for key, entry in self._open.items() if entry.last_active < since and not entry.pending]:
            self._end(key, "timeout")

    def end_all(self) -> None:
        for key in list(self._open):
            self._end(key, "shutdown")

    def summaries(self) -> list[dict[str, Any]]:
        due = [entry for entry in self._ended if not entry.pending]
        self._ended = [entry for entry in self._ended if entry.pending]
        return [{**entry.label, "ended": entry.ended, **entry.merged.summary().to_dict()} for entry in due]

    def _end(self, key: tuple[str, str | None], how: str) -> None:
        self._open[key].ended = how
        self._ended.append(self._open.pop(key))
