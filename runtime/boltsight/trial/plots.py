"""The shapes of a trial's plots, in the coordinates of an SVG. The template draws them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from boltsight.trial.fasteners import Repeatability
from boltsight.trial.plantings import Answer, Planting
from boltsight.trial.pod import PodCurve

#: The area within the axes.
WIDTH, HEIGHT = 300, 150

# The share of its place that a bar fills.
_BAR_SHARE = 0.84
# In limits: how far the plot of the sound readings reaches. A greater reading ends at its border.
_READINGS_REACH = 1.5


@dataclass(frozen=True)
class Plot:
    #: Each an SVG path and its CSS class, in the order of drawing.
    paths: Sequence[tuple[str, str]]
    #: Each a place and its label.
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    #: Upright lines, each with its x, its label and its CSS class.
    marks: Sequence[tuple[float, str, str]] = ()


def detection_plot(plantings: Sequence[Planting], curve: PodCurve, limit: float | None) -> Plot:
    """For each size, the share of each answer as a bar. Over them lies the fitted curve."""
    counts = Counter((each.fault.size or 0.0, each.answer) for each in plantings)
    sizes = sorted({size for size, _ in counts})
    step = min(np.diff(np.log(sizes)), default=1.0)
    low, high = math.log(sizes[0]) - step / 2, math.log(sizes[-1]) + step / 2

    def x_of(size: float) -> float:
        return round(WIDTH * (math.log(size) - low) / (high - low), 1)

    paths, width = [], _BAR_SHARE * WIDTH * step / (high - low)
    for size in sizes:
        total, foot = sum(counts[size, answer] for answer in get_args(Answer)), float(HEIGHT)
        for answer in (answer for answer in get_args(Answer) if counts[size, answer]):
            height = HEIGHT * counts[size, answer] / total
            paths.append((f"M{x_of(size) - width / 2:.1f} {foot:.1f}h{width:.1f}v{-height:.1f}h{-width:.1f}z", answer))
            foot -= height
    paths.append((f"M0 {0.1 * HEIGHT}H{WIDTH}", "guide"))
    marks = [(x_of(limit), "limit", "limit")] if limit and sizes[0] < limit < sizes[-1] else []
    if curve.a90_95:
        smooth = np.geomspace(sizes[0], sizes[-1], WIDTH)
        corners = (f"{x_of(size)} {HEIGHT * (1 - pod):.1f}" for size, pod in zip(smooth, curve.at(smooth), strict=True))
        paths.append(("M" + "L".join(corners), "curve"))
        marks.append((x_of(curve.a90_95), "a90/95", "bound"))
    round_sizes = (digit * 10.0**power for power in range(-2, 3) for digit in (1, 2, 3, 5, 7))
    x_ticks = [(x_of(size), f"{size:g}") for size in round_sizes if low <= math.log(size) <= high]
    return Plot(paths, x_ticks, [(HEIGHT * (1 - share), f"{share:.0%}") for share in (0, 0.5, 0.9)], marks)


def readings_plot(ids: Sequence[str], readings: Sequence[Repeatability | None], limit: float) -> Plot:
    """For each fastener, a line from its least to its greatest reading."""

    def y_of(value: float) -> float:
        return round(HEIGHT / 2 * (1 - min(max(value / limit / _READINGS_REACH, -1), 1)), 1)

    xs = (WIDTH * (np.arange(len(ids)) + 0.5) / len(ids)).round(2).tolist()
    lines = (f"M{x} {y_of(each.least)}V{y_of(each.most)}" for x, each in zip(xs, readings, strict=True) if each)
    guides = "".join(f"M0 {y_of(value)}H{WIDTH}" for value in (-limit, limit))
    x_ticks = [(xs[at], ids[at]) for at in dict.fromkeys((0, len(ids) // 2, len(ids) - 1))]
    y_ticks = [(y_of(value), f"{value:g}") for value in (-limit, 0, limit)]
    return Plot([(guides, "guide"), ("".join(lines), "readings")], x_ticks, y_ticks)
