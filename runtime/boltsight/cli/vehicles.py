"""The commands that rename, merge and retire vehicles. They work while a daemon runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from boltsight.cli.fleet import By, Note, open_history
from boltsight.cli.options import ConfigFile
from boltsight.errors import InputError, printable

if TYPE_CHECKING:
    from boltsight.history.naming import NamingAction
    from boltsight.history.schema import Rows

VehicleName = Annotated[str, Argument(metavar="VEHICLE")]
Part = Annotated[str | None, Option(metavar="NAME", help="Only this part of it.")]
Undo = Annotated[bool, Option("--undo", help="Take back the last such action on VEHICLE instead.")]


def rename(
    vehicle: VehicleName,
    by: By,
    name: Annotated[str | None, Argument(metavar="NEW_NAME")] = None,
    part: Part = None,
    note: Note = "",
    undo: Undo = False,
    config: ConfigFile = None,
) -> None:
    """Give a vehicle another name. Tags with its old name still mean it."""
    from boltsight.history import naming

    if undo != (name is None):
        raise InputError("give either the new name or --undo")
    if name is None:
        return _undo(config, vehicle, part, "renamed", by, note)
    with _parts_of(config, vehicle, part) as (rows, parts):
        for each in parts:
            naming.rename(rows, each, name, by, note)
    print(printable(f"{vehicle} is now {name.strip()}."))


def merge(
    vehicle: VehicleName,
    by: By,
    other: Annotated[str | None, Argument(metavar="OTHER")] = None,
    part: Part = None,
    note: Note = "",
    undo: Undo = False,
    config: ConfigFile = None,
) -> None:
    """Two entries are one vehicle. VEHICLE keeps its name and baselines, and gets OTHER's passes and alarms."""
    from boltsight.history import fleet, naming

    if undo != (other is None):
        raise InputError("give either the other vehicle or --undo")
    if other is None:
        return _undo(config, vehicle, part, "merged", by, note)
    with _parts_of(config, vehicle, part) as (rows, parts):
        naming.merge_parts(rows, fleet.vehicles_named(rows, other, part), parts, by, note)
    print(printable(f"{other} is now a part of the past of {vehicle}."))


def retire(
    vehicle: VehicleName, by: By, part: Part = None, note: Note = "", undo: Undo = False, config: ConfigFile = None
) -> None:
    """Take a vehicle off the list, and close its alarms. It comes back if it passes again."""
    from boltsight.history import naming
    from boltsight.report.words import counted

    if undo:
        return _undo(config, vehicle, part, "retired", by, note)
    with _parts_of(config, vehicle, part) as (rows, parts):
        closed = sum(naming.retire(rows, each, by, note) for each in parts)
    print(printable(f"Closed {counted(closed, 'alarm')}. {vehicle} is retired."))


def _undo(config: Path | None, vehicle: str, part: str | None, action: "NamingAction", by: str, note: str) -> None:
    from boltsight.history import aliases, naming

    with _parts_of(config, vehicle, part) as (rows, parts):
        done = naming.undo_on_parts(rows, parts, action, by, note)
        name = aliases.name_of_vehicle(rows, done[0])
    print(printable(f"{name} is no longer {action}."))


@contextmanager
def _parts_of(config: Path | None, vehicle: str, part: str | None) -> Iterator[tuple["Rows", list[int]]]:
    from boltsight.database import writing
    from boltsight.history.fleet import vehicles_named

    with open_history(config) as rows, writing(rows):
        yield rows, vehicles_named(rows, vehicle, part)
