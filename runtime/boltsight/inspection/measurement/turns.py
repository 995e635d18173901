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
from boltsight.inspection.measurement.height_maps import SmoothMap, look_up
from boltsight.inspection.measurement.lifts import FaceLevel, top_of
from boltsight.inspection.measurement.readings import Reading
from boltsight.inspection.measurement.surface_fit import ENTRIES, SHEAR, STRETCH, TURN, Z, freedom, loss_of
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, Template
from boltsight.inspection.measurement.zones import OUTSIDE_MIDDLE, SECTORS, sector_of
from boltsight.jit import kernel
from boltsight.reference.heads import within_a_flat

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
    #: It lays the points on the template, but for their heights.
    pose: np.ndarray
    #: Laid so.
    points: np.ndarray
    #: In degrees. None where the head shows none.
    turn: Reading | None
    top: FaceLevel


class _Shape(NamedTuple):
    """What the kernels need of a template."""

    folded: SmoothMap
    blurred: SmoothMap
    flat: float
    reach: float
    tolerance: float
    sharpening: float


def fit_head(template: Template, points: np.ndarray, lift: float, spacing: float, stretch: float) -> HeadFit:
    """Of the points that turn with the head, which lie `lift` over it and have been drawn out by `stretch` already."""
    pose, by_points, by_sectors, spread = _fit(points, _shape_of(template), lift)
    degrees = float(within_a_flat(math.degrees(pose[TURN]), template.head.symmetry))
    on_head = surface_fit.posed(points, pose)
    pose[TURN] = math.radians(degrees)
    pose[Z] = 0
    laid = surface_fit.posed(points, pose)
    top = top_of(template, laid, pose[TURN])
    if math.isnan(spread) or not template.head.shows_turn:
        return HeadFit(pose, laid, None, top)
    lever = _recess_radius(template) if template.recess_reach else template.radius
    sigma = math.hypot(
        by_points,
        by_sectors,
        spread,
        _grid_sigma(template, on_head, spacing, lever),
        _SCATTER_ERROR * top.noise / lever,
        # A shear is a turn of some edges and not of others.
        pose[SHEAR],
        # A stretch is fitted as if it were even. What that leaves is of its second order.
        (stretch + pose[STRETCH]) ** 2,
    )
    return HeadFit(pose, laid, Reading(degrees, math.degrees(sigma)), top)


def _shape_of(template: Template) -> _Shape:
    return _Shape(
        template.folded,
        template.blurred,
        flat=2 * math.pi / template.head.symmetry,
        reach=template.shaped_reach,
        tolerance=template.tolerance,
        sharpening=2 * _SHARPENING if template.recess_reach else _SHARPENING,
    )


def _grid_sigma(template: Template, points: np.ndarray, spacing: float, lever: float) -> float:
    """What the gaps between the points leave unknown, however well they fit. Their heights are over the top."""
    if template.recess_reach:
        corners = lever / math.cos(math.pi / 6)
        rim = corners, corners + 2 * template.cell_mm
    else:
        rim = OUTSIDE_MIDDLE * lever, lever
    over_the_top = max(template.step_mm, template.outlier_mm)
    hidden = max(_hidden_sectors(each, rim, template.radius, over_the_top) for each in (template.own, points))
    # An edge that lines up with the points' grid may lie anywhere in a gap.
    within_a_gap = spacing / math.sqrt(12)
    # The edge of a shadow passes for the head's own, so each hidden flat, of two sectors, adds as much again.
    return within_a_gap / lever * math.hypot(1, hidden / 2)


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


@lru_cache(maxsize=KEPT_TEMPLATES)
def _recess_radius(template: Template) -> float:
    """The mean distance of its edge from the axis. The stored heights scatter there far more than elsewhere."""
    cells, cell_mm = template.folded
    steps = cell_mm * (np.arange(len(cells)) - len(cells) // 2)
    radial = np.hypot(steps, steps[:, None])
    # On its floor they scatter too, where that is seen only in part.
    is_near_the_top = cells[..., 0] > -2 * template.step_mm
    weights = np.where(is_near_the_top & (radial < template.recess_reach), cells[..., 1] ** 2, 0)
    return max(cell_mm, float(np.vdot(weights, radial) / (weights.sum() + 1e-30)))


@kernel
def _fit(points: np.ndarray, shape: _Shape, lift: float) -> tuple[np.ndarray, float, float, float]:
    """The pose, and its turn's standard deviation: by the points, by the sectors' scatter, and by the likelihood.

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
    return pose, np.sqrt(covariance[TURN, TURN]), np.sqrt(squares), spread


@kernel
def _likeliest_turn(shape: _Shape, points: np.ndarray, near: float) -> tuple[float, float]:
    """The mean and the standard deviation of the turns that fit. That is NaN where a far one may fit too."""
    count = 2 * int(np.rint(shape.flat / _STEP / 2))
    turns = np.empty(count)
    for t in range(count):
        turns[t] = near + shape.flat * (t / count - 0.5)
    chances = _chances(_costs(points, shape, turns), shape.sharpening)

    x = y = 0.0
    for t in range(count):
        phase = 2 * np.pi * turns[t] / shape.flat
        x += chances[t] * np.cos(phase)
        y += chances[t] * np.sin(phase)
    mean = np.arctan2(y, x) * shape.flat / (2 * np.pi)

    variance = doubt = 0.0
    for t in range(count):
        off = abs((turns[t] - mean + shape.flat / 2) % shape.flat - shape.flat / 2)
        variance += chances[t] * off**2
        if off > shape.flat / 4:
            doubt += chances[t]
    return mean, np.sqrt(variance) if doubt < UNLIKELY else np.nan


@kernel
def _chances(costs: np.ndarray, sharpening: float) -> np.ndarray:
    """They add up to 1."""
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
def _costs(points: np.ndarray, shape: _Shape, turns: np.ndarray) -> np.ndarray:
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
def _on_shaped_rings(points: np.ndarray, shape: _Shape, directions: np.ndarray) -> np.ndarray:
    """Those within reach, on the rings whose heights differ from one direction to another by more than tolerances."""
    lanes.keep_loops()
    cell_mm = shape.folded.cell_mm
    rings = int(shape.reach / cell_mm) + 1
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
