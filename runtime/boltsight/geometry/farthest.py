"""Exact farthest point sampling.

The points lie in buckets with boxes. A new sample only visits the buckets whose box is nearer to it than their
farthest point is to the earlier samples.
"""

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import localise, whole
from boltsight.geometry.lanes import (
    Lanes,
    first_bit,
    get,
    keep_loops,
    largest,
    load,
    put,
    splat,
    store,
    view,
    where_less,
)
from boltsight.geometry.tree import (
    CHILD,
    DEPTH,
    HIGH,
    LOW,
    PLACES,
    START,
    STOP,
    Position,
    build,
    columns,
    link,
    nodes_of,
    position,
    to_point,
)
from boltsight.jit import inlined, kernel

# A block holds eight points' x, y, z, and their squared distance to the nearest sample.
_BLOCK, _REACH = 32, 24
#: The distance of a point that is taken, or is only padding.
_NEVER = -1.0
_NEVER_BITS, _INFINITY_BITS = np.array([_NEVER, np.inf], np.float32).view(np.int32).tolist()


def farthest_points(points: np.ndarray, n: int) -> np.ndarray:
    """n int32 indices into (N, 3) points: row 0, then each time the point farthest from those before it.

    Any prefix is such a sample too. No index repeats until all have come, and then the order starts again.
    """
    local, n = sample_source(points, n)
    if not n:
        return np.empty(0, np.int32)
    records, boxes, links, *_ = build(local, _bucket_size(len(local)))
    order = _sample(records, boxes, links, min(n, len(local)))
    return order if len(order) == n else np.resize(order, n)


def sample_source(points: np.ndarray, n: int) -> tuple[np.ndarray, int]:
    local, n = localise(points)[0], whole("n", n, 0)
    if n and not len(local):
        raise InputError(f"cannot sample {n} of no points")
    return local, n


@inlined
def _bucket_size(count: int) -> int:
    """It balances the cost of testing every box against that of updating a few buckets."""
    return max(128, int(1.5 * count**0.5))


