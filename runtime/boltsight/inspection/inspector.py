"""One frame against a reference. Only the bolts in view are visited."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from boltsight.fasteners import SIZES
from boltsight.inspection.alignment import align
from boltsight.inspection.evidence import Reading, measure_lift, seat_is_empty
from boltsight.inspection.matching import alike
from boltsight.inspection.registration import Alignment
from boltsight.inspection.searched import SearchedFrame
from boltsight.inspection.verdicts import Judgement, doubted, judge, specimen_warning, unseen
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Expected, Reference
from boltsight.reference.heads import NO_POINTS, MeasuredHead
from boltsight.reference.places import Places
from boltsight.result import Finding, Result

# A scan that is stretched across a part may be stretched in height by about this share of that, which cannot be seen.
_HIDDEN_STRETCH = 0.15
# In widths. Where a bolt's place is less sure than this, the bare metal beside it could pass for its empty seat.
_PLACED_WITHIN = 0.1
_OUTSIDE = unseen("outside", "it is outside the scan")


@dataclass(frozen=True, eq=False)
class Observation:
    """A finding, with what a picture of it needs. `patch` is the scan's points there, in the reference's mm."""

    finding: Finding
    in_reference: MeasuredHead
    in_scan: MeasuredHead | None = None
    #: How many points the finding rests on. It stays when the patch is let go.
    points: int = 0
    patch: np.ndarray = field(default_factory=lambda: NO_POINTS, repr=False)
    source: str | None = None


@dataclass(frozen=True, eq=False)
class Inspection:
    """The reference's bolts that the frame covers, in order, and then the unexpected ones. Centers are in `units`."""

    reference: Reference
    units: str | None
    observations: Sequence[Observation]
    warning: str | None = None

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.observations]

    @property
    def without_patches(self) -> "Inspection":
        return replace(self, observations=[replace(each, patch=NO_POINTS) for each in self.observations])

    @property
    def all_findings(self) -> list[Finding]:
        """With the bolts that the frame does not cover."""
        covered = {finding.id: finding for finding in self.findings}
        listed = [
            covered.pop(bolt.id) if bolt.id in covered else _OUTSIDE.finding(bolt.id, center)
            for bolt, center in zip(self.reference.bolts, self.reference.centers(self.units), strict=True)
        ]
        return [*listed, *covered.values()]


def inspect(pipeline: Pipeline, prepared: PreparedFrame, result: Result, reference: Reference) -> Inspection:
    """`result` is the pipeline's, for this frame. Raises InputError where the frame does not align."""
    searched = SearchedFrame(pipeline, prepared, result)
    return compare(searched, reference, align(searched, reference).alignment)


def compare(searched: SearchedFrame, reference: Reference, alignment: Alignment) -> Inspection:
    comparison = _Comparison(searched, reference, alignment)
    observations, warning = with_doubts([*comparison.expected(), *comparison.unexpected()])
    return Inspection(reference, searched.frame.units, observations, warning)


def with_doubts(observations: list[Observation]) -> tuple[list[Observation], str | None]:
    """Doubted, and with the warning, where they may be of another specimen."""
    if warning := specimen_warning([each.finding for each in observations]):
        observations = [replace(each, finding=doubted(each.finding)) for each in observations]
    return observations, warning


def unexpected_ids(reference: Reference) -> Iterator[str]:
    return (name for number in count(1) if (name := f"X{number}") not in reference.by_id)


