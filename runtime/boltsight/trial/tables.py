"""A trial's figures in words, for its page and for a terminal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import rich
from rich import box
from rich.table import Table
from rich.text import Text

from boltsight.errors import printable
from boltsight.report.words import counted, number, position
from boltsight.trial.faults import FaultKind
from boltsight.trial.figures import Detectability, GroupFigures, Trial
from boltsight.trial.seeded import SeededAnswer

#: What each fault is called.
FAULT_NAMES: Mapping[FaultKind, str] = {
    "turn": "turned",
    "lift": "lifted",
    "missing": "taken out",
    "unlocked": "lock taken away",
    "stone": "stone added",
}
#: The unit of each fault's size, and the decimals that it is given with.
SIZE_FORMS: Mapping[FaultKind, tuple[str, int]] = {"turn": ("°", 1), "lift": (" mm", 2), "stone": (" mm", 1)}

# A terminal gets so many ids for each weakness.
_LISTED_IDS = 12


@dataclass(frozen=True)
class TextTable:
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The places of the columns that hold numbers.
    numeric: range


def size_of(kind: FaultKind, size: float | None) -> str:
    """Rounded up, so that a bound stays one."""
    if size is None:
        return "-"
    unit, decimals = SIZE_FORMS[kind]
    return f"{math.ceil(round(size * 10**decimals, 6)) / 10**decimals:.{decimals}f}{unit}"


def all_faults(trial: Trial) -> dict[FaultKind, Detectability]:
    return {**trial.groups[0].faults, **({"stone": trial.stones} if trial.stones else {})}


def faults_table(trial: Trial) -> TextTable:
    heads = (
        "fault",
        "planted",
        "within limits",
        "alarmed",
        "unseen",
        "wrongly ok",
        "largest wrongly ok",
        "with 95% confidence",
    )
    rows = [
        (
            FAULT_NAMES[kind],
            *(f"{count:,}" for count in (each.planted, each.within_limits, each.alarmed, each.unseen, each.wrongly_ok)),
            size_of(kind, each.largest_wrongly_ok),
            _claim(kind, each),
        )
        for kind, each in all_faults(trial).items()
    ]
    return TextTable(heads, rows, range(1, 7))


def groups_table(trial: Trial) -> TextTable:
    heads = ["fasteners", "count", "guarded", "measured", "turn repeats to", "lift repeats to"]
    heads += ["a90/95 turned", "a90/95 lifted", "taken out, alarmed"]
    return TextTable(heads, [list(_group_cells(group)) for group in trial.groups], range(1, 9))


def passes_table(trial: Trial) -> TextTable:
    heads = "pass", "ok", "unseen", "false alarms", "false changes", "surface compared"
    rows = [
        (
            each.name,
            *(f"{count:,}" for count in (each.ok, each.unseen, len(each.false_alarms), len(each.false_changes))),
            f"{math.floor(100 * each.coverage.surface)}%",
        )
        for each in trial.passes
    ]
    return TextTable(heads, rows, range(1, 6))


def seeded_table(trial: Trial) -> TextTable:
    """The worst first."""
    order = "wrongly_ok", "unseen", "alarmed", "ok"
    answers = sorted(trial.seeded, key=lambda each: order.index(each.answer))
    rows = [list(_seeded_cells(each, trial.reference["units"])) for each in answers]
    return TextTable(("pass", "where", "seeded", "answer", "inspection said"), rows, range(0))


def fasteners_table(trial: Trial) -> TextTable:
    heads = "id", "fastener", "ok", "unseen", "alarms", "turn, °", "lift, mm", "not guarded"
    rows = []
    for each in trial.fasteners:
        readings = [
            f"{own.mean:+z{form}} ± {number(own.spread, form)}".removesuffix(" ± -") if own else "-"
            for own, form in ((each.turn_deg, ".1f"), (each.lift_mm, ".2f"))
        ]
        name = ", ".join(filter(None, (each.group, each.stretch)))
        rows.append((each.id, name, *map(str, (each.ok, each.unseen, each.alarmed)), *readings, each.evidence or ""))
    return TextTable(heads, rows, range(2, 7))


def false_alarms_line(trial: Trial) -> str:
    alarms = sum(len(each.false_alarms) for each in trial.passes)
    looks = sum(each.measured + each.alarmed for each in trial.fasteners)
    changes = sum(len(each.false_changes) for each in trial.passes)
    most = math.ceil(1000 * trial.most_false_alarm_share) / 10
    return (
        f"{counted(alarms, 'false alarm')} in {counted(looks, 'reading')} of a sound fastener, which is at most"
        f" {most:g}% with 95% confidence. {counted(changes, 'false change')}."
    )


def print_trial(trial: Trial) -> None:
    tables = passes_table(trial), faults_table(trial), groups_table(trial), seeded_table(trial)
    for each in (each for each in tables if each.rows):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for at, head in enumerate(each.heads):
            table.add_column(head, justify="right" if at in each.numeric else "left", overflow="fold")
        for row in each.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        rich.print(table)
    for line in _lines(trial):
        print(printable(line))


def _lines(trial: Trial) -> Iterator[str]:
    yield from trial.troubles
    yield from (f"{each.name}: {note}" for each in trial.passes for note in each.notes)
    yield false_alarms_line(trial)
    for each in trial.unguarded:
        yield f"Not guarded: {_some(each.ids)}. {each.why} {each.help}"
    yield "Planted faults cast no new shadows. For a real turn, allow a third more than its a90/95."


def _some(ids: Sequence[str]) -> str:
    more = len(ids) - _LISTED_IDS
    return ", ".join(ids[:_LISTED_IDS]) + (f" and {more:,} more" if more > 0 else "")


def _claim(kind: FaultKind, figures: Detectability) -> str:
    if figures.curve is None:
        return f"at least {math.floor(100 * (figures.least_share or 0))}% raise an alarm"
    if figures.curve.lacking:
        return f"no a90/95: {figures.curve.lacking}"
    return f"a90/95 is {size_of(kind, figures.curve.a90_95)}"


def _group_cells(group: GroupFigures) -> Iterator[str]:
    yield from (group.name, f"{group.fasteners:,}", f"{group.guarded:,}", f"{math.floor(100 * group.measured)}%")
    yield from (size_of("turn", group.turn_spread_deg), size_of("lift", group.lift_spread_mm))
    for kind in ("turn", "lift"):
        curve = group.faults[kind].curve if kind in group.faults else None
        if curve and curve.a90_95:
            yield size_of(kind, curve.a90_95)
        else:
            yield "not shown" if curve and curve.has_enough else "too few"
    missing = group.faults.get("missing")
    yield f"{missing.alarmed:,} of {missing.planted:,}" if missing else "-"


def _seeded_cells(each: SeededAnswer, units: str) -> Iterator[str]:
    seeded, finding = each.seeded, each.finding
    yield each.pass_name
    yield position(seeded.center, units) if seeded.center else str(seeded.id)
    sizes = seeded.turn_deg and f"{seeded.turn_deg:g}°", seeded.lift_mm and f"{seeded.lift_mm:g} mm"
    yield ", ".join(text for text in (seeded.fault, *sizes) if text)
    yield each.answer.replace("_", " ")
    yield f"{finding.verdict}: {finding.reason}" if finding else ""
