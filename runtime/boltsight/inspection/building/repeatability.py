"""How each fastener reads in the later sound passes of a reference.

Any one pass may have been misread there, so it takes two to show that a fastener does not repeat.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from boltsight.inspection.certainty import OUTLIER_SIGMAS
from boltsight.inspection.fusion import SURELY_REGISTERED
from boltsight.inspection.measurement import Look, Measurement, Reading
from boltsight.reference.heads import MeasuredHead


class SoundReadings:
    def __init__(self) -> None:
        # By the head's center and axis. Those stay when a later pass fills its shadows, and not when it replaces it.
        self._measurements = defaultdict[tuple[float, ...], list[Measurement]](list)

    def add(self, looks: Iterable[Look]) -> None:
        for look in looks:
            if look.measurement.mistaken < SURELY_REGISTERED:
                self._measurements[_pose_of(look.head)].append(look.measurement)

    def taught(self, head: MeasuredHead) -> MeasuredHead:
        """With what it usually reads, and how much worse it repeats than its readings say."""
        measurements = self._measurements.get(_pose_of(head), ())
        turn = _usual([each.turn for each in measurements if each.turn])
        lift = _usual([each.lift for each in measurements if each.lift])
        return replace(
            head,
            usual_turn_deg=turn.value,
            usual_lift_mm=lift.value,
            turn_scatter_deg=turn.sigma,
            lift_scatter_mm=lift.sigma,
            may_be_locked=sum(each.lock in ("gone", "doubtful") for each in measurements) < 2,
            stays_in_place=sum(each.presence in ("hole", "bare") for each in measurements) < 2,
        )


def _pose_of(head: MeasuredHead) -> tuple[float, ...]:
    return *head.center, *head.axis


def _usual(readings: Sequence[Reading]) -> Reading:
    """Their mean if they agree, and else their excess scatter. The stored scan is one more, which reads 0."""
    readings = sorted(readings, key=lambda each: abs(each.value) / each.sigma)
    if readings and abs(readings[-1].value) > OUTLIER_SIGMAS * readings[-1].sigma:
        readings.pop()
    if not readings:
        return Reading(0.0, 0.0)
    values = np.array([0.0, *(each.value for each in readings)])
    # A reading is the difference of two scans, so it has twice the variance of one.
    variance = 2 * values.var(ddof=1)
    # So few readings may scatter by twice their standard deviation by chance.
    by_chance = np.mean([(2 * each.sigma) ** 2 for each in readings])
    if variance > by_chance:
        return Reading(0.0, math.sqrt(variance - by_chance))
    return Reading(float(values.mean()), 0.0)
