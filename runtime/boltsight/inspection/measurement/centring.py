"""Before a head is stored, it gets the center, the stretch and the symmetry that make it most like itself."""

from dataclasses import replace

import numpy as np

from boltsight.fasteners import KINDS
from boltsight.inspection.certainty import LEAST_POINTS
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.height_maps import turning_moves
from boltsight.inspection.measurement.surface_fit import ENTRIES, STRETCH, X, Y, freedom, sigmas_worse
from boltsight.inspection.measurement.template import Template, shaped_reach
from boltsight.inspection.measurement.thinning import thinned
from boltsight.inspection.measurement.zones import MIDDLE, SECTORS, sectors_of
from boltsight.inspection.registration.rigid.matching import SAME_WIDTH_SHARE
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed

# A detection's center is good to a millimetre.
_FREEDOM = freedom(shift_mm=1.0, stretch=SAME_WIDTH_SHARE)
# A recess is taken for a cross where that fits better by so many standard deviations. Most recesses are hexagons.
_OTHER_DRIVE_SIGMAS = 3.5


def centred(head: MeasuredHead, offsets: np.ndarray, spacing: float) -> MeasuredHead:
    """A detection, with a patch of the (N, 3) points from its center."""
    offsets, _ = thinned(offsets, head, spacing)
    template = Template(head, spacing, offsets)
    if template.shape.recess_reach or head.kind not in KINDS:
        head = replace(head, repeats=_repeats(template))
        template = Template(head, spacing, offsets)
    pose = _fit_to_itself(template)
    shift = np.array([pose[X], pose[Y] / (1 + pose[STRETCH]), 0])
    if not np.linalg.norm(shift) < MIDDLE * head.radius:
        return replace(head, patch=Packed.of(offsets))
    shift = shift @ template.shape.to_offsets
    stretch = head.stretch / (1 + float(pose[STRETCH]))
    return replace(head, center=head.center + shift, patch=Packed.of(offsets - shift), stretch=stretch)


def _fit_to_itself(template: Template) -> np.ndarray:
    shape = template.shape
    sigmas = _FREEDOM.copy()
    if template.head.kind == "countersunk":
        # A flush head has no outline to tell its stretch, and the shadow in its recess would pass for one.
        sigmas[STRETCH] = 0
    # What a stretch makes stand out is the head's own, so the first rounds take that too, on a blurred map. But not
    # what runs on beyond any head, such as a pipe.
    is_near = template.radial < shape.reach + 2 * shape.step_mm
    about_the_head = template.points[is_near & ~_beside_it(template)]
    pose = np.zeros(ENTRIES)
    for points, cell_mm in ((about_the_head, shape.step_mm), (template.own, 0.0)):
        for _ in range(surface_fit.ROUNDS):
            folded = template.fold(surface_fit.posed(points, pose), cell_mm)
            surface_fit.fit(points, folded, pose, sigmas, shape.tolerance)
    return pose


def _beside_it(template: Template) -> np.ndarray:
    """Which points stand out, in a direction in which something as high goes on beyond the head's reach."""
    sectors, z = sectors_of(template.points), template.points[:, 2]
    stands_out = template.rises > template.shape.outlier_mm
    is_beyond = (
        stands_out & (template.radial > (1 + SAME_WIDTH_SHARE) * template.shape.reach) & (z > -template.head.depth / 2)
    )
    is_taken = np.bincount(sectors[is_beyond], minlength=SECTORS) >= LEAST_POINTS
    return np.asarray(stands_out & is_taken[sectors])


def _repeats(template: Template) -> int:
    """Six times, unless a quarter or a half turn fits clearly better."""
    points = template.points[template.radial < shaped_reach(template.shape)]
    unfolded = template.fold(template.points, copies=1)
    moves = turning_moves(np.radians([60, 120, 90, 180]))
    # Heights that differ by less than a step say nothing of the drive: a stretched dome fits a half turn best too.
    sixth, third, quarter, half = surface_fit.losses(points, unfolded, moves, template.shape.step_mm)
    hexagon = (sixth + third) / 2
    is_cross = sigmas_worse(hexagon, quarter) > _OTHER_DRIVE_SIGMAS
    # Every drive fits a half turn, so a slot needs twice the evidence.
    if sigmas_worse(quarter if is_cross else hexagon, half) > 2 * _OTHER_DRIVE_SIGMAS:
        return 2
    return 4 if is_cross else 6
