"""Recordings: the parts of each received message, compressed without loss, in MCAP.

Every message is a chunk of its own, with a checksum, and reaches the operating system before `write` returns. So a
file that is cut off anywhere reads back up to its last whole message. Messages are numbered, and a closed file says
how it ended, so that a reader knows what it lacks.
"""

import json
import logging
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, TypeVar

from mcap import records
from mcap.exceptions import EndOfFile
from mcap.stream_reader import StreamReader
from mcap.writer import MCAP0_MAGIC, CompressionType, IndexType, Writer
from pydantic import TypeAdapter

from boltsight.errors import InputError
from boltsight.formats.compression import Packer, unpack
from boltsight.formats.mcap_records import mcap_records
from boltsight.formats.options import library

VERSION = 2
SEQUENCE_WRAP = 1 << 32

_NAME, _ENDING = "boltsight.recording", "boltsight.ending"
_CHANNEL, _IDLE_CHANNEL = "parts", "idle"
# The index of a file's chunks waits in memory until the file is closed.
_MOST_MESSAGES = 200_000
# What each message adds to that index.
_INDEX_BYTES = 83
# No more passes than this wait to be carried on in a later file.
_MOST_PASSES = 10_000
_log = logging.getLogger(__name__)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Message:
    parts: list[bytes]
    received_ns: int
    #: How many messages the run had received before it, modulo SEQUENCE_WRAP; or 0 in all of an unnumbered file.
    sequence: int
    #: As an `Arrival`'s.
    was_idle: bool = False


@dataclass(frozen=True)
class RecordedPass:
    """`key` is its name in the history, and `id` the `pass` of its summaries."""

    key: str
    id: str
    start_ns: int


@dataclass(frozen=True)
class Section:
    """The messages from one cut to the next, with the passes that are open. A run is cut where one begins or ends."""

    passes: Sequence[RecordedPass] = ()
    #: What the last of them is inspected with.
    basis: Mapping[str, Any] = field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        return [each.key for each in self.passes]


@dataclass(frozen=True)
class Ending:
    """How a file was closed. `stopped_ns` is None where its run went on in another file."""

    sequence: int
    stopped_ns: int | None
    #: The keys of the passes that go on in the next file. None where no passes were told apart.
    carried_on: Sequence[str] | None = None


@dataclass(frozen=True)
class Description:
    """The files of one run share `run`, and `part` counts them from 0. `settings` says how the run decoded."""

    run: str
    part: int
    settings: Mapping[str, Any]
    #: The number that its first message has, unless the disk did not take some. Version 1 does not tell it.
    sequence: int | None = None
    #: None where no passes were told apart.
    section: Section | None = None
    #: For each of its passes that began in an earlier file of the run, by key: the last `part` that has some of it.
    carried_in: Mapping[str, int] = field(default_factory=dict)
    #: Whether a daemon wrote it, and may delete it to make room.
    expires: bool = False


