"""Counts where an aligned scan agrees with its reference, and where it contradicts it."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry.poses import basis_about
from boltsight.geometry.transforms import Transform, corners_of
from boltsight.inspection.registration.rigid.evidence import MAX_OFFSET_MM
from boltsight.inspection.registration.rigid.icp import FACE_DIAGONAL_MM, SurfaceSample
from boltsight.inspection.registration.rigid.searched import SearchedFrame, at_a_bolt
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface

#: Two poses that lay a scan this far apart are different places: more than a fit errs, less than bolts stand apart.
ELSEWHERE_MM = 3 * SURFACE_VOXEL_MM

# Two surfaces that are sampled in voxels are the same where they are this close.
_SAME_LEVEL_MM = SURFACE_VOXEL_MM / 2
# A surface that is more curved than this is an edge, ballast or stray returns, which differ from scan to scan.
_SMOOTH_CURVATURE = 0.01


class SurfaceAgreement(NamedTuple):
    """Of the sample's points that lie away from the reference's bolts."""

    #: How many lie over or under the reference's surface, where the scan lacks that surface too.
    conflicts: int
    #: How many do so on average if the scan is shifted sideways. Only walls, edges and slopes cause those.
    by_chance: int
    #: The share that lies on the reference's surface.
    overlap: float


def surface_near(transform: Transform, frame: SearchedFrame, reference: Reference) -> PartSurface:
    """The part of the reference's surface that a frame can reach from there."""
    return reference.surface.about(transform(corners_of(frame.bounds)), 2 * MAX_OFFSET_MM)


def surface_agreement(
    transform: Transform, sample: SurfaceSample, frame: SearchedFrame, reference: Reference
) -> SurfaceAgreement:
    surface = surface_near(transform, frame, reference)
    points = transform(sample.points)
    points = points[~at_a_bolt(points, frame.in_view(reference.landmarks, transform))]
    is_on = _lies_on(surface, points)
    conflicts = _count_conflicts(points[~is_on], surface, frame.surface, transform.inverse)
    by_chance = []
    across, along, _ = ELSEWHERE_MM * basis_about(surface.up)
    # Each of the four shifts is tried with a quarter of the points.
    for quarter, shift in enumerate((across, -across, along, -along)):
        shifted = points[quarter::4] + shift
        to_scan = Transform(transform.linear, transform.shift + shift).inverse
        by_chance.append(_count_conflicts(shifted[~_lies_on(surface, shifted)], surface, frame.surface, to_scan))
    return SurfaceAgreement(conflicts, sum(by_chance), float(is_on.sum() / max(1, len(points))))


def count_unmatched(transform: Transform, frame: SearchedFrame, reference: Reference) -> int:
    """The bolts of either scan in whose place the other shows intact metal."""
    surface = surface_near(transform, frame, reference)
    known = frame.in_view(reference.landmarks, transform)
    gone = sum(_is_intact(frame.surface, head.transformed(transform.inverse)) for head in known)
    if not len(surface.points):
        return gone
    return gone + sum(_is_intact(surface, head.transformed(transform)) for head in frame.heads)


def _lies_on(surface: PartSurface, points: np.ndarray) -> np.ndarray:
    nearest = surface.index.nearest(points, 1, SURFACE_VOXEL_MM)[0][:, 0]
    distances = np.abs(np.vecdot(points - surface.points[nearest], surface.normals[nearest]))
    return (nearest >= 0) & (distances < _SAME_LEVEL_MM)


def _count_conflicts(points: np.ndarray, known: PartSurface, scan: PartSurface, to_scan: Transform) -> int:
    """`points` are those of the scan that are not on the known surface, in that surface's frame.

    From another angle a scanner sees under and behind things. That is no conflict if it also sees what is known there.
    """
    known_there = known.over_or_under(points, FACE_DIAGONAL_MM / 2)
    known_there = known_there[known.curvatures[known_there] < _SMOOTH_CURVATURE]
    return int(np.sum(~_lies_on(scan, to_scan(known.points[known_there]))))


def _is_intact(surface: PartSurface, head: MeasuredHead) -> bool:
    """Whether the surface runs on unbroken where this bolt, or its hole or stud, should be."""
    seat = head.center - head.depth * head.axis
    # These cover a little more than the head's outline.
    count = int((head.width / SURFACE_VOXEL_MM + 1) ** 2)
    at_top, at_seat = surface.index.nearest(np.array([head.center, seat]), count)[0]
    x, y, z = head.to_local(surface.points[[at_top[0], *at_seat]]).T
    # Even on intact metal, the nearest point may be half of a voxel's diagonal from the axis.
    has_no_hole = (np.hypot(x, y) < FACE_DIAGONAL_MM / 2).any()
    level = np.median(z)
    is_flat = np.abs(z - level).max() < _SAME_LEVEL_MM
    is_at_seat = abs(level + head.depth) < head.radius / 2
    return bool(has_no_hole and is_flat and is_at_seat)
