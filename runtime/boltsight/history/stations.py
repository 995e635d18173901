"""How daemons and consoles that share a history hear of each other: each daemon's status, and edits of references."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from boltsight.files import replacing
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


def note_edit(rows: Rows, part: str | None, by: str, edit: str) -> None:
    rows.execute("INSERT INTO edits VALUES (?, ?, ?, ?)", (as_text(part), by, time.time_ns(), edit))


def latest_edit(rows: Rows) -> int | None:
    return rows.execute("SELECT max(rowid) FROM edits").fetchone()[0]
