"""Which flat is which, by the lettering or the scars on a head's top."""

import math
from functools import lru_cache

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.tree import position
from boltsight.inspection.measurement.height_maps import SmoothMap, residuals, smooth_map
from boltsight.inspection.measurement.surface_fit import dot, invert
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, Template
from boltsight.inspection.measurement.zones import OUTLIER_SIGMAS, WITHIN_FLATS
from boltsight.jit import kernel

# Marks all stand up, or are all sunk, so their heights are skewed. Ripples, which can agree by chance, go both ways.
_LEAST_SKEW = 0.35
# A weaker correlation than this can come from the scanner's own pattern.
_LEAST_CORRELATION = 0.3
# By how many standard deviations the right flat has to beat every other. It is many, as neighbours share their noise.
_LEAST_LEAD_SIGMAS = 6.0


def flats_turned(template: Template, points: np.ndarray, level: float, turn: float) -> int | None:
    """How many whole flats are to be added to `turn`, from 0 to the symmetry. None where no mark tells.

    The points turn with the head, and are laid on the template but for that turn and the `level` of their top.
    """
    head = template.head
    if head.shape.middle == "stud" or head.symmetry < 2:
        return None
    marks = _marks_on(template, points, level, turn)
    correlations, skews = _agreement(marks, _stored_marks(template), turn, head.symmetry)
    *_, second, best = sorted(correlations.tolist())
    flats = int(correlations.argmax())
    lead_sigmas = (best - max(second, 0)) * math.sqrt(len(marks) / 2)
    is_clear = best > _LEAST_CORRELATION and lead_sigmas > _LEAST_LEAD_SIGMAS and skews[flats] > _LEAST_SKEW
    return flats if is_clear else None


@lru_cache(maxsize=KEPT_TEMPLATES)
def _stored_marks(template: Template) -> SmoothMap:
    return smooth_map(_marks_on(template, template.own, 0.0, 0.0), template.radius, template.cell_mm)


def _marks_on(template: Template, points: np.ndarray, level: float, turn: float) -> np.ndarray:
    """The top's points, with their heights over what all flats have in common."""
    errors, variances = residuals(points, template.folded, turn)
    reach = WITHIN_FLATS * template.radius - template.cell_mm
    # What shows of a recess's floor goes with the scanner, and not with the head.
    lowest = level - template.step_mm
    return _levelled(_on_top(points, errors - np.float32(level), variances, reach, lowest, template.tolerance))


@kernel
def _on_top(
    points: np.ndarray, errors: np.ndarray, variances: np.ndarray, reach: float, lowest: float, tolerance: float
) -> np.ndarray:
    marks = blocks.room_for(len(points))
    count = 0
    for p in range(len(points)):
        x, y, z = position(points, 3 * p)
        is_on_top = (x * x + y * y < reach * reach) & (z > lowest) & (variances[p] < tolerance * tolerance)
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
def _agreement(marks: np.ndarray, stored: SmoothMap, turn: float, symmetry: int) -> tuple[np.ndarray, np.ndarray]:
    """For each flat: the correlation with the stored marks, and the skew of those. Both are 0 without marks."""
    correlations = np.zeros(symmetry)
    skews = np.zeros(symmetry)
    for flat in range(symmetry):
        errors, _ = residuals(marks, stored, turn + 2 * np.pi / symmetry * flat)
        products = own_squares = squares = cubes = 0.0
        for p in range(len(marks)):
            now = marks[p, 2]
            before = now - errors[p] if np.isfinite(errors[p]) else np.float32(0)
            products += now * before
            own_squares += now * now
            squares += before * before
            cubes += before * before * before
        if squares * own_squares > 0:
            correlations[flat] = products / np.sqrt(squares * own_squares)
            skews[flat] = abs(cubes) * np.sqrt(len(marks)) / squares**1.5
    return correlations, skews
