"""XYZ, CSV and PTS: finds the table among titles and comments, its delimiter, and which columns are x, y and z."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats import gocator
from boltsight.formats.declared import declared_frame
from boltsight.formats.options import Fields, ReadOptions, check_count
from boltsight.formats.rows import DELIMITERS, Table, as_text, extent, is_comment, is_missing, is_number, split
from boltsight.formats.stated_grids import read_stated_grid
from boltsight.formats.thousands import check_thousands, with_commas_checked
from boltsight.formats.unnamed import NUMBERED, check_points, is_grid, without_axes
from boltsight.frame import MM_PER_UNIT, Frame

_HEAD_LINES = 500
_COUNT = re.compile(r"\s*([0-9]{1,18})[\s,;]*")
_AXIS = re.compile(
    r"(?:(?:pos|point|coord|field)[a-z]*[ _.:]?)?(x|y|z|easting|northing|elevation|(?<=points[:_])[012])"
    r"(?:[ _.-]?(?:pos|coord|range|val|axis)[a-z]*)?"
    r"(?:(?:[ _/]+(?:in )?| ?[(\[])(mm|m|cm|[uµμ]m|in|inch|ft)[)\]]?| ?[(\[].*[)\]])?"
)
_AS_AXIS = dict(zip(("easting", "northing", "elevation", *"012"), "xyzxyz", strict=True))


@dataclass(frozen=True)
class _Header:
    """A line that names x, y and z."""

    names: list[str]
    units: frozenset[str]
    commented: bool


@dataclass(frozen=True)
class _Start:
    """Where the rows begin among the lines, and what came before them."""

    line: int
    table: Table
    header: _Header | None


def read_text(path: Path, options: ReadOptions) -> Iterator[Frame]:
    with as_text(path.open("rb")) as text:
        head = _head(text)
        if gocator.is_export(head):
            yield from gocator.read_surfaces(chain(head, text), options)
            return
        if stated := read_stated_grid(head, text, options):
            yield stated
            return
        start = _find_rows(head, options)
        values = _read_rows(head, text, start, options, counted=path.suffix.lower() == ".pts")
    if start.table.grid:
        yield declared_frame(without_axes(values), options)
        return
    units = sorted(start.header.units) if start.header else []
    if units and not options.force_units and (len(units) > 1 or units[0] not in MM_PER_UNIT):
        raise InputError(f"its columns are in {' and '.join(units)}, where all must be in mm or all in m")
    yield Frame(values, "mm" if units == ["mm"] else "m" if units == ["m"] else None)


def read_text_fields(path: Path, options: ReadOptions, wanted: re.Pattern[str]) -> Fields:
    """x, y, z and the columns whose names match. Without a header, a column's name is its place, such as `7/7`."""
    with as_text(path.open("rb")) as text:
        head = _head(text)
        start = _find_rows(head, options)
        width = start.table.width
        unnamed = [*[""] * start.table.columns[0], *"xyz", *(f"{n}/{width}" for n in range(4, width + 1))][:width]
        names = start.header.names if start.header else unnamed
        columns = [place for place, name in enumerate(names) if name in ("x", "y", "z") or wanted.fullmatch(name)]
        start = _Start(start.line, Table(start.table.delimiter, width, columns), start.header)
        values = _read_rows(head, text, start, options, counted=path.suffix.lower() == ".pts")
    return {names[place]: column for place, column in zip(columns, values.T, strict=True)}


def _head(text: Iterable[str]) -> list[str]:
    head = list(islice(text, _HEAD_LINES))
    if head and "\0" in head[0]:
        raise InputError("it is binary, or text that is not UTF-8 (UTF-16, perhaps): save it as UTF-8")
    return head


