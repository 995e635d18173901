"""The outline of a head or a recess, seen along its axis: points on its edge, and a polygon or circle through them.

A shape is (centre x, centre y, half the width across flats, bearing of a corner), and its sides: 0 for a circle.
"""

from dataclasses import dataclass, field

import numpy as np

from boltsight.fasteners import ROUND
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH, total
from boltsight.geometry.faces import biweight, sectors_of, solve
from boltsight.jit import inlined, kernel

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
    #: (M, 3) float32: the edge points' x, y and weight; the scatter of those that fit, and their share of the outline.
    edge: np.ndarray
    scatter: float
    support: float
    _ratios: dict[int, float] = field(default_factory=dict)

    def log_likelihood_ratio(self, sides: int) -> float:
        """How much better it explains its edge points than the best shape with so many sides."""
        if sides not in self._ratios:
            self._ratios[sides] = _log_likelihood_ratio(self.edge, self.sides, self.shape, self.scatter, sides)
        return self._ratios[sides]


def fit_outline(rim: Rim, sides: int, center: np.ndarray, apothem: float) -> Outline | None:
    """Start from a circle, within about a fifth of its size. None where too little of the edge was seen."""
    stretches = int(min(max(6.6 * apothem / (2.5 * rim.pitch), 18), _MOST_STRETCHES))
    circle, limits = np.array([*center, apothem, 0.0]), np.array([rim.side, 0.0, rim.pitch, rim.noise])
    shape, sigma, edge, scatter, fitting = _fit(rim.top, rim.wall, sides, circle, stretches, limits)
    return None if fitting < 0 else Outline(sides, shape, sigma, edge, scatter, fitting / stretches)


@kernel
def _fit(
    top: np.ndarray, wall: np.ndarray, sides: int, circle: np.ndarray, stretches: int, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, int]:
    """Find the edge and fit it in turn. Gives the shape, its sigma, the edge, the scatter, and how many fit, or -1."""
    shape, apothem, side, pitch = circle.copy(), circle[2], limits[0], limits[2]
    shape[2], least = apothem * (1.05 if sides else 1), 0.2 * pitch + 0.2 * limits[3]
    scatter, information, fitting = 0.0, np.empty((4, 4)), -1
    for attempt, slack in enumerate((0.28, 0.16, 0.12)):
        limits[1] = slack * apothem + pitch / 2
        edge = _edge_points(top, wall, sides if attempt else ROUND, shape, stretches, limits)
        if len(edge) < _FEWEST_EDGE_POINTS:
            return shape, shape, edge, scatter, -1
        if attempt:
            shape, scatter, information, fitting = _refine(edge, sides, shape, least, 0.05 * apothem, side)
        else:
            shape = _best_shape(edge, sides, circle, least, side)
        if not (0.5 < shape[2] / apothem < 1.7 and np.hypot(shape[0] - circle[0], shape[1] - circle[1]) < apothem):
            return shape, shape, edge, scatter, -1  # a short or straight piece of edge holds no shape in place
    return shape, _sigma(distances(edge, sides, shape), scatter, information), edge, scatter, fitting


@kernel
def _log_likelihood_ratio(edge: np.ndarray, sides: int, shape: np.ndarray, scatter: float, rival_sides: int) -> float:
    own = _refine(edge, sides, shape, scatter, scatter, 0.0)[0]
    rival = _best_shape(edge, rival_sides, shape, scatter, 0.0)
    return _cost(edge, rival_sides, rival, scatter) - _cost(edge, sides, own, scatter)


@kernel
def _best_shape(edge: np.ndarray, sides: int, start: np.ndarray, least: float, side: float) -> np.ndarray:
    """The best of the fits from several bearings."""
    shapes, scale = np.empty((4 if sides else 1, 4)), np.inf
    for turn in range(len(shapes)):
        shape = start.copy()
        shape[3] = turn * np.pi / 2 / max(sides, 1)
        shape, scatter, _, _ = _refine(edge, sides, shape, least, 0.12 * start[2], side)
        for i in range(4):
            shapes[turn, i] = shape[i]
        scale = min(scale, scatter)
    best, lowest = 0, np.inf
    for turn in range(len(shapes)):
        cost = _cost(edge, sides, shapes[turn], scale)
        if cost < lowest:
            best, lowest = turn, cost
    return shapes[best]


