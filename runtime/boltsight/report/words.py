"""Phrases that tables, pictures and pages share."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol

from boltsight.fasteners import SIZES
from boltsight.result import Change, Finding, Result, Vector

_LISTED_STRETCHES = 3


class Named(Protocol):
    @property
    def kind(self) -> str | None: ...
    @property
    def size(self) -> str | None: ...


def bolt_name(bolt: Named) -> str:
    return f"{bolt.size or ''} {(bolt.kind or 'bolt').replace('_', ' ')}".strip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def position(vector: Vector, units: str | None) -> str:
    """To a tenth of a millimetre, in either unit."""
    return " ".join(f"{value:z.{4 if units == 'm' else 1}f}" for value in vector)


def change(finding: Finding) -> str:
    parts = ((finding.turn_deg, "{:+z.0f}°"), (finding.lift_mm, "{:+z.2f} mm"))
    return "  ".join(form.format(value) for value, form in parts if value is not None)


def change_name(each: Change) -> str:
    if each.count:
        return f"{each.count:,} more {each.change}"
    return f"{each.label} {each.change}"


def frame_name(result: Result) -> str:
    return " ".join(filter(None, (result.source, None if result.seq is None else f"#{result.seq}"))) or "frame"


def outcome(result: Result) -> str:
    """What became of a frame, in a few words. A task that did not run never reads as "none found"."""
    if result.status == "error":
        return f"error: {result.error}"
    if result.status == "dropped":
        return f"dropped {counted(result.frames or 1, 'frame')}" + (f": {result.reason}" if result.reason else "")
    parts = [counted(result.points or 0, "point")]
    if result.bolts is not None:
        parts.append(counted(len(result.bolts), "bolt") + _not_shown(result))
    if result.objects is not None:
        parts.append(counted(len(result.objects), "object"))
    parts += [f"{task} skipped ({why})" for task, why in result.skipped.items() if why != "not requested"]
    if result.pose:
        parts.append("pose applied")
    return ", ".join(parts)


def _not_shown(result: Result) -> str:
    """What a coarse scan may hold without showing it. Empty where it shows every size."""
    if result.smallest_bolt == next(iter(SIZES)):
        return ""
    apart = "" if result.pitch_mm is None else f"points {result.pitch_mm:.1f} mm apart: "
    if result.smallest_bolt is None:
        return f" ({apart}most of the scan is too coarse to show any)"
    return f" ({apart}too coarse to show any under {result.smallest_bolt})"


def pass_name(pass_label: object, part_label: object, vehicle: object = None, position: int | None = None) -> str:
    """Empty for a pass that has none of them."""
    labels = {"pass": pass_label, "position": position, "vehicle": vehicle, "part": part_label}
    return ", ".join(f"{noun} {label}" for noun, label in labels.items() if label is not None)


def pass_line(summary: Mapping[str, Any]) -> str:
    """Of a summary as it is published."""
    revised = f" (revision {summary['revision']})" if summary.get("revision", 1) > 1 else ""
    counts = tally({name: number for name, number in summary["counts"].items() if name != "frames_lost"})
    line = "; ".join([_outcome_of(summary), counts, *shortfalls(summary)])
    return f"{summary_name(summary)}{revised}: {line}"


def summary_name(summary: Mapping[str, Any]) -> str:
    return pass_name(summary["pass"], summary["part"], summary.get("vehicle"), summary.get("position"))


def _outcome_of(summary: Mapping[str, Any]) -> str:
    """Summaries that a history of version 1 or 2 stored have no `outcome`."""
    if summary["sound"]:
        return "sound"
    return f"NOT SOUND ({summary['outcome']})" if "outcome" in summary else "NOT SOUND"


def alarm_line(alarm: Mapping[str, Any]) -> str:
    """Of an alarm as it is published."""
    place = alarm["bolt"] or f"at {position(alarm['center'], alarm['units'])}"
    if alarm.get("struck_out"):  # its id may be another fastener's by now
        place += f" (struck out), at {position(alarm['center'], alarm['units'])}"
    where = ", ".join(filter(None, (pass_name(None, alarm["part"], alarm["vehicle"]), alarm["stretch"], place)))
    done = f", {alarm['action']}{' by ' + alarm['by'] if alarm['by'] else ''}" if alarm["action"] else ""
    if normal_for := alarm.get("normal_for"):  # the events of an earlier release lack it
        done += f", normal for the {normal_for}"
    return f"alarm {alarm['id']} ({alarm['state']}{done}): {alarm['cause']}; {where}: {alarm['reason']}"


def moment(time_ns: int) -> str:
    """In this machine's time zone."""
    return datetime.fromtimestamp(time_ns // 10**9).astimezone().isoformat(" ")


def shortfalls(summary: Mapping[str, Any]) -> list[str]:
    """What a published summary says against its pass, beside the verdicts."""
    lost = summary["counts"]["frames_lost"]
    found = [lost and f"{counted(lost, 'frame')} lost", summary.get("interrupted") and "it was interrupted"]
    if summary.get("uncompared") and summary["counts"]["frames"]:
        found.append(not_compared(summary["uncompared"], summary["units"]))
    found.append(summary.get("pending") and "the history has not stored it yet")
    return list(filter(None, (*found, summary.get("warning"), summary.get("error"))))


def not_compared(stretches: Sequence[Sequence[float]], units: str) -> str:
    listed = ", ".join(f"from {start:g} to {end:g} {units}" for start, end in stretches[:_LISTED_STRETCHES])
    more = len(stretches) - _LISTED_STRETCHES
    return f"the surface was not compared {listed}" + (f", and in {counted(more, 'more place')}" if more > 0 else "")


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(
        counted(count, "change") if name == "changes" else f"{count} {name}" for name, count in counts.items()
    )
