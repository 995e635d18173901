"""Finding the scans in folders."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from boltsight.formats.options import ReadOptions
from boltsight.formats.reader import FORMATS, is_bag_folder


@dataclass(frozen=True)
class Listing:
    """`scans` maps each to its place below the path that was given. `passed_over` are files of other kinds."""

    scans: dict[Path, Path]
    passed_over: list[Path]


def list_scans(paths: Iterable[Path], options: ReadOptions, leave_out: Collection[Path] = ()) -> Listing:
    """Paths in the order given, and a folder's scans in natural order. What cannot be opened is listed, to fail later.

    Hidden files and those in `leave_out` are not looked at. Images and raw files count only with the option they need.
    """
    needs = {"height map": options.scale, "raw": options.layout}
    endings = {ending for ending, name in FORMATS.items() if needs.get(name, True)}
    listing, unwanted = Listing({}, []), {path.resolve() for path in leave_out}
    for given in paths:
        if not given.is_dir() or is_bag_folder(given):
            listing.scans.setdefault(given, Path(given.absolute().name))
            continue
        for path in _walk(given, unwanted, {given.resolve()}):
            if path.suffix.lower() in endings or path.is_dir():
                listing.scans.setdefault(path, path.relative_to(given))
            else:
                listing.passed_over.append(path)
        if not any(path.is_relative_to(given) for path in listing.scans):
            listing.scans[given] = Path(given.absolute().name)
    return listing


def find_scans(paths: Iterable[Path], options: ReadOptions = ReadOptions()) -> list[Path]:  # noqa: B008
    return list(list_scans(paths, options).scans)


def _walk(folder: Path, unwanted: set[Path], visited: set[Path]) -> Iterator[Path]:
    """Files, and the folders that are a ROS 2 bag or cannot be listed. Links are followed, each folder once."""
    for path in sorted(folder.iterdir() if os.access(folder, os.R_OK | os.X_OK) else (), key=_natural):
        if path.name.startswith(".") or (real := Path(os.path.realpath(path))) in unwanted or real in visited:
            continue
        if path.is_dir() and os.access(path, os.R_OK | os.X_OK) and not is_bag_folder(path):
            visited.add(real)
            yield from _walk(path, unwanted, visited)
        else:
            yield path


def _natural(path: Path) -> tuple[list[tuple[str, int]], str]:
    """scan-2 before scan-10, and run.mcap before run.0001.mcap."""
    return [(text, int(digits or -1)) for text, digits in re.findall("([^0-9]*)([0-9]*)", path.stem)], path.name
