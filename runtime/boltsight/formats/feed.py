"""Scans and recordings as what a station is fed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boltsight.errors import NO_MEMORY, InputError
from boltsight.formats.arrivals import Arrival, Cut, Stop
from boltsight.formats.options import ReadOptions
from boltsight.formats.reader import as_told, format_of, read_entries
from boltsight.frame import Frame

if TYPE_CHECKING:
    from boltsight.formats.playback import Playback


def read_arrivals(
    paths: Iterable[Path], options: ReadOptions, one_pass: str | None = None
) -> Iterator[Arrival | Cut | Stop]:
    """Nothing is raised, and every file gives at least one arrival. A plain scan arrives when it was last written.

    `one_pass` is as for a `Playback`.
    """
    playback = None
    for path in paths:
        if _is_recording(path, options):
            from boltsight.formats.playback import Playback  # which spares other files a tenth of a second

            playback = playback or Playback(options, one_pass)
            entries: Iterable[Arrival | Cut | Stop] = _recorded(path, options, playback)
        else:
            entries = (_saved(path, entry) for entry in read_entries(path, options))
        empty = True
        for entry in entries:
            empty &= not isinstance(entry, Arrival)
            yield entry
        if empty:
            yield _saved(path, InputError("it holds no frame"))
    yield from playback.finish() if playback else ()


def _is_recording(path: Path, options: ReadOptions) -> bool:
    with suppress(InputError, OSError):  # reading it will report that
        return format_of(path, options) == "recording"
    return False


def _recorded(path: Path, options: ReadOptions, playback: "Playback") -> Iterator[Arrival | Cut | Stop]:
    time_ns = None
    try:
        for entry in playback.read(path):
            if isinstance(entry, Arrival):
                entry, time_ns = (
                    replace(entry, message=as_told(entry.message, options), file=str(playback.file)),
                    entry.received_ns,
                )
            yield entry
    except (InputError, OSError, MemoryError) as damage:
        cause = NO_MEMORY if isinstance(damage, MemoryError) else getattr(damage, "strerror", None) or damage
        refused = _saved(playback.file, InputError(cause))
        yield replace(refused, received_ns=time_ns or refused.received_ns)


def _saved(path: Path, entry: Frame | InputError) -> Arrival:
    time_ns = 0
    with suppress(OSError):
        time_ns = path.stat().st_mtime_ns
    if isinstance(entry, Frame):
        return Arrival(entry, time_ns, file=str(path))
    return Arrival(Frame(np.empty((0, 3))), time_ns, str(entry).removeprefix(f"{path}: "), file=str(path))
