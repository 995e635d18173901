"""The API of alarms."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Response

from boltsight.console.maps import close_up_of
from boltsight.console.requests import Answer, Count, Id, OwnDepot, Picture, Signed, User
from boltsight.history import alarms
from boltsight.history.alarms import Action, Alarm, AlarmFilter, Deed
from boltsight.report.csv import alarms_csv

router = APIRouter(tags=["alarms"])


@dataclass(frozen=True)
class AlarmStory:
    alarm: Alarm
    actions: list[Deed]
    #: Which of `before` and `after` there are.
    pictures: list[str]


def _filter(vehicle: str | None = None, vehicle_id: Count | None = None, closed: bool = False) -> AlarmFilter:
    return AlarmFilter(vehicle, vehicle_id, closed)


Which = Annotated[AlarmFilter, Depends(_filter)]


@router.get("/alarms", response_model=list[Alarm])
def list_alarms(depot: OwnDepot, which: Which, limit: Count = 0, offset: Count = 0) -> Response:
    """Those that are not closed, worst first. A `limit` of 0 is none. `X-Total-Count` says how many there are."""
    with depot.reading() as rows:
        total = {"X-Total-Count": str(alarms.count_alarms(rows, which))}
        return Answer(alarms.list_alarms(rows, which, limit or -1, offset), headers=total)


@router.get("/alarms.csv", response_class=Response)
def list_alarms_as_csv(depot: OwnDepot, which: Which) -> Response:
    with depot.reading() as rows:
        text = alarms_csv(map(vars, alarms.list_alarms(rows, which)))
    return Response(text, media_type="text/csv", headers={"Content-Disposition": 'attachment; filename="alarms.csv"'})


@router.get("/alarms/{alarm}", response_model=AlarmStory)
def get_alarm(depot: OwnDepot, alarm: Id) -> Response:
    with depot.reading() as rows:
        found, heads = alarms.get_alarm(rows, alarm), alarms.snapshots_of(rows, alarm)
        return Answer(AlarmStory(found, alarms.deeds_of(rows, alarm), list(heads)))


@router.get("/alarms/{alarm}/{side}.jpg", response_class=Picture)
def get_close_up(depot: OwnDepot, alarm: Id, side: Literal["before", "after"]) -> Response:
    with depot.reading() as rows:
        heads = alarms.snapshots_of(rows, alarm)
    if side not in heads:
        raise alarms.Unknown(f"alarm {alarm} has no such picture")
    return Picture(close_up_of(heads.get("before", heads[side]), heads[side].patch.unpacked()))


@router.post("/alarms/{alarm}/{action}", response_model=Alarm)
def act_on_alarm(depot: OwnDepot, user: User, alarm: Id, action: Action, signed: Signed) -> Response:
    """`accept` closes it after a repair, and `dismiss` as false."""
    with depot.changing() as rows:
        return Answer(alarms.act(rows, alarm, action, user or signed.by, signed.note))
