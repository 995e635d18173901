"""`boltsight foxglove`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boltsight.cli.options import Scans, settings
from boltsight.cli.terminal import complain, showing_compiles
from boltsight.errors import InputError, printable

if TYPE_CHECKING:
    from boltsight.config import Config


@settings("objects", "pipeline", "read")
def foxglove(
    paths: Scans,
    config: "Config",
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The new .mcap file.")],
) -> None:
    """Export points and detections for Foxglove or Rerun."""
    from boltsight.archive.work import detections
    from boltsight.formats import find_scans
    from boltsight.formats.options import missing_extra

    try:
        from boltsight.archive.foxglove import write_foxglove
    except ImportError as error:
        raise missing_extra("the export", error, "foxglove") from error
    if output.exists():
        raise InputError(f"{output}: it exists, and will not be overwritten")
    output.parent.mkdir(parents=True, exist_ok=True)
    options, pipeline, frames, failed = config.read_options(), config.pipeline(), 0, False
    found = (each for path in find_scans(paths, options) for each in detections(path, config, pipeline))
    with showing_compiles():
        for result in write_foxglove(output, found):
            frames, failed = frames + (result.status == "ok"), failed or result.error is not None
            if result.error:
                complain(result.error)
    if frames:
        print(f"{printable(str(output))}: {frames:,} frame{'s' * (frames != 1)}")
    else:
        output.unlink()
    raise typer.Exit(2 if failed else 0)
