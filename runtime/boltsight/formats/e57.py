"""E57, through libE57Format: all its scans as one frame, each moved by its pose. The standard fixes metres."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count, library, one_viewpoint
from boltsight.frame import Frame

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ", "cartesianInvalidState")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation", "sphericalInvalidState")


def read_e57(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file, library("E57", extra="e57"):
        import pye57

        signature, length = struct.unpack("<8s8xQ", file.read(24))
        if signature == b"ASTM-E57" and path.stat().st_size < length:
            raise InputError(f"it is truncated: {path.stat().st_size:,} of {length:,} bytes are there")
        # Not pye57.E57, whose way of failing includes deleting the file.
        image = pye57.libe57.ImageFile(str(path), "r")
        try:
            scans = pye57.ScanHeader.from_data3d(image.root()["data3D"])
            check_count(sum(scan.point_count for scan in scans), options.max_points)
            points = np.concatenate([np.empty((0, 3)), *(_points(image, scan) for scan in scans if scan.point_count)])
            return [Frame(points, "m", viewpoint=one_viewpoint([scan.translation for scan in scans]))]
        finally:
            image.close()


def _points(image: Any, scan: Any) -> np.ndarray:
    """A row for each record, which is NaN where that is not a measurement."""
    from pye57 import libe57

    names = _CARTESIAN if _CARTESIAN[0] in scan.point_fields else _SPHERICAL
    columns, buffers = np.zeros((4, scan.point_count)), libe57.VectorSourceDestBuffer()
    for name, column in zip(names[: 3 + (names[3] in scan.point_fields)], columns, strict=False):
        buffers.append(libe57.SourceDestBuffer(image, name, column, len(column), True, True))
    reader = scan.points.reader(buffers)
    try:
        if (count := reader.read()) < scan.point_count:
            raise InputError(f"it is truncated: {count:,} of {scan.point_count:,} points are there")
    finally:
        reader.close()
    a, b, c, state = columns
    if names is _SPHERICAL:
        a, b, c = a * np.cos(c) * np.cos(b), a * np.cos(c) * np.sin(b), a * np.sin(c)
    points = np.column_stack([a, b, c])
    # Once it is moved, the (0, 0, 0) of no return would no longer be known for what it is.
    points[(state != 0) | (~points.any(axis=1) & scan.translation.any())] = np.nan
    return points @ scan.rotation_matrix.T + scan.translation
