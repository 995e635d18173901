"""Where several scanners stand, from the fasteners that two of them have both seen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight import geometry
from boltsight.errors import InputError
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.geometry.transforms import Transform, rotation_by
from boltsight.inspection.building.making import make_reference
from boltsight.inspection.registration.rigid.matching import Pair, alike, same_angle
from boltsight.inspection.registration.rigid.searched import Poses
from boltsight.pipeline import Pipeline
from boltsight.reference.heads import MeasuredHead
from boltsight.tags import declared_pose


@dataclass(frozen=True)
class _Rules:
    #: So many points of each scanner are read, and so many of its heads are used.
    most_points: int = 20_000_000
    most_heads: int = 200
    #: A guess from one head is judged by so many of its neighbours, and so many guesses are fitted.
    neighbours: int = 8
    guesses: int = 24
    #: A head meets its partner within this many mm, and under a guess this share of its distance more.
    meets_mm: float = 3.0
    slack_share: float = 0.04
    #: An axis counts as a point on it at this distance does.
    axis_mm: float = 40.0
    #: So many heads must stand at the same angle, and so many more than under any other pose.
    least_shared: int = 4
    lead: int = 3


_RULES = _Rules()


@dataclass(frozen=True, eq=False)
class Placement:
    """`pose` is 4 x 4, in the units of its frames. The scanner that the others are placed by has no `shared` heads."""

    pose: np.ndarray
    shared: int = 0
    error_mm: float = 0.0


def calibrate(pipeline: Pipeline, read: Callable[[], Iterable[Frame]], poses: Poses) -> dict[str, Placement]:
    """`read` gives the frames, once for each scanner. The first that has a pose keeps it; else the first heard does."""
    units = {frame.tags.sensor: frame.units for frame in _first_pass(read()) if frame.tags.sensor is not None}
    if len(units) < 2:
        raise InputError(f"it takes two scanners, but the headers' `sensor` names {', '.join(units) or 'none'}")
    waiting = {name: _heads(pipeline, _first_pass(read()), name) for name in units}
    fixed = next((name for name in poses if name in units), next(iter(units)))
    placed = {fixed: Placement(pose := declared_pose({"pose": poses.get(fixed)}))}
    to_part = Transform(pose[:3, :3], pose[:3, 3] * MM_PER_UNIT[units[fixed] or "mm"])
    known = [head.transformed(to_part) for head in waiting.pop(fixed)]
    while waiting:
        fits = ((name, fit) for name, heads in waiting.items() if (fit := _fit(heads, known)))
        name, (move, pairs) = next(fits, (None, (None, ())))
        if name is None or move is None:
            raise InputError(
                f"{', '.join(waiting)}: fewer than {_RULES.least_shared} fasteners are shared with {', '.join(placed)}."
                " Record one slow, steady pass of a part that has more where the views overlap"
            )
        pose = np.eye(4)
        pose[:3] = np.column_stack([move.linear, move.shift / MM_PER_UNIT[units[name] or "mm"]])
        misses = [np.linalg.norm(move(found.center) - partner.center) for found, partner in pairs]
        placed[name] = Placement(pose, len(pairs), float(np.sqrt(np.mean(np.square(misses)))))
        known += [head.transformed(move) for head in waiting.pop(name) if head not in dict(pairs)]
    return placed


def _first_pass(frames: Iterable[Frame]) -> Iterator[Frame]:
    first = list[str | None]()
    for frame in frames:
        if len(frame.points) and (first := first or [frame.tags.pass_id]) == [frame.tags.pass_id]:
            yield frame


def _heads(pipeline: Pipeline, frames: Iterable[Frame], sensor: str) -> list[MeasuredHead]:
    """In mm, in the scanner's own frame."""

    def own() -> Iterator[Frame]:
        points = 0
        for frame in (each for each in frames if each.tags.sensor == sensor):
            yield replace(frame, header={**frame.header, "pose": None})
            if (points := points + len(frame.points)) > _RULES.most_points:
                return

    seen = make_reference(pipeline, own(), f"what {sensor} saw", with_sites=False)
    return [replace(b.head.bare, center=b.head.center + seen.origin_mm) for b in seen.bolts[: _RULES.most_heads]]


