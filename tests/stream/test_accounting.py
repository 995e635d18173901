"""The queue and the journal, without sockets."""

import json
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boltsight import Pipeline
from boltsight.config import Config
from boltsight.formats.arrivals import Arrival
from boltsight.frame import Frame
from boltsight.result import Result
from boltsight.station import Engine, FrameJob, Station
from boltsight.station.outcomes import Examined
from boltsight.station.sequencer import SequencedWork
from boltsight.stream.backlog import Backlog
from boltsight.stream.disk import Journal
from boltsight.stream.publisher import merge_dropped

ENGINE = Engine(Pipeline("bolts", device="cpu"))


def arrival(seq, points=1000, refusal=None):
    return Arrival(Frame(np.empty((points, 3), np.float32), "mm", "scan", seq), 0, refusal)


@given(
    st.lists(
        st.sampled_from(["small", "large", "large", "bad", "take", "finish", "finish last", "give up", "collect"]),
        max_size=80,
    )
)
def test_any_history_covers_each_frame_once_in_order_and_within_the_bound(steps):
    backlog, running, results, sent = Backlog(50_000, pushes_back=False, behind_s=99), [], [], 0
    station = Station(ENGINE, Config(), backlog.add)
    for step in [*steps, "close"]:
        if step in ("small", "large", "bad"):
            station.arrive(arrival(sent, 1500 if step == "large" else 10, "bad" if step == "bad" else None))
            sent += 1
        elif step == "take" and backlog.waiting:
            running.append(backlog.take())
        elif step.startswith("finish") and running:
            queued = running.pop(-1 if "last" in step else 0)
            backlog.finish(queued, Examined(Result(seq=queued.job.frame.seq)))
        elif step == "give up":
            backlog.give_up(0)
        elif step == "close":
            backlog.close("stopped")
        if step in ("collect", "close"):
            results += [done.examined.result for done in station.collect()]
        assert 0 <= backlog.bytes <= 50_000
    assert [result.seq for result in results] == list(range(sent))
    merged = merge_dropped(lost := [result for result in results if result.status == "dropped"])
    assert [seq for one in merged for seq in range(one.seq, one.seq + one.frames)] == [result.seq for result in lost]
    assert station.pending_jobs == 0


def test_the_backlog_is_behind_before_it_drops():
    backlog = Backlog(100_000, pushes_back=False, behind_s=99)
    station = Station(ENGINE, Config(), backlog.add)
    for seq in range(5):
        station.arrive(arrival(seq))
    assert [backlog.take().behind for _ in range(5)] == [True, True, False, False, False]
    assert not station.collect()


def test_a_worker_takes_another_scanners_frame_rather_than_wait_for_its_turn():
    backlog, nothing = Backlog(10**6, pushes_back=False, behind_s=99), Examined(Result())
    for sensor in ("left", "right"):
        work = None
        for seq in range(3):
            work = SequencedWork(lambda *_: nothing, work, nothing)
            backlog.add(FrameJob(replace(arrival(seq).message, source=sensor), work))
    taken = [backlog.take() for _ in range(2)]
    taken[1].work(False)
    taken += [backlog.take() for _ in range(4)]
    order = [f"{each.job.frame.source} {each.job.frame.seq}" for each in taken]
    assert order == ["left 0", "right 0", "right 1", "left 1", "left 2", "right 2"]
    assert backlog.bytes == 0


def test_the_journal_rotates_goes_on_after_a_power_cut_and_deletes_only_when_told(tmp_path):
    def numbers():
        lines = [line for file in sorted(tmp_path.iterdir()) for line in file.read_text().splitlines()]
        return [json.loads(line)["n"] for line in lines if line.endswith("}")]

    def write(keep, values):
        journal = Journal(tmp_path / "out.jsonl", 35, keep)
        for value in values:
            journal.write(json.dumps({"n": value}).encode())
        journal.close()

    write(None, range(10, 20))
    with (tmp_path / "out.jsonl").open("a") as file:
        file.write('{"n')
    write(None, range(20, 30))
    assert numbers() == list(range(10, 30))
    assert max(file.stat().st_size for file in tmp_path.iterdir()) <= 35
    write(2, range(30, 40))
    assert len(list(tmp_path.iterdir())) == 3
    assert numbers()[-7:] == list(range(33, 40))
