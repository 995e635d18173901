"""Points sorted into hashed cells, so that a kernel can list all those in a ball."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.jit import inlined, kernel

_WRAP = (1 << 10) - 1


class Cells(NamedTuple):
    """`columns` (x, y and z, each a row), `keys` and `indices` are in bucket order, and `starts` bounds the buckets."""

    columns: np.ndarray
    keys: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    size: float


def sort_into_cells(points: np.ndarray, size: float) -> Cells:
    count, buckets = len(points), max(64, 1 << (len(points) // 4).bit_length())
    columns, keys = np.zeros((3, count + WIDTH), np.float32), np.zeros(count + WIDTH, np.int32)
    cells = Cells(columns, keys, np.empty(count, np.int32), np.zeros(buckets + 1, np.int32), float(size))
    _sort(points, cells)
    return cells


@inlined
def position(cells: Cells, place: int) -> tuple[float, float, float]:
    columns, row = cells.columns, len(cells.keys)
    return lanes.get(columns, place), lanes.get(columns, row + place), lanes.get(columns, 2 * row + place)


@kernel
def gather(cells: Cells, x: float, y: float, z: float, radius: float, found: np.ndarray) -> int:
    """Put the places of the points within the ball into `found`, and count them. It stops when under eight are free."""
    lanes.keep_loops()
    columns, row, starts, size, count = cells.columns, len(cells.keys), cells.starts, cells.size, 0
    limit, js, ks = np.float32(radius * radius), _cells_across(y, radius, size), _cells_across(z, radius, size)
    for i in _cells_across(x, radius, size):
        for j in js:
            for k in ks:
                key = _key(i, j, k)
                bucket = _bucket(key, len(starts) - 1)
                stop = lanes.get(starts, bucket + 1)
                for p in range(lanes.get(starts, bucket), stop, 8):
                    if count + 8 > len(found):
                        return count
                    u, v = lanes.load(columns, p, 8) - x, lanes.load(columns, row + p, 8) - y
                    w = lanes.load(columns, 2 * row + p, 8) - z
                    inside = (u * u + v * v + w * w <= limit) & (lanes.load(cells.keys, p, 8) == key)
                    count = blocks.append_where(found, count, inside & blocks.present(stop - p), p)
    return count


@inlined
def _cells_across(middle: float, radius: float, size: float) -> range:
    first = _cell(middle - radius, size)
    return range(first, min(_cell(middle + radius, size), first + _WRAP) + 1)


@inlined
def _cell(value: float, size: float) -> int:
    return int(np.floor(value / size))


@inlined
def _key(i: int, j: int, k: int) -> int:
    # Cells a thousand apart share a key, which costs only a failed distance test.
    return (i & _WRAP) | (j & _WRAP) << 10 | (k & _WRAP) << 20


@inlined
def _bucket(key: int, buckets: int) -> int:
    return (key * 0x2545F4914F6CDD1D >> 32) & (buckets - 1)


@kernel
def _sort(points: np.ndarray, cells: Cells) -> None:
    keys, ends, size = np.empty(len(points), np.int32), cells.starts, cells.size
    buckets = len(ends) - 1
    for p in range(len(points)):
        keys[p] = _key(_cell(points[p, 0], size), _cell(points[p, 1], size), _cell(points[p, 2], size))
        ends[_bucket(keys[p], buckets)] += 1
    for bucket in range(buckets):
        ends[bucket + 1] += ends[bucket]
    for p in range(len(points) - 1, -1, -1):
        bucket = _bucket(keys[p], buckets)
        ends[bucket] -= 1
        place = ends[bucket]
        for axis in range(3):
            cells.columns[axis, place] = points[p, axis]
        cells.keys[place], cells.indices[place] = keys[p], p
