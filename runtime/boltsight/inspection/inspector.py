"""One frame against a reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from boltsight.bolts.sizes import SIZES
from boltsight.frame import Frame, Vector
from boltsight.inspection.alignment import align
from boltsight.inspection.evidence import Reading, measure_lift, seat_is_empty
from boltsight.inspection.heads import NO_POINTS, Head
from boltsight.inspection.matching import alike
from boltsight.inspection.reference import Expected, Reference
from boltsight.inspection.registration import Alignment
from boltsight.inspection.scene import Scene, Surface
from boltsight.inspection.verdicts import Judgement, judge
from boltsight.pipeline import Pipeline
from boltsight.result import Finding, Result

# A scan that is stretched across a part may be stretched in height by about this share of that, which cannot be seen.
_HIDDEN_STRETCH = 0.15


@dataclass(frozen=True, eq=False)
class Sighting:
    """A finding, with what a picture of it needs. `patch` is the scan's points there, in the reference's mm."""

    finding: Finding
    in_reference: Head
    in_scan: Head
    patch: np.ndarray = field(default_factory=lambda: NO_POINTS, repr=False)
    source: str | None = None


@dataclass(frozen=True, eq=False)
class Inspection:
    sightings: Sequence[Sighting]

    @property
    def findings(self) -> list[Finding]:
        """The reference's bolts in order, then the unexpected ones."""
        return [sighting.finding for sighting in self.sightings]


def inspect(pipeline: Pipeline, frame: Frame, result: Result, reference: Reference) -> Inspection:
    """`result` is the pipeline's, for this frame. Raises InputError where the frame does not align."""
    scene = Scene(pipeline, frame, result)
    alignment = align(scene, reference.surface, reference.landmarks, scene.as_declared(reference.origin_mm))
    to_reference, sightings = alignment.transform, []
    found = [to_reference.carry(head) for head in scene.heads]
    source = " ".join(filter(None, (frame.source, None if frame.seq is None else f"#{frame.seq}"))) or None

    def note(name: str, head: Head, patch: np.ndarray, judgement: Judgement) -> None:
        finding = _finding(name, reference.to_input(head.center, frame.units), judgement)
        sightings.append(Sighting(finding, head, to_reference.inverse.carry(_bare(head)), patch, source))

    def patch_at(head: Head) -> np.ndarray:
        in_scan = to_reference.inverse.carry(_bare(head))
        return to_reference.carry(replace(in_scan, patch=scene.patch(in_scan))).patch

    pitch = max(reference.pitch, scene.survey.pitch)
    for bolt in reference.bolts:
        patch = patch_at(bolt.head)
        note(bolt.id, bolt.head, patch, _examine(bolt, patch, found, scene, alignment, pitch))
    known = [*(bolt.head for bolt in reference.bolts), *reference.struck_out]
    strangers = [head for head in found if not any(place.is_at(head) for place in known)]
    # Something with no hexagon, which the reference shows too and where nobody saw a bolt, is a look-alike.
    strangers = [head for head in strangers if head.corner is not None or not _was_there(head, reference)]
    for head, name in zip(strangers, unexpected_ids(reference), strict=False):
        note(name, head, patch_at(head), Judgement("unexpected", "the reference has no bolt here"))
    return Inspection(sightings)


def unexpected_ids(reference: Reference) -> Iterator[str]:
    taken = {bolt.id for bolt in reference.bolts}
    return (name for number in count(1) if (name := f"X{number}") not in taken)


def warm_up() -> None:
    """Compile the kernels that only inspection uses."""
    surface = Surface(np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32))
    surface.index.nearest(surface.normals.astype(np.float64), 1, 1.0)


def _examine(
    bolt: Expected, patch: np.ndarray, found: Sequence[Head], scene: Scene, alignment: Alignment, pitch: float
) -> Judgement:
    head = bolt.head
    after = head.to_local(patch)
    if not (np.hypot(after[:, 0], after[:, 1]) < head.radius).any():
        return Judgement(
            "unseen", "the scan has no points there" if len(after) else "it is outside the scan, or hidden"
        )
    if seat_is_empty(head, after, scene.survey.pitch):
        if alignment.sideways_sigma(head) > 0.1 * head.width:
            return Judgement("unseen", "it may be missing, but the alignment is too uncertain there")
        return Judgement("missing", f"its {'stud is bare' if head.kind == 'nut' else 'seat is empty'}")
    now = _head_at(head, found, scene, alignment)
    if now is None:
        return Judgement("unseen", "the scan shows too little of it, or something covers it")
    if not bolt.measured:
        return Judgement("unseen", "it is there, but the reference has no measurement of it to compare with")
    if not alike(now, head):
        tilt = np.degrees(np.arccos(np.clip(now.axis @ head.axis, -1, 1)))
        return Judgement("unseen", f"what is there is {now.width:.0f} mm wide, not {head.width:.0f}, at {tilt:.0f}°")
    turn = None
    if (degrees := head.turn_to(now)) is not None:
        turn = Reading(
            degrees, float(np.linalg.norm([head.angle_sigma, now.angle_sigma, alignment.turn_sigma(head.axis)]))
        )
    lifts = measure_lift(head, head.to_local(head.patch), after, head.to_local(now.center), pitch)
    if lift := lifts.over_seat:
        sigma = np.hypot(lift.sigma, _HIDDEN_STRETCH * alignment.transform.stretch * head.depth)
        lifts = replace(lifts, over_seat=Reading(lift.value, float(sigma)))
    return judge(turn, lifts, SIZES[head.size].thread_pitch if head.size else None, bolt.limits)


def _head_at(place: Head, found: Sequence[Head], scene: Scene, alignment: Alignment) -> Head | None:
    """The search's own detection there; or, where that falls short, a measurement from the expected pose."""
    there = [head for head in found if place.is_at(head)]
    detected = min(there, key=lambda head: np.hypot(*place.to_local(head.center)[:2]), default=None)
    if detected and detected.corner is not None and alike(detected, place):
        return detected
    start = replace(place, center=detected.center) if detected else place
    again = scene.measure(alignment.transform.inverse.carry(_bare(start)))
    again = again and alignment.transform.carry(again)
    return again if again and place.is_at(again) else detected


def _was_there(head: Head, reference: Reference) -> bool:
    return bool(reference.surface.index.nearest(head.center[None], 1, 0.5 * head.depth)[0][0, 0] >= 0)


def _bare(head: Head) -> Head:
    return replace(head, patch=NO_POINTS)


def _finding(name: str, center: Vector, judgement: Judgement) -> Finding:
    lift = round(judgement.lift.value, 4) if judgement.lift else None
    turn = round((round(judgement.turn.value, 3) + 30) % 60 - 30, 3) if judgement.turn else None
    return Finding(name, center, judgement.verdict, lift, turn, judgement.reason)
