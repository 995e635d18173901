"""Exact farthest point sampling.

The points lie in buckets with boxes. A new sample only visits the buckets whose box is nearer to it than their
farthest point is to the earlier samples.
"""

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import localise, whole
from boltsight.geometry.lanes import Lanes, first_bit, largest, load, splat, store, view, where_less
from boltsight.geometry.tree import CHILD, HIGH, LOW, PLACES, START, STOP, build, columns, to_point
from boltsight.jit import inlined, kernel

# A block holds eight points' x, y, z, and their squared distance to the nearest sample.
_BLOCK, _REACH = 32, 24
#: The distance of a point that is taken, or is only padding.
_NEVER = -1.0


def farthest_points(points: np.ndarray, n: int) -> np.ndarray:
    """n int32 indices into (N, 3) points: row 0, then each time the point farthest from those before it.

    Any prefix is such a sample too. No index repeats until all have come, and then the order starts again.
    """
    local, n = sample_source(points, n)
    if not n:
        return np.empty(0, np.int32)
    records, boxes, links, branches, trunk = build(local, max(128, int(1.5 * len(local) ** 0.5)))
    nodes = np.concatenate([np.arange(*span) for span in [(0, trunk), *branches]])
    buckets = nodes[links[nodes, CHILD] == 0]
    buckets = buckets[np.argsort(links[buckets, START])]  # ties must not fall by how threads numbered the nodes
    order = _sample(records, boxes[buckets], links[buckets], min(n, len(local)))
    return order if len(order) == n else np.resize(order, n)


def sample_source(points: np.ndarray, n: int) -> tuple[np.ndarray, int]:
    local, n = localise(points)[0], whole("n", n, 0)
    if n and not len(local):
        raise InputError(f"cannot sample {n} of no points")
    return local, n


@inlined
def _outside(table: np.ndarray, row: int, first: int, position: float) -> Lanes:
    """The squared distance along one axis to eight buckets' boxes."""
    width = table.shape[1]
    low, high = load(table, (LOW + row) * width + first, 8), load(table, (HIGH + row) * width + first, 8)
    gap = min(max(low, position), high) - position
    return gap * gap


@inlined
def _update(blocks: np.ndarray, first: int, last: int, records: np.ndarray, sample: int) -> int:
    """Take a new sample into a bucket's distances, and give the bits of the largest, which order as it does."""
    most = view(splat(_NEVER, 8), np.int32)
    for at in range(first * _BLOCK, last * _BLOCK, _BLOCK):
        squares = to_point(load(blocks, at, 8), load(blocks, at + 8, 8), load(blocks, at + 16, 8), records, sample)
        squares = min(squares, load(blocks, at + _REACH, 8))
        store(blocks, at + _REACH, squares)
        most = max(most, view(squares, np.int32))
    return largest(most)


@inlined
def _find(values: np.ndarray, at: int, step: int, bits: int) -> tuple[int, int]:
    """The offset and lane of the first value with these bits."""
    while not view(load(values, at, 8), np.int32) == bits:  # noqa: SIM201
        at += step
    return at, first_bit(view(load(values, at, 8), np.int32) == bits)


@kernel
def _sample(records: np.ndarray, boxes: np.ndarray, links: np.ndarray, n: int) -> np.ndarray:
    count, rows = len(links), records.view(np.int32)
    width = (count + 7) // 8 * 8
    blocks, firsts = np.empty((len(records) // 8 + count, _BLOCK), np.float32), np.empty(count + 1, np.int64)
    table, reach, order = np.empty((8, width), np.float32), np.empty(width, np.int32), np.empty(n, np.int32)
    block = bucket = slot = 0
    for i in range(width):
        reach[i] = 0x7F800000 if i < count else -0x40800000  # the bits of infinity, and of _NEVER
        for row in range(8):
            table[row, i] = boxes[min(i, count - 1), row]
    for i in range(count):
        firsts[i] = block
        for start in range(links[i, START], links[i, STOP], 8):
            xs, ys, zs = columns(records, start)
            store(blocks, block * _BLOCK, xs)
            store(blocks, block * _BLOCK + 8, ys)
            store(blocks, block * _BLOCK + 16, zs)
            present = where_less(load(PLACES, 0, 8), links[i, STOP] - start, splat(np.inf, 8), _NEVER)
            store(blocks, block * _BLOCK + _REACH, present)
            block += 1
    firsts[count] = block
    while rows[slot, 3]:
        slot += 1
    while links[bucket, STOP] <= slot:
        bucket += 1
    slot -= links[bucket, START]
    touched = np.empty(width + 1, np.int64)
    for taken in range(n):
        sample = np.uint64(links[bucket, START] + slot)
        order[taken] = rows[sample, 3]
        blocks[firsts[bucket] + (slot >> 3), _REACH + (slot & 7)] = _NEVER
        touched[0], found, reach[bucket] = bucket, 1, 0
        x, y, z = records[sample, 0], records[sample, 1], records[sample, 2]
        for first in range(0, width, 8):
            gaps = _outside(table, 0, first, x) + _outside(table, 1, first, y) + _outside(table, 2, first, z)
            near = view(gaps, np.int32) < load(reach, first, 8)
            while near:
                touched[found], found, near = first + first_bit(near), found + 1, near & (near - 1)
        for i in range(found):
            reach[touched[i]] = _update(blocks, firsts[touched[i]], firsts[touched[i] + 1], records, sample)
        most = load(reach, 0, 8)
        for first in range(8, width, 8):
            most = max(most, load(reach, first, 8))
        at, place = _find(reach, 0, 8, largest(most))
        bucket = at + place
        at, place = _find(blocks, firsts[bucket] * _BLOCK + _REACH, _BLOCK, reach[bucket])
        slot = (at // _BLOCK - firsts[bucket]) * 8 + place
    return order
