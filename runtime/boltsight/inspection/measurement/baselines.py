"""A head as a reference or a vehicle's history stores it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boltsight.frame import Frame
from boltsight.geometry.poses import Pose
from boltsight.inspection.measurement.centring import centred
from boltsight.inspection.measurement.fastener import compare
from boltsight.inspection.measurement.locks import has_lock, may_have_a_lock
from boltsight.inspection.measurement.looks import Look
from boltsight.inspection.measurement.readings import Candidate, Reading
from boltsight.inspection.measurement.zones import CLEAN_NOISE_MM
from boltsight.inspection.registration.rigid.matching import SAME_WIDTH_SHARE
from boltsight.pipeline import Pipeline
from boltsight.reference.heads import MeasuredHead


def with_patch(head: MeasuredHead, offsets: np.ndarray, spacing: float) -> MeasuredHead:
    """A detection with the (N, 3) points about it, ready to be stored."""
    head = centred(replace(head, shows_turn=True), offsets, spacing)
    against_itself = compare(head, spacing, head.patch.unpacked(), spacing).measurement
    return replace(head, shows_turn=against_itself.turn is not None)


class SuspectedHead(NamedTuple):
    """A place that may hold a fastener."""

    pose: Pose
    #: (N, 3) points from its center.
    offsets: np.ndarray


def fasteners_at(guesses: Sequence[SuspectedHead], pipeline: Pipeline) -> list[MeasuredHead | None]:
    """For each, its head if the networks take it for one. They are laid side by side, and measured as one frame."""
    if not guesses:
        return []
    # No patch about one of them reaches the points of the next.
    apart_mm = 4 * max(abs(each.offsets).max(initial=each.pose.radius) for each in guesses)
    places = np.outer(np.arange(len(guesses)), (apart_mm, 0, 0)).astype(np.float32)
    laid = list(zip(guesses, places, strict=True))
    prepared = pipeline.prepare(Frame(np.concatenate([guess.offsets + place for guess, place in laid]), "mm"))
    poses = [Pose(prepared.cloud.from_input(place), guess.pose.axis, guess.pose.radius) for guess, place in laid]
    bolts = pipeline.measure_each(prepared, poses, may_reject=True)
    return [
        replace(MeasuredHead.of(bolt, prepared.cloud), center=guess.pose.center - place + bolt.center) if bolt else None
        for (guess, place), bolt in zip(laid, bolts, strict=True)
    ]


def with_candidate(look: Look, stored_spacing: float, pipeline: Pipeline) -> Look:
    """A look at a fastener that awaits a baseline, with the head that could become one, if there is such."""
    measured, before = look.measurement, look.head
    if measured.enrolment is None or (head := _as_it_is(look, pipeline)) is None:
        return look
    is_locked = has_lock(head, look.spacing)
    # Where its type has nothing, a thin thing in one pass is a glint or a clod, unless it is clearly a lock.
    if may_have_a_lock(head, look.spacing) and not (is_locked or may_have_a_lock(before, stored_spacing)):
        head = replace(head, may_be_locked=False)
    candidate = Candidate(
        rise=measured.main_lift or Reading(_rise_mm(head, before), CLEAN_NOISE_MM),
        is_same_make=(head.kind, head.size) == (before.kind, before.size),
        lacks_lock=has_lock(before, stored_spacing) and not is_locked,
    )
    enrolment = replace(measured.enrolment, candidate=candidate)
    return replace(look, measurement=replace(measured, enrolment=enrolment), candidate=head)


def _as_it_is(look: Look, pipeline: Pipeline) -> MeasuredHead | None:
    """A head of another make than its type's has to be known by the networks."""
    of_type = look.head
    if head := look.head_as_measured:
        offsets = head.patch.unpacked()
    elif (found := fasteners_at([SuspectedHead(of_type, look.patch)], pipeline)[0]) and of_type.is_at(found):
        shift = found.center - of_type.center
        offsets = look.patch - shift
        # Along the part, the type knows its place better than one pass does.
        center = of_type.center + (shift @ of_type.axis) * of_type.axis
        head = replace(found, center=center, stretch=of_type.stretch)
    else:
        return None
    head = with_patch(head, offsets.astype(np.float32), look.spacing)
    is_distorted = abs(head.stretch / of_type.stretch - 1) >= SAME_WIDTH_SHARE
    has_lost_its_turn = of_type.shows_turn and not head.shows_turn
    return None if is_distorted or has_lost_its_turn else head


def _rise_mm(head: MeasuredHead, before: MeasuredHead) -> float:
    if head.height and before.height:
        return head.height - before.height
    return float((head.center - before.center) @ before.axis)