class _Comparison:
    """Heads and points are in the reference's millimetres, unless their names say otherwise."""

    def __init__(self, searched: SearchedFrame, reference: Reference, alignment: Alignment) -> None:
        self._searched, self._reference, self._alignment = searched, reference, alignment
        self._to_reference, self._to_scan = alignment.transform, alignment.transform.inverse
        self._found = Places(map(self._to_reference.carry, searched.heads))

    def expected(self) -> Iterator[Observation]:
        for head in self._searched.in_view(self._reference.seats, self._to_reference):
            bolt, in_scan = self._reference.by_head[head], self._to_scan.carry(head.bare)
            judgement = self._judge(bolt, patch := self._patch(in_scan))
            if judgement.cause != "hidden" or self._searched.surrounds(in_scan):
                yield self._observation(bolt.id, head, patch, judgement)

    def unexpected(self) -> Iterator[Observation]:
        judgement = Judgement("unexpected", "the reference has no bolt here")
        for head, name in zip(filter(self._is_new, self._found), unexpected_ids(self._reference), strict=False):
            yield self._observation(name, head, self._patch(self._to_scan.carry(head)), judgement)

    def _is_new(self, head: MeasuredHead) -> bool:
        reference = self._reference
        if any(place.is_at(head) for known in (reference.seats, reference.landmarks) for place in known.about(head)):
            return False
        # Something with no angle, which the reference shows too and where nobody saw a bolt, is a look-alike.
        return head.corner is not None or not reference.surface.reaches(head.center[None], head.depth / 2)[0]

    def _observation(self, name: str, head: MeasuredHead, patch: np.ndarray, judgement: Judgement) -> Observation:
        frame = self._searched.frame
        finding = judgement.finding(name, self._reference.to_input(head.center, frame.units))
        source = " ".join(filter(None, (frame.source, None if frame.seq is None else f"#{frame.seq}"))) or None
        return Observation(finding, head, self._to_scan.carry(head.bare), len(patch), patch, source)

    def _patch(self, in_scan: MeasuredHead) -> np.ndarray:
        return self._to_reference.carry(replace(in_scan, patch=self._searched.patch(in_scan))).patch

    def _judge(self, bolt: Expected, patch: np.ndarray) -> Judgement:
        head = bolt.head
        after = head.to_local(patch)
        if not (np.hypot(after[:, 0], after[:, 1]) < head.radius).any():
            return unseen("hidden", "the scan has no points there")
        before = head.to_local(head.patch) if bolt.measured else after[:0]
        if seat_is_empty(head, before, after, self._searched.spacing):
            if self._alignment.sideways_sigma(head) > _PLACED_WITHIN * head.width:
                return unseen("unaligned", "it may be missing, but the alignment is too uncertain there")
            return Judgement("missing", f"its {'stud is bare' if head.shape.middle == 'stud' else 'seat is empty'}")
        now = self._head_at(head)
        if now is None:
            return unseen("hidden", "the scan shows too little of it, or something covers it")
        if not bolt.measured:
            return unseen("no_baseline", "it is there, but the reference has no measurement of it to compare with")
        if not alike(now, head):
            tilt = np.degrees(np.arccos(np.clip(now.axis @ head.axis, -1, 1)))
            return unseen("hidden", f"what is there is {now.width:.0f} mm wide, not {head.width:.0f}, at {tilt:.0f}°")
        return self._judge_movement(bolt, now, after)

    def _judge_movement(self, bolt: Expected, now: MeasuredHead, after: np.ndarray) -> Judgement:
        head, turn, spacing = bolt.head, None, max(self._reference.spacing, self._searched.spacing)
        if (degrees := head.turn_to(now)) is not None:
            sigmas = head.angle_sigma, now.angle_sigma, self._alignment.turn_sigma(head.axis)
            turn = Reading(degrees, float(np.linalg.norm(sigmas)))
        lifts = measure_lift(head, head.to_local(head.patch), after, head.to_local(now.center), spacing)
        if lift := lifts.over_seat:
            sigma = np.hypot(lift.sigma, _HIDDEN_STRETCH * self._to_reference.stretch * head.depth)
            lifts = replace(lifts, over_seat=Reading(lift.value, float(sigma)))
        thread_pitch = SIZES[head.size].thread_pitch if head.size else None
        return judge(turn, lifts, thread_pitch, bolt.limits, head.shape.symmetry)

    def _head_at(self, place: MeasuredHead) -> MeasuredHead | None:
        """The search's own detection there; or, where that falls short, a measurement from the expected pose."""
        there = filter(place.is_at, self._found.about(place))
        detected = min(there, key=lambda head: np.hypot(*place.to_local(head.center)[:2]), default=None)
        if detected and detected.corner is not None and alike(detected, place):
            return detected
        start = replace(place.bare, center=detected.center) if detected else place.bare
        again = self._searched.measure(self._to_scan.carry(start))
        again = again and self._to_reference.carry(again)
        return again if again and place.is_at(again) else detected
