"""A fastener that the network saw and the fits measured: how sure that is, and what is published of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltsight.bolts.measure import Head, fit_head
from boltsight.bolts.network import Look
from boltsight.bolts.outlines import CIRCLE
from boltsight.bolts.pose import Pose, corner_angle_deg
from boltsight.bolts.sizes import nearest_size
from boltsight.cloud import Cloud
from boltsight.result import Bolt, Uncertainty

# A measurement is published only where one standard deviation is less than this.
_WIDTH_SHARE, _ANGLE_DEG, _HEIGHT_SHARE = 0.025, 3.0, 0.03

# Whatever the network says, a bolt shows this share of its outline, with this many points across it.
_LEAST_SUPPORT, _LEAST_ACROSS = 0.42, 8
# And a hexagon beats a circle by this much. A small recess has too few points for that: it must only not be round.
_LEAST_LEAD = {"hex_head": 1.5, "nut": 1.5, "socket_cap": -3.0}
#: What a whole round head about a plain hexagonal recess adds to the logit. Low heads are rare in training.
PLAIN_CAP = 3.5


@dataclass(frozen=True, eq=False)
class Sighting:
    look: Look
    head: Head
    #: Which of the crop's points are its own.
    members: np.ndarray

    @property
    def pose(self) -> Pose:
        return self.head.pose

    @property
    def sixfold(self) -> float:
        """How much better a hexagon than a circle explains the head's edge, or a cap's recess."""
        return self.head.hexagon.lead(CIRCLE) if self.head.hexagon else 0.0

    @property
    def odds(self) -> float:
        is_plain_cap = self.head.kind == "socket_cap" and self.sixfold > 12 and self.head.outline.support > 0.8
        return self.look.odds + PLAIN_CAP * is_plain_cap

    @property
    def is_confirmed(self) -> bool:
        head = self.head
        is_seen = head.outline.support >= _LEAST_SUPPORT and 2 * self.pose.radius >= _LEAST_ACROSS * head.top.pitch
        return is_seen and head.hexagon is not None and self.sixfold >= _LEAST_LEAD[head.kind]

    @cached_property
    def may_be_a_recess(self) -> bool:
        """From behind, a cap's recess looks like a hex head that lies deeper than all around it."""
        top = self.head.top
        around = top.points[top.out > 1.9 * self.pose.radius, 2]
        return self.head.kind == "hex_head" and bool(np.count_nonzero(around > 0) > 0.5 * len(around))

    def to_bolt(self, cloud: Cloud, indices: np.ndarray) -> Bolt:
        head, pose = self.head, self.pose
        x, y, z = pose.axis.tolist()
        width = 2 * pose.radius if head.outline.sigma[2] < _WIDTH_SHARE * pose.radius else None
        height, height_sigma = self._height()
        angle, angle_sigma = self._angle()
        stud = head.stud() if head.kind == "nut" else None
        return Bolt(
            center=cloud.to_input(pose.center),
            score=round(float(1 / (1 + np.exp(-self.odds))), 4),
            points=len(indices),
            axis=(x, y, z),
            kind=head.kind,
            size=None if width is None else nearest_size(head.kind, width).name,
            width_mm=_rounded(width),
            height_mm=_rounded(height),
            angle_deg=None if angle is None else round(angle, 3) % 60,
            stud_mm=_rounded(stud),
            sigma=Uncertainty(*map(_rounded, (float(np.hypot(*head.outline.sigma[:2])), height_sigma, angle_sigma))),
            rows=cloud.rows[indices],
        )

    def _height(self) -> tuple[float | None, float | None]:
        head = self.head
        sigma = head.height_sigma
        return (None, None) if sigma is None or sigma > _HEIGHT_SHARE * self.pose.radius else (head.height, sigma)

    def _angle(self) -> tuple[float | None, float | None]:
        hexagon = self.head.hexagon
        if hexagon is None or self.sixfold < 2 or np.degrees(hexagon.sigma[3]) > _ANGLE_DEG:
            return None, None
        corner = np.array([np.cos(hexagon.shape[3]), np.sin(hexagon.shape[3]), 0]) @ self.head.top.frame.basis
        return corner_angle_deg(self.pose.axis, corner), float(np.degrees(hexagon.sigma[3]))


def sight(look: Look) -> Sighting | None:
    """Fit what the network saw. None where its points hold no such head."""
    on_any, in_cluster = look.labels()
    head = fit_head(look.crop.pose, look.crop.local, on_any, look.kind)
    return Sighting(look, head, head.members(in_cluster)) if head else None


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 3)
