"""Lays a scan on its reference, or refuses: a wrong alignment would give wrong verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.transforms import Transform, corners_of
from boltsight.inspection.registration.rigid.icp import FINE, WIDE, Alignment, Sample, refine, sample_of
from boltsight.inspection.registration.rigid.matching import (
    MOST_ROTATION,
    Pair,
    alike,
    chance_of_same_angle,
    hypotheses,
    same_angle,
)
from boltsight.inspection.registration.rigid.searched import SearchedFrame, at_a_bolt
from boltsight.inspection.registration.rigid.site_search import empty_seats
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface, common_normal


@dataclass(frozen=True)
class _Weights:
    """What each piece of evidence adds to an alignment's log-likelihood ratio."""

    pair: float = 0.5
    #: For a bolt at its old angle, which one in six is by chance; and against it, for one at another.
    angle: float = 1.7
    #: However many have turned, a loosened part or another specimen explains them all.
    least_for_angles: float = -2.0
    unmatched: float = -3.0
    #: For the shares of the surface that agree and that conflict.
    overlap: float = 4.0
    conflict: float = -50.0
    unusual: float = -3.0
    #: By how much the best alignment has to beat any other.
    decisive: float = 2.5

    def of_bolts(self, pairs: int, same: float, turned: int) -> float:
        return self.pair * pairs + max(self.angle * (same - turned), self.least_for_angles)


@dataclass(frozen=True)
class _Demands:
    least_points: int = 30
    least_overlap: float = 0.1
    #: The 2% that is promised, with some room.
    most_stretch: float = 0.033
    #: The offset and rotation that are promised, with some room. Beyond them, only the bolts' angles can vouch.
    usual_offset_mm: float = 65.0
    usual_rotation: float = np.radians(12.5)
    #: An alignment must place the part to within this, as one standard deviation.
    pinned_mm: float = 1.0
    pinned_deg: float = 3.0
    #: The share of the surface that may conflict where the angles are recognised, where they are likely, and else.
    conflict_if_recognised: float = 0.4
    conflict_if_likely: float = 0.15
    conflict: float = 0.05
    #: Without bolts to go by, the share that has to agree: where the surface alone fixes the place, and where not.
    overlap_if_shaped: float = 0.4
    overlap: float = 0.8
    #: Two alignments that lay the scan this far apart, on average, are different places.
    elsewhere_mm: float = 5.0
    #: A point agrees with a surface that is nearer than this, and is over none that is farther than that.
    agrees_mm: float = 2.0
    over_mm: float = 40.0
    #: Intact metal: level within this, and seen within this share of a head's radius from its axis, where a hole is.
    level_mm: float = 1.5
    hole_share: float = 0.35
    #: But no nearer than a voxel's corner is to its middle.
    hole_mm: float = 0.75 * SURFACE_VOXEL_MM


_WEIGHTS, _DEMANDS = _Weights(), _Demands()


class RegistrationFailure(InputError):
    """The scan does not align. `apart` is set where it merely shares too little with the reference to tell."""

    def __init__(self, cause: str, apart: bool = False) -> None:
        super().__init__(f"does not align with the reference: {cause}")
        self.apart = apart


@dataclass(frozen=True, eq=False)
class Trial:
    """An alignment, and what speaks for and against it."""

    alignment: Alignment
    #: Bolts that met a partner; of those, the ones at their old angle and the ones at another. The angles of a
    #: part's hexagons are as good as random, so they tell one place in a regular pattern from the next.
    pairs: int
    same: int
    turned: int
    #: `same`, with those counted in part whose angles are so rough that they agree more often by chance.
    telling: float
    unmatched: int
    overlap: float
    conflict: float
    usual: bool
    #: Whether its place is fixed at all, and whether the surface alone would fix it.
    pinned: bool
    pinned_by_shape: bool

    @property
    def log_likelihood_ratio(self) -> float:
        bolts = _WEIGHTS.of_bolts(self.pairs, self.telling, self.turned) + _WEIGHTS.unmatched * self.unmatched
        surface = _WEIGHTS.overlap * self.overlap + _WEIGHTS.conflict * self.conflict
        return bolts + surface + _WEIGHTS.unusual * (not self.usual)

    @property
    def refusal(self) -> RegistrationFailure | None:
        if self.overlap < _DEMANDS.least_overlap and self.pairs < 2:
            return RegistrationFailure("they have too little surface in common", apart=True)
        if self.conflict > self._most_conflict:
            return RegistrationFailure(
                f"{self.conflict:.0%} of the surface that both show differs. Is it another part?"
            )
        if self.unmatched >= max(1, self.pairs) or self.unmatched > 1 + self.same // 2:
            return RegistrationFailure("its bolts are in other places. Is it another part?")
        if self.alignment.transform.stretch > _DEMANDS.most_stretch:
            return RegistrationFailure("it is stretched too far")
        # Any bolt on a plate fits any other. So the fewer bolts agree, the more the surface has to.
        by_angles = self.same >= 2 and self.same > self.turned
        least_overlap = _DEMANDS.overlap_if_shaped if self.pinned_by_shape else _DEMANDS.overlap if self.pinned else 1
        if not (by_angles or (self.usual and (self.pairs >= 3 or self.overlap > least_overlap))):
            return RegistrationFailure("too few bolts and edges fix its place", apart=True)
        return None

    @property
    def _most_conflict(self) -> float:
        if self.same >= max(3, 2 * self.turned):
            return _DEMANDS.conflict_if_recognised
        return _DEMANDS.conflict_if_likely if self.same >= max(2, self.turned) else _DEMANDS.conflict


