"""Leaving out the far face of a part that was scanned from all sides, which lies under the near one."""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import kernel

# One scanner's view has a few points under others too: in a narrow gap, or beneath a pipe. Those are kept.
_SECOND_LAYER_SHARE = 0.2
# A cell is so many spacings wide, so that even a random sample leaves none empty.
_CELL_SPACINGS = 3.0
# In radii: the narrowest cell, and the thinnest sheet.
_CELL, _SHEET = 0.15, 0.15
# Lower than any point.
_NO_TOP = -3e38


@kernel
def near_rows(local: np.ndarray, radius: float, spacing: float) -> np.ndarray:
    """The int32 rows to keep of (N, 3) float32 points about a head, in its frame."""
    rows = _in_sight(local, max(_CELL * radius, _CELL_SPACINGS * min(spacing, radius)), _SHEET * radius, 0.0)
    if len(local) - len(rows) > _SECOND_LAYER_SHARE * len(local):
        return rows
    rows = np.empty(len(local), np.int32)
    for p in range(len(rows)):
        rows[p] = p
    return rows


def count_hidden(points: np.ndarray, spacing: float) -> int:
    """How many of (N, 3) float32 points about the origin, seen down the z axis, lie over a spacing under others."""
    return len(points) - len(_in_sight(points, _CELL_SPACINGS * spacing, float(spacing), np.inf))


@kernel
def _in_sight(points: np.ndarray, cell: float, depth: float, ceiling: float) -> np.ndarray:
    """All rows but those `depth` below the ceiling, and as far below the highest of every filled cell about them."""
    lanes.keep_loops()
    zero = reaches = lanes.splat(0.0, WIDTH)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        reaches = max(reaches, max(max(x, zero - x), max(y, zero - y)))
    middle = int(lanes.largest(reaches) / cell) + 3
    side, scale = 2 * middle + 1, 1 / cell
    tops, cells = blocks.filled(side * side + WIDTH, _NO_TOP), np.empty(len(points) + WIDTH, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        i, j = lanes.convert(x * scale + middle, np.int32), lanes.convert(y * scale + middle, np.int32)
        lanes.store(cells, first, i * side + j)
    blocks.raise_tops(tops, cells, points)
    floors = np.empty_like(tops)
    for first in range(side + 1, side * (side - 1) - 1, WIDTH):
        roof = zero + ceiling
        for i in range(first - side, first + side + 1, side):
            for j in range(i - 1, i + 2):
                top = lanes.load(tops, j, WIDTH)
                roof = lanes.where_less(zero + _NO_TOP, top, min(roof, top), roof)
        lanes.store(floors, first, roof - depth)
    rows, count = np.empty(len(points) + 1, np.int32), 0
    for p in range(len(points)):
        lanes.put(rows, count, p)
        count += lanes.get(points, 3 * p + 2) >= lanes.get(floors, lanes.get(cells, p))
    return rows[:count]
