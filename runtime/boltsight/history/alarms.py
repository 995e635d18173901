"""Alarms as people see them, and what people do about them."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from boltsight.errors import InputError
from boltsight.history import baselines, outbox, snapshots
from boltsight.history.schema import Rows, as_text
from boltsight.reference.heads import MeasuredHead
from boltsight.result import Vector
from boltsight.tags import Label

#: Worst first.
AlarmCause = Literal["missing", "loose", "removed", "unlocked", "added", "unexpected", "creeping", "overdue"]
AlarmState = Literal["open", "acknowledged", "closed"]
Action = Literal["acknowledge", "accept", "dismiss"]

CAUSES: Sequence[AlarmCause] = get_args(AlarmCause)
MOST_NAME, MOST_NOTE = 200, 2000

_DONE = {"acknowledge": "acknowledged", "accept": "accepted", "dismiss": "dismissed"}
_RANK = f"instr('{' '.join(CAUSES)}', cause)"
_FROM = "FROM alarms JOIN vehicles ON vehicle = vehicles.id LEFT JOIN seats ON seat = seats.id"
_SELECT = (
    "SELECT alarms.id, nullif(vehicles.name, ''), nullif(vehicles.part, ''), seats.name, cause, state, reason, center,"
    " extent, units, stretch, first_pass, first_ns, last_pass, last_ns, action, by, note, acted_ns, vehicle, seat"
    f" {_FROM}"
)


class Unknown(InputError):
    """There is no such alarm, vehicle or pass."""


@dataclass(frozen=True)
class Alarm:
    """One fault of one vehicle. `bolt` is None for a change or an unexpected bolt, and `extent` for a listed one."""

    id: int
    vehicle: str | None
    part: str | None
    bolt: str | None
    cause: AlarmCause
    state: AlarmState
    reason: str
    center: Vector
    extent: Vector | None
    units: str
    stretch: str | None
    first_pass: Label | None
    first_ns: int
    last_pass: Label | None
    last_ns: int
    #: The last thing that was done about it: `acknowledged`, `accepted`, `dismissed`, `rebaselined` or `seen again`.
    action: str | None
    by: str | None
    note: str | None
    acted_ns: int | None
    #: For the API's paths.
    vehicle_id: int
    seat_id: int | None


@dataclass(frozen=True)
class Deed:
    action: str
    by: str | None
    note: str
    time_ns: int


@dataclass(frozen=True)
class AlarmFilter:
    vehicle: str | None = None
    vehicle_id: int | None = None
    closed: bool = False

    @property
    def clause(self) -> tuple[str, Mapping[str, Any]]:
        values = {"name": self.vehicle and as_text(self.vehicle), "id": self.vehicle_id, "closed": self.closed}
        named = "(:name IS NULL OR vehicles.name = :name) AND (:id IS NULL OR vehicle = :id)"
        return f"WHERE {named} AND (state = 'closed') = :closed", values


def list_alarms(rows: Rows, which: AlarmFilter, limit: int = -1, offset: int = 0) -> list[Alarm]:
    """Worst first; closed ones, the latest first."""
    (where, values), order = which.clause, "acted_ns DESC" if which.closed else f"{_RANK}, state = 'acknowledged'"
    query = f"{_SELECT} {where} ORDER BY {order}, alarms.id LIMIT :limit OFFSET :offset"
    return list(map(_parsed, rows.execute(query, {**values, "limit": limit, "offset": offset})))


def count_alarms(rows: Rows, which: AlarmFilter) -> int:
    where, values = which.clause
    return int(rows.execute(f"SELECT count(*) {_FROM} {where}", values).fetchone()[0])


def get_alarm(rows: Rows, alarm: int) -> Alarm:
    row = 0 < alarm < 1 << 63 and rows.execute(f"{_SELECT} WHERE alarms.id = ?", (alarm,)).fetchone()
    if not row:
        raise Unknown(f"there is no alarm {alarm}")
    return _parsed(row)


def deeds_of(rows: Rows, alarm: int) -> list[Deed]:
    query = "SELECT action, by, note, time_ns FROM actions WHERE alarm = ? ORDER BY rowid"
    return [Deed(*row) for row in rows.execute(query, (alarm,))]


def snapshots_of(rows: Rows, alarm: int) -> dict[str, MeasuredHead]:
    """Those of `before` and `after` that it has."""
    found = rows.execute("SELECT before, after FROM alarms WHERE id = ?", (alarm,)).fetchone() or ()
    return {
        side: head
        for side, each in zip(("before", "after"), found, strict=False)
        if (head := snapshots.load(rows, each))
    }


def act(rows: Rows, alarm: int, action: Action, by: str, note: str = "") -> Alarm:
    """An accepted fastener gets a new baseline. A dismissed change is normal for as long as it stays."""
    found, deed = get_alarm(rows, alarm), deed_by(by, _DONE[action], note)
    if found.state == "closed":
        raise InputError(f"alarm {alarm} is already closed: {found.action}{f' by {found.by}' if found.by else ''}")
    if found.seat_id is None:
        rows.execute("UPDATE alarms SET tolerated = ? WHERE id = ?", (action == "dismiss", alarm))
    elif action != "acknowledge":
        renew = baselines.await_anew if action == "accept" else baselines.restart_trend
        renew(rows, found.vehicle_id, found.seat_id, deed.time_ns)
    settle(rows, [alarm], "acknowledged" if action == "acknowledge" else "closed", deed)
    return get_alarm(rows, alarm)


def rebaseline(rows: Rows, vehicle: int, by: str, note: str = "") -> int:
    """After an overhaul, its next pass becomes its baseline. Returns how many alarms that closes."""
    deed = deed_by(by, "rebaselined", note)
    baselines.await_all_anew(rows, vehicle, deed.time_ns)
    rows.execute("UPDATE alarms SET tolerated = 0 WHERE vehicle = ?", (vehicle,))
    settle(rows, alarms := [each.id for each in list_alarms(rows, AlarmFilter(vehicle_id=vehicle))], "closed", deed)
    return len(alarms)


def deed_by(by: str, action: str, note: str) -> Deed:
    if not 0 < len(by.strip()) <= MOST_NAME or len(note) > MOST_NOTE:
        raise InputError(f"it takes a name of 1 to {MOST_NAME} letters, and a note of at most {MOST_NOTE:,}")
    return Deed(action, as_text(by.strip()), "\n".join(map(as_text, note.splitlines())), time.time_ns())


def settle(rows: Rows, alarms: Iterable[int], state: AlarmState, deed: Deed) -> None:
    for alarm in alarms:
        values = {**asdict(deed), "alarm": alarm, "state": state}
        done = "action = :action, by = :by, note = :note, acted_ns = :time_ns"
        rows.execute(f"UPDATE alarms SET state = :state, {done} WHERE id = :alarm", values)
        rows.execute("INSERT INTO actions VALUES (:alarm, :action, :by, :note, :time_ns)", values)
        announce(rows, alarm, state)


def announce(rows: Rows, alarm: int, event: str) -> None:
    outbox.post(rows, event, vars(get_alarm(rows, alarm)))


def _parsed(row: Sequence[Any]) -> Alarm:
    values = list(row)
    for column in (7, 8, 11, 13):
        values[column] = json.loads(values[column])
    return Alarm(*values)
