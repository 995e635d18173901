"""Writing to disk without ever holding up, or ending, the work on frames."""

import math
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from boltsight.errors import InputError
from boltsight.stream import logs

_MAX_WAITING_BYTES = 256_000_000
_OVERHEAD_BYTES = 1000
_FLUSH_S = 0.25
_RETRY_S = 1.0
_CLOSE_S = 3.0


class Store(Protocol):
    @property
    def write(self) -> Callable[..., None]: ...
    @property
    def close(self) -> Callable[..., None]: ...
    def skip(self, items: int, /) -> None: ...
    def flush(self) -> None: ...


def check_writable(path: Path, advice: str = "") -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir():
        raise InputError(f"{path}: it is a folder; name a file in it")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: {folder} is not a folder that can be written to{advice}")


class Spool:
    """Feeds a store from its own thread. What a full or slow disk does not take is counted in `unwritten`."""

    def __init__(self, name: str, open_store: Callable[[], Store]) -> None:
        self.name, self._open_store = name, open_store
        self.error: str | None = None
        self._store: Store | None = None
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        # Each of these has one writing thread, so none needs a lock.
        self._bytes_in = self._bytes_out = self._turned_away = self._failed = 0
        # How many items were put, and how many of them the store knows of.
        self._offered = self._told = 0
        self._retry_at = 0.0
        self._last_words: tuple[Any, ...] | None = None
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def unwritten(self) -> int:
        return self._turned_away + self._failed

    def put(self, size: int, *arguments: Any) -> None:
        """`arguments` are for the store's `write`, and `size` is the memory that they hold."""
        if self._bytes_in - self._bytes_out > _MAX_WAITING_BYTES:
            self._turned_away += 1
            logs.warning("the disk is too slow", where=self.name)
        else:
            self._bytes_in += size + _OVERHEAD_BYTES
            self._queue.put(partial(self._write, size + _OVERHEAD_BYTES, self._offered, arguments))
        self._offered += 1

    def call(self, action: Callable[[Any], None]) -> None:
        """It is given the store, if that is open, after all that was put so far."""
        self._queue.put(partial(self._call, self._offered, action))

    def end(self, *arguments: Any) -> None:
        """Nothing more will be put. `arguments` are for the store's `close`."""
        if self._last_words is None:
            self._last_words = arguments
            self._queue.put(None)

    def close(self) -> None:
        self.end()
        self._thread.join(_CLOSE_S)
        if self._thread.is_alive():
            self.error = "it was still being written at the end"
            logs.error("the disk did not take everything", where=self.name, bytes=self._bytes_in - self._bytes_out)

    def _run(self) -> None:
        flush_at = math.inf
        while True:
            with suppress(queue.Empty):
                if (item := self._queue.get(timeout=_FLUSH_S)) is None:
                    break
                item()
                del item
                flush_at = min(flush_at, time.monotonic() + _FLUSH_S)
            if self._store and time.monotonic() >= flush_at:
                flush_at = math.inf
                with self._surviving():
                    self._store.flush()
        self._call(self._offered, lambda store: store.close(*self._last_words or ()))

    def _call(self, place: int, action: Callable[[Any], None]) -> None:
        if self._store:
            with self._surviving():
                self._store.skip(place - self._told)
                self._told = place
                action(self._store)

    def _write(self, size: int, place: int, arguments: tuple[Any, ...]) -> None:
        written = False
        if time.monotonic() >= self._retry_at:
            with self._surviving():
                self._store = self._store or self._open_store()
                self._store.skip(place - self._told)
                self._told = place
                self._store.write(*arguments)
                self.error, written, self._told = None, True, place + 1
        self._failed += not written
        self._bytes_out += size

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error, self._retry_at = error.strerror or str(error), time.monotonic() + _RETRY_S
            logs.warning("cannot write to disk", where=self.name, error=self.error)


class Journal:
    """JSON Lines in `path`, which becomes NAME.000001.EXT and so on when full. It only ever holds whole lines."""

    def __init__(self, path: Path, max_bytes: float, keep: int | None) -> None:
        self._path, self._max_bytes, self._keep = path, max_bytes, keep
        self._descriptor: int | None = None

    def write(self, line: bytes) -> None:
        descriptor = self._open() if self._descriptor is None else self._descriptor
        size = os.fstat(descriptor).st_size
        if size and size + len(line) >= self._max_bytes:
            self._rotate()
            descriptor, size = self._open(), 0
        try:
            rest = line + b"\n"
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        except OSError:
            with suppress(OSError):
                os.ftruncate(descriptor, size)
            self.close()
            raise

    def skip(self, lines: int) -> None:
        """The numbers in its lines show what is missing."""

    def flush(self) -> None:
        if self._descriptor is not None:
            os.fsync(self._descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _open(self) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":  # a power cut left half a line
            os.write(descriptor, b"\n")
        return descriptor

    def _rotate(self) -> None:
        self.flush()
        self.close()
        path = self._path
        form = re.compile(rf"{re.escape(path.stem)}\.(\d{{6,}}){re.escape(path.suffix)}")
        older = {int(match[1]): file for file in path.parent.iterdir() if (match := form.fullmatch(file.name))}
        number = max(older, default=0) + 1
        older[number] = path.rename(path.with_name(f"{path.stem}.{number:06}{path.suffix}"))
        for stale in sorted(older)[: -self._keep] if self._keep else ():
            older[stale].unlink()
