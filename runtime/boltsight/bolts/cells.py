"""Points sorted into hashed cells, so that a kernel can list all those in a ball."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import lanes
from boltsight.jit import inlined, kernel

_WRAP = (1 << 20) - 1


class Cells(NamedTuple):
    """`points`, `keys` and `indices` are in bucket order, and `starts` says where each bucket begins."""

    points: np.ndarray
    keys: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    size: float


def sort_into_cells(points: np.ndarray, size: float) -> Cells:
    return Cells(*_sort(points, float(size)), float(size))


@kernel
def gather(cells: Cells, x: float, y: float, z: float, radius: float, found: np.ndarray) -> int:
    """Put the places in `cells.points` of those within the ball into `found`, and count them. `found` bounds them."""
    points, keys, starts, size, count = cells.points, cells.keys, cells.starts, cells.size, 0
    u, v, w, limit = np.float32(x), np.float32(y), np.float32(z), np.float32(radius * radius)
    for i in range(_cell(x - radius, size), _cell(x + radius, size) + 1):
        for j in range(_cell(y - radius, size), _cell(y + radius, size) + 1):
            for k in range(_cell(z - radius, size), _cell(z + radius, size) + 1):
                key = _key(i, j, k)
                bucket = _bucket(key, len(starts) - 1)
                stop = min(starts[bucket + 1], starts[bucket] + len(found) - count)
                for p in range(np.uint32(starts[bucket]), np.uint32(stop)):
                    squared = (points[p, 0] - u) ** 2 + (points[p, 1] - v) ** 2 + (points[p, 2] - w) ** 2
                    lanes.put(found, count, p)
                    count += (squared <= limit) & (keys[p] == key)
    return count


@inlined
def _cell(value: float, size: float) -> int:
    return int(np.floor(value / size))


@inlined
def _key(i: int, j: int, k: int) -> int:
    # Cells a million apart share a key, which costs only a failed distance test.
    return (i & _WRAP) | (j & _WRAP) << 20 | (k & _WRAP) << 40


@inlined
def _bucket(key: int, buckets: int) -> int:
    return ((key ^ key >> 29) * 0x2545F4914F6CDD1D >> 32) & (buckets - 1)


@kernel
def _sort(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    buckets = 64
    while buckets < len(points):
        buckets *= 2
    keys, ends = np.empty(len(points), np.int64), np.zeros(buckets + 1, np.int32)
    for p in range(len(points)):
        keys[p] = _key(_cell(points[p, 0], size), _cell(points[p, 1], size), _cell(points[p, 2], size))
        ends[_bucket(keys[p], buckets)] += 1
    for bucket in range(buckets):
        ends[bucket + 1] += ends[bucket]
    ordered, ordered_keys, indices = np.empty_like(points), np.empty_like(keys), np.empty(len(points), np.int32)
    for p in range(len(points) - 1, -1, -1):
        bucket = _bucket(keys[p], buckets)
        ends[bucket] -= 1
        place = ends[bucket]
        ordered[place, 0], ordered[place, 1], ordered[place, 2] = points[p, 0], points[p, 1], points[p, 2]
        ordered_keys[place], indices[place] = keys[p], p
    return ordered, ordered_keys, indices, ends
