"""What a file cannot say about itself, and the checks that every reader shares."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.wire_options import WireOptions
from boltsight.frame import MAX_POINTS, Units, Vector

#: A file's columns by lower-case name, each with one entry a row.
Fields = Mapping[str, np.ndarray]

# What may be unpacked: for each point that the limit allows, four doubles; and for each that there is, any attributes.
_BYTES_A_POINT, _MOST_BYTES_A_POINT, _SMALL_BYTES = 32, 4096, 1 << 22


class PlacedError(InputError):
    """It lies in one of several files that are read as one scan, and its text begins with that file."""


@dataclass(frozen=True)
class ReadOptions:
    #: For files that do not state their own; with `force_units`, for all.
    units: Units | None = None
    force_units: bool = False
    #: The topic of a bag, the array of an NPZ, the page of a TIFF, or the start of the topics of a recording.
    topic: str | None = None
    #: A raw layout such as "xyzi" or "512+float32x3"; "pointcloud2"; or "grid" for a table of heights.
    layout: str | None = None
    #: A height map's (column, row, value) times `scale`, plus `offset`, is (x, y, z).
    scale: Vector | None = None
    offset: Vector | None = None
    #: A depth image's FX, FY, CX, CY and, if given, the STEP of its z.
    intrinsics: tuple[float, ...] | None = None
    #: Values of z, as stored, that mean "no measurement".
    invalid: tuple[float, ...] = ()
    max_points: int = MAX_POINTS
    viewpoint: Vector | None = None
    #: How to decode a recording. None means as the run that made it did.
    wire: WireOptions | None = None
    #: To describe a file rather than search it: a mesh is not sampled, and feet stay feet.
    as_stored: bool = False
    #: Whether a PNG's 16 bits have a sign, which it cannot state. None refuses one that seems to have.
    signed: bool | None = None
    #: Read a grid of floats even where its zeros seem to be holes.
    zero_is_height: bool = False
    #: Read 1,200 in a text file as 1.2, even where all its commas could part thousands.
    decimal_comma: bool = False

    @property
    def expects_grids(self) -> bool:
        return bool(self.scale or self.intrinsics)


def check_count(count: int, max_points: int = MAX_POINTS) -> int:
    """Refuse a claimed number of points before anything of that size is allocated."""
    if count < 0:
        raise InputError(f"it claims {count} points")
    if count > max_points:
        raise InputError(f"{count:,} points are more than the limit of {max_points:,}")
    return count


def check_unpacked(size: int, count: int | None, max_points: int = MAX_POINTS) -> None:
    """Refuse compressed data of `count` points, if that is known, by the bytes that it claims to unpack to."""
    if size > (limit := most_unpacked(count, max_points)):
        raise InputError(f"it would unpack to {size:,} bytes, more than the limit of {limit:,}")


def most_unpacked(count: int | None, max_points: int) -> int:
    """In bytes, for a frame of `count` points if that is known."""
    limit = min(_BYTES_A_POINT * max_points, _MOST_BYTES_A_POINT * (max_points if count is None else count))
    return max(limit, _SMALL_BYTES)


def one_viewpoint(positions: Sequence[np.ndarray]) -> Vector | None:
    """Where the scanner stood, if that is one place for all of a file's scans. Writers put 0 where they do not know."""
    distinct = {(float(x), float(y), float(z)) for x, y, z in positions}
    return distinct.pop() if len(distinct) == 1 and np.isfinite(positions).all() and np.any(positions) else None


def xyz(fields: Fields, keep_whole: bool = False) -> np.ndarray:
    """The (N, 3) coordinates among a file's fields: floats, unless whole numbers are to be kept."""
    if not all(axis in fields for axis in "xyz"):
        raise InputError(f"it has no x, y and z fields, only: {', '.join(fields) or 'none'}")
    columns = [fields[axis] for axis in "xyz"]
    if any(column.dtype.kind not in "fiu" or column.shape != (columns[0].size,) for column in columns):
        raise InputError("its x, y and z are not one number a point each")
    kind = np.result_type(*(column.dtype for column in columns))
    with np.errstate(invalid="ignore"):
        return np.stack(columns, axis=1, dtype=kind if keep_whole else np.result_type(np.float32, kind))


def missing_extra(purpose: str, error: ImportError, extra: str) -> InputError:
    return InputError(f"{purpose} needs {error.name}: in boltsight's checkout, run pip install '.[{extra}]'")


@contextmanager
def library(kind: str, extra: str = "all") -> Iterator[None]:
    """Around another library's parser, which fails in its own ways: all of them become an InputError."""
    try:
        yield
    except ImportError as error:
        raise missing_extra(kind, error, extra) from error
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # a panic in a Rust extension is not an Exception
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"it is truncated, damaged or not {kind} ({cause})") from error
