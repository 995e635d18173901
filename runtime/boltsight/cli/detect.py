"""`boltsight detect`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boltsight.cli.options import AsJson, Scans, settings
from boltsight.cli.terminal import complain, progress, showing_compiles
from boltsight.errors import InputError

if TYPE_CHECKING:
    from boltsight.archive.work import FrameOutput
    from boltsight.config import Config


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@settings("objects", "pipeline", "pose", "read")
def detect(
    paths: Scans,
    config: "Config",
    as_json: AsJson = False,
    labels: Annotated[Path | None, _option("DIR", "Write each row's bolt and object number to DIR/STEM.npz.")] = None,
    picture: Annotated[Path | None, _option("PATH", "Draw one scan to NAME.png, or several into a folder.")] = None,
    report: Annotated[Path | None, _option("FILE", "Write one HTML page about all scans.")] = None,
    csv: Annotated[Path | None, _option("FILE", "Write a row for each detection.")] = None,
    labelled: Annotated[Path | None, _option("DIR", "Write model-labelled scans, to correct and train on.")] = None,
    clusters: Annotated[Path | None, _option("DIR", "Write each object upright, to sort into class folders.")] = None,
    resume: Annotated[Path | None, _option("FILE", "Note finished scans in FILE, and skip those it holds.")] = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, help="Work on N scans at once.")] = 1,
    cluster: Annotated[str | None, _option("ADDRESS", "Use the workers of this Dask scheduler.")] = None,
) -> None:
    """Find bolts and objects in files, folders and recordings."""
    from boltsight.archive.run import Request, Run

    if cluster and jobs > 1:
        raise InputError("--jobs and --cluster exclude each other")
    request = Request(paths, labels, picture, report, csv, labelled, clusters, resume, jobs, cluster)
    with showing_compiles():
        run = Run(config, request)
        if run.passed_over:
            first, more = run.passed_over[0], len(run.passed_over) - 1
            complain(f"not read as a scan: {first}" + (f" and {more:,} more" if more else ""))
        with progress(len(run.jobs)) as step, closing(run.outcomes(step)) as outcomes:
            failed = sum(_print(outcome, as_json) for outcome in outcomes)
    if any(path.is_dir() for path in paths) and len(run.jobs) > 1:
        earlier = f" ({run.recalled:,} in an earlier run)" if run.recalled else ""
        complain(f"{len(run.jobs):,} scans done{earlier}; errors: {failed:,}")
    raise typer.Exit(2 if failed else 0)


def _print(outcome: "FrameOutput", as_json: bool) -> bool:
    """Returns whether it is an error."""
    result = outcome.result
    for text in filter(None, (result.error, *outcome.notes)):
        complain(text)
    if as_json:
        print(result.to_json(), flush=True)
    elif result.status != "error":
        import rich

        from boltsight.report.tables import result_view

        rich.print(result_view(result))
    return result.status == "error"
