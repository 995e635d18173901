"""A SQLite file that says what it is, and of which version."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from boltsight.errors import InputError


def open_database(
    path: Path, purpose: str, application: bytes, version: int, tables: Sequence[str]
) -> sqlite3.Connection:
    """An empty file gets the tables. `application` is four letters that no other kind of file has."""
    with usable_for(path, purpose):
        rows, mark = sqlite3.connect(path, isolation_level=None), int.from_bytes(application)
        with rows:
            rows.execute("BEGIN IMMEDIATE")
            if not rows.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in (f"PRAGMA application_id = {mark}", f"PRAGMA user_version = {version}", *tables):
                    rows.execute(statement)
        found, stored = rows.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    if found != mark:
        raise InputError(f"{path}: it is not a file that {purpose} wrote")
    if stored > version:
        raise InputError(f"{path}: its version is {stored}, and this release reads {version}")
    return rows


@contextmanager
def usable_for(path: Path, purpose: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite quotes a damaged schema in its message
        raise InputError(f"{path}: it cannot be used for {purpose}: {error}") from error
