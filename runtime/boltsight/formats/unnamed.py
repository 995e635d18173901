"""What a table without column names holds. Where its numbers speak against the usual reading, it is refused."""

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions
from boltsight.frame import MOST_COLUMNS

#: Few scanners give a point more values than x, y, z, intensity and a colour.
USUAL_COLUMNS = 7
#: The layout of a table whose first column numbers its points.
NUMBERED = "nxyz"

_SAMPLED_ROWS = 1000
# Fewer rows than this could run upward by chance.
_TELLING = 4


def is_grid(width: int, options: ReadOptions) -> bool:
    """Whether it holds heights rather than points."""
    if options.layout is not None:
        return options.layout == "grid"
    return width > (USUAL_COLUMNS if options.expects_grids else MOST_COLUMNS)


def check_points(table: np.ndarray, options: ReadOptions) -> None:
    """For (N, C) values that are about to be read as x, y, z and more."""
    if options.layout is not None:
        return
    with np.errstate(invalid="ignore"):
        first_rows = table[:_SAMPLED_ROWS].astype(np.float64)
    width = table.shape[1]
    if _numbers_its_rows(first_rows):
        raise InputError(
            f"its first column seems to number the points: pass --layout {NUMBERED} to take x, y and z from the next"
            " three, or --layout xyz if it is x"
        )
    if width > (3 if options.expects_grids else USUAL_COLUMNS) and len(table) and not has_attributes(table):
        raise InputError(
            f"its {width} columns have no names, and may be points or heights: pass --layout xyz to take the first"
            " three as x, y and z, or --layout grid with --scale"
        )


def coordinates(table: np.ndarray, options: ReadOptions) -> np.ndarray:
    first = int(options.layout == NUMBERED)
    if table.shape[1] < first + 3:
        raise InputError(f"--layout {NUMBERED} needs four columns, and it has {table.shape[1]}")
    return table[:, first : first + 3]


def without_axes(grid: np.ndarray) -> np.ndarray:
    """A spreadsheet's or a data frame's first row and column label the others."""
    if min(grid.shape) < 2:
        return grid
    if np.isnan(grid[0, 0]) and _is_steady(grid[0, 1:]) and _is_steady(grid[1:, 0]):
        return grid[1:, 1:]
    top = _counts(grid[0]) and not _is_steady(grid[1])
    left = _counts(grid[:, 0]) and not _is_steady(grid[:, 1])
    return grid[int(top) :, int(left) :]


def _numbers_its_rows(rows: np.ndarray) -> bool:
    """No surface has a whole x of its own for each point, always rising or beside a y with decimals."""
    first = rows[:, 0]
    if len(rows) < _TELLING or not _are_whole(first) or len(np.unique(first)) < len(first):
        return False
    return _counts(first) or (rows.shape[1] > 3 and (bool((np.diff(first) > 0).all()) or not _are_whole(rows[:, 1])))


def has_attributes(table: np.ndarray) -> bool:
    """Whether the later columns are plainly of another kind than the first three: whole numbers, or a normal."""
    with np.errstate(invalid="ignore"):
        rows = table[:: 1 + len(table) // _SAMPLED_ROWS].astype(np.float64)
    rows = rows[(np.abs(rows) < 1e30).all(axis=1)]
    if len(rows) < _TELLING:
        return False
    counted = any(_are_whole(column) and np.ptp(column) > 0 for column in rows.T[3:]) and not _are_whole(rows[:, :3])
    lengths = (np.linalg.norm(rows[:, at : at + 3], axis=1) for at in range(3, rows.shape[1] - 2))
    return counted or any(np.median(np.abs(each - 1)) < 0.01 for each in lengths)


def _are_whole(values: np.ndarray) -> bool:
    return bool((np.isfinite(values) & (values == np.floor(values))).all())


def _counts(values: np.ndarray) -> bool:
    return (
        len(values) >= _TELLING and values[0] in (0, 1) and np.array_equal(values, values[0] + np.arange(len(values)))
    )


def _is_steady(values: np.ndarray) -> bool:
    """Whether they run one way in even steps, but for rounding."""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values)
        return len(steps) >= 2 and bool(np.ptp(steps) < 0.25 * np.abs(steps).min())
