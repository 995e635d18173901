"""What has come or gone beside the fasteners: what no sound pass explains.

A cell without a return says nothing, so no shadow is a change.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.cached import cached
from boltsight.geometry import blocks
from boltsight.geometry.poses import Pose
from boltsight.inspection.certainty import OUTLIER_SIGMAS
from boltsight.inspection.changes.boxes import LEAST_CELLS, SLENDER, packed_cells, shape_label
from boltsight.inspection.changes.drops import dropped_cells
from boltsight.inspection.changes.regions import Region, Steps, groups_of, mask_near, region_at
from boltsight.inspection.changes.sound_maps import heights_mm, in_reference, sound_ranges
from boltsight.inspection.changes.steps import (
    MOST_RIDE_MM,
    MOVING,
    STILL,
    WINDOW_CELLS,
    HeightRanges,
    Play,
    new_steps,
    unexplained,
)
from boltsight.inspection.registration.coverage import Covered, grid_of
from boltsight.inspection.registration.filters import median
from boltsight.inspection.registration.reference_map import CELL_MM, MOST_SWING
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.residual_map import APART_MM, SAME_HEIGHT_MM
from boltsight.jit import kernel
from boltsight.reference import Reference
from boltsight.reference.heads import PATCH_HEIGHT, MeasuredHead
from boltsight.reference.surface import PartSurface
from boltsight.reference.zones import in_any
from boltsight.result import Change

#: A difference is certain where the scan is misregistered with less than this probability.
MOST_MISREGISTERED = 0.2
# In its widths. What lies on a surface, like a stone or a cover, does not stand this high.
_CLEAR_WIDTHS = 2.0


@dataclass(frozen=True, eq=False)
class Difference:
    """A cluster of cells, in the reference's mm."""

    #: (N, 3): the surface that has come, or that has gone.
    outer: np.ndarray
    #: (N, 3): the surface that it stands, or stood, on.
    inner: np.ndarray
    is_added: bool
    #: False where it is so low that it counts only if it is a fastener.
    is_high: bool

    @cached
    def bounds(self) -> np.ndarray:
        points = np.concatenate([self.outer, self.inner])
        return np.array([points.min(axis=0) - CELL_MM / 2, points.max(axis=0) + CELL_MM / 2])

    def change(self, reference: Reference) -> Change:
        low, high = self.bounds
        middle = (low + high) / 2
        extent = np.subtract(reference.to_input(high), reference.to_input(low))
        x, y, z = extent.round(6).tolist()
        return Change(
            "added" if self.is_added else "removed",
            reference.to_input(middle),
            (x, y, z),
            shape_label(self.outer, extent),
            reference.stretch_at(middle),
            cells=packed_cells(self.outer),
        )


@dataclass(frozen=True, eq=False)
class SurfaceComparison:
    #: Those that are beyond doubt. The cells of the others are `unsettled`.
    differences: Sequence[Difference]
    covered: Covered


def compare_surfaces(scan: RegisteredScan, reference: Reference) -> SurfaceComparison:
    first = HeightRanges.of(CELL_MM * scan.residuals.stored)
    later = sound_ranges(reference.later_passes, scan)
    grid = grid_of(reference)
    differences = list[Difference]()
    unsettled = 0
    for found, is_certain in differences_from([first, *later], scan, reference):
        if is_certain:
            differences.append(found)
        elif found.is_high:
            unsettled |= grid.bits_of(found.outer)
    return SurfaceComparison(differences, Covered(grid.bits_of(scan.compared()) & ~unsettled, unsettled))


def differences_from(
    sound: Sequence[HeightRanges], scan: RegisteredScan, reference: Reference
) -> Iterator[tuple[Difference, bool]]:
    """Those of which the scan owns a part, and whether each is certain. The sound passes have its cells."""
    now = HeightRanges.of(heights_mm(scan))
    play = MOVING if reference.is_long else STILL
    is_owned = scan.owned_rows()
    for region in _regions(now, sound, play):
        if not (region.is_added or _is_high(region.rises)) or not is_owned[region.cells[:, 0]].any():
            continue
        watched = region.only(np.flatnonzero(_is_watched(region, scan, reference)))
        if not any(map(_is_wide, groups_of(watched.cells))):
            continue
        if play is MOVING and (_may_spin(watched) or _may_cross_the_side(watched, now.heights.shape[1])):
            continue
        found = _difference(watched, scan)
        if watched.is_flush and _is_on_a_wheel(found, reference):
            continue
        if (found.is_added or found.is_high) and _hides_what_is_under(found, watched, scan, reference):
            yield found, _is_certain(found, watched, scan)


