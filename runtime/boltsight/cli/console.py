"""`boltsight console`."""

import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from boltsight.cli.links import Seconds, until_stopped
from boltsight.cli.options import ConfigFile

DEFAULT_ADDRESS = "127.0.0.1:8470"


def console(
    address: Annotated[str | None, Argument(metavar="HOST:PORT", help=f"[default: {DEFAULT_ADDRESS}]")] = None,
    reference: Annotated[Path | None, Option(metavar="REF", help="Check and edit this one, with no history.")] = None,
    seconds: Seconds = None,
    config: ConfigFile = None,
) -> None:
    """Serve the web console over a history, without a daemon."""
    from boltsight.cli.terminal import showing_compiles
    from boltsight.config import HistorySettings, InspectionSettings, load_config
    from boltsight.console.server import check_console, serving_console, url_of
    from boltsight.console.site import Depot
    from boltsight.history import opened
    from boltsight.history.schema import as_text

    address = address or load_config(config).console.address or DEFAULT_ADDRESS
    loaded = load_config(config, {"console": {"address": address}, "inspection": {"reference": reference}})
    check_console(loaded)
    with ExitStack() as running:
        if reference:
            own = HistorySettings(path=Path(running.enter_context(TemporaryDirectory())))
            only = InspectionSettings(reference=loaded.inspection.reference)
            loaded = loaded.model_copy(update={"history": own, "inspection": only})
        depot = Depot(loaded, is_trial=bool(reference))
        with showing_compiles(inspecting=True):
            for part in loaded.inspection.paths:
                depot.reference(part and as_text(part))
        running.enter_context(opened(depot.folder, create=bool(reference)))
        running.enter_context(serving_console(depot))
        going = running.enter_context(until_stopped(seconds))
        print(f"The console is at {url_of(loaded)}{'#/reference' if reference else ''}", flush=True)
        while going():
            time.sleep(0.1)
