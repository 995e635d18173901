"""A pass that has ended goes into its vehicle's past: totals, baselines, alarms, and then the summary itself."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from boltsight.database import writing
from boltsight.frame import MM_PER_UNIT
from boltsight.history import baselines, seats, snapshots, trends
from boltsight.history.baselines import NO_BASELINE
from boltsight.history.raising import Raiser, Trouble
from boltsight.history.schema import Rows, as_text
from boltsight.inspection import Observation, Snapshot, Verdicts
from boltsight.reference import Expected, Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed
from boltsight.result import Change, Finding, Vector, published
from boltsight.station import Event, PassSummary, Progress
from boltsight.tags import name_of

_BRIEF = ("pass", "revision", "sound", "counts", "interrupted", "warning", "error")


def record(rows: Rows, summary: PassSummary, station: str = "") -> PassSummary:
    """Returns it as it is stored: with each turn's total, and without the changes that were dismissed."""
    names = as_text(summary.vehicle), as_text(name_of(summary.part_label))
    (vehicle, since_ns), readings = _vehicle(rows, names, summary.reference), np.empty(0, trends.READING)
    same = vehicle, summary.start_ns, (label := json.dumps(summary.pass_label)), summary.key[0]
    # A recording that is read in again has a new key, and replaces what it gave before.
    earlier = "FROM visits WHERE (vehicle, start_ns, label) = (?, ?, ?) AND pass != ?"
    rows.execute(f"DELETE FROM summaries WHERE (pass, part) IN (SELECT pass, part {earlier})", same)
    rows.execute(f"DELETE {earlier}", same)
    if summary.reference and summary.verdicts:
        visit = _Visit(rows, vehicle, since_ns, seats.register(rows, names[1], summary.reference), summary)
        summary, readings = visit.settle(), visit.readings
    body, unexpected = summary.to_dict(), [each for each in summary.findings if each.verdict == "unexpected"]
    brief, others = {key: body.get(key) for key in _BRIEF}, published([*summary.changes, *unexpected])
    rows.execute(
        "INSERT INTO visits VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
        " (vehicle, start_ns, end_ns, brief, others, readings) = (excluded.vehicle, excluded.start_ns,"
        " excluded.end_ns, excluded.brief, excluded.others, excluded.readings)",
        (
            *(vehicle, *summary.key, label, summary.start_ns, summary.end_ns),
            *(json.dumps(brief), json.dumps(others), readings.tobytes()),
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


def _vehicle(rows: Rows, names: tuple[str, str], reference: Reference | None) -> tuple[int, int]:
    query = "SELECT id, since_ns FROM vehicles WHERE (name, part) = (?, ?)"
    if not rows.execute(query, names).fetchone():
        rows.execute("INSERT INTO vehicles (name, part) VALUES (?, ?)", names)
    if reference:
        rows.execute("UPDATE vehicles SET units = ? WHERE (name, part) = (?, ?)", (reference.units, *names))
    return rows.execute(query, names).fetchone()


class _Visit:
    """Arrays and lists have an entry for each bolt of the reference."""

    def __init__(self, rows: Rows, vehicle: int, since_ns: int, own_seats: np.ndarray, summary: PassSummary) -> None:
        assert summary.reference and summary.verdicts
        self._rows, self._vehicle, self._seats, self._summary = rows, vehicle, own_seats.tolist(), summary
        self._reference, self._verdicts, self._is_named = summary.reference, summary.verdicts, bool(summary.vehicle)
        self._bolts, self._snapshots = self._reference.bolts, snapshots.PassSnapshots(rows, summary.key)
        self._raiser = Raiser(rows, vehicle, summary, MM_PER_UNIT[self._reference.units])
        stored = baselines.baselines_of(rows, vehicle)
        self._states = [stored.get(seat, NO_BASELINE) for seat in self._seats]
        since = np.array([max(since_ns, state.since_ns) for state in self._states], np.int64)
        # Somebody has dealt with the others since this pass began.
        self._counts, self._is_current = since <= summary.start_ns, since_ns <= summary.start_ns
        query = (
            "SELECT start_ns, readings FROM visits WHERE vehicle = ? AND start_ns <= ? AND (pass, part) != (?, ?)"
            " AND length(readings) ORDER BY start_ns DESC, id DESC LIMIT ?"
        )
        visits = rows.execute(query, (vehicle, summary.start_ns, *summary.key, trends.WINDOW)).fetchall()
        self._earlier = trends.lined_up(visits[::-1], own_seats, since)
        self.readings = trends.readings_of(own_seats, self._verdicts.findings[: len(self._bolts)])

    def settle(self) -> PassSummary:
        own = self._with_totals()
        enrolled = self._enrol(own)
        for trouble in self._troubles(own, enrolled):
            self._raiser.report(trouble)
        is_ok = self.readings["verdict"] == trends.VERDICTS.index("ok")
        self._raiser.close_overdue({self._seats[at] for at in (*np.flatnonzero(is_ok), *enrolled)})
        unexpected = [each for each in self._verdicts.observations[len(own) :] if self._stands(self._of_bolt(each))]
        changes = [each for each in self._verdicts.changes if self._stands(self._of_change(each))]
        if self._summary.is_whole and not any(each.finding.cause in ("outside", "unaligned") for each in own):
            self._raiser.forget_what_has_gone()
        return replace(self._summary, verdicts=Verdicts([*own, *unexpected], changes))

    def _with_totals(self) -> list[Observation]:
        """What may be another specimen says nothing of this one's turns."""
        own, readings = list(self._verdicts.judged[: len(self._bolts)]), self.readings
        if self._verdicts.warning:
            readings["lift_mm"] = np.nan
            return list(self._verdicts.observations[: len(own)])
        flats_deg = 360 / np.array([bolt.head.symmetry for bolt in self._bolts])
        readings["total_turn_deg"] = totals = trends.total_turns(self._earlier, readings, flats_deg)
        for at in np.flatnonzero(np.isfinite(totals)).tolist():
            found = replace(own[at].finding, total_turn_deg=round(float(totals[at]), 3))
            # Only a name says that the last pass was of the same specimen.
            own[at] = replace(own[at], finding=_by_its_total(found, self._bolts[at]) if self._is_named else found)
            readings["verdict"][at] = trends.VERDICTS.index(own[at].finding.verdict)
        return own

    def _enrol(self, own: list[Observation]) -> set[int]:
        heads = {}
        for at in np.flatnonzero(self._counts).tolist():
            is_wanted = own[at].finding.verdict == "unseen" and self._states[at].is_lacking(self._is_named)
            if is_wanted and (snapshot := self._snapshots.baseline(self._bolts[at].id)):
                heads[at] = self._seats[at], self._bolts[at], snapshot
        baselines.enrol(self._rows, self._vehicle, self._summary.start_ns, list(heads.values()))
        return set(heads)

    def _troubles(self, own: list[Observation], enrolled: set[int]) -> Iterator[Trouble]:
        table, limits = np.concatenate([self._earlier, self.readings[None]]), [bolt.limits for bolt in self._bolts]
        turn_limits = np.array([np.inf if each.turn_deg == "off" else each.turn_deg for each in limits])
        turns = trends.creeping(table["total_turn_deg"], table["turn_sigma"], turn_limits)
        lifts = trends.creeping(table["lift_mm"], table["lift_sigma"], np.array([each.lift_mm for each in limits]))
        overdue, is_ok = trends.overdue(table), self.readings["verdict"] == trends.VERDICTS.index("ok")
        for at in np.flatnonzero(self._counts & (turns | lifts | ~is_ok)).tolist():
            found, verdict = own[at].finding, trends.VERDICTS[self.readings["verdict"][at]]
            if verdict not in ("ok", "unseen"):
                yield self._at_seat(at, found, verdict, found.reason)
            elif turns[at] or lifts[at]:
                moved = f"{found.total_turn_deg:+.1f}°" if turns[at] else f"{found.lift_mm:+.2f} mm"
                yield self._at_seat(at, found, "creeping", f"it drifts from pass to pass, and is now at {moved}")
            elif overdue[at] and at not in enrolled:
                reason = f"unseen in {trends.OVERDUE_PASSES} passes in a row; last, {found.reason}"
                yield self._at_seat(at, found, "overdue", reason)

    def _at_seat(
        self, at: int, found: Finding, cause: Literal["missing", "loose", "unlocked", "creeping", "overdue"], why: str
    ) -> Trouble:
        bolt = self._bolts[at]

        def before() -> int | None:
            return self._states[at].own_snapshot(bolt, self._is_named) or self._as_in_the_reference(bolt.head)

        after = self._snapshots.of_bolt(bolt.id, found.verdict) or self._snapshots.of_bolt(bolt.id, "ok")
        return Trouble(cause, why, found.center, found.stretch, before, after, seat=self._seats[at])

    def _of_bolt(self, seen: Observation) -> Trouble:
        found, width = seen.finding, seen.in_reference.width / MM_PER_UNIT[self._reference.units]
        return self._in_a_box("unexpected", found.reason, found.center, (width, width, width), found.stretch)

    def _of_change(self, change: Change) -> Trouble:
        thing = "something" if change.label == "unknown" else f"a {change.label}"
        size = " by ".join(f"{side * MM_PER_UNIT[self._reference.units]:.0f}" for side in sorted(change.extent)[::-1])
        reason = f"{thing} of {size} mm {'is new there' if change.change == 'added' else 'is gone'}"
        return self._in_a_box(change.change, reason, change.center, change.extent, change.stretch)

    def _in_a_box(
        self,
        cause: Literal["added", "removed", "unexpected"],
        why: str,
        center: Vector,
        size: Vector,
        where: str | None,
    ) -> Trouble:
        after = self._snapshots.nearest(np.multiply(center, MM_PER_UNIT[self._reference.units]), cause)
        return Trouble(cause, why, center, where, partial(self._surface_under, after), after, extent=size)

    def _stands(self, trouble: Trouble) -> bool:
        """Reports it, unless it was dismissed."""
        if self._raiser.tolerates(trouble):
            return False
        if self._is_current:
            self._raiser.report(trouble)
        return True

    def _surface_under(self, after: int | None) -> int | None:
        if (head := snapshots.load(self._rows, after)) is None:
            return None
        return self._as_in_the_reference(replace(head.bare, center=head.center - self._reference.origin_mm))

    def _as_in_the_reference(self, head: MeasuredHead) -> int:
        reference = self._reference
        head = head if len(head.patch) else replace(head, patch=Packed.of(reference.points_about(head)))
        return snapshots.save(self._rows, ("", 0), Snapshot.of(None, "reference", head, reference, reference.spacing))


def _by_its_total(found: Finding, bolt: Expected) -> Finding:
    """A head that spins without lifting looks sound again at each flat."""
    total, limit = found.total_turn_deg or 0, bolt.limits.turn_deg
    if found.verdict == "loose" or limit == "off" or abs(total - (found.turn_deg or 0)) < 1 or abs(total) <= limit:
        return found
    reason = f"turned {total:+.1f}° since its baseline, followed from pass to pass (limit {limit:g}°)"
    return replace(found, verdict="loose", cause=None, reason=reason)
