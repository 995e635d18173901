"""Recordings, pass by pass."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from pathlib import Path

from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival, Cut, Stop
from boltsight.formats.feed import read_arrivals
from boltsight.formats.folders import list_scans, without_continuations
from boltsight.formats.recording import is_recording, with_their_runs
from boltsight.history.evidence import PassFiles, PassIndex, RecordedFile, Recordings
from boltsight.station.lookout import Lookout
from boltsight.station.state import SenderKey


@dataclass(frozen=True, eq=False)
class StoredPass:
    """Its `arrivals` can be read once, and only until the next pass is asked for."""

    id: str
    start_ns: int
    arrivals: Iterator[Arrival]
    #: What its files lack, as far as they have been read.
    cuts: list[str] = field(default_factory=list)


def recordings_in(paths: Sequence[Path], config: Config) -> list[Path]:
    """Without paths, they are the daemon's."""
    if not paths:
        if config.record.path is None:
            raise InputError("name the recordings, or pass a --config that has a record.path")
        return [file.path for file in Recordings(config.record.path).files()]
    files = list(list_scans(paths, config.read_options()).scans)
    for file in files:
        file.stat()
        if not is_recording(file):
            raise InputError(f"{file}: it is no recording of boltsight's")
    return with_their_runs(files)


def passes_in(files: Sequence[Path], config: Config) -> Iterator[StoredPass]:
    """Where a run was cut by pass, a pass whose arrivals are not asked for is not read."""
    described = [_described(file) for file in files]
    cut_runs = {file.description.run for file in described if file.passes}
    uncut = [file.path for file in described if file.description.run not in cut_runs]
    options = config.read_options()
    yield from _split(read_arrivals(without_continuations(uncut, options), options), config)
    for own in PassIndex(described).by_key.values():
        cuts = list[str]()
        yield StoredPass(own.recorded.id, own.recorded.start_ns, _arrivals_of(own, config, cuts), cuts)


def _described(path: Path) -> RecordedFile:
    try:
        return RecordedFile.of(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _arrivals_of(own: PassFiles, config: Config, cuts: list[str]) -> Iterator[Arrival]:
    feed = read_arrivals([file.path for file in own.files], config.read_options(), one_pass=own.recorded.key)
    return (each for each in _noting(feed, cuts) if each.message.tags.pass_id in (None, own.recorded.id))


def _noting(feed: Iterable[Arrival | Cut | Stop], cuts: list[str]) -> Iterator[Arrival]:
    for entry in feed:
        if isinstance(entry, Cut):
            cuts.append(entry.reason)
        elif isinstance(entry, Arrival):
            cuts += [f"{entry.file}: {entry.refusal}"] if entry.refusal else []
            yield entry


def _split(feed: Iterable[Arrival | Cut | Stop], config: Config) -> Iterator[StoredPass]:
    """By the passes that the messages name, or else by what is in view."""
    lookout, backgrounds, cuts = Lookout(config.inspection.pass_timeout_s), dict[SenderKey, Arrival](), list[str]()

    def with_ids() -> Iterator[tuple[str | None, Arrival]]:
        pass_id = None
        for arrival in _noting(feed, cuts):
            message, is_idle = arrival.message, lookout.is_idle(arrival)
            if is_idle and not lookout.current:
                backgrounds[message.source, message.tags.sensor] = replace(arrival, was_idle=True)
            if message.count:  # a tag, an end mark or a refusal stays with the messages before it
                pass_id = message.tags.pass_id or (lookout.current.id if lookout.current else None)
            yield pass_id, arrival

    for pass_id, own in groupby(with_ids(), lambda pair: pair[0]):
        if pass_id is not None:
            first, lead_in = next(own)[1], list(backgrounds.values())
            yield StoredPass(pass_id, first.received_ns, chain(lead_in, [first], (each for _, each in own)), cuts)
            backgrounds.clear()
            cuts.clear()
