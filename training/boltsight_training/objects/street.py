"""Generated people, cars and scenery, in metres, as a spinning lidar sees them.

A view of ModelNet's 1,024 points cannot stand in for this: most of a CAD car's points are inside it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from boltsight import geometry
from boltsight.jit import kernel
from boltsight.objects.naming import VIEW_POINTS
from boltsight_training.objects.meshes import loft
from boltsight_training.objects.synthetic import box, column, lump, post, waves
from boltsight_training.simulator.scanner import log_uniform

_FEWEST_POINTS = 40
_VOXEL = 0.05


@dataclass(frozen=True, eq=False)
class Figure:
    """`glass` is the band of heights that a laser mostly passes through; `roughness` is the noise of its ranges."""

    triangles: np.ndarray
    heading: float
    glass: tuple[float, float] = (0.0, 0.0)
    roughness: float = 0.02


Maker = Callable[[Generator], Figure]


def _limb(start: np.ndarray, swings: Sequence[float], spread: float, length: float, radius: float) -> np.ndarray:
    """Two bones that hang from `start`, each swung forward by its angle, and both outward by `spread`."""
    bones = length * np.array([[np.sin(swing), spread, -np.cos(swing)] for swing in swings])
    joints = start + np.cumsum([np.zeros(3), *bones], axis=0)
    angles = np.arange(8) * np.pi / 4
    ring = radius * np.stack([np.cos(angles), np.sin(angles), np.zeros(8)], 1)
    return loft(joints[:, None] + ring * np.array([1, 0.78, 0.62])[:, None, None])


def person(rng: Generator) -> Figure:
    """Standing or walking along x, perhaps with a coat, a rucksack or a bag."""
    girth, stride, arc = (
        rng.uniform(0.9, 1.35),
        rng.uniform(-0.5, 0.5) * (rng.random() < 0.7),
        np.linspace(-1.2, 1.5, 6),
    )
    hem = rng.uniform(0.45, 0.8) if rng.random() < 0.25 else 0.85
    trunk = column([0.19, 0.17, 0.165, 0.19, 0.18, 0.06], [hem, 0.95, 1.1, 1.3, 1.44, 1.53])
    parts = [trunk * [girth * rng.uniform(0.65, 0.85), girth, 1]]
    parts.append(column(rng.uniform(0.09, 0.125) * np.cos(arc), 1.63 + 0.125 * np.sin(arc)) + np.array([0.02, 0, 0]))
    for side in (-1, 1):
        leg, arm = side * stride, -side * stride * rng.random() + rng.normal(0, 0.1)
        hip, shoulder = np.array([0, side * 0.09 * girth, 0.92]), np.array([0, side * 0.2 * girth, 1.42])
        parts.append(_limb(hip, [leg, leg - rng.uniform(0, 0.9) * abs(stride)], side * 0.03, 0.46, 0.095 * girth))
        parts.append(_limb(shoulder, [arm, arm + log_uniform(rng, 0.1, 1.7)], side * 0.1, 0.32, 0.055 * girth))
    if rng.random() < 0.4:
        place = [-0.22, 0, 1.0] if rng.random() < 0.5 else [0, 0.3, rng.uniform(0.35, 0.9)]
        parts.append(box(rng.uniform([0.15, 0.12, 0.25], [0.35, 0.3, 0.45])) + place)
    triangles = np.concatenate(parts)
    triangles[..., 0] += rng.normal(0.05, 0.1) * np.maximum(triangles[..., 2] - 0.9, 0)
    return Figure(triangles * rng.uniform(0.85, 1.1), rng.uniform(0, 2 * np.pi), roughness=rng.uniform(0.01, 0.045))


def car(rng: Generator) -> Figure:
    """A saloon, hatchback or van along x."""
    length, half, roof, belt = rng.uniform([3.4, 0.78, 1.35, 0.85], [4.9, 0.95, 1.75, 1.05])
    boot = rng.uniform(0.08, 0.16) if rng.random() < 0.35 else 0.02
    cabin = np.cumsum([boot, rng.uniform(0.05, 0.18)]), rng.uniform(0.72, 0.85) - np.array([rng.uniform(0.14, 0.2), 0])
    stations = np.concatenate([[0, 0.015], *cabin, [0.96, 1]])
    tops = np.array([0.6, belt - 0.05, belt, roof, roof, belt, belt - 0.2, 0.5])
    widths = half * np.array([0.75, 0.9, 0.96, 1, 1, 1, 0.9, 0.6])
    waist, narrow = np.minimum(tops - 0.06, belt), np.where(tops > belt, rng.uniform(0.65, 0.8), 0.85)
    y, z = np.stack([0.93 * widths, widths, narrow * widths], 1), np.stack([np.full(8, 0.25), waist, tops], 1)
    y, z = np.hstack([y, -y[:, ::-1]]), np.hstack([z, z[:, ::-1]])
    parts = [loft(np.stack([np.broadcast_to(length * stations[:, None], y.shape), y, z], 2))]
    wheel = column([0.32, 0.32], [-0.1, 0.1])[..., [0, 2, 1]]
    parts += [np.add(wheel, [length * along, side * (half - 0.1), 0.32]) for along in (0.18, 0.8) for side in (-1, 1)]
    mirrors = [np.add(box([0.1, 0.2, 0.12]), [length * cabin[1][1], side * (half + 0.05), belt]) for side in (-1, 1)]
    triangles = np.concatenate(parts + mirrors)
    triangles[..., 0] += 0.04 * waves(rng, triangles * [1, 0, 1], 4)
    # Most cars are seen along the road.
    heading = rng.normal(np.pi * rng.integers(2), 0.3) if rng.random() < 0.65 else rng.uniform(0, 2 * np.pi)
    return Figure(triangles, heading, (belt + 0.05, roof - 0.1), rng.uniform(0.01, 0.03))


def scenery(rng: Generator) -> Figure:
    """Walls, a post, a bush or trees."""
    kind, heading = rng.integers(4), rng.uniform(0, 2 * np.pi)
    if kind == 0:
        height = log_uniform(rng, 0.8, 6)
        walls = [box([log_uniform(rng, 0.5, 15), 0.2, height * rng.uniform(0.7, 1)]) for _ in range(rng.integers(1, 4))]
        ends = [np.ptp(walls[0][..., 0]) * np.array([side, 0, 0]) / 2 for side in (1, -1)]
        wings = [wall[..., [1, 0, 2]] + end for wall, end in zip(walls[1:], ends, strict=False)]
        wings = [wing - wing[..., 1].max() * np.array([0, 1, 0]) for wing in wings]
        return Figure(np.concatenate([walls[0], *wings]), heading)
    if kind == 1:
        pole = post(rng)
        return Figure(pole * rng.uniform(0.8, 4) / pole[..., 2].max(), heading)
    size = rng.uniform(0.4, 1.5) if kind == 2 else rng.uniform(1.5, 5)
    crowns = [size * (lump(rng) + rng.normal(0, [0.7, 0.7, 0.15])) for _ in range(rng.integers(1, 4))]
    lift = 0.5 if kind == 2 else 3.0
    parts = [np.add(crown, [0, 0, lift]) for crown in crowns] + [column([0.15, 0.15], [0, lift])]
    return Figure(np.concatenate(parts), heading, roughness=size * rng.uniform(0.08, 0.3))


def swept(make: Maker, rng: Generator) -> np.ndarray:
    """(n, 3) points of a new body, as the scene search would cut them out of one lidar sweep."""
    while True:
        body, distance = make(rng), log_uniform(rng, 4, 36)
        cos, sin = np.cos(body.heading), np.sin(body.heading)
        triangles = body.triangles @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        middle, height = triangles.reshape(-1, 3).mean(0), rng.uniform(1.4, 2.1)
        triangles -= [triangles[..., 0].min() - distance, middle[1], height]
        points = _returns(triangles, body, height, rng)
        if len(points) >= _FEWEST_POINTS:
            points = geometry.voxel_grid(points[_in_sight(points, height, rng)], _VOXEL).centroids
        if len(points) >= _FEWEST_POINTS:
            points[:, 2] += points[:, :2] @ rng.normal(0, 0.03, 2)  # the road slopes
            return rng.permutation(points)[:VIEW_POINTS]


def _returns(triangles: np.ndarray, body: Figure, height: float, rng: Generator) -> np.ndarray:
    """The sensor is at the origin, `height` above the ground, and looks along x."""
    image = triangles[..., 1:] / triangles[..., :1]
    low, high = image.min((0, 1)), np.minimum(image.max((0, 1)), [np.inf, log_uniform(rng, 0.04, 0.4)])
    steps = np.maximum(np.radians(rng.uniform([0.09, 0.3], [0.3, 0.55])), (high - low) / 64)
    low -= rng.random(2) * steps
    inverse = np.zeros(np.ceil((high - low) / steps).astype(int).clip(min=1))
    _draw((image - low) / steps, 1 / triangles[..., 0], inverse)
    cells = np.argwhere(inverse > 0)
    rays, depths = np.c_[np.ones(len(cells)), low + cells * steps], 1 / inverse[inverse > 0]
    heights = rays[:, 2] * depths + height
    glass, luck = (body.glass[0] < heights) & (heights < body.glass[1]), rng.random(len(depths))
    inside = glass & (luck > 1 - rng.uniform(0, 0.3))  # seats and the far pillars
    depths += rng.normal(0, body.roughness, len(depths)) + inside * rng.uniform(0.3, 1.5, len(depths))
    lost = luck < np.where(glass, rng.uniform(0.3, 1), 0.5 * rng.random() ** 2)
    return (rays * depths[:, None])[inside | ~lost]


def _in_sight(points: np.ndarray, height: float, rng: Generator) -> np.ndarray:
    """Not lost with the ground, hidden by something nearer, or so far back and sparse that no cluster takes it."""
    bearings = rng.choice([-1, 1]) * points[:, 1] / points[:, 0]
    behind = bearings < np.quantile(bearings, rng.uniform(0, 0.7) * (rng.random() < 0.35))
    hidden = behind & (points[:, 2] + height < rng.choice([1.0, 1.4, np.inf]))
    depth = rng.uniform(0.8, 4) if rng.random() < 0.25 else np.inf
    return ~hidden & (points[:, 2] + height > rng.uniform(0.05, 0.35)) & (points[:, 0] < points[:, 0].min() + depth)


@kernel
def _draw(corners: np.ndarray, nearness: np.ndarray, image: np.ndarray) -> None:
    """A depth buffer of 1 / depth, which is linear across a triangle's (T, 3, 2) image."""
    for t in range(len(corners)):
        ax, ay, bx, by = corners[t, 0, 0], corners[t, 0, 1], corners[t, 1, 0], corners[t, 1, 1]
        cx, cy = corners[t, 2, 0], corners[t, 2, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        for x in range(max(0, int(min(ax, bx, cx))), min(image.shape[0], int(max(ax, bx, cx)) + 1)):
            for y in range(max(0, int(min(ay, by, cy))), min(image.shape[1], int(max(ay, by, cy)) + 1)):
                b = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
                c = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
                if b >= 0 and c >= 0 and b + c <= 1:
                    value = (1 - b - c) * nearness[t, 0] + b * nearness[t, 1] + c * nearness[t, 2]
                    image[x, y] = max(image[x, y], value)


#: The classes that generated bodies can stand in for.
MAKERS: Mapping[str, Maker] = {"person": person, "car": car}
