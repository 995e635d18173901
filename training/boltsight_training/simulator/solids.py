"""Convex solids, from which every simulated part is put together. Lengths are in mm."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np


def pose(x: float = 0, y: float = 0, z: float = 0, *, yaw: float = 0, pitch: float = 0, roll: float = 0) -> np.ndarray:
    """A 4 x 4 transform: turn about x by `roll`, about y by `pitch`, about z by `yaw` (degrees), then shift."""
    transform = np.eye(4)
    for angle, (a, b) in ((roll, (1, 2)), (pitch, (2, 0)), (yaw, (0, 1))):
        if angle:
            turn, cos, sin = np.eye(4), np.cos(np.radians(angle)), np.sin(np.radians(angle))
            turn[a, a], turn[a, b], turn[b, a], turn[b, b] = cos, -sin, sin, cos
            transform = turn @ transform
    transform[:3, 3] = x, y, z
    return transform


def random_pose(rng: np.random.Generator, reach: float = 1000) -> np.ndarray:
    """Any orientation, equally likely, and a shift of up to `reach` along each axis."""
    yaw, roll = rng.uniform(0, 360, 2)
    return pose(*rng.uniform(-reach, reach, 3), yaw=yaw, pitch=np.degrees(np.arcsin(rng.uniform(-1, 1))), roll=roll)


@dataclass(frozen=True, eq=False)
class Solid:
    """In its own frame: bottom <= z <= top, inside each of `planes`, and x² + y² <= a + bz + cz² for each profile.

    A cavity is taken out of the solids of the same `body`.
    """

    bottom: float
    top: float
    #: No point is farther than this from the z axis.
    reach: float
    #: Rows of (nx, ny, nz, d), for n · p <= d.
    planes: tuple[tuple[float, float, float, float], ...] = ()
    #: Rows of (a, b, c).
    profiles: tuple[tuple[float, float, float], ...] = ()
    T_part_solid: np.ndarray = field(default_factory=lambda: np.eye(4))
    cavity: bool = False
    body: int = 0
    #: 0 for the background, else the 1-based place of its fastener.
    instance: int = 0
    #: The height of the folds that are laid over it, as on cloth or crumpled goods.
    crumple: float = 0.0

    def at(self, transform: np.ndarray) -> "Solid":
        return replace(self, T_part_solid=transform @ self.T_part_solid)

    def hollow(self) -> "Solid":
        return replace(self, cavity=True)

    def chamfered(self, flat_radius: float, slope_deg: float = 30) -> "Solid":
        """Turn a cone onto the top, which falls away outside `flat_radius`."""
        spread = 1 / np.tan(np.radians(slope_deg))
        return replace(self, profiles=(*self.profiles, _cone(flat_radius + spread * self.top, -spread)))


def placed(solids: Iterable[Solid], transform: np.ndarray) -> list[Solid]:
    return [solid.at(transform) for solid in solids]


def box(length: float, width: float, bottom: float, top: float) -> Solid:
    x, y = length / 2, width / 2
    return Solid(bottom, top, float(np.hypot(x, y)), ((1, 0, 0, x), (-1, 0, 0, x), (0, 1, 0, y), (0, -1, 0, y)))


def prism(sides: int, across_flats: float, bottom: float, top: float) -> Solid:
    """A regular polygon with a corner on the x axis."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    planes = tuple((np.cos(angle), np.sin(angle), 0.0, across_flats / 2) for angle in angles)
    return Solid(bottom, top, across_flats / 2 / np.cos(np.pi / sides), planes)


def cylinder(diameter: float, bottom: float, top: float) -> Solid:
    return Solid(bottom, top, diameter / 2, profiles=((diameter**2 / 4, 0, 0),))


def frustum(bottom_diameter: float, top_diameter: float, bottom: float, top: float) -> Solid:
    spread = (top_diameter - bottom_diameter) / 2 / (top - bottom)
    profile = _cone(bottom_diameter / 2 - spread * bottom, spread)
    return Solid(bottom, top, max(bottom_diameter, top_diameter) / 2, profiles=(profile,))


def ellipsoid(diameter: float, half_height: float) -> Solid:
    square = diameter**2 / 4
    return Solid(-half_height, half_height, diameter / 2, profiles=((square, 0, -square / half_height**2),))


def dome(diameter: float, flat_diameter: float, bottom: float, top: float, bulge: float) -> Solid:
    """A rounded cap, cut off flat. Its flank goes from a parabola at a `bulge` of 0 to an upright ellipse at 1."""
    rise, square = top - bottom, diameter**2 / 4
    fall = square - flat_diameter**2 / 4
    linear, curved = -(1 - bulge) * fall / rise, -bulge * fall / rise**2
    return Solid(0, rise, diameter / 2, profiles=((square, linear, curved),)).at(pose(z=bottom))


def rod(start: np.ndarray, end: np.ndarray, diameter: float) -> Solid:
    step = np.subtract(end, start)
    yaw, pitch = np.degrees([np.arctan2(step[1], step[0]), np.arctan2(np.hypot(*step[:2]), step[2])])
    return cylinder(diameter, 0, float(np.linalg.norm(step))).at(pose(*start, yaw=yaw, pitch=pitch))


def _cone(radius_at_zero: float, spread: float) -> tuple[float, float, float]:
    return radius_at_zero**2, 2 * radius_at_zero * spread, spread**2
