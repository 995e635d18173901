"""Profiles that name no part are a train's. Each of its vehicles gets a pass of its own, and the tags of its time."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from boltsight.frame import Frame
from boltsight.station.accumulator import PassAccumulator
from boltsight.station.dispatching import Dispatcher
from boltsight.station.passes import Pass, Passes
from boltsight.station.tagging import HeardTag, TagWindow
from boltsight.station.train import Train
from boltsight.station.vehicle_scans import MessageNote, VehicleScan
from boltsight.station.views import ScannerView

# So many tags wait for their vehicles, and so many vehicles for late tags: those of several trains.
_MOST_REMEMBERED = 512


@dataclass(frozen=True, eq=False)
class _PassedVehicle:
    own: Pass
    window: TagWindow


class Trains:
    def __init__(self, passes: Passes, dispatcher: Dispatcher) -> None:
        self._passes, self._dispatcher = passes, dispatcher
        self._tags = deque[HeardTag](maxlen=_MOST_REMEMBERED)
        self._passed = deque[_PassedVehicle](maxlen=_MOST_REMEMBERED)

    def note(self, own: Pass, message: Frame, view: ScannerView, note: MessageNote) -> None:
        """For each of a train's messages, before it is stacked."""
        if own.train is None:
            own.train = Train(own.engine.atlas_for)
            self._passes.tell(own, PassAccumulator.hold_train, is_held=True)
        own.train.note(message, view, note)

    def lose(self, own: Pass | None, frames: int) -> None:
        """Without a pass, they may have been any train's."""
        for each in [own] if own else self._passes.open.values():
            if each.train:
                each.train.lost += frames

    def add(self, own: Pass, frame: Frame) -> None:
        assert own.train
        self._give_out(own, own.train, own.train.add(frame))

    def finish(self, own: Pass) -> None:
        """Its pass is about to end, and all its profiles are stacked."""
        if train := own.train:
            self._give_out(own, train, train.finish())
            self._passes.tell(own, PassAccumulator.hold_train, is_held=False)
            own.train = None

    def hear(self, heard: HeardTag) -> None:
        """A vehicle that has passed gets a revised summary."""
        vehicle = next((each for each in reversed(self._passed) if each.window.has(heard)), None)
        if vehicle is None:
            self._tags.append(heard)
            return
        self._passes.tell(vehicle.own, PassAccumulator.add_tag, heard.tag.vehicle)
        self._passes.revise(vehicle.own)

    def expire(self, now_ns: int) -> None:
        """A vehicle waits for late tags as long as any pass waits for late frames."""
        while self._passed and not self._passed[0].own.takes_frames_at(now_ns):
            self._passed.popleft()

    def _give_out(self, of_train: Pass, train: Train, vehicles: Sequence[Sequence[VehicleScan]]) -> None:
        for frame in train.take_skipped():
            self._dispatcher.between_vehicles(frame, of_train)
        for scans in vehicles:
            window, end_ns = TagWindow.of(scans), max(each.notes[-1].received_ns for each in scans)
            own, tags = self._passes.begin_vehicle(of_train, window.start_ns, end_ns), window.names(self._tags)
            self._passed.append(_PassedVehicle(own, window))
            for name in tags:
                self._passes.tell(own, PassAccumulator.add_tag, name)
            lost = sum(each.lost for each in scans)
            self._passes.tell(own, PassAccumulator.lose, lost)
            self._passes.tell(of_train, PassAccumulator.count_vehicle, lost)
            self._dispatcher.vehicle(scans, own, of_train.vehicles, tags)
            self._passes.end(own, "passed", own.heard_ns)
