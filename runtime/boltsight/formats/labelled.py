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

# CloudCompare puts `scalar_` before a field's name in PLY. Without a header, the rows are the paper's, or x y z label.
_LABEL = re.compile(r"(?:scalar_)*labels?|7/7|4/4")
_MOST_LABEL = 255


def read_labelled(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) points in the file's units, invalid ones included, and (N,) `is_bolt`."""
    try:
        fields = _fields(path)
        points = xyz(fields)
        names = [name for name in fields if _LABEL.fullmatch(name)]
        if len(names) != 1:
            raise InputError("it needs one field named label, or the columns x y z nx ny nz label, or x y z label")
        labels = fields[names[0]]
        odd = np.flatnonzero(~np.isin(labels, range(_MOST_LABEL + 1)) & np.isfinite(points).all(axis=1))
        if len(odd):
            raise InputError(f"point {odd[0] + 1} has the label {labels[odd[0]]}, not 0 (bolt) or 1 to {_MOST_LABEL}")
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    return points, labels == BOLT


def write_labelled(path: Path, points: np.ndarray, is_bolt: np.ndarray) -> None:
    """A PLY whose label CloudCompare loads without being asked, for its name's sake."""
    labels = np.where(is_bolt, BOLT, BACKGROUND).astype(np.float32)
    write_ply(path, points, comment=f"label {BOLT} is bolt, {BACKGROUND} is not", scalar_label=labels)


def _fields(path: Path) -> Fields:
    options = ReadOptions()
    kind = format_of(path, options)
    if kind == "text":
        return read_text_fields(path, options, _LABEL)
    if kind not in ("PLY", "PCD"):
        raise InputError("a labelled scan is PLY, PCD or text")
    with path.open("rb") as file:
        return read_ply(file) if kind == "PLY" else read_pcd(file)
