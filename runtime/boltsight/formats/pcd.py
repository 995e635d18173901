"""The Point Cloud Library's PCD: ascii, binary and binary_compressed."""

import struct
from dataclasses import dataclass
from typing import BinaryIO

import lzf
import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import Fields, check_count, check_unpacked, one_viewpoint, xyz
from boltsight.formats.rows import as_text, header_lines, is_number, read_counted, whole_number
from boltsight.frame import MAX_POINTS, Frame

_TYPES = {"f4", "f8", *(kind + size for kind in "iu" for size in "1248")}
_MOST_VALUES = 1 << 16
# LZF's longest back reference turns 3 bytes into 264.
_LZF_RATIO = 88


@dataclass(frozen=True)
class _Field:
    name: str
    dtype: np.dtype
    count: int
    #: The values, and the bytes, that come before it in a point.
    column: int
    offset: int


def read_pcd(file: BinaryIO, max_points: int = MAX_POINTS) -> Fields:
    """Each field's first value."""
    return _body(file, *_header(file), max_points)


def read_pcd_frame(file: BinaryIO, max_points: int) -> Frame:
    header, lines = _header(file)
    position = [float(word.replace(",", ".")) for word in header.get("viewpoint", ())[:3] if is_number(word)]
    viewpoint = one_viewpoint([np.array(position)]) if len(position) == 3 else None
    return Frame(xyz(_body(file, header, lines, max_points)), viewpoint=viewpoint)


def _header(file: BinaryIO) -> tuple[dict[str, list[str]], int]:
    """Its words by key, and its number of lines."""
    header = {}
    for line, words in enumerate(header_lines(file), 1):  # noqa: B007
        if words:
            header[words[0]] = words[1:]
        if "data" in header:
            break
    return header, line


def _body(file: BinaryIO, header: dict[str, list[str]], line: int, max_points: int) -> Fields:
    count, fields = check_count(_point_count(header), max_points), _fields(header)
    last = fields[-1]
    stride = last.offset + last.count * last.dtype.itemsize
    if not count:
        if header["data"] != ["binary_compressed"]:
            _refuse_more(file.read(), count)
        return {entry.name: np.empty(0, entry.dtype) for entry in fields}
    match header["data"]:
        case ["ascii"]:
            with as_text(file) as text:
                values = read_counted(text, count, last.column + last.count, [e.column for e in fields], line + 1)
                _refuse_more("".join(text).encode(), count)
            return {entry.name: column for entry, column in zip(fields, values.T, strict=True)}
        case ["binary"]:
            body = file.read()
            if len(body) < count * stride:
                raise InputError(f"it is truncated: {len(body) // stride:,} of {count:,} points are there")
            if len(body) % stride == 0:
                _refuse_more(body[count * stride :], count)
            return {entry.name: np.ndarray(count, entry.dtype, body, entry.offset, stride) for entry in fields}
        case ["binary_compressed"]:
            return _compressed(file.read(), count, fields, max_points)
    raise InputError(f"its DATA is {' '.join(header['data'])[:40]!r}, not ascii, binary or binary_compressed")


def _refuse_more(rest: bytes, count: int) -> None:
    """PCL pads a file with zeros. Anything else is points that a writer left out of its header."""
    if rest.strip(b"\0\r\n\t "):
        raise InputError(f"it holds more than the {count:,} points that its header states")


def _point_count(header: dict[str, list[str]]) -> int:
    given = {
        key: whole_number(" ".join(header[key]), key.upper()) for key in header.keys() & {"points", "width", "height"}
    }
    grid = given.get("width", 0) * given.get("height", 1)
    if not given.keys() & {"points", "width"}:
        raise InputError("its header has neither POINTS nor WIDTH")
    if grid and given.get("points", grid) != grid:
        raise InputError(f"its POINTS ({given['points']:,}) is not WIDTH x HEIGHT ({grid:,})")
    return given.get("points", grid)


def _fields(header: dict[str, list[str]]) -> list[_Field]:
    names = header.get("fields") or header.get("columns") or []
    defaults = {"size": "4", "type": "f", "count": "1"}
    lists = [header.get(key, [default] * len(names)) for key, default in defaults.items()]
    if any(len(entries) != len(names) for entries in lists):
        raise InputError("its FIELDS, SIZE, TYPE and COUNT differ in length")
    fields, column, offset = [], 0, 0
    for name, size, kind, word in zip(names, *lists, strict=True):
        count = whole_number(word, f"the COUNT of {name}")
        if kind + size not in _TYPES:
            raise InputError(f"its field {name} has the unknown TYPE {kind.upper()} of SIZE {size}")
        if count or name in ("x", "y", "z"):  # as in PCL, a field of COUNT 0 takes no room; a coordinate must
            fields.append(_Field(name, np.dtype("<" + kind + size), max(count, 1), column, offset))
            column, offset = column + fields[-1].count, offset + fields[-1].count * int(size)
    if not 0 < column <= _MOST_VALUES:
        raise InputError(f"its points have {column:,} values each")
    return fields


def _compressed(body: bytes, count: int, fields: list[_Field], max_points: int) -> Fields:
    """The body is one field after another. PCL leaves its `_` padding out of it, and other writers do not."""
    packed, size = struct.unpack("<II", body[:8].ljust(8, b"\xff"))
    if len(body) < 8 + packed:
        raise InputError("it is truncated within its compressed data")
    for stored in (fields, [entry for entry in fields if entry.name != "_"]):
        widths = [entry.count * entry.dtype.itemsize for entry in stored]
        if 0 < size == count * sum(widths) <= _LZF_RATIO * packed:
            break
    else:
        raise InputError(f"its compressed data, of {size:,} bytes, does not hold {count:,} points")
    check_unpacked(size, count, max_points)
    try:
        data = lzf.decompress(body[8 : 8 + packed], size)
    except ValueError:
        data = None
    if data is None or len(data) != size:
        raise InputError("its compressed data is damaged")
    starts = np.cumsum([0, *widths[:-1]]) * count
    return {
        entry.name: np.ndarray(count, entry.dtype, data, start, width)
        for entry, start, width in zip(stored, starts, widths, strict=True)
    }
