"""A trial as one HTML page, to print and sign."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from boltsight.inspection import Observation, Verdicts
from boltsight.reference import Reference
from boltsight.report.page import describe_models, embedded, write_page
from boltsight.report.part_picture import reference_picture
from boltsight.result import Finding
from boltsight.trial import plots, tables
from boltsight.trial.figures import Trial
from boltsight.trial.pod import LEAST_SUBJECTS, LEAST_TRIALS
from boltsight.trial.sources import Replayer


def write_trial_page(path: Path, trial: Trial, replayer: Replayer) -> None:
    reference = replayer.reference
    counts = {
        "passes": len(trial.passes),
        "fasteners": len(trial.fasteners),
        "guarded": trial.groups[0].guarded,
        "not_guarded": sum(len(each.ids) for each in trial.unguarded),
        "false_alarms": sum(len(each.false_alarms) for each in trial.passes),
        "false_changes": sum(len(each.false_changes) for each in trial.passes),
        "faults_planted": len(trial.plantings),
    }
    write_page(
        path,
        "trial.html",
        trial=trial,
        reference=reference,
        counts=counts,
        models=describe_models(replayer.engine.pipeline.models),
        tables=tables,
        least_trials=LEAST_TRIALS,
        least_subjects=LEAST_SUBJECTS,
        area=(plots.WIDTH, plots.HEIGHT),
        detection_plots=list(_detection_plots(trial, reference)),
        readings_plots=list(_readings_plots(trial, reference)),
        seeded=Counter(each.answer for each in trial.seeded),
        overview=embedded(reference_picture(reference, _as_verdicts(trial, reference))),
    )


def _limits(reference: Reference) -> dict[str, float | None]:
    limits = reference.limits
    return {"turn": None if limits.turn_deg == "off" else limits.turn_deg, "lift": limits.lift_mm}


def _detection_plots(trial: Trial, reference: Reference) -> Iterator[tuple[str, plots.Plot]]:
    titles = {"turn": "Turn, in degrees", "lift": "Lift, in mm", "stone": "A stone's width, in mm"}
    for kind, figures in tables.all_faults(trial).items():
        if figures.curve:
            plantings = [each for each in trial.plantings if each.fault.kind == kind]
            yield titles[kind], plots.detection_plot(plantings, figures.curve, _limits(reference).get(kind))


def _readings_plots(trial: Trial, reference: Reference) -> Iterator[tuple[str, plots.Plot]]:
    ids, limits = [each.id for each in trial.fasteners], _limits(reference)
    if limit := limits["turn"]:
        yield "Turn, in degrees", plots.readings_plot(ids, [each.turn_deg for each in trial.fasteners], limit)
    if limit := limits["lift"]:
        yield "Lift, in mm", plots.readings_plot(ids, [each.lift_mm for each in trial.fasteners], limit)


def _as_verdicts(trial: Trial, reference: Reference) -> Verdicts:
    """For the picture: a guarded fastener is drawn as `ok`, and any other as `unseen`."""
    return Verdicts(
        [
            Observation(Finding(bolt.id, center, "unseen" if record.weakness else "ok"), bolt.head)
            for bolt, center, record in zip(reference.bolts, reference.centers(), trial.fasteners, strict=True)
        ]
    )
