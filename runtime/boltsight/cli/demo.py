"""`boltsight demo`."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from boltsight.cli.console import DEFAULT_ADDRESS
from boltsight.cli.links import Seconds, until_stopped
from boltsight.cli.options import AsJson, DeviceFlag
from boltsight.cli.terminal import showing_compiles
from boltsight.errors import printable


def demo(
    picture: Annotated[Path, Option(metavar="FILE", help="Where the picture goes.")] = Path("boltsight-demo.png"),
    fleet: Annotated[bool, Option("--fleet", help="Serve the web console on a small simulated fleet instead.")] = False,
    address: Annotated[str, Option("--console", metavar="HOST:PORT", help="With --fleet.")] = DEFAULT_ADDRESS,
    seconds: Seconds = None,
    folder: Annotated[
        Path | None, Option("--write", metavar="DIR", help="Only write the simulated scans that the guides use.")
    ] = None,
    device: DeviceFlag = None,
    as_json: AsJson = False,
) -> None:
    """Inspect a simulated train through a real daemon."""
    from rich.console import Console

    from boltsight.report.picture import check_picture_path
    from boltsight.report.tables import summary_view
    from boltsight.stream.demo import run_demo
    from boltsight.stream.demo_files import write_samples

    if folder:
        print(printable(f"Wrote {', '.join(path.name for path in write_samples(folder))} into {folder}"))
        return None
    if fleet:
        return _fleet(address, device, seconds)
    check_picture_path(picture)
    console = Console(quiet=as_json, markup=False, highlight=False)
    console.print(
        "A simulated train rolls past a scanner, with no labels and no tags. A daemon on loopback cuts it into "
        "vehicles, knows each again by its bolts' angles, and holds it against its earlier pass."
    )
    with showing_compiles(inspecting=True):
        summaries = run_demo(picture, device)
    if as_json:
        print(json.dumps(summaries[-1]))
    for summary in summaries:
        console.print(summary_view(summary))
    console.print(f"The picture of the coach is {picture}", soft_wrap=True)
    console.print(f"To open the web console on a small simulated fleet: {_command()} demo --fleet", soft_wrap=True)
    if not all(summary["counts"]["frames"] for summary in summaries):
        raise Exit(2)


def _command() -> str:
    """As it was called, since `make demo` leaves it off the PATH."""
    return shlex.quote(sys.argv[0]) if Path(sys.argv[0]).name == "boltsight" else "boltsight"


def _fleet(address: str, device: str | None, seconds: float | None) -> None:
    from boltsight.stream.demo_fleet import run_fleet

    print("Simulated vehicles roll past a scanner, and a daemon on loopback remembers them.", flush=True)
    with showing_compiles(inspecting=True), until_stopped(seconds) as going:
        run_fleet(address, device, going, lambda url: print(f"Open {url} in a browser. Ctrl-C ends it.", flush=True))
