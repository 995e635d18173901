"""How daemons and consoles that share a history hear of each other: each daemon's status, and edits of references."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boltsight.files import replacing
from boltsight.history.clock import next_tick
from boltsight.history.schema import Rows, as_text

# A daemon that has been gone for so long was retired.
_FORGOTTEN_NS = 7 * 24 * 3600 * 10**9


def post_status(folder: Path, station: str, status: Mapping[str, Any]) -> None:
    """In a file that is never synced, as a row would wear the disk every second."""
    with replacing(folder / f"{station}.status", synced=False) as partial:
        partial.write_text(json.dumps(status))


def statuses(folder: Path) -> dict[str, dict[str, Any]]:
    """By station."""
    found = {}
    for path in sorted(folder.glob("*.status")):
        with suppress(OSError, ValueError):  # as after a power cut
            found[path.stem] = json.loads(path.read_bytes())
    return {station: each for station, each in found.items() if each["stamp_ns"] > time.time_ns() - _FORGOTTEN_NS}


@dataclass(frozen=True)
class SavedEdits:
    part: str | None
    by: str
    time_ns: int
    #: Of the file as it was saved. A history of version 3 did not keep it.
    sha256: str | None
    edits: Sequence[Mapping[str, Any]]


def note_edits(rows: Rows, saved: SavedEdits) -> None:
    values = as_text(saved.part), saved.by, saved.time_ns, json.dumps(saved.edits), next_tick(rows), saved.sha256
    rows.execute("INSERT INTO edits VALUES (?, ?, ?, ?, ?, ?)", values)


def list_edits(rows: Rows) -> list[SavedEdits]:
    """The latest first."""
    query = "SELECT nullif(part, ''), by, time_ns, sha256, edit FROM edits ORDER BY rowid DESC"
    return [SavedEdits(part, by, ns, sha256, _edits_in(edit)) for part, by, ns, sha256, edit in rows.execute(query)]


def _edits_in(stored: str) -> list[dict[str, Any]]:
    """A history of version 3 has them by id alone."""
    if isinstance(edits := json.loads(stored), list):
        return edits
    pairs = [
        *edits["rename"].items(),
        *((old, None) for old in edits["strike"]),
        *((None, new) for new in edits["add"]),
    ]
    return [{"kind": "fastener", "was": old and {"id": old}, "now": new and {"id": new}} for old, new in pairs]


def latest_edit(rows: Rows) -> int | None:
    return rows.execute("SELECT max(rowid) FROM edits").fetchone()[0]
