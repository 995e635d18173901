"""The history in SQLite. Several daemons may share one, and each goes on with its own passes only."""

import fcntl
import hashlib
import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import TypeAdapter

from boltsight.database import open_database, usable_for
from boltsight.errors import InputError
from boltsight.result import Finding, published
from boltsight.station import PassSummary, Progress
from boltsight.station.state import PassState, SenderState

VERSION = 1
FILE = "history.sqlite"

#: A pass's key, the part's place in it, and the revision.
SummaryKey = tuple[str, int, int]
Record = TypeVar("Record")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_PURPOSE = "the history"
_TABLES = (
    "CREATE TABLE passes (key TEXT PRIMARY KEY, station TEXT, carried_on_until_ns INTEGER, state TEXT)",
    "CREATE TABLE findings (pass TEXT, part INTEGER, id TEXT, finding TEXT, UNIQUE (pass, part, id))",
    "CREATE TABLE senders (station TEXT, key TEXT, state TEXT, PRIMARY KEY (station, key))",
    "CREATE TABLE summaries (station TEXT, pass TEXT, part INTEGER, revision INTEGER, end_ns INTEGER, sound INTEGER,"
    " summary TEXT, UNIQUE (pass, part, revision))",
    "CREATE TABLE unsent (station TEXT, pass TEXT, part INTEGER, revision INTEGER, UNIQUE (pass, part, revision))",
)
_SAVE_PASS = "REPLACE INTO passes VALUES (:key, :station, :until, :state)"
_SAVE_FINDING = "INSERT INTO findings VALUES (:pass, :part, :id, :json) ON CONFLICT DO UPDATE SET finding = :json"
_SAVE_SENDER = "REPLACE INTO senders VALUES (:station, :key, :state)"
_SAVE_SUMMARY = "REPLACE INTO summaries VALUES (:station, :pass, :part, :revision, :end_ns, :sound, :json)"
_MARK_UNSENT = "REPLACE INTO unsent VALUES (:station, :pass, :part, :revision)"
_MARK_SENT = "DELETE FROM unsent WHERE (pass, part, revision) = (:pass, :part, :revision)"
# A pass that can no longer be carried on is still needed while a gap in its sender's numbers could count against it.
_OVER = (
    "SELECT key FROM passes WHERE station = :station AND carried_on_until_ns < :now AND key NOT IN"
    " (SELECT value FROM senders, json_tree(senders.state) WHERE station = :station AND type = 'text')"
)
_FORGET = (f"DELETE FROM findings WHERE pass IN ({_OVER})", f"DELETE FROM passes WHERE key IN ({_OVER})")

# A reader or another daemon may hold up the loop for this long. After a failure, the disk is left alone for a while.
_BUSY_MS, _RETRY_S = 1000, 1.0
_MOST_WAITING_SUMMARIES = 1000


def summary_key(summary: PassSummary) -> SummaryKey:
    return (*summary.key, summary.revision)


class History:
    """`name` is what a daemon has in common with its next start, and with no other daemon. For one thread."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / FILE
        #: Why the last write failed, and how many have. What they held is written with the next.
        self.error: str | None = None
        self.unwritten = 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._station, lock = _claim(folder, name)
        except OSError as error:
            raise InputError(
                f"{folder}: the history cannot be kept there ({error.strerror}); set history.path"
            ) from None
        with ExitStack() as opened, usable_for(self.path, _PURPOSE):
            opened.enter_context(lock)
            self._rows = opened.enter_context(closing(open_database(self.path, _PURPOSE, b"bhis", VERSION, _TABLES)))
            self._rows.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA busy_timeout = {_BUSY_MS}"
            )
            self._opened = opened.pop_all()
        # In the order of writing: by statement, and by what a row stands for, so that a newer one replaces it.
        statements = _SAVE_PASS, _SAVE_FINDING, _SAVE_SENDER, _SAVE_SUMMARY, _MARK_UNSENT, _MARK_SENT
        self._waiting: dict[str, dict[object, dict[str, Any]]] = {statement: {} for statement in statements}
        self._retry_at = 0.0

    def progress(self) -> Progress:
        """Where this station had come to."""
        with usable_for(self.path, _PURPOSE):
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
        with usable_for(self.path, _PURPOSE):
            rows = self._own(query, "unsent.rowid")
            return [((key, part, revision), self._parsed(dict, body)) for key, part, revision, body in rows]

    def note_progress(self, progress: Progress) -> None:
        for state in progress.passes:
            row = {"key": state.key, "until": state.carried_on_until_ns, "state": json.dumps(asdict(state))}
            self._waiting[_SAVE_PASS][state.key] = row
        for (key, part), findings in progress.findings.items():
            for each in findings:
                row = {"pass": key, "part": part, "id": each.id, "json": json.dumps(published(each))}
                self._waiting[_SAVE_FINDING][key, part, each.id] = row
        for sender in progress.senders:
            self._waiting[_SAVE_SENDER][sender.key] = {
                "key": json.dumps(sender.key),
                "state": json.dumps(asdict(sender)),
            }

    def note_summary(self, key: SummaryKey, body: Mapping[str, Any]) -> None:
        self._waiting[_MARK_UNSENT][key] = _named(key)
        self._waiting[_SAVE_SUMMARY][key] = _named(key) | {
            "end_ns": body["end_ns"],
            "sound": body["sound"],
            "json": json.dumps(body),
        }

    def note_sent(self, keys: Iterable[SummaryKey]) -> None:
        self._waiting[_MARK_SENT].update({key: _named(key) for key in keys})

    def write(self) -> None:
        """All that was noted, in one transaction. A failure is not raised, as the results have to go out regardless."""
        if not any(self._waiting.values()) or time.monotonic() < self._retry_at:
            return
        try:
            with self._rows:
                self._rows.execute("BEGIN IMMEDIATE")
                for statement, rows in self._waiting.items():
                    self._rows.executemany(statement, (row | {"station": self._station} for row in rows.values()))
                if self._waiting[_SAVE_SUMMARY]:
                    self._forget()
        except sqlite3.Error as error:
            self.error, self.unwritten, self._retry_at = str(error), self.unwritten + 1, time.monotonic() + _RETRY_S
            self._shed()
        else:
            self.error, self._waiting = None, {statement: {} for statement in self._waiting}

    def close(self) -> None:
        self._retry_at = 0.0
        self.write()
        self._opened.close()

    def _own(self, query: str, order: str = "rowid") -> sqlite3.Cursor:
        return self._rows.execute(f"{query} WHERE station = ? ORDER BY {order}", (self._station,))

    def _parsed(self, kind: type[Record], stored: str) -> Record:
        try:
            return _adapter(kind).validate_python(json.loads(stored))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.path}: a row is damaged; restore the file, or move it away") from error

    def _forget(self) -> None:
        for statement in _FORGET:
            self._rows.execute(statement, {"station": self._station, "now": time.time_ns()})

    def _shed(self) -> None:
        """While the disk stays full, memory must not fill too. The oldest passes go, and the sound ones first."""
        summaries = self._waiting[_SAVE_SUMMARY]
        excess = sorted(summaries, key=lambda key: not summaries[key]["sound"])[:-_MOST_WAITING_SUMMARIES]
        if gone := {summaries[key]["pass"] for key in excess}:
            for statement, rows in self._waiting.items():
                kept = {key: row for key, row in rows.items() if row.get("pass", row.get("key")) not in gone}
                self._waiting[statement] = kept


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
