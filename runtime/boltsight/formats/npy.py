"""NumPy's NPY and NPZ: rows of points, organised clouds, records with x, y and z, and height maps."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.declared import declared_frame, declared_points
from boltsight.formats.options import Fields, ReadOptions, check_count, check_unpacked, library, xyz
from boltsight.formats.unnamed import check_points, coordinates, is_grid
from boltsight.frame import MOST_COLUMNS, Frame

_NAMES = ("points", "xyz", "vertices")


def read_npy(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file, library("an NPY file"):
        return [_frame(_load(file, path.stat().st_size, options), options)]


def read_npz(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file, library("an NPZ file"), zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

        def load(name: str, is_axis: bool = False) -> np.ndarray:
            with archive.open(entry := members[name]) as member:
                return _load(member, entry.file_size, options, is_axis, entry.compress_type != zipfile.ZIP_STORED)

        choices = [options.topic, *_NAMES, *(members if len(members) == 1 else ())]
        if name := next((name for name in choices if name in members), None):
            return [_frame(load(name), options)]
        if members.keys() >= set("xyz"):
            return [_from_fields({axis: load(axis, is_axis=True) for axis in "xyz"}, options)]
        raise InputError(f"it has no array named points; choose with --topic among: {', '.join(members)}")


def _load(file: IO[bytes], size: int, options: ReadOptions, is_axis: bool = False, packed: bool = False) -> np.ndarray:
    """All that its header shows to be wrong is refused before its data is read."""
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are refused because loading them can run code")
    if not dtype.names and dtype.kind not in "fiu":
        raise InputError(f"it holds {dtype}, not real numbers")
    each_cell = is_axis or dtype.names or _is_grid(shape, options)
    if not each_cell and (len(shape) not in (2, 3) or not 3 <= shape[-1] <= MOST_COLUMNS):
        raise InputError(f"its shape is {shape}, not (N, C) or (rows, columns, C) with x, y, z first")
    count = check_count(math.prod(shape if each_cell else shape[:-1]), options.max_points)
    if file.tell() + (needed := math.prod(shape) * dtype.itemsize) > size:
        raise InputError(f"it is truncated: {size:,} bytes are too few for an array of {shape}")
    if packed:
        check_unpacked(needed, count, options.max_points)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _is_grid(shape: tuple[int, ...], options: ReadOptions) -> bool:
    """Three or four long rows are more likely points, transposed."""
    return len(shape) == 2 and is_grid(shape[1], options) and (shape[0] > 4 or options.expects_grids)


def _frame(array: np.ndarray, options: ReadOptions) -> Frame:
    if array.dtype.names:
        return _from_fields({name.lower(): array[name] for name in array.dtype.names}, options)
    if _is_grid(array.shape, options):
        return declared_frame(array, options)
    if array.ndim == 2:
        check_points(array, options)
    return declared_points(coordinates(array.reshape(-1, array.shape[-1]), options), options)


def _from_fields(fields: Fields, options: ReadOptions) -> Frame:
    columns = {name: values.reshape(-1) for name, values in fields.items()}
    return declared_points(xyz(columns, keep_whole=bool(options.scale)), options)
