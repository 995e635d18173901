"""One model of how a fastener has moved, for its turn, its marks and its lift together.

A fastener moves along its thread, so its lift is its turn times the pitch. The thread may seem left-handed: some are,
and all do in a reference that was recorded backward, which is the mirror image of its vehicle. Or, as an outlier, it
has turned and lifted without that tie. Each explanation costs its chi-square, and more the less usual it is.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from boltsight.inspection.certainty import DECISIVE, OUTLIER_SIGMAS
from boltsight.inspection.measurement import Measurement, Reading

# The cost of the other hand, which is taken to be a fifth as likely.
_OTHER_HAND_COST = 2 * math.log(5)
#: The relative error of the lift that a pitch gives. A head that is no longer clamped does not stand quite square.
PITCH_ERROR = 0.03


class Movement(NamedTuple):
    """An explanation of a measurement."""

    #: In degrees, with its whole flats. Where a thread ties it to the lift, it is positive for loosening.
    turn: Reading
    cost: float
    #: Whether it has moved along its thread.
    is_tied: bool = False
    #: What has told its whole flats, if it has any.
    flats_by: Literal["marks", "lift"] | None = None


def likeliest_movement(measured: Measurement, thread_pitch: float | None) -> Movement | None:
    """None without a turn."""
    if measured.turn is None:
        return None
    explanations = [*_untied(measured), *along_the_thread(measured, thread_pitch)]
    return min(explanations, key=lambda each: each.cost)


def along_the_thread(measured: Measurement, thread_pitch: float | None) -> Iterator[Movement]:
    """For each hand: with no whole flats, with those that fit its lift best, and with those that its marks show."""
    turn, lift = measured.turn, measured.main_lift
    if turn is None or lift is None or thread_pitch is None:
        return
    by_lift = lift.as_a_turn(thread_pitch)
    for hand in (1, -1):
        nearest = (hand * by_lift.value - turn.value) / measured.flat_deg
        marked = measured.flats or 0
        marked += measured.symmetry * round((nearest - marked) / measured.symmetry)
        for flats in {0, round(nearest), marked}:
            by_shape = Reading(hand * (turn.value + flats * measured.flat_deg), turn.sigma)
            tied = Reading(by_lift.value, math.hypot(by_lift.sigma, PITCH_ERROR * by_shape.value))
            cost = (by_shape.value - tied.value) ** 2 / (by_shape.sigma**2 + tied.sigma**2)
            cost += _marks_cost(measured, flats) + (_OTHER_HAND_COST if hand < 0 else 0)
            is_marked = measured.flats is not None and not _marks_cost(measured, flats)
            flats_by: Literal["marks", "lift"] = "marks" if is_marked else "lift"
            fitted = by_shape.combined(tied)
            # A lift that is lost in its noise must not flip the sign of a turn from one pass to the next.
            sign = 1 if abs(lift.value) > OUTLIER_SIGMAS * lift.sigma else hand
            yield Movement(Reading(sign * fitted.value, fitted.sigma), cost, True, flats_by if flats else None)


def _untied(measured: Measurement) -> Iterator[Movement]:
    """A head that has turned by whole flats has also lifted, or left its angle. Marks alone do not show that."""
    assert measured.turn
    turn, flats = measured.turn, measured.flats
    # With no thread to tie them, its turn and its lift cost as much as any outlier.
    yield Movement(turn, OUTLIER_SIGMAS**2 + _marks_cost(measured, 0))
    if flats:
        whole = math.remainder(turn.value + flats * measured.flat_deg, 360)
        yield Movement(Reading(whole, turn.sigma), OUTLIER_SIGMAS**2, flats_by="marks")


def _marks_cost(measured: Measurement, flats: int) -> float:
    is_contradicted = measured.flats is not None and (flats - measured.flats) % measured.symmetry
    # A cost is twice a log-likelihood. Clear marks are decisive.
    return 2 * DECISIVE if is_contradicted else 0.0
