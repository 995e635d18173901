"""Teaching the search: height images from the front and from behind, with a peak at each fastener."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from boltsight import geometry
from boltsight.bolts.propose.channels import channels
from boltsight.bolts.propose.proposals import STRIDE
from boltsight.bolts.propose.search import SearchSettings, voting
from boltsight.bolts.propose.views import find_views
from boltsight.geometry.poses import basis_about
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import Tile
from boltsight_training.bolts.corpus import Arrays
from boltsight_training.bolts.marked import NONE, MarkedScan
from boltsight_training.bolts.stages.stage import Tensors, random_turn, share, weighted_mean

# In pixels: the side of a training window, and of the largest image that is kept.
_WINDOW, _LARGEST = 80, 4096
_BEHIND_SHARE = 0.22
# A fastener that leans further from the view than 55° is another view's to find.
_LEAST_FACING = 0.57
# A look-alike that is proposed costs only the time to identify it.
_LOOKALIKE_WEIGHT = 0.25
# The side and the pose share the network with the peaks, and every false peak costs the runtime a look.
_FOCAL_WEIGHT = 4.0
# In radii: what stands this far over a fastener's top is no part of it, unless it is a thin stud.
_OVERHEAD = 2.0
#: A thing in an image, in pixels. `weight` is that of the cells about it, unless it is `wanted`.
_SPOT = np.dtype([("center", "f4", 2), ("radius", "f4"), ("axis", "f4", 2), ("wanted", "?"), ("weight", "f4")])


class SearchStage:
    inputs: Sequence[str] = ("image",)
    per_crop = 4

    def __init__(self, settings: SearchSettings) -> None:
        self._settings, self.key = settings, repr(("images", 2, settings.pixels_mm, settings.widths))

    def records(self, rng: Generator, scan: MarkedScan) -> list[Arrays]:
        """Along the runtime's own first view from both sides, from about where the scanner stood, and aslant."""
        survey = Survey(scan.points)
        first, *others = (view.axis * np.copysign(1, view.axis @ scan.toward) for view in find_views(survey))
        tilted = scan.toward + rng.normal(0, 0.12 if rng.random() < 0.7 else 0.6, 3)
        views = [(first, True), (-first, False), (tilted / np.linalg.norm(tilted), True)]
        views += [(axis * side, side > 0) for axis in others[:1] for side in (1, -1)]
        return [self._record(rng, survey, scan, axis, is_front) for axis, is_front in views]

    def drawer(self, records: Sequence[Arrays], simulated: bool) -> Callable[[Generator], Arrays]:
        return partial(_draw, [[each for each in records if each["front"] == side] for side in (False, True)])

    def loss(self, said: Tensors, batch: Tensors) -> Tensor:
        """CenterNet's focal loss, the pose near each peak, and the side with both counted alike."""
        logits, heat = said["center"].float(), batch["heat"]
        chance, peaks = logits.sigmoid(), heat == 1
        missed = -functional.logsigmoid(logits) * (1 - chance) ** 2
        extra = -functional.logsigmoid(-logits) * chance**2 * (1 - heat) ** 4 * batch["weight"]
        focal = torch.where(peaks, 2 * missed, extra).sum() / len(logits)
        errors = (said["pose"] - batch["pose"]).abs() * torch.tensor([0.7, 0.7, 3, 2.5, 2.5]).to(logits)[:, None, None]
        front = batch["front"][:, None, None].expand_as(logits)
        sides = functional.binary_cross_entropy_with_logits(said["front"], front, reduction="none")
        evened = batch["seen"] * (front + (1 - front) * (1 - _BEHIND_SHARE) / _BEHIND_SHARE)
        placed = weighted_mean(errors.sum(1), heat * (heat > 0.3))
        return _FOCAL_WEIGHT * focal + placed + 2.5 * weighted_mean(sides, evened)

    def scores(self, said: Tensors, batch: Tensors) -> dict[str, float]:
        logits, peaks = said["center"], batch["heat"] == 1
        nearby = functional.max_pool2d(logits, 3, 1, 1)
        recall = share(nearby > self._settings.least_logit, peaks)
        others = (logits == nearby) & (logits > self._settings.least_logit) & (batch["heat"] < 0.05)
        a_window = others.sum().item() / len(logits)
        votes = (said["front"] * batch["seen"]).sum((1, 2))
        side = ((votes > 0) == (batch["front"] > 0)).float().mean().item()
        return {"search": recall - 0.01 * a_window, "proposed": recall, "others_a_window": a_window, "side": side}

    def _record(self, rng: Generator, survey: Survey, scan: MarkedScan, axis: np.ndarray, is_front: bool) -> Arrays:
        basis, pixel_mm = random_turn(rng) @ basis_about(axis), self._pixel_mm(rng, scan)
        places = geometry.transform(survey.voxels.centroids, basis.T)
        low, high = np.quantile(places[:: 1 + len(places) // 4000], [0.002, 0.998], axis=0)
        shape = np.clip((high - low)[1::-1] / pixel_mm, 8, _LARGEST).astype(int)
        corner = np.append(low[:2], np.median(places[:, 2])) @ basis
        cells = np.arange(len(survey.cells.middles), dtype=np.int32)
        heights = Tile(cells, corner, basis, pixel_mm, (int(shape[0]), int(shape[1]))).heights(survey)
        marks = scan.marks[: len(scan.marks) * is_front]
        spots = self._spots(marks, corner, basis, pixel_mm)
        tops = (marks["center"] - corner) @ basis[2] / pixel_mm
        spots["wanted"] &= ~_is_overhung(heights, spots, tops)
        return {"heights": heights.astype(np.float16), "spots": spots, "front": np.array(is_front)}

    def _pixel_mm(self, rng: Generator, scan: MarkedScan) -> float:
        """About one of the runtime's, and mostly one that suits the fasteners."""
        pixels, (narrowest, widest) = self._settings.pixels_mm, self._settings.widths
        choices = np.exp(rng.uniform(np.log(0.85 * pixels[0]), np.log(1.1 * pixels[-1]), 12))
        width = 2 * np.median(scan.marks["radius"]) if len(scan.marks) and rng.random() < 0.85 else np.nan
        return float(choices[np.argmax((narrowest < width / choices) & (width / choices < widest))])

    def _spots(self, marks: np.ndarray, corner: np.ndarray, basis: np.ndarray, pixel_mm: float) -> np.ndarray:
        spots, (narrowest, widest) = np.zeros(len(marks), _SPOT), self._settings.widths
        axes, widths = marks["axis"] @ basis.T, 2 * marks["radius"] / pixel_mm
        spots["center"] = (marks["center"] - corner) @ basis[:2].T / pixel_mm
        spots["radius"], spots["axis"] = widths / 2, axes[:, :2]
        known = (narrowest <= widths) & (widths <= 1.05 * widest) & (axes[:, 2] > _LEAST_FACING)
        spots["wanted"] = known & marks["clear"] & (marks["kind"] != NONE)
        spots["weight"] = np.where(widths > 1.4 * widest, 1, _LOOKALIKE_WEIGHT * (marks["kind"] == NONE))
        return spots


def _is_overhung(heights: np.ndarray, spots: np.ndarray, tops: np.ndarray) -> np.ndarray:
    """Whether the image shows something else over most of each spot. A scanner that stood aslant saw under it."""
    ring = 0.8 * np.exp(2j * np.pi * np.arange(24) / 24)
    x, y = spots["center"].T
    places = (x + 1j * y)[:, None] + spots["radius"][:, None] * ring
    rows = places.imag.astype(int).clip(0, heights.shape[0] - 1)
    columns = places.real.astype(int).clip(0, heights.shape[1] - 1)
    above = heights[rows, columns] - (tops + _OVERHEAD * spots["radius"])[:, None]
    return np.count_nonzero(above > 0, axis=1) > np.count_nonzero(above <= 0, axis=1)


def _draw(by_side: Sequence[Sequence[Arrays]], rng: Generator) -> Arrays:
    """A window of an image, mostly about a fastener, in one of its eight mirror images."""
    records = by_side[rng.random() > _BEHIND_SHARE]
    record = records[int(rng.integers(len(records)))]
    heights, spots = record["heights"], record["spots"].copy()
    room, wanted = np.array(heights.shape[::-1]) - _WINDOW, spots["center"][spots["wanted"]]
    first = room * rng.random(2)
    if len(wanted) and rng.random() < 0.5:
        first = np.clip(wanted[rng.integers(len(wanted))] - rng.uniform(14, _WINDOW - 14, 2), np.minimum(room, 0), room)
    x, y = first.astype(int)
    window = np.full((_WINDOW, _WINDOW), np.nan, np.float32)
    inside = heights[max(y, 0) : y + _WINDOW, max(x, 0) : x + _WINDOW]
    window[max(-y, 0) :, max(-x, 0) :][: len(inside), : inside.shape[1]] = inside
    spots["center"] -= x, y
    for axis in np.flatnonzero(rng.integers(2, size=2)).tolist():
        window = np.flip(window, 1 - axis)
        spots["center"][:, axis], spots["axis"][:, axis] = _WINDOW - spots["center"][:, axis], -spots["axis"][:, axis]
    if rng.integers(2):
        window, spots["center"], spots["axis"] = window.T, spots["center"][:, ::-1], spots["axis"][:, ::-1]
    image = channels(np.ascontiguousarray(window))
    seen = voting(image)
    return {"image": image, "seen": seen.astype(np.float32), "front": record["front"].astype(np.float32)} | _maps(spots)


def _maps(spots: np.ndarray) -> Arrays:
    side = _WINDOW // STRIDE
    heat, weight, pose = np.zeros((side, side), "f4"), np.ones((side, side), "f4"), np.zeros((5, side, side), "f4")
    cells = np.arange(side)
    near = abs(spots["center"] - _WINDOW / 2).max(axis=1, initial=0) < _WINDOW / 2 + spots["radius"]
    for (x, y), radius, (nx, ny), wanted, spot_weight in spots[near].tolist():
        x, y, reach = x / STRIDE, y / STRIDE, radius / STRIDE
        squares = (cells + 0.5 - x) ** 2 + (cells[:, None] + 0.5 - y) ** 2
        # The window's own edge cuts a fastener off; the runtime's tiles overlap.
        if not wanted or min(x, y, side - x, side - y) < 0.7 * reach:
            weight[squares < (0.8 * reach + 0.7) ** 2] = spot_weight
            continue
        bump = np.exp((squares.min() - squares) / (2 * (0.35 + 0.18 * reach) ** 2))
        rows, columns = np.nonzero(bump > np.maximum(heat, 0.01))
        heat[rows, columns] = bump[rows, columns]
        pose[0, rows, columns], pose[1, rows, columns] = x - columns, y - rows
        pose[2:, rows, columns] = [[np.log(radius)], [nx], [ny]]
    return {"heat": heat, "weight": weight, "pose": pose}
