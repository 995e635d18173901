"""False alarms and changes on simulated vehicles whose parts move and get dirty.

Run as `python -m boltsight_training.everyday_study`. It needs no torch.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from boltsight.errors import InputError
from boltsight.inspection import Verdicts, inspect, make_reference
from boltsight.inspection.registration.coverage import grid_of
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference
from boltsight.result import ALARMS, Change
from boltsight_training.simulator.conditions import EVERYDAY
from boltsight_training.simulator.everyday import SOUND_PASSES, EverydayVehicle
from boltsight_training.simulator.faults import with_bar, with_cube, with_dropped_cover, with_faults
from boltsight_training.simulator.passes import STEADY, SimulatedPass, TrueChange
from boltsight_training.simulator.rolling import random_motion
from boltsight_training.standalone import run_alone

#: By the name of a table's row, and by what is counted.
Counts = defaultdict[str, defaultdict[str, float]]

# Each vehicle gets a reference from so many sound passes.
_REFERENCES = (1, SOUND_PASSES)
# The smaller reference raises more, so fewer passes give its rate.
_COMPARED_PASSES = 6
# Each is an everyday pass, but for this.
_HARD_CONDITIONS = {
    "just washed": replace(EVERYDAY, wash=1),
    "heavy dirt and grease": replace(EVERYDAY, dirt=1, grease=1),
    "rain and glints": replace(EVERYDAY, rain=1, glints=1),
    "snow and ice": replace(EVERYDAY, snow=1, ice=1),
}
_HARD_SPEEDS = (0.4, 2.0)
# Each vehicle makes so many passes with things that have come or gone.
_WORN_PASSES = 3
# Each of those has a cube of each of these sides, where there is room.
_CUBES_MM = (8, 10, 12, 14, 20)
# And a cover that has dropped, by one of these in turn.
_DROPS_MM = (10, 20, 40)
# The share of the covers that are lost, and of the free spots that get a stone.
_CHANGED = 0.3
# A thing is found where its middle lies this near to the box of a change. It may have swung with its part.
_NEAR_MM = 15.0


def study(vehicles: int = 10, passes: int = 20, seed: int = 0) -> None:
    """Print what sound passes raise, by the reference and by the conditions; and which things are found."""
    pipeline = Pipeline("bolts", device="cpu")
    quiet: Counts = defaultdict(lambda: defaultdict(float))
    things: Counts = defaultdict(lambda: defaultdict(float))
    for number in range(vehicles):
        vehicle = EverydayVehicle(seed, number)
        frames = [each.roll.frame() for each in vehicle.sound_passes]
        references = {count: make_reference(pipeline, frames[:count], with_sites=False) for count in _REFERENCES}
        advised = {SOUND_PASSES: references[SOUND_PASSES]}
        for index in range(passes):
            later = vehicle.passing("everyday", index)
            for count, verdicts in _inspected(pipeline, later, references if index < _COMPARED_PASSES else advised):
                _count_false(quiet[f"everyday, reference of {count}"], vehicle, later, references[count], verdicts)
        for name, later in _hard_passes(vehicle):
            for count, verdicts in _inspected(pipeline, later, advised):
                _count_false(quiet[name], vehicle, later, references[count], verdicts)
        for later in _worn_passes(vehicle):
            for count, verdicts in _inspected(pipeline, later, references):
                for name, is_found in _things(vehicle, later, verdicts):
                    things[name][f"in view {count}"] += 1
                    things[name][f"found {count}"] += is_found
    print(*_quiet_table(quiet), "", *_things_table(things), sep="\n")


def _hard_passes(vehicle: EverydayVehicle) -> Iterator[tuple[str, SimulatedPass]]:
    index = vehicle.number
    for name, conditions in _HARD_CONDITIONS.items():
        yield name, vehicle.passing(name, index, conditions)
    at_its_speed = replace(EVERYDAY, speed=0)
    for speed in _HARD_SPEEDS:
        name = f"{speed:g} times the speed"
        yield name, vehicle.passing(name, index, at_its_speed, replace(STEADY, speed=speed))
    name = "a halt, with lean and yaw"
    rng = vehicle.rng("motion", index)
    yield name, vehicle.passing(name, index, at_its_speed, replace(random_motion(rng), stop=rng.uniform(0.2, 0.8)))


def _worn_passes(vehicle: EverydayVehicle) -> Iterator[SimulatedPass]:
    """The last has a bar too."""
    for index in range(_WORN_PASSES):
        rng = vehicle.rng("wear", index)
        worn = vehicle.sound
        for side_mm in reversed(_CUBES_MM):
            with suppress(ValueError):  # no unit has room for it
                worn = with_cube(rng, worn, side_mm)
        worn = with_dropped_cover(rng, with_faults(rng, worn, fasteners=0, things=_CHANGED), _DROPS_MM[index])
        if index == _WORN_PASSES - 1:
            worn = with_bar(rng, worn)
        yield vehicle.passing("worn", vehicle.number + index, worn=worn)


def _inspected(
    pipeline: Pipeline, later: SimulatedPass, references: Mapping[int, Reference]
) -> Iterator[tuple[int, Verdicts]]:
    prepared = pipeline.prepare(later.roll.frame())
    for count, reference in references.items():
        try:
            yield count, inspect(pipeline, prepared, None, reference).verdicts
        except InputError:  # it fits nowhere, so nothing is compared
            yield count, Verdicts()


def _count_false(
    counts: defaultdict[str, float],
    vehicle: EverydayVehicle,
    later: SimulatedPass,
    reference: Reference,
    verdicts: Verdicts,
) -> None:
    """A pass in doubt counts as an alarm. Snow and ice have really come, so a change there is not false."""
    grid = grid_of(reference)
    metres = vehicle.sound.length / 1000
    counts["passes"] += 1
    counts["metres"] += metres
    counts["watched"] += metres * grid.share(None, reference.zones)
    counts["compared"] += metres * grid.share(verdicts.covered, reference.zones)
    counts["fasteners"] += len(reference.bolts)
    counts["ok"] += sum(each.verdict == "ok" for each in verdicts.findings)
    counts["alarms"] += sum(each.verdict in ALARMS for each in verdicts.findings) + bool(verdicts.diagnosis)
    counts["changes"] += sum(
        not any(_meet(vehicle, truth, change) for truth in later.changes) for change in verdicts.changes
    )


def _meet(vehicle: EverydayVehicle, truth: TrueChange, change: Change) -> bool:
    offset = vehicle.sound_passes[0].roll.where(truth.point, truth.unit) - change.center
    is_near = (abs(offset) < np.divide(change.extent, 2) + _NEAR_MM).all()
    return change.change == truth.change and bool(is_near)


def _things(vehicle: EverydayVehicle, later: SimulatedPass, verdicts: Verdicts) -> Iterator[tuple[str, bool]]:
    """For each thing in view, what it is and whether it was reported. A bar counts only as a bar."""
    for truth in later.changes:
        found = [change for change in verdicts.changes if _meet(vehicle, truth, change)]
        if not truth.in_view:
            continue
        if truth.what == "cube":
            yield f"cube of {2 * truth.reach_mm / np.sqrt(3):2.0f} mm", bool(found)
        elif truth.what == "bar":
            yield "bar", any(change.label == "bar" for change in found)
        else:
            yield "lost cover" if truth.what == "cover" else truth.what, bool(found)


def _quiet_table(rows: Counts) -> Iterator[str]:
    yield "| sound passes | count | metres | false alarms | false changes | both, in 100 m | watched | compared | ok |"
    yield "|---" + "|--:" * 8 + "|"
    for name, counts in rows.items():
        metres = counts["metres"]
        whole = [f"{counts[each]:.0f}" for each in ("passes", "metres", "alarms", "changes")]
        rate = 100 * (counts["alarms"] + counts["changes"]) / metres
        shares = counts["watched"] / metres, counts["compared"] / metres, counts["ok"] / counts["fasteners"]
        yield f"| {' | '.join([name, *whole, f'{rate:.1f}', *(f'{share:.0%}' for share in shares)])} |"


def _things_table(rows: Counts) -> Iterator[str]:
    yield f"| found | {' | '.join(f'reference of {count}' for count in _REFERENCES)} |"
    yield "|---" + "|--:" * len(_REFERENCES) + "|"
    for name, counts in sorted(rows.items()):
        found = (f"{counts[f'found {count}']:.0f} of {counts[f'in view {count}']:.0f}" for count in _REFERENCES)
        yield f"| {name} | {' | '.join(found)} |"


if __name__ == "__main__":
    run_alone(study)
