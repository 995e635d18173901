"""What is received goes into a recording: cut by pass, and without the idle time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from boltsight.formats.arrivals import Arrival
from boltsight.formats.recording import RecordedPass, Section
from boltsight.formats.wire.header import Part
from boltsight.station.lookout import Lookout, Sighting
from boltsight.station.passes import Pass
from boltsight.station.station import Heard
from boltsight.stream.idle_time import IdleFilter

#: As a Recorder's `write` and `cut`.
Write = Callable[[Sequence[Part], int, Section | None, bool], None]
Cut = Callable[[Section], None]


class PassRecording:
    def __init__(self, write: Write, cut: Cut, pass_timeout_s: float, *, keeps_idle: bool = False) -> None:
        self._write, self._cut, self._keeps_idle = write, cut, keeps_idle
        self._lookout, self._filter = Lookout(pass_timeout_s), IdleFilter()
        self._open: list[Pass | Sighting] = []
        # None until a pass has begun.
        self._section: Section | None = None
        #: What passes that begin from now on are inspected with.
        self.basis: Mapping[str, Any] = {}

    def add(self, parts: Sequence[Part], received_ns: int, arrival: Arrival | None, heard: Heard | None = None) -> None:
        """`heard` is None where no station inspects."""
        own: Pass | Sighting | None = None
        is_idle = False
        if heard and arrival:
            own, is_idle = heard.own, heard.is_idle
        elif arrival:
            is_idle, own = self._lookout.is_idle(arrival), self._lookout.current
        if own and own not in self._open:
            self._begin_section([*filter(_is_open, self._open), own])
        for each in self._filter.kept(parts, received_ns, arrival, is_idle and not self._keeps_idle):
            self._write(each.parts, each.received_ns, self._section, each.is_idle)
        self.tick(received_ns)

    def tick(self, now_ns: int) -> None:
        """A pass's file is closed as soon as it is over, so that its alarms lead to a whole one."""
        self._lookout.tick(now_ns)
        if not all(map(_is_open, self._open)):
            self._cut(self._begin_section(list(filter(_is_open, self._open))))

    def _begin_section(self, passes: list[Pass | Sighting]) -> Section:
        self._open, self._section = passes, Section(list(map(_recorded, passes)), self.basis)
        return self._section


def _is_open(own: Pass | Sighting) -> bool:
    return not (own.is_over if isinstance(own, Sighting) else own.ended)


def _recorded(own: Pass | Sighting) -> RecordedPass:
    if isinstance(own, Sighting):
        return RecordedPass(own.key, own.id, own.start_ns)
    return RecordedPass(own.accumulator.state.key, own.id or "", own.accumulator.state.start_ns)
