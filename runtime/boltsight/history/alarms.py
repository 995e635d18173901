"""Alarms as people see them, and each step in their life."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from boltsight.errors import InputError
from boltsight.history import outbox, snapshots
from boltsight.history.clock import next_tick
from boltsight.history.schema import Rows, as_text
from boltsight.reference.heads import MeasuredHead
from boltsight.result import Vector
from boltsight.tags import Label

#: Worst first.
AlarmCause = Literal["missing", "loose", "removed", "unlocked", "added", "unexpected", "doubted", "creeping", "overdue"]
AlarmState = Literal["open", "acknowledged", "closed"]

CAUSES: Sequence[AlarmCause] = get_args(AlarmCause)
MOST_NAME, MOST_NOTE = 200, 2000

# In digits. A uid is longer.
_LONGEST_ID = 19
_RANK = f"instr('{' '.join(CAUSES)}', cause)"
_FROM = "FROM alarms JOIN vehicles ON vehicle = vehicles.id LEFT JOIN seats ON seat = seats.id"
#: Of an alarm that is joined to its vehicle. A rebaseline puts an end to what was normal for that vehicle alone.
IS_NORMAL = "is_normal AND (is_for_type OR acted_tick > since_tick)"
_NORMAL_FOR = f"CASE WHEN {IS_NORMAL} THEN CASE WHEN is_for_type THEN 'type' ELSE 'vehicle' END END"
_NOTES = (
    "SELECT json_group_array(json_object('action', action, 'by', by, 'note', note, 'time_ns', time_ns, 'cause', cause))"
    " FROM actions WHERE alarm = alarms.id AND note != ''"
)
_SELECT = (
    "SELECT alarms.id, nullif(vehicles.name, ''), nullif(vehicles.part, ''), seats.name, cause, state, reason, center,"
    " extent, units, stretch, first_pass, first_ns, last_pass, last_ns, action, by, note, acted_ns, vehicle, seat,"
    f" uid, repair, {_NORMAL_FOR}, version, ok_since_ns, is_listed IS 0, ({_NOTES}) {_FROM}"
)
# The places in that row of the values that are stored as JSON.
_JSON_COLUMNS = (7, 8, 11, 13, -1)
# What a step changes, and an undo gives back.
_UNDONE = ("state", "action", "by", "acted_ns", "repair", "normal_for")
# An alarm stands from the first pass that shows it to the last.
_FILTER = """
(:vehicle IS NULL OR vehicles.name = :vehicle) AND (:vehicle_id IS NULL OR vehicle = :vehicle_id)
AND (:cause IS NULL OR cause = :cause)
AND (:since_ns IS NULL OR last_ns >= :since_ns) AND (:until_ns IS NULL OR first_ns < :until_ns)
AND (:pass_label IS NULL OR EXISTS (
    SELECT 1 FROM visits WHERE visits.vehicle = alarms.vehicle AND start_ns BETWEEN first_ns AND last_ns
    AND CAST(json_extract(label, '$') AS TEXT) = :pass_label
))"""


class Unknown(InputError):
    """There is no such alarm, vehicle or pass."""


class Changed(InputError):
    """It is no longer as it was shown."""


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
    #: The last thing that was done about it, by a person or by a pass.
    action: str | None
    by: str | None
    #: The last one that was written, perhaps with an earlier action.
    note: str | None
    acted_ns: int | None
    #: For the API's paths.
    vehicle_id: int
    seat_id: int | None
    #: Unlike its id, this is never used twice, also after a backup is restored.
    uid: str
    #: Once its repair was accepted: whether a pass has yet to check that, or has.
    repair: Literal["awaited", "measured"] | None
    #: While its change or its unexpected bolt is not reported: on this vehicle, or on all of its type.
    normal_for: Literal["vehicle", "type"] | None
    #: It grows with each action, with a worse cause, and when its change has become another thing.
    version: int
    #: The start of the first pass in which its fastener was `ok` again, or its change was not reported.
    ok_since_ns: int | None
    #: Whether its fastener is no longer in the reference. Another may have that id by now.
    struck_out: bool
    #: The steps that have a note, oldest first.
    notes: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class ActionRecord:
    action: str
    by: str | None
    note: str
    time_ns: int


@dataclass(frozen=True)
class AlarmStep(ActionRecord):
    #: The alarm's at that time. A history of version 3 did not keep it.
    cause: AlarmCause | None


@dataclass(frozen=True)
class AlarmFilter:
    vehicle: str | None = None
    vehicle_id: int | None = None
    closed: bool = False
    #: Only the closed ones that have made something normal.
    normal: bool = False
    cause: AlarmCause | None = None
    #: Only those that stood in that pass, or at some time in that period.
    pass_label: str | None = None
    since_ns: int | None = None
    until_ns: int | None = None

    @property
    def clause(self) -> tuple[str, Mapping[str, Any]]:
        values = {name: as_text(value) if isinstance(value, str) else value for name, value in vars(self).items()}
        which = IS_NORMAL if self.normal else "(state = 'closed') = :closed"
        return f"WHERE {_FILTER} AND {which}", values


def list_alarms(rows: Rows, which: AlarmFilter, limit: int = -1, offset: int = 0) -> list[Alarm]:
    """Worst first; closed ones, the latest first."""
    where, values = which.clause
    order = "acted_tick DESC" if which.closed or which.normal else f"{_RANK}, state = 'acknowledged'"
    query = f"{_SELECT} {where} ORDER BY {order}, alarms.id LIMIT :limit OFFSET :offset"
    return list(map(_parsed, rows.execute(query, {**values, "limit": limit, "offset": offset})))


def count_alarms(rows: Rows, which: AlarmFilter) -> int:
    where, values = which.clause
    return int(rows.execute(f"SELECT count(*) {_FROM} {where}", values).fetchone()[0])


def get_alarm(rows: Rows, alarm: int | str) -> Alarm:
    """By its id or its uid."""
    name = as_text(str(alarm)).lower()
    is_id = name.isdecimal() and len(name) < _LONGEST_ID
    if not (row := rows.execute(f"{_SELECT} WHERE {'alarms.id' if is_id else 'uid'} = ?", (name,)).fetchone()):
        raise Unknown(f"there is no alarm {name:.80}")
    return _parsed(row)


def actions_on(rows: Rows, alarm: int) -> list[AlarmStep]:
    query = "SELECT action, by, note, time_ns, cause FROM actions WHERE alarm = ? ORDER BY rowid"
    return [AlarmStep(*row) for row in rows.execute(query, (alarm,))]


def snapshots_of(rows: Rows, alarm: int) -> dict[str, MeasuredHead]:
    """Those of `before` and `after` that it has."""
    found = rows.execute("SELECT before, after FROM alarms WHERE id = ?", (alarm,)).fetchone() or ()
    return {
        side: head
        for side, each in zip(("before", "after"), found, strict=False)
        if (head := snapshots.load(rows, each))
    }


def action_by(by: str, action: str, note: str) -> ActionRecord:
    if not 0 < len(by.strip()) <= MOST_NAME or len(note) > MOST_NOTE:
        raise InputError(f"it takes a name of 1 to {MOST_NAME} letters, and a note of at most {MOST_NOTE:,}")
    lines = "\n".join(map(as_text, note.strip().splitlines()))
    return ActionRecord(action, as_text(by.strip()), lines, time.time_ns())


def settle(rows: Rows, alarm: int, state: AlarmState, record: ActionRecord, tick: int | None = None) -> None:
    """Store a step, and tell of it. The steps of one action share its `tick`."""
    store_step(rows, get_alarm(rows, alarm), state, record, tick)
    announce(rows, alarm, "reopened" if state == "open" else state)


def store_step(rows: Rows, alarm: Alarm, state: AlarmState, record: ActionRecord, tick: int | None = None) -> None:
    """`alarm` is as it was before the step. Only a person's step can be undone."""
    former = json.dumps({name: getattr(alarm, name) for name in _UNDONE}) if record.by else None
    values = {**asdict(record), "alarm": alarm.id, "state": state, "tick": tick or next_tick(rows), "former": former}
    rows.execute(
        "UPDATE alarms SET state = :state, action = :action, by = :by, note = coalesce(nullif(:note, ''), note, ''),"
        " acted_ns = :time_ns, acted_tick = :tick, former = :former, version = version + 1 WHERE id = :alarm",
        values,
    )
    if state != "closed" and alarm.state == "closed":
        statement = "UPDATE alarms SET is_normal = 0, is_for_type = 0, repair = NULL, ok_since_ns = NULL"
        rows.execute(f"{statement} WHERE id = ?", (alarm.id,))
    statement = "INSERT INTO actions SELECT id, :action, :by, :note, :time_ns, cause FROM alarms WHERE id = :alarm"
    rows.execute(statement, values)


def announce(rows: Rows, alarm: int, event: str) -> None:
    outbox.post(rows, event, vars(get_alarm(rows, alarm)))


def _parsed(row: Sequence[Any]) -> Alarm:
    values = list(row)
    try:
        for column in _JSON_COLUMNS:
            values[column] = json.loads(values[column])
    except (ValueError, TypeError):
        raise InputError(f"alarm {values[0]} is damaged in the history; restore a backup") from None
    values[-2] = bool(values[-2])
    return Alarm(*values)
