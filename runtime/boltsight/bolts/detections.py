"""A fastener that was found and fitted, and what is published of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boltsight.bolts.fit.heads import Head, fit_head
from boltsight.bolts.segment.segmenter import Segmentation
from boltsight.cloud import Cloud
from boltsight.fasteners import ROUND, fitting_size, shape_of
from boltsight.geometry.poses import Pose, corner_angle_deg
from boltsight.result import Bolt, Uncertainty

# A width is null if its standard deviation is over this share of it.
_MOST_WIDTH_SIGMA_SHARE = 0.0125
# A size is null only from this share on. Neighbouring sizes are 8% apart or more, so a rough width still names one.
_MOST_SIZE_SIGMA_SHARE = 0.04
# A height is null if its standard deviation is over this share of the width.
_MOST_HEIGHT_SIGMA_SHARE = 0.015
# An angle is null if its standard deviation is over this.
_MOST_ANGLE_SIGMA_DEG = 3.0
# A circle has no angle. So an angle is also null unless a polygon explains the edge this much better than a circle.
_LEAST_LOG_LIKELIHOOD_RATIO = 2.0
# Lengths in mm and angles in degrees are published with this many decimals, which is finer than any is measured.
_DECIMALS = 3
# The same for the score.
_SCORE_DECIMALS = 4


class _Dimension(NamedTuple):
    """Both are None where it is not known well enough."""

    value: float | None = None
    sigma: float | None = None


@dataclass(frozen=True, eq=False)
class FittedFastener:
    segmentation: Segmentation
    head: Head
    #: A mask of the crop's points that are its own.
    members: np.ndarray

    @property
    def pose(self) -> Pose:
        return self.head.pose

    @property
    def logit(self) -> float:
        return self.segmentation.identity.logit

    def to_bolt(self, cloud: Cloud, indices: np.ndarray) -> Bolt:
        """`indices` is its points in the cloud."""
        head = self.head
        kind = self.segmentation.identity.kind
        shape = shape_of(kind)
        x, y, z = self.pose.axis.tolist()
        width = 2 * self.pose.radius
        sigma_share = head.radius_sigma / self.pose.radius
        size = fitting_size(kind, width, 2 * head.radius_sigma) if sigma_share < _MOST_SIZE_SIGMA_SHARE else None
        height = self._height()
        angle = self._angle(shape.symmetry)
        return Bolt(
            center=cloud.to_input(self.pose.center),
            score=round(float(1 / (1 + np.exp(-self.logit))), _SCORE_DECIMALS),
            points=len(indices),
            axis=(x, y, z),
            kind=kind,
            size=size.name if size else None,
            width_mm=_rounded(width) if sigma_share < _MOST_WIDTH_SIGMA_SHARE else None,
            height_mm=_rounded(height.value),
            angle_deg=None if angle.value is None else round(angle.value, _DECIMALS) % (360 / shape.symmetry),
            stud_mm=_rounded(head.stud()) if shape.middle == "stud" else None,
            sigma=Uncertainty(_rounded(head.center_sigma), _rounded(height.sigma), _rounded(angle.sigma)),
            rows=cloud.rows[indices],
        )

    def _height(self) -> _Dimension:
        height = self.head.height
        sigma = self.head.height_sigma
        if height is None or sigma is None or sigma > _MOST_HEIGHT_SIGMA_SHARE * 2 * self.pose.radius:
            return _Dimension()
        return _Dimension(height, sigma)

    def _angle(self, symmetry: int) -> _Dimension:
        polygon = self.head.polygon
        if polygon is None:
            return _Dimension()
        sigma_deg = float(np.degrees(polygon.sigma.bearing))
        if sigma_deg > _MOST_ANGLE_SIGMA_DEG or polygon.log_likelihood_ratio(ROUND) < _LEAST_LOG_LIKELIHOOD_RATIO:
            return _Dimension()
        bearing = polygon.shape.bearing
        corner = np.array([np.cos(bearing), np.sin(bearing), 0]) @ self.head.top.frame.basis
        return _Dimension(corner_angle_deg(self.pose.axis, corner, symmetry), sigma_deg)


def fit_fastener(segmentation: Segmentation) -> FittedFastener:
    labels = segmentation.labels()
    head = fit_head(segmentation.identity, segmentation.crop.local, labels.on_any_fastener)
    return FittedFastener(segmentation, head, head.members(labels.on_this_fastener))


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), _DECIMALS)
