"""Triangle meshes as (T, 3, 3) corner arrays."""

import numpy as np


def surface_points(triangles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` points, uniform over the surface."""
    first, sides = triangles[:, 0], triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
    chosen, weights = rng.choice(len(areas), count, p=areas / areas.sum()), rng.random((count, 2))
    weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
    return first[chosen] + np.einsum("ns,nsd->nd", weights, sides[chosen])


def sheet(grid: np.ndarray) -> np.ndarray:
    """The triangles of a (rows, columns, 3) grid of vertices."""
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]
    return np.concatenate([np.stack(corners, 2).reshape(-1, 3, 3) for corners in ((a, b, c), (b, d, c))])


def loft(rings: np.ndarray) -> np.ndarray:
    """The closed surface through (rings, corners, 3) outlines."""
    ends = np.broadcast_to(rings[[0, -1]].mean(1, keepdims=True), (2, *rings.shape[1:]))
    capped = np.concatenate([ends[:1], rings, ends[1:]])
    return sheet(np.concatenate([capped, capped[:, :1]], 1))
