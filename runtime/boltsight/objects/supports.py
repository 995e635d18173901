"""Which way is up, and which planes carry things. Lengths are shares of the scene's own radius."""

from dataclasses import dataclass

import numpy as np

from boltsight import geometry
from boltsight.geometry import Plane
from boltsight.geometry.planes import least_squares_plane
from boltsight.jit import kernel

#: How far a point on a plane may lie from it.
TOLERANCE = 0.01

_JUDGES, _TRIALS, _MOST_PLANES = 4096, 192, 6
_LEAST_SHARE = 0.05
_SAME_SLOPE, _NEARLY_LEVEL, _PARALLEL = np.cos(np.radians([35, 25, 8]))
# A raised surface that is smaller or lower is a carton's lid, and no table.
_LEAST_TABLE_WIDTH_MM, _LEAST_TABLE_HEIGHT_MM = 400, 250


@dataclass(frozen=True, eq=False)
class Surface:
    """A plane whose normal points to the side that things stand on, and a sample of its points."""

    plane: Plane
    points: np.ndarray


def find_supports(
    sample: np.ndarray, radius: float, up: np.ndarray | None, viewpoint: np.ndarray | None
) -> list[Surface]:
    """The lowest support, then the tables above it. None where the things come without their ground."""
    judges = sample[:_JUDGES]
    surfaces, rest = _flat_surfaces(judges, TOLERANCE * radius, up)
    surfaces = [_facing(surface, judges, radius, up, viewpoint) for surface in surfaces]
    merits = [_merit(surface, judges, rest, radius) for surface in surfaces]
    if max(merits, default=0) < 0.5 * _LEAST_SHARE * len(judges):
        return []
    main, storey = surfaces[int(np.argmax(merits))], max(_LEAST_TABLE_HEIGHT_MM, 0.2 * radius)
    levels = [_turned_by(s, side) for s in surfaces if abs(side := s.plane.normal @ main.plane.normal) > _PARALLEL]
    heights = [float(np.median(main.plane.distances(s.points))) for s in levels]
    floor, bottom = (levels[int(np.argmin(heights))], min(heights)) if min(heights) < -storey else (main, 0.0)
    raised = [s for s, height in zip(levels, heights, strict=True) if height > bottom + storey]
    return [floor, *(table for s in raised for table in _tables(s.plane, sample, radius))]


def _flat_surfaces(points: np.ndarray, tolerance: float, up: np.ndarray | None) -> tuple[list[Surface], np.ndarray]:
    """The large planes, and the points on none. One point with its normal is a trial, so a small floor is found."""
    normals, _ = geometry.normals(points, 16)
    trials = (np.arange(len(points)) if up is None else np.flatnonzero(abs(normals @ up) > _NEARLY_LEVEL))[:_TRIALS]
    votes = np.empty((len(trials), len(points)), bool)
    _vote(points.T.copy(), normals.T.copy(), trials, np.float32(2 * tolerance), votes)
    free, may_vote, surfaces = np.ones(len(points), bool), np.ones(len(points), bool), []
    for _ in range(min(_MOST_PLANES, len(trials))):
        may_vote &= free
        members = voters = votes[np.bitwise_count(np.packbits(votes & may_vote, axis=1)).sum(1).argmax()] & may_vote
        if members.sum() < max(8, 0.5 * _LEAST_SHARE * len(points)):
            break
        for band in (2, 2, 1.5, 1):
            plane = least_squares_plane(points[members])
            distances = abs(plane.distances(points))
            near = free & (distances < band * tolerance) & (abs(normals @ plane.normal) > _SAME_SLOPE)
            members = near if near.sum() >= 3 else members
        # A mere slice through curved things holds a third of what a slice three times as thick does.
        sharp = np.count_nonzero(distances < tolerance) > 0.5 * np.count_nonzero(distances < 3 * tolerance)
        level = up is None or abs(plane.normal @ up) > _NEARLY_LEVEL
        if sharp and level and members.sum() >= _LEAST_SHARE * len(points):
            surfaces.append(Surface(plane, points[members]))
            free &= distances > 3 * tolerance
        may_vote &= ~voters
    return surfaces, points[free]