def _fit(found: Sequence[MeasuredHead], known: Sequence[MeasuredHead]) -> tuple[Transform, list[Pair]] | None:
    index, fits = geometry.Index(np.array([head.center for head in known])), []
    for move, anchor in _guesses(found, known, index):
        for slack in (_RULES.slack_share, _RULES.slack_share / 4, 0):
            pairs = _pairs(move, anchor, slack, found, known, index)
            move = _laid(pairs) if len(pairs) > 1 else move
        angles = [same_angle(partner, head.transformed(move)) for head, partner in pairs]
        fits.append((angles.count(True) - angles.count(False), move, pairs))
    if not fits:
        return None
    merit, move, pairs = max(fits, key=lambda fit: fit[0])
    rival = max((other for other, _, theirs in fits if not set(theirs) & set(pairs)), default=0)
    return (move, pairs) if merit >= max(_RULES.least_shared, rival + _RULES.lead) else None


def _guesses(
    found: Sequence[MeasuredHead], known: Sequence[MeasuredHead], index: geometry.Index
) -> Iterator[tuple[Transform, MeasuredHead]]:
    """One head is set on another, corner on corner. Those are best under which its neighbours meet heads too."""
    centers, guesses = np.array([head.center for head in found]), []
    partners = [(each, turn) for each in known if each.corner is not None for turn in _corner_frames(each)]
    for head in (each for each in found if each.corner is not None):
        if own := [(each, turn) for each, turn in partners if alike(replace(head, axis=each.axis), each)]:
            arms = centers - head.center
            arms = arms[np.argsort(np.linalg.norm(arms, axis=1))[: _RULES.neighbours]]
            turns = np.array([turn for _, turn in own]) @ next(_corner_frames(head)).T
            places = arms @ turns.swapaxes(1, 2) + np.array([each.center for each, _ in own])[:, None]
            misses = np.sqrt(index.nearest(places.reshape(-1, 3), 1)[1]).reshape(len(own), -1)
            scores = np.maximum(
                1 - misses / (_RULES.meets_mm + _RULES.slack_share * np.linalg.norm(arms, axis=1)), 0
            ).sum(1)
            guesses += [(scores[best], turns[best], own[best][0], head) for best in np.argsort(-scores)[:3]]
    for _, turn, partner, head in sorted(guesses, key=lambda guess: -guess[0])[: _RULES.guesses]:
        yield Transform(turn, partner.center - turn @ head.center), head


def _corner_frames(head: MeasuredHead) -> Iterator[np.ndarray]:
    """Each has a corner, a side and the axis as its columns."""
    for flat in range(head.shape.symmetry):
        corner = rotation_by(2 * np.pi * flat / head.shape.symmetry * head.axis) @ np.asarray(head.corner)
        yield np.column_stack([corner, np.cross(head.axis, corner), head.axis])


def _pairs(
    move: Transform,
    anchor: MeasuredHead,
    slack: float,
    found: Sequence[MeasuredHead],
    known: Sequence[MeasuredHead],
    index: geometry.Index,
) -> list[Pair]:
    centers = np.array([head.center for head in found])
    nearest, squares = (each[:, 0] for each in index.nearest(move(centers), 1))
    meets = np.sqrt(squares) < _RULES.meets_mm + slack * np.linalg.norm(centers - anchor.center, axis=1)
    return [
        (found[at], known[nearest[at]])
        for at in np.flatnonzero(meets).tolist()
        if alike(found[at].transformed(move), known[nearest[at]])
    ]


def _laid(pairs: Sequence[Pair]) -> Transform:
    """The rigid move that lays the heads best on their partners, by Kabsch's rule."""
    centers, axes = (
        np.array([[getattr(head, name) for head in pair] for pair in pairs]) for name in ("center", "axis")
    )
    middles = centers.mean(axis=0)
    arms = np.concatenate([centers - middles, _RULES.axis_mm * axes])
    left, _, right = np.linalg.svd(arms[:, 1].T @ arms[:, 0])
    turn = left * (1, 1, np.linalg.det(left @ right)) @ right
    return Transform(turn, middles[1] - turn @ middles[0])
