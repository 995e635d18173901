"""What the points say at one bolt's place. All points here are in the frame of the reference's head."""

import math
from dataclasses import dataclass

import numpy as np

from boltsight.reference.heads import MeasuredHead

#: From and to, in widths of the head.
Span = tuple[float, float]

_SECTORS = 12
# The standard deviation of a normal distribution, in median absolute deviations.
_MAD = 1.4826


@dataclass(frozen=True)
class _Zones:
    """Where a head is measured. Lengths are in its widths."""

    #: The top face: inside the chamfer, and outside a nut's stud or a cap's recess.
    face_reach: float = 0.47
    outside_stud: float = 0.34
    outside_recess: float = 0.33
    #: A dome's only level part is next to its recess, which is smaller.
    outside_dome_recess: float = 0.2
    face_heights: Span = (-0.12, 0.12)
    #: The seat: outside the corners, down past a boss, and up to this share of the head's depth.
    seat: Span = (0.68, 1.5)
    below_seat: float = 0.8
    lower_share: float = 0.6
    #: About a head of unknown height, which may be flush or sunk, the part is taken up to here.
    over_sunk: float = 0.6
    stud: Span = (0, 0.22)
    stud_heights: Span = (-0.3, 2.4)
    #: Where the head was: outside any hole, stud or recess. A thick stud may reach a little into it.
    emptied: Span = (0.34, 0.46)
    clear_of_stud: float = 0.38
    #: The heights at which that ring is the head's own, and how far below them an empty countersink lies.
    own_heights: Span = (-0.7, 0.12)
    under_rim: float = 0.05
    #: For a head of unknown height: where its seat is looked for, and the lowest that it can be.
    around: Span = (0.65, 1.0)
    lowest_head: float = 0.25


@dataclass(frozen=True)
class _Support:
    """How much has to be seen, and how it is averaged."""

    least_sectors: int = 4
    least_cells: int = 6
    least_seat_cells: int = 15
    #: An empty seat: a sector counts with this share of its points, of so many at most in the whole ring.
    sector_share: float = 0.25
    most_points: float = 400.0
    #: And fewer than this share as many points stand above it.
    standing_share: float = 0.25
    #: A cell holds a few points, and is small beside the head. The seat's are larger.
    cell_spacings: float = 1.6
    cells_across: int = 12
    seat_cell: float = 1.25
    #: A cell is level while its points scatter by less than this many times the usual, and this much more.
    level_factor: float = 2.5
    level_mm: float = 0.03
    #: Ripples are shared within blocks of this many widths.
    block: float = 0.6


@dataclass(frozen=True)
class _Errors:
    #: No two scans agree better than this, whatever their scatter suggests.
    least_sigma_mm: float = 0.015
    least_scale_mm: float = 0.005
    #: Tukey's weights end at this many standard deviations, and the mean that they give scatters more by this factor.
    outlier_sigmas: float = 4.0
    robust_factor: float = 1.3
    #: A stud's tip is small and rounded, so that ripples move it more.
    stud_factor: float = 1.5


_ZONES, _SUPPORT, _ERRORS = _Zones(), _Support(), _Errors()


@dataclass(frozen=True)
class Reading:
    value: float
    sigma: float


@dataclass(frozen=True)
class Lift:
    """How far the top face rose against the part, and for a nut also against the tip of its stud."""

    over_seat: Reading | None = None
    over_stud: Reading | None = None


