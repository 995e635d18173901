"""replay, record, probe, listen and demo, with each other or a plain socket as the peer."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml
import zmq
from PIL import Image
from stream.rig import message, one_bolt, until

from boltsight.cli.main import main
from boltsight.config import load_config
from boltsight.formats.recording import Recorder, numbered_files, read_messages
from boltsight.stream.playlist import Cue, Pacer


def run(*words):
    return main(list(map(str, words)))


def recording(path, messages):
    with Recorder(path) as recorder:
        for place, parts in enumerate(messages):
            recorder.write(parts, place * 1000)
    return path


@pytest.mark.parametrize("socket", ["sub", "pull", "rep"])
def test_replay_into_record_loses_and_changes_nothing(rig, tmp_path, socket):
    sent = [message(seq, one_bolt()[:900]) for seq in range(200)] + [[b"junk"]]
    config = rig(input={"socket": socket}).path
    with ThreadPoolExecutor(1) as thread:
        replay = thread.submit(
            run, "replay", recording(tmp_path / "in.mcap", sent), "--config", config, "--timeout", 60
        )
        limits = ("--count", 201, "--seconds", 60, "--max-mb", 0.5)
        assert run("record", "-o", tmp_path / "out/run.mcap", "--config", config, *limits) == replay.result() == 0
    files = list(numbered_files(tmp_path / "out/run.mcap").values())
    assert len(files) > 2
    assert [stored.parts for file in files for stored in read_messages(file)] == sent


def test_replay_numbers_scans_goes_past_a_bad_file_and_listen_prints_the_results(rig, tmp_path, capsys):
    daemon = rig(task="bolts", output={"socket": "push"}).start(False, False)
    np.save(scan := tmp_path / "a.npy", one_bolt())
    (tmp_path / "b.ply").write_text("not a scan")
    assert run("replay", tmp_path, scan, "--to", daemon.config.input.endpoint, "--units", "mm", "--rate", 1000) == 2
    assert "b.ply" in capsys.readouterr().err
    assert run("listen", "--config", daemon.path, "--details", "--count", 2, "--seconds", 60) == 0
    assert capsys.readouterr().out.count("M16") == 2


def test_replay_loops_with_rising_numbers_until_its_receiver_is_gone(rig, tmp_path):
    np.save(tmp_path / "a.npy", one_bolt())
    peers = rig(input={"socket": "pull"})
    receiver = peers.peer(peers.config.input.model_copy(update={"bind": True}), zmq.PULL)
    with ThreadPoolExecutor(1) as thread:
        flags = ("--config", peers.path, "--loop", "--rate", 200, "--timeout", 2)
        replay = thread.submit(run, "replay", tmp_path / "a.npy", *flags)
        assert [json.loads(receiver.recv_multipart()[1])["seq"] for _ in range(5)] == [0, 1, 2, 3, 4]
        receiver.close()
        assert replay.result() == 2


@pytest.mark.parametrize(("rate", "expected"), [(None, [0, 0.25, 30.25, 31.25, 32.25]), (10, [0, 0.1, 0.2, 0.3, 0.4])])
def test_the_pace_is_the_recorded_one_or_the_rate(monkeypatch, rate, expected):
    now, sent = [100.0], []
    monkeypatch.setattr("boltsight.stream.playlist.time.monotonic", lambda: now[0])
    pacer = Pacer(rate, lambda seconds: now.__setitem__(0, now[0] + seconds))
    for name, time_s in (("a", 5), ("a", 5.25), ("a", 35.25), ("next day", 90_000), ("a", 5)):
        pacer.wait_for(Cue([], Path(name), int(time_s * 1e9)))
        sent.append(now[0] - 100)
        now[0] += 0.01  # sending takes time too
    assert sent == pytest.approx(expected)


@pytest.mark.parametrize(("sender", "socket"), [("pub", "sub"), ("push", "pull"), ("req", "rep")])
def test_probe_finds_the_socket_type_and_prints_a_config_that_loads(rig, tmp_path, capsys, sender, socket):
    endpoint, xyzi = rig().config.input.endpoint, np.column_stack([one_bolt(), np.ones(len(one_bolt()), "f4")])
    source = recording(tmp_path / "in.mcap", [[b"lidar", xyzi.tobytes()]] * 3)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run, "replay", source, "--to", endpoint, "--socket", sender, "--timeout", 60)
        assert run("probe", endpoint, "--seconds", 60) == 0
    (tmp_path / "suggested.yaml").write_text(printed := capsys.readouterr().out)
    config = load_config(tmp_path / "suggested.yaml")
    assert (config.input.socket, config.wire.layout) == (socket, "float32x4")
    assert f"points {len(xyzi)}" in printed and "do not state their units" in printed


def test_probe_says_why_it_has_no_config(rig, tmp_path, capsys):
    endpoint = rig().config.input.endpoint
    assert run("probe", endpoint, "--seconds", 0.2) == 2
    assert "no sender" in capsys.readouterr().err
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run, "replay", recording(tmp_path / "in.mcap", [[pickle.dumps(one_bolt())]]), "--to", endpoint)
        assert run("probe", endpoint, "--count", 1, "--seconds", 60) == 0
    printed = capsys.readouterr().out
    assert "pickled data is refused" in printed and "wire" not in yaml.safe_load(printed)


def test_listen_reports_the_results_that_it_missed(rig, capsys):
    peers = rig()
    publisher = peers.peer(peers.config.output.model_copy(update={"bind": False}), zmq.XPUB)

    def publish():
        until(publisher.recv)
        for name, number in (("a", 5), ("a", 9), ("restarted", 1)):
            publisher.send_multipart([b"detections", json.dumps({"run": name, "number": number}).encode()])

    with ThreadPoolExecutor(1) as thread:
        thread.submit(publish)
        assert run("listen", peers.config.output.endpoint, "--json", "--count", 3, "--seconds", 60) == 0
    printed = capsys.readouterr()
    assert (len(printed.out.splitlines()), printed.err) == (3, "boltsight: 3 results did not reach this listener\n")


def test_the_demo_shows_a_loose_bolt_a_lost_wire_and_a_stone(tmp_path, capsys):
    assert run("demo", "--picture", tmp_path / "demo.png", "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert [summary[key] for key in ("position", "part", "turned", "vehicle", "tags")] == [
        2,
        "coach",
        True,
        "car 101",
        [],
    ]
    counts = summary["counts"]
    assert [counts[name] for name in ("loose", "missing", "unexpected", "changes")] == [1, 0, 0, 1]
    assert counts["unlocked"] in (1, 2) and counts["ok"] >= 20
    assert np.asarray(Image.open(tmp_path / "demo.png")).std() > 10


def test_probe_describes_a_block_of_profiles_by_its_points(rig, tmp_path, capsys):
    endpoint, heights = rig().config.input.endpoint, np.arange(12, dtype=np.uint16).reshape(4, 3)
    header = {"dtype": "uint16", "shape": (4, 3), "content": "profiles", "scale": (2, 0.5, 0.1)}
    source = recording(tmp_path / "in.mcap", [[b"scan", json.dumps(header).encode(), heights.tobytes()]])
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run, "replay", source, "--to", endpoint)
        assert run("probe", endpoint, "--count", 1, "--seconds", 60) == 0
    assert "points 11; min [0.0, 0.0, 0.1]; max [4.0, 1.5, 1.1]" in capsys.readouterr().out
