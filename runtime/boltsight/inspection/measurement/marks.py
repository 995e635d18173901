"""Which flat is which, and the turn once more, by the lettering, the scars or the crust of dirt on a head's top."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.matrices import dot, invert
from boltsight.geometry.tree import position
from boltsight.inspection.certainty import OUTLIER_SIGMAS
from boltsight.inspection.measurement.height_maps import SmoothMap, look_up, residuals, smooth_map
from boltsight.inspection.measurement.lifts import CRUST_MM, ripple_over
from boltsight.inspection.measurement.readings import Reading
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, HeadShape, Template
from boltsight.inspection.measurement.turns import chances_of
from boltsight.inspection.measurement.zones import WITHIN_FLATS
from boltsight.inspection.registration.residual_map import LEAST_CORRELATION
from boltsight.jit import inlined, kernel


class Marks(NamedTuple):
    #: Whether they tell which flat is which.
    are_clear: bool
    #: How many whole flats are then to be added to the turn, from 0 to the symmetry.
    flats: int
    #: By how many standard deviations they fit best without any whole flats. 0 where they do not.
    lead: float
    #: In mm²: the variance by which patches of the top have changed, even at the flat that fits best.
    change: float
    #: (N, 3): the top's points, with their heights over what all flats have in common.
    points: np.ndarray


class _Agreement(NamedTuple):
    """Of a scan's marks with the stored ones, for each of some turns. All are 0 without marks."""

    correlations: np.ndarray
    covariances: np.ndarray


def turn_by_marks(template: Template, marks: Marks, turn: float) -> Reading:
    """In degrees and without whole flats, from marks that tell those. `turn` is the shape's, in radians."""
    flat = 2 * math.pi / template.head.symmetry
    # The turns are tried a point apart on the rim.
    step = template.shape.spacing / template.shape.radius
    further, variance = _further_turn(marks.points, stored_marks(template), turn + marks.flats * flat, flat, step)
    return Reading(math.degrees(turn + further), math.degrees(math.sqrt(variance + step**2 / 12)))


def warm_up() -> None:
    """Only a head with clear marks needs this kernel."""
    none = np.empty((0, 3), np.float32)
    _further_turn(none, smooth_map(none, 1.0, 1.0), 0.0, 1.0, 1.0)


@kernel
def marks_of(shape: HeadShape, stored: SmoothMap, points: np.ndarray, level: float, turn: float) -> Marks:
    """The points turn with the head, and are laid on the stored ones but for that turn and the `level` of their top."""
    marks = _marks_on(shape, points, level, turn)
    flat = 2 * math.pi / shape.symmetry
    agreement = _agreement(marks, stored, turn, flat, shape.symmetry)
    flats = 0
    for each, correlation in enumerate(agreement.correlations):
        if correlation > agreement.correlations[flats]:
            flats = each
    second_best = 0.0
    for each, correlation in enumerate(agreement.correlations):
        if each != flats:
            second_best = max(second_best, correlation)
    lead = (agreement.correlations[flats] - second_best) * math.sqrt(len(marks) / 2)
    is_clear = shape.symmetry > 1 and _is_clear(agreement, flats, lead)
    change = ripple_over(shape, marks, stored, turn + flats * flat)
    return Marks(is_clear, flats, 0.0 if flats else lead, change, marks)


@kernel
def _further_turn(marks: np.ndarray, stored: SmoothMap, turn: float, flat: float, step: float) -> tuple[float, float]:
    """The mean and the variance of the further turns that fit, within half a flat."""
    steps = int(flat / 2 / step)
    costs = _agreement(marks, stored, turn - steps * step, step, 2 * steps + 1).correlations
    for t, correlation in enumerate(costs):
        # The map has shared each point among four cells, so four points count as one.
        costs[t] = len(marks) / 4 / 2 * math.log1p(-(max(correlation, 0.0) ** 2))
    mean = squares = 0.0
    for t, chance in enumerate(chances_of(costs, 1.0)):
        mean += chance * (t - steps) * step
        squares += chance * ((t - steps) * step) ** 2
    return mean, squares - mean**2


@inlined
def _is_clear(agreement: _Agreement, flats: int, lead: float) -> bool:
    if agreement.correlations[flats] < LEAST_CORRELATION:
        return False
    if agreement.covariances[flats] > CRUST_MM**2:
        return lead > OUTLIER_SIGMAS
    # Ripples that neighbouring points share are a large part of fainter marks, so those need twice the lead.
    return lead > 2 * OUTLIER_SIGMAS


@lru_cache(maxsize=KEPT_TEMPLATES)
def stored_marks(template: Template) -> SmoothMap:
    return smooth_map(_marks_on(template.shape, template.own, 0.0, 0.0), template.shape.radius, template.shape.cell_mm)


@kernel
def _marks_on(shape: HeadShape, points: np.ndarray, level: float, turn: float) -> np.ndarray:
    """The top's points, with their heights over what all flats have in common."""
    errors, variances = residuals(points, shape.folded, turn)
    # The errors that a scanner makes at an edge do not turn with the head.
    inner, outer = shape.top_from * shape.radius, WITHIN_FLATS * shape.radius - shape.cell_mm
    # What shows of a recess's floor goes with the scanner too.
    lowest = level - shape.step_mm
    marks = blocks.room_for(len(points))
    count = 0
    for p in range(len(points)):
        x, y, z = position(points, 3 * p)
        is_in_ring = (inner**2 <= x * x + y * y) & (x * x + y * y < outer**2)
        is_on_top = is_in_ring & (z > lowest) & (variances[p] < shape.tolerance**2)
        marks[count, 0] = x
        marks[count, 1] = y
        marks[count, 2] = errors[p] - np.float32(level)
        count += is_on_top & (abs(marks[count, 2]) < OUTLIER_SIGMAS * shape.tolerance)
    return _levelled(marks[:count])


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
def _agreement(marks: np.ndarray, stored: SmoothMap, first_turn: float, step: float, count: int) -> _Agreement:
    lanes.keep_loops()
    correlations = np.zeros(count)
    covariances = np.zeros(count)
    zero = lanes.splat(0.0, WIDTH)
    for t in range(count):
        cos, sin = np.cos(first_turn + t * step), np.sin(first_turn + t * step)
        products = shared = own_squares = squares = zero
        for first in range(0, len(marks), WIDTH):
            x, y, now = blocks.rows(marks, first)
            height, _, _, _ = look_up(stored, x * cos + y * sin, y * cos - x * sin)
            before = blocks.only_present(blocks.if_known(height, height, 0), len(marks) - first)
            products = products + now * before
            # A crust covers the top. A few deep points at an edge must not pass for one.
            shared = shared + min(now * before, (OUTLIER_SIGMAS * CRUST_MM) ** 2)
            own_squares = own_squares + now * now
            squares = squares + before * before
        scale = np.sqrt(blocks.total(squares) * blocks.total(own_squares))
        if scale > 0:
            correlations[t] = blocks.total(products) / scale
            covariances[t] = blocks.total(shared) / len(marks)
    return _Agreement(correlations, covariances)
