"""A fastener's top face, made level. Outlines are fitted in its frame."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boltsight.bolts.fit.edges import Rim
from boltsight.bolts.fit.outlines import Outline, fit_outline
from boltsight.bolts.fit.recess import RECESS_SIDES, refine_recess
from boltsight.fasteners import nearest_size
from boltsight.geometry.faces import SECTORS, Face, commonest_height, fit_face
from boltsight.geometry.poses import Pose
from boltsight.geometry.rings import distances_from_axis, ring

# In radii: the inner and outer radius of the ring that holds a head's edge, with the corners of a square one.
_HEAD_RIM = (0.62, 1.7)
# In radii: the same for the edge of a recess.
_RECESS_RIM = (0.0, 0.85)
# In radii: how far a head's chamfer falls below its top.
_HEAD_CHAMFER = 0.17
# In radii: the same for the chamfer of a recess.
_RECESS_CHAMFER = 0.1
# In radii: how far a point of the top face may lie above its plane.
_ABOVE_TOP = 0.05
# In sigmas of the noise: what is allowed beyond that.
_ABOVE_TOP_SIGMAS = 3
# In sigmas of the noise: how much deeper than nominal a chamfer may seem to reach.
_BELOW_CHAMFER_SIGMAS = 2
# In radii: the depth from which there is only wall, and no chamfer.
_WALL_START = 0.22
# In radii: the depth at which a washer or the seat may begin.
_WALL_END = 0.55

# In radii: the usual apothem of the recess in a button or countersunk head.
_SMALL_RECESS = 0.35
# In spacings. The edge of a recess with a larger apothem has enough points to give its bearing.
_COARSE_RECESS_SPACINGS = 14
# A recess is of the standard size if its apothem is within this share of the nominal one.
_NOMINAL_RECESS_SHARE = 0.08
# In spacings: what is allowed beyond that share.
_NOMINAL_RECESS_SPACINGS = 0.4
# In radii. The deep points within this of the axis are in the recess, and not beside the head.
_RECESS_REACH = 0.8

# In radii: how far above or below a nearly right pose the top face can be.
_TOP_WITHIN = 0.25
# In radii: the tolerance with which its fit starts.
_TOP_TOLERANCE = 0.1
# Its commonest height is sought among about this many points, which bounds the time.
_MOST_TOP_POINTS = 400
# A sector with less than this share of the fullest one's points is partly in shadow.
_FULL_SECTOR_SHARE = 0.5
# The mean robust weight of a face's points. It turns a sum of weights into a count.
_MEAN_ROBUST_WEIGHT = 0.87

# In radii: a dome's crest is sought within this of the axis, which is clear of its edge.
_CREST_REACH = 0.9
# In radii: how far below a nearly right pose the crest can be.
_CREST_BELOW = 0.2
# In radii: how far above it the crest can be.
_CREST_ABOVE = 0.12
# The crest is this quantile of the heights there. The very highest points are noise.
_CREST_QUANTILE = 0.92
# In radii: one standard deviation of a crest's height.
_CREST_SIGMA = 0.012
# In radians: one standard deviation of the network's axis.
_AXIS_SIGMA = 0.03


@dataclass(frozen=True, eq=False)
class Top:
    frame: Pose
    #: (N, 3) float32 in mm, in that frame.
    points: np.ndarray
    #: (N,): their distances from the axis. A small tilt hardly changes them, so they are not measured again after one.
    radial: np.ndarray
    face: Face
    #: The side of the square that each point has to itself on the face, where that is not in shadow.
    spacing: float

    def tilted(self, slope: np.ndarray) -> Self:
        """In a new frame, whose z = 0 is the plane with this slope through the face's middle."""
        old = self.frame
        center = old.center + self.face.height(slope) * old.axis
        axis = np.append(-slope, 1) @ old.basis
        new = Pose(center, axis / np.linalg.norm(axis), old.radius)
        return replace(self, frame=new, points=old.reframe(self.points, new), face=self.face.reframed(old, new))

    def pose_of(self, outline: Outline) -> Pose:
        shape = outline.shape
        center = self.frame.from_local(np.array([shape.x, shape.y, 0]))
        return Pose(center, self.frame.axis, shape.apothem)

    def ring(self, inner: float, outer: float, low: float, high: float) -> np.ndarray:
        """Its points between two radii and two heights, in mm."""
        return ring(self.points, self.radial, inner, outer, low, high)

    def head_rim(self, shoulder: float = 0.0) -> Rim:
        """The points about the head's outer edge, which begins `shoulder` mm below the top."""
        return self._rim(_HEAD_RIM, _HEAD_CHAMFER, shoulder, side=1.0)

    def fit_recess(self, head: Outline | None, kind: str) -> Outline | None:
        """`head` is the outline of the head, where one was fitted."""
        center = head.shape.center if head else np.zeros(2)
        radius = head.shape.apothem if head else self.frame.radius
        rim = self._rim(_RECESS_RIM, _RECESS_CHAMFER, 0.0, side=-1.0)
        if kind != "socket_cap":
            return fit_outline(rim, RECESS_SIDES, center, _SMALL_RECESS * radius)
        nominal = nearest_size(kind, 2 * radius).socket_flats / 2
        recess = fit_outline(rim, RECESS_SIDES, center, nominal)
        if recess is None or head is None or nominal > _COARSE_RECESS_SPACINGS * self.spacing:
            return recess
        tolerance = _NOMINAL_RECESS_SHARE * nominal + _NOMINAL_RECESS_SPACINGS * self.spacing
        if abs(recess.shape.apothem - nominal) > tolerance:
            return recess
        wall_start = -_WALL_START * radius - _BELOW_CHAMFER_SIGMAS * self.face.noise
        deep = self.ring(0, _RECESS_REACH * radius, -np.inf, wall_start)
        return refine_recess(recess, rim, deep, center, nominal)

    def _rim(self, zone: tuple[float, float], chamfer: float, shoulder: float, side: float) -> Rim:
        radius = self.frame.radius
        noise = self.face.noise
        inner, outer = (each * radius for each in zone)
        margin = _BELOW_CHAMFER_SIGMAS * noise
        highest = _ABOVE_TOP * radius + _ABOVE_TOP_SIGMAS * noise
        chamfer_end = -shoulder - (chamfer * radius + margin)
        wall_start = -shoulder - _WALL_START * radius - margin
        wall_end = -shoulder - _WALL_END * radius
        top = self.ring(inner, outer, chamfer_end, highest)
        wall = self.ring(inner, outer, wall_end, wall_start)
        return Rim(top, wall, side, self.spacing, float(noise))


