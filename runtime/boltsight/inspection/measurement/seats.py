"""Whether a scan has looked through the place of a head. All points are in that head's frame."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.rings import distances_from_axis, ring
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.surface_fit import SECTORS, Relief, median
from boltsight.inspection.measurement.template import Template
from boltsight.jit import kernel
from boltsight.reference.heads import MeasuredHead


class _Zones(NamedTuple):
    """Lengths are in radii."""

    #: Where every head has metal: outside any stud or recess, and within its flats.
    clear_of_middle: float = 0.74
    within_flats: float = 0.92
    #: Within every hole and stud.
    middle: float = 0.45
    #: Where its seat is looked for. What stood this many mm over that, as a flange does, is the head's too.
    around: tuple[float, float] = (1.3, 2.0)
    raised_mm: float = 1.0
    #: A point lies under the stored surface by this share of that one's height, and at least this much.
    lower_share: float = 0.5
    least_drop: float = 0.1
    #: And by so many standard deviations of the stored heights, which are large at an edge.
    clear_sigmas: float = 2.0
    #: The lowest that a head can be of which nothing is known.
    lowest_head: float = 0.5
    #: An empty hole is deeper than this, which no drive's recess is.
    deepest_recess: float = 1.3
    #: A stud that held a nut is higher than this, which a head as narrow as that stud is not.
    lowest_stud: float = 1.2
    #: A stud's tip is flat within this, which a cap nut's dome is not.
    flat_tip: float = 0.08


@dataclass(frozen=True)
class _Support:
    #: Beside a head that is lost in glare, a scan that is a little out of place shows a crescent of seat in fewer.
    least_sectors: int = 6
    least_points: int = 6
    #: A sector counts with this share of the points of the ring within the flats, of so many at most.
    sector_share: float = 0.25
    most_points: float = 400.0
    #: And fewer than this share as many points are where the head was, or over it.
    standing_share: float = 0.25
    #: An open hole has strays for less than this share of the points that a floor would give.
    stray_share: float = 0.1
    #: This share of the points in the middle lie on a stud's tip.
    tip_share: float = 0.8


_ZONES, _SUPPORT = _Zones(), _Support()
# In mm. With the head gone, little is left to place the scan by, and its stud could stand where the nut did.
_SHIFTS = 1.5 * np.array([(x, y, 0) for x in (0, -1, 1) for y in (0, -1, 1) if x or y], np.float32)


def head_is_gone(template: Template, scan: np.ndarray, spacing: float) -> bool:
    head, radius = template.head, template.radius
    seat, inner = -head.height if head.height else _seat(template.points, radius), head.shape.middle != "solid"
    scan = ring(scan, distances_from_axis(scan), 0, template.reach, -np.inf, np.inf)

    def parted(points: np.ndarray) -> tuple[np.ndarray, int]:
        return _parted(points, template.blunt, radius, _ZONES.clear_of_middle * inner, float(seat))

    under, standing = parted(scan)
    if standing > len(under):
        return False
    return _is_seen_through(under, min(standing, *(parted(scan + shift)[1] for shift in _SHIFTS)), radius, spacing)


@kernel
def _parted(points: np.ndarray, relief: Relief, radius: float, inner: float, seat: float) -> tuple[np.ndarray, int]:
    """Those that lie under the head's place, and how many stand in it. A washer may have stayed."""
    (errors, variances), out = surface_fit.residuals(points, relief, 0.0), distances_from_axis(points)
    under, count, standing = np.empty(len(points) + 1, np.int32), 0, 0
    for p in range(len(points)):
        stood, is_inside = points[p, 2] - errors[p] - seat, out[p] < _ZONES.within_flats * radius
        was_head = (out[p] > inner * radius) & np.isfinite(errors[p]) & (is_inside | (stood > _ZONES.raised_mm))
        is_under = (errors[p] < -_ZONES.lower_share * stood) & (errors[p] < -_ZONES.least_drop * radius)
        under[count], is_clear = p, is_under & (errors[p] ** 2 > _ZONES.clear_sigmas**2 * variances[p])
        count, standing = count + (was_head & is_clear), standing + (was_head & is_inside & (not is_under))
    return blocks.taken(points, under[:count]), standing


def shows_hole_or_stud(scan: np.ndarray, radius: float) -> bool:
    """Whether the middle differs from what lies before and after it along y."""
    x, y, z = (scan[abs(scan[:, 0]) < _ZONES.middle * radius] / np.array([radius, radius, 1])).T
    middle, beside = z[np.hypot(x, y) < _ZONES.middle], z[(_ZONES.within_flats < abs(y)) & (abs(y) < _ZONES.around[0])]
    share = np.pi * _ZONES.middle / (4 * (_ZONES.around[0] - _ZONES.within_flats))
    return bool(np.count_nonzero(abs(middle - median(beside)) < _ZONES.raised_mm) < share * len(beside) / 2)


def seat_is_empty(head: MeasuredHead, scan: np.ndarray, spacing: float) -> bool:
    """For a head that the reference never measured. It may be flush, sunk or small, so bare metal shows nothing."""
    out = distances_from_axis(scan) / head.radius
    heights = (scan[:, 2] - _seat(scan, head.radius)) / head.radius
    in_ring = (out > _ZONES.clear_of_middle) & (out < _ZONES.within_flats)
    is_level = abs(heights) < _ZONES.lowest_head
    if not _is_seen_through(scan[in_ring & is_level], int(np.sum(in_ring & ~is_level)), head.radius, spacing):
        return False
    middle = heights[out < _ZONES.middle]
    if head.shape.middle == "stud":
        return _is_bare_stud(middle)
    return _is_open_hole(middle, np.pi * (_ZONES.middle * head.radius / spacing) ** 2)


def _is_open_hole(heights: np.ndarray, points_on_a_floor: float) -> bool:
    return bool(np.count_nonzero(heights > -_ZONES.deepest_recess) < _SUPPORT.stray_share * points_on_a_floor)


def _is_bare_stud(heights: np.ndarray) -> bool:
    tip = median(heights)
    return bool(tip > _ZONES.lowest_stud and np.mean(abs(heights - tip) < _ZONES.flat_tip) > _SUPPORT.tip_share)


def _seat(points: np.ndarray, radius: float) -> float:
    out = distances_from_axis(points) / radius
    return median(points[(_ZONES.around[0] < out) & (out < _ZONES.around[1]), 2])


def _is_seen_through(under: np.ndarray, standing: int, radius: float, spacing: float) -> bool:
    full = np.pi * (_ZONES.within_flats**2 - _ZONES.clear_of_middle**2) * (radius / spacing) ** 2
    bearings = (np.arctan2(under[:, 1], under[:, 0]) / (2 * np.pi) * SECTORS % SECTORS).astype(int)
    sectors = np.bincount(bearings) >= max(1, _SUPPORT.sector_share * min(full, _SUPPORT.most_points) / SECTORS)
    is_seen = sectors.sum() >= _SUPPORT.least_sectors and len(under) >= _SUPPORT.least_points
    return bool(is_seen and standing < _SUPPORT.standing_share * len(under))
