"""All scanners' profiles of one train become its vehicles."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from boltsight.formats.arrivals import Arrival
from boltsight.formats.wire.profiles import MAX_SENDERS, Stack, Stacker, fault_of, is_profile
from boltsight.frame import MAX_POINTS, Frame
from boltsight.inspection.recognition.outlines import Atlas
from boltsight.station.state import SenderKey
from boltsight.station.vehicle_scans import MessageNote, ScannerCutter, VehicleScan
from boltsight.station.views import ScannerView

# A scanner that lags by so many vehicles is not waited for. It may have failed, or see nothing of this train.
_MOST_WAITING = 3


@dataclass(eq=False)
class _Scanner:
    cutter: ScannerCutter
    waiting: deque[VehicleScan] = field(default_factory=deque)
    #: From where it first saw the train: its travel at the end of the last vehicle that was given out.
    passed_mm: float = 0.0
    is_idle: bool = False

    def beyond_the_last(self, travel_mm: float) -> float:
        return travel_mm - (self.cutter.first_shown_mm or 0.0) - self.passed_mm

    @property
    def next_span(self) -> tuple[float, float]:
        return self.beyond_the_last(self.waiting[0].start_mm), self.beyond_the_last(self.waiting[0].end_mm)


class Train:
    """Scanners are lined up by their travel since the last vehicle, so they need not share a clock or a place."""

    def __init__(self, atlas_for: Callable[[Frame], Atlas]) -> None:
        self._atlas_for = atlas_for
        self._scanners: dict[SenderKey, _Scanner] = {}
        self._notes = WeakKeyDictionary[Frame, MessageNote]()
        #: The frames that were lost since its last message.
        self.lost = 0

    @property
    def stands_over_a_scanner(self) -> bool:
        return any(each.cutter.is_within_a_vehicle and not each.is_idle for each in self._scanners.values())

    def note(self, message: Frame, view: ScannerView, note: MessageNote) -> None:
        """For each message, before it is stacked."""
        self._notes[message], self.lost = replace(note, lost=self.lost), 0
        sender = message.source, message.tags.sensor
        if sender not in self._scanners and len(self._scanners) < MAX_SENDERS:
            self._scanners[sender] = _Scanner(ScannerCutter(view, self._notes, self._atlas_for))
        if sender in self._scanners:
            self._scanners[sender].is_idle = note.is_idle

    def has(self, frame: Frame) -> bool:
        """Whether a frame was stacked from its messages."""
        is_stacked = isinstance(frame, Stack) and frame.messages[-1] in self._notes
        return is_stacked and (frame.source, frame.tags.sensor) in self._scanners

    def add(self, frame: Frame) -> list[list[VehicleScan]]:
        """The vehicles that have now passed, each with a scan for each scanner that saw it."""
        assert isinstance(frame, Stack)
        scanner = self._scanners[frame.source, frame.tags.sensor]
        scanner.waiting += scanner.cutter.add(frame)
        return list(self._joined(may_wait=True))

    def finish(self) -> list[list[VehicleScan]]:
        for scanner in self._scanners.values():
            scanner.waiting += scanner.cutter.finish()
        return list(self._joined(may_wait=False))

    def take_skipped(self) -> list[Frame]:
        """The frames that are of no vehicle."""
        skipped = [frame for each in self._scanners.values() for frame in each.cutter.skipped]
        for each in self._scanners.values():
            each.cutter.skipped.clear()
        return skipped

    def _joined(self, *, may_wait: bool) -> Iterator[list[VehicleScan]]:
        scanners = self._scanners.values()
        while ready := [each for each in scanners if each.waiting]:
            first = min(ready, key=lambda each: sum(each.next_span))
            start, end = first.next_span
            others = (each for each in scanners if not each.waiting)
            is_awaited = any(each.beyond_the_last(each.cutter.settled_mm) < (start + end) / 2 for each in others)
            if may_wait and is_awaited and len(first.waiting) < _MOST_WAITING:
                return
            own = [each for each in ready if _mostly_overlap(each.next_span, (start, end))]
            for each in scanners:
                each.passed_mm += each.next_span[1] if each in own else end
            yield [each.waiting.popleft() for each in own]


def _mostly_overlap(first: tuple[float, float], second: tuple[float, float]) -> bool:
    shorter = min(first[1] - first[0], second[1] - second[0])
    return min(first[1], second[1]) - max(first[0], second[0]) > shorter / 2


def vehicles_in(arrivals: Iterable[Arrival], atlas_for: Callable[[Frame], Atlas]) -> Iterator[list[VehicleScan]]:
    """The vehicles among the profiles of one pass, as a station cuts them. Nothing is inspected."""
    train, stacker, views = Train(atlas_for), Stacker(MAX_POINTS), dict[SenderKey, ScannerView]()
    for arrival in arrivals:
        message, received_ns = arrival.message, arrival.received_ns
        if arrival.refusal or not is_profile(message) or fault_of(message, arrival.stacking):
            continue
        view = views.setdefault((message.source, message.tags.sensor), ScannerView())
        if arrival.was_idle:
            view.take_as_background(message)
        is_idle = view.is_idle(message, received_ns)
        train.note(message, view, MessageNote(received_ns, is_idle, view.is_still, vehicle=message.tags.vehicle))
        for frame in filter(train.has, stacker.add(message, received_ns, arrival.stacking)):
            yield from train.add(frame)
            train.take_skipped()
    for frame in filter(train.has, stacker.flush()):
        yield from train.add(frame)
    yield from train.finish()
