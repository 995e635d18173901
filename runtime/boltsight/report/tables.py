"""Results for a terminal."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from boltsight.errors import printable
from boltsight.formats.wire.results import parse_verdicts
from boltsight.reference import Expected, Reference
from boltsight.report.rows import TextRows, detection_rows, finding_rows
from boltsight.report.words import bolt_name, counted, frame_name, outcome, position, shortfalls, summary_name, tally
from boltsight.result import Result

_VERDICT_STYLES = {
    "ok": "green",
    "loose": "bold yellow",
    "missing": "bold red",
    "unlocked": "yellow",
    "unseen": "blue",
    "unexpected": "magenta",
}


def result_line(result: Result) -> str:
    line = f"{frame_name(result)}: {outcome(result)}"
    if result.inspection:
        line += f"; {tally(Counter[str](finding.verdict for finding in result.inspection))}"
    if result.changes:
        line += f"; {counted(len(result.changes), 'change')}"
    if result.warning:
        line += f"; {result.warning}"
    if "total" in result.timings_ms:
        line += f" ({result.timings_ms['total']:.0f} ms)"
    return printable(line)


def result_view(result: Result) -> RenderableType:
    tables = detection_rows(result) + finding_rows(result.inspection or (), result.changes or (), result.units)
    return Group(Text(result_line(result), "bold" if result.status == "ok" else "bold red"), *map(_table, tables))


def summary_view(summary: Mapping[str, Any]) -> RenderableType:
    """Of a summary as it is published. Where no frame was inspected, there are no verdicts worth listing."""
    told = {name: count for name, count in summary["counts"].items() if count and not name.startswith("frames")}
    frames, name = summary["counts"]["frames"], summary_name(summary)
    line = "; ".join([tally(told) if frames else "nothing was inspected", *shortfalls(summary)])
    counts = Text(printable(f"{name}: {line}" if name else line), "bold green" if summary["sound"] else "bold red")
    return Group(*map(_table, finding_rows(*parse_verdicts(summary), summary["units"]) if frames else ()), counts)


def reference_view(reference: Reference) -> RenderableType:
    """The bolts, the places where one may already have been missing, and the zones that are not watched."""
    units = reference.units
    bolts = TextRows(
        ("id", "bolt", f"center ({units})", "note"),
        [
            (b.id, _name_with_lock(b), position(reference.to_input(b.head.center), units), b.note or "")
            for b in reference.bolts
        ],
    )
    vacancies = TextRows(
        ("no bolt at this", f"center ({units})"),
        [(s.kind, position(reference.to_input(s.center), units)) for s in reference.vacancies],
    )
    zones = TextRows(
        ("not watched for changes", f"center ({units})", f"extent ({units})"),
        [
            (
                f"ignored: {zone.name}" if zone.name else "it spins, or the sound passes differ",
                position(reference.to_input(zone.center), units),
                position(reference.extent_of(zone), units),
            )
            for zone in reference.zones
        ],
    )
    return Group(*(_table(rows) for rows in (bolts, vacancies, zones) if rows.cells))


def _name_with_lock(bolt: Expected) -> str:
    return f"{bolt_name(bolt.head)}, locked" if bolt.lock == "checked" else bolt_name(bolt.head)


def _table(rows: TextRows) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0)
    for column, heading in enumerate(rows.headings):
        table.add_column(heading, justify="right" if rows.is_numeric(column) else "left", overflow="fold")
    for row in rows.cells:
        styles = (_VERDICT_STYLES[c] if h == "verdict" else "" for h, c in zip(rows.headings, row, strict=True))
        table.add_row(*(Text(printable(cell), style) for cell, style in zip(row, styles, strict=True)))
    return table
