"""The angles of each vehicle's baselines, stored together so that a whole fleet's can be read at once."""

import json

import numpy as np

from boltsight.history.schema import Rows

#: A signature is an array of these. `corner` is a unit vector in the part's frame.
CORNER = np.dtype([("seat", "<i4"), ("corner", "<f2", 3)])
# Fewer heads do not tell a vehicle from a sister, and would leave every new sister in doubt.
_LEAST_HEADS = 9


def update(rows: Rows, vehicle: int) -> None:
    """After its baselines have changed. While it has too few, as after a rebaseline, it keeps its angles."""
    query = (
        "SELECT seat, json_extract(head, '$.corner') AS corner FROM baselines JOIN snapshots ON snapshot = id"
        " WHERE vehicle = ? AND json_valid(head) AND corner IS NOT NULL"
    )
    corners = np.array([(seat, json.loads(corner)) for seat, corner in rows.execute(query, (vehicle,))], CORNER)
    if len(corners) >= _LEAST_HEADS:
        rows.execute("REPLACE INTO signatures VALUES (?, ?)", (vehicle, corners.tobytes()))


def complete(rows: Rows) -> None:
    """For the vehicles that an earlier release has enrolled."""
    query = "SELECT id FROM vehicles WHERE name != '' AND id NOT IN (SELECT vehicle FROM signatures)"
    for (vehicle,) in rows.execute(query).fetchall():
        update(rows, vehicle)


def has_any(rows: Rows, part: str) -> bool:
    return bool(
        rows.execute("SELECT 1 FROM vehicles JOIN signatures ON id = vehicle WHERE part = ?", (part,)).fetchone()
    )


def corners_at(rows: Rows, part: str, seats: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The vehicles of a part, and their (vehicles, seats, 3) corners, which are NaN where they have none."""
    query = (
        "SELECT id, corners FROM vehicles JOIN signatures ON id = vehicle"
        f" WHERE part = ? AND typeof(corners) = 'blob' AND length(corners) % {CORNER.itemsize} = 0 ORDER BY id"
    )
    found = rows.execute(query, (part,)).fetchall()
    stored = np.frombuffer(b"".join(corners for _, corners in found), CORNER)
    owners = np.repeat(np.arange(len(found)), [len(corners) // CORNER.itemsize for _, corners in found])
    is_wanted, order = np.isin(stored["seat"], seats), np.argsort(seats)
    columns = order[np.searchsorted(seats, stored["seat"][is_wanted], sorter=order)]
    table = np.full((len(found), len(seats), 3), np.nan, np.float32)
    table[owners[is_wanted], columns] = stored["corner"][is_wanted]
    return [vehicle for vehicle, _ in found], table
