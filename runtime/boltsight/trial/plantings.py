"""What inspection answered to each fault."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

import numpy as np

from boltsight.frame import MM_PER_UNIT, Vector
from boltsight.geometry.poses import Pose
from boltsight.inspection import Observation
from boltsight.inspection.changes.steps import MOST_RIDE_MM
from boltsight.reference import Expected, Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.result import ALARMS, Change, Finding
from boltsight.station import PassSummary
from boltsight.trial.faults import PlantedFault
from boltsight.trial.schedule import APART, Schedule
from boltsight.trial.sources import Replayer, SoundRun, TrialPass

#: `unseen` is no alarm, but keeps the pass from being sound. `ok` is right, for a movement within the limits.
Answer = Literal["alarmed", "unseen", "wrongly_ok", "ok"]

# In mm: a change whose box comes this near to a place is about that place. A person measures it no better.
_SAME_PLACE_MM = 20.0


@dataclass(frozen=True)
class Planting:
    #: The fastener's, or a name for a stone's spot.
    id: str
    #: For a stone: where it lay, in the reference's units.
    spot: Vector | None
    fault: PlantedFault
    answer: Answer
    pass_name: str
    #: The plantings of one round were in their pass together.
    round: int


def planted_rounds(
    runs: Sequence[SoundRun], schedule: Schedule, rounds: int
) -> list[tuple[SoundRun, Mapping[Pose, PlantedFault]]]:
    """About so many inspections of a pass, spread evenly. Each source with locks gets one more, without them."""
    passes = sum(len(run.passes) for run in runs)
    each = max(math.ceil(rounds / passes), math.ceil(APART / len(runs)))
    numbers, planned = count(), list[tuple[SoundRun, Mapping[Pose, PlantedFault]]]()
    for run in runs:
        all_faults = [schedule.faults(next(numbers)) for _ in range(each)]
        locked = [seen.in_reference for own in run.passes for seen in own.by_id.values() if _shows_a_lock(seen)]
        all_faults.append(dict.fromkeys(locked, PlantedFault("unlocked")))
        placed = ({place: faults[place] for place in faults if place in run.placements} for faults in all_faults)
        planned += [(run, faults) for faults in placed if faults]
    return planned


def plantings_of(
    replayer: Replayer,
    run: SoundRun,
    faults: Mapping[Pose, PlantedFault],
    spots: Sequence[Pose],
    number: int,
    is_seeded: Callable[[TrialPass, str], bool],
) -> Iterator[Planting]:
    """A fault counts in those passes that showed its place well enough to measure, and sound."""
    reference = replayer.reference
    planted, places = replayer.with_faults(run, faults)
    for sound in run.passes:
        for place in places:
            fault = faults[place]
            if isinstance(place, MeasuredHead):
                name, spot = reference.by_head[place].id, None
                before = sound.by_id[name]
                is_shown = _shows_a_lock(before) if fault.kind == "unlocked" else is_measured(before.finding)
                is_counted = is_shown and not is_seeded(sound, name)
            else:
                name, spot = f"spot {spots.index(place) + 1}", reference.to_input(place.center)
                is_counted = answer_at(spot, "added", sound) != "alarmed"
            if is_counted:
                answer = answer_to(fault, name, spot, planted.get(sound.name))
                yield Planting(name, spot, fault, answer, sound.name, number)


def answer_to(fault: PlantedFault, name: str, spot: Vector | None, own: TrialPass | None) -> Answer:
    """Of a pass that has it at a spot, or else on the fastener of that name. None is a pass that gave no verdicts."""
    if own is None or own.summary.reference is None:
        return "unseen"
    if spot:
        return answer_at(spot, "added", own)
    return answer_on(own.by_id[name].finding, is_beyond_limits(fault, own.summary.reference.by_id[name]))


def is_measured(finding: Finding) -> bool:
    """Whether a sound pass has a reading of it, however rough, and no alarm."""
    has_reading = finding.turn_deg is not None or finding.lift_mm is not None
    return has_reading and finding.verdict not in ALARMS and finding.cause != "doubted"


def is_beyond_limits(fault: PlantedFault, bolt: Expected) -> bool:
    limit = {"turn": bolt.limits.turn_deg, "lift": bolt.limits.lift_mm}.get(fault.kind)
    return limit is None or fault.size is None or (limit != "off" and fault.size > limit)


def answer_on(finding: Finding, is_faulty: bool) -> Answer:
    if finding.verdict in ALARMS:
        return "alarmed"
    if finding.verdict == "unseen":
        return "unseen"
    return "wrongly_ok" if is_faulty else "ok"


def answer_at(center: Vector, way: str, own: TrialPass) -> Answer:
    """For a thing that was `added` or `removed` there, in the reference's units."""
    summary = own.summary
    reference = summary.reference
    assert reference
    if any(each.change == way and is_at(each, center, reference) for each in changes_of(summary)):
        return "alarmed"
    is_uncompared = any(start <= center[reference.travel] <= end for start, end in summary.uncompared)
    return "unseen" if is_uncompared or (summary.diagnosis and summary.diagnosis.withheld) else "wrongly_ok"


def changes_of(summary: PassSummary) -> list[Change]:
    """With its unexpected bolts, as a stone may pass for one."""
    unexpected = [each for each in summary.findings if each.verdict == "unexpected"]
    return [*summary.changes, *(Change("added", each.center, (0, 0, 0)) for each in unexpected)]


def is_at(change: Change, center: Vector, reference: Reference) -> bool:
    """It may lie farther off in the direction that the fasteners face, as its part rides on springs."""
    beyond = abs(np.subtract(center, change.center)) - np.divide(change.extent, 2)
    allowed_mm = _SAME_PLACE_MM + MOST_RIDE_MM * abs(reference.bolts[0].head.axis)
    return bool((beyond * MM_PER_UNIT[reference.units] < allowed_mm).all())


def _shows_a_lock(seen: Observation) -> bool:
    return bool(seen.look and seen.look.measurement.lock == "there" and is_measured(seen.finding))
