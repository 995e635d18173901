"""Which known vehicle some heads' angles are of. Equal vehicles differ in nothing else that a scanner can see."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from boltsight.geometry.transforms import rotation_by
from boltsight.inspection.angles import same_head_evidence
from boltsight.inspection.fusion import SURELY_REGISTERED
from boltsight.inspection.measurement import Look
from boltsight.reference import Reference
from boltsight.reference.heads import turn_deg

#: A vehicle is known again, or taken to be new, from this probability on.
SURE = 0.9999
#: The log-likelihood ratio that makes a vehicle `SURE` among a thousand.
ENOUGH_EVIDENCE = math.log(1000 / (1 - SURE))

# Two sisters may have this share of their angles in common, as where a jig or a tab washer sets them.
_ALIKE_SHARE = 0.5
# The probability of that, before their fleet has shown it.
_ALIKE_CHANCE = 1e-4
# A seat's angles are taken to be spread evenly, with the weight of so many vehicles.
_PRIOR_VEHICLES = 4


@dataclass(frozen=True, eq=False)
class HeadAngle:
    """How one head stands in a pass. It does not depend on the head that it was measured against."""

    bolt: str
    #: Unit vectors in the part's frame: toward one of its corners, and along its axis.
    corner: np.ndarray
    axis: np.ndarray
    sigma_deg: float
    symmetry: int


@dataclass(frozen=True, eq=False)
class FleetMatch:
    #: For each known vehicle: the log-likelihood ratio that these heads are its own, against any other's.
    evidence: np.ndarray
    #: What its own angles would give.
    most_evidence: float

    @property
    def probabilities(self) -> np.ndarray:
        """For each known vehicle, and last for a new one. Beforehand, that is as likely as all the others together."""
        log_odds = np.append(self.evidence, math.log(max(1, len(self.evidence))))
        return np.asarray(np.exp(log_odds - np.logaddexp.reduce(log_odds)))


def angles_in(looks: Iterable[Look], reference: Reference) -> list[HeadAngle]:
    """One for each head that has one. What spins is left out, as a wheelset may be another vehicle's next time."""
    spinning = {screw.id for screws in reference.screws.values() for screw in screws}
    angles = dict[str, HeadAngle]()
    for look in looks:
        head, measured = look.head, look.measurement
        is_usable = look.id not in spinning and measured.mistaken < SURELY_REGISTERED
        if is_usable and measured.turn and head.corner is not None:
            corner = rotation_by(math.radians(measured.turn.value) * head.axis) @ head.corner
            angles[look.id] = HeadAngle(look.id, corner, head.axis, measured.turn.sigma, measured.symmetry)
    return list(angles.values())


def match_fleet(angles: list[HeadAngle], corners: np.ndarray) -> FleetMatch:
    """`corners` is (vehicles, angles, 3): how each known vehicle has those heads, and NaN where that is not known."""
    if not angles:
        return FleetMatch(np.zeros(len(corners)), 0.0)
    own, axes, sigmas, symmetries = (
        np.array([getattr(each, name) for each in angles]) for name in ("corner", "axis", "sigma_deg", "symmetry")
    )
    turns = turn_deg(corners, own, axes, symmetries)
    is_known = np.isfinite(turns)
    ratios = np.exp(same_head_evidence(turns, sigmas, symmetries))
    # An angle that many of a vehicle's sisters have too says little.
    of_sisters = np.nansum(ratios, axis=0) - ratios
    commonness = (_PRIOR_VEHICLES + of_sisters) / (_PRIOR_VEHICLES + is_known.sum(axis=0) - 1)
    at_best = np.exp(same_head_evidence(0.0, sigmas, symmetries))
    return FleetMatch(_evidence(ratios / np.maximum(commonness, 1)), float(_evidence(at_best)))


def _evidence(ratios: np.ndarray) -> np.ndarray:
    """From each head's likelihood ratio, or NaN. Any other vehicle is unrelated to that one, or else is set alike."""
    same = np.nansum(np.log(ratios), axis=-1)
    alike = np.nansum(np.log(_ALIKE_SHARE * ratios + 1 - _ALIKE_SHARE), axis=-1)
    return np.asarray(same - np.logaddexp(math.log(1 - _ALIKE_CHANCE), math.log(_ALIKE_CHANCE) + alike))
