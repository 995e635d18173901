"""The list of faults that people have really put in, as a spreadsheet saves it."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from boltsight.errors import InputError
from boltsight.frame import Vector
from boltsight.reference import Reference

#: What may be done to a fastener, and what may be done beside them.
ON_FASTENERS = ("loose", "missing", "unlocked")
BESIDE_THEM = ("added", "removed")

# No list of faults is larger. It keeps a scan that was given by mistake out of the memory.
_MOST_BYTES = 4 << 20
_DELIMITERS = ",;\t|"
# Each column by the names that it may have, in small letters and without any marks.
_COLUMNS = {
    **dict.fromkeys(("id", "bolt", "boltid", "fastener"), "id"),
    **dict.fromkeys(("fault", "verdict"), "fault"),
    **dict.fromkeys(("turndeg", "turn"), "turn_deg"),
    **dict.fromkeys(("liftmm", "lift"), "lift_mm"),
    **dict.fromkeys(("scan", "file", "pass"), "scan"),
    **{axis: axis for axis in "xyz"},
}
_SYNONYMS = {"turned": "loose", "turn": "loose", "lifted": "loose", "lift": "loose", "stone": "added"}
# What people and programs write in a cell that has no value.
_NOTHING = ("", "-", "n/a", "na", "nan", "null", "none")
# A number may have its unit after it. A degree sign that is not in UTF-8 is read as U+FFFD.
_UNITS = {"turn_deg": "(?:°|\ufffd|deg)?", "lift_mm": "(?:mm)?"}
# Such a number is either a thousand and more, or has three decimals.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d\d?)?")


@dataclass(frozen=True)
class SeededFault:
    #: The file and the line that list it.
    where: str
    #: One of `ON_FASTENERS`, with an `id`; or one of `BESIDE_THEM`, with a `center` in the reference's units.
    fault: str
    id: str | None = None
    center: Vector | None = None
    turn_deg: float | None = None
    lift_mm: float | None = None
    #: The file or the pass that has it. None for all.
    scan: str | None = None


def read_seeded(path: Path, reference: Reference) -> list[SeededFault]:
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES or content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: this is no list in text; save the sheet as CSV")
    text = content.decode(json.detect_encoding(content), "replace")
    delimiter, header_line, header = _header(text, path)
    columns = list(map(_column, header))
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise InputError(f"{path}, line {header_line}: two columns mean `{twice[0]}`")
    faults = []
    for line, cells in _rows(text, delimiter, path):
        if line <= header_line or not any(cells) or list(map(_column, cells)) == columns:
            continue
        where = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise InputError(f"{where}: it has more cells than the header. Is a `{delimiter}` in a value not quoted?")
        row = {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell.lower() not in _NOTHING}
        try:
            faults += [_fault(row, where, reference, "," if delimiter == ";" else ".")] if row else []
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    if not faults:
        raise InputError(f"{path}: it lists no fault under its header in line {header_line}")
    return faults


def _header(text: str, path: Path) -> tuple[str, int, Sequence[str]]:
    """The delimiter, and the first line that it splits into the columns that are needed. A title may stand above."""
    for delimiter in _DELIMITERS:
        for line, cells in _rows(text, delimiter, path):
            columns = set(map(_column, cells))
            if "fault" in columns and columns & {"id", "x"}:
                return delimiter, line, cells
    raise InputError(f"{path}: no line names the columns `id` and `fault`")


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each with the line that it begins in."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if not "".join(cells[:1]).startswith("# "):
                yield line, list(map(_plain, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}") from None


def _plain(cell: str) -> str:
    """Without odd spaces, and without the `'` by which a spreadsheet keeps text from being a formula."""
    return unicodedata.normalize("NFKC", cell).strip().removeprefix("'")


def _column(name: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[^a-z]", "", name.lower()))


def _fault(row: Mapping[str, str], where: str, reference: Reference, decimal_mark: str) -> SeededFault:
    if "fault" not in row:
        raise InputError("it names no fault. List only the faults, one in each line")
    word = row["fault"].lower()
    fault = _SYNONYMS.get(word, word)
    if fault == "removed" and "x" not in row:
        fault = "missing"
    if fault not in (*ON_FASTENERS, *BESIDE_THEM):
        raise InputError(f"the fault is {row['fault']!r}, and not one of {', '.join(ON_FASTENERS + BESIDE_THEM)}")
    if fault in BESIDE_THEM:
        if not row.keys() >= set("xyz"):
            raise InputError(f"a thing that was {fault} needs its x, y and z in the reference")
        x, y, z = (_number(row[axis], axis, decimal_mark) for axis in "xyz")
        return SeededFault(where, fault, center=(x, y, z), scan=row.get("scan"))
    turn_deg, lift_mm = (_number(row[name], name, decimal_mark) if name in row else None for name in _UNITS)
    return SeededFault(where, fault, _id(row.get("id"), reference), None, turn_deg, lift_mm, row.get("scan"))


def _id(given: str | None, reference: Reference) -> str:
    if given is None:
        raise InputError("it has no id")
    if given in reference.by_id:
        return given
    alike = [name for name in reference.by_id if _plain(name).casefold() == given.casefold()]
    if len(alike) != 1:
        advice = ". Save the sheet as CSV in UTF-8" if "\ufffd" in given else ""
        raise InputError(f"{reference.name} has no bolt {given!r}{advice}")
    return alike[0]


def _number(cell: str, column: str, decimal_mark: str) -> float:
    """`decimal_mark` is the usual one beside the file's delimiter. The other is taken too, where that is no guess."""
    text = re.sub(f"{_UNITS.get(column, '')}$", "", cell.lower().replace(" ", "")).replace("\u2212", "-")
    if (match := _AMBIGUOUS.fullmatch(text)) and match[1] != decimal_mark:
        whole, decimal = text.replace(match[1], ""), text.replace(match[1], decimal_mark)
        raise InputError(f"the {column} {cell!r} could mean {whole} or {decimal}; write one of those")
    if "." in text and "," in text:
        text = text.replace(min(".,", key=text.rindex), "")
    if not _NUMBER.fullmatch(text := text.replace(",", ".")):
        raise InputError(f"the {column} {cell!r} is no number")
    return float(text)
