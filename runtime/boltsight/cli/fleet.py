"""The commands on a history. They work while a daemon runs."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from boltsight.cli.options import AsJson, ConfigFile
from boltsight.errors import printable

if TYPE_CHECKING:
    from boltsight.history.alarms import Action
    from boltsight.history.schema import Rows

VehicleFlag = Annotated[str | None, Option(metavar="NAME", help="Only this vehicle's.")]
By = Annotated[str, Option(metavar="NAME", help="Who does it.")]
Note = Annotated[str, Option(metavar="TEXT", help="What is kept with it.")]


def history(vehicle: VehicleFlag = None, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Print the stored passes, oldest first."""
    from boltsight.history.fleet import summaries, vehicles_named
    from boltsight.report.words import moment, pass_line
    from boltsight.result import SCHEMA

    with _history(config) as rows:
        for each in summaries(rows, None if vehicle is None else vehicles_named(rows, vehicle)):
            line = json.dumps({"schema": SCHEMA, **each}) if as_json else f"{moment(each['end_ns'])}  {pass_line(each)}"
            print(printable(line))


def alarms(
    vehicle: VehicleFlag = None,
    closed: Annotated[bool, Option("--closed", help="The closed ones instead.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Print the alarms that are not closed, worst first."""
    from boltsight.history.alarms import AlarmFilter, list_alarms
    from boltsight.history.fleet import vehicles_named
    from boltsight.report.words import alarm_line

    with _history(config) as rows:
        if vehicle is not None:  # a slip in the name must not read as a vehicle without faults
            vehicles_named(rows, vehicle)
        found = list_alarms(rows, AlarmFilter(vehicle, closed=closed))
    for each in map(vars, found):
        print(json.dumps(each) if as_json else printable(alarm_line(each)))
    if not (found or as_json):
        print(f"No alarm is {'closed' if closed else 'open'}.")


def _acting(action: "Action", text: str) -> Callable[..., None]:
    def command(
        alarm: Annotated[int, Argument(metavar="ALARM", help="Its id.")],
        by: By,
        note: Note = "",
        as_json: AsJson = False,
        config: ConfigFile = None,
    ) -> None:
        from boltsight.database import writing
        from boltsight.history.alarms import act
        from boltsight.report.words import alarm_line

        with _history(config) as rows, writing(rows):
            done = vars(act(rows, alarm, action, by, note))
        print(json.dumps(done) if as_json else printable(alarm_line(done)))

    command.__doc__ = text
    return command


acknowledge = _acting("acknowledge", "Say that an alarm is being seen to.")
accept = _acting("accept", "Close an alarm after a repair. The fastener's next state is its new baseline.")
dismiss = _acting("dismiss", "Close an alarm as false. The fastener keeps its baseline.")


def rebaseline(
    vehicle: Annotated[str, Argument(metavar="VEHICLE")],
    by: By,
    part: Annotated[str | None, Option(metavar="NAME", help="Only this part of it.")] = None,
    note: Note = "",
    config: ConfigFile = None,
) -> None:
    """After an overhaul: close a vehicle's alarms, and make its next pass its baseline."""
    from boltsight.database import writing
    from boltsight.history import alarms, fleet
    from boltsight.report.words import counted

    with _history(config) as rows, writing(rows):
        closed = sum(alarms.rebaseline(rows, each, by, note) for each in fleet.vehicles_named(rows, vehicle, part))
    print(printable(f"Closed {counted(closed, 'alarm')}. The next pass of {vehicle} becomes its baseline."))


def backup(target: Annotated[Path, Argument(metavar="FILE")], config: ConfigFile = None) -> None:
    """Copy the history into one file."""
    from boltsight.history.retention import back_up

    with _history(config) as rows:
        back_up(rows, target)
    print(printable(f"Wrote {target} ({target.stat().st_size / 1e6:,.1f} MB)."))


@contextmanager
def _history(config: Path | None) -> Iterator["Rows"]:
    from boltsight.config import load_config
    from boltsight.history import opened

    with opened(load_config(config).history.folder) as rows:
        yield rows
