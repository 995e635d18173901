"""Scans that overlap or adjoin: whether one lies where it is declared to, and the strip between two."""

from dataclasses import replace

import numpy as np

from boltsight.fasteners import WIDEST_MM
from boltsight.frame import Frame
from boltsight.geometry.transforms import Transform
from boltsight.inspection.building.drafting import Draft
from boltsight.inspection.certainty import MINOR_SHARE, OUTLIER_SIGMAS
from boltsight.inspection.registration.rigid.agreement import ELSEWHERE_MM
from boltsight.inspection.registration.rigid.icp import FACE_DIAGONAL_MM, POINT_SIGMA_MM
from boltsight.inspection.registration.rigid.matching import same_angle
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.pipeline import PreparedFrame
from boltsight.reference.heads import MeasuredHead


def lies_exactly(searched: SearchedFrame, declared: Transform, touching: np.ndarray, draft: Draft) -> bool:
    """Whether a scan agrees with a draft where it is declared. `touching` is its (N, 3) points near the draft."""
    surface = draft.surface.about(touching, ELSEWHERE_MM)
    for head in (head.transformed(declared) for head in searched.heads):
        twins = [other for other in draft.heads.about(head) if other.is_at(head)]
        seat = head.center - head.depth * head.axis
        if not twins and surface.reaches(seat[None], head.radius / 2)[0]:
            return False
        if not all(_is_unmoved(twin, head) for twin in twins):
            return False
    nearest, squared_distances = (each[:, 0] for each in surface.index.nearest(touching, 1))
    heights = abs(np.vecdot(touching - surface.points[nearest], surface.normals[nearest]))
    is_over = squared_distances - heights**2 < (FACE_DIAGONAL_MM / 2) ** 2
    return not is_over.any() or bool(np.mean(heights[is_over] > POINT_SIGMA_MM) < MINOR_SHARE)


def _is_unmoved(stored: MeasuredHead, head: MeasuredHead) -> bool:
    is_in_place = np.linalg.norm(stored.center - head.center) <= OUTLIER_SIGMAS * POINT_SIGMA_MM
    return bool(is_in_place) and same_angle(stored, head) is not False


def with_border(searched: SearchedFrame, last: PreparedFrame, last_to_this: Transform) -> Frame | None:
    """A frame with the points of its scanner's last one that lie just beside it, so that no head is lost between them.

    None unless the two adjoin.
    """
    cloud = searched.cloud
    low, high = searched.bounds
    points = last_to_this.moved(last.cloud.points)
    long_axes = np.argsort(high - low)[1:]
    beyond_mm = np.maximum(low - points, points - high)[:, long_axes].max(axis=1)
    border = points[(beyond_mm > 0) & (beyond_mm < WIDEST_MM)]
    if not len(border) or beyond_mm.min() < -WIDEST_MM:
        return None
    both = np.concatenate([cloud.points, border]) / np.float64(cloud.mm_per_unit) + cloud.origin
    return replace(searched.frame, points=both)
