"""Lays a scan on its reference, or refuses: a wrong alignment would give wrong verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.errors import InputError
from boltsight.inspection.heads import Head, Transform
from boltsight.inspection.matching import MOST_ROTATION, alike, guesses, same_angle
from boltsight.inspection.registration import FINE, WIDE, Alignment, Sample, refine, sample_of
from boltsight.inspection.scene import SURFACE_VOXEL_MM, Scene, Surface, common_normal

_LEAST_POINTS = 30
_LEAST_OVERLAP, _MOST_STRETCH = 0.1, 0.033
# An alignment must place the part to within this, as one standard deviation.
_PINNED_MM, _PINNED_DEG = 1.0, 3.0
# The offset and rotation that are promised, with some room. Beyond them an alignment needs stronger evidence.
_USUAL_OFFSET_MM, _USUAL_ROTATION = 65.0, np.radians(12.5)
# In natural logarithms of odds: what each piece of evidence is worth, and the lead that the best alignment needs.
_PER_PAIR, _PER_ANGLE, _PER_STRANGER, _PER_OVERLAP, _PER_CONFLICT, _UNUSUAL = 0.5, 1.7, -3.0, 4.0, -50.0, -3.0
_DECISIVE = 1.5


class Misfit(InputError):
    """The scan does not align. `apart` is set where it merely shares too little with the reference to tell."""

    def __init__(self, cause: str, apart: bool = False) -> None:
        super().__init__(f"does not align with the reference: {cause}")
        self.apart = apart


@dataclass(frozen=True, eq=False)
class _Trial:
    """An alignment, and what speaks for and against it."""

    alignment: Alignment
    #: Bolts that met a partner; of those, the ones at their old angle and the ones at another. The angles of a
    #: part's hexagons are as good as random, so they tell one place in a regular pattern from the next.
    pairs: int
    same: int
    turned: int
    strangers: int
    overlap: float
    conflict: float
    offset: float
    rotation: float
    #: Whether its place is fixed at all, and whether the surface alone would fix it.
    pinned: bool
    gripped: bool

    @property
    def usual(self) -> bool:
        return self.offset < _USUAL_OFFSET_MM and self.rotation < _USUAL_ROTATION

    @property
    def score(self) -> float:
        bolts = _PER_PAIR * self.pairs + _PER_ANGLE * (self.same - self.turned) + _PER_STRANGER * self.strangers
        return bolts + _PER_OVERLAP * self.overlap + _PER_CONFLICT * self.conflict + _UNUSUAL * (not self.usual)

    @property
    def refusal(self) -> Misfit | None:
        recognised = self.same >= 3 and self.same >= 2 * self.turned
        if self.overlap < _LEAST_OVERLAP and self.pairs < 2:
            return Misfit("they have too little surface in common", apart=True)
        if self.conflict > (0.4 if recognised else 0.15 if self.same >= max(2, self.turned) else 0.05):
            return Misfit(f"{self.conflict:.0%} of the surface that both show differs. Is it another part?")
        if self.strangers >= max(1, self.pairs) or self.strangers > 1 + self.same // 2:
            return Misfit("its bolts are in other places. Is it another part?")
        if self.turned >= max(4, 3 * self.same):
            count = f"{self.turned} of {self.turned + self.same}"
            return Misfit(f"{count} bolts stand at other angles. Is it another part of this type, or reassembled?")
        if self.rotation > MOST_ROTATION or self.alignment.transform.stretch > _MOST_STRETCH:
            return Misfit("it is turned or stretched too far")
        # Any bolt on a plate fits any other. So the fewer bolts agree, the more the surface has to.
        by_bolts = self.same >= 2 and self.same > self.turned
        by_pattern = self.pairs >= 3 and not self.turned
        by_surface = self.overlap > (0.4 if self.gripped else 0.8 if self.pinned else 1)
        if not (by_bolts or (self.usual and (by_pattern or by_surface))):
            return Misfit("too few bolts and edges fix its place", apart=True)
        return None


def align(scene: Scene, surface: Surface, known: Sequence[Head], declared: Transform) -> Alignment:
    """`declared` is where the scan says that it is. Raises Misfit."""
    if len(scene.surface.points) < _LEAST_POINTS:
        raise Misfit("it has too little surface", apart=True)
    sample = sample_of(scene.surface, scene.heads)
    if len(sample.points) < _LEAST_POINTS:
        raise Misfit("it shows too little around its bolts", apart=True)
    trials: list[_Trial] = []
    for guess in guesses(scene.heads, known, declared):
        if any(not trial.refusal and trial.score > _best_score(len(guess.pairs)) + _DECISIVE for trial in trials):
            continue
        landmarks = [(scene.heads[a], known[i]) for a, i in sorted(guess.pairs)]
        alignment = refine(guess.transform, sample, surface, landmarks)
        # Bolts at the far end may only meet their partners once the stretch is known.
        if len(more := _pairs(alignment.transform, scene.heads, known)) > len(landmarks):
            alignment = refine(alignment.transform, sample, surface, more, FINE[2:])
        trials.append(_compare(alignment, scene, sample, surface, known, declared))
    if all(trial.refusal for trial in trials):
        alignment = refine(declared, sample, surface, [], WIDE + FINE + FINE[2:])
        trials.append(_compare(alignment, scene, sample, surface, known, declared))
    return _choose(trials, sample)


def count_strangers(transform: Transform, scene: Scene, surface: Surface, known: Sequence[Head]) -> int:
    """Bolts on one side where the other shows intact metal. No loosening does that."""
    new = sum(_is_blank(transform.carry(head), surface) for head in scene.heads)
    return new + sum(_is_blank(transform.inverse.carry(head), scene.surface) for head in known)


def _best_score(pairs: int) -> float:
    return (_PER_PAIR + _PER_ANGLE) * pairs + _PER_OVERLAP


def _choose(trials: Sequence[_Trial], sample: Sample) -> Alignment:
    best, *others = sorted(trials, key=lambda trial: _DECISIVE * bool(trial.refusal) - trial.score)
    if best.refusal:
        raise best.refusal
    placed = best.alignment.transform(sample.points)
    for other in others:
        differs = np.linalg.norm(other.alignment.transform(sample.points) - placed, axis=1).mean() > 5
        if differs and not other.refusal and other.score > best.score - _DECISIVE:
            raise Misfit("it fits in more than one place; include more bolts, or an edge of the part", apart=True)
    return best.alignment


def _pairs(transform: Transform, found: Sequence[Head], known: Sequence[Head]) -> list[tuple[Head, Head]]:
    centers, pairs = np.array([head.center for head in known]).reshape(-1, 3), []
    for head in found if known else ():
        placed = transform.carry(head)
        partner = known[np.linalg.norm(centers - placed.center, axis=1).argmin()]
        if partner.is_at(placed) and alike(placed, partner):
            pairs.append((head, partner))
    return pairs


def _compare(
    alignment: Alignment, scene: Scene, sample: Sample, surface: Surface, known: Sequence[Head], declared: Transform
) -> _Trial:
    transform = alignment.transform
    pairs = _pairs(transform, scene.heads, known)
    angles = [same_angle(partner, transform.carry(head)) for head, partner in pairs]
    strangers = count_strangers(transform, scene, surface, known)
    overlap, conflict = _agreement(transform, sample, scene.surface, surface)
    offset, rotation = _departure(transform.after(declared.inverse), declared(sample.points.mean(axis=0)))
    axis = pairs[0][1].axis if pairs else transform.rotation @ common_normal(sample.normals)
    unaided = refine(transform, sample, surface, [], FINE[-1:]) if pairs else alignment
    fixed = [each.shift_sigma < _PINNED_MM and each.turn_sigma(axis) < _PINNED_DEG for each in (alignment, unaided)]
    same, turned = angles.count(True), angles.count(False)
    return _Trial(alignment, len(pairs), same, turned, strangers, overlap, conflict, offset, rotation, *fixed)


def _agreement(transform: Transform, sample: Sample, own: Surface, surface: Surface) -> tuple[float, float]:
    """The share of the sample that lies on the surface; and of what both show, the share that contradicts it."""
    points = transform(sample.points)
    nearest, squared = (column[:, 0] for column in surface.index.nearest(points, 1, 40.0))
    off = np.abs(np.einsum("ij,ij->i", points - surface.points[nearest], surface.normals[nearest]))
    over = (nearest >= 0) & (squared - off**2 < SURFACE_VOXEL_MM**2)
    # From another angle a scanner sees under and behind things. That is no conflict if it sees the old surface too.
    old = transform.inverse(surface.points[nearest[over & (off >= 2)]])
    on, conflicting = int(np.sum(over & (off < 2))), int(np.sum(own.index.nearest(old, 1, SURFACE_VOXEL_MM)[0] < 0))
    return on / len(points), conflicting / max(1, on + conflicting)


def _is_blank(head: Head, surface: Surface) -> bool:
    """Whether the surface runs on unbroken where this bolt, or its hole or stud, should be."""
    ends = head.center - np.outer([0, head.depth], head.axis)
    top, seat = surface.index.nearest(ends, int(4 * (head.radius / SURFACE_VOXEL_MM) ** 2) + 4)[0]
    x, y, z = head.to_local(surface.points[[top[0], *seat]]).T
    inner = np.hypot(x, y) < max(0.75 * SURFACE_VOXEL_MM, 0.35 * head.radius)
    level = float(np.median(z))
    return bool(inner.any() and np.abs(z - level).max() < 1.5 and abs(level + head.depth) < 0.5 * head.radius)


def _departure(move: Transform, middle: np.ndarray) -> tuple[float, float]:
    """How far a move takes the scan's middle, in mm, and by how many radians it turns it."""
    cosine = (np.trace(move.rotation) - 1) / 2
    return float(np.linalg.norm(move(middle) - middle)), float(np.arccos(np.clip(cosine, -1, 1)))
