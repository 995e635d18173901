"""NumPy's NPY and NPZ: rows of points, organised clouds, records with x, y and z, and height maps."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import declared_frame, is_grid
from boltsight.formats.options import ReadOptions, check_count, library, xyz
from boltsight.frame import Frame

_NAMES = ("points", "xyz", "vertices")


def read_npy(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file, library("an NPY file"):
        return [_frame(_load(file, path.stat().st_size, options), options)]


def read_npz(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file, library("an NPZ file"), zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

        def load(name: str) -> np.ndarray:
            with archive.open(members[name]) as member:
                return _load(member, members[name].file_size, options)

        choices = [options.topic, *_NAMES, *(members if len(members) == 1 else ())]
        if name := next((name for name in choices if name in members), None):
            return [_frame(load(name), options)]
        if members.keys() >= set("xyz"):
            return [Frame(xyz({axis: load(axis).reshape(-1) for axis in "xyz"}))]
        raise InputError(f"it has no array named points; choose with --topic among: {', '.join(members)}")


def _load(file: IO[bytes], size: int, options: ReadOptions) -> np.ndarray:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are refused because loading them can run code")
    whole = dtype.names or len(shape) < 2 or (len(shape) == 2 and is_grid(shape[1], options))
    check_count(math.prod(shape if whole else shape[:-1]), options.max_points)
    if file.tell() + math.prod(shape) * dtype.itemsize > size:
        raise InputError(f"it is truncated: {size:,} bytes are too few for an array of {shape}")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _frame(array: np.ndarray, options: ReadOptions) -> Frame:
    if array.dtype.names:
        return Frame(xyz({name.lower(): array[name].reshape(-1) for name in array.dtype.names}))
    if array.ndim == 2 and is_grid(array.shape[1], options) and (len(array) > 4 or options.scale):
        return declared_frame(array, options)
    if array.ndim not in (2, 3) or array.shape[-1] < 3 or (is_grid(array.shape[-1], options) and array.size):
        raise InputError(f"its shape is {array.shape}, not (N, C) or (rows, columns, C) with x, y, z first")
    if array.dtype.kind not in "fiu":
        raise InputError(f"it holds {array.dtype}, not real numbers")
    return Frame(array.reshape(-1, array.shape[-1])[:, :3])
