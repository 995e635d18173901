"""Neighbourhoods of a fixed radius."""

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import finite, localise, squared_radius, whole
from boltsight.geometry.lanes import splat
from boltsight.geometry.neighbours import nearest
from boltsight.geometry.tree import CHILD, DEPTH, START, STOP, build, columns, to_box, to_point
from boltsight.jit import kernel
from boltsight.threads import parallel_map, spans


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
    records, boxes, links, *_ = build(local, 32)
    parallel_map(lambda span: _fill(records, boxes, links, asked, limit, chosen, *span), spans(len(asked), 256))
    if len(empty := np.flatnonzero(chosen[:, 0] < 0)):
        chosen[empty] = nearest(local, asked[empty], 1)[0]
    return chosen


@kernel
def _fill(
    records: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    centers: np.ndarray,
    limit: float,
    chosen: np.ndarray,
    first: int,
    last: int,
) -> None:
    rows, k = records.view(np.int32), chosen.shape[1]
    stack, inside = np.empty(DEPTH, np.int32), np.empty(len(records), np.int32)
    for ball in range(first, last):
        x, y, z = splat(centers[ball, 0], 1), splat(centers[ball, 1], 1), splat(centers[ball, 2], 1)
        stack[0], height, count = 0, 1, 0
        while height:
            height -= 1
            node = stack[height]
            if links[node, CHILD]:
                for child in range(links[node, CHILD], links[node, CHILD] + 2):
                    stack[height] = child
                    height += to_box(x, y, z, boxes, child) <= limit
                continue
            for start in range(links[node, START], links[node, STOP], 8):
                xs, ys, zs = columns(records, start)
                within = to_point(xs, ys, zs, centers, ball) <= limit
                within &= (1 << min(8, links[node, STOP] - start)) - 1
                for i in range(8):
                    inside[np.uint64(count)] = start + i
                    count += (within >> i) & 1
        # The tree's order is spatial, so even steps through it cover the ball.
        for j in range(k):
            chosen[ball, j] = rows[inside[(2 * j + 1) * count // (2 * k)], 3] if count else -1
