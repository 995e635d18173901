"""The one spatial index: a binary tree of tight boxes, whose leaves each fill one SIMD value.

Large nodes split at the middle of their longest side, so a far stray costs one level and density may vary freely.
Small ones split by rank, so that nearly every leaf is full.
"""

from typing import NamedTuple

import numpy as np

from boltsight.geometry.checks import FARTHEST, require_finite
from boltsight.geometry.lanes import (
    Lanes,
    convert,
    count_bits,
    get,
    keep_loops,
    load,
    pick,
    put,
    splat,
    store,
    where_less,
)
from boltsight.jit import inlined, kernel
from boltsight.threads import free_threads, parallel_map

Position = tuple[float, float, float]

LEAF = 8
#: More than any depth: a side halves with each split along it, and float32 has under 280 binary orders.
DEPTH = 1024
START, STOP, CHILD, PARENT = range(4)
LOW, HIGH = 0, 4

_RANKED = 32
PLACES = np.arange(_RANKED, dtype=np.int32)
_LEAST_BRANCH = 2048


class Nodes(NamedTuple):
    """A tree as kernels hold it. The arrays are those of `Tree`."""

    records: np.ndarray
    boxes: np.ndarray
    links: np.ndarray
    #: How many nodes there are. 0 if a point is out of range.
    used: int


class Tree(NamedTuple):
    #: (N + padding, 4) float32: x, y, z and the bits of the input row, with each node's points together.
    records: np.ndarray
    #: (nodes, 8) float32: a corner at LOW and one at HIGH.
    boxes: np.ndarray
    #: (nodes, 4) int32: START and STOP in `records`; the first CHILD, whose sibling follows, or 0; the PARENT.
    links: np.ndarray
    #: Ranges of nodes that threads can work on apart. Node 0 is the root, and children come after their parents.
    branches: list[tuple[int, int]]
    #: The nodes above all branches are those before this one.
    trunk: int


