"""How far a head has turned within one flat, from the fit of its outline or its recess. Angles are in radians."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH, if_known
from boltsight.geometry.lanes import convert, load, store, where_less
from boltsight.geometry.matrices import dot
from boltsight.geometry.rings import distances_from_axis
from boltsight.geometry.tree import position
from boltsight.inspection.certainty import CLEAR_MAJORITY, UNLIKELY
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.height_maps import look_up
from boltsight.inspection.measurement.lifts import FaceLevel, top_of
from boltsight.inspection.measurement.surface_fit import ENTRIES, SHEAR, STRETCH, TURN, Z, freedom, loss_of
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, HeadShape, Template, shaped_reach, turning_with
from boltsight.inspection.measurement.zones import OUTSIDE_MIDDLE, SECTORS, sector_of
from boltsight.jit import kernel

# How far a head may lie from where its whole patch has put it, and from the best of the turns that were tried.
_FREEDOM = freedom(shift_mm=0.7, turn=0.3, stretch=0.03, shear=0.01)
# The turns that are tried lie this far apart, which moves a corner by about a cell of the map.
_STEP = math.radians(3.75)
# A point is worth so many times what the blurred edges of a map imply. The edge of a recess has points on one side
# only, and those count twice.
_SHARPENING = 2.0
# An edge is out by this share of the scatter of the top about the stored one, be that noise, dirt or a wrong axis.
_SCATTER_ERROR = 0.7


class HeadFit(NamedTuple):
    #: It lays a scan on the template, but for its heights. Its turn lies within half a flat.
    pose: np.ndarray
    #: Those that turn with the head, laid so.
    points: np.ndarray
    #: It has no blocks where the head does not show.
    top: FaceLevel
    #: Of the turn. NaN where that could not be measured.
    sigma: float


class HeadEdge(NamedTuple):
    """The outline or the recess by which a stored head shows its turn. Lengths are in mm."""

    #: Its mean distance from the axis.
    lever: float
    #: From and to which distance the top lies beside it.
    rim: tuple[float, float]
    #: What stands this far over the top is a glint or a drop.
    over_the_top: float
    #: In the stored scan.
    hidden_sectors: int


@kernel
def fit_head(shape: HeadShape, edge: HeadEdge, scan: np.ndarray, spacing: float, stretch: float) -> HeadFit:
    """Of a scan that lies on the stored patch, for which it has been drawn out by `stretch`."""
    points = turning_with(shape, scan)
    top = top_of(shape, points, 0.0)
    if not len(top.errors):
        return HeadFit(np.zeros(ENTRIES), points, top, np.nan)
    pose, variance = _fit(points, shape, top.level)
    by_grid = _grid_sigma(edge, surface_fit.posed(points, pose), shape.radius, spacing)
    pose[Z] = 0
    laid = surface_fit.posed(points, pose)
    top = top_of(shape, laid, pose[TURN])
    variance += by_grid**2 + (_SCATTER_ERROR * top.noise / edge.lever) ** 2
    # A shear is a turn of some edges and not of others.
    variance += pose[SHEAR] ** 2
    # A stretch is fitted as if it were even. What that leaves is of its second order.
    variance += (stretch + pose[STRETCH]) ** 4
    return HeadFit(pose, laid, top, np.sqrt(variance) if shape.shows_turn else np.nan)


@lru_cache(maxsize=KEPT_TEMPLATES)
def edge_of(template: Template) -> HeadEdge:
    shape = template.shape
    if shape.recess_reach:
        lever = _recess_radius(shape)
        corners = lever / math.cos(math.pi / 6)
        rim = corners, corners + 2 * shape.cell_mm
    else:
        lever = shape.radius
        rim = OUTSIDE_MIDDLE * lever, lever
    over_the_top = max(shape.step_mm, shape.outlier_mm)
    return HeadEdge(lever, rim, over_the_top, _hidden_sectors(template.own, rim, shape.radius, over_the_top))


@kernel
def _grid_sigma(edge: HeadEdge, points: np.ndarray, radius: float, spacing: float) -> float:
    """What the gaps between the points leave unknown, however well they fit. Their heights are over the top."""
    hidden = max(edge.hidden_sectors, _hidden_sectors(points, edge.rim, radius, edge.over_the_top))
    # An edge that lines up with the points' grid may lie anywhere in a gap.
    within_a_gap = spacing / math.sqrt(12)
    # The edge of a shadow passes for the head's own, so each hidden flat, of two sectors, adds as much again.
    return within_a_gap / edge.lever * math.hypot(1, hidden / 2)


@kernel
def _hidden_sectors(points: np.ndarray, rim: tuple[float, float], radius: float, over_the_top: float) -> int:
    """How many sectors of a ring on the head have lost most of their points, or show a glint or a drop."""
    on_rim = np.zeros(SECTORS, np.int64)
    over_rim = np.zeros(SECTORS, np.int64)
    total = 0
    radial = distances_from_axis(points)
    for p in range(len(points)):
        x, y, z = position(points, 3 * p)
        if (rim[0] <= radial[p]) & (radial[p] < rim[1]) & (abs(z) < radius):
            on_rim[sector_of(x, y)] += z < over_the_top
            over_rim[sector_of(x, y)] += z >= over_the_top
            total += z < over_the_top
    few = max(1, (1 - CLEAR_MAJORITY) * total / SECTORS)
    hidden = 0
    for sector in range(SECTORS):
        hidden += (on_rim[sector] <= few) | (over_rim[sector] > 1)
    return hidden


@kernel
def _recess_radius(shape: HeadShape) -> float:
    """The mean distance of its edge from the axis. The stored heights scatter there far more than elsewhere."""
    cells, cell_mm = shape.folded
    total = weights = 0.0
    for i in range(len(cells)):
        for j in range(len(cells)):
            radial = cell_mm * np.sqrt((i - len(cells) // 2) ** 2 + (j - len(cells) // 2) ** 2)
            # On its floor they scatter too, where that is seen only in part.
            if radial < shape.recess_reach and cells[i, j, 0] > -2 * shape.step_mm:
                total += cells[i, j, 1] ** 2 * radial
                weights += cells[i, j, 1] ** 2
    return max(cell_mm, total / weights) if weights else cell_mm


@kernel
def _fit(points: np.ndarray, shape: HeadShape, lift: float) -> tuple[np.ndarray, float]:
    """The pose, and its turn's variance: by the points, by the sectors' scatter, and by the likelihood.

    The blurred map comes first, as it reaches a head that the shadows have put a little out of place.
    """
    pose = np.zeros(ENTRIES)
    pose[Z] = lift
    without_turn = _FREEDOM.copy()
    without_turn[TURN] = without_turn[SHEAR] = 0
    surface_fit.fit(points, shape.blurred, pose, without_turn, 2 * shape.tolerance)
    pose[TURN], _ = _likeliest_turn(shape, surface_fit.posed(points, pose), 0.0)
    surface_fit.fit(points, shape.blurred, pose, _FREEDOM, 2 * shape.tolerance)
    pulls = np.zeros((SECTORS, ENTRIES))
    covariance = surface_fit.fit_with_errors(points, shape.folded, pose, _FREEDOM, shape.tolerance, pulls)
    pose[TURN], spread = _likeliest_turn(shape, surface_fit.posed(points, pose), pose[TURN])
    squares = 0.0
    for pull in pulls:
        squares += dot(pull, covariance[TURN]) ** 2
    return pose, covariance[TURN, TURN] + squares + spread**2


@kernel
def _likeliest_turn(shape: HeadShape, points: np.ndarray, near: float) -> tuple[float, float]:
    """The mean and the standard deviation of the turns that fit. That is NaN where a far one may fit too."""
    flat = 2 * np.pi / shape.symmetry
    count = 2 * int(np.rint(flat / _STEP / 2))
    turns = np.empty(count)
    for t in range(count):
        turns[t] = near + flat * (t / count - 0.5)
    chances = chances_of(_costs(points, shape, turns), 2 * _SHARPENING if shape.recess_reach else _SHARPENING)

    x = y = 0.0
    for t in range(count):
        phase = 2 * np.pi * turns[t] / flat
        x += chances[t] * np.cos(phase)
        y += chances[t] * np.sin(phase)
    mean = np.arctan2(y, x) * flat / (2 * np.pi)

    variance = doubt = 0.0
    for t in range(count):
        off = abs((turns[t] - mean + flat / 2) % flat - flat / 2)
        variance += chances[t] * off**2
        if off > flat / 4:
            doubt += chances[t]
    return mean, np.sqrt(variance) if doubt < UNLIKELY else np.nan


@kernel
def chances_of(costs: np.ndarray, sharpening: float) -> np.ndarray:
    """From negative log-likelihoods, which count so many times. They add up to 1."""
    least = np.inf
    for cost in costs:
        least = min(least, cost)
    chances = np.empty(len(costs))
    total = 0.0
    for t in range(len(costs)):
        chances[t] = np.exp(sharpening * (least - costs[t]))
        total += chances[t]
    for t in range(len(costs)):
        chances[t] /= total
    return chances


@kernel
def _costs(points: np.ndarray, shape: HeadShape, turns: np.ndarray) -> np.ndarray:
    """For each turn, the negative log-likelihood of those points that a turn makes a difference to."""
    lanes.keep_loops()
    directions = np.empty((len(turns), 2), np.float32)
    for t in range(len(turns)):
        directions[t, 0] = np.cos(turns[t])
        directions[t, 1] = np.sin(turns[t])
    points = _on_shaped_rings(points, shape, directions)
    zero = lanes.splat(0.0, WIDTH)
    sums = blocks.filled(WIDTH * len(turns), 0.0)
    of_block = np.empty(WIDTH * len(turns), np.float32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        total = known = zero
        for t in range(len(turns)):
            cos, sin = directions[t, 0], directions[t, 1]
            height, variance, _, _ = look_up(shape.folded, x * cos + y * sin, y * cos - x * sin)
            # A stray may lie anywhere.
            likelihood = zero + (1 + UNLIKELY) - loss_of(z - height, variance, shape.tolerance)
            cost = if_known(height, zero - blocks.log(likelihood), np.nan)
            store(of_block, WIDTH * t, cost)
            total = total + if_known(cost, cost, 0)
            known = known + if_known(cost, zero + 1, 0)
        # Over a blank of the map a point costs its mean, so that the blank neither draws nor repels it.
        mean = total / max(known, 1)
        for at in range(0, len(of_block), WIDTH):
            cost = load(of_block, at, WIDTH)
            cost = blocks.only_present(if_known(cost, cost, mean), len(points) - first)
            store(sums, at, load(sums, at, WIDTH) + cost)
    costs = np.empty(len(turns))
    for t in range(len(turns)):
        costs[t] = blocks.total(load(sums, WIDTH * t, WIDTH))
    return costs


@kernel
def _on_shaped_rings(points: np.ndarray, shape: HeadShape, directions: np.ndarray) -> np.ndarray:
    """Those within reach, on the rings whose heights differ from one direction to another by more than tolerances."""
    lanes.keep_loops()
    cell_mm = shape.folded.cell_mm
    rings = int(shaped_reach(shape) / cell_mm) + 1
    zero = lanes.splat(0.0, WIDTH)
    ranges = blocks.filled(rings + WIDTH, 0.0)
    for first in range(0, rings, WIDTH):
        radii = (convert(blocks.lane_numbers() + first, np.float32) + 0.5) * cell_mm
        low = zero + np.inf
        high = zero - np.inf
        for t in range(len(directions)):
            height, _, _, _ = look_up(shape.folded, radii * directions[t, 0], radii * directions[t, 1])
            low = where_less(height, low, height, low)
            high = where_less(high, height, height, high)
        store(ranges, first, blocks.only_present(high - low, rings - first))

    rows = np.empty(len(points) + WIDTH, np.int32)
    count = 0
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        out = lanes.sqrt(x * x + y * y) / cell_mm
        own_range = lanes.load_each(ranges, convert(where_less(out, rings, out, rings), np.int32), 1)
        is_shaped = (zero + 2 * shape.tolerance < own_range) & blocks.present(len(points) - first)
        count = blocks.append_where(rows, count, is_shaped, first)
    return blocks.taken(points, rows[:count])
