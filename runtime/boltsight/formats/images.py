"""PNG and TIFF: height maps, depth images and point maps."""

import logging
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import declared_frame
from boltsight.formats.options import ReadOptions, check_count, check_unpacked, library
from boltsight.frame import Frame


def read_png(path: Path, options: ReadOptions) -> list[Frame]:
    from PIL import Image

    with library("a PNG image"), warnings.catch_warnings(action="ignore"):
        with Image.open(path, formats=["PNG"]) as image:
            check_count(image.width * image.height, options.max_points)
            if not image.mode.startswith("I"):
                raise InputError(f"it is a picture (mode {image.mode}), not a height map of 16 bits")
            image.verify()  # Pillow otherwise reads past a bad checksum or a missing end
        with Image.open(path, formats=["PNG"]) as image:
            heights = np.array(image)
    return [declared_frame(heights, options)]


def read_tiff(path: Path, options: ReadOptions) -> Iterator[Frame]:
    """A frame for each page, but for thumbnails and masks."""
    import tifffile

    logging.getLogger("tifffile").disabled = True
    with library("a TIFF image"), tifffile.TiffFile(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        # tifffile stops without a word at a page that is not there.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if not pages or tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise InputError("it is truncated or damaged: one of its pages is not there")
        for page in pages:
            if not (page.is_reduced or page.is_mask):
                yield _frame(page, options, tiff.filehandle.size)


def _frame(page: Any, options: ReadOptions, size: int) -> Frame:
    channels, kind = page.samplesperpixel, page.dtype
    is_grid = channels == 1 and kind is not None and kind.kind in "fiu" and page.bitspersample > 8
    if not (is_grid or (channels in (3, 4) and kind is not None and kind.kind == "f")):
        what = f"{channels} x {page.bitspersample} bits"
        raise InputError(f"it is a picture ({what}): not a height map of over 8 bits, nor three floats for x, y and z")
    cells = check_count(math.prod(page.shape) // channels, options.max_points)
    check_unpacked(max(page.nbytes, math.prod(page.chunks) * kind.itemsize), cells, options.max_points)
    ends = [start + length for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if max(ends) > size or len(ends) < math.prod(page.chunked):
        raise InputError("it is truncated: some of its rows are not there")
    values = page.asarray(maxworkers=1)
    if is_grid:
        return declared_frame(values, options, (float(page.nodata),) if "GDAL_NODATA" in page.tags else ())
    return Frame(np.moveaxis(values, page.axes.index("S"), -1).reshape(-1, channels)[:, :3])
