"""Inspection in the daemon: references, verdicts, summaries and reloads."""

from collections import Counter

import numpy as np
import pytest
from stream.rig import AFTER, BEFORE, until

WORN = {"ok": 5, "loose": 1, "missing": 1}
NOTHING = np.empty((0, 3), np.float32)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    from boltsight import Frame, Pipeline
    from boltsight.inspection import make_reference

    path = tmp_path_factory.mktemp("reference") / "cover.yaml"
    make_reference(Pipeline("bolts"), [Frame(BEFORE, "mm")]).save(path)
    return str(path)


def verdicts(message):
    return Counter(finding["verdict"] for finding in message["inspection"])


def test_the_header_chooses_the_reference_and_an_unknown_part_gets_no_verdicts(rig, reference):
    daemon = rig(task="bolts", inspection={"parts": {"17": reference}}).start()
    assert verdicts(daemon.ask(0, AFTER, part=17)) == WORN
    unknown, unnamed = daemon.ask(1, AFTER, part="wheel"), daemon.ask(2, AFTER)
    assert (unknown["status"], "'wheel'" in unknown["error"], "inspection" in unknown) == ("error", True, False)
    assert (len(unnamed["bolts"]), "inspection" in unnamed, "inspection" in unnamed["skipped"]) == (6, False, True)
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
