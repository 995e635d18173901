"""`boltsight inspect`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from boltsight.cli.options import AsJson, Scans, settings
from boltsight.cli.terminal import complain, showing_compiles
from boltsight.errors import FOUND, REFUSED, InputError

if TYPE_CHECKING:
    from boltsight.archive.inspecting import Feed, InspectionRun
    from boltsight.config import Config
    from boltsight.result import Result
    from boltsight.station import Engine, PassSummary

ReportFile = Annotated[Path | None, Option(metavar="FILE", help="Write one HTML page about the passes.")]
CsvFile = Annotated[Path | None, Option(metavar="FILE", help="Write a row for each bolt.")]
PictureFile = Annotated[Path | None, Option(metavar="FILE", help="Draw the worst pass with its verdicts.")]


@settings("pipeline", "read")
def inspect(
    paths: Scans,
    config: "Config",
    reference: Annotated[Path | None, Option(metavar="REF", help="A stored reference, or an earlier scan.")] = None,
    only: Annotated[
        bool, Option("--only-verdicts", help="Do not list each frame's bolts, which is much faster.")
    ] = False,
    history: Annotated[bool, Option("--history", help="Store the passes in the history, as the daemon does.")] = False,
    vehicle: Annotated[str | None, Option(metavar="NAME", help="The vehicle, for frames that name none.")] = None,
    as_json: AsJson = False,
    report: ReportFile = None,
    csv: CsvFile = None,
    picture: PictureFile = None,
) -> None:
    """Say which bolts are loose or missing since a reference.

    A recording's passes are those of its live run. Frames that name no pass make up one together.
    """
    from boltsight.archive.inspecting import InspectionRun, history_use
    from boltsight.formats import find_scans
    from boltsight.formats.feed import read_arrivals
    from boltsight.threads import begun

    config = config.for_inspection(reference, only_verdicts=only)
    options = config.read_options()
    scans = find_scans(paths, options)
    check_outputs(report, csv, picture, [*scans, *config.inspection.paths.values()])
    with showing_compiles(inspecting=True):
        feed = begun(read_arrivals(scans, options))
        use = history_use(reference, vehicle, stores=history)
        run = InspectionRun(
            _load(config, scans, as_json), config, with_patches=bool(report), history=use, vehicle=vehicle
        )
        status = tell_of(run, feed, as_json)
        run.write(report, csv, picture)
    raise Exit(status)


def check_outputs(report: Path | None, csv: Path | None, picture: Path | None, inputs: Sequence[Path]) -> None:
    from boltsight.archive.outputs import check_targets
    from boltsight.report.picture import check_picture_path

    if picture:
        check_picture_path(picture)
    check_targets([path for path in (report, csv, picture) if path], inputs)


def tell_of(run: "InspectionRun", feed: "Feed", as_json: bool) -> int:
    """Print its results and its summaries. Returns the exit status."""
    for result in run.results_of(feed):
        _print_result(result, as_json)
    for cut in run.cuts:
        complain(cut)
    # The one result of a lone scan says all that its summary would.
    for summary in () if as_json and run.is_one_result else run.summaries:
        _print_summary(summary, as_json)
    return _status(run)


def _load(config: "Config", scans: Sequence[Path], as_json: bool) -> "Engine":
    from boltsight.result import Result
    from boltsight.station import Engine

    try:
        return Engine.load(config)
    except InputError as error:
        for scan in scans if as_json else ():
            print(Result(str(scan), status="error", error=str(error)).to_json())
        raise


def _print_result(result: "Result", as_json: bool) -> None:
    from boltsight.report.tables import result_line

    if result.error:
        complain(result.error)
    if as_json or not result.error:
        print(result.to_json() if as_json else result_line(result), flush=True)


def _print_summary(summary: "PassSummary", as_json: bool) -> None:
    import rich

    from boltsight.report.tables import summary_view
    from boltsight.result import SCHEMA

    if as_json:
        print(json.dumps({"schema": SCHEMA, "summary": True, **summary.to_dict()}))
    else:
        rich.print(summary_view(summary.to_dict()))


def _status(run: "InspectionRun") -> int:
    """Bad input comes first, then a finding, and then what is known to be missing."""
    if any(result.error for result in run.results):
        return REFUSED
    if any(map(_needs_a_look, run.summaries)):
        return FOUND
    return 0 if run.is_sound else REFUSED


def _needs_a_look(summary: "PassSummary") -> bool:
    has_gaps = summary.frames and (summary.counts["unseen"] or summary.uncompared)
    return summary.outcome == "faults" or bool(has_gaps)
