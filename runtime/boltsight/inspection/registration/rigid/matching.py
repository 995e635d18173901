"""Pairs a scan's heads with the reference's, and guesses alignments from the pattern of the bolts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boltsight.geometry.transforms import Transform, rotation_by
from boltsight.inspection.angles import any_specimen_evidence, one_angle_within, same_head_evidence
from boltsight.inspection.registration.rigid import evidence
from boltsight.inspection.registration.rigid.evidence import (
    ENOUGH,
    MAX_ROTATION_RAD,
    MAX_STRAIN,
    USUAL_STRAIN,
    strain_sigma,
)
from boltsight.reference.heads import MeasuredHead, turn_deg
from boltsight.reference.places import Places

#: The largest rotation that is searched: twice the documented one, since a measured axis has its own error.
SEARCHED_ROTATION_RAD = 2 * MAX_ROTATION_RAD
#: How well the detector finds the center of one head again, as a standard deviation.
CENTER_SIGMA_MM = 0.25
#: How well a head's center is known where no shape was fitted to it, as a standard deviation.
ROUGH_CENTER_MM = 3.0
#: Two measured widths of one head differ by less than this share: one scan may be stretched, and the other shrunk.
SAME_WIDTH_SHARE = 2 * MAX_STRAIN
#: A head is tried on so many of the reference's heads. The nearest cover the documented offset in the densest pattern.
CANDIDATES = 32
#: So many heads are tried as anchors, and so many guesses are kept. Each guess costs one ICP.
GUESSES = 8


class HeadPair(NamedTuple):
    """A head of the scan, and the reference's head that it is taken for."""

    found: MeasuredHead
    known: MeasuredHead


@dataclass(frozen=True, eq=False)
class PoseGuess:
    """A rigid transform from the scan into the reference, before ICP."""

    transform: Transform
    pairs: Sequence[HeadPair]
    #: What its pose, its heads and their angles will give at best, once ICP has removed its error.
    log_likelihood_ratio: float


class _HeadArrays(NamedTuple):
    """Heads with their fields as arrays. A width that was not measured is NaN."""

    heads: Sequence[MeasuredHead]
    centers: np.ndarray
    axes: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(cls, heads: Sequence[MeasuredHead]) -> "_HeadArrays":
        centers = np.array([head.center for head in heads])
        axes = np.array([head.axis for head in heads])
        return cls(heads, centers, axes, np.array([_measured_width(head) for head in heads]))


def guesses(found: Sequence[MeasuredHead], known: Places[MeasuredHead], declared: Transform) -> list[PoseGuess]:
    """The likeliest ways to lay the scan's heads on the reference's, best first."""
    if not found or not known:
        return []
    placed = _HeadArrays.of([head.transformed(declared) for head in found])
    middle = placed.centers.mean(axis=0)
    anchors = sorted(range(len(found)), key=lambda row: (not found[row].posed, -found[row].score))
    made: list[PoseGuess] = []
    tried: set[HeadPair] = set()
    for number, row in enumerate(anchors[:GUESSES]):
        # One anchor may be a false detection, so two are always tried.
        if number >= 2 and any(_is_recognised(guess, len(found)) for guess in made):
            break
        anchor = placed.heads[row]
        partners = [each for each in known.nearest(anchor.center, CANDIDATES) if alike(anchor, each)]
        if not partners:
            continue
        longest_arm = np.linalg.norm(placed.centers - anchor.center, axis=1).max()
        reach_mm = np.linalg.norm(partners[-1].center - anchor.center) + longest_arm + pairing_distance(longest_arm)
        near = _HeadArrays.of(known.within(anchor.center, reach_mm))
        for partner in partners:
            if HeadPair(found[row], partner) in tried:
                continue
            move, partner_rows = _swing(placed, anchor, near, partner)
            pairs = [HeadPair(found[own], near.heads[theirs]) for own, theirs in sorted(partner_rows.items())]
            tried.update(pairs)
            transform = move.after(declared)
            at_best = evidence.of_pose(move, middle) + evidence.of_positions(np.zeros((len(pairs), 3)))
            made.append(
                PoseGuess(transform, pairs, at_best + angle_evidence(pairs, transform, np.degrees(USUAL_STRAIN)))
            )
    return sorted(made, key=lambda guess: -guess.log_likelihood_ratio)[:GUESSES]


def pairs_under(transform: Transform, found: Sequence[MeasuredHead], known: Places[MeasuredHead]) -> list[HeadPair]:
    """Each head that a transform lays on the seat of a like one."""
    pairs = []
    for head in found:
        placed = head.transformed(transform)
        partners = (each for each in known.about(placed) if each.is_at(placed) and alike(placed, each))
        if partner := next(partners, None):
            pairs.append(HeadPair(head, partner))
    return pairs


def pairing_distance(arm_mm: np.ndarray) -> np.ndarray:
    """In mm: how far a rigid guess may lay a head from its partner, at this distance from the guess's anchor."""
    return ROUGH_CENTER_MM + MAX_STRAIN * arm_mm


def center_sigmas(pairs: Sequence[HeadPair], transform: Transform) -> np.ndarray:
    """In mm: for each pair, the standard deviation of one center from the other."""
    usual = np.array([CENTER_SIGMA_MM if found.posed and known.posed else ROUGH_CENTER_MM for found, known in pairs])
    # The detector fits a regular shape. On a stretched head that may follow one side more than the other.
    radii = np.array([pair.known.radius for pair in pairs])
    return np.hypot(usual, transform.stretch * radii / 2)


