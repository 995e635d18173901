"""`boltsight reinspect`."""

from typing import Annotated

from typer import Argument, Exit, Option

from boltsight.cli.inspect import CsvFile, PictureFile, ReportFile, check_outputs, tell_of
from boltsight.cli.options import AsJson, ConfigFile
from boltsight.cli.terminal import complain, showing_compiles
from boltsight.errors import InputError


def reinspect(
    alarm: Annotated[str | None, Argument(metavar="ALARM", help="Its id or its uid.")] = None,
    last: Annotated[bool, Option("--last", help="The last pass that showed its fault, and not the first.")] = False,
    pass_id: Annotated[str | None, Option("--pass", metavar="ID", help="This pass, in place of an alarm's.")] = None,
    as_json: AsJson = False,
    report: ReportFile = None,
    csv: CsvFile = None,
    picture: PictureFile = None,
    config: ConfigFile = None,
) -> None:
    """Inspect an alarm's recorded pass again, against the references and baselines of that day."""
    from boltsight.archive.reinspecting import Reinspection, pass_named, pass_of_alarm
    from boltsight.config import load_config

    site = load_config(config)
    if alarm is not None and pass_id is None:
        own = pass_of_alarm(site, alarm, "last" if last else "first")
    elif alarm is None and pass_id is not None and not last:
        own = pass_named(site, pass_id)
    else:
        raise InputError("name either an ALARM, with or without --last, or a --pass")
    paths = [file.path for file in own.files]
    check_outputs(report, csv, picture, [*paths, *site.inspection.paths.values()])
    complain(f"the pass {own.recorded.id} is in {', '.join(map(str, paths))}")
    with showing_compiles(inspecting=True):
        again = Reinspection(site, own)
        for caveat in again.caveats:
            complain(caveat)
        with again.run(with_patches=bool(report)) as run:
            status = tell_of(run, again.feed, as_json)
            run.write(report, csv, picture)
    raise Exit(status)
