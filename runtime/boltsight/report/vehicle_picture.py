"""A vehicle as its scanners saw it, over a ruler along the travel."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boltsight.cloud import VENDOR_MARKERS
from boltsight.formats.heightmap import is_marker
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.inspection.registration import Poses
from boltsight.report.render import BACKGROUND, STEEL, View, render

# In pixels: the most that the scan takes, the room about it, and the ruler's height.
_LARGEST, _MARGIN, _RULER = (2200, 440), 8, 36
# The ruler's labels lie at least this far apart.
_LABEL_PIXELS = 75
# About as many as the picture has pixels.
_MOST_POINTS = 1_000_000
# So large a share of the points may be strays, which must not set the scale.
_STRAYS = 0.001
_AXES = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])


def vehicle_picture(frames: Sequence[Frame], poses: Poses) -> Image.Image:
    share, rng = _MOST_POINTS / max(1, sum(frame.count for frame in frames)), np.random.default_rng(0)
    points = np.concatenate([_sample_mm(frame, share, poses, rng) for frame in frames])
    if not len(points):
        return Image.new("RGB", _LARGEST, BACKGROUND)
    box = np.quantile(points, (_STRAYS, 1 - _STRAYS), axis=0)
    view = View.fitted(box, _AXES, _LARGEST, _MARGIN)
    width = round(np.ptp(box[:, 1]) * view.pixels_per_mm) + 2 * _MARGIN
    view = replace(view, size=(width, view.size[1]))
    picture = Image.new("RGB", (width, view.size[1] + _RULER), BACKGROUND)
    picture.paste(render(points, view))
    _draw_ruler(ImageDraw.Draw(picture), view, *box[:, 1])
    return picture


def _draw_ruler(draw: ImageDraw.ImageDraw, view: View, first_mm: float, last_mm: float) -> None:
    font, top = ImageFont.load_default(_RULER * 0.6), view.size[1]
    step_mm = 10 ** math.ceil(math.log10(_LABEL_PIXELS / view.pixels_per_mm))
    for y_mm in step_mm * np.arange(math.ceil(first_mm / step_mm), last_mm / step_mm):
        x = view.project(np.array([0, y_mm, 0]))[0]
        draw.line([(x, top), (x, top + _RULER // 2)], STEEL, 2)
        draw.text((x + 6, top + 6), f"{y_mm / 1000:g} m", STEEL, font)


def _sample_mm(frame: Frame, share: float, poses: Poses, rng: np.random.Generator) -> np.ndarray:
    points = frame.with_points.points
    points = points[rng.random(len(points)) < share].astype(np.float64)
    points = points[np.isfinite(points).all(axis=1) & points.any(axis=1) & ~is_marker(points[:, 2], VENDOR_MARKERS)]
    if (pose := frame.pose(poses)) is not None:
        points = points @ pose[:3, :3].T + pose[:3, 3]
    return points * MM_PER_UNIT[frame.units or "mm"]
