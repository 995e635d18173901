"""What a recording holds, in words and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from boltsight.commissioning.choices import Choice
from boltsight.commissioning.passes import StoredPass
from boltsight.commissioning.vehicles import RecordedVehicle, hole_in, vehicles_of
from boltsight.report.page import embedded
from boltsight.report.vehicle_picture import vehicle_picture
from boltsight.station import Engine
from boltsight.station.tagging import HeardTag, TagWindow


@dataclass(frozen=True, eq=False)
class ListedVehicle:
    choice: Choice
    start_ns: int
    #: None where it is of no known type.
    part: str | None
    turned: bool | None
    #: From its tags, or its sender.
    names: Sequence[str]
    length_mm: float | None
    hole_mm: float
    #: A JPEG, as an address that holds its data.
    picture: str | None

    def to_dict(self) -> dict[str, object]:
        told = {name: value for name, value in vars(self).items() if name not in ("choice", "picture")}
        return {"id": str(self.choice), "position": self.choice.position, **told}

    @property
    def description(self) -> str:
        facts = (
            self.part or "no known type",
            self.turned and "turned",
            self.length_mm and f"{self.length_mm / 1000:.1f} m",
            self.names and f"named {' and '.join(self.names)}",
            self.hole_mm and f"{self.hole_mm:,.0f} mm of it are missing",
        )
        return ", ".join(str(fact) for fact in facts if fact)


@dataclass(frozen=True, eq=False)
class ListedPass:
    id: str
    start_ns: int
    vehicles: Sequence[ListedVehicle]
    #: What its files lack.
    cuts: Sequence[str]

    def to_dict(self) -> dict[str, object]:
        vehicles = [each.to_dict() for each in self.vehicles]
        return {"pass": self.id, "start_ns": self.start_ns, "vehicles": vehicles, "cuts": self.cuts}


def listed(own: StoredPass, engine: Engine, *, with_pictures: bool = False) -> ListedPass:
    """It holds the profiles of one vehicle at a time."""
    tags = list[HeardTag]()
    found = [
        (_listed(vehicle, engine, with_pictures), TagWindow.of(vehicle.scans) if vehicle.scans else None)
        for vehicle in vehicles_of(own, engine, tags)
    ]
    # A tag may come after its vehicle.
    vehicles = [replace(vehicle, names=window.names(tags)) if window else vehicle for vehicle, window in found]
    return ListedPass(own.id, own.start_ns, vehicles, list(own.cuts))


def _listed(vehicle: RecordedVehicle, engine: Engine, with_pictures: bool) -> ListedVehicle:
    found = vehicle.recognised(engine)
    picture = embedded(vehicle_picture(vehicle.frames, engine.poses)) if with_pictures else None
    names = list(filter(None, [vehicle.frames[0].tags.vehicle]))
    choice, hole_mm = Choice(vehicle.pass_id, vehicle.position), hole_in(vehicle.frames)
    return ListedVehicle(choice, vehicle.start_ns, found.part, found.turned, names, vehicle.length_mm, hole_mm, picture)
