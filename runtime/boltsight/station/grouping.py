"""Frames that name no pass are given one, so that they reach the history and raise alarms."""

from dataclasses import replace
from functools import lru_cache

from boltsight.formats.wire.profiles import MAX_SENDERS, is_profile
from boltsight.frame import Frame
from boltsight.station.engine import Engine, is_end_mark
from boltsight.station.passes import Pass, Passes
from boltsight.station.state import SenderKey
from boltsight.tags import Tags

# A vehicle has passed within this. A scanner that never pauses must not hold its alarms back for longer.
_LONGEST_NS = 600 * 10**9

# A part and a vehicle.
_Key = tuple[str | None, str | None]


class Grouper:
    """Frames of one part and vehicle go together, from any sender."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._current: dict[_Key, Pass] = {}
        self._last_ns = 0

    def enter(
        self, message: Frame, sender: SenderKey, engine: Engine, now_ns: int, *, is_idle: bool
    ) -> tuple[Frame, Pass | None]:
        """The message with its pass's id, and that pass. An idle one neither begins a pass nor keeps it open."""
        self._current = {key: own for key, own in self._current.items() if _takes_frames(own, now_ns)}
        key = self._key_of(message, sender)
        own = self._current.get(key)
        if own and (sender in own.finished or (own.ended and is_idle)):
            own = None
        if own and is_idle and self._has_been_idle_for_long(own, sender, message.stamp_ns):
            self._passes.end(own, "timeout", now_ns)
            own = None
        if is_idle:
            return (_in_pass(message, own.id), own) if own else (message, None)
        if own and self._is_over(own, message, engine, now_ns):
            if own.ended is None:
                self._passes.end(own, "timeout", now_ns)
            own = None
        message = _in_pass(message, own.id if own else self._new_id(now_ns))
        if message.tags.vehicle != key[1]:  # its name also outlasts a pass that was cut for its length
            message = message.with_header({**message.header, "vehicle": key[1]})
        if own := self._passes.enter(message, engine, now_ns):
            own.accumulator.state.is_made_up = True
            if message.stamp_ns is not None:
                own.stamps_ns[sender] = message.stamp_ns, message.stamp_ns
            self._current.pop(key, None)
            self._current[key] = own
        return message, own

    def _key_of(self, message: Frame, sender: SenderKey) -> _Key:
        """A frame that names no vehicle is of the one that its sender is at. An end mark need not name its part."""
        part, vehicle = message.tags.part, message.tags.vehicle
        for key, own in reversed(self._current.items()) if vehicle is None else ():
            is_its_part = key[0] == part or (part is None and is_end_mark(message))
            if is_its_part and sender in own.senders - own.finished:
                return key
        return part, vehicle

    def _has_been_idle_for_long(self, own: Pass, sender: SenderKey, stamp_ns: int | None) -> bool:
        """By its scanners' clocks, so that a stream which is sent faster than it was scanned has the same passes."""
        if stamp_ns is None or sender not in own.stamps_ns or own.senders - own.stamps_ns.keys():
            return False
        own.stamps_ns[sender] = own.stamps_ns[sender][0], stamp_ns
        return all(last_ns - busy_ns > self._passes.timeout_ns for busy_ns, last_ns in own.stamps_ns.values())

    def _is_over(self, own: Pass, message: Frame, engine: Engine, now_ns: int) -> bool:
        if own.train:  # its vehicles get their summaries as they pass, and none may be cut in two
            return False
        if own.engine is not engine:  # what was reloaded applies from the next frame on
            return True
        # The few scans of a still part come within the time-out.
        longest_ns, reference = self._passes.timeout_ns, engine.reference_for(message.tags.part)
        if is_profile(message) or (reference and reference.is_long):
            longest_ns = max(longest_ns, _LONGEST_NS)
        return abs(now_ns - own.accumulator.state.start_ns) > longest_ns

    def _new_id(self, now_ns: int) -> str:
        self._last_ns = max(now_ns, self._last_ns + 1)
        return f"auto-{self._last_ns}"


def _takes_frames(own: Pass, now_ns: int) -> bool:
    """One that a scanner has ended can still be carried on by another."""
    return own.ended is None or (own.flagged and own.takes_frames_at(now_ns))


def _in_pass(message: Frame, pass_id: str | None) -> Frame:
    return message.but(header={**message.header, "pass": pass_id}, tags=_with_pass(message.tags, pass_id))


@lru_cache(maxsize=MAX_SENDERS)
def _with_pass(tags: Tags, pass_id: str | None) -> Tags:
    return replace(tags, pass_id=pass_id)
