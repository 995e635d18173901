"""Which flat is which, by the lettering or the scars on a head's top."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from boltsight.inspection.comparing import reliefs
from boltsight.inspection.comparing.template import KEPT_TEMPLATES, Template


@dataclass(frozen=True)
class _Rules:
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


def flats_turned(template: Template, scan: np.ndarray, turn: float) -> int | None:
    """How many whole flats are to be added to `turn`, from 0 to the symmetry; None where no mark tells.

    `scan` holds points that turn with the head, laid on the template but for that turn.
    """
    head = template.head
    if head.shape.middle == "stud" or head.symmetry < 2:
        return None
    if (relief := _stored_marks(template)) is None or (after := _marks(template, scan, turn)) is None:
        return None
    turns = turn + 2 * np.pi / head.symmetry * np.arange(head.symmetry)
    stored = np.nan_to_num(after[:, 2] - [reliefs.residuals(after, relief, each)[0] for each in turns])
    lengths = np.sqrt((stored * stored).sum(axis=1) * (after[:, 2] @ after[:, 2])) + 1e-9
    *_, second, best = np.sort(correlations := (stored * after[:, 2]).sum(axis=1) / lengths)
    flats = int(correlations.argmax())
    skew = abs(np.mean(stored[flats] ** 3)) / (np.mean(stored[flats] ** 2) ** 1.5 + 1e-12)
    lead = (best - max(second, 0)) * np.sqrt(len(after) / 2)
    return flats if best > _RULES.least_correlation and lead > _RULES.least_lead and skew > _RULES.least_skew else None


@lru_cache(maxsize=KEPT_TEMPLATES)
def _stored_marks(template: Template) -> reliefs.Relief | None:
    marks = _marks(template, template.own, 0.0)
    return None if marks is None else reliefs.relief_of(marks, template.radius, _RULES.cell_spacings * template.spacing)


def _marks(template: Template, points: np.ndarray, turn: float) -> np.ndarray | None:
    """The top's points, with their heights over what all flats have in common."""
    errors, variances = reliefs.residuals(points, template.folded, turn)
    on_top = points[:, 0] ** 2 + points[:, 1] ** 2 < (_RULES.reach * template.radius) ** 2
    on_top &= points[:, 2] > -_RULES.lowest * template.radius
    on_top &= (abs(errors) < _RULES.deepest_mm) & (variances < (_RULES.deepest_mm / 3) ** 2)
    if np.count_nonzero(on_top) < _RULES.least_points:
        return None
    marks, errors = points[on_top], errors[on_top]
    marks[:, 2] = 1  # so that its rows are those of a plane, which an axis that is a little off would add
    marks[:, 2] = errors - marks @ np.linalg.solve(marks.T @ marks + np.eye(3, dtype=np.float32), errors @ marks)
    return marks
