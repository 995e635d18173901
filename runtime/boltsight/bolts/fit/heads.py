"""A fastener's pose and dimensions, from fits to its unsmoothed points. Where a fit fails, the network's estimate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltsight.bolts.classify.identify import Identity
from boltsight.bolts.fit.outlines import Outline, distances, fit_outline
from boltsight.bolts.fit.tops import Top, crest_top, level_top
from boltsight.fasteners import ROUND, shape_of
from boltsight.geometry.faces import Face, commonest_height, fit_face
from boltsight.geometry.poses import Pose


@dataclass(frozen=True)
class _FitRules:
    """Lengths are in radii."""

    #: How far a plain washer reaches. A ring with nothing in sight beyond that may as well be the washer.
    washer: float = 1.42
    most_seat_points: int = 4000
    #: A fitted top that leans further from the network's axis is a chamfer or a piece of dirt.
    most_lean_deg: float = 9.0
    #: An outline needs this share of its edge. About a flush head the fit finds the bore's edge instead, so it must
    #: also agree with the network, to so many of its expected errors and this much more.
    least_support: float = 0.3
    outline_sigmas: float = 3.0
    outline_slack: float = 0.025
    proud_slack: float = 0.06
    #: A ragged fit is biased by pins, wire or dirt. Over this sigma, the network's width is the better one.
    sharp_sigma: float = 0.0125
    #: The share of a nut's height at which it has flats, below any collar and above any flange.
    lower_flats: float = 0.36
    #: A shoulder deeper than this lies under a collar or a dome.
    collar: float = 0.2
    #: The seat by the points' labels and the seat that the network estimates must be closer than a washer is thick.
    seat_slack: float = 0.11


_RULES = _FitRules()


@dataclass(frozen=True, eq=False)
class Head:
    """A fitted head or nut. The seat and the outlines are in the top's frame."""

    identity: Identity
    top: Top
    seat: Face | None
    outline: Outline | None
    #: What gives its angle: the head's own outline, or a round head's recess.
    polygon: Outline | None

    @cached_property
    def pose(self) -> Pose:
        pose, estimate = self.top.pose_of(self.outline) if self.outline else self.top.frame, self.identity
        radius = pose.radius / shape_of(estimate.kind).outline if self._sharp_outline else estimate.pose.radius
        return Pose(pose.center, pose.axis, radius)

    @property
    def _sharp_outline(self) -> Outline | None:
        is_sharp = self.outline and self.outline.sigma[2] < _RULES.sharp_sigma * self.identity.pose.radius
        return self.outline if is_sharp else None

    @property
    def center_sigma(self) -> float:
        return float(np.hypot(*self.outline.sigma[:2])) if self.outline else self.identity.center_sigma

    @property
    def radius_sigma(self) -> float:
        return float(outline.sigma[2]) if (outline := self._sharp_outline) else self.identity.radius_sigma

    @property
    def height(self) -> float | None:
        """None where no seat is in sight, or where the two networks take different faces for it."""
        if self.seat is None:
            return None
        height, estimate = -float(self.seat.middle[2]), self.identity
        return height if abs(height - estimate.height) < _RULES.seat_slack * estimate.pose.radius else None

    @property
    def height_sigma(self) -> float | None:
        top, seat = self.top.face, self.seat
        if seat is None:
            return None
        # Where a face was seen on one side only, an error in the axis moves it.
        lever = seat.middle[:2] - top.middle[:2]
        tilt = lever @ np.linalg.solve(top.information + seat.information, lever)
        return float(np.sqrt(top.sigma**2 + seat.sigma**2 + tilt + (0.25 * top.noise) ** 2 + 0.015**2))

    def stud(self) -> float | None:
        """From a nut's top face to the tip of its stud."""
        radius, noise = self.pose.radius, self.top.face.noise
        middle = self.top.points[(self.top.out < 0.42 * radius) & (self.top.points[:, 2] > -0.7 * radius)]
        if not len(middle):
            return None
        window = 4 * noise + 0.02 * radius
        tip = fit_face(middle, commonest_height(middle[:, 2], window), window)
        return None if tip is None or tip.noise > 2 * noise + 0.05 else float(tip.middle[2])

    def members(self, is_bolt: np.ndarray) -> np.ndarray:
        """Which points are this fastener's: all within its outline, and what the network adds, down to the seat."""
        radius, margin, points = self.pose.radius, 2.5 * self.top.face.noise + 0.1, self.top.points
        outside = distances(points, self.outline.sides, self.outline.shape) if self.outline else self.top.out - radius
        heights, depth = points[:, 2], -float(self.seat.middle[2]) if self.seat else 1.15 * self.identity.height
        # A countersunk head reaches below its seat.
        floor = -depth if depth > 0.3 * radius else -radius
        # Above the washer, what lies beside the head is wire, or a neighbour.
        slack = (0.1 if self.outline else 0.42) * radius + margin + self.top.pitch
        beside = (outside > slack) & (heights > 0.5 * floor)
        return (heights > floor + margin) & ((outside < min(margin, 0.03 * radius)) | (is_bolt & ~beside))


