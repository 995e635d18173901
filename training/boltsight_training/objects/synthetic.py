"""Generated shapes that a CAD collection lacks: things of no class, and people and cars as streets have them.

Each function gives (count, 3) surface points of one random shape, z up, at any scale.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.random import Generator

from boltsight_training.objects.meshes import loft, sheet, surface_points

Maker = Callable[[Generator, int], np.ndarray]


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _column(radii: Sequence[float] | np.ndarray, heights: Sequence[float] | np.ndarray, sides: int = 16) -> np.ndarray:
    """A regular polygon swept up the z axis."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    return loft(np.stack([x, y, np.broadcast_to(np.array(heights)[:, None], x.shape)], 2))


def _box(size: Sequence[float] | np.ndarray) -> np.ndarray:
    return _column([0.5**0.5] * 2, [0, 1], 4) * size


def _waves(rng: Generator, points: np.ndarray, frequency: float) -> np.ndarray:
    """A smooth random field of about unit strength, at (..., 3) points."""
    return np.sin(points @ rng.normal(0, frequency, (3, 8)) + rng.uniform(0, 2 * np.pi, 8)).sum(-1) / 2


def _boss(rng: Generator) -> np.ndarray:
    """A disc, polygon or dome of unit radius, perhaps on a washer or under a stud."""
    height, arc = _log_uniform(rng, 0.1, 1.6), np.linspace(0, np.pi / 2, 6)
    if rng.random() < 0.25:
        return _column(np.cos(arc), min(height, 1) * np.sin(arc))
    parts = [_column([1, 1], [0, height], int(rng.choice([3, 4, 5, 6, 6, 8, 24, 24, 24])))]
    if rng.random() < 0.3:
        parts.append(_column([rng.uniform(1.1, 1.8)] * 2, [0, 0.2]))
    if rng.random() < 0.3:
        parts.append(_column([0.55] * 2, [0, height + rng.uniform(0.1, 1)]))
    return np.concatenate(parts)


def _plate(rng: Generator) -> np.ndarray:
    """A flat or round plate, with a few bosses and perhaps a second level or a flange."""
    size = np.array([2, _log_uniform(rng, 0.4, 2), _log_uniform(rng, 0.01, 0.4)])
    parts = [(_box(size) if rng.random() < 0.6 else _column([0.5] * 2, [0, 1], 24) * size) - [0, 0, size[2]]]
    boss = _boss(rng) * rng.uniform(0.05, 0.3)
    parts += [boss + rng.uniform(-0.4, 0.4, 3) * size * [1, 1, 0] for _ in range(rng.integers(0, 7))]
    if rng.random() < 0.3:
        parts.append(_box([2, _log_uniform(rng, 0.05, 0.8), rng.uniform(0.1, 0.6)]) + size * [0, 0.4, 0])
    return np.concatenate(parts)


