"""A daemon's part of the history. Several may share one, and each goes on with its own passes only."""

import fcntl
import hashlib
import json
import sqlite3
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import TypeAdapter

from boltsight.database import usable_for, writing
from boltsight.errors import InputError
from boltsight.history import open_findings, signatures, snapshots
from boltsight.history.clock import next_tick
from boltsight.history.recording import record, restate, save_summary
from boltsight.history.reserve import Reserve
from boltsight.history.schema import FILE, PURPOSE, as_text, connect, unusable_folder
from boltsight.inspection import Snapshot
from boltsight.result import Finding
from boltsight.station import PassSummary, Progress
from boltsight.station.events import OpenFinding
from boltsight.station.state import PassState, SenderState

#: A pass's key, the part's place in it, and the revision.
SummaryKey = tuple[str, int, int]
Record = TypeVar("Record")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_SAVE_PASS = (
    "INSERT INTO passes VALUES (:key, :station, :until, :state, NULL)"
    " ON CONFLICT (key) DO UPDATE SET carried_on_until_ns = :until, state = :state"
)
_SAVE_FINDING = (
    "INSERT INTO findings VALUES (:pass, :part, :id, :json) ON CONFLICT (pass, part, id) DO UPDATE SET finding = :json"
)
_SAVE_SENDER = "REPLACE INTO senders VALUES (:station, :key, :state)"
_MARK_UNSENT = "REPLACE INTO unsent VALUES (:station, :pass, :part, :revision)"
_MARK_SENT = "DELETE FROM unsent WHERE (pass, part) = (:pass, :part) AND revision <= :revision"
# A pass that can no longer be carried on is still needed while a gap in its sender's numbers could count against it.
_OVER = (
    "SELECT key FROM passes WHERE station = :station AND carried_on_until_ns < :now AND key NOT IN"
    " (SELECT value FROM senders, json_tree(senders.state) WHERE station = :station AND type = 'text')"
)
_FORGET = (f"DELETE FROM findings WHERE pass IN ({_OVER})", f"DELETE FROM passes WHERE key IN ({_OVER})")

# Another writer is waited for this long. Several such waits must fit into the time that a summary waits to be stored.
_BUSY_S = 1.0
# After a failure, the disk is left alone for this long.
_RETRY_S = 1.0
_MOST_WAITING_SUMMARIES, _MOST_WAITING_SNAPSHOTS = 1000, 4000
_NOT_WORKED_IN = "the history could not work it into its vehicle's past, so it raised no alarm"


def summary_key(summary: PassSummary) -> SummaryKey:
    return (*summary.key, summary.revision)


