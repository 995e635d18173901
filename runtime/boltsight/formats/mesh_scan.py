"""What a scanner would see of a mesh, from both ends of each axis. Faces inside an assembly are not among it."""

import math

import numpy as np

from boltsight.jit import kernel

# So many layers of faces may lie over each cell, on average, before the cells are made larger.
_MOST_LAYERS = 50


def scan_mesh(triangles: np.ndarray, spacing: float, most: int) -> np.ndarray:
    """(M, 3) points on finite (N, 3, 3) triangles, `spacing` apart or as much more as keeps them under `most`.

    Each face is sampled only along the axis that it faces most, so no surface is sampled twice.
    """
    if not len(triangles) or most < 1000:
        return np.empty((0, 3))
    low, extent = triangles.min(axis=(0, 1)), np.ptp(triangles, axis=(0, 1))
    shadows = np.abs(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])) / 2
    area = max(2 * float(extent @ np.roll(extent, 1)), float(shadows.sum()) / _MOST_LAYERS)
    spacing = max(spacing, math.sqrt(area / most), 100 * float(extent.max()) / most)
    cells, views = (triangles - low) / spacing, []
    for axis in range(3):
        order = np.roll(np.arange(3), -axis - 1)
        shape = (2, *np.rint(extent[order[:2]] / spacing).astype(int))
        depths, facing = np.full(shape, -np.inf), np.zeros(shape, np.bool_)
        _draw(np.ascontiguousarray(cells[..., order]), shadows.argmax(axis=1) == axis, depths, facing)
        facing[1] &= depths[0] + depths[1] > 1e-6  # a sheet is the same from both sides
        side, u, v = np.nonzero(facing)
        views.append(np.column_stack([u + 0.5, v + 0.5, depths[facing] * (1 - 2 * side)])[:, np.argsort(order)])
    return (np.concatenate(views) * spacing + low)[:most]


@kernel
def _draw(triangles: np.ndarray, wanted: np.ndarray, depths: np.ndarray, facing: np.ndarray) -> None:
    """For each cell's middle: the highest z and the highest -z, and whether the triangle that has it is wanted."""
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (c[0] - a[0]) * (b[1] - a[1])
        if abs(area) < 1e-9:
            continue
        along_u = ((b[2] - a[2]) * (c[1] - a[1]) - (c[2] - a[2]) * (b[1] - a[1])) / area
        along_v = ((c[2] - a[2]) * (b[0] - a[0]) - (b[2] - a[2]) * (c[0] - a[0])) / area
        for u in range(math.ceil(min(a[0], b[0], c[0]) - 0.5), min(int(max(a[0], b[0], c[0]) + 0.5), depths.shape[1])):
            first, last = np.inf, -np.inf
            for p, q in ((a, b), (b, c), (c, a)):
                if p[0] != q[0] and min(p[0], q[0]) <= u + 0.5 <= max(p[0], q[0]):
                    crossing = p[1] + (q[1] - p[1]) * (u + 0.5 - p[0]) / (q[0] - p[0])
                    first, last = min(first, crossing), max(last, crossing)
            if first > last:
                continue
            for v in range(max(0, math.ceil(first - 0.5)), min(int(last + 0.5), depths.shape[2])):
                z = a[2] + along_u * (u + 0.5 - a[0]) + along_v * (v + 0.5 - a[1])
                for side, depth in ((0, z), (1, -z)):
                    if depth > depths[side, u, v]:
                        depths[side, u, v], facing[side, u, v] = depth, wanted[t]
