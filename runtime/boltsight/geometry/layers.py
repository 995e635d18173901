"""A part that was scanned from all sides has a far face, which lies under the near one. This leaves it out."""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import kernel

# Hidden points are left out only if they are more than this share of all points. The view of one scanner has a few
# too, in a narrow gap or beneath a pipe, and those are kept.
_SECOND_LAYER_SHARE = 0.2
# In spacings: the width of a cell. Even a random sample leaves no cell of this width empty.
_CELL_SPACINGS = 3.0
# In radii: the least width of a cell, which bounds the size of the grid for a dense scan.
_NARROWEST_CELL = 0.15
# In radii: the thinnest sheet whose two faces are told apart.
_THINNEST_SHEET = 0.15
# In radii over a head. A surface that is higher is a roof, under which a scanner has looked from aslant.
_LOWEST_ROOF = 2.0
# The height of an empty cell. It is lower than any point.
_NO_TOP = -3e38
# In cells: an empty border, so that the cell of each point has all its neighbours.
_BORDER = 3
# A corner of that border.
_SPARE_CELL = 0


@kernel
def near_rows(local: np.ndarray, radius: float, spacing: float) -> np.ndarray:
    """The int32 rows to keep of (N, 3) float32 points about a head, in its frame."""
    cell = max(_NARROWEST_CELL * radius, _CELL_SPACINGS * min(spacing, radius))
    visible = _visible_rows(local, cell, _THINNEST_SHEET * radius, 0.0, _LOWEST_ROOF * radius)
    if len(local) - len(visible) > _SECOND_LAYER_SHARE * len(local):
        return visible
    all_rows = np.empty(len(local), np.int32)
    for p in range(len(all_rows)):
        all_rows[p] = p
    return all_rows


def count_hidden(points: np.ndarray, spacing: float) -> int:
    """How many of (N, 3) float32 points about the origin lie more than one spacing under others, along z."""
    return len(points) - len(_visible_rows(points, _CELL_SPACINGS * spacing, float(spacing), np.inf, np.inf))


@kernel
def _visible_rows(points: np.ndarray, cell: float, depth: float, ceiling: float, roof: float) -> np.ndarray:
    """A point is hidden if it is `depth` below the ceiling, and below the top of each filled cell about it as well.

    What lies over the height `roof` hides nothing.
    """
    lanes.keep_loops()
    zero = lanes.splat(0.0, WIDTH)
    reaches = zero
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        reaches = max(reaches, max(max(x, zero - x), max(y, zero - y)))
    middle = int(lanes.largest(reaches) / cell) + _BORDER
    side = 2 * middle + 1
    scale = 1 / cell

    cells = np.empty(len(points) + WIDTH, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        i = lanes.convert(x * scale + middle, np.int32)
        j = lanes.convert(y * scale + middle, np.int32)
        lanes.store(cells, first, lanes.where_less(z, roof, i * side + j, _SPARE_CELL))
    tops = blocks.filled(side * side + WIDTH, _NO_TOP)
    blocks.raise_tops(tops, cells, points)

    floors = np.empty_like(tops)
    floors[_SPARE_CELL] = _NO_TOP
    for first in range(side + 1, side * (side - 1) - 1, WIDTH):
        lowest_top = zero + ceiling
        for row in range(first - side, first + side + 1, side):
            for neighbour in range(row - 1, row + 2):
                top = lanes.load(tops, neighbour, WIDTH)
                lowest_top = lanes.where_less(zero + _NO_TOP, top, min(lowest_top, top), lowest_top)
        lanes.store(floors, first, lowest_top - depth)

    rows = np.empty(len(points) + 1, np.int32)
    count = 0
    for p in range(len(points)):
        # Each row is written, and only a visible one is counted. That spares a branch.
        lanes.put(rows, count, p)
        count += lanes.get(points, 3 * p + 2) >= lanes.get(floors, lanes.get(cells, p))
    return rows[:count]
