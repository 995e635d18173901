"""A scan's coarse heights over its reference's: how it leans and is sprung, and where it differs. All is in cells."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltsight.inspection.registration.reference_map import CELL_MM, NO_SLOPE, TWIST, slopes_of


@dataclass(frozen=True)
class _Rules:
    #: A block of so many cells each way has one level, if this share of it was seen twice, and scatters by less.
    block: int = 14
    least_share: float = 0.2
    most_scatter: float = 2.0 / CELL_MM
    #: A part may ride this much higher or lower than the rest; and any more, if its own shape shows that it is there.
    most_spring: float = 7.0 / CELL_MM
    least_block_detail: float = 20_000.0
    least_block_correlation: float = 0.5
    #: A place is sure if, within so many rows of it, there is too little detail to doubt or it agrees so well.
    rows_about: int = 35
    least_detail: float = 40_000.0
    least_correlation: float = 0.35


_RULES = _Rules()


class Overlay:
    """Both images are (rows, columns), and NaN where there is nothing."""

    def __init__(self, heights: np.ndarray, stored: np.ndarray) -> None:
        self.heights, self.stored = heights, stored
        own, theirs = (slopes_of(each)[:, TWIST] for each in (heights, stored))
        own, theirs = np.where((own != NO_SLOPE) & (theirs != NO_SLOPE), (own, theirs), 0).astype(np.float32)
        self._products = np.stack([own * theirs, own * own, theirs * theirs])
        levels, is_level = self._levels(heights - stored)
        places = (np.argwhere(is_level)[:, ::-1] + 0.5) * _RULES.block
        plane = _plane(places, levels[is_level])
        #: The scan's height over the reference in its first cell, and how that grows across and along.
        self.rise, self.lean = float(plane[0]), (float(plane[1]), float(plane[2]))
        rows, columns = (np.indices(levels.shape) + 0.5) * _RULES.block
        springs = levels - self._on_plane(columns, rows)
        agreed, first, second = (_blocks(each, 0).sum(axis=2) for each in self._products)
        is_itself = agreed > np.maximum(
            _RULES.least_block_detail, _RULES.least_block_correlation * np.sqrt(first * second)
        )
        # By block: how far it rides over that plane, where that is known.
        self._springs = np.where(is_level & (is_itself | (abs(springs) < _RULES.most_spring)), springs, np.nan)

    @cached_property
    def height_range(self) -> tuple[float, float]:
        seen = self.stored[np.isfinite(self.stored)]
        return (float(seen.min()), float(seen.max())) if len(seen) else (0.0, 0.0)

    def level(self, place: np.ndarray) -> float:
        """The scan's height over the reference at an x and y."""
        (x, y), (rows, columns) = place[:2].tolist(), self._springs.shape
        row, column = (min(max(int(at // _RULES.block), 0), count - 1) for at, count in ((y, rows), (x, columns)))
        spring = float(self._springs[row, column])
        return self.rise + self.lean[0] * x + self.lean[1] * y + (0.0 if math.isnan(spring) else spring)

    def springs_at(self, places: np.ndarray) -> np.ndarray:
        columns, rows = np.clip(places[:, :2] // _RULES.block, 0, np.array(self._springs.shape[::-1]) - 1).astype(int).T
        return np.nan_to_num(self._springs[rows, columns])

    def agrees_about(self, rows: np.ndarray) -> np.ndarray:
        return self._agrees(rows - _RULES.rows_about, rows + _RULES.rows_about)

    def agrees_around(self, first: float, last: float) -> bool:
        """Both before and after some rows. A halt that was missed shows bare metal where there is none."""
        reach = 2 * _RULES.rows_about
        return bool(self._agrees(np.array([first - reach, last]), np.array([first, last + reach])).all())

    def _agrees(self, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
        firsts, lasts = np.clip([firsts, lasts], 0, len(self.heights)).astype(int)
        agreed, own, theirs = self._sums_up_to[:, lasts] - self._sums_up_to[:, firsts]
        is_plain = np.maximum(own, theirs) < _RULES.least_detail
        return np.asarray(is_plain | (agreed > _RULES.least_correlation * np.sqrt(own * theirs)))

    @cached_property
    def _sums_up_to(self) -> np.ndarray:
        """(3, rows + 1): the products of the twists, summed over all earlier rows."""
        return np.pad(self._products.sum(axis=2, dtype=np.float64).cumsum(axis=1), ((0, 0), (1, 0)))

    @cached_property
    def excess(self) -> np.ndarray:
        """By how much each cell lies over all that the reference has near it, or under, however that is sprung."""
        rows, columns = np.indices(self.heights.shape, np.float32) + 0.5
        heights = self.heights - self._on_plane(columns, rows)
        bounds = []
        for extreme in (np.fmax, np.fmin):
            springs = np.nan_to_num(_near(self._springs, extreme)).repeat(_RULES.block, 0).repeat(_RULES.block, 1)
            bounds.append(heights - _near(self.stored, extreme) - springs[: len(heights), : heights.shape[1]])
        return np.where(np.isnan(self.stored), 0, np.nan_to_num(np.maximum(bounds[0], 0) + np.minimum(bounds[1], 0)))

    def _on_plane(self, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        return self.rise + self.lean[0] * column + self.lean[1] * row

    @staticmethod
    def _levels(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each block's median, and whether most of the block lies there."""
        ordered = np.sort(_blocks(differences, np.nan), axis=2)
        counts = np.isfinite(ordered).sum(axis=2, keepdims=True)
        low, middle, high = np.take_along_axis(ordered, counts * (2, 4, 6) // 8, axis=2).transpose(2, 0, 1)
        return middle, (counts[..., 0] >= _RULES.least_share * _RULES.block**2) & (high - low < 2 * _RULES.most_scatter)


def _blocks(image: np.ndarray, padding: float) -> np.ndarray:
    """(rows, columns, cells) of whole blocks."""
    side = _RULES.block
    padded = np.full([-(-size // side) * side for size in image.shape], padding, np.float32)
    padded[: len(image), : image.shape[1]] = image
    rows, columns = len(padded) // side, padded.shape[1] // side
    return padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)


def _near(image: np.ndarray, extreme: np.ufunc) -> np.ndarray:
    """The extreme of each cell and the eight about it."""
    padded = np.full(np.add(image.shape, 2), np.nan, image.dtype)
    padded[1:-1, 1:-1] = image
    rows = extreme(extreme(padded[:-2], padded[1:-1]), padded[2:])
    return np.asarray(extreme(extreme(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:]))


def _plane(places: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The height at 0 and the slopes of the plane that most levels lie near."""
    if not len(levels):
        return np.zeros(3)
    rows, plane = np.column_stack([np.ones(len(levels)), places]), np.array([np.median(levels), 0, 0])
    for _ in range(5):
        weighted = rows.T / (1 + (levels - rows @ plane) ** 2)
        plane = np.linalg.solve(weighted @ rows + np.diag([0, 200, 200]), weighted @ levels)
    return plane
