"""`boltsight reference`."""

import json
import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from boltsight.cli.options import AsJson, settings
from boltsight.cli.terminal import complain, showing_compiles
from boltsight.errors import InputError, printable

if TYPE_CHECKING:
    from boltsight.config import Config
    from boltsight.frame import Frame
    from boltsight.reference import Reference


@settings("pipeline", "read")
def reference(
    config: "Config",
    paths: Annotated[list[Path] | None, Argument(metavar="PATH", help="Scans, recordings, or folders of them.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="The reference to write, in YAML.")] = None,
    vehicle: Annotated[
        list[str] | None, Option(metavar="PASS:POSITION", help="Only this one of those that `passes` lists.")
    ] = None,
    name: Annotated[str | None, Option("--type", metavar="NAME", help="Write it into inspection.folder.")] = None,
    not_ours: Annotated[bool, Option("--not-ours", help="With --type: recognise it, but do not inspect it.")] = False,
    expect: Annotated[int | None, Option(metavar="N", min=1, help="Refuse unless N bolts are found.")] = None,
    keep: Annotated[Path | None, Option(metavar="REF", help="Carry over this reference's ids and edits.")] = None,
    accept: Annotated[list[str] | None, Option(metavar="ID", help="With --keep: take this bolt as it is now.")] = None,
    accept_all: Annotated[bool, Option("--accept-all", help="With --keep: take every bolt as it is now.")] = False,
    picture: Annotated[Path | None, Option(metavar="FILE", help="The picture. [default: FILE.png]")] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing reference, and lose its edits.")] = False,
    as_json: AsJson = False,
) -> None:
    """Store the scans of a sound part, to inspect against."""
    from boltsight.archive.outputs import check_targets, real_path
    from boltsight.inspection import load_reference, make_reference
    from boltsight.reference import save_reference
    from boltsight.report.part_picture import reference_picture
    from boltsight.report.picture import check_picture_path, save_picture
    from boltsight.report.words import position
    from boltsight.threads import begun

    options, out = config.read_options(), _target(out, name, not_ours, config)
    scans, frames = _chosen(paths or (), vehicle, config) if vehicle else _whole(paths or (), config)
    picture = picture or out.with_name(f"{out.name}.png")
    check_picture_path(picture)
    check_targets([out, picture], scans)
    if out.exists() and not force and not (keep and real_path(keep) == real_path(out)):
        raise InputError(f"{out}: already exists; pass --keep {out} to renew it with its ids and edits, or --force")
    if (accept or accept_all) and not keep:
        raise InputError("--accept and --accept-all go with --keep")
    with showing_compiles(inspecting=True):
        # Choosing a recorded vehicle is most of the work, and needs all threads.
        frames = frames if vehicle else begun(frames)
        pipeline = config.for_bolts.pipeline()
        earlier = load_reference(keep, pipeline, options, config.poses) if keep else None
        made = make_reference(
            pipeline,
            frames,
            out.name,
            earlier,
            earlier.by_id if earlier and accept_all else accept or (),
            poses=config.poses,
        )
        save_picture(reference_picture(made), picture)
    found = [bolt for bolt in made.bolts if bolt.measured]
    if not as_json:
        _show(made, picture)
    for bolt in (bolt for bolt in made.bolts if bolt.retained):
        complain(f"{bolt.id} {bolt.note}. If it is as it should be, pass --accept {shlex.quote(bolt.id)}")
    for change in made.taken_over:
        complain(f"something {change.change} at {position(change.center, made.units)} counts as normal from now on")
    if expect is not None and len(found) != expect:
        raise InputError(f"{out}: not written, as {len(found)} bolts were found and {expect} expected; see {picture}")
    save_reference(made, out)
    summary = {"reference": str(out), "picture": str(picture), **_describe(made)}
    print(json.dumps(summary) if as_json else printable(f"Wrote {out}. Its first lines say how to edit it."))
    if name and not as_json:
        print("Reload the daemon, and it knows this type.")


def _target(out: Path | None, name: str | None, not_ours: bool, config: "Config") -> Path:
    if out and name is None and not not_ours:
        return out
    if name is not None and not out:
        return config.inspection.path_of_type(name, is_ours=not not_ours)
    raise InputError("pass either --out FILE, or --type NAME with or without --not-ours")


def _whole(paths: Sequence[Path], config: "Config") -> tuple[list[Path], Iterator["Frame"]]:
    """The files, and their frames."""
    from boltsight.formats import find_scans, read_frames

    if not paths:
        raise InputError("name the scans, or choose a recorded --vehicle")
    options = config.read_options()
    scans = find_scans(paths, options)
    return scans, (frame for scan in scans for frame in read_frames(scan, options))


def _chosen(paths: Sequence[Path], vehicles: Sequence[str], config: "Config") -> tuple[list[Path], Iterator["Frame"]]:
    from boltsight.commissioning.choices import Choice, frames_of
    from boltsight.commissioning.passes import recordings_in

    files = recordings_in(paths, config)
    return files, frames_of(list(map(Choice.parse, vehicles)), files, config)


def _show(made: "Reference", picture: Path) -> None:
    import rich

    from boltsight.report.tables import reference_view

    rich.print(reference_view(made))
    print(f"{math.floor(100 * _watched_share(made))}% of the surface is watched for changes.")
    print("A locking wire or split pin is checked only on a bolt that is listed as locked.")
    print(printable(f"Look at {picture}: a bolt that is not marked there is not inspected."))


def _describe(made: "Reference") -> dict[str, Any]:
    bolts = [
        {"id": b.id, "center": made.to_input(b.head.center), "kind": b.head.kind, "size": b.head.size}
        | {"note": b.note, "retained": bool(b.retained), "locked": b.lock == "checked"}
        for b in made.bolts
    ]
    vacancies = [{"kind": s.kind, "center": made.to_input(s.center)} for s in made.vacancies]
    zones = [{"name": z.name, "center": made.to_input(z.center), "extent": made.extent_of(z)} for z in made.zones]
    watched = round(_watched_share(made), 5)
    return {"units": made.units, "bolts": bolts, "vacancies": vacancies, "unwatched": zones, "watched": watched}


def _watched_share(made: "Reference") -> float:
    from boltsight.inspection.registration.coverage import grid_of

    return grid_of(made).share(None, made.zones)
