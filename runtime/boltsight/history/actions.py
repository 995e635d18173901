"""What people do about alarms and vehicles. Each action can be undone. Call them within a transaction."""

import json
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from boltsight.errors import InputError
from boltsight.history import baselines, normal_changes
from boltsight.history.alarms import (
    ActionRecord,
    Alarm,
    AlarmCause,
    AlarmFilter,
    Changed,
    action_by,
    announce,
    get_alarm,
    list_alarms,
    settle,
    store_step,
)
from boltsight.history.clock import next_tick
from boltsight.history.schema import Rows

Action = Literal["acknowledge", "accept", "accept-as-is", "dismiss", "reopen", "undo"]

_DONE: dict[Action, str] = {
    "acknowledge": "acknowledged",
    "accept": "accepted",
    "accept-as-is": "accepted as it is",
    "dismiss": "dismissed",
    "reopen": "reopened",
    "undo": "undone",
}
_REBASELINED, _UNDONE = "rebaselined", "rebaseline undone"
_NOTHING_TO_UNDO = "this vehicle has no rebaseline to undo"


@dataclass(frozen=True)
class Shown:
    """An alarm's id or uid, and what a person knew of it. An action is refused once that no longer holds."""

    id: int | str
    version: int | None = None
    cause: AlarmCause | None = None


@dataclass(frozen=True)
class Skipped:
    id: int | str
    reason: str


@dataclass(frozen=True)
class Acted:
    done: Sequence[Alarm]
    skipped: Sequence[Skipped]


def act(rows: Rows, alarm: int | str | Shown, action: Action, by: str, note: str = "") -> Alarm:
    """A refusal comes before anything is changed."""
    record = _record_of(action, by, note)
    found = _as_shown(rows, alarm if isinstance(alarm, Shown) else Shown(alarm))
    if action == "undo":
        _undo(rows, found, record)
    elif action == "reopen":
        _check_reopening(rows, found)
        reopen(rows, found, record)
    elif found.state == "closed":
        raise InputError(f"alarm {found.id} is already closed: {_last_step(found)}")
    elif action == "acknowledge":
        settle(rows, found.id, "acknowledged", record)
    else:
        tick = next_tick(rows)
        store_step(rows, found, "closed", record, tick)
        _close(rows, found, action, tick)
        announce(rows, found.id, "closed")
    return get_alarm(rows, found.id)


def act_on_each(rows: Rows, alarms: Sequence[Shown], action: Action, by: str, note: str = "") -> Acted:
    """One that is refused is skipped."""
    _record_of(action, by, note)
    done, skipped = [], []
    for shown in dict.fromkeys(alarms):
        try:
            done.append(act(rows, shown, action, by, note))
        except InputError as refusal:
            skipped.append(Skipped(shown.id, str(refusal)))
    return Acted(done, skipped)


def reopen(rows: Rows, alarm: Alarm, record: ActionRecord) -> None:
    """Its fastener gets back the baseline that closing it took away, and its change is no longer normal."""
    settle(rows, alarm.id, "open", record, _restore_baseline(rows, alarm))


def can_undo(rows: Rows, alarm: Alarm) -> bool:
    """Whether its last step was a person's."""
    return _former(rows, alarm) is not None


def check_all_shown(rows: Rows, parts: Sequence[int], alarms: Collection[Shown]) -> None:
    """That these are all the alarms of a vehicle's parts that are not closed."""
    shown = {_as_shown(rows, each).id for each in alarms}
    for part in parts:
        for alarm in list_alarms(rows, AlarmFilter(vehicle_id=part)):
            if alarm.id not in shown:
                raise Changed(f"alarm {alarm.id} ({alarm.cause}) was not shown, so nothing was done")


def rebaseline(rows: Rows, vehicle: int, by: str, note: str = "") -> int:
    """After an overhaul, its next pass becomes its baseline. Returns how many alarms that closes."""
    record, tick = action_by(by, _REBASELINED, note), next_tick(rows)
    baselines.await_all(rows, vehicle, tick)
    _note_rebaseline(rows, vehicle, record, tick, since_tick=tick)
    alarms = list_alarms(rows, AlarmFilter(vehicle_id=vehicle))
    for alarm in alarms:
        settle(rows, alarm.id, "closed", record, tick)
    return len(alarms)


def undo_rebaseline(rows: Rows, vehicle: int, by: str, note: str = "") -> int:
    """Its baselines, alarms and normal changes as before the last one that stands. Returns how many reopen."""
    standing = _standing_rebaselines(rows, vehicle)
    if not standing:
        raise InputError(_NOTHING_TO_UNDO)
    former_tick, since_tick = standing[-1]
    record, tick = action_by(by, _UNDONE, note), next_tick(rows)
    baselines.restore(rows, vehicle, None, former_tick, tick)
    _note_rebaseline(rows, vehicle, record, tick, since_tick)
    query = "SELECT id FROM alarms WHERE (vehicle, state, acted_tick) = (?, 'closed', ?)"
    closed = [get_alarm(rows, alarm) for (alarm,) in rows.execute(query, (vehicle, former_tick)).fetchall()]
    alarms = [alarm for alarm in closed if _later_alarm(rows, alarm) is None]
    for alarm in alarms:
        settle(rows, alarm.id, "open", record, tick)
    return len(alarms)


def undo_rebaseline_of_parts(rows: Rows, parts: Sequence[int], by: str, note: str = "") -> int:
    """`undo_rebaseline` for those parts of one vehicle that have a rebaseline to undo. At least one must."""
    rebaselined = [part for part in parts if _standing_rebaselines(rows, part)]
    if not rebaselined:
        raise InputError(_NOTHING_TO_UNDO)
    return sum(undo_rebaseline(rows, part, by, note) for part in rebaselined)


