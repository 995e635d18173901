"""Passes by what line scanners have in view and nothing else, for a site that has no reference yet."""

import uuid
from dataclasses import dataclass

from boltsight.formats.arrivals import Arrival
from boltsight.formats.wire.profiles import MAX_SENDERS, is_profile
from boltsight.station.state import SenderKey
from boltsight.station.views import ScannerView


@dataclass(eq=False)
class Sighting:
    """A pass that nothing is inspected in."""

    key: str
    id: str
    start_ns: int
    #: When a scanner last had something in view.
    busy_ns: int
    is_over: bool = False


@dataclass(eq=False)
class _Scanner:
    view: ScannerView
    #: On its own clock: when it last had something in view in this pass, and when it was last heard.
    busy_ns: int | None = None
    heard_ns: int | None = None


class Lookout:
    """It heeds only profiles that name no pass. All scanners are taken to watch one track."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_ns = int(timeout_s * 1e9)
        self._scanners: dict[SenderKey, _Scanner] = {}
        #: The pass that is under way.
        self.current: Sighting | None = None

    def is_idle(self, arrival: Arrival) -> bool:
        """For each arrival, in order."""
        message, now_ns = arrival.message, arrival.received_ns
        self.tick(now_ns)
        if arrival.refusal or message.tags.pass_id is not None or not is_profile(message):
            return False
        key = message.source, message.tags.sensor
        scanner = self._scanners.pop(key) if key in self._scanners else _Scanner(ScannerView())
        self._scanners[key] = scanner
        if len(self._scanners) > MAX_SENDERS:
            del self._scanners[next(iter(self._scanners))]
        scanner.heard_ns = message.stamp_ns
        if arrival.was_idle:
            scanner.view.take_as_background(message)
        if scanner.view.is_idle(message, now_ns):
            if self.current and self._has_been_idle_for_long():
                self._end()
            return True
        self.current = self.current or Sighting(uuid.uuid4().hex, f"auto-{now_ns}", now_ns, now_ns)
        self.current.busy_ns, scanner.busy_ns = now_ns, message.stamp_ns
        return False

    def tick(self, now_ns: int) -> None:
        if self.current and abs(now_ns - self.current.busy_ns) > self._timeout_ns:
            self._end()

    def _has_been_idle_for_long(self) -> bool:
        """By the scanners' clocks, so that a stream which is sent faster than it was scanned has the same passes."""
        quiet = [(each.heard_ns or 0) - each.busy_ns for each in self._scanners.values() if each.busy_ns is not None]
        return bool(quiet) and min(quiet) > self._timeout_ns

    def _end(self) -> None:
        assert self.current
        self.current.is_over, self.current = True, None
        for scanner in self._scanners.values():
            scanner.busy_ns = None
