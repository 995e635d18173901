"""From what a pass found to alarms: one for each fault, however many passes show it."""

import json
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from boltsight.history.alarms import CAUSES, AlarmCause, Deed, announce, settle
from boltsight.history.schema import Rows, as_text
from boltsight.result import Vector
from boltsight.station import PassSummary

# In mm: two passes give one change's box to within this.
_SLACK_MM = 12.0


@dataclass(frozen=True, eq=False)
class Trouble:
    """In the reference's units. It has a `seat` or an `extent`. `before` and `after` store or find its snapshots."""

    cause: AlarmCause
    reason: str
    center: Vector
    stretch: str | None
    before: Callable[[], int | None]
    after: int | None
    seat: int | None = None
    extent: Vector | None = None


@dataclass
class _Known:
    id: int
    seat: int | None
    cause: AlarmCause
    is_closed: bool
    is_tolerated: bool
    center: str
    extent: str
    last_ns: int

    def overhang(self, trouble: Trouble, inside: bool) -> float:
        """How far the trouble's box lies from this one's; with `inside`, how far it reaches out of it."""
        reach = np.add(json.loads(self.extent), np.multiply(trouble.extent or 0, -1 if inside else 1)) / 2
        return float((abs(np.subtract(json.loads(self.center), trouble.center)) - reach).max())


class Raiser:
    """For one pass of one vehicle."""

    def __init__(self, rows: Rows, vehicle: int, summary: PassSummary, mm_per_unit: float) -> None:
        self._rows, self._vehicle, self._summary, self._slack = rows, vehicle, summary, _SLACK_MM / mm_per_unit
        query = (
            "SELECT id, seat, cause, state = 'closed', tolerated, center, extent, last_ns FROM alarms WHERE vehicle = ?"
            " AND (state != 'closed' OR seat IS NULL AND (tolerated OR acted_ns > ?))"
        )
        known = [_Known(*row) for row in rows.execute(query, (vehicle, summary.start_ns))]
        self._by_seat = {each.seat: each for each in known if each.seat is not None}
        self._boxes, self._still_there = [each for each in known if each.seat is None], set[int]()

    def tolerates(self, trouble: Trouble) -> bool:
        alike = (each for each in self._boxes if each.is_tolerated and each.cause == trouble.cause)
        found = {each.id for each in alike if each.overhang(trouble, inside=True) < self._slack}
        self._still_there |= found
        return bool(found)

    def forget_what_has_gone(self) -> None:
        """After a pass that saw all of the vehicle. Whatever comes to such a place later is new."""
        gone = [each for each in self._boxes if each.is_tolerated and each.id not in self._still_there]
        gone = [each for each in gone if each.last_ns < self._summary.start_ns]
        self._rows.executemany("UPDATE alarms SET tolerated = 0 WHERE id = ?", [(each.id,) for each in gone])

    def close_overdue(self, seen: Collection[int]) -> None:
        """That alarm asked for a look, which these seats have now had."""
        due = [each for each in self._by_seat.values() if each.cause == "overdue" and each.seat in seen]
        due = [each for each in due if each.last_ns <= self._summary.start_ns]
        settle(self._rows, [each.id for each in due], "closed", Deed("seen again", None, "", time.time_ns()))

    def report(self, trouble: Trouble) -> None:
        if trouble.seat is None:
            alike = (each for each in self._boxes if each.cause == trouble.cause and not each.is_tolerated)
            known = next((each for each in alike if each.overhang(trouble, inside=False) < self._slack), None)
        else:
            known = self._by_seat.get(trouble.seat)
        if known is None:
            self._open(trouble)
        elif not known.is_closed:  # as it was while this pass was under way
            self._update(known, trouble)

    def _open(self, trouble: Trouble) -> None:
        statement = (
            "INSERT INTO alarms (vehicle, seat, cause, state, reason, center, extent, stretch, first_pass, first_ns,"
            " last_pass, last_ns, before, after) VALUES (:vehicle, :seat, :cause, 'open', :reason, :center, :extent,"
            " :stretch, :pass, :time, :pass, :time, :before, :after)"
        )
        opened = self._rows.execute(statement, self._values(trouble) | {"before": trouble.before()})
        announce(self._rows, opened.lastrowid or 0, "opened")

    def _update(self, known: _Known, trouble: Trouble) -> None:
        """It keeps the words and the picture of its worst cause. A worse one opens it again."""
        values, worse = (
            self._values(trouble) | {"id": known.id},
            CAUSES.index(known.cause) - CAUSES.index(trouble.cause),
        )
        is_latest, columns = self._summary.start_ns >= known.last_ns, []
        if is_latest:
            columns += ["last_pass = :pass", "last_ns = :time"]
        if worse > 0 or (is_latest and not worse):
            columns += [f"{name} = :{name}" for name in ("cause", "reason", "center", "extent", "stretch")]
            columns += ["after = coalesce(:after, after)", *["state = 'open'"] * (worse > 0)]
        if columns:
            self._rows.execute(f"UPDATE alarms SET {', '.join(columns)} WHERE id = :id", values)
        if worse > 0:
            known.cause = trouble.cause
            announce(self._rows, known.id, "worsened")

    def _values(self, trouble: Trouble) -> dict[str, object]:
        return vars(trouble) | {
            "vehicle": self._vehicle,
            "reason": as_text(trouble.reason),
            "stretch": as_text(trouble.stretch) or None,
            "center": json.dumps(trouble.center),
            "extent": json.dumps(trouble.extent),
            "pass": json.dumps(self._summary.pass_label),
            "time": self._summary.start_ns,
        }
