"""A vehicle's own heads in place of its type's.

A part whose frames name no vehicle is a single specimen. Its reference is its baseline, but for accepted repairs.
"""

import json
import threading
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from boltsight.database import usable_for
from boltsight.errors import InputError
from boltsight.formats.wire.results import parse_finding
from boltsight.history.aliases import current_name
from boltsight.history.normal_changes import normal_alarms, with_normal_changes
from boltsight.history.schema import FILE, PURPOSE, Rows, as_text, connect
from boltsight.history.seats import seats_of
from boltsight.history.snapshots import HEAD_COLUMNS, head_of
from boltsight.reference import Expected, Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.result import Finding

# A scanner on each side, and a train's last and next car.
_KEPT_VEHICLES = 4
_COLUMNS = "snapshot, enrolled_ns, replaces, awaited, accepted, repaired"
# What a repair is checked against where its alarm's readings are not known. Nothing differs from it.
_UNREAD = Finding("", (0, 0, 0), "loose")


@dataclass(frozen=True)
class Baseline:
    """What is stored of one fastener of one vehicle. Its trend leaves out the passes before `since_tick`."""

    snapshot: int | None = None
    #: The start of the pass that it is from, which only names that pass.
    enrolled_ns: int | None = None
    replaces: int | None = None
    awaited: bool = False
    #: Whether its next state is taken as it stands; or else the alarm whose repair that has to show.
    accepted: bool = False
    repaired: int | None = None
    since_tick: int = 0

    def own_snapshot(self, bolt: Expected, is_named: bool) -> int | None:
        """A single specimen's reference is newer than the repair once its head has been renewed."""
        return self.snapshot if is_named or (self.snapshot and self.replaces == checksum(bolt)) else None

    def is_lacking(self, is_named: bool) -> bool:
        return bool(self.awaited) or (is_named and self.snapshot is None)


NO_BASELINE = Baseline()


def checksum(bolt: Expected) -> int:
    return zlib.crc32(bolt.head.patch.data)


def baselines_of(rows: Rows, vehicle: int) -> dict[int, Baseline]:
    """By seat."""
    query = f"SELECT seat, {_COLUMNS}, since_tick FROM baselines WHERE vehicle = ?"
    return {seat: Baseline(*rest) for seat, *rest in rows.execute(query, (vehicle,))}


def enrol(rows: Rows, vehicle: int, tick: int, start_ns: int, heads: list[tuple[int, Expected, int]]) -> None:
    """Each is a seat, the reference's bolt there, and a snapshot from the pass that began then."""
    values = [(vehicle, seat, snapshot, start_ns, checksum(bolt), tick + 1) for seat, bolt, snapshot in heads]
    columns = "vehicle, seat, snapshot, enrolled_ns, replaces, since_tick"
    rows.executemany(f"REPLACE INTO baselines ({columns}) VALUES (?, ?, ?, ?, ?, ?)", values)
    if heads:
        _changed(rows, vehicle)


def keep(rows: Rows, vehicle: int, seat: int, tick: int) -> None:
    """Its trend starts again. To undo this action gives this baseline back, whatever has replaced it since."""
    _keep_former(rows, vehicle, seat, tick)
    restart_trend(rows, vehicle, seat, tick)


def await_repair(rows: Rows, vehicle: int, seat: int, tick: int, alarm: int) -> None:
    """It keeps its baseline until a pass shows that it differs from what the alarm said."""
    keep(rows, vehicle, seat, tick)
    statement = "UPDATE baselines SET awaited = 1, accepted = 0, repaired = ? WHERE (vehicle, seat) = (?, ?)"
    rows.execute(statement, (alarm, vehicle, seat))


def await_as_it_is(rows: Rows, vehicle: int, seat: int, tick: int) -> None:
    _keep_former(rows, vehicle, seat, tick)
    statement = "REPLACE INTO baselines (vehicle, seat, awaited, accepted, since_tick) VALUES (?, ?, 1, 1, ?)"
    rows.execute(statement, (vehicle, seat, tick))


def await_all(rows: Rows, vehicle: int, tick: int) -> None:
    _keep_former(rows, vehicle, None, tick)
    statement = "REPLACE INTO baselines (vehicle, seat, awaited, since_tick) SELECT vehicle, seat, 1, tick"
    rows.execute(f"{statement} FROM former_baselines WHERE tick = ?", (tick,))


def restore(rows: Rows, vehicle: int, seat: int | None, former_tick: int, tick: int) -> None:
    """One baseline, or all, as before the action of `former_tick`. Their trends start again."""
    _keep_former(rows, vehicle, seat, tick)
    rows.execute(
        f"REPLACE INTO baselines (vehicle, seat, {_COLUMNS}, since_tick) SELECT vehicle, seat, {_COLUMNS}, :tick"
        " FROM former_baselines WHERE (tick, vehicle) = (:former, :vehicle) AND coalesce(seat = :seat, 1)",
        {"vehicle": vehicle, "seat": seat, "former": former_tick, "tick": tick},
    )


def restart_trend(rows: Rows, vehicle: int, seat: int, tick: int) -> None:
    statement = "INSERT INTO baselines (vehicle, seat, since_tick) VALUES (?1, ?2, ?3)"
    rows.execute(f"{statement} ON CONFLICT (vehicle, seat) DO UPDATE SET since_tick = ?3", (vehicle, seat, tick))


