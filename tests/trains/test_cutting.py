"""A train without labels is cut into vehicles, each with its type and its way round."""

import gc
import time
from contextlib import closing
from dataclasses import replace
from itertools import chain, pairwise
from operator import length_hint

import numpy as np
import pytest
from trains.line import SCANNER, Line, new_bridge, of, ok_share, scan

from boltsight import Pipeline
from boltsight.archive.inspecting import InspectionRun
from boltsight.config import load_config
from boltsight.formats.feed import read_arrivals
from boltsight.formats.recording import Recorder
from boltsight.formats.wire.arrays import pack_numpy
from boltsight.formats.wire.profiles import ProfileBlock
from boltsight.frame import Frame
from boltsight.station import Engine
from boltsight.station.train import vehicles_in
from boltsight.stream.backlog import Backlog
from boltsight_training.simulator.trains import Bridge

COLUMNS = 315


def test_each_vehicle_has_its_type_and_an_unknown_one_harms_no_neighbour(enrolled):
    _, summaries = enrolled
    assert of(summaries, "position", "part", "turned") == [
        (1, "coach", False),
        (2, None, None),
        (3, "van", True),
        (4, "coach", False),
        (5, "wagon", False),
    ]
    assert len(set(of(summaries, "pass"))) == 1
    assert (summaries[1]["sound"], summaries[1]["error"]) == (False, "the vehicle is of no known type")
    assert not any(each["counts"]["frames_lost"] or each["uncompared"] or each["changes"] for each in summaries)


def test_a_summary_comes_while_the_next_vehicle_passes(line):
    line.send(scan("wagon", 1, turned=True))
    line.send(scan("coach", 1))
    assert of(line.summaries, "part", "turned", "ended") == [("wagon", True, "passed")]
    assert line.station.open_passes == 1


def test_a_train_from_the_other_side_that_stops_and_rolls_back(line):
    halting = scan("coach", 1, backward=True, stop=0.5, back_mm=200)
    summaries = line.train(scan("wagon", 1, backward=True), halting)
    assert of(summaries, "part", "turned") == [("wagon", False), ("coach", False)]
    assert summaries[1]["vehicle"] == "car 1"
    assert min(map(ok_share, summaries)) > 0.8


def test_a_long_halt_neither_ends_the_pass_nor_fills_the_memory(line):
    heights, noise = scan("coach", 1), np.random.default_rng(0)
    line.send(heights[:1400])
    for _ in range(100):
        line.send(heights[1399] + noise.normal(0, 0.03, (200, COLUMNS)).astype(np.float32))
    gc.collect()
    assert sum(type(each) is ProfileBlock for each in gc.get_objects()) < 50
    (summary,) = line.train(heights[1400:])
    assert (summary["vehicle"], ok_share(summary) > 0.8) == ("car 1", True)


def test_the_bolts_after_a_long_halt_are_published(engine, tmp_path):
    heights, noise = scan("coach", 1), np.random.default_rng(0)
    halt = heights[1399] + noise.normal(0, 0.03, (8000, COLUMNS)).astype(np.float32)
    with closing(Line(replace(engine, pipeline=Pipeline("bolts", device="cpu")), tmp_path)) as line:
        line.train(np.concatenate([heights[:1400], halt, heights[1400:]]))
    published = sum(len(each.bolts or ()) for each in line.results)
    assert published == pytest.approx(len(engine.references["coach"].bolts), abs=2)


def test_a_scanner_may_be_silent_while_a_vehicle_stands_over_it(line):
    heights = scan("coach", 1)
    line.send(heights[:1400])
    line.bridge.now_ns += 60 * 10**9
    assert of(line.train(heights[1400:]), "vehicle") == ["car 1"]


def test_a_lost_block_counts_against_its_own_vehicle_only(line):
    blocks = list(line.bridge.send(scan("coach", 1)))
    line.feed(blocks[:6] + blocks[7:])
    line.train(scan("wagon", 1))
    assert [(each["part"], each["counts"]["frames_lost"]) for each in line.summaries] == [("coach", 1), ("wagon", 0)]


