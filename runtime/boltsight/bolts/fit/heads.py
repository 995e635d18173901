"""A fastener's pose and dimensions, from fits to its unsmoothed points. Where a fit fails, the network's estimate."""

from dataclasses import dataclass

import numpy as np

from boltsight.bolts.classify.identify import Identity
from boltsight.bolts.fit.outlines import Outline, fit_outline
from boltsight.bolts.fit.seats import common_slope, fit_seat
from boltsight.bolts.fit.shapes import distances
from boltsight.bolts.fit.tops import Top, crest_top, level_top
from boltsight.cached import cached
from boltsight.fasteners import ROUND, shape_of
from boltsight.geometry.faces import Face, commonest_height, fit_face
from boltsight.geometry.poses import Pose

# A fitted top that leans farther from the network's axis is a chamfer or a piece of dirt.
_MOST_LEAN_DEG = 9.0
# The share of a nut's height, from its top, at which it has flats. That is below any collar and above any flange.
_LOWER_FLATS_SHARE = 0.36
# An outline counts only if this share of its edge was seen.
_LEAST_SUPPORT = 0.3
# In the network's sigmas: how far an outline's centre and radius may be from the network's.
_AGREEING_SIGMAS = 3.0
# In radii: what is allowed beyond that for a flush head. It is little, as the fit may find the edge of the bore.
_FLUSH_SLACK = 0.025
# In radii: what is allowed beyond that for a head that stands proud.
_PROUD_SLACK = 0.06
# In radii. A shoulder that is deeper than this lies under a collar or a dome.
_COLLAR_DEPTH = 0.2
# In radii. An outline whose apothem has a greater sigma is biased by pins, wire or dirt. The network's width is better.
_SHARP_SIGMA = 0.0125

# In radii. The fitted height and the network's must be closer than a washer is thick.
_SAME_HEIGHT = 0.11
# This share of the top's noise counts as an error of the height that no number of points averages out.
_HEIGHT_NOISE_SHARE = 0.25
# No height is given as better than this.
_LEAST_HEIGHT_SIGMA_MM = 0.015

# In radii: a stud's tip is sought within this of the axis, which is clear of its chamfer and of the nut.
_STUD_REACH = 0.42
# In radii: how deep inside the nut a short stud's tip is still sought.
_DEEPEST_TIP = 0.7
# In sigmas of the top's noise: the tolerance with which the tip's fit starts.
_TIP_TOLERANCE_SIGMAS = 4
# In radii: what is added to that tolerance, because a tip may lean.
_TIP_TOLERANCE_SLACK = 0.02
# In sigmas of the top's noise. A rougher tip is no flat face.
_TIP_NOISE_SIGMAS = 2
# What is allowed beyond that, for a scan with hardly any noise.
_TIP_NOISE_SLACK_MM = 0.05

# In sigmas of the top's noise: a margin that keeps the seat's points out of a fastener's own.
_MARGIN_SIGMAS = 2.5
# What is added to that margin, for a scan with hardly any noise.
_MARGIN_SLACK_MM = 0.1
# In radii: the most that this margin widens the outline.
_WIDEST_MARGIN = 0.03
# Without a seat, the points are taken down to this many times the network's height, which may be too small.
_ESTIMATED_HEIGHT_FACTOR = 1.15
# In radii. A head that is no higher may be countersunk, and reach below its seat.
_SUNK_HEIGHT = 0.3
# In radii: how far beyond a fitted outline the upper half of a head may have points.
_BEYOND_OUTLINE = 0.1
# In radii: the same beyond a circle, where no outline was fitted. It has room for the corners of a square.
_BEYOND_CIRCLE = 0.42


