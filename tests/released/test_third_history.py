"""A history and a reference of version 3, as commit 82cc730 wrote them.

The reference is of three passes. The third had a block at x = -30, and a zone at x = 80 is ignored.
Vehicle A was enrolled. Its second pass showed a missing bolt (acknowledged), a loose one (accepted), and a cube
(dismissed). Vehicle B had such a cube dismissed, and was then rebaselined. A pass of a single specimen was under way.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from fleet.conftest import own_seeds, pipeline  # noqa: F401
from fleet.yard import Yard, counts_of, cover, turned
from inspection.plates import inspected
from inspection.test_changes import with_block

from boltsight.history import FILE, History
from boltsight.inspection import load_reference
from boltsight.station import Engine

HERE = Path(__file__).parent


@pytest.fixture
def folder(tmp_path):
    shutil.copyfile(HERE / "history-3.sqlite", tmp_path / FILE)
    return tmp_path


@pytest.fixture(scope="module")
def reference(pipeline):  # noqa: F811
    return load_reference(HERE / "cover-3.yaml", pipeline)


def test_the_reference_has_its_passes_and_its_zones(pipeline, reference):  # noqa: F811
    assert [sum(map(len, each.pieces())) for each in (reference.surface, *reference.later_passes)] == [5050, 2608, 2610]
    assert [zone.name for zone in reference.zones] == ["sand pipe", None]
    points = cover(9)
    for place in ((-30, 0), (28, 0), (80, 0)):
        points = with_block(points, place, (7, 7), 16)
    found = inspected(pipeline, reference, points)
    assert [each.verdict for each in found.findings] == ["ok"] * 6
    assert [each.center[0] for each in found.changes] == [pytest.approx(28, abs=3)]


def test_every_row_is_still_there_and_the_open_pass_goes_on(folder):
    with closing(sqlite3.connect(folder / FILE)) as rows:
        assert rows.execute("PRAGMA user_version").fetchone() == (3,)
        tables = rows.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        before = {table: rows.execute(f"SELECT * FROM {table}").fetchall() for (table,) in tables}
    with closing(History(folder, "yard")) as history:
        for table, stored in before.items():
            now = history.rows.execute(f"SELECT * FROM {table}")
            assert [row[: len(then)] for row, then in zip(now, stored, strict=True)] == stored, table
        progress = history.progress()
    (still_open,) = (each for each in progress.passes if not each.ended)
    assert [each.finding.verdict for each in progress.findings[still_open.key, 0]].count("missing") == 1


def test_a_dismissal_still_holds_for_its_own_vehicle_and_for_no_other(pipeline, reference, folder):  # noqa: F811
    with closing(Yard(Engine(pipeline, {"cover": reference}), folder)) as yard:

        def roll(vehicle, points, name):
            return counts_of(yard.send(points, vehicle=vehicle, pass_end=True, **{"pass": name})[-1])

        mended = turned(-14) | {5: None}
        assert roll("A", cover(1, mended, stone=14), "a") == {"ok": 4, "unseen": 1, "missing": 1}
        assert roll("A", cover(1, mended, stone=14), "b") == {"ok": 5, "missing": 1}
        assert roll("B", cover(2, stone=14), "c")["changes"] == roll("C", cover(3, stone=14), "d")["changes"] == 1
        yard.act("reopen", 3)
        assert roll("A", cover(1, mended, stone=14), "e")["changes"] == 1