def align(frame: SearchedFrame, reference: Reference) -> Trial:
    """By its bolts; failing that, by its empty seats too, or by its surface. Raises RegistrationFailure."""
    if len(frame.surface.points) < _DEMANDS.least_points:
        raise RegistrationFailure("it has too little surface", apart=True)
    search = _Search(frame, reference)
    search.by_pattern(frame.heads)
    if search.failed and (seats := empty_seats(frame, search.expected_heads())):
        search.by_pattern([*frame.heads, *seats])
    if search.failed:
        search.by_surface()
    return search.best()


def count_unmatched(transform: Transform, frame: SearchedFrame, reference: Reference) -> int:
    """Bolts on one side where the other shows intact metal. No loosening does that."""
    known = frame.in_view(reference.landmarks, transform)
    surface = _under(transform, frame, reference)
    new = sum(_is_blank(head.transformed(transform), surface) for head in frame.heads) if len(surface.points) else 0
    return new + sum(_is_blank(head.transformed(transform.inverse), frame.surface) for head in known)


def _under(transform: Transform, frame: SearchedFrame, reference: Reference) -> PartSurface:
    """The part of the reference's surface that a frame can reach from there."""
    return reference.surface.about(transform(corners_of(frame.bounds)), WIDE[0])


class _Search:
    def __init__(self, frame: SearchedFrame, reference: Reference) -> None:
        self._frame, self._reference, self._declared = frame, reference, frame.as_declared(reference.origin_mm)
        self._sample, self._trials = sample_of(frame.surface, frame.heads), list[Trial]()
        if len(self._sample.points) < _DEMANDS.least_points:
            raise RegistrationFailure("it shows too little around its bolts", apart=True)

    @property
    def failed(self) -> bool:
        return all(trial.refusal for trial in self._trials)

    def expected_heads(self) -> list[MeasuredHead]:
        """The reference's heads that the frame may show, where it says that they are."""
        known = self._frame.in_view(self._reference.landmarks, self._declared, _DEMANDS.usual_offset_mm)
        return [head.transformed(self._declared.inverse) for head in known]

    def by_pattern(self, heads: Sequence[MeasuredHead]) -> None:
        for guess in hypotheses(heads, self._reference.landmarks, self._declared):
            pairs = len(guess.pairs)
            at_best = _WEIGHTS.of_bolts(pairs, pairs - guess.turned, guess.turned) + _WEIGHTS.overlap
            if any(
                not each.refusal and each.log_likelihood_ratio > at_best + _WEIGHTS.decisive for each in self._trials
            ):
                continue
            surface = _under(guess.transform, self._frame, self._reference)
            alignment = refine(guess.transform, self._sample, surface, guess.pairs)
            # Bolts at the far end may only meet their partners once the stretch is known.
            if len(more := self._pairs(alignment.transform, heads)) > pairs:
                alignment = refine(alignment.transform, self._sample, surface, more, FINE[2:])
            self._weigh(alignment, heads)

    def by_surface(self) -> None:
        rounds = WIDE + FINE + FINE[2:]
        if not len((surface := _under(self._declared, self._frame, self._reference)).points):
            raise RegistrationFailure("they have too little surface in common", apart=True)
        self._weigh(refine(self._declared, self._sample, surface, [], rounds), self._frame.heads)

    def best(self) -> Trial:
        def merit(trial: Trial) -> float:
            return trial.log_likelihood_ratio - _WEIGHTS.decisive * bool(trial.refusal)

        if not self._trials:
            raise RegistrationFailure("it is turned too far")
        best, *others = sorted(self._trials, key=merit, reverse=True)
        if best.refusal:
            raise best.refusal
        placed = best.alignment.transform(self._sample.points)
        for other in others:
            apart_mm = np.linalg.norm(other.alignment.transform(self._sample.points) - placed, axis=1).mean()
            if (
                apart_mm > _DEMANDS.elsewhere_mm
                and not other.refusal
                and merit(other) > merit(best) - _WEIGHTS.decisive
            ):
                raise RegistrationFailure(
                    "it fits in more than one place; include more bolts, or an edge of the part", apart=True
                )
        return best

    def _pairs(self, transform: Transform, found: Sequence[MeasuredHead]) -> list[Pair]:
        pairs = []
        for head in found:
            placed = head.transformed(transform)
            partners = (each for each in self._reference.landmarks.about(placed) if each.is_at(placed))
            pairs += [(head, partner) for partner in partners if alike(placed, partner)][:1]
        return pairs

    def _weigh(self, alignment: Alignment, heads: Sequence[MeasuredHead]) -> None:
        transform, sample = alignment.transform, self._sample
        offset, rotation = _departure(
            transform.after(self._declared.inverse), self._declared(sample.points.mean(axis=0))
        )
        if rotation > MOST_ROTATION:
            return
        pairs = self._pairs(transform, heads)
        angles = [same_angle(partner, head.transformed(transform)) for head, partner in pairs]
        chances = [chance_of_same_angle(*pair) for pair, same in zip(pairs, angles, strict=True) if same]
        axis = pairs[0][1].axis if pairs else transform.rotation @ common_normal(sample.normals)
        if not len((surface := _under(transform, self._frame, self._reference)).points):
            return
        unaided = refine(transform, sample, surface, [], FINE[-1:]) if pairs else alignment
        overlap, conflict = _agreement(transform, sample, self._frame, self._reference)
        trial = Trial(
            alignment,
            pairs=len(pairs),
            same=angles.count(True),
            turned=angles.count(False),
            telling=float(np.clip(-np.log(chances) / _WEIGHTS.angle, 0, 1).sum()),
            unmatched=count_unmatched(transform, self._frame, self._reference),
            overlap=overlap,
            conflict=conflict,
            usual=offset < _DEMANDS.usual_offset_mm and rotation < _DEMANDS.usual_rotation,
            pinned=_is_pinned(alignment, axis),
            pinned_by_shape=_is_pinned(unaided, axis),
        )
        self._trials.append(trial)


