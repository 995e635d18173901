"""Changes and unexpected bolts that people have called normal. A vehicle's reference gets them before each pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from boltsight.frame import NO_POINTS
from boltsight.history.alarms import IS_NORMAL
from boltsight.history.boxes import stored_box, stored_vector
from boltsight.history.schema import Rows
from boltsight.inspection.changes.boxes import unpacked_cells
from boltsight.reference import Reference
from boltsight.reference.normal import NormalChange

#: An alarm's id, and the tick of the action that closed it. Its change stays as it is for as long as these do.
NormalAlarm = tuple[int, int]


def make_normal(rows: Rows, alarm: int, *, for_type: bool) -> None:
    """A box without its surface is too little to know a change by on another vehicle."""
    statement = "UPDATE alarms SET is_normal = 1, is_for_type = ? AND (cells != '' OR cause = 'unexpected')"
    rows.execute(f"{statement} WHERE id = ?", (for_type, alarm))


def normal_alarms(rows: Rows, part: str, vehicle: int) -> tuple[NormalAlarm, ...]:
    """Those that hold for a vehicle, its own first."""
    query = (
        "SELECT alarms.id, acted_tick FROM alarms JOIN vehicles ON vehicle = vehicles.id"
        f" WHERE {IS_NORMAL} AND part = ? AND (is_for_type OR vehicle = ?) ORDER BY is_for_type, acted_tick"
    )
    return tuple(rows.execute(query, (part, vehicle)))


def with_normal_changes(rows: Rows, reference: Reference, alarms: Sequence[NormalAlarm]) -> Reference:
    """A damaged one is left out, so its change is reported again."""
    changes = [change for alarm, _ in alarms if (change := _load(rows, alarm, reference))]
    return replace(reference, normal_changes=changes) if changes else reference


def _load(rows: Rows, alarm: int, reference: Reference) -> NormalChange | None:
    query = "SELECT cause, center, extent, cells, origin FROM alarms WHERE id = ?"
    cause, center, extent, cells, origin = rows.execute(query, (alarm,)).fetchone()
    if box := stored_box(cause, center, extent, cells):
        with suppress(ValueError, TypeError):
            shift_mm = stored_vector(origin) - reference.origin_mm if origin else 0.0
            surface = unpacked_cells(cells) + shift_mm if cells else NO_POINTS
            return NormalChange(alarm, box, cause == "unexpected", surface)
    return None
