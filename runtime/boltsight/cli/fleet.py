"""The commands on a history. They work while a daemon runs."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from boltsight.cli.options import AsJson, ConfigFile
from boltsight.errors import InputError, printable

if TYPE_CHECKING:
    from boltsight.history.actions import Action
    from boltsight.history.alarms import AlarmCause
    from boltsight.history.schema import Rows

# What a history's 64-bit times can hold.
_FIRST_YEAR, _LAST_YEAR = 1970, 2261

VehicleFlag = Annotated[str | None, Option(metavar="NAME", help="Only this vehicle's.")]
AlarmNames = Annotated[list[str], Argument(metavar="ALARM...", help="Each one's id or uid.")]
CauseFlag = Annotated[str | None, Option("--cause", metavar="CAUSE", help="Only those that now have this cause.")]
By = Annotated[str, Option(metavar="NAME", help="Who does it.")]
Note = Annotated[str, Option(metavar="TEXT", help="What is kept with it.")]


def history(vehicle: VehicleFlag = None, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Print the stored passes, oldest first. For one vehicle, what was done to it follows."""
    from boltsight.history.actions import rebaselines_of
    from boltsight.history.fleet import summaries, vehicles_named
    from boltsight.history.naming import namings_of
    from boltsight.report.words import moment, pass_line
    from boltsight.result import SCHEMA

    with open_history(config) as rows:
        own = None if vehicle is None else vehicles_named(rows, vehicle)
        for each in summaries(rows, own):
            line = json.dumps({"schema": SCHEMA, **each}) if as_json else f"{moment(each['end_ns'])}  {pass_line(each)}"
            print(printable(line))
        actions = [done for each in own or () for done in (*rebaselines_of(rows, each), *namings_of(rows, each))]
        for done in () if as_json else sorted(actions, key=lambda done: done.time_ns):
            who = f"by {done.by or 'a tag'}"
            print(printable(f"{moment(done.time_ns)}  {done.action} {who}{done.note and ': '}{done.note}"))


