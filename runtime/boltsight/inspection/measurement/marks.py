"""Which flat is which, by the lettering or the scars on a head's top."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.tree import position
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.surface_fit import Relief
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, Template
from boltsight.jit import kernel


class _Rules(NamedTuple):
    #: The top within this many radii is read, where its heights are within this many mm of the usual.
    reach: float = 0.85
    deepest_mm: float = 0.8
    #: In radii. A recess's floor is lower, and what shows of it goes with the scanner.
    lowest: float = 0.15
    cell_spacings: float = 1.2
    least_points: int = 150
    #: Marks all stand up, or are all sunk. Ripples, which can agree by chance, go both ways.
    least_skew: float = 0.35
    #: The correlation at the right flat, and by how many standard deviations it has to beat every other.
    least_correlation: float = 0.3
    least_lead: float = 6.0


_RULES = _Rules()


def flats_turned(template: Template, scan: np.ndarray, level: float, turn: float) -> int | None:
    """How many whole flats are to be added to `turn`, from 0 to the symmetry; None where no mark tells.

    `scan` holds points that turn with the head, laid on the template but for that turn and the `level` of their top.
    """
    head = template.head
    if head.shape.middle == "stud" or head.symmetry < 2 or (stored := _stored_marks(template)) is None:
        return None
    if len(after := _marks(scan, template.folded, template.radius, level, turn)) < _RULES.least_points:
        return None
    correlations, skews = _agreement(after, stored, turn, head.symmetry)
    (*_, second, best), flats = sorted(correlations.tolist()), int(correlations.argmax())
    is_clear = best > _RULES.least_correlation and (best - max(second, 0)) * (len(after) / 2) ** 0.5 > _RULES.least_lead
    return flats if is_clear and skews[flats] > _RULES.least_skew else None


@lru_cache(maxsize=KEPT_TEMPLATES)
def _stored_marks(template: Template) -> Relief | None:
    if len(marks := _marks(template.own, template.folded, template.radius, 0.0, 0.0)) < _RULES.least_points:
        return None
    return surface_fit.relief_of(marks, template.radius, _RULES.cell_spacings * template.spacing)


@kernel
def _marks(points: np.ndarray, folded: Relief, radius: float, level: float, turn: float) -> np.ndarray:
    """The top's points, with their heights over what all flats have in common."""
    (errors, variances), marks, count = surface_fit.residuals(points, folded, turn), blocks.room_for(len(points)), 0
    for p in range(len(points)):
        (x, y, z), error = position(points, 3 * p), errors[p] - level
        marks[count, 0], marks[count, 1], marks[count, 2] = x, y, error
        is_on_top = (x * x + y * y < (_RULES.reach * radius) ** 2) & (z - level > -_RULES.lowest * radius)
        count += is_on_top & (abs(error) < _RULES.deepest_mm) & (variances[p] < (_RULES.deepest_mm / 3) ** 2)
    # An axis that is a little off adds a plane, which is taken out.
    n, xx, yy, sx, sy, xy, sz, xz, yz = 1.0 + count, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for p in range(count):
        x, y, z = position(marks, 3 * p)
        xx, yy, sx, sy, xy, sz, xz, yz = (
            xx + x * x,
            yy + y * y,
            sx + x,
            sy + y,
            xy + x * y,
            sz + z,
            xz + x * z,
            yz + y * z,
        )
    xx, yy, xy, xz, yz = xx - sx * sx / n, yy - sy * sy / n, xy - sx * sy / n, xz - sx * sz / n, yz - sy * sz / n
    across, along = (xz * yy - yz * xy) / (xx * yy - xy * xy), (yz * xx - xz * xy) / (xx * yy - xy * xy)
    for p in range(count):
        marks[p, 2] -= sz / n + across * (marks[p, 0] - sx / n) + along * (marks[p, 1] - sy / n)
    return marks[:count]


@kernel
def _agreement(marks: np.ndarray, stored: Relief, turn: float, symmetry: int) -> tuple[np.ndarray, np.ndarray]:
    """For each flat: the correlation with the stored marks, and the skew of those."""
    correlations, skews = np.empty(symmetry), np.empty(symmetry)
    for flat in range(symmetry):
        errors = surface_fit.residuals(marks, stored, turn + 2 * np.pi / symmetry * flat)[0]
        both = own = squares = cubes = 0.0
        for p in range(len(marks)):
            now, before = marks[p, 2], marks[p, 2] - errors[p] if np.isfinite(errors[p]) else np.float32(0)
            both, own = both + now * before, own + now * now
            squares, cubes = squares + before * before, cubes + before * before * before
        correlations[flat] = both / (np.sqrt(squares * own) + 1e-9)
        skews[flat] = abs(cubes / len(marks)) / ((squares / len(marks)) ** 1.5 + 1e-12)
    return correlations, skews
