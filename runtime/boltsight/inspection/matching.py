"""First guesses at an alignment, from the pattern of the bolts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.inspection.heads import Head, Transform, rotation_by

#: Twice the 10 degrees that are promised, since a measured axis has its own error.
MOST_ROTATION = np.radians(20)
#: Two angles of one unturned bolt agree within this many degrees, or within three standard deviations.
SAME_ANGLE_DEG = 4.0

_ANCHORS, _PARTNERS, _GUESSES = 8, 24, 6
_YAWS = np.radians(np.arange(-18, 18.5, 1.0))


@dataclass(frozen=True, eq=False)
class Guess:
    """`pairs` holds places in the scan's and the reference's lists of heads."""

    transform: Transform
    pairs: frozenset[tuple[int, int]]


def guesses(found: Sequence[Head], known: Sequence[Head], declared: Transform) -> list[Guess]:
    """The likeliest ways to lay the scan's heads on the reference's, best first."""
    if not found or not known:
        return []
    placed = [declared.carry(head) for head in found]
    fits = np.array([[alike(head, other) for other in known] for head in placed])
    centers = np.array([head.center for head in known])
    ranked: list[tuple[float, Guess]] = []
    for a in sorted(range(len(placed)), key=lambda a: (not placed[a].posed, -placed[a].score))[:_ANCHORS]:
        gaps = np.linalg.norm(centers - placed[a].center, axis=1)
        for i in [i for i in np.argsort(gaps) if fits[a, i]][:_PARTNERS]:
            if not any((a, i) in guess.pairs for _, guess in ranked):
                move, pairs = _pivot(placed, a, known[i], centers, fits)
                same = sum(same_angle(known[j], move.carry(placed[b])) is True for b, j in pairs)
                ranked.append((len(pairs) + same - gaps[i] / 100, Guess(move.after(declared), pairs)))
    return [guess for _, guess in sorted(ranked, key=lambda entry: -entry[0])[:_GUESSES]]


def alike(head: Head, other: Head) -> bool:
    """Whether the two could be one bolt, in frames that are roughly aligned."""
    same_width = abs(head.width - other.width) < max(2.5, 0.15 * other.width) or not (head.posed and other.posed)
    return same_width and bool(head.axis @ other.axis > np.cos(MOST_ROTATION))


def same_angle(known: Head, found: Head) -> bool | None:
    """None where the two angles cannot tell."""
    turn, sigma = known.turn_to(found), np.hypot(known.angle_sigma, found.angle_sigma)
    return None if turn is None or sigma > 4 else bool(abs(turn) < max(SAME_ANGLE_DEG, 3 * sigma))


def _pivot(
    placed: Sequence[Head], anchor: int, partner: Head, centers: np.ndarray, fits: np.ndarray
) -> tuple[Transform, frozenset[tuple[int, int]]]:
    """Set one head on its partner, then swing the scan about it until most other heads meet one."""
    head = placed[anchor]
    upright = rotation_by(np.cross(head.axis, partner.axis))
    arms = (np.array([other.center for other in placed]) - head.center) @ upright.T
    lengths, reaches = np.linalg.norm(arms, axis=1), centers - partner.center
    # Room for a stretched scan, a tilted axis and the steps of the swing, all of which grow with the arm.
    slack = 3 + 0.045 * lengths
    b, j = np.nonzero(fits & (np.abs(lengths[:, None] - np.linalg.norm(reaches, axis=1)) < slack[:, None]))
    swings = np.array([rotation_by(yaw * partner.axis) for yaw in _YAWS])
    misses = np.linalg.norm(np.einsum("yik,pk->ypi", swings, arms[b]) - reaches[j], axis=2) / slack[b]
    best = (np.maximum(1 - misses**2, 0).sum(axis=1) - 1e-3 * np.abs(_YAWS)).argmax()
    pairs: dict[int, int] = {}
    for p in np.argsort(misses[best]):
        if misses[best, p] < 1 and b[p] not in pairs and j[p] not in pairs.values():
            pairs[int(b[p])] = int(j[p])
    linear = swings[best] @ upright
    return Transform(linear, partner.center - linear @ head.center), frozenset(pairs.items())
