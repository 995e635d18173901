"""The outline of a head or a recess, seen along its axis: points on its edge, and a polygon or circle through them.

A shape is (centre x, centre y, half the width across flats, bearing of a corner), and its sides: 0 for a circle.
"""

from dataclasses import dataclass, field

import numpy as np

from boltsight.bolts.faces import sector_of, solve
from boltsight.jit import inlined, kernel

CIRCLE = 0

_MOST_STRETCHES = 96
_MOST_IN_A_STRETCH = 48
_FEWEST_EDGE_POINTS = 7


@dataclass(frozen=True, eq=False)
class Rim:
    """The points near an edge, in mm, with the top face at z = 0."""

    #: (N, 3) each: those on the top face or its chamfer, and those well down the wall.
    top: np.ndarray
    wall: np.ndarray
    #: 1 where the face lies inside the outline, and -1 where it lies outside, as it does about a recess.
    side: float
    pitch: float
    noise: float


@dataclass(frozen=True, eq=False)
class Outline:
    sides: int
    shape: np.ndarray
    #: One standard deviation of each entry of `shape`.
    sigma: np.ndarray
    #: (M, 3): x, y and weight of the edge points; the scatter of those that fit, and their share of the outline.
    edge: np.ndarray
    scatter: float
    support: float
    _leads: dict[int, float] = field(default_factory=dict)

    def lead(self, sides: int) -> float:
        """How much better it explains its edge points than the best shape of another kind: a log likelihood ratio."""
        if sides not in self._leads:
            own = _refine(self.edge, self.sides, self.shape, self.scatter, self.scatter, 0.0)[0]
            rival = _best_shape(self.edge, sides, self.shape, self.scatter)[0]
            costs = _cost(self.edge, sides, rival, self.scatter), _cost(self.edge, self.sides, own, self.scatter)
            self._leads[sides] = costs[0] - costs[1]
        return self._leads[sides]


def fit_outline(rim: Rim, sides: int, center: np.ndarray, apothem: float) -> Outline | None:
    """Start from a circle, within about a fifth of its size. None where too little of the edge was seen."""
    shape = np.array([*center, apothem * (1.05 if sides else 1), 0.0])
    stretches = int(np.clip(6.6 * apothem / (2.5 * rim.pitch), 18, _MOST_STRETCHES))
    least = 0.2 * rim.pitch + 0.2 * rim.noise
    for attempt, slack in enumerate((0.28, 0.16, 0.12)):
        limits = np.array([rim.side, slack * apothem + rim.pitch / 2, rim.pitch, rim.noise])
        edge = _edge_points(rim.top, rim.wall, sides if attempt else CIRCLE, shape, stretches, limits)
        if len(edge) < _FEWEST_EDGE_POINTS:
            return None
        if attempt:
            shape, scatter, stiffness, fitting = _refine(edge, sides, shape, least, 0.05 * apothem, rim.side)
        else:
            shape, _ = _best_shape(edge, sides, shape * (1, 1, 1 / 1.05 if sides else 1, 1), least, rim.side)
        if not (0.5 < shape[2] / apothem < 1.7 and np.hypot(*(shape[:2] - center)) < apothem):
            return None  # a short or straight piece of edge holds no shape in place
    # Ragged edges, and rows of points that run along a side, move neighbouring edge points together.
    off = np.clip(distances(edge.astype(np.float32), sides, shape), -3 * scatter, 3 * scatter)
    together = np.clip(off[1:] @ off[:-1] / (off @ off + 1e-12), 0, 0.85)
    sigma = 1.15 * scatter * np.sqrt(np.diag(np.linalg.inv(stiffness)) * (1 + together) / (1 - together))
    return Outline(sides, shape, sigma, edge, scatter, fitting / stretches)


def _best_shape(
    edge: np.ndarray, sides: int, start: np.ndarray, least: float, side: float = 0.0
) -> tuple[np.ndarray, float]:
    """The best of the fits from several bearings, and its scatter."""
    bearings = np.arange(4) * np.pi / 2 / sides if sides else [0.0]
    fits = [_refine(edge, sides, np.append(start[:3], each), least, 0.12 * start[2], side) for each in bearings]
    scale = min(fit[1] for fit in fits)
    return min(fits, key=lambda fit: _cost(edge, sides, fit[0], scale))[:2]


@kernel
def distances(points: np.ndarray, sides: int, shape: np.ndarray) -> np.ndarray:
    """From the outline to each point's x and y: negative inside."""
    normals, found = _normals(sides, shape[3]), np.empty(len(points), np.float32)
    for i in range(len(points)):
        found[i] = _beyond(points[i, 0] - shape[0], points[i, 1] - shape[1], normals)[0] - shape[2]
    return found


@kernel
def _normals(sides: int, corner: float) -> np.ndarray:
    normals = np.empty((sides, 2))
    for i in range(sides):
        bearing = corner + (2 * i + 1) * np.pi / sides
        normals[i, 0], normals[i, 1] = np.cos(bearing), np.sin(bearing)
    return normals


@inlined
def _beyond(x: float, y: float, normals: np.ndarray) -> tuple[float, float, float]:
    """How far out a point is toward the side that it faces, and that side's normal."""
    if len(normals) == 0:
        out = np.sqrt(x * x + y * y) + 1e-12
        return out, x / out, y / out
    out, facing = -np.inf, 0
    for i in range(len(normals)):
        if x * normals[i, 0] + y * normals[i, 1] > out:
            out, facing = x * normals[i, 0] + y * normals[i, 1], i
    return out, normals[facing, 0], normals[facing, 1]


