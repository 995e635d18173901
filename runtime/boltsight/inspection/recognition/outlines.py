"""Types and scans in cells so coarse that a scan can be held against all types at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from boltsight.geometry.height_maps import height_image
from boltsight.geometry.transforms import Transform
from boltsight.inspection.recognition.layouts import Layout
from boltsight.inspection.registration.reference_map import (
    ALONG,
    CELL_MM,
    NO_SLOPE,
    UNIT_DETAIL,
    ReferenceMap,
    reference_maps,
    slopes_of,
)
from boltsight.inspection.registration.tracking.beam_search import FASTEST
from boltsight.inspection.registration.tracking.window import MOST_ASIDE
from boltsight.reference import Reference

#: So many of a reference map's cells make the side of a coarse one. That still shows a bolt's head as a bump.
POOLED = 3
#: The side of a coarse cell. A scan's row of them is one step of its travel.
STEP_MM = POOLED * CELL_MM
#: In coarse cells: how far to the side a vehicle may run.
MOST_SHIFT = MOST_ASIDE // POOLED
#: A row with less than this share of the usual detail is plain.
PLAIN_SHARE = 0.05

# Where no type is known, the columns span so many cells: 4 m, which is more than any scanner's line.
_COLUMNS_OF_ANY_LINE = 444


@dataclass(frozen=True, eq=False)
class TypeOutline:
    """One type, one way round, from its first row with detail to its last."""

    part: str
    turned: bool
    #: Its rows in the atlas.
    rows: range
    #: How many plain rows of the map lie before it and after it.
    plain_ends: tuple[int, int]
    layout: Layout


class Pages(NamedTuple):
    """An atlas, as kernels take it."""

    #: (rows, 2 * columns) int8: the outlines one after the other, with `MOST_SHIFT` empty columns on each side.
    slopes: np.ndarray
    #: For each row: its outline.
    outlines: np.ndarray
    #: Where each outline's rows begin, and where the last one's end.
    starts: np.ndarray
    #: The sum of squared slopes of a usual row.
    usual_detail: float


@dataclass(frozen=True, eq=False)
class Atlas:
    """All types as one scanner sees them."""

    outlines: Sequence[TypeOutline]
    pages: Pages
    #: -1 for a scanner that gives the distance from it. Its x and z are multiplied by this.
    sign: int
    #: The scanner's x in coarse cells at which the columns begin, and their number.
    first_column: int
    columns: int

    @classmethod
    def of(cls, references: Mapping[str, Reference], T_part_scanner: Transform) -> Self:
        """There must be at least one reference."""
        maps, shifts, layouts = list[tuple[str, bool, ReferenceMap]](), list[float](), list[Layout]()
        for part, reference in references.items():
            both = reference_maps(reference, T_part_scanner.linear)
            declared = Transform(T_part_scanner.linear, T_part_scanner.shift - reference.origin_mm)
            to_cells = both[0].to_cells.after(declared)
            maps += [(part, False, both[0]), (part, True, both[1])]
            shifts += [float(to_cells.shift[0])] * 2
            layouts += [Layout.of_type(reference, to_cells.inverse.after(each.to_cells)) for each in both]
        first_column = int(np.floor(-max(shifts) / POOLED)) - MOST_SHIFT
        widths = [each.heights.shape[1] for _, _, each in maps]
        columns = int(np.subtract(widths, shifts).max() / POOLED) + 1 + MOST_SHIFT - first_column
        pages = [
            _page_of(each, shift + POOLED * first_column, columns)
            for (_, _, each), shift in zip(maps, shifts, strict=True)
        ]
        usual = max(1.0, float(np.concatenate([detail_in(page) for page in pages]).mean()))
        outlines, kept = list[TypeOutline](), list[np.ndarray]()
        for (part, turned, _), page, layout in zip(maps, pages, layouts, strict=True):
            is_detailed = detail_in(page) > PLAIN_SHARE * usual
            before, after = int(is_detailed.argmax()), int(is_detailed[::-1].argmax())
            kept.append(np.pad(page[before : len(page) - after], [(0, 0), (2 * MOST_SHIFT, 2 * MOST_SHIFT)]))
            start = outlines[-1].rows.stop if outlines else 0
            outlines.append(TypeOutline(part, turned, range(start, start + len(kept[-1])), (before, after), layout))
        lengths = [len(each) for each in kept]
        of_rows = np.repeat(np.arange(len(kept), dtype=np.int32), lengths)
        joined = Pages(np.concatenate(kept), of_rows, np.cumsum([0, *lengths]), usual)
        return cls(outlines, joined, 1 if to_cells.linear[0, 0] > 0 else -1, first_column, columns)

    @classmethod
    def empty(cls, middle_x_mm: float) -> Self:
        """Every vehicle is then of no known type. A usual row is taken to show a few edges."""
        slopes = np.zeros((1, 2 * (_COLUMNS_OF_ANY_LINE + 2 * MOST_SHIFT)), np.int8)
        pages = Pages(slopes, np.zeros(1, np.int32), np.zeros(1, np.int64), UNIT_DETAIL)
        return cls([], pages, 1, int(middle_x_mm / STEP_MM) - _COLUMNS_OF_ANY_LINE // 2, _COLUMNS_OF_ANY_LINE)

    @cached_property
    def longest_plain_mm(self) -> float:
        """For how long a vehicle that moves may show the same profile."""
        detailed = np.flatnonzero(detail_in(self.pages.slopes) > PLAIN_SHARE * self.pages.usual_detail)
        return float(STEP_MM * np.diff(detailed).max(initial=0) * FASTEST)

    def heights(self, points: np.ndarray, rows: int) -> np.ndarray:
        """The coarse height map of (N, 3) points in the scanner's mm, whose y begins at 0."""
        cells = points * np.array([self.sign, 1, self.sign], np.float32) / np.float32(STEP_MM)
        cells[:, 0] -= self.first_column
        return height_image(cells, rows, self.columns)


def travel_slopes(heights: np.ndarray) -> np.ndarray:
    """(rows, 2 * columns) int8: the two kinds of slope that only a moving vehicle shows, column by column."""
    slopes = slopes_of(heights)[:, ALONG:]
    slopes = np.where(slopes == NO_SLOPE, np.int8(0), slopes)
    return np.ascontiguousarray(slopes.transpose(0, 2, 1)).reshape(len(heights), -1)


def detail_in(slopes: np.ndarray) -> np.ndarray:
    """For each row: the sum of its squared slopes."""
    return np.asarray(np.square(slopes, dtype=np.float32).sum(axis=1))


def _page_of(reference_map: ReferenceMap, first_x: float, columns: int) -> np.ndarray:
    """Its coarse slopes, from the map's column `first_x` on."""
    heights = reference_map.heights
    rows, xs = np.nonzero(np.isfinite(heights))
    cells = np.column_stack([xs + 0.5 - first_x, rows + 0.5, heights[rows, xs]]).astype(np.float32) / POOLED
    return travel_slopes(height_image(cells, len(heights) // POOLED + 1, columns))
