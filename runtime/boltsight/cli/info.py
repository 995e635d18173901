"""`boltsight info`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from boltsight.cli.options import AsJson, Scans, settings
from boltsight.cli.terminal import complain
from boltsight.errors import NO_MEMORY, InputError, printable

if TYPE_CHECKING:
    from boltsight.config import Config
    from boltsight.formats import ReadOptions


@settings("read")
def info(paths: Scans, config: "Config", as_json: AsJson = False) -> None:
    """Show the points and bounds that files hold, in their units."""
    from boltsight.formats import find_scans
    from boltsight.result import SCHEMA

    options, failed = replace(config.read_options(), as_stored=True), False
    for path in find_scans(paths, options):
        try:
            found = _survey(path, options)
        except (InputError, MemoryError) as error:
            complain(cause := str(error) if isinstance(error, InputError) else f"{path}: {NO_MEMORY}")
            found, failed = {"status": "error", "error": cause}, True
        if as_json:
            print(json.dumps({"schema": SCHEMA, "source": str(path), **found}))
        elif found["status"] == "ok":
            print(_in_words(path, found))
    raise typer.Exit(2 if failed else 0)


def _survey(path: Path, options: "ReadOptions") -> dict[str, Any]:
    import numpy as np

    from boltsight.formats import read_frames
    from boltsight.formats.reader import format_of

    frames, rows, points, units, corners = 0, 0, 0, None, []
    for frame in read_frames(path, options):
        finite = frame.points[np.isfinite(frame.points).all(axis=1)]
        frames, rows, points = frames + 1, rows + len(frame.points), points + len(finite)
        units = frame.header.get("units") or frame.units
        if len(finite):
            corners += [finite.min(axis=0).astype(float), finite.max(axis=0).astype(float)]
    low, high = (np.min(corners, axis=0).tolist(), np.max(corners, axis=0).tolist()) if corners else (None, None)
    counts = {"frames": frames, "rows": rows, "points": points}
    return {"status": "ok", "format": format_of(path, options), **counts, "units": units, "min": low, "max": high}


def _in_words(path: Path, found: dict[str, Any]) -> str:
    frames = "" if found["frames"] == 1 else f" in {found['frames']:,} frames"
    holes = f" and {found['rows'] - found['points']:,} empty rows" if found["rows"] > found["points"] else ""
    units = f"in {found['units']}" if found["units"] else "units not stated"
    lines = [f"{printable(str(path))}: {found['format']}, {found['points']:,} points{holes}{frames}, {units}"]
    for axis, low, high in zip("xyz", found["min"] or (), found["max"] or (), strict=False):
        lines.append(f"  {axis}  {round(low, 6):.12g} to {round(high, 6):.12g}")
    return "\n".join(lines)
