"""The fasteners that a scan shows, against those of a type. Lengths are in mm, and costs are log-likelihoods.

Snow hides fasteners, and faults take some away, but neither adds any. So a vehicle is of another type where it shows
some that this one does not have. They are compared by their makes and their lanes, which no speed or halt changes.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boltsight.errors import InputError, NotSearched
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.geometry.transforms import Transform, corners_of
from boltsight.inspection.certainty import DECISIVE, LIKELY
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.inspection.registration.residual_map import SAME_HEIGHT_MM
from boltsight.inspection.registration.tracking.beam_search import FASTEST
from boltsight.inspection.registration.tracking.window import MOST_ASIDE
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference

#: `x` is across the travel. `slack` is how far from its place it may be. `height` is NaN where it was not measured.
FASTENER = np.dtype([("x", float), ("y", float), ("slack", float), ("height", float), ("kind", object)])

# What a fastener that fits says for its type. It takes three to make up for one that is odd.
_FITTING = 1.0
# So many paths go on: about one for each fastener of a large unit.
_PATHS = 24
# No fastener lies farther from its place than a whole pass may.
_FARTHEST_MM = MOST_ASIDE * CELL_MM


@dataclass(frozen=True, eq=False)
class Layout:
    """Some fasteners in a scanner's frame, and the (2, 2) lowest and highest x and y of the surface about them."""

    fasteners: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of_type(cls, reference: Reference, to_scanner: Transform) -> Self:
        """In the order of its bolts, and then those that were struck out."""
        corners = to_scanner(corners_of(reference.surface.bounds))[:, :2]
        rings_mm = {screw.head: 2 * cap.radius for cap, screws in reference.screws.items() for screw in screws}
        fasteners = []
        for head in (*(bolt.head for bolt in reference.bolts), *reference.struck_out):
            # What spins with a wheel may be met anywhere on its ring, or else anywhere across the view.
            slack = rings_mm.get(head, 0.0 if head.stays_in_place else np.ptp(corners[:, 0]))
            fasteners.append((*to_scanner(head.center)[:2], slack, head.height or np.nan, head.kind))
        return cls(np.array(fasteners, FASTENER), np.array([corners.min(axis=0), corners.max(axis=0)]))

    @classmethod
    def found_in(cls, frames: Iterable[Frame], speed: float, pipeline: Pipeline) -> Self:
        """In one scanner's stacked frames, which were taken at this speed against the nominal one."""
        fasteners, spans = [], [(np.inf, -np.inf)]
        for stacked in frames:
            frame, mm = stacked.with_points, MM_PER_UNIT[stacked.units or "mm"]
            points = frame.points * np.array([1, speed, 1], frame.points.dtype)
            with suppress(InputError, NotSearched):  # it is nearly empty, or its own result will tell of the error
                for bolt in pipeline.find_bolts(pipeline.prepare(replace(frame, points=points))).bolts:
                    x, y = mm * bolt.center[0], mm * bolt.center[1]
                    if not any(low < y < high for low, high in spans):  # frames may overlap, or come back
                        fasteners.append((x, y, 0.0, bolt.height_mm or np.nan, bolt.kind))
            spans.append((mm * points[:, 1].min(), mm * points[:, 1].max()))
        lows, highs = np.transpose(spans)
        return cls(np.array(fasteners, FASTENER), np.array([[-np.inf, lows.min()], [np.inf, highs.max()]]))

    def along(self, heading: int) -> np.ndarray:
        """Its fasteners, with y counted from the end that comes first."""
        fasteners = self.fasteners.copy()
        fasteners["y"] = heading * (fasteners["y"] - self.bounds[int(heading < 0), 1])
        return fasteners


@dataclass(frozen=True, eq=False)
class LayoutMatch:
    """The likeliest way to take a scan's fasteners for a type's."""

    cost: float
    #: For each of the type's: whether the scan shows it.
    is_shown: np.ndarray
    #: That some stretch of the scan shows another unit than the type's.
    foreign_evidence: float


def match_layout(found: Layout, of_type: Layout) -> LayoutMatch:
    """The vehicle may have come from either side."""
    seen = found.along(1)
    seen = seen[np.argsort(seen["y"])]
    (left, start), (right, end) = of_type.bounds
    limits = {"x": (left, right), "y": (0.0, end - start)}
    return min((_matched(seen, of_type.along(heading), limits) for heading in (1, -1)), key=lambda each: each.cost)


