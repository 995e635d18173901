"""Simulated fasteners and look-alikes, set into a real scan. The scan is in mm, with its camera at the origin."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from boltsight import geometry
from boltsight.geometry.planes import least_squares_plane
from boltsight.geometry.poses import basis_about
from boltsight_training.simulator.bodies import Body
from boltsight_training.simulator.camera import Camera
from boltsight_training.simulator.fasteners import Fastener
from boltsight_training.simulator.hard import any_lookalike, camera_scanner
from boltsight_training.simulator.parts import Part, furnished
from boltsight_training.simulator.raycast import cast, pack
from boltsight_training.simulator.scanner import Scanner
from boltsight_training.simulator.scans import Scan, scan
from boltsight_training.simulator.solids import cylinder, pose

_FEWEST_POINTS = 30
# The cosine of the steepest view of a seat, 62°.
_LEAST_FACING = 0.47
# In spacings: a simulated point this far behind a real one on its ray is hidden.
_HIDDEN_SPACINGS = 1.0
# A thing of which the real surface hides more than this share is not planted.
_MOST_HIDDEN = 0.15
# In footprints: the narrowest pad that has room for a counterbore.
_THICK_PAD = 1.7


@dataclass(frozen=True, eq=False)
class Planted:
    """One thing on its pad, as the camera saw it, in the real scan's frame."""

    part: Part
    scanner: Scanner
    scan: Scan
    #: For each real point, whether the thing leaves it in sight.
    spared: np.ndarray


def plant(rng: Generator, points: np.ndarray, place: np.ndarray, usual: Fastener, camera: Camera) -> Planted | None:
    """`usual`, or a look-alike, on a round pad at `place`. None where the surface there is too steep or hides it."""
    diameter = usual.footprint * rng.uniform(0.9, 2)
    T_scan_part = _seat(rng, points, place, diameter / 2)
    if T_scan_part is None:
        return None
    T_part_scan = np.linalg.inv(T_scan_part)
    viewpoint = T_part_scan[:3, 3]
    body = Body([cylinder(diameter, -0.4 * diameter, 0)], [pose()])
    family = "block" if diameter > _THICK_PAD * usual.footprint else "pad"
    part = furnished(rng, family, body, [usual], False, any_lookalike, piped=False)
    side = 1.3 * diameter + 2 * max(usual.height, usual.stud)
    scanner = replace(
        camera_scanner(rng, camera),
        tilt_deg=np.degrees(np.arctan2(np.hypot(*viewpoint[:2]), viewpoint[2])),
        toward_deg=np.degrees(np.arctan2(viewpoint[1], viewpoint[0])),
        distance=float(np.linalg.norm(viewpoint)),
        field=(side, side),
    )
    seen = scan(part, scanner, rng, camera).moved(T_scan_part)
    if len(seen.points) < _FEWEST_POINTS:
        return None
    spared = _in_sight(part, points @ T_part_scan[:3, :3].T + viewpoint, viewpoint, diameter / 2)
    hidden = _behind(seen.points, points[spared], camera.spacing)
    if np.count_nonzero(hidden & (seen.instance > 0)) > _MOST_HIDDEN * np.count_nonzero(seen.instance):
        return None
    return Planted(part, scanner, replace(seen, points=seen.points[~hidden], instance=seen.instance[~hidden]), spared)


def _seat(rng: Generator, points: np.ndarray, place: np.ndarray, radius: float) -> np.ndarray | None:
    """A frame on the plane that fits the points about `place`, among the higher of them, and facing the camera."""
    near = points[np.linalg.norm(points - place, axis=1) < radius] - place
    if len(near) < _FEWEST_POINTS:
        return None
    normal = least_squares_plane(near).normal
    facing = -normal @ place / np.linalg.norm(place)
    if abs(facing) < _LEAST_FACING:
        return None
    normal = normal * np.sign(facing)
    T_scan_seat = np.eye(4)
    T_scan_seat[:3, :3] = basis_about(normal).T
    T_scan_seat[:3, 3] = place + normal * np.quantile(near @ normal, rng.uniform(0.5, 1))
    return T_scan_seat


def _in_sight(part: Part, local: np.ndarray, viewpoint: np.ndarray, radius: float) -> np.ndarray:
    """Whether each point, in the part's frame, is neither behind the part nor cut away to make room for it."""
    rays = viewpoint - local
    _, hits = cast(pack(part.solids()), local, rays / np.linalg.norm(rays, axis=1, keepdims=True))
    is_cut = (np.hypot(local[:, 0], local[:, 1]) < radius) & (abs(local[:, 2]) < 2 * radius)
    return (hits < 0) & ~is_cut


def _behind(points: np.ndarray, surface: np.ndarray, spacing: float) -> np.ndarray:
    """Whether, seen from the origin, each point has one of `surface` in front of it."""
    if not len(surface):
        return np.zeros(len(points), bool)
    ranges = np.linalg.norm(points, axis=1)
    surface_ranges = np.linalg.norm(surface, axis=1)
    # On a sphere at the points' own range, the gaps between rays are in mm.
    sphere = np.median(ranges)
    nearest, squares = geometry.nearest(
        sphere * surface / surface_ranges[:, None], sphere * points / ranges[:, None], 1
    )
    return (squares[:, 0] < spacing**2) & (ranges > surface_ranges[nearest[:, 0]] + _HIDDEN_SPACINGS * spacing)
