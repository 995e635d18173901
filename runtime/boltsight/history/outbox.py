"""What has happened to alarms, in order. It is stored with the change itself, and each receiver keeps its own place."""

import json
import time
import uuid
from collections.abc import Mapping
from typing import Any

from boltsight.history.schema import Rows


def post(rows: Rows, event: str, alarm: Mapping[str, Any]) -> None:
    body = {"event": event, "event_id": uuid.uuid4().hex, "time_ns": (now_ns := time.time_ns()), "alarm": alarm}
    rows.execute("INSERT INTO events VALUES (NULL, ?, ?)", (now_ns, json.dumps(body)))


def place_of(rows: Rows, receiver: str) -> int:
    """The number of the last event that it has. A new one begins with those to come."""
    if row := rows.execute("SELECT number FROM receivers WHERE name = ?", (receiver,)).fetchone():
        return int(row[0])
    advance(rows, receiver, number := latest(rows))
    return number


def events_after(rows: Rows, number: int, most: int) -> list[tuple[int, dict[str, Any]]]:
    found = rows.execute("SELECT number, body FROM events WHERE number > ? ORDER BY number LIMIT ?", (number, most))
    return [(place, json.loads(body)) for place, body in found]


def latest(rows: Rows) -> int:
    return int(rows.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'").fetchone()[0])


def advance(rows: Rows, receiver: str, number: int) -> None:
    """This also says that it is still in use, so that its events are kept."""
    rows.execute("REPLACE INTO receivers VALUES (?, ?, ?)", (receiver, number, time.time_ns()))
