"""LAS and LAZ, through laspy. Their coordinate system, where they have one, gives their units."""

import math
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count, check_unpacked, library
from boltsight.frame import Frame

_RECORD_HEADER_BYTES = 54
_COMPRESSED = 0x80
_CHUNK_BYTES = 1 << 23
# GeoTIFF's keys: the unit of x and y, the vertical coordinate system, and the unit of z.
_PLAN_UNIT, _VERTICAL_SYSTEM, _VERTICAL_UNIT = 3076, 4096, 4099

#: A name, and its length in metres: NaN for an angle.
Unit = tuple[str, float]


def read_las(path: Path, options: ReadOptions) -> list[Frame]:
    """A withheld point keeps its row, as NaN. Feet become metres."""
    with path.open("rb") as file, library("LAS or LAZ", extra="las"):
        import laspy
        import lazrs  # noqa: F401 (laspy alone would fail at a LAZ file without naming what is missing)

        size = path.stat().st_size
        _check_counts(file, size)
        reader = laspy.open(file, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
        header, stride = reader.header, reader.header.point_format.size
        count = check_count(header.point_count, options.max_points)
        if header.are_points_compressed:
            check_unpacked(stride * count, count, 4 * options.max_points)
        elif (room := (size - header.offset_to_point_data) // stride) < count:
            raise InputError(f"it is truncated: {max(room, 0):,} of {count:,} points are there")
        if 0 < header.number_of_evlrs * _RECORD_HEADER_BYTES < size - header.start_of_first_evlr:
            reader.read_evlrs()
        units = None if options.force_units else _units(header)
        chunks = map(_points, reader.chunk_iterator(_CHUNK_BYTES // stride))
        points = np.concatenate([np.empty((0, 3)), *chunks])
    return [_in_metres(points, *units, options.as_stored) if units else Frame(points)]


def _points(chunk: Any) -> np.ndarray:
    return np.where(np.array(chunk.withheld, bool)[:, None], np.nan, np.stack([chunk.x, chunk.y, chunk.z], axis=1))


def _units(header: Any) -> tuple[Unit, Unit] | None:
    """Those of x and y, and of z."""
    records = [*header.vlrs, *(header.evlrs or ())]
    if not any(record.user_id == "LASF_Projection" for record in records):
        return None
    import pyproj

    keys = {key.id: str(key.value_offset) for record in records for key in getattr(record, "geo_keys", ())}
    known = {each.code: (each.name, each.conv_factor) for each in pyproj.get_units_map("EPSG", "linear").values()}
    try:
        system = header.parse_crs()
        axes = list(system.axis_info) if system else []
        if len(axes) == 2 and 1024 <= int(keys.get(_VERTICAL_SYSTEM, 0)) <= 32766 and _VERTICAL_UNIT not in keys:
            axes += pyproj.CRS.from_epsg(keys[_VERTICAL_SYSTEM]).axis_info[:1]
    except pyproj.exceptions.CRSError:
        system, axes = None, []
    stated = [(axis.unit_name, axis.unit_conversion_factor) for axis in axes]
    if _PLAN_UNIT not in keys and system and system.is_geographic:
        stated[0] = stated[0][0], math.nan
    plan = known.get(keys.get(_PLAN_UNIT, ""), stated[0] if stated else None)
    return plan and (plan, known.get(keys.get(_VERTICAL_UNIT, ""), stated[2] if len(stated) > 2 else plan))


def _in_metres(points: np.ndarray, plan: Unit, height: Unit, as_stored: bool) -> Frame:
    if plan[1] == height[1] == 1:
        return Frame(points, "m")
    if as_stored:
        return Frame(points, header={"units": plan[0] if plan == height else f"{plan[0]}, and z in {height[0]}"})
    if math.isnan(plan[1]):
        raise InputError(f"its x and y are angles ({plan[0]}), not lengths: project it, or pass --force-units")
    return Frame(points * (plan[1], plan[1], height[1]), "m")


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