def alarms(
    vehicle: VehicleFlag = None,
    closed: Annotated[bool, Option("--closed", help="The closed ones instead.")] = False,
    normal: Annotated[bool, Option("--normal", help="Those that have made a change normal instead.")] = False,
    cause: CauseFlag = None,
    pass_label: Annotated[str | None, Option("--pass", metavar="ID", help="Only those that stood in it.")] = None,
    day: Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="Only those that stood on it.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Print the alarms that are not closed, worst first."""
    from boltsight.history.alarms import AlarmFilter, list_alarms
    from boltsight.history.fleet import vehicles_named
    from boltsight.report.words import alarm_line

    since_ns, until_ns = _period_of(day) if day else (None, None)
    which = AlarmFilter(vehicle, None, closed, normal, _known_cause(cause), pass_label, since_ns, until_ns)
    with open_history(config) as rows:
        if vehicle is not None:  # a slip in the name must not read as a vehicle without faults
            vehicles_named(rows, vehicle)
        found = list_alarms(rows, which)
    for each in map(vars, found):
        print(json.dumps(each) if as_json else printable(alarm_line(each)))
    if not (found or as_json):
        such = " such" if cause or pass_label or day else ""
        print(f"No{such} change was made normal." if normal else f"No{such} alarm is {'closed' if closed else 'open'}.")


def acknowledge(
    names: AlarmNames,
    by: By,
    note: Note = "",
    cause: CauseFlag = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Say that alarms are being seen to."""
    _act(names, cause, "acknowledge", by, note, as_json, config)


def accept(
    names: AlarmNames,
    by: By,
    note: Note = "",
    as_is: Annotated[bool, Option("--as-is", help="Take it as it stands, unchecked. This needs a note.")] = False,
    cause: CauseFlag = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Close alarms after a repair, which the next pass checks."""
    _act(names, cause, "accept-as-is" if as_is else "accept", by, note, as_json, config)


def dismiss(
    names: AlarmNames,
    by: By,
    note: Note = "",
    cause: CauseFlag = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Close alarms as false. A change becomes normal on ALL vehicles of the type. A fastener keeps its baseline."""
    _act(names, cause, "dismiss", by, note, as_json, config)


def reopen(names: AlarmNames, by: By, note: Note = "", as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Undo an accept or a dismissal."""
    _act(names, None, "reopen", by, note, as_json, config)


def undo(names: AlarmNames, by: By, note: Note = "", as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Take back the last action on alarms, whatever it was."""
    _act(names, None, "undo", by, note, as_json, config)


def _act(
    names: list[str], cause: str | None, action: "Action", by: str, note: str, as_json: bool, config: Path | None
) -> None:
    from boltsight.database import writing
    from boltsight.history.actions import Shown, act_on_each
    from boltsight.report.words import alarm_line

    shown = [Shown(name, cause=_known_cause(cause)) for name in names]
    with open_history(config) as rows, writing(rows):
        acted = act_on_each(rows, shown, action, by, note)
    for done in acted.done:
        print(json.dumps(vars(done)) if as_json else printable(alarm_line(vars(done))))
        if done.normal_for and not as_json:
            where = (
                "ALL vehicles of this type" if done.normal_for == "type" else "this vehicle, for as long as it stays"
            )
            print(f"It is no longer reported on {where}. To take that back: boltsight reopen {done.id} --by NAME")
    if acted.skipped:
        skipped = f"skipped {len(acted.skipped)} of {len(names)}: " if len(names) > 1 else ""
        raise InputError(skipped + "; ".join(each.reason for each in acted.skipped))


def _known_cause(name: str | None) -> "AlarmCause | None":
    from boltsight.history.alarms import CAUSES

    if name is not None and name not in CAUSES:
        raise InputError(f"--cause must be one of {', '.join(CAUSES)}")
    return next((cause for cause in CAUSES if cause == name), None)


def _period_of(day: datetime) -> tuple[int, int]:
    """In this machine's time zone."""
    if not _FIRST_YEAR <= day.year <= _LAST_YEAR:
        raise InputError(f"--day must lie in the years {_FIRST_YEAR} to {_LAST_YEAR}")
    return int(day.timestamp()) * 10**9, int((day + timedelta(days=1)).timestamp()) * 10**9


def rebaseline(
    vehicle: Annotated[str, Argument(metavar="VEHICLE")],
    by: By,
    part: Annotated[str | None, Option(metavar="NAME", help="Only this part of it.")] = None,
    note: Note = "",
    undo: Annotated[bool, Option("--undo", help="Take back its last rebaseline instead.")] = False,
    config: ConfigFile = None,
) -> None:
    """After an overhaul: close a vehicle's alarms, and make its next pass its baseline."""
    from boltsight.database import writing
    from boltsight.history import actions, fleet
    from boltsight.report.words import counted

    with open_history(config) as rows, writing(rows):
        parts = fleet.vehicles_named(rows, vehicle, part)
        if undo:
            count = actions.undo_rebaseline_of_parts(rows, parts, by, note)
        else:
            count = sum(actions.rebaseline(rows, each, by, note) for each in parts)
    if undo:
        print(printable(f"Reopened {counted(count, 'alarm')}. {vehicle} has its earlier baselines again."))
    else:
        print(printable(f"Closed {counted(count, 'alarm')}. The next pass of {vehicle} becomes its baseline."))


def parked(
    events: Annotated[list[str] | None, Argument(metavar="EVENT_ID...", help="Only these.")] = None,
    resend: Annotated[bool, Option("--resend", help="Have the daemon send them again.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Print the events that the webhook's receiver has refused."""
    from boltsight.database import writing
    from boltsight.history import outbox
    from boltsight.report.words import alarm_line

    with open_history(config) as rows:
        found = [each for each in outbox.parked(rows) if not events or each["event_id"] in events]
        if unknown := set(events or ()) - {each["event_id"] for each in found}:
            raise InputError(f"no event {min(unknown)!r} is parked")
        if resend:
            with writing(rows):
                outbox.send_again(rows, [each["event_id"] for each in found])
    for each in found:
        each["again"] |= resend
        state = "to be sent again" if each["again"] else each["error"]
        line = f"{each['event_id']} ({state}): {each['event']}, {alarm_line(each['alarm'])}"
        print(json.dumps(each) if as_json else printable(line))
    if not (found or as_json):
        print("No event is parked.")


def backup(target: Annotated[Path, Argument(metavar="FILE")], config: ConfigFile = None) -> None:
    """Copy the history into one file."""
    from boltsight.history.retention import back_up

    # By default this signal ends the process at once, which would leave half a copy behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_history(config) as rows:
        back_up(rows, target)
    print(printable(f"Wrote {target} ({target.stat().st_size / 1e6:,.1f} MB)."))


@contextmanager
def open_history(config: Path | None) -> Iterator["Rows"]:
    from boltsight.config import load_config
    from boltsight.history import opened

    with opened(load_config(config).history.folder) as rows:
        yield rows
