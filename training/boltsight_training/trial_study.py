"""Planted faults against ray-cast ones: `python -m boltsight_training.trial_study`. It needs no torch.

Each round of a trial is simulated again with the same faults built into the vehicle, and with the same motion.
"""

import multiprocessing
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import get_args

import numpy as np
from numpy.random import Generator

from boltsight.config import Config
from boltsight.formats.arrivals import Arrival
from boltsight.frame import Frame, Vector
from boltsight.inspection import make_reference
from boltsight.pipeline import Pipeline
from boltsight.station import Engine
from boltsight.threads import set_thread_count, thread_count
from boltsight.trial import PassSource, Replayer, run_trial
from boltsight.trial.faults import STONE_HEIGHT, FaultKind
from boltsight.trial.figures import curve_of
from boltsight.trial.plantings import Planting, answer_to
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.conditions import CALM, Conditions
from boltsight_training.simulator.passes import simulate_pass
from boltsight_training.simulator.rolling import Motion, Roll, random_motion
from boltsight_training.simulator.solids import ellipsoid, pose
from boltsight_training.simulator.vehicles import Vehicle, random_vehicle
from boltsight_training.standalone import run_alone
from boltsight_training.vehicle_study import ids_of

_PASSES = 2
# The first pass begins so far before the vehicle. Its frame is otherwise the vehicle's own.
_LEAD_MM = 30.0


@dataclass(frozen=True)
class Setting:
    name: str
    length_mm: float
    scanner: Scanner
    conditions: Conditions = CALM
    is_still: bool = False


SETTINGS = (
    Setting("still parts", 300, Scanner((0.5, 0.5), noise=0.05), is_still=True),
    Setting("clean vehicles", 900, Scanner((0.5, 0.5), noise=0.04)),
    Setting("rough scans of vehicles", 900, Scanner((0.65, 0.7), noise=0.1), Conditions(shaking=0.3)),
)


@dataclass(frozen=True)
class _Visit:
    """A pass that can be simulated again."""

    setting: Setting
    motion: Motion
    seed: int

    def source(self, vehicle: Vehicle) -> PassSource:
        rng, setting = np.random.default_rng(self.seed), self.setting
        frame = simulate_pass(rng, vehicle, setting.scanner, setting.conditions, motion=self.motion).roll.frame()
        feed = [Arrival(Frame(frame.points, "mm") if setting.is_still else frame, 0)]
        return PassSource(str(self.seed), lambda: feed)


def study(vehicles: int = 4, rounds: int = 12, seed: int = 0) -> None:
    """Print a90/95 and the answers, for planted faults and ray-cast ones, on so many vehicles of each setting."""
    jobs = [(setting, (seed, at, number)) for at, setting in enumerate(SETTINGS) for number in range(vehicles)]
    pairs = defaultdict[str, list[tuple[Planting, Planting]]](list)
    with ProcessPoolExecutor(thread_count(), multiprocessing.get_context("spawn"), set_thread_count, (1,)) as pool:
        for (setting, _), found in zip(jobs, pool.map(partial(paired_plantings, rounds), jobs), strict=True):
            pairs[setting.name] += found
    print(*_bounds_table(pairs), "", *_answers_table([each for own in pairs.values() for each in own]), sep="\n")


def paired_plantings(rounds: int, job: tuple[Setting, tuple[int, ...]]) -> list[tuple[Planting, Planting]]:
    """Each with the answer to it as planted, and as ray-cast."""
    setting, seed = job
    pipeline, rng = Pipeline("inspect", device="cpu"), np.random.default_rng(seed)
    vehicle = random_vehicle(rng, setting.length_mm)
    first = Roll(vehicle, Motion(lead_mm=_LEAD_MM), setting.scanner, rng)
    reference = make_reference(pipeline, [first.frame()], with_sites=False)
    places = [(unit, place) for unit, each in enumerate(vehicle.units) for place in range(len(each.fasteners))]
    seats = dict(zip(ids_of(vehicle, first, reference), places, strict=True))
    visits = [_Visit(setting, _motion(rng, setting), int(rng.integers(1 << 31))) for _ in range(_PASSES)]
    replayer = Replayer(Engine(pipeline, {None: reference}), Config(task="inspect"))
    trial = run_trial(replayer, [each.source(vehicle) for each in visits], rounds=rounds)
    pairs = []
    for (name, _), together in groupby(trial.plantings, attrgetter("pass_name", "round")):
        plantings = [each for each in together if _can_be_built(each, vehicle, seats)]
        visit = next(each for each in visits if str(each.seed) == name)
        ray_cast = replayer.passes_of(visit.source(_worn(vehicle, plantings, seats))).get(name)
        for each in plantings:
            own = replace(each, id=f"{seed} {each.id}")
            pairs.append((own, replace(own, answer=answer_to(each.fault, each.id, each.spot, ray_cast))))
    return pairs