def fit_head(identity: Identity, local: np.ndarray, is_bolt: np.ndarray) -> Head:
    """Fit to (N, 3) points in the frame of the identity's pose."""
    pose, shape = identity.pose, shape_of(identity.kind)
    top = level_top(pose, local, shape.flat)
    if top is None or top.frame.axis @ pose.axis < np.cos(np.radians(_RULES.most_lean_deg)):
        top = crest_top(pose, local)
    if seat := _fit_seat(top, is_bolt, identity.height):
        before, top = top.frame, top.tilted(_common_slope(top.face, seat))
        seat = seat.reframed(before, top.frame)
    outline = _fit_edge(top, identity, is_proud=seat is not None)
    if shape.middle != "recess":
        return Head(identity, top, seat, outline, outline if shape.sides != ROUND else None)
    return Head(identity, top, seat, outline, top.fit_recess(outline, identity.kind))


def _fit_edge(top: Top, identity: Identity, is_proud: bool) -> Outline | None:
    shape = shape_of(identity.kind)
    if shape.flat is None and shape.sides == ROUND:  # a dome runs out into its seat, with no edge to fit
        return None
    # A collar can hide where the flats begin, so they are also looked for lower down.
    depths = [identity.shoulder]
    if is_proud and shape.middle == "stud":
        depths.append(max(identity.shoulder, _RULES.lower_flats * identity.height))
    fits = (
        fit_outline(top.rim(shoulder=each), shape.sides, np.zeros(2), shape.outline * identity.pose.radius)
        for each in depths
    )
    agreeing = [each for each in fits if each and _agrees(each, identity, is_proud)]
    return min(agreeing, key=lambda each: each.sigma[2], default=None)


def _agrees(outline: Outline, identity: Identity, is_proud: bool) -> bool:
    radius, fitted = identity.pose.radius, outline.shape[2] / shape_of(identity.kind).outline
    errors = np.array([np.hypot(*outline.shape[:2]), abs(fitted - radius)])
    limits = _RULES.outline_sigmas * np.array([identity.center_sigma, identity.radius_sigma])
    limits += (_RULES.proud_slack if is_proud else _RULES.outline_slack) * radius
    if identity.shoulder > _RULES.collar * radius and fitted < radius - identity.radius_sigma:
        return False  # it is the edge of the collar or dome, and a shadow has the flats
    return outline.support >= _RULES.least_support and bool(np.all(errors < limits))


def _fit_seat(top: Top, is_bolt: np.ndarray, estimate: float) -> Face | None:
    """The level of the background next to the fastener. A boss may leave only a narrow ring of it."""
    radius, noise = top.frame.radius, top.face.noise
    if estimate < 0.2 * radius:  # it lies flush
        return None
    low = top.points[:, 2] < -min(0.45 * radius, 0.7 * estimate)
    around = np.flatnonzero(~is_bolt & (top.out > 1.05 * radius) & low)
    around = around[:: 1 + len(around) // _RULES.most_seat_points]
    if np.count_nonzero(top.out[around] > _RULES.washer * radius) < 12:
        return None
    points, out = top.points[around], top.out[around]
    nearest, window = np.partition(out, len(out) // 50)[len(out) // 50], 3 * noise + 0.03 * radius
    height = commonest_height(points[:, 2], window, np.exp(-np.maximum(out - nearest, 0) / (0.12 * radius)))
    seat = fit_face(points[out < nearest + 0.8 * radius], height, window)
    return seat if seat and (seat.counts > 0.5).sum() >= 3 and seat.noise < 3 * noise + 0.02 * radius else None


def _common_slope(top: Face, seat: Face) -> np.ndarray:
    """The seat is the wider face, so it sharpens the axis, as long as it is parallel to the top."""
    apart = seat.slope - top.slope
    doubt = np.trace(np.linalg.inv(top.information) + np.linalg.inv(seat.information))
    if apart @ apart > 9 * doubt + np.radians(1) ** 2:
        return top.slope
    return np.linalg.solve(
        top.information + seat.information, top.information @ top.slope + seat.information @ seat.slope
    )
