"""First guesses at an alignment, from the pattern of the bolts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boltsight.geometry.transforms import Transform, rotation_by
from boltsight.reference.heads import MeasuredHead, chance_of_one_angle, one_angle_within, turn_deg
from boltsight.reference.places import Places

#: Twice the 10 degrees that are promised, since a measured axis has its own error.
MOST_ROTATION = np.radians(20)

#: A head of the scan, and the reference's head that it is taken for.
Pair = tuple[MeasuredHead, MeasuredHead]


@dataclass(frozen=True)
class _Matching:
    #: Two widths of one bolt agree within this many mm, or this share. The next size differs by more.
    same_width_mm: float = 2.5
    same_width_share: float = 0.15
    #: An angle that is less sure than this would agree with half of all others.
    telling_sigma_deg: float = 4.0
    #: What a guess's own error may add to a turn.
    rough_deg: float = 4.0
    #: So many of the scan's heads are each set on so many of the reference's, out of so many of the nearest.
    anchors: int = 8
    partners: int = 24
    neighbours: int = 48
    #: Two anchors are enough once a guess has this many heads at their old angles: by chance, one in 400 has.
    recognised: int = 3
    kept: int = 6
    #: How far a head may miss its partner. A stretch, a tilted axis and the steps of the swing add a share of its arm.
    slack_mm: float = 3.0
    slack_share: float = 0.045
    #: A guess that moves the scan this far counts as one pair less.
    offset_mm: float = 100.0


_MATCHING = _Matching()
_YAWS = np.radians(np.arange(-18, 18.5, 1.0))


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """`turned` counts the pairs that stand at other angles however the guess is refined."""

    transform: Transform
    pairs: Sequence[Pair]
    same: int
    turned: int
    offset_mm: float

    @property
    def rank(self) -> float:
        return len(self.pairs) + self.same - self.offset_mm / _MATCHING.offset_mm


class _Columns(NamedTuple):
    """Heads as arrays. A width or corner that was not measured is NaN."""

    heads: Sequence[MeasuredHead]
    centers: np.ndarray
    axes: np.ndarray
    widths: np.ndarray
    corners: np.ndarray
    sigmas: np.ndarray

    @classmethod
    def of(cls, heads: Sequence[MeasuredHead]) -> "_Columns":
        unknown = np.full(3, np.nan)
        rows = [(h.center, h.axis, _width(h), unknown if h.corner is None else h.corner, h.angle_sigma) for h in heads]
        return cls(heads, *map(np.array, zip(*rows, strict=True)))


def hypotheses(found: Sequence[MeasuredHead], known: Places[MeasuredHead], declared: Transform) -> list[Hypothesis]:
    """The likeliest ways to lay the scan's heads on the reference's, best first."""
    if not found or not known:
        return []
    placed, guesses, tried = (
        _Columns.of([head.transformed(declared) for head in found]),
        list[Hypothesis](),
        set[Pair](),
    )
    anchors = sorted(range(len(found)), key=lambda a: (not found[a].posed, -found[a].score))[: _MATCHING.anchors]
    for done, anchor in enumerate(anchors):
        if done >= 2 and any(guess.same >= max(_MATCHING.recognised, len(found) / 2) for guess in guesses):
            break
        head = placed.heads[anchor]
        partners = [each for each in known.nearest(head.center, _MATCHING.neighbours) if alike(head, each)]
        if not (partners := partners[: _MATCHING.partners]):
            continue
        longest = np.linalg.norm(placed.centers - head.center, axis=1).max()
        reach = np.linalg.norm(partners[-1].center - head.center) + longest + _slack(longest)
        near = _Columns.of(known.within(head.center, reach))
        fits = _alike(placed.widths[:, None], near.widths, placed.axes @ near.axes.T)
        for partner in partners:
            if (found[anchor], partner) not in tried:
                guesses.append(_hypothesis(found, placed, near, *_pivot(placed, head, near, partner, fits), declared))
                tried.update(guesses[-1].pairs)
    return sorted(guesses, key=lambda guess: -guess.rank)[: _MATCHING.kept]


def alike(head: MeasuredHead, other: MeasuredHead) -> bool:
    """Whether the two could be one bolt, in frames that are roughly aligned."""
    return bool(_alike(_width(head), _width(other), head.axis @ other.axis))


def same_angle(known: MeasuredHead, found: MeasuredHead) -> bool | None:
    """None where the two angles cannot tell."""
    turn, tolerance = known.turn_to(found), _angle_tolerance(np.hypot(known.angle_sigma, found.angle_sigma))
    return None if turn is None or np.isnan(tolerance) else bool(abs(turn) < tolerance)


def chance_of_same_angle(known: MeasuredHead, found: MeasuredHead) -> float:
    """For two heads that have nothing to do with each other."""
    return chance_of_one_angle(float(np.hypot(known.angle_sigma, found.angle_sigma)), known.shape.symmetry)


def _width(head: MeasuredHead) -> float:
    return head.width if head.posed else np.nan


def _alike(width: np.ndarray | float, other: np.ndarray | float, cosine: np.ndarray) -> np.ndarray:
    differs = np.abs(width - other) >= np.maximum(_MATCHING.same_width_mm, _MATCHING.same_width_share * other)
    return ~differs & (cosine > np.cos(MOST_ROTATION))


def _angle_tolerance(sigma: np.ndarray) -> np.ndarray:
    return np.where(sigma > _MATCHING.telling_sigma_deg, np.nan, one_angle_within(sigma))


def _slack(arm: np.ndarray) -> np.ndarray:
    return _MATCHING.slack_mm + _MATCHING.slack_share * arm


def _pivot(
    placed: _Columns, head: MeasuredHead, near: _Columns, partner: MeasuredHead, fits: np.ndarray
) -> tuple[Transform, dict[int, int], float]:
    """Set one head on its partner, then swing the scan about it until most other heads meet one.

    Returns the move, the rows of `near` by the rows of `placed` that meet them, and how far the head was moved.
    """
    upright = rotation_by(np.cross(head.axis, partner.axis))
    # In the partner's frame, where a swing is a product of complex numbers.
    arms, reaches = (placed.centers - head.center) @ (partner.basis @ upright).T, partner.to_local(near.centers)
    lengths = np.linalg.norm(arms, axis=1)
    slack = _slack(lengths)
    b, j = np.nonzero(fits & (np.abs(lengths[:, None] - np.linalg.norm(reaches, axis=1)) < slack[:, None]))
    aside = np.abs(np.exp(1j * _YAWS)[:, None] * (arms[b, :2] @ (1, 1j)) - reaches[j, :2] @ (1, 1j))
    misses = np.hypot(aside, arms[b, 2] - reaches[j, 2]) / slack[b]
    best = (np.maximum(1 - misses**2, 0).sum(axis=1) - 1e-3 * np.abs(_YAWS)).argmax()
    meets: dict[int, int] = {}
    for p in np.argsort(misses[best])[: np.count_nonzero(misses[best] < 1)]:
        if b[p] not in meets and j[p] not in meets.values():
            meets[int(b[p])] = int(j[p])
    linear = rotation_by(_YAWS[best] * partner.axis) @ upright
    move = Transform(linear, partner.center - linear @ head.center)
    return move, meets, float(np.linalg.norm(partner.center - head.center))


def _hypothesis(
    found: Sequence[MeasuredHead],
    placed: _Columns,
    near: _Columns,
    move: Transform,
    meets: dict[int, int],
    offset_mm: float,
    declared: Transform,
) -> Hypothesis:
    b, j = list(meets), list(meets.values())
    symmetries = np.array([near.heads[row].shape.symmetry for row in j])
    turns = np.abs(turn_deg(near.corners[j], placed.corners[b] @ move.linear.T, near.axes[j], symmetries))
    excess = turns - _angle_tolerance(np.hypot(near.sigmas[j], placed.sigmas[b]))
    pairs = [(found[row], near.heads[meets[row]]) for row in sorted(meets)]
    same, turned = int(np.sum(excess < 0)), int(np.sum(excess > _MATCHING.rough_deg))
    return Hypothesis(move.after(declared), pairs, same, turned, offset_mm)
