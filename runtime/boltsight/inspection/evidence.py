"""What the points say at one bolt's place. All points here are in the frame of the reference's head."""

from dataclasses import dataclass

import numpy as np

from boltsight.inspection.heads import Head

_SECTORS = 12
# No two scans agree better than this, whatever their scatter suggests.
_LEAST_SIGMA_MM = 0.015


@dataclass(frozen=True)
class Reading:
    value: float
    sigma: float


@dataclass(frozen=True)
class Lift:
    """How far the top face rose against the part, and for a nut also against the tip of its stud."""

    over_seat: Reading | None = None
    over_stud: Reading | None = None


def seat_is_empty(head: Head, after: np.ndarray, pitch: float) -> bool:
    """Whether the scan looked through where the head was. The ring tested lies outside any hole, stud or recess."""
    radius, z = np.hypot(after[:, 0], after[:, 1]) / head.width, after[:, 2]
    around = (radius > 0.65) & (radius < 1.0) & (z < head.radius)
    if head.height is None and not around.any():
        return False
    seat = -head.height if head.height else float(np.median(z[around]))
    # Below the lowest head there is, even one on a thick washer.
    middle = seat + 0.6 * head.depth if head.height else seat + 0.25 * head.width
    low = (radius > 0.34) & (radius < 0.46) & (z < middle) & (z > seat - head.radius)
    high = (radius > 0.38) & (radius < 0.46) & (z >= middle) & (z < seat + head.depth + head.width)
    expected = min(400.0, np.pi * (0.46**2 - 0.34**2) * (head.width / pitch) ** 2)
    sectors = np.bincount(_sector(after[low]), minlength=_SECTORS) >= max(1, 0.25 * expected / _SECTORS)
    return bool(sectors.sum() >= 4 and low.sum() >= 6 and high.sum() < 0.25 * low.sum())


def measure_lift(head: Head, before: np.ndarray, after: np.ndarray, top: np.ndarray, pitch: float) -> Lift:
    """Compares heights cell by cell, so that lettering, a washer or a curved seat cancel out.

    `top` is where the top face's middle is now thought to be.
    """
    cell = max(1.6 * pitch, head.width / 12)
    inner = {"nut": 0.34, "socket_cap": 0.33}.get(head.kind or "", 0.0)
    faces = [_zone(points, head.width, (inner, 0.47), (-0.12, 0.12)) for points in (before, after - top)]
    face = _changes(faces[0], faces[1], max(pitch, cell / 2))
    seat = _changes(_seat(head, before), _seat(head, after), 1.25 * cell)
    ground = _fit_plane(seat, head.width)
    if len(face) < 6 or len(np.unique(_sector(face))) < 4:
        return Lift()
    tilt, wander = (ground.tilt, ground.wander) if ground else (np.zeros(2), 0.0)
    rise = _level(face[:, 2] + top[2] - face[:, :2] @ tilt)
    over_seat = over_stud = None
    if ground:
        sigma = np.sqrt(max(rise.sigma, wander) ** 2 + ground.level.sigma**2 + _LEAST_SIGMA_MM**2)
        over_seat = Reading(rise.value - ground.level.value, float(sigma))
    if head.kind == "nut" and (tip := _stud_rise(head, before, after - (top[0], top[1], 0), max(pitch, cell / 2))):
        sigma = np.sqrt(max(rise.sigma, wander) ** 2 + max(tip.sigma, 1.5 * wander) ** 2 + 4 * _LEAST_SIGMA_MM**2)
        over_stud = Reading(rise.value - tip.value, float(sigma))
    return Lift(over_seat, over_stud)


@dataclass(frozen=True, eq=False)
class _Ground:
    """How the surroundings differ between the scans: at the axis, in slope, and from one head's width to the next."""

    level: Reading
    tilt: np.ndarray
    wander: float


def _zone(points: np.ndarray, width: float, radii: tuple[float, float], heights: tuple[float, float]) -> np.ndarray:
    """The points in a ring, whose limits are in widths."""
    radius, z = np.hypot(points[:, 0], points[:, 1]) / width, points[:, 2] / width
    return points[(radius >= radii[0]) & (radius < radii[1]) & (z > heights[0]) & (z < heights[1])]


def _seat(head: Head, points: np.ndarray) -> np.ndarray:
    seat = -head.depth / head.width
    return _zone(points, head.width, (0.68, 1.5), (seat - 0.8, seat + 0.6 * head.depth / head.width))


def _stud_rise(head: Head, before: np.ndarray, after: np.ndarray, cell: float) -> Reading | None:
    cores = [_zone(points, head.width, (0, 0.22), (-0.3, 2.4)) for points in (before, after)]
    changes = _changes(cores[0], cores[1], cell)
    return _level(changes[:, 2]) if len(changes) >= 6 else None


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
    level = spread <= 2.5 * usual + 0.03
    return keys[level], means[level]


def _weights(errors: np.ndarray) -> tuple[np.ndarray, float]:
    """Tukey's weights, and the robust standard deviation that they rest on."""
    scale = max(1.4826 * float(np.median(np.abs(errors))), 0.005)
    return np.maximum(1 - (errors / (4 * scale)) ** 2, 0) ** 2, scale


def _level(values: np.ndarray) -> Reading:
    level = float(np.median(values))
    for _ in range(3):
        weights, scale = _weights(values - level)
        level = float(np.average(values, weights=weights))
    return Reading(level, 1.3 * scale / float(np.sqrt(weights.sum())))


def _fit_plane(changes: np.ndarray, width: float) -> _Ground | None:
    if len(changes) < 15:
        return None
    design, values = np.column_stack([np.ones(len(changes)), changes[:, :2] / width]), changes[:, 2]
    errors = values - np.median(values)
    for _ in range(6):
        weights, scale = _weights(errors)
        covariance = np.linalg.inv(design.T * weights @ design + 1e-6 * np.eye(3))
        plane = covariance @ design.T @ (weights * values)
        errors = values - design @ plane
    # Ripples and speckle are shared by neighbouring cells. The means of head-sized blocks show what is left of them.
    blocks = np.unique(np.floor(changes[:, :2] / (0.6 * width)) @ (1000, 1), return_inverse=True)[1]
    sizes, sums = np.bincount(blocks, weights), np.bincount(blocks, weights * errors)
    shared = max(scale**2, float(np.sum(sums**2 / np.maximum(sizes, 1e-9)) / max(int(np.count_nonzero(sizes)) - 3, 1)))
    level = Reading(float(plane[0]), float(np.sqrt(shared * covariance[0, 0])))
    return _Ground(level, plane[1:] / width, float(np.sqrt((shared - scale**2) / sizes.max())))


def _sector(points: np.ndarray) -> np.ndarray:
    return (np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) % 1 * _SECTORS).astype(int) % _SECTORS
