"""LMI Gocator's surface CSV: named sections, where a `Y\\X` row gives each column's x and a row begins with its y."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count
from boltsight.formats.rows import DELIMITERS, Table, extent, split
from boltsight.frame import Frame

_AXES = re.compile(r'\s*"?y\\x', re.I)
_LONE_NAME = re.compile(r'\s*"?([a-z][a-z ]*?)"?[\s,;|]*', re.I)
_ATTRIBUTES = re.compile("row count", re.I)


def is_export(head: list[str]) -> bool:
    return any(_AXES.match(line) or "csv version" in line[:20].lower() for line in head)


def read_surfaces(text: Iterable[str], options: ReadOptions) -> Iterator[Frame]:
    """A frame for each section of heights, in mm. Sections of intensity have the same form, and are passed over."""
    lines, section, rows, surfaces = enumerate(text, 1), None, None, 0
    for number, line in lines:
        if name := _name(line):
            section, rows = None if name == "end" else section or name, None
        elif _ATTRIBUTES.search(line):
            rows = _row_count(line, next((row for _, row in lines if row.strip(" \t\n,;")), ""))
        elif _AXES.match(line) and "intensity" not in (section or ""):
            yield Frame(_surface(line, number, (row for _, row in lines), rows, section is not None, options), "mm")
            section, rows, surfaces = None, None, surfaces + 1
    if section:
        raise InputError(f"it is truncated: its section {section!r} has no End")
    if not surfaces:
        raise InputError("it is a Gocator export without a surface (no Y\\X row): export it in Surface mode")


def _name(line: str) -> str | None:
    match = _LONE_NAME.fullmatch(line) if line.lstrip(' "')[:1].isalpha() else None
    return match[1].lower() if match else None


def _delimiter(line: str) -> str:
    return next((delimiter for delimiter in DELIMITERS if delimiter and delimiter in line), ",")


def _row_count(names: str, values: str) -> int | None:
    delimiter = _delimiter(names)
    count = dict(zip(split(names.lower(), delimiter), split(values, delimiter), strict=False)).get("row count", "")
    return int(count) if re.fullmatch("[0-9]{1,18}", count) else None


def _surface(
    axes: str, number: int, lines: Iterator[str], rows: int | None, needs_end: bool, options: ReadOptions
) -> np.ndarray:
    delimiter = _delimiter(axes)
    width = extent(split(axes, delimiter))
    if width < 2:
        raise InputError(f"line {number} has no x values")
    check_count((rows or 0) * (width - 1), options.max_points)

    def until_end() -> Iterator[str]:
        for line in lines:
            if _name(line) == "end":
                return
            yield line
        if needs_end:
            raise InputError("it is truncated: its surface has no End")

    x = Table(delimiter, width, range(1, width)).read([axes], 1, number)[0]
    values = Table(delimiter, width, range(width)).read(until_end(), options.max_points // (width - 1), number + 1)
    if rows is not None and len(values) != rows:
        raise InputError(f"its surface has {len(values):,} rows, but its Row Count is {rows:,}")
    return np.stack(np.broadcast_arrays(x, values[:, :1], values[:, 1:]), axis=-1).reshape(-1, 3)
