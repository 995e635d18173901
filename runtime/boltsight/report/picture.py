"""Pictures of a scan with what was found in it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from boltsight.cloud import Cloud
from boltsight.errors import InputError
from boltsight.geometry.poses import basis_about
from boltsight.posing import unposed
from boltsight.reference.heads import MeasuredHead
from boltsight.report.marks import Mark, annotate, box, ring
from boltsight.report.render import BACKGROUND, STEEL, Colour, View, look_along, render
from boltsight.report.words import bolt_name, counted
from boltsight.result import Result

SIZE = (1400, 900)

BOLT: Colour = (255, 186, 70)
_OBJECTS: Sequence[Colour] = ((86, 180, 255), (90, 214, 150), (255, 128, 140), (196, 150, 255), (80, 214, 220))
_NAMELESS: Colour = (214, 200, 160)
_MOST_NAMELESS = 12
_SAMPLE = 20_000


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise InputError(f"{path}: a picture's name must end in .png, .jpg or .webp")


def save_picture(picture: Image.Image, path: Path) -> None:
    """A PNG of points compresses hardly better with more effort, which takes several times as long."""
    picture.save(path, compress_level=1)


def scan_picture(cloud: Cloud, result: Result) -> Image.Image:
    result = unposed(result)
    heads = [MeasuredHead.of(bolt, cloud) for bolt in result.bolts or ()]
    colours = np.full((len(cloud.points), 3), STEEL, np.uint8)
    marks, legend = _object_marks(cloud, result, colours)
    if result.bolts is not None and (heads or not marks):
        legend = {counted(len(heads), "bolt"): BOLT, **legend}
        for place, (bolt, head) in enumerate(zip(result.bolts, heads, strict=True), 1):
            colours[np.searchsorted(cloud.rows, bolt.rows)] = BOLT
            marks.insert(place - 1, Mark(ring_around(head), BOLT, f"{place}  {bolt_name(bolt)}"))
    if not len(cloud.points):
        return Image.new("RGB", SIZE, BACKGROUND)
    body = body_of(cloud.points)
    if result.objects and not heads:
        axes, body = _scene_axes(cloud, result), _near_marks(body, marks)
    else:
        axes = part_axes(body, heads, _sensor(cloud))
    view = view_of(body, axes, marks)
    return annotate(render(cloud.points, view, colours), view, marks, legend)


def _object_marks(cloud: Cloud, result: Result, colours: np.ndarray) -> tuple[list[Mark], dict[str, Colour]]:
    """Also paints the objects into `colours`."""
    things, marks = result.objects or (), list[Mark]()
    # Nameless objects get no box where they would bury the named ones, or are only pieces of a bolted part.
    crowded = len(things) > _MOST_NAMELESS and any(thing.label != "unknown" for thing in things)
    for place, thing in enumerate(things, 1):
        if thing.label != "unknown" or not (crowded or result.bolts):
            colour = colours[np.searchsorted(cloud.rows, thing.rows)] = _OBJECTS[len(marks) % len(_OBJECTS)]
            extent = np.array(thing.extent) * cloud.mm_per_unit
            outline = box(cloud.from_input(thing.center), np.array(thing.axes), extent)
            marks.append(Mark(outline, colour, f"{place}  {thing.label}"))
        elif not result.bolts:
            colours[np.searchsorted(cloud.rows, thing.rows)] = _NAMELESS
    legend = {counted(len(marks), "object"): _OBJECTS[0]} if marks else {}
    return marks, legend | ({f"{len(things) - len(marks)} unknown": _NAMELESS} if crowded and not result.bolts else {})


def ring_around(head: MeasuredHead) -> np.ndarray:
    return ring(head.center - 0.6 * head.depth * head.axis, head.axis, 0.92 * head.width)


def body_of(points: np.ndarray) -> np.ndarray:
    """A sample without the strays, which would shrink everything else."""
    sample = points[:: max(1, len(points) // _SAMPLE)].astype(np.float64)
    low, high = np.quantile(sample, [0.01, 0.99], axis=0, method="nearest")
    slack = 0.03 * (high - low).max()
    return sample[((sample >= low - slack) & (sample <= high + slack)).all(axis=1)]


def _near_marks(body: np.ndarray, marks: Sequence[Mark]) -> np.ndarray:
    """A room or street reaches far past the things in it."""
    corners = np.concatenate([mark.outline for mark in marks])
    low, high = corners.min(axis=0), corners.max(axis=0)
    slack = 0.2 * (high - low).max()
    return body[((body > low - slack) & (body < high + slack)).all(axis=1)]


def view_of(body: np.ndarray, axes: np.ndarray, marks: Sequence[Mark]) -> View:
    return View.fitted(np.concatenate([body, *(mark.outline for mark in marks)]), axes, SIZE, margin=48)


def _sensor(cloud: Cloud) -> np.ndarray:
    """Most scans have their origin at the sensor."""
    return cloud.from_input((0, 0, 0)) if cloud.viewpoint is None else cloud.viewpoint


def part_axes(body: np.ndarray, heads: Sequence[MeasuredHead], sensor: np.ndarray | None) -> np.ndarray:
    """From the side that the bolts face, leaning enough to show their height, with the long side across."""
    middle = body.mean(axis=0)
    spread = (body - middle).T @ (body - middle)
    facing = np.sum([head.axis for head in heads], axis=0) if heads else np.zeros(3)
    if np.linalg.norm(facing) < 0.3 * max(1, len(heads)):
        facing = np.linalg.eigh(spread)[1][:, 0]
        side = 0 if sensor is None else facing @ (sensor - middle)
        facing = facing * np.sign((side if abs(side) > 100 else facing[2]) or 1)
    across = basis_about(facing / np.linalg.norm(facing))
    angles = np.radians(np.arange(180))
    ways = np.column_stack([np.cos(angles), np.sin(angles)]) @ across[:2]
    extents = np.ptp(body[:: max(1, len(body) // 4000)] @ ways.T, axis=0)
    squarest = (extents[:90] * extents[90:]).argmin()
    shortest = min(extents[squarest], extents[squarest + 90])
    ups = [sign * ways[i] for i in (squarest, squarest + 90) for sign in (1, -1) if extents[i] <= 1.15 * shortest]
    seen = _side_seen(body, heads)
    up = min(ups, key=lambda up: up @ seen - 1e-3 * up[1])
    return look_along(across[2] - 0.45 * up, up)


def _side_seen(body: np.ndarray, heads: Sequence[MeasuredHead]) -> np.ndarray:
    """Toward the side from which the scanner saw the bolts' walls. From any other they look hollow."""
    total = np.zeros(3)
    for head in heads:
        local = head.to_local(body[head.holds(body)])
        total += (local[local[:, 2] < -0.2 * head.depth, :2] / head.radius).sum(axis=0) @ head.basis[:2]
    return total


def _scene_axes(cloud: Cloud, result: Result) -> np.ndarray:
    """From the sensor's side, and from above."""
    things = result.objects or ()
    up = np.array(things[0].axes[2])
    back = _sensor(cloud) - np.mean([cloud.from_input(thing.center) for thing in things], axis=0)
    back -= (back @ up) * up
    back = back / np.linalg.norm(back) if np.linalg.norm(back) > 1 else basis_about(up)[0]
    return look_along(back + 0.6 * up, up)
