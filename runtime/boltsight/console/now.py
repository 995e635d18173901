"""What is going on, and what a person should be told about it."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boltsight.console.new_types import NewType
from boltsight.console.site import Depot
from boltsight.history.alarms import AlarmFilter, count_alarms
from boltsight.history.fleet import Visit, list_visits
from boltsight.history.outbox import count_parked
from boltsight.history.passing import OpenPass, open_passes
from boltsight.report.words import counted

# A daemon tells its status every second.
_DAEMON_SILENT_S = 15.0
# A frame that failed is told of for so long, and after that until one has not.
_RECENT_S = 600.0
_OPEN_PASSES, _LATEST_PASSES = 4, 12
_REVISION = (
    "SELECT tick, (SELECT max(rowid) FROM summaries), (SELECT max(number) FROM events),"
    " (SELECT sum(again) FROM parked), (SELECT sum(seq) FROM sqlite_sequence WHERE name = 'visits') FROM clock"
)


@dataclass(frozen=True)
class Now:
    warnings: Sequence[str]
    #: Each one's status, as it publishes it, and whether it `is_live`.
    daemons: Sequence[Mapping[str, Any]]
    open_passes: Sequence[OpenPass]
    latest_passes: Sequence[Visit]
    alarms: int
    #: Events that the webhook's receiver has refused.
    parked: int
    #: Whoever is logged in.
    user: str | None
    #: It changes with each stored pass, each action, and each version of a reference that is saved or taken up.
    revision: str
    #: Whether it only shows a reference, with no history.
    is_trial: bool
    #: The last one that this console was asked to make.
    new_type: NewType | None


def now_of(depot: Depot, user: str | None, with_passes: bool) -> Now:
    daemons = [
        {**each, "is_live": each["state"] != "stopped" and _age_s(each) <= _DAEMON_SILENT_S}
        for each in depot.statuses()
    ]
    warnings = [text for each in daemons for text in _warnings(each, depot.config.console.silent_s)]
    with depot.reading() as rows:
        passes = open_passes(rows, _OPEN_PASSES * with_passes), list_visits(rows, None, _LATEST_PASSES * with_passes)
        alarms, parked = count_alarms(rows, AlarmFilter()), count_parked(rows)
        stored = rows.execute(_REVISION).fetchone()
    in_use = [each["references"] for each in daemons if each["is_live"]]
    new_type = depot.type_maker.latest
    revision = hashlib.sha256(ascii((stored, parked, depot.reference_stamps(), in_use, new_type)).encode()).hexdigest()
    if depot.is_trial:
        warnings.append("This is a trial of one reference. It shows no history, and tells no daemon of an edit.")
    elif not daemons:
        warnings.append("No daemon is running. Nothing is being inspected.")
    if parked:
        warnings.append(f"The webhook's receiver has refused {counted(parked, 'event')}. The page Now lists them.")
    return Now(warnings, daemons, *passes, alarms, parked, user, revision, depot.is_trial, new_type)


def _warnings(status: Mapping[str, Any], silent_s: float) -> Iterator[str]:
    name = f"The daemon at {status['input']}"
    if not status["is_live"]:
        how = "was stopped {} ago" if status["state"] == "stopped" else "has been silent for {}"
        yield f"{name} {how.format(_span(_age_s(status)))}. It inspects nothing."
        return
    if status["state"] != "ready":
        yield f"{name} is {status['state']}. It takes no frames."
        return
    if not status["input_peers"]:
        yield f"No scanner is connected to {status['input']}."
    elif not status["scanners"] and status["uptime_s"] > silent_s:
        yield f"No frame has come since the daemon started, {_span(status['uptime_s'])} ago."
    for scanner in (each for each in status["scanners"] if each["last_frame_age_s"] > silent_s):
        names = " ".join(filter(None, (scanner["topic"], scanner["sensor"])))
        yield f"The scanner {names} has been silent for {_span(scanner['last_frame_age_s'])}."
    if not status["references"]:
        yield f"{name} has no reference. It inspects nothing."
    if (failed := status["last_error"]) and (failed["age_s"] < _RECENT_S or not failed["has_recovered"]):
        yield f"A frame was not inspected: {failed['error']}."
    if diagnosis := status.get("last_diagnosis"):  # a daemon of an earlier release may share the history
        yield f"The last pass is in doubt: {diagnosis['reason']}."
    for disk, state in status["disk"].items():
        if state["error"]:
            yield f"The {disk} cannot be written: {state['error']}."
    if (webhook := status["webhook"]) and webhook["error"]:
        yield f"The webhook fails, with {counted(webhook['waiting'], 'event')} waiting: {webhook['error']}."
    if status["reload_error"]:
        yield f"The last reload failed, so the older references are in use: {status['reload_error']}."


def _age_s(status: Mapping[str, Any]) -> float:
    return float(time.time_ns() - status["stamp_ns"]) / 1e9


def _span(seconds: float) -> str:
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("second", 1))
    return counted(int(seconds // size), name)
