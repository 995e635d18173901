"""A stored fastener, made ready to be compared. Points are in its own frame, and lengths in mm.

A head repeats itself in a turn, and a wire, a pin, a tab or a shadow does not. So its points are folded: laid over each
other, which fills the shadows and sharpens the edges. Those that stand out from their counterparts are set aside first.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes, where_less
from boltsight.geometry.rings import distances_from_axis
from boltsight.inspection.certainty import CELL_SPACINGS, OUTLIER_SIGMAS
from boltsight.inspection.measurement.height_maps import (
    SmoothMap,
    TopMap,
    smooth_map,
    top_map,
    tops_at,
)
from boltsight.inspection.measurement.thinning import frame_of, spacing_on_rim, thinned_spacings
from boltsight.inspection.measurement.zones import (
    CLEAN_NOISE_MM,
    LEAST_STEP,
    LOCK_REACH,
    LOWEST_HEAD,
    OUTSIDE_MIDDLE,
    reach_of,
)
from boltsight.jit import inlined, kernel
from boltsight.reference.heads import PATCH_REACH, MeasuredHead

#: A small reference's are used again and again, and any by several scanners. Each takes about 150 kB.
KEPT_TEMPLATES = 256
#: In mm: the steps in which a scan's place is searched. Registration is good to two of them.
SEARCH_STEP_MM = 1.4

# In spacings: the cell of a folded map, which has several times the points.
_FOLDED_SPACINGS = 0.75
# In spacings: the cell of a blurred map, whose edges draw a fit from farther off.
_BLURRED_SPACINGS = 1.8


class HeadShape(NamedTuple):
    """What kernels need of a `Template`, under its names. They take whole steps, as each call from Python is dear."""

    coarse: SmoothMap
    folded: SmoothMap
    blurred: SmoothMap
    fixed: TopMap
    radius: float
    reach: float
    recess_reach: float
    shaped_reach: float
    cell_mm: float
    tolerance: float
    step_mm: float
    symmetry: int
    #: Its top begins so far from the axis, in radii. A stud stands still while its nut turns.
    top_from: float


class Template:
    def __init__(self, head: MeasuredHead, spacing: float) -> None:
        """`spacing` is that of the scan that it was stored from."""
        frame = frame_of(head)
        rim_spacing, seat_spacing = thinned_spacings(head)
        self.head = head
        self.radius = float(head.radius)
        #: Of the points that a turn can change.
        self.reach = reach_of(head) * self.radius
        #: Of its recess, or 0 where it has none.
        self.recess_reach = OUTSIDE_MIDDLE * self.radius if head.shape.middle == "recess" else 0.0
        #: Beyond this, only a shadow could make it other than round.
        self.shaped_reach = self.recess_reach or self.reach
        # The frame's axes are at right angles, and only y is scaled.
        self.to_offsets = np.ascontiguousarray((frame * (1, head.stretch**2, 1)).T)
        self.points = geometry.transform(head.patch.unpacked(), frame)
        #: Each point's distance from the axis.
        self.radial = distances_from_axis(self.points)
        self.spacing = max(spacing_on_rim(self.points, self.radius, spacing), rim_spacing)
        self.cell_mm = CELL_SPACINGS * self.spacing

        coarse_cell = max(SEARCH_STEP_MM, _BLURRED_SPACINGS * spacing, CELL_SPACINGS * seat_spacing)
        #: Of the whole patch, as it was stored.
        self.coarse = smooth_map(self.points, PATCH_REACH * self.radius, coarse_cell)
        self.noise = _noise_of(self.coarse)
        #: The least error of a height that is taken for shape.
        self.tolerance = OUTLIER_SIGMAS * max(CLEAN_NOISE_MM, self.noise)
        #: A point that lies this far off a surface is on something else.
        self.outlier_mm = OUTLIER_SIGMAS * self.tolerance
        self.step_mm = LEAST_STEP * self.radius

        self.tops = top_map(self.points, PATCH_REACH * self.radius, self.cell_mm)
        #: How far each point stands over its counterparts. 0 where that cannot be told.
        self.rises = _rises(self.points, self.radial, self.tops, self.copies, self.radius, self.reach)
        top_from = OUTSIDE_MIDDLE if head.shape.middle == "stud" else 0.0
        own_reach = self.reach + 2 * self.step_mm
        still, own = _parted(self.points, self.radial, self.rises, self.outlier_mm, self.radius, top_from, own_reach)
        # Its cells are small, since a point is dropped if any of the nine about it is filled.
        fixed = top_map(still, self.reach, _FOLDED_SPACINGS * self.spacing)
        #: The points that turn with the head, out to the edge of the maps below.
        self.own = own
        self.folded = self.fold(self.own)
        self.blurred = self.fold(self.own[::2].copy(), _BLURRED_SPACINGS * self.spacing)
        self.shape = HeadShape(
            self.coarse,
            self.folded,
            self.blurred,
            fixed,
            self.radius,
            self.reach,
            self.recess_reach,
            self.shaped_reach,
            self.cell_mm,
            self.tolerance,
            self.step_mm,
            head.symmetry,
            top_from,
        )

    @property
    def copies(self) -> int:
        """A twelve-point head is folded as the hexagons that it is made of."""
        return min(6, self.head.symmetry)

    def fold(self, points: np.ndarray, least_cell_mm: float = 0.0, copies: int | None = None) -> SmoothMap:
        copies = copies or self.copies
        cell_mm = _FOLDED_SPACINGS * self.spacing if copies > 2 else self.cell_mm
        return smooth_map(points, self.reach + self.step_mm, max(cell_mm, least_cell_mm), copies, self.recess_reach)


template_of = lru_cache(maxsize=KEPT_TEMPLATES)(Template)


@kernel
def _noise_of(surface: SmoothMap) -> float:
    """From its lowest third of cells. Those on a slope or an edge scatter more, and those of one point not at all."""
    cells = surface.cells.reshape(-1, 2)
    variances = np.empty(len(cells) + 1, np.float32)
    count = 0
    for cell in range(len(cells)):
        variances[count] = cells[cell, 1]
        count += cells[cell, 1] > 0
    return np.sqrt(blocks.mean_of_ranks(variances[:count], count // 3, count // 3 + 1)) if count > 1 else 0.0


@kernel
def turning_with(shape: HeadShape, points: np.ndarray) -> np.ndarray:
    """Those that lie on or beside the head, and clear of what stands still."""
    heights = tops_at(shape.fixed.near, shape.fixed.cell_mm, points, np.zeros((1, 3)))[0]
    radial = distances_from_axis(points)
    rows = np.empty(len(points) + 1, np.int32)
    count = 0
    for p in range(len(points)):
        rows[count] = p
        count += (radial[p] < shape.reach) & (heights[p] == -np.inf)
    return blocks.taken(points, rows[:count])


@kernel
def _parted(
    points: np.ndarray,
    radial: np.ndarray,
    rises: np.ndarray,
    outlier_mm: float,
    radius: float,
    top_from: float,
    reach: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The points that stand still, and those of the others that are within reach."""
    still, own = np.empty(len(points) + 1, np.int32), np.empty(len(points) + 1, np.int32)
    still_count = own_count = 0
    for p in range(len(points)):
        # A pipe that runs over the head may cover a point's counterparts too. A stud stands as high.
        is_over_the_head = (radial[p] >= top_from * radius) & (points[p, 2] > LOWEST_HEAD * radius)
        stands_still = (rises[p] > outlier_mm) | is_over_the_head
        still[still_count] = own[own_count] = p
        still_count += stands_still
        own_count += (radial[p] < reach) & (not stands_still)
    return blocks.taken(points, still[:still_count]), blocks.taken(points, own[:own_count])


