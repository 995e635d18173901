"""`boltsight passes`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from boltsight.cli.options import AsJson, settings
from boltsight.cli.terminal import complain, showing_compiles
from boltsight.errors import REFUSED, InputError, printable

if TYPE_CHECKING:
    from boltsight.commissioning.listing import ListedPass
    from boltsight.config import Config


@settings("pipeline")
def passes(
    config: "Config",
    paths: Annotated[
        list[Path] | None, Argument(metavar="PATH", help="Recordings, or folders of them. [default: the daemon's]")
    ] = None,
    only: Annotated[list[str] | None, Option("--pass", metavar="ID", help="Only this pass.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write one HTML page, with pictures.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the passes and vehicles in recordings, to make references from."""
    from boltsight.archive.outputs import check_targets
    from boltsight.commissioning.listing import listed
    from boltsight.commissioning.passes import passes_in, recordings_in
    from boltsight.report.page import write_passes_page
    from boltsight.station import Engine

    files, shown = recordings_in(paths or (), config), list["ListedPass"]()
    check_targets([report] if report else [], [*files, *config.inspection.paths.values()])
    with showing_compiles(inspecting=True):
        engine = Engine.load(config.for_bolts)
        for own in (each for each in passes_in(files, config) if not only or each.id in only):
            found = listed(own, engine, with_pictures=bool(report))
            if found.vehicles or found.cuts:
                shown.append(found)
                _print(found, as_json)
    if not shown:
        raise InputError("the recordings hold no such pass" if only else "the recordings hold no pass of a vehicle")
    if report:
        write_passes_page(report, shown)
    raise Exit(REFUSED if any(each.cuts for each in shown) else 0)


def _print(own: "ListedPass", as_json: bool) -> None:
    from boltsight.report.words import moment

    for cut in own.cuts:
        complain(cut)
    if as_json:
        print(json.dumps(own.to_dict()), flush=True)
        return
    print(moment(own.start_ns))
    for vehicle in own.vehicles:
        print(printable(f"  {vehicle.choice}  {vehicle.description}"), flush=True)
