"""`boltsight label`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from boltsight.cli.options import AsJson, Scans, settings
from boltsight.cli.terminal import complain, showing_compiles
from boltsight.errors import REFUSED, InputError, printable

if TYPE_CHECKING:
    from boltsight.config import Config


@settings("pipeline", "read")
def label(
    paths: Scans,
    config: "Config",
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The folder for the labelled scans.")],
    reference: Annotated[Path | None, Option(metavar="REF", help="The reference that you have edited.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write model-labelled scans to train on, with the bolts that a reference lists."""
    from boltsight.archive.labelling import ENDING, label_scans
    from boltsight.formats import find_scans
    from boltsight.report.words import counted

    config = config.for_inspection(reference, only_verdicts=True)
    scans = [scan for scan in find_scans(paths, config.read_options()) if not scan.name.endswith(ENDING)]
    written = failed = 0
    with showing_compiles(inspecting=True):
        for each in label_scans(config, scans, out):
            if isinstance(each, InputError):
                complain(str(each))
                failed += 1
                continue
            counts = f"{counted(each.bolts, 'bolt')}, {each.struck_out} struck out, {each.left_out} left out"
            print(json.dumps(asdict(each)) if as_json else printable(f"{each.file}: {counts}"), flush=True)
            written += 1
    if not (written or failed):
        raise InputError("no scan shows anything that lies on the reference")
    raise Exit(REFUSED if failed else 0)
