"""LAS and LAZ, through laspy. Their units depend on a coordinate system that is often absent, so they are declared."""

from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count, library
from boltsight.frame import Frame


def read_las(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file, library("LAS or LAZ", extra="las"):
        import laspy
        import lazrs  # noqa: F401 (laspy alone would fail at a LAZ file without naming what is missing)

        reader = laspy.open(file, laz_backend=laspy.LazBackend.Lazrs)
        header = reader.header
        count = check_count(header.point_count, options.max_points)
        room = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
        if not header.are_points_compressed and room < count:
            raise InputError(f"it is truncated: {max(room, 0):,} of {count:,} points are there")
        chunks = [np.stack([chunk.x, chunk.y, chunk.z], axis=1) for chunk in reader.chunk_iterator(1 << 18)]
    return [Frame(np.concatenate([np.empty((0, 3)), *chunks]))]
