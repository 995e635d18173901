"""Types and names in simulated trains that have no labels: `python -m boltsight_training.train_study`."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
from numpy.random import Generator

from boltsight.archive.inspecting import InspectionRun
from boltsight.config import load_config
from boltsight.formats.arrivals import Arrival
from boltsight.inspection import make_reference
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference
from boltsight.station import Engine, PassSummary
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.bogies import random_underside
from boltsight_training.simulator.conditions import EVERYDAY
from boltsight_training.simulator.faults import with_faults
from boltsight_training.simulator.passes import STEADY, simulate_pass
from boltsight_training.simulator.rolling import Roll, random_motion
from boltsight_training.simulator.trains import ROW_NS, Bridge, heights_of, with_other_unit
from boltsight_training.simulator.vehicles import Vehicle
from boltsight_training.standalone import run_alone

_SCANNER = Scanner((0.63, 0.7), triangulation_deg=14, noise=0.04, glare=0.002)
_LENGTH_MM = 2200.0
_WIDTH_MM = 240.0
# Each type is a design, and the one unit in which it differs from that. The last two types have no reference.
_TYPES = {"A": (0, None), "B": (1, None), "C": (2, None), "A2": (0, -2), "B2": (1, 0), "D": (3, None), "C2": (2, -1)}
_KNOWN = tuple(_TYPES)[:5]
_SOUND_PASSES = 2
_TRAIN_LENGTHS = (3, 9)
# The shares of the tags that are missed, of the passages with faults, and of the trains with an unknown type.
_MISSED_TAGS = 0.1
_FAULTY = 0.2
_WITH_A_STRANGER = 0.4
# A tag comes up to so long after it was read.
_LATEST_TAG_S = 2.0
_TIMEOUT_S = 0.5


@dataclass(frozen=True)
class TruePassage:
    kind: str
    #: Its number in the fleet. A vehicle of an unknown type has none.
    number: int | None
    turned: bool
    is_tagged: bool
    seed: int

    @property
    def name(self) -> str:
        return f"car {self.number}"


def study(seed: int = 0, passages: int = 300, vehicles: int = 40) -> None:
    """Vehicles of five types in random trains, under everyday conditions. Unknown types come on top.

    It prints the counts after each train, so that a run which is cut short has a result too.
    """
    rng, pipeline = np.random.default_rng(seed), Pipeline("inspect", device="cpu")
    engine = Engine(pipeline, {kind: _reference(pipeline, seed, kind) for kind in _KNOWN})
    bridge = Bridge(*_grid(seed))
    score = _Score()
    with TemporaryDirectory() as folder:
        config = load_config(None, {"history": {"path": folder}, "inspection": {"pass_timeout_s": _TIMEOUT_S}})
        for train in _trains(rng, passages, vehicles):
            run = InspectionRun(engine, config, history="write")
            for _ in run.results_of(_sent(bridge, rng, seed, train)):
                pass
            score.add(train, run.summaries)
            print(score, flush=True)


@cache
def _vehicle(seed: int, kind: str, sister: int) -> Vehicle:
    design, place = _TYPES[kind]
    vehicle = random_underside(np.random.default_rng([seed, design]), _LENGTH_MM, _WIDTH_MM, axles=1, sister=sister)
    if place is None:
        return vehicle
    return with_other_unit(vehicle, place % len(vehicle.units), np.random.default_rng([seed, design, 1]), sister)


def _grid(seed: int) -> tuple[Sequence[float], Sequence[float]]:
    roll = Roll(_vehicle(seed, _KNOWN[0], 0), STEADY, _SCANNER, np.random.default_rng(0))
    return roll.scale, roll.offset


def _reference(pipeline: Pipeline, seed: int, kind: str) -> Reference:
    """From a sister that is not in the fleet."""
    rng, sound = np.random.default_rng([seed, _KNOWN.index(kind)]), replace(EVERYDAY, speed=0)
    passes = (simulate_pass(rng, _vehicle(seed, kind, 0), _SCANNER, sound).roll.frame() for _ in range(_SOUND_PASSES))
    return make_reference(pipeline, passes, kind, with_sites=False)


def _trains(rng: Generator, passages: int, vehicles: int) -> Iterator[list[TruePassage]]:
    def passage(kind: str, number: int | None) -> TruePassage:
        is_tagged = number is not None and rng.random() >= _MISSED_TAGS
        return TruePassage(kind, number, bool(rng.integers(2)), is_tagged, int(rng.integers(1 << 31)))

    while passages:
        length = min(passages, vehicles, int(rng.integers(*_TRAIN_LENGTHS)))
        numbers = (1 + rng.choice(vehicles, length, replace=False)).tolist()
        train = [passage(_KNOWN[number % len(_KNOWN)], number) for number in numbers]
        if rng.random() < _WITH_A_STRANGER:
            train.insert(int(rng.integers(length + 1)), passage(str(rng.choice(tuple(_TYPES)[len(_KNOWN) :])), None))
        passages -= length
        yield train


def _scan(seed: int, passage: TruePassage, *, backward: bool) -> np.ndarray:
    """Three in ten stop over the scanner, and half of those roll back a little."""
    rng = np.random.default_rng(passage.seed)
    sound = _vehicle(seed, passage.kind, passage.number or passage.seed)
    motion = replace(random_motion(rng), speed=1.0, backward=backward, turned=passage.turned)
    worn = with_faults(rng, sound) if rng.random() < _FAULTY else None
    return heights_of(simulate_pass(rng, sound, _SCANNER, EVERYDAY, worn=worn, motion=motion).roll)


def _sent(bridge: Bridge, rng: Generator, seed: int, train: Sequence[TruePassage]) -> Iterator[Arrival]:
    late, backward = list[tuple[int, str, int]](), bool(rng.integers(2))

    def with_tags(blocks: Iterable[Arrival]) -> Iterator[Arrival]:
        for block in blocks:
            yield block
            while late and late[0][0] <= bridge.now_ns:
                yield bridge.tag(*heapq.heappop(late)[1:])

    for passage in train:
        heights = _scan(seed, passage, backward=backward)
        read_ns = bridge.now_ns + int(rng.uniform(0.3, 0.8) * len(heights)) * ROW_NS
        if passage.is_tagged:
            heapq.heappush(late, (read_ns + int(rng.uniform(0, _LATEST_TAG_S) * 1e9), passage.name, read_ns))
        yield from with_tags(bridge.send(heights))
    yield from with_tags(bridge.idle(_LATEST_TAG_S, heights.shape[1]))


class _Score:
    def __init__(self) -> None:
        self.counts = Counter[str]()
        # By each name that was given: whose it is.
        self._owners = dict[str, int | None]()

    def __str__(self) -> str:
        return "".join(f"{number:6,}  {name}\n" for name, number in sorted(self.counts.items()))

    def add(self, train: Sequence[TruePassage], summaries: Sequence[PassSummary]) -> None:
        self.counts["trains"] += 1
        if len(summaries) != len(train):
            self.counts["passages in a train with too many or too few summaries"] += len(train)
            return
        for passage, summary in zip(train, sorted(summaries, key=lambda each: each.position or 0), strict=True):
            self.counts.update(self._outcomes(passage, summary))

    def _outcomes(self, passage: TruePassage, summary: PassSummary) -> Iterator[str]:
        is_first = passage.number not in self._owners.values()
        if summary.vehicle and self._owners.setdefault(summary.vehicle, passage.number) != passage.number:
            yield "TAKEN FOR ANOTHER"
        if passage.number is None:
            like = "one unit from a known type" if _TYPES[passage.kind][1] is not None else "unlike the others"
            yield f"unknown type, {like}: {'taken for a known one' if summary.part_label else 'reported so'}"
            return
        yield "passages"
        if summary.part_label != passage.kind:
            yield f"type: {'wrong' if summary.part_label else 'not recognised'}"
            return
        yield f"type: right, and {'the right' if summary.turned == passage.turned else 'the WRONG'} way round"
        by = summary.identity and summary.identity.by
        looks = [each.look for each in summary.verdicts.observations if each.look] if summary.verdicts else []
        is_held_against_its_own = not all(look.measurement.enrolment for look in looks)
        if is_first:
            yield f"first passage: {f'named by {by}' if by else 'left in doubt'}"
        elif by == "angles":
            yield f"later passage: known again by its angles{'' if is_held_against_its_own else ', but too late'}"
        else:
            yield f"later passage: {f'named by {by}' if by else 'left in doubt'}"
        if passage.is_tagged and summary.vehicle != passage.name:
            yield "tag: not taken"


if __name__ == "__main__":
    run_alone(study)
