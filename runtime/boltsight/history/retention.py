"""What the history lets go of, and a copy of all of it."""

import os
import sqlite3
import time
from pathlib import Path

from boltsight.config import HistorySettings
from boltsight.database import writing
from boltsight.errors import InputError
from boltsight.history.schema import Rows

#: A vehicle's latest passes stay however old they are, for its trends.
KEPT_VISITS = 10

_HOUR_NS = 3600 * 10**9
# So many summaries go in one transaction, which other writers wait for.
_AT_ONCE = 50
_SPARE = f"""
SELECT pass, part, revision, end_ns FROM summaries
WHERE (pass, part, revision) NOT IN (SELECT pass, part, revision FROM unsent) AND pass NOT IN (SELECT key FROM passes)
AND (pass, part) NOT IN (
    SELECT pass, visits.part FROM vehicles JOIN visits ON visits.id IN (
        SELECT id FROM visits WHERE vehicle = vehicles.id ORDER BY start_ns DESC LIMIT {KEPT_VISITS}
    ) WHERE units IS NOT NULL
) ORDER BY end_ns LIMIT {_AT_ONCE}"""
_CLOSED = "FROM alarms WHERE state = 'closed' AND NOT tolerated AND acted_ns < :oldest"
_SWEEP = (
    f"DELETE FROM actions WHERE alarm IN (SELECT id {_CLOSED})",
    f"DELETE {_CLOSED}",
    "DELETE FROM receivers WHERE heard_ns < :oldest",
    "DELETE FROM events WHERE time_ns < :oldest AND number <= (SELECT coalesce(min(number), 1 << 62) FROM receivers)",
    "DELETE FROM edits WHERE time_ns < :oldest AND rowid < (SELECT max(rowid) FROM edits)",
    "DELETE FROM vehicles WHERE units IS NULL AND id NOT IN (SELECT vehicle FROM visits)",
    # A recording that is being read in has no row under `passes`, so its snapshots get some time.
    "DELETE FROM snapshots WHERE id IN (SELECT id FROM snapshots INDEXED BY snapshots_by_pass"
    " WHERE stored_ns < :settled AND pass NOT IN (SELECT key FROM passes) EXCEPT SELECT snapshot FROM baselines"
    " EXCEPT SELECT before FROM alarms EXCEPT SELECT after FROM alarms)",
)


def prune(rows: Rows, settings: HistorySettings, now_ns: int | None = None) -> bool:
    """One short round. Returns whether there is more to do. No baseline goes, and no alarm that is not closed."""
    now_ns = now_ns or time.time_ns()
    times = {"oldest": now_ns - int(settings.keep_days * 24 * _HOUR_NS), "settled": now_ns - _HOUR_NS}
    with writing(rows):
        for statement in _SWEEP:
            rows.execute(statement, times)
        for count, (*key, end_ns) in enumerate(rows.execute(_SPARE).fetchall(), 1):
            if end_ns >= times["oldest"] and _used_bytes(rows) <= settings.max_gb * 1e9:
                break
            rows.execute("DELETE FROM summaries WHERE (pass, part, revision) = (?, ?, ?)", key)
            rows.execute(
                "DELETE FROM visits WHERE (pass, part) = (?1, ?2)"
                " AND NOT EXISTS (SELECT 1 FROM summaries WHERE (pass, part) = (?1, ?2))",
                key[:2],
            )
            if count == _AT_ONCE:
                return True
    return False


def back_up(rows: Rows, target: Path) -> None:
    """As it was at one moment, while others go on writing."""
    if target.exists() or target.is_symlink():
        raise InputError(f"{target}: it exists, and a backup is never overwritten")
    partial = target.with_name(f".{target.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        rows.execute("VACUUM INTO CAST(? AS TEXT)", (bytes(partial.absolute()),))
        with partial.open("rb") as copy:
            os.fsync(copy.fileno())
        partial.rename(target)
    except sqlite3.Error as error:
        raise InputError(f"{target}: the backup failed: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def _used_bytes(rows: Rows) -> int:
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count"
    return int(rows.execute(f"{query}, pragma_page_size").fetchone()[0])