def position_evidence(pairs: Sequence[HeadPair], transform: Transform) -> float:
    """The log-likelihood ratio of the pairs' positions."""
    offsets = np.reshape([known.to_local(transform(found.center)) for found, known in pairs], (-1, 3))
    return evidence.of_positions(offsets / center_sigmas(pairs, transform)[:, None])


def angle_evidence(pairs: Sequence[HeadPair], transform: Transform, rotation_sigma_deg: float = 0.0) -> float:
    """The log-likelihood ratio of the pairs' angles. `rotation_sigma_deg` is the transform's own error."""
    angled = [pair for pair in pairs if pair.known.has_angle_like(pair.found)]
    found = np.reshape([pair.found.corner for pair in angled], (-1, 3)) @ transform.rotation.T
    known = np.reshape([pair.known.corner for pair in angled], (-1, 3))
    axes = np.reshape([pair.known.axis for pair in angled], (-1, 3))
    symmetries = np.array([pair.known.shape.symmetry for pair in angled])
    sigmas = np.array([_turn_sigma(*pair) for pair in angled])
    # A strain turns a head's corners, by up to its own size in radians.
    strain_sigma_deg = np.degrees(strain_sigma(transform))
    sigmas = np.sqrt(sigmas**2 + strain_sigma_deg**2 + rotation_sigma_deg**2)
    return any_specimen_evidence(same_head_evidence(turn_deg(known, found, axes, symmetries), sigmas, symmetries).sum())


def alike(head: MeasuredHead, other: MeasuredHead) -> bool:
    """Whether the two could be one bolt, in frames that are roughly aligned."""
    return bool(_alike(_measured_width(head), _measured_width(other), head.axis @ other.axis))


def same_angle(known: MeasuredHead, found: MeasuredHead) -> bool | None:
    """None where an angle is lacking, or is so rough that it agrees with half of all others."""
    turn = known.turn_to(found)
    within_deg = one_angle_within(_turn_sigma(known, found))
    if turn is None or within_deg > 360 / known.shape.symmetry / 4:
        return None
    return abs(turn) < within_deg


def _turn_sigma(head: MeasuredHead, other: MeasuredHead) -> float:
    return float(np.hypot(head.angle_sigma, other.angle_sigma))


def _measured_width(head: MeasuredHead) -> float:
    return head.width if head.posed else np.nan


def _alike(width: np.ndarray | float, other: np.ndarray | float, cosine: np.ndarray) -> np.ndarray:
    # A width that is NaN differs from none.
    differs = np.abs(width - other) >= SAME_WIDTH_SHARE * np.maximum(width, other)
    return ~differs & (cosine > np.cos(SEARCHED_ROTATION_RAD))


def _is_recognised(guess: PoseGuess, heads: int) -> bool:
    """Whether most of a scan's heads are paired, and their angles leave no doubt."""
    return len(guess.pairs) >= heads / 2 and angle_evidence(guess.pairs, guess.transform) > 2 * ENOUGH


def _swing(
    placed: _HeadArrays, anchor: MeasuredHead, near: _HeadArrays, partner: MeasuredHead
) -> tuple[Transform, dict[int, int]]:
    """Set the anchor on its partner, and rotate the scan about it until most of the other heads meet one.

    Returns that move, and for each row of `placed` that meets a head, the row of that head in `near`.
    """
    upright = rotation_by(np.cross(anchor.axis, partner.axis))
    own_arms = (placed.centers - anchor.center) @ (partner.basis @ upright).T
    their_arms = partner.to_local(near.centers)
    lengths = np.linalg.norm(own_arms, axis=1)
    allowed = pairing_distance(lengths)
    as_long = np.abs(lengths[:, None] - np.linalg.norm(their_arms, axis=1)) < allowed[:, None]
    own, theirs = np.nonzero(as_long & _alike(placed.widths[:, None], near.widths, placed.axes @ near.axes.T))
    # A finer step would gain less than a usual strain takes.
    yaws = np.arange(-SEARCHED_ROTATION_RAD, SEARCHED_ROTATION_RAD, USUAL_STRAIN)
    # In the partner's frame, a rotation about its axis is a product of complex numbers.
    swung = np.exp(1j * yaws)[:, None] * (own_arms[own, :2] @ (1, 1j))
    sideways = np.abs(swung - their_arms[theirs, :2] @ (1, 1j))
    misses = np.hypot(sideways, own_arms[own, 2] - their_arms[theirs, 2]) / allowed[own]
    scores = np.maximum(1 - misses, 0).sum(axis=1)
    # A lone head scores the same at every yaw. It then takes the smallest.
    best = np.lexsort((np.abs(yaws), -scores))[0]
    partner_rows: dict[int, int] = {}
    for candidate in np.argsort(misses[best])[: np.count_nonzero(misses[best] < 1)]:
        if own[candidate] not in partner_rows and theirs[candidate] not in partner_rows.values():
            partner_rows[int(own[candidate])] = int(theirs[candidate])
    linear = rotation_by(yaws[best] * partner.axis) @ upright
    return Transform(linear, partner.center - linear @ anchor.center), partner_rows
