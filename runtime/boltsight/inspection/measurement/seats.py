"""Whether a scan has looked through the place of a head. All points are in that head's frame."""

import math

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.rings import distances_from_axis, in_ring
from boltsight.inspection.certainty import CLEAR_MAJORITY, MINOR_SHARE, SEEN_SHARE
from boltsight.inspection.measurement.height_maps import median, residuals, shifting_moves
from boltsight.inspection.measurement.template import SEARCH_STEP_MM, HeadShape, Template, seat_z_of
from boltsight.inspection.measurement.thinning import thinned_spacings
from boltsight.inspection.measurement.zones import (
    LEAST_STEP,
    LOWEST_HEAD,
    MIDDLE,
    OUTSIDE_MIDDLE,
    SECTORS,
    WITHIN_FLATS,
    sectors_of,
)
from boltsight.jit import kernel
from boltsight.reference.heads import MeasuredHead

# In radii: no drive's recess is as deep as this, and no head that is as narrow as a stud is as high.
_BEYOND_ANY_HEAD = 1.25


@kernel
def still_stands(shape: HeadShape, scan: np.ndarray) -> bool:
    """Whether more points stand in the head's place than lie under it. That settles it for nearly every head."""
    under, standing = _parted(_within_its_map(shape, scan), shape)
    return standing > len(under)


def head_is_gone(template: Template, scan: np.ndarray, spacing: float) -> bool:
    """Of one that does not plainly still stand."""
    if _stands_beside(template, scan, spacing):
        return False
    in_reach = _within_its_map(template.shape, scan)
    under, _ = _parted(in_reach, template.shape)
    # With the head gone, little is left to place the scan by, and its stud could stand where the nut did.
    steps = [0, -SEARCH_STEP_MM, SEARCH_STEP_MM]
    shifts = shifting_moves(steps, steps).astype(np.float32)
    standing = min(_parted(in_reach + shift, template.shape)[1] for shift in shifts)
    return _is_seen_through(template.head, under, standing, spacing)


@kernel
def _within_its_map(shape: HeadShape, scan: np.ndarray) -> np.ndarray:
    """A twelve-point head's hole is as wide as its top, so only its flange's place shows."""
    return in_ring(scan, distances_from_axis(scan), 0.0, shape.reach + shape.step_mm, -np.inf, np.inf)


def _stands_beside(template: Template, scan: np.ndarray, spacing: float) -> bool:
    """Whether something as high as the head is new on its seat. It is the head, if its part has swung aside."""
    errors, variances = residuals(scan, template.shape.coarse, 0.0)
    depth = max(template.head.depth, LOWEST_HEAD * template.shape.radius)
    is_new = (errors > depth / 2) & (variances < template.shape.tolerance**2)
    _, seat_spacing = thinned_spacings(template.head)
    points_on_a_top = math.pi * (template.shape.radius / max(spacing, seat_spacing)) ** 2
    return bool(np.count_nonzero(is_new) > SEEN_SHARE * points_on_a_top)


@kernel
def _parted(points: np.ndarray, shape: HeadShape) -> tuple[np.ndarray, int]:
    """The points that lie under the head's place, and how many stand in it."""
    errors, variances = residuals(points, shape.blurred, 0.0)
    radial = distances_from_axis(points)
    radius, step = shape.radius, shape.step_mm
    under = np.empty(len(points) + 1, np.int32)
    count = standing = 0
    for p in range(len(points)):
        stood = points[p, 2] - errors[p] - shape.seat_z
        is_inside = radial[p] < WITHIN_FLATS * radius
        # Beyond the flats, what stood over the seat was a corner or a flange.
        was_head = (radial[p] > shape.solid_from * radius) & np.isfinite(errors[p]) & (is_inside | (stood > step))
        # It has only to be nearer to the seat than to the top, since a washer may have stayed.
        is_under = -errors[p] > max(stood / 2, step)
        # At an edge, the stored heights scatter by half the step.
        is_clear_of_edges = (errors[p] / 2) ** 2 > variances[p]
        under[count] = p
        count += was_head & is_under & is_clear_of_edges
        standing += was_head & is_inside & (not is_under)
    return blocks.taken(points, under[:count]), standing


def shows_hole_or_stud(template: Template, scan: np.ndarray) -> bool:
    """Whether the middle differs from what lies before and after it along y."""
    radius = template.shape.radius
    x, y, z = scan[abs(scan[:, 0]) < MIDDLE * radius].T
    middle = z[np.hypot(x, y) < MIDDLE * radius]
    beside = z[(WITHIN_FLATS * radius < abs(y)) & (abs(y) < template.shape.reach)]
    middle_area = math.pi * MIDDLE**2
    beside_area = 2 * (2 * MIDDLE) * (template.shape.reach / radius - WITHIN_FLATS)
    on_bare_metal = len(beside) * middle_area / beside_area
    return bool(np.count_nonzero(abs(middle - median(beside)) < template.shape.step_mm) < on_bare_metal / 2)


def seat_is_empty(head: MeasuredHead, scan: np.ndarray, spacing: float) -> bool:
    """For a head that the reference never measured. It may be flush, sunk or small, so bare metal shows nothing."""
    radial = distances_from_axis(scan) / head.radius
    heights = (scan[:, 2] - seat_z_of(head, scan)) / head.radius
    is_in_ring = (radial > OUTSIDE_MIDDLE) & (radial < WITHIN_FLATS)
    is_level = abs(heights) < LOWEST_HEAD
    if not _is_seen_through(head, scan[is_in_ring & is_level], int(np.sum(is_in_ring & ~is_level)), spacing):
        return False
    middle = heights[radial < MIDDLE]
    if head.shape.middle == "stud":
        return _is_bare_stud(middle)
    points_on_a_floor = math.pi * (MIDDLE * head.radius / spacing) ** 2
    return bool(np.count_nonzero(middle > -_BEYOND_ANY_HEAD) < MINOR_SHARE * points_on_a_floor)


def _is_bare_stud(heights: np.ndarray) -> bool:
    """In radii. Its tip is flat, which a cap nut's dome is not."""
    tip = median(heights)
    return bool(tip > _BEYOND_ANY_HEAD and np.mean(abs(heights - tip) < LEAST_STEP / 2) > CLEAR_MAJORITY)


def _is_seen_through(head: MeasuredHead, under: np.ndarray, standing: int, spacing: float) -> bool:
    """In half the sectors. Beside a head that is lost in glare, a misplaced scan shows a crescent of seat in fewer."""
    rim_spacing, _ = thinned_spacings(head)
    in_full_view = math.pi * (WITHIN_FLATS**2 - OUTSIDE_MIDDLE**2) * (head.radius / max(spacing, rim_spacing)) ** 2
    is_seen = np.bincount(sectors_of(under)) >= max(1, SEEN_SHARE * in_full_view / SECTORS)
    return bool(is_seen.sum() >= SECTORS / 2 and standing < (1 - CLEAR_MAJORITY) * len(under))
