"""A searched frame, made ready to be compared with another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from boltsight import geometry
from boltsight.bolts.pose import Pose
from boltsight.errors import InputError
from boltsight.frame import Frame
from boltsight.inspection.heads import Head, Transform
from boltsight.pipeline import Pipeline
from boltsight.result import Result

SURFACE_VOXEL_MM = 3.0

# The column of points that a head's patch is drawn from, in radii; and how many are kept, on it and around it.
_PATCH_REACH, _PATCH_BELOW, _PATCH_ABOVE = 3.0, 5.0, 5.0
_ON_HEAD, _AROUND_HEAD = 3000, 4000


@dataclass(frozen=True, eq=False)
class Surface:
    """A part's shape as evenly spread points, to align to."""

    points: np.ndarray

    @cached_property
    def normals(self) -> np.ndarray:
        return geometry.normals(self.points, 10)[0]

    @cached_property
    def index(self) -> geometry.Index:
        return geometry.Index(self.points)

    def near(self, heads: Sequence[Head]) -> np.ndarray:
        """Which points are at a bolt's place, where the shape may have changed."""
        near = np.zeros(len(self.points), bool)
        for head in heads:
            close = np.flatnonzero(np.abs(self.points[:, 0] - head.center[0]) < 6 * head.radius)
            x, y, z = head.to_local(self.points[close]).T
            near[close] |= (np.hypot(x, y) < 1.3 * head.radius + 2) & (np.abs(z) < 5 * head.radius)
        return near


class Scene:
    """All positions are in the cloud's millimetres."""

    def __init__(self, pipeline: Pipeline, frame: Frame, result: Result) -> None:
        if result.bolts is None:
            raise InputError(f"bolts were not searched: {result.error or result.skipped.get('bolts')}")
        self._pipeline, self._prepared = pipeline, pipeline.prepare(frame)
        assert self._prepared.survey
        self.cloud, self.survey = self._prepared.cloud, self._prepared.survey
        self.surface = Surface(geometry.voxel_grid(self.solid_points, SURFACE_VOXEL_MM).centroids)
        self.heads = [self._posed(Head.of(bolt, self.cloud)) for bolt in result.bolts]
        self._pose = _declared_pose(frame, self.cloud.mm_per_unit)

    @cached_property
    def solid_points(self) -> np.ndarray:
        """The survey's voxels, but for those that hold only a stray or a sliver."""
        voxels = self.survey.voxels
        usual = np.median(voxels.counts[voxels.of_point[:: max(1, len(voxels.of_point) // 1000)]])
        return voxels.centroids[voxels.counts >= 0.3 * usual]

    def as_declared(self, origin_mm: np.ndarray) -> Transform:
        """Where the frame says that it is, relative to `origin_mm` in the part's frame."""
        return Transform(self._pose.linear, self._pose(self.cloud.origin * self.cloud.mm_per_unit) - origin_mm)

    def patch(self, pose: Pose) -> np.ndarray:
        """Drawn at random, since thinning by voxels would shift a noisy plane by a part of its noise."""
        indices, local = self.survey.column(pose, _PATCH_REACH, _PATCH_BELOW, _PATCH_ABOVE)
        on_head, rng = np.hypot(local[:, 0], local[:, 1]) < 1.3 * pose.radius, np.random.default_rng(0)
        kept = [rng.permutation(indices[on_head])[:_ON_HEAD], rng.permutation(indices[~on_head])[:_AROUND_HEAD]]
        return self.cloud.points[np.sort(np.concatenate(kept))]

    def measure(self, expected: Head) -> Head | None:
        """The bolt at a place where the search found none, or could not measure it."""
        bolt = self._pipeline.measure(self._prepared, Pose(expected.center, expected.axis, expected.radius))
        return Head.of(bolt, self.cloud) if bolt else None

    def _posed(self, head: Head) -> Head:
        """A detection without an axis takes the normal of the surface around it."""
        if head.posed:
            return head
        around = self.surface.index.nearest(head.center[None], 100)[0][0]
        axis = common_normal(self.surface.normals[around])
        return replace(head, axis=axis if axis @ (head.center - self.surface.points[around].mean(0)) > 0 else -axis)


def common_normal(normals: np.ndarray) -> np.ndarray:
    """The direction that most of these normals share, whatever their signs."""
    return np.linalg.eigh(normals.T.astype(np.float64) @ normals)[1][:, 2]


def _declared_pose(frame: Frame, mm_per_unit: float) -> Transform:
    """The header's `pose` where it is a rigid 4 x 4 matrix. Senders use that key in other ways too."""
    try:
        matrix = np.array(frame.header["pose"], np.float64).reshape(4, 4)
    except (KeyError, TypeError, ValueError, OverflowError):
        matrix = np.eye(4)
    linear = matrix[:3, :3]
    is_rigid = np.abs(matrix).max() < 1e12 and np.allclose(linear @ linear.T, np.eye(3), atol=1e-2)
    if not (is_rigid and np.linalg.det(linear) > 0):
        return Transform(np.eye(3), np.zeros(3))
    return Transform(linear, matrix[:3, 3] * mm_per_unit)
