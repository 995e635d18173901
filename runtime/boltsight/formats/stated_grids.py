"""Text grids under lines of keys and values that give their scale: ESRI's ASCII grid, and Keyence's height CSV."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import HeightGrid, HeightMapFrame
from boltsight.formats.options import ReadOptions, check_count
from boltsight.formats.rows import DELIMITERS, Table, is_missing, is_number, split, whole_number
from boltsight.formats.thousands import with_commas_checked
from boltsight.frame import Frame

_MM = {"mm": 1.0, "um": 1e-3, "μm": 1e-3, "nm": 1e-6}
# The micro sign is the only prefix outside ASCII. In a Windows code page it is one or two bytes that are not UTF-8.
_UNREADABLE_PREFIX = re.compile("^\ufffd.?(?=m$)")
_KEYENCE_KEYS = {"xy calibration", "output image data"}

Keys = dict[str, list[str]]


def read_stated_grid(head: Sequence[str], rest: Iterable[str], options: ReadOptions) -> Frame | None:
    """None, with nothing taken from `rest`, where the file is neither."""
    for delimiter in DELIMITERS:
        keys, start = _keys(head, delimiter)
        for sizes, read in ((("nrows", "ncols"), _esri), (("vertical", "horizontal"), _keyence)):
            if all(keys.get(key) for key in sizes) and (read is _esri or keys.keys() & _KEYENCE_KEYS):
                rows, columns = (whole_number(keys[key][0], key) for key in sizes)
                if not check_count(rows * columns, options.max_points):
                    raise InputError("its grid has no cells")
                table = Table(delimiter, columns, range(columns), grid=True)
                lines = with_commas_checked(chain(head[start:], rest), table, options.decimal_comma)
                values = table.read(_without_spare_rows(lines, rows), options.max_points, start + 1)
                if len(values) != rows:
                    hint = ": is it truncated?" if len(values) < rows else ""
                    raise InputError(f"it has {len(values):,} rows where its header states {rows:,}{hint}")
                return read(values, keys, options)
    return None


def _without_spare_rows(lines: Iterable[str], rows: int) -> Iterator[str]:
    """Lines of bare separators are holes among the stated rows. After them, they are what a spreadsheet leaves."""
    for line in lines:
        yield line if rows > 0 or line.strip(' \t\n,;|"') else "\n"
        if line.strip(" \n"):
            rows -= 1


def _keys(head: Sequence[str], delimiter: str | None) -> tuple[Keys, int]:
    """The lines before the first that begins with a number or a hole, and how many they are.

    Keyence ends them with the name of what follows, so a later line of bare separators is a row of holes.
    """
    keys: Keys = {}
    for place, line in enumerate(head):
        name, *values = split(line.casefold(), delimiter) or [""]
        if is_number(name) or (is_missing(name) and (any(values) or (values and "height" in keys))):
            return keys, place
        keys[" ".join(name.split())] = values
    return keys, len(head)


def _number(keys: Keys, *names: str) -> float:
    text = next((keys[name][0] for name in names if keys.get(name)), "")
    if not is_number(text):
        raise InputError(f"its header has no number for {names[0]}")
    return float(text.replace(",", "."))


def _esri(values: np.ndarray, keys: Keys, options: ReadOptions) -> Frame:
    """Its rows run from north to south."""
    dx, dy = _number(keys, "cellsize", "dx"), _number(keys, "cellsize", "dy")
    x = _number(keys, "xllcenter", "xllcorner") + dx / 2 * ("xllcenter" not in keys)
    y = _number(keys, "yllcenter", "yllcorner") + dy / 2 * ("yllcenter" not in keys) + dy * (len(values) - 1)
    invalid = (*options.invalid, _number(keys, "nodata_value") if "nodata_value" in keys else -9999)
    return HeightMapFrame.of(HeightGrid(values, (dx, -dy, 1.0), (x, y, 0.0), invalid))


def _keyence(values: np.ndarray, keys: Keys, options: ReadOptions) -> Frame:
    if (content := (keys.get("output image data") or ["height"])[0]) != "height":
        raise InputError(f"it holds {content[:40]!r} data, not heights")
    pitch = _number(keys, "xy calibration")
    stated = [*keys["xy calibration"], ""][1], [*keys.get("unit", ()), ""][0]
    units = [_UNREADABLE_PREFIX.sub("u", unit) for unit in stated]
    if not all(unit in _MM for unit in units):
        raise InputError(f"its pitch and heights are in {units[0][:20]!r} and {units[1][:20]!r}, not in mm, um or nm")
    pitch *= _MM[units[0]]
    return HeightMapFrame.of(HeightGrid(values, (pitch, pitch, _MM[units[1]]), invalid=options.invalid), "mm")
