"""Neighbourhoods of a fixed radius."""

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import finite, localise, squared_radius, whole
from boltsight.geometry.lanes import count_bits, first_bit, get, keep_loops, put, splat
from boltsight.geometry.neighbours import nearest
from boltsight.geometry.tree import (
    CHILD,
    DEPTH,
    START,
    STOP,
    build,
    columns,
    link,
    nodes_of,
    position,
    to_box,
    to_point,
)
from boltsight.jit import kernel
from boltsight.threads import parallel_map, spans

# In points. Larger leaves than the usual ones pay, because a ball holds many points.
_LEAF = 64


def ball_query(points: np.ndarray, centers: np.ndarray, radius: float, k: int) -> np.ndarray:
    """(M, k) int32 indices of the (N, 3) points within `radius` of each of (M, 3) centers.

    A ball with more than k points gives k that are spread over all of it, one with fewer repeats them, and an empty
    one gives the nearest point k times. Centers without any points are an error.
    """
    local, origin = localise(points)
    asked, limit = finite(localise(centers, origin)[0]), squared_radius(radius)
    chosen = np.empty((len(asked), whole("k", k, 1)), np.int32)
    if not len(asked):
        return chosen
    if not len(local):
        raise InputError("a ball query needs at least one point")
    records, boxes, links, *_ = build(local, _LEAF)
    parallel_map(lambda span: _fill(records, boxes, links, asked, limit, chosen, *span), spans(len(asked), 256))
    if len(empty := np.flatnonzero(chosen[:, 0] < 0)):
        chosen[empty] = nearest(local, asked[empty], 1)[0]
    return chosen


@kernel
def find_balls(points: np.ndarray, centers: np.ndarray, limit: np.float32, k: int) -> np.ndarray:
    """`ball_query` in one thread, which kernels can call. `limit` is the squared radius, and no ball is empty."""
    records, boxes, links, _ = nodes_of(points, _LEAF)
    chosen = np.empty((len(centers), k), np.int32)
    _fill(records, boxes, links, centers, limit, chosen, 0, len(centers))
    return chosen


@kernel
def _fill(
    records: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    centers: np.ndarray,
    limit: np.float32,
    chosen: np.ndarray,
    first: int,
    last: int,
) -> None:
    keep_loops()
    rows, k = records.view(np.int32), chosen.shape[1]
    stack = np.empty(DEPTH, np.int32)
    # For each run of eight records with a point in the ball: its start, which are in, and the count up to its end.
    starts, masks, counts = (
        np.empty(len(records), np.int32),
        np.empty(len(records), np.uint8),
        np.empty(len(records), np.int32),
    )
    for ball in range(first, last):
        center = position(centers, 3 * ball)
        x, y, z = splat(center[0], 4), splat(center[1], 4), splat(center[2], 4)
        stack[0], height, runs, count = 0, 1, 0, 0
        while height:
            height -= 1
            node = get(stack, height)
            child = link(links, node, CHILD)
            if child:
                put(stack, height, child)
                height += (to_box(x, y, z, boxes, child) <= limit) & 1
                put(stack, height, child + 1)
                height += (to_box(x, y, z, boxes, child + 1) <= limit) & 1
                continue
            stop = link(links, node, STOP)
            for start in range(link(links, node, START), stop, 8):
                xs, ys, zs = columns(records, start)
                within = (to_point(xs, ys, zs, center) <= limit) & ((1 << min(8, stop - start)) - 1)
                count += count_bits(within)
                put(starts, runs, start)
                put(masks, runs, within)
                put(counts, runs, count)
                runs += within != 0
        chosen[ball, 0] = -1
        # The tree's order is spatial, so even steps through it cover the ball.
        run, step = 0, count / k
        for j in range(k if count else 0):
            rank = int((j + 0.5) * step)
            while get(counts, run) <= rank:
                run += 1
            within = np.int64(get(masks, run))
            for _ in range(get(counts, run) - 1 - rank):
                within &= within - 1
            put(chosen, ball * k + j, get(rows, 4 * (get(starts, run) + first_bit(within)) + 3))
