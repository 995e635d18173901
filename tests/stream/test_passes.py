"""Inspection in the daemon: references, verdicts, summaries and reloads."""

import json
import sqlite3
import time
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from stream.rig import AFTER, BEFORE, COMMAND, until

WORN = {"ok": 5, "loose": 1, "missing": 1}
NOTHING = np.empty((0, 3), np.float32)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    from boltsight import Frame, Pipeline
    from boltsight.inspection import make_reference
    from boltsight.reference import save_reference

    path = tmp_path_factory.mktemp("reference") / "cover.yaml"
    save_reference(make_reference(Pipeline("bolts"), [Frame(BEFORE, "mm")]), path)
    return str(path)


def verdicts(message):
    return Counter(finding["verdict"] for finding in message["inspection"])


def test_the_header_chooses_the_reference_and_an_unknown_part_gets_no_verdicts(rig, reference):
    daemon = rig(task="bolts", inspection={"parts": {"17": reference}}).start()
    assert verdicts(daemon.ask(0, AFTER, part=17)) == WORN
    unknown, unnamed = daemon.ask(1, AFTER, part="wheel"), daemon.ask(2, AFTER)
    assert (unknown["status"], "'wheel'" in unknown["error"], "inspection" in unknown) == ("error", True, False)
    assert (len(unnamed["bolts"]), "inspection" in unnamed, unnamed["status"]) == (6, False, "error")
    other_part = daemon.ask(3, AFTER * np.float32(1.4), part=17)
    assert (other_part["status"], "inspection" in other_part) == ("error", False)


def test_a_pass_ends_by_flag_time_out_or_shutdown_with_one_summary(rig, reference):
    daemon = rig(task="bolts", inspection={"reference": reference}).start()
    left, right = AFTER[AFTER[:, 0] < 50], AFTER[AFTER[:, 0] > -30]
    daemon.send(0, left, **{"pass": "a"})
    daemon.send(3, right, **{"pass": "a"})
    daemon.send(4, NOTHING, **{"pass": "a", "pass_end": True})
    whole = daemon.next("pass")
    assert (whole["pass"], whole["ended"], verdicts(whole)) == ("a", "flag", WORN)
    assert (whole["counts"]["frames"], whole["counts"]["frames_lost"]) == (2, 2)

    daemon.send(5, left, **{"pass": "b"})
    daemon.configure(inspection={"reference": reference, "pass_timeout_s": 1})
    daemon.daemon.reload()
    half = daemon.next("pass")
    assert (half["pass"], half["ended"], half["counts"]["expected"]) == ("b", "timeout", 7)
    assert half["counts"]["unseen"] >= 1

    daemon.send(6, left, dtype="object", **{"pass": "c"})
    until(lambda: daemon.status()["error"])
    assert daemon.stop() == 0
    lost = daemon.next("pass")
    assert (lost["pass"], verdicts(lost), lost["counts"]["frames_lost"]) == ("c", {"unseen": 7}, 1)


def test_an_ended_pass_keeps_no_stored_points_alive(rig, reference):
    daemon = rig(task="inspect", inspection={"reference": reference}).start()
    daemon.send(0, AFTER, **{"pass": "a", "pass_end": True})
    assert verdicts(daemon.next("pass")) == WORN
    (fusion,) = daemon.daemon._station._passes._ended["a"].accumulator._fusions
    assert {len(look.head.patch) + len(look.patch) for look in fusion.seen.looks} == {0}


def test_a_reload_takes_a_new_reference_and_a_failed_one_keeps_the_old(rig, reference, tmp_path):
    daemon = rig(task="bolts", units="mm", inspection={"reference": reference}).start()
    (tmp_path / "broken.onnx").write_text("not a model")
    daemon.configure(bolts={"model": str(tmp_path / "broken.onnx")})
    daemon.daemon.reload()
    until(lambda: daemon.status()["reload_failures"])
    assert verdicts(daemon.ask(0, AFTER)) == WORN

    np.save(tmp_path / "repaired.npy", AFTER)
    daemon.configure(bolts={}, inspection={"reference": str(tmp_path / "repaired.npy")})
    daemon.daemon.reload()
    until(lambda: daemon.status()["reloads"])
    assert verdicts(daemon.ask(1, AFTER)) == {"ok": 6}


@pytest.mark.parametrize("cut", [{}, {"parts": {"cover": None}}], ids=["emptied", "cut short"])
def test_a_reload_that_would_drop_an_inspection_is_refused(rig, reference, caplog, cut):
    daemon = rig(task="bolts", inspection={"parts": {"cover": reference, "lid": reference}}).start()
    daemon.configure(inspection={key: dict.fromkeys(parts, reference) for key, parts in cut.items()})
    daemon.daemon.reload()
    until(lambda: daemon.status()["reload_failures"])
    assert any("no longer has the part" in record.fields.get("error", "") for record in caplog.records)
    assert verdicts(daemon.ask(0, AFTER, part="lid")) == WORN


