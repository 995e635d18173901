"""A message's parts, compressed without loss, and without knowing their layout.

Neighbouring points are alike. So each byte is stored as its difference from the same byte of the point before, and the
points' first bytes come before their second ones. The number of bytes in a point, the `period`, is found by trial.
"""

from collections.abc import Sequence

import msgpack
import numpy as np
import zstandard

from boltsight.errors import InputError
from boltsight.formats.options import check_unpacked

_EXTENSION = 1
# With 0, the bytes stay as they are. The others are heights, pairs and points of 16 to 64 bits, with intensity or not.
_PERIODS = (0, 2, 3, 4, 5, 6, 8, 12, 16, 24)
# On heights, the higher levels take longer and gain nothing.
_LEVEL = 1
# A shorter part gains too little.
_LEAST_BYTES = 1024
# Each period is tried on so many bytes, once in so many. That adds less than a tenth to the work.
_SAMPLE_BYTES = 8192
_BYTES_A_TRIAL = 1 << 20


class Packer:
    """For one thread."""

    def __init__(self) -> None:
        self._zstd = zstandard.ZstdCompressor(level=_LEVEL)
        self._period = 0
        self._until_trial = 0

    def pack(self, parts: Sequence[bytes | memoryview]) -> bytes:
        packed = [part if len(part) < _LEAST_BYTES else self._compressed(part) for part in parts]
        return bytes(msgpack.packb(packed))

    def _compressed(self, part: bytes | memoryview) -> msgpack.ExtType:
        data = np.frombuffer(part, np.uint8)
        if self._until_trial <= len(data):
            sample = data[max(0, len(data) - _SAMPLE_BYTES) // 2 :][:_SAMPLE_BYTES]
            self._period = min(_PERIODS, key=lambda period: len(self._zstd.compress(_to_planes(sample, period).data)))
            self._until_trial = _BYTES_A_TRIAL
        else:
            self._until_trial -= len(data)
        compressed = self._zstd.compress(_to_planes(data, self._period).data)
        return msgpack.ExtType(_EXTENSION, bytes([self._period]) + compressed)


def unpack(data: bytes) -> list[bytes]:
    parts = msgpack.unpackb(data)
    if not (isinstance(parts, list) and all(isinstance(part, bytes) or _is_compressed(part) for part in parts)):
        raise InputError("one of its messages is not a list of parts")
    sizes = [zstandard.frame_content_size(memoryview(part.data)[1:]) for part in parts if _is_compressed(part)]
    check_unpacked(sum(map(abs, sizes)), None)
    return [part if isinstance(part, bytes) else _expanded(part.data) for part in parts]


def _is_compressed(part: object) -> bool:
    return isinstance(part, msgpack.ExtType) and part.code == _EXTENSION


def _expanded(data: bytes) -> bytes:
    planes = np.frombuffer(zstandard.decompress(memoryview(data)[1:]), np.uint8)
    if not (period := data[0]):
        return planes.tobytes()
    points = len(planes) // period
    sums = np.cumsum(planes[: points * period].reshape(period, points), axis=1, dtype=np.uint8)
    return sums.T.tobytes() + planes[points * period :].tobytes()


def _to_planes(data: np.ndarray, period: int) -> np.ndarray:
    """The bytes after the last whole point stay as they are."""
    if not period:
        return data
    whole, differences = len(data) - len(data) % period, np.empty_like(data)
    source, planes = data[:whole].reshape(-1, period).T, differences[:whole].reshape(period, -1)
    planes[:, :1], differences[whole:] = source[:, :1], data[whole:]
    np.subtract(source[:, 1:], source[:, :-1], out=planes[:, 1:])
    return differences