def worst_run(costs: np.ndarray) -> float:
    """The most that some neighbours cost together, less what those among them that fit make up for."""
    sums = np.cumsum(np.append(0.0, costs - _FITTING))
    return float((sums - np.minimum.accumulate(sums)).max())


def _matched(seen: np.ndarray, stored: np.ndarray, limits: Mapping[str, tuple[float, float]]) -> LayoutMatch:
    """`limits` are those of the type's surface, by axis."""
    places, costs = _best_path(seen, stored)
    paired = np.flatnonzero(places >= 0)
    own, uses = stored[places[paired]], np.bincount(places[paired], minlength=len(stored))
    # Levers swing. So a fastener that is out of its place counts only where another is absent, or seems to come twice.
    has_only_moved = (abs(own["y"][:, None] - stored["y"][uses != 1]) > _FARTHEST_MM).all(axis=1)
    against = costs.copy()
    against[paired[has_only_moved]] = _make_costs(seen[paired], own)[has_only_moved]
    # What lies beyond the type's surface may be a neighbour's, or a part that its reference leaves out.
    is_within = np.ones(len(seen), bool)
    for axis, (low, high) in limits.items() if len(own) else ():
        on_type = seen[axis] + np.interp(seen["y"], seen["y"][paired], own[axis] - seen[axis][paired])
        is_within &= (low <= on_type) & (on_type <= high)
    return LayoutMatch(float(costs.sum()), uses > 0, worst_run(against[is_within]))


def _best_path(seen: np.ndarray, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each seen fastener: its place among the stored ones, or -1; and its cost.

    It is a beam search. A path's state is its last pair of a seen and a stored fastener, and at first the two ends.
    """
    last_seen = last_stored = np.zeros(1, FASTENER)
    totals, every, steps = np.zeros(1), np.arange(len(stored)), []
    for at in range(len(seen)):
        fastener = seen[at : at + 1]
        pairing = _make_costs(fastener, stored) + _place_costs(fastener, stored, last_seen, last_stored)
        # Each stored one is reached by its best path. And each path may pass this one over as foreign.
        best = (totals[:, None] + pairing).argmin(axis=0)
        before = np.append(best, np.arange(len(totals)))
        places = np.append(every, np.full(len(totals), -1))
        costs = np.append(pairing[best, every], np.full(len(totals), DECISIVE))
        kept = np.argsort(totals[before] + costs, kind="stable")[:_PATHS]
        steps.append((before := before[kept], places := places[kept], costs := costs[kept]))
        totals, last_seen, last_stored = totals[before] + costs, last_seen[before], last_stored[before]
        last_seen[places >= 0], last_stored[places >= 0] = fastener, stored[places[places >= 0]]
    path, places, costs = 0, np.empty(len(seen), int), np.empty(len(seen))
    for at in reversed(range(len(seen))):
        path, places[at], costs[at] = (each[path] for each in steps[at])
    return places, costs


def _make_costs(seen: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """What was not measured costs nothing."""
    is_other_kind = (seen["kind"] != stored["kind"]) & seen["kind"].astype(bool) & stored["kind"].astype(bool)
    return np.asarray(LIKELY * is_other_kind + np.nan_to_num(_cost_of(seen["height"] - stored["height"])))


def _place_costs(seen: np.ndarray, stored: np.ndarray, last_seen: np.ndarray, last_stored: np.ndarray) -> np.ndarray:
    """(paths, stored): of taking one seen fastener for each stored one, after each path's last pair."""
    slack = stored["slack"] + last_stored["slack"][:, None]
    seen_x, seen_y = ((seen[axis] - last_seen[axis])[:, None] for axis in "xy")
    stored_x, stored_y = (stored[axis] - last_stored[axis][:, None] for axis in "xy")
    across = np.maximum(abs(stored_x - seen_x) - slack, 0)
    along = np.maximum(abs(stored_y - seen_y) - slack, 0)
    # Each of the two pairs has its error. The way between them has long tails, as the vehicle may halt or roll back.
    sigmas_along = along / (SAME_HEIGHT_MM + seen_y * (1 - 1 / FASTEST))
    costs = _cost_of(across / np.sqrt(2)) + np.log1p(sigmas_along**2)
    leap = abs(stored_y) - slack - FASTEST * seen_y
    return np.where(np.maximum(across, leap) < _FARTHEST_MM, costs, np.inf)


def _cost_of(errors_mm: np.ndarray) -> np.ndarray:
    """Any one reading may be odd, as where a part has moved or is dirty."""
    return np.asarray(np.minimum((errors_mm / SAME_HEIGHT_MM) ** 2, LIKELY))