@kernel
def _by_stretch(
    points: np.ndarray, normals: np.ndarray, shape: np.ndarray, stretches: int, side: float, slack: float, keep: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each stretch of the outline, the `keep` points within `slack` of it that are farthest from the face.

    Gives (stretches, keep, 3) rows of that distance, x and y, farthest first, and how many each stretch has.
    """
    kept, counts = np.empty((stretches, keep + 1, 3)), np.zeros(stretches, np.int64)
    for i in range(len(points)):
        x, y = points[i, 0] - shape[0], points[i, 1] - shape[1]
        past = side * (_beyond(x, y, normals)[0] - shape[2])
        if abs(past) < slack:
            s = sector_of(x, y, stretches)
            place, counts[s] = counts[s], min(keep, counts[s] + 1)
            while place and kept[s, place - 1, 0] < past:
                for column in range(3):
                    kept[s, place, column] = kept[s, place - 1, column]
                place -= 1
            kept[s, place, 0], kept[s, place, 1], kept[s, place, 2] = past, x, y
    return kept, counts


@kernel
def _edge_points(
    top: np.ndarray, wall: np.ndarray, sides: int, shape: np.ndarray, stretches: int, limits: np.ndarray
) -> np.ndarray:
    """At most one edge point for each stretch of the outline. `limits` is the side, the slack, the pitch and the noise.

    The edge lies half a row beyond the face's last row of points. A wall that was seen gives it directly.
    """
    side, slack, pitch, noise = limits[0], limits[1], limits[2], limits[3]
    normals, length = _normals(sides, shape[3]), 6.6 * shape[2] / stretches
    row = min(_MOST_IN_A_STRETCH, 2 * int(length / pitch / 2) + 1)
    tops, top_counts = _by_stretch(top, normals, shape, stretches, side, slack, row)
    walls, wall_counts = _by_stretch(wall, normals, shape, stretches, side, slack, _MOST_IN_A_STRETCH)
    edge, count = np.empty((stretches, 3)), 0
    for s in range(stretches):
        weight = past = x = y = 0.0
        if top_counts[s] > row // 2:
            step = (row // 2 + 0.5) * pitch * pitch / length
            past, x, y, weight = tops[s, row // 2, 0] + step, tops[s, row // 2, 1], tops[s, row // 2, 2], 1.0
            _, nx, ny = _beyond(x, y, normals)
            x, y = x + side * step * nx, y + side * step * ny
        n = wall_counts[s]
        if n >= 2:
            # Points that are smeared along a slanting ray trail away from the edge; those on a wall stay in line.
            spread = walls[s, n // 4, 0] - walls[s, n - 1 - n // 4, 0]
            upright = spread < 1.2 * noise + (0.01 if sides else 0.02) * shape[2]
            agrees = weight > 0 and abs(walls[s, n // 2, 0] - past) < 0.8 * pitch + 2 * noise
            if (upright and (n >= 4 or agrees)) or (agrees and n >= 6):
                x, y, weight = walls[s, n // 2, 1], walls[s, n // 2, 2], 3.0 if upright else 1.0
        if weight:
            edge[count, 0], edge[count, 1], edge[count, 2] = x + shape[0], y + shape[1], weight
            count += 1
    return edge[:count]


@kernel
def _refine(
    edge: np.ndarray, sides: int, start: np.ndarray, least: float, loosest: float, side: float
) -> tuple[np.ndarray, float, np.ndarray, int]:
    """Gauss-Newton with a robust weight. Gives the shape, the scatter, the normal matrix and how many points fit.

    A shadow or a hole can only take points off the face, so edge points that fall short count for less.
    """
    shape, scatter, fitting = start.copy(), loosest, 0
    stiffness, pull, slopes = np.zeros((4, 4)), np.zeros(4), np.empty(4)
    for _ in range(12):
        normals, total, squares, fitting = _normals(sides, shape[3]), 1e-9, 0.0, 0
        for a in range(4):
            pull[a] = 0
            for b in range(4):
                stiffness[a, b] = 1e-3 * (a == b) * (shape[2] ** 2 if a == 3 else 1)
        for i in range(len(edge)):
            x, y = edge[i, 0] - shape[0], edge[i, 1] - shape[1]
            out, nx, ny = _beyond(x, y, normals)
            r = out - shape[2]
            k = max(0.0, 1 - (r / scatter / (3.5 if side * r < 0 else 5)) ** 2) ** 2
            total, squares, fitting = total + k, squares + k * r * r, fitting + (k > 0.3)
            slopes[0], slopes[1], slopes[2], slopes[3] = nx, ny, 1.0, x * ny - y * nx
            for a in range(4):
                pull[a] += k * edge[i, 2] * slopes[a] * r
                for b in range(4):
                    stiffness[a, b] += k * edge[i, 2] * slopes[a] * slopes[b]
        change = solve(stiffness, pull)
        for a in range(4):
            shape[a] += change[a]
        scatter = max(least, min(1.15 * np.sqrt(squares / total), max(loosest, least)))
    return shape, scatter, stiffness, fitting


@kernel
def _cost(edge: np.ndarray, sides: int, shape: np.ndarray, scatter: float) -> float:
    """Like a negative log likelihood, but no one point adds more than a few units."""
    normals, cost = _normals(sides, shape[3]), 0.0
    for i in range(len(edge)):
        r = _beyond(edge[i, 0] - shape[0], edge[i, 1] - shape[1], normals)[0] - shape[2]
        cost += min(3.0, np.sqrt(edge[i, 2]) * (r / scatter) ** 2 / 2)
    return cost
