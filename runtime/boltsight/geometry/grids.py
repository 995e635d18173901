"""Points that lie on a grid, as most line scanners give them. They take a third of the room of a list."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.cells import LEAST_SPAN
from boltsight.geometry.lanes import Lanes
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans


class ListedPoints(NamedTuple):
    #: (N, 3) float32.
    points: np.ndarray
    #: (N,) int32: each one's number among all that came, the invalid ones included.
    rows: np.ndarray


class Grid(NamedTuple):
    """All coordinates are float32."""

    #: For each column.
    xs: np.ndarray
    #: For each line.
    ys: np.ndarray
    #: (lines, columns), NaN where there is no point.
    zs: np.ndarray
    #: How many points each line has.
    counts: np.ndarray

    def from_line(self, first: int) -> "Grid":
        return Grid(self.xs, self.ys[first:], self.zs[first:], self.counts[first:])

    def listed(self) -> ListedPoints:
        starts = np.append(0, self.counts.cumsum())
        listed = ListedPoints(np.empty((starts[-1], 3), np.float32), np.empty(starts[-1], np.int32))
        least_lines = 1 + LEAST_SPAN // max(1, len(self.xs))
        parallel_map(lambda span: _list_lines(self, *span, starts, listed), spans(len(self.ys), least_lines, 1))
        return listed


@kernel
def _list_lines(grid: Grid, first_line: int, end_line: int, starts: np.ndarray, listed: ListedPoints) -> None:
    lanes.keep_loops()
    columns = len(grid.xs)
    for line in range(first_line, end_line):
        count = starts[line]
        y = lanes.splat(grid.ys[line], WIDTH)
        for column in range(0, columns, WIDTH):
            cell = line * columns + column
            z = blocks.load_up_to(grid.zs, cell, columns - column, WIDTH)
            valid = (z < np.inf) & blocks.present(columns - column)
            count = append_listed(listed, count, valid, cell, (blocks.entries(grid.xs, column), y, z))


@inlined
def append_listed(listed: ListedPoints, count: int, mask: int, first_row: int, xyz: tuple[Lanes, Lanes, Lanes]) -> int:
    """Add the lanes in the mask, and give the new count. Nothing past them is written."""
    left, at = mask, count
    if mask == blocks.present(WIDTH):
        left, at = 0, blocks.append_where(listed.rows, count, mask, first_row)
    while left:
        lanes.put(listed.rows, at, first_row + lanes.first_bit(left))
        left, at = left & left - 1, at + 1
    return blocks.append_rows(listed.points, count, mask, xyz[0], xyz[1], xyz[2])
