"""The queue, the gaps and the journal, without sockets."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boltsight.frame import Frame
from boltsight.result import Result
from boltsight.stream.backlog import Backlog, Ticket, failed, merge_dropped
from boltsight.stream.disk import Journal
from boltsight.stream.gaps import Gaps


def frame(seq, topic="scan", points=1000, **header):
    return Frame(np.empty((points, 3), np.float32), source=topic, seq=seq, header=header)


@given(
    st.lists(
        st.sampled_from(["small", "large", "large", "bad", "take", "finish", "finish last", "collect"]), max_size=80
    )
)
def test_any_history_covers_each_frame_once_in_order_and_within_the_bound(steps):
    backlog, running, results, sent = Backlog(50_000, pushes_back=False, behind_s=99), [], [], 0
    for step in [*steps, "close"]:
        if step in ("small", "large", "bad"):
            new = frame(sent, points=1500 if step == "large" else 10)
            backlog.add(Ticket(new, result=failed(new, "bad") if step == "bad" else None))
            sent += 1
        elif step == "take" and backlog.waiting:
            running.append(backlog.take())
        elif step.startswith("finish") and running:
            ticket = running.pop(-1 if "last" in step else 0)
            backlog.finish(ticket, Result(seq=ticket.frame.seq))
        elif step == "close":
            backlog.close("stopped")
        if step in ("collect", "close"):
            results += merge_dropped(ticket.result for ticket in backlog.collect())
        assert 0 <= backlog.bytes <= 50_000
    assert [seq for one in results for seq in range(one.seq, one.seq + (one.frames or 1))] == list(range(sent))
    assert backlog.pending == 0


def test_the_backlog_is_behind_before_it_drops():
    backlog = Backlog(100_000, pushes_back=False, behind_s=99)
    for seq in range(5):
        backlog.add(Ticket(frame(seq)))
    assert [backlog.take().behind for _ in range(5)] == [True, True, False, False, False]
    assert not backlog.collect()


def gaps(by, *frames):
    watch = Gaps(by)
    return [(gap.source, gap.seq, gap.frames) for gap in map(watch.before, frames) if gap]


def test_a_gap_is_reported_and_a_restart_is_not():
    assert gaps("sender", *map(frame, (5, 6, 9, 0, 1, 1, None, 3, 2**60))) == [("scan", 7, 2), ("scan", 2, 1)]


def test_senders_are_told_apart_as_the_config_says():
    two_topics = [frame(0, "a"), frame(50, "b"), frame(1, "a"), frame(52, "b")]
    two_sensors = [frame(0, sensor=1), frame(50, sensor=2), frame(1, sensor=1), frame(51, sensor=2)]
    one_counter = [frame(0, sensor=1), frame(1, sensor=2), frame(2, sensor=1)]
    assert gaps("sender", *two_topics) == gaps("topic", *two_topics) == [("b", 51, 1)]
    assert gaps("sender", *two_sensors) == gaps("sensor", *two_sensors) == []
    assert gaps("topic", *one_counter) == gaps("off", *two_topics) == []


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
