"""Euclidean clustering: the connected components of the graph that joins points within a radius.

The tree is joined from the leaves up. A node whose points are all connected is whole, and two whole nodes need one
close pair between them, or none if they are connected already. On a surface, few distances are ever computed.
"""

import numpy as np

from boltsight.geometry.checks import localise, squared_radius
from boltsight.geometry.lanes import Lanes, first_bit, get, keep_loops, lane, load, pick, put
from boltsight.geometry.tree import CHILD, DEPTH, HIGH, LOW, START, STOP, build, link, position, size, to_point
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map

_LEAF = 32
_LEAF_FLOATS = 4 * _LEAF


def euclidean_clusters(points: np.ndarray, radius: float) -> np.ndarray:
    """An int32 label for each of (N, 3) points, numbered from 0 in order of first appearance.

    Two points share a label where a chain of steps, each at most `radius` long, leads from one to the other.
    """
    local, limit = localise(points)[0], squared_radius(radius)
    if not len(local):
        return np.empty(0, np.int32)
    records, boxes, links, branches, trunk = build(local, _LEAF)
    parents, whole = np.arange(len(local), dtype=np.int32), np.empty(len(links), np.bool_)
    # Branches hold different points, so their threads never touch the same parent.
    parallel_map(lambda nodes: _connect(records, boxes, links, limit, parents, whole, *nodes), branches)
    _connect(records, boxes, links, limit, parents, whole, 0, trunk)
    return _number(records.view(np.int32), parents)


@inlined
def _root(parents: np.ndarray, i: int) -> int:
    while get(parents, i) != i:
        above = get(parents, get(parents, i))
        put(parents, i, above)
        i = above
    return i


@inlined
def _join(parents: np.ndarray, i: int, j: int) -> None:
    a, b = _root(parents, i), _root(parents, j)
    put(parents, max(a, b), min(a, b))


@inlined
def _corner(boxes: np.ndarray, node: int, which: int) -> Lanes:
    return load(boxes, 8 * node + which, 3)


@inlined
def _gap(boxes: np.ndarray, a: int, b: int) -> float:
    """The squared distance between two boxes, rounded as the distances between their points are."""
    low, high = (
        max(_corner(boxes, a, LOW), _corner(boxes, b, LOW)),
        min(_corner(boxes, a, HIGH), _corner(boxes, b, HIGH)),
    )
    gap = max(low - high, 0)
    return lane(gap * gap, 0) + lane(gap * gap, 1) + lane(gap * gap, 2)


@inlined
def _leaf(records: np.ndarray, links: np.ndarray, node: int) -> tuple[int, int, Lanes, Lanes, Lanes]:
    """A leaf's start, a bit for each of its points, and their x, y and z."""
    start = link(links, node, START)
    block, present = load(records, 4 * start, _LEAF_FLOATS), (1 << (link(links, node, STOP) - start)) - 1
    return start, present, pick(block, 0, 4, _LEAF), pick(block, 1, 4, _LEAF), pick(block, 2, 4, _LEAF)


@inlined
def _connect_leaf(records: np.ndarray, links: np.ndarray, node: int, limit: np.float32, parents: np.ndarray) -> bool:
    """Flood each component of a leaf from its first point, and say whether there was only one."""
    start, unreached, x, y, z = _leaf(records, links, node)
    root = start
    while unreached:
        root, front = start + first_bit(unreached), unreached & -unreached
        unreached ^= front
        while front:
            i = start + first_bit(front)
            put(parents, i, root)
            front &= front - 1
            if unreached:
                close = (to_point(x, y, z, position(records, 4 * i)) <= limit) & unreached
                front, unreached = front | close, unreached ^ close
    return root == start


@inlined
def _connect_leaves(
    records: np.ndarray, links: np.ndarray, a: int, b: int, limit: np.float32, parents: np.ndarray, whole: np.ndarray
) -> None:
    start, present, x, y, z = _leaf(records, links, a)
    for i in range(link(links, b, START), link(links, b, STOP)):
        close = (to_point(x, y, z, position(records, 4 * i)) <= limit) & present
        while close:
            _join(parents, i, start + first_bit(close))
            if whole[a] and whole[b]:
                return
            close = 0 if whole[a] else close & (close - 1)


@inlined
def _connected(links: np.ndarray, a: int, b: int, parents: np.ndarray, whole: np.ndarray) -> bool:
    """Whether all points under two nodes are known to be one component."""
    return whole[a] and whole[b] and _root(parents, link(links, a, START)) == _root(parents, link(links, b, START))


@kernel
def _connect(
    records: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    limit: np.float32,
    parents: np.ndarray,
    whole: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Join all close pairs under each node from `last` down to `first`, whose other descendants are done."""
    keep_loops()
    stack = np.empty((2 * DEPTH, 2), np.int64)
    for node in range(last - 1, first - 1, -1):
        left = link(links, node, CHILD)
        if not left:
            whole[node] = _connect_leaf(records, links, node, limit, parents)
            continue
        stack[0, 0], stack[0, 1], height = left, left + 1, np.int64(_gap(boxes, left, left + 1) <= limit)
        while height:
            height -= 1
            a, b = stack[height, 0], stack[height, 1]
            if _connected(links, a, b, parents, whole):
                continue
            if size(links, a) < size(links, b):
                a, b = b, a
            child = link(links, a, CHILD)
            if not child:
                _connect_leaves(records, links, a, b, limit, parents, whole)
                continue
            one, other = _gap(boxes, child, b), _gap(boxes, child + 1, b)
            stack[height, 0], stack[height, 1] = child + (one <= other), b
            height += max(one, other) <= limit
            stack[height, 0], stack[height, 1] = child + (one > other), b
            height += min(one, other) <= limit
        whole[node] = _connected(links, left, left + 1, parents, whole)


@kernel
def _number(rows: np.ndarray, parents: np.ndarray) -> np.ndarray:
    keep_loops()
    labels, count = np.empty(len(parents), np.int32), 0
    for i in range(len(parents)):  # a parent comes before its children, so it points at the root by now
        parents[i] = get(parents, parents[i])
        put(labels, get(rows, 4 * i + 3), parents[i])
    for i in range(len(labels)):  # a root that has its number holds the number's complement
        if get(parents, labels[i]) >= 0:
            put(parents, labels[i], ~count)
            count += 1
        labels[i] = ~get(parents, labels[i])
    return labels
