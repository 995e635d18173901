"""Scans with a label for each point, to train on. As in the bolt paper's data, 0 is bolt and all else is not."""

import re
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import Fields, ReadOptions, xyz
from boltsight.formats.pcd import read_pcd
from boltsight.formats.ply import read_ply, write_ply
from boltsight.formats.reader import format_of
from boltsight.formats.text import read_text_fields

BOLT, BACKGROUND = 0, 1

# CloudCompare puts `scalar_` before a field's name in PLY. Unnamed columns are x y z label, the paper's
# x y z nx ny nz label, or CloudCompare's x y z label nx ny nz.
_LABEL = re.compile(r"(?:scalar_)*labels?|4/4|7/7|4/7")
# Low enough that an intensity or a colour is not taken for labels.
_MOST_LABEL = 31


def read_labelled(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) points in the file's units, invalid ones included, and (N,) `is_bolt`."""
    points, labels = read_labels(path)
    return points, labels == BOLT


def read_labels(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The same with the labels themselves, by which a recipe can name kinds."""
    try:
        fields = _fields(path)
        points = xyz(fields)
        labels = _labels(fields, np.isfinite(points).all(axis=1))
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    return points, labels


def write_labelled(path: Path, points: np.ndarray, is_bolt: np.ndarray) -> None:
    """A PLY whose label CloudCompare loads without being asked, for its name's sake."""
    labels = np.where(is_bolt, BOLT, BACKGROUND).astype(np.float32)
    write_ply(path, points, comment=f"label {BOLT} is bolt, {BACKGROUND} is not", scalar_label=labels)


def _labels(fields: Fields, measured: np.ndarray) -> np.ndarray:
    names = [name for name in reversed(list(fields)) if _LABEL.fullmatch(name)]
    if len(names) != 1 and names != ["7/7", "4/7"]:
        raise InputError("it needs one field named label, or the columns x y z nx ny nz label, or x y z label")
    odd = {name: np.flatnonzero(~np.isin(fields[name], range(_MOST_LABEL + 1)) & measured) for name in names}
    name = min(names, key=lambda name: len(odd[name]) > 0)
    if len(odd[name]):
        row = odd[name][0]
        raise InputError(f"point {row + 1} has the label {fields[name][row]}, not 0 (bolt) or 1 to {_MOST_LABEL}")
    return fields[name]


def _fields(path: Path) -> Fields:
    options = ReadOptions()
    kind = format_of(path, options)
    if kind == "text":
        return read_text_fields(path, options, _LABEL)
    if kind not in ("PLY", "PCD"):
        raise InputError("a labelled scan is PLY, PCD or text")
    with path.open("rb") as file:
        return read_ply(file) if kind == "PLY" else read_pcd(file)
