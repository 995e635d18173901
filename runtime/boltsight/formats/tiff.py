"""TIFF: height maps, depth images and point maps, on one page or several."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.declared import declared_frame, declared_points
from boltsight.formats.doubts import are_alike
from boltsight.formats.options import ReadOptions, check_count, check_unpacked, library, xyz
from boltsight.frame import Frame

# The channels or pages of a point map: x, y, z, and perhaps an intensity.
_POINT_MAP_PLANES = (3, 4)


@dataclass
class _Image:
    """A page of tifffile's, and the transparency mask that follows it."""

    page: Any
    mask: Any = None


def read_tiff(path: Path, options: ReadOptions) -> Iterator[Frame]:
    import tifffile

    logging.getLogger("tifffile").disabled = True
    with library("a TIFF image"), tifffile.TiffFile(path) as tiff:
        images = _chosen(_images(tiff), options.topic)
        is_planar = len(images) in _POINT_MAP_PLANES and all(each.page.samplesperpixel == 1 for each in images[:3])
        if is_planar and options.layout == "xyz":
            planes = {axis: _values(image, options).ravel() for axis, image in zip("xyz", images, strict=False)}
            yield declared_points(xyz(planes, keep_whole=True), options)
        else:
            yield from _frames(images, options)


def _images(tiff: Any) -> list[_Image]:
    """Without thumbnails."""
    pages = [page.aspage() for page in tiff.pages]
    # tifffile stops without a word at a page that is not there.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if not pages or tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise InputError("it is truncated or damaged: one of its pages is not there")
    images: list[_Image] = []
    for page in (page for page in pages if not page.is_reduced):
        if not page.is_mask:
            images.append(_Image(page))
        elif images and page.shape == (images[-1].page.imagelength, images[-1].page.imagewidth):
            images[-1].mask = page
        else:
            raise InputError("its transparency mask does not follow an image of the same size")
    return images


def _chosen(images: list[_Image], topic: str | None) -> list[_Image]:
    """A topic that is no number is meant for other files of the run."""
    if not (topic and topic.isdecimal()):
        return images
    if not 1 <= int(topic) <= len(images):
        raise InputError(f"it has no page {topic}: choose with --topic from 1 to {len(images)}")
    return [images[int(topic) - 1]]


def _frames(images: list[_Image], options: ReadOptions) -> Iterator[Frame]:
    """A frame for each image, unless they seem to be different views of one scan."""
    needs_check = len(images) > 1 and options.layout != "grid"
    if needs_check and len({(image.page.samplesperpixel, image.page.dtype) for image in images}) > 1:
        raise _unlike_pages(images)
    ahead = [_values(image, options) for image in images[:2]]
    if needs_check and ahead[0].ndim == 2 and not are_alike(*ahead):
        raise _unlike_pages(images)
    for image in images:
        values = ahead.pop(0) if ahead else _values(image, options)
        if values.ndim == 2:
            markers = (float(image.page.nodata),) if "GDAL_NODATA" in image.page.tags else ()
            yield declared_frame(values, options, markers)
        else:
            yield declared_points(values.reshape(-1, values.shape[2])[:, :3], options)


def _unlike_pages(images: list[_Image]) -> InputError:
    as_axes = "--layout xyz if they are X, Y and Z, " if len(images) in _POINT_MAP_PLANES else ""
    return InputError(
        f"its {len(images)} pages do not seem to be scans of one kind: pass {as_axes}--topic N to read only page N"
        " (from 1) if the others are intensities or the like, or --layout grid if each is a height map"
    )


def _values(image: _Image, options: ReadOptions) -> np.ndarray:
    """(rows, columns) or (rows, columns, channels), with a hole in each cell outside the mask."""
    page = image.page
    _check_not_a_picture(page, options)
    values = _unpack(page, options.max_points)
    if page.samplesperpixel > 1:
        values = np.moveaxis(values, page.axes.index("S"), -1)
    if image.mask is not None:
        hole = np.nan if values.dtype.kind == "f" else np.iinfo(values.dtype).min
        values[_unpack(image.mask, options.max_points) == 0] = hole
    return values


def _check_not_a_picture(page: Any, options: ReadOptions) -> None:
    channels, kind = page.samplesperpixel, page.dtype
    what = f"{channels} x {page.bitspersample} bits"
    if kind is None or kind.kind not in "fiu" or page.bitspersample <= 8 or channels not in (1, *_POINT_MAP_PLANES):
        raise InputError(f"it is a picture ({what}): not a height map of over 8 bits, nor x, y and z")
    if channels > 1 and kind.kind != "f" and not (options.layout == "xyz" and options.scale):
        raise InputError(f"it is a picture ({what}), or counts of x, y and z: for those, pass --layout xyz and --scale")


def _unpack(page: Any, max_points: int) -> np.ndarray:
    if page.imagedepth > 1:
        raise InputError("it is a volume, not an image")
    cells = check_count(page.imagelength * page.imagewidth, max_points)
    check_unpacked(max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize), cells, max_points)
    ends = [start + length for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if max(ends) > page.parent.filehandle.size or len(ends) < math.prod(page.chunked):
        raise InputError("it is truncated: some of its rows are not there")
    return page.asarray(maxworkers=1)
