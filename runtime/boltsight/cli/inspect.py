"""`boltsight inspect`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from boltsight.cli.console import complain, showing_compiles
from boltsight.cli.options import AsJson, Scans, settings
from boltsight.errors import InputError

if TYPE_CHECKING:
    from boltsight.config import Config
    from boltsight.formats import ReadOptions
    from boltsight.inspection import Pass, Reference, Summary
    from boltsight.pipeline import Pipeline
    from boltsight.result import Result


@settings("pipeline", "read")
def inspect(
    paths: Scans,
    config: "Config",
    reference: Annotated[Path | None, Option(metavar="REF", help="A stored reference, or an earlier scan.")] = None,
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write one HTML page about the pass.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write a row for each bolt.")] = None,
    picture: Annotated[Path | None, Option(metavar="FILE", help="Draw the part with its verdicts.")] = None,
) -> None:
    """Say which bolts are loose or missing since a reference.

    Scans that are given together are one pass over one part.
    """
    from boltsight.archive.outputs import check_targets
    from boltsight.formats import find_scans
    from boltsight.inspection import Pass, load_reference
    from boltsight.report.picture import check_picture_path, reference_picture
    from boltsight.result import SCHEMA, Result

    reference = reference or config.inspection.reference
    if reference is None:
        raise InputError("pass --reference: a file from `boltsight reference`, or an earlier scan")
    options = config.read_options()
    scans = find_scans(paths, options)
    if picture:
        check_picture_path(picture)
    check_targets([path for path in (report, csv, picture) if path], [*scans, reference])
    with showing_compiles():
        pipeline = config.model_copy(update={"task": "bolts"}).pipeline()
        try:
            known = load_reference(reference, pipeline, options)
        except InputError as error:
            for scan in scans if as_json else ():
                print(Result(str(scan), status="error", error=str(error)).to_json())
            raise
        merged = Pass(known)
        results = [_print(result, as_json) for result in _inspected(scans, options, pipeline, known, merged)]
        summary = merged.summary()
        if as_json and len(results) > 1:
            print(json.dumps({"schema": SCHEMA, "summary": True, **summary.to_dict()}))
        # With no frame aligned there are no verdicts to list, but the files must not be left saying an older outcome.
        if summary.frames and not as_json:
            _show(summary)
        if picture:
            reference_picture(known, summary).save(picture)
        _write(report, csv, summary, known, results, pipeline)
    raise Exit(2 if summary.frames_lost else 0 if summary.sound else 1)


def _inspected(
    scans: Sequence[Path], options: "ReadOptions", pipeline: "Pipeline", known: "Reference", merged: "Pass"
) -> Iterator["Result"]:
    """Each frame's result, once it is added to the pass."""
    from boltsight import inspection
    from boltsight.formats import read_entries
    from boltsight.result import Result
    from boltsight.stream.engine import is_only_an_end_mark

    for scan in scans:
        for entry in read_entries(scan, options):
            if isinstance(entry, InputError):
                merged.lose()
                yield Result(str(scan), status="error", error=str(entry))
            elif not is_only_an_end_mark(entry):
                result = Result(entry.source, entry.seq, entry.stamp_ns)
                try:
                    result = pipeline.detect_frame(entry)
                    seen = inspection.inspect(pipeline, entry, result, known)
                except InputError as error:
                    merged.lose()
                    yield replace(result, status="error", error=f"{scan}: {error}")
                else:
                    merged.add(seen)
                    yield replace(result, inspection=seen.findings)


def _print(result: "Result", as_json: bool) -> "Result":
    """Returns what a report needs of it, which is not the rows of each bolt."""
    import numpy as np

    from boltsight.report.tables import result_line

    if result.error:
        complain(result.error)
    if as_json or not result.error:
        print(result.to_json() if as_json else result_line(result), flush=True)
    bolts = result.bolts and [replace(bolt, rows=np.empty(0, np.int64)) for bolt in result.bolts]
    return replace(result, bolts=bolts, inspection=None)


def _show(summary: "Summary") -> None:
    import rich

    from boltsight.report.tables import summary_view

    rich.print(summary_view(summary))


def _write(
    report: Path | None,
    csv: Path | None,
    summary: "Summary",
    known: "Reference",
    results: Sequence["Result"],
    pipeline: "Pipeline",
) -> None:
    if csv:
        from boltsight.report.csv import write_findings

        write_findings(csv, summary)
    if report:
        from boltsight.report.page import describe_models, write_inspection_page

        write_inspection_page(report, summary, known, results, describe_models(pipeline.models))
