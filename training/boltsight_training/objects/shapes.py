"""A labelled set of upright shapes, from a NumPy archive or from a folder for each class."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from boltsight.errors import InputError
from boltsight.objects.shapes import ShapeLayout

Split = Literal["train", "test"]


@dataclass(frozen=True, eq=False)
class Shapes:
    """Any first points of a cloud are a fair sample of it. `extents_m` is (shapes, 3), NaN where not known."""

    clouds: list[np.ndarray]
    labels: np.ndarray
    classes: tuple[str, ...]
    extents_m: np.ndarray

    def validation_rows(self, share: float) -> np.ndarray:
        """The same `share` of each class in every run: at least one shape, and never a class's only one."""
        rng, held = np.random.default_rng(0), []
        for label in range(len(self.classes)):
            rows = rng.permutation(np.flatnonzero(self.labels == label))
            held.append(rows[: min(max(1, round(share * len(rows))), len(rows) - 1)])
        return np.sort(np.concatenate(held))


def load_shapes(path: Path, split: Split, layout: ShapeLayout, units: str | None = None) -> Shapes:
    """From an archive, a folder that holds `SPLIT.npz`, or a folder of class folders."""
    archive = path / f"{split}.npz" if path.is_dir() else path
    if archive.is_file():
        return _read_archive(archive)
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    from boltsight_training.objects.folders import read_folders  # only this needs the mesh and scan readers

    clouds, labels, classes, extents_m = read_folders(path, split, layout, units)
    return Shapes(clouds, np.array(labels), classes, np.array(extents_m))


def _read_archive(path: Path) -> Shapes:
    try:
        with np.load(path) as archive:
            points, labels, classes = archive["points"], archive["label"], tuple(map(str, archive["classes"]))
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: expected an .npz with `points`, `label` and `classes` ({error})") from error
    if points.ndim != 3 or points.shape[2] != 3 or not points.size or not np.isfinite(points).all():
        raise InputError(f"{path}: `points` must be finite, of shape (shapes, points, 3); its shape is {points.shape}")
    if labels.shape != points.shape[:1] or not np.isin(labels, np.arange(len(classes))).all():
        raise InputError(f"{path}: `label` must hold an index into `classes` for each shape")
    return Shapes(list(points), labels.astype(np.int64), classes, np.full((len(points), 3), np.nan))
