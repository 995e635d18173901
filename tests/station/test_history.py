import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from station.depot import LOOSE, SOUND, Depot

from boltsight.config import Config, load_config
from boltsight.errors import InputError
from boltsight.history import FILE, History
from boltsight.stream.daemon import Daemon


def count(folder, table):
    with closing(sqlite3.connect(folder / FILE)) as rows:
        return rows.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_a_daemon_takes_over_no_passes_but_its_own(engine, tmp_path):
    first = Depot(engine, tmp_path)
    first.send(LOOSE, 1, "A")
    twin, other = History(tmp_path, "depot"), History(tmp_path, "another")
    assert twin.progress().passes == other.progress().passes == []
    first.start()
    assert first.station.open_passes == 1


def test_working_state_is_let_go_and_summaries_stay(engine, tmp_path):
    depot = Depot(engine, tmp_path)
    depot.now_ns -= 10**15
    for seq in range(3):
        depot.send(SOUND, seq, seq, True)
    assert [count(tmp_path, table) for table in ("passes", "findings", "summaries")] == [0, 0, 3]


def test_any_text_in_a_header_is_stored(engine, tmp_path):
    depot, name = Depot(engine, tmp_path), "'; DROP TABLE passes; \udcff\0"
    depot.send(LOOSE, 2**64 - 2, name, topic=name, sensor=name, note=[name, 10**30])
    depot.start()
    depot.send(SOUND, 2**64 - 1, name, True, topic=name, sensor=name)
    (summary,) = depot.of(name)
    assert (summary["counts"]["loose"], summary["interrupted"], summary["header"]) == (
        1,
        False,
        {"note": [name, 10**30]},
    )


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version = 99", "its version is 99"),
        ("PRAGMA application_id = 1", "not a file that the history wrote"),
    ],
)
def test_a_newer_or_foreign_file_is_refused(tmp_path, statement, cause):
    History(tmp_path, "depot").close()
    with closing(sqlite3.connect(tmp_path / FILE)) as rows:
        rows.execute(statement)
    with pytest.raises(InputError, match=cause):
        History(tmp_path, "depot")


def test_the_default_folder_and_one_that_cannot_be_written(monkeypatch, tmp_path, cover):
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/a:/var/lib/b")
    assert Config().history.folder == Path("/var/lib/a")
    monkeypatch.delenv("STATE_DIRECTORY")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert Config().history.folder == tmp_path / "boltsight"
    (tmp_path / "boltsight").write_text("")
    Daemon(Config())
    with pytest.raises(InputError, match=r"set history\.path"):
        Daemon(load_config(None, {"inspection": {"reference": cover}}))
