"""Vehicles are renamed, merged and retired. Each action can be undone. Call them within a transaction."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple

from boltsight.errors import InputError
from boltsight.history.alarms import MOST_NAME, ActionRecord, AlarmFilter, Unknown, action_by, list_alarms, settle
from boltsight.history.clock import next_tick
from boltsight.history.schema import Rows, as_text

NamingAction = Literal["renamed", "merged", "retired"]

# The alarms that an action closed, but for those whose fastener has another by now.
_CLOSED_BY = """
SELECT id FROM alarms AS these WHERE (state, acted_tick) = ('closed', ?) AND NOT EXISTS
    (SELECT 1 FROM alarms WHERE (vehicle, seat) = (these.vehicle, these.seat) AND state != 'closed')"""


@dataclass(frozen=True)
class Naming(ActionRecord):
    """`by` is None where a tag or a pass did it."""

    #: The name that the vehicle had before, or that of the vehicle which was merged into it.
    other_name: str | None
    #: Whether it can be undone, and has not been.
    stands: bool


class _Entry(NamedTuple):
    name: str
    part: str
    is_made_up: bool
    is_retired: bool


def rename(rows: Rows, vehicle: int, name: str, by: str, note: str = "") -> None:
    """Tags and senders that give its old name still mean it."""
    if not 0 < len(name.strip()) <= MOST_NAME:
        raise InputError(f"a vehicle's name has 1 to {MOST_NAME} letters")
    give_name(rows, vehicle, name.strip(), action_by(by, "renamed", note))


def give_name(rows: Rows, vehicle: int, name: str, record: ActionRecord) -> None:
    entry = _entry(rows, vehicle)
    _set_name(rows, vehicle, as_text(name), entry.part, is_made_up=False)
    rows.execute("REPLACE INTO aliases VALUES (?, ?)", (entry.name, vehicle))
    _note(rows, vehicle, record, next_tick(rows), {"name": entry.name, "is_made_up": entry.is_made_up})


def merge(rows: Rows, vehicle: int, into: int, by: str, note: str = "") -> None:
    """The two are one. `into` keeps its name and its baselines, and gets the other's passes, alarms and angles."""
    record, tick = action_by(by, "merged", note), next_tick(rows)
    own, other = _entry(rows, vehicle), _entry(rows, into)
    if vehicle == into or own.part != other.part:
        raise InputError("only two different vehicles of one type can be merged")
    query = (
        "SELECT id FROM alarms WHERE vehicle = ? AND state != 'closed'"
        " AND seat IN (SELECT seat FROM alarms WHERE vehicle = ? AND state != 'closed')"
    )
    for (twice,) in rows.execute(query, (vehicle, into)).fetchall():
        settle(rows, twice, "closed", record, tick)
    former: dict[str, Any] = {"name": own.name, "vehicle": vehicle}
    for table in ("visits", "alarms"):
        former[table] = [each for (each,) in rows.execute(f"SELECT id FROM {table} WHERE vehicle = ?", (vehicle,))]
    _move(rows, former, into)
    rows.execute("UPDATE vehicles SET merged_into = ? WHERE id = ?", (into, vehicle))
    # The other's readings are against other baselines, and would bend a trend.
    rows.execute("UPDATE baselines SET since_tick = ? WHERE vehicle = ?", (tick, into))
    _note(rows, into, record, tick, former)


def merge_parts(rows: Rows, parts: Sequence[int], into: Sequence[int], by: str, note: str = "") -> None:
    """Each part of one vehicle goes into the other vehicle's part of its type."""
    by_type = {_entry(rows, each).part: each for each in into}
    for part in parts:
        if (own := _entry(rows, part)).part not in by_type:
            raise InputError(f"{own.name} has a part that {_entry(rows, into[0]).name} has not, so rename it instead")
        merge(rows, part, by_type[own.part], by, note)


def retire(rows: Rows, vehicle: int, by: str, note: str = "") -> int:
    """It leaves the list until it passes again. Returns how many alarms that closes."""
    record, tick = action_by(by, "retired", note), next_tick(rows)
    if _entry(rows, vehicle).is_retired:
        raise InputError("this vehicle is already retired")
    rows.execute("UPDATE vehicles SET is_retired = 1 WHERE id = ?", (vehicle,))
    alarms = list_alarms(rows, AlarmFilter(vehicle_id=vehicle))
    for alarm in alarms:
        settle(rows, alarm.id, "closed", record, tick)
    _note(rows, vehicle, record, tick, {})
    return len(alarms)