def test_a_vehicle_that_was_lost_whole_is_still_told_of(line):
    line.send(scan("wagon", 1))
    lost = list(line.bridge.send(scan("coach", 1)))
    line.train(scan("wagon", 1, turned=True))
    assert of(line.summaries, "part").count("wagon") == 2
    assert sum(each["counts"]["frames_lost"] for each in line.summaries if not each["part"]) == len(lost)


def test_two_scanners_at_different_places_give_one_summary_a_vehicle(line):
    heights = np.concatenate([scan("coach", 1), scan("wagon", 1, turned=True)])
    left, right = (np.pad(heights, [ends, (0, 0)], constant_values=np.nan) for ends in ((0, 4200), (1200, 3000)))
    left[:, 200:] = right[:, :115] = np.nan
    blocks = (new_bridge(start_ns=10**12, sensor=name).send(each) for name, each in (("left", left), ("right", right)))
    line.feed(chain.from_iterable(zip(*blocks, strict=True)))
    assert of(line.summaries, "position", "part") == [(1, "coach"), (2, "wagon")]
    assert min(map(ok_share, line.summaries)) > 0.8


def test_scanners_that_face_each_other_and_count_from_their_own_places_give_one_summary(line):
    """The second is turned round, so its y falls as the first one's rises."""
    heights = np.concatenate([scan("coach", 3), scan("wagon", 1, turned=True), np.full((3000, COLUMNS), np.nan)])
    block = next(new_bridge().send(heights[:1])).message
    (x_step, y_step, _), last_x = block.scale, block.offset[0] + (COLUMNS - 1) * block.scale[0]
    poses = {"left": np.eye(4), "right": [[-1, 0, 0, last_x], [0, -1, 0, 700], [0, 0, 1, 250], [0, 0, 0, 1]]}
    config = load_config(None, {"inspection": {"pass_timeout_s": 0.5}})
    line.station.reload(Engine(line.engine.pipeline, line.engine.references, poses), config)
    left = new_bridge(start_ns=10**12, sensor="left").send(heights[:, :200].astype(np.float32))
    right = Bridge((x_step, -y_step, 1), (0, 0, -250), 10**12, sensor="right")
    line.feed(chain.from_iterable(zip(left, right.send(heights[:, :114:-1].astype(np.float32)), strict=True)))
    assert of(line.summaries, "position", "part", "turned") == [(1, "coach", False), (2, "wagon", True)]
    assert [each["identity"]["by"] for each in line.summaries] == ["enrolment", "angles"]
    assert ok_share(line.summaries[1]) > 0.8


def counted(line, heights, *turns):
    """The summaries of a train with an encoder, which goes from one of these rows to the next."""
    rows = np.concatenate([np.arange(start, stop, np.sign(stop - start)) for start, stop in pairwise(turns)])
    for block in np.split(rows, np.arange(200, len(rows), 200)):
        counts = np.pad(block, (0, 200 - len(block)), "edge")
        line.send(heights[block], encoder_counts=counts.tolist(), encoder_mm=SCANNER.pitch[1])
    line.bridge.now_ns += 10**9
    line.clear()
    return line.summaries


@pytest.mark.parametrize(
    ("sister", "turns", "parts"),
    [
        (3, (0, 2000, 700, 4765), ["coach", "wagon"]),
        (1, (0, 3900, 1900, 4765), ["coach", None, "wagon"]),
        (1, (4765, 100, 4765), ["wagon", "coach", "coach", "wagon"]),
    ],
    ids=["within a new vehicle", "over a coupling", "all the way, and counting down at first"],
)
def test_a_train_with_an_encoder_rolls_back(line, sister, turns, parts):
    """A vehicle that comes only partway, and backs out again, has no type until it has passed."""
    summaries = counted(line, np.concatenate([scan("coach", sister), scan("wagon", 1)]), *turns)
    assert of(summaries, "part") == parts
    assert "faults" not in of(summaries, "outcome")
    known = [each for each in summaries if each["identity"]["by"] == "angles"]
    assert len(known) == len(parts) - parts.count(None) - (sister != 1)
    assert min(map(ok_share, known)) > 0.9


