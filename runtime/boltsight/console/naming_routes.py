"""The API by which vehicles are renamed, merged and retired. Each action is on all the parts that have the name."""

from fastapi import APIRouter, Response
from pydantic import Field

from boltsight.console.requests import Answer, ClosingAll, Id, OwnDepot, Signed, User
from boltsight.history import fleet, naming
from boltsight.history.alarms import Changed
from boltsight.history.fleet import Vehicle
from boltsight.history.naming import Naming, NamingAction
from boltsight.history.schema import Rows

router = APIRouter(tags=["vehicles"])


class OnANamed(Signed):
    listed: int | None = Field(None, description="How many entries were shown under `namings`. Else a 409.")

    def parts(self, rows: Rows, vehicle: int) -> list[int]:
        parts = fleet.parts_of(rows, vehicle)
        if self.listed not in (None, len(_namings(rows, parts))):
            raise Changed("it was renamed, merged or retired meanwhile, so nothing was done")
        return parts


class Renaming(OnANamed):
    name: str


class Merging(OnANamed):
    other: str = Field(description="The name of the vehicle that it takes in.")


class Retiring(OnANamed, ClosingAll):
    pass


class UndoingOfNaming(OnANamed):
    action: NamingAction


@router.get("/vehicles/{vehicle}/namings", response_model=list[Naming])
def list_namings(depot: OwnDepot, vehicle: Id) -> Response:
    """Part by part, and oldest first."""
    with depot.reading() as rows:
        return Answer(_namings(rows, fleet.parts_of(rows, vehicle)))


@router.post("/vehicles/{vehicle}/rename", response_model=Vehicle)
def rename_vehicle(depot: OwnDepot, user: User, vehicle: Id, signed: Renaming) -> Response:
    """Tags and senders that give its old name still mean it."""
    with depot.changing() as rows:
        for part in signed.parts(rows, vehicle):
            naming.rename(rows, part, signed.name, user or signed.by, signed.note)
        return Answer(fleet.get_vehicle(rows, vehicle))


@router.post("/vehicles/{vehicle}/merge", response_model=Vehicle)
def merge_vehicles(depot: OwnDepot, user: User, vehicle: Id, signed: Merging) -> Response:
    """It keeps its name and its baselines, and gets the other's passes and alarms."""
    with depot.changing() as rows:
        others = fleet.vehicles_named(rows, signed.other)
        naming.merge_parts(rows, others, signed.parts(rows, vehicle), user or signed.by, signed.note)
        return Answer(fleet.get_vehicle(rows, vehicle))


@router.post("/vehicles/{vehicle}/retire", response_model=Vehicle)
def retire_vehicle(depot: OwnDepot, user: User, vehicle: Id, signed: Retiring) -> Response:
    """Closes its alarms, and takes it off the list until it passes again."""
    with depot.changing() as rows:
        parts = signed.parts(rows, vehicle)
        signed.check_alarms(rows, parts)
        for part in parts:
            naming.retire(rows, part, user or signed.by, signed.note)
        return Answer(fleet.get_vehicle(rows, vehicle))


@router.post("/vehicles/{vehicle}/undo-naming", response_model=Vehicle)
def undo_naming(depot: OwnDepot, user: User, vehicle: Id, signed: UndoingOfNaming) -> Response:
    """The last such action that stands. A merge is undone on the vehicle that remained."""
    with depot.changing() as rows:
        naming.undo_on_parts(rows, signed.parts(rows, vehicle), signed.action, user or signed.by, signed.note)
        return Answer(fleet.get_vehicle(rows, vehicle))


def _namings(rows: Rows, parts: list[int]) -> list[Naming]:
    return [each for part in parts for each in naming.namings_of(rows, part)]
