"""What has come or gone beside the fasteners. A cell without a return says nothing, so no shadow is a change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from boltsight import geometry
from boltsight.geometry.poses import Pose
from boltsight.inspection.changes.boxes import LEAST_CELLS, packed_cells, shape_label
from boltsight.inspection.registration.coverage import Covered, grid_of
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.residual_map import SAME_HEIGHT_MM
from boltsight.inspection.registration.uncertainty import SIGMAS
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.surface import PartSurface
from boltsight.result import Change

# In mm. A cluster is a change where more than one cell differs by this much. A lower one may be a washer or a tab.
_CHANGE_MM = 6.0
# In cells: the least spread across a cluster's narrow way. Two cells abreast have 0.5, and may be an edge or a wire.
_LEAST_SPREAD = 0.62
# In radii: a fastener's own cells reach to the corners of a square head, and one cell farther.
_OWN_RADII = 1.45
# A difference is certain where the scan is misregistered with less than this probability.
_MOST_MISREGISTERED = 0.2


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

    @property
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
    grid = grid_of(reference)
    differences = list[Difference]()
    unsettled = 0
    for cells, found in _candidates(scan, reference):
        is_certain = _is_certain(found, cells, scan)
        if not (is_certain or found.is_high) or not _hides_what_is_under(found, cells, scan, reference):
            continue
        if is_certain:
            differences.append(found)
        else:
            unsettled |= grid.bits_of(found.outer)
    return SurfaceComparison(differences, Covered(grid.bits_of(scan.compared()) & ~unsettled, unsettled))


def pose_about(found: Difference, scan: RegisteredScan) -> Pose:
    """Its radius reaches all of the difference, and its axis points toward the scanner."""
    low, high = found.bounds
    return Pose((low + high) / 2, CELL_MM * scan.to_cells.linear[2], float(np.linalg.norm(high - low)) / 2 + CELL_MM)


def _candidates(scan: RegisteredScan, reference: Reference) -> Iterator[tuple[np.ndarray, Difference]]:
    """The differences that a scan owns, each with its (N, 2) rows and columns."""
    excess_mm = CELL_MM * scan.residuals.excess
    for is_added, rises_mm in ((True, excess_mm), (False, -excess_mm)):
        for cluster in _clusters(np.argwhere(rises_mm > SAME_HEIGHT_MM), scan, reference):
            is_high = _is_high(rises_mm[tuple(cluster.T)])
            if is_high or is_added:
                found = _difference(cluster, scan, is_added, is_high)
                if scan.owns(found.outer.mean(axis=0)):
                    yield cluster, found


def _is_high(rises_mm: np.ndarray) -> bool:
    return bool(np.count_nonzero(rises_mm > _CHANGE_MM) > 1)


def _clusters(cells: np.ndarray, scan: RegisteredScan, reference: Reference) -> Iterator[np.ndarray]:
    """Of cells that touch, also by a corner, and that are no fastener's."""
    if len(cells) < LEAST_CELLS:
        return
    for heads in (reference.seats, reference.struck):
        cells = cells[~_at_a_head(cells, scan, scan.within(heads, 2 * _OWN_RADII * heads.largest_radius))]
    if len(cells) < LEAST_CELLS:
        return
    labels = geometry.euclidean_clusters(np.column_stack([cells, np.zeros(len(cells))]), 1.5)
    for label in np.flatnonzero(np.bincount(labels) >= LEAST_CELLS):
        cluster = cells[labels == label]
        if np.linalg.eigvalsh(np.cov(cluster.T, bias=True))[0] > _LEAST_SPREAD**2:
            yield cluster


def _at_a_head(cells: np.ndarray, scan: RegisteredScan, heads: Sequence[MeasuredHead]) -> np.ndarray:
    """Which cells lie about an axis, from its seat up to its top. A stud may stand a width higher."""
    plan = (cells[:, ::-1] + 0.5) @ (1, 1j)
    at_one = np.zeros(len(cells), bool)
    for head in heads:
        top = head.width if head.shape.middle == "stud" else 0.0
        x, y, _ = scan.to_cells(head.center + np.outer(np.arange(top, -head.depth - CELL_MM, -CELL_MM), head.axis)).T
        at_one |= abs(plan[:, None] - x - 1j * y).min(axis=1) < _OWN_RADII * head.radius / CELL_MM + 1
    return at_one


def _difference(cells: np.ndarray, scan: RegisteredScan, is_added: bool, is_high: bool) -> Difference:
    residuals, plan = scan.residuals, cells[:, ::-1] + 0.5
    heights = residuals.heights[tuple(cells.T)] - residuals.level(plan.mean(axis=0))
    now = scan.to_cells.inverse(np.column_stack([plan, heights]))
    stored = scan.to_cells.inverse(np.column_stack([plan, residuals.stored[tuple(cells.T)]]))
    return Difference(now, stored, is_added, is_high) if is_added else Difference(stored, now, is_added, is_high)


def _is_certain(found: Difference, cells: np.ndarray, scan: RegisteredScan) -> bool:
    """Whether it stands out wherever the scan may lie, within the uncertainty of its place."""
    place = scan.uncertainty_at(pose_about(found, scan))
    if place.misregistered > _MOST_MISREGISTERED:
        return False
    residuals, (rows, columns) = scan.residuals, cells.T
    reach = min(int(SIGMAS * place.sideways_mm / CELL_MM), len(residuals.heights))
    if reach <= 1:  # the excess allows for as much
        return True
    now = residuals.heights - residuals.level(cells.mean(axis=0)[::-1])
    outer, inner = (now, residuals.stored) if found.is_added else (residuals.stored, now)
    near = np.clip(rows + np.arange(-reach, reach + 1)[:, None], 0, len(now) - 1)
    rises_mm = CELL_MM * (outer[rows, columns] - np.fmax.reduce(inner[near, columns]))
    return _is_high(rises_mm) and int(np.count_nonzero(rises_mm > SAME_HEIGHT_MM)) >= LEAST_CELLS


def _hides_what_is_under(found: Difference, cells: np.ndarray, scan: RegisteredScan, reference: Reference) -> bool:
    """For most of it. Else it was always there, and a scanner has only seen under it from another angle."""
    # The cells of its rim are only partly covered, and make up half of a small thing.
    is_inside = _is_inside(cells)
    under = found.inner[is_inside] if is_inside.any() else found.inner
    if found.is_added:
        around = pose_about(found, scan)
        points = scan.about(around, around.radius, around.radius) + around.center
    else:
        points = reference.surface.about(under, CELL_MM).points
    is_near = (points > under.min(axis=0) - SAME_HEIGHT_MM) & (points < under.max(axis=0) + SAME_HEIGHT_MM)
    points = points[is_near.all(axis=1)].astype(np.float32)
    return not len(points) or bool(PartSurface(points).reaches(under, SAME_HEIGHT_MM).mean() < 0.5)


def _is_inside(cells: np.ndarray) -> np.ndarray:
    """Which of (N, 2) cells have all four neighbours among them."""
    places = cells @ (1, 1j)
    return np.asarray(np.isin(places[:, None] + (1, -1, 1j, -1j), places).all(axis=1))
