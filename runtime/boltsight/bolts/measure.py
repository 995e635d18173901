"""A fastener's pose and dimensions, from fits to its unsmoothed points."""

from dataclasses import dataclass

import numpy as np

from boltsight.bolts.faces import SECTORS, Face, commonest_height, fit_face
from boltsight.bolts.outlines import CIRCLE, Outline, Rim, distances, fit_outline
from boltsight.bolts.pose import Pose
from boltsight.bolts.sizes import nearest_size
from boltsight.result import Kind

# The part of a top face that is flat on every make, in radii: clear of the chamfer, and of the stud or the recess.
_FLAT = {"hex_head": (0.0, 0.86), "nut": (0.72, 0.92), "socket_cap": (0.68, 0.9)}
_CHAMFER = 0.17
_WALL = (0.22, 0.55)
_MOST_SEAT_POINTS = 4000


@dataclass(frozen=True, eq=False)
class Head:
    """A fitted head or nut. The faces and outlines are in `frame`, whose z = 0 is the top face."""

    kind: Kind
    frame: Pose
    #: The crop's points in that frame.
    local: np.ndarray
    top: Face
    seat: Face | None
    outline: Outline
    #: The head's own outline, or a socket cap's recess.
    hexagon: Outline | None
    pitch: float

    @property
    def pose(self) -> Pose:
        x, y, apothem, _ = self.outline.shape
        return Pose(self.frame.from_local(np.array([x, y, 0])), self.frame.axis, float(apothem))

    @property
    def height(self) -> float | None:
        return None if self.seat is None else -self.seat.height(np.zeros(2))

    @property
    def height_sigma(self) -> float | None:
        if self.seat is None:
            return None
        # Where a face was seen on one side only, an error in the axis moves it.
        lever = self.seat.middle[:2] - self.top.middle[:2]
        tilt = lever @ np.linalg.solve(self.top.stiffness + self.seat.stiffness, lever)
        return float(np.sqrt(self.top.sigma**2 + self.seat.sigma**2 + tilt + (0.25 * self.top.noise) ** 2 + 0.015**2))

    def stud(self) -> float | None:
        """From a nut's top face to the tip of its stud."""
        radius, heights = self.outline.shape[2], self.local[:, 2]
        middle = self.local[
            (_out(self.local - (*self.outline.shape[:2], 0)) < 0.42 * radius) & (heights > -0.3 * radius)
        ]
        if not len(middle):
            return None
        window = 4 * self.top.noise + 0.02 * radius
        tip = fit_face(middle, commonest_height(middle[:, 2], np.ones(len(middle)), window), window)
        return None if tip is None or tip.noise > 2 * self.top.noise + 0.05 else tip.height(np.zeros(2))

    def members(self, is_bolt: np.ndarray) -> np.ndarray:
        """Which points are this fastener's: all within its outline, and what the network adds, down to the seat."""
        radius, margin = self.outline.shape[2], 2.5 * self.top.noise + 0.1
        outside, heights = distances(self.local, self.outline.sides, self.outline.shape), self.local[:, 2]
        floor = -(self.height or 2.2 * radius)
        # Above the washer, what lies beside the head is wire, or a neighbour.
        beside = (outside > 0.1 * radius + margin + self.pitch) & (heights > 0.5 * floor)
        return (heights > floor + margin) & ((outside < min(margin, 0.03 * radius)) | (is_bolt & ~beside))


def fit_head(frame: Pose, local: np.ndarray, is_bolt: np.ndarray, pose: Pose, kind: Kind) -> Head | None:
    """Fit to points that are given in `frame`, starting at `pose`. None where there is no top face or no outline."""
    points = _reframed(local, frame, pose)
    out = _out(points)
    top = _fit_top(points, out, pose.radius, kind)
    if top is None:
        return None
    seat = _fit_seat(points, out, is_bolt, pose.radius, top)
    slope = _common_slope(top, seat)
    axis = np.append(-slope, 1) @ pose.basis
    level = Pose(pose.center + top.height(slope) * pose.axis, axis / np.linalg.norm(axis), pose.radius)
    points = _reframed(local, frame, level)
    pitch = _pitch(top, pose.radius, kind)
    rim = _rim(points, out, pose.radius, 1.0, pitch, top.noise)
    outline = fit_outline(rim, CIRCLE if kind == "socket_cap" else 6, np.zeros(2), pose.radius)
    if outline is None:
        return None
    hexagon: Outline | None = outline
    if kind == "socket_cap":
        recess = nearest_size(kind, 2 * outline.shape[2]).socket_flats / 2
        hexagon = fit_outline(_rim(points, out, pose.radius, -1.0, pitch, top.noise), 6, outline.shape[:2], recess)
    return Head(kind, level, points, top, seat and _moved(seat, pose, level), outline, hexagon, pitch)