def _read_rows(head: list[str], rest: Iterable[str], start: _Start, options: ReadOptions, counted: bool) -> np.ndarray:
    """A lone integer before the rows is their count. In PTS, each further scan has one too."""
    before = [line for line in head[: start.line] if line.strip() and not _parse_header(line)]
    match = _COUNT.fullmatch(before[-1]) if before and not start.table.grid else None
    counts = [check_count(int(match[1]), options.max_points)] if match else []

    def without_counts(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if match := _COUNT.fullmatch(line):
                counts.append(int(match[1]))
            yield "\n" if match else line

    lines = with_commas_checked(chain(head[start.line :], rest), start.table, options.decimal_comma)
    values = start.table.read(
        without_counts(lines) if counted and counts else lines, options.max_points, start.line + 1
    )
    if len(values) < sum(counts):
        raise InputError(f"it is truncated: {len(values):,} of {sum(counts):,} points are there")
    return values


def _find_rows(head: list[str], options: ReadOptions, first_column: int | None = None) -> _Start:
    """Without a header, x, y and z are the first three columns; or, where no row fits that, the three after a name."""
    header, previous, skip = None, list[tuple[int, str]](), first_column or int(options.layout == NUMBERED)
    for place, line in enumerate(head):
        if named := _parse_header(line):
            header = named if options.layout != "grid" else None
            previous.clear()
        elif line.strip() and not is_comment(line):
            if found := _as_first_row(line, header, options, skip):
                start = _Start(place, *found)
                _check_skipped(previous, start, options)
                _check_unnamed(head[place:], start, options)
                check_thousands(head[place:], start.table, options.decimal_comma)
                return start
            previous.append((place + 1, line))
    counts = [int(match[1]) for line in head if (match := _COUNT.fullmatch(line))]
    if (header and not previous) or (counts == [0] and len(previous) == 1):
        return _Start(len(head), Table(None, 3, range(3)), None)
    if not previous:
        raise InputError("it is empty")
    if not (skip or header):
        return _find_rows(head, options, first_column=1)
    number, line = previous[-1]
    raise InputError(f"it has no rows of x, y and z in plain numbers; line {number} is {line.strip()[:60]!r}")


def _as_first_row(
    line: str, header: _Header | None, options: ReadOptions, skip: int
) -> tuple[Table, _Header | None] | None:
    """The table that this line would begin. Of the delimiters that fit, one that leaves no x, y or z empty wins."""
    fits = []
    for delimiter in DELIMITERS:
        cells = split(line, delimiter)
        named = _fitted(header, cells, delimiter) if header else None
        if not named and is_grid(len(cells), options) and len(cells) > 1:
            if all(is_number(cell) or is_missing(cell) for cell in cells):
                return Table(delimiter, len(cells), range(len(cells)), grid=True), None
            continue
        columns = [named.names.index(axis) for axis in "xyz"] if named else [skip, skip + 1, skip + 2]
        wanted = [cells[column] for column in columns if column < len(cells)]
        if len(wanted) == 3 and any(map(is_number, cells)) and all(is_number(c) or is_missing(c) for c in wanted):
            width = len(named.names) if named else max(extent(cells), skip + 3)
            fits.append((all(wanted), Table(delimiter, width, columns), named))
    if not fits:
        return None
    _, table, named = max(fits, key=lambda fit: fit[0])
    cells = split(line, table.delimiter)
    if cells == ["", *map(str, range(len(cells) - 1))]:
        raise InputError("its first column is an unnamed index: name the columns x, y and z, or pass --layout grid")
    is_title = header and (header.commented or (table.delimiter is None and table.width == 3))
    if header and not named and not is_title and options.layout is None:
        raise InputError(
            f"its header names {len(header.names)} columns, but its first row has {table.width}: mend it, or pass"
            f" --layout xyz or --layout {NUMBERED}"
        )
    return table, named


def _fitted(header: _Header, cells: list[str], delimiter: str | None) -> _Header | None:
    """The header with a name for each cell. Between spaces, a name may have several words, as `Point ID` has."""
    names, width = header.names, len(cells)
    if extent(cells) <= len(names) <= width:
        return header
    if delimiter or len(names) < width or width < 3:
        return None
    first = min(map(names.index, "xyz"))
    if set(names[first : first + 3]) != set("xyz"):
        return None
    if first == 0 or width == 3:
        return replace(header, names=names[first:][:width])
    is_id = cells[0].isdigit() or not is_number(cells[0])
    return replace(header, names=names[first - 1 :]) if is_id and len(names) - first == width - 1 else None


def _check_skipped(skipped: list[tuple[int, str]], start: _Start, options: ReadOptions) -> None:
    """The lines before the rows may be titles, but not damaged rows, nor names that are not x, y and z."""
    table = start.table
    filled = [(number, cells) for number, line in skipped if any(cells := split(line, table.delimiter))]
    for number, cells in filled:
        wanted = [cells[column] for column in table.columns] if extent(cells) == table.width else []
        words = [cell for cell in wanted if not (is_number(cell) or is_missing(cell))]
        if words and sum(map(is_number, wanted)) > (0 if start.header else len(wanted) / 2):
            raise InputError(f"line {number}: {words[0][:40]!r} is not a plain number")
    if not filled or start.header or table.grid or options.layout:
        return
    number = filled[-1][0]
    names = _names(dict(skipped)[number], table.delimiter)
    if len(names) != table.width or (not table.delimiter and any(map(is_number, names))):
        return
    cause = f"line {number} names no x, y and z among {', '.join(names)[:80]!r}"
    if table.width > 3:
        raise InputError(
            f"{cause}: rename them, or pass --layout xyz to take the first three columns, or --layout {NUMBERED} for"
            " the three after the first"
        )
    if not (any(map(is_number, names)) or _are_in_order(names)):
        raise InputError(f"{cause}: convert the columns to x, y and z, or pass --layout xyz if that is what they are")


def _are_in_order(names: list[str]) -> bool:
    """Whether three names differ only as those of axes do, like `Xw, Yw, Zw` and `V1, V2, V3`; or not at all."""
    lower = [name.lower() for name in names]
    differences = ["".join(letters) for letters in zip_longest(*lower, fillvalue=" ") if len(set(letters)) > 1]
    return differences in ([], ["xyz"], ["abc"], ["012"], ["123"])


def _names(line: str, delimiter: str | None) -> list[str]:
    """A unit in brackets belongs to the name before it."""
    cells = split(line if delimiter else re.sub(r"\s+(?=[(\[])", "", line), delimiter)
    return cells[: extent(cells)]


def _check_unnamed(lines: list[str], start: _Start, options: ReadOptions) -> None:
    table = start.table
    if start.header or table.grid or table.columns[0]:
        return
    rows = [cells[: table.width] for line in lines if len(cells := split(line, table.delimiter)) >= table.width]
    values = [
        [float(c.replace(",", ".")) if is_number(c) else np.nan for c in row]
        for row in rows
        if any(map(is_number, row[:3]))
    ]
    check_points(np.reshape(values, (-1, table.width)), options)


def _parse_header(line: str) -> _Header | None:
    bare = re.sub(r"^(?:columns|fields|format) ?[:=] *", "", line.strip().lower().lstrip("#/% "))
    for delimiter in DELIMITERS:
        cells = _names(bare, delimiter)
        matches = [_AXIS.fullmatch(cell.lstrip("#/ ")) for cell in cells]
        names = [_AS_AXIS.get(m[1], m[1]) if m else cell for cell, m in zip(cells, matches, strict=True)]
        if set("xyz") <= set(names):
            if any(names.count(axis) > 1 for axis in "xyz"):
                raise InputError(f"its header names a coordinate twice: {line.strip()[:80]!r}")
            if delimiter == "\t" and line.startswith("\t"):
                names.insert(0, "")
            return _Header(names, frozenset(m[2] for m in matches if m and m[2]), is_comment(line))
    return None
