"""`boltsight demo`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from boltsight.cli.console import showing_compiles
from boltsight.cli.options import AsJson, DeviceFlag


def demo(
    picture: Annotated[Path, Option(metavar="FILE", help="Where the picture goes.")] = Path("boltsight-demo.png"),
    device: DeviceFlag = None,
    as_json: AsJson = False,
) -> None:
    """Inspect a bundled scan through a real daemon."""
    from rich.console import Console

    from boltsight.report.picture import check_picture_path
    from boltsight.report.tables import result_view
    from boltsight.stream.demo import run_demo

    check_picture_path(picture)
    console = Console(quiet=as_json, markup=False, highlight=False)
    console.print("A simulated scan of an axle cover goes through a daemon on loopback, which holds an earlier one.")
    with showing_compiles():
        result = run_demo(picture, device)
    if as_json:
        print(result.to_json())
    console.print(result_view(result))
    console.print(f"The picture is {picture}", soft_wrap=True)
    if result.status != "ok":
        raise Exit(2)
