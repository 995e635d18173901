"""Profiles come by the thousand, with headers that differ in a few numbers. The rest is checked only once."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from boltsight.formats.wire.arrays import Packet
from boltsight.formats.wire.header import ROW_KEYS, STAMPS, Header
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.frame import Frame

_COUNTING = ("seq", "stamp_ns", *ROW_KEYS)


class _Known(NamedTuple):
    #: All of its header but the numbers that change.
    fixed: Header
    frame: Frame


class Repeats:
    """For headers that came as JSON."""

    def __init__(self) -> None:
        self._known: dict[tuple[str | None, str], _Known] = {}

    def note(self, packet: Packet, frame: Frame) -> None:
        """One that has passed all checks."""
        if len(self._known) >= MAX_SENDERS:
            self._known.clear()
        self._known[_sender(packet)] = _Known(_fixed(packet.header), frame.but(tags=frame.tags))

    def like_the_last(self, packet: Packet) -> tuple[Frame, Mapping[str, Any]] | None:
        """Its sender's last frame, and the fields in which this one's header differs from that. None in any doubt."""
        header, known = packet.header, self._known.get(_sender(packet))
        if known is None or known.fixed != _fixed(header):
            return None
        if (stamp_ns := header.get("stamp_ns")) is None:
            stamp_ns = header.get(STAMPS)
        own = {"seq": header.get("seq"), "stamp_ns": stamp_ns}
        if not all(value is None or (type(value) is int and 0 <= value < 2**64) for value in own.values()):
            return None
        if "y" in header:
            if type(y := header["y"]) not in (int, float) or not abs(y) < math.inf:
                return None
            own["header"] = {**known.frame.header, "y": y}
        return known.frame, own


def _sender(packet: Packet) -> tuple[str | None, str]:
    return packet.topic, str(packet.header.get("sensor"))


def _fixed(header: Header) -> Header:
    """Which of the numbers it has is fixed too."""
    return header | {key: None for key in (*_COUNTING, "y") if key in header}
