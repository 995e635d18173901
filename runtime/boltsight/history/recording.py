"""A pass that has ended goes into its vehicle's past: totals, baselines, alarms, and then the summary itself."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from boltsight.database import writing
from boltsight.frame import MM_PER_UNIT
from boltsight.history import baselines, identities, naming, readings, seats, signatures, snapshots
from boltsight.history.alarms import AlarmCause
from boltsight.history.baselines import NO_BASELINE
from boltsight.history.boxes import box_of
from boltsight.history.clock import next_tick
from boltsight.history.raising import Fault, Raiser
from boltsight.history.schema import Rows, as_text
from boltsight.inspection import Observation, Snapshot
from boltsight.inspection.verdicts import trends
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed
from boltsight.result import Change, Diagnosis, Finding, published
from boltsight.station import Event, PassSummary, Progress
from boltsight.tags import name_of

_BRIEF = (
    *("pass", "revision", "sound", "outcome", "coverage", "uncompared", "counts", "interrupted", "warning", "error"),
    *("position", "turned", "not_ours"),
)


def record(rows: Rows, summary: PassSummary, station: str = "") -> PassSummary:
    """Returns it as it is stored: with its vehicle's present name, and each turn's total."""
    summary = identities.named(rows, summary)
    names = as_text(summary.vehicle), as_text(name_of(summary.part_label))
    vehicle, since_tick = _vehicle(rows, names, summary.reference)
    own_readings = np.empty(0, trends.READING)
    same = vehicle, summary.start_ns, (label := json.dumps(summary.pass_label)), summary.key[0]
    tick = _tick_of(rows, *same)
    naming.note_passing(rows, vehicle, tick)
    # A recording that is read in again has a new key, and replaces what it gave before.
    earlier = "FROM visits WHERE (vehicle, start_ns, label) = (?, ?, ?) AND pass != ?"
    rows.execute(f"DELETE FROM summaries WHERE (pass, part) IN (SELECT pass, part {earlier})", same)
    rows.execute(f"DELETE {earlier}", same)
    if summary.reference and summary.verdicts:
        own_seats = seats.register(rows, names[1], summary.reference, tick)
        visit = _Visit(rows, vehicle, tick, since_tick, own_seats, summary)
        summary = visit.settle()
        own_readings = visit.readings
    body, unexpected = summary.to_dict(), [each for each in summary.findings if each.verdict == "unexpected"]
    brief, others = {key: body.get(key) for key in _BRIEF}, published([*summary.changes, *unexpected])
    brief |= _taken_from(rows, vehicle, summary.start_ns)
    rows.execute(
        "INSERT INTO visits VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (pass, part) DO UPDATE SET"
        " (vehicle, start_ns, end_ns, brief, others, readings) = (excluded.vehicle, excluded.start_ns,"
        " excluded.end_ns, excluded.brief, excluded.others, excluded.readings)",
        (
            *(vehicle, *summary.key, label, summary.start_ns, summary.end_ns),
            *(json.dumps(brief), json.dumps(others), own_readings.tobytes(), tick),
        ),
    )
    save_summary(rows, summary, station)
    return summary


def recorded(rows: Rows, events: Iterable[Event]) -> Iterator[Event]:
    """The events of a station that keeps no working state, with each summary as it was stored."""
    for event in events:
        if isinstance(event, PassSummary):
            with writing(rows):
                event = record(rows, event)
        elif isinstance(event, Progress):
            with writing(rows):
                snapshots.save_all(rows, [event.snapshots])
        yield event


def save_summary(rows: Rows, summary: PassSummary, station: str) -> None:
    values = station, *summary.key, summary.revision, summary.end_ns, summary.sound, json.dumps(summary.to_dict())
    rows.execute("REPLACE INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def restate(rows: Rows, summary: PassSummary, station: str) -> None:
    """A summary that was worked in under an earlier revision."""
    save_summary(rows, summary, station)
    statement = "UPDATE visits SET brief = json_set(brief, '$.revision', ?) WHERE (pass, part) = (?, ?)"
    rows.execute(f"{statement} AND json_valid(brief)", (summary.revision, *summary.key))


def _taken_from(rows: Rows, vehicle: int, start_ns: int) -> dict[str, int]:
    """How many baselines a pass has given, and how many repairs it has measured."""
    query = (
        "SELECT (SELECT count(*) FROM baselines WHERE (vehicle, enrolled_ns) = (?1, ?2)),"
        " (SELECT count(*) FROM alarms WHERE (vehicle, measured_ns, repair) = (?1, ?2, 'measured'))"
    )
    enrolled, repairs = rows.execute(query, (vehicle, start_ns)).fetchone()
    return {"enrolled": enrolled, "repairs": repairs}


def _tick_of(rows: Rows, vehicle: int, start_ns: int, label: str, key: str) -> int:
    """A pass keeps the tick that it got when the history first heard of it, also where it is read in again."""
    query = (
        "SELECT coalesce((SELECT tick FROM visits WHERE (vehicle, start_ns, label) = (?, ?, ?)),"
        " (SELECT tick FROM passes WHERE key = ?))"
    )
    return rows.execute(query, (vehicle, start_ns, label, key)).fetchone()[0] or next_tick(rows)


def _vehicle(rows: Rows, names: tuple[str, str], reference: Reference | None) -> tuple[int, int]:
    query = "SELECT id, since_tick FROM vehicles WHERE (name, part) = (?, ?)"
    if not rows.execute(query, names).fetchone():
        rows.execute("INSERT INTO vehicles (name, part) VALUES (?, ?)", names)
    if reference:
        rows.execute("UPDATE vehicles SET units = ? WHERE (name, part) = (?, ?)", (reference.units, *names))
    return rows.execute(query, names).fetchone()


class _Visit:
    """Arrays and lists have an entry for each bolt of the reference."""

    def __init__(
        self, rows: Rows, vehicle: int, tick: int, since_tick: int, own_seats: np.ndarray, summary: PassSummary
    ) -> None:
        """It began at `tick`, and its vehicle was last rebaselined at `since_tick`."""
        assert summary.reference and summary.verdicts
        self._rows, self._vehicle, self._seats, self._summary = rows, vehicle, own_seats.tolist(), summary
        self._reference, self._verdicts, self._is_named = summary.reference, summary.verdicts, bool(summary.vehicle)
        self._bolts, self._snapshots = self._reference.bolts, snapshots.PassSnapshots(rows, summary.key)
        self._tick, self._is_current = tick, since_tick <= tick
        self._raiser = Raiser(rows, vehicle, summary, tick, self._reference)
        stored = baselines.baselines_of(rows, vehicle)
        self._states = [stored.get(seat, NO_BASELINE) for seat in self._seats]
        since = np.array([max(since_tick, state.since_tick) for state in self._states], np.int64)
        # The other seats have begun a new trend since this pass began.
        self._in_trend = since <= tick
        # The vehicles of trains that are in doubt share one entry, but no past.
        self._is_in_doubt = summary.position is not None and not self._is_named
        self._in_trend &= not self._is_in_doubt
        query = (
            "SELECT tick, readings FROM visits WHERE vehicle = ? AND tick <= ? AND (pass, part) != (?, ?)"
            " AND length(readings) ORDER BY tick DESC, id DESC LIMIT ?"
        )
        visits = rows.execute(query, (vehicle, tick, *summary.key, readings.WINDOW)).fetchall()
        self._earlier = readings.lined_up(visits[::-1], own_seats, since)
        # An alarm remembers its head's total, also once the passes that showed it are out of the trend.
        earlier = np.concatenate([readings.row_of(self._raiser.findings, own_seats), self._earlier])
        # Only a name says that the last pass was of the same specimen.
        self._findings = trends.with_totals(
            self._verdicts.findings[: len(self._bolts)], self._bolts, earlier, is_same_specimen=self._is_named
        )
        self.readings = trends.readings_of(own_seats, self._findings)

    def settle(self) -> PassSummary:
        verdicts, diagnosis = self._verdicts, self._verdicts.diagnosis
        enrolled = set() if diagnosis else self._enrol()
        self._raiser.note_repaired(enrolled)
        for fault in self._faults(enrolled):
            # A rebaseline since this pass began takes every head's new angle as right, but no bolt's absence.
            if self._is_current or fault.cause != "loose":
                self._raiser.report(fault)
        is_ok = self.readings["verdict"] == trends.VERDICTS.index("ok")
        ok_seats = set(self.readings["seat"][is_ok].tolist())
        self._raiser.close_overdue(enrolled | ok_seats)
        if not (diagnosis or self._is_in_doubt):
            self._raiser.note_ok(ok_seats)
        own = [replace(seen, finding=found) for seen, found in zip(verdicts.observations, self._findings, strict=False)]
        unexpected = verdicts.observations[len(own) :]
        for fault in (*map(self._of_bolt, unexpected), *map(self._of_change, verdicts.changes)):
            self._raiser.report(fault)
        if diagnosis and diagnosis.withheld and self._is_current:
            self._raiser.report(self._of_diagnosis(diagnosis))
        if self._summary.is_whole and not (self._summary.uncompared or diagnosis or self._is_in_doubt):
            self._raiser.close_doubted()
            self._raiser.note_what_has_gone(self._snapshots.show_normal_change)
        return replace(self._summary, verdicts=replace(verdicts, observations=[*own, *unexpected]))

    def _enrol(self) -> set[int]:
        """Returns the seats that got a baseline."""
        heads = []
        for at in np.flatnonzero(self._in_trend).tolist():
            is_wanted = self._findings[at].verdict == "unseen" and self._states[at].is_lacking(self._is_named)
            if is_wanted and (snapshot := self._snapshots.baseline(self._bolts[at].id)):
                heads.append((self._seats[at], self._bolts[at], snapshot))
        baselines.enrol(self._rows, self._vehicle, self._tick, self._summary.start_ns, heads)
        if heads and self._is_named:
            signatures.update(self._rows, self._vehicle)
        return {seat for seat, _, _ in heads}

    def _faults(self, enrolled: set[int]) -> Iterator[Fault]:
        table = np.concatenate([self._earlier, self.readings[None]])
        for at, trend in enumerate(trends.trends_of(self._findings, self._bolts, table)):
            seat, found = self._seats[at], self._findings[at]
            if found.verdict != "ok" and found.verdict != "unseen":
                yield self._at_seat(at, found, found.verdict, found.reason)
            elif seat in enrolled or not self._in_trend[at]:
                continue
            elif found.verdict == "ok" and (cause := self._raiser.unchecked_cause(seat)):
                yield self._at_seat(at, found, cause, f"it reads as it did before its repair: {found.reason}")
            elif trend:
                yield self._at_seat(at, found, trend.cause, trend.reason)

    def _at_seat(self, at: int, found: Finding, cause: AlarmCause, why: str) -> Fault:
        bolt = self._bolts[at]

        def before() -> int | None:
            return self._states[at].own_snapshot(bolt, self._is_named) or self._as_in_the_reference(bolt.head)

        after = self._snapshots.close_up(bolt.id, found.verdict)
        return Fault(cause, why, found.center, found.stretch, before, after, seat=self._seats[at], finding=found)

    def _of_bolt(self, seen: Observation) -> Fault:
        found, width = seen.finding, seen.in_reference.width / MM_PER_UNIT[self._reference.units]
        box = box_of("unexpected", found.center, (width, width, width))
        return self._in_a_box("unexpected", found.reason, box, found.stretch)

    def _of_change(self, change: Change) -> Fault:
        size = " by ".join(f"{side * MM_PER_UNIT[self._reference.units]:.0f}" for side in sorted(change.extent)[::-1])
        reason = f"a {change.label} of {size} mm {'is new there' if change.change == 'added' else 'is gone'}"
        if change.count:
            reason = f"{change.count:,} more changes, too many to list, lie within {size} mm"
        return self._in_a_box(change.change, reason, change, change.stretch)

    def _of_diagnosis(self, diagnosis: Diagnosis) -> Fault:
        """One alarm for all of the vehicle, so that no fault can hide among those that were withheld."""
        low, high = (np.array(self._reference.to_input(corner)) for corner in self._reference.surface.bounds)
        (x, y, z), (width, length, height) = ((low + high) / 2).round(6).tolist(), (high - low).round(6).tolist()
        reason = f"{diagnosis.reason}. This stands for {diagnosis.withheld:,} possible faults"
        return self._in_a_box("doubted", reason, box_of("doubted", (x, y, z), (width, length, height)), None)

    def _in_a_box(self, cause: AlarmCause, why: str, box: Change, stretch: str | None) -> Fault:
        after = self._snapshots.nearest(np.multiply(box.center, MM_PER_UNIT[self._reference.units]), cause)
        return Fault(cause, why, box.center, stretch, partial(self._surface_under, after), after, box=box)

    def _surface_under(self, after: int | None) -> int | None:
        if (head := snapshots.load(self._rows, after)) is None:
            return None
        return self._as_in_the_reference(replace(head.bare, center=head.center - self._reference.origin_mm))

    def _as_in_the_reference(self, head: MeasuredHead) -> int:
        reference = self._reference
        head = head if len(head.patch) else replace(head, patch=Packed.of(reference.points_about(head)))
        return snapshots.save(self._rows, ("", 0), Snapshot.of(None, "reference", head, reference, reference.spacing))
