"""Verdicts on simulated vehicles that roll past: `python -m boltsight_training.vehicle_study`. It needs no torch."""

import multiprocessing
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.random import Generator

from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival
from boltsight.frame import Frame
from boltsight.history import opened
from boltsight.history.baselines import Specimens
from boltsight.history.recording import recorded
from boltsight.inspection import inspect, make_reference
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference
from boltsight.result import Change, Finding
from boltsight.station import Engine, PassSummary, Station
from boltsight.threads import set_thread_count, thread_count
from boltsight_training.inspection_study import LOOSENINGS, REMOVED, SOUND, changed, error_table, verdict_table
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.everyday import EverydayVehicle
from boltsight_training.simulator.rolling import Motion, Roll, random_motion
from boltsight_training.simulator.scanner import log_uniform
from boltsight_training.simulator.vehicles import Unit, Vehicle, random_vehicle
from boltsight_training.standalone import run_alone

UNLOCKED = "lock taken out"

_LENGTH_MM, _PASSES_A_VEHICLE, _ENROLLING_PASSES = 3000.0, 3, 2
# The shares of the fasteners and of the locks that get a fault, and of the units that get a stone or lose their lid.
_FAULTY, _LOST_LOCKS, _CHANGED = 0.12, 0.12, 0.15
# A change is found where one is reported this near.
_NEAR_MM = 30.0


@dataclass(frozen=True, eq=False)
class SimulatedVisit:
    """A later pass. `faults` has what was done to each fastener, and `changes` what came or went, where, and on
    which unit.
    """

    roll: Roll
    faults: Sequence[str]
    changes: Sequence[tuple[str, np.ndarray, int]]


@dataclass(frozen=True, eq=False)
class _Subject:
    """One vehicle's passes, in their order. The later ones are made as they are asked for."""

    #: The reference is made from these passes of this vehicle.
    sound: Vehicle
    sound_rolls: Sequence[Roll]
    enrolling: Iterable[Roll]
    visits: Iterable[SimulatedVisit]


def commission(rng: Generator, sister: int = 0) -> tuple[Vehicle, Scanner, Roll]:
    """A vehicle, a scanner, and a first pass at about the nominal speed."""
    pitch = rng.uniform(0.4, 0.55), rng.uniform(0.4, 0.55)
    scanner = Scanner(pitch, triangulation_deg=rng.uniform(10, 30), noise=log_uniform(rng, 0.02, 0.08))
    scanner = replace(scanner, ripple=scanner.noise * rng.random() / 2, glare=log_uniform(rng, 0.001, 0.01))
    vehicle = random_vehicle(rng, _LENGTH_MM, sister=sister)
    return vehicle, scanner, Roll(vehicle, Motion(wobble=0.03, lead_mm=30, sway_mm=2, bounce_mm=1), scanner, rng)


def _clean(seed: tuple[int, int], fleet: bool) -> _Subject:
    rng = np.random.default_rng(seed)
    sound, scanner, first = commission(rng, sister=fleet)
    vehicle = commission(np.random.default_rng(seed))[0]

    def roll(passing: Vehicle) -> Roll:
        return Roll(passing, random_motion(rng), scanner, rng)

    enrolling = (roll(vehicle.sprung(rng)) for _ in range(_ENROLLING_PASSES))
    visits = (_visit(rng, vehicle.sprung(rng), roll) for _ in range(_PASSES_A_VEHICLE))
    return _Subject(sound, [first], enrolling, visits)


def _everyday(seed: tuple[int, int], fleet: bool) -> _Subject:
    of_type, vehicle = EverydayVehicle(*seed), EverydayVehicle(*seed, sister=int(fleet))

    def visit(index: int) -> SimulatedVisit:
        rng = vehicle.rng("faults", index)
        return _visit(rng, vehicle.sound, lambda worn: vehicle.passing("visit", index, worn=worn).roll)

    enrolling = (vehicle.passing("enrolling", index).roll for index in range(_ENROLLING_PASSES))
    sound_rolls = [each.roll for each in of_type.sound_passes]
    return _Subject(of_type.sound, sound_rolls, enrolling, map(visit, range(_PASSES_A_VEHICLE)))


def _visit(rng: Generator, vehicle: Vehicle, roll: Callable[[Vehicle], Roll]) -> SimulatedVisit:
    units, faults, changes = zip(*(_worn(rng, unit) for unit in vehicle.units), strict=True)
    return SimulatedVisit(
        roll(replace(vehicle, units=units)),
        [fault for some in faults for fault in some],
        [(way, place, unit) for unit, some in enumerate(changes) for way, place in some],
    )


def _worn(rng: Generator, unit: Unit) -> tuple[Unit, list[str], list[tuple[str, np.ndarray]]]:
    """A fastener that is locked keeps its state, unless its lock is taken out."""
    faults, locked = [SOUND] * len(unit.fasteners), {place for held in unit.locks for place in held}
    for held in [held for held in unit.locks if rng.random() < _LOST_LOCKS]:
        unit, faults = unit.without_lock(held), [UNLOCKED if at in held else each for at, each in enumerate(faults)]
    for place, fastener in enumerate(unit.fasteners):
        if place not in locked and rng.random() < _FAULTY:
            faults[place] = str(rng.choice([*LOOSENINGS, REMOVED, REMOVED]))
            unit = unit.with_fastener(place, changed(rng, fastener, faults[place]))
    changes = []
    if unit.things and rng.random() < _CHANGED:
        changes, unit = [("removed", unit.things[0].T_part_solid[:3, 3])], replace(unit, things=())
    if unit.free_spot.any() and rng.random() < _CHANGED:
        changes, unit = [*changes, ("added", unit.free_spot)], unit.with_stone(rng)
    return unit, faults, changes