def seat_is_empty(head: MeasuredHead, before: np.ndarray, after: np.ndarray, spacing: float) -> bool:
    """Whether the scan looked through where the head was. `before` is empty if the reference never saw the head."""
    radius, z = np.hypot(after[:, 0], after[:, 1]) / head.width, after[:, 2]
    around = (radius > _ZONES.around[0]) & (radius < _ZONES.around[1]) & (z < head.radius)
    if head.height is None and not around.any():
        return False
    seat = -head.height if head.height else float(np.median(z[around]))
    # Below the lowest head there is, even one on a thick washer.
    middle = seat + (_ZONES.lower_share * head.depth if head.height else _ZONES.lowest_head * head.width)
    inner, outer = _ZONES.emptied
    deepest = seat - head.radius
    if len(was := _zone(before, head.width, _ZONES.emptied, _ZONES.own_heights)) >= _SUPPORT.least_cells:
        # A dome's rim, and a head that is flush or sunk, lie lower than that while they are there.
        rim = float(np.quantile(was[:, 2], 0.25))
        middle, deepest = min(middle, rim - _ZONES.under_rim * head.width), min(deepest, rim - head.width)
    low = (radius > inner) & (radius < outer) & (z < middle) & (z > deepest)
    high = (radius > _ZONES.clear_of_stud) & (radius < outer) & (z >= middle) & (z < seat + head.depth + head.width)
    expected = min(_SUPPORT.most_points, np.pi * (outer**2 - inner**2) * (head.width / spacing) ** 2)
    sectors = np.bincount(_sector(after[low])) >= max(1, _SUPPORT.sector_share * expected / _SECTORS)
    is_seen = sectors.sum() >= _SUPPORT.least_sectors and low.sum() >= _SUPPORT.least_cells
    return bool(is_seen and high.sum() < _SUPPORT.standing_share * low.sum())


def measure_lift(head: MeasuredHead, before: np.ndarray, after: np.ndarray, top: np.ndarray, spacing: float) -> Lift:
    """Compares heights cell by cell, so that lettering, a washer or a curved seat cancel out.

    `top` is where the top face's middle is now thought to be.
    """
    cell = max(_SUPPORT.cell_spacings * spacing, head.width / _SUPPORT.cells_across)
    fine, least = max(spacing, cell / 2), _ERRORS.least_sigma_mm
    recess = _ZONES.outside_recess if head.shape.flat else _ZONES.outside_dome_recess
    inner = {"solid": 0.0, "stud": _ZONES.outside_stud, "recess": recess}[head.shape.middle]
    faces = [_zone(each, head.width, (inner, _ZONES.face_reach), _ZONES.face_heights) for each in (before, after - top)]
    face = _changes(faces[0], faces[1], fine)
    if len(face) < _SUPPORT.least_cells or len(np.unique(_sector(face))) < _SUPPORT.least_sectors:
        return Lift()
    ground = _fit_plane(_changes(_seat(head, before), _seat(head, after), _SUPPORT.seat_cell * cell), head.width)
    tilt, wander = (ground.tilt, ground.wander) if ground else (np.zeros(2), 0.0)
    rise = _level(face[:, 2] + top[2] - face[:, :2] @ tilt)
    rise_sigma, over_seat, over_stud = max(rise.sigma, wander), None, None
    if ground:
        over_seat = Reading(rise.value - ground.level.value, math.hypot(rise_sigma, ground.level.sigma, least))
    if head.shape.middle == "stud" and (tip := _stud_rise(head, before, after - (top[0], top[1], 0), fine)):
        tip_sigma = max(tip.sigma, _ERRORS.stud_factor * wander)
        over_stud = Reading(rise.value - tip.value, math.hypot(rise_sigma, tip_sigma, 2 * least))
    return Lift(over_seat, over_stud)


@dataclass(frozen=True, eq=False)
class _Ground:
    """How the surroundings differ between the scans: at the axis, in slope, and from one head's width to the next."""

    level: Reading
    tilt: np.ndarray
    wander: float


def _zone(points: np.ndarray, width: float, radii: Span, heights: Span) -> np.ndarray:
    """The points in a ring, whose limits are in widths."""
    radius, z = np.hypot(points[:, 0], points[:, 1]) / width, points[:, 2] / width
    return points[(radius >= radii[0]) & (radius < radii[1]) & (z > heights[0]) & (z < heights[1])]