@kernel
def _vote(points: np.ndarray, normals: np.ndarray, trials: np.ndarray, band: np.float32, votes: np.ndarray) -> None:
    """Which of (3, N) points lie in each trial point's tangent plane, and slope as it does."""
    for trial in range(len(trials)):
        j = trials[trial]
        x, y, z = normals[0, j], normals[1, j], normals[2, j]
        offset = x * points[0, j] + y * points[1, j] + z * points[2, j]
        for i in range(points.shape[1]):
            near = abs(x * points[0, i] + y * points[1, i] + z * points[2, i] - offset) < band
            votes[trial, i] = near & (abs(x * normals[0, i] + y * normals[1, i] + z * normals[2, i]) > _SAME_SLOPE)


def _width(points: np.ndarray) -> float:
    """The shorter side of the rectangle that has these flat points' spread."""
    return float(np.sqrt(12 * max(np.linalg.eigvalsh(np.cov(points.T))[1], 0)))


def _heights_within(surface: Surface, points: np.ndarray, radius: float) -> np.ndarray:
    """The heights of the points that are off the plane but within its outline. A part's rim that falls away is not."""
    center, (spreads, axes) = surface.points.mean(0), np.linalg.eigh(np.cov(surface.points.T))
    within = (np.square((points - center) @ axes[:, 1:]) / spreads[1:].clip(min=1e-12)).sum(1) < 2.7
    heights = surface.plane.distances(points[within])
    return heights[abs(heights) > 3 * TOLERANCE * radius]


def _facing(
    surface: Surface, points: np.ndarray, radius: float, up: np.ndarray | None, viewpoint: np.ndarray | None
) -> Surface:
    plane = surface.plane
    if up is not None:
        return _turned_by(surface, plane.normal @ up)
    if viewpoint is not None:
        return _turned_by(surface, plane.normal @ viewpoint - plane.offset)
    heights = plane.distances(points)
    anywhere = np.sign(heights[abs(heights) > 3 * TOLERANCE * radius]).sum()
    return _turned_by(
        surface, np.sign(_heights_within(surface, points, radius)).sum() + 0.02 * anywhere or plane.normal[2]
    )


def _turned_by(surface: Surface, side: float) -> Surface:
    return surface if side >= 0 else Surface(Plane(-surface.plane.normal, -surface.plane.offset), surface.points)


def _merit(surface: Surface, points: np.ndarray, rest: np.ndarray, radius: float) -> float:
    """A floor is wide, with things close above it. A wall may be larger, but things stand far from it."""
    if _width(surface.points) < 0.7 * radius:
        return 0
    heights, within = surface.plane.distances(rest), _heights_within(surface, points, radius)
    if not len(heights):
        return 5 * len(surface.points)
    above = max(np.mean(heights > 0), np.mean(within > 0) if len(within) else len(surface.points) / len(points))
    foot, middle = np.quantile(abs(heights), [0.1, 0.5]) / radius
    return float(len(surface.points) * above**2 / (0.1 + 2 * foot + middle))


def _tables(plane: Plane, sample: np.ndarray, radius: float) -> list[Surface]:
    """The connected pieces of a raised plane that are wide and carry something. An empty table is an object."""
    heights, tolerance = plane.distances(sample), TOLERANCE * radius
    flat, above = sample[abs(heights) < tolerance], sample[(heights > 3 * tolerance) & (heights < 8 * tolerance)]
    labels, tables = geometry.euclidean_clusters(flat, 5 * tolerance), []
    for label in np.flatnonzero(np.bincount(labels) > max(8, 0.5 * _LEAST_SHARE * len(sample))):
        top = flat[labels == label]
        if _width(top) > _LEAST_TABLE_WIDTH_MM and len(above):
            standing = np.count_nonzero(geometry.nearest(top, above, 1)[1] < (8 * tolerance) ** 2)
            if 8 <= standing < 0.25 * len(top):
                tables.append(Surface(plane, top))
    return tables
