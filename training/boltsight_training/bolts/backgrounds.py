"""Real scans without a fastener: taught as they are, and with simulated fasteners set into them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.random import Generator

from boltsight import geometry
from boltsight.cloud import admit
from boltsight.errors import InputError
from boltsight.formats import ReadOptions, find_scans, read_frame
from boltsight.geometry.survey import Survey
from boltsight_training.bolts.marked import MARK, MarkedScan
from boltsight_training.bolts.simulated import marked
from boltsight_training.simulator import random_pose
from boltsight_training.simulator.camera import random_camera
from boltsight_training.simulator.hard import hard_fastener
from boltsight_training.simulator.planting import plant
from boltsight_training.simulator.scanner import log_uniform

# A scan is enlarged or shrunk, so that its features come in all of a fastener's sizes.
_SCALES = (0.6, 3.0)
_BARE_SHARE = 0.25
# So many places are tried on the other scans.
_TRIES = 9
# The points across a planted fastener.
_ACROSS = (9.5, 30.0)
# In footprints: things are planted this far apart, so that none covers another.
_APART = 2.2
_FEWEST_POINTS = 1000


@dataclass(frozen=True)
class Backgrounds:
    """A source of training scans. Each file is one view in its camera's frame, with the camera at the origin."""

    paths: Sequence[Path]
    units: str

    @property
    def checksum(self) -> int:
        """Of all that its scans depend on, to name their cache."""
        return zlib.crc32(repr((self.units, [zlib.crc32(path.read_bytes()) for path in self.paths])).encode())

    def __call__(self, rng: Generator) -> MarkedScan:
        points, spacing = _read(self.paths[int(rng.integers(len(self.paths)))], self.units)
        scale = log_uniform(rng, *_SCALES)
        points = points * np.array([scale * rng.choice([-1, 1]), scale, scale], np.float32)
        middle = points.mean(axis=0)
        scan = MarkedScan(points, np.zeros(len(points), bool), np.empty(0, MARK), -middle / np.linalg.norm(middle))
        if rng.random() > _BARE_SHARE:
            scan = _with_fasteners(rng, scan, scale * spacing)
        return _turned(scan, random_pose(rng)[:3, :3])


def split_backgrounds(folder: Path, units: str | None, validation_share: float) -> tuple[Backgrounds, Backgrounds]:
    """For training and for validation. The last by name validate, so that an object's views stay on one side."""
    if units is None:
        raise InputError("the backgrounds' units are not known: pass --set data.units=mm")
    paths = sorted(find_scans([folder], ReadOptions()))
    if len(paths) < 2:
        raise InputError(f"{folder}: training needs at least two backgrounds, one of them to validate on")
    for path in paths:
        _read(path, units)
    held = min(len(paths) - 1, max(1, round(validation_share * len(paths))))
    return Backgrounds(paths[:-held], units), Backgrounds(paths[-held:], units)


@cache
def _read(path: Path, units: str) -> tuple[np.ndarray, float]:
    """Its points in mm about the camera, and their spacing."""
    cloud = admit(read_frame(path).points, units)
    if len(cloud.points) < _FEWEST_POINTS:
        raise InputError(f"{path}: {len(cloud.points)} points are too few for a background")
    points = (cloud.points - cloud.from_input((0, 0, 0))).astype(np.float32)
    if (points @ points.mean(axis=0)).min() <= 0:
        raise InputError(f"{path}: its points lie about the origin, where a background has its camera")
    return points, Survey(cloud.points).spacing


def _with_fasteners(rng: Generator, scan: MarkedScan, spacing: float) -> MarkedScan:
    camera = random_camera(rng, spacing)
    taken: list[tuple[np.ndarray, float]] = []
    fasteners = (hard_fastener(rng) for _ in range(4 * _TRIES))
    fitting = [each for each in fasteners if _ACROSS[0] < each.width / spacing < _ACROSS[1]]
    for fastener in fitting[:_TRIES]:
        place = scan.points[rng.integers(len(scan.points))].astype(float)
        room = max(fastener.footprint, fastener.stud / 2)
        if any(np.linalg.norm(place - other) < _APART * (room + other_room) / 2 for other, other_room in taken):
            continue
        if planted := plant(rng, scan.points, place, fastener, camera):
            new = marked(planted.part, planted.scanner, camera, planted.scan)
            points = np.vstack([scan.points[planted.spared], new.points])
            is_bolt = np.concatenate([scan.is_bolt[planted.spared], new.is_bolt])
            scan = MarkedScan(points, is_bolt, np.concatenate([scan.marks, new.marks]), scan.toward)
            taken.append((place, room))
    return scan


def _turned(scan: MarkedScan, rotation: np.ndarray) -> MarkedScan:
    marks = scan.marks.copy()
    for name in ("center", "axis"):
        marks[name] = marks[name] @ rotation.T
    return replace(scan, points=geometry.transform(scan.points, rotation.T), marks=marks, toward=rotation @ scan.toward)
