"""What the history knew of one vehicle at one moment: enough to judge a pass of it again, in a history of its own."""

import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from boltsight.database import usable_for, writing
from boltsight.history import readings
from boltsight.history.schema import FILE, PURPOSE, Rows, as_text, opened

#: In msgpack's types. It has its own tables' definitions and version, and is migrated as any history is.
Extract = Mapping[str, Any]

# The vehicle, and those that were merged into it, by whose angles it may be known.
_OWN = """(
WITH RECURSIVE own(id) AS (
    SELECT id FROM vehicles WHERE (name, part) = (:name, :part)
    UNION SELECT vehicles.id FROM vehicles JOIN own ON merged_into = own.id
) SELECT id FROM own)"""
_ALARMS = f"""
vehicle IN {_OWN} AND (state != 'closed' OR repair = 'awaited')
OR id IN (SELECT repaired FROM baselines WHERE vehicle IN {_OWN})
OR is_normal AND (vehicle IN {_OWN} OR is_for_type AND vehicle IN (SELECT id FROM vehicles WHERE part = :part))"""
# The rows that it has of a table. Of any other table with a column `vehicle` it has that vehicle's, and else none.
_ROWS = {
    "clock": "1",
    "vehicles": f"id IN {_OWN} OR id IN (SELECT vehicle FROM alarms WHERE {_ALARMS})",
    "seats": "part = :part",
    "snapshots": f"id IN (SELECT snapshot FROM baselines WHERE vehicle IN {_OWN})",
    "visits": f"id IN (SELECT id FROM visits WHERE vehicle IN {_OWN} AND length(readings)"
    f" ORDER BY tick DESC, id DESC LIMIT {readings.WINDOW})",
    "alarms": _ALARMS,
    "former_baselines": "0",
}
_TABLES = "SELECT name FROM main.sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
_MARKS = ("application_id", "user_version")


def extract(rows: Rows, part: str | None, vehicle: str | None) -> Extract:
    names, tables = {"name": as_text(vehicle), "part": as_text(part)}, {}
    with rows:
        rows.execute("BEGIN")
        for (table,) in rows.execute(_TABLES).fetchall():
            has_vehicles = rows.execute(
                "SELECT 1 FROM pragma_table_info(?) WHERE name = 'vehicle'", (table,)
            ).fetchone()
            if which := _ROWS.get(table, has_vehicles and f"vehicle IN {_OWN}"):
                tables[table] = rows.execute(f"SELECT * FROM {table} WHERE {which}", names).fetchall()
        query = "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite%' ORDER BY rowid"
        schema = [statement for (statement,) in rows.execute(query)]
        marks = {mark: rows.execute(f"PRAGMA {mark}").fetchone()[0] for mark in _MARKS}
    return {"marks": marks, "schema": schema, "tables": tables}


def size_of(taken: Extract) -> int:
    """About, in bytes."""
    return sum(len(value) for own in taken["tables"].values() for row in own for value in row if type(value) is bytes)


def make_history(folder: Path, extracts: Iterable[Extract]) -> None:
    """A new one, of all these. Where two have the same row, that of the first stands."""
    with opened(folder, create=True) as rows:
        for each in extracts:
            with TemporaryDirectory() as scratch:
                _restore(each, Path(scratch))
                rows.execute("ATTACH ? AS part", (str(Path(scratch, FILE)),))
                with writing(rows):
                    for table in {table for (table,) in rows.execute(_TABLES)} - {"clock"}:
                        rows.execute(f"INSERT OR IGNORE INTO main.{table} SELECT * FROM part.{table}")
                    rows.execute("UPDATE main.clock SET tick = max(tick, (SELECT tick FROM part.clock))")
                rows.execute("DETACH part")


def _restore(stored: Extract, folder: Path) -> None:
    """As a history of this release's version."""
    with usable_for(folder / FILE, PURPOSE), closing(sqlite3.connect(folder / FILE, isolation_level=None)) as rows:
        rows.execute("PRAGMA synchronous = OFF")
        with writing(rows):
            for statement in (*stored["schema"], *(f"PRAGMA {mark} = {int(stored['marks'][mark])}" for mark in _MARKS)):
                rows.execute(statement)
            for (table,) in rows.execute(_TABLES).fetchall():
                if own := stored["tables"].get(table):
                    rows.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(own[0]))})", own)
    with opened(folder):
        pass
