"""A vehicle's own heads in place of its type's.

A part whose frames name no vehicle is a single specimen. Its reference is its baseline, but for accepted repairs.
"""

import threading
import zlib
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from boltsight.database import usable_for
from boltsight.errors import InputError
from boltsight.history.schema import FILE, PURPOSE, Rows, as_text, connect
from boltsight.history.seats import seats_of
from boltsight.history.snapshots import HEAD_COLUMNS, head_of
from boltsight.reference import Expected, Reference
from boltsight.reference.heads import MeasuredHead

# A scanner on each side, and a train's last and next car.
_KEPT_VEHICLES = 4


@dataclass(frozen=True)
class Baseline:
    """What is stored of one fastener of one vehicle. Passes that began before `since_ns` no longer count for it."""

    snapshot: int | None = None
    enrolled_ns: int | None = None
    replaces: int | None = None
    awaited: bool = False
    since_ns: int = 0
    accepted: bool = False

    def own_snapshot(self, bolt: Expected, is_named: bool) -> int | None:
        """A single specimen's reference is newer than the repair once its head has been renewed."""
        return self.snapshot if is_named or (self.snapshot and self.replaces == checksum(bolt)) else None

    def is_lacking(self, is_named: bool) -> bool:
        return self.awaited or (is_named and self.snapshot is None)


NO_BASELINE = Baseline()


def checksum(bolt: Expected) -> int:
    return zlib.crc32(bolt.head.patch.data)


def baselines_of(rows: Rows, vehicle: int) -> dict[int, Baseline]:
    """By seat."""
    query = "SELECT seat, snapshot, enrolled_ns, replaces, awaited, since_ns, accepted FROM baselines WHERE vehicle = ?"
    return {seat: Baseline(*rest) for seat, *rest in rows.execute(query, (vehicle,))}


def enrol(rows: Rows, vehicle: int, start_ns: int, heads: list[tuple[int, Expected, int]]) -> None:
    """Each is a seat, the reference's bolt there, and a snapshot from the pass that began then."""
    values = [(vehicle, seat, snapshot, start_ns, checksum(bolt), start_ns + 1) for seat, bolt, snapshot in heads]
    rows.executemany("REPLACE INTO baselines VALUES (?, ?, ?, ?, ?, 0, ?, 0)", values)
    if heads:
        _changed(rows, vehicle)


def await_anew(rows: Rows, vehicle: int, seat: int, now_ns: int) -> None:
    rows.execute("REPLACE INTO baselines VALUES (?, ?, NULL, NULL, NULL, 1, ?, 1)", (vehicle, seat, now_ns))
    _changed(rows, vehicle)


def await_all_anew(rows: Rows, vehicle: int, now_ns: int) -> None:
    rows.execute(
        "REPLACE INTO baselines SELECT vehicles.id, seats.id, NULL, NULL, NULL, 1, :now, 0"
        " FROM vehicles JOIN seats USING (part) WHERE vehicles.id = :vehicle",
        {"vehicle": vehicle, "now": now_ns},
    )
    rows.execute("UPDATE vehicles SET since_ns = ? WHERE id = ?", (now_ns, vehicle))
    _changed(rows, vehicle)


def restart_trend(rows: Rows, vehicle: int, seat: int, now_ns: int) -> None:
    statement = "INSERT INTO baselines (vehicle, seat, since_ns) VALUES (?, ?, ?)"
    rows.execute(f"{statement} ON CONFLICT DO UPDATE SET since_ns = excluded.since_ns", (vehicle, seat, now_ns))


def _changed(rows: Rows, vehicle: int) -> None:
    rows.execute("UPDATE vehicles SET edition = edition + 1 WHERE id = ?", (vehicle,))


class Specimens:
    """Gives a station its vehicles' references, in any thread. Without a history, no vehicle has a baseline."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / FILE, threading.Lock()
        self._rows = connect(folder) if self._path.exists() else None
        self._kept: dict[tuple[object, ...], Reference] = {}

    def __call__(self, part: str | None, vehicle: str | None, start_ns: int | None, reference: Reference) -> Reference:
        """A baseline counts for the passes that began after its own, so that none is ever held against itself."""
        with self._lock, usable_for(self._path, PURPOSE):
            if self._rows is None:
                return _with_own_heads(reference, {}, {}, vehicle is not None)
            with self._rows as rows:
                rows.execute("BEGIN")
                query = (
                    "SELECT id, edition, (SELECT count(*) FROM baselines WHERE vehicle = id AND enrolled_ns >= ?)"
                    " FROM vehicles WHERE (name, part) = (?, ?)"
                )
                row = rows.execute(query, (start_ns, as_text(vehicle), as_text(part))).fetchone() or (0, 0, 0)
                if vehicle is None and not row[1]:
                    return reference
                key = reference, *row
                own = self._kept.pop(key, None) or self._load(rows, as_text(part), vehicle, row[0], start_ns, reference)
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
            " WHERE vehicle = ? AND coalesce(enrolled_ns < ?, 1)"
        )
        with closing(rows.execute(query, (vehicle, start_ns))) as found:
            try:
                heads = {snapshot: (head_of(*head), spacing) for snapshot, spacing, *head in found}
            except (ValueError, TypeError) as error:
                raise InputError(f"{self._path}: a baseline of this vehicle is damaged; rebaseline it") from error
        return _with_own_heads(reference, states, heads, name is not None)


def _with_own_heads(
    reference: Reference,
    states: dict[Expected, Baseline],
    heads: dict[int | None, tuple[MeasuredHead, float]],
    is_named: bool,
) -> Reference:
    bolts = []
    for bolt in reference.bolts:
        state = states.get(bolt, NO_BASELINE)
        if (snapshot := state.own_snapshot(bolt, is_named)) in heads:
            head, spacing = heads[snapshot]
            head = replace(head, center=head.center - reference.origin_mm, size=bolt.head.size)
            bolts.append(replace(bolt, head=head, spacing=spacing, measured=True))
        elif snapshot or state.is_lacking(is_named):
            bolts.append(replace(bolt, borrowed=True, accepted=bool(state.accepted)))
        else:
            bolts.append(bolt)
    return replace(reference, bolts=bolts) if is_named or states else reference
