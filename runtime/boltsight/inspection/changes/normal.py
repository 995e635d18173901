"""Changes that a person has called normal, known again in a scan.

They do not join the sound passes. Those explain one window at a time, so a small thing would explain the edges of a
larger one. Here the whole thing has to be there again, and nothing more.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from boltsight.frame import MM_PER_UNIT
from boltsight.geometry.height_maps import highest_points
from boltsight.geometry.transforms import bounds_of
from boltsight.inspection.certainty import MINOR_SHARE
from boltsight.inspection.changes.boxes import SAME_BOX_MM, is_the_same, nearest_in_plan
from boltsight.inspection.changes.differences import Difference
from boltsight.inspection.changes.regions import groups_of
from boltsight.inspection.changes.sound_maps import heights_mm
from boltsight.inspection.changes.steps import MOST_RIDE_MM, WINDOW_CELLS, HeightRanges
from boltsight.inspection.registration.reference_map import CELL_MM, MOST_SWING
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.residual_map import APART_MM
from boltsight.inspection.registration.rigid.evidence import MAX_STRAIN
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.normal import NormalChange
from boltsight.reference.surface import PartSurface
from boltsight.reference.zones import Zone

# As it swings, it may rise or sink by this share of its clearance. What lies on a surface keeps its height.
_HEIGHT_SHARE = 1 / 3
# A difference with more than so many times its cells is a larger thing. One cell more on each side does less.
_MOST_GROWTH = 2.0


class NormalChanges:
    """Those of a reference, in one scan. Each explains one thing, as nothing can be in two places."""

    def __init__(self, reference: Reference, scan: RegisteredScan) -> None:
        self._reference = reference
        self._scan = scan
        #: Those that the scan has shown.
        self.seen = list[NormalChange]()

    def unexplained(self, differences: Sequence[Difference]) -> Sequence[Difference]:
        for normal in self._reference.normal_changes:
            if differences and not normal.is_bolt and (explained := self._explained_by(normal, differences)):
                self.seen.append(normal)
                differences = [each for each in differences if each not in explained]
        return differences

    def explain_bolt(self, head: MeasuredHead) -> bool:
        for normal in self._reference.normal_changes:
            if normal.is_bolt and normal not in self.seen and self._is_its_bolt(normal, head):
                self.seen.append(normal)
                return True
        return False

    def _is_its_bolt(self, normal: NormalChange, head: MeasuredHead) -> bool:
        reference = self._reference
        mm_per_unit = MM_PER_UNIT[reference.units]
        offset_mm = mm_per_unit * np.subtract(reference.to_input(head.center), normal.box.center)
        aside_mm = np.linalg.norm(np.cross(offset_mm, head.axis))
        most_mm = (CELL_MM * MOST_SWING, MOST_RIDE_MM) if reference.is_long else (SAME_BOX_MM, SAME_BOX_MM)
        narrower, wider = sorted((head.width, mm_per_unit * normal.box.extent[0]))
        is_in_reach = aside_mm < most_mm[0] and abs(offset_mm @ head.axis) < most_mm[1]
        return bool(is_in_reach and wider < (1 + MAX_STRAIN) * narrower)

    def _explained_by(self, normal: NormalChange, differences: Sequence[Difference]) -> list[Difference]:
        reference, scan = self._reference, self._scan
        if not len(normal.surface):
            mm_per_unit = MM_PER_UNIT[reference.units]
            return [each for each in differences if is_the_same(each.change(reference), normal.box, mm_per_unit)]
        is_added = normal.box.change == "added"
        reach = Zone(bounds_of(normal.surface) + np.array([[-MOST_RIDE_MM], [MOST_RIDE_MM]]))
        near = [each for each in differences if each.is_added == is_added and reach.meets(each.bounds)]
        if not near:
            return []
        # What has gone is a piece of the reference, and stays where that has it.
        may_swing = reference.is_long and is_added
        found = np.concatenate([_in_scan(each.outer, scan) for each in near])
        thing = _laid_on(found, _in_scan(normal.surface, scan), MOST_SWING if may_swing else 1)
        parts = [each for each in near if _is_part_of(thing, each, scan, may_swing=may_swing)]
        return parts if parts and _is_shown(thing, parts, scan) else []


def _in_scan(points: np.ndarray, scan: RegisteredScan) -> np.ndarray:
    """From the reference's mm to the scan's cells: x is a column, and y a row."""
    return scan.to_cells(points).astype(np.float32)


def _laid_on(found: np.ndarray, thing: np.ndarray, reach: int) -> np.ndarray:
    """The thing's (N, 3) cells after the least turn and shift that put most of them over the found ones."""
    middle = thing[:, :2].mean(axis=0)
    plan = (thing[:, :2] - middle) @ (1, 1j)
    radius = max(1.0, abs(plan).max())
    # One step of the turn moves its far end by a cell, and that end swings no farther than the rest may.
    steps = int(min(reach, radius))
    moves = np.array(list(product(range(-steps, steps + 1), range(-reach, reach + 1), range(-reach, reach + 1))))
    moves = moves[np.argsort((moves**2).sum(axis=1), kind="stable")]
    turns = np.exp(1j * moves[:, 0] / radius)
    shifts = moves[:, 1:] @ (1, 1j)
    half = math.ceil(radius) + 2 * reach + 1
    centered = np.column_stack([found[:, :2] - np.floor(middle) + half, found[:, 2]]).astype(np.float32)
    is_found = np.isfinite(highest_points(centered, 2 * half + 1, 2 * half + 1))
    sample = plan[:: math.ceil(len(plan) / WINDOW_CELLS)]
    tried = turns[:, None] * sample + (shifts + (middle % 1 + half) @ (1, 1j))[:, None]
    best = is_found[tried.imag.astype(int), tried.real.astype(int)].sum(axis=1).argmax()
    laid = turns[best] * plan + shifts[best] + middle @ (1, 1j)
    return np.column_stack([laid.real, laid.imag, thing[:, 2]]).astype(np.float32)


