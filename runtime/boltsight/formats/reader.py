"""Which reader a file gets, and what is done to every frame that one gives."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from boltsight.errors import NO_MEMORY, InputError
from boltsight.formats.e57 import read_e57
from boltsight.formats.heightmap import ScaledFrame, is_marker
from boltsight.formats.las import read_las
from boltsight.formats.meshes import read_obj, read_stl
from boltsight.formats.npy import read_npy, read_npz
from boltsight.formats.options import PlacedError, ReadOptions, xyz
from boltsight.formats.pcd import read_pcd_frame
from boltsight.formats.ply import read_ply
from boltsight.formats.png import read_png
from boltsight.formats.ptx import read_ptx
from boltsight.formats.raw import read_raw
from boltsight.formats.sick import description_of, read_sick
from boltsight.formats.text import read_text
from boltsight.formats.tiff import read_tiff
from boltsight.formats.unnamed import NUMBERED
from boltsight.frame import Frame

#: A frame, or what kept one message of a recording from being one.
Entry = Frame | InputError

FORMATS = {
    **dict.fromkeys((".xyz", ".xyzn", ".xyzrgb", ".pts", ".csv", ".tsv", ".txt", ".asc"), "text"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".las", ".laz"), "LAS"),
    **dict.fromkeys((".bag", ".db3", ".db3.zstd"), "ROS bag"),
    ".mcap.zstd": "MCAP",
    **dict.fromkeys((".bin", ".raw"), "raw"),
    **{f".{name.lower()}": name for name in ("PLY", "PCD", "NPY", "NPZ", "E57", "PTX", "STL", "OBJ", "PNG", "MCAP")},
}

_SICK_ADVICE = {
    ".dat": "if it is from a SICK scanner, put its .xml beside it; if it is text or bare points, pass --layout",
    ".xml": "XML holds no scan; if it is from a SICK scanner, give the .dat beside it",
}
_SNIFFED_BYTES = 4096
# No run of binary numbers is only printable characters in lines.
_UTF16 = re.compile(rb"\xff\xfe(?:[^\0]\0){16}")
_TEXT = re.compile(rb"(?=.*\d[\r\n\t ,;])[^\0-\x08\x0e-\x1f]*\Z", re.DOTALL)


def read_entries(path: Path, options: ReadOptions = ReadOptions()) -> Iterator[Entry]:  # noqa: B008
    """Every frame of a file, or an error in its place. Nothing is raised, and each error's text names the file."""
    try:
        for entry in _READERS[format_of(path, options)](path, options):
            yield _naming(path, entry) if isinstance(entry, InputError) else _finish(entry, path, options)
    except (InputError, OSError) as error:
        yield _naming(path, error)
    except MemoryError:
        yield _naming(path, InputError(NO_MEMORY))


def read_frames(path: Path, options: ReadOptions = ReadOptions()) -> Iterator[Frame]:  # noqa: B008
    """Every frame of a file, up to the first error, which is raised."""
    for entry in read_entries(path, options):
        if isinstance(entry, InputError):
            raise entry
        yield entry


def read_frame(path: Path, options: ReadOptions = ReadOptions()) -> Frame:  # noqa: B008
    """The frame of a file that holds one."""
    frames = read_frames(path, options)
    frame = next(frames, None)
    if frame is None or next(frames, None):
        raise InputError(f"{path}: it holds {'several frames' if frame else 'no frame'}, where one is needed")
    return frame


def format_of(path: Path, options: ReadOptions) -> str:
    """By the file's ending. An unknown one is raw where a layout is declared."""
    if is_bag_folder(path):
        return "ROS bag"
    path.stat()
    if not path.is_file():
        raise InputError("it is a folder in which no scan was found" if path.is_dir() else "it is not a regular file")
    if description_of(path):
        return "SICK"
    name = FORMATS.get(ending_of(path), {None: None, "grid": "text", NUMBERED: "text"}.get(options.layout, "raw"))
    if name is None:
        endings = " ".join(sorted(FORMATS))
        raise InputError(
            _SICK_ADVICE.get(ending_of(path), f"its ending is not one of {endings}; for bare numbers, pass --layout")
        )
    if name == "raw" and options.layout and _is_text(path):
        return "text"
    if name == "MCAP":
        from boltsight.formats.recording import is_recording

        return "recording" if is_recording(path) else name
    return name


