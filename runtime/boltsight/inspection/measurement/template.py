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
    median,
    smooth_map,
    top_map,
    tops_at,
)
from boltsight.inspection.measurement.thinning import frame_of, spacing_on_rim, thinned_spacings
from boltsight.inspection.measurement.zones import (
    CLEAN_NOISE_MM,
    FLANGE_REACH,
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
    """What kernels need of a stored head. They take whole steps, as each call from Python is dear."""

    #: Of the whole patch, as it was stored.
    coarse: SmoothMap
    #: Of the points that turn with the head.
    folded: SmoothMap
    blurred: SmoothMap
    #: Of those that stand still.
    fixed: TopMap
    #: (3, 3): from its frame to offsets from its center.
    to_offsets: np.ndarray
    radius: float
    #: Of the points that a turn can change.
    reach: float
    #: Of its recess, or 0 where it has none.
    recess_reach: float
    #: In radii: its top begins so far from the axis. That is over 0 only about a stud, which stands still.
    top_from: float
    #: In radii: it stands over its seat from so far on. Within that may be a stud or a recess.
    solid_from: float
    #: Over its seat, or 0 where that is not known.
    height: float
    #: That, or else a usual height.
    depth: float
    seat_z: float
    spacing: float
    noise: float
    #: The least error of a height that is taken for shape.
    tolerance: float
    #: A point that lies this far off a surface is on something else.
    outlier_mm: float
    cell_mm: float
    step_mm: float
    symmetry: int
    has_a_flat_top: bool
    shows_turn: bool


class Template:
    def __init__(self, head: MeasuredHead, spacing: float, offsets: np.ndarray | None = None) -> None:
        """`spacing` is that of the scan that it was stored from. `offsets` stand for a patch that is not stored yet."""
        frame, radius = frame_of(head), float(head.radius)
        rim_spacing, seat_spacing = thinned_spacings(head)
        self.head = head
        self.points = geometry.transform(head.patch.unpacked() if offsets is None else offsets, frame)
        #: Each point's distance from the axis.
        self.radial = distances_from_axis(self.points)
        own_spacing = max(spacing_on_rim(self.points, radius, float(spacing)), rim_spacing)
        reach, step_mm, cell_mm = reach_of(head) * radius, LEAST_STEP * radius, CELL_SPACINGS * own_spacing
        recess_reach = OUTSIDE_MIDDLE * radius if head.shape.middle == "recess" else 0.0
        top_from = OUTSIDE_MIDDLE if head.shape.middle == "stud" else 0.0
        # A twelve-point head is folded as the hexagons that it is made of.
        self._copies = min(6, head.symmetry)
        self._folding = _Folding(reach + step_mm, recess_reach, own_spacing)

        coarse_cell = max(SEARCH_STEP_MM, _BLURRED_SPACINGS * spacing, CELL_SPACINGS * seat_spacing)
        coarse = smooth_map(self.points, PATCH_REACH * radius, coarse_cell)
        noise = _noise_of(coarse)
        tolerance = OUTLIER_SIGMAS * max(CLEAN_NOISE_MM, noise)
        outlier_mm = OUTLIER_SIGMAS * tolerance

        self.tops = top_map(self.points, PATCH_REACH * radius, cell_mm)
        #: How far each point stands over its counterparts. 0 where that cannot be told.
        self.rises = _rises(self.points, self.radial, self.tops, self._copies, radius, reach)
        still, own = _parted(self.points, self.radial, self.rises, outlier_mm, radius, top_from, reach + 2 * step_mm)
        #: The points that turn with the head, out to the edge of its folded maps.
        self.own = own
        self.shape = HeadShape(
            coarse=coarse,
            folded=self.fold(own),
            blurred=self.fold(own[::2].copy(), _BLURRED_SPACINGS * own_spacing),
            # Its cells are small, since a point is dropped if any of the nine about it is filled.
            fixed=top_map(still, reach, _FOLDED_SPACINGS * own_spacing),
            # The frame's axes are at right angles, and only y is scaled.
            to_offsets=np.ascontiguousarray((frame * (1, head.stretch**2, 1)).T),
            radius=radius,
            reach=reach,
            recess_reach=recess_reach,
            top_from=top_from,
            solid_from=0.0 if head.shape.middle == "solid" else OUTSIDE_MIDDLE,
            height=float(head.height or 0),
            depth=float(head.depth),
            seat_z=-float(head.height) if head.height else seat_z_of(head, self.points),
            spacing=own_spacing,
            noise=noise,
            tolerance=tolerance,
            outlier_mm=outlier_mm,
            cell_mm=cell_mm,
            step_mm=step_mm,
            symmetry=head.symmetry,
            has_a_flat_top=bool(head.shape.flat),
            shows_turn=head.shows_turn,
        )

    def fold(self, points: np.ndarray, least_cell_mm: float = 0.0, copies: int | None = None) -> SmoothMap:
        copies = copies or self._copies
        reach, recess_reach, spacing = self._folding
        cell_mm = (_FOLDED_SPACINGS if copies > 2 else CELL_SPACINGS) * spacing
        return smooth_map(points, reach, max(cell_mm, least_cell_mm), copies, recess_reach)


class _Folding(NamedTuple):
    reach: float
    recess_reach: float
    spacing: float


template_of = lru_cache(maxsize=KEPT_TEMPLATES)(Template)


def seat_z_of(head: MeasuredHead, points: np.ndarray) -> float:
    """The height of what lies just about a head, among (N, 3) points in its frame."""
    radial = distances_from_axis(points) / head.radius
    return median(points[(reach_of(head) < radial) & (radial < FLANGE_REACH), 2])


@inlined
def shaped_reach(shape: HeadShape) -> float:
    """Beyond this, only a shadow could make it other than round."""
    return shape.recess_reach if shape.recess_reach else shape.reach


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
