"""Results for a spreadsheet."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from boltsight.report.words import change_name, moment, not_compared, outcome
from boltsight.result import Result
from boltsight.station import PassSummary

_DETECTION_COLUMNS = (
    *("source", "seq", "type", "number", "label", "size", "score", "units", "x", "y", "z"),
    *("axis_x", "axis_y", "axis_z", "width_mm", "height_mm", "angle_deg", "extent_x", "extent_y", "extent_z"),
    *("points", "note"),
)
_FINDING_COLUMNS = (
    *("id", "verdict", "turn_deg", "lift_mm", "units", "x", "y", "z", "source", "reason"),
    *(
        "cause",
        "sigma_turn_deg",
        "sigma_lift_mm",
        "pass",
        "part",
        "sound",
        "stretch",
        "extent_x",
        "extent_y",
        "extent_z",
        "vehicle",
        "outcome",
    ),
)
_ALARM_COLUMNS = (
    *("id", "vehicle", "part", "bolt", "cause", "state", "reason", "stretch", "units", "x", "y", "z"),
    *("first_pass", "first_seen", "last_pass", "last_seen", "action", "by", "note", "uid", "ok_since", "notes"),
    *("end", "side", "from_end_m", "from_middle_mm"),
)


def write_detections(path: Path, results: Iterable[Result]) -> None:
    """A row for each bolt and object, after one for its frame, so that a failed or empty frame shows too."""
    _write(path, _DETECTION_COLUMNS, (row for result in results for row in _detections(result)))


def write_findings(path: Path, summaries: Iterable[PassSummary]) -> None:
    """For each pass, a row for each bolt, change and uncompared stretch. One without verdicts has a row for why."""
    _write(path, _FINDING_COLUMNS, (row for summary in summaries for row in _findings(summary)))


def alarms_csv(alarms: Iterable[Mapping[str, Any]]) -> bytes:
    """Of alarms as they are published, each with its place on the vehicle where that is known."""
    return as_csv(_ALARM_COLUMNS, map(_alarm_row, alarms))


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    _write_to(file := io.BytesIO(), columns, rows)
    return file.getvalue()


def _alarm_row(alarm: Mapping[str, Any]) -> Mapping[str, Any]:
    notes = alarm["notes"]
    # Without its date, "fit to run" would be read against a cause that has come since.
    is_outdated = notes and notes[-1]["cause"] not in (None, alarm["cause"])
    return {
        **alarm,
        **_spread("", alarm["center"]),
        "first_seen": moment(alarm["first_ns"]),
        "last_seen": moment(alarm["last_ns"]),
        "ok_since": alarm["ok_since_ns"] and moment(alarm["ok_since_ns"]),
        "note": _dated(notes[-1]) if is_outdated else alarm["note"],
        "notes": "\n".join(map(_dated, notes)),
    }


def _dated(step: Mapping[str, Any]) -> str:
    cause = f", when it was {step['cause']}" if step["cause"] else ""
    return f"{moment(step['time_ns'])}, {step['by']}{cause}: {step['note']}"


def _findings(summary: PassSummary) -> Iterator[Mapping[str, Any]]:
    whole = {"pass": summary.pass_label, "part": summary.part_label, "sound": str(summary.sound).lower()}
    whole |= {"vehicle": summary.vehicle, "outcome": summary.outcome}
    if not (summary.verdicts and summary.reference):
        yield {**whole, "reason": summary.error}
        return
    for seen in summary.verdicts.worst_first:
        sigma = {f"sigma_{name}": value for name, value in vars(seen.finding.sigma).items()}
        place = {**_spread("", seen.finding.center), "units": summary.reference.units, "source": seen.source}
        yield {**whole, **vars(seen.finding), **sigma, **place}
    for each in summary.changes:
        place = {**_spread("", each.center), **_spread("extent_", each.extent), "units": summary.reference.units}
        yield {**whole, **place, "verdict": each.change, "reason": change_name(each), "stretch": each.stretch}
    for stretch in summary.uncompared:
        yield {**whole, "verdict": "unseen", "reason": not_compared([stretch], summary.reference.units)}


def _detections(result: Result) -> Iterator[Mapping[str, Any]]:
    frame = {"source": result.source, "seq": result.seq, "units": result.units}
    yield {**frame, "type": "frame", "label": result.status, "points": result.points, "note": outcome(result)}
    for place, bolt in enumerate(result.bolts or (), 1):
        vectors = _spread("", bolt.center) | _spread("axis_", bolt.axis)
        yield {**frame, **vars(bolt), **vectors, "type": "bolt", "number": place, "label": bolt.kind}
    for place, thing in enumerate(result.objects or (), 1):
        vectors = _spread("", thing.center) | _spread("extent_", thing.extent)
        yield {**frame, **vars(thing), **vectors, "type": "object", "number": place}


def _spread(prefix: str, vector: Sequence[float] | None) -> dict[str, float]:
    return {prefix + name: value for name, value in zip("xyz", vector or (), strict=False)}


def _write(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("wb") as file:
        _write_to(file, columns, rows)


def _write_to(file: BinaryIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    # Excel needs the byte-order mark to read UTF-8.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file, "backslashreplace"))
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return round(value, 6) if isinstance(value, float) else value
