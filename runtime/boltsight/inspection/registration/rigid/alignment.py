"""Lays a scan on its reference, or refuses: a wrong alignment would give wrong verdicts.

Each hypothesis gets one log-likelihood ratio. The best one has to beat "it is another part", whose ratio is 0, and
every hypothesis that lays the scan elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.increments import PARAMETERS
from boltsight.geometry.poses import Pose
from boltsight.inspection.registration.rigid import evidence, matching
from boltsight.inspection.registration.rigid.agreement import (
    ELSEWHERE_MM,
    SurfaceAgreement,
    count_unmatched,
    surface_agreement,
    surface_near,
)
from boltsight.inspection.registration.rigid.evidence import ENOUGH, MAX_OFFSET_MM, MAX_STRAIN, USUAL_STRAIN
from boltsight.inspection.registration.rigid.icp import FACE_DIAGONAL_MM, Alignment, SurfaceSample, refine
from boltsight.inspection.registration.rigid.matching import ROUGH_CENTER_MM, SEARCHED_ROTATION_RAD
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.inspection.registration.rigid.site_search import empty_seats
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead

__all__ = ["RegistrationFailure", "align", "count_unmatched"]


class RegistrationFailure(InputError):
    """The scan does not align. `apart` is set where it merely shares too little with the reference to tell."""

    def __init__(self, cause: str, apart: bool = False) -> None:
        super().__init__(f"does not align with the reference: {cause}")
        self.apart = apart


def align(frame: SearchedFrame, reference: Reference) -> Alignment:
    """By its bolts; failing that, by its empty seats too, or by its surface. Raises RegistrationFailure."""
    search = _PoseSearch(frame, reference)
    search.by_pattern(frame.heads)
    if search.failure() and (seats := empty_seats(frame, search.expected_heads())):
        search.by_pattern([*frame.heads, *seats])
    if search.failure():
        search.by_surface()
    if failure := search.failure():
        raise failure
    return search.best.alignment


class _Terms(NamedTuple):
    """The terms of a log-likelihood ratio."""

    pose: float
    strain: float
    positions: float
    angles: float
    shape: float
    overlap: float


@dataclass(frozen=True, eq=False)
class _PoseHypothesis:
    alignment: Alignment
    terms: _Terms
    surface: SurfaceAgreement
    #: How far it may misplace a typical bolt, as a standard deviation.
    sigma_mm: float

    @property
    def log_likelihood_ratio(self) -> float:
        return sum(self.terms)

    def failure(self) -> RegistrationFailure | None:
        """Why it cannot be accepted even without a rival."""
        if self.log_likelihood_ratio < ENOUGH:
            return self._lack_of_evidence()
        # The reference's own scan may add to the strain.
        if self.alignment.transform.stretch > MAX_STRAIN + 2 * USUAL_STRAIN:
            return RegistrationFailure("it is stretched or sheared too far")
        if self.sigma_mm > ROUGH_CENTER_MM:
            return RegistrationFailure("too few bolts and edges fix its place", apart=True)
        return None

    def _lack_of_evidence(self) -> RegistrationFailure:
        """Names the term that speaks most against it, if any clearly does."""
        terms = self.terms
        causes = [
            (terms.shape, RegistrationFailure("its surface differs. Is it another part?")),
            (terms.positions + terms.strain, RegistrationFailure("its bolts are in other places. Is it another part?")),
        ]
        worst, failure = min(causes, key=lambda cause: cause[0])
        if worst < -ENOUGH / 2:
            return failure
        if terms.overlap < -ENOUGH:
            return RegistrationFailure("they have too little surface in common", apart=True)
        return RegistrationFailure("too few bolts and edges fix its place", apart=True)


class _PoseSearch:
    def __init__(self, frame: SearchedFrame, reference: Reference) -> None:
        self._frame = frame
        self._reference = reference
        self._declared = frame.as_declared(reference.origin_mm)
        self._sample = SurfaceSample.of(frame.surface, frame.heads)
        self._hypotheses: list[_PoseHypothesis] = []
        self._tried: list[Sequence[matching.HeadPair]] = []
        if len(self._sample.points) < PARAMETERS:
            raise RegistrationFailure("it shows too little surface beside its bolts", apart=True)

    @property
    def best(self) -> _PoseHypothesis:
        return max(self._hypotheses, key=lambda hypothesis: hypothesis.log_likelihood_ratio)

    def failure(self) -> RegistrationFailure | None:
        """Why no hypothesis can be accepted so far."""
        if not self._hypotheses:
            return RegistrationFailure("they have too little surface in common", apart=True)
        best = self.best
        if failure := best.failure():
            return failure
        close = (each for each in self._hypotheses if each.log_likelihood_ratio > best.log_likelihood_ratio - ENOUGH)
        if any(self._distance_mm(each, best) > ELSEWHERE_MM for each in close):
            cause = "it fits in more than one place; include more bolts, or an edge of the part"
            return RegistrationFailure(cause, apart=True)
        return None

    def expected_heads(self) -> list[MeasuredHead]:
        """The reference's heads that the frame may show, where it declares them to be."""
        known = self._frame.in_view(self._reference.landmarks, self._declared, MAX_OFFSET_MM)
        return [head.transformed(self._declared.inverse) for head in known]

    def by_pattern(self, heads: Sequence[MeasuredHead]) -> None:
        landmarks = self._reference.landmarks
        for guess in matching.guesses(heads, landmarks, self._declared):
            if guess.pairs in self._tried or self._is_hopeless(guess):
                continue
            self._tried.append(guess.pairs)
            surface = surface_near(guess.transform, self._frame, self._reference)
            alignment = refine(guess.transform, self._sample, surface, guess.pairs, ELSEWHERE_MM)
            # Heads at the far end may meet their true partners only once the strain is known.
            pairs = matching.pairs_under(alignment.transform, heads, landmarks)
            if pairs != guess.pairs:
                alignment = refine(alignment.transform, self._sample, surface, pairs, FACE_DIAGONAL_MM)
            self._weigh(alignment, heads)

    def by_surface(self) -> None:
        surface = surface_near(self._declared, self._frame, self._reference)
        if not len(surface.points):
            return
        # While points are paired from afar, a strain would only shrink the scan onto the nearest surface.
        rough = refine(self._declared, self._sample, surface, [], 2 * MAX_OFFSET_MM, with_strain=False)
        self._weigh(refine(rough.transform, self._sample, surface, [], ELSEWHERE_MM), self._frame.heads)

    def _is_hopeless(self, guess: matching.PoseGuess) -> bool:
        """Whether it would be no rival to an acceptable hypothesis, even if all of its surface agreed."""
        if not self._hypotheses or self.best.failure():
            return False
        best = self.best
        # It may compare more of the surface than the best one does, and so have more edges to show for itself.
        by_chance = round(best.surface.by_chance / best.surface.overlap)
        surface = evidence.of_shape(0, by_chance, len(self._sample.points)) + evidence.of_overlap(1)
        return guess.log_likelihood_ratio + surface < best.log_likelihood_ratio - ENOUGH

    def _weigh(self, alignment: Alignment, heads: Sequence[MeasuredHead]) -> None:
        transform = alignment.transform
        move = transform.after(self._declared.inverse)
        surface = surface_near(transform, self._frame, self._reference)
        if move.angle > SEARCHED_ROTATION_RAD or not len(surface.points):
            return
        pairs = matching.pairs_under(transform, heads, self._reference.landmarks)
        axis = pairs[0].known.axis if pairs else surface.up
        unmatched = count_unmatched(transform, self._frame, self._reference)
        agreement = surface_agreement(transform, self._sample, self._frame, self._reference)
        terms = _Terms(
            pose=evidence.of_pose(move, self._declared(self._sample.points.mean(axis=0))),
            strain=evidence.of_strain(transform),
            positions=matching.position_evidence(pairs, transform) + evidence.of_unmatched(unmatched),
            angles=matching.angle_evidence(pairs, transform, alignment.turn_sigma(axis)),
            shape=evidence.of_shape(agreement.conflicts, agreement.by_chance, len(self._sample.points)),
            overlap=evidence.of_overlap(agreement.overlap),
        )
        middle = Pose(alignment.middle, axis, self._sample.radius_mm)
        places = [middle, *self._frame.in_view(self._reference.landmarks, transform)]
        sigma_mm = float(np.median([alignment.sideways_sigma(place) for place in places]))
        self._hypotheses.append(_PoseHypothesis(alignment, terms, agreement, sigma_mm))

    def _distance_mm(self, first: _PoseHypothesis, second: _PoseHypothesis) -> float:
        """How far apart they lay the scan's points, on average."""
        points = self._sample.points
        offsets = first.alignment.transform(points) - second.alignment.transform(points)
        return float(np.linalg.norm(offsets, axis=1).mean())
