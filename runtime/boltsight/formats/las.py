"""LAS and LAZ, through laspy. Their units depend on a coordinate system that is often absent, so they are declared."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count, library
from boltsight.frame import Frame

_RECORD_HEADER_BYTES = 54
_COMPRESSED = 0x80


def read_las(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file, library("LAS or LAZ", extra="las"):
        import laspy
        import lazrs  # noqa: F401 (laspy alone would fail at a LAZ file without naming what is missing)

        _check_counts(file, path.stat().st_size)
        reader = laspy.open(file, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
        header = reader.header
        count = check_count(header.point_count, options.max_points)
        room = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
        if not header.are_points_compressed and room < count:
            raise InputError(f"it is truncated: {max(room, 0):,} of {count:,} points are there")
        chunks = [np.stack([chunk.x, chunk.y, chunk.z], axis=1) for chunk in reader.chunk_iterator(1 << 18)]
    return [Frame(np.concatenate([np.empty((0, 3)), *chunks]))]


def _check_counts(file: BinaryIO, size: int) -> None:
    """A wild count of header records keeps laspy busy for hours, and one of chunks makes lazrs end the process."""

    def read(offset: int, form: str) -> tuple[int, ...]:
        file.seek(offset if offset >= 0 else size + offset)
        return struct.unpack(form, file.read(struct.calcsize(form)))

    start, records, point_format = read(96, "<IIB")
    if records * _RECORD_HEADER_BYTES > start or start > size:
        raise InputError("it is truncated, damaged or not LAS: its header does not fit the file")
    if point_format & _COMPRESSED:
        (table,) = read(start, "<q")
        (table,) = read(-8, "<q") if table == -1 else (table,)
        if not start <= table <= size - 8 or read(table, "<II")[1] > size:
            raise InputError("it is truncated or damaged: its table of chunks is not there")
    file.seek(0)
