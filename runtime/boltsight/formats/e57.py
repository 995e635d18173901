"""E57, through the `e57` package: all its scans as one frame, each moved by its pose. The standard fixes metres."""

import struct
from pathlib import Path
from xml.etree import ElementTree

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count, library
from boltsight.frame import Frame


def read_e57(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file, library("E57", extra="e57"):
        import e57

        signature, length = struct.unpack("<8s8xQ", file.read(24))
        if signature == b"ASTM-E57" and path.stat().st_size < length:
            raise InputError(f"it is truncated: {path.stat().st_size:,} of {length:,} bytes are there")
        scans = ElementTree.fromstring(e57.raw_xml(str(path))).iterfind(".//{*}points[@recordCount]")
        check_count(sum(int(scan.attrib["recordCount"]) for scan in scans), options.max_points)
        return [Frame(e57.read_points(str(path)).points, "m")]
