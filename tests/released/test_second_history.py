"""A history and a reference of version 2, as commit ba2219e wrote them.

Vehicle A was enrolled. Its second pass showed a missing bolt (acknowledged), two loose ones (the one at place 3 was
accepted), and a cube (dismissed). A webhook had taken nothing yet, and a pass of a single specimen was under way.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from fleet.conftest import own_seeds, receiver  # noqa: F401
from fleet.site import Site
from fleet.yard import counts_of, cover, entry, turned
from stream.conftest import rig, unconfigured_logs  # noqa: F401
from stream.rig import until

from boltsight.history import FILE, History

HERE = Path(__file__).parent
TABLES = ("summaries", "visits", "vehicles", "seats", "snapshots", "baselines", "alarms", "actions", "events", "passes")


@pytest.fixture
def folder(tmp_path):
    shutil.copyfile(HERE / "history-2.sqlite", tmp_path / FILE)
    return tmp_path


def test_every_row_is_still_there_and_the_open_pass_goes_on(folder):
    with closing(sqlite3.connect(folder / FILE)) as rows:
        assert rows.execute("PRAGMA user_version").fetchone() == (2,)
        before = {table: rows.execute(f"SELECT * FROM {table}").fetchall() for table in TABLES}
    with closing(History(folder, "yard")) as history:
        for table, stored in before.items():
            now = [row[: len(stored[0])] for row in history.rows.execute(f"SELECT * FROM {table}")]
            assert len(now) == len(stored) and (table == "events" or now == stored), table
        progress = history.progress()
    (still_open,) = (each for each in progress.passes if not each.ended)
    assert [each.finding.verdict for each in progress.findings[still_open.key, 0]].count("missing") == 1


def test_its_baselines_alarms_and_waiting_events_go_on_in_a_daemon(rig, receiver, folder):  # noqa: F811
    settings = {"inspection": {"parts": {"cover": str(HERE / "cover-2.yaml")}}, "history": {"path": str(folder)}}
    site = Site(rig(task="inspect", device="cpu", webhook={"url": receiver.url}, **settings))
    alarms = site.ask("alarms")
    assert [(each["cause"], each["state"]) for each in alarms] == [("missing", "acknowledged"), ("loose", "open")]
    until(lambda: len(receiver.tries) == 7)
    assert {each["uid"] for each in alarms} <= {json.loads(each.raw)["alarm"]["uid"] for each in receiver.tries}

    site.act("accept", alarm=alarms[1]["uid"])
    mended = turned(-14) | turned(20, 3) | {5: None}
    first, second = (site.roll(cover(1, mended, stone=14), part="cover") for _ in range(2))
    assert (entry(first, 1)["cause"], counts_of(second)) == ("no_baseline", {"ok": 5, "missing": 1})
    assert (site.causes, [each["pass"] for each in site.ask("history", "--vehicle", "A")]) == (
        ["missing"],
        [1, 2, "p1", "p2"],
    )
    assert "NOT SOUND" in site.run("history")[1][1]
