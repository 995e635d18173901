"""The history's file, and its tables in each version."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from boltsight.database import open_database, usable_for
from boltsight.errors import InputError, printable

FILE = "history.sqlite"
PURPOSE = "the history"

Rows = sqlite3.Connection

_PASSES = (
    "CREATE TABLE passes (key TEXT PRIMARY KEY, station TEXT, carried_on_until_ns INTEGER, state TEXT)",
    "CREATE TABLE findings (pass TEXT, part INTEGER, id TEXT, finding TEXT, UNIQUE (pass, part, id))",
    "CREATE TABLE senders (station TEXT, key TEXT, state TEXT, PRIMARY KEY (station, key))",
    "CREATE TABLE summaries (station TEXT, pass TEXT, part INTEGER, revision INTEGER, end_ns INTEGER, sound INTEGER,"
    " summary TEXT, UNIQUE (pass, part, revision))",
    "CREATE TABLE unsent (station TEXT, pass TEXT, part INTEGER, revision INTEGER, UNIQUE (pass, part, revision))",
)
_FLEET = (
    "CREATE INDEX summaries_by_time ON summaries (end_ns)",
    # `edition` counts the changes to its baselines. Passes that began before `since_ns` no longer count.
    "CREATE TABLE vehicles (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, part TEXT, units TEXT,"
    " edition INTEGER DEFAULT 0, since_ns INTEGER DEFAULT 0, UNIQUE (name, part))",
    # A type's fasteners, in mm in its frame. They are known by where they are, so a new name keeps their past.
    "CREATE TABLE seats (id INTEGER PRIMARY KEY, part TEXT, name TEXT, x REAL, y REAL, z REAL, radius REAL)",
    "CREATE INDEX seats_by_part ON seats (part)",
    "CREATE TABLE snapshots (id INTEGER PRIMARY KEY AUTOINCREMENT, pass TEXT, part INTEGER, bolt TEXT, shows TEXT,"
    " stored_ns INTEGER, spacing REAL, count INTEGER, head TEXT, points BLOB)",
    "CREATE INDEX snapshots_by_pass ON snapshots (pass, part, stored_ns, bolt, shows, count)",
    # `awaited`: its next measured state becomes its baseline. `replaces` is the checksum of the reference's head.
    "CREATE TABLE baselines (vehicle INTEGER, seat INTEGER, snapshot INTEGER, enrolled_ns INTEGER, replaces INTEGER,"
    " awaited INTEGER DEFAULT 0, since_ns INTEGER, accepted INTEGER DEFAULT 0, PRIMARY KEY (vehicle, seat))"
    " WITHOUT ROWID",
    # A summary's last revision, in the form that trends and maps need.
    "CREATE TABLE visits (id INTEGER PRIMARY KEY AUTOINCREMENT, vehicle INTEGER, pass TEXT, part INTEGER, label TEXT,"
    " start_ns INTEGER, end_ns INTEGER, brief TEXT, others TEXT, readings BLOB, UNIQUE (pass, part))",
    "CREATE INDEX visits_by_vehicle ON visits (vehicle, start_ns)",
    "CREATE INDEX visits_by_time ON visits (end_ns)",
    # `tolerated`: a change that was dismissed, and has been there in each pass since.
    "CREATE TABLE alarms (id INTEGER PRIMARY KEY AUTOINCREMENT, vehicle INTEGER, seat INTEGER, cause TEXT, state TEXT,"
    " reason TEXT, center TEXT, extent TEXT, stretch TEXT, first_pass TEXT, first_ns INTEGER, last_pass TEXT,"
    " last_ns INTEGER, before INTEGER, after INTEGER, action TEXT, by TEXT, note TEXT, acted_ns INTEGER,"
    " tolerated INTEGER DEFAULT 0)",
    "CREATE INDEX alarms_by_vehicle ON alarms (vehicle, state)",
    "CREATE TABLE actions (alarm INTEGER, action TEXT, by TEXT, note TEXT, time_ns INTEGER)",
    "CREATE INDEX actions_by_alarm ON actions (alarm)",
    "CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, time_ns INTEGER, body TEXT)",
    "CREATE TABLE receivers (name TEXT PRIMARY KEY, number INTEGER, heard_ns INTEGER)",
    "CREATE TABLE edits (part TEXT, by TEXT, time_ns INTEGER, edit TEXT)",
)
# Passes and actions are ordered by ticks of one counter. Those of version 2 keep their times as their ticks.
_TICKS = (
    "ALTER TABLE vehicles RENAME since_ns TO since_tick",
    "ALTER TABLE baselines RENAME since_ns TO since_tick",
    "ALTER TABLE passes ADD tick INTEGER",
    "UPDATE passes SET tick = json_extract(state, '$.start_ns') WHERE json_valid(state)",
    "ALTER TABLE visits ADD tick INTEGER",
    "UPDATE visits SET tick = start_ns",
    "CREATE INDEX visits_in_order ON visits (vehicle, tick)",
    "DROP INDEX visits_by_time",
    "ALTER TABLE alarms ADD last_tick INTEGER",
    "ALTER TABLE alarms ADD acted_tick INTEGER",
    "UPDATE alarms SET last_tick = last_ns, acted_tick = acted_ns",
    "ALTER TABLE receivers ADD heard_tick INTEGER DEFAULT 0",
    # `running_s` is how long daemons have run on it, and `hours` has the tick at which each such hour began.
    "CREATE TABLE clock (tick INTEGER, running_s REAL)",
    "INSERT INTO clock SELECT max(tick), 0 FROM (SELECT 0 AS tick UNION SELECT since_tick FROM vehicles"
    " UNION SELECT since_tick FROM baselines UNION SELECT tick FROM passes UNION SELECT tick FROM visits"
    " UNION SELECT last_tick FROM alarms UNION SELECT acted_tick FROM alarms)",
    "CREATE TABLE hours (hour INTEGER PRIMARY KEY, tick INTEGER)",
)
_UNDOING = (
    "ALTER TABLE alarms ADD uid TEXT",
    "UPDATE alarms SET uid = lower(hex(randomblob(16)))",
    "CREATE UNIQUE INDEX alarms_by_uid ON alarms (uid)",
    "UPDATE events SET body = json_set(body, '$.alarm.uid',"
    " (SELECT uid FROM alarms WHERE id = json_extract(body, '$.alarm.id'))) WHERE json_valid(body)",
    # `finding` is how its fastener last read, and `cells` a change's surface. `repair` is `awaited` or `measured`.
    "ALTER TABLE alarms ADD finding TEXT",
    "ALTER TABLE alarms ADD cells TEXT DEFAULT ''",
    "ALTER TABLE alarms ADD repair TEXT",
    "UPDATE alarms SET finding = (SELECT value FROM visits JOIN summaries USING (pass, part),"
    " json_each(CASE WHEN json_valid(summary) THEN summary END, '$.inspection')"
    " WHERE (visits.vehicle, start_ns) = (alarms.vehicle, last_ns) AND json_extract(value, '$.center') = json(center)"
    " ORDER BY revision DESC) WHERE seat IS NOT NULL AND state != 'closed' AND json_valid(center)",
    # The alarm whose repair its next measured state has to show.
    "ALTER TABLE baselines ADD repaired INTEGER",
    # Baselines as they were before the action of that tick.
    "CREATE TABLE former_baselines (tick INTEGER, vehicle INTEGER, seat INTEGER, snapshot INTEGER,"
    " enrolled_ns INTEGER, replaces INTEGER, awaited INTEGER, accepted INTEGER, repaired INTEGER,"
    " PRIMARY KEY (tick, seat)) WITHOUT ROWID",
    "CREATE TABLE rebaselines (tick INTEGER PRIMARY KEY, vehicle INTEGER, action TEXT, by TEXT, note TEXT,"
    " time_ns INTEGER, former_since_tick INTEGER)",
    # Events that a receiver refused. Those marked `again` are to be sent once more.
    "CREATE TABLE parked (receiver TEXT, number INTEGER, error TEXT, again INTEGER, PRIMARY KEY (receiver, number))",
)
_TEACHING = (
    # A closed alarm's change is normal on its vehicle, or with `is_for_type` on all of its part.
    "ALTER TABLE alarms RENAME tolerated TO is_normal",
    "UPDATE alarms SET is_normal = 0 WHERE cause = 'doubted'",
    "ALTER TABLE alarms ADD is_for_type INTEGER DEFAULT 0",
    "CREATE INDEX normal_alarms ON alarms (vehicle) WHERE is_normal",
    # In mm in the part's frame: where its `cells` are counted from. Without it, that is the reference's origin.
    "ALTER TABLE alarms ADD origin TEXT",
)
_MEANING = (
    # `version` counts the changes that a person has to know of before acting. `former` is what an undo gives back.
    "ALTER TABLE alarms ADD version INTEGER DEFAULT 0",
    "ALTER TABLE alarms ADD former TEXT",
    # The starts of the first pass that no longer showed it, and of the one that measured its repair.
    "ALTER TABLE alarms ADD ok_since_ns INTEGER",
    "ALTER TABLE alarms ADD measured_ns INTEGER",
    # The alarm's cause at that time.
    "ALTER TABLE actions ADD cause TEXT",
    # Whether the reference still lists it, and the limits of its own that it last had there.
    "ALTER TABLE seats ADD is_listed INTEGER DEFAULT 1",
    "ALTER TABLE seats ADD own_limits TEXT DEFAULT '{}'",
    # `sha256` is that of the file as it was saved.
    "ALTER TABLE edits ADD tick INTEGER",
    "ALTER TABLE edits ADD sha256 TEXT",
    "CREATE INDEX former_baselines_by_seat ON former_baselines (vehicle, seat)",
)
_NAMING = (
    # A name that `is_made_up` gives way to a tag. One that was `merged_into` another keeps its name and its baselines.
    "ALTER TABLE vehicles ADD is_made_up INTEGER DEFAULT 0",
    "ALTER TABLE vehicles ADD is_retired INTEGER DEFAULT 0",
    "ALTER TABLE vehicles ADD merged_into INTEGER",
    "CREATE TABLE signatures (vehicle INTEGER PRIMARY KEY, corners BLOB)",
    "CREATE TABLE aliases (alias TEXT, vehicle INTEGER, PRIMARY KEY (alias, vehicle)) WITHOUT ROWID",
    "CREATE TABLE namings (tick INTEGER PRIMARY KEY, vehicle INTEGER, action TEXT, by TEXT, note TEXT,"
    " time_ns INTEGER, former TEXT, stands INTEGER)",
    "CREATE INDEX namings_by_vehicle ON namings (vehicle)",
)


def connect(folder: Path, *, create: bool = False, patience_s: float = 30.0) -> Rows:
    """An older file is brought up to date. `patience_s` is how long another writer is waited for."""
    path = folder / FILE
    if create:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise unusable_folder(folder, error) from None
    elif not path.is_file():
        raise InputError(f"{path}: there is no history; pass the daemon's --config, or set history.path")
    rows = open_database(path, PURPOSE, b"bhis", (_PASSES, _FLEET, _TICKS + _UNDOING, _TEACHING + _MEANING + _NAMING))
    with usable_for(path, PURPOSE):
        rows.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA busy_timeout = {round(1000 * patience_s)};"
            f" PRAGMA journal_size_limit = {64 << 20}"
        )
    return rows


@contextmanager
def opened(folder: Path, *, create: bool = False) -> Iterator[Rows]:
    with closing(connect(folder, create=create)) as rows, usable_for(folder / FILE, PURPOSE):
        yield rows


def unusable_folder(folder: Path, error: OSError) -> InputError:
    return InputError(f"{folder}: the history cannot be kept there ({error.strerror}); set history.path")


def as_text(name: str | None) -> str:
    """A name as it is stored. SQLite takes no lone surrogate, and ends its text at a zero."""
    return printable(name or "")