def _reframed(local: np.ndarray, old: Pose, new: Pose) -> np.ndarray:
    return local @ (old.basis @ new.basis.T).astype(np.float32) + new.to_local(old.center).astype(np.float32)


def _moved(face: Face, old: Pose, new: Pose) -> Face:
    middle = new.to_local(old.from_local(face.middle))
    return Face(middle, np.zeros(2), face.stiffness, face.noise, face.sigma, face.counts)


def _out(points: np.ndarray) -> np.ndarray:
    return np.sqrt(points[:, 0] ** 2 + points[:, 1] ** 2)


def _fit_top(points: np.ndarray, out: np.ndarray, radius: float, kind: Kind) -> Face | None:
    inner, outer = _FLAT[kind]
    near = points[(out >= inner * radius) & (out < outer * radius) & (abs(points[:, 2]) < 0.4 * radius)]
    if not len(near):
        return None
    heights = near[:: 1 + len(near) // 500, 2]
    return fit_face(near, commonest_height(heights, np.ones(len(heights)), 0.1 * radius), 0.1 * radius)


def _fit_seat(points: np.ndarray, out: np.ndarray, is_bolt: np.ndarray, radius: float, top: Face) -> Face | None:
    """The level of the background next to the fastener. A boss may leave only a narrow ring of it."""
    around = np.flatnonzero(~is_bolt & (out > 1.05 * radius) & (points[:, 2] < -0.45 * radius))
    around = around[:: 1 + len(around) // _MOST_SEAT_POINTS]
    if len(around) < 12:
        return None
    points, out = points[around], out[around]
    heights = points[:, 2] - points[:, :2] @ top.slope
    nearest = np.partition(out, len(out) // 50)[len(out) // 50]
    window = 3 * top.noise + 0.03 * radius
    height = commonest_height(heights, np.exp(-np.maximum(out - nearest, 0) / (0.12 * radius)), window)
    levelled = np.column_stack([points[:, :2], heights]).astype(np.float32)
    seat = fit_face(levelled[out < nearest + 0.8 * radius], height, window)
    if seat is None or (seat.counts > 0.5).sum() < 3 or seat.noise > 3 * top.noise + 0.02 * radius:
        return None
    middle = seat.middle + (0, 0, seat.middle[:2] @ top.slope)
    return Face(middle, seat.slope + top.slope, seat.stiffness, seat.noise, seat.sigma, seat.counts)


def _common_slope(top: Face, seat: Face | None) -> np.ndarray:
    """The seat is the wider face, so it sharpens the axis, as long as it is parallel to the top."""
    if seat is None:
        return top.slope
    apart = seat.slope - top.slope
    doubt = np.trace(np.linalg.inv(top.stiffness) + np.linalg.inv(seat.stiffness))
    if apart @ apart > 9 * doubt + np.radians(1) ** 2:
        return top.slope
    return np.linalg.solve(top.stiffness + seat.stiffness, top.stiffness @ top.slope + seat.stiffness @ seat.slope)


def _pitch(top: Face, radius: float, kind: Kind) -> float:
    """The side of the square that each point has to itself on the top face, where that is not in shadow."""
    inner, outer = _FLAT[kind]
    area = np.pi * (outer**2 - inner**2) * radius**2 / SECTORS
    filled = top.counts[top.counts > 0.5 * top.counts.max()]
    return float(np.sqrt(area * 0.87 / filled.mean()))  # 0.87 is the mean of the robust weights


def _rim(points: np.ndarray, out: np.ndarray, radius: float, side: float, pitch: float, noise: float) -> Rim:
    near = points[(out > 0.62 * radius) & (out < 1.5 * radius) if side > 0 else out < 0.85 * radius]
    depth, slack = -near[:, 2], 2 * noise
    top = near[(depth > -0.05 * radius - 1.5 * slack) & (depth < (_CHAMFER if side > 0 else 0.1) * radius + slack), :2]
    wall = near[(depth > _WALL[0] * radius + slack) & (depth < _WALL[1] * radius), :2]
    return Rim(np.ascontiguousarray(top), np.ascontiguousarray(wall), side, pitch, noise)
