"""Every other file here was written by release 0.1.0, from simulated scans: what it stored, and what it then said."""

import json
from pathlib import Path

import pytest

from boltsight.cli.main import main

HERE = Path(__file__).parent


def run(command, capsys, *flags):
    settings = "--config", str(HERE / "site.yaml"), "--device", "cpu", "--json"
    status = main([command, str(HERE / "run.mcap"), *settings, *flags])
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    return status, lines, json.loads((HERE / f"{command}.json").read_text())


def test_its_reference_recording_config_and_bolt_model_give_the_same_verdicts(capsys):
    status, (result, summary), then = run("inspect", capsys)
    assert (status, summary["pass"], summary["ended"], summary["interrupted"]) == (1, "A", "timeout", False)
    assert sorted(found["verdict"] for found in then["inspection"]) == ["loose", "missing", "ok", "ok"]
    for findings in (result["inspection"], summary["inspection"]):
        for ours, theirs in zip(findings, then["inspection"], strict=True):
            assert [ours[key] for key in ("id", "center", "verdict")] == [
                theirs[key] for key in ("id", "center", "verdict")
            ]
            # That release measured turns in another way, and each way has an error of about a degree.
            assert ours["turn_deg"] == pytest.approx(theirs["turn_deg"], abs=1.5)
            assert ours["lift_mm"] == pytest.approx(theirs["lift_mm"], abs=0.03)


def test_both_its_models_give_the_same_detections(capsys):
    for task, names in (("bolts", ("kind", "size")), ("objects", ("label",))):
        status, (result,), then = run("detect", capsys, "--task", task)
        assert (status, len(then["bolts"]), len(then["objects"]) > 0) == (0, 3, True)
        now, before = (sorted(each[task], key=lambda found: found["center"]) for each in (result, then))
        for ours, theirs in zip(now, before, strict=True):
            assert [ours[name] for name in names] == [theirs[name] for name in names]
            assert ours["center"] == pytest.approx(theirs["center"], abs=0.2)
