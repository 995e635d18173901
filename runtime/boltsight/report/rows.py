"""Detections and verdicts as rows of text, for the terminal and the page alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from boltsight.inspection.merging import WORST_FIRST
from boltsight.report.words import bolt_name, number, position
from boltsight.result import Finding, Result


@dataclass(frozen=True)
class Rows:
    headings: Sequence[str]
    cells: Sequence[Sequence[str]]

    def is_numeric(self, column: int) -> bool:
        return self.headings[column] in ("#", "score", "points") or self.headings[column].endswith((" mm", " °"))


def detection_rows(result: Result) -> list[Rows]:
    """A table for bolts and one for objects, where there are any."""
    units = result.units
    bolts = Rows(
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
    objects = Rows(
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


def finding_rows(findings: Sequence[Finding]) -> Rows:
    """Worst first."""
    return Rows(
        ("id", "verdict", "turn °", "lift mm", "reason"),
        [
            (found.id, found.verdict, number(found.turn_deg, "+z.1f"), number(found.lift_mm, "+z.2f"), found.reason)
            for found in sorted(findings, key=lambda finding: WORST_FIRST.index(finding.verdict))
        ],
    )
