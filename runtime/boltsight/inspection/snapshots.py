"""What is kept of a frame's bolts: a baseline of each that has none, and the points of each that may get an alarm."""

from dataclasses import replace

from boltsight.inspection.comparing import has_lock
from boltsight.inspection.drafting import with_patch
from boltsight.inspection.looking import NEW, fastener_near
from boltsight.inspection.observations import BASELINE, Inspection, Observation, Snapshot
from boltsight.inspection.verdicts import is_creeping, unseen
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed
from boltsight.threads import parallel_map

# A head that is drawn out by more, beside its type's, was followed at a wrong speed.
_MOST_STRETCH = 0.15
_WITHOUT_ITS_LOCK = unseen("no_baseline", "its type has a locking wire or split pin, and the scan shows none")


def with_snapshots(inspection: Inspection, pipeline: Pipeline) -> Inspection:
    reference, observations, snapshots = inspection.reference, [], list(inspection.snapshots)
    new = [seen for seen in inspection.observations if seen.is_new and not seen.at_a_halt]
    baselines = dict(zip(new, parallel_map(lambda seen: _baseline(seen, pipeline), new), strict=True))
    for seen in inspection.observations:
        if head := baselines.get(seen):
            is_whole = _keeps_its_lock(head, seen, reference)
            judgement, shows = (NEW, BASELINE) if is_whole else (_WITHOUT_ITS_LOCK, "unseen")
            seen = replace(seen, finding=judgement.finding(seen.finding.id, seen.in_reference, reference))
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


def _keeps_its_lock(head: MeasuredHead, seen: Observation, reference: Reference) -> bool:
    """A baseline that lacks its type's lock, lost or too thin for this pass, would be `ok` without it for good."""
    bolt = reference.by_id[seen.finding.id]
    return bolt.accepted or not has_lock(bolt.head, reference.spacing) or has_lock(head, seen.spacing)


def _baseline(seen: Observation, pipeline: Pipeline) -> MeasuredHead | None:
    """As a reference would store it. A head of another make than its type's has to be known by the networks."""
    of_type = seen.in_reference
    if head := seen.as_it_is:
        offsets = head.patch.unpacked()
    elif (found := fastener_near(seen.patch, of_type, pipeline)) and of_type.is_at(found):
        # Along the part, the type knows its place better than one pass does.
        offsets, rise = seen.patch - (found.center - of_type.center), (found.center - of_type.center) @ of_type.axis
        head = replace(found, center=of_type.center + rise * of_type.axis, stretch=of_type.stretch)
    else:
        return None
    head = with_patch(head, offsets.astype("float32"), seen.spacing)
    is_usable = abs(head.stretch / of_type.stretch - 1) < _MOST_STRETCH and head.shows_turn >= of_type.shows_turn
    return head if is_usable else None
