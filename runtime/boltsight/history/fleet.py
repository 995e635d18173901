"""Questions about vehicles and their passes."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boltsight.history.alarms import CAUSES, AlarmCause, Unknown
from boltsight.history.readings import stored_readings
from boltsight.history.schema import Rows, as_text
from boltsight.inspection.verdicts.trends import VERDICTS
from boltsight.result import Outcome, Verdict
from boltsight.tags import Label

_VISITS = (
    "SELECT visits.id, vehicle, nullif(name, ''), nullif(vehicles.part, ''), start_ns, end_ns, brief"
    " FROM visits JOIN vehicles ON vehicle = vehicles.id"
)
_TREND_PASSES = 200


@dataclass(frozen=True)
class Visit:
    """A stored pass of one vehicle, in brief."""

    id: int
    vehicle_id: int
    vehicle: str | None
    part: str | None
    start_ns: int
    end_ns: int
    label: Label | None
    revision: int
    sound: bool
    counts: Mapping[str, int]
    interrupted: bool
    warning: str | None
    error: str | None
    #: None in the passes that a history of version 2 stored.
    outcome: Outcome | None = None
    coverage: Mapping[str, float] | None = None
    uncompared: Sequence[Sequence[float]] | None = None
    #: How many of its `unseen` fasteners it has given a baseline, and how many repairs it has measured.
    enrolled: int = 0
    repairs: int = 0
    #: For a vehicle of a train that the station has cut.
    position: int | None = None
    turned: bool | None = None
    #: The name of its type, if that is recognised but not inspected.
    not_ours: str | None = None


@dataclass(frozen=True)
class Vehicle:
    """One without a name stands for the frames of its part that name none."""

    id: int
    name: str | None
    part: str | None
    units: str | None
    alarms: int
    worst: AlarmCause | None
    last: Visit | None
    #: Whether the station gave it its name.
    is_made_up: bool
    is_retired: bool
    merged_into: int | None


@dataclass(frozen=True)
class TrendPoint:
    visit_id: int
    label: Label | None
    start_ns: int
    verdict: Verdict
    total_turn_deg: float | None
    lift_mm: float | None
    #: Whether this pass gave the fastener a baseline.
    is_baseline: bool


@dataclass(frozen=True)
class PassMap:
    """`verdicts` goes with `bolts`. `others` has its changes and its unexpected bolts, as a summary does."""

    bolts: Sequence[str]
    seat_ids: Sequence[int]
    verdicts: Sequence[Verdict]
    others: Sequence[Mapping[str, Any]]


def list_vehicles(rows: Rows, only: int | None = None, *, retired: bool = False) -> list[Vehicle]:
    """Those with the worst alarms first. One that was merged into another is there `only` by its id."""
    alarms, vehicles = dict[int, Counter[AlarmCause]](), []
    query = "SELECT vehicle, cause, count(*) FROM alarms WHERE state != 'closed' GROUP BY 1, 2"
    for vehicle, cause, count in rows.execute(query):
        alarms.setdefault(vehicle, Counter())[cause] = count
    query = (
        "SELECT id, nullif(name, ''), nullif(part, ''), units, is_made_up, is_retired, merged_into FROM vehicles"
        " WHERE id = ?1 OR ?1 IS NULL AND is_retired = ?2 AND merged_into IS NULL ORDER BY name, part"
    )
    for vehicle, name, part, units, is_made_up, is_retired, into in rows.execute(query, (only, retired)).fetchall():
        own, last = alarms.get(vehicle, Counter()), next(iter(list_visits(rows, [vehicle], 1)), None)
        worst = min(own, key=CAUSES.index, default=None)
        vehicles.append(
            Vehicle(vehicle, name, part, units, own.total(), worst, last, bool(is_made_up), bool(is_retired), into)
        )
    return sorted(vehicles, key=lambda each: CAUSES.index(each.worst) if each.worst else len(CAUSES))


def get_vehicle(rows: Rows, vehicle: int) -> Vehicle:
    if not (found := list_vehicles(rows, vehicle)):
        raise Unknown(f"there is no vehicle {vehicle}")
    return found[0]


def vehicles_named(rows: Rows, name: str, part: str | None = None) -> list[int]:
    """One for each of its parts. One that was merged into another has no passes or alarms of its own, and is none."""
    query = "SELECT id FROM vehicles WHERE name = ?1 AND (?2 IS NULL OR part = ?2) AND merged_into IS NULL"
    if not (found := rows.execute(query, (as_text(name), part and as_text(part))).fetchall()):
        raise Unknown(f"the history has no vehicle {name!r}{f' of the part {part!r}' if part else ''}")
    return [vehicle for (vehicle,) in found]


def parts_of(rows: Rows, vehicle: int) -> list[int]:
    """It and the other parts that have its name."""
    own = get_vehicle(rows, vehicle)
    if own.name is None or own.merged_into:
        return [vehicle]
    query = "SELECT id FROM vehicles WHERE name = ? AND merged_into IS NULL ORDER BY id"
    return [part for (part,) in rows.execute(query, (own.name,))]


def list_visits(rows: Rows, vehicles: Sequence[int] | None, limit: int, offset: int = 0) -> list[Visit]:
    """The latest first."""
    which = f"WHERE vehicle IN ({', '.join(map(str, vehicles or ()))}) ORDER BY tick DESC"
    query = f"{_VISITS} {'ORDER BY visits.id DESC' if vehicles is None else which} LIMIT ? OFFSET ?"
    return list(map(_visit, rows.execute(query, (limit, offset))))


def get_visit(rows: Rows, visit: int) -> Visit:
    return _visit(_one(rows, f"{_VISITS} WHERE visits.id = ?", visit))


def visit_at(rows: Rows, vehicle: int, start_ns: int) -> int | None:
    query = "SELECT max(id) FROM visits WHERE (vehicle, start_ns) = (?, ?)"
    return rows.execute(query, (vehicle, start_ns)).fetchone()[0]


def summaries(rows: Rows, vehicles: Sequence[int] | None = None) -> Iterator[dict[str, Any]]:
    """The last revision of each, in the order in which they were stored."""
    own = f"SELECT pass, part FROM visits WHERE vehicle IN ({', '.join(map(str, vehicles or ()))})"
    query = (
        "SELECT summary FROM summaries AS these WHERE revision ="
        " (SELECT max(revision) FROM summaries WHERE (pass, part) = (these.pass, these.part))"
        f"{'' if vehicles is None else f' AND (+pass, +part) IN ({own})'} ORDER BY rowid"
    )
    return (json.loads(summary) for (summary,) in rows.execute(query))


def summary_text(rows: Rows, visit: int) -> str:
    query = "SELECT summary FROM visits JOIN summaries USING (pass, part) WHERE id = ? ORDER BY revision DESC LIMIT 1"
    return str(_one(rows, query, visit)[0])


def pass_map(rows: Rows, visit: int) -> PassMap:
    query = (
        "SELECT vehicles.part, others, readings FROM visits JOIN vehicles ON vehicle = vehicles.id WHERE visits.id = ?"
    )
    part, others, stored = _one(rows, query, visit)
    names, readings = dict(rows.execute("SELECT id, name FROM seats WHERE part = ?", (part,))), stored_readings(stored)
    seats, verdicts = readings["seat"].tolist(), [VERDICTS[each] for each in readings["verdict"].tolist()]
    return PassMap([names[seat] for seat in seats], seats, verdicts, json.loads(others))


def finding_of(rows: Rows, visit: int, seat: int) -> dict[str, Any]:
    """A summary lists its bolts in the order of its readings."""
    seats = stored_readings(_one(rows, "SELECT readings FROM visits WHERE id = ?", visit)[0])["seat"].tolist()
    if seat not in seats:
        raise Unknown(f"pass {visit} has no fastener {seat}")
    query, path = "SELECT json_extract(?, ?)", f"$.inspection[{seats.index(seat)}]"
    return dict(json.loads(rows.execute(query, (summary_text(rows, visit), path)).fetchone()[0]))


def trend_of(rows: Rows, vehicle: int, seat: int) -> list[TrendPoint]:
    """Oldest first."""
    query = "SELECT enrolled_ns FROM {} WHERE (vehicle, seat) = (?1, ?2)"
    both = f"{query.format('baselines')} UNION {query.format('former_baselines')}"
    enrolled = {start_ns for (start_ns,) in rows.execute(both, (vehicle, seat))}
    query = "SELECT id, label, start_ns, readings FROM visits WHERE vehicle = ? ORDER BY tick DESC LIMIT ?"
    points = []
    for visit, label, start_ns, stored in rows.execute(query, (vehicle, _TREND_PASSES)):
        for reading in (readings := stored_readings(stored))[readings["seat"] == seat]:
            turn, lift = (_number(reading[name]) for name in ("total_turn_deg", "lift_mm"))
            verdict = VERDICTS[reading["verdict"]]
            points.append(TrendPoint(visit, json.loads(label), start_ns, verdict, turn, lift, start_ns in enrolled))
    return points[::-1]


def _visit(row: Sequence[Any]) -> Visit:
    told = json.loads(row[-1])
    return Visit(*row[:-1], label=told.pop("pass"), **told)  # type: ignore[misc]


def _one(rows: Rows, query: str, visit: int) -> tuple[Any, ...]:
    if not (row := rows.execute(query, (visit,)).fetchone()):
        raise Unknown(f"there is no pass {visit}")
    return tuple(row)


def _number(value: np.floating) -> float | None:
    return round(float(value), 4) if np.isfinite(value) else None