def build(points: np.ndarray, leaf: int = LEAF) -> Tree:
    """Index one or more localised points. The shape of the tree does not depend on the thread count."""
    count, threads = len(points), free_threads()
    records, boxes, links, used = nodes_of(points, count)  # only the root
    require_finite(used > 0)
    limit = max(leaf, _LEAST_BRANCH, count // (3 * threads))
    if threads == 1 or count <= 2 * limit:
        return Tree(records, boxes, links, [(0, _grow(records, boxes, links, 0, 1, leaf))], 0)
    trunk = _grow(records, boxes, links, 0, 1, limit)
    tips, free = [], trunk
    for node, (start, stop, child, _) in enumerate(links[:trunk].tolist()):
        if not child and stop - start > leaf:
            tips.append((stop - start, node, free))
            free += 2 * (stop - start - 1)
    tips.sort(reverse=True)
    branches = parallel_map(lambda tip: (tip[2], _grow(records, boxes, links, tip[1], tip[2], leaf)), tips)
    return Tree(records, boxes, links, branches, trunk)


@kernel
def nodes_of(points: np.ndarray, leaf: int) -> Nodes:
    """`build` in one thread, which kernels can call."""
    # There is room for a leaf a point. Nodes that are never made take no memory.
    records = np.empty((len(points) + _RANKED, 4), np.float32)
    boxes = np.empty((2 * len(points), 8), np.float32)
    links = np.empty((2 * len(points), 4), np.int32)
    is_in_range = _plant(points, records, boxes, links)
    return Nodes(records, boxes, links, _grow(records, boxes, links, 0, 1, leaf) if is_in_range else 0)


@inlined
def link(links: np.ndarray, node: int, which: int) -> int:
    return get(links, 4 * node + which) + 0  # which widens it, so that callers compile for one integer type


@inlined
def size(links: np.ndarray, node: int) -> int:
    return link(links, node, STOP) - link(links, node, START)


@inlined
def columns(records: np.ndarray, start: int) -> tuple[Lanes, Lanes, Lanes]:
    """The x, y and z of eight records. Those past a leaf's end belong to other leaves."""
    block = load(records, 4 * start, 32)
    return pick(block, 0, 4, 8), pick(block, 1, 4, 8), pick(block, 2, 4, 8)


@inlined
def position(array: np.ndarray, offset: int) -> Position:
    return get(array, offset), get(array, offset + 1), get(array, offset + 2)


@inlined
def to_point(x: Lanes, y: Lanes, z: Lanes, point: Position) -> Lanes:
    """Squared distances to one point."""
    dx, dy, dz = x - point[0], y - point[1], z - point[2]
    return dx * dx + dy * dy + dz * dz


@inlined
def to_box(x: Lanes, y: Lanes, z: Lanes, boxes: np.ndarray, node: int) -> Lanes:
    """Squared distances to a node's box. They round as `to_point` does, so no point in the box is nearer."""
    low, high = 8 * node + LOW, 8 * node + HIGH
    dx = x - min(max(x, get(boxes, low)), get(boxes, high))
    dy = y - min(max(y, get(boxes, low + 1)), get(boxes, high + 1))
    dz = z - min(max(z, get(boxes, low + 2)), get(boxes, high + 2))
    return dx * dx + dy * dy + dz * dz


@inlined
def _make_leaf(records: np.ndarray, boxes: np.ndarray, links: np.ndarray, node: int, start: int, stop: int) -> None:
    put(links, 4 * node + START, start)
    put(links, 4 * node + STOP, stop)
    put(links, 4 * node + CHILD, 0)
    low = high = pick(load(records, 4 * stop - 4, 4), 0, 1, 8)
    for i in range(start, stop - 1, 2):
        pair = load(records, 4 * i, 8)
        low, high = min(low, pair), max(high, pair)
    store(boxes, 8 * node + LOW, min(pick(low, 0, 1, 4), pick(low, 4, 1, 4)))
    store(boxes, 8 * node + HIGH, max(pick(high, 0, 1, 4), pick(high, 4, 1, 4)))


@kernel
def _plant(points: np.ndarray, records: np.ndarray, boxes: np.ndarray, links: np.ndarray) -> bool:
    """Put all points into the root, and say whether they are in range."""
    keep_loops()
    rows, valid = records.view(np.int32), 15
    for i in range(len(points)):
        point = pick(load(points, 3 * i, 3), 0, 1, 4)
        valid &= point * point < FARTHEST**2
        store(records, 4 * i, point)
        put(rows, 4 * i + 3, i)
    if valid != 15:
        return False
    for i in range(len(points), len(records)):
        store(records, 4 * i, splat(0.0, 4))
    _make_leaf(records, boxes, links, 0, 0, len(points))
    return True


@inlined
def _split_at(records: np.ndarray, start: int, stop: int, axis: int, plane: float) -> int:
    """Lomuto's partition, without a branch."""
    middle = start
    for i in range(start, stop):
        below = get(records, 4 * i + axis) < plane
        record = load(records, 4 * i, 4)
        store(records, 4 * i, load(records, 4 * middle, 4))
        store(records, 4 * middle, record)
        middle += below
    return middle


@inlined
def _sort_few(
    records: np.ndarray,
    start: int,
    count: int,
    axis: int,
    low: float,
    side: np.float32,
    copies: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Order up to 32 records along an axis, by counting for each one how many come before it."""
    for i in range(0, count, 8):
        store(copies, 4 * i, load(records, 4 * (start + i), 32))
        along = (pick(load(records, 4 * (start + i) + axis, 32), 0, 4, 8) - low) / side
        # The place in the low bits makes each key unique.
        store(keys, i, (convert(min(max(along, 0), 1) * 65536, np.int32) << 5) + load(PLACES, i, 8))
    every = where_less(load(PLACES, 0, _RANKED), count, load(keys, 0, _RANKED), 1 << 30)
    for i in range(count):
        store(records, 4 * (start + count_bits(every < keys[i])), load(copies, 4 * i, 4))


@kernel
def _grow(records: np.ndarray, boxes: np.ndarray, links: np.ndarray, root: int, free: int, leaf: int) -> int:
    """Split `root` until no node has more than `leaf` points, using the nodes from `free` on. Returns their end."""
    keep_loops()
    stack, copies, keys = np.empty(DEPTH, np.int64), np.empty(4 * _RANKED, np.float32), np.empty(_RANKED, np.int32)
    stack[0], height = root, 1
    while height:
        height -= 1
        node = stack[height]
        start, stop = link(links, node, START), link(links, node, STOP)
        if stop - start <= leaf:
            continue
        axis, side = 0, np.float32(0)
        for other in range(3):
            extent = boxes[node, HIGH + other] - boxes[node, LOW + other]
            axis, side = (other if extent > side else axis), max(side, extent)
        low = boxes[node, LOW + axis]
        middle = start + (stop - start + LEAF) // (2 * LEAF) * LEAF
        if side > 0 and stop - start <= _RANKED:
            _sort_few(records, start, stop - start, axis, low, side, copies, keys)
        elif side > 0:
            plane = low + side * np.float32(0.5)
            middle = _split_at(records, start, stop, axis, plane if plane > low else boxes[node, HIGH + axis])
        links[node, CHILD], links[free, PARENT], links[free + 1, PARENT] = free, node, node
        _make_leaf(records, boxes, links, free, start, middle)
        _make_leaf(records, boxes, links, free + 1, middle, stop)
        stack[height], stack[height + 1] = free + 1, free
        height, free = height + 2, free + 2
    return free
