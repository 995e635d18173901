"""Where several scanners stand, from the fasteners that two of them have both seen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.errors import InputError
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.geometry.transforms import Transform, rotation_by
from boltsight.inspection.building.making import make_reference
from boltsight.inspection.certainty import LEAST_WITNESSES
from boltsight.inspection.measurement.height_scale import MOST_HEADS
from boltsight.inspection.registration.rigid.evidence import ENOUGH
from boltsight.inspection.registration.rigid.matching import (
    CANDIDATES,
    GUESSES,
    ROUGH_CENTER_MM,
    HeadPair,
    alike,
    angle_evidence,
    pairing_distance,
    same_angle,
)
from boltsight.inspection.registration.rigid.searched import Poses
from boltsight.pipeline import Pipeline
from boltsight.reference.heads import MeasuredHead
from boltsight.tags import declared_pose

# So many points of each scanner are read. That is several metres of a vehicle, and fits in memory.
_MOST_POINTS = 20_000_000


@dataclass(frozen=True, eq=False)
class ScannerPlacement:
    """`pose` is 4 x 4, in the units of its frames. The scanner that the others are placed by has no `shared` heads."""

    pose: np.ndarray
    shared: int = 0
    error_mm: float = 0.0


class _ScannerFit(NamedTuple):
    """From one scanner's frame into the part's, in mm."""

    transform: Transform
    pairs: list[HeadPair]
    #: Of the pairs' angles.
    log_likelihood_ratio: float


class _CornerGuess(NamedTuple):
    """One head set on another, corner on corner. `score` says how well its neighbours then meet heads too."""

    transform: Transform
    anchor: MeasuredHead
    score: float


def calibrate(pipeline: Pipeline, read: Callable[[], Iterable[Frame]], poses: Poses) -> dict[str, ScannerPlacement]:
    """`read` gives the frames, once for each scanner. The first that has a pose keeps it; else the first heard does."""
    mm_per_unit = {
        frame.tags.sensor: MM_PER_UNIT[frame.units or "mm"]
        for frame in _first_pass(read())
        if frame.tags.sensor is not None
    }
    if len(mm_per_unit) < 2:
        raise InputError(f"it takes two scanners, but the headers' `sensor` names {', '.join(mm_per_unit) or 'none'}")
    waiting = {name: _heads(pipeline, _first_pass(read()), name) for name in mm_per_unit}
    fixed = next((name for name in poses if name in waiting), next(iter(waiting)))
    pose = declared_pose({"pose": poses.get(fixed)})
    placed = {fixed: ScannerPlacement(pose)}
    to_part = Transform(pose[:3, :3], pose[:3, 3] * mm_per_unit[fixed])
    known = [head.transformed(to_part) for head in waiting.pop(fixed)]
    while waiting:
        for name, heads in waiting.items():
            if fit := _fit(heads, known):
                placed[name] = _placement(fit, mm_per_unit[name])
                break
        else:
            raise InputError(
                f"{', '.join(waiting)}: fewer than {LEAST_WITNESSES} fasteners are shared with {', '.join(placed)}."
                " Record one slow, steady pass of a part that has more where the views overlap"
            )
        shared = {pair.found for pair in fit.pairs}
        known += [head.transformed(fit.transform) for head in waiting.pop(name) if head not in shared]
    return placed


def _placement(fit: _ScannerFit, mm_per_unit: float) -> ScannerPlacement:
    pose = np.eye(4)
    pose[:3, :3] = fit.transform.linear
    pose[:3, 3] = fit.transform.shift / mm_per_unit
    misses = [np.linalg.norm(fit.transform(found.center) - known.center) for found, known in fit.pairs]
    return ScannerPlacement(pose, len(fit.pairs), float(np.sqrt(np.mean(np.square(misses)))))


def _first_pass(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Without its empty frames."""
    with_points = (frame for frame in frames if len(frame.points))
    first = next(with_points, None)
    if first is not None:
        yield first
        yield from (frame for frame in with_points if frame.tags.pass_id == first.tags.pass_id)


def _heads(pipeline: Pipeline, frames: Iterable[Frame], sensor: str) -> list[MeasuredHead]:
    """In mm, in the scanner's own frame."""
    seen = make_reference(pipeline, _without_poses(frames, sensor), f"what {sensor} saw", with_sites=False)
    return [replace(bolt.head.bare, center=bolt.head.center + seen.origin_mm) for bolt in seen.bolts[:MOST_HEADS]]


def _without_poses(frames: Iterable[Frame], sensor: str) -> Iterator[Frame]:
    """The first frames of one scanner."""
    points = 0
    for frame in frames:
        if frame.tags.sensor == sensor:
            yield frame.with_header({**frame.header, "pose": None})
            points += len(frame.points)
        if points > _MOST_POINTS:
            return


