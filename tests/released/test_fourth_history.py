"""A history and a reference of version 4, as release 0.4.0 wrote them.

The reference is of three passes. Vehicle A was enrolled. Its second pass showed a missing bolt (acknowledged), a loose
one, and a cube (dismissed). It was then renamed to "car 1". A pass of a single specimen was under way.
"""

import shutil
from contextlib import closing
from pathlib import Path

from fleet.conftest import own_seeds, pipeline  # noqa: F401
from fleet.yard import Yard, counts_of, cover, turned

from boltsight.history import FILE
from boltsight.inspection import load_reference
from boltsight.station import Engine

HERE = Path(__file__).parent


def test_its_baselines_names_dismissals_and_open_pass_go_on(pipeline, tmp_path):  # noqa: F811
    reference = load_reference(HERE / "cover-4.yaml", pipeline)
    assert len(reference.made_from) == 1 + len(reference.later_passes) == 3
    assert all(bolt.head.usual_turn_deg for bolt in reference.bolts)
    shutil.copyfile(HERE / "history-4.sqlite", tmp_path / FILE)
    with closing(Yard(Engine(pipeline, {"cover": reference}), tmp_path)) as yard:

        def last_summary(points, name, **header):
            return yard.send(points, pass_end=True, **{"pass": name}, **header)[-1]

        progress = yard.history.progress()
        (still_open,) = (each for each in progress.passes if not each.ended)
        assert [each.finding.verdict for each in progress.findings[still_open.key, 0]].count("missing") == 1
        before = [(each.id, each.cause, each.state) for each in yard.alarms(vehicle="car 1")]
        assert [each[1:] for each in before] == [("missing", "acknowledged"), ("loose", "open")]
        summary = last_summary(cover(1, turned(20) | {5: None}, stone=14), "a", vehicle="A")
        assert (summary["vehicle"], counts_of(summary)) == ("car 1", {"ok": 4, "loose": 1, "missing": 1})
        assert [(each.id, each.cause, each.state) for each in yard.alarms(vehicle="car 1")] == before
        assert "changes" not in counts_of(last_summary(cover(2, stone=14), "b", vehicle="B"))
