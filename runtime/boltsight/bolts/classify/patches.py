"""The surface about a pose, unrolled into rings and bearings. Training calls this too. Lengths are in radii.

A turn of the fastener only rolls such an image, and the number of its flats or lobes is a frequency along a ring.
"""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.cells import Cells, Runs, cells_in_column, cut_column, frame_of
from boltsight.geometry.lanes import convert, get, load, put, store, where_less
from boltsight.geometry.layers import near_rows
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey, thinned
from boltsight.jit import kernel

BEARINGS = 48
#: Close together over the head, and wider apart over its washer and seat.
RINGS = 0.06 + 0.045 * np.arange(40) + 0.75 * (np.arange(40) / 39) ** 4

_PLACES = (RINGS[:, None] * np.exp(2j * np.pi * np.arange(BEARINGS) / BEARINGS)).astype(np.complex64).view(np.float32)
_OUTERMOST = float(RINGS[-1])
# A patch's cylinder has room for the outermost ring after a small move, a double nut below and a long stud above.
_REACH, _BELOW, _ABOVE = 2.9, 4.5, 7.0
_FINEST = 0.05
# The ring that is on the head of every kind; the side of the cells in which points are counted, and how far out.
_ON_HEAD, _CELL, _COUNTED = (0.62, 0.9), 0.3, 1.8
# In spacings: a sample farther than this from every point is empty.
_EMPTY = 1.4
_SLOTS = 1 << 14
_MIRROR = np.array([[1], [-1], [1]])
_XYZ, _COUNT = np.array([1, 1, 1, 0], np.float32), np.array([0, 0, 0, 1], np.float32)


def cut_patch(survey: Survey, pose: Pose, *, mirrored: bool = False) -> np.ndarray:
    """(N, 3) float32 points in the pose's frame, averaged down to what the rings can show. A mirror turns y round."""
    frame = frame_of(pose.center, (pose.basis * _MIRROR if mirrored else pose.basis) / pose.radius)
    return _cut(survey.cells, survey.fine, survey.density, frame, float(pose.radius), survey.spacing)


def unroll(points: np.ndarray, radius_mm: float) -> tuple[dict[str, np.ndarray], float]:
    """The network's inputs, and the level that their heights count from: the middle one on the head."""
    image, scales, level = _unroll(points, float(radius_mm))
    return {"rings": image, "scales": scales}, level


@kernel
def _cut(cells: Cells, runs: Runs, density: np.ndarray, frame: np.ndarray, radius: float, pitch: float) -> np.ndarray:
    limits = np.empty(3)
    limits[0], limits[1], limits[2] = _REACH, _BELOW, _ABOVE
    _, local = cut_column(
        thinned(runs, density, cells_in_column(cells, frame, limits), frame, _FINEST * radius), limits
    )
    return _averaged(local, near_rows(local, 1.0, pitch / radius))