def pose_about(found: Difference, scan: RegisteredScan) -> Pose:
    """Its radius reaches all of the difference, and its axis points toward the scanner."""
    low, high = found.bounds
    return Pose((low + high) / 2, CELL_MM * scan.to_cells.linear[2], float(np.linalg.norm(high - low)) / 2 + CELL_MM)


def _regions(now: HeightRanges, sound: Sequence[HeightRanges], play: Play) -> Iterator[Region]:
    is_told = np.zeros(now.heights.shape, bool)
    for steps, before in _steps(now, sound, play):
        for step in groups_of(steps.unexplained):
            region = region_at(step, steps, now, before, sound)
            if region and not is_told[tuple(region.cells.T)].all():
                is_told[tuple(region.cells.T)] = True
                yield region


def _steps(now: HeightRanges, sound: Sequence[HeightRanges], play: Play) -> Iterator[tuple[Steps, HeightRanges]]:
    """Each with the sound pass that it was found against. The other passes may have explained some."""
    if not sound:
        return
    # Only the first pass's steps can go missing. A later one has false steps, where its windows were levelled apart.
    first, *later = sound
    vanished = new_steps(first, now, np.isfinite(first.heights), play)
    went = _lasting(first, unexplained(first, vanished, [now], play), later, play)
    yield Steps(vanished, went, are_in_scan=False), first
    # A cell of the scan is held against the first pass that shows it.
    is_left = np.isfinite(now.heights)
    for before in sound:
        is_asked = is_left & np.isfinite(before.highs)
        if np.count_nonzero(is_asked) >= LEAST_CELLS:
            new = new_steps(now, before, is_asked, play)
            yield Steps(new, unexplained(now, new, sound, play), are_in_scan=True), before
            is_left &= ~is_asked
    if play is MOVING:
        dropped = dropped_cells(now, sound)
        yield Steps(dropped, dropped, are_in_scan=True), first


def _lasting(before: HeightRanges, cells: np.ndarray, others: Sequence[HeightRanges], play: Play) -> np.ndarray:
    """Those of a sound pass's (N, 2) cells whose step no other sound pass lacks."""
    shape = before.heights.shape
    for other in others:
        if len(cells) < LEAST_CELLS:
            break
        lacking = unexplained(before, new_steps(before, other, mask_near(cells, 0, shape), play), [other], play)
        cells = cells[~mask_near(lacking, 0, shape)[tuple(cells.T)]]
    return cells


def _is_high(rises_mm: np.ndarray) -> bool:
    """A lower one may be a washer or a tab."""
    return bool(np.count_nonzero(rises_mm > APART_MM) > 1)


def _may_spin(region: Region) -> bool:
    """A small, narrow thing that stands clear of its background comes and goes as it turns, like a disc's vane."""
    return len(region.cells) < WINDOW_CELLS and median(region.rises) > _CLEAR_WIDTHS * CELL_MM * _width(region.cells)


def _may_cross_the_side(region: Region, columns: int) -> bool:
    """A beam that runs along the side of the view comes and goes with the play of its bogie."""
    rows, own = region.cells.T
    is_at_the_side = np.minimum(own, columns - 1 - own).max() <= MOST_SWING
    return bool(is_at_the_side and np.ptp(rows) > SLENDER * _width(region.cells))


def _is_on_a_wheel(found: Difference, reference: Reference) -> bool:
    """The holes in its web are met anywhere."""
    middle = found.outer.mean(axis=0)
    return any(np.hypot(*cap.to_local(middle)[:2]) * abs(cap.rolling) < 1 for cap in reference.caps)


def _is_wide(cells: np.ndarray) -> bool:
    """An edge or a wire is two cells wide."""
    return round(_width(cells)) > 2


def _width(cells: np.ndarray) -> float:
    """In cells, across its narrow way. It is exact for a rectangle."""
    offsets = cells - cells.mean(axis=0)
    (rows, both), (_, columns) = (offsets.T @ offsets / len(cells)).tolist()
    least_variance = (rows + columns) / 2 - math.hypot((rows - columns) / 2, both)
    return math.sqrt(12 * least_variance + 1)


def _is_watched(region: Region, scan: RegisteredScan, reference: Reference) -> np.ndarray:
    """Which of its cells are in no zone, and are no fastener's. What only lies close beside a head is watched whole."""
    found = _difference(region, scan)
    is_watched = ~in_any(reference.zones, found.outer)
    around = pose_about(found, scan)
    for heads in (reference.seats, reference.struck):
        for head in heads.within(around.center, around.radius + PATCH_HEIGHT * heads.largest_radius):
            from_axis_mm = _distances_mm(region.cells, head, scan)
            if from_axis_mm.min() < head.radius:
                # Its own cells reach to the corners of a square head, and one cell farther.
                is_watched &= from_axis_mm >= math.sqrt(2) * head.radius + CELL_MM
    return is_watched


