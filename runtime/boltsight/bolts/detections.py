"""A fastener that was found and fitted, and what is published of it."""

from dataclasses import dataclass

import numpy as np

from boltsight.bolts.fit.heads import Head, fit_head
from boltsight.bolts.segment.segmenter import Segmentation
from boltsight.cloud import Cloud
from boltsight.fasteners import ROUND, fitting_size, shape_of
from boltsight.geometry.poses import Pose, corner_angle_deg
from boltsight.result import Bolt, Uncertainty


@dataclass(frozen=True)
class _Limits:
    """A measurement is null where its standard deviation is over these. Shares are of the width."""

    width_share: float = 0.0125
    height_share: float = 0.015
    angle_deg: float = 3.0
    #: Neighbouring sizes are 8% apart or more, so a rougher width still names one.
    size_share: float = 0.04
    #: An angle is that of a polygon, which must explain the edge this much better than a circle does.
    log_likelihood_ratio: float = 2.0


_LIMITS = _Limits()


@dataclass(frozen=True, eq=False)
class FittedFastener:
    look: Segmentation
    head: Head
    #: Which of the crop's points are its own.
    members: np.ndarray

    @property
    def pose(self) -> Pose:
        return self.head.pose

    @property
    def logit(self) -> float:
        return self.look.identity.logit

    def to_bolt(self, cloud: Cloud, indices: np.ndarray) -> Bolt:
        head, pose, kind = self.head, self.pose, self.look.identity.kind
        x, y, z = pose.axis.tolist()
        doubt, shape = head.radius_sigma / pose.radius, shape_of(kind)
        size = fitting_size(kind, 2 * pose.radius, 2 * head.radius_sigma) if doubt < _LIMITS.size_share else None
        height, height_sigma = self._height()
        angle, angle_sigma = self._angle(shape.symmetry)
        return Bolt(
            center=cloud.to_input(pose.center),
            score=round(float(1 / (1 + np.exp(-self.logit))), 4),
            points=len(indices),
            axis=(x, y, z),
            kind=kind,
            size=size.name if size else None,
            width_mm=_rounded(2 * pose.radius if doubt < _LIMITS.width_share else None),
            height_mm=_rounded(height),
            angle_deg=None if angle is None else round(angle, 3) % (360 / shape.symmetry),
            stud_mm=_rounded(head.stud() if shape.middle == "stud" else None),
            sigma=Uncertainty(*map(_rounded, (head.center_sigma, height_sigma, angle_sigma))),
            rows=cloud.rows[indices],
        )

    def _height(self) -> tuple[float | None, float | None]:
        height, sigma = self.head.height, self.head.height_sigma
        if height is None or sigma is None or sigma > _LIMITS.height_share * 2 * self.pose.radius:
            return None, None
        return height, sigma

    def _angle(self, symmetry: int) -> tuple[float | None, float | None]:
        polygon = self.head.polygon
        if polygon is None or np.degrees(polygon.sigma[3]) > _LIMITS.angle_deg:
            return None, None
        if polygon.log_likelihood_ratio(ROUND) < _LIMITS.log_likelihood_ratio:
            return None, None
        corner = np.array([np.cos(polygon.shape[3]), np.sin(polygon.shape[3]), 0]) @ self.head.top.frame.basis
        return corner_angle_deg(self.pose.axis, corner, symmetry), float(np.degrees(polygon.sigma[3]))


def sight(look: Segmentation) -> FittedFastener:
    on_any, in_cluster = look.labels()
    head = fit_head(look.identity, look.crop.local, on_any)
    return FittedFastener(look, head, head.members(in_cluster))


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 3)
