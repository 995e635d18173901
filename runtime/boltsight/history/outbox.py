"""What has happened to alarms, in order. It is stored with the change itself, and each receiver keeps its own place."""

import json
import time
import uuid
from collections.abc import Collection, Mapping
from typing import Any

from boltsight.history.schema import Rows

#: How the names of the receivers that are webhooks begin.
WEBHOOK = "webhook "
#: A webhook says this often that it is still in use.
HEARD_S = 600


def post(rows: Rows, event: str, alarm: Mapping[str, Any]) -> None:
    body = {"event": event, "event_id": uuid.uuid4().hex, "time_ns": (now_ns := time.time_ns()), "alarm": alarm}
    rows.execute("INSERT INTO events VALUES (NULL, ?, ?)", (now_ns, json.dumps(body)))


def place_of(rows: Rows, receiver: str) -> int:
    """The number of the last event that it has.

    A new one begins with those to come. But a new webhook goes on from the others, as it may be one of them renamed.
    """
    if row := rows.execute("SELECT number FROM receivers WHERE name = ?", (receiver,)).fetchone():
        return int(row[0])
    query = "SELECT max(number) FROM receivers WHERE name LIKE :kind AND :name LIKE :kind"
    (number,) = rows.execute(query, {"name": receiver, "kind": f"{WEBHOOK}%"}).fetchone()
    advance(rows, receiver, number := latest(rows) if number is None else number)
    return number


def rename(rows: Rows, receiver: str, name: str) -> None:
    if rows.execute("SELECT 1 FROM receivers WHERE name = ?", (receiver,)).fetchone():
        rows.execute("UPDATE OR IGNORE receivers SET name = ? WHERE name = ?", (name, receiver))


def events_after(rows: Rows, number: int, most: int) -> list[tuple[int, dict[str, Any]]]:
    found = rows.execute("SELECT number, body FROM events WHERE number > ? ORDER BY number LIMIT ?", (number, most))
    return [(place, json.loads(body)) for place, body in found]


def latest(rows: Rows) -> int:
    return int(rows.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'").fetchone()[0])


def advance(rows: Rows, receiver: str, number: int) -> None:
    """This also says that it is still in use, so that its events are kept."""
    rows.execute("REPLACE INTO receivers SELECT ?, ?, ?, tick FROM clock", (receiver, number, time.time_ns()))


def park(rows: Rows, receiver: str, number: int, error: str) -> None:
    """Set aside an event that a receiver refuses, until somebody has it sent again."""
    rows.execute("REPLACE INTO parked VALUES (?, ?, ?, 0)", (receiver, number, error))


def unpark(rows: Rows, receiver: str, number: int) -> None:
    rows.execute("DELETE FROM parked WHERE (receiver, number) = (?, ?)", (receiver, number))


def count_parked(rows: Rows) -> int:
    return int(rows.execute("SELECT count(*) FROM parked").fetchone()[0])


def parked(rows: Rows) -> list[dict[str, Any]]:
    """Each event with its `error`, and whether it is about to be sent `again`. Oldest first."""
    found = rows.execute("SELECT body, error, again FROM parked JOIN events USING (number) ORDER BY number")
    return [{**json.loads(body), "error": error, "again": bool(again)} for body, error, again in found]


def send_again(rows: Rows, event_ids: Collection[str]) -> None:
    own = "SELECT number FROM parked JOIN events USING (number) WHERE json_extract(body, '$.event_id') = ?"
    rows.executemany(f"UPDATE parked SET again = 1 WHERE number IN ({own})", [(each,) for each in event_ids])


def next_again(rows: Rows, receiver: str) -> tuple[str, int, dict[str, Any]] | None:
    """The oldest parked event that a receiver is to send again, with the name that it is parked under, and its number.

    That may be the name of a webhook that is no longer heard of, as it may be this one before it was renamed.
    """
    query = (
        "SELECT receiver, number, body FROM parked JOIN events USING (number) WHERE again AND (receiver = :name"
        " OR receiver NOT IN (SELECT name FROM receivers WHERE heard_ns > :recently)) ORDER BY number"
    )
    row = rows.execute(query, {"name": receiver, "recently": time.time_ns() - 2 * HEARD_S * 10**9}).fetchone()
    return row and (row[0], row[1], json.loads(row[2]))