@kernel
def _averaged(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The means of the finest voxels. A voxel that has lost its slot to another starts anew, which spares a branch."""
    lanes.keep_loops()
    keys, homes = np.empty(len(points) + WIDTH, np.int32), np.empty(len(points) + WIDTH, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        i, j = convert(x * (1 / _FINEST) + 64, np.int32), convert(y * (1 / _FINEST) + 64, np.int32)
        k = convert(z * (1 / _FINEST) + 128, np.int32)
        store(keys, first, (k << 14) + (j << 7) + i)
        store(homes, first, ((j << 7) + i + k * 6229) & (_SLOTS - 1))
    slots, sums, count = np.zeros(2 * _SLOTS, np.int32), blocks.filled(4 * len(rows), 0.0), 0
    for p in rows:
        key, home = get(keys, p), 2 * get(homes, p)
        is_new = get(slots, home) != key
        voxel = get(slots, home + 1) * (1 - is_new) + count * is_new
        put(slots, home, key)
        put(slots, home + 1, voxel)
        point = lanes.pick(load(points, 3 * p, 3), 0, 1, 4) * load(_XYZ, 0, 4) + load(_COUNT, 0, 4)
        store(sums, 4 * voxel, load(sums, 4 * voxel, 4) + point)
        count += is_new
    means = np.empty((count + 1, 3), np.float32)
    for voxel in range(count):
        store(means, 3 * voxel, load(sums, 4 * voxel, 4) / get(sums, 4 * voxel + 3))
    return means[:count]


@kernel
def _unroll(points: np.ndarray, radius_mm: float) -> tuple[np.ndarray, np.ndarray, float]:
    (level, spacing), scales = _level_and_spacing(points), np.empty(2, np.float32)
    scales[0], scales[1] = np.log(radius_mm / 12), np.log(spacing / 0.1)
    return _sample(points, level, _EMPTY * spacing), scales, level


@kernel
def _level_and_spacing(points: np.ndarray) -> tuple[float, float]:
    lanes.keep_loops()
    side, zero = int(2 * _REACH / _CELL) + 1, lanes.splat(0.0, WIDTH)
    on_head, cells = np.empty(len(points) + WIDTH, np.int32), np.empty(len(points) + WIDTH, np.int32)
    counted, heads, count = np.empty(len(points) + WIDTH, np.int32), 0, 0
    for first in range(0, len(points), WIDTH):
        x, y, z = blocks.rows(points, first)
        square, present = x * x + y * y, blocks.present(len(points) - first)
        store(cells, first, convert((y + _REACH) / _CELL, np.int32) * side + convert((x + _REACH) / _CELL, np.int32))
        count = blocks.append_where(counted, count, (max(x * x, y * y) < _COUNTED**2) & present, first)
        in_ring = (zero + _ON_HEAD[0] ** 2 < square) & (square < _ON_HEAD[1] ** 2) & (z * z < 1.5**2)
        heads = blocks.append_where(on_head, heads, in_ring & present, first)
    counts, heights, filled = blocks.filled(side * side, 0.0), np.empty(heads, np.float32), 0
    for p in counted[:count]:
        put(counts, get(cells, p), get(counts, get(cells, p)) + 1)
    for i in range(heads):
        heights[i] = get(points, 3 * on_head[i] + 2)
    for cell in range(len(counts)):
        counts[filled], filled = counts[cell], filled + (counts[cell] > 0)
    # The middle half leaves out cells at a shadow's edge, and those that hold a wall.
    usual = blocks.mean_of_ranks(counts[:filled], filled // 4, filled - filled // 4) if filled else 1.0
    level = blocks.mean_of_ranks(heights, (heads - 1) // 2, heads // 2 + 1) if heads else 0.0
    return level, max(_FINEST, _CELL / np.sqrt(usual))


@kernel
def _sample(points: np.ndarray, level: float, size: float) -> np.ndarray:
    """(2, rings, bearings): the height of the nearest point, and its nearness, from 1 down to 0 at `size` from it."""
    lanes.keep_loops()
    middle, scale, zero = int(_OUTERMOST / size) + 2, np.float32(1 / size), lanes.splat(0.0, 16)
    side, image, samples = 2 * middle + 1, np.empty((2, len(RINGS), BEARINGS), np.float32), len(RINGS) * BEARINGS
    starts, xs, ys, zs = _by_cell(points, scale, middle)
    for sample in range(samples):
        x, y = get(_PLACES, 2 * sample) * scale, get(_PLACES, 2 * sample + 1) * scale
        cell, best, heights, nearness = int(y + middle) * side + int(x + middle), zero + np.inf, zero, zero
        for row in range(cell - side, cell + side + 1, side):
            p, end = get(starts, row - 1), get(starts, row + 2)
            while True:  # what is read past the end is only too far away
                u, v, z = load(xs, p, 16) - x, load(ys, p, 16) - y, load(zs, p, 16) - level
                square = u * u + v * v
                # Of two layers, as under an overhang, the one nearer to the head wins.
                cost = where_less(square, 1, square + max(z, zero - z) * 0.08, np.inf)
                heights, nearness = (
                    where_less(cost, best, z, heights),
                    where_less(cost, best, zero + 1 - square, nearness),
                )
                best, p = min(best, cost), p + 16
                if p >= end:
                    break
        winner = lanes.first_bit(zero - best == lanes.largest(zero - best))
        put(image, sample, lanes.lane(heights, winner))
        put(image, samples + sample, lanes.lane(nearness, winner))
    return image


@kernel
def _by_cell(points: np.ndarray, scale: np.float32, middle: int) -> tuple[np.ndarray, ...]:
    """Where each cell of a square grid starts, row by row, and the points' scaled x and y, and z, in that order."""
    lanes.keep_loops()
    side, cells = 2 * middle + 1, np.empty(len(points) + WIDTH, np.int32)
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        i, j = min(max(y * scale + middle, 0), side - 1), min(max(x * scale + middle, 0), side - 1)
        store(cells, first, convert(i, np.int32) * side + convert(j, np.int32))
    starts, total = np.zeros(side * side + 1, np.int32), 0
    for p in range(len(points)):
        put(starts, get(cells, p), get(starts, get(cells, p)) + 1)
    for cell in range(len(starts)):
        total += get(starts, cell)
        put(starts, cell, total)
    xs, ys, zs = blocks.filled(total + 16, 1e9), blocks.filled(total + 16, 0.0), blocks.filled(total + 16, 0.0)
    for p in range(len(points)):
        place = get(starts, get(cells, p)) - 1
        put(starts, get(cells, p), place)
        put(xs, place, get(points, 3 * p) * scale)
        put(ys, place, get(points, 3 * p + 1) * scale)
        put(zs, place, get(points, 3 * p + 2))
    return starts, xs, ys, zs
