"""Lines of delimited numbers, as text files and the ASCII bodies of PLY and PCD hold them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO, TextIO

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import check_count

#: In the order of trial. None is any white space; a comma comes last, as it may be the decimal mark.
DELIMITERS = (";", "|", "\t", None, ",")

_BLOCK_CELLS = 1 << 18
_HEADER_LINES = 10_000
_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*|,[0-9]+)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?|nan)", re.I)
# How spreadsheets, R and Microsoft's C library write a missing number.
_SHEET_ERROR = r"#(?:n/a|(?:div/0|value|num|ref|name|null)[!?])"
_MISSING = re.compile(rf"|na|n/a|null|{_SHEET_ERROR}|-?nan\(\w*\)|-?1\.#\w+", re.I)
# Dassault's exports set each scan line between G08 and G09.
_COMMENT = re.compile(rf'[\s"]*(?!{_SHEET_ERROR})(?:#|//|G0[89]\s*$)', re.I)
_SUMMARIES = {"total", "totals", "sum", "mean", "average"}


def as_text(file: BinaryIO) -> TextIO:
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def split(line: str, delimiter: str | None) -> list[str]:
    """A line's cells, without quotes or padding. A delimiter of None is any white space."""
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        spaced = line if delimiter else " ".join(line.split())
        return [cell.strip() for cell in next(csv.reader([spaced], delimiter=delimiter or " ", skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"a line cannot be split into cells ({error})") from error


def extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


@dataclass(frozen=True)
class Table:
    """Rows of `width` cells, of which those at `columns` are wanted."""

    delimiter: str | None
    width: int
    columns: Sequence[int]
    #: In a grid, a line of empty cells is a row without measurements. Elsewhere it is a blank line.
    grid: bool = False

    def read(self, lines: Iterable[str], max_points: int, first_line: int = 1) -> np.ndarray:
        """(rows, columns) float64, with NaN for a missing number. Anything else that is no number is an error."""
        blocks, points, marks = [np.empty((0, len(self.columns)))], 0, set[str]()
        source, tail = iter(lines), list[str]()
        while block := list(islice(source, max(1, _BLOCK_CELLS // self.width))):
            values = self._plain(block, marks)
            blocks.append(self._careful(block, first_line, marks) if values is None else values)
            points = check_count(points + len(blocks[-1]) * (len(self.columns) if self.grid else 1), max_points)
            first_line, tail = first_line + len(block), (tail + block)[-64:]
        self._check_last_number(tail)
        return np.concatenate(blocks)

    def _plain(self, block: list[str], marks: set[str]) -> np.ndarray | None:
        """NumPy's parser, which is ten times faster, where every cell is a number or empty."""
        text = "".join(block)
        found = {mark for mark in ".," if mark in text and mark != self.delimiter}
        if text.isspace() or len(marks | found) > 1 or ("," in found and re.search(",(?![0-9])", text)):
            return None
        try:
            lines = self._filled(text.replace(",", ".") if "," in found else text).split("\n")
            values = np.loadtxt(lines, delimiter=self.delimiter, comments=None, quotechar='"', ndmin=2)
        except ValueError:
            return None
        holes = np.isnan(values)
        # A line of bare separators is no row, except in a grid; nor are trailing separators cells.
        if values.shape[1] < self.width or not holes[:, self.width :].all() or (holes.all(1).any() and not self.grid):
            return None
        marks |= found
        return values[:, self.columns]

    def _filled(self, text: str) -> str:
        """With `nan` in each empty cell. Pairs overlap in a run of separators, so they are replaced twice."""
        text = f"\n{text}\n"
        if mark := self.delimiter:
            for before, after in ((mark, mark), (mark, mark), ("\n", mark), (mark, "\n")):
                text = text.replace(before + after, f"{before}nan{after}")
        return text

    def _careful(self, block: list[str], first_line: int, marks: set[str]) -> np.ndarray:
        rows = []
        for number, line in enumerate(block, first_line):
            cells = split(line, self.delimiter)
            if is_comment(line) or not (any(cells) or (self.grid and len(cells) > 1)):
                continue
            if cells[0].lower() in _SUMMARIES:
                raise InputError(f"line {number} is a row of totals, not a point: delete it")
            if not extent(cells) <= self.width <= len(cells):
                cause = ": the file is truncated or damaged" if len(cells) < self.width else ""
                raise InputError(f"line {number} has {len(cells)} values where {self.width} are expected{cause}")
            rows.append([_value(cells[column], number, marks) for column in self.columns])
        return np.array(rows).reshape(-1, len(self.columns))

    def _check_last_number(self, tail: list[str]) -> None:
        """A cut inside the very last number shows only as fewer decimals than all the rows before it have."""
        if len(tail) < 9 or tail[-1][-1:].isspace():
            return
        *before, last = [re.search(r"[.,]([0-9]*)$|$", (split(line, self.delimiter) or [""])[-1]) for line in tail]
        decimals = {len(match[1] or "") for match in before if match}
        padded = any(match and match[0].endswith("0") for match in before)
        if padded and len(decimals) == 1 and last and last.string and len(last[1] or "") < min(decimals):
            raise InputError("it ends in the middle of a number: the file is truncated")


def _value(cell: str, line: int, marks: set[str]) -> float:
    if is_missing(cell):
        return np.nan
    if not is_number(cell):
        raise InputError(f"line {line}: {cell[:40]!r} is not a plain number")
    marks.update(mark for mark in ".," if mark in cell)
    if len(marks) > 1:
        raise InputError(
            f"line {line}: {cell[:40]!r} is ambiguous, as the file has both decimal points and commas;"
            " save it without thousands separators"
        )
    return float(cell.replace(",", "."))


def read_counted(lines: Iterable[str], count: int, width: int, columns: Sequence[int], first_line: int) -> np.ndarray:
    """The next `count` rows that a header promised, parted by white space or, as PDAL writes them, by commas."""
    filled = (line for line in lines if not line.isspace())
    first = list(islice(filled, min(count, 1)))
    delimiter = "," if first and first[0].count(",") == width - 1 else None
    values = Table(delimiter, width, columns).read(chain(first, islice(filled, count - len(first))), count, first_line)
    if len(values) < count:
        raise InputError(f"it is truncated: {len(values):,} of {count:,} points are there")
    return values


def header_lines(file: BinaryIO) -> Iterator[list[str]]:
    """The lower-case words of each line, for a caller that stops at the header's last."""
    for _ in range(_HEADER_LINES):
        line = file.readline(1 << 16)
        if not line:
            raise InputError("it ends before its header does: it is empty, truncated or of another format")
        yield line.decode("utf-8-sig", "replace").lower().split()
    raise InputError(f"its header does not end within {_HEADER_LINES:,} lines")


def whole_number(word: str, name: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", word):
        raise InputError(f"{name} is {word[:40]!r}, not a count")
    return int(word)
