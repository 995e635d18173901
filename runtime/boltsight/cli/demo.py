"""`boltsight demo`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from boltsight.cli.options import AsJson, DeviceFlag
from boltsight.cli.terminal import showing_compiles


def demo(
    picture: Annotated[Path, Option(metavar="FILE", help="Where the picture goes.")] = Path("boltsight-demo.png"),
    device: DeviceFlag = None,
    as_json: AsJson = False,
) -> None:
    """Inspect a simulated vehicle through a real daemon."""
    from rich.console import Console

    from boltsight.report.picture import check_picture_path
    from boltsight.report.tables import summary_view
    from boltsight.stream.demo import run_demo

    check_picture_path(picture)
    console = Console(quiet=as_json, markup=False, highlight=False)
    console.print("A simulated vehicle rolls past a scanner. A daemon on loopback holds it against an earlier pass.")
    with showing_compiles():
        summary = run_demo(picture, device)
    if as_json:
        print(json.dumps(summary))
    console.print(summary_view(summary))
    console.print(f"The picture is {picture}", soft_wrap=True)
    if not summary["counts"]["frames"]:
        raise Exit(2)