@kernel
def sample_groups(points: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`farthest_points` of each run of finite points between `ends`, as indices into all of them, in one call."""
    order, taken = np.empty(shares.sum(), np.int32), 0
    for group in range(len(shares)):
        if shares[group]:
            part = points[ends[group] : ends[group + 1]]
            records, boxes, links, _ = nodes_of(part, _bucket_size(len(part)))
            for index in _sample(records, boxes, links, shares[group]):
                order[taken], taken = ends[group] + index, taken + 1
    return order


@inlined
def _outside(corners: np.ndarray, at: int, coordinate: float) -> Lanes:
    """The squared distance along one axis to eight buckets' boxes."""
    gap = min(max(load(corners, at + 8 * LOW, 8), coordinate), load(corners, at + 8 * HIGH, 8)) - coordinate
    return gap * gap


@inlined
def _update(blocks: np.ndarray, first: int, last: int, sample: Position) -> int:
    """Take a new sample into a bucket's distances, and give the bits of the largest, which order as it does."""
    most = splat(_NEVER_BITS, 8)
    for at in range(first, last, _BLOCK):
        squares = to_point(load(blocks, at, 8), load(blocks, at + 8, 8), load(blocks, at + 16, 8), sample)
        squares = min(squares, load(blocks, at + _REACH, 8))
        store(blocks, at + _REACH, squares)
        most = max(most, view(squares, np.int32))
    return largest(most)


@inlined
def _find(values: np.ndarray, at: int, step: int, bits: int) -> int:
    """The offset of the first value with these bits, looking at eight every `step`."""
    while True:
        equal = view(load(values, at, 8), np.int32) == bits
        if equal:
            return at + first_bit(equal)
        at += step


@inlined
def _list_leaves(links: np.ndarray, stack: np.ndarray, leaves: np.ndarray) -> int:
    """From left to right, since the nodes' numbers depend on the thread count and must not decide a tie."""
    stack[0], height, count = 0, 1, 0
    while height:
        height -= 1
        child = link(links, stack[height], CHILD)
        if child:
            stack[height], stack[height + 1], height = child + 1, child, height + 2
        else:
            leaves[count], count = stack[height], count + 1
    return count


@inlined
def _fill_blocks(records: np.ndarray, start: int, stop: int, blocks: np.ndarray, at: int) -> int:
    for first in range(start, stop, 8):
        x, y, z = columns(records, first)
        store(blocks, at, x)
        store(blocks, at + 8, y)
        store(blocks, at + 16, z)
        store(blocks, at + _REACH, where_less(load(PLACES, 0, 8), stop - first, splat(np.inf, 8), _NEVER))
        at += _BLOCK
    return at


@inlined
def _take(
    sample: Position, blocks: np.ndarray, firsts: np.ndarray, corners: np.ndarray, reach: np.ndarray, near: np.ndarray
) -> int:
    """Update the buckets that a new sample can change, and give the one with the farthest point."""
    count = 0
    for first in range(0, len(reach), 8):
        gaps = _outside(corners, 8 * first, sample[0]) + _outside(corners, 8 * first + 8, sample[1])
        gaps = gaps + _outside(corners, 8 * first + 16, sample[2])
        nearer = view(gaps, np.int32) < load(reach, first, 8)
        while nearer:
            put(near, count, first + first_bit(nearer))
            count, nearer = count + 1, nearer & (nearer - 1)
    for i in range(count):
        bucket = get(near, i)
        put(reach, bucket, _update(blocks, get(firsts, bucket), get(firsts, bucket + 1), sample))
    most = load(reach, 0, 8)
    for first in range(8, len(reach), 8):
        most = max(most, load(reach, first, 8))
    return _find(reach, 0, 8, largest(most))


@kernel
def _sample(records: np.ndarray, boxes: np.ndarray, links: np.ndarray, n: int) -> np.ndarray:
    keep_loops()
    rows, leaves, order = records.view(np.int32), np.empty(len(records), np.int32), np.empty(n, np.int32)
    count = _list_leaves(links, np.empty(DEPTH, np.int32), leaves)
    width = (count + 7) // 8 * 8
    blocks, firsts = np.empty((len(records) // 8 + count) * _BLOCK, np.float32), np.empty(count + 1, np.int64)
    # The boxes of eight buckets at a time, coordinate by coordinate; and the bits of each bucket's largest distance.
    corners, reach, near = np.empty(8 * width, np.float32), np.empty(width, np.int32), np.empty(width, np.int32)
    firsts[0] = bucket = slot = 0
    while get(rows, 4 * slot + 3):
        slot += 1
    for i in range(width):
        reach[i] = _INFINITY_BITS if i < count else _NEVER_BITS
        for j in range(8):
            put(corners, 8 * (i & -8) + 8 * j + (i & 7), get(boxes, 8 * leaves[min(i, count - 1)] + j))
    for i in range(count):
        start, stop = link(links, leaves[i], START), link(links, leaves[i], STOP)
        firsts[i + 1] = _fill_blocks(records, start, stop, blocks, firsts[i])
        bucket += stop <= slot
    slot -= link(links, leaves[bucket], START)
    for taken in range(n):
        sample = link(links, get(leaves, bucket), START) + slot
        order[taken] = get(rows, 4 * sample + 3)
        put(blocks, get(firsts, bucket) + (slot >> 3) * _BLOCK + _REACH + (slot & 7), _NEVER)
        put(reach, bucket, _INFINITY_BITS)
        bucket = _take(position(records, 4 * sample), blocks, firsts, corners, reach, near)
        at = _find(blocks, get(firsts, bucket) + _REACH, _BLOCK, get(reach, bucket)) - get(firsts, bucket)
        slot = at // _BLOCK * 8 + (at & 7)
    return order
