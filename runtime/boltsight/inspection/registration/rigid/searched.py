"""A searched frame, made ready to be compared with another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from boltsight import geometry
from boltsight.errors import InputError, NotSearched
from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import Transform, bounds_of
from boltsight.inspection.certainty import CLEAR_MAJORITY
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference.heads import HEAD_REACH, PATCH_HEIGHT, PATCH_REACH, MeasuredHead
from boltsight.reference.places import Places
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface
from boltsight.result import Result

#: By sensor, for frames whose header has no pose: 4 x 4, from the frame to the part.
Poses = Mapping[str, Sequence[Sequence[float]]]


def as_declared(prepared: PreparedFrame, origin_mm: np.ndarray, poses: Poses) -> Transform:
    """From a frame's cloud to its declared pose, relative to `origin_mm` in the part's frame."""
    cloud = prepared.cloud
    pose = prepared.frame.pose(poses)
    if pose is None:
        pose = np.eye(4)
    linear = pose[:3, :3]
    return Transform(linear, (linear @ cloud.origin + pose[:3, 3]) * cloud.mm_per_unit - origin_mm)


class SearchedFrame:
    """All positions are in the cloud's millimetres. It is searched now unless `result` has its bolts."""

    def __init__(self, pipeline: Pipeline, prepared: PreparedFrame, result: Result | None, poses: Poses) -> None:
        try:
            bolts = result.bolts if result and result.bolts is not None else pipeline.find_bolts(prepared).bolts
        except NotSearched as reason:
            raise InputError(f"bolts were not searched: {reason}") from None
        assert prepared.survey
        self.prepared = prepared
        self.frame = prepared.frame
        self.cloud = prepared.cloud
        self.survey = prepared.survey
        self.spacing = self.survey.spacing
        self._poses = poses
        voxels = self.survey.voxels
        # A voxel that lacks most of the usual points holds stray returns, or only a sliver of surface.
        is_solid = voxels.counts >= (1 - CLEAR_MAJORITY) * _usual_count(voxels.counts)
        #: The centroids of the survey's voxels, without stray returns.
        self.solid_points = voxels.centroids.compress(is_solid, axis=0)
        self.surface = PartSurface(geometry.voxel_grid(self.solid_points, SURFACE_VOXEL_MM).centroids)
        self.bounds = bounds_of(self.solid_points)
        self.heads = [self._with_axis(MeasuredHead.of(bolt, self.cloud)) for bolt in bolts]

    def as_declared(self, origin_mm: np.ndarray) -> Transform:
        return as_declared(self.prepared, origin_mm, self._poses)

    def in_view(self, heads: Places[MeasuredHead], to_theirs: Transform, margin_mm: float = 0) -> list[MeasuredHead]:
        """Those of another frame's heads that lie in the box around this one's surface, or just beside it."""
        low, high = self.bounds
        margin_mm += PATCH_REACH * heads.largest_radius
        near = heads.within(to_theirs((low + high) / 2), float(np.linalg.norm(high - low)) / 2 + margin_mm)
        centers = to_theirs.inverse(np.array([head.center for head in near]).reshape(-1, 3))
        is_inside = ((centers > low - margin_mm) & (centers < high + margin_mm)).all(axis=1)
        return list(compress(near, is_inside))

    def _with_axis(self, head: MeasuredHead) -> MeasuredHead:
        """A detection without an axis takes the normal of the surface within one width of it."""
        if head.posed:
            return head
        count = int(np.pi * (head.width / SURFACE_VOXEL_MM) ** 2) + 1
        around = PartSurface(self.surface.points[self.surface.index.nearest(head.center[None], count)[0][0]])
        axis = around.up
        outward = head.center - around.points.mean(axis=0)
        return replace(head, axis=axis if axis @ outward > 0 else -axis)


def at_a_bolt(points: np.ndarray, heads: Sequence[Pose]) -> np.ndarray:
    """Which of (N, 3) points are at one of these places, where the shape may have changed."""
    if not heads:
        return np.zeros(len(points), bool)
    centers = np.array([head.center for head in heads])
    axes = np.array([head.axis for head in heads])
    radii = np.array([head.radius for head in heads])
    # A point beside a large head may be nearer to the center of a small neighbour, so two heads are tried.
    near = geometry.nearest(centers, points, 2)[0]
    offsets = points[:, None] - centers[near]
    along = np.vecdot(offsets, axes[near])
    # A voxel whose centroid lies beside the head may still hold some of it.
    reach_mm = HEAD_REACH * radii[near] + SURFACE_VOXEL_MM
    is_within = np.vecdot(offsets, offsets) - along**2 < reach_mm**2
    return (is_within & (np.abs(along) < PATCH_HEIGHT * radii[near])).any(axis=1)


def _usual_count(counts: np.ndarray) -> int:
    """The number of points in a voxel, as the median over all points."""
    points_up_to = np.bincount(counts, weights=counts).cumsum()
    return int(np.searchsorted(points_up_to, points_up_to[-1] / 2))