def ending_of(path: Path) -> str:
    """In lower case. That of a compressed file has two parts."""
    return "".join(path.suffixes[-2:]).lower() if path.suffix.lower() == ".zstd" else path.suffix.lower()


def _is_text(path: Path) -> bool:
    """By both its ends, as binary numbers may follow a header of text."""
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
        file.seek(max(0, path.stat().st_size - _SNIFFED_BYTES))
        return bool(_UTF16.match(start) or (_TEXT.match(start) and _TEXT.match(file.read())))


def is_scan(path: Path) -> bool:
    """Whether its ending is that of a format that is read."""
    return ending_of(path) in FORMATS or is_bag_folder(path) or bool(description_of(path))


def is_bag_folder(path: Path) -> bool:
    metadata = path / "metadata.yaml"
    return metadata.is_file() and b"rosbag2_bagfile_information" in metadata.read_bytes()


def _finish(frame: Frame, path: Path, options: ReadOptions) -> Frame:
    """A viewpoint that the user gives wins over a file's, whose writer may only have meant a shift."""
    return as_told(frame, options).but(source=str(path), viewpoint=options.viewpoint or frame.viewpoint)


def as_told(frame: Frame, options: ReadOptions) -> Frame:
    """With what the options add to it, or overrule."""
    if options.invalid and not isinstance(frame, ScaledFrame):
        is_invalid = is_marker(frame.points[:, -1], options.invalid)
        frame = frame.but(points=np.where(is_invalid[:, None], np.nan, frame.points))
    units = options.units or frame.units if options.force_units else frame.units or options.units
    return frame.but(units=units, viewpoint=frame.viewpoint or options.viewpoint)


def _naming(path: Path, error: InputError | OSError) -> InputError:
    """The same error where it is an InputError, as a decoder's carries what it knew of the frame."""
    if isinstance(error, PlacedError):
        return error
    named = error if isinstance(error, InputError) else InputError()
    named.args = (f"{path}: {getattr(error, 'strerror', None) or error}",)
    return named


def _ply(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file:
        return [Frame(xyz(read_ply(file, options.max_points)))]


def _pcd(path: Path, options: ReadOptions) -> list[Frame]:
    with path.open("rb") as file:
        return [read_pcd_frame(file, options.max_points)]


# These three import MCAP, and the last the wire decoders: a tenth of a second that other files are spared.


def _bag(path: Path, options: ReadOptions) -> Iterator[Entry]:
    from boltsight.formats.ros import read_bag

    return read_bag(path, options)


def _mcap(path: Path, options: ReadOptions) -> Iterator[Entry]:
    from boltsight.formats.ros import read_mcap

    return read_mcap(path, options)


def _recording(path: Path, options: ReadOptions) -> Iterator[Entry]:
    from boltsight.formats.playback import read_recording

    return read_recording(path, options)


_READERS: dict[str, Callable[[Path, ReadOptions], Iterable[Entry]]] = {
    "PLY": _ply,
    "PCD": _pcd,
    "text": read_text,
    "NPY": read_npy,
    "NPZ": read_npz,
    "LAS": read_las,
    "E57": read_e57,
    "raw": read_raw,
    "SICK": read_sick,
    "PNG": read_png,
    "TIFF": read_tiff,
    "PTX": read_ptx,
    "STL": read_stl,
    "OBJ": read_obj,
    "ROS bag": _bag,
    "MCAP": _mcap,
    "recording": _recording,
}
