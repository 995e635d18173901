"""The API of vehicles, their passes, and what is going on."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from boltsight.console.now import Now, now_of
from boltsight.console.requests import Answer, ClosingAll, Count, Id, OwnDepot, Signed, User
from boltsight.history import actions, fleet
from boltsight.history.alarms import Changed
from boltsight.history.fleet import PassMap, TrendPoint, Vehicle, Visit
from boltsight.history.passing import ListedTrain, latest_trains
from boltsight.history.schema import Rows
from boltsight.result import Finding

router = APIRouter(tags=["vehicles"])


class Overhaul(Signed):
    whole: bool = Field(False, description="Also on the other parts that have its name.")

    def parts(self, rows: Rows, vehicle: int) -> list[int]:
        return fleet.parts_of(rows, vehicle) if self.whole else [fleet.get_vehicle(rows, vehicle).id]


class NewBaseline(Overhaul, ClosingAll):
    pass


class FormerBaseline(Overhaul):
    listed: int | None = Field(None, description="How many entries were shown under `rebaselines`. Else a 409.")


@router.get("/now", response_model=Now)
def get_now(depot: OwnDepot, user: User, passes: bool = True) -> Response:
    return Answer(now_of(depot, user, passes))


@router.get("/trains", response_model=list[ListedTrain])
def list_trains(depot: OwnDepot, limit: Count = 12) -> Response:
    """The passes that are under way, and then the latest ones. Each has its vehicles in the order of passing."""
    with depot.reading() as rows:
        return Answer(latest_trains(rows, limit))


@router.get("/vehicles", response_model=list[Vehicle])
def list_vehicles(depot: OwnDepot, retired: bool = False) -> Response:
    """An entry for each part. Those in service, or else the `retired` ones."""
    with depot.reading() as rows:
        return Answer(fleet.list_vehicles(rows, retired=retired))


@router.get("/vehicles/{vehicle}", response_model=Vehicle)
def get_vehicle(depot: OwnDepot, vehicle: Id) -> Response:
    with depot.reading() as rows:
        return Answer(fleet.get_vehicle(rows, vehicle))


@router.get("/vehicles/{vehicle}/parts", response_model=list[Vehicle])
def list_parts(depot: OwnDepot, vehicle: Id) -> Response:
    """It and the other parts that have its name."""
    with depot.reading() as rows:
        return Answer([fleet.get_vehicle(rows, part) for part in fleet.parts_of(rows, vehicle)])


@router.get("/vehicles/{vehicle}/passes", response_model=list[Visit])
def list_passes(depot: OwnDepot, vehicle: Id, limit: Count = 100, offset: Count = 0, whole: bool = False) -> Response:
    """The latest first. With `whole`, those of all the parts that have its name."""
    with depot.reading() as rows:
        return Answer(fleet.list_visits(rows, fleet.parts_of(rows, vehicle) if whole else [vehicle], limit, offset))


@router.get("/vehicles/{vehicle}/trends/{seat}", response_model=list[TrendPoint])
def get_trend(depot: OwnDepot, vehicle: Id, seat: Id) -> Response:
    """One fastener's last 200 passes, oldest first."""
    with depot.reading() as rows:
        return Answer(fleet.trend_of(rows, vehicle, seat))


@router.post("/vehicles/{vehicle}/rebaseline", response_model=Vehicle)
def rebaseline(depot: OwnDepot, user: User, vehicle: Id, signed: NewBaseline) -> Response:
    """After an overhaul: closes its alarms, and makes its next pass its baseline."""
    with depot.changing() as rows:
        parts = signed.parts(rows, vehicle)
        signed.check_alarms(rows, parts)
        for part in parts:
            actions.rebaseline(rows, part, user or signed.by, signed.note)
        return Answer(fleet.get_vehicle(rows, vehicle))


@router.post("/vehicles/{vehicle}/undo-rebaseline", response_model=Vehicle)
def undo_rebaseline(depot: OwnDepot, user: User, vehicle: Id, signed: FormerBaseline) -> Response:
    with depot.changing() as rows:
        parts = signed.parts(rows, vehicle)
        if signed.listed not in (None, sum(len(actions.rebaselines_of(rows, part)) for part in parts)):
            raise Changed("somebody has changed its baseline meanwhile, so nothing was done")
        actions.undo_rebaseline_of_parts(rows, parts, user or signed.by, signed.note)
        return Answer(fleet.get_vehicle(rows, vehicle))


@router.get("/vehicles/{vehicle}/rebaselines", response_model=list[actions.Rebaseline])
def list_rebaselines(depot: OwnDepot, vehicle: Id) -> Response:
    """Oldest first."""
    with depot.reading() as rows:
        return Answer(actions.rebaselines_of(rows, vehicle))


@router.get("/passes/{visit}", response_model=dict[str, Any])
def get_summary(depot: OwnDepot, visit: Id) -> Response:
    """As it was published."""
    with depot.reading() as rows:
        return Response(fleet.summary_text(rows, visit), media_type=Answer.media_type)


@router.get("/passes/{visit}/brief", response_model=Visit)
def get_brief(depot: OwnDepot, visit: Id) -> Response:
    with depot.reading() as rows:
        return Answer(fleet.get_visit(rows, visit))


@router.get("/passes/{visit}/verdicts", response_model=PassMap)
def get_verdicts(depot: OwnDepot, visit: Id) -> Response:
    with depot.reading() as rows:
        return Answer(fleet.pass_map(rows, visit))


@router.get("/passes/{visit}/findings/{seat}", response_model=Finding)
def get_finding(depot: OwnDepot, visit: Id, seat: Id) -> Response:
    with depot.reading() as rows:
        return Answer(fleet.finding_of(rows, visit, seat))
