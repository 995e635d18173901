"""The command line's reading and inspecting, for Python programs. docs/reference/python.md describes them.

`config` is a YAML file. Each further keyword is one of its keys or one of its `files` keys, and wins over the file.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from boltsight.cloud import as_table
from boltsight.config import Config, Files, load_config
from boltsight.errors import InputError
from boltsight.formats import ReadOptions, find_scans, read_frames
from boltsight.formats.arrivals import Arrival, Cut, Stop
from boltsight.formats.declared import declared_frame
from boltsight.formats.feed import read_arrivals
from boltsight.formats.options import check_count
from boltsight.formats.reader import as_told
from boltsight.frame import Frame, GridPoints
from boltsight.result import Result

if TYPE_CHECKING:
    from boltsight.station import PassSummary

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Inspected:
    """What `boltsight inspect` prints."""

    #: Whether every pass is sound, and every frame was inspected. The command then exits with 0.
    sound: bool
    summaries: Sequence["PassSummary"]
    #: One for each frame. That of a frame which could not be read or aligned has an `error`.
    results: Sequence[Result]
    #: What the recordings lack.
    cuts: Sequence[str]


def read(path: AnyPath, *, config: AnyPath | None = None, **settings: Any) -> Iterator[Frame]:
    """The frames of a file, a recording or a folder, one at a time. The first that cannot be read raises InputError."""
    options = _config(config, settings).read_options()
    return (frame for scan in find_scans([Path(path)], options) for frame in read_frames(scan, options))


def from_grid(values: np.ndarray, *, config: AnyPath | None = None, **settings: Any) -> Frame:
    """A (rows, columns) depth image with its `intrinsics`, or a height map with its `scale`, as a frame."""
    options = _config(config, settings).read_options()
    grid = np.array(values)  # a copy, as the frame reads it only later
    if grid.ndim != 2:
        raise InputError(f"a depth image or a height map has the shape (rows, columns), not {grid.shape}")
    if not options.expects_grids:
        raise InputError("a depth image needs intrinsics=(FX, FY, CX, CY, STEP), and a height map scale=(X, Y, Z)")
    check_count(grid.size, options.max_points)
    frame = as_told(declared_frame(grid, options), options)
    return frame.but(viewpoint=options.viewpoint or frame.viewpoint)


def inspect(
    scans: AnyPath | Frame | Iterable[AnyPath | Frame],
    reference: AnyPath | None = None,
    *,
    vehicle: str | None = None,
    history: bool = False,
    config: AnyPath | None = None,
    **settings: Any,
) -> Inspected:
    """Hold scans against a stored reference, or an earlier scan. Frames that name no pass make up one together."""
    # Imported here, so that a program that only reads does not wait for the inspection's modules.
    from boltsight.archive.inspecting import InspectionRun, history_use
    from boltsight.station import Engine

    given = None if reference is None else Path(reference)
    loaded = _config(config, settings).for_inspection(given)
    use = history_use(given, vehicle, stores=history)
    run = InspectionRun(Engine.load(loaded), loaded, history=use, vehicle=vehicle)
    listed = [scans] if isinstance(scans, str | os.PathLike | Frame | np.ndarray) else scans
    results = [result.without_rows for result in run.results_of(_feed(listed, loaded.read_options()))]
    return Inspected(run.is_sound, run.summaries, results, run.cuts)


def _config(path: AnyPath | None, settings: Mapping[str, Any]) -> Config:
    flags = dict(settings)
    of_files = {key: flags.pop(key) for key in Files.model_fields if key in flags}
    flags["files"] = {**flags.get("files", {}), **of_files}
    return load_config(None if path is None else Path(path), flags)


def _feed(scans: Iterable[Any], options: ReadOptions) -> Iterator[Arrival | Cut | Stop]:
    """Paths that follow each other are read together, as a recording may go on into its next file."""
    for are_paths, group in groupby(scans, lambda scan: isinstance(scan, str | os.PathLike)):
        if are_paths:
            yield from read_arrivals(find_scans(map(Path, group), options), options)
        else:
            yield from (_arrival(frame, options) for frame in group)


def _arrival(frame: object, options: ReadOptions) -> Arrival:
    if not isinstance(frame, Frame):
        raise InputError(f"a scan is a path or a boltsight.Frame(points, units), not {type(frame).__name__}")
    if not isinstance(frame.table, GridPoints):
        frame = replace(frame, points=as_table(frame.points))
    return Arrival(as_told(frame, options), time.time_ns())