def _relief(rng: Generator) -> np.ndarray:
    """A crumpled, ridged or curved sheet."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 24)] * 2, [0.0]), 3)[:, :, 0] * [1, rng.uniform(0.25, 1), 1]
    heights = _waves(rng, grid * [1, rng.random() < 0.7, 1], _log_uniform(rng, 0.7, 5))
    grid[..., 2] = _log_uniform(rng, 0.03, 0.3) * (-abs(heights) if rng.random() < 0.5 else heights)
    return sheet(grid)


def _lump(rng: Generator) -> np.ndarray:
    arc = np.linspace(-np.pi / 2, np.pi / 2, 14)
    ball = _column(np.cos(arc), np.sin(arc))
    ball *= 1 + rng.uniform(0, 0.25) * _waves(rng, ball, rng.uniform(1, 3))[..., None]
    return ball * [1, rng.uniform(0.4, 1), rng.uniform(0.2, 1)]


def _carton(rng: Generator) -> np.ndarray:
    """A box, a wall, or a lying tube."""
    if rng.random() < 0.2:
        return _column([1, 1], [0, _log_uniform(rng, 1, 12)])[..., ::-1]
    return _box([1, _log_uniform(rng, 0.02, 1), _log_uniform(rng, 0.15, 2.5)])


def _post(rng: Generator) -> np.ndarray:
    """A can, a bollard, a trunk, or a pole with a sign."""
    height = _log_uniform(rng, 2, 60)
    pole = _column([1, 1], [0, height])
    if height < 15 or rng.random() < 0.6:
        return pole
    sign = _box([height * rng.uniform(0.1, 0.3), 1, height * 0.2])
    return np.concatenate([pole, sign + np.array([0, 1, height * 0.8])])


def _pile(rng: Generator) -> np.ndarray:
    """Cartons and cans on top of each other, or side by side."""
    parts, top = [], 0.0
    for _ in range(rng.integers(2, 5)):
        size, height = _log_uniform(rng, 0.3, 1), _log_uniform(rng, 0.15, 1)
        part = (
            _box([size, _log_uniform(rng, 0.15, 1), height])
            if rng.random() < 0.6
            else _column([size / 2] * 2, [0, height])
        )
        angle = rng.uniform(0, np.pi) * (rng.random() < 0.7)
        part = part @ np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        stacked = rng.random() < 0.7
        parts.append(part + np.append(rng.normal(0, 0.1 if stacked else 0.35, 2), top * stacked))
        top += height * stacked
    return np.concatenate(parts)


def clutter(rng: Generator, count: int) -> np.ndarray:
    """Machined parts, crumpled goods, cartons, walls, posts and piles."""
    kinds = (_boss, _plate, _relief, _lump, _carton, _post, _pile, _pile)
    return surface_points(kinds[rng.integers(len(kinds))](rng), count, rng)


def _limb(start: np.ndarray, swings: Sequence[float], spread: float, length: float, radius: float) -> np.ndarray:
    """Two bones that hang from `start`, each swung forward by its angle, and both outward by `spread`."""
    bones = length * np.array([[np.sin(swing), spread, -np.cos(swing)] for swing in swings])
    joints = start + np.cumsum([np.zeros(3), *bones], axis=0)
    angles = np.arange(8) * np.pi / 4
    ring = radius * np.stack([np.cos(angles), np.sin(angles), np.zeros(8)], 1)
    return loft(joints[:, None] + ring * np.array([1, 0.78, 0.62])[:, None, None])


def person(rng: Generator, count: int) -> np.ndarray:
    """Standing or walking along x, perhaps with a coat, a rucksack or a bag. Metres."""
    girth, stride, arc = (
        rng.uniform(0.9, 1.35),
        rng.uniform(-0.5, 0.5) * (rng.random() < 0.7),
        np.linspace(-1.2, 1.5, 6),
    )
    hem = rng.uniform(0.45, 0.8) if rng.random() < 0.25 else 0.85
    trunk = _column([0.19, 0.17, 0.165, 0.19, 0.18, 0.06], [hem, 0.95, 1.1, 1.3, 1.44, 1.53])
    parts = [trunk * [girth * rng.uniform(0.65, 0.85), girth, 1]]
    parts.append(_column(rng.uniform(0.09, 0.125) * np.cos(arc), 1.63 + 0.125 * np.sin(arc)) + np.array([0.02, 0, 0]))
    for side in (-1, 1):
        leg, arm = side * stride, -side * stride * rng.random() + rng.normal(0, 0.1)
        hip, shoulder = np.array([0, side * 0.09 * girth, 0.92]), np.array([0, side * 0.2 * girth, 1.42])
        parts.append(_limb(hip, [leg, leg - rng.uniform(0, 0.9) * abs(stride)], side * 0.03, 0.46, 0.095 * girth))
        parts.append(_limb(shoulder, [arm, arm + _log_uniform(rng, 0.1, 1.7)], side * 0.1, 0.32, 0.055 * girth))
    if rng.random() < 0.4:
        place = [-0.22, 0, 1.0] if rng.random() < 0.5 else [0, 0.3, rng.uniform(0.35, 0.9)]
        parts.append(_box(rng.uniform([0.15, 0.12, 0.25], [0.35, 0.3, 0.45])) + place)
    points = surface_points(np.concatenate(parts), count, rng)
    points[:, 0] += rng.normal(0.05, 0.1) * np.maximum(points[:, 2] - 0.9, 0)
    return points


def car(rng: Generator, count: int) -> np.ndarray:
    """A saloon, hatchback or van along x, without the glass, which a laser passes through. Metres."""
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
    wheel = _column([0.32, 0.32], [-0.1, 0.1])[..., [0, 2, 1]]
    parts += [np.add(wheel, [length * along, side * (half - 0.1), 0.32]) for along in (0.18, 0.8) for side in (-1, 1)]
    points = surface_points(np.concatenate(parts), 4 * count, rng)
    glass = (points[:, 2] > belt + 0.05) & (points[:, 2] < roof - 0.08) & (rng.random(len(points)) > rng.random() ** 2)
    underside = (abs(points[:, 2] - 0.25) < 1e-6) & (abs(points[:, 1]) < 0.8 * half)
    return points[~(glass | underside)][:count]


#: The classes that generated shapes can stand in for.
MAKERS: Mapping[str, Maker] = {"person": person, "car": car}
