"""A recording's messages, decoded as the run that made it decoded them, and what the recording lacks."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival, Cut, Stop, in_file
from boltsight.formats.options import PlacedError, ReadOptions
from boltsight.formats.recording import (
    SEQUENCE_WRAP,
    Ending,
    Message,
    describe,
    next_file,
    read_messages,
    read_records,
    recording_settings,
)
from boltsight.formats.wire.decoder import Decoder, recorded_decoder
from boltsight.formats.wire.profiles import Stacker, fault_of, is_profile
from boltsight.frame import Frame

_SAMPLED_MESSAGES = 3


class Playback:
    """Reads the files of any number of runs, one after another."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        #: The file that is being read.
        self.file = Path()
        self._sequence: int | None = None
        #: The last file, where its run went on: its path, and the run and part that have to come next.
        self._open_end: tuple[Path, tuple[str, int]] | None = None

    def read(self, path: Path) -> Iterator[Arrival | Cut | Stop]:
        """Raises InputError at damage."""
        self.file = path
        decoder, topic = _decoder(path, self._options), (self._options.topic or "").encode()
        for file in (path, *continuations(path, self._options)):
            self.file = file
            for entry in self._records(file):
                if not isinstance(entry, Message):
                    yield entry
                elif not topic or (entry.parts and entry.parts[0].startswith(topic)):
                    yield from filter(None, [decoder.arrival(entry.parts, entry.received_ns)])

    def finish(self) -> Iterator[Cut]:
        if self._open_end:
            yield Cut(f"{self._open_end[0]}: its run goes on in a file that was not given")
        self._open_end = None

    def _records(self, file: Path) -> Iterator[Message | Cut | Stop]:
        this, goes_on = describe(file), None
        if not self._open_end or self._open_end[1] != (this.run, this.part):
            yield from self.finish()
            self._sequence = None if this.part else 0
            if this.part:
                yield Cut(f"{file}: its run began in a file that was not given")
        self._open_end = None
        for record in read_records(file):
            if record == "unclosed":
                yield Cut(f"{file}: it is cut off")
                continue
            yield from self._unwritten(file, record)
            if isinstance(record, Message):
                yield record
            elif not (goes_on := record.stopped_ns is None):
                yield Stop(record.stopped_ns or 0)
        if goes_on or (goes_on is None and next_file(file)):
            self._open_end = file, (this.run, this.part + 1)

    def _unwritten(self, file: Path, record: Message | Ending) -> Iterator[Cut]:
        if record.sequence and self._sequence not in (None, record.sequence):
            missing = (record.sequence - (self._sequence or 0)) % SEQUENCE_WRAP
            yield Cut(f"{file}: it lacks {missing:,} of its run's messages, which the disk did not take")
        self._sequence = record.sequence + isinstance(record, Message)


def read_recording(path: Path, options: ReadOptions) -> Iterator[Frame | InputError]:
    """Its frames alone, with profiles stacked. A message that cannot be decoded gives an error in its place."""
    stacker, file = Stacker(options.max_points), str(path)
    playback = Playback(options)

    def placed(error: InputError) -> InputError:
        return error if playback.file == path else PlacedError(f"{playback.file}: {error}")

    try:
        for arrival in playback.read(path):
            if isinstance(arrival, Arrival):
                yield from (
                    in_file(each.with_points, file) if isinstance(each, Frame) else placed(each)
                    for each in stacked(arrival, stacker)
                )
    except InputError as damage:
        yield placed(damage)
    yield from (in_file(frame.with_points, file) for frame in stacker.flush())


def continuations(path: Path, options: ReadOptions) -> list[Path]:
    """The later files that are read as part of this one: those of a run of profiles, whose frames span its files."""
    later = []
    if (following := next_file(path)) and _holds_profiles(path, options):
        while following:
            later.append(following)
            following = next_file(following)
    return later


def stacked(arrival: Arrival, stacker: Stacker) -> Iterator[Frame | InputError]:
    """The frames that are finished once a message has arrived, or why it is refused."""
    message = arrival.message
    yield from stacker.flush(arrival.received_ns)
    if cause := arrival.refusal or (is_profile(message) and fault_of(message, arrival.stacking)):
        yield InputError(cause)
        return
    yield from stacker.add(message, arrival.received_ns, arrival.stacking) if is_profile(message) else [message]
    yield from stacker.end(message) if message.tags.ends_pass else ()


def _holds_profiles(path: Path, options: ReadOptions) -> bool:
    decoder = _decoder(path, options)
    for message in islice(read_messages(path), _SAMPLED_MESSAGES):
        with suppress(InputError):
            if (frame := decoder.read(message.parts)) and is_profile(frame):
                return True
    return False


def _decoder(path: Path, options: ReadOptions) -> Decoder:
    settings = recording_settings(path)
    return recorded_decoder(settings, options.wire, options.units, options.viewpoint, options.max_points)
