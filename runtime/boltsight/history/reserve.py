"""Room on the disk that is taken in advance, for the passes that a full or locked history cannot store."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from boltsight.errors import InputError

VERSION = 1

_BYTES = 8 << 20
# No zlib stream begins with this.
_END = bytes(2)


class Reserve:
    """Records lie end to end in a file that is overwritten in place, which needs no free block."""

    def __init__(self, path: Path) -> None:
        self._path, self._end = path, 0
        #: What an earlier run left in it.
        self.left = list(self._read()) if path.exists() else []
        if any(each["version"] > VERSION for each in self.left):
            raise InputError(f"{path}: a later release wrote it, and this one reads version {VERSION}")
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        # Where the disk is full already, or the system lacks this call, each record has to take its chance.
        with suppress(OSError, AttributeError):
            os.posix_fallocate(self._file, 0, _BYTES)

    def add(self, record: dict[str, Any], *, is_urgent: bool) -> bool:
        """Returns whether it is on the disk. Half of the room is kept for urgent ones."""
        packed = zlib.compress(json.dumps({"version": VERSION, **record}).encode())
        if self._end + len(packed) + len(_END) > (_BYTES if is_urgent else _BYTES // 2):
            return False
        is_written = self._write(packed + _END, self._end)
        self._end += len(packed) if is_written else 0
        return is_written

    def clear(self) -> None:
        if self._end and self._write(_END, 0):
            self._end = 0

    def close(self) -> None:
        os.close(self._file)
        if not self._end:
            with suppress(OSError):
                self._path.unlink()

    def _write(self, data: bytes, at: int) -> bool:
        try:
            written = os.pwrite(self._file, data, at)
            os.fsync(self._file)
        except OSError:
            return False
        return written == len(data)

    def _read(self) -> Iterator[dict[str, Any]]:
        """Up to the end mark, or to a record that a power cut has torn."""
        data = self._path.read_bytes()
        with suppress(zlib.error):
            while (text := (stream := zlib.decompressobj()).decompress(memoryview(data)[self._end :])) and stream.eof:
                self._end = len(data) - len(stream.unused_data)
                yield json.loads(text)
