"""Frames that name no pass are given one, so that they reach the history and raise alarms."""

from dataclasses import replace

from boltsight.formats.wire.profiles import is_profile
from boltsight.frame import Frame
from boltsight.station.engine import Engine, is_end_mark
from boltsight.station.passes import Pass, Passes
from boltsight.station.state import SenderKey

# A vehicle has passed within this. A scanner that never pauses must not hold its alarms back for longer.
_LONGEST_NS = 600 * 10**9


class Grouper:
    """Frames of one part and vehicle go together, from any sender."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._current: dict[tuple[str | None, str | None], Pass] = {}
        self._last_ns = 0

    def enter(
        self, message: Frame, sender: SenderKey, engine: Engine, now_ns: int, *, is_idle: bool
    ) -> tuple[Frame, Pass | None]:
        """The message with its pass's id, and that pass. An idle one neither begins a pass nor keeps it open."""
        self._current = {key: own for key, own in self._current.items() if own.ended is None}
        own = self._current.get(key := (message.tags.part, message.tags.vehicle))
        if own is None and is_end_mark(message):
            own = next((each for each in reversed(self._current.values()) if sender in each.senders), None)
        if own and sender in own.finished:
            own = None
        if is_idle:
            return (_in_pass(message, own.id), own) if own else (message, None)
        if own and self._is_over(own, message, engine, now_ns):
            self._passes.end(own, "timeout", now_ns)
            own = None
        message = _in_pass(message, own.id if own else self._new_id(now_ns))
        if own := self._passes.enter(message, engine, now_ns):
            own.is_made_up, self._current[key] = True, own
        return message, own

    def _is_over(self, own: Pass, message: Frame, engine: Engine, now_ns: int) -> bool:
        if own.engine is not engine:  # what was reloaded applies from the next frame on
            return True
        # The few scans of a still part come within the time-out.
        longest_ns, reference = self._passes.timeout_ns, engine.reference_for(message.tags.part)
        if is_profile(message) or (reference and reference.is_long):
            longest_ns = max(longest_ns, _LONGEST_NS)
        return abs(now_ns - own.tally.state.start_ns) > longest_ns

    def _new_id(self, now_ns: int) -> str:
        self._last_ns = max(now_ns, self._last_ns + 1)
        return f"auto-{self._last_ns}"


def _in_pass(message: Frame, pass_id: str | None) -> Frame:
    return replace(message, header={**message.header, "pass": pass_id})
