"""A vehicle's earlier names, and those of the vehicles that were merged into it, still lead to it."""

from boltsight.history.schema import Rows, as_text

_NAMED = (
    "SELECT coalesce((SELECT id FROM vehicles WHERE (name, part) = (:name, :part)),"
    " (SELECT max(id) FROM aliases JOIN vehicles ON id = vehicle WHERE (alias, part) = (:name, :part)))"
)


def vehicle_called(rows: Rows, name: str, part: str | None) -> int | None:
    (vehicle,) = rows.execute(_NAMED, {"name": as_text(name), "part": as_text(part)}).fetchone()
    return vehicle and after_merges(rows, vehicle)


def after_merges(rows: Rows, vehicle: int) -> int:
    while into := rows.execute("SELECT merged_into FROM vehicles WHERE id = ?", (vehicle,)).fetchone()[0]:
        vehicle = into
    return vehicle


def name_of_vehicle(rows: Rows, vehicle: int) -> str:
    return str(rows.execute("SELECT name FROM vehicles WHERE id = ?", (vehicle,)).fetchone()[0])


def current_name(rows: Rows, name: str | None, part: str | None) -> str | None:
    """A name that leads to no other stays as its sender wrote it."""
    if not name or (vehicle := vehicle_called(rows, name, part)) is None:
        return name
    current = name_of_vehicle(rows, vehicle)
    return name if current == as_text(name) else current
