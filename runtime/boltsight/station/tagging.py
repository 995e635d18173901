"""Which vehicle of a train a tag names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from boltsight.formats.arrivals import Arrival
from boltsight.station.passages import start_of
from boltsight.station.vehicle_scans import VehicleScan
from boltsight.tags import VehicleTag

# A tag that arrived so long before a vehicle's first profile is not its own, but from before a clock was set back.
_EARLIEST_TAG_NS = 60 * 10**9


@dataclass(frozen=True)
class HeardTag:
    tag: VehicleTag
    received_ns: int

    @classmethod
    def of(cls, arrival: Arrival) -> Self:
        """Raises InputError."""
        return cls(VehicleTag.of(arrival.message.header, arrival.message.stamp_ns), arrival.received_ns)


@dataclass(frozen=True)
class TagWindow:
    """What is needed of a vehicle to find its tags, also once its profiles are gone."""

    start_ns: int
    #: By sensor: when it was over that scanner, on its clock.
    stamps_ns: Mapping[str | None, range]
    #: Those that its senders gave it, which count as tags.
    given_names: Sequence[str]

    @classmethod
    def of(cls, scans: Sequence[VehicleScan]) -> Self:
        given = [name for each in scans if (name := each.given_name)]
        return cls(start_of(scans), {each.sensor: each.stamps_ns for each in scans}, given)

    def has(self, heard: HeardTag) -> bool:
        """A tag that names no sensor is on the clock of the first by name."""
        tag = heard.tag
        sensor = min(self.stamps_ns, key=lambda name: name or "") if tag.sensor is None else tag.sensor
        is_in_time = heard.received_ns > self.start_ns - _EARLIEST_TAG_NS
        return is_in_time and tag.stamp_ns in self.stamps_ns.get(sensor, ())

    def names(self, tags: Iterable[HeardTag]) -> list[str]:
        return list(dict.fromkeys([*self.given_names, *(each.tag.vehicle for each in tags if self.has(each))]))
