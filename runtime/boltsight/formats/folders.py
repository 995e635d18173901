"""Finding the scans in folders."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions
from boltsight.formats.reader import FORMATS, ending_of, format_of, is_bag_folder
from boltsight.formats.sick import description_of


@dataclass(frozen=True)
class Listing:
    """`scans` maps each to its place below the path that was given. `passed_over` are files of other kinds."""

    scans: dict[Path, Path]
    passed_over: list[Path]


def list_scans(paths: Iterable[Path], options: ReadOptions, ignore: Callable[[Path], bool] | None = None) -> Listing:
    """Paths in the order given, and a folder's scans in natural order. What cannot be opened is listed, to fail later.

    In folders, hidden files and those to `ignore` are left out. Images and raw files count only with the option that
    they need.
    """
    needs = {"PNG": options.expects_grids, "TIFF": options.expects_grids, "raw": options.layout}
    endings = {ending for ending, name in FORMATS.items() if needs.get(name, True)}
    listing = Listing({}, [])
    descriptions = set[Path]()
    for given in paths:
        found = {}
        for path in _walk(given, {given.resolve()}) if _is_plain_folder(given) else ():
            if ignore and ignore(path):
                continue
            if ending_of(path) in endings or path.is_dir():
                found[path] = path.relative_to(given)
            elif description := description_of(path):
                found[path] = path.relative_to(given)
                descriptions.add(description)
            else:
                listing.passed_over.append(path)
        for path, place in (found or {given: Path(given.absolute().name)}).items():
            listing.scans.setdefault(path, place)
    return Listing(listing.scans, [path for path in listing.passed_over if path not in descriptions])


def find_scans(paths: Iterable[Path], options: ReadOptions = ReadOptions()) -> list[Path]:  # noqa: B008
    return without_continuations(list_scans(paths, options).scans, options)


def without_continuations(scans: Iterable[Path], options: ReadOptions) -> list[Path]:
    """Leave out the files that are read with another: a recording's later ones, and a SICK buffer's `.xml`."""
    listed, covered = list(scans), set[Path]()
    for path in listed:
        covered.update(() if path in covered else continued_in(path, options))
    return [path for path in listed if path not in covered]


def continued_in(path: Path, options: ReadOptions) -> list[Path]:
    """The other files that reading this one goes on into. An error is left for that reading to report."""
    with suppress(InputError, OSError):
        if description := description_of(path):
            return [description]
        if path.suffix.lower() == ".mcap" and format_of(path, options) == "recording":
            from boltsight.formats.playback import continuations

            return continuations(path, options)
    return []


def _is_plain_folder(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and path.is_dir() and not is_bag_folder(path)


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Files, and the folders that are a ROS 2 bag or cannot be listed. Links are followed, to each folder once."""
    for path in sorted(folder.iterdir(), key=_natural):
        if path.name.startswith("."):
            continue
        if not _is_plain_folder(path):
            yield path
        elif path.resolve() not in visited:
            visited.add(path.resolve())
            yield from _walk(path, visited)


def _natural(path: Path) -> tuple[list[tuple[str, int]], str]:
    """scan-2 before scan-10, and run.mcap before run.0001.mcap."""
    return [(text, int(digits or -1)) for text, digits in re.findall("([^0-9]*)([0-9]*)", path.stem)], path.name
