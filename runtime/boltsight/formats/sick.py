"""SICK's iCon buffers, as Ranger and Ruler save them: a `.dat` of bare numbers, and an `.xml` that describes it."""

from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import HeightGrid, HeightMapFrame
from boltsight.formats.options import ReadOptions, check_count, library
from boltsight.frame import Frame, Units

_RANGE_NAMES = ("range", "range r")
_RANGE_TYPES: dict[str, np.dtype] = {"WORD": np.dtype("<u2"), "FLOAT": np.dtype("<f4")}
_UNITS: dict[str, Units | None] = {"millimeter": "mm", "meter": "m", "": None}
# SICK's value for a cell in which no laser line was found.
_MISSING = 0.0


def description_of(path: Path) -> Path | None:
    """The `.xml` beside a SICK `.dat`. None for any other file."""
    if path.suffix.lower() != ".dat":
        return None
    for xml in (path.with_suffix(".xml"), path.with_suffix(".XML")):
        with suppress(OSError):
            if xml.is_file() and b"<icon_data_format" in xml.read_bytes():
                return xml
    return None


def read_sick(path: Path, options: ReadOptions) -> list[Frame]:
    """The ranges, which must be rectified: only then do a column and a row give x and y."""
    with library("a SICK buffer with a whole .xml"):
        root = ElementTree.parse(description_of(path) or path).getroot()
        component, ranges = _find_ranges(root)
        traits = _parameters(component.find("genistreamtraits"))
        if (mode := traits.get("output mode", "not stated")).lower() != "rectified c":
            raise InputError(f"its output mode is {mode[:40]}: save it calibrated and rectified (RectifiedC)")
        if (unit := traits.get("unit", "").lower()) not in _UNITS:
            raise InputError(f"its unit is {unit[:40]!r}, not millimeter or meter")
        # A frame that was ended early has fewer rows than were asked for.
        rows = _parameters(root.find("genistream")).get("delivered frame height") or traits["height"]
        heights = _heights(path, root, ranges, int(rows), options.max_points)
        dx, dy, dz = (float(traits[f"{axis} axis range scale"]) for axis in "abc")
        x, y, z = (float(traits[f"{axis} axis range offset"]) for axis in "abc")
        invalid = [*options.invalid, _MISSING]
        if traits.get("c axis range missing") == "true":
            invalid.append(float(traits["c axis range missing value"]))
    if heights.dtype.kind == "f":  # these are scaled already
        dz, z = 1.0, 0.0
    return [HeightMapFrame.of(HeightGrid(heights, (dx, dy, dz), (x, y, z), invalid), _UNITS[unit])]


def _parameters(element: Element | None) -> dict[str, str]:
    found = [] if element is None else element.findall("parameter")
    return {each.get("name", ""): (each.text or "").strip() for each in found}


def _find_ranges(root: Element) -> tuple[Element, Element]:
    """The subcomponent of ranges, after the component that holds it."""
    found = [
        (component, part)
        for component in root.iter("component")
        for part in component.iter("subcomponent")
        if part.get("name", "").lower() in _RANGE_NAMES and part.get("valuetype") in _RANGE_TYPES
    ]
    if len(found) != 1:
        raise InputError(f"its .xml describes {len(found)} range images of WORD or FLOAT, where one is needed")
    return found[0]


def _heights(path: Path, root: Element, ranges: Element, stated_rows: int, max_points: int) -> np.ndarray:
    """The file holds all rows of one subcomponent, then all rows of the next."""
    if (layout := _parameters(root)["layout"]) != "SUBCOMPONENT":
        raise InputError(f"its layout is {layout[:40]!r}: save it with the layout SUBCOMPONENT")
    parts = list(root.iter("subcomponent"))
    row_bytes = [int(_parameters(part)["size"]) for part in parts]
    size = path.stat().st_size
    rows, left_over = divmod(size, sum(row_bytes))
    if left_over or rows < stated_rows:
        raise InputError(
            f"its {size:,} bytes are not {stated_rows:,} rows of {sum(row_bytes):,}: it is truncated, or the .xml"
            " belongs to another scan"
        )
    place = parts.index(ranges)
    kind, columns = _RANGE_TYPES[ranges.attrib["valuetype"]], int(_parameters(ranges)["width"])
    if columns * kind.itemsize != row_bytes[place]:
        raise InputError(f"its .xml gives {row_bytes[place]:,} bytes to {columns:,} ranges: save them unpacked")
    count = check_count(rows * columns, max_points)
    return np.fromfile(path, kind, count, offset=rows * sum(row_bytes[:place])).reshape(rows, columns)
