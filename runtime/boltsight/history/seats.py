"""Which stored fastener of a type each bolt of its reference is."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from boltsight import geometry
from boltsight.history.schema import Rows, as_text
from boltsight.reference import Reference
from boltsight.reference.edits import own_limits_of

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class StoredSeat:
    """A place that has or had a fastener, as it was last listed."""

    id: int
    name: str
    center_mm: np.ndarray
    radius_mm: float
    own_limits: Mapping[str, Any]


def list_seats(rows: Rows, part: str | None, but: Collection[int] = ()) -> list[StoredSeat]:
    query = "SELECT id, name, radius, own_limits, x, y, z FROM seats WHERE part = ?"
    return [
        StoredSeat(seat, name, np.array(center), radius, json.loads(limits))
        for seat, name, radius, limits, *center in rows.execute(query, (as_text(part),))
        if seat not in but
    ]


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


def register(rows: Rows, part: str, reference: Reference, tick: int | None = None) -> np.ndarray:
    """`seats_of`, after new bolts were given seats, and the seats were brought up to date with the list.

    A pass gives its `tick`. If it began before an edit, its list may be the older one.
    """
    seats = seats_of(rows, part, reference)
    for at in np.flatnonzero(seats == UNKNOWN).tolist():
        bolt = reference.bolts[at]
        values = part, as_text(bolt.id), *(bolt.head.center + reference.origin_mm).tolist(), bolt.head.radius
        statement = "INSERT INTO seats (part, name, x, y, z, radius) VALUES (?, ?, ?, ?, ?, ?)"
        seats[at] = rows.execute(statement, values).lastrowid
    if not rows.execute("SELECT 1 FROM edits WHERE tick > ?", (tick,)).fetchone():
        _update(rows, part, reference, seats.tolist())
    return seats


def _update(rows: Rows, part: str, reference: Reference, seats: list[int]) -> None:
    stored = set(rows.execute("SELECT name, own_limits, id FROM seats WHERE part = ? AND is_listed", (part,)))
    listed = {
        (as_text(bolt.id), json.dumps(own_limits_of(bolt, reference.limits)), seat)
        for bolt, seat in zip(reference.bolts, seats, strict=True)
    }
    rows.executemany("UPDATE seats SET is_listed = 0 WHERE id = ?", [(seat,) for *_, seat in stored - listed])
    rows.executemany("UPDATE seats SET is_listed = 1, name = ?, own_limits = ? WHERE id = ?", listed - stored)
