"""The points about a head that are worth keeping, and the head's own frame.

Points are drawn at random, since thinning by voxels would shift a noisy plane by a part of its noise.
"""

import math

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.frames import moved
from boltsight.geometry.lanes import Lanes, convert
from boltsight.geometry.layers import near_rows
from boltsight.geometry.poses import basis_about
from boltsight.geometry.rings import count_in_ring
from boltsight.inspection.measurement.zones import LEAST_STEP, LOCK_REACH, OUTSIDE_MIDDLE, WITHIN_FLATS, reach_of
from boltsight.jit import inlined, kernel
from boltsight.reference.heads import PATCH_REACH, MeasuredHead

# The most points that are kept in each zone. More would add size and time, but little precision. The zones are: the
# head's middle, its rim, the seat about it, the seat beyond, what lies outside the patch, and what stands on the seat.
_MOST_POINTS = (1500, 2000, 1300, 700, 0, 900)
# A scan's spacing is an estimate, and the truth may be this share of it. Denser points lie in rows that far apart.
_FINEST_SHARE = 0.8


def frame_of(head: MeasuredHead) -> np.ndarray:
    """Takes offsets from its center into its frame, in which y is as near to the travel as can be."""
    x, y, z = head.axis.tolist()
    along, back, up = ((u, v, w) for v, w, u in basis_about(np.array((y, z, x))).tolist())
    return np.array(
        [(-across, ahead / head.stretch, high) for ahead, across, high in zip(along, back, up, strict=True)]
    )


def thinned(offsets: np.ndarray, head: MeasuredHead, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Of (N, 3) points from a head's center, those that are kept: as they came, and in its frame."""
    offsets = np.require(offsets, np.float32, ("C", "A", "W"))
    return _thinned(offsets, frame_of(head), float(head.radius), reach_of(head) + LEAST_STEP, float(spacing))


def thinned_spacings(head: MeasuredHead) -> tuple[float, float]:
    """In mm: how far apart the points of the densest scan are left on its rim, and on the seat beyond its lock."""
    _, on_rim, _, on_seat, _, _ = _MOST_POINTS
    rim_area = math.pi * (reach_of(head) ** 2 - OUTSIDE_MIDDLE**2)
    seat_area = math.pi * (PATCH_REACH**2 - LOCK_REACH**2)
    return head.radius * math.sqrt(rim_area / on_rim), head.radius * math.sqrt(seat_area / on_seat)


@kernel
def spacing_on_rim(points: np.ndarray, radius: float, spacing: float) -> float:
    """In mm: a scan's `spacing`, or less where these (N, 3) points in a head's frame show that it is finer."""
    count = count_in_ring(points, OUTSIDE_MIDDLE * radius, WITHIN_FLATS * radius)
    area = math.pi * (WITHIN_FLATS**2 - OUTSIDE_MIDDLE**2) * radius**2
    return min(spacing, max(math.sqrt(area / max(count, 1)), _FINEST_SHARE * spacing))


@kernel
def sample(points: np.ndarray, about: int) -> np.ndarray:
    """About so many of (N, 3) float32 points."""
    lanes.keep_loops()
    share = about / max(1, len(points))
    rows = np.empty(len(points) + WIDTH, np.int32)
    count = 0
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        is_drawn = (_lots(x, y, about) < share) & blocks.present(len(points) - first)
        count = blocks.append_where(rows, count, is_drawn, first)
    return blocks.taken(points, rows[:count])


@inlined
def _lots(x: Lanes, y: Lanes, seed: int) -> Lanes:
    """From 0 to 1, by a hash of each point's place, so that one point more or less changes no other's lot."""
    column = convert(x * 9 + (5000 + seed), np.int32)
    row = convert(y * 9 + 5000, np.int32)
    mixed = (column * 73856093 ^ row * 19349663) * 40503
    return convert(mixed >> 12 & 0xFFFF, np.float32) * (1 / 0x10000)


@kernel
def _thinned(
    offsets: np.ndarray, frame: np.ndarray, radius: float, reach: float, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    lanes.keep_loops()
    local = moved(offsets, frame, np.zeros(3))
    near = near_rows(local, radius, spacing)
    if len(near) < len(local):
        offsets = blocks.taken(offsets, near)
        local = blocks.taken(local, near)
    zones = _zones(local, radius, reach)
    shares = np.empty(len(_MOST_POINTS), np.float32)
    for zone, most in enumerate(_MOST_POINTS):
        in_zone = 0
        for first in range(0, len(local), WIDTH):
            in_zone += lanes.count_bits((lanes.load(zones, first, WIDTH) == zone) & blocks.present(len(local) - first))
        shares[zone] = most / max(in_zone, 1)

    rows = np.empty(len(local) + WIDTH, np.int32)
    count = 0
    for first in range(0, len(local), WIDTH):
        x, y, _ = blocks.rows(local, first)
        is_drawn = _lots(x, y, 0) < lanes.load_each(shares, lanes.load(zones, first, WIDTH), 1)
        count = blocks.append_where(rows, count, is_drawn & blocks.present(len(local) - first), first)
    return blocks.taken(offsets, rows[:count]), blocks.taken(local, rows[:count])


@kernel
def _zones(local: np.ndarray, radius: float, reach: float) -> np.ndarray:
    """Each point's index in `_MOST_POINTS`, with a block to spare."""
    lanes.keep_loops()
    about_the_head, on_the_seat = 2, 5
    zones = np.empty(len(local) + WIDTH, np.int32)
    for first in range(0, len(local), WIDTH):
        x, y, _ = blocks.rows(local, first)
        zone = lanes.splat(0, WIDTH)
        for bound in (OUTSIDE_MIDDLE, reach, LOCK_REACH, PATCH_REACH):
            zone = lanes.where_less(x * x + y * y, (bound * radius) ** 2, zone, zone + 1)
        lanes.store(zones, first, zone)

    # One point of each block is enough to find the seat.
    heights = np.empty(len(local) // WIDTH + 2, np.float32)
    count = 0
    for p in range(0, len(local), WIDTH):
        heights[count] = local[p, 2]
        count += zones[p] == about_the_head
    over_the_seat = blocks.median(heights[:count]) + LEAST_STEP * radius

    for first in range(0, len(local), WIDTH):
        _, _, z = blocks.rows(local, first)
        zone = lanes.load(zones, first, WIDTH)
        if_raised = lanes.where_less(zone ^ about_the_head, 1, lanes.splat(on_the_seat, WIDTH), zone)
        lanes.store(zones, first, lanes.where_less(z, over_the_seat, zone, if_raised))
    return zones
