"""Euclidean clustering: the connected components of the graph that joins points within a radius.

The tree is joined from the leaves up. A node whose points are all connected is whole, and two whole nodes need one
close pair between them, or none if they are connected already. On a surface, few distances are ever computed.
"""

import numpy as np

from boltsight.geometry.checks import localise, squared_radius
from boltsight.geometry.lanes import first_bit, lane, load
from boltsight.geometry.tree import CHILD, DEPTH, HIGH, LOW, START, STOP, build, columns, to_point
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map


def euclidean_clusters(points: np.ndarray, radius: float) -> np.ndarray:
    """An int32 label for each of (N, 3) points, numbered from 0 in order of first appearance.

    Two points share a label where a chain of steps, each at most `radius` long, leads from one to the other.
    """
    local, limit = localise(points)[0], squared_radius(radius)
    if not len(local):
        return np.empty(0, np.int32)
    records, boxes, links, branches, trunk = build(local)
    parents, whole = np.arange(len(local), dtype=np.int32), np.empty(len(links), np.bool_)
    # Branches hold different points, so their threads never touch the same parent.
    parallel_map(lambda nodes: _connect(records, boxes, links, limit, parents, whole, *nodes), branches)
    _connect(records, boxes, links, limit, parents, whole, 0, trunk)
    return _number(records.view(np.int32), parents)


@inlined
def _root(parents: np.ndarray, i: int) -> int:
    at = np.uint32(i)
    while parents[at] != at:
        parents[at] = parents[np.uint32(parents[at])]
        at = np.uint32(parents[at])
    return np.int64(at)


@inlined
def _join(parents: np.ndarray, i: int, j: int) -> None:
    a, b = _root(parents, i), _root(parents, j)
    parents[max(a, b)] = min(a, b)


@inlined
def _gap(boxes: np.ndarray, a: int, b: int) -> float:
    """The squared distance between two boxes, rounded as the distances between their points are."""
    before = load(boxes, 8 * b + LOW, 3) - load(boxes, 8 * a + HIGH, 3)
    gap = max(max(before, load(boxes, 8 * a + LOW, 3) - load(boxes, 8 * b + HIGH, 3)), 0)
    return lane(gap * gap, 0) + lane(gap * gap, 1) + lane(gap * gap, 2)


@inlined
def _connect_leaf(records: np.ndarray, start: int, stop: int, limit: float, parents: np.ndarray) -> bool:
    """Find the components among up to eight points, in an adjacency matrix that fits one integer."""
    x, y, z = columns(records, start)
    present, reach = (1 << (stop - start)) - 1, 0
    for i in range(8):
        reach |= ((to_point(x, y, z, records, np.uint64(start + i)) <= limit) & present) << (8 * i)
    for i in range(8):  # Warshall: whatever reaches i reaches all that i does
        reach |= ((reach >> i) & 0x0101010101010101) * ((reach >> (8 * i)) & 0xFF)
    for i in range(stop - start):
        parents[start + i] = start + first_bit(reach >> (8 * i))
    return reach & 0xFF == present


@inlined
def _connect_leaves(
    records: np.ndarray, links: np.ndarray, a: int, b: int, limit: float, parents: np.ndarray, whole: np.ndarray
) -> None:
    start = np.int64(links[a, START])
    x, y, z = columns(records, start)
    present = (1 << (links[a, STOP] - start)) - 1
    for i in range(links[b, START], links[b, STOP]):
        close = (to_point(x, y, z, records, np.uint64(i)) <= limit) & present
        while close:
            _join(parents, np.int64(i), start + first_bit(close))
            if whole[a] and whole[b]:
                return
            close = 0 if whole[a] else close & (close - 1)


@kernel
def _connect(
    records: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    limit: float,
    parents: np.ndarray,
    whole: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Join all close pairs under each node from `last` down to `first`, whose other descendants are done."""
    stack = np.empty((2 * DEPTH, 2), np.int64)
    for node in range(last - 1, first - 1, -1):
        left = np.int64(links[node, CHILD])
        if not left:
            whole[node] = _connect_leaf(records, np.int64(links[node, START]), links[node, STOP], limit, parents)
            continue
        stack[0, 0], stack[0, 1], height = left, left + 1, np.int64(_gap(boxes, left, left + 1) <= limit)
        while height:
            height -= 1
            a, b = stack[height, 0], stack[height, 1]
            if whole[a] and whole[b] and _root(parents, links[a, START]) == _root(parents, links[b, START]):
                continue
            if links[a, STOP] - links[a, START] < links[b, STOP] - links[b, START]:
                a, b = b, a
            child = np.int64(links[a, CHILD])
            if not child:
                _connect_leaves(records, links, a, b, limit, parents, whole)
                continue
            one, other = _gap(boxes, child, b), _gap(boxes, child + 1, b)
            stack[height, 0], stack[height, 1] = child + (one <= other), b
            height += max(one, other) <= limit
            stack[height, 0], stack[height, 1] = child + (one > other), b
            height += min(one, other) <= limit
        joined = _root(parents, links[left, START]) == _root(parents, links[left + 1, START])
        whole[node] = whole[left] and whole[left + 1] and joined


@kernel
def _number(rows: np.ndarray, parents: np.ndarray) -> np.ndarray:
    labels = np.empty(len(parents), np.int32)
    for i in range(len(parents)):  # a parent comes before its children, so it points at the root by now
        parents[i] = parents[np.uint32(parents[i])]
        labels[np.uint32(rows[i, 3])] = parents[i]
    count = 0
    for i in range(len(labels)):  # a root that has its number holds the number's complement
        root = np.uint32(labels[i])
        if parents[root] >= 0:
            parents[root], count = ~count, count + 1
        labels[i] = ~parents[root]
    return labels