def _distances_mm(cells: np.ndarray, head: MeasuredHead, scan: RegisteredScan) -> np.ndarray:
    """From (N, 2) cells to a head's axis between its seat and its top. A stud may stand a width higher."""
    top = head.width if head.shape.middle == "stud" else 0.0
    top_x, top_y, _ = scan.to_cells(head.center + top * head.axis).tolist()
    step_x, step_y, _ = (scan.to_cells.linear @ head.axis).tolist()
    steps = math.ceil((top + head.depth + CELL_MM) / CELL_MM)
    return _distances_from_line(cells, (top_x, top_y), (-CELL_MM * step_x, -CELL_MM * step_y), steps)


@kernel
def _distances_from_line(
    cells: np.ndarray, first: tuple[float, float], step: tuple[float, float], count: int
) -> np.ndarray:
    """In mm, from (N, 2) cells to the nearest of so many places, whose x and y are in cells."""
    distances_mm = np.empty(len(cells))
    for at in range(len(cells)):
        least = np.inf
        for place in range(count):
            x, y = first[0] + place * step[0], first[1] + place * step[1]
            least = min(least, (cells[at, 1] + 0.5 - x) ** 2 + (cells[at, 0] + 0.5 - y) ** 2)
        distances_mm[at] = CELL_MM * math.sqrt(least)
    return distances_mm


def _difference(region: Region, scan: RegisteredScan) -> Difference:
    now = in_reference(scan, region.cells, region.now)
    before = in_reference(scan, region.cells, region.before)
    outer, inner = (now, before) if region.is_added else (before, now)
    return Difference(outer, inner, region.is_added, _is_high(region.rises))


def _is_certain(found: Difference, region: Region, scan: RegisteredScan) -> bool:
    """Whether it stands out wherever the scan may lie, within the uncertainty of its place."""
    place = scan.uncertainty_at(pose_about(found, scan))
    if place.misregistered > MOST_MISREGISTERED:
        return False
    residuals = scan.residuals
    reach = min(int(OUTLIER_SIGMAS * place.sideways_mm / CELL_MM), len(residuals.heights))
    if reach <= 1:  # the ranges allow for as much
        return True
    rows, columns = region.cells.T
    near = np.clip(rows + np.arange(-reach, reach + 1)[:, None], 0, len(residuals.heights) - 1)
    inner = CELL_MM * (residuals.stored if found.is_added else residuals.heights)
    rises_mm = abs(region.now - region.before) - (np.fmax.reduce(inner[near, columns]) - inner[rows, columns])
    return _is_high(rises_mm) and bool(np.count_nonzero(rises_mm > SAME_HEIGHT_MM) >= LEAST_CELLS)


def _hides_what_is_under(found: Difference, region: Region, scan: RegisteredScan, reference: Reference) -> bool:
    """For most of it. Else it was always there, and a scanner has only seen under it from another angle."""
    # The cells of its rim are only partly covered, and make up half of a small thing.
    is_inside = _is_inside(region.cells)
    under = found.inner[is_inside] if is_inside.any() else found.inner
    if found.is_added:
        around = pose_about(found, scan)
        # The scan brings its points down by a block's level, which may not be that of this part.
        too_high_mm = region.level - CELL_MM * scan.residuals.springs_at(scan.to_cells(around.center[None]))
        points = scan.about(around, around.radius, around.radius + MOST_RIDE_MM)
        origin = around.center - too_high_mm * around.axis
    else:
        points, origin = reference.surface.about(under, CELL_MM).points, np.zeros(3)
    under = under - origin
    points = _in_box(points, under.min(axis=0) - SAME_HEIGHT_MM, under.max(axis=0) + SAME_HEIGHT_MM)
    return not len(points) or bool(PartSurface(points).reaches(under, SAME_HEIGHT_MM).mean() < 0.5)


@kernel
def _in_box(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Those of (N, 3) float32 points that lie between two corners."""
    rows = np.empty(len(points) + 1, np.int32)
    count = 0
    for p in range(len(points)):
        is_inside = True
        for axis in range(3):
            is_inside &= (low[axis] < points[p, axis]) & (points[p, axis] < high[axis])
        rows[count] = p
        count += is_inside
    return blocks.taken(points, rows[:count])


def _is_inside(cells: np.ndarray) -> np.ndarray:
    """Which of (N, 2) cells have all four neighbours among them."""
    places = cells @ (1, 1j)
    return np.asarray(np.isin(places[:, None] + (1, -1, 1j, -1j), places).all(axis=1))
