"""What has come or gone beside the fasteners. A cell without a return says nothing, so no shadow is a change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from boltsight import geometry
from boltsight.geometry.poses import Pose
from boltsight.inspection.changes.boxes import packed_cells, shape_of
from boltsight.inspection.registration.coverage import Covered, grid_of
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.surface import PartSurface
from boltsight.result import Change


@dataclass(frozen=True)
class _Rules:
    #: In mm: a cell differs from this height on, and a cluster is a change where so many cells differ by that one.
    differs_mm: float = 2.2
    change_mm: float = 6.0
    change_cells: int = 2
    least_cells: int = 5
    #: In cells, the least spread across its narrow way. A thinner one is an edge that is a little out, or a wire.
    least_spread: float = 0.62
    #: About a halt, a scan may lie so many rows out. That explains a cluster if this share then agrees, in mm.
    slip_rows: int = 12
    slipped_share: float = 0.6
    slipped_mm: float = 6.0
    #: A fastener's own cells: within this many radii and mm of its axis, from its seat to so many radii over its top.
    own_radii: float = 1.45
    own_mm: float = 3.0
    stud_radii: float = 2.0
    #: From another angle a scanner sees under things. Where this share of the old surface is still seen, or of the new
    #: one was before, nothing has changed.
    seen_share: float = 0.5


_RULES = _Rules()


@dataclass(frozen=True, eq=False)
class Difference:
    """A cluster of cells, in the reference's mm."""

    #: (N, 3): the surface that has come, or that has gone; and the one that it stands, or stood, on.
    outer: np.ndarray
    inner: np.ndarray
    is_added: bool
    #: False where it is so low that it counts only if it is a fastener.
    is_high: bool
    #: False where the scan may only lie a little out of place there.
    is_certain: bool = True

    @property
    def bounds(self) -> np.ndarray:
        points = np.concatenate([self.outer, self.inner])
        return np.array([points.min(axis=0) - CELL_MM / 2, points.max(axis=0) + CELL_MM / 2])

    def change(self, reference: Reference) -> Change:
        low, high = self.bounds
        extent = np.subtract(reference.to_input(high), reference.to_input(low))
        middle, (x, y, z) = (low + high) / 2, extent.round(6).tolist()
        return Change(
            "added" if self.is_added else "removed",
            reference.to_input(middle),
            (x, y, z),
            shape_of(self.outer, extent),
            reference.stretch_at(middle),
            cells=packed_cells(self.outer),
        )


@dataclass(frozen=True, eq=False)
class SurfaceComparison:
    #: Those that are beyond doubt. The cells of the others are `unsettled`.
    differences: Sequence[Difference]
    covered: Covered


def compare_surfaces(placed: RegisteredScan, reference: Reference) -> SurfaceComparison:
    grid, unsettled, found = grid_of(reference), 0, list(_differences(placed, reference))
    for difference in found:
        if difference.is_high and not difference.is_certain:
            unsettled |= grid.bits_of(difference.outer)
    covered = Covered(grid.bits_of(placed.compared()) & ~unsettled, unsettled)
    return SurfaceComparison([each for each in found if each.is_certain], covered)


def _differences(placed: RegisteredScan, reference: Reference) -> Iterator[Difference]:
    excess = CELL_MM * placed.overlay.excess
    cells = np.argwhere(abs(excess) > _RULES.differs_mm)
    if len(cells) < _RULES.least_cells:
        return
    heads = chain(*(placed.within(each, 3 * each.largest_radius) for each in (reference.seats, reference.struck)))
    cells = cells[~_at_a_head(cells, placed, list(heads))]
    for sign in (1, -1):
        own = cells[sign * excess[tuple(cells.T)] > 0]
        if len(own) < _RULES.least_cells:
            continue
        labels = geometry.euclidean_clusters(np.column_stack([own, np.zeros(len(own))]), 1.5)
        for label in np.flatnonzero(np.bincount(labels) >= _RULES.least_cells):
            cluster = own[labels == label]
            is_high = np.count_nonzero(sign * excess[tuple(cluster.T)] > _RULES.change_mm) >= _RULES.change_cells
            is_wide = np.linalg.eigvalsh(np.cov(cluster.T, bias=True))[0] > _RULES.least_spread**2
            if is_wide and (is_high or sign > 0):
                found = _difference(cluster, placed, sign > 0, bool(is_high))
                if placed.owns(found.outer.mean(axis=0)) and _is_real(found, cluster, placed, reference):
                    yield replace(found, is_certain=_lies_right(found, cluster, placed))


