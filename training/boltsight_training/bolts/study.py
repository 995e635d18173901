"""The detector's figures on simulated scans that training never saw: `python -m boltsight_training.bolts.study`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path

import numpy as np

from boltsight.bolts.detector import POINTS_ACROSS
from boltsight.fasteners import KINDS, fitting_size
from boltsight.pipeline import Pipeline
from boltsight_training.bolts.scoring import Outcome, match
from boltsight_training.simulator import HELD_OUT_FAMILIES, hard_scan, random_part, random_scan, random_scanner, scan
from boltsight_training.standalone import run_alone

_FAMILIES = list(HELD_OUT_FAMILIES)
_SENSORS, _FINE = ("laser profiler", "stereo camera", "stretched travel"), "20 points across"
_MEASURES = ("center_mm", "height_mm", "width_mm", "axis_deg", "angle_deg")
_HARD_RAYS = 60_000
_SCORE_BANDS = (0.5, 0.7, 0.9, 0.99, 1.0001)


def held_out(bolts: int = 2000, seed: int = 0, model: Path | None = None) -> None:
    """Precision, recall, errors and calibration, under any scanner."""
    pipeline, groups = Pipeline("bolts", bolt_model=model), dict[str, list[Outcome]]()
    for number in count():
        family = _FAMILIES[number % len(_FAMILIES)]
        part, scanner, seen = random_scan(np.random.default_rng([2, seed, number]), family)
        for outcome in match(seen.bolts, pipeline.detect(seen.points, "mm").bolts or ()):
            if outcome.truth is None or outcome.truth.fastener.width >= POINTS_ACROSS * max(scanner.pitch):
                sensor = "stereo camera" if scanner.ragged else "laser profiler"
                sensor = sensor if scanner.stretch == 1 else "stretched travel"
                kind = outcome.truth.fastener.kind if outcome.truth else outcome.said and outcome.said.kind
                across = outcome.truth.fastener.width if outcome.truth else part.width
                fine = [_FINE] * bool(across >= 2 * POINTS_ACROSS * max(scanner.pitch))
                for group in ("all", sensor, family, str(kind), *fine):
                    groups.setdefault(group, []).append(outcome)
        if sum(each.truth is not None for each in groups.get("all", ())) >= bolts:
            break
    order = [name for name in ("all", _FINE, *_SENSORS, *_FAMILIES, *KINDS) if name in groups]
    _print_table("scans", ((name, groups[name]) for name in order))
    print("\n| score | detections | mean score | share that are bolts |\n|---|---|---|---|")
    print(*_calibration(groups["all"]), sep="\n")


def hard(scans: int = 800, seed: int = 0, model: Path | None = None) -> None:
    """The same table on new hard scans. Their families are those that training has."""
    pipeline = Pipeline("bolts", bolt_model=model)
    groups = dict[str, list[Outcome]]()
    for number in range(scans):
        part, scanner, camera, seen = hard_scan(np.random.default_rng([10, seed, number]), most_rays=_HARD_RAYS)
        spacing = camera.spacing if camera else max(scanner.pitch)
        sensor = "smoothing camera" if camera else "other sensors"
        for outcome in match(seen.bolts, pipeline.detect(seen.points, "mm").bolts or ()):
            if outcome.truth is None or outcome.truth.fastener.width >= POINTS_ACROSS * spacing:
                for group in ("all", sensor, part.family):
                    groups.setdefault(group, []).append(outcome)
    _print_table("scans", sorted(groups.items()))


def sweep(bolts: int = 150, size: str = "M12", seed: int = 0, model: Path | None = None) -> None:
    """The same against pitch and noise, for one size under a laser profiler."""
    pipeline = Pipeline("bolts", bolt_model=model)
    settings = [(pitch, 0.05) for pitch in (0.3, 0.6, 0.9, 1.2, 1.5, 1.8, 2.2)] + [(0.6, 0.15), (0.6, 0.3), (0.6, 0.6)]

    def outcomes(pitch: float, noise: float) -> list[Outcome]:
        found: list[Outcome] = []
        for number in count():
            rng = np.random.default_rng([3, seed, number])
            part = random_part(rng, _FAMILIES[number % len(_FAMILIES)], size=size)
            seen = scan(part, replace(random_scanner(rng, part.width, pitch, noise), ripple=0), rng)
            found += match(seen.bolts, pipeline.detect(seen.points, "mm").bolts or ())
            if sum(each.truth is not None for each in found) >= bolts:
                break
        return found

    _print_table("pitch, noise (mm)", ((f"{pitch}, {noise}", outcomes(pitch, noise)) for pitch, noise in settings))


def calibrate(scans: int = 1200, precision: float = 0.995, model: Path | None = None) -> None:
    """For a model without one, the `network.prior` that gives this precision on the training families."""
    pipeline, outcomes = Pipeline("bolts", bolt_model=model), list[Outcome]()
    for number in range(scans):
        _, _, seen = random_scan(np.random.default_rng([4, number]), most_rays=60_000)
        outcomes += match(seen.bolts, pipeline.detect(seen.points, "mm").bolts or ())
    prior = _prior([(each.said.score, bool(each.truth)) for each in outcomes if each.said], precision)
    print(f"network.prior={prior:.1f}")


def _prior(scored: Sequence[tuple[float, bool]], precision: float) -> float:
    """What to add to the logits, so that those which stay positive have this precision."""
    scores, right = np.array(sorted(scored)).T
    least = scores[np.argmax(np.cumsum(right[::-1])[::-1] >= precision * np.arange(len(right), 0, -1))]
    return float(np.log((1 - least) / least))


def _print_table(title: str, groups: Iterable[tuple[str, Sequence[Outcome]]]) -> None:
    columns = [title, "bolts", "precision", "recall", "kind", "size", *_MEASURES, "height null", "angle null"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, outcomes in groups:
        print(f"| {name} | {' | '.join(_row(outcomes))} |", flush=True)


def _row(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Shares in percent, then the 95th percentile of each error among the measurements that were not null."""
    pairs = [(each.truth.fastener, each.said) for each in outcomes if each.truth and each.said]
    errors = [each.errors() for each in outcomes if each.truth and each.said]
    bolts, detections = (sum(getattr(each, side) is not None for each in outcomes) for side in ("truth", "said"))
    yield str(bolts)
    yield from (_percent(len(pairs), detections), _percent(len(pairs), bolts))
    yield _percent(sum(said.kind == truth.kind for truth, said in pairs), len(pairs))
    # An inch head that a metric size fits too is rightly given the metric name.
    sizes = [(fitting_size(truth.kind, truth.width), said.size) for truth, said in pairs if truth.nominal]
    yield _percent(sum(size is not None and size.name == name for size, name in sizes), len(sizes))
    for name in _MEASURES:
        known = [error for each in errors if (error := each[name]) is not None]
        yield f"{np.percentile(known, 95):.2f}" if known else "-"
    for name in ("height_mm", "angle_deg"):
        yield _percent(sum(each[name] is None for each in errors), len(errors))


def _calibration(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for low, high in pairwise(_SCORE_BANDS):
        band = [(each.said.score, bool(each.truth)) for each in outcomes if each.said and low <= each.said.score < high]
        if band:
            score, right = np.mean(band, axis=0)
            yield f"| {low} to {min(high, 1)} | {len(band)} | {score:.4f} | {right:.4f} |"


def _percent(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}" if whole else "-"


if __name__ == "__main__":
    run_alone(held_out, hard, sweep, calibrate)