def undo(rows: Rows, vehicle: int, action: NamingAction, by: str, note: str = "") -> None:
    """The last such action that stands. That of a merge is on the vehicle which remained."""
    record, entry = action_by(by, f"no longer {action}", note), _entry(rows, vehicle)
    query = "SELECT tick, former FROM namings WHERE (vehicle, action, stands) = (?, ?, 1) ORDER BY tick DESC"
    if (last := rows.execute(query, (vehicle, action)).fetchone()) is None:
        raise InputError(f"there is nothing to undo: {entry.name} was not {action}")
    former_tick, former, tick = last[0], json.loads(last[1]), next_tick(rows)
    if action == "renamed":
        _set_name(rows, vehicle, former["name"], entry.part, is_made_up=former["is_made_up"])
    elif action == "merged":
        _move(rows, former, former["vehicle"])
        rows.execute("UPDATE vehicles SET merged_into = NULL WHERE id = ?", (former["vehicle"],))
    else:
        rows.execute("UPDATE vehicles SET is_retired = 0 WHERE id = ?", (vehicle,))
    for (alarm,) in rows.execute(_CLOSED_BY, (former_tick,)).fetchall():
        settle(rows, alarm, "open", record, tick)
    rows.execute("UPDATE namings SET stands = 0 WHERE tick = ?", (former_tick,))
    _note(rows, vehicle, record, tick, None)


def undo_on_parts(rows: Rows, parts: Sequence[int], action: NamingAction, by: str, note: str = "") -> list[int]:
    """On those parts of one vehicle on which such an action stands, which it returns. There must be one."""
    done = [part for part in parts if any(each.stands and each.action == action for each in namings_of(rows, part))]
    for part in done or parts:
        undo(rows, part, action, by, note)
    return done


def note_passing(rows: Rows, vehicle: int, tick: int) -> None:
    """A pass that began at `tick` brings a vehicle back that was retired before it."""
    statement = "UPDATE namings SET stands = 0 WHERE (vehicle, action, stands) = (?, 'retired', 1) AND tick < ?"
    if rows.execute(statement, (vehicle, tick)).rowcount:
        rows.execute("UPDATE vehicles SET is_retired = 0 WHERE id = ?", (vehicle,))


def namings_of(rows: Rows, vehicle: int) -> list[Naming]:
    """Oldest first, with the actions that undid them."""
    query = "SELECT action, by, note, time_ns, json_extract(former, '$.name'), stands FROM namings WHERE vehicle = ?"
    found = rows.execute(f"{query} ORDER BY tick", (vehicle,))
    return [Naming(action, by, note, time_ns, name, bool(stands)) for action, by, note, time_ns, name, stands in found]


def _entry(rows: Rows, vehicle: int) -> _Entry:
    query = "SELECT name, part, is_made_up, is_retired, merged_into FROM vehicles WHERE id = ?"
    if (row := rows.execute(query, (vehicle,)).fetchone()) is None:
        raise Unknown(f"there is no vehicle {vehicle}")
    entry, merged_into = _Entry(*row[:-1]), row[-1]
    if not entry.name:
        raise InputError("this stands for the passes that name no vehicle, so it is none")
    if merged_into:
        raise InputError(f"{entry.name} was merged into another vehicle; undo that first")
    return entry


def _set_name(rows: Rows, vehicle: int, name: str, part: str, *, is_made_up: bool) -> None:
    if rows.execute("SELECT 1 FROM vehicles WHERE (name, part) = (?, ?)", (name, part)).fetchone():
        raise InputError(f"there is already a vehicle {name}; if the two are one, merge them")
    rows.execute("UPDATE vehicles SET name = ?, is_made_up = ? WHERE id = ?", (name, is_made_up, vehicle))
    rows.execute(
        "DELETE FROM aliases WHERE alias = ? AND vehicle IN (SELECT id FROM vehicles WHERE part = ?)", (name, part)
    )


def _move(rows: Rows, ids: dict[str, Any], vehicle: int) -> None:
    for table in ("visits", "alarms"):
        rows.executemany(f"UPDATE {table} SET vehicle = ? WHERE id = ?", [(vehicle, each) for each in ids[table]])


def _note(rows: Rows, vehicle: int, record: ActionRecord, tick: int, former: dict[str, Any] | None) -> None:
    """`former` is what an undo needs. Without it, there is none."""
    values = tick, vehicle, *astuple(record), json.dumps(former), former is not None
    rows.execute("INSERT INTO namings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