def ids_of(vehicle: Vehicle, first: Roll, reference: Reference) -> Iterator[str | None]:
    """For each fastener, its id in a reference that was made from that pass. None for the screws of an end cap."""
    centers = np.array(reference.centers())
    for place, unit in enumerate(vehicle.units):
        for fastener in unit.fasteners:
            apart = np.linalg.norm(centers - first.where(fastener.T_part_top[:3, 3], place), axis=1)
            is_listed = apart.min() < 0.4 * fastener.width and not unit.axle
            yield reference.bolts[apart.argmin()].id if is_listed else None


def enrolled(pipeline: Pipeline, of_type: Reference, passes: Iterable[Frame]) -> tuple[Reference, list[PassSummary]]:
    """A vehicle's own reference after these passes, as a daemon would have it, and their summaries."""
    station = Station(Engine(pipeline, {None: of_type}), Config())
    with (
        TemporaryDirectory() as folder,
        opened(Path(folder), create=True) as rows,
        closing(Specimens(Path(folder))) as specimens,
    ):
        station.tell_vehicles_apart(specimens)
        arrivals = (
            Arrival(replace(frame, header={"pass": at, "vehicle": "A", "pass_end": True}), at)
            for at, frame in enumerate(passes, 1)
        )
        summaries = [each for each in recorded(rows, station.run(arrivals)) if isinstance(each, PassSummary)]
        return specimens(None, "A", None, of_type), summaries


def study(vehicles: int = 36, seed: int = 0, fleet: bool = False, everyday: bool = False) -> None:
    """Print a table of verdicts by what was done to the fastener, and what became of stones and lids.

    With --fleet, each reference is a sister vehicle's, and the vehicle enrols itself in two passes.
    With --everyday, the vehicles' parts move and get dirty, and each reference is made from five passes.
    """
    verdicts, counts, sound = defaultdict[str, Counter[str]](Counter), Counter[str](), []
    one_vehicle = partial(_one_vehicle, _everyday if everyday else _clean, fleet)
    with ProcessPoolExecutor(thread_count(), multiprocessing.get_context("spawn"), set_thread_count, (1,)) as pool:
        for found, told in pool.map(one_vehicle, [(seed, number) for number in range(vehicles)]):
            counts.update(told)
            for fault, finding in found:
                verdicts[fault][finding.verdict] += 1
                if fault == SOUND:
                    sound.append(finding)
    print(*verdict_table(verdicts), "", *(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")
    print("", *error_table(sound), sep="\n")


def _one_vehicle(
    subject_of: Callable[[tuple[int, int], bool], _Subject], fleet: bool, seed: tuple[int, int]
) -> tuple[list[tuple[str, Finding]], Counter[str]]:
    """What was done to each fastener with the finding on it, and all else that is counted."""
    pipeline, subject, found = Pipeline("inspect", device="cpu"), subject_of(seed, fleet), []
    first = subject.sound_rolls[0]
    reference = make_reference(pipeline, (each.frame() for each in subject.sound_rolls), with_sites=False)
    ids = list(ids_of(subject.sound, first, reference))
    spinning = sum(len(unit.fasteners) for unit in subject.sound.units if unit.axle)
    counts = Counter({"fasteners": len(ids) - spinning, "fasteners not in their reference": ids.count(None) - spinning})
    counts["listed, but no fastener"] += len({reference.by_head[head].id for head in reference.fixed_seats} - set(ids))
    if fleet:
        reference, (summary, _) = enrolled(pipeline, reference, (each.frame() for each in subject.enrolling))
        counts["enrolling: without a baseline after two passes"] += sum(
            bolt.awaits_baseline for bolt in reference.bolts
        )
        counts.update(f"enrolling: {each.cause or each.verdict} in the first pass" for each in summary.findings)
        counts["enrolling: changes in the first pass"] += len(summary.changes)
    for later in subject.visits:
        try:
            inspection = inspect(pipeline, pipeline.prepare(later.roll.frame()), None, reference)
        except InputError:
            counts["passes that did not align"] += 1
            continue
        findings = {finding.id: finding for finding in inspection.all_findings}
        own = [(fault, findings[name]) for name, fault in zip(ids, later.faults, strict=True) if name]
        counts.update(f"sound and unseen: {each.cause}" for fault, each in own if fault == SOUND and each.cause)
        counts.update({"passes": 1, "unexpected": len(findings) - len(reference.bolts)})
        truths = [(way, first.where(place, unit)) for way, place, unit in later.changes]
        counts.update(_changes(truths, inspection.changes))
        found += own
    return found, counts


def _changes(truths: Sequence[tuple[str, np.ndarray]], said: Sequence[Change]) -> Iterator[str]:
    def meet(way: str, place: np.ndarray, change: Change) -> bool:
        return change.change == way and bool(np.linalg.norm(place - change.center) < _NEAR_MM)

    for way, place in truths:
        yield f"{way}, and {'found' if any(meet(way, place, each) for each in said) else 'not found'}"
    yield from ("changes that were none" for each in said if not any(meet(*truth, each) for truth in truths))


if __name__ == "__main__":
    run_alone(study)
