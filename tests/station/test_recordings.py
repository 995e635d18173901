"""A recording through `inspect` gives what its live run gave, and is never sound where it lacks something."""

import json
from pathlib import Path

import pytest
from station.depot import LOOSE, NOTHING, SOUND
from stream.conftest import rig, unconfigured_logs  # noqa: F401
from stream.rig import message, until

from boltsight.cli.main import main
from boltsight.formats.recording import Recorder


def scan(points, seq, name, end=None, **more):
    return message(seq, points, **{"pass": name, "part": "cover", "pass_end": end} | more)


@pytest.fixture
def inspect(cover, capsys, tmp_path, monkeypatch):
    """Returns the exit status and the summaries."""
    monkeypatch.chdir(tmp_path)
    Path("site.yaml").write_text(json.dumps({"inspection": {"parts": {"cover": str(cover)}}}))

    def inspect(*words):
        status = main(["inspect", "--config", "site.yaml", *map(str, words), "--json"])
        out, inspect.errors = capsys.readouterr()
        lines = list(map(json.loads, out.splitlines()))
        assert "inspection" in lines[-1]
        return status, [line for line in lines if line.get("summary")]

    return inspect


def record(messages, skip_at=None, stopped_s=60, **options):
    with Recorder(Path("run.mcap"), **options) as recorder:
        for place, parts in enumerate(messages):
            recorder.skip(place == skip_at)
            recorder.write(parts, 10**18 + place)
        recorder.skip(skip_at == len(messages))
        recorder.close(10**18 + stopped_s * 10**9)
    return recorder.paths


def soundness(summaries):
    return {summary["pass"]: summary["sound"] for summary in summaries}


def test_a_recording_gives_the_live_summaries_to_the_letter(rig, inspect, cover):  # noqa: F811
    settings = {"inspection": {"parts": {"cover": str(cover)}, "pass_timeout_s": 1}, "input": {"max_message_mb": 2}}
    daemon = rig(task="bolts", record={"path": str(Path("run.mcap").absolute())}, **settings).start()
    first = [scan(SOUND, 1, "A", True, train=7), scan(SOUND, 2, "B"), scan(LOOSE, 5, "B", True, part=None)]
    first += [scan(SOUND, 6, "C", True, part="wheel"), scan(SOUND.repeat(4, axis=0), 7, "D", True), scan(LOOSE, 8, "E")]
    for parts in first:
        daemon.scanner.send_multipart(parts)
    live = [daemon.next("pass") for _ in "ABCDE"]
    for parts in (
        scan(SOUND, 9, "E", "false"),
        [b"junk"],
        scan(NOTHING, 10, "E", True),
        scan(SOUND, 11, "F", vehicle=7),
    ):
        daemon.scanner.send_multipart(parts)
    until(lambda: daemon.status()["messages"] == 10)
    assert daemon.stop() == 0
    live[-1:] = [daemon.next("pass") for _ in "EF"]
    assert soundness(live) == dict.fromkeys("BCDEF", False) | {"A": True}
    assert [summary["revision"] for summary in live] == [1, 1, 1, 1, 2, 1]

    daemon.configure(history={"path": str(Path("another history").absolute())})
    files = "--report", "page.html", "--csv", "rows.csv"
    status, offline = inspect("run.mcap", "--config", daemon.path, "--history", *files)
    assert status == 2
    for ours, theirs in zip(offline, live, strict=True):
        assert ours | {"kind": "pass", "run": theirs["run"], "number": theirs["number"]} == theirs | {"summary": True}
    assert Path("page.html").read_text().count(": not sound") == 5
    assert len(Path("rows.csv").read_text().splitlines()) == 1 + 5 * 6 + 1 + sum(len(s["uncompared"]) for s in live)


def test_the_status_tells_a_finding_from_a_loss(inspect):
    for messages, status in (
        ([scan(SOUND, 1, "A"), scan(SOUND, 2, "A")], 0),
        ([scan(SOUND, 1, "A"), scan(LOOSE, 3, "A")], 1),
        ([scan(SOUND, 1, "A"), scan(SOUND, 3, "A")], 2),
    ):
        assert inspect(*record(messages))[0] == status


@pytest.mark.parametrize("name", ["A", None])
@pytest.mark.parametrize("kept", [0.6, 0.999])
def test_a_recording_that_is_cut_off_is_not_sound(inspect, name, kept):
    (path,) = record([scan(SOUND, None, name), scan(LOOSE, None, name, True)])
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    status, (summary,) = inspect(path)
    assert (status > 0, summary["sound"], "cut off" in inspect.errors) == (True, False, True)


def test_a_run_that_was_stopped_within_a_pass_is_not_sound(inspect):
    status, (summary,) = inspect(*record([scan(SOUND, 1, "A")], stopped_s=1))
    assert (status, summary["ended"], summary["interrupted"]) == (2, "shutdown", True)


@pytest.mark.parametrize("skip_at", [0, 1, 2])
def test_a_message_that_the_disk_did_not_take_shows_without_its_senders_numbers(inspect, skip_at):
    status, summaries = inspect(*record([scan(SOUND, None, "A"), scan(SOUND, None, "A")], skip_at))
    assert (status, soundness(summaries), "lacks 1" in inspect.errors) == (2, {"A": False}, True)


@pytest.mark.parametrize("left_out", [None, 0, 1, 2])
def test_a_run_is_sound_only_with_all_its_files(inspect, left_out):
    paths = record([scan(SOUND, None, "A")] * 3, max_bytes=1000)
    if left_out is not None:
        paths.pop(left_out).unlink()
    status, summaries = inspect(*paths)
    assert (status, soundness(summaries)) == ((0, {"A": True}) if left_out is None else (2, {"A": False}))
