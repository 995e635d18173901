"""What was checked in a period, what was not, and how its alarms ended."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from boltsight.history.fleet import Vehicle, list_vehicles
from boltsight.history.readings import UNSEEN, are_unseen, stored_readings
from boltsight.history.schema import Rows

Ending = Literal[
    "repair_measured", "repair_awaited", "accepted_as_is", "dismissed", "seen_again", "rebaselined", "other"
]
ENDINGS: Sequence[Ending] = get_args(Ending)

# To accept an overdue fastener repairs nothing, so that too takes it as it is.
_ENDING = """
CASE WHEN repair IS NOT NULL THEN 'repair_' || repair WHEN action LIKE 'accepted%' THEN 'accepted_as_is'
WHEN action IN ('dismissed', 'seen again', 'rebaselined') THEN replace(action, ' ', '_') ELSE 'other' END"""
_ALARMS = f"""
SELECT first_ns >= :since, state != 'closed',
    CASE WHEN state = 'closed' AND acted_ns >= :since AND acted_ns < :until THEN {_ENDING} END
FROM alarms WHERE vehicle = :vehicle AND first_ns < :until"""
# With the index by time, SQLite would read and sort all of a vehicle's readings.
_VISITS = "FROM visits INDEXED BY visits_in_order WHERE vehicle = :vehicle AND start_ns < :until"
# A pass without readings has inspected nothing.
_INSPECTED = f"{_VISITS} AND length(readings)"


@dataclass(frozen=True)
class Unchecked:
    """The fasteners that had gone longest without a verdict at the end of a period. `bolt` is the first of them."""

    vehicle: str | None
    part: str | None
    bolt: str
    count: int
    #: The start of the last pass that checked them; or, where no stored one did, of the first that is stored.
    since_ns: int
    was_checked: bool


@dataclass(frozen=True)
class Figures:
    #: As many as the last pass had. Those that got a verdict other than `unseen` in the period are `checked`.
    fasteners: int
    checked: int
    longest_unchecked: Unchecked | None
    #: Alarms: those that the period's passes opened; those from it or before that are not closed today.
    opened: int
    still_open: int
    #: Those that were closed in it.
    ended: Mapping[Ending, int]


@dataclass(frozen=True)
class VehicleFigures(Figures):
    """Of all its parts. One that was not seen has no `passes`."""

    vehicle_id: int
    vehicle: str | None
    parts: Sequence[str | None]
    passes: int
    last_seen_ns: int | None


@dataclass(frozen=True)
class PeriodReport:
    since_ns: int
    until_ns: int
    total: Figures
    #: The least checked first.
    vehicles: Sequence[VehicleFigures]


class _Checks(NamedTuple):
    """For each seat: the start of the last pass that checked it, if `was_checked`, or else of the first pass."""

    seats: np.ndarray
    since_ns: np.ndarray
    was_checked: np.ndarray


def report_of(rows: Rows, since_ns: int, until_ns: int) -> PeriodReport:
    """Of the vehicles that had passed by its end. A retired one counts only if it passed, or had alarms, in it."""
    by_name = dict[str | int, list[VehicleFigures]]()
    for part in (*list_vehicles(rows), *list_vehicles(rows, retired=True)):
        period = {"vehicle": part.id, "since": since_ns, "until": until_ns}
        if _is_of_the_fleet(part) and rows.execute(f"SELECT 1 {_VISITS}", period).fetchone():
            figures = _of_part(rows, part, period)
            if not part.is_retired or figures.passes or any(figures.ended.values()):
                by_name.setdefault(part.name or part.id, []).append(figures)
    vehicles = sorted(map(_of_vehicle, by_name.values()), key=lambda each: each.checked / max(1, each.fasteners))
    return PeriodReport(since_ns, until_ns, _summed(vehicles), vehicles)


def _is_of_the_fleet(part: Vehicle) -> bool:
    """Neither a vehicle that is not ours, nor the entry of those that have no name and no known type."""
    return bool(part.name or part.units) and not (part.last and part.last.not_ours)


def _of_part(rows: Rows, part: Vehicle, period: Mapping[str, int]) -> VehicleFigures:
    query = f"SELECT coalesce(sum(start_ns >= :since), 0), max(start_ns) {_INSPECTED}"
    passes, last_seen_ns = rows.execute(query, period).fetchone()
    checks, alarms = _checks(rows, period), rows.execute(_ALARMS, period).fetchall()
    endings = Counter(ending for _, _, ending in alarms)
    return VehicleFigures(
        fasteners=len(checks.seats),
        checked=int(np.count_nonzero(checks.was_checked & (checks.since_ns >= period["since"]))),
        longest_unchecked=_longest_unchecked(rows, part, checks),
        opened=sum(is_new for is_new, _, _ in alarms),
        still_open=sum(is_open for _, is_open, _ in alarms),
        ended={ending: endings[ending] for ending in ENDINGS},
        vehicle_id=part.id,
        vehicle=part.name,
        parts=[part.part],
        passes=passes,
        last_seen_ns=last_seen_ns,
    )


def _checks(rows: Rows, period: Mapping[str, int]) -> _Checks:
    """It goes back only as far as it has to."""
    seats = since_ns = left = np.empty(0, np.int64)
    for start_ns, stored in rows.execute(f"SELECT start_ns, readings {_INSPECTED} ORDER BY tick DESC", period):
        if not len(seats):
            seats = stored_readings(stored)["seat"]
            since_ns, left = np.zeros(len(seats), np.int64), np.arange(len(seats))
        since_ns[left] = start_ns
        if not are_unseen(stored, left, seats[left]):
            readings = stored_readings(stored)
            left = left[~np.isin(seats[left], readings["seat"][readings["verdict"] != UNSEEN])]
        if len(seats) and not len(left):
            break
    return _Checks(seats, since_ns, ~np.isin(np.arange(len(seats)), left))


def _longest_unchecked(rows: Rows, part: Vehicle, checks: _Checks) -> Unchecked | None:
    if not len(checks.seats):
        return None
    was_checked = bool(checks.was_checked.all())
    longest = np.flatnonzero(checks.since_ns == checks.since_ns.min() if was_checked else ~checks.was_checked)
    (bolt,) = rows.execute("SELECT name FROM seats WHERE id = ?", (int(checks.seats[longest[0]]),)).fetchone()
    return Unchecked(part.name, part.part, bolt, len(longest), int(checks.since_ns[longest[0]]), was_checked)


def _of_vehicle(parts: Sequence[VehicleFigures]) -> VehicleFigures:
    return VehicleFigures(
        **vars(_summed(parts)),
        vehicle_id=parts[0].vehicle_id,
        vehicle=parts[0].vehicle,
        parts=[each.parts[0] for each in parts],
        passes=max(each.passes for each in parts),
        last_seen_ns=max(filter(None, (each.last_seen_ns for each in parts)), default=None),
    )


def _summed(figures: Sequence[Figures]) -> Figures:
    unchecked: Iterable[Unchecked] = filter(None, (each.longest_unchecked for each in figures))
    return Figures(
        fasteners=sum(each.fasteners for each in figures),
        checked=sum(each.checked for each in figures),
        longest_unchecked=min(unchecked, key=lambda each: each.since_ns, default=None),
        opened=sum(each.opened for each in figures),
        still_open=sum(each.still_open for each in figures),
        ended={ending: sum(each.ended[ending] for each in figures) for ending in ENDINGS},
    )
