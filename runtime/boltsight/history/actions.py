"""What people do about alarms and vehicles. Each action can be undone. Call them within a transaction."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from boltsight.errors import InputError
from boltsight.history import baselines, normal_changes
from boltsight.history.alarms import ActionRecord, Alarm, AlarmFilter, action_by, get_alarm, list_alarms, settle
from boltsight.history.clock import next_tick
from boltsight.history.schema import Rows

Action = Literal["acknowledge", "accept", "accept-as-is", "dismiss", "reopen"]

_DONE: dict[Action, str] = {
    "acknowledge": "acknowledged",
    "accept": "accepted",
    "accept-as-is": "accepted as it is",
    "dismiss": "dismissed",
    "reopen": "reopened",
}
_REBASELINED, _UNDONE = "rebaselined", "rebaseline undone"
_NOTHING_TO_UNDO = "this vehicle has no rebaseline to undo"


def act(rows: Rows, alarm: int | str, action: Action, by: str, note: str = "") -> Alarm:
    found, record = get_alarm(rows, alarm), action_by(by, _DONE[action], note)
    if action == "reopen":
        _check_reopening(rows, found)
        reopen(rows, found, record)
    elif found.state == "closed":
        raise InputError(f"alarm {found.id} is already closed: {found.action}{f' by {found.by}' if found.by else ''}")
    elif action == "acknowledge":
        settle(rows, found.id, "acknowledged", record)
    elif action == "accept-as-is" and not note.strip():
        raise InputError("to accept it as it is, give a note that says why")
    else:
        tick = next_tick(rows)
        _close(rows, found, action, tick)
        settle(rows, found.id, "closed", record, tick)
    return get_alarm(rows, found.id)


def reopen(rows: Rows, alarm: Alarm, record: ActionRecord) -> None:
    """Its fastener gets back the baseline that closing it took away, and its change is no longer normal."""
    (closed_tick,) = rows.execute("SELECT acted_tick FROM alarms WHERE id = ?", (alarm.id,)).fetchone()
    tick = next_tick(rows)
    if alarm.seat_id is not None:
        baselines.restore(rows, alarm.vehicle_id, alarm.seat_id, closed_tick, tick)
        baselines.restart_trend(rows, alarm.vehicle_id, alarm.seat_id, tick)
    settle(rows, alarm.id, "open", record, tick)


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
