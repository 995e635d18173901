"""The files that are written for each frame, under names that spare the inputs and each other."""

import os
import re
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.labelled import write_labelled
from boltsight.formats.ply import SIGNATURE, write_ply
from boltsight.frame import Frame
from boltsight.pipeline import PreparedFrame
from boltsight.posing import unposed
from boltsight.result import Result

_PICTURE = ".detections.png"
_NUMBERED = re.compile(r"\.[0-9]{6,}$")


@dataclass(frozen=True)
class Outputs:
    """Folders, each None unless it is wanted. `picture` is the one file that a lone scan's picture goes to."""

    labels: Path | None = None
    labelled: Path | None = None
    clusters: Path | None = None
    pictures: Path | None = None
    picture: Path | None = None

    def holds(self, path: Path) -> bool:
        """Whether an earlier run with these folders wrote this file, so that it is not taken for a scan."""
        real = real_path(path)
        within = [folder is not None and real.is_relative_to(folder) for folder in (self.labelled, self.clusters)]
        if self.labels and real.is_relative_to(self.labels) and _is_labels(path):
            return True
        return (any(within) and _is_signed(path)) or path.name.endswith(_PICTURE)

    def names(self, scans: Mapping[Path, Path]) -> dict[Path, Path]:
        """Each scan's place below an output folder, without an ending. Where that is taken, it keeps its own ending."""
        inputs, names = {real_path(path) for path in scans}, {}
        taken, numbered = set[str](), set[str]()
        for path, place in scans.items():
            choices = chain([place.stem, place.name], (f"{place.name}-{n}" for n in count(2)))
            for name in (place.parent / choice for choice in choices):
                key = str(name).casefold()
                # run.000003 is also what a recording named run calls its fourth frame.
                base = _NUMBERED.sub("", key)
                if not ({key, base} & taken or key in numbered or self._is_blocked(name, inputs)):
                    break
            names[path] = name
            taken.add(key)
            numbered.add(base)
        return names

    def _is_blocked(self, name: Path, inputs: set[Path]) -> bool:
        labels, labelled = self.labels and self.labels / f"{name}.npz", self.labelled and self.labelled / f"{name}.ply"
        foreign = labels is not None and labels.exists() and not _is_labels(labels)
        return foreign or any(path and real_path(path) in inputs for path in (labels, labelled))

    def write(self, name: str, number: str, prepared: PreparedFrame, result: Result) -> Iterator[Path | str]:
        """Write one frame's files. Yields each one's path, or a note on why it was not written."""
        if self.labels:
            with replacing(self.labels / f"{name}{number}.npz", _is_labels) as (path, temporary):
                np.savez_compressed(temporary, allow_pickle=False, **result.labels())
            yield path
        if self.labelled:
            yield _write_labelled(self.labelled / f"{name}{number}.ply", prepared, result)
        if self.clusters:
            yield from _write_clusters(self.clusters / f"{name}{number}", prepared.frame, result)
        if target := (self.picture and self.picture.with_stem(self.picture.stem + number)) or (
            self.pictures and self.pictures / f"{name}{number}{_PICTURE}"
        ):
            from boltsight.report.picture import save_picture, scan_picture

            with replacing(target) as (path, temporary):
                save_picture(scan_picture(prepared.cloud, result), temporary)
            yield path


def real_path(path: Path) -> Path:
    """Unlike `resolve`, it does not fail at a link that loops."""
    return Path(os.path.realpath(path))


def check_targets(targets: Sequence[Path], inputs: Iterable[Path]) -> None:
    """The files that a user named must be no input, and differ. Their folders are made now, not after the work."""
    seen = {real_path(path) for path in inputs}
    for target in targets:
        if real_path(target) in seen or target.is_dir():
            raise InputError(f"{target}: it is an input, a folder or another output, and will not be overwritten")
        seen.add(real_path(target))
        target.parent.mkdir(parents=True, exist_ok=True)


def _write_labelled(path: Path, prepared: PreparedFrame, result: Result) -> Path | str:
    if result.bolts is None:
        return f"{path} is not written, as bolts were not searched for: {result.skipped['bolts']}"
    if path.exists():
        return f"{path} is left as it is, as it may hold corrections"
    rows = prepared.cloud.rows
    with replacing(path) as (_, temporary):
        write_labelled(temporary, prepared.frame.points[rows], result.labels()["bolt"][rows] > 0)
    return path


def _write_clusters(stem: Path, frame: Frame, result: Result) -> Iterator[Path]:
    for place, found in enumerate(unposed(result).objects or (), 1):
        label = re.sub(r"\W", "_", found.label)
        upright = (frame.points[found.rows] - np.array(found.center)) @ np.array(found.axes).T
        with replacing(Path(f"{stem}-{place:02}-{label}.ply"), _is_signed) as (path, temporary):
            write_ply(temporary, upright.astype(np.float32), comment=f"z is up; units: {result.units}")
        yield path


@contextmanager
def replacing(path: Path, is_ours: Callable[[Path], bool] | None = None) -> Iterator[tuple[Path, Path]]:
    """Yields the path and a hidden one to write instead, so that no crash leaves half a file under the name."""
    if is_ours and path.exists() and not is_ours(path):
        raise InputError(f"{path} was not written by boltsight, and will not be overwritten")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield path, temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _is_labels(path: Path) -> bool:
    if path.suffix == ".npz" and path.is_file():
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return sorted(archive.namelist()) == ["bolt.npy", "object.npy"]
    return False


def _is_signed(path: Path) -> bool:
    if path.suffix == ".ply" and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return SIGNATURE.encode() in file.read(80)
    return False