@kernel
def _rises(
    points: np.ndarray, radial: np.ndarray, tops: TopMap, copies: int, radius: float, reach: float
) -> np.ndarray:
    # A slot has only one counterpart, which a wire would cover too. What lies about the head still has many.
    copies, inner = (copies, 0.0) if copies > 2 else (6, reach)
    moves = np.zeros((copies - 1, 3))
    for copy in range(1, copies):
        moves[copy - 1, 2] = 2 * np.pi / copies * copy
    rises = _over_the_median(points, tops_at(tops.near, tops.cell_mm, points, moves))
    for p in range(len(points)):
        rises[p] = rises[p] if inner <= radial[p] < LOCK_REACH * radius else 0
    return rises


@kernel
def _over_the_median(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each point's height over the lower median of its (others, N) heights. 0 unless two of those were seen."""
    lanes.keep_loops()
    rises = np.empty(len(points) + WIDTH, np.float32)
    zero = lanes.splat(0.0, WIDTH)
    for first in range(0, len(points), WIDTH):
        seen = _count_up_to(others, first, zero + np.inf)
        middle = zero + np.inf
        for other in range(len(others)):
            height = blocks.entries(others[other], first)
            middle = where_less(_count_up_to(others, first, height) * 2, seen, middle, min(middle, height))
        _, _, z = blocks.rows(points, first)
        lanes.store(rises, first, where_less(seen, 2, zero, z - middle))
    return rises[: len(points)]


@inlined
def _count_up_to(others: np.ndarray, first: int, limit: Lanes) -> Lanes:
    """For a block of columns: how many of their heights were seen, and are no higher than the limit."""
    count = lanes.splat(0.0, WIDTH)
    for other in range(len(others)):
        height = blocks.entries(others[other], first)
        count = where_less(limit, height, count, where_less(height, -3e38, count, count + 1))
    return count
