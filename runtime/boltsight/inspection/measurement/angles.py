"""What a measurement's turn says of whether it was made on the very head that was stored."""

import math

import numpy as np

from boltsight.inspection.angles import one_angle_within, same_head_evidence
from boltsight.inspection.certainty import OUTLIER_SIGMAS
from boltsight.inspection.measurement.readings import Measurement, Reading
from boltsight.reference.heads import within_a_flat


def has_turned(turn: Reading) -> bool:
    return bool(abs(turn.value) > one_angle_within(turn.sigma))


def angle_evidence(measured: Measurement) -> float:
    """The log-likelihood ratio of its angle: on this very head, against on another of its make."""
    if measured.turn is None or measured.enrolment:
        return 0.0
    turn, lift = measured.turn, measured.main_lift
    turns, sigmas = [turn.value], [turn.sigma]
    if lift and measured.thread_pitch and lift.value > OUTLIER_SIGMAS * lift.sigma:
        # A head that has risen stands as it did, or where a thread of either hand has taken it.
        by_lift = lift.as_a_turn(measured.thread_pitch)
        turns += [turn.value - by_lift.value, turn.value + by_lift.value]
        sigmas += [math.hypot(turn.sigma, by_lift.sigma)] * 2
    evidence = same_head_evidence(
        within_a_flat(np.array(turns), measured.symmetry), np.array(sigmas), measured.symmetry
    )
    return math.log(np.exp(evidence).mean())
