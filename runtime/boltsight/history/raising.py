"""From what a pass found to alarms: one for each fault, however many passes show it."""

import json
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from boltsight.frame import MM_PER_UNIT
from boltsight.history.actions import reopen
from boltsight.history.alarms import (
    CAUSES,
    IS_NORMAL,
    ActionRecord,
    AlarmCause,
    announce,
    get_alarm,
    settle,
    store_step,
)
from boltsight.history.baselines import stored_finding
from boltsight.history.boxes import stored_box
from boltsight.history.schema import Rows, as_text
from boltsight.inspection.changes.boxes import SAME_BOX_MM, is_the_same
from boltsight.reference import Reference
from boltsight.result import Change, Finding, Vector, published
from boltsight.station import PassSummary

# A rebaseline puts an end to what was accepted before it.
_KNOWN = f"""
SELECT alarms.id, seat, cause, state = 'closed', last_tick, coalesce(acted_tick, 0), finding,
    {IS_NORMAL} AND NOT is_for_type,
    alarms.id IN (SELECT repaired FROM baselines WHERE vehicle = :vehicle AND repaired IS NOT NULL)
        OR seat IS NULL AND repair = 'awaited' AND acted_tick > since_tick AS awaits_check,
    center, extent, cells
FROM alarms JOIN vehicles ON vehicle = vehicles.id
WHERE vehicle = :vehicle AND (state != 'closed' OR is_normal OR awaits_check OR acted_tick > :tick)"""
_DESCRIBING = ("cause", "reason", "center", "extent", "stretch", "cells", "origin")


@dataclass(frozen=True, eq=False)
class Fault:
    """In the reference's units. It has a `seat` and a `finding`, or a `box`. `before` stores or finds a snapshot."""

    cause: AlarmCause
    reason: str
    center: Vector
    stretch: str | None
    before: Callable[[], int | None]
    after: int | None
    seat: int | None = None
    finding: Finding | None = None
    box: Change | None = None


@dataclass(eq=False)
class _Known:
    """An alarm that bears on this pass."""

    id: int
    seat: int | None
    cause: AlarmCause
    is_closed: bool
    last_tick: int
    acted_tick: int
    finding: str | None
    #: Whether its change is normal for this vehicle alone.
    is_normal: bool
    #: Whether it was accepted as repaired, and no pass has shown that yet.
    awaits_check: bool
    box: Change | None = None


