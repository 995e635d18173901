"""Height maps: a grid of values, with a scale and an offset for each axis."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions, check_count, library
from boltsight.frame import Frame, Vector


class ScaledFrame(Frame):
    """From a height map. Its markers were dropped while they were raw, and a scaled z that equals one is a height."""


def grid_points(
    heights: np.ndarray, scale: Vector, offset: Vector = (0.0, 0.0, 0.0), invalid: Sequence[float] = ()
) -> np.ndarray:
    """(rows, columns) values to (rows * columns, 3) float64: (column, row, value) * scale + offset.

    z is NaN where the value is one of `invalid` or a vendor's marker: 0 in an unsigned grid, and in any other
    those that the pipeline would know had they not been scaled.
    """
    from boltsight.cloud import VENDOR_MARKERS

    if heights.ndim != 2 or heights.dtype.kind not in "fiu":
        raise InputError(f"a height map is (rows, columns) of numbers, not {heights.shape} of {heights.dtype}")
    if not (np.isfinite([scale, offset]).all() and all(scale)):
        raise InputError(f"a height map's scale {scale} and offset {offset} must be finite, and no scale 0")
    if not heights.size:
        return np.empty((0, 3))
    points = np.empty((*heights.shape, 3))
    with np.errstate(invalid="ignore", over="ignore"):
        points[..., 0] = np.arange(heights.shape[1]) * scale[0] + offset[0]
        points[..., 1] = np.arange(heights.shape[0])[:, None] * scale[1] + offset[1]
        points[..., 2] = heights * np.float64(scale[2]) + offset[2]
    points[is_marker(heights, (*invalid, *((0,) if heights.dtype.kind == "u" else VENDOR_MARKERS))), 2] = np.nan
    return points.reshape(-1, 3)


def is_marker(values: np.ndarray, markers: Sequence[float]) -> np.ndarray:
    """Floats are compared as float32, through which a marker may have passed on its way into the file."""
    if values.dtype.kind != "f":
        return np.isin(values, markers)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.isin(values.astype(np.float32, copy=False), np.array(markers, np.float32))


def is_grid(width: int, options: ReadOptions) -> bool:
    """Whether an unnamed table holds heights rather than points. No scanner gives a point 33 values."""
    if options.layout is not None:
        return options.layout == "grid"
    return width > (32 if options.scale is None else 7)


def declared_frame(heights: np.ndarray, options: ReadOptions) -> Frame:
    """A grid whose file says nothing of its scale."""
    if options.scale is None:
        raise InputError(
            f"a height map of {heights.shape[0]:,} rows and {heights.shape[1]:,} columns needs --scale X,Y,Z:"
            " the pitch of its columns and of its rows, and its height step"
        )
    return ScaledFrame(grid_points(heights, options.scale, options.offset or (0.0, 0.0, 0.0), options.invalid))


def read_image(path: Path, options: ReadOptions) -> list[Frame]:
    """Each page of a 16- or 32-bit PNG or TIFF."""
    from PIL import Image, ImageSequence

    pages, cells = [], 0
    with library("a PNG or TIFF image"), warnings.catch_warnings(action="ignore"):
        with Image.open(path, formats=("PNG", "TIFF")) as image:
            image.verify()  # Pillow otherwise reads past a PNG's bad checksum or missing end
        with Image.open(path, formats=("PNG", "TIFF")) as image:
            for page in ImageSequence.Iterator(image):
                cells = check_count(cells + page.width * page.height, options.max_points)
                if not page.mode.startswith(("I", "F")):
                    raise InputError(f"it is a picture (mode {page.mode}), not a height map of 16 or 32 bits")
                pages.append(np.array(page))
    return [declared_frame(page, options) for page in pages]
