"""Changes on simulated vehicles whose parts move: `python -m boltsight_training.change_study`. It needs no torch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.random import Generator

from boltsight.errors import InputError
from boltsight.inspection import Verdicts, inspect, make_reference
from boltsight.inspection.registration.coverage import grid_of
from boltsight.pipeline import Pipeline
from boltsight.result import Change
from boltsight_training.cli import run_alone
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.bogies import random_flank, random_underside
from boltsight_training.simulator.conditions import EVERYDAY
from boltsight_training.simulator.faults import with_bar, with_cube, with_faults
from boltsight_training.simulator.passes import SimulatedPass, TrueChange, simulate_pass
from boltsight_training.simulator.rolling import Motion
from boltsight_training.simulator.vehicles import Vehicle

#: By the number of sound passes in the reference, and by what is counted.
Counts = dict[int, defaultdict[str, float]]

_SCANNER = Scanner((0.6, 0.6))
_LENGTH_MM = 2000.0
# Each vehicle gets a reference from so many sound passes.
_SOUND_PASSES = (1, 5)
# Each later pass has one cube of these sides.
_CUBES_MM = (8, 10, 12, 14)
# The share of the covers that are lost, and of the free spots that get a stone.
_CHANGED = 0.2
# A change is found where one is reported this far beyond its own reach.
_NEAR_MM = 15.0


def study(vehicles: int = 6, seed: int = 0) -> None:
    """Every third vehicle is seen from the side. All passes are everyday ones, and every second runs turned round."""
    pipeline = Pipeline("bolts", device="cpu")
    counts: Counts = {passes: defaultdict(float) for passes in _SOUND_PASSES}
    for number in range(vehicles):
        rng = np.random.default_rng([seed, number])
        is_flank = number % 3 == 2
        sound = random_flank(rng, _LENGTH_MM) if is_flank else random_underside(rng, _LENGTH_MM)
        _count(pipeline, rng, sound, counts)
    print("| sound passes |", " | ".join(map(str, _SOUND_PASSES)), "|")
    print("|---|" + "--:|" * len(_SOUND_PASSES))
    for name in sorted({name for own in counts.values() for name in own}):
        print(f"| {name} |", " | ".join(f"{own[name]:.4g}" for own in counts.values()), "|")


def _count(pipeline: Pipeline, rng: Generator, sound: Vehicle, counts: Counts) -> None:
    first, *others = (_everyday_pass(rng, sound, sound, number) for number in range(max(_SOUND_PASSES)))
    frames = [each.roll.frame() for each in (first, *others)]
    try:
        references = {passes: make_reference(pipeline, frames[:passes], with_sites=False) for passes in _SOUND_PASSES}
    except InputError:
        counts[max(_SOUND_PASSES)]["vehicles left out, as a sound pass did not align"] += 1
        return
    for number, side_mm in enumerate(_CUBES_MM):
        later = _everyday_pass(rng, sound, _worn(rng, sound, side_mm, has_bar=number % 2 == 1), number)
        prepared = pipeline.prepare(later.roll.frame())
        for passes, reference in references.items():
            try:
                verdicts = inspect(pipeline, prepared, None, reference).verdicts
            except InputError:
                verdicts = Verdicts()
            grid = grid_of(reference)
            metres = sound.length / 1000
            counts[passes]["metres passed"] += metres
            counts[passes]["metres watched"] += metres * grid.share(None, reference.zones)
            counts[passes]["metres compared"] += metres * grid.share(verdicts.covered, reference.zones)
            uncompared = np.reshape(grid.uncompared(verdicts.covered), (-1, 2)) + reference.origin_mm[reference.travel]
            for outcome in _outcomes(first, later, verdicts.changes, uncompared, side_mm):
                counts[passes][outcome] += 1


def _everyday_pass(rng: Generator, sound: Vehicle, worn: Vehicle, number: int) -> SimulatedPass:
    motion = Motion(wobble=0.03, lead_mm=30, sway_mm=2, bounce_mm=1, turned=number % 2 == 1)
    return simulate_pass(rng, sound, _SCANNER, EVERYDAY, worn=worn, motion=motion)


def _worn(rng: Generator, sound: Vehicle, side_mm: float, *, has_bar: bool) -> Vehicle:
    worn = sound
    with suppress(ValueError):  # no unit has room for it
        worn = with_cube(rng, sound, side_mm)
    worn = with_faults(rng, worn, things=_CHANGED)
    return with_bar(rng, worn) if has_bar else worn


def _outcomes(
    first: SimulatedPass, later: SimulatedPass, said: Sequence[Change], uncompared: np.ndarray, side_mm: float
) -> Iterator[str]:
    """`uncompared` is (N, 2): the stretches of y that the pass has told as such."""

    def meet(truth: TrueChange, change: Change) -> bool:
        distance_mm = np.linalg.norm(first.roll.where(truth.point, truth.unit) - change.center)
        return change.change == truth.change and bool(distance_mm < truth.reach_mm + _NEAR_MM)

    for truth in (each for each in later.changes if each.in_view):
        name = f"cubes of {side_mm:2} mm" if truth.what == "cube" else f"{truth.what}s"
        found = [each for each in said if meet(truth, each)]
        y = first.roll.where(truth.point, truth.unit)[1]
        if truth.what == "bar" and sum(each.label == "bar" for each in found) > 1:
            yield "bars found in pieces"
        elif found:
            yield f"{name} found"
        elif any(start <= y + _NEAR_MM and y - _NEAR_MM <= end for start, end in uncompared):
            yield "in a stretch told as uncompared"
        else:
            yield f"{name} missed"
    yield from ("false changes" for each in said if not any(meet(truth, each) for truth in later.changes))


if __name__ == "__main__":
    run_alone(study)