def _is_part_of(thing: np.ndarray, difference: Difference, scan: RegisteredScan, *, may_swing: bool) -> bool:
    """Whether a difference has no surface but that of the thing's (N, 3) cells."""
    outer, inner = _in_scan(difference.outer, scan), _in_scan(difference.inner, scan)
    if len(outer) > _MOST_GROWTH * len(thing):
        return False
    clearance_mm = CELL_MM * float(np.median(outer[:, 2] - inner[:, 2])) if may_swing else 0.0
    most_rise = min(MOST_RIDE_MM, _HEIGHT_SHARE * clearance_mm) / CELL_MM
    lowered = outer.copy()
    lowered[:, 2] -= _rises(outer, thing).clip(-most_rise, most_rise)
    # What hangs clear also bends, or is seen from another side, but not by so much that a lump on it would pass.
    reach_mm = np.clip(MINOR_SHARE * clearance_mm, APART_MM, SAME_BOX_MM)
    is_known = PartSurface(thing).reaches(lowered, reach_mm / CELL_MM)
    return not groups_of(np.floor(outer[~is_known, :2]).astype(np.int64))


def _rises(outer: np.ndarray, thing: np.ndarray) -> np.ndarray:
    """For each of (N, 3) cells, how far it lies over the thing's if that has only been lifted and tilted."""
    nearest = nearest_in_plan(outer, thing)
    terms = np.column_stack([outer[:, :2] - outer[:, :2].mean(axis=0), np.ones(len(outer))])
    return np.asarray(terms @ np.linalg.lstsq(terms, outer[:, 2] - thing[nearest, 2], rcond=None)[0])


def _is_shown(thing: np.ndarray, parts: Sequence[Difference], scan: RegisteredScan) -> bool:
    """Whether the scan shows the rest of it too, which a sound pass may have explained. Else it is a smaller thing."""
    heights = heights_mm(scan) / CELL_MM
    outer = np.concatenate([_in_scan(each.outer, scan) for each in parts])
    inner = np.concatenate([_in_scan(each.inner, scan) for each in parts])
    is_added = parts[0].is_added
    now = outer if is_added else inner
    level = np.median(heights[now[:, 1].astype(int), now[:, 0].astype(int)] - now[:, 2])
    halfway = thing[:, 2] + np.median(_rises(outer, thing) - (outer[:, 2] - inner[:, 2]) / 2) + level
    columns, rows = np.floor(thing[:, :2]).astype(int).T
    is_in_view = np.isin(rows, np.flatnonzero(np.isfinite(heights).any(axis=1)))
    at = rows[is_in_view], columns[is_in_view].clip(0, heights.shape[1] - 1)
    sign = 1 if is_added else -1
    is_shown = HeightRanges.of(sign * heights).highs[at] > sign * halfway[is_in_view]
    return bool(np.count_nonzero(~is_shown) < MINOR_SHARE * len(is_shown))  # which may be in a shadow
