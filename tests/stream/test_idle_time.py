"""A line scanner's day in a recording: a file for each pass, no idle time, and the summaries of the live run."""

import json

import numpy as np
import pytest
from inspection import vehicles

from boltsight import Pipeline
from boltsight.config import load_config
from boltsight.formats import ReadOptions, find_scans
from boltsight.formats.arrivals import Cut
from boltsight.formats.feed import read_arrivals
from boltsight.formats.recording import Recorder, describe, read_messages, with_their_runs
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire_options import WireOptions
from boltsight.inspection import load_reference
from boltsight.station import Engine, PassSummary, Station
from boltsight.stream.playlist import Playlist
from boltsight.stream.recording import PassRecording

ROWS, BLOCK_NS, EPOCH_NS = 200, 2 * 10**8, 18 * 10**17
CONFIG = load_config(None, {"task": "inspect", "inspection": {"pass_timeout_s": 5}})
DECODER = Decoder(WireOptions())


@pytest.fixture(scope="module")
def car(tmp_path_factory):
    """An engine that knows it, and a day's messages: under a roof, it comes at seq 100 and 200."""
    pipeline, vehicle = Pipeline("inspect", device="cpu"), vehicles.vehicle(400)
    reference = load_reference(vehicles.stored(pipeline, vehicle, tmp_path_factory.mktemp("car")), pipeline)
    rolls = [vehicles.roll(vehicle, 1), vehicles.roll(vehicle, 2)]
    passes = list(map(vehicles.heights_of, rolls))
    day = np.full((260 * ROWS, passes[0].shape[1]), np.nan, np.float32)
    day[:, :100] = -900
    for seq, heights in zip((100, 200), passes, strict=True):
        day[seq * ROWS :][: len(heights)] = heights
    sent = []
    for seq, (topic, header, data) in enumerate(vehicles.messages(day, rolls[0], ROWS, part="car")):
        header = {key: value for key, value in json.loads(header).items() if not key.startswith("pass")}
        sent.append([topic, json.dumps(header | {"stamp_ns": EPOCH_NS + seq * BLOCK_NS}).encode(), data])
    return Engine(pipeline, {"car": reference}), sent


def live(path, engine, sent, pace=1.0, **options):
    """Returns its files, and its summaries."""
    station, events = engine and Station(engine, CONFIG), []
    with Recorder(path, max_bytes=options.pop("max_bytes", 10**9)) as recorder:
        recording = PassRecording(recorder.write, recorder.cut, 5, **options)
        for number, parts in enumerate(sent):
            arrival = DECODER.arrival(parts, now_ns := EPOCH_NS + int(number * BLOCK_NS * pace))
            if station:
                station.arrive(arrival)
                events += station.collect()
            recording.add(parts, now_ns, arrival, station and station.last_heard)
    return recorder.paths, told(events)


def told(events):
    """But for the number of frames, which takes in the idle ones."""
    summaries = [each.to_dict() for each in events if isinstance(each, PassSummary) and each.verdicts]
    return [each | {"counts": each["counts"] | {"frames": None}} for each in summaries]


def seqs_in(path):
    return [json.loads(each.parts[1])["seq"] for each in read_messages(path)]


def read(*paths):
    return list(read_arrivals(find_scans(paths), ReadOptions()))


@pytest.mark.parametrize("pace", [1.0, 0.01])
def test_a_day_and_each_of_its_passes_alone_give_the_live_summaries(car, tmp_path, pace):
    engine, sent = car
    paths, summaries = live(tmp_path / "run.mcap", engine, sent, pace)
    assert [each["sound"] for each in summaries] == [True, True]
    assert [describe(path).section.passes[0].id for path in paths[1:]] == [each["pass"] for each in summaries]
    assert [seqs_in(path)[0] for path in paths] == [0, 92, 192]
    assert sum(len(seqs_in(path)) for path in paths) < 60
    assert told(Station(engine, CONFIG).run(read(paths[0]))) == summaries
    assert told(Station(engine, CONFIG).run(read(paths[2]))) == summaries[1:]


def test_a_replay_loses_no_frame_where_idle_time_was_left_out(car, tmp_path):
    engine, sent = car
    paths, _ = live(tmp_path / "run.mcap", None, sent)
    cues = Playlist(with_their_runs(paths[:1]), ReadOptions(), "scan")
    summaries = told(Station(engine, CONFIG).run(DECODER.arrival(cue.parts, EPOCH_NS) for cue in cues))
    assert [(each["sound"], "was_idle" in each["header"]) for each in summaries] == [(True, False)] * 2


def test_a_loss_in_a_passs_idle_time_is_still_seen(car, tmp_path):
    engine, sent = car
    paths, (summary,) = live(tmp_path / "run.mcap", engine, sent[:120] + sent[122:160])
    assert summary["counts"]["frames_lost"] == 2
    assert told(Station(engine, CONFIG).run(read(paths[1]))) == [summary]


def test_a_pass_of_several_files_is_read_whole_or_said_to_lack_some(car, tmp_path):
    paths, _ = live(tmp_path / "run.mcap", None, car[1][90:], max_bytes=100_000)
    *_, last = (each for path in paths for each in describe(path).section.keys)
    first, second, *rest = (path for path in paths if last in describe(path).section.keys)
    whole = read(first)
    assert [each.message.seq for each in whole] == [seq for path in (first, second, *rest) for seq in seqs_in(path)]
    assert any(isinstance(each, Cut) for each in read(second))
    second.unlink()
    assert sum(isinstance(each, Cut) for each in read(first, *rest)) == 2


def test_other_messages_are_never_left_out_and_idle_ones_not_on_request(car, tmp_path):
    sent = [*car[1][:50], [b"junk"], *car[1][50:90]]
    paths, _ = live(tmp_path / "short.mcap", None, sent)
    kept = [each.parts for path in paths for each in read_messages(path)]
    assert kept == [parts for parts in sent if parts in kept]
    assert [b"junk"] in kept and len(kept) < 40
    paths, _ = live(tmp_path / "all.mcap", None, sent, keeps_idle=True)
    assert [each.parts for path in paths for each in read_messages(path)] == sent
