"""The history's own order and age. The wall clock may be set to anything, so it only labels."""

from boltsight.history.schema import Rows

HOUR_S = 3600

_HOURS_BEFORE = f"FROM hours, clock WHERE (hour + 1) * {HOUR_S} <= running_s - ?"


def next_tick(rows: Rows) -> int:
    """For the start of a pass, or for an action. Call it within a transaction."""
    rows.execute("UPDATE clock SET tick = tick + 1")
    return int(rows.execute("SELECT tick FROM clock").fetchone()[0])


def add_running_time(rows: Rows, seconds: float) -> None:
    rows.execute("INSERT OR IGNORE INTO hours SELECT CAST(running_s / ? AS INTEGER), tick FROM clock", (HOUR_S,))
    rows.execute("UPDATE clock SET running_s = running_s + ?", (seconds,))


def tick_before(rows: Rows, seconds: float) -> int:
    """The last tick since which daemons have run for so long, or -1."""
    return int(rows.execute(f"SELECT coalesce(max(hours.tick), -1) {_HOURS_BEFORE}", (seconds,)).fetchone()[0])


def forget_before(rows: Rows, seconds: float) -> None:
    """The hours that `tick_before` no longer needs for so long a time."""
    rows.execute(f"DELETE FROM hours WHERE hour < (SELECT max(hour) {_HOURS_BEFORE})", (seconds,))