def _at_a_head(cells: np.ndarray, placed: RegisteredScan, heads: Sequence[MeasuredHead]) -> np.ndarray:
    at_one, plan = np.zeros(len(cells), bool), (cells[:, ::-1] + 0.5) @ (1, 1j)
    for head in heads:
        rises = np.linspace(-head.depth, _RULES.stud_radii * head.radius * (head.shape.middle == "stud"), 4)
        x, y, _ = placed.to_cells(head.center + np.outer(rises, head.axis)).T
        at_one |= (
            abs(plan[:, None] - x - 1j * y).min(axis=1) < (_RULES.own_radii * head.radius + _RULES.own_mm) / CELL_MM
        )
    return at_one


def _difference(cluster: np.ndarray, placed: RegisteredScan, is_added: bool, is_high: bool) -> Difference:
    overlay, plan = placed.overlay, cluster[:, ::-1] + 0.5
    now = overlay.heights[tuple(cluster.T)] - overlay.level(plan.mean(axis=0))
    surfaces = (placed.to_cells.inverse(np.column_stack([plan, z])) for z in (now, overlay.stored[tuple(cluster.T)]))
    outer, inner = list(surfaces)[:: 1 if is_added else -1]
    return Difference(outer, inner, is_added, is_high)


def _lies_right(found: Difference, cluster: np.ndarray, placed: RegisteredScan) -> bool:
    place = placed.uncertainty_at(pose_about(found, placed))
    if place.sideways_mm > CELL_MM or place.misregistered > 0.5 or (placed.halts and _has_slipped(cluster, placed)):
        return False
    return found.is_added or place.misregistered < 0.01


def _has_slipped(cluster: np.ndarray, placed: RegisteredScan) -> bool:
    """Whether what it shows was stored a few rows on, and what was stored there shows as many rows back."""
    overlay, (rows, columns) = placed.overlay, cluster.T
    now, stored = overlay.heights - overlay.level(cluster.mean(axis=0)[::-1]), overlay.stored
    slips = np.arange(-_RULES.slip_rows, _RULES.slip_rows + 1)[:, None]
    on, back = (np.clip(rows + way * slips, 0, len(now) - 1) for way in (1, -1))
    gaps = now[rows, columns] - stored[on, columns], now[back, columns] - stored[rows, columns]
    # What lies in a shadow does not speak against it.
    differs = (CELL_MM * np.abs(gaps) > _RULES.slipped_mm).any(axis=0)
    return bool((1 - differs.mean(axis=1)).max() > _RULES.slipped_share)


def _is_real(found: Difference, cluster: np.ndarray, placed: RegisteredScan, reference: Reference) -> bool:
    """A thing that has come hides what was under it; and what one that has gone lays bare was hidden before."""
    if found.is_added:
        around = pose_about(found, placed)
        now = placed.about(around, around.radius, around.radius) + around.center
        surface = PartSurface(now.astype(np.float32))
    else:
        surface = reference.surface.about(found.inner, CELL_MM)
    # The cells of its rim are only partly covered, and make up half of a small thing.
    is_inside = _is_inside(cluster)
    hidden = found.inner[is_inside] if is_inside.any() else found.inner
    return bool(surface.reaches(hidden, 0.6 * CELL_MM).mean() < _RULES.seen_share)


def _is_inside(cluster: np.ndarray) -> np.ndarray:
    """Which of (N, 2) cells have all four neighbours among them."""
    places = cluster @ (1, 1j)
    return np.asarray(np.isin(places[:, None] + (1, -1, 1j, -1j), places).all(axis=1))


def pose_about(found: Difference, placed: RegisteredScan) -> Pose:
    """Its radius reaches all of the difference, and its axis points toward the scanner."""
    low, high = found.bounds
    return Pose((low + high) / 2, CELL_MM * placed.to_cells.linear[2], float(np.linalg.norm(high - low)) / 2 + CELL_MM)
