"""Frames that never arrived, as their senders' numbers show."""

from dataclasses import replace

from boltsight.formats.wire.header import name_of
from boltsight.frame import Frame
from boltsight.result import Result
from boltsight.stream import logs
from boltsight.stream.backlog import dropped

NEVER_ARRIVED = "never arrived"

_MAX_SENDERS = 1024
# A leap beyond this is a new numbering, such as one that starts from the clock.
_MAX_GAP = 100_000_000


class Gaps:
    """`by` is what tells senders apart: `topic`, `sensor`, `sender` for both, or `off`."""

    def __init__(self, by: str) -> None:
        self._by = by
        self._last: dict[tuple[str | None, str | None], int] = {}

    def before(self, frame: Frame) -> Result | None:
        """The frames between this one and its sender's last. A number that goes back is a restart, and no gap."""
        if self._by == "off" or frame.seq is None:
            return None
        topic, sensor = frame.source, name_of(frame.header, "sensor")
        sender = (None if self._by == "sensor" else topic, None if self._by == "topic" else sensor)
        last = self._last.pop(sender, frame.seq)
        self._last[sender] = frame.seq
        if len(self._last) > _MAX_SENDERS:
            del self._last[next(iter(self._last))]
        if not 0 <= frame.seq - last <= _MAX_GAP:
            logs.info("sender restarted", topic=topic, sensor=sensor, last_seq=last, seq=frame.seq)
        elif frame.seq - last > 1:
            return dropped(replace(frame, seq=last + 1, stamp_ns=None), NEVER_ARRIVED, frame.seq - last - 1)
        return None
