"""Which flat is which, and the turn once more, by the lettering, the scars or the crust of dirt on a head's top."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.matrices import dot, invert
from boltsight.geometry.tree import position
from boltsight.inspection.certainty import OUTLIER_SIGMAS
from boltsight.inspection.measurement.height_maps import SmoothMap, residuals, smooth_map
from boltsight.inspection.measurement.lifts import CRUST_MM, ripple_over
from boltsight.inspection.measurement.readings import Reading
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, Template
from boltsight.inspection.measurement.zones import OUTSIDE_MIDDLE, WITHIN_FLATS
from boltsight.inspection.registration.residual_map import LEAST_CORRELATION
from boltsight.jit import kernel


class Marks(NamedTuple):
    #: How many whole flats are to be added to the turn, from 0 to the symmetry. None where no mark tells.
    flats: int | None
    #: By how many standard deviations they fit best without any whole flats. 0 where they do not.
    lead: float
    #: In mm²: the variance by which patches of the top have changed, even at the flat that fits best.
    change: float
    #: In degrees: how much farther they have turned than the shape has, within a flat. None where no mark tells.
    further_turn: Reading | None = None


class _Agreement(NamedTuple):
    """Of a scan's marks with the stored ones, for each of some turns. All are 0 without marks."""

    correlations: np.ndarray
    covariances: np.ndarray


def marks_of(template: Template, points: np.ndarray, level: float, turn: float) -> Marks:
    """The points turn with the head, and are laid on the template but for that turn and the `level` of their top."""
    symmetry = template.head.symmetry
    marks = _marks_on(template, points, level, turn)
    stored = _stored_marks(template)
    turns = turn + 2 * math.pi / symmetry * np.arange(symmetry)
    agreement = _agreement(marks, stored, turns)
    flats = int(agreement.correlations.argmax())
    change = ripple_over(template, marks, stored, turns[flats])
    *others, best = sorted(agreement.correlations.tolist())
    lead = (best - max([0.0, *others])) * math.sqrt(len(marks) / 2)
    lead_of_none = 0.0 if flats else lead
    if symmetry == 1 or not _is_clear(agreement, flats, lead):
        return Marks(None, lead_of_none, change)
    return Marks(flats, lead_of_none, change, _further_turn(template, marks, turns[flats]))


def _further_turn(template: Template, marks: np.ndarray, turn: float) -> Reading:
    """The mean and the standard deviation of the turns that fit. They are tried a point apart on the rim."""
    step = template.spacing / template.radius
    count = int(math.pi / template.head.symmetry / step)
    further = step * np.arange(-count, count + 1)
    correlations = _agreement(marks, _stored_marks(template), turn + further).correlations.clip(0)
    # The map has shared each point among four cells, so four points count as one.
    log_likelihoods = -len(marks) / 4 / 2 * np.log1p(-(correlations**2))
    chances = np.exp(log_likelihoods - log_likelihoods.max())
    mean = np.average(further, weights=chances)
    variance = np.average((further - mean) ** 2, weights=chances) + step**2 / 12
    return Reading(math.degrees(mean), math.degrees(math.sqrt(variance)))


def _is_clear(agreement: _Agreement, flats: int, lead: float) -> bool:
    if agreement.correlations[flats] < LEAST_CORRELATION:
        return False
    if agreement.covariances[flats] > CRUST_MM**2:
        return lead > OUTLIER_SIGMAS
    # Ripples that neighbouring points share are a large part of fainter marks, so those need twice the lead.
    return lead > 2 * OUTLIER_SIGMAS


@lru_cache(maxsize=KEPT_TEMPLATES)
def _stored_marks(template: Template) -> SmoothMap:
    return smooth_map(_marks_on(template, template.own, 0.0, 0.0), template.radius, template.cell_mm)


def _marks_on(template: Template, points: np.ndarray, level: float, turn: float) -> np.ndarray:
    """The top's points, with their heights over what all flats have in common."""
    errors, variances = residuals(points, template.folded, turn)
    # A stud stands still while its nut turns, and so do the errors that a scanner makes at an edge.
    inner = OUTSIDE_MIDDLE * template.radius if template.head.shape.middle == "stud" else 0.0
    ring = inner, WITHIN_FLATS * template.radius - template.cell_mm
    # What shows of a recess's floor goes with the scanner, and not with the head.
    lowest = level - template.step_mm
    return _levelled(_on_top(points, errors - np.float32(level), variances, ring, lowest, template.tolerance))


@kernel
def _on_top(
    points: np.ndarray,
    errors: np.ndarray,
    variances: np.ndarray,
    ring: tuple[float, float],
    lowest: float,
    tolerance: float,
) -> np.ndarray:
    marks = blocks.room_for(len(points))
    count = 0
    for p in range(len(points)):
        x, y, z = position(points, 3 * p)
        is_in_ring = (ring[0] ** 2 <= x * x + y * y) & (x * x + y * y < ring[1] ** 2)
        is_on_top = is_in_ring & (z > lowest) & (variances[p] < tolerance * tolerance)
        marks[count, 0] = x
        marks[count, 1] = y
        marks[count, 2] = errors[p]
        count += is_on_top & (abs(errors[p]) < OUTLIER_SIGMAS * tolerance)
    return marks[:count]


@kernel
def _levelled(marks: np.ndarray) -> np.ndarray:
    """In place, without the plane that fits them best. An axis that is a little off adds one."""
    # It starts at the identity, so that it can be inverted even with no points.
    matrix = np.eye(3)
    pull = np.zeros(3)
    for p in range(len(marks)):
        x, y, z = position(marks, 3 * p)
        terms = np.float32(1), x, y
        for a in range(3):
            pull[a] += terms[a] * z
            for b in range(3):
                matrix[a, b] += terms[a] * terms[b]
    invert(matrix)
    height, slope_x, slope_y = dot(matrix[0], pull), dot(matrix[1], pull), dot(matrix[2], pull)
    for p in range(len(marks)):
        marks[p, 2] -= height + slope_x * marks[p, 0] + slope_y * marks[p, 1]
    return marks


@kernel
def _agreement(marks: np.ndarray, stored: SmoothMap, turns: np.ndarray) -> _Agreement:
    correlations = np.zeros(len(turns))
    covariances = np.zeros(len(turns))
    for t, turn in enumerate(turns):
        errors, _ = residuals(marks, stored, turn)
        products = shared = own_squares = squares = 0.0
        for p in range(len(marks)):
            now = marks[p, 2]
            before = now - errors[p] if np.isfinite(errors[p]) else np.float32(0)
            products += now * before
            # A crust covers the top. A few deep points at an edge must not pass for one.
            shared += min(now * before, (OUTLIER_SIGMAS * CRUST_MM) ** 2)
            own_squares += now * now
            squares += before * before
        if squares * own_squares > 0:
            correlations[t] = products / np.sqrt(squares * own_squares)
            covariances[t] = shared / len(marks)
    return _Agreement(correlations, covariances)
