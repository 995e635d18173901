import numpy as np
import pytest

from boltsight import Frame, Pipeline
from boltsight.config import load_config
from boltsight.formats.arrivals import Arrival
from boltsight.station import Engine, FrameDone, Station

ENGINE = Engine(Pipeline("bolts", device="cpu"))


def frame(seq, topic="scan", **header):
    return Frame(np.empty((0, 3), np.float32), "mm", topic, seq, header=header)


def gaps(by, *frames):
    events = Station(ENGINE, load_config(None, {"input": {"gaps": by}})).run(Arrival(each, 0) for each in frames)
    results = [event.examined.result for event in events if isinstance(event, FrameDone)]
    return [(each.source, each.seq, each.frames) for each in results if each.status == "dropped"]


def test_a_gap_is_reported_and_a_restart_is_not():
    assert gaps("sender", *map(frame, (5, 6, 9, 0, 1, 1, None, 3, 2**60))) == [("scan", 7, 2), ("scan", 2, 1)]


def test_senders_are_told_apart_as_the_config_says():
    two_topics = [frame(0, "a"), frame(50, "b"), frame(1, "a"), frame(52, "b")]
    two_sensors = [frame(0, sensor=1), frame(50, sensor=2), frame(1, sensor=1), frame(51, sensor=2)]
    one_counter = [frame(0, sensor=1), frame(1, sensor=2), frame(2, sensor=1)]
    assert gaps("sender", *two_topics) == gaps("topic", *two_topics) == [("b", 51, 1)]
    assert gaps("sender", *two_sensors) == gaps("sensor", *two_sensors) == []
    assert gaps("topic", *one_counter) == gaps("off", *two_topics) == []


@pytest.mark.parametrize(
    ("numbers", "missed"),
    [
        ((5000, 5002, 5001, 5003), [(5001, 1)]),
        ((5000, 5001, 3, 5002), []),
        ((5000, 5001, 3, 4, 2, 5003), [(5002, 1)]),
        ((5000, 3, 5001, 4, 5002, 5, 5003), []),
        ((12, 0, 1, 2, 13), [(3, 10)]),
        ((65534, 65535, 0, 1, 3), [(2, 1)]),
        ((65533, 2), [(65534, 4)]),
        ((65535, 2), [(0, 2)]),
        ((65534, 0, 65535, 1), [(65535, 1)]),
        ((2**32 - 2, 1), [(2**32 - 1, 2)]),
        ((65535, 65536, 65538), [(65537, 1)]),
    ],
)
def test_frames_out_of_order_are_not_thousands_of_missed_ones(numbers, missed):
    assert [gap[1:] for gap in gaps("sender", *map(frame, numbers))] == missed
