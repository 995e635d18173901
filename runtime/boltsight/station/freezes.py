"""Which scanners send the very same frame in pass after pass."""

from dataclasses import dataclass

from boltsight.formats.wire.header import STACKED
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.frame import Frame
from boltsight.inspection.repeats import fingerprint

# A sender may send a frame again in a new pass, as after a failure. In so many passes, it has frozen.
_FROZEN_PASSES = 3


@dataclass(frozen=True)
class _LastFrame:
    fingerprint: bytes
    pass_key: str
    #: How many passes in a row it has come in.
    passes: int


class Freezes:
    """For frames in their order of arrival. Profiles are checked as they are inspected, and not here."""

    def __init__(self) -> None:
        self._last: dict[tuple[str | None, str | None], _LastFrame] = {}

    def is_frozen(self, frame: Frame, pass_key: str) -> bool:
        if STACKED in frame.header or not frame.count:
            return False
        sender = frame.source, frame.tags.sensor
        own, last = fingerprint(frame.table), self._last.pop(sender, None)
        passes = last.passes + (last.pass_key != pass_key) if last and last.fingerprint == own else 1
        self._last[sender] = _LastFrame(own, pass_key, passes)
        if len(self._last) > MAX_SENDERS:
            del self._last[next(iter(self._last))]
        return passes >= _FROZEN_PASSES
