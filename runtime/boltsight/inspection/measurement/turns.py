"""How far a head has turned within one flat, from how well each turn fits."""

from typing import NamedTuple

import numpy as np

from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.template import Template
from boltsight.jit import kernel
from boltsight.reference.heads import MeasuredHead

# So many turns are tried in a flat, and at least one in every so many degrees.
_TURNS, _STEP_DEG = 16, 4.0


class _Evidence(NamedTuple):
    #: A point tells something where a turn changes the stored height under it by this many mm.
    least_range_mm: float
    #: The stored image is blurred, so a point's evidence is so many times what that implies.
    sharpening: float
    #: Turns from a quarter of a flat away may together be this likely.
    most_astray: float
    #: The error that no fit shows, in point spacings at the head's rim. Two scans see different walls of a recess.
    unseen_error: float


_OUTLINE = _Evidence(least_range_mm=0.8, sharpening=1.8, most_astray=0.02, unseen_error=0.0)
_SOCKET = _Evidence(least_range_mm=0.4, sharpening=3.5, most_astray=0.05, unseen_error=0.55)
_SMALL_RECESS = _SOCKET._replace(unseen_error=1.0)


class Turning(NamedTuple):
    """What a head's turn is read by. Angles are in radians."""

    relief: surface_fit.Relief
    period: float
    reach: float
    evidence: _Evidence
    least_sigma: float


def turning_of(template: Template, spacing: float) -> Turning:
    evidence = _evidence_of(template.head)
    least_sigma = evidence.unseen_error * spacing / template.radius
    return Turning(template.folded, 2 * np.pi / template.head.symmetry, template.shaped_reach, evidence, least_sigma)


@kernel
def likeliest_turn(turning: Turning, points: np.ndarray, near: float, floor: float) -> tuple[float, float]:
    """In radians: the mean and the standard deviation of the turns that fit. That is NaN where they hardly differ."""
    period, evidence = turning.period, turning.evidence
    count = max(_TURNS, 2 * int(np.rint(np.degrees(period) / _STEP_DEG / 2)))
    turns, least = np.empty(count), np.inf
    for t in range(count):
        turns[t] = near + period * (t / count - 0.5)
    chances = surface_fit.turn_losses(points, turning.relief, turns, turning.reach, evidence.least_range_mm, floor)
    for loss in chances:
        least = min(least, loss)
    whole = x = y = squares = astray = 0.0
    for t in range(count):
        chances[t], phase = np.exp(evidence.sharpening * (least - chances[t])), 2 * np.pi * (t / count - 0.5)
        whole, x, y = whole + chances[t], x + chances[t] * np.cos(phase), y + chances[t] * np.sin(phase)
    mean = near + np.arctan2(y, x) * period / (2 * np.pi)
    for t in range(count):
        off = abs((turns[t] - mean + period / 2) % period - period / 2)
        squares, astray = squares + chances[t] * off**2, astray + chances[t] * (off > period / 4)
    return mean, max(np.sqrt(squares / whole), turning.least_sigma) if astray < evidence.most_astray * whole else np.nan


def _evidence_of(head: MeasuredHead) -> _Evidence:
    if head.shape.middle != "recess":
        return _OUTLINE
    return _SOCKET if head.kind == "socket_cap" else _SMALL_RECESS
