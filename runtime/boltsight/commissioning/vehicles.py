"""The vehicles of a recorded pass."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from boltsight.commissioning.passes import StoredPass
from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival, is_tag
from boltsight.formats.playback import stacked
from boltsight.formats.wire.profiles import Stack, Stacker, is_profile
from boltsight.frame import MAX_POINTS, MM_PER_UNIT, Frame
from boltsight.inspection.recognition.recognise import Recognition, recognise
from boltsight.station import Engine
from boltsight.station.passages import start_of
from boltsight.station.station import HARMLESS_HOLE_MM
from boltsight.station.tagging import HeardTag
from boltsight.station.train import vehicles_in
from boltsight.station.vehicle_scans import VehicleScan


@dataclass(frozen=True, eq=False)
class RecordedVehicle:
    pass_id: str
    #: From 1, in the order of passing.
    position: int
    start_ns: int
    frames: Sequence[Frame]
    #: Only where it was cut out of a train.
    scans: Sequence[VehicleScan] = ()

    @property
    def middle_ns(self) -> int:
        """When the middle one of its messages arrived, if it was cut out of a train."""
        return self.scans[0].notes[len(self.scans[0].notes) // 2].received_ns if self.scans else self.start_ns

    def was_passing_at(self, time_ns: int) -> bool:
        return any(scan.notes[0].received_ns <= time_ns <= scan.notes[-1].received_ns for scan in self.scans)

    @property
    def length_mm(self) -> float | None:
        """At the nominal speed, where there is no encoder."""
        return max((scan.end_mm - scan.start_mm for scan in self.scans), default=None)

    def recognised(self, engine: Engine) -> Recognition:
        """Where its frames name a part, that is taken at their word."""
        if self.scans:
            return recognise(self.scans, (), engine.types, engine.pipeline, engine.poses, None)
        return Recognition(self.frames[0].tags.part)


def hole_in(frames: Sequence[Frame]) -> float:
    """In mm: the longest stretch whose profiles are missing, if a fastener could hide there."""
    ys = dict[str | None, list[np.ndarray]]()
    for frame in (each for each in frames if isinstance(each, Stack)):
        ys.setdefault(frame.tags.sensor, []).append(np.multiply(frame.ys, MM_PER_UNIT[frame.units or "mm"]))
    longest = max((np.diff(np.unique(np.concatenate(own))).max(initial=0) for own in ys.values()), default=0)
    return float(longest) if longest > HARMLESS_HOLE_MM else 0.0


def vehicles_of(own: StoredPass, engine: Engine, tags: list[HeardTag] | None = None) -> Iterator[RecordedVehicle]:
    """Profiles that name no part are cut as a station cuts them. The pass's `tags` are added to that list."""
    arrivals = _without_tags(own.arrivals, [] if tags is None else tags)
    if (first := next((each for each in arrivals if each.message.count), None)) is None:
        return
    if is_profile(first.message) and first.message.tags.part is None:
        for position, scans in enumerate(vehicles_in(chain([first], arrivals), engine.atlas_for), 1):
            stacks = [frame for scan in scans for frame in scan.frames]
            yield RecordedVehicle(own.id, position, start_of(scans), stacks, scans)
    else:
        for position, frames in enumerate(_by_their_labels(chain([first], arrivals)), 1):
            yield RecordedVehicle(own.id, position, own.start_ns, frames)


def _without_tags(arrivals: Iterable[Arrival], tags: list[HeardTag]) -> Iterator[Arrival]:
    for arrival in arrivals:
        if not is_tag(arrival.message):
            yield arrival
            continue
        with suppress(InputError):
            tags.append(HeardTag.of(arrival))


def _by_their_labels(arrivals: Iterable[Arrival]) -> list[list[Frame]]:
    """A frame that names no part, or no vehicle, is of the last one."""
    stacker, groups = Stacker(MAX_POINTS), dict[tuple[str | None, str | None], list[Frame]]()
    part = vehicle = None

    def frames() -> Iterator[Frame | InputError]:
        for arrival in arrivals:
            yield from stacked(arrival, stacker)
        yield from stacker.flush()

    for frame in (each for each in frames() if isinstance(each, Frame) and each.count):
        part, vehicle = frame.tags.part or part, frame.tags.vehicle or vehicle
        groups.setdefault((part, vehicle), []).append(frame)
    return list(groups.values())
