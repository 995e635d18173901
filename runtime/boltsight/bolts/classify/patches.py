"""The surface about a pose, unrolled into rings and bearings. Training calls this too. Lengths are in radii.

When the fastener turns, such an image only rolls. The number of its flats or lobes is a frequency along a ring.
The identifying network's weights depend on the numbers here.
"""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.cells import Cells, Column, Runs, cells_in_column, cut_column, frame_of
from boltsight.geometry.lanes import convert, get, load, put, store, where_less
from boltsight.geometry.layers import near_rows
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey, thinning_steps
from boltsight.jit import kernel

#: The samples on each ring. That is four for each point of a twelve-point head.
BEARINGS = 48
#: The rings' radii. They lie close together over the head, and wider apart over its washer and seat.
RINGS = 0.06 + 0.045 * np.arange(40) + 0.75 * (np.arange(40) / 39) ** 4
#: (rings, bearings): where each sample lies, as x + iy.
SAMPLES = (RINGS[:, None] * np.exp(2j * np.pi * np.arange(BEARINGS) / BEARINGS)).astype(np.complex64)

# The radius of the last ring.
_OUTERMOST = float(RINGS[-1])
# A patch's radius. It has room for the outermost ring after a small move.
_REACH = 2.9
# A patch's depth below the pose. It has room for a double nut.
_BELOW = 4.5
# A patch's height above the pose. It has room for a long stud.
_ABOVE = 7.0

# The side of the voxels in which points are averaged. The rings show nothing finer.
_VOXEL = 0.05
# The bits that a voxel's x or y takes in its key. They hold the width of a patch.
_KEY_BITS = 7
# In voxels: added to x and y, so that neither is negative in a patch.
_XY_OFFSET = 64
# In voxels: the same for z.
_Z_OFFSET = 128
# The size of the hash table of voxels: a slot for each x and y.
_SLOTS = 1 << 2 * _KEY_BITS
# In slots: the shift from one layer of voxels to the next. It is a prime, so that layers seldom collide.
_LAYER_SHIFT = 6229
# This keeps the x, y and z of four lanes.
_XYZ_LANES = np.array([1, 1, 1, 0], np.float32)
# This adds one point to the count in the fourth lane.
_COUNT_LANE = np.array([0, 0, 0, 1], np.float32)

# The inner radius of a ring that is on the head of every kind. It is clear of a recess or a stud.
_HEAD_INNER = 0.62
# The outer radius of that ring. It is clear of the head's edge.
_HEAD_OUTER = 0.9
# A point in that ring that is farther above or below the pose is not on the head.
_HEAD_HEIGHT = 1.5
# The side of the cells in which points are counted to find their spacing.
_COUNTING_CELL = 0.3
# Points are counted up to this far along x and y. All those cells lie wholly in the patch.
_COUNTING_REACH = 1.8

# In spacings. A sample that is farther than this from every point is empty.
_EMPTY_SPACINGS = 1.4
# What one radius of height adds to a point's squared distance. Under an overhang, the layer nearer the head then wins.
_HEIGHT_COST = 0.08
# The points that one step of the search for a nearest point compares.
_SEARCH_LANES = 16
# The x of the padding after the last point. No sample is near it.
_FAR_AWAY = 1e9
# The network is given the logarithm of the radius over this, so that a usual radius gives about 0.
_USUAL_RADIUS_MM = 12
# The same for the spacing.
_USUAL_SPACING = 0.1


class _PointGrid(NamedTuple):
    """Points sorted by the cells of a square grid, row by row."""

    #: Where the points of each cell start, and one more entry for the end.
    starts: np.ndarray
    #: In cells.
    x: np.ndarray
    y: np.ndarray
    #: In radii.
    z: np.ndarray


def turn_about_z(angle: float, *, mirrored: bool) -> np.ndarray:
    """(3, 3). It turns a patch by an angle in radians. A mirror then turns y round."""
    cos, sin = np.cos(angle), np.sin(angle)
    y_sign = -1 if mirrored else 1
    return np.array([[cos, sin, 0], [-sin * y_sign, cos * y_sign, 0], [0, 0, 1]])


def cut_patch(survey: Survey, pose: Pose, turn: np.ndarray | None = None) -> np.ndarray:
    """(N, 3) float32 points in the pose's frame, averaged down to what the rings can show.

    `turn` is from `turn_about_z`, and is applied to those points.
    """
    basis = pose.basis if turn is None else turn @ pose.basis
    frame = frame_of(pose.center, basis / pose.radius)
    return _cut(survey.cells, survey.fine, survey.density, frame, float(pose.radius), survey.spacing)