def stored_finding(text: str | None) -> Finding:
    """Of an alarm."""
    with suppress(ValueError, TypeError, KeyError):
        return parse_finding(json.loads(text or ""))
    return _UNREAD


def _keep_former(rows: Rows, vehicle: int, seat: int | None, tick: int) -> None:
    """Of one seat, or of all, that an action is about to change. A seat without a baseline gets an empty row."""
    rows.execute(
        f"INSERT INTO former_baselines SELECT :tick, vehicles.id, seats.id, {_COLUMNS} FROM vehicles"
        " JOIN seats USING (part) LEFT JOIN baselines ON (vehicle, seat) = (vehicles.id, seats.id)"
        " WHERE vehicles.id = :vehicle AND coalesce(seats.id = :seat, 1)",
        {"vehicle": vehicle, "seat": seat, "tick": tick},
    )
    _changed(rows, vehicle)


def _changed(rows: Rows, vehicle: int) -> None:
    rows.execute("UPDATE vehicles SET edition = edition + 1 WHERE id = ?", (vehicle,))


class Specimens:
    """Gives a station its vehicles' references, in any thread. Without a history, no vehicle has a baseline."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / FILE, threading.Lock()
        self._rows = connect(folder) if self._path.exists() else None
        self._kept: dict[tuple[object, ...], Reference] = {}

    def __call__(self, part: str | None, vehicle: str | None, start_ns: int | None, reference: Reference) -> Reference:
        """`start_ns` names the pass, which is never held against a baseline that it gave itself."""
        with self._lock, usable_for(self._path, PURPOSE):
            if self._rows is None:
                return _with_own_heads(reference, {}, {}, {}, vehicle is not None)
            with self._rows as rows:
                rows.execute("BEGIN")
                vehicle = current_name(rows, vehicle, part)
                query = (
                    "SELECT id, edition, (SELECT count(*) FROM baselines WHERE vehicle = id AND enrolled_ns = ?)"
                    " FROM vehicles WHERE (name, part) = (?, ?)"
                )
                row = rows.execute(query, (start_ns, as_text(vehicle), as_text(part))).fetchone() or (0, 0, 0)
                normal = normal_alarms(rows, as_text(part), row[0])
                if vehicle is None and not (row[1] or normal):
                    return reference
                key = reference, *row[:2], row[2] and start_ns, vehicle is None, normal
                if (own := self._kept.pop(key, None)) is None:
                    own = self._load(rows, as_text(part), vehicle, row[0], start_ns, reference)
                    own = with_normal_changes(rows, own, normal)
            self._kept = dict([*self._kept.items(), (key, own)][-_KEPT_VEHICLES:])
            return own

    def close(self) -> None:
        with self._lock:
            if self._rows:
                self._rows.close()

    def _load(
        self, rows: Rows, part: str, name: str | None, vehicle: int, start_ns: int | None, reference: Reference
    ) -> Reference:
        stored, seats = baselines_of(rows, vehicle), seats_of(rows, part, reference).tolist()
        states = {bolt: stored[seat] for bolt, seat in zip(reference.bolts, seats, strict=True) if seat in stored}
        query = (
            f"SELECT id, spacing, {HEAD_COLUMNS} FROM baselines JOIN snapshots ON snapshot = id"
            " WHERE vehicle = ? AND enrolled_ns IS NOT ?"
        )
        with closing(rows.execute(query, (vehicle, start_ns))) as found:
            try:
                heads = {snapshot: (head_of(*head), spacing) for snapshot, spacing, *head in found}
            except (ValueError, TypeError) as error:
                raise InputError(f"{self._path}: a baseline of this vehicle is damaged; rebaseline it") from error
        query = "SELECT id, finding FROM baselines JOIN alarms ON repaired = id WHERE baselines.vehicle = ?"
        repairs = {alarm: stored_finding(finding) for alarm, finding in rows.execute(query, (vehicle,))}
        return _with_own_heads(reference, states, heads, repairs, name is not None)


def _with_own_heads(
    reference: Reference,
    states: dict[Expected, Baseline],
    heads: dict[int | None, tuple[MeasuredHead, float]],
    repairs: dict[int | None, Finding],
    is_named: bool,
) -> Reference:
    bolts = []
    for bolt in reference.bolts:
        state = states.get(bolt, NO_BASELINE)
        snapshot = state.own_snapshot(bolt, is_named)
        if snapshot in heads:
            head, spacing = heads[snapshot]
            head = replace(head, center=head.center - reference.origin_mm, size=bolt.head.size)
            bolt = replace(bolt, head=head, spacing=spacing, measured=True)
        if snapshot and snapshot not in heads:  # this very pass has enrolled it
            bolt = replace(bolt, awaits_baseline=True, accepted=True)
        elif state.is_lacking(is_named):
            bolt = replace(
                bolt, awaits_baseline=True, accepted=bool(state.accepted), repaired=repairs.get(state.repaired)
            )
        bolts.append(bolt)
    return replace(reference, bolts=bolts) if is_named or states else reference