def test_a_vehicle_that_is_larger_than_the_queue_is_not_dropped_nor_taken_to_be_stuck(line):
    backlog = Backlog(scan("coach", 3).nbytes / 4, pushes_back=False, behind_s=99)
    with closing(Line(line.engine, line.folder, backlog.add)) as queued:
        queued.bridge.now_ns = 10**12
        queued.train(scan("coach", 3))
        while backlog.waiting:
            taken = backlog.take()
            began, outcome = taken.started, taken.work(False)
            if outcome.recognition and not queued.results:  # it has been in work for so long, but has got on since
                assert not backlog.give_up(time.monotonic() - began)
            backlog.finish(taken, outcome)
            queued.collect()
    assert [(each["part"], each["counts"]["frames_lost"]) for each in queued.summaries] == [("coach", 0)]
    assert not any(each.error for each in queued.results)


def test_a_senders_own_pass_wins_and_its_vehicle_names_may_come_late(line):
    heights = np.concatenate([scan("coach", 1), scan("coach", 3)])
    late = len(scan("coach", 1)) // 200 * 200 + 1000
    line.send(heights[:late], vehicle="car 1", **{"pass": 7})
    line.send(heights[late:], vehicle="car 3", **{"pass": 7})
    line.feed(
        [
            replace(
                line.bridge.tag("", 0),
                message=Frame(np.empty((0, 3)), "mm", "scan", header={"pass": 7, "pass_end": True}),
            )
        ]
    )
    assert of(line.summaries, "pass", "vehicle") == [(7, "car 1"), (7, "car 3")]
    assert line.summaries[0]["sound"]


def test_what_was_held_when_the_daemon_died_is_told_of(line):
    line.send(scan("coach", 1)[:1400])
    line.start()
    line.clear()
    (summary,) = line.summaries
    assert (summary["sound"], "may have passed unseen" in summary["error"]) == (False, True)


def test_a_recording_gives_what_the_live_run_gave_whatever_its_blocks(line, tmp_path):
    scans = scan("wagon", 1, turned=True), scan("coach", 1)
    heights = np.concatenate([np.pad(each, [(0, -len(each) % 200), (0, 0)], constant_values=np.nan) for each in scans])
    block = next(new_bridge().send(heights[:1])).message
    with Recorder(tmp_path / "train.mcap") as recorder:
        for seq, row in enumerate(range(0, len(heights), 77)):
            header = {"content": "profiles", "scale": block.scale, "offset": block.offset}
            recorder.write(pack_numpy(Frame(heights[row : row + 77], "mm", seq=seq, header=header), "scan"), seq + 1)
    config = load_config(None, {"history": {"path": line.folder}})
    run = InspectionRun(line.engine, config, history="read")
    list(run.results_of(read_arrivals([tmp_path / "train.mcap"], config.read_options())))
    live = line.train(*scans)
    keys = "position", "part", "turned", "vehicle", "outcome"
    assert of([each.to_dict() for each in run.summaries], *keys) == of(live, *keys)
    assert [ok_share(each.to_dict()) for each in run.summaries] == list(map(ok_share, live))


@pytest.mark.parametrize("has_roof", [False, True])
def test_without_any_reference_a_train_is_cut_at_its_couplings(engine, has_roof):
    bridge, kinds = new_bridge(), ("coach", "stranger", "wagon")
    heights = np.concatenate([np.full((5000, COLUMNS), np.nan, np.float32), *(scan(kind, 1) for kind in kinds)])
    blocks = bridge.send(np.nan_to_num(heights, nan=-900) if has_roof else heights)
    vehicles = list(vehicles_in(blocks, Engine(engine.pipeline).atlas_for))
    assert [scan.fit for (scan,) in vehicles] == [None] * 3
    assert all(1150 < scan.end_mm - scan.start_mm < 1600 for (scan,) in vehicles)


def test_vehicles_with_no_gap_between_them_are_given_out_while_the_train_passes(engine):
    kinds = ["coach", "wagon", "wagon", "coach"]
    scans = [each[np.isfinite(each).any(axis=1)] for each in (scan(kind, 1) for kind in kinds)]
    blocks = iter(list(new_bridge().send(np.concatenate(scans))))
    vehicles = vehicles_in(blocks, engine.atlas_for)
    (first,) = next(vehicles)
    assert length_hint(blocks) > len(scans[-1]) / 200
    assert [each.fit.outlines[0].part for each in (first, *chain.from_iterable(vehicles))] == kinds
