"""STL and OBJ. A flat face has only its corners, so the surface is sampled as a scanner would."""

import io
import logging
from itertools import pairwise
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count, library
from boltsight.formats.rows import Table, as_text
from boltsight.frame import MM_PER_UNIT, Frame

# Over 30 samples across an M6 head. A large mesh gets them farther apart, and its result says what that could show.
_SPACING_MM, _MOST_SAMPLES = 0.3, 10_000_000
_FARTHEST = 1e12
_STL_HEADER_BYTES, _STL_FACE_BYTES = 84, 50


def read_stl(path: Path, options: ReadOptions) -> list[Frame]:
    """Its distinct vertices in the file's order, and then the samples."""
    import trimesh

    content = path.read_bytes()
    faces = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    # trimesh takes a binary file of the wrong length for text, and reads text up to its last whole solid.
    if len(content) != _STL_HEADER_BYTES + faces * _STL_FACE_BYTES:
        content = content.decode("utf-8-sig", "replace").lower().encode()
        if b"\0" in content or content.rfind(b"endsolid") <= content.rfind(b"vertex"):
            raise InputError("it is truncated, damaged or not STL: its faces do not end where it does")
    logging.getLogger("trimesh").disabled = True
    with library("STL"), np.errstate(all="ignore"):
        solids = trimesh.load_scene(io.BytesIO(content), "stl", process=False).geometry.values()
        corners = np.concatenate([np.empty((0, 3)), *(solid.vertices for solid in solids)])
    vertices = corners[np.sort(np.unique(corners, axis=0, return_index=True)[1])]
    return [_sampled(vertices, corners.reshape(-1, 3, 3), options)]


def read_obj(path: Path, options: ReadOptions) -> list[Frame]:
    """A row for each `v` line, and then the samples. trimesh's reader would leave out and reorder vertices."""
    lines, faces = list[str](), list[tuple[int, int, int]]()
    with as_text(path.open("rb")) as text:
        for number, line in enumerate(text, 1):
            match line.partition("#")[0].split():
                case ["v", *values]:
                    lines.append(" ".join(values[:3] or ["v"]) + "\n")
                    check_count(len(lines), options.max_points)
                case ["f", *corners]:
                    faces += _fan(corners, len(lines), number)
    try:
        vertices = Table(None, 3, range(3)).read(lines, options.max_points)
    except InputError as error:
        raise InputError(f"among its `v` lines, {error}") from None
    if not len(vertices) or (faces and max(map(max, faces)) >= len(vertices)):
        raise InputError("it is truncated, damaged or not OBJ: it lacks vertices")
    return [_sampled(vertices, vertices[np.array(faces, int).reshape(-1, 3)], options)]


def _fan(corners: list[str], vertices_so_far: int, line: int) -> list[tuple[int, int, int]]:
    """A face's triangles. Its vertices count from 1, or back from the last one so far."""
    try:
        numbers = [int(corner.partition("/")[0]) for corner in corners]
    except ValueError:
        numbers = []
    rows = [number - 1 if number >= 0 else vertices_so_far + number for number in numbers]
    if len(rows) < 3 or min(rows) < 0:
        raise InputError(f"line {line} is not a face of three or more of its vertices")
    return [(rows[0], *pair) for pair in pairwise(rows[1:])]


def _sampled(vertices: np.ndarray, triangles: np.ndarray, options: ReadOptions) -> Frame:
    check_count(len(vertices), options.max_points)
    if options.as_stored or options.units is None:
        return Frame(vertices)
    from boltsight.formats.mesh_scan import scan_mesh  # which loads Numba

    if not (np.abs(triangles) < _FARTHEST).all():
        raise InputError("some of its faces have corners that are not finite, or absurdly far away")
    most = min(_MOST_SAMPLES, options.max_points - len(vertices))
    return Frame(np.concatenate([vertices, scan_mesh(triangles, _SPACING_MM / MM_PER_UNIT[options.units], most)]))
