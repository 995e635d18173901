"""`boltsight trial`."""

import json
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from boltsight.cli.options import AsJson, settings
from boltsight.cli.terminal import progress, showing_compiles
from boltsight.errors import InputError

if TYPE_CHECKING:
    from boltsight.config import Config
    from boltsight.trial import PassSource


@settings("pipeline", "read")
def trial(
    config: "Config",
    reference: Annotated[Path, Option(metavar="REF", help="A stored reference, or an earlier scan.")],
    paths: Annotated[list[Path] | None, Argument(metavar="PATH", help="Scans, recordings, or folders of them.")] = None,
    vehicle: Annotated[
        list[str] | None, Option(metavar="PASS:POSITION", help="Only this one of those that `passes` lists.")
    ] = None,
    seeded: Annotated[Path | None, Option(metavar="FILE", help="In CSV: faults that people have put in.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write one HTML page, to print and sign.")] = None,
    rounds: Annotated[
        int | None, Option(metavar="N", min=1, help="Inspect so many passes with faults. [default: 12 to 120]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Plant faults in sound passes, and say what this scanner finds.

    Each scan is one pass, and a recording has those of its live run. The reference must not be made from them.
    Nothing is stored in a history, and no alarm is raised.
    """
    from boltsight.archive.outputs import check_targets
    from boltsight.station import Engine
    from boltsight.trial import Replayer, read_seeded, run_trial
    from boltsight.trial.page import write_trial_page
    from boltsight.trial.tables import print_trial

    with showing_compiles(inspecting=True):
        scans, sources = _chosen(paths or (), vehicle, config) if vehicle else _whole(paths or (), config)
        check_targets([report] if report else [], filter(None, [*scans, reference, seeded]))
        config = config.for_inspection(reference, only_verdicts=True)
        replayer = Replayer(Engine.load(config), config)
        faults = read_seeded(seeded, replayer.reference) if seeded else ()
        result = run_trial(replayer, sources, faults, rounds, progress)
        if report:
            write_trial_page(report, result, replayer)
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        print_trial(result)


def _whole(paths: Sequence[Path], config: "Config") -> tuple[list[Path], list["PassSource"]]:
    """The files, and a source for each."""
    from boltsight.formats import find_scans
    from boltsight.formats.feed import read_arrivals
    from boltsight.trial import PassSource

    if not paths:
        raise InputError("name the scans, or choose a recorded --vehicle")
    options = config.read_options()
    scans = find_scans(paths, options)
    return scans, [PassSource(str(scan), partial(read_arrivals, [scan], options)) for scan in scans]


def _chosen(paths: Sequence[Path], vehicles: Sequence[str], config: "Config") -> tuple[list[Path], list["PassSource"]]:
    """The recordings, and a source for each vehicle. It is cut out of its train, as sisters fit its reference too."""
    from boltsight.commissioning.choices import Choice, pass_of
    from boltsight.commissioning.passes import recordings_in
    from boltsight.formats.arrivals import Arrival
    from boltsight.station import Engine
    from boltsight.trial import PassSource

    files, engine, sources = recordings_in(paths, config), Engine.load(config.for_bolts), []
    for choice in dict.fromkeys(map(Choice.parse, vehicles)):
        now_ns = time.time_ns()
        arrivals = [Arrival(frame, now_ns) for frame in pass_of(choice, files, config, engine)]
        sources.append(PassSource(str(choice), arrivals.copy))
    return files, sources