def test_status_log_and_metrics_count_passes_and_name_the_references(rig, reference):
    daemon = rig(task="bolts", inspection={"parts": {"cover": reference}}).start(command=COMMAND)
    for seq, points in enumerate((BEFORE, AFTER)):
        daemon.send(seq, points, **{"pass": seq, "part": "cover", "pass_end": True})
    summary = [daemon.next("pass") for _ in range(2)][1]
    status, metrics = daemon.status(), daemon.get("/metrics")[1]
    assert (status["passes"], status["open_passes"]) == ({"sound": 1, "unsound": 1}, 0)
    assert status["verdicts"] == {"ok": 12, "loose": 1, "missing": 1, "unseen": 0, "unexpected": 0, "unlocked": 0}
    assert status["references"] == [{"part": "cover", "bolts": 7, **summary["reference"]}]
    for line in (
        'boltsight_passes_total{outcome="unsound"} 1.0',
        'boltsight_outcomes_total{outcome="faults"} 1.0',
        'boltsight_coverage_sum{of="fasteners"} 2.0',
        'boltsight_verdicts_total{verdict="loose"} 1.0',
        'boltsight_stage_seconds_count{stage="inspection"} 2.0',
        'boltsight_reference_bolts{name="cover.yaml",part="cover"',
    ):
        assert line in metrics
    logged = list(map(json.loads, daemon.log_path.open()))
    assert [line["references"] for line in logged if line["event"] == "ready"] == [status["references"]]
    _, ended = (line for line in logged if line["event"] == "pass ended")
    assert (ended["level"], sorted(ended["bolts"].values())) == ("error", ["loose", "missing"])


def test_routine_results_push_no_alarm_out_of_the_queue(rig, reference, monkeypatch):
    monkeypatch.setattr("boltsight.stream.outlet._MAX_WAITING", 3)
    daemon = rig(task="bolts", inspection={"reference": reference}, output={"socket": "push"}).start(subscriber=False)
    daemon.send(0, AFTER, **{"pass": "a", "pass_end": True})
    daemon.send(1, AFTER, pass_end=True)
    for seq in range(2, 9):
        daemon.send(seq, NOTHING)
    until(lambda: daemon.status()["unsent"] == 6)
    daemon.subscribe()
    assert [verdicts(daemon.next("pass")) for _ in range(2)] == [WORN] * 2
    assert [result["seq"] for result in daemon.results_for(3)] == [6, 7, 8]


def test_kill_9_loses_neither_an_open_pass_nor_a_summary_that_nobody_took(rig, reference, tmp_path):
    settings = {
        "inspection": {"reference": reference},
        "history": {"path": str(tmp_path)},
        "output": {"socket": "push"},
    }
    daemon = rig(task="bolts", **settings).start(subscriber=False, command=COMMAND)
    daemon.send(0, AFTER, **{"pass": "ended", "pass_end": True})
    daemon.send(1, AFTER, **{"pass": "open"})
    until(lambda: daemon.status()["ok"] == 2)
    time.sleep(0.3)  # the status is a moment ahead of the disk
    daemon.process.kill()
    daemon.process.wait()
    daemon.scanner.close()
    daemon.start(command=COMMAND)
    daemon.send(2, BEFORE, **{"pass": "open", "pass_end": True})
    told = [daemon.next("pass") for _ in range(2)]
    assert [(each["pass"], each["revision"], verdicts(each)) for each in told] == [
        ("ended", 1, WORN),
        ("open", 1, WORN),
    ]
    assert (told[1]["counts"]["frames"], told[1]["interrupted"], daemon.stop()) == (2, False, 0)
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as rows:
        stored = [json.loads(summary) for (summary,) in rows.execute("SELECT summary FROM summaries")]
        assert rows.execute("SELECT count(*) FROM unsent").fetchone() == (0,)
    assert all(kept.items() <= sent.items() for kept, sent in zip(stored, told, strict=True))


def test_a_history_that_cannot_be_written_holds_no_summary_back_and_catches_up(rig, reference, tmp_path):
    daemon = rig(task="bolts", inspection={"reference": reference}, history={"path": str(tmp_path)}).start()
    with closing(sqlite3.connect(tmp_path / "history.sqlite", isolation_level=None)) as rows:
        rows.execute("BEGIN IMMEDIATE")
        daemon.send(0, AFTER, **{"pass": "a", "pass_end": True})
        assert verdicts(daemon.next("pass")) == WORN
        until(lambda: daemon.status()["disk"]["history"]["error"] == "database is locked")
        rows.execute("ROLLBACK")
        until(lambda: rows.execute("SELECT sound FROM summaries").fetchall() == [(0,), (0,)])
