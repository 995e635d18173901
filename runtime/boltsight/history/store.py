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
from dataclasses import asdict
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import TypeAdapter

from boltsight.database import usable_for, writing
from boltsight.errors import InputError
from boltsight.history import snapshots
from boltsight.history.recording import record, save_summary
from boltsight.history.schema import FILE, PURPOSE, as_text, connect, unusable_folder
from boltsight.inspection import Snapshot
from boltsight.result import Finding, published
from boltsight.station import PassSummary, Progress
from boltsight.station.state import PassState, SenderState

#: A pass's key, the part's place in it, and the revision.
SummaryKey = tuple[str, int, int]
Record = TypeVar("Record")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_SAVE_PASS = "REPLACE INTO passes VALUES (:key, :station, :until, :state)"
_SAVE_FINDING = "INSERT INTO findings VALUES (:pass, :part, :id, :json) ON CONFLICT DO UPDATE SET finding = :json"
_SAVE_SENDER = "REPLACE INTO senders VALUES (:station, :key, :state)"
_MARK_UNSENT = "REPLACE INTO unsent VALUES (:station, :pass, :part, :revision)"
_MARK_SENT = "DELETE FROM unsent WHERE (pass, part, revision) = (:pass, :part, :revision)"
# A pass that can no longer be carried on is still needed while a gap in its sender's numbers could count against it.
_OVER = (
    "SELECT key FROM passes WHERE station = :station AND carried_on_until_ns < :now AND key NOT IN"
    " (SELECT value FROM senders, json_tree(senders.state) WHERE station = :station AND type = 'text')"
)
_FORGET = (f"DELETE FROM findings WHERE pass IN ({_OVER})", f"DELETE FROM passes WHERE key IN ({_OVER})")

# Another writer is waited for this long. After a failure, the disk is left alone for a while.
_BUSY_S, _RETRY_S = 2.0, 1.0
_MOST_WAITING_SUMMARIES, _MOST_WAITING_SNAPSHOTS = 1000, 4000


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
        with ExitStack() as opened:
            self.rows = opened.enter_context(closing(connect(folder, create=True, patience_s=_BUSY_S)))
            try:
                self.station, lock = _claim(folder, name)
            except OSError as error:
                raise unusable_folder(folder, error) from None
            opened.enter_context(lock)
            self._opened = opened.pop_all()
        # In the order of writing: by statement, and by what a row stands for, so that a newer one replaces it.
        statements = _SAVE_PASS, _SAVE_FINDING, _SAVE_SENDER, _MARK_UNSENT, _MARK_SENT
        self._waiting: dict[str, dict[object, dict[str, Any]]] = {statement: {} for statement in statements}
        self._snapshots: list[Mapping[tuple[str, int], Sequence[Snapshot]]] = []
        self._summaries: list[PassSummary] = []
        self._retry_at = 0.0

    def progress(self) -> Progress:
        """Where this station had come to."""
        with usable_for(self.path, PURPOSE):
            self._forget()
            passes = [self._parsed(PassState, state) for (state,) in self._own("SELECT state FROM passes")]
            senders = [self._parsed(SenderState, state) for (state,) in self._own("SELECT state FROM senders")]
            findings = defaultdict[tuple[str, int], list[Finding]](list)
            query = "SELECT pass, part, finding FROM findings JOIN passes ON pass = key"
            for key, part, finding in self._own(query, "findings.rowid"):
                findings[key, part].append(self._parsed(Finding, finding))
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
                row = {"pass": key, "part": part, "id": as_text(each.id), "json": json.dumps(published(each))}
                self._waiting[_SAVE_FINDING][key, part, each.id] = row
        self._snapshots += [progress.snapshots] * any(progress.snapshots.values())
        for sender in progress.senders:
            self._waiting[_SAVE_SENDER][sender.key] = {
                "key": json.dumps(sender.key),
                "state": json.dumps(asdict(sender)),
            }

    def note_summary(self, summary: PassSummary) -> None:
        self._waiting[_MARK_UNSENT][summary_key(summary)] = _named(summary_key(summary))
        self._summaries.append(summary)

    def note_sent(self, keys: Iterable[SummaryKey]) -> None:
        self._waiting[_MARK_SENT].update({key: _named(key) for key in keys})

    def write(self) -> dict[PassSummary, PassSummary]:
        """All that was noted, in one transaction. Returns each summary as it was stored.

        A failure is not raised, as the results have to go out regardless.
        """
        if not (any(self._waiting.values()) or self._snapshots) or time.monotonic() < self._retry_at:
            return {}
        try:
            with writing(self.rows):
                for statement, rows in self._waiting.items():
                    self.rows.executemany(statement, (row | {"station": self.station} for row in rows.values()))
                snapshots.save_all(self.rows, self._snapshots)
                stored = {summary: self._recorded(summary) for summary in self._summaries}
                if stored:
                    self._forget()
        except sqlite3.Error as error:
            self.error, self.unwritten, self._retry_at = str(error), self.unwritten + 1, time.monotonic() + _RETRY_S
            self._shed()
            return {}
        self.error, self._waiting = None, {statement: {} for statement in self._waiting}
        self._snapshots, self._summaries = [], []
        return stored

    def close(self) -> None:
        self._retry_at = 0.0
        self.write()
        self._opened.close()

    def _own(self, query: str, order: str = "rowid") -> sqlite3.Cursor:
        return self.rows.execute(f"{query} WHERE station = ? ORDER BY {order}", (self.station,))

    def _parsed(self, kind: type[Record], stored: str) -> Record:
        try:
            return _adapter(kind).validate_python(json.loads(stored))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.path}: a row is damaged; restore the file, or move it away") from error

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
            save_summary(self.rows, summary, self.station)
            return summary

    def _shed(self) -> None:
        """While the disk stays full, memory must not fill too. The oldest passes go, and the sound ones first."""
        excess = sorted(self._summaries, key=lambda summary: not summary.sound)[:-_MOST_WAITING_SUMMARIES]
        if gone := {summary.key[0] for summary in excess}:
            self._summaries = [summary for summary in self._summaries if summary.key[0] not in gone]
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
