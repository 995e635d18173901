"""A trial's method: inspect the sound passes, plant faults in them round by round, and count the answers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from boltsight.errors import InputError
from boltsight.trial.figures import Trial, figures_of
from boltsight.trial.plantings import Planting, planted_rounds, plantings_of
from boltsight.trial.schedule import Schedule, usual_rounds
from boltsight.trial.seeded import Seeding
from boltsight.trial.seeded_file import SeededFault
from boltsight.trial.sources import PassSource, Replayer, TrialPass

#: From a number of steps to what is to be called after each.
ShowProgress = Callable[[int], AbstractContextManager[Callable[[], None]]]


def run_trial(
    replayer: Replayer,
    sources: Sequence[PassSource],
    seeded: Sequence[SeededFault] = (),
    rounds: int | None = None,
    progress: ShowProgress = lambda _: nullcontext(lambda: None),
) -> Trial:
    reference = replayer.reference
    schedule = Schedule(reference)
    runs = [replayer.as_it_is(source, schedule.spots) for source in sources]
    passes = [own for run in runs for own in run.passes]
    _refuse_copies(passes)
    seeding = Seeding(seeded, passes)
    planned = planted_rounds(runs, schedule, rounds or usual_rounds(reference))
    plantings = list[Planting]()
    with progress(len(planned)) as step:
        for number, (run, faults) in enumerate(planned, 1):
            plantings += plantings_of(replayer, run, faults, schedule.spots, number, seeding.has)
            step()
    return figures_of(reference, runs, seeding, plantings)


def _refuse_copies(passes: Sequence[TrialPass]) -> None:
    """No two passes give the very same readings."""
    names = dict[tuple[object, ...], str]()
    for own in passes:
        readings = tuple((each.turn_deg, each.lift_mm) for each in own.summary.findings if each.lift_mm is not None)
        if readings and names.setdefault(readings, own.name) != own.name:
            raise InputError(f"{own.name}: it is the same scan as {names[readings]}, and would seem to repeat exactly")
