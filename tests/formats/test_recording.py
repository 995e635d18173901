import json
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from formats.samples import POINTS
from formats.stacking import Stacking
from mcap.reader import make_reader
from numpy.testing import assert_array_equal

from boltsight import InputError
from boltsight.formats import ReadOptions, find_scans, read_entries, read_frames, recording
from boltsight.formats.feed import read_arrivals
from boltsight.formats.recording import Recorder, next_file, read_messages, recording_settings
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire_options import WireOptions


def message(seq, points=POINTS, topic=b"left", **header):
    header |= {"dtype": "float64", "shape": points.shape, "seq": seq}
    return [topic, json.dumps(header).encode(), points.tobytes()]


def record(path, messages, **options):
    with Recorder(path, **options) as recorder:
        for number, parts in enumerate(messages):
            recorder.write(parts, 1000 + number)
    return recorder.paths


def parts_in(paths):
    return [entry.parts for path in paths for entry in read_messages(path)]


def test_parts_come_back_unchanged_across_rotated_files(tmp_path):
    sent = [message(seq) for seq in range(20)] + [[b""], [b"x" * 5000, b"", b"\xff"]]
    paths = record(tmp_path / "run.mcap", [list(map(memoryview, parts)) for parts in sent], max_bytes=3000)
    assert [path.name for path in paths[:2]] == ["run.mcap", "run.0001.mcap"]
    assert parts_in(paths) == sent
    assert [entry.received_ns for path in paths for entry in read_messages(path)] == list(range(1000, 1022))
    assert [next_file(path) for path in paths] == [*paths[1:], None]
    assert all(path.stat().st_size < 4000 for path in paths[:-1])
    with paths[0].open("rb") as file:
        assert len(list(make_reader(file, validate_crcs=True).iter_messages())) == len(parts_in(paths[:1]))


def test_a_second_run_leaves_the_first_alone(tmp_path):
    first, second = (record(tmp_path / "run.mcap", [message(seq)]) for seq in (1, 2))
    assert (parts_in(first), parts_in(second)) == ([message(1)], [message(2)])
    assert next_file(first[0]) is None


def test_a_file_cut_anywhere_reads_up_to_its_last_whole_message(tmp_path, caplog):
    sent, path = [[b"a"], [b"bb", b"c"], [b"ddd"]], tmp_path / "run.mcap"
    with Recorder(path) as recorder:
        sizes = [path.stat().st_size]
        for parts in sent:
            recorder.write(parts, 0)
            sizes.append(path.stat().st_size)
    content = path.read_bytes()
    for size in range(sizes[0], len(content)):
        path.write_bytes(content[:size])
        found = parts_in([path])
        assert found == sent[: len(found)]
        assert len(found) >= sum(end <= size for end in sizes[1:])
    assert "was not closed" in caplog.text


def test_kill_9_loses_nothing_that_was_written(tmp_path):
    script = """import os, sys, pathlib
from boltsight.formats.recording import Recorder
recorder = Recorder(pathlib.Path(sys.argv[1]))
for number in range(50): recorder.write([bytes([number])], number)
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "run.mcap"]).returncode == -signal.SIGKILL
    assert parts_in([tmp_path / "run.mcap"]) == [[bytes([number])] for number in range(50)]


def test_a_full_disk_costs_only_the_messages_that_did_not_fit(tmp_path):
    limits, written = resource.getrlimit(resource.RLIMIT_FSIZE), []
    with Recorder(tmp_path / "run.mcap") as recorder:
        for seq, room in enumerate([2000] * 4 + [10, 10, 300, 2000]):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            try:
                recorder.write(message(seq), seq)
                written.append(seq)
            except OSError:
                pass
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert written == [0, 1, 2, 7]
    assert sorted(tmp_path.iterdir()) == sorted(recorder.paths)
    assert parts_in(recorder.paths) == [message(seq) for seq in written]
    assert next_file(recorder.paths[0]) == recorder.paths[1]


def test_damage_is_an_error(tmp_path):
    (path,) = record(tmp_path / "run.mcap", [message(0), message(1, topic=b"here")])
    path.write_bytes(path.read_bytes().replace(b"here", b"hers"))
    first, second = read_entries(path)
    assert (first.seq, "crc" in str(second)) == (0, True)


@pytest.mark.parametrize("fault", ["message", "checksum"])
def test_a_fault_in_a_later_file_of_a_run_is_blamed_on_that_file(tmp_path, fault):
    live = Decoder(WireOptions(content="profile", profiles={"step_mm": 1}), "mm")
    sent = [message(seq, POINTS[:, :2].copy()) for seq in range(4)]
    if fault == "message":
        sent[2][2] = b"short"
    paths = record(tmp_path / "run.mcap", sent, max_bytes=1, settings=live.settings())
    if fault == "checksum":
        paths[2].write_bytes(paths[2].read_bytes().replace(b"left", b"lift"))
    (error,) = (str(entry) for entry in read_entries(paths[0]) if isinstance(entry, InputError))
    assert error.startswith(f"{paths[2]}: ")
    refused = [entry for entry in read_arrivals(paths[:1], ReadOptions()) if getattr(entry, "refusal", None)]
    assert [entry.file for entry in refused] == [str(paths[2])]


def test_a_newer_version_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(recording, "VERSION", 3)
        (path,) = record(tmp_path / "run.mcap", [message(0)])
    with pytest.raises(InputError, match=r"version is 3.*upgrade"):
        list(read_frames(path))


def test_a_stored_recording_of_version_1_still_opens():
    (frame,) = read_frames(Path(__file__).with_name("version-1.mcap"))
    assert (frame.points.tolist(), frame.units, frame.seq) == ([[1, 2, 3]], "mm", 7)


def test_frames_are_decoded_as_they_were_live(tmp_path):
    settings = Decoder(WireOptions(format="raw", layout="float64x3"), "m").settings()
    sent = [[b"left", POINTS.tobytes()], [b"left", b"short"], [b"right", (POINTS + 1).tobytes()]]
    (path,) = record(tmp_path / "run.mcap", sent, settings=settings)
    assert recording_settings(path) == settings
    left, bad, right = read_entries(path)
    assert_array_equal([left.points, right.points], [POINTS, POINTS + 1])
    assert (left.units, left.source, left.header["topic"]) == ("m", str(path), "left")
    assert isinstance(bad, InputError)
    assert len(list(read_frames(path, ReadOptions(topic="r")))) == 1


def test_profiles_stack_across_rotated_files_as_they_did_live(tmp_path):
    live = Decoder(WireOptions(content="profile", profiles={"step_mm": 1, "frame_mm": 20, "overlap_mm": 4}), "mm")
    sent = [message(seq, POINTS[:, :2].copy()) for seq in range(50)]
    paths = record(tmp_path / "run.mcap", sent, max_bytes=4000, settings=live.settings())
    stack = Stacking(live)
    expected = [frame for parts in sent for frame in stack.decode(parts)] + stack.flush()
    assert len(paths) > 3
    frames = [frame for path in find_scans([tmp_path]) for frame in read_frames(path)]
    assert [frame.seq for frame in frames] == [frame.seq for frame in expected]
    assert_array_equal(np.vstack([frame.points for frame in frames]), np.vstack([frame.points for frame in expected]))


def test_a_stored_recording_of_version_2_still_opens():
    path = Path(__file__).with_name("version-2.mcap")
    heights = (1000 + np.arange(2000) // 7).astype("<u2").tobytes()
    assert [(each.parts[2], each.was_idle) for each in read_messages(path)] == [(heights, True), (heights, False)]
    assert [each.id for each in recording.describe(path).section.passes] == ["A"]
