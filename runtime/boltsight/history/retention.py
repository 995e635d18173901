"""What the history lets go of, and a copy of all of it."""

import sqlite3
import time
from pathlib import Path

from boltsight.config import HistorySettings
from boltsight.database import writing
from boltsight.errors import InputError
from boltsight.files import replacing
from boltsight.history import clock
from boltsight.history.schema import Rows

#: A vehicle's latest passes stay however old they are, for its trends.
KEPT_VISITS = 10

# So many summaries go in one transaction, which other writers wait for.
_AT_ONCE = 50
# So many free pages go back to the disk in one transaction.
_PAGES_AT_ONCE = 8192
_INCREMENTAL = 2
_SPARE = f"""
SELECT pass, part, revision FROM summaries
WHERE (pass, part, revision) NOT IN (SELECT pass, part, revision FROM unsent) AND pass NOT IN (SELECT key FROM passes)
AND (pass, part) NOT IN (
    SELECT pass, visits.part FROM vehicles JOIN visits ON visits.id IN (
        SELECT id FROM visits WHERE vehicle = vehicles.id ORDER BY tick DESC LIMIT {KEPT_VISITS}
    ) WHERE units IS NOT NULL
)"""
_IS_OLD = """end_ns < :oldest_ns
AND coalesce((SELECT tick FROM visits WHERE (pass, part) = (summaries.pass, summaries.part)), 0) <= :oldest_tick"""
_CLOSED = (
    "FROM alarms WHERE state = 'closed' AND acted_ns < :oldest_ns AND acted_tick <= :oldest_tick AND NOT is_normal"
    " AND id NOT IN (SELECT repaired FROM baselines WHERE repaired IS NOT NULL)"
)
_SWEEP = (
    f"DELETE FROM actions WHERE alarm IN (SELECT id {_CLOSED})",
    f"DELETE {_CLOSED}",
    "DELETE FROM rebaselines WHERE time_ns < :oldest_ns AND tick <= :oldest_tick",
    "DELETE FROM former_baselines WHERE tick <= :oldest_tick AND tick NOT IN (SELECT tick FROM rebaselines)"
    " AND tick NOT IN (SELECT acted_tick FROM alarms WHERE acted_tick IS NOT NULL)",
    "DELETE FROM receivers WHERE heard_ns < :oldest_ns AND heard_tick < :oldest_tick",
    "DELETE FROM events WHERE time_ns < :oldest_ns AND number NOT IN (SELECT number FROM parked)"
    " AND :oldest_tick >= 0 AND number <= (SELECT coalesce(min(number), 1 << 62) FROM receivers)",
    "DELETE FROM edits WHERE time_ns < :oldest_ns AND :oldest_tick >= 0 AND rowid < (SELECT max(rowid) FROM edits)",
    "DELETE FROM vehicles WHERE units IS NULL AND id NOT IN (SELECT vehicle FROM visits)",
    # A recording that is being read in has no row under `passes`, so its snapshots get some time.
    "DELETE FROM snapshots WHERE id IN (SELECT id FROM snapshots INDEXED BY snapshots_by_pass"
    " WHERE stored_ns NOT BETWEEN :settled_ns AND :soon_ns AND pass NOT IN (SELECT key FROM passes)"
    " EXCEPT SELECT snapshot FROM baselines EXCEPT SELECT snapshot FROM former_baselines"
    " EXCEPT SELECT before FROM alarms EXCEPT SELECT after FROM alarms)",
)


def prune(rows: Rows, settings: HistorySettings, ran_s: float = 0.0, now_ns: int | None = None) -> bool:
    """One short round, after a daemon has run for `ran_s` more. Returns whether there is more to do.

    A thing is old once the wall clock and the running time both say so. No baseline goes, and no alarm that is open
    or that makes a change normal.
    """
    now_ns, keep_s, most_bytes = now_ns or time.time_ns(), settings.keep_days * 24 * clock.HOUR_S, settings.max_gb * 1e9
    with writing(rows):
        clock.add_running_time(rows, ran_s)
        limits = {
            "oldest_ns": now_ns - int(keep_s * 1e9),
            "oldest_tick": clock.tick_before(rows, keep_s),
            "settled_ns": now_ns - clock.HOUR_S * 10**9,
            "soon_ns": now_ns + clock.HOUR_S * 10**9,
        }
        for statement in _SWEEP:
            rows.execute(statement, limits)
        clock.forget_before(rows, keep_s)
        old = rows.execute(f"{_SPARE} AND {_IS_OLD} LIMIT {_AT_ONCE}", limits).fetchall()
        for key in old:
            _delete(rows, key)
        has_more = len(old) == _AT_ONCE or _make_room(rows, most_bytes)
    return _shrink(rows, most_bytes) or has_more


def back_up(rows: Rows, target: Path) -> None:
    """As it was at one moment, while others go on writing."""
    if target.exists() or target.is_symlink():
        raise InputError(f"{target}: it exists, and a backup is never overwritten")
    try:
        with replacing(target) as partial:
            rows.execute("VACUUM INTO CAST(? AS TEXT)", (bytes(partial.absolute()),))
    except sqlite3.Error as error:
        raise InputError(f"{target}: the backup failed: {error}") from error


def _make_room(rows: Rows, most_bytes: float) -> bool:
    """The passes that were stored first go. Returns whether more have to."""
    if _sizes(rows)[0] <= most_bytes:
        return False
    first = rows.execute(f"{_SPARE} ORDER BY rowid LIMIT {_AT_ONCE}").fetchall()
    for key in first:
        _delete(rows, key)
        if _sizes(rows)[0] <= most_bytes:
            return False
    return len(first) == _AT_ONCE


def _delete(rows: Rows, key: tuple[str, int, int]) -> None:
    rows.execute("DELETE FROM summaries WHERE (pass, part, revision) = (?, ?, ?)", key)
    rows.execute(
        "DELETE FROM visits WHERE (pass, part) = (?1, ?2)"
        " AND NOT EXISTS (SELECT 1 FROM summaries WHERE (pass, part) = (?1, ?2))",
        key[:2],
    )


def _shrink(rows: Rows, most_bytes: float) -> bool:
    """Give free pages back to the disk while the file is over its limit. Returns whether it gave any."""
    used, free = _sizes(rows)
    if not free or used + free <= most_bytes:
        return False
    if rows.execute("PRAGMA auto_vacuum").fetchone() == (_INCREMENTAL,):
        rows.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
    elif free > used / 10:  # an earlier release made the file, and it has to be written anew, once
        rows.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    else:
        return False
    rows.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    return True


def _sizes(rows: Rows) -> tuple[int, int]:
    """The bytes of the file that are in use, and those that are free."""
    query = "SELECT (page_count - freelist_count) * page_size, freelist_count * page_size"
    return rows.execute(f"{query} FROM pragma_page_count, pragma_freelist_count, pragma_page_size").fetchone()
