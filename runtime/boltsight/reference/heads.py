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

#: In a head's radii: how far from its axis its patch reaches. That holds enough of the seat to level by.
PATCH_REACH = 3.0
#: In its radii: how far along its axis the patch reaches. That leaves room for a long stud.
PATCH_HEIGHT = PATCH_REACH + 2
#: In its radii: how far from its axis its own points lie. A hexagon's corners end at 1.15.
HEAD_REACH = 1.25
#: The width of a detection that has none, which is that of an M12. It only places marks and searches.
USUAL_WIDTH_MM = 18.0

# The standard deviation of an angle for which the detector gives none. Most that it gives are smaller.
_USUAL_ANGLE_SIGMA_DEG = 2.0
# In a head's radii: how far over its top the tip of a usual stud may stand.
_STUD_HEIGHT = 3.0
# The share of a head's height that is its own. The lowest tenth cannot be told from the seat.
_OVER_SEAT_SHARE = 0.9
# In a head's radii: another head this near to its axis is on the same seat, since no neighbour can stand so near.
_SAME_SEAT = 0.7
# In a head's radii: how far a bolt can back out before it leaves its thread.
_BACKED_OUT = 4.0
# How far under the seat a position may lie that a user has typed.
_UNDER_SEAT_MM = 3.0
# In radii: a head this near to a site's axis stands on it. A site's place is known only roughly.
_SAME_SITE = 1.5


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
    #: In a reference: a fair sample of the points on and around it, as offsets from its center.
    patch: Packed = Packed()  # noqa: RUF009
    #: The factor by which the patch's scan stretched it along y.
    stretch: float = 1.0
    #: How often the patch repeats in a full turn, where that differs from its kind.
    repeats: int | None = None
    #: Whether a turn can be measured on the patch at all.
    shows_turn: bool = True
    #: What the sound passes read against the patch on average. It is the patch's own error, such as that day's dirt.
    usual_turn_deg: float = 0.0
    usual_lift_mm: float = 0.0
    #: The standard deviations by which they differ, beyond what their own uncertainty explains.
    turn_scatter_deg: float = 0.0
    lift_scatter_mm: float = 0.0
    #: False where the sound passes have shown its place empty, as on a part that spins.
    stays_in_place: bool = True
    #: False where the sound passes lack what looks like a lock in the patch, such as a glint or a clod.
    may_be_locked: bool = True

    @classmethod
    def of(cls, bolt: Bolt, cloud: Cloud) -> Self:
        axis = np.array(bolt.axis or (0, 0, 1), np.float64)
        axis /= np.linalg.norm(axis)
        corner = None
        if bolt.axis and bolt.angle_deg is not None:
            angle = np.radians(bolt.angle_deg)
            corner = np.array([np.cos(angle), np.sin(angle), 0]) @ basis_about(axis)
        nominal = float(np.mean(SIZES[bolt.size].widths(bolt.kind))) if bolt.size and bolt.kind else USUAL_WIDTH_MM
        return cls(
            center=cloud.from_input(bolt.center),
            axis=axis,
            radius=(bolt.width_mm or nominal) / 2,
            kind=bolt.kind,
            size=bolt.size,
            height=bolt.height_mm,
            corner=corner,
            angle_sigma=bolt.sigma.angle_deg or _USUAL_ANGLE_SIGMA_DEG,
            score=bolt.score,
            posed=bool(bolt.axis and (bolt.width_mm or bolt.size)),
        )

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
        """Without its patch."""
        return replace(self, patch=Packed())

    def transformed(self, transform: Transform) -> Self:
        """Its center goes through the whole transform, and its directions are only rotated. It loses its patch."""
        rotation = transform.rotation
        corner = None if self.corner is None else rotation @ self.corner
        return replace(self.bare, center=transform(self.center), axis=rotation @ self.axis, corner=corner)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which points are on the head or its stud, roughly."""
        x, y, z = self.to_local(points).T
        between = (z > -_OVER_SEAT_SHARE * self.depth) & (z < _STUD_HEIGHT * self.radius)
        return (np.hypot(x, y) < HEAD_REACH * self.radius) & between

    def is_at(self, other: Pose) -> bool:
        """Whether `other` stands on this one's seat, however far it has backed out."""
        x, y, z = self.to_local(other.center)
        between = -self.depth - _UNDER_SEAT_MM < z < _BACKED_OUT * self.radius
        return bool(np.hypot(x, y) < _SAME_SEAT * self.radius and between)

    def has_angle_like(self, other: "MeasuredHead") -> bool:
        """Whether both have an angle, and repeat equally often in a turn."""
        return self.corner is not None and other.corner is not None and self.shape.symmetry == other.shape.symmetry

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
        aside = _SAME_SITE * max(self.radius, place.radius)
        return bool(np.hypot(x, y) < aside and abs(z) < _BACKED_OUT * self.radius)


def points_of(place: MeasuredHead | Site) -> np.ndarray:
    """Its patch, in the reference's frame."""
    return (place.patch.unpacked() + place.center).astype(np.float32)


def turn_deg(before: np.ndarray, after: np.ndarray, axis: np.ndarray, symmetry: np.ndarray | int) -> np.ndarray:
    """From one corner of a head to another's, for (..., 3) unit vectors."""
    angle = np.arctan2(np.vecdot(np.cross(before, after), axis), np.vecdot(before, after))
    return within_a_flat(np.degrees(angle), symmetry)


def within_a_flat(degrees: np.ndarray | float, symmetry: np.ndarray | int) -> np.ndarray:
    """The smallest turn that looks the same: for a hexagon, in [-30, 30)."""
    half = 180 / symmetry
    return np.asarray((degrees + half) % (2 * half) - half)
