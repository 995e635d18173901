"""The boxes of alarms that are about no listed fastener."""

import json
import zlib

from boltsight.history.alarms import AlarmCause
from boltsight.inspection.changes.boxes import unpacked_cells
from boltsight.result import Change, Vector


def box_of(cause: AlarmCause, center: Vector, extent: Vector, cells: str = "") -> Change:
    """An unexpected bolt is something added too."""
    return Change("removed" if cause == "removed" else "added", center, extent, cells=cells)


def stored_box(cause: AlarmCause, center: str, extent: str, cells: str) -> Change | None:
    """From an alarm's columns. None for a damaged one, which must not keep other alarms from being raised."""
    try:
        if cells:
            unpacked_cells(cells)
        return box_of(cause, stored_vector(center), stored_vector(extent), cells)
    except (ValueError, TypeError, zlib.error):
        return None


def stored_vector(text: str) -> Vector:
    x, y, z = map(float, json.loads(text))
    return x, y, z
