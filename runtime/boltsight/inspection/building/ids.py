"""The bolts of a new reference get their ids. One that renews an earlier reference keeps its ids and edits."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from boltsight.inspection.building.editing import take_head
from boltsight.inspection.building.later_passes import MOST_MOVED_MM, are_alike
from boltsight.inspection.fusion import Fusion
from boltsight.inspection.measurement.locks import has_lock
from boltsight.inspection.verdicts import Observation, decide
from boltsight.inspection.verdicts.trends import is_creeping
from boltsight.reference import Expected, Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.places import Places


def with_ids(made: Reference) -> Reference:
    return replace(made, bolts=_numbered(list(made.by_head), made, taken=()))


def with_earlier_ids(made: Reference, since_earlier: Fusion, accepted: Collection[str]) -> Reference:
    """`since_earlier` is what the scans of `made` have shown of the earlier reference."""
    earlier = since_earlier.reference
    unclaimed = Places(made.by_head)
    observations = decide(since_earlier.seen, earlier, "outside").observations
    bolts = []
    in_place = [take_head(unclaimed, old.head) for old in earlier.bolts]
    for old, now, seen in zip(earlier.bolts, in_place, observations, strict=False):
        if seen.look and earlier.is_long and seen.look.measurement.presence == "there":
            now = now or _take_swung(unclaimed, old.head)
        now = now or (seen.look.head_as_measured if seen.look else None)
        bolts.append(_accepted(old, now) if old.id in accepted else _renewed(old, now, seen, made.spacing))
    struck_out = [head for struck in earlier.struck_out if (head := take_head(unclaimed, struck))]
    bolts += _numbered(list(unclaimed), made, taken=earlier.by_id)
    return replace(
        made,
        bolts=bolts,
        struck_out=struck_out,
        stretches=earlier.stretches,
        ignored=earlier.ignored,
        taken_over=since_earlier.changes,
    )


def _take_swung(unclaimed: Places[MeasuredHead], old: MeasuredHead) -> MeasuredHead | None:
    """The nearest of its make, as on a lever that now lies elsewhere."""
    alike = (head for head in unclaimed.within(old.center, MOST_MOVED_MM) if are_alike(head, old))
    nearest = min(alike, key=lambda head: float(np.linalg.norm(head.center - old.center)), default=None)
    if nearest:
        unclaimed.remove(nearest)
    return nearest


def _renewed(old: Expected, now: MeasuredHead | None, seen: Observation, spacing: float) -> Expected:
    """It keeps its earlier state, unless it was seen not to have moved."""
    if not old.measured:
        return _accepted(old, now)
    finding = seen.finding
    # One that lacks an angle can never be `ok`, and a finer scan is what it needs.
    is_still = finding.verdict == "ok" or (finding.cause == "imprecise" and old.lack)
    if not (now and is_still) or is_creeping(finding, old.limits):
        return replace(old, retained=f"{finding.verdict}, {finding.reason}")
    if seen.look and seen.look.measurement.lock and not has_lock(now, spacing):
        return replace(old, retained="these scans show too little of its lock to check that by")
    return _accepted(old, now)


def _accepted(old: Expected, now: MeasuredHead | None) -> Expected:
    if now is None:
        return Expected(old.id, replace(old.head.bare, corner=None, height=None), old.limits, measured=False)
    return Expected(old.id, now, old.limits)


def _numbered(heads: Sequence[MeasuredHead], made: Reference, taken: Collection[str]) -> list[Expected]:
    free_ids = (name for number in count(1) if (name := f"B{number}") not in taken)
    ordered = _along_the_travel(heads, made.travel) if made.is_long else _nearest_first(heads)
    return [replace(made.by_head[head], id=name) for head, name in zip(ordered, free_ids, strict=False)]


def _along_the_travel(heads: Sequence[MeasuredHead], travel: int) -> Iterator[MeasuredHead]:
    """Those that stand abreast, to within a radius, are numbered across."""
    ordered = sorted(heads, key=lambda head: head.center[travel])
    first = 0
    while first < len(ordered):
        end_mm = ordered[first].center[travel] + ordered[first].radius
        end = bisect_right(ordered, end_mm, key=lambda head: head.center[travel])
        yield from sorted(ordered[first:end], key=lambda head: np.delete(head.center, travel).sum())
        first = end


def _nearest_first(heads: Sequence[MeasuredHead]) -> Iterator[MeasuredHead]:
    """From one corner, each time on to the nearest, so that ids run along a row or round a circle."""
    left = Places(heads)
    head = min(heads, key=lambda head: head.center.sum(), default=None)
    while head is not None:
        yield head
        left.remove(head)
        head = next(iter(left.nearest(head.center, 1)), None)
