"""Exact nearest neighbours.

Eight nearby queries walk the tree together, one in each SIMD lane. The points that any of them could use collect in a
batch, and a sorting network merges each batch into all eight result lists at once, with no heap and no branch.
"""

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import frozen, localise, squared_radius, whole
from boltsight.geometry.lanes import (
    Lanes,
    count_bits,
    get,
    keep_loops,
    load,
    pick,
    prefetch,
    put,
    splat,
    store,
    view,
    where_less,
)
from boltsight.geometry.sorting import KEY_BIAS, merge_rows, sort_keys
from boltsight.geometry.tree import (
    CHILD,
    DEPTH,
    LEAF,
    PARENT,
    PLACES,
    START,
    STOP,
    Tree,
    build,
    columns,
    link,
    nodes_of,
    position,
    size,
    to_box,
    to_point,
)
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map

#: (M, k) int32 indices and float32 squared distances, nearest first.
Neighbours = tuple[np.ndarray, np.ndarray]

_BATCH = 16
#: Up to this many neighbours, passing each point down the list is cheaper than the network.
_FEW = 4
_UNBOUNDED = np.float32(np.inf)


def knn(points: np.ndarray, k: int) -> Neighbours:
    """Each of (N, 3) points' k nearest, itself first. With fewer than k points there are N columns."""
    local, k = localise(points)[0], whole("k", k, 1)
    if not len(local):
        return np.empty((0, 0), np.int32), np.empty((0, 0), np.float32)
    tree = build(local)
    return _search_all(tree, tree, len(local), min(k, len(local)))


def nearest(points: np.ndarray, queries: np.ndarray, k: int) -> Neighbours:
    """The k nearest of (N, 3) points to each of (M, 3) queries. With fewer than k points there are N columns."""
    return Index(points).nearest(queries, k)


class Index:
    """A copy of (N, 3) points, arranged once for many searches. Threads may share it."""

    def __init__(self, points: np.ndarray) -> None:
        local, self._origin = localise(points)
        self._count, self._tree = len(local), build(local) if len(local) else None

    def nearest(self, queries: np.ndarray, k: int = 1, max_distance: float | None = None) -> Neighbours:
        """As the function `nearest`. A neighbour beyond `max_distance` is given as -1, at an infinite distance."""
        asked, k = localise(queries, self._origin)[0], min(whole("k", k, 1), self._count)
        if self._tree is None or not len(asked):
            return np.empty((len(asked), k), np.int32), np.empty((len(asked), k), np.float32)
        if max_distance is None:
            return _search_all(self._tree, build(asked), len(asked), k)
        limit = squared_radius(max_distance)
        indices, squares = _search_all(self._tree, build(asked), len(asked), k, np.nextafter(limit, _UNBOUNDED))
        beyond = squares > limit
        indices[beyond], squares[beyond] = -1, np.inf
        return indices, squares


def given_or_found(local: np.ndarray, k: int, neighbours: Neighbours | None) -> Neighbours:
    """A caller's result of `knn`, checked and with all its columns, or else a new search. Both arrays are read-only."""
    indices, squares = knn(local, k) if neighbours is None else neighbours
    indices, squares = frozen(indices, np.int32), frozen(squares, np.float32)
    if neighbours is not None:
        shaped = indices.ndim == 2 and indices.shape == squares.shape and len(indices) == len(local)
        if not shaped or (len(local) and not (indices.size and indices.view(np.uint32).max() < len(local))):
            raise InputError("neighbours must be the result of knn for the same points")
    return indices, squares


@kernel
def find_nearest(points: np.ndarray, queries: np.ndarray, k: int) -> Neighbours:
    """`nearest` in one thread, which kernels can call. Both clouds are finite float32, and neither is empty."""
    records, boxes, links, _ = nodes_of(points, LEAF)
    query_records, _, query_links, used = nodes_of(queries, LEAF)
    indices = np.empty((len(queries), min(k, len(points))), np.int32)
    square_bits = np.empty_like(indices)
    _search(records, boxes, links, query_records, query_links, indices, square_bits, False, _UNBOUNDED, 0, used)
    return indices, square_bits.view(np.float32)


def _search_all(tree: Tree, queries: Tree, count: int, k: int, limit: np.float32 = _UNBOUNDED) -> Neighbours:
    indices, square_bits = np.empty((2, count, k), np.int32)
    arrays = tree.records, tree.boxes, tree.links, queries.records, queries.links, indices, square_bits
    ranges = [*queries.branches, (0, queries.trunk)] if queries.trunk else queries.branches
    parallel_map(lambda nodes: _search(*arrays, tree is queries, limit, *nodes), ranges)
    return indices, square_bits.view(np.float32)


