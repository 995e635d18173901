"""Structured logs: an event with fields, as a JSON line or as text."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from boltsight.config import Log
from boltsight.result import ALARMS

if TYPE_CHECKING:
    from boltsight.station import PassSummary

REPEAT_S = 10.0
# So many of a pass's alarming bolts are named.
_LOGGED_BOLTS = 20

_logger = logging.getLogger("boltsight.stream")
_logger.addHandler(logging.NullHandler())


def info(event: str, **fields: Any) -> None:
    _logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: Any) -> None:
    """For what a peer can cause without end. Each event is logged once in REPEAT_S, then with a count."""
    _logger.warning(event, extra={"fields": fields})


def error(event: str, **fields: Any) -> None:
    _logger.error(event, extra={"fields": fields})


def pass_given_up(summary: "PassSummary") -> None:
    """The history will never store it."""
    error("a pass was given up, and raises no alarm", **of_a_pass(summary))


def of_a_pass(summary: "PassSummary") -> dict[str, Any]:
    alarming = [(each.id, each.verdict) for each in summary.findings if each.verdict in ALARMS]
    return {
        "pass": summary.pass_label,
        "part": summary.part_label,
        "vehicle": summary.vehicle,
        "revision": summary.revision,
        "sound": summary.sound,
        "outcome": summary.outcome,
        "ended": summary.ended,
        "counts": summary.counts,
        "error": summary.error,
        "diagnosis": summary.diagnosis.reason if summary.diagnosis else None,
        "bolts": dict(alarming[:_LOGGED_BOLTS]) or None,
    }


def to_stderr(settings: Log) -> None:
    handler = logging.StreamHandler()
    as_json = settings.format == "json" or (settings.format == "auto" and not sys.stderr.isatty())
    handler.setFormatter(_Lines(as_json))
    handler.addFilter(_Repeats())
    package = logging.getLogger("boltsight")
    package.handlers = [handler]
    package.setLevel(settings.level.upper())


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, event = record.levelname.lower(), record.getMessage()
        fields = {key: value for key, value in getattr(record, "fields", {}).items() if value is not None}
        if self._as_json:
            return json.dumps({"time": time, "level": level, "event": event, **fields}, default=str)
        pairs = (f"{key}={json.dumps(value, default=str)}" for key, value in fields.items())
        return " ".join((time, level, event, *pairs))


class _Repeats(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, Any], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        fields = getattr(record, "fields", {})
        key = (record.msg, fields.get("where"))
        logged, held_back = self._last.get(key, (0.0, 0))
        if 0 <= record.created - logged < REPEAT_S:
            self._last[key] = (logged, held_back + 1)
            return False
        self._last[key] = (record.created, 0)
        fields["repeats"] = held_back or None
        return True
