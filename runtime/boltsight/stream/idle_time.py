"""Which messages a recording keeps: all but the idle profiles that lie far from anything else."""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from boltsight.formats.arrivals import Arrival
from boltsight.formats.wire.header import Part
from boltsight.formats.wire.profiles import MAX_SENDERS, is_profile
from boltsight.station.views import FIRST_STILL_NS

# So much idle time is kept before and after anything else. A daemon that it is replayed to learns the background in it.
_MARGIN_NS = FIRST_STILL_NS * 3 // 2


class Received(NamedTuple):
    #: Its place among all messages.
    number: int
    parts: Sequence[Part]
    received_ns: int
    stamp_ns: int | None
    is_idle: bool

    def lies_far_from(self, other: "Received") -> bool:
        """By either clock, as a stream may be sent faster than it was scanned."""
        by_stamps = abs(self.stamp_ns - other.stamp_ns) if self.stamp_ns and other.stamp_ns else 0
        return max(abs(self.received_ns - other.received_ns), by_stamps) > _MARGIN_NS


@dataclass
class _Sender:
    #: Its first idle message since any sender had something else.
    first_idle: Received | None = None
    #: Those that are kept only if something else comes soon.
    held: deque[Received] = field(default_factory=deque)


class IdleFilter:
    def __init__(self) -> None:
        self._numbers = count()
        # Under None are the messages that give no arrival, such as those with the profiles' intensity.
        self._senders: dict[tuple[str | None, str | None] | None, _Sender] = {}

    def kept(self, parts: Sequence[Part], received_ns: int, arrival: Arrival | None, is_idle: bool) -> list[Received]:
        """For each message, in order. Gives those that are now known to be kept, in their order."""
        message = arrival and arrival.message
        is_idle = bool(is_idle and message and is_profile(message) and not message.tags.ends_pass)
        this = Received(next(self._numbers), parts, received_ns, message.stamp_ns if message else None, is_idle)
        is_in_idle_time = is_idle or (message is None and self._senders)
        if not is_in_idle_time or len(self._senders) > MAX_SENDERS:
            senders, self._senders = self._senders.values(), {}
            return [*heapq.merge(*(each.held for each in senders)), this]
        key = (message.source, message.tags.sensor) if message else None
        sender = self._senders.get(key) or self._senders.setdefault(key, _Sender(this))
        if sender.first_idle and not this.lies_far_from(sender.first_idle):
            return [this]
        sender.first_idle = None
        sender.held.append(this)
        while sender.held[0].lies_far_from(this):
            sender.held.popleft()
        return []
