"""Generated things of no class, which a CAD collection lacks. Each is random, with z up, at any scale."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from boltsight_training.objects.meshes import loft, sheet, surface_points
from boltsight_training.simulator.scanner import log_uniform


def column(radii: Sequence[float] | np.ndarray, heights: Sequence[float] | np.ndarray, sides: int = 16) -> np.ndarray:
    """A regular polygon swept up the z axis."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    return loft(np.stack([x, y, np.broadcast_to(np.array(heights)[:, None], x.shape)], 2))


def box(size: Sequence[float] | np.ndarray) -> np.ndarray:
    return column([0.5**0.5] * 2, [0, 1], 4) * size


def waves(rng: Generator, points: np.ndarray, frequency: float) -> np.ndarray:
    """A smooth random field of about unit strength, at (..., 3) points."""
    return np.sin(points @ rng.normal(0, frequency, (3, 8)) + rng.uniform(0, 2 * np.pi, 8)).sum(-1) / 2


def _boss(rng: Generator) -> np.ndarray:
    """A disc, polygon or dome of unit radius, perhaps on a washer or under a stud."""
    height, arc = log_uniform(rng, 0.1, 1.6), np.linspace(0, np.pi / 2, 6)
    if rng.random() < 0.25:
        return column(np.cos(arc), min(height, 1) * np.sin(arc))
    parts = [column([1, 1], [0, height], int(rng.choice([3, 4, 5, 6, 6, 8, 24, 24, 24])))]
    if rng.random() < 0.3:
        parts.append(column([rng.uniform(1.1, 1.8)] * 2, [0, 0.2]))
    if rng.random() < 0.3:
        parts.append(column([0.55] * 2, [0, height + rng.uniform(0.1, 1)]))
    return np.concatenate(parts)


def _plate(rng: Generator) -> np.ndarray:
    """A flat or round plate, with a few bosses and perhaps a second level or a flange."""
    size = np.array([2, log_uniform(rng, 0.4, 2), log_uniform(rng, 0.01, 0.4)])
    parts = [(box(size) if rng.random() < 0.6 else column([0.5] * 2, [0, 1], 24) * size) - [0, 0, size[2]]]
    boss = _boss(rng) * rng.uniform(0.05, 0.3)
    parts += [boss + rng.uniform(-0.4, 0.4, 3) * size * [1, 1, 0] for _ in range(rng.integers(0, 7))]
    if rng.random() < 0.3:
        parts.append(box([2, log_uniform(rng, 0.05, 0.8), rng.uniform(0.1, 0.6)]) + size * [0, 0.4, 0])
    return np.concatenate(parts)


def _relief(rng: Generator) -> np.ndarray:
    """A crumpled, ridged or curved sheet."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 24)] * 2, [0.0]), 3)[:, :, 0] * [1, rng.uniform(0.25, 1), 1]
    heights = waves(rng, grid * [1, rng.random() < 0.7, 1], log_uniform(rng, 0.7, 5))
    grid[..., 2] = log_uniform(rng, 0.03, 0.3) * (-abs(heights) if rng.random() < 0.5 else heights)
    return sheet(grid)


def lump(rng: Generator) -> np.ndarray:
    arc = np.linspace(-np.pi / 2, np.pi / 2, 14)
    ball = column(np.cos(arc), np.sin(arc))
    ball *= 1 + rng.uniform(0, 0.25) * waves(rng, ball, rng.uniform(1, 3))[..., None]
    return ball * [1, rng.uniform(0.4, 1), rng.uniform(0.2, 1)]


def _carton(rng: Generator) -> np.ndarray:
    """A box, a wall, or a lying tube."""
    if rng.random() < 0.2:
        return column([1, 1], [0, log_uniform(rng, 1, 12)])[..., ::-1]
    return box([1, log_uniform(rng, 0.02, 1), log_uniform(rng, 0.15, 2.5)])


def post(rng: Generator) -> np.ndarray:
    """A can, a bollard, a trunk, or a pole with a sign."""
    height = log_uniform(rng, 2, 60)
    pole = column([1, 1], [0, height])
    if height < 15 or rng.random() < 0.6:
        return pole
    sign = box([height * rng.uniform(0.1, 0.3), 1, height * 0.2])
    return np.concatenate([pole, sign + np.array([0, 1, height * 0.8])])


def _pile(rng: Generator) -> np.ndarray:
    """Cartons and cans on top of each other, or side by side."""
    parts, top = [], 0.0
    for _ in range(rng.integers(2, 5)):
        size, height = log_uniform(rng, 0.3, 1), log_uniform(rng, 0.15, 1)
        part = (
            box([size, log_uniform(rng, 0.15, 1), height])
            if rng.random() < 0.6
            else column([size / 2] * 2, [0, height])
        )
        angle = rng.uniform(0, np.pi) * (rng.random() < 0.7)
        part = part @ np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        stacked = rng.random() < 0.7
        parts.append(part + np.append(rng.normal(0, 0.1 if stacked else 0.35, 2), top * stacked))
        top += height * stacked
    return np.concatenate(parts)


def clutter(rng: Generator, count: int) -> np.ndarray:
    """Machined parts, crumpled goods, cartons, walls, posts and piles."""
    kinds = (_boss, _plate, _relief, lump, _carton, post, _pile, _pile)
    return surface_points(kinds[rng.integers(len(kinds))](rng), count, rng)
