"""Rings, boxes and labels over a rendered scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boltsight.geometry.poses import basis_about
from boltsight.report.render import BACKGROUND, Colour, View

Box = tuple[float, float, float, float]

# Drawn at this many times the size and scaled down, since Pillow does not smooth lines.
_FINE = 2
_TEXT: Colour = (236, 240, 245)
_BOX_PATH = [0, 1, 3, 2, 0, 4, 5, 1, 5, 7, 3, 7, 6, 2, 6, 4]


@dataclass(frozen=True, eq=False)
class Mark:
    """A line through (N, 3) points in mm, and its label."""

    outline: np.ndarray
    colour: Colour
    label: str


def ring(center: np.ndarray, axis: np.ndarray, radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 49)
    return center + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ basis_about(axis)[:2]


def box(center: np.ndarray, axes: np.ndarray, extent: np.ndarray) -> np.ndarray:
    corners = np.array(list(np.ndindex(2, 2, 2))) - 0.5
    return center + (corners[_BOX_PATH] * extent) @ axes


def annotate(
    picture: Image.Image, view: View, marks: Sequence[Mark], legend: Mapping[str, Colour], caption: str = ""
) -> Image.Image:
    """Earlier marks get the better places for their labels. A label with no room is left out."""
    layer = Image.new("RGBA", (picture.width * _FINE, picture.height * _FINE))
    draw, font = (
        ImageDraw.Draw(layer),
        ImageFont.load_default(_FINE * max(13, picture.width // (100 if caption else 80))),
    )
    outlines = [view.project(mark.outline)[:, :2] * _FINE for mark in marks]
    taken = [(*line.min(axis=0), *line.max(axis=0)) for line in outlines]
    for mark, line in zip(marks, outlines, strict=True):
        draw.line(line.ravel().tolist(), mark.colour, _FINE * (1 + bool(mark.label)), joint="curve")
    labels = _footer(draw, font, layer.size, view, legend, caption)
    for mark, around in zip(marks, taken, strict=True):
        if not mark.label:
            continue
        _, _, width, height = font.getbbox(mark.label + "g")
        place = _free_place(around, (width + 0.4 * height, 1.5 * height), taken, labels, layer.size)
        if place is None:
            continue
        labels.append(place)
        draw.rounded_rectangle(place, 0.3 * height, (*BACKGROUND, 225), mark.colour, _FINE)
        draw.text(((place[0] + place[2]) / 2, (place[1] + place[3]) / 2), mark.label, _TEXT, font, anchor="mm")
    return Image.alpha_composite(picture.convert("RGBA"), layer.reduce(_FINE)).convert("RGB")


def _free_place(
    around: Box, size: tuple[float, float], marks: Sequence[Box], labels: Sequence[Box], bounds: tuple[int, int]
) -> Box | None:
    """Of the places beside a mark that no label has taken, the one that covers least of the marks."""
    (width, height), gap = size, 3 * _FINE
    middle_x, middle_y = (around[0] + around[2] - width) / 2, (around[1] + around[3] - height) / 2
    below, above = around[3] + gap, around[1] - gap - height
    right, left = around[2] + gap, around[0] - gap - width
    corners = [(middle_x, below), (middle_x, above), (right, middle_y), (left, middle_y)]
    corners += [(x, y) for x in (around[0], around[2] - width) for y in (below, above)]
    starts = np.clip(corners, 0, np.subtract(bounds, size))
    others = np.array([*marks, *labels])
    overlaps = np.minimum(starts[:, None] + size, others[:, 2:]) - np.maximum(starts[:, None], others[:, :2])
    areas = np.maximum(overlaps, 0).prod(axis=2)
    costs = np.where(areas[:, len(marks) :].any(axis=1), np.inf, areas.sum(axis=1))
    x, y = starts[costs.argmin()]
    return (x, y, x + width, y + height) if np.isfinite(costs.min()) else None


def _footer(
    draw: ImageDraw.ImageDraw,
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
    size: tuple[int, int],
    view: View,
    legend: Mapping[str, Colour],
    caption: str,
) -> list[Box]:
    """A caption and the legend on the left, and a scale bar on the right. Returns the room that they take."""
    unit = font.getbbox("Hg")[3]
    x, y = 1.2 * unit, size[1] - unit
    draw.rectangle((0, y - unit, *size), (*BACKGROUND, 235))
    draw.text((x, y), caption, _TEXT, font, anchor="lm")
    x += font.getlength(caption) + 2 * unit * bool(caption)
    for text, colour in legend.items():
        draw.ellipse((x, y - 0.35 * unit, x + 0.7 * unit, y + 0.35 * unit), colour)
        draw.text((x + 1.1 * unit, y), text, _TEXT, font, anchor="lm")
        x += 2.5 * unit + font.getlength(text)
    longest_mm = view.size[0] / 7 / view.pixels_per_mm
    length_mm = max(mm for step in (1, 2, 5) if (mm := step * 10 ** np.floor(np.log10(longest_mm))) <= longest_mm)
    end = size[0] - 1.2 * unit
    start = end - length_mm * view.pixels_per_mm * _FINE
    draw.line([(start, y - 0.25 * unit), (start, y), (end, y), (end, y - 0.25 * unit)], _TEXT, _FINE)
    text = f"{length_mm / 1000:g} m" if length_mm >= 1000 else f"{length_mm:g} mm"
    draw.text((start - 0.5 * unit, y), text, _TEXT, font, anchor="rm")
    return [(0, y - unit, *size)]
