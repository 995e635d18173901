"""The API of references. An empty `part` is the default reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from fastapi import APIRouter, Response
from pydantic import Field

from boltsight.console import maps
from boltsight.console.editing import Coordinate, Edit, Fastener, FastenerEdit, SkippedEdit, fastener_of, ignored_of
from boltsight.console.maps import MapCandidate, PartMap
from boltsight.console.new_types import NewType
from boltsight.console.requests import Answer, Count, Id, OwnDepot, Picture, Signed, User
from boltsight.console.site import Depot
from boltsight.errors import InputError
from boltsight.frame import Vector
from boltsight.history import seats
from boltsight.history.alarms import Unknown
from boltsight.history.schema import as_text
from boltsight.history.stations import SavedEdits, list_edits
from boltsight.reference import Limits, Reference, storage
from boltsight.reference.record import Name
from boltsight.reference.storage import IgnoredEntry
from boltsight.report.part_picture import flat_axes

router = APIRouter(tags=["references"])


@dataclass(frozen=True)
class ListedReference:
    part: str | None
    name: str
    #: False for a scan that stands in for a reference.
    editable: bool


@dataclass(frozen=True)
class EditableList:
    """All that can be edited. `fasteners` and `centers` go by the map's `bolts`."""

    map: PartMap
    fasteners: Sequence[Fastener]
    centers: Sequence[Vector]
    candidates: Sequence[MapCandidate]
    limits: Limits
    ignored: Sequence[IgnoredEntry]
    #: The centers of the places that were ticked off.
    checked: Sequence[Vector]
    #: Who changed what, the latest first.
    saved: Sequence[SavedEdits]


@dataclass(frozen=True)
class ZoneBox:
    """In the reference's units."""

    center: Vector
    extent: Vector


@dataclass(frozen=True)
class Merged:
    done: Sequence[Edit]
    skipped: Sequence[SkippedEdit]


@dataclass(frozen=True)
class UndoneType:
    #: Where its reference file now is.
    set_aside: str


class MergeRequest(Signed):
    edits: list[Edit]


class TypeRequest(Signed):
    name: str
    is_ours: bool = Field(True, description="Otherwise its vehicles are recognised, but not inspected.")


class EditRequest(Signed):
    sha256: str = Field(description="Of the reference as it was read.")
    rename: dict[str, Name] = Field(default_factory=dict)
    strike: list[str] = Field(default_factory=list)
    add: dict[Name, tuple[Coordinate, Coordinate]] = Field(
        default_factory=dict, description="Places on the map, by id."
    )


@router.get("/references", response_model=list[ListedReference])
def list_references(depot: OwnDepot) -> Response:
    paths = depot.config.inspection.paths
    return Answer([ListedReference(part, path.name, storage.is_stored(path)) for part, path in paths.items()])


@router.get("/reference", response_model=PartMap)
def get_map(depot: OwnDepot, part: str = "") -> Response:
    """Where the part has no reference in the config, it holds what the history knows."""
    if depot.path_for(part):
        reference = depot.reference(part)
        return Answer(_map_of(depot, part, reference, _candidates_of(depot, part, reference)))
    with depot.reading() as rows:
        return Answer(maps.map_of_seats(seats.list_seats(rows, part)))


@router.get("/reference/listing", response_model=EditableList)
def get_listing(depot: OwnDepot, part: str = "") -> Response:
    reference = depot.reference(part)
    candidates = _candidates_of(depot, part, reference)
    with depot.reading() as rows:
        of_all = list_edits(rows)
    own = depot.sharing_reference(part, {each.part for each in of_all})
    return Answer(
        EditableList(
            _map_of(depot, part, reference, candidates),
            [fastener_of(bolt, reference) for bolt in reference.bolts],
            reference.centers(),
            candidates,
            reference.limits,
            ignored_of(reference),
            depot.comments(part).checked,
            [each for each in of_all if each.part in own],
        )
    )


@router.get("/reference/center", response_model=list[float])
def get_center(depot: OwnDepot, right: Coordinate, up: Coordinate, part: str = "") -> Response:
    """For a fastener that is to be added at a place on the map."""
    reference = depot.reference(part)
    return Answer(maps.center_at(reference, _candidates_of(depot, part, reference), right, up))


