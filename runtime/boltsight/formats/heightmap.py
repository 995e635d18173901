"""Grids of values: height maps, with a scale and an offset for each axis, and a camera's depth images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce

import numpy as np

from boltsight.errors import InputError
from boltsight.frame import Frame, GridFrame, GridPoints, Vector

#: A depth image's points are in its camera's frame.
CAMERA: Vector = (0.0, 0.0, 0.0)

# What Keyence's controllers put into 32-bit heights for no return, a dead zone and a value that was not yet judged.
_KEYENCE_MARKERS = (*range(-(2**31), -(2**31) + 4), *range(-524288, -524284))


class ScaledFrame(Frame):
    """From a grid. Its markers were dropped while they were raw, and a scaled z that equals one is a height."""


@dataclass(frozen=True, eq=False)
class HeightGrid(GridPoints):
    """(rows, columns) values as a table of rows * columns float64 points: (column, row, value) * scale + offset.

    z is NaN where the value is one of `invalid`, lies at an end of a whole-number type's range, or is a vendor's
    marker: one that the pipeline would know had it not been scaled, or one of Keyence's whole numbers.
    """

    heights: np.ndarray
    scale: Vector
    offset: Vector = (0.0, 0.0, 0.0)
    invalid: Sequence[float] = ()

    def __post_init__(self) -> None:
        check_grid(self.heights, self.scale, self.offset)

    @property
    def xs(self) -> np.ndarray:
        return grid_places(self.heights.shape[1], self.scale[0], self.offset[0])

    @property
    def ys(self) -> np.ndarray:
        return grid_places(self.heights.shape[0], self.scale[1], self.offset[1])

    def zs_at(self, index: slice | tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        heights = self.heights[index]
        return grid_heights(np.atleast_2d(heights), self.scale, self.offset, self.invalid).reshape(heights.shape)


class HeightMapFrame(GridFrame, ScaledFrame):
    _grid: HeightGrid

    @property
    def held_bytes(self) -> int:
        return channel_bytes(self._grid.heights) if self.table is self._grid else super().held_bytes


def channel_bytes(heights: np.ndarray) -> int:
    """What (rows, columns) heights keep alive. They may be one of a message's several channels."""
    return heights.size * max(heights.itemsize, min(heights.strides))


def grid_points(
    heights: np.ndarray, scale: Vector, offset: Vector = (0.0, 0.0, 0.0), invalid: Sequence[float] = ()
) -> np.ndarray:
    """All points of a `HeightGrid`."""
    return HeightGrid(heights, scale, offset, invalid)[:]


@lru_cache(maxsize=8)
def grid_places(count: int, pitch: float, first: float) -> np.ndarray:
    """Read-only, as each profile of a scanner has the same."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.broadcast_to(np.arange(count, dtype=np.float64) * pitch + first, count)


def check_grid(heights: np.ndarray, scale: Vector, offset: Vector) -> None:
    if heights.ndim != 2 or heights.dtype.kind not in "fiu":
        raise InputError(f"a height map is (rows, columns) of numbers, not {heights.shape} of {heights.dtype}")
    if not (all(map(math.isfinite, (*scale, *offset))) and all(scale)):
        raise InputError(f"a height map's scale {scale} and offset {offset} must be finite, and no scale 0")


def grid_heights(heights: np.ndarray, scale: Vector, offset: Vector, invalid: Sequence[float]) -> np.ndarray:
    """The z of a `HeightGrid`, in the grid's shape."""
    check_grid(heights, scale, offset)
    with np.errstate(invalid="ignore", over="ignore"):
        z = np.multiply(heights, scale[2], dtype=np.float64)
        z += offset[2]
    np.copyto(z, np.nan, where=is_marker(heights, (*invalid, *_markers_of(heights.dtype))))
    return z


@cache
def _markers_of(kind: np.dtype) -> tuple[float, ...]:
    """A scanner writes an end of its range for no return, and for any height beyond that end."""
    from boltsight.cloud import VENDOR_MARKERS

    markers = *VENDOR_MARKERS, *_KEYENCE_MARKERS
    if kind.kind == "f":
        return markers
    ends = np.iinfo(kind)
    return tuple({ends.min, ends.max, *(int(each) for each in markers if each == int(each) and each > ends.min)})


def depth_points(depths: np.ndarray, intrinsics: Sequence[float], invalid: Sequence[float] = ()) -> np.ndarray:
    """Unproject by FX, FY, CX, CY and, if given, the STEP of z. What is not in front of the camera is NaN."""
    if len(intrinsics) not in (4, 5) or not all(value > 0 for value in (*intrinsics[:2], *intrinsics[4:])):
        raise InputError(f"intrinsics are FX,FY,CX,CY[,STEP], with FX, FY and STEP above 0, not {list(intrinsics)}")
    fx, fy, cx, cy, step = (*intrinsics, 1.0)[:5]
    points = grid_points(depths, (1 / fx, 1 / fy, step), (-cx / fx, -cy / fy, 0.0), invalid)
    points[points[:, 2] <= 0, 2] = np.nan
    with np.errstate(invalid="ignore", over="ignore"):
        points[:, :2] *= points[:, 2:]
    return points


def is_marker(values: np.ndarray, markers: Sequence[float]) -> np.ndarray:
    """Floats are compared as float32, through which a marker may have passed on its way into the file."""
    if values.dtype.kind != "f":
        # For so few markers, np.isin takes several times as long.
        return reduce(np.logical_or, (values == marker for marker in markers), np.zeros(values.shape, bool))
    with np.errstate(invalid="ignore", over="ignore"):
        rounded, known = values.astype(np.float32, copy=False), np.array(markers, np.float32)
        # Markers are mostly far below every height, which one comparison shows.
        low = rounded <= np.fmax.reduce(known, initial=-np.inf)
        return np.isin(rounded, known) if low.any() else low