def level_top(pose: Pose, points: np.ndarray, zone: tuple[float, float] | None) -> Top | None:
    """Fit the top face to (N, 3) points in the frame of a nearly right pose. None where there is no flat face.

    `zone` is the inner and outer radius of the ring in which the face is flat, in radii.
    """
    if zone is None:
        return None
    inner, outer = zone
    radius = pose.radius
    radial = distances_from_axis(points)
    flat = ring(points, radial, inner * radius, outer * radius, -_TOP_WITHIN * radius, _TOP_WITHIN * radius)
    if not len(flat):
        return None
    tolerance = _TOP_TOLERANCE * radius
    height = commonest_height(flat[:: 1 + len(flat) // _MOST_TOP_POINTS, 2], tolerance)
    face = fit_face(flat, height, tolerance)
    if face is None:
        return None
    is_full = face.counts > _FULL_SECTOR_SHARE * face.counts.max()
    points_in_a_sector = face.counts[is_full].mean() / _MEAN_ROBUST_WEIGHT
    sector_area = np.pi * (outer**2 - inner**2) * radius**2 / SECTORS
    spacing = float(np.sqrt(sector_area / points_in_a_sector))
    return Top(pose, points, radial, face, spacing).tilted(face.slope)


def crest_top(pose: Pose, points: np.ndarray) -> Top:
    """For a head without a flat face: the pose's own plane, moved to the highest of the points near it."""
    radius = pose.radius
    radial = distances_from_axis(points)
    heights = ring(points, radial, 0, _CREST_REACH * radius, -_CREST_BELOW * radius, _CREST_ABOVE * radius)[:, 2]
    crest = float(np.quantile(heights, _CREST_QUANTILE)) if len(heights) else 0.0
    face = Face(
        middle=np.array([0, 0, crest]),
        slope=np.zeros(2),
        information=np.eye(2) / _AXIS_SIGMA**2,
        noise=_CREST_SIGMA * radius,
        sigma=_CREST_SIGMA * radius,
        counts=np.ones(SECTORS),
    )
    points_on_head = max(1, int(np.sum(radial < radius)))
    spacing = float(radius * np.sqrt(np.pi / points_on_head))
    return Top(pose, points, radial, face, spacing).tilted(face.slope)
