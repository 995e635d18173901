"""A SQLite file that says what it is, and of which version."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path

from boltsight.errors import InputError

_OLDEST_SQLITE = (3, 30)


def open_database(path: Path, purpose: str, application: bytes, steps: Sequence[Sequence[str]]) -> sqlite3.Connection:
    """`steps` has the statements that lead to each version from the one before, and those that it lacks are run.

    `application` is four letters that no other kind of file has. The caller sees to it that threads take turns.
    """
    check_sqlite(purpose)
    with usable_for(path, purpose), ExitStack() as opened:
        rows = opened.enter_context(closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)))

        def version() -> int:
            query = "SELECT *, EXISTS (SELECT 1 FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            found, stored, is_in_use = rows.execute(query).fetchone()
            if is_in_use and found != int.from_bytes(application):
                raise InputError(f"{path}: it is not a file that {purpose} wrote")
            if stored > len(steps):
                raise InputError(f"{path}: its version is {stored}, and this release reads {len(steps)}")
            return int(stored * is_in_use)

        if version() < len(steps):
            # This lets a new file shrink again. One that has tables needs a VACUUM first.
            rows.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with writing(rows):
                marks = f"PRAGMA application_id = {int.from_bytes(application)}", f"PRAGMA user_version = {len(steps)}"
                for statement in chain(*steps[version() :], marks):
                    rows.execute(statement)
        opened.pop_all()
    return rows


def check_sqlite(purpose: str) -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        needed = ".".join(map(str, _OLDEST_SQLITE))
        raise InputError(f"{purpose} needs SQLite {needed} or newer, and this Python has {sqlite3.sqlite_version}")


@contextmanager
def writing(rows: sqlite3.Connection) -> Iterator[None]:
    """All of it is stored, or none."""
    with rows:
        rows.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def usable_for(path: Path, purpose: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite quotes a damaged schema in its message
        raise InputError(f"{path}: it cannot be used for {purpose}: {error}") from error
