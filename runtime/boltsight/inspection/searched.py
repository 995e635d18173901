"""A searched frame, made ready to be compared with another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from boltsight import geometry
from boltsight.bolts.pose import Pose
from boltsight.errors import InputError
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.places import Places
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface, common_normal
from boltsight.reference.transform import Transform
from boltsight.result import Result
from boltsight.tags import declared_pose


@dataclass(frozen=True)
class _Sampling:
    #: The column that a head's patch is drawn from, in radii: enough seat to level by, and room for a long stud.
    patch_reach: float = 3.0
    patch_height: float = 5.0
    #: A head's corners end at 1.15 radii. So many points are kept within this, and so many around it.
    head_reach: float = 1.3
    on_head: int = 3000
    around_head: int = 4000
    #: Beyond the head, a voxel of the surface may still hold some of it.
    margin_mm: float = 2.0
    #: A voxel with less than this share of the usual points holds a stray or a sliver.
    solid_share: float = 0.3
    #: So many points, evenly spread, stand for the frame where only its outline or its density matters.
    outline_points: int = 2000
    #: The patch of surface that gives a detection without an axis its normal: about 30 mm across.
    axis_points: int = 100


_SAMPLING = _Sampling()


class SearchedFrame:
    """All positions are in the cloud's millimetres."""

    def __init__(self, pipeline: Pipeline, prepared: PreparedFrame, result: Result) -> None:
        self._pose = declared_pose(prepared.frame.header)
        if result.bolts is None or prepared.survey is None:
            raise InputError(f"bolts were not searched: {result.error or result.skipped.get('bolts')}")
        self._pipeline, self._prepared, self._survey = pipeline, prepared, prepared.survey
        self.frame, self.cloud, self.spacing = prepared.frame, prepared.cloud, prepared.survey.pitch
        self.surface = PartSurface(geometry.voxel_grid(self._solid_points(), SURFACE_VOXEL_MM).centroids)
        self._bounds = self.surface.points.min(axis=0).astype(float), self.surface.points.max(axis=0).astype(float)
        self.heads = [self._posed(MeasuredHead.of(bolt, self.cloud)) for bolt in result.bolts]

    def as_declared(self, origin_mm: np.ndarray) -> Transform:
        """Where the frame says that it is, relative to `origin_mm` in the part's frame."""
        linear, shift = self._pose[:3, :3], self._pose[:3, 3]
        return Transform(linear, (linear @ self.cloud.origin + shift) * self.cloud.mm_per_unit - origin_mm)

    def in_view(self, heads: Places[MeasuredHead], to_theirs: Transform, margin_mm: float = 0) -> list[MeasuredHead]:
        """Those of another frame's heads that lie in the box around this one's surface, or close enough for a patch."""
        low, high = self._bounds
        margin_mm += _SAMPLING.patch_reach * heads.largest_radius
        near = heads.within(to_theirs((low + high) / 2), float(np.linalg.norm(high - low)) / 2 + margin_mm)
        centers = to_theirs.inverse(np.array([head.center for head in near]).reshape(-1, 3))
        return list(compress(near, ((centers > low - margin_mm) & (centers < high + margin_mm)).all(axis=1)))

    def surrounds(self, pose: Pose) -> bool:
        """Whether, seen along its axis, the scan lies on all sides of a pose."""
        points = self.surface.points
        x, y, _ = pose.to_local(points[:: 1 + len(points) // _SAMPLING.outline_points]).T
        bearings = np.sort(np.arctan2(y, x))
        return bool(np.diff(bearings, append=bearings[0] + 2 * np.pi).max() < np.pi)

    def patch(self, pose: Pose) -> np.ndarray:
        """Drawn at random, since thinning by voxels would shift a noisy plane by a part of its noise."""
        take, rng = _SAMPLING, np.random.default_rng(0)
        indices, local = self._survey.column(pose, take.patch_reach, take.patch_height, take.patch_height)
        on_head = np.hypot(local[:, 0], local[:, 1]) < take.head_reach * pose.radius
        kept = [
            rng.permutation(indices[on_head])[: take.on_head],
            rng.permutation(indices[~on_head])[: take.around_head],
        ]
        return self.cloud.points[np.sort(np.concatenate(kept))]

    def measure(self, expected: Pose) -> MeasuredHead | None:
        """The bolt at a place where the search found none, or could not measure it."""
        bolt = self._pipeline.measure(self._prepared, Pose(expected.center, expected.axis, expected.radius))
        return MeasuredHead.of(bolt, self.cloud) if bolt else None

    def _solid_points(self) -> np.ndarray:
        voxels = self._survey.voxels
        usual = np.median(voxels.counts[voxels.of_point[:: 1 + len(voxels.of_point) // _SAMPLING.outline_points]])
        return voxels.centroids[voxels.counts >= _SAMPLING.solid_share * usual]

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
    return (within & (np.abs(along) < _SAMPLING.patch_height * radii[near])).any(axis=1)
