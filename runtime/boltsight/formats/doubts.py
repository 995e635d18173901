"""Signs that a grid does not hold what it seems to. Each leads only to a refusal that names the flag to pass."""

import numpy as np

from boltsight.formats.heightmap import grid_heights

# So many cells tell what a grid is like, in well under a millisecond.
_SAMPLED_CELLS = 1 << 13
# A surface comes to a height in steps of its usual size. Noise does not make one this many times as large.
_LEAP_STEPS = 10
# Heights leave some of their 16 bits' range unused. A narrower band may be empty by chance.
_UNUSED_COUNTS = 1 << 12
# Signed heights lie much nearer to 0 than to the ends of their range: by this factor at least.
_NEARER_TO_ZERO = 4
# Walls and the rims of holes are less than this share of the steps between neighbouring cells.
_WALL_SHARE = 0.1
# Two scans by one scanner differ by less than this factor, in their roughness and in their largest value.
_SAME_SCANNER = 4
# Some writers mark a hole with the largest float32.
_LARGEST = 1e30


def fills_holes(grid: np.ndarray, value: float) -> bool:
    """Whether the surface leaps to this value and back, as it does where the value stands for no measurement."""
    matches = grid == value
    count = np.count_nonzero(matches)
    if count < 2:  # one may be a stray point that was levelled to 0
        return False
    line = _rows_around(grid, matches) - value
    places = np.flatnonzero(line)
    others, follows_value = line[places], line[places - 1] == 0
    if len(others) < 2 or not follows_value.any():
        return False
    steps = np.abs(np.diff(others))
    if np.median(steps) == 0 and count > grid.size / 2:
        return False  # a drawn part without noise, on its base plane
    before, after = np.roll(others, 1)[follows_value], others[follows_value]
    # A wall that passes through the value is no leap.
    leaps = np.where(np.sign(before) == np.sign(after), np.minimum(np.abs(before), np.abs(after)), 0)
    # Rounded heights without noise lie in terraces, whose steps are rare and all of one size.
    terrace = steps[steps > 0].min() if steps.any() else 0
    return bool(np.median(leaps) > max(_LEAP_STEPS * steps.mean(), 2 * terrace))


def seems_signed(counts: np.ndarray) -> bool:
    """Whether uint16 values crowd at both ends of their range, as int16 heights on both sides of 0 do."""
    unused_at_middle = _unused_at_ends(counts.view(np.int16))
    return unused_at_middle > max(_UNUSED_COUNTS, _NEARER_TO_ZERO * _unused_at_ends(counts))


def are_alike(grid: np.ndarray, other: np.ndarray) -> bool:
    """Whether both may be heights. Intensities, a mask, and X or Y differ from heights and from each other."""
    ours, theirs = _character(grid), _character(other)
    return not (np.maximum(ours, theirs) / _SAME_SCANNER > np.minimum(ours, theirs)).any()


def _rows_around(grid: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """Some of the rows with a match and the two on each side of them, end to end and without holes."""
    rows = np.flatnonzero(matches.any(axis=1))
    rows = np.append(rows[:: 1 + len(rows) * grid.shape[1] // _SAMPLED_CELLS], rows[-1])
    around = np.unique(np.clip(rows[:, None] + np.arange(-2, 3), 0, len(grid) - 1))
    cells = _measured(grid[around])
    return cells[np.isfinite(cells)]


def _unused_at_ends(counts: np.ndarray) -> int:
    """The very ends are holes. Adding or taking 1 wraps them out of the way."""
    return (1 << 16) - (int((counts + 1).max()) - int((counts - 1).min()))


def _character(grid: np.ndarray) -> list[float]:
    """Its usual step along a row and along a column, and its largest value. NaN where it has too few cells to tell."""
    stride = 1 + grid.size // _SAMPLED_CELLS
    rows, next_rows = _measured(grid[:-1:stride]), _measured(grid[1::stride])
    largest = np.fmax.reduce(np.abs(rows), axis=None, initial=np.nan)
    return [_usual_size(np.diff(rows)), _usual_size(next_rows - rows), largest]


def _usual_size(steps: np.ndarray) -> float:
    sizes = np.sort(np.abs(steps[np.isfinite(steps)]))
    return float(sizes[: round(len(sizes) * (1 - _WALL_SHARE))].mean()) if len(sizes) else np.nan


def _measured(cells: np.ndarray) -> np.ndarray:
    """As float64, with NaN for a hole."""
    heights = grid_heights(cells, (1.0, 1.0, 1.0), (0.0, 0.0, 0.0), ())
    return np.where(np.abs(heights) < _LARGEST, heights, np.nan)
