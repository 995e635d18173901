"""PLY: ASCII and binary of either byte order. Only the vertices are kept, but all of the file must be there."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import Fields, check_count
from boltsight.formats.rows import as_text, header_lines, read_counted, whole_number
from boltsight.frame import MAX_POINTS

#: How the files that `write_ply` made are known.
SIGNATURE = "Written by boltsight."

_NAMES = {"b": "char", "B": "uchar", "h": "short", "H": "ushort", "i": "int", "I": "uint", "f": "float", "d": "double"}
_CODES = {name: code for code, name in _NAMES.items()} | {np.dtype(code).name: code for code in "bBhHiIqQfd"}
_ORDERS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass(frozen=True)
class _Property:
    name: str
    code: str
    #: For a list, the type of its length.
    length_code: str | None = None


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def read_ply(file: BinaryIO, max_points: int = MAX_POINTS) -> Fields:
    """The scalar properties of the vertices."""
    order, elements, lines = _header(file)
    vertex = next((element for element in elements if element.name in ("vertex", "vertices")), None)
    if vertex is None or all(entry.length_code for entry in vertex.properties):
        raise InputError("it has no vertices")
    check_count(vertex.count, max_points)
    names = [entry.name for entry in vertex.properties if not entry.length_code]
    if order is None:
        with as_text(file) as text:
            return dict(zip(names, _ascii(text, elements, vertex, lines + 1).T, strict=True))

    body, start = file.read(), 0
    for element in elements:
        end = _skip(body, start, element, order)
        if element is vertex:
            rows = _scalars(body, start, vertex, order)
        start = end
    if body[start:].strip(b"\0\r\n "):
        raise InputError(f"it has {len(body) - start:,} bytes more than its header accounts for")
    return {name: rows[f"f{place}"] for place, name in enumerate(names)}


def write_ply(path: Path, points: np.ndarray, *, comment: str = "", **fields: np.ndarray) -> None:
    """Binary PLY of (N, 3) points, as float32 where that loses nothing, and of further columns."""
    narrow = np.array_equal(points.astype(np.float32), points, equal_nan=True)
    columns = dict(zip("xyz", points.T.astype("f" if narrow else "d"), strict=True)) | fields
    rows = np.rec.fromarrays(list(columns.values()), [(name, "<" + data.dtype.char) for name, data in columns.items()])
    header = ["ply", "format binary_little_endian 1.0", f"comment {SIGNATURE} {comment}".strip()]
    header += [f"element vertex {len(rows)}", *(f"property {_NAMES[c.dtype.char]} {n}" for n, c in columns.items())]
    path.write_bytes("\n".join([*header, "end_header\n"]).encode() + rows.tobytes())


def _header(file: BinaryIO) -> tuple[str | None, list[_Element], int]:
    """The byte order (None for ASCII), the elements, and the number of lines."""
    encoding, elements, lines = "", list[_Element](), header_lines(file)
    if next(lines) != ["ply"]:
        raise InputError("it is not PLY: the first line is not 'ply'")
    for number, words in enumerate(lines, 2):  # noqa: B007
        match words:
            case ["end_header"]:
                break
            case ["format", encoding, _]:
                pass
            case ["element", name, count]:
                elements.append(_Element(name, whole_number(count, f"the count of {name}")))
            case ["property", "list", length, kind, name] if elements and _CODES.get(length, "f") not in "fd":
                elements[-1].properties.append(_Property(name, _code(kind), _code(length)))
            case ["property", kind, *name_words] if elements and name_words:
                elements[-1].properties.append(_Property(" ".join(name_words), _code(kind)))
            case ["element" | "property", *_]:
                raise InputError(f"its header has the malformed line {' '.join(words)[:60]!r}")
    if encoding not in _ORDERS:
        raise InputError(f"its format {encoding[:40]!r} is not one of {', '.join(_ORDERS)}")
    return _ORDERS[encoding], elements, number


def _code(kind: str) -> str:
    if kind not in _CODES:
        raise InputError(f"its header has the unknown type {kind[:40]!r}")
    return _CODES[kind]


def _ascii(text: Iterator[str], elements: list[_Element], vertex: _Element, line: int) -> np.ndarray:
    filled = (row for row in text if not row.isspace())
    width = sum(not entry.length_code for entry in vertex.properties)
    for element in elements:
        if element is vertex:
            rows = filled if width == len(vertex.properties) else (_without_lists(row, vertex) for row in filled)
            values = read_counted(rows, vertex.count, width, range(width), line)
        elif element.properties and sum(1 for _ in islice(filled, element.count)) < element.count:
            raise InputError(f"it is truncated within its {element.name} element")
        line += element.count
    if next(filled, None):
        raise InputError("it has more rows than its header accounts for")
    return values


def _without_lists(row: str, element: _Element) -> str:
    words, kept = iter(row.split()), []
    for entry in element.properties:
        word = next(words, "")
        if entry.length_code:
            list(islice(words, whole_number(word, f"the length of {entry.name}")))
        else:
            kept.append(word)
    return " ".join([*kept, *words]) + "\n"


def _scalars(body: bytes, start: int, element: _Element, order: str) -> np.ndarray:
    """An element's rows without their lists. `_skip` has seen that they are all there."""
    record = np.dtype([("", order + entry.code) for entry in element.properties if not entry.length_code])
    if not any(entry.length_code for entry in element.properties):
        return np.frombuffer(body, record, element.count, start)
    kept = bytearray()
    for _ in range(element.count):
        starts = _row(body, start, element, order)
        for entry, (first, last) in zip(element.properties, pairwise(starts), strict=True):
            kept += b"" if entry.length_code else body[first:last]
        start = starts[-1]
    return np.frombuffer(kept, record)


def _skip(body: bytes, start: int, element: _Element, order: str) -> int:
    """Where an element ends. Rows whose lists are all as long as the first row's are not walked one by one."""
    if not element.count:
        return start
    *starts, first_end = _row(body, start, element, order)
    lengths = [
        (at, entry.length_code) for at, entry in zip(starts, element.properties, strict=True) if entry.length_code
    ]
    stride = first_end - start
    end = start + stride * element.count
    if end <= len(body) and all(
        np.ptp(np.ndarray(element.count, order + code, body, at, stride)) == 0 for at, code in lengths
    ):
        return end
    if not lengths:
        raise InputError(f"it is truncated: {(len(body) - start) // stride:,} of {element.count:,} {element.name} rows")
    for _ in range(element.count):
        start = _row(body, start, element, order)[-1]
    return start


def _row(body: bytes, start: int, element: _Element, order: str) -> list[int]:
    """Where each property of a row starts, and where the row ends."""
    starts = [start]
    for entry in element.properties:
        at, items = starts[-1], 1
        if entry.length_code:
            at += struct.calcsize(entry.length_code)
            items = int.from_bytes(body[starts[-1] : at], "big" if order == ">" else "little")
        starts.append(at + items * struct.calcsize(entry.code))
    if starts[-1] > len(body):
        raise InputError(f"it is truncated within its {element.name} element")
    return starts
