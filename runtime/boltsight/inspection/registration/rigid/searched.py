"""A searched frame, made ready to be compared with another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from boltsight import geometry
from boltsight.errors import InputError, NotSearched
from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import Transform
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.places import Places
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface, common_normal
from boltsight.result import Result
from boltsight.tags import declared_pose

#: By sensor, for frames whose header has no pose: 4 x 4, from the frame to the part.
Poses = Mapping[str, Sequence[Sequence[float]]]


@dataclass(frozen=True)
class _Sampling:
    #: In radii: a head's corners end at 1.15, and a long stud at 5.
    head_reach: float = 1.3
    stud_height: float = 5.0
    #: Beyond the head, a voxel of the surface may still hold some of it.
    margin_mm: float = 2.0
    #: A voxel with less than this share of the usual points holds a stray or a sliver.
    solid_share: float = 0.3
    #: So many points, evenly spread, stand for the frame where only its density matters.
    outline_points: int = 2000
    #: The patch of surface that gives a detection without an axis its normal: about 30 mm across.
    axis_points: int = 100


_SAMPLING = _Sampling()


def as_declared(prepared: PreparedFrame, origin_mm: np.ndarray, poses: Poses) -> Transform:
    """From a frame's cloud to where it says that it is, relative to `origin_mm` in the part's frame."""
    frame, cloud = prepared.frame, prepared.cloud
    pose = declared_pose(
        frame.header if frame.header.get("pose") is not None else {"pose": poses.get(frame.tags.sensor or "")}
    )
    linear, shift = pose[:3, :3], pose[:3, 3]
    return Transform(linear, (linear @ cloud.origin + shift) * cloud.mm_per_unit - origin_mm)


class SearchedFrame:
    """All positions are in the cloud's millimetres. It is searched now unless `result` has its bolts."""

    def __init__(self, pipeline: Pipeline, prepared: PreparedFrame, result: Result | None, poses: Poses) -> None:
        try:
            bolts = result.bolts if result and result.bolts is not None else pipeline.find_bolts(prepared).bolts
        except NotSearched as reason:
            raise InputError(f"bolts were not searched: {reason}") from None
        assert prepared.survey
        self.prepared, self.survey, self._poses = prepared, prepared.survey, poses
        self.frame, self.cloud, self.spacing = prepared.frame, prepared.cloud, self.survey.spacing
        voxels = self.survey.voxels
        usual = np.median(voxels.counts[voxels.of_point[:: 1 + len(voxels.of_point) // _SAMPLING.outline_points]])
        #: The middles of the survey's voxels, without strays.
        self.solid_points = voxels.centroids[voxels.counts >= _SAMPLING.solid_share * usual]
        self.surface = PartSurface(geometry.voxel_grid(self.solid_points, SURFACE_VOXEL_MM).centroids)
        self.bounds = np.array([self.solid_points.min(axis=0), self.solid_points.max(axis=0)], np.float64)
        self.heads = [self._posed(MeasuredHead.of(bolt, self.cloud)) for bolt in bolts]

    def as_declared(self, origin_mm: np.ndarray) -> Transform:
        return as_declared(self.prepared, origin_mm, self._poses)

    def in_view(self, heads: Places[MeasuredHead], to_theirs: Transform, margin_mm: float = 0) -> list[MeasuredHead]:
        """Those of another frame's heads that lie in the box around this one's surface, or just beside it."""
        low, high = self.bounds
        margin_mm += 3 * heads.largest_radius
        near = heads.within(to_theirs((low + high) / 2), float(np.linalg.norm(high - low)) / 2 + margin_mm)
        centers = to_theirs.inverse(np.array([head.center for head in near]).reshape(-1, 3))
        return list(compress(near, ((centers > low - margin_mm) & (centers < high + margin_mm)).all(axis=1)))

    def _posed(self, head: MeasuredHead) -> MeasuredHead:
        """A detection without an axis takes the normal of the surface around it."""
        if head.posed:
            return head
        around = self.surface.index.nearest(head.center[None], _SAMPLING.axis_points)[0][0]
        axis = common_normal(self.surface.normals[around])
        return replace(head, axis=axis if axis @ (head.center - self.surface.points[around].mean(0)) > 0 else -axis)


def at_a_bolt(points: np.ndarray, heads: Sequence[Pose]) -> np.ndarray:
    """Which of (N, 3) points are at one of these places, where the shape may have changed."""
    if not heads:
        return np.zeros(len(points), bool)
    centers, axes, radii = (np.array([getattr(head, name) for head in heads]) for name in ("center", "axis", "radius"))
    # A point beside a large head may be nearer to the middle of a small neighbour.
    near = geometry.nearest(centers, points, 2)[0]
    offsets = points[:, None] - centers[near]
    along = np.vecdot(offsets, axes[near])
    within = np.vecdot(offsets, offsets) - along**2 < (_SAMPLING.head_reach * radii[near] + _SAMPLING.margin_mm) ** 2
    return (within & (np.abs(along) < _SAMPLING.stud_height * radii[near])).any(axis=1)
