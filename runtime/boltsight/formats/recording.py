"""Recordings: the parts of each received message, unchanged, in MCAP.

Every message is a chunk of its own, with a checksum, and reaches the operating system before `write` returns. So a
file that is cut off anywhere reads back up to its last whole message. Messages are numbered, and a closed file says
how it ended, so that a reader knows what it lacks.
"""

import json
import logging
import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import msgpack
from mcap import records
from mcap.exceptions import EndOfFile
from mcap.stream_reader import StreamReader
from mcap.writer import MCAP0_MAGIC, CompressionType, IndexType, Writer

from boltsight.errors import InputError
from boltsight.formats.mcap_records import mcap_records
from boltsight.formats.options import library

VERSION = 1
SEQUENCE_WRAP = 1 << 32

_NAME, _ENDING = "boltsight.recording", "boltsight.ending"
# The index of a file's chunks waits in memory until the file is closed.
_MOST_MESSAGES = 200_000
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Message:
    parts: list[bytes]
    received_ns: int
    #: How many messages the run had received before it, modulo SEQUENCE_WRAP; or 0 in all of an unnumbered file.
    sequence: int


@dataclass(frozen=True)
class Ending:
    """How a file was closed. `stopped_ns` is None where its run went on in another file."""

    sequence: int
    stopped_ns: int | None


@dataclass(frozen=True)
class Description:
    """The files of one run share `run`, and `part` counts them from 0. `settings` says how the run decoded."""

    run: str
    part: int
    settings: Mapping[str, Any]


class Recorder:
    """Writes NAME.mcap, NAME.0001.mcap and so on, and never over a file that exists. For one thread."""

    def __init__(self, path: Path, *, max_bytes: int = 1 << 30, settings: Mapping[str, Any] | None = None) -> None:
        #: The files written so far.
        self.paths: list[Path] = []
        self._path, self._max_bytes, self._settings = path, max_bytes, json.dumps(dict(settings or {}))
        self._run, self._number, self._messages, self._sequence = uuid.uuid4().hex, 0, 0, 0
        self._file: BinaryIO | None = None
        path.parent.mkdir(parents=True, exist_ok=True)
        self._open()

    def write(self, parts: Sequence[bytes | memoryview], received_ns: int) -> None:
        """An OSError, as from a full disk, costs this message alone: the next call tries a new file."""
        data = msgpack.packb(list(parts))
        full = self._file and (self._file.tell() + len(data) > self._max_bytes or self._messages >= _MOST_MESSAGES)
        if full and self._messages:
            self._end(None)
        file = self._file or self._open()
        try:
            self._writer.add_message(self._channel, received_ns, data, received_ns, self._sequence % SEQUENCE_WRAP)
            file.flush()
        except OSError:
            self._abandon()
            raise
        self._messages, self._sequence = self._messages + 1, self._sequence + 1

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
        self._end(stopped_ns or time.time_ns())

    def _end(self, stopped_ns: int | None) -> None:
        """Add the ending, and the index that viewers seek by."""
        if self._file:
            try:
                ending = Ending(self._sequence % SEQUENCE_WRAP, stopped_ns)
                self._writer.add_metadata(_ENDING, {key: json.dumps(value) for key, value in vars(ending).items()})
                self._writer.finish()
                self._file.close()
            except OSError:
                self._abandon()
                raise
            self._file = None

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
        description = {"version": str(VERSION), "run": self._run, "part": str(len(self.paths))}
        self.paths.append(path)
        self._messages = 0
        try:
            self._writer = Writer(file, chunk_size=0, compression=CompressionType.NONE, index_types=IndexType.ALL)
            self._writer.start(library=_NAME)
            self._writer.add_metadata(_NAME, description | {"settings": self._settings})
            self._channel = self._writer.register_channel("parts", "msgpack", schema_id=0)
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


def next_file(path: Path) -> Path | None:
    """The file into which the run that wrote this one went on, if it lies beside it."""
    this = describe(path)
    name, _, digits = path.stem.rpartition(".")
    # In run.2026.mcap the digits may be its number, or the end of the name that it was given.
    starts = [(path, 1), *([(path.with_stem(name), int(digits) + 1)] if name and digits.isdecimal() else [])]
    for base, first in starts:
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
        try:
            for record in found:
                if isinstance(record, records.Message):
                    parts = msgpack.unpackb(record.data)
                    if not (isinstance(parts, list) and all(isinstance(part, bytes) for part in parts)):
                        raise InputError("one of its messages is not a list of parts")
                    yield Message(parts, record.log_time, record.sequence)
                elif isinstance(record, records.Metadata) and record.name == _ENDING:
                    stopped = record.metadata["stopped_ns"]
                    yield Ending(int(record.metadata["sequence"]), None if stopped == "null" else int(stopped))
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
    return Description(stored["run"], int(stored["part"]), dict(json.loads(stored["settings"])))


def _numbered(path: Path, number: int) -> Path:
    name = path.name.removesuffix(".mcap")
    return path.with_name(f"{name}.{number:04}.mcap" if number else f"{name}.mcap")