class Recorder:
    """Writes NAME.mcap, NAME.0001.mcap and so on, after the last of them that exists. For one thread."""

    def __init__(
        self, path: Path, *, max_bytes: int = 1 << 30, settings: Mapping[str, Any] | None = None, expires: bool = False
    ) -> None:
        #: The files written so far.
        self.paths: list[Path] = []
        #: How many messages they hold.
        self.stored = 0
        self._path, self._max_bytes = path, max_bytes
        self._run, self._packer = uuid.uuid4().hex, Packer()
        self._of_the_run = {"version": VERSION, "settings": dict(settings or {}), "expires": expires}
        self._messages = self._sequence = 0
        # The number up to which earlier files tell what is missing.
        self._told = 0
        self._section: Section | None = None
        self._last_parts: dict[str, int] = {}
        self._file: BinaryIO | None = None
        path.parent.mkdir(parents=True, exist_ok=True)
        self._number = max(numbered_files(path), default=0)
        self._open()

    def write(
        self, parts: Sequence[bytes | memoryview], received_ns: int, section: Section | None = None, idle: bool = False
    ) -> None:
        """An OSError, as from a full disk, costs this message alone: the next call tries a new file."""
        if section:
            self.cut(section)
        data = self._packer.pack(parts)
        size = (self._file.tell() if self._file else 0) + len(data) + _INDEX_BYTES * self._messages
        if self._messages and (size > self._max_bytes or self._messages >= _MOST_MESSAGES):
            self._end(None, self._section.keys if self._section else None)
        file = self._file or self._open()
        try:
            if (topic := _IDLE_CHANNEL if idle else _CHANNEL) not in self._channels:
                self._channels[topic] = self._writer.register_channel(topic, "msgpack", schema_id=0)
            channel = self._channels[topic]
            self._writer.add_message(channel, received_ns, data, received_ns, self._sequence % SEQUENCE_WRAP)
            file.flush()
        except OSError:
            self._abandon()
            raise
        if not self._messages:
            self._note_passes()
        self._messages, self.stored = self._messages + 1, self.stored + 1
        self._told = self._sequence = self._sequence + 1

    def cut(self, section: Section) -> None:
        """Close the file, unless it is of this section. The next message begins a new one."""
        if section is self._section:
            return
        earlier, self._section = self._section or Section(), section
        if self._file and not self._messages:
            self._abandon()
        self._end(None, [key for key in earlier.keys if key in section.keys])

    def skip(self, messages: int) -> None:
        """So many were received, and could not be written."""
        self._sequence += messages

    def flush(self) -> None:
        """Force what was written onto the disk, against a loss of power."""
        try:
            if self._file:
                os.fsync(self._file.fileno())
        except OSError:
            self._abandon()
            raise

    def close(self, stopped_ns: int | None = None) -> None:
        """`stopped_ns` is when the run took its last look for messages: by default, now."""
        self._end(stopped_ns or time.time_ns(), None)

    def _end(self, stopped_ns: int | None, carried_on: Sequence[str] | None) -> None:
        """Add the ending, and the index that viewers seek by."""
        if self._file:
            try:
                self._add_metadata(_ENDING, vars(Ending(self._sequence % SEQUENCE_WRAP, stopped_ns, carried_on)))
                self._writer.finish()
                self._file.flush()
                os.fsync(self._file.fileno())
                self._file.close()
            except OSError:
                self._abandon()
                raise
            self._file, self._told = None, self._sequence

    def _note_passes(self) -> None:
        for key in self._section.keys if self._section else ():
            self._last_parts.pop(key, None)
            self._last_parts[key] = len(self.paths) - 1
        while len(self._last_parts) > _MOST_PASSES:
            del self._last_parts[next(iter(self._last_parts))]

    def _add_metadata(self, name: str, values: Mapping[str, Any], **texts: str) -> None:
        self._writer.add_metadata(name, {key: json.dumps(value) for key, value in values.items()} | texts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> BinaryIO:
        for self._number in count(self._number):  # noqa: B020
            path = _numbered(self._path, self._number)
            with suppress(FileExistsError):
                file = self._file = path.open("xb")
                break
        keys = self._section.keys if self._section else []
        description = self._of_the_run | {
            "part": len(self.paths),
            "sequence": self._told % SEQUENCE_WRAP,
            "section": self._section and asdict(self._section),
            "carried_in": {key: self._last_parts[key] for key in keys if key in self._last_parts},
        }
        self.paths.append(path)
        self._channels: dict[str, int] = {}
        self._messages = 0
        try:
            self._writer = Writer(file, chunk_size=0, compression=CompressionType.NONE, index_types=IndexType.ALL)
            self._writer.start(library=_NAME)
            self._add_metadata(_NAME, description, run=self._run)
            file.flush()
        except OSError:
            self._abandon()
            raise
        return file

    def _abandon(self) -> None:
        """Leave the file as a crash would. One without a message goes, so that a full disk does not fill with them."""
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = None
        if not self._messages:
            self.paths.pop().unlink(missing_ok=True)


def is_recording(path: Path) -> bool:
    """Whether a Recorder wrote this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    return start.startswith(MCAP0_MAGIC) and _NAME.encode() in start


def describe(path: Path) -> Description:
    with path.open("rb") as file, library("a boltsight recording"):
        return _description(StreamReader(file, emit_chunks=True, record_size_limit=1 << 24).records)


def recording_settings(path: Path) -> Mapping[str, Any]:
    """The `settings` that its Recorder was given."""
    return describe(path).settings


def numbered_files(path: Path) -> dict[int, Path]:
    """The files that runs under this name have written, by their numbers, the oldest first."""
    form = re.compile(rf"{re.escape(path.name.removesuffix('.mcap'))}(?:\.(0\d{{3}}|[1-9]\d{{3,}}))?\.mcap")
    beside = path.parent.iterdir() if path.parent.is_dir() else ()
    return dict(sorted((int(match[1] or 0), file) for file in beside if (match := form.fullmatch(file.name))))


def rest_of_run(path: Path) -> list[Path]:
    """The first file of a run that is cut by pass stands for all of it. These are its others, if they are kept."""
    this, rest = describe(path), dict[Path, Description]()
    if this.part or this.sequence is None:
        return []
    for base, first in _names_of(path):
        for file in (file for number, file in numbered_files(base).items() if number >= first):
            with suppress(InputError, OSError):
                if (other := describe(file)).run != this.run:
                    break
                rest[file] = other
    return list(rest) if any(each.section for each in rest.values()) else []


def with_their_runs(paths: Sequence[Path]) -> list[Path]:
    """The first file of a run that is cut by pass brings its others, unless some are listed themselves."""
    listed, all_paths = set(paths), []
    for path in paths:
        all_paths.append(path)
        with suppress(InputError, OSError):  # reading it will report that
            rest = rest_of_run(path) if is_recording(path) else []
            all_paths += rest if listed.isdisjoint(rest) else []
    return all_paths


def _names_of(path: Path) -> list[tuple[Path, int]]:
    """The names that its run may have been given, each with the next file's number.

    In run.2026.mcap the digits may be its number, or the end of the name.
    """
    name, _, digits = path.stem.rpartition(".")
    return [(path, 1), *([(path.with_stem(name), int(digits) + 1)] if name and digits.isdecimal() else [])]


def next_file(path: Path) -> Path | None:
    """The file into which the run that wrote this one went on, if it lies beside it."""
    this = describe(path)
    for base, first in _names_of(path):
        for sibling in takewhile(Path.is_file, (_numbered(base, number) for number in count(first))):
            with suppress(InputError):
                other = describe(sibling)
                if (other.run, other.part) == (this.run, this.part + 1):
                    return sibling
    return None


def read_messages(path: Path) -> Iterator[Message]:
    """Each whole message. That the file was never closed is logged; damage before its end is an error."""
    return (entry for entry in read_records(path) if isinstance(entry, Message))


def read_records(path: Path) -> Iterator[Message | Ending | Literal["unclosed"]]:
    """As `read_messages`, and then what is known of the file's end."""
    with path.open("rb") as file, library("a boltsight recording"):
        found = mcap_records(_Whole(file))
        _description(found)
        idle_channel = None
        try:
            for record in found:
                if isinstance(record, records.Message):
                    was_idle = record.channel_id == idle_channel
                    yield Message(unpack(record.data), record.log_time, record.sequence, was_idle)
                elif isinstance(record, records.Channel) and record.topic == _IDLE_CHANNEL:
                    idle_channel = record.id
                elif isinstance(record, records.Metadata) and record.name == _ENDING:
                    yield _parsed(Ending, record.metadata)
        except EndOfFile:
            file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
            if file.read() == MCAP0_MAGIC:
                raise InputError("it is damaged: a record runs past its end") from None
            _log.warning("%s: the recording was not closed; it is read up to its last whole message", path)
            yield "unclosed"


class _Whole:
    """A file that refuses a read past its end. The MCAP library would take a short one for a whole one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._left = file, os.fstat(file.fileno()).st_size

    def read(self, size: int) -> bytes:
        self._left -= size
        if self._left < 0:
            raise EndOfFile
        return self._file.read(size)


def _description(found: Iterator[records.McapRecord]) -> Description:
    next(found)
    record = next(found)
    if not isinstance(record, records.Metadata) or record.name != _NAME:
        raise InputError("it is an MCAP file, but not a boltsight recording")
    stored = record.metadata
    if int(stored["version"]) > VERSION:
        raise InputError(f"its version is {stored['version']}, and this release reads {VERSION}: upgrade boltsight")
    return _parsed(Description, stored | {"run": json.dumps(stored["run"])})


def _parsed(kind: type[_Record], metadata: Mapping[str, str]) -> _Record:
    return _adapter(kind).validate_python({key: json.loads(value) for key, value in metadata.items()})


def _numbered(path: Path, number: int) -> Path:
    name = path.name.removesuffix(".mcap")
    return path.with_name(f"{name}.{number:04}.mcap" if number else f"{name}.mcap")
