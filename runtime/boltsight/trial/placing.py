"""Where the points of a head or of a spot lie in the frames of a pass, and planting a fault there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight import geometry
from boltsight.cloud import as_table
from boltsight.frame import Frame
from boltsight.geometry.height_maps import height_image
from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import Transform, corners_of
from boltsight.inspection import TracedPoints
from boltsight.inspection.changes.steps import MOST_RIDE_MM
from boltsight.inspection.measurement import Look
from boltsight.pipeline import PreparedFrame
from boltsight.reference.heads import PATCH_HEIGHT, PATCH_REACH
from boltsight.trial.faults import PlantedFault

# In radii: a head is matched out to here, which holds its outline and a little of its seat.
_MATCHED_REACH = 1.7
# In mm: the shifts that are tried, each within the reach of the one before. Registration is good to the first.
_SEARCHES = ((3.6, 0.9), (0.9, 0.3), (0.2, 0.1))
# So many points are enough to match a head, or to fit a transform.
_ENOUGH_POINTS = 600
# In mm: a point that lies farther off is on another face, and it no longer matters how far.
_OTHER_FACE_MM = 1.0
# A head is found where this share of its points lie on their own faces. Those on edges may not.
_FOUND_SHARE = 0.7
# In mm: how far a spot's points may lie from its level, with the lean of a pass and its dirt.
_ROUGHEST_SPOT_MM = 2.5
# In radii: the middle of a spot's points lies farther out where a twentieth of it is outside the scan.
_WHOLE_SPOT = 0.05
# In spacings: the narrowest cell that always has a point.
_CELL_SPACINGS = 1.25
# So many points tell a frame from any other, also where it has only a part of them.
_ANCHORS = 48
# In mm: rounding moves a point by less on its way through a registration and back.
_SAME_POINT_MM = 0.01
# The share of the anchors within a frame that it has to have. The others may lie right on its border.
_ANCHORED_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class PlaceInScan:
    """One time that a pass shows a place."""

    place: Pose
    #: From the place's frame to where the points are declared to be on the reference. It holds the travel's stretch.
    to_declared: Transform
    #: Some of the points about it, as declared. Only the frames that it is from have these very points.
    anchors: np.ndarray


def head_placement(look: Look, candidates: Sequence[TracedPoints]) -> PlaceInScan | None:
    """Of the candidate that shows the look's own points. None where none does, as where a halt has drawn them out."""
    head = look.head
    patch = look.patch @ head.basis.T
    patch = _few(patch[np.hypot(patch[:, 0], patch[:, 1]) < _MATCHED_REACH * head.radius], _ENOUGH_POINTS)
    matches = []
    for traced in (each for each in candidates if len(each.local) >= _ANCHORS and len(patch)):
        to_declared = _fitted(traced)
        # By the one transform that planting will use, so that the match also tests that.
        local = to_declared.inverse(traced.declared)
        is_near = _is_near(local, head)
        if is_near.sum() >= _ANCHORS:
            to_local, errors = _matched(patch, local[is_near], head.radius, _CELL_SPACINGS * look.spacing)
            anchors = _few(traced.declared[is_near], _ANCHORS)
            matches.append((errors, PlaceInScan(head, to_declared.after(to_local), anchors)))
    if not matches:
        return None
    errors, placement = min(matches, key=lambda match: match[0].mean())
    return placement if np.mean(errors < _OTHER_FACE_MM) >= _FOUND_SHARE else None


def spot_placement(spot: Pose, traced: TracedPoints) -> PlaceInScan | None:
    """At the height at which this pass meets it. None where it is not all in view, or a part has come over it."""
    if len(traced.local) < _ANCHORS:
        return None
    to_declared = _fitted(traced)
    x, y, z = to_declared.inverse(traced.declared).T
    is_near = (np.hypot(x, y) < spot.radius) & (abs(z) < MOST_RIDE_MM)
    if is_near.sum() < _ANCHORS or not is_whole(np.column_stack([x, y])[is_near], spot.radius):
        return None
    level = np.median(z[is_near])
    if np.mean(abs(z[is_near] - level) < _ROUGHEST_SPOT_MM) < _FOUND_SHARE:
        return None
    to_level = Transform(np.eye(3), np.array([0, 0, level]))
    return PlaceInScan(spot, to_declared.after(to_level), _few(traced.declared[is_near], _ANCHORS))


def is_whole(offsets: np.ndarray, radius: float) -> bool:
    """Whether the points of a disc, as offsets from its center, lie all round it."""
    return bool(np.linalg.norm(offsets.mean(axis=0)) < _WHOLE_SPOT * radius)


