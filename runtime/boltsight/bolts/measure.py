"""A fastener's pose and dimensions, from fits to its unsmoothed points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltsight.bolts.faces import Face, commonest_height, fit_face
from boltsight.bolts.outlines import CIRCLE, Outline, distances, fit_outline
from boltsight.bolts.pose import Pose
from boltsight.bolts.tops import Top, level_top
from boltsight.result import Kind

_MOST_SEAT_POINTS = 4000
# How far a plain washer reaches, in radii.
_WASHER = 1.42


@dataclass(frozen=True, eq=False)
class Head:
    """A fitted head or nut. The seat and the outlines are in the top's frame."""

    kind: Kind
    top: Top
    seat: Face | None
    outline: Outline
    #: The head's own outline, or a socket cap's recess.
    hexagon: Outline | None

    @cached_property
    def pose(self) -> Pose:
        return self.top.pose_of(self.outline)

    @property
    def height(self) -> float | None:
        return None if self.seat is None else -float(self.seat.middle[2])

    @property
    def height_sigma(self) -> float | None:
        top, seat = self.top.face, self.seat
        if seat is None:
            return None
        # Where a face was seen on one side only, an error in the axis moves it.
        lever = seat.middle[:2] - top.middle[:2]
        tilt = lever @ np.linalg.solve(top.stiffness + seat.stiffness, lever)
        return float(np.sqrt(top.sigma**2 + seat.sigma**2 + tilt + (0.25 * top.noise) ** 2 + 0.015**2))

    def stud(self) -> float | None:
        """From a nut's top face to the tip of its stud."""
        radius, noise = self.pose.radius, self.top.face.noise
        middle = self.top.points[(self.top.out < 0.42 * radius) & (self.top.points[:, 2] > -0.3 * radius)]
        if not len(middle):
            return None
        window = 4 * noise + 0.02 * radius
        tip = fit_face(middle, commonest_height(middle[:, 2], window), window)
        return None if tip is None or tip.noise > 2 * noise + 0.05 else float(tip.middle[2])

    def members(self, is_bolt: np.ndarray) -> np.ndarray:
        """Which points are this fastener's: all within its outline, and what the network adds, down to the seat."""
        radius, margin, points = self.pose.radius, 2.5 * self.top.face.noise + 0.1, self.top.points
        outside, heights = distances(points, self.outline.sides, self.outline.shape), points[:, 2]
        floor = -(self.height or 2.2 * radius)
        # Above the washer, what lies beside the head is wire, or a neighbour.
        beside = (outside > 0.1 * radius + margin + self.top.pitch) & (heights > 0.5 * floor)
        return (heights > floor + margin) & ((outside < min(margin, 0.03 * radius)) | (is_bolt & ~beside))


def fit_head(pose: Pose, local: np.ndarray, is_bolt: np.ndarray, kind: Kind) -> Head | None:
    """Fit to points in the frame of a pose that is nearly right. None where there is no top face or no outline."""
    top = level_top(pose, local, pose, kind)
    if top is None:
        return None
    if seat := _fit_seat(top, is_bolt):
        before, top = top.frame, top.tilted(_common_slope(top.face, seat))
        seat = seat.reframed(before, top.frame)
    outline = fit_outline(top.rim(), CIRCLE if kind == "socket_cap" else 6, np.zeros(2), pose.radius)
    if outline is None:
        return None
    return Head(kind, top, seat, outline, top.fit_recess(outline) if kind == "socket_cap" else outline)


def _fit_seat(top: Top, is_bolt: np.ndarray) -> Face | None:
    """The level of the background next to the fastener. A boss may leave only a narrow ring of it."""
    radius, noise = top.frame.radius, top.face.noise
    around = np.flatnonzero(~is_bolt & (top.out > 1.05 * radius) & (top.points[:, 2] < -0.45 * radius))
    around = around[:: 1 + len(around) // _MOST_SEAT_POINTS]
    # A ring with nothing in sight beyond it may as well be the washer.
    if np.count_nonzero(top.out[around] > _WASHER * radius) < 12:
        return None
    points, out = top.points[around], top.out[around]
    nearest, window = np.partition(out, len(out) // 50)[len(out) // 50], 3 * noise + 0.03 * radius
    height = commonest_height(points[:, 2], window, np.exp(-np.maximum(out - nearest, 0) / (0.12 * radius)))
    seat = fit_face(points[out < nearest + 0.8 * radius], height, window)
    return seat if seat and (seat.counts > 0.5).sum() >= 3 and seat.noise < 3 * noise + 0.02 * radius else None


def _common_slope(top: Face, seat: Face) -> np.ndarray:
    """The seat is the wider face, so it sharpens the axis, as long as it is parallel to the top."""
    apart = seat.slope - top.slope
    doubt = np.trace(np.linalg.inv(top.stiffness) + np.linalg.inv(seat.stiffness))
    if apart @ apart > 9 * doubt + np.radians(1) ** 2:
        return top.slope
    return np.linalg.solve(top.stiffness + seat.stiffness, top.stiffness @ top.slope + seat.stiffness @ seat.slope)
