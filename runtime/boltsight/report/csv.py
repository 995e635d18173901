"""Results for a spreadsheet."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from boltsight.inspection import Summary
from boltsight.report.words import outcome
from boltsight.result import Result

_DETECTION_COLUMNS = (
    *("source", "seq", "type", "number", "label", "size", "score", "units", "x", "y", "z"),
    *("axis_x", "axis_y", "axis_z", "width_mm", "height_mm", "angle_deg", "extent_x", "extent_y", "extent_z"),
    *("points", "note"),
)
_FINDING_COLUMNS = ("id", "verdict", "turn_deg", "lift_mm", "units", "x", "y", "z", "source", "reason")


def write_detections(path: Path, results: Iterable[Result]) -> None:
    """A row for each bolt and object, after one for its frame, so that a failed or empty frame shows too."""
    _write(path, _DETECTION_COLUMNS, (row for result in results for row in _detections(result)))


def write_findings(path: Path, summary: Summary) -> None:
    """A row for each bolt, worst first."""
    rows = (
        {**vars(seen.finding), **_spread("", seen.finding.center), "units": summary.units, "source": seen.source}
        for seen in summary.worst_first
    )
    _write(path, _FINDING_COLUMNS, rows)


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
    # Excel needs the byte-order mark to read UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return round(value, 6) if isinstance(value, float) else value
