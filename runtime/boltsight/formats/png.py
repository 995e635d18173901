"""PNG of 16 bits: height maps and depth images."""

import warnings
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.declared import declared_frame
from boltsight.formats.doubts import fills_holes, seems_signed
from boltsight.formats.options import ReadOptions, check_count, library
from boltsight.frame import Frame

# The bits of -32768, which is a hole among signed heights.
_SIGNED_HOLE = 0x8000


def read_png(path: Path, options: ReadOptions) -> list[Frame]:
    from PIL import Image

    with library("a PNG image"), warnings.catch_warnings(action="ignore"):
        with Image.open(path, formats=["PNG"]) as image:
            check_count(image.width * image.height, options.max_points)
            if not image.mode.startswith("I"):
                raise InputError(f"it is a picture (mode {image.mode}), not a height map of 16 bits")
            image.verify()  # Pillow otherwise reads past a bad checksum or a missing end
        with Image.open(path, formats=["PNG"]) as image:
            counts = np.asarray(image)
    if options.signed is None and options.scale:
        _check_unsigned(counts, options)
    return [declared_frame(counts.view(np.int16) if options.signed else counts, options)]


def _check_unsigned(counts: np.ndarray, options: ReadOptions) -> None:
    if seems_signed(counts) or (_SIGNED_HOLE not in options.invalid and fills_holes(counts, _SIGNED_HOLE)):
        raise InputError(
            "its heights seem to have a sign, which a PNG cannot state: pass --signed if they were int16, or else"
            " --unsigned"
        )
