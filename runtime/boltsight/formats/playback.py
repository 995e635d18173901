"""A recording's messages, decoded as the run that made it decoded them, and what the recording lacks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival, Cut, Stop, in_file, is_tag
from boltsight.formats.options import PlacedError, ReadOptions
from boltsight.formats.recording import (
    SEQUENCE_WRAP,
    Description,
    Ending,
    Message,
    describe,
    next_file,
    read_messages,
    read_records,
    recording_settings,
    rest_of_run,
)
from boltsight.formats.wire.decoder import Decoder, recorded_decoder
from boltsight.formats.wire.header import is_from_a_tag_reader
from boltsight.formats.wire.profiles import Stacker, fault_of, is_profile
from boltsight.frame import Frame

_SAMPLED_MESSAGES = 3


class Playback:
    """Reads the files of any number of runs, one after another.

    With the key of `one_pass`, it reads only the files that it is given, and misses only those of that pass.
    """

    def __init__(self, options: ReadOptions, one_pass: str | None = None) -> None:
        self._options, self._one_pass = options, one_pass
        #: The file that is being read.
        self.file = Path()
        self._sequence: int | None = None
        # The run and the part that follow the last file.
        self._next: tuple[str, int] | None = None
        # The last file, where it lacks something without that one.
        self._open_end: Path | None = None
        # The runs and parts that have been read.
        self._read: set[tuple[str, int]] = set()
        self._follows_skip = False

    def read(self, path: Path) -> Iterator[Arrival | Cut | Stop]:
        """Raises InputError at damage."""
        self.file = path
        decoder, topic = _decoder(path, self._options), (self._options.topic or "").encode()
        for file in [path] if self._one_pass else [path, *continuations(path, self._options)]:
            self.file = file
            for entry in self._records(file):
                if not isinstance(entry, Message):
                    yield entry
                    continue
                is_wanted = not topic or (entry.parts and entry.parts[0].startswith(topic))
                is_wanted = is_wanted or is_from_a_tag_reader(entry.parts)
                if is_wanted and (arrival := decoder.arrival(entry.parts, entry.received_ns)):
                    yield replace(arrival, was_idle=arrival.was_idle or entry.was_idle, follows_skip=self._follows_skip)
                    self._follows_skip = False

    def finish(self) -> Iterator[Cut]:
        if self._open_end:
            yield Cut(f"{self._open_end}: its run goes on in a file that was not given")
        self._open_end = None

    def _records(self, file: Path) -> Iterator[Message | Cut | Stop]:
        this, ending = describe(file), None
        if self._next != (this.run, this.part):
            self._sequence = this.sequence if this.part else 0
            cuts = list(self.finish())
            if self._lacks_its_start(this):
                cuts.append(Cut(f"{file}: its run began in a file that was not given"))
            self._follows_skip = bool(this.part and not cuts)
            yield from cuts
        self._next, self._open_end = (this.run, this.part + 1), None
        self._read.add((this.run, this.part))
        for record in read_records(file):
            if record == "unclosed":
                yield Cut(f"{file}: it is cut off")
                continue
            yield from self._unwritten(file, record)
            if isinstance(record, Message):
                yield record
            elif (ending := record).stopped_ns is not None:
                yield Stop(record.stopped_ns or 0)
        if self._goes_on(ending) if ending else next_file(file):
            self._open_end = file

    def _lacks_its_start(self, this: Description) -> bool:
        if this.section is None:
            return bool(this.part)
        return self._is_wanted([key for key, part in this.carried_in.items() if (this.run, part) not in self._read])

    def _goes_on(self, ending: Ending) -> bool:
        return ending.stopped_ns is None and (ending.carried_on is None or self._is_wanted(ending.carried_on))

    def _is_wanted(self, keys: Sequence[str]) -> bool:
        """Whether any of these passes is."""
        return self._one_pass in keys if self._one_pass else bool(keys)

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
    """The later files that are read as part of this one.

    Where a run is cut by pass, they are those that its passes go on in; and for the run's first file, all. Otherwise
    they are those of a run of profiles, whose frames span its files.
    """
    if later := rest_of_run(path):
        return later
    following = next_file(path)
    is_cut_by_pass = following and describe(following).section
    if following and not (is_cut_by_pass or _holds_profiles(path, options)):
        return []
    while following and (not is_cut_by_pass or describe(following).carried_in):
        later.append(following)
        following = next_file(following)
    return later


def stacked(arrival: Arrival, stacker: Stacker) -> Iterator[Frame | InputError]:
    """The frames that are finished once a message has arrived, or why it is refused."""
    message = arrival.message
    yield from stacker.flush(arrival.received_ns)
    if is_tag(message):
        return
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
