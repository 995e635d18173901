"""A bolt as a reference stores it and as inspection sees it, and a place where one could be."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from boltsight.cloud import Cloud
from boltsight.fasteners import KINDS, SIZES, Shape, nearest_size, shape_of
from boltsight.geometry.poses import Pose, basis_about
from boltsight.geometry.transforms import Transform
from boltsight.reference.packed import Packed
from boltsight.result import Bolt

SiteKind = Literal["empty hole", "bare stud", "gap in the scan", "other"]

#: In radii: a patch holds enough seat to level by. As far along the axis, and two more, leaves room for a long stud.
PATCH_REACH = 3.0
#: Stand-ins for a detection that has no such measurement. They only place marks and searches.
USUAL_WIDTH_MM = 18.0
_USUAL_ANGLE_SIGMA_DEG = 2.0


@dataclass(frozen=True)
class _Extents:
    """What counts as being at a bolt's place, in its radii."""

    #: Its own points: out to a hexagon's corners, and up to the tip of a long stud.
    head_reach: float = 1.25
    stud_height: float = 3.0
    #: The share of its depth that is not yet the seat.
    over_seat: float = 0.9
    #: Another head on its seat: nearer than a neighbour can stand, and backed out no farther than a thread allows.
    same_seat: float = 0.7
    backed_out: float = 4.0
    #: A typed position may lie this many mm under the seat.
    under_seat_mm: float = 3.0
    #: A site's own place is known only roughly.
    same_site: float = 1.5


_EXTENTS = _Extents()


@dataclass(frozen=True, eq=False)
class MeasuredHead(Pose):
    """A pose with what was measured there. `radius` is half the width across flats."""

    kind: str | None = None
    size: str | None = None
    height: float | None = None
    #: The unit vector toward one of the corners of its outline or recess.
    corner: np.ndarray | None = None
    angle_sigma: float = _USUAL_ANGLE_SIGMA_DEG
    score: float = 0.0
    #: Whether the axis is measured, and the width at least to a size.
    posed: bool = True
    #: In a reference: a fair sample of the points on and around it, from its center.
    patch: Packed = Packed()  # noqa: RUF009
    #: What those show: by how much the scan drew it out along y, how often it repeats in a turn where that is not
    #: as its kind does, and whether a turn can be measured at all.
    stretch: float = 1.0
    repeats: int | None = None
    shows_turn: bool = True

    @classmethod
    def of(cls, bolt: Bolt, cloud: Cloud) -> Self:
        axis, corner = np.array(bolt.axis or (0, 0, 1), np.float64), None
        axis /= np.linalg.norm(axis)
        if bolt.axis and bolt.angle_deg is not None:
            angle = np.radians(bolt.angle_deg)
            corner = np.array([np.cos(angle), np.sin(angle), 0]) @ basis_about(axis)
        nominal = float(np.mean(SIZES[bolt.size].widths(bolt.kind))) if bolt.size and bolt.kind else USUAL_WIDTH_MM
        radius, sigma = (bolt.width_mm or nominal) / 2, bolt.sigma.angle_deg or _USUAL_ANGLE_SIGMA_DEG
        posed = bool(bolt.axis and (bolt.width_mm or bolt.size))
        center = cloud.from_input(bolt.center)
        return cls(center, axis, radius, bolt.kind, bolt.size, bolt.height_mm, corner, sigma, bolt.score, posed)

    @property
    def width(self) -> float:
        return 2 * self.radius

    @property
    def shape(self) -> Shape:
        """A head that was only placed is taken for a hex head."""
        return shape_of(self.kind or "hex_head")

    @property
    def symmetry(self) -> int:
        return self.repeats or self.shape.symmetry

    @property
    def thread_pitch(self) -> float | None:
        if self.size:
            return SIZES[self.size].thread_pitch
        return nearest_size(self.kind, self.width).thread_pitch if self.kind and self.kind in KINDS else None

    @property
    def depth(self) -> float:
        """The height above the seat, or a usual one."""
        return self.height or self.radius

    @property
    def bare(self) -> Self:
        return replace(self, patch=Packed())

    def transformed(self, transform: Transform) -> Self:
        """It moves rigidly, and without its patch."""
        rotation = transform.rotation
        corner = None if self.corner is None else rotation @ self.corner
        return replace(self.bare, center=transform(self.center), axis=rotation @ self.axis, corner=corner)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which points are on the head or its stud, roughly."""
        x, y, z = self.to_local(points).T
        between = (z > -_EXTENTS.over_seat * self.depth) & (z < _EXTENTS.stud_height * self.radius)
        return (np.hypot(x, y) < _EXTENTS.head_reach * self.radius) & between

    def is_at(self, other: Pose) -> bool:
        """Whether `other` stands on this one's seat, however far it has backed out."""
        x, y, z = self.to_local(other.center)
        between = -self.depth - _EXTENTS.under_seat_mm < z < _EXTENTS.backed_out * self.radius
        return bool(np.hypot(x, y) < _EXTENTS.same_seat * self.radius and between)

    def turn_to(self, other: "MeasuredHead") -> float | None:
        """In degrees, right-handed about the axis: the smallest turn that looks the same."""
        if self.corner is None or other.corner is None or self.shape.symmetry != other.shape.symmetry:
            return None
        return float(turn_deg(self.corner, other.corner, self.axis, self.shape.symmetry))


@dataclass(frozen=True, eq=False)
class Site(Pose):
    """`center` is on the seat, and `radius` is that of a bolt that would fit. `other` may be a bolt that was missed."""

    kind: SiteKind = "other"
    patch: Packed = Packed()  # noqa: RUF009

    def is_under(self, place: Pose) -> bool:
        x, y, z = self.to_local(place.center)
        aside = _EXTENTS.same_site * max(self.radius, place.radius)
        return bool(np.hypot(x, y) < aside and abs(z) < _EXTENTS.backed_out * self.radius)


def points_of(place: MeasuredHead | Site) -> np.ndarray:
    """Its patch, in the reference's frame."""
    return (place.patch.unpacked() + place.center).astype(np.float32)


def turn_deg(before: np.ndarray, after: np.ndarray, axis: np.ndarray, symmetry: np.ndarray | int) -> np.ndarray:
    """From one corner of a head to another's, for (..., 3) unit vectors."""
    angle = np.arctan2(np.vecdot(np.cross(before, after), axis), np.vecdot(before, after))
    return within_a_flat(np.degrees(angle), symmetry)


def one_angle_within(sigma: np.ndarray | float) -> np.ndarray:
    """In degrees: how far two angles of a head that has not turned may differ."""
    return np.maximum(4.0, 3 * sigma)


def chance_of_one_angle(sigma: float, symmetry: int) -> float:
    """That two heads which have nothing to do with each other agree so well."""
    return float(one_angle_within(sigma)) * symmetry / 180


def within_a_flat(degrees: np.ndarray | float, symmetry: np.ndarray | int) -> np.ndarray:
    """The smallest turn that looks the same: for a hexagon, in [-30, 30)."""
    half = 180 / symmetry
    return np.asarray((degrees + half) % (2 * half) - half)
