"""A stored fastener, made ready to be compared. Points are in its own frame, and zones in its radii.

A head repeats itself in a turn, and a wire, a pin, a tab or a shadow does not. So its points are laid over each other,
which fills the shadows and sharpens the edges, after those that stand out from their counterparts are set aside.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.fasteners import KINDS
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes, convert
from boltsight.geometry.layers import near_rows
from boltsight.geometry.poses import basis_about
from boltsight.geometry.rings import distances_from_axis, ring
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.surface_fit import STRETCH, X, Y, median
from boltsight.jit import inlined, kernel
from boltsight.reference.heads import PATCH_REACH, MeasuredHead
from boltsight.reference.packed import Packed

#: A small reference's are used again and again, and any by several scanners. Each takes about 150 kB.
KEPT_TEMPLATES = 256


class _Sampling(NamedTuple):
    #: A hexagon's corners end at 1.15, and a square's at 1.41. Locks lie within the second reach.
    head_reach: float = 1.3
    square_reach: float = 1.5
    lock_reach: float = 2.3
    #: The most points kept in the head's middle, on its rim, about it, on the seat beyond, and farther out; and
    #: of those about it that stand out, as a lock does.
    most_points: tuple[int, ...] = (1500, 2000, 1300, 700, 0, 900)
    #: Cells: of the images of the whole patch, in radii and at least in mm; of the head's, in spacings.
    coarse: float = 1 / 6
    coarse_mm: float = 1.4
    folded: float = 0.75
    unfolded: float = 1.1
    blunt: float = 1.8
    tops: float = 1.3
    #: What stands out lies this far over its counterparts, in mm and in standard deviations of the noise.
    out_mm: float = 0.7
    out_sigmas: float = 3.0
    #: A recess ends within this.
    recess: float = 0.7


@dataclass(frozen=True)
class _Settling:
    #: The standard deviations of a pose's entries while a head is fitted to itself: only its middle and stretch move.
    sigmas: tuple[float, ...] = (1.0, 1.0, 1e-6, 0.15, 1e-6, 1e-6, 1e-6, 1e-6)
    #: In radii, the cells of each round, at least. The first are blunt, to reach a head that is drawn out by 30%.
    cells: tuple[float, ...] = (0.12, 0.08, 0.0, 0.0)
    farthest: float = 0.3
    #: A recess is taken for a cross or a slot where that fits better by so many standard deviations.
    other_drive: float = 3.5
    #: Heights that differ by less than this many radii say nothing of it: a stretched dome fits a half turn best too.
    drive_floor: float = 0.08


_SAMPLING, _SETTLING = _Sampling(), _Settling()


def frame_of(head: MeasuredHead) -> np.ndarray:
    """Takes offsets from its center into its frame, in which y is as near to the travel as can be."""
    along, back, up = basis_about(head.axis[[1, 2, 0]])[:, [2, 0, 1]]
    return np.column_stack([-back, along / head.stretch, up])


def thinned(offsets: np.ndarray, head: MeasuredHead, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Of (N, 3) points about a head, those that are worth keeping: as they came, and in its frame.

    They are drawn at random, since thinning by voxels would shift a noisy plane by a part of its noise.
    """
    offsets = np.ascontiguousarray(offsets, np.float32)
    return _thinned(offsets, in_frame(offsets, head), float(head.radius), reach_of(head) + 0.1, float(spacing))


def in_frame(offsets: np.ndarray, head: MeasuredHead) -> np.ndarray:
    return geometry.transform(offsets, frame_of(head))


def reach_of(head: MeasuredHead) -> float:
    return _SAMPLING.square_reach if head.shape.sides == 4 else _SAMPLING.head_reach


@inlined
def _lots(x: Lanes, y: Lanes, draw: int) -> Lanes:
    """Under 65,536. They go by the points' places, so that one point more or less changes no other's."""
    place = convert(x * 9 + (5000 + draw), np.int32) * 73856093 ^ convert(y * 9 + 5000, np.int32) * 19349663
    return convert(place * 40503 >> 12 & 0xFFFF, np.float32)


@kernel
def some(points: np.ndarray, about: int) -> np.ndarray:
    """About so many of (N, 3) points, at random."""
    lanes.keep_loops()
    rows, share, count = np.empty(len(points) + WIDTH, np.int32), 65536 * about / max(1, len(points)), 0
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        count = blocks.append_where(
            rows, count, (_lots(x, y, about) < share) & blocks.present(len(points) - first), first
        )
    return blocks.taken(points, rows[:count])


