"""A folder for each class, of meshes or clouds with z up."""

import io
import re
from pathlib import Path

import numpy as np
import trimesh

from boltsight.cloud import admit
from boltsight.errors import InputError
from boltsight.formats import is_scan, read_frame
from boltsight.frame import MM_PER_UNIT
from boltsight.objects.boxes import upright_box
from boltsight.objects.shapes import ShapeLayout
from boltsight_training.objects.meshes import surface_points

MESH_SUFFIXES = (".off", ".obj", ".stl")
FEWEST_POINTS = 16

_PLY_FACES = re.compile(rb"^element\s+face\s+0*[1-9]", re.MULTILINE)


def read_folders(
    root: Path, split: str, layout: ShapeLayout, units: str | None
) -> tuple[list[np.ndarray], list[int], tuple[str, ...], list[np.ndarray]]:
    """Samples, labels, class names, and each shape's length, width and height in metres (NaN without units).

    Where a class folder has `train` or `test` inside, as ModelNet's do, only that split's files are read.
    """
    folders = sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith((".", "__")))
    if not folders:
        raise InputError(f"{root}: holds neither {split}.npz nor a folder for each class")
    clouds, labels, extents_m = [], [], []
    for label, folder in enumerate(folders):
        if folder.name == "unknown":
            raise InputError(f"{folder}: 'unknown' is the label of things of no class; move or rename this folder")
        for path in _files(folder, split):
            points, stated = _read_points(path, layout.points)
            clouds.append(layout.sample(points))
            labels.append(label)
            metres = MM_PER_UNIT.get(stated or units or "", np.nan) / 1000
            extents_m.append(upright_box(points - points.mean(0)).extent * metres)
    return clouds, labels, tuple(folder.name for folder in folders), extents_m


def _files(folder: Path, split: str) -> list[Path]:
    if (folder / "train").is_dir() or (folder / "test").is_dir():
        folder = folder / split
    visible = (path for path in folder.rglob("[!.]*") if path.is_file())
    files = sorted(path for path in visible if path.suffix.lower() in MESH_SUFFIXES or is_scan(path))
    if not files:
        raise InputError(f"{folder}: holds no mesh or cloud")
    return files


def _read_points(path: Path, count: int) -> tuple[np.ndarray, str | None]:
    """Surface points, and their units where the format states them."""
    if _is_mesh(path):
        return surface_points(_triangles(path), count, np.random.default_rng(0)), None
    frame = read_frame(path)
    points = frame.points[admit(frame.points, "mm").rows, :3].astype(np.float64)
    if len(points) < FEWEST_POINTS:
        raise InputError(f"{path}: has {len(points)} valid points; a shape needs {FEWEST_POINTS}")
    return points, frame.units


def _is_mesh(path: Path) -> bool:
    if path.suffix.lower() != ".ply":
        return path.suffix.lower() in MESH_SUFFIXES
    with path.open("rb") as file:
        return bool(_PLY_FACES.search(file.read(1 << 16).partition(b"end_header")[0]))


def _triangles(path: Path) -> np.ndarray:
    try:  # from memory, so that no other file that the mesh names is opened
        mesh = trimesh.load_mesh(
            io.BytesIO(path.read_bytes()), path.suffix[1:].lower(), process=False, skip_materials=True
        )
        triangles, area = np.array(mesh.triangles), mesh.area
    except Exception as error:  # trimesh's loaders raise whatever their parsing runs into
        raise InputError(f"{path}: not a readable mesh ({error})") from error
    if not 0 < area < np.inf:
        raise InputError(f"{path}: the mesh has no surface")
    return triangles