@dataclass(frozen=True)
class Rebaseline(ActionRecord):
    #: Whether it is a rebaseline that has not been undone.
    stands: bool


def rebaselines_of(rows: Rows, vehicle: int) -> list[Rebaseline]:
    """Oldest first, with the actions that undid them."""
    standing = {tick for tick, _ in _standing_rebaselines(rows, vehicle)}
    query = "SELECT tick, action, by, note, time_ns FROM rebaselines WHERE vehicle = ? ORDER BY tick"
    found = rows.execute(query, (vehicle,))
    return [Rebaseline(action, by, note, time_ns, tick in standing) for tick, action, by, note, time_ns in found]


def _standing_rebaselines(rows: Rows, vehicle: int) -> list[tuple[int, int]]:
    """Those that were not undone, oldest first: each one's tick, and the vehicle's `since_tick` before it."""
    standing = list[tuple[int, int]]()
    query = "SELECT action, tick, former_since_tick FROM rebaselines WHERE vehicle = ? ORDER BY tick"
    for action, tick, since_tick in rows.execute(query, (vehicle,)):
        standing = [*standing, (tick, since_tick)] if action == _REBASELINED else standing[:-1]
    return standing


def _record_of(action: Action, by: str, note: str) -> ActionRecord:
    record = action_by(by, _DONE[action], note)
    if action == "accept-as-is" and not record.note:
        raise InputError("to accept it as it is, give a note that says why")
    return record


def _as_shown(rows: Rows, shown: Shown) -> Alarm:
    alarm = get_alarm(rows, shown.id)
    if shown.version not in (None, alarm.version) or shown.cause not in (None, alarm.cause):
        raise Changed(f"alarm {alarm.id} has changed: it is now {alarm.cause}, and {_last_step(alarm)}")
    return alarm


def _last_step(alarm: Alarm) -> str:
    return f"{alarm.action} by {alarm.by}" if alarm.by else alarm.action or alarm.state


def _undo(rows: Rows, alarm: Alarm, record: ActionRecord) -> None:
    """It becomes what it was before its last step, which may be an undo too. Its notes stay."""
    if (stored := _former(rows, alarm)) is None:
        raise InputError(f"alarm {alarm.id} has no action to undo")
    former = json.loads(stored)
    if alarm.state == "closed":
        _check_reopening(rows, alarm)
    tick = _restore_baseline(rows, alarm) if "closed" in (alarm.state, former["state"]) else None
    store_step(rows, alarm, former["state"], record, tick)
    rows.execute(
        "UPDATE alarms SET action = :action, by = :by, acted_ns = :acted_ns, repair = :repair,"
        " is_normal = :normal_for IS NOT NULL, is_for_type = :normal_for IS 'type' WHERE id = :id",
        former | {"id": alarm.id},
    )
    announce(rows, alarm.id, "reopened" if alarm.state == "closed" or former["state"] == "open" else former["state"])


def _former(rows: Rows, alarm: Alarm) -> str | None:
    return rows.execute("SELECT former FROM alarms WHERE id = ?", (alarm.id,)).fetchone()[0]


def _restore_baseline(rows: Rows, alarm: Alarm) -> int:
    """As it was before the alarm's last step. Returns the tick of doing so."""
    (former_tick,) = rows.execute("SELECT acted_tick FROM alarms WHERE id = ?", (alarm.id,)).fetchone()
    tick = next_tick(rows)
    if alarm.seat_id is not None:
        baselines.restore(rows, alarm.vehicle_id, alarm.seat_id, former_tick, tick)
        baselines.restart_trend(rows, alarm.vehicle_id, alarm.seat_id, tick)
    return tick


def _close(rows: Rows, alarm: Alarm, action: Action, tick: int) -> None:
    vehicle, seat = alarm.vehicle_id, alarm.seat_id
    # Nothing was repaired on a fastener that was only not seen.
    if is_repair := action == "accept" and alarm.cause != "overdue":
        rows.execute("UPDATE alarms SET repair = 'awaited' WHERE id = ?", (alarm.id,))
    if seat is None:
        if not is_repair and alarm.cause != "doubted":
            normal_changes.make_normal(rows, alarm.id, for_type=action == "dismiss")
    elif is_repair:
        baselines.await_repair(rows, vehicle, seat, tick, alarm.id)
    elif action == "accept-as-is":
        baselines.await_as_it_is(rows, vehicle, seat, tick)
    else:
        baselines.keep(rows, vehicle, seat, tick)


def _check_reopening(rows: Rows, alarm: Alarm) -> None:
    if alarm.state != "closed":
        raise InputError(f"alarm {alarm.id} is not closed")
    if later := _later_alarm(rows, alarm):
        raise InputError(f"its fastener has alarm {later}, which is not closed; see to that one, or dismiss it first")


def _later_alarm(rows: Rows, alarm: Alarm) -> int | None:
    """One fastener has only one that is not closed."""
    query = "SELECT max(id) FROM alarms WHERE (vehicle, seat) = (?, ?) AND state != 'closed'"
    return rows.execute(query, (alarm.vehicle_id, alarm.seat_id)).fetchone()[0]


def _note_rebaseline(rows: Rows, vehicle: int, record: ActionRecord, tick: int, since_tick: int) -> None:
    statement = "INSERT INTO rebaselines SELECT ?, id, ?, ?, ?, ?, since_tick FROM vehicles WHERE id = ?"
    rows.execute(statement, (tick, *astuple(record), vehicle))
    rows.execute("UPDATE vehicles SET since_tick = ? WHERE id = ?", (since_tick, vehicle))
