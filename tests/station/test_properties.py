"""Random days at a depot: frames are lost, refused and overtaken, workers finish in any order, and the daemon dies."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from station.depot import LOOSE, OTHER, SOUND, Depot

DAYS = 100


@dataclass(eq=False)
class Sent:
    name: str
    sensor: str
    seq: int
    points: np.ndarray
    end: bool
    fate: str


def day(rng, fates):
    """Passes one after another, each by all of up to three sensors. Each sensor flags its own last frame."""
    sensors, sent, numbers = "abc"[: rng.integers(1, 4)], [], Counter()
    for name in ("first", *(f"P{number}" for number in range(rng.integers(1, 5))), "last"):
        order = rng.permutation([sensor for sensor in sensors for _ in range(rng.integers(1, 4))]).tolist()
        for at, sensor in enumerate(order):
            # No station can know of a loss before a sender's first frame, or after its last.
            fate = str(rng.choice(fates)) if name.startswith("P") and rng.random() < 0.2 else "fine"
            points = {"loose": LOOSE, "misfit": OTHER}.get(fate, SOUND)
            numbers[sensor] += 1
            sent.append(Sent(name, sensor, numbers[sensor], points, sensor not in order[at + 1 :], fate))
    return sent


def overtaken(rng, sent):
    """Some frames change places with the next of their pass."""
    sent = list(sent)
    for at in range(len(sent) - 1):
        if sent[at].name == sent[at + 1].name and sent[at].name.startswith("P") and rng.random() < 0.2:
            sent[at], sent[at + 1] = sent[at + 1], sent[at]
    return sent


def play(depot, rng, sent, between=lambda each: None):
    for each in sent:
        if each.fate == "garbled":
            depot.garbage("scan")
        elif each.fate != "lost":
            part = "Cover" if each.fate == "misspelt" else "cover"
            refusal = "too short" if each.fate == "refused" else None
            depot.send(each.points, each.seq, each.name, each.end, refusal=refusal, sensor=each.sensor, part=part)
        depot.work(np.flatnonzero(rng.random(len(depot.waiting)) < 0.5))
        between(each)
    depot.work()
    depot.wait(1)
    depot.wait(31)
    return {summary["pass"]: summary for summary in depot.summaries}


FAULTS = ["lost", "refused", "garbled", "misspelt", "misfit", "loose"]


@pytest.mark.parametrize("seed", [*range(DAYS), 134, 140, 564])
def test_no_pass_with_a_fault_ends_up_sound_and_no_alarm_is_forgotten(engine, seed):
    rng = np.random.default_rng(seed)
    sent = overtaken(rng, day(rng, FAULTS))
    with tempfile.TemporaryDirectory() as folder:
        depot = Depot(engine, Path(folder), held=True)

        def mishap(each):
            chance = rng.random() if each.name.startswith("P") else 1
            if chance < 0.04:
                depot.stop()
            if chance < 0.1:
                depot.start()
            elif chance < 0.15:
                depot.wait(3)

        last = play(depot, rng, sent, mishap)
        depot.close()
    reported = {(result.header["sensor"], result.seq): result for result in depot.results if result.inspection}
    for name, summary in last.items():
        own = [each for each in sent if each.name == name]
        if summary["sound"]:
            assert all(each.fate == "fine" and (each.sensor, each.seq) in reported for each in own), name
        if any(each.fate == "loose" and (each.sensor, each.seq) in reported for each in own):
            assert summary["counts"]["loose"] == 1
        revisions = [each["revision"] for each in depot.summaries if each["pass"] == name and each["inspection"]]
        assert revisions == sorted(set(revisions))
    assert set(last) >= {result.header["pass"] for result in depot.results if "pass" in (result.header or {})}


@pytest.mark.parametrize("seed", range(DAYS))
def test_a_pass_that_no_fault_could_belong_to_ends_up_sound(engine, seed):
    rng = np.random.default_rng(seed)
    sent = day(rng, ["lost", "refused", "misspelt", "misfit", "loose"])
    spoilt = {each.name for each in sent if each.fate != "fine"}
    for sensor in "abc":
        own = [each for each in sent if each.sensor == sensor]
        # Frames that are lost up to a pass's first may have been that pass's.
        spoilt |= {after.name for before, after in pairwise(own) if before.fate == "lost"}
    last = play(Depot(engine, held=True), rng, sent)
    assert {name for name, summary in last.items() if summary["sound"]} == {each.name for each in sent} - spoilt


@pytest.mark.parametrize("seed", range(DAYS))
def test_order_and_restarts_alone_spoil_nothing(engine, seed):
    rng = np.random.default_rng(seed)
    sent = day(rng, ["fine"])
    with tempfile.TemporaryDirectory() as folder:
        depot = Depot(engine, Path(folder) if seed % 2 else None, held=True)

        def restart(each):
            if seed % 2 and each.name.startswith("P") and rng.random() < 0.2:
                depot.work()
                depot.start()

        last = play(depot, rng, sent if seed % 2 else overtaken(rng, sent), restart)
        depot.close()
    frames = Counter(each.name for each in sent)
    assert {name: (each["sound"], each["counts"]["frames"]) for name, each in last.items()} == {
        name: (True, count) for name, count in frames.items()
    }


@pytest.mark.parametrize("seed", range(DAYS // 3))
def test_the_summaries_do_not_depend_on_when_the_workers_finish(engine, seed):
    sent = overtaken(rng := np.random.default_rng(seed), day(rng, FAULTS))
    depots = Depot(engine), Depot(engine, held=True)
    for depot in depots:
        depot.now_ns = 10**18
        play(depot, rng, sent, lambda each, depot=depot: depot.wait(20 * (each.seq % 4 == 0)))
    assert depots[0].summaries == depots[1].summaries