def unroll(points: np.ndarray, radius_mm: float, samples: np.ndarray = SAMPLES) -> tuple[dict[str, np.ndarray], float]:
    """The network's inputs, and the level that their heights count from, which is the median height on the head.

    Training moves the `samples` a little. None may lie beyond the last ring.
    """
    image, scales, level = _unroll(points, float(radius_mm), samples.view(np.float32))
    return {"rings": image, "scales": scales}, level


@kernel
def _cut(
    cells: Cells, runs: Runs, density: np.ndarray, frame: np.ndarray, radius_mm: float, spacing_mm: float
) -> np.ndarray:
    column = Column(_REACH, _BELOW, _ABOVE)
    near_cells = cells_in_column(cells, frame, column)
    steps = thinning_steps(density, near_cells, _VOXEL * radius_mm)
    _, local = cut_column(runs, near_cells, steps, frame, column)
    return _voxel_means(local, near_rows(local, 1.0, spacing_mm / radius_mm))


@kernel
def _voxel_means(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mean of `points[rows]` in each voxel.

    The hash table does not resolve collisions. A voxel that has lost its slot to another starts anew.
    """
    lanes.keep_loops()
    keys = np.empty(len(points) + WIDTH, np.int32)
    slots = np.empty(len(points) + WIDTH, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        i = convert(x * (1 / _VOXEL) + _XY_OFFSET, np.int32)
        j = convert(y * (1 / _VOXEL) + _XY_OFFSET, np.int32)
        k = convert(z * (1 / _VOXEL) + _Z_OFFSET, np.int32)
        in_layer = (j << _KEY_BITS) + i
        store(keys, first, (k << 2 * _KEY_BITS) + in_layer)
        store(slots, first, (in_layer + k * _LAYER_SHIFT) & (_SLOTS - 1))

    table = np.zeros(2 * _SLOTS, np.int32)  # a key and a voxel's number in each slot
    sums = blocks.filled(4 * len(rows), 0.0)  # x, y, z and a count for each voxel
    count = 0
    for p in rows:
        key = get(keys, p)
        at = 2 * get(slots, p)
        is_new = get(table, at) != key
        # Arithmetic chooses between the old number and a new one, because a branch here could not be predicted.
        voxel = get(table, at + 1) * (1 - is_new) + count * is_new
        count += is_new
        put(table, at, key)
        put(table, at + 1, voxel)
        point = lanes.pick(load(points, 3 * p, 3), 0, 1, 4) * load(_XYZ_LANES, 0, 4) + load(_COUNT_LANE, 0, 4)
        store(sums, 4 * voxel, load(sums, 4 * voxel, 4) + point)

    means = np.empty((count + 1, 3), np.float32)
    for voxel in range(count):
        store(means, 3 * voxel, load(sums, 4 * voxel, 4) / get(sums, 4 * voxel + 3))
    return means[:count]


@kernel
def _unroll(points: np.ndarray, radius_mm: float, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    level = _head_level(points)
    spacing = _spacing(points)
    scales = np.empty(2, np.float32)
    scales[0] = np.log(radius_mm / _USUAL_RADIUS_MM)
    scales[1] = np.log(spacing / _USUAL_SPACING)
    return _sample(points, places, level, _EMPTY_SPACINGS * spacing), scales, level


@kernel
def _head_level(points: np.ndarray) -> float:
    """The median height of a patch's points on the head, and 0 where it has none there."""
    lanes.keep_loops()
    inner_square = lanes.splat(_HEAD_INNER**2, WIDTH)
    on_head = np.empty(len(points) + WIDTH, np.int32)
    count = 0
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        square = x * x + y * y
        inside = (inner_square < square) & (square < _HEAD_OUTER**2) & (z * z < _HEAD_HEIGHT**2)
        count = blocks.append_where(on_head, count, inside & blocks.present(len(points) - first), first)
    if count == 0:
        return 0.0
    heights = np.empty(count, np.float32)
    for i in range(count):
        heights[i] = get(points, 3 * on_head[i] + 2)
    return blocks.mean_of_ranks(heights, (count - 1) // 2, count // 2 + 1)


@kernel
def _spacing(points: np.ndarray) -> float:
    """The distance between a patch's points, from how many of them a usual cell holds."""
    lanes.keep_loops()
    side = int(2 * _REACH / _COUNTING_CELL) + 1
    cells = np.empty(len(points) + WIDTH, np.int32)
    counted = np.empty(len(points) + WIDTH, np.int32)
    count = 0
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        row = convert((y + _REACH) / _COUNTING_CELL, np.int32)
        column = convert((x + _REACH) / _COUNTING_CELL, np.int32)
        store(cells, first, row * side + column)
        inside = max(x * x, y * y) < _COUNTING_REACH**2
        count = blocks.append_where(counted, count, inside & blocks.present(len(points) - first), first)
    counts = blocks.filled(side * side, 0.0)
    for p in counted[:count]:
        cell = get(cells, p)
        put(counts, cell, get(counts, cell) + 1)
    filled = 0
    for points_in_cell in counts:
        if points_in_cell > 0:
            counts[filled] = points_in_cell
            filled += 1
    # The middle half leaves out the cells at a shadow's edge, and those that hold a wall.
    usual_count = blocks.mean_of_ranks(counts[:filled], filled // 4, filled - filled // 4) if filled else 1.0
    return max(_VOXEL, _COUNTING_CELL / np.sqrt(usual_count))


@kernel
def _sample(points: np.ndarray, places: np.ndarray, level: float, reach: float) -> np.ndarray:
    """(2, rings, bearings): for each sample, the height of its nearest point over `level`, and that point's nearness.

    `places` has the x and y of each sample in turn. The nearness falls from 1 to 0 at the distance `reach`. Both are 0
    where no point is so near.
    """
    lanes.keep_loops()
    zero = lanes.splat(0.0, _SEARCH_LANES)
    # A cell is as wide as the reach, so only the three by three cells about a sample are searched.
    scale = np.float32(1 / reach)
    middle = int(_OUTERMOST / reach) + 2
    side = 2 * middle + 1
    starts, xs, ys, zs = _sort_into_grid(points, scale, middle)
    samples = len(RINGS) * BEARINGS
    image = np.empty((2, len(RINGS), BEARINGS), np.float32)
    for sample in range(samples):
        x = get(places, 2 * sample) * scale
        y = get(places, 2 * sample + 1) * scale
        cell = int(y + middle) * side + int(x + middle)
        # Each lane keeps the best of the points that it has seen.
        best_cost = zero + np.inf
        heights = zero
        nearness = zero
        for row in range(cell - side, cell + side + 1, side):
            p = get(starts, row - 1)
            end = get(starts, row + 2)
            while True:  # the points that are read past `end` are too far away to win
                u = load(xs, p, _SEARCH_LANES) - x
                v = load(ys, p, _SEARCH_LANES) - y
                z = load(zs, p, _SEARCH_LANES) - level
                square = u * u + v * v
                cost = where_less(square, 1, square + max(z, zero - z) * _HEIGHT_COST, np.inf)
                heights = where_less(cost, best_cost, z, heights)
                nearness = where_less(cost, best_cost, zero + 1 - square, nearness)
                best_cost = min(best_cost, cost)
                p += _SEARCH_LANES
                if p >= end:
                    break
        negated = zero - best_cost
        winner = lanes.first_bit(negated == lanes.largest(negated))
        put(image, sample, lanes.lane(heights, winner))
        put(image, samples + sample, lanes.lane(nearness, winner))
    return image


@kernel
def _sort_into_grid(points: np.ndarray, scale: np.float32, middle: int) -> _PointGrid:
    """A counting sort. `scale` is the cells in a radius. The grid has `middle` cells on each side of the axis."""
    lanes.keep_loops()
    side = 2 * middle + 1
    cells = np.empty(len(points) + WIDTH, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        row = min(max(y * scale + middle, 0), side - 1)
        column = min(max(x * scale + middle, 0), side - 1)
        store(cells, first, convert(row, np.int32) * side + convert(column, np.int32))

    # Each entry is first a cell's count, then its end, and at last its start.
    starts = np.zeros(side * side + 1, np.int32)
    for p in range(len(points)):
        cell = get(cells, p)
        put(starts, cell, get(starts, cell) + 1)
    total = 0
    for entry in range(len(starts)):
        total += get(starts, entry)
        put(starts, entry, total)
    xs = blocks.filled(total + _SEARCH_LANES, _FAR_AWAY)
    ys = blocks.filled(total + _SEARCH_LANES, 0.0)
    zs = blocks.filled(total + _SEARCH_LANES, 0.0)
    for p in range(len(points)):
        cell = get(cells, p)
        place = get(starts, cell) - 1
        put(starts, cell, place)
        put(xs, place, get(points, 3 * p) * scale)
        put(ys, place, get(points, 3 * p + 1) * scale)
        put(zs, place, get(points, 3 * p + 2))
    return _PointGrid(starts, xs, ys, zs)
