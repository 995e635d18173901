"""Which stored fastener of a type each bolt of its reference is."""

import numpy as np

from boltsight import geometry
from boltsight.history.schema import Rows, as_text
from boltsight.reference import Reference

UNKNOWN = -1


def seats_of(rows: Rows, part: str, reference: Reference) -> np.ndarray:
    """For each bolt: the id of the nearest seat within its radius, or UNKNOWN."""
    stored = np.array(rows.execute("SELECT id, x, y, z FROM seats WHERE part = ?", (part,)).fetchall()).reshape(-1, 4)
    if not (len(stored) and reference.bolts):
        return np.full(len(reference.bolts), UNKNOWN)
    centers = np.array([bolt.head.center for bolt in reference.bolts], np.float32)
    nearest, squares = geometry.nearest((stored[:, 1:] - reference.origin_mm).astype(np.float32), centers, 1)
    by_distance = np.argsort(squares[:, 0])
    is_closest = np.isin(np.arange(len(centers)), by_distance[np.unique(nearest[by_distance, 0], return_index=True)[1]])
    is_near = squares[:, 0] < np.square([bolt.head.radius for bolt in reference.bolts])
    return np.where(is_near & is_closest, stored[nearest[:, 0], 0], UNKNOWN).astype(np.int64)


def register(rows: Rows, part: str, reference: Reference) -> np.ndarray:
    """`seats_of`, after new bolts were given seats, and seats the present names."""
    seats = seats_of(rows, part, reference)
    names = dict(rows.execute("SELECT id, name FROM seats WHERE part = ?", (part,)))
    for at, (bolt, seat) in enumerate(zip(reference.bolts, seats.tolist(), strict=True)):
        if seat == UNKNOWN:
            values = part, as_text(bolt.id), *(bolt.head.center + reference.origin_mm).tolist(), bolt.head.radius
            seats[at] = rows.execute("INSERT INTO seats VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).lastrowid
        elif names[seat] != bolt.id:
            rows.execute("UPDATE seats SET name = ? WHERE id = ?", (as_text(bolt.id), seat))
    return seats
