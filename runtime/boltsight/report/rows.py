"""Detections and verdicts as rows of text, for the terminal and the page alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from boltsight.inspection.verdicts import WORST_FIRST
from boltsight.report.words import bolt_name, change_name, number, position
from boltsight.result import Change, Finding, Result

_MOST_FINDINGS = 24


@dataclass(frozen=True)
class TextRows:
    headings: Sequence[str]
    cells: Sequence[Sequence[str]]

    def is_numeric(self, column: int) -> bool:
        return self.headings[column] in ("#", "score", "points") or self.headings[column].endswith((" mm", " °"))


def detection_rows(result: Result) -> list[TextRows]:
    """A table for bolts and one for objects, where there are any."""
    units = result.units
    bolts = TextRows(
        ("#", "bolt", f"center ({units})", "width mm", "height mm", "angle °", "score"),
        [
            (
                str(place),
                bolt_name(bolt),
                position(bolt.center, units),
                number(bolt.width_mm, ".1f"),
                number(bolt.height_mm, ".2f"),
                number(bolt.angle_deg, ".1f"),
                f"{bolt.score:.2f}",
            )
            for place, bolt in enumerate(result.bolts or (), 1)
        ],
    )
    objects = TextRows(
        ("#", "object", f"center ({units})", f"extent ({units})", "score"),
        [
            (
                str(place),
                thing.label,
                position(thing.center, units),
                position(thing.extent, units),
                f"{thing.score:.2f}",
            )
            for place, thing in enumerate(result.objects or (), 1)
        ],
    )
    return [rows for rows in (bolts, objects) if rows.cells]


def finding_rows(findings: Sequence[Finding], changes: Sequence[Change], units: str | None) -> list[TextRows]:
    """Worst first. Of a long list, the sound bolts and those outside the scan are left out."""
    if len(findings) > _MOST_FINDINGS:
        findings = [each for each in findings if each.verdict != "ok" and each.cause not in ("outside", "unaligned")]
    bolts = TextRows(
        ("id", "verdict", "turn °", "lift mm", "reason"),
        [
            (f.id + _within(f), f.verdict, number(f.turn_deg, "+z.1f"), number(f.lift_mm, "+z.2f"), f.reason)
            for f in sorted(findings, key=lambda finding: WORST_FIRST.index(finding.verdict))
        ],
    )
    things = TextRows(
        ("change", f"center ({units})", f"extent ({units})"),
        [(change_name(c) + _within(c), position(c.center, units), position(c.extent, units)) for c in changes],
    )
    return [rows for rows in (bolts, things) if rows.cells]


def _within(each: Finding | Change) -> str:
    return f" ({each.stretch})" if each.stretch else ""