@kernel
def _thinned(
    offsets: np.ndarray, local: np.ndarray, radius: float, reach: float, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    lanes.keep_loops()
    near = near_rows(local, radius, spacing)
    if len(near) < len(local):
        offsets, local = blocks.taken(offsets, near), blocks.taken(local, near)
    zones, counts, shares = _zones(local, radius, reach), np.zeros(6, np.int64), np.empty(6, np.float32)
    for first in range(0, len(local), WIDTH):
        for zone in range(6):
            counts[zone] += lanes.count_bits(
                (lanes.load(zones, first, WIDTH) == zone) & blocks.present(len(local) - first)
            )
    for zone in range(6):
        shares[zone] = 65536 * _SAMPLING.most_points[zone] / max(counts[zone], 1)
    rows, count = np.empty(len(local) + WIDTH, np.int32), 0
    for first in range(0, len(local), WIDTH):
        x, y, _ = blocks.rows(local, first)
        is_drawn = _lots(x, y, 0) < lanes.load_each(shares, lanes.load(zones, first, WIDTH), 1)
        count = blocks.append_where(rows, count, is_drawn & blocks.present(len(local) - first), first)
    return blocks.taken(offsets, rows[:count]), blocks.taken(local, rows[:count])


@kernel
def _zones(local: np.ndarray, radius: float, reach: float) -> np.ndarray:
    """Each point's place in `most_points`, with a block to spare."""
    lanes.keep_loops()
    zones, heights, count = np.empty(len(local) + WIDTH, np.int32), np.empty(len(local) // 7 + 2, np.float32), 0
    for first in range(0, len(local), WIDTH):
        (x, y, _), zone = blocks.rows(local, first), lanes.splat(0, WIDTH)
        for bound in (_SAMPLING.recess, reach, _SAMPLING.lock_reach, PATCH_REACH):
            zone = lanes.where_less(x * x + y * y, (bound * radius) ** 2, zone, zone + 1)
        lanes.store(zones, first, zone)
    for p in range(0, len(local), 7):
        heights[count], count = local[p, 2], count + (zones[p] == 2)
    limit = blocks.median(heights[:count]) + _SAMPLING.out_mm
    for first in range(0, len(local), WIDTH):
        zone = lanes.load(zones, first, WIDTH)
        if_out = lanes.where_less(zone ^ 2, 1, zone + 3, zone)
        lanes.store(zones, first, lanes.where_less(blocks.rows(local, first)[2], limit, zone, if_out))
    return zones


class Template:
    def __init__(self, head: MeasuredHead, spacing: float) -> None:
        """`spacing` is that of the scan that it was stored from."""
        take, radius = _SAMPLING, head.radius
        self.head, self.radius, self.reach = head, float(radius), reach_of(head) * float(radius)
        self.points = points = geometry.transform(head.patch.unpacked(), frame := frame_of(head))
        self.to_offsets = np.linalg.inv(frame)
        self.out = out = distances_from_axis(points)
        self.spacing = max(spacing, self.reach * (np.pi / (1.3 * take.most_points[1])) ** 0.5)
        self.coarse = surface_fit.relief_of(
            points, PATCH_REACH * radius, max(take.coarse * radius, take.coarse_mm, 2 * spacing)
        )
        variances = self.coarse.cells[..., 1]
        # Cells on a slope or an edge scatter more, and those with a single point not at all.
        self.noise = median(np.sort(variances[variances > 0])[: 2 * np.count_nonzero(variances > 0) // 3]) ** 0.5
        self.lock_reach, self.top_cell = take.lock_reach * radius, take.tops * max(self.spacing, radius / 16)
        self.tops = surface_fit.tops_of(points, PATCH_REACH * radius, self.top_cell)
        #: How far each point stands over its counterparts. 0 where that cannot be told.
        self.rises = self._rises()
        is_fixed = self.rises > take.out_mm + take.out_sigmas * self.noise
        self._fixed = surface_fit.tops_of(points[is_fixed], self.reach, 0.6 * self.top_cell)
        self.own = points[(out < self.reach + radius / 5) & ~is_fixed]
        self.folded, self.blunt = self.fold(self.own, 0.0), self.fold(self.own[::2].copy(), take.blunt * self.spacing)

    @property
    def copies(self) -> int:
        return 6 if self.head.symmetry == 12 else self.head.symmetry

    def fold(self, points: np.ndarray, least_cell: float, copies: int | None = None) -> surface_fit.Relief:
        copies, has_recess = copies or self.copies, self.head.shape.middle == "recess"
        cell = max(least_cell, self.spacing * (_SAMPLING.folded if copies > 2 else _SAMPLING.unfolded))
        return surface_fit.relief_of(
            points, 1.1 * self.reach, cell, copies, has_recess * _SAMPLING.recess * self.radius
        )

    @property
    def shaped_reach(self) -> float:
        """Beyond this, only a shadow could make it other than round."""
        return _SAMPLING.recess * self.radius if self.head.shape.middle == "recess" else self.reach

    def turning_with_it(self, points: np.ndarray) -> np.ndarray:
        """Those that lie on or beside the head, and clear of what stands still."""
        return _clear_of(self._fixed, points, self.reach)

    def count_between(self, inner: float, outer: float) -> int:
        """Of its own points, in a ring."""
        return len(ring(self.points, self.out, inner, outer, -np.inf, np.inf))

    def _rises(self) -> np.ndarray:
        # A slot has only one counterpart, which a wire would cover too. What lies about the head still has many.
        copies = self.copies if self.copies > 2 else 6
        asked = (self.out < self.lock_reach) & ((self.out > self.reach) | (self.copies > 2))
        moves = surface_fit.turns(2 * np.pi / copies * np.arange(1, copies))
        others = surface_fit.heights_at(self.tops.near, self.top_cell, self.points, moves)
        return _over_the_median(self.points, others) * asked


template_of = lru_cache(maxsize=KEPT_TEMPLATES)(Template)


@kernel
def _clear_of(fixed: surface_fit.Tops, points: np.ndarray, reach: float) -> np.ndarray:
    heights, out = (
        surface_fit.heights_at(fixed.near, fixed.cell_mm, points, np.zeros((1, 3))),
        distances_from_axis(points),
    )
    rows, count = np.empty(len(points) + 1, np.int32), 0
    for p in range(len(points)):
        rows[count], count = p, count + ((out[p] < reach) & (heights[0, p] == -np.inf))
    return blocks.taken(points, rows[:count])


@kernel
def _over_the_median(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The lower median, of those that were seen."""
    rises, seen = np.zeros(len(points), np.float32), np.empty(len(others), np.float32)
    for p in range(len(points)):
        count = 0
        for other in others[:, p]:
            if other > -np.inf:
                place, count = count, count + 1
                while place and seen[place - 1] > other:
                    seen[place], place = seen[place - 1], place - 1
                seen[place] = other
        rises[p] = points[p, 2] - seen[(count - 1) // 2] if count > 1 else 0.0
    return rises


def settled(head: MeasuredHead, offsets: np.ndarray, spacing: float) -> MeasuredHead:
    """A detection with its patch, and with the middle, stretch and symmetry that make it most like itself."""
    offsets, _ = thinned(offsets, head, spacing)
    template = Template(head := replace(head, patch=Packed.of(offsets)), spacing)
    if head.shape.middle == "recess" or head.kind not in KINDS:
        template = Template(head := replace(head, repeats=_repeats(template)), spacing)
    pose, own = np.zeros(8), template.points[template.out < template.reach + head.radius / 5]
    # A flush head has no outline to tell its stretch, and the shadow in its recess would pass for one.
    sigmas = tuple(np.where((np.arange(8) == STRETCH) & (head.kind == "countersunk"), 1e-6, _SETTLING.sigmas).tolist())
    for cell in _SETTLING.cells:
        # What a stretch makes stand out is the head's own, so the blunt rounds take every point.
        points = own if cell else template.own
        folded = template.fold(surface_fit.posed(points, pose), cell * head.radius)
        surface_fit.fit(points, folded, pose, sigmas, max(0.25, 3 * template.noise), 4)
    shift = np.array([pose[X], pose[Y] / (1 + pose[STRETCH]), 0])
    if not np.linalg.norm(shift) < _SETTLING.farthest * head.radius:
        return head
    shift = shift @ np.linalg.inv(frame_of(head))
    stretch = head.stretch / (1 + float(pose[STRETCH]))
    return replace(head, center=head.center + shift, patch=Packed.of(offsets - shift), stretch=stretch)


def _repeats(template: Template) -> int:
    """Six times, unless a quarter or a half turn fits clearly better."""
    reach = _SAMPLING.recess * template.radius if template.head.shape.middle == "recess" else template.reach
    points, relief = template.points[template.out < reach], template.fold(template.points, 0.0, copies=1)
    turns, floor = surface_fit.turns(np.radians([60, 120, 90, 180])), _SETTLING.drive_floor * template.radius
    sixth, third, quarter, half = surface_fit.losses(points, relief, turns, floor)
    hexagon = (sixth + third) / 2
    if contrast(hexagon, quarter) > _SETTLING.other_drive:
        return 2 if contrast(quarter, half) > 2 * _SETTLING.other_drive else 4
    return 2 if contrast(hexagon, half) > 2 * _SETTLING.other_drive else 6


def contrast(worse: np.ndarray, better: np.ndarray) -> float:
    """By how many standard deviations one row of losses is over another."""
    differences = worse - better
    return float(differences.sum() / (np.sqrt(differences @ differences) + 0.5))
