"""The API of alarms."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Depends, Query, Response
from pydantic import Field

from boltsight.console.maps import axes_of_seats, close_up_of, vehicle_places
from boltsight.console.requests import Answer, Count, OwnDepot, Picture, ShownAlarm, Signed, Spreadsheet, User
from boltsight.console.site import Depot
from boltsight.errors import InputError
from boltsight.frame import MM_PER_UNIT
from boltsight.history import actions, alarms, fleet, outbox
from boltsight.history.actions import Acted, Action, Shown
from boltsight.history.alarms import Alarm, AlarmCause, AlarmFilter, AlarmStep
from boltsight.history.evidence import AlarmPass, PassIndex
from boltsight.history.seats import list_seats
from boltsight.report.csv import alarms_csv
from boltsight.report.part_picture import flat_axes

router = APIRouter(tags=["alarms"])


@dataclass(frozen=True)
class AlarmStory:
    alarm: Alarm
    actions: list[AlarmStep]
    can_undo: bool
    #: Which of `before` and `after` there are.
    pictures: list[str]
    #: The stored passes that first and last showed it, for the API's paths.
    first_visit: int | None
    last_visit: int | None


class ActionOnOne(Signed):
    version: int | None = Field(None, description="The alarm's, as it was shown. If it has another, that is a 409.")


class ActionOnSeveral(Signed):
    alarms: list[ShownAlarm]


def _filter(
    vehicle: str | None = None,
    vehicle_id: Count | None = None,
    closed: bool = False,
    normal: bool = False,
    cause: AlarmCause | None = None,
    pass_label: Annotated[str | None, Query(alias="pass")] = None,
    since_ns: Count | None = None,
    until_ns: Count | None = None,
) -> AlarmFilter:
    return AlarmFilter(vehicle, vehicle_id, closed, normal, cause, pass_label, since_ns, until_ns)


Which = Annotated[AlarmFilter, Depends(_filter)]


@router.get("/alarms", response_model=list[Alarm])
def list_alarms(depot: OwnDepot, which: Which, limit: Count = 0, offset: Count = 0) -> Response:
    """Those that are not closed, worst first. A `limit` of 0 is none. `X-Total-Count` says how many there are.

    With `normal`, the closed ones that have made a change normal.
    """
    with depot.reading() as rows:
        total = {"X-Total-Count": str(alarms.count_alarms(rows, which))}
        return Answer(alarms.list_alarms(rows, which, limit or -1, offset), headers=total)


@router.get("/alarms.csv", response_class=Spreadsheet)
def list_alarms_as_csv(depot: OwnDepot, which: Which) -> Response:
    with depot.reading() as rows:
        listed = alarms.list_alarms(rows, which)
    places = _places_of(depot, listed)
    return Spreadsheet.named("alarms.csv", alarms_csv(vars(each) | places.get(each.id, {}) for each in listed))


def _places_of(depot: Depot, listed: list[Alarm]) -> dict[int, dict[str, Any]]:
    """By alarm. Only a reference knows where the ends are, and a pass in doubt has no place."""
    located, places = [each for each in listed if each.cause != "doubted"], {}
    for part in {each.part for each in located}:
        try:
            reference = depot.reference(part)
        except (InputError, OSError):
            continue
        own = [each for each in located if each.part == part]
        centers_mm = np.array([np.multiply(each.center, MM_PER_UNIT[each.units]) for each in own])
        for alarm, place in zip(own, vehicle_places(reference, centers_mm), strict=True):
            places[alarm.id] = vars(place)
    return places


@router.get("/alarms/{alarm}", response_model=AlarmStory)
def get_alarm(depot: OwnDepot, alarm: str) -> Response:
    """By its id or its uid, as in all paths."""
    with depot.reading() as rows:
        found = alarms.get_alarm(rows, alarm)
        steps, pictures = alarms.actions_on(rows, found.id), list(alarms.snapshots_of(rows, found.id))
        first, last = (fleet.visit_at(rows, found.vehicle_id, ns) for ns in (found.first_ns, found.last_ns))
        return Answer(AlarmStory(found, steps, actions.can_undo(rows, found), pictures, first, last))


@router.get("/alarms/{alarm}/recordings", response_model=list[AlarmPass])
def list_recordings(depot: OwnDepot, alarm: str) -> Response:
    """Of the first and the last pass that showed it. Empty where the config records nothing."""
    with depot.reading() as rows:
        found = alarms.get_alarm(rows, alarm)
    return Answer(PassIndex(depot.recordings.files()).evidence(found) if depot.recordings else [])


@router.get("/alarms/{alarm}/{side}.jpg", response_class=Picture)
def get_close_up(depot: OwnDepot, alarm: str, side: Literal["before", "after"]) -> Response:
    """It lies as its part's map does."""
    with depot.reading() as rows:
        found = alarms.get_alarm(rows, alarm)
        heads = alarms.snapshots_of(rows, found.id)
    if side not in heads:
        raise alarms.Unknown(f"alarm {alarm} has no such picture")
    return Picture(
        close_up_of(heads.get("before", heads[side]), heads[side].patch.unpacked(), _axes_of(depot, found.part))
    )


def _axes_of(depot: Depot, part: str | None) -> np.ndarray:
    if depot.path_for(part):
        return flat_axes(depot.reference(part))
    with depot.reading() as rows:
        return axes_of_seats(list_seats(rows, part))


@router.post("/alarms/{alarm}/{action}", response_model=Alarm)
def act_on_alarm(depot: OwnDepot, user: User, alarm: str, action: Action, signed: ActionOnOne) -> Response:
    """`accept` closes it after a repair, `accept-as-is` without one, and `dismiss` as false. `reopen` undoes those.

    `undo` takes back the last action, whatever it was.
    A dismissed change or unexpected bolt is normal on every vehicle of the type from then on.
    """
    with depot.changing() as rows:
        return Answer(actions.act(rows, Shown(alarm, signed.version), action, user or signed.by, signed.note))


@router.post("/actions/{action}", response_model=Acted)
def act_on_alarms(depot: OwnDepot, user: User, action: Action, signed: ActionOnSeveral) -> Response:
    """It does what it can, and says why it has skipped the others."""
    shown = [each.shown for each in signed.alarms]
    with depot.changing() as rows:
        return Answer(actions.act_on_each(rows, shown, action, user or signed.by, signed.note))


@router.get("/parked", response_model=list[dict[str, Any]])
def list_parked(depot: OwnDepot) -> Response:
    """The events that the webhook's receiver has refused."""
    with depot.reading() as rows:
        return Answer(outbox.parked(rows))


@router.post("/parked/resend", response_model=list[dict[str, Any]])
def resend_parked(depot: OwnDepot) -> Response:
    """Has the daemon send them all again."""
    with depot.changing() as rows:
        outbox.send_again(rows, [each["event_id"] for each in outbox.parked(rows)])
        return Answer(outbox.parked(rows))
