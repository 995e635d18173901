"""`boltsight trial`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from boltsight.cli.options import AsJson, Scans, settings
from boltsight.cli.terminal import progress, showing_compiles

if TYPE_CHECKING:
    from boltsight.config import Config


@settings("pipeline", "read")
def trial(
    paths: Scans,
    config: "Config",
    reference: Annotated[Path, Option(metavar="REF", help="A stored reference, or an earlier scan.")],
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
    from boltsight.formats import find_scans
    from boltsight.formats.feed import read_arrivals
    from boltsight.station import Engine
    from boltsight.trial import PassSource, Replayer, read_seeded, run_trial
    from boltsight.trial.page import write_trial_page
    from boltsight.trial.tables import print_trial

    config = config.for_inspection(reference, only_verdicts=True)
    options = config.read_options()
    scans = find_scans(paths, options)
    check_targets([report] if report else [], filter(None, [*scans, reference, seeded]))
    with showing_compiles(inspecting=True):
        replayer = Replayer(Engine.load(config), config)
        faults = read_seeded(seeded, replayer.reference) if seeded else ()
        sources = [PassSource(str(scan), partial(read_arrivals, [scan], options)) for scan in scans]
        result = run_trial(replayer, sources, faults, rounds, progress)
        if report:
            write_trial_page(report, result, replayer)
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        print_trial(result)
