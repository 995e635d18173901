"""Which faults are planted where, round by round. The same reference always gets the same ones."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from boltsight.geometry.planes import least_squares_plane
from boltsight.geometry.poses import Pose
from boltsight.reference import Expected, Limits, Reference
from boltsight.reference.heads import PATCH_REACH
from boltsight.reference.places import Places
from boltsight.reference.surface import SURFACE_VOXEL_MM
from boltsight.trial.faults import FaultKind, PlantedFault
from boltsight.trial.placing import is_whole

#: One in so many neighbours has a fault in a round. Many more would look like another specimen, or a drifted scanner.
APART = 4

# What a fastener gets, one after the other. The curves need more plantings than a plain share does.
_CYCLE: Sequence[FaultKind] = ("turn", "lift", "missing", "turn", "lift")
# In limits: the sizes of turns and lifts. They lie 10% apart, and none lies right on the limit.
_SIZES = 1.1 ** np.arange(-9.5, 15)
# In mm: from a stone that is just high enough for a change to one that no scan should miss.
_STONE_WIDTHS_MM = np.geomspace(9, 36, 16)
# About so many plantings give a curve to each of the few commonest kinds and sizes.
_WANTED_PLANTINGS = 1000
# Each fastener then gets three faults, however many fasteners there are.
_LEAST_ROUNDS = 3 * APART
# On a few fasteners, further rounds only repeat the same errors.
_MOST_ROUNDS = 120
# No more spots for stones are used.
_MOST_SPOTS = 60
# So many places on the surface are looked at to find them.
_TRIED_SPOTS = 1500
# In mm: stones that lie nearer to each other could become one change.
_SPOTS_APART_MM = 50.0
# In mm: how uneven a spot may be.
_FLAT_MM = 1.5
# A spot has at least this share of the points that a whole disc would have.
_WHOLE_SHARE = 0.8
# The cosine of the steepest spot against the nearest fastener's seat, 25°.
_LEAST_FACING = 0.9
# In its radii: a stone lies this far from a fastener's axis, which is clear of its washer.
_CLEAR_OF_HEAD = 1.5


def usual_rounds(reference: Reference) -> int:
    return min(max(math.ceil(APART * _WANTED_PLANTINGS / len(reference.bolts)), _LEAST_ROUNDS), _MOST_ROUNDS)


class Schedule:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        rng = np.random.default_rng(0)
        count = len(reference.bolts)
        # Ids run along the travel, so these groups are neighbours. Each member has its turn in another round.
        groups = np.tile(np.arange(APART), (math.ceil(count / APART), 1))
        self._turns = rng.permuted(groups, axis=1).ravel()[:count]
        self._starts = rng.integers(len(_CYCLE), size=count)

    @cached_property
    def spots(self) -> list[Pose]:
        """Open, flat places on the watched surface, each with room for the largest stone."""
        rng, reference = np.random.default_rng(0), self._reference
        tiles = reference.surface.tiles.values()
        share = _TRIED_SPOTS / max(1, sum(map(len, tiles)))
        tried = np.concatenate([piece[rng.random(len(piece)) < share] for piece in reference.surface.pieces()])
        spots = Places[Pose]()
        for center in rng.permutation(tried).astype(np.float64):
            if len(spots) < _MOST_SPOTS and not spots.within(center, _SPOTS_APART_MM):
                for spot in _spot_at(center, reference):
                    spots.add(spot)
        return list(spots)

    def faults(self, number: int) -> dict[Pose, PlantedFault]:
        """Those of a round, by head or spot."""
        rng = np.random.default_rng([1, number])
        visit, turn = divmod(number, APART)
        faults = dict[Pose, PlantedFault]()
        for at in np.flatnonzero(self._turns == turn).tolist():
            bolt = self._reference.bolts[at]
            faults[bolt.head] = self._fault(_CYCLE[(self._starts[at] + visit) % len(_CYCLE)], bolt, rng)
        heads = Places(faults)
        # A spot meets other heads at each visit, as it gets no stone beside a head that has a fault.
        for spot in self.spots[(turn + visit) % APART :: APART]:
            if not heads.within(spot.center, spot.radius + PATCH_REACH * heads.largest_radius):
                faults[spot] = PlantedFault("stone", round(float(rng.choice(_STONE_WIDTHS_MM)), 1))
        return faults

    def _fault(self, kind: FaultKind, bolt: Expected, rng: np.random.Generator) -> PlantedFault:
        limits = self._reference.limits
        if kind == "missing":
            return PlantedFault(kind)
        if kind == "turn" and bolt.limits.turn_deg != "off":
            limit_deg = Limits().turn_deg if limits.turn_deg == "off" else limits.turn_deg
            return PlantedFault(kind, round(float(limit_deg) * float(rng.choice(_SIZES)), 2))
        return PlantedFault("lift", round(limits.lift_mm * float(rng.choice(_SIZES)), 3))


def _spot_at(center: np.ndarray, reference: Reference) -> Iterator[Pose]:
    """One, or none."""
    radius = float(_STONE_WIDTHS_MM[-1]) / 2
    seats = reference.seats
    near = seats.within(center, radius + PATCH_REACH * seats.largest_radius)
    if any(math.hypot(*head.to_local(center)[:2]) < radius + _CLEAR_OF_HEAD * head.radius for head in near):
        return
    if any(zone.meets(center + np.array([[-radius], [radius]])) for zone in reference.zones):
        return
    points = reference.surface.about(center[None], radius).points
    points = points[np.linalg.norm(points - center, axis=1) < radius]
    if len(points) < _WHOLE_SHARE * math.pi * (radius / SURFACE_VOXEL_MM) ** 2:
        return
    if not is_whole(points - center, radius):
        return
    plane = least_squares_plane(points)
    facing = plane.normal @ seats.nearest(center, 1)[0].axis
    if abs(facing) > _LEAST_FACING and abs(plane.distances(points)).max() < _FLAT_MM:
        yield Pose(center, np.sign(facing) * plane.normal, radius)
