"""Changes as boxes with their surfaces: merged over a pass's looks, and known again in a later pass."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain

import numpy as np

from boltsight import geometry
from boltsight.inspection.registration.coverage import from_text, to_text
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.inspection.registration.residual_map import APART_MM
from boltsight.reference.surface import PartSurface
from boltsight.result import Change

#: A pass with more changes than this is of something else, and to list the rest would only fill the memory.
MOST_CHANGES = 500
#: In mm. The corners of a change's box rest on single cells, so two passes give them only this well.
SAME_BOX_MM = 2 * APART_MM
#: Fewer cells are no change: glare and strays make as many.
LEAST_CELLS = 5
#: A bar is so many times as long as it is wide, a sheet as wide as it is thick, and a shaft as deep as it is wide.
SLENDER = 3.0


def merged(changes: Sequence[Change], more: Sequence[Change]) -> list[Change]:
    """With some more. Each becomes one with those of its kind that its box meets, or that make one bar with it.

    Past the limit, further changes of a kind become one that counts them, so that none goes untold.
    """
    kept = list(changes)
    boxes = _boxes_of(kept if more else ())
    for new in more:
        joined, places = _joined(new, kept, boxes)
        for at in reversed(places):
            del kept[at]
        kept.append(joined)
        boxes = np.concatenate([np.delete(boxes, places, axis=0), _boxes_of([joined])])
    return kept


def _boxes_of(changes: Sequence[Change]) -> np.ndarray:
    """(N, 2, 3): each one's center and extent."""
    return np.fromiter(chain.from_iterable((*each.center, *each.extent) for each in changes), float).reshape(-1, 2, 3)


def _joined(new: Change, changes: Sequence[Change], boxes: np.ndarray) -> tuple[Change, list[int]]:
    """What a new one becomes, and the places of those that it takes in."""
    gaps = (abs(boxes[:, 0] - new.center) - (boxes[:, 1] + new.extent) / 2).max(axis=1)
    # A bar goes on over a gap of at most its own length.
    near = np.flatnonzero(gaps <= np.maximum(boxes[:, 1].max(axis=1), max(new.extent))).tolist()
    met = [at for at in near if _are_one(changes[at], new, gaps[at])]
    if met or not (len(changes) >= MOST_CHANGES or new.count):
        return reduce(_united, (changes[at] for at in met), new), met
    counting = [at for at, each in enumerate(changes) if each.count and each.change == new.change]
    rest = [changes[at] for at in counting]
    box = reduce(_united, rest, replace(new, cells=""))
    return replace(box, label="unknown", count=sum(each.count or 1 for each in (new, *rest)), cells=""), counting


def is_the_same(change: Change, earlier: Change, mm_per_unit: float) -> bool:
    """Whether it fills the box of an earlier pass's change, and shows no surface that that did not."""
    gaps_mm = mm_per_unit * abs(np.subtract(_corners(change), _corners(earlier)))
    if change.change != earlier.change or change.count or gaps_mm.max() > SAME_BOX_MM:
        return False
    if not earlier.cells:  # as a history of version 2 stored it
        return True
    is_known = PartSurface(unpacked_cells(earlier.cells)).reaches(unpacked_cells(change.cells), APART_MM)
    return bool(np.count_nonzero(~is_known) < LEAST_CELLS)


def _are_one(first: Change, second: Change, gap: float) -> bool:
    is_alike = first.change == second.change and not (first.count or second.count)
    return is_alike and (gap <= 0 or _goes_on_in(first, second, gap) or _goes_on_in(second, first, gap))


def _goes_on_in(bar: Change, other: Change, gap: float) -> bool:
    """Whether the other lies on a bar's line. A bar is not seen over a shadow, or a rib as high as itself."""
    if bar.label != "bar" or gap > max(bar.extent) or not (bar.cells and other.cells):
        return False
    own = unpacked_cells(bar.cells)
    middle = own.mean(axis=0)
    direction = np.linalg.eigh(np.cov(own.T))[1][:, 2]
    aside_mm = np.linalg.norm(np.cross(unpacked_cells(other.cells) - middle, direction), axis=1)
    return bool(np.median(aside_mm) < SAME_BOX_MM)


def _united(first: Change, second: Change) -> Change:
    corners = np.array([*_corners(first), *_corners(second)])
    low, high = corners.min(axis=0), corners.max(axis=0)
    center, extent = (tuple(each.round(6).tolist()) for each in ((low + high) / 2, high - low))
    if not (first.cells and second.cells):
        return replace(second, center=center, extent=extent, cells="")
    surface = np.concatenate([unpacked_cells(first.cells), unpacked_cells(second.cells)])
    return replace(
        second, center=center, extent=extent, label=shape_label(surface, high - low), cells=packed_cells(surface)
    )


def shape_label(surface: np.ndarray, extent: np.ndarray) -> str:
    """A `bar`, a `sheet` or a `lump`, by the (N, 3) points of its outer surface and by its box."""
    _, width, length = np.sqrt(np.linalg.eigvalsh(np.cov(surface.T)).clip(0))
    if length > SLENDER * width:
        return "bar"
    thickness, breadth, _ = np.sort(extent)
    return "sheet" if breadth > SLENDER * thickness else "lump"


def nearest_in_plan(points: np.ndarray, others: np.ndarray, reach: float | None = None) -> np.ndarray:
    """For each of (N, 3) points, the index of the nearest other one in x and y. It is -1 where none is within reach."""
    if not len(others):
        return np.full(len(points), -1)
    to_plan = np.array([1, 1, 0], np.float32)
    return np.asarray(geometry.Index(others * to_plan).nearest(points * to_plan, 1, reach)[0][:, 0])


def packed_cells(points_mm: np.ndarray) -> str:
    """To the nearest cell, each once."""
    cells = np.unique(np.rint(points_mm / CELL_MM).astype("<i4"), axis=0)
    return to_text(cells.T.tobytes())


def unpacked_cells(cells: str) -> np.ndarray:
    return np.frombuffer(from_text(cells), "<i4").reshape(3, -1).T.astype(np.float32) * CELL_MM


def _corners(change: Change) -> tuple[np.ndarray, np.ndarray]:
    half = np.divide(change.extent, 2)
    return change.center - half, change.center + half
