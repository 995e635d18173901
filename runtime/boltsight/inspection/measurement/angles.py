"""What a head's angle says of whether it is the very head that was stored. Those of its equals are independent."""

import math

from boltsight.inspection.measurement.readings import Measurement, Reading
from boltsight.reference.heads import chance_of_one_angle, one_angle_within

# The share of a specimen's heads that stand as they did. It is set low, so that a few loose ones mislead nothing.
_UNTURNED_SHARE = 0.88


def has_turned(turn: Reading) -> bool:
    return bool(abs(turn.value) > one_angle_within(turn.sigma))


def angle_evidence(measured: Measurement) -> float:
    """The log-likelihood ratio of its angle: on this very head, against on another of its make."""
    if measured.turn is None or measured.enrolment:
        return 0.0
    by_chance = min(_UNTURNED_SHARE, chance_of_one_angle(measured.turn.sigma, measured.symmetry))
    if has_turned(measured.turn):
        return math.log((1 - _UNTURNED_SHARE) / (1 - by_chance))
    return math.log(_UNTURNED_SHARE / by_chance)