def _motion(rng: Generator, setting: Setting) -> Motion:
    motion = random_motion(rng)
    if setting.is_still:
        return Motion(lead_mm=rng.uniform(10, 50), lean_deg=motion.lean_deg, yaw_deg=motion.yaw_deg)
    # A long lead only costs time, and a halt leaves a few fasteners out.
    return replace(motion, lead_mm=_LEAD_MM, stop=None, speed=rng.uniform(0.85, 1.3))


def _can_be_built(planting: Planting, vehicle: Vehicle, seats: Mapping[str | None, tuple[int, int]]) -> bool:
    """A reference may list what is no fastener, or take a bent tab for a wire."""
    if planting.id not in seats:
        return planting.spot is not None
    at, place = seats[planting.id]
    return planting.fault.kind != "unlocked" or any(place in held for held in vehicle.units[at].locks)


def _worn(vehicle: Vehicle, plantings: Sequence[Planting], seats: Mapping[str | None, tuple[int, int]]) -> Vehicle:
    for each in plantings:
        kind, size = each.fault.kind, each.fault.size or 0.0
        if each.spot:
            vehicle = _with_stone(vehicle, each.spot, size)
            continue
        at, place = seats[each.id]
        unit = vehicle.units[at]
        if kind == "unlocked":
            unit = replace(unit, locks={held: lock for held, lock in unit.locks.items() if place not in held})
        else:
            sound = unit.fasteners[place]
            changed = {"turn": sound.loosened(size), "lift": sound.loosened(0, size), "missing": sound.removed()}
            unit = unit.with_fastener(place, changed[kind])
        vehicle = vehicle.with_unit(at, unit)
    return vehicle


def _with_stone(vehicle: Vehicle, spot: Vector, width_mm: float) -> Vehicle:
    x, y, z = np.subtract(spot, (0, _LEAD_MM, 0))
    at = max(0, sum(unit.start <= y for unit in vehicle.units) - 1)
    half_height = STONE_HEIGHT * width_mm / 2
    stone = ellipsoid(width_mm, half_height).at(pose(x, y, z + half_height))
    return vehicle.with_unit(at, vehicle.units[at].with_thing(stone, "stone"))


def _bounds_table(pairs: Mapping[str, Sequence[tuple[Planting, Planting]]]) -> Iterator[str]:
    yield "| setting | fault | count | a90/95, planted | ray-cast | difference |\n|---|---|--:|--:|--:|--:|"
    for name, own in pairs.items():
        for kind, form in (("turn", "{:.1f}°"), ("lift", "{:.2f} mm"), ("stone", "{:.1f} mm")):
            of_kind = [each for each in own if each[0].fault.kind == kind]
            planted, ray_cast = (curve_of([pair[side] for pair in of_kind]).a90_95 for side in (0, 1))
            bounds = " | ".join(form.format(each) if each else "none" for each in (planted, ray_cast))
            difference = f"{planted / ray_cast - 1:+.0%}" if planted and ray_cast else "-"
            yield f"| {name} | {kind} | {len(of_kind)} | {bounds} | {difference} |"


def _answers_table(pairs: Sequence[tuple[Planting, Planting]]) -> Iterator[str]:
    yield f"| fault | count | same answer | alarmed, planted / ray-cast | unseen | wrongly ok |\n|---{'|--:' * 5}|"
    for kind in get_args(FaultKind):
        if own := [each for each in pairs if each[0].fault.kind == kind]:
            planted, ray_cast = (Counter(pair[side].answer for pair in own) for side in (0, 1))
            counts = " | ".join(f"{planted[each]} / {ray_cast[each]}" for each in ("alarmed", "unseen", "wrongly_ok"))
            same = np.mean([first.answer == second.answer for first, second in own])
            yield f"| {kind} | {len(own)} | {same:.0%} | {counts} |"


if __name__ == "__main__":
    run_alone(study)