def with_faults(
    prepared: PreparedFrame, declared: Transform, faults: Mapping[PlaceInScan, PlantedFault]
) -> tuple[Frame, list[PlaceInScan]]:
    """The frame with the faults whose placements are from it, and those. `declared` takes it to the reference."""
    frame, cloud, used = prepared.frame, prepared.cloud, list[PlaceInScan]()
    if not len(cloud.points):
        return frame, used
    by_y = np.argsort(cloud.points[:, 1], kind="stable")
    ys = cloud.points[by_y, 1]
    table = np.array(as_table(frame.points), np.float64)
    for placement, fault in faults.items():
        to_cloud = declared.inverse.after(placement.to_declared)
        box = to_cloud(corners_of(_bounds(placement.place)))
        rows = by_y[slice(*np.searchsorted(ys, np.array([box[:, 1].min(), box[:, 1].max()], ys.dtype)))]
        local = to_cloud.inverse(cloud.points[rows])
        is_near = _is_near(local, placement.place)
        rows, local = rows[is_near], local[is_near]
        anchors = declared.inverse(placement.anchors)
        if not _has_anchors(cloud.points[rows], anchors[_is_between(anchors, ys[0], ys[-1])]):
            continue
        planted = fault.planted(local, placement.place)
        has_moved = (planted != local).any(axis=1)
        moved = to_cloud(planted[has_moved])
        # A profile has to stay in its own frame.
        moved[~_is_between(moved, ys[0], ys[-1])] = np.nan
        table[cloud.rows[rows[has_moved]]] = moved / cloud.mm_per_unit + cloud.origin
        used.append(placement)
    return replace(frame, points=table), used


def _fitted(traced: TracedPoints) -> Transform:
    local, declared = _few(traced.local, _ENOUGH_POINTS), _few(traced.declared, _ENOUGH_POINTS)
    solution = np.linalg.lstsq(np.column_stack([local, np.ones(len(local))]), declared)[0]
    return Transform(solution[:3].T, solution[3])


def _matched(patch: np.ndarray, points: np.ndarray, radius: float, cell_mm: float) -> tuple[Transform, np.ndarray]:
    """The shift and tilt that lay a patch on the points, and each of its points' error in mm then."""
    half = math.ceil((_MATCHED_REACH * radius + sum(reach for reach, _ in _SEARCHES)) / cell_mm) + 1
    image = cell_mm * height_image((points / cell_mm + (half, half, 0)).astype(np.float32), 2 * half, 2 * half)

    def gaps_at(shifts: np.ndarray) -> np.ndarray:
        cells = ((patch[:, :2] + shifts[..., None, :]) / cell_mm + half).astype(int)
        return np.asarray(image[cells[..., 1], cells[..., 0]] - patch[:, 2])

    shift = np.zeros(2)
    plan = np.column_stack([patch[:, :2], np.ones(len(patch))])
    plane = np.array([0, 0, np.median(np.nan_to_num(gaps_at(shift)))])
    for reach_mm, step_mm in _SEARCHES:
        steps = np.arange(-reach_mm, reach_mm + step_mm / 2, step_mm)
        shifts = shift + np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        shift = shifts[np.fmin(abs(gaps_at(shifts) - plan @ plane), _OTHER_FACE_MM).sum(axis=1).argmin()]
        gaps = gaps_at(shift)
        is_on_face = abs(gaps - plan @ plane) < _OTHER_FACE_MM
        plane = np.linalg.lstsq(plan[is_on_face], gaps[is_on_face])[0]
    tilt = np.array([[1, 0, -plane[0]], [0, 1, -plane[1]], [plane[0], plane[1], 1]])
    return Transform(tilt, np.append(shift, plane[2])), np.fmin(abs(gaps - plan @ plane), _OTHER_FACE_MM)


def _has_anchors(points: np.ndarray, anchors: np.ndarray) -> bool:
    if not (len(points) and len(anchors)):
        return False
    _, squares = geometry.nearest(points, anchors, 1)
    return bool(np.mean(squares < _SAME_POINT_MM**2) >= _ANCHORED_SHARE)


def _bounds(place: Pose) -> np.ndarray:
    return place.radius * np.outer((-1, 1), (PATCH_REACH, PATCH_REACH, PATCH_HEIGHT))


def _is_near(local: np.ndarray, place: Pose) -> np.ndarray:
    x, y, z = local.T / place.radius
    return np.asarray((x * x + y * y < PATCH_REACH**2) & (abs(z) < PATCH_HEIGHT))


def _is_between(points: np.ndarray, low_y: float, high_y: float) -> np.ndarray:
    return (low_y - _SAME_POINT_MM <= points[:, 1]) & (points[:, 1] <= high_y + _SAME_POINT_MM)


def _few(points: np.ndarray, most: int) -> np.ndarray:
    """The same rows for each array of one length. They are drawn by lot, as even steps line up with a grid."""
    return points[np.random.default_rng(0).choice(len(points), min(most, len(points)), replace=False)]