def _seat(head: MeasuredHead, points: np.ndarray) -> np.ndarray:
    seat = -head.depth / head.width
    highest = seat * (1 - _ZONES.lower_share) if head.height else _ZONES.over_sunk
    return _zone(points, head.width, _ZONES.seat, (seat - _ZONES.below_seat, highest))


def _stud_rise(head: MeasuredHead, before: np.ndarray, after: np.ndarray, cell: float) -> Reading | None:
    cores = [_zone(points, head.width, _ZONES.stud, _ZONES.stud_heights) for points in (before, after)]
    changes = _changes(cores[0], cores[1], cell)
    return _level(changes[:, 2]) if len(changes) >= _SUPPORT.least_cells else None


def _changes(before: np.ndarray, after: np.ndarray, cell: float) -> np.ndarray:
    """Rows of x, y and the change in height, for the cells that both scans show as level."""
    if not len(before) or not len(after):
        return np.empty((0, 3))
    (first, earlier), (second, later) = _level_cells(before, cell), _level_cells(after, cell)
    _, a, b = np.intersect1d(first, second, assume_unique=True, return_indices=True)
    return np.column_stack([later[b, :2], later[b, 2] - earlier[a, 2]])


def _level_cells(points: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """The keys and mean points of the cells that hold no wall, step or stray."""
    grid = np.floor(points[:, :2] / cell).astype(np.int64)
    keys, of_point, counts = np.unique(grid @ (1 << 24, 1), return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(of_point, column) for column in points.T]) / counts[:, None]
    spread = np.sqrt(np.bincount(of_point, (points[:, 2] - means[of_point, 2]) ** 2) / np.maximum(counts - 1, 1))
    usual = np.median(spread[counts > 1]) if (counts > 1).any() else 0.0
    level = spread <= _SUPPORT.level_factor * usual + _SUPPORT.level_mm
    return keys[level], means[level]


def _weights(errors: np.ndarray) -> tuple[np.ndarray, float]:
    """Tukey's weights, and the robust standard deviation that they rest on."""
    scale = max(_MAD * float(np.median(np.abs(errors))), _ERRORS.least_scale_mm)
    return np.maximum(1 - (errors / (_ERRORS.outlier_sigmas * scale)) ** 2, 0) ** 2, scale


def _level(values: np.ndarray) -> Reading:
    level = float(np.median(values))
    for _ in range(3):
        weights, scale = _weights(values - level)
        level = float(np.average(values, weights=weights))
    return Reading(level, _ERRORS.robust_factor * scale / float(np.sqrt(weights.sum())))


def _fit_plane(changes: np.ndarray, width: float) -> _Ground | None:
    if len(changes) < _SUPPORT.least_seat_cells:
        return None
    design, values = np.column_stack([np.ones(len(changes)), changes[:, :2] / width]), changes[:, 2]
    errors = values - np.median(values)
    for _ in range(6):
        weights, scale = _weights(errors)
        covariance = np.linalg.inv(design.T * weights @ design + 1e-6 * np.eye(3))
        plane = covariance @ design.T @ (weights * values)
        errors = values - design @ plane
    # Ripples and speckle are shared by neighbouring cells. The means of head-sized blocks show what is left of them.
    blocks = np.unique(np.floor(changes[:, :2] / (_SUPPORT.block * width)) @ (1000, 1), return_inverse=True)[1]
    sizes, sums = np.bincount(blocks, weights), np.bincount(blocks, weights * errors)
    shared = max(scale**2, float(np.sum(sums**2 / np.maximum(sizes, 1e-9)) / max(int(np.count_nonzero(sizes)) - 3, 1)))
    level = Reading(float(plane[0]), float(np.sqrt(shared * covariance[0, 0])))
    return _Ground(level, plane[1:] / width, float(np.sqrt((shared - scale**2) / sizes.max())))


def _sector(points: np.ndarray) -> np.ndarray:
    return (np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) % 1 * _SECTORS).astype(int) % _SECTORS
