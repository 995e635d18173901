"""Retention, backups, older files, and the commands."""

import functools
import json
import resource
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from fleet.yard import Yard, counts_of, cover, same_cover, turned
from stream.rig import COMMAND

from boltsight.cli.main import main
from boltsight.config import HistorySettings
from boltsight.database import writing
from boltsight.history import FILE, History, alarms, fleet, opened, outbox
from boltsight.history.retention import KEPT_VISITS, prune

YEAR_NS = 366 * 24 * 3600 * 10**9


def count(rows, table):
    return rows.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.fixture
def run(tmp_path, type_file, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {
        "units": "mm",
        "device": "cpu",
        "history": {"path": "history"},
        "inspection": {"reference": str(type_file)},
    }
    Path("site.yaml").write_text(json.dumps(config))

    def command(*words):
        status, said = main([*map(str, words), "--config", "site.yaml"]), capsys.readouterr()
        lines = said.out.splitlines()
        return status, list(map(json.loads, lines)) if "--json" in words else lines, said.err

    return command


@pytest.mark.parametrize(("settings", "later_ns"), [({}, YEAR_NS), ({"max_gb": 1e-6}, 10**13)], ids=["age", "size"])
def test_retention_lets_old_passes_go_and_keeps_baselines_and_open_alarms(yard, settings, later_ns):
    yard.roll("A", same_cover(1))
    yard.roll("A", cover(1, turned(20) | turned(20, 3)))
    yard.act("dismiss")
    outbox.advance(yard.rows, "a receiver that is down", 1)
    for _ in range(KEPT_VISITS + 1):
        yard.roll("A", same_cover(1))
    assert not prune(yard.rows, HistorySettings())
    assert count(yard.rows, "summaries") == KEPT_VISITS + 3
    yard.rows.executescript(
        f"DELETE FROM unsent; DELETE FROM passes; UPDATE receivers SET heard_ns = heard_ns + {later_ns}"
    )
    prune(yard.rows, HistorySettings(), 3600, time.time_ns() + YEAR_NS)
    assert (count(yard.rows, "summaries"), len(yard.alarms(closed=True))) == (KEPT_VISITS + 3, 1)
    prune(yard.rows, HistorySettings(**settings), later_ns / 1e9, time.time_ns() + later_ns)
    assert [count(yard.rows, table) for table in ("summaries", "visits")] == [KEPT_VISITS] * 2
    assert (yard.causes, len(yard.alarms(closed=True))) == (["loose"], later_ns < YEAR_NS)
    assert list(alarms.snapshots_of(yard.rows, yard.alarms()[0].id)) == ["before", "after"]
    assert (count(yard.rows, "snapshots"), len(outbox.events_after(yard.rows, 1, 9))) == (7 + (later_ns < YEAR_NS), 2)
    yard.start()
    assert yard.roll("A", cover(1))["sound"]


@pytest.mark.parametrize("auto_vacuum", ["INCREMENTAL", "NONE"], ids=["a new file", "one of an earlier release"])
def test_the_size_limit_gives_the_room_back_to_the_disk(yard, auto_vacuum):
    filler = "INSERT INTO summaries VALUES ('', ?, 0, 1, 0, 1, hex(randomblob(50000)))"
    if auto_vacuum == "NONE":
        yard.rows.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    with writing(yard.rows):
        yard.rows.executemany(filler, [(number,) for number in range(120)])
    while prune(yard.rows, HistorySettings(max_gb=0.002)):
        pass
    assert 1.5e6 < sum(path.stat().st_size for path in yard.folder.glob("history.sqlite*")) < 2.2e6


def test_a_backup_that_fails_leaves_nothing_behind(yard, run, tmp_path):
    yard.roll("A", cover(1))
    words = ["backup", tmp_path / "copy", "--config", "site.yaml"]
    limited = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    done = subprocess.run([*COMMAND, *words], preexec_fn=limited, capture_output=True, text=True)
    assert (done.returncode, "the backup failed" in done.stderr, list(tmp_path.glob("*copy*"))) == (2, True, [])


def test_an_sqlite_that_is_too_old_is_named(yard, run, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    for words in (["alarms"], ["serve", "--check"]):
        status, _, said = run(*words)
        assert (status, "needs SQLite 3.30" in said) == (2, True)


def test_a_backup_made_while_a_daemon_writes_is_a_whole_history(yard, run, engine, tmp_path):
    yard.roll("A", cover(1, {0: None}))
    (tmp_path / "restored").mkdir()
    yard.rows.execute("BEGIN IMMEDIATE")
    yard.rows.execute("DELETE FROM alarms")
    copy = tmp_path / "restored" / FILE
    assert run("backup", copy)[0] == 0
    yard.rows.execute("ROLLBACK")
    assert "never overwritten" in run("backup", copy)[2]
    with closing(Yard(engine, copy.parent)) as restored:
        assert restored.causes == ["missing"]
        (summary,) = restored.send(cover(1), vehicle="A", pass_end=True, **{"pass": "later"})
        assert counts_of(summary) == {"ok": 5, "unseen": 1}


def test_a_history_of_version_1_keeps_its_summaries_and_its_open_pass(tmp_path):
    shutil.copyfile(Path(__file__).with_name("version-1.sqlite"), tmp_path / FILE)
    with closing(sqlite3.connect(tmp_path / FILE)) as rows:
        assert rows.execute("PRAGMA user_version").fetchone() == (1,)
        before = [json.loads(summary) for (summary,) in rows.execute("SELECT summary FROM summaries")]
    with closing(History(tmp_path, "depot")) as history:
        assert list(fleet.summaries(history.rows)) == before == [body for _, body in history.unsent()]
        (still_open,) = (each for each in history.progress().passes if not each.ended)
        assert [each.finding.verdict for each in history.progress().findings[still_open.key, 0]].count("loose") == 1
    assert [(each["pass"], each["counts"]["loose"]) for each in before] == [("ended", 1)]


def test_the_commands_list_and_close_alarms(yard, run):
    yard.roll("A", cover(1, {0: None}))
    yard.roll("\x1b[2J", cover(2, {0: None, 1: None}))
    assert [each["vehicle"] for each in run("history", "--json")[1]] == ["A", "\x1b[2J"]
    assert "pass 1, vehicle A, part cover: NOT SOUND" in "".join(run("history", "--vehicle", "A")[1])
    assert ["\x1b" in line for line in run("alarms")[1]] == [False] * 3
    assert run("acknowledge", 1, "--by", "Kim", "--json")[1][0]["state"] == "acknowledged"
    assert "closed, accepted by Kim" in run("accept", 1, "--by", "Kim", "--note", "new bolt")[1][0]
    assert run("dismiss", 2, "--by", "Kim")[0] == run("rebaseline", "\x1b[2J", "--by", "Kim")[0] == 0
    assert (run("alarms")[1], len(run("alarms", "--closed", "--json")[1])) == (["No alarm is open."], 3)
    for words, cause in [
        (("accept", 10**30, "--by", "Kim"), "there is no alarm"),
        (("accept", 1, "--by", " "), "takes a name"),
        (("alarms", "--vehicle", "a"), "no vehicle 'a'"),
    ]:
        status, _, said = run(*words)
        assert (status, cause in said) == (2, True)


def test_without_a_history_nothing_reads_as_no_alarms(run):
    status, lines, said = run("alarms")
    assert (status, lines, "there is no history" in said) == (2, [], True)


def test_inspect_reads_baselines_and_writes_only_when_asked(run, type_file, tmp_path):
    for name, points in (("first", cover(1)), ("later", cover(1, turned(20)))):
        np.save(f"{name}.npy", points)

    def verdicts(scan, *flags):
        return sorted(each["verdict"] for each in run("inspect", scan, "--json", *flags)[1][-1]["inspection"])

    assert (verdicts("first.npy", "--vehicle", "A"), (tmp_path / "history").exists()) == (["unseen"] * 6, False)
    for _ in range(2):
        assert verdicts("first.npy", "--vehicle", "A", "--history") == ["unseen"] * 6
    assert verdicts("later.npy", "--vehicle", "A") == ["loose", *["ok"] * 5]
    with opened(tmp_path / "history") as rows:
        assert [count(rows, table) for table in ("summaries", "alarms", "unsent", "passes")] == [1, 0, 0, 0]
    verdicts("later.npy", "--vehicle", "A", "--history")
    assert [each["cause"] for each in run("alarms", "--json")[1]] == ["loose"]
