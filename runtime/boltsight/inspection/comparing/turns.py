"""How far a head has turned within one flat, from how well each turn fits."""

from dataclasses import dataclass, replace

import numpy as np

from boltsight.inspection.comparing import reliefs
from boltsight.inspection.comparing.template import Template
from boltsight.reference.heads import MeasuredHead

# So many turns are tried in a flat, and at least one in every so many degrees.
_TURNS, _STEP_DEG = 16, 4.0


@dataclass(frozen=True)
class _Evidence:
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
_SMALL_RECESS = replace(_SOCKET, unseen_error=1.0)


def likeliest_turn(
    template: Template, points: np.ndarray, near: float, floor: float, spacing: float
) -> tuple[float, float | None]:
    """In radians: the mean and the standard deviation of the turns that fit. That is None where they hardly differ."""
    period, evidence = 2 * np.pi / template.head.symmetry, _evidence_of(template.head)
    count = max(_TURNS, 2 * round(np.degrees(period) / _STEP_DEG / 2))
    steps = period * (np.arange(count) / count - 0.5)
    losses = reliefs.turn_losses(
        points, template.folded, near + steps, template.shaped_reach, evidence.least_range_mm, floor
    )
    chances = np.exp(evidence.sharpening * (losses.min() - losses))
    chances /= chances.sum()
    mean = float(np.angle(chances @ np.exp(2j * np.pi * steps / period))) * period / (2 * np.pi)
    off = abs((steps - mean + period / 2) % period - period / 2)
    spread = max(float(np.sqrt(chances @ off**2)), evidence.unseen_error * spacing / template.radius)
    return near + mean, spread if chances @ (off > period / 4) < evidence.most_astray else None


def _evidence_of(head: MeasuredHead) -> _Evidence:
    if head.shape.middle != "recess":
        return _OUTLINE
    return _SOCKET if head.kind == "socket_cap" else _SMALL_RECESS