@dataclass(frozen=True, eq=False)
class Head:
    """A fitted head or nut. The seat and the outlines are in the top's frame. Lengths are in mm."""

    identity: Identity
    top: Top
    seat: Face | None
    outline: Outline | None
    #: The outline that gives its angle: the head's own, or that of a round head's recess.
    polygon: Outline | None

    @cached
    def pose(self) -> Pose:
        fitted = self.top.pose_of(self.outline) if self.outline else self.top.frame
        if self._sharp_outline:
            radius = fitted.radius / shape_of(self.identity.kind).outline
        else:
            radius = self.identity.pose.radius
        return Pose(fitted.center, fitted.axis, radius)

    @property
    def _sharp_outline(self) -> Outline | None:
        """The outline, if it gives a better width than the network does."""
        if self.outline and self.outline.sigma.apothem < _SHARP_SIGMA * self.identity.pose.radius:
            return self.outline
        return None

    @property
    def center_sigma(self) -> float:
        if self.outline is None:
            return self.identity.center_sigma
        return float(np.hypot(self.outline.sigma.x, self.outline.sigma.y))

    @property
    def radius_sigma(self) -> float:
        outline = self._sharp_outline
        return outline.sigma.apothem if outline else self.identity.radius_sigma

    @property
    def height(self) -> float | None:
        """None where no seat is in sight, or where the two networks take different faces for it."""
        if self.seat is None:
            return None
        height = -float(self.seat.middle[2])
        agrees = abs(height - self.identity.height) < _SAME_HEIGHT * self.identity.pose.radius
        return height if agrees else None

    @property
    def height_sigma(self) -> float | None:
        if self.seat is None:
            return None
        top = self.top.face
        # Where a face was seen on one side only, an error in the axis moves it up or down.
        lever = self.seat.middle[:2] - top.middle[:2]
        tilt_variance = lever @ np.linalg.solve(top.information + self.seat.information, lever)
        fit_variance = top.sigma**2 + self.seat.sigma**2 + tilt_variance
        return float(np.sqrt(fit_variance + (_HEIGHT_NOISE_SHARE * top.noise) ** 2 + _LEAST_HEIGHT_SIGMA_MM**2))

    def stud(self) -> float | None:
        """From a nut's top face up to the tip of its stud. None where no flat tip is in sight."""
        radius = self.pose.radius
        noise = self.top.face.noise
        is_on_stud = (self.top.radial < _STUD_REACH * radius) & (self.top.points[:, 2] > -_DEEPEST_TIP * radius)
        points = self.top.points.compress(is_on_stud, axis=0)
        if not len(points):
            return None
        tolerance = _TIP_TOLERANCE_SIGMAS * noise + _TIP_TOLERANCE_SLACK * radius
        tip = fit_face(points, commonest_height(points[:, 2], tolerance), tolerance)
        if tip is None or tip.noise > _TIP_NOISE_SIGMAS * noise + _TIP_NOISE_SLACK_MM:
            return None
        return float(tip.middle[2])

    def members(self, is_bolt: np.ndarray) -> np.ndarray:
        """A mask of this fastener's points, down to its seat: all within its outline, and what `is_bolt` adds."""
        radius = self.pose.radius
        margin = _MARGIN_SIGMAS * self.top.face.noise + _MARGIN_SLACK_MM
        if self.outline:
            outside = distances(self.top.points, self.outline.sides, self.outline.shape)
            slack = _BEYOND_OUTLINE * radius
        else:
            outside = self.top.radial - radius
            slack = _BEYOND_CIRCLE * radius
        depth = -float(self.seat.middle[2]) if self.seat else _ESTIMATED_HEIGHT_FACTOR * self.identity.height
        floor = -depth if depth > _SUNK_HEIGHT * radius else -radius
        heights = self.top.points[:, 2]
        is_inside = outside < min(margin, _WIDEST_MARGIN * radius)
        # What lies beside the upper half of the head is no washer. It is wire, or a neighbour.
        is_beside = (outside > slack + margin + self.top.spacing) & (heights > 0.5 * floor)
        return (heights > floor + margin) & (is_inside | (is_bolt & ~is_beside))


def fit_head(identity: Identity, local: np.ndarray, is_bolt: np.ndarray) -> Head:
    """Fit to (N, 3) float32 points in the frame of the identity's pose. `is_bolt` marks those on any fastener."""
    pose = identity.pose
    shape = shape_of(identity.kind)
    top = level_top(pose, local, shape.flat)
    if top is None or top.frame.axis @ pose.axis < np.cos(np.radians(_MOST_LEAN_DEG)):
        top = crest_top(pose, local)
    seat = fit_seat(top, is_bolt, identity.height)
    if seat:
        old_frame = top.frame
        top = top.tilted(common_slope(top.face, seat))
        seat = seat.reframed(old_frame, top.frame)
    outline = _fit_edge(top, identity, is_proud=seat is not None)
    if shape.middle == "recess":
        polygon = top.fit_recess(outline, identity.kind)
    elif shape.sides == ROUND:
        polygon = None
    else:
        polygon = outline
    return Head(identity, top, seat, outline, polygon)


def _fit_edge(top: Top, identity: Identity, is_proud: bool) -> Outline | None:
    """The sharpest outline that agrees with the network."""
    shape = shape_of(identity.kind)
    if shape.flat is None and shape.sides == ROUND:  # a dome runs out into its seat, with no edge to fit
        return None
    shoulders = [identity.shoulder]
    if is_proud and shape.middle == "stud":  # a collar can hide where a nut's flats begin, so look lower down too
        shoulders.append(max(identity.shoulder, _LOWER_FLATS_SHARE * identity.height))
    apothem = shape.outline * identity.pose.radius
    outlines = [fit_outline(top.head_rim(shoulder), shape.sides, np.zeros(2), apothem) for shoulder in shoulders]
    agreeing = [each for each in outlines if each and _agrees(each, identity, is_proud)]
    return min(agreeing, key=lambda each: each.sigma.apothem, default=None)


def _agrees(outline: Outline, identity: Identity, is_proud: bool) -> bool:
    radius = identity.pose.radius
    fitted_radius = outline.shape.apothem / shape_of(identity.kind).outline
    if identity.shoulder > _COLLAR_DEPTH * radius and fitted_radius < radius - identity.radius_sigma:
        return False  # it is the edge of the collar or dome, and the flats are in shadow
    slack = (_PROUD_SLACK if is_proud else _FLUSH_SLACK) * radius
    center_agrees = np.hypot(outline.shape.x, outline.shape.y) < _AGREEING_SIGMAS * identity.center_sigma + slack
    radius_agrees = abs(fitted_radius - radius) < _AGREEING_SIGMAS * identity.radius_sigma + slack
    return bool(outline.support >= _LEAST_SUPPORT and center_agrees and radius_agrees)
