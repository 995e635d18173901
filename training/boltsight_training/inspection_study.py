"""How small a turn and lift inspection catches, and how often it cries wolf, on simulated passes.

Run as `python -m boltsight_training.inspection_study`. It needs no torch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from boltsight.errors import InputError
from boltsight.frame import Frame
from boltsight.inspection import inspect, make_reference
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference
from boltsight.result import Finding
from boltsight_training.simulator import (
    HELD_OUT_FAMILIES,
    Fastener,
    Part,
    Scan,
    Scanner,
    pose,
    random_part,
    random_pose,
    random_scanner,
    scan,
)
from boltsight_training.simulator.scans import TrueBolt
from boltsight_training.standalone import run_alone

FAMILIES = ("plate", "cover", "flange", "bracket", "housing", *HELD_OUT_FAMILIES)
#: By name: degrees, and millimetres or None for what the thread gives.
LOOSENINGS: dict[str, tuple[float, float | None]] = {
    **{f"turned {degrees}°": (degrees, None) for degrees in (6, 8, 10, 12, 15, 30, 60, 120)},
    **{f"lifted {mm} mm": (0, mm) for mm in (0.2, 0.3, 0.4, 0.5, 1, 3)},
}
SOUND, REMOVED = "sound", "removed"

_SIZES = ("M8", "M10", "M12", "M16", "M20", "M24")
_MOST_RAYS = 250_000
_IN_VIEW = 0.6


@dataclass(frozen=True, eq=False)
class Pair:
    """Two passes over one part. `changes` says what was done to each of its fasteners in between."""

    part: Part
    scanner: Scanner
    before: Scan
    after: Scan
    changes: list[str]


def random_pair(rng: Generator) -> Pair:
    """A line scanner that suits the bolts; then again up to 50 mm and 10° away, one time in three stretched by 2%."""
    part = random_part(rng, str(rng.choice(FAMILIES)), size=str(rng.choice(_SIZES)))
    pitch = part.width / rng.uniform(18, 40)
    scanner = random_scanner(rng, part.width, min(pitch, 1.0), float(np.exp(rng.uniform(np.log(0.02), np.log(0.12)))))
    side = float(np.sqrt(_MOST_RAYS * np.prod(scanner.pitch)))
    scanner = replace(scanner, tilt_deg=rng.uniform(0, 25), field=(side, side) if max(part.extent) > side else None)
    worn, changes = part, []
    for index, fastener in enumerate(part.fasteners):
        changes.append(SOUND if rng.random() < 0.7 else str(rng.choice([*LOOSENINGS, REMOVED, REMOVED])))
        worn = worn.with_fastener(index, changed(rng, fastener, changes[-1]))
    later = replace(
        scanner,
        tilt_deg=scanner.tilt_deg + rng.uniform(-7, 7),
        heading_deg=scanner.heading_deg + rng.uniform(-7, 7),
        aim=(rng.uniform(-20, 20), rng.uniform(-20, 20)),
    )
    travel, stretch = later.T_part_scanner[:3, 1], np.eye(4)
    stretch[:3, :3] += rng.choice([0, 0, 0, 0, -0.02, 0.02]) * np.outer(travel, travel)
    shift, angles = (vector / np.linalg.norm(vector) * rng.random() ** 0.5 for vector in rng.normal(size=(2, 3)))
    offset = pose(*50 * shift, yaw=10 * angles[0], pitch=10 * angles[1], roll=10 * angles[2])
    placed = random_pose(rng)
    after = scan(worn, later, rng).moved(placed @ offset @ stretch)
    return Pair(part, scanner, scan(part, scanner, rng).moved(placed), after, changes)


def outcomes(pipeline: Pipeline, pair: Pair, reference: Reference) -> Iterator[tuple[str, TrueBolt, Finding]]:
    """For each true bolt in the reference: what was done to it, its truth in the later scan, and the finding."""
    prepared = pipeline.prepare(Frame(pair.after.points, "mm"))
    findings = inspect(pipeline, prepared, pipeline.search(prepared), reference).all_findings[: len(reference.bolts)]
    for change, before, after in zip(pair.changes, pair.before.bolts, pair.after.bolts, strict=True):
        for finding in findings:
            if np.linalg.norm(finding.center - before.center) < 0.3 * before.fastener.width:
                yield change, after, finding


def study(parts: int = 400, seed: int = 0) -> None:
    """Print a table of verdicts by what was done to the bolt."""
    pipeline = Pipeline("bolts", device="cpu")
    verdicts, passes = defaultdict[str, Counter[str]](Counter), Counter[str]()
    sound: list[Finding] = []
    for number in range(parts):
        rng = np.random.default_rng([seed, number])
        pair = random_pair(rng)
        try:
            reference = make_reference(pipeline, [Frame(pair.before.points, "mm")], with_sites=False)
        except InputError:
            passes["no bolt in the first scan"] += 1
            continue
        passes[f"another part {_offer_another(pipeline, pair, reference, rng)}"] += 1
        try:
            found = list(outcomes(pipeline, pair, reference))
        except InputError:
            passes["not aligned"] += 1
            continue
        passes["aligned"] += 1
        for change, truth, finding in found:
            hidden = change != REMOVED and truth.seen < _IN_VIEW
            name = f"{SOUND if change == SOUND else 'loosened'}, partly or wholly hidden" if hidden else change
            verdicts[name][finding.verdict] += 1
            if change == SOUND:
                sound.append(finding)
    print(*verdict_table(verdicts), "", *(f"{name}: {count}" for name, count in sorted(passes.items())), sep="\n")
    print("", *error_table(sound), sep="\n")


def changed(rng: Generator, fastener: Fastener, change: str) -> Fastener:
    if change in LOOSENINGS:
        turn, lift = LOOSENINGS[change]
        return fastener.loosened(turn * (rng.choice([-1, 1]) if turn < 60 else 1), lift)
    return fastener.removed() if change == REMOVED else fastener


def _offer_another(pipeline: Pipeline, pair: Pair, reference: Reference, rng: Generator) -> str:
    """The hardest kind: the same family, with bolts of the same kind and size, in the same pose."""
    usual = pair.part.fasteners[0]
    other = scan(random_part(rng, pair.part.family, usual.kind, usual.size.name), pair.scanner, rng)
    prepared = pipeline.prepare(Frame(other.moved(pair.before.T_scan_part).points, "mm"))
    try:
        inspection = inspect(pipeline, prepared, pipeline.search(prepared), reference)
    except InputError:
        return "refused"
    return "given an ok" if any(each.verdict == "ok" for each in inspection.findings) else "given verdicts, none ok"


def verdict_table(verdicts: dict[str, Counter[str]]) -> Iterator[str]:
    columns = ("ok", "loose", "missing", "unlocked", "unseen")
    yield f"| bolt | count | {' | '.join(columns)} |\n|---{'|--:' * 6}|"
    for name in dict.fromkeys([SOUND, *LOOSENINGS, REMOVED, *sorted(verdicts)]):
        if total := verdicts[name].total():
            yield f"| {name} | {total} | {' | '.join(str(verdicts[name][each]) for each in columns)} |"


def error_table(sound: Sequence[Finding]) -> Iterator[str]:
    """Each reading of a sound fastener is an error, whatever its verdict. Its stated sigma should account for that."""
    yield f"| sound readings | count | 99% lie within | within 1 sigma | within 2.6 sigmas |\n|---{'|--:' * 4}|"
    turns = [(each.turn_deg, each.sigma.turn_deg) for each in sound if each.turn_deg is not None]
    lifts = [(each.lift_mm, each.sigma.lift_mm) for each in sound if each.lift_mm is not None]
    for name, readings, form in (("turn", turns, "{:.1f}°"), ("lift", lifts, "{:.3f} mm")):
        errors, sigmas = abs(np.array(readings)).T
        shares = " | ".join(f"{np.mean(errors <= count * sigmas):.1%}" for count in (1, 2.6))
        yield f"| {name} | {len(errors)} | {form.format(np.percentile(errors, 99))} | {shares} |"


if __name__ == "__main__":
    run_alone(study)