def _fit(found: Sequence[MeasuredHead], known: Sequence[MeasuredHead]) -> _ScannerFit | None:
    """None unless enough heads stand at the same angles, and no other pose is nearly as likely."""
    index = geometry.Index(np.array([head.center for head in known]))
    guesses = sorted(_guesses(found, known, index), key=lambda guess: -guess.score)
    fits = [_refined(guess, found, known, index) for guess in guesses[:CANDIDATES]]
    if not fits:
        return None
    best = max(fits, key=lambda fit: fit.log_likelihood_ratio)
    rival = max((fit.log_likelihood_ratio for fit in fits if set(fit.pairs).isdisjoint(best.pairs)), default=0.0)
    angles = [same_angle(partner, head.transformed(best.transform)) for head, partner in best.pairs]
    is_shared = angles.count(True) - angles.count(False) >= LEAST_WITNESSES
    return best if is_shared and best.log_likelihood_ratio > max(rival, 0.0) + ENOUGH else None


def _guesses(
    found: Sequence[MeasuredHead], known: Sequence[MeasuredHead], index: geometry.Index
) -> Iterator[_CornerGuess]:
    """For each head that has an angle, the best ways to set it on a known one. Only its nearest neighbours count."""
    centers = np.array([head.center for head in found])
    corners = [(partner, basis) for partner in known for basis in _corner_bases(partner)]
    for head in found:
        fitting = [(partner, basis) for partner, basis in corners if alike(replace(head, axis=partner.axis), partner)]
        if head.corner is None or not fitting:
            continue
        arms = centers - head.center
        arms = arms[np.argsort(np.linalg.norm(arms, axis=1))[:GUESSES]]
        rotations = np.array([basis for _, basis in fitting]) @ _corner_bases(head)[0].T
        targets = np.array([partner.center for partner, _ in fitting])
        places = arms @ rotations.swapaxes(1, 2) + targets[:, None]
        misses = np.sqrt(index.nearest(places.reshape(-1, 3), 1)[1]).reshape(len(fitting), -1)
        scores = np.maximum(1 - misses / pairing_distance(np.linalg.norm(arms, axis=1)), 0).sum(axis=1)
        for best in np.argsort(-scores)[:GUESSES]:
            transform = Transform(rotations[best], targets[best] - rotations[best] @ head.center)
            yield _CornerGuess(transform, head, scores[best])


def _corner_bases(head: MeasuredHead) -> list[np.ndarray]:
    """One for each corner. Its columns are the directions of that corner, of a side, and of the axis."""
    if head.corner is None:
        return []
    angles = np.linspace(0, 2 * np.pi, head.shape.symmetry, endpoint=False)
    corners = [rotation_by(angle * head.axis) @ head.corner for angle in angles]
    return [np.column_stack([corner, np.cross(head.axis, corner), head.axis]) for corner in corners]


def _refined(
    guess: _CornerGuess, found: Sequence[MeasuredHead], known: Sequence[MeasuredHead], index: geometry.Index
) -> _ScannerFit:
    """Pairs the heads and fits them in turn. The pairing distance is halved each time, down to a center's error."""
    centers = np.array([head.center for head in found])
    reaches_mm = pairing_distance(np.linalg.norm(centers - guess.anchor.center, axis=1))
    transform = guess.transform
    while True:
        nearest, squares = index.nearest(transform(centers), 1)
        meeting = np.flatnonzero(np.sqrt(squares[:, 0]) < np.maximum(reaches_mm, ROUGH_CENTER_MM))
        pairs = [HeadPair(found[row], known[nearest[row, 0]]) for row in meeting.tolist()]
        pairs = [pair for pair in pairs if alike(pair.found.transformed(transform), pair.known)]
        if len(pairs) > 1:
            transform = _kabsch(pairs)
        if reaches_mm.max() <= ROUGH_CENTER_MM:
            return _ScannerFit(transform, pairs, angle_evidence(pairs, transform))
        reaches_mm = reaches_mm / 2


def _kabsch(pairs: Sequence[HeadPair]) -> Transform:
    """The rigid transform that lays the heads best on their partners."""
    found_middle, found_arms = _arms([pair.found for pair in pairs])
    known_middle, known_arms = _arms([pair.known for pair in pairs])
    left, _, right = np.linalg.svd(known_arms.T @ found_arms)
    rotation = left * (1, 1, np.linalg.det(left @ right)) @ right
    return Transform(rotation, known_middle - rotation @ found_middle)


def _arms(heads: Sequence[MeasuredHead]) -> tuple[np.ndarray, np.ndarray]:
    """The heads' middle, and (2N, 3) vectors: from there to each, and along each axis.

    An axis is measured across its head, so it counts as a vector of that width.
    """
    centers = np.array([head.center for head in heads])
    axes = np.array([head.width * head.axis for head in heads])
    middle = centers.mean(axis=0)
    return middle, np.concatenate([centers - middle, axes])
