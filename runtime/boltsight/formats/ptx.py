"""Leica's PTX: all its scans as one frame, each moved by its matrix. It does not state its units."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count, one_viewpoint
from boltsight.formats.rows import as_text, read_counted, whole_number
from boltsight.frame import Frame

_HEADER_LINES = 10


def read_ptx(path: Path, options: ReadOptions) -> list[Frame]:
    scans, positions, total, line = [], [], 0, 1
    with as_text(path.open("rb")) as text:
        lines = (each for each in text if not each.isspace())
        while sizes := list(islice(lines, 2)):
            columns, rows = (whole_number(each.strip(), "a scan's size") for each in (sizes[0], sizes[-1]))
            total = check_count(total + columns * rows, options.max_points)
            read_counted(lines, 4, 3, range(3), line + 2)
            matrix = read_counted(lines, 4, 4, range(4), line + 6)
            if not (np.abs(matrix) < 1e12).all() or not np.allclose(matrix[:, 3], (0, 0, 0, 1)):
                raise InputError(f"line {line + 6}: a scan's matrix must be finite, and have its shift in the last row")
            scans.append(_moved(_rows(lines, columns * rows, line + _HEADER_LINES), matrix))
            positions.append(matrix[3, :3])
            line += _HEADER_LINES + columns * rows
    if not scans:
        raise InputError("it is empty")
    return [Frame(np.concatenate(scans), viewpoint=one_viewpoint(positions))]


def _rows(lines: Iterator[str], count: int, first_line: int) -> np.ndarray:
    """Some writers leave the colour out of the rows without a return, so each is cut after its intensity."""
    cut = (" ".join(line.split(None, 4)[:4]) + "\n" for line in lines)
    return read_counted(cut, count, 4, range(3), first_line)


def _moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    points[~points.any(axis=1)] = np.nan
    with np.errstate(invalid="ignore", over="ignore"):
        return points @ matrix[:3, :3] + matrix[3, :3]