@inlined
def _merge(best: np.ndarray, batch: np.ndarray, filled: int, k: int) -> Lanes:
    """Take up to 16 rows of the batch into the lists, and give each list's k-th squared distance."""
    for row in range(filled, _BATCH):
        store(batch, 8 * row, sort_keys(splat(np.inf, 8), 0))
    last = (k - 1) // _BATCH * _BATCH
    for column in range(0, 8, 4):
        for row in range(0, last, _BATCH):
            merge_rows(best, 8 * row + column, batch, column, True)
        merge_rows(best, 8 * last + column, batch, column, False)
    return _squares_of(best, k - 1)


@inlined
def _insert(best: np.ndarray, batch: np.ndarray, filled: int, k: int) -> Lanes:
    for i in range(filled):
        key = load(batch, 8 * i, 8)
        for row in range(k):
            held = load(best, 8 * row, 8)
            store(best, 8 * row, min(held, key))
            key = max(held, key)
    return _squares_of(best, k - 1)


@inlined
def _take(best: np.ndarray, batch: np.ndarray, filled: int, k: int) -> Lanes:
    if k <= _FEW:
        return _insert(best, batch, filled, k)
    squares = _merge(best, batch, filled, k)
    for row in range(filled - _BATCH):
        store(batch, 8 * row, load(batch, 8 * (_BATCH + row), 8))
    return squares


@inlined
def _squares_of(best: np.ndarray, row: int) -> Lanes:
    return view(pick(view(load(best, 8 * row, 8), np.int32), 1, 2, 8) - KEY_BIAS, np.float32)


@inlined
def _write(halves: np.ndarray, lane: int, row: int, own: bool, indices: np.ndarray, square_bits: np.ndarray) -> None:
    k = indices.shape[1]
    for j in range(k):
        put(indices, row * k + j, get(halves, 16 * j + 2 * lane))
        put(square_bits, row * k + j, get(halves, 16 * j + 2 * lane + 1) - KEY_BIAS)
    if own and indices[row, 0] != row:  # a duplicate came first
        for j in range(1, k):
            if indices[row, j] == row:
                indices[row, j] = indices[row, 0]
        indices[row, 0] = row


@kernel
def _search(
    records: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    queries: np.ndarray,
    query_links: np.ndarray,
    indices: np.ndarray,
    square_bits: np.ndarray,
    own: bool,
    limit: np.float32,
    first: int,
    last: int,
) -> None:
    """Answer the queries in the leaves among the nodes from `first` to `last` of their own tree."""
    keep_loops()
    k, rows, query_rows = indices.shape[1], records.view(np.int32), queries.view(np.int32)
    best, batch = np.empty((k + _BATCH, 8)), np.empty((2 * _BATCH, 8))
    halves = best.view(np.int32)
    stack, gaps = np.empty(DEPTH, np.int32), np.empty((DEPTH, 8), np.float32)
    for packet in range(first, last):
        if query_links[packet, CHILD]:
            continue
        start, count = query_links[packet, START], query_links[packet, STOP] - query_links[packet, START]
        x, y, z = columns(queries, start)
        bound = where_less(load(PLACES, 0, 8), count, splat(limit, 8), -1.0)
        for row in range((k + _BATCH - 1) // _BATCH * _BATCH):
            store(best, 8 * row, sort_keys(splat(np.inf, 8), 0))
        for lane in range(count):
            for output in (indices, square_bits):
                prefetch(output, get(query_rows, 4 * (start + lane) + 3) * k)
                prefetch(output, get(query_rows, 4 * (start + lane) + 3) * k + k - 1)
        # A tree's own points start in their leaf and climb. Others start at the root.
        node = anchor = packet if own else 0
        wanted, height, filled = (1 << count) - 1, 0, 0
        while wanted:
            while wanted and size(links, node) > _BATCH:
                child = link(links, node, CHILD)
                left, right = to_box(x, y, z, boxes, child), to_box(x, y, z, boxes, child + 1)
                flip = 2 * count_bits((right < left) & wanted) > count_bits(wanted)
                near, far = (right, left) if flip else (left, right)
                put(stack, height, child + 1 - flip)
                store(gaps, 8 * height, far)
                node, wanted = child + flip, near < bound
                height += (far < bound) != 0
            if wanted:
                for i in range(link(links, node, START), link(links, node, STOP)):
                    squares = to_point(x, y, z, position(records, 4 * i))
                    store(batch, 8 * filled, sort_keys(squares, get(rows, 4 * i + 3)))
                    filled += (squares < bound) != 0
            wanted = 0
            if filled >= _BATCH or k <= _FEW:
                bound, filled = min(bound, _take(best, batch, filled, k)), max(0, filled - _BATCH) * (k > _FEW)
            while height and not wanted:
                height -= 1
                node, wanted = get(stack, height), load(gaps, 8 * height, 8) < bound
            while anchor and not wanted:
                node, anchor = ((anchor - 1) ^ 1) + 1, link(links, anchor, PARENT)
                wanted = to_box(x, y, z, boxes, node) < bound
        if filled:
            _take(best, batch, filled, k)
        for lane in range(count):
            _write(halves, lane, query_rows[start + lane, 3], own, indices, square_bits)
