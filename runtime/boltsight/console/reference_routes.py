"""The API of references. An empty `part` is the default reference."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from boltsight.console import maps
from boltsight.console.maps import PartMap
from boltsight.console.requests import Answer, Count, OwnDepot, Picture, Signed, User
from boltsight.history.alarms import Unknown
from boltsight.history.fleet import seat_table
from boltsight.reference import storage
from boltsight.reference.edits import Edits
from boltsight.reference.record import Name

router = APIRouter(tags=["references"])

Coordinate = Annotated[float, Field(gt=-1e12, lt=1e12)]


@dataclass(frozen=True)
class ListedReference:
    part: str | None
    name: str
    #: False for a scan that stands in for a reference.
    editable: bool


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
        return Answer(maps.map_of(depot.reference(part)))
    with depot.reading() as rows:
        return Answer(maps.map_of_seats(seat_table(rows, part)))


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
    return Picture(maps.close_up_of(found.head, reference.points_about(found.head)))


@router.post("/reference/edits", response_model=PartMap)
def edit_reference(depot: OwnDepot, user: User, wanted: EditRequest, part: str = "") -> Response:
    """All of them are made, or none. Daemons on this history take the file up for their next pass."""
    reference = depot.reference(part)
    added = {name: reference.to_input(maps.position_at(reference, *place)) for name, place in wanted.add.items()}
    depot.edit(part, wanted.sha256, Edits(rename=wanted.rename, strike=wanted.strike, add=added), user or wanted.by)
    return Answer(maps.map_of(depot.reference(part)))