class History:
    """`name` is what a daemon has in common with its next start, and with no other daemon. For one thread."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / FILE
        #: Why the last write failed, and how many have. What they held is written with the next.
        self.error: str | None = None
        self.unwritten = 0
        #: The tracebacks of passes that were stored without their alarms, by a fault in this program or in the file.
        self.crashes: list[str] = []
        #: Summaries that were given up, as too many were waiting.
        self.shed: list[PassSummary] = []
        #: Waiting summaries whose passes are in the reserve, where the next start finds them.
        self.in_reserve: set[PassSummary] = set()
        with ExitStack() as opened:
            self.rows = opened.enter_context(closing(connect(folder, create=True, patience_s=_BUSY_S)))
            try:
                self.station, lock = _claim(folder, name)
                opened.enter_context(lock)
                self._reserve = opened.enter_context(closing(Reserve(folder / f"{self.station}.reserve")))
            except OSError as error:
                raise unusable_folder(folder, error) from None
            self._opened = opened.pop_all()
        # In the order of writing: by statement, and by what a row stands for, so that a newer one replaces it.
        statements = _SAVE_PASS, _SAVE_FINDING, _SAVE_SENDER, _MARK_UNSENT, _MARK_SENT
        self._waiting: dict[str, dict[object, dict[str, Any]]] = {statement: {} for statement in statements}
        self._snapshots: list[Mapping[tuple[str, int], Sequence[Snapshot]]] = []
        self._summaries: list[PassSummary] = []
        self._restated: list[PassSummary] = []
        self._offered: set[PassSummary] = set()
        self._retry_at = 0.0
        for entry in self._reserve.left:
            self._waiting[_SAVE_PASS][entry["pass"]["key"]] = entry["pass"]
            self._waiting[_SAVE_FINDING] |= {(row["pass"], row["part"], row["id"]): row for row in entry["findings"]}

    def progress(self) -> Progress:
        """Where this station had come to, with what it had to leave in the reserve."""
        with usable_for(self.path, PURPOSE):
            if not self._reserve.left:
                with suppress(sqlite3.OperationalError):  # a full disk must not keep it from starting
                    self._forget()
                    with writing(self.rows):
                        signatures.complete(self.rows)
            states = dict(self._own("SELECT key, state FROM passes", "tick"))
            query = "SELECT pass, part, id, finding FROM findings JOIN passes ON pass = key"
            stored = {tuple(place): finding for *place, finding in self._own(query, "findings.rowid")}
            senders = [self._parsed(SenderState, state) for (state,) in self._own("SELECT state FROM senders")]
            states |= {row["key"]: row["state"] for row in self._waiting[_SAVE_PASS].values()}
            stored |= {
                (row["pass"], row["part"], row["id"]): row["json"] for row in self._waiting[_SAVE_FINDING].values()
            }
            passes = [self._parsed(PassState, state) for state in states.values()]
            for state in passes:  # revisions may have followed that the station knew nothing of
                query = "SELECT max(?, coalesce(max(revision), 0)) FROM summaries WHERE pass = ?"
                (state.revision,) = self.rows.execute(query, (state.revision, state.key)).fetchone()
        findings = defaultdict[tuple[str, int], list[OpenFinding]](list)
        for (key, part, _), finding in stored.items():
            findings[key, part].append(self._open_finding(finding))
        return Progress(passes, findings, senders)

    def unsent(self) -> list[tuple[SummaryKey, dict[str, Any]]]:
        """The summaries that were stored, and never left the process."""
        query = "SELECT pass, part, revision, summary FROM unsent JOIN summaries USING (station, pass, part, revision)"
        with usable_for(self.path, PURPOSE):
            rows = self._own(query, "unsent.rowid")
            return [((key, part, revision), self._parsed(dict, body)) for key, part, revision, body in rows]

    def note_progress(self, progress: Progress) -> None:
        for state in progress.passes:
            row = {"key": state.key, "until": state.carried_on_until_ns, "state": json.dumps(asdict(state))}
            self._waiting[_SAVE_PASS][state.key] = row
        for (key, part), findings in progress.findings.items():
            for each in findings:
                row = {"pass": key, "part": part, "id": as_text(each.finding.id), "json": open_findings.as_json(each)}
                self._waiting[_SAVE_FINDING][key, part, each.finding.id] = row
        self._snapshots += [progress.snapshots] * any(progress.snapshots.values())
        for sender in progress.senders:
            self._waiting[_SAVE_SENDER][sender.key] = {
                "key": json.dumps(sender.key),
                "state": json.dumps(asdict(sender)),
            }

    def note_summary(self, summary: PassSummary) -> None:
        self._waiting[_MARK_UNSENT][summary_key(summary)] = _named(summary_key(summary))
        self._summaries.append(summary)

    def note_restated(self, summary: PassSummary) -> None:
        """One that was stored, under a higher revision."""
        self._waiting[_MARK_UNSENT][summary_key(summary)] = _named(summary_key(summary))
        self._restated.append(summary)

    def note_sent(self, keys: Iterable[SummaryKey]) -> None:
        self._waiting[_MARK_SENT].update({key: _named(key) for key in keys})

    def write(self) -> dict[PassSummary, PassSummary]:
        """All that was noted, in one transaction. Returns each summary as it was stored.

        A failure is not raised, as the results have to go out regardless.
        """
        if not (any(self._waiting.values()) or self._snapshots):
            return {}
        if time.monotonic() >= self._retry_at:
            try:
                return self._write()
            except sqlite3.Error as error:
                self.error, self._retry_at = str(error), time.monotonic() + _RETRY_S
                self.unwritten += 1
        self._put_in_reserve()
        self._shed()
        return {}

    def close(self) -> None:
        self._retry_at = 0.0
        self.write()
        self._opened.close()

    def _write(self) -> dict[PassSummary, PassSummary]:
        with writing(self.rows):
            for statement, rows in self._waiting.items():
                self.rows.executemany(statement, (row | {"station": self.station} for row in rows.values()))
            self._give_ticks()
            snapshots.save_all(self.rows, self._snapshots)
            for summary in self._restated:
                restate(self.rows, summary, self.station)
            stored = {summary: self._recorded(summary) for summary in self._summaries}
            if stored:
                self._forget()
        # What went out unstored stays in the reserve until the next write, which is that of its revision.
        if not self._offered:
            self._reserve.clear()
        self.error, self._waiting = None, {statement: {} for statement in self._waiting}
        self._snapshots, self._summaries, self._restated = [], [], []
        self.in_reserve, self._offered = set(), set()
        return stored

    def _give_ticks(self) -> None:
        """To the passes that are new, in the order in which they began."""
        for (key,) in self.rows.execute("SELECT key FROM passes WHERE tick IS NULL ORDER BY rowid").fetchall():
            self.rows.execute("UPDATE passes SET tick = ? WHERE key = ?", (next_tick(self.rows), key))

    def _put_in_reserve(self) -> None:
        """Each pass that has ended goes there as one whose summaries are still to be made."""
        new = [summary for summary in self._summaries if summary not in self._offered]
        self._offered.update(new)
        for key in dict.fromkeys(summary.key[0] for summary in new):
            if not (row := self._waiting[_SAVE_PASS].get(key)):
                continue
            own = [summary for summary in self._summaries if summary.key[0] == key]
            state = json.loads(row["state"]) | {"unstored": True, "revision": max(each.revision for each in own)}
            findings = [each for each in self._waiting[_SAVE_FINDING].values() if each["pass"] == key]
            entry = {"pass": {"key": key, "until": None, "state": json.dumps(state)}, "findings": findings}
            if self._reserve.add(entry, is_urgent=any(each.outcome == "faults" for each in own)):
                self.in_reserve.update(own)

    def _own(self, query: str, order: str = "rowid") -> sqlite3.Cursor:
        return self.rows.execute(f"{query} WHERE station = ? ORDER BY {order}", (self.station,))

    def _parsed(self, kind: type[Record], stored: str) -> Record:
        try:
            return _adapter(kind).validate_python(json.loads(stored))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.path}: a row is damaged; restore the file, or move it away") from error

    def _open_finding(self, stored: str) -> OpenFinding:
        finding, measurements = self._parsed(Finding, stored), self._parsed(open_findings.Measured, stored).measurements
        return OpenFinding(finding, measurements or [open_findings.measurement_behind(finding)])

    def _forget(self) -> None:
        for statement in _FORGET:
            self.rows.execute(statement, {"station": self.station, "now": time.time_ns()})

    def _recorded(self, summary: PassSummary) -> PassSummary:
        """One pass that cannot be worked into its vehicle's past must not keep all later ones out."""
        self.rows.execute("SAVEPOINT visit")
        try:
            return record(self.rows, summary, self.station)
        except sqlite3.OperationalError:
            raise
        except Exception:
            self.rows.execute("ROLLBACK TO visit")
            self.crashes.append(traceback.format_exc())
            self.unwritten += 1
            save_summary(self.rows, summary := replace(summary, error=_NOT_WORKED_IN), self.station)
            return summary

    def _shed(self) -> None:
        """While the disk stays full, memory must not fill too. The oldest passes go, and those with faults last."""
        excess = sorted(self._summaries, key=lambda summary: summary.outcome == "faults")[:-_MOST_WAITING_SUMMARIES]
        if gone := {summary.key[0] for summary in excess}:
            self.shed += [summary for summary in self._summaries if summary.key[0] in gone]
            self._summaries = [summary for summary in self._summaries if summary.key[0] not in gone]
            self._offered.intersection_update(self._summaries)
            self.in_reserve.intersection_update(self._summaries)
            for statement, rows in self._waiting.items():
                kept = {key: row for key, row in rows.items() if row.get("pass", row.get("key")) not in gone}
                self._waiting[statement] = kept
        while sum(len(own) for each in self._snapshots for own in each.values()) > _MOST_WAITING_SNAPSHOTS:
            del self._snapshots[0]


def _claim(folder: Path, name: str) -> tuple[str, BinaryIO]:
    """Daemons of one name that run at once are told apart by the lock that each holds."""
    for number in count():
        station = f"{hashlib.sha256(ascii(name).encode()).hexdigest()[:16]}-{number}"
        lock = (folder / f"{station}.lock").open("ab")
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        lock.close()
    return station, lock


def _named(key: SummaryKey) -> dict[str, Any]:
    return dict(zip(("pass", "part", "revision"), key, strict=True))