def _is_pinned(alignment: Alignment, axis: np.ndarray) -> bool:
    return alignment.shift_sigma < _DEMANDS.pinned_mm and alignment.turn_sigma(axis) < _DEMANDS.pinned_deg


def _agreement(transform: Transform, sample: Sample, frame: SearchedFrame, reference: Reference) -> tuple[float, float]:
    """Away from the bolts: the share of the sample that lies on the surface; and of what both show, that against it."""
    surface, points = _under(transform, frame, reference), transform(sample.points)
    points = points[~at_a_bolt(points, frame.in_view(reference.landmarks, transform))]
    nearest, squared = (column.ravel() for column in surface.index.nearest(points, 1, _DEMANDS.over_mm))
    off = np.abs(np.vecdot(points - surface.points[nearest], surface.normals[nearest]))
    over, agrees = (nearest >= 0) & (squared - off**2 < SURFACE_VOXEL_MM**2), off < _DEMANDS.agrees_mm
    # From another angle a scanner sees under and behind things. That is no conflict if it sees the old surface too.
    old = transform.inverse(surface.points[nearest[over & ~agrees]])
    on, conflicting = int(np.sum(over & agrees)), int(np.sum(~frame.surface.reaches(old, SURFACE_VOXEL_MM)))
    return on / max(1, len(points)), conflicting / max(1, on + conflicting)


def _is_blank(head: MeasuredHead, surface: PartSurface) -> bool:
    """Whether the surface runs on unbroken where this bolt, or its hole or stud, should be."""
    ends = head.center - np.outer([0, head.depth], head.axis)
    top, seat = surface.index.nearest(ends, int((head.width / SURFACE_VOXEL_MM) ** 2) + 4)[0]
    x, y, z = head.to_local(surface.points[[top[0], *seat]]).T
    inner = np.hypot(x, y) < max(_DEMANDS.hole_mm, _DEMANDS.hole_share * head.radius)
    level = float(np.median(z))
    is_level = np.abs(z - level).max() < _DEMANDS.level_mm
    return bool(inner.any() and is_level and abs(level + head.depth) < head.radius / 2)


def _departure(move: Transform, middle: np.ndarray) -> tuple[float, float]:
    """How far a move takes the scan's middle, in mm, and by how many radians it turns it."""
    cosine = (np.trace(move.rotation) - 1) / 2
    return float(np.linalg.norm(move(middle) - middle)), float(np.arccos(np.clip(cosine, -1, 1)))