class Raiser:
    """For one pass of one vehicle, which began at `tick`."""

    def __init__(self, rows: Rows, vehicle: int, summary: PassSummary, tick: int, reference: Reference) -> None:
        self._rows, self._vehicle, self._summary = rows, vehicle, summary
        self._tick, self._mm_per_unit, self._origin_mm = tick, MM_PER_UNIT[reference.units], reference.origin_mm
        self._by_seat, self._boxes = defaultdict[int | None, list[_Known]](list), list[_Known]()
        for *facts, center, extent, cells in rows.execute(_KNOWN, {"vehicle": vehicle, "tick": tick}):
            if (known := _Known(*facts)).seat is not None:
                self._by_seat[known.seat].append(known)
            elif box := stored_box(known.cause, center, extent, cells):
                known.box = box
                self._boxes.append(known)
        self._centers = np.array([each.box.center for each in self._boxes if each.box])
        self._extents = np.array([each.box.extent for each in self._boxes if each.box])

    @property
    def findings(self) -> dict[int, Finding]:
        """By seat: how each fastener read whose fault is not known to be mended."""
        unmended = (each for own in self._by_seat.values() for each in own if each.awaits_check or not each.is_closed)
        return {each.seat or 0: stored_finding(each.finding) for each in unmended}

    def unchecked_cause(self, seat: int) -> AlarmCause | None:
        """Of the alarm whose repair this seat has yet to show."""
        return next((each.cause for each in self._by_seat.get(seat, ()) if each.awaits_check), None)

    def report(self, fault: Fault) -> None:
        known = self._about(fault)
        if any(self._was_dealt_with(fault, each) for each in known):
            return
        standing = next((each for each in known if not each.is_closed), None)
        unrepaired = next((each for each in known if each.awaits_check and fault.cause != "overdue"), None)
        if standing:
            self._update(standing, fault)
        elif unrepaired:
            self._update(unrepaired, fault)
            reopen(self._rows, get_alarm(self._rows, unrepaired.id), _by_a_pass("not repaired"))
            unrepaired.is_closed = unrepaired.awaits_check = False
        else:
            self._open(fault)

    def close_overdue(self, seen: Collection[int]) -> None:
        """That alarm asked for an inspection, which these seats have now had."""
        for known in (each for seat in self._by_seat.keys() & seen for each in self._by_seat[seat]):
            if known.cause == "overdue" and not known.is_closed and known.last_tick <= self._tick:
                settle(self._rows, known.id, "closed", _by_a_pass("seen again"))

    def close_doubted(self) -> None:
        """That alarm asked for a pass that is not in doubt, which the vehicle has now had."""
        for known in self._boxes:
            if known.cause == "doubted" and not known.is_closed and known.last_tick <= self._tick:
                settle(self._rows, known.id, "closed", _by_a_pass("seen again"))

    def note_ok(self, seats: Collection[int]) -> None:
        """Call it once all faults are reported. A creeping fastener is `ok` all along."""
        own = (each for seat in self._by_seat.keys() & seats for each in self._by_seat[seat])
        self._note_not_shown([each for each in own if each.cause != "creeping"])

    def note_repaired(self, seats: Collection[int]) -> None:
        """These have new baselines."""
        self._note_checked([each for seat in self._by_seat.keys() & seats for each in self._by_seat[seat]])

    def note_what_has_gone(self, was_seen: Callable[[int], bool]) -> None:
        """After a pass that compared all of the vehicle. Whatever comes to such a place later is new.

        `was_seen` says whether the pass has shown an alarm's normal change.
        """
        gone = [each for each in self._boxes if each.acted_tick < self._tick and not was_seen(each.id)]
        ids = [(each.id,) for each in gone if each.is_normal]
        self._rows.executemany("UPDATE alarms SET is_normal = 0 WHERE id = ?", ids)
        self._note_checked(gone)
        self._note_not_shown(self._boxes)

    def _note_checked(self, alarms: list[_Known]) -> None:
        values = [(self._summary.start_ns, each.id) for each in alarms if each.awaits_check]
        self._rows.executemany("UPDATE alarms SET repair = 'measured', measured_ns = ? WHERE id = ?", values)

    def _note_not_shown(self, alarms: list[_Known]) -> None:
        values = [(self._summary.start_ns, each.id, self._tick) for each in alarms]
        statement = "UPDATE alarms SET ok_since_ns = coalesce(ok_since_ns, ?) WHERE id = ? AND last_tick < ?"
        self._rows.executemany(f"{statement} AND state != 'closed'", values)

    def _about(self, fault: Fault) -> list[_Known]:
        """Those of its fastener; or those of its cause whose boxes meet its own, the nearest first."""
        if fault.box is None or not self._boxes:
            return self._by_seat.get(fault.seat, [])
        centers, extents = self._centers, self._extents
        gaps_mm = self._mm_per_unit * (abs(centers - fault.center) - (extents + fault.box.extent) / 2).max(axis=1)
        near = sorted(np.flatnonzero(gaps_mm < SAME_BOX_MM), key=lambda at: math.dist(centers[at], fault.center))
        return [self._boxes[at] for at in near if self._boxes[at].cause == fault.cause]

    def _is_the_same(self, fault: Fault, known: _Known) -> bool:
        return bool(fault.box and known.box and is_the_same(fault.box, known.box, self._mm_per_unit))

    def _was_dealt_with(self, fault: Fault, known: _Known) -> bool:
        """Whether somebody closed it after this pass began, and knew of all that the pass shows."""
        if not known.is_closed or known.acted_tick < self._tick:
            return False
        return self._is_the_same(fault, known) if fault.box else CAUSES.index(known.cause) <= CAUSES.index(fault.cause)

    def _open(self, fault: Fault) -> None:
        columns = "uid", "vehicle", "seat", "before", "after", "finding", *_DESCRIBING
        statement = (
            f"INSERT INTO alarms (state, first_pass, first_ns, last_pass, last_ns, last_tick, {', '.join(columns)})"
            f" VALUES ('open', :pass, :time, :pass, :time, :tick, :{', :'.join(columns)})"
        )
        values = self._values(fault) | {"uid": uuid.uuid4().hex, "before": fault.before()}
        announce(self._rows, self._rows.execute(statement, values).lastrowid or 0, "opened")

    def _update(self, known: _Known, fault: Fault) -> None:
        """It keeps the words and the picture of its worst cause. A worse one needs acknowledging again."""
        is_worse = CAUSES.index(fault.cause) < CAUSES.index(known.cause)
        is_latest, columns = self._tick >= known.last_tick, []
        if is_latest:
            columns += ["last_pass = :pass", "last_ns = :time", "last_tick = :tick", "ok_since_ns = NULL"]
        # A repair is checked against how it last read, even if that was less bad.
        if is_latest and fault.cause != "overdue":
            columns.append("finding = :finding")
        if is_worse or known.is_closed or (is_latest and fault.cause == known.cause):
            columns += [*(f"{name} = :{name}" for name in _DESCRIBING), "after = coalesce(:after, after)"]
            known.cause = fault.cause
        if is_latest and fault.box and not (fault.box == known.box or self._is_the_same(fault, known)):
            columns.append("version = version + 1")
        if columns:
            statement = f"UPDATE alarms SET {', '.join(columns)} WHERE id = :id"
            self._rows.execute(statement, self._values(fault) | {"id": known.id})
        if is_worse and not known.is_closed:
            store_step(self._rows, get_alarm(self._rows, known.id), "open", _by_a_pass("worsened"))
            announce(self._rows, known.id, "worsened")

    def _values(self, fault: Fault) -> dict[str, object]:
        return {
            "vehicle": self._vehicle,
            "seat": fault.seat,
            "cause": fault.cause,
            "reason": as_text(fault.reason),
            "stretch": as_text(fault.stretch) or None,
            "center": json.dumps(fault.center),
            "extent": json.dumps(fault.box and fault.box.extent),
            "cells": fault.box.cells if fault.box else "",
            "origin": json.dumps(self._origin_mm.tolist()),
            "finding": fault.finding and json.dumps(published(fault.finding)),
            "after": fault.after,
            "pass": json.dumps(self._summary.pass_label),
            "time": self._summary.start_ns,
            "tick": self._tick,
        }


def _by_a_pass(action: str) -> ActionRecord:
    return ActionRecord(action, None, "", time.time_ns())
