"""What is kept of a frame's bolts: a baseline of each that has none, and the points of each that may get an alarm."""

from dataclasses import replace

from boltsight.inspection.enrolment import baseline_head, objection
from boltsight.inspection.looking import NEW
from boltsight.inspection.observations import BASELINE, Inspection, Observation, Snapshot
from boltsight.inspection.verdicts import is_creeping
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference
from boltsight.reference.packed import Packed
from boltsight.threads import parallel_map


def with_snapshots(inspection: Inspection, pipeline: Pipeline) -> Inspection:
    reference, observations, snapshots = inspection.reference, [], list(inspection.snapshots)
    new = [seen for seen in inspection.observations if seen.is_new and not seen.at_a_halt]
    baselines = dict(zip(new, parallel_map(lambda seen: baseline_head(seen, pipeline), new), strict=True))
    for seen in inspection.observations:
        if head := baselines.get(seen):
            against = objection(head, seen, reference)
            seen = replace(seen, finding=against or NEW.finding(seen.finding.id, seen.in_reference, reference))
            shows = against.verdict if against else BASELINE
            snapshots.append(Snapshot.of(seen.finding.id, shows, head, reference, seen.spacing))
        elif len(seen.patch) and _is_notable(seen, reference):
            name = None if seen.finding.verdict == "unexpected" else seen.finding.id
            head = replace(seen.in_reference, patch=Packed.of(seen.patch))
            snapshots.append(Snapshot.of(name, seen.finding.verdict, head, reference, seen.spacing))
        observations.append(seen)
    return replace(inspection, observations=observations, snapshots=snapshots)


def _is_notable(seen: Observation, reference: Reference) -> bool:
    found = seen.finding
    return found.verdict != "ok" or is_creeping(found, reference.by_id[found.id].limits, surely=False)