@router.get("/reference/box", response_model=ZoneBox)
def get_box(
    depot: OwnDepot, left: Coordinate, bottom: Coordinate, right: Coordinate, top: Coordinate, part: str = ""
) -> Response:
    """For a zone that is to be ignored within these bounds on the map, at any height."""
    reference = depot.reference(part)
    zone = maps.zone_within(reference, np.array([[left, bottom], [right, top]]))
    return Answer(ZoneBox(reference.to_input(zone.center), reference.extent_of(zone)))


@router.get("/reference/tile.jpg", response_class=Picture)
def get_tile(depot: OwnDepot, number: Count, part: str = "", sha256: str = "") -> Response:
    """With the reference's `sha256`, a browser may keep it."""
    reference = depot.reference(part)
    kept = {"Cache-Control": "private, max-age=31536000"} if sha256 == reference.sha256 else {}
    return Picture(maps.tile(reference, number), headers=kept)


@router.get("/reference/close-up.jpg", response_class=Picture)
def get_stored_close_up(depot: OwnDepot, bolt: str, part: str = "") -> Response:
    if (found := (reference := depot.reference(part)).by_id.get(bolt)) is None:
        raise Unknown(f"{reference.name} has no bolt {bolt!r}")
    return Picture(maps.close_up_of(found.head, reference.points_about(found.head), flat_axes(reference)))


@router.post("/reference/listing", response_model=Merged)
def merge_edits(depot: OwnDepot, user: User, wanted: MergeRequest, part: str = "") -> Response:
    """An edit is skipped if somebody has changed its subject meanwhile. Daemons on this history take the file up."""
    merge = depot.edit(part, wanted.edits, user or wanted.by)
    return Answer(Merged(merge.done, merge.skipped))


@router.post("/reference/edits", response_model=PartMap)
def edit_reference(depot: OwnDepot, user: User, wanted: EditRequest, part: str = "") -> Response:
    """By id. All of them are made, or none: any other change to the file since it was read is a 409."""
    reference = depot.reference(part)
    # The ids of another version of the file may mean other fasteners.
    edits = _by_place(wanted, depot, part, reference) if wanted.sha256 == reference.sha256 else []
    depot.edit(part, edits, user or wanted.by, wanted.sha256)
    return get_map(depot, part)


@router.post("/passes/{visit}/type", response_model=NewType)
def make_type(depot: OwnDepot, user: User, visit: Id, wanted: TypeRequest) -> Response:
    """Begins to make a reference from the recording of a train's vehicle. `new_type` in `/now` says how that goes."""
    depot.make_type(begun := NewType(wanted.name, wanted.is_ours, visit), user or wanted.by)
    return Answer(begun)


@router.post("/reference/undo-type", response_model=UndoneType)
def undo_type(depot: OwnDepot, user: User, signed: Signed, part: str) -> Response:
    """Takes back a type that was made here, ours or not. Its file is set aside, and its passes and alarms stay."""
    return Answer(UndoneType(str(depot.undo_type(part, user or signed.by))))


def _by_place(wanted: EditRequest, depot: Depot, part: str, reference: Reference) -> list[FastenerEdit]:
    edits = []
    for old, new in (wanted.rename | dict.fromkeys(wanted.strike)).items():
        if (bolt := reference.by_id.get(old)) is None:
            raise InputError(f"{reference.name} was not changed: it has no bolt {old!r}")
        was = fastener_of(bolt, reference)
        now = was.model_copy(update={"id": new}) if new else None
        edits.append(FastenerEdit(center=reference.to_input(bolt.head.center), was=was, now=now))
    candidates = _candidates_of(depot, part, reference)
    for name, place in wanted.add.items():
        edits.append(FastenerEdit(center=maps.center_at(reference, candidates, *place), now=Fastener(id=name)))
    return edits


def _candidates_of(depot: Depot, part: str, reference: Reference) -> list[MapCandidate]:
    return maps.candidates_of(reference, depot.struck_out(part, reference))


def _map_of(depot: Depot, part: str, reference: Reference, candidates: Sequence[MapCandidate]) -> PartMap:
    with depot.reading() as rows:
        seat_ids = seats.seats_of(rows, as_text(part), reference).tolist()
        return maps.map_of(reference, seat_ids, seats.list_seats(rows, part, but=set(seat_ids)), candidates)