@kernel
def _sigma(off: np.ndarray, scatter: float, information: np.ndarray) -> np.ndarray:
    """Of a shape, from its edge points' distances to it in order."""
    before, pairs, squares, sigma = 0.0, 0.0, 1e-12, np.zeros(4)
    for distance in off:
        clipped = min(max(distance, -3 * scatter), 3 * scatter)
        before, pairs, squares = clipped, pairs + before * clipped, squares + clipped * clipped
    # Ragged edges, and rows of points that run along a side, move neighbouring edge points together.
    together = min(max(pairs / squares, 0.0), 0.85)
    for i in range(4):
        unit = np.zeros(4)
        unit[i] = 1
        sigma[i] = 1.15 * scatter * np.sqrt(solve(information, unit)[i] * (1 + together) / (1 - together))
    return sigma


@kernel
def distances(points: np.ndarray, sides: int, shape: np.ndarray) -> np.ndarray:
    """From the outline to the x and y of (N, 3) contiguous float32 points: negative inside."""
    lanes.keep_loops()
    normals, found = _normals(sides, shape[3]), np.empty(len(points) + WIDTH, np.float32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        lanes.store(found, first, _beyond(x - shape[0], y - shape[1], normals)[0] - shape[2])
    return found[: len(points)]


@kernel
def _normals(sides: int, corner: float) -> np.ndarray:
    normals, step = np.empty((sides, 2), np.float32), np.pi / max(sides, 1)
    x, y, cos, sin = np.cos(corner + step), np.sin(corner + step), np.cos(2 * step), np.sin(2 * step)
    for i in range(sides):
        normals[i, 0], normals[i, 1], x, y = x, y, x * cos - y * sin, x * sin + y * cos
    return normals


@inlined
def _beyond(x: lanes.Lanes, y: lanes.Lanes, normals: np.ndarray) -> tuple[lanes.Lanes, lanes.Lanes, lanes.Lanes]:
    """How far out each of eight points is toward the side that it faces, and that side's normal."""
    if len(normals) == 0:
        out = lanes.sqrt(x * x + y * y) + 1e-12
        return out, x / out, y / out
    out = nx = ny = lanes.splat(-np.inf, WIDTH)
    for i in range(len(normals)):
        u, v = lanes.splat(lanes.get(normals, 2 * i), WIDTH), lanes.splat(lanes.get(normals, 2 * i + 1), WIDTH)
        along = x * u + y * v
        nx, ny, out = lanes.where_less(out, along, u, nx), lanes.where_less(out, along, v, ny), max(out, along)
    return out, nx, ny


@kernel
def _by_stretch(
    points: np.ndarray, normals: np.ndarray, shape: np.ndarray, stretches: int, side: float, slack: float, keep: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each stretch of the outline, the `keep` points within `slack` of it that are farthest from the face.

    Gives (stretches, keep, 4) rows that start with that distance, x and y, farthest first, and each stretch's count.
    """
    lanes.keep_loops()
    kept, counts = np.empty((stretches, keep + 1, 4), np.float32), np.zeros(stretches, np.int64)
    room = len(points) + WIDTH
    pasts, stretch_of, found, count = np.empty(room, np.float32), np.empty(room, np.int32), np.empty(room, np.int32), 0
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        x, y = x - shape[0], y - shape[1]
        past = (_beyond(x, y, normals)[0] - shape[2]) * side
        lanes.store(pasts, first, past)
        lanes.store(stretch_of, first, sectors_of(x, y, stretches))
        near = (max(past, past * -1) < slack) & blocks.present(len(points) - first)
        count = blocks.append_where(found, count, near, first)
    for i in found[:count]:
        past, s = lanes.get(pasts, i), lanes.get(stretch_of, i)
        start, held = 4 * (keep + 1) * s, lanes.get(counts, s)
        at = start + 4 * held
        lanes.put(counts, s, min(keep, held + 1))
        while at > start and lanes.get(kept, at - 4) < past:
            lanes.store(kept, at, lanes.load(kept, at - 4, 4))
            at -= 4
        lanes.put(kept, at, past)
        lanes.put(kept, at + 1, lanes.get(points, 3 * i) - shape[0])
        lanes.put(kept, at + 2, lanes.get(points, 3 * i + 1) - shape[1])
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
    edge, count = np.empty((stretches, 3), np.float32), 0
    for s in range(stretches):
        weight = past = x = y = 0.0
        if top_counts[s] > row // 2:
            step = (row // 2 + 0.5) * pitch * pitch / length
            past, x, y, weight = tops[s, row // 2, 0] + step, tops[s, row // 2, 1], tops[s, row // 2, 2], 1.0
            _, nx, ny = _beyond(lanes.splat(x, WIDTH), lanes.splat(y, WIDTH), normals)
            x, y = x + side * step * lanes.lane(nx, 0), y + side * step * lanes.lane(ny, 0)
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
    lanes.keep_loops()
    shape, scatter, fitting = start.copy(), loosest, 0
    information, pull, zero = np.empty((4, 4)), np.empty(4), lanes.splat(0.0, WIDTH)
    # A row for each entry of the shape: how a step in it moves the outline at each edge point. Then the residuals.
    slopes, weighted = np.empty((5, _MOST_STRETCHES), np.float32), np.empty((5, _MOST_STRETCHES), np.float32)
    for _ in range(12):
        normals, weights, squares, fitting = _normals(sides, shape[3]), zero, zero, 0
        for first in range(0, len(edge), WIDTH):
            x, y, trust = blocks.rows(edge, first)
            x, y = x - shape[0], y - shape[1]
            out, nx, ny = _beyond(x, y, normals)
            r = out - shape[2]
            k = biweight(r * lanes.where_less(r * side, 0, zero + 1 / (3.5 * scatter), 1 / (5 * scatter)))
            k = blocks.only_present(k, len(edge) - first)
            weights, squares, fitting = weights + k, squares + k * r * r, fitting + lanes.count_bits(zero + 0.3 < k)
            for a, slope in enumerate((nx, ny, zero + 1, x * ny - y * nx, r)):
                lanes.store(slopes, a * _MOST_STRETCHES + first, slope)
                lanes.store(weighted, a * _MOST_STRETCHES + first, slope * (k * trust))
        for a in range(4):
            pull[a] = _product(weighted, a, slopes, 4, len(edge))
            for b in range(a + 1):
                information[a, b] = information[b, a] = _product(weighted, a, slopes, b, len(edge))
            information[a, a] += 1e-3 * (shape[2] ** 2 if a == 3 else 1)
        change = solve(information, pull)
        for a in range(4):
            shape[a] += change[a]
        scatter = max(least, min(1.15 * np.sqrt(total(squares) / (total(weights) + 1e-9)), max(loosest, least)))
    return shape, scatter, information, fitting


@inlined
def _product(left: np.ndarray, a: int, right: np.ndarray, b: int, count: int) -> float:
    """Of row `a` of one table and row `b` of another."""
    sums = lanes.splat(0.0, WIDTH)
    for i in range(0, count, WIDTH):
        sums = sums + lanes.load(left, a * _MOST_STRETCHES + i, 8) * lanes.load(right, b * _MOST_STRETCHES + i, 8)
    return total(sums)


@kernel
def _cost(edge: np.ndarray, sides: int, shape: np.ndarray, scatter: float) -> float:
    """Like a negative log likelihood, but no one point adds more than a few units."""
    off, cost = distances(edge, sides, shape), 0.0
    for i in range(len(edge)):
        cost += min(3.0, np.sqrt(edge[i, 2]) * (off[i] / scatter) ** 2 / 2)
    return cost
