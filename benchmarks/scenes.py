"""The clouds that are timed. All are float32 millimetres."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from boltsight.cloud import admit
from boltsight.errors import InputError
from boltsight.formats import ReadOptions, read_frames
from boltsight.formats.heightmap import grid_points
from boltsight.frame import Units, Vector
from boltsight_training.simulator import Scanner, random_part, scan
from boltsight_training.simulator.rolling import Motion, Roll
from boltsight_training.simulator.vehicles import random_vehicle

#: The size of the crops that the bolt paper times.
CROP = 62_405

LATER = Motion(1.1, wobble=0.15, lead_mm=400, backward=True, aside_mm=4, sway_mm=3, bounce_mm=1.5, lean_deg=0.4)

_LEAST = 4096
_PROFILER = Scanner((0.4, 0.5), triangulation_deg=14, noise=0.04, glare=0.001)
_WIDE_PROFILER = replace(_PROFILER, pitch=(0.6, 0.6))
# The widths of the vehicles under those two, which give 650 and 3,200 columns.
_NARROW_MM, _WIDE_MM = 260.0, 1920.0
# A height is stored as its steps of so many mm from so far under the floor.
_STEP_MM, _UNDER_MM = 0.01, 100.0


@dataclass(frozen=True, eq=False)
class Scene:
    name: str
    points: np.ndarray
    #: The point around which crops are cut.
    focus: np.ndarray

    @classmethod
    def simulate(cls) -> "Scene":
        part = random_part(np.random.default_rng(1), "plate", "hex_head", "M16")
        points = scan(part, Scanner(pitch=(0.25, 0.25)), np.random.default_rng(0)).points
        name = f"a simulated plate with {len(part.fasteners)} M16 bolts at a pitch of 0.25 mm"
        return cls(name, points, part.fasteners[0].T_part_top[:3, 3])

    @classmethod
    def read(cls, path: Path, units: Units | None) -> "Scene":
        """A file's first frame."""
        frame = next(read_frames(path, ReadOptions(units=units)), None)
        if frame and frame.units is None:
            raise InputError(f"{path}: pass --units mm or --units m")
        points = admit(frame.points, frame.units).points if frame else np.empty((0, 3))
        if len(points) < _LEAST:
            raise InputError(f"{path}: {len(points)} points are too few to time; it takes {_LEAST:,}")
        return cls(path.name, points, np.zeros(3))

    def of_size(self, count: int) -> np.ndarray:
        """The points nearest the focus, or copies of the scan side by side, in scan order."""
        copies, rest = divmod(count, len(self.points))
        nearest = np.argpartition(np.linalg.norm(self.points - self.focus, axis=1), rest)[:rest]
        low, high = np.quantile(self.points, [0.001, 0.999], axis=0)
        steps, columns = np.diag(1.05 * (high - low))[np.argsort(low - high)[:2]], math.isqrt(copies) + 1
        tiles = [*[self.points] * copies, self.points[np.sort(nearest)]]
        return np.concatenate([tile + (divmod(i, columns) @ steps).astype(np.float32) for i, tile in enumerate(tiles)])


@dataclass(frozen=True, eq=False)
class HeightMap:
    """As a profiler gives it: `steps` is (rows, columns) uint16, and 0 where nothing returned."""

    steps: np.ndarray
    scale: Vector
    offset: Vector

    @classmethod
    def of_blocks(cls, roll: Roll) -> Iterator["HeightMap"]:
        for block in roll.blocks():
            steps = np.nan_to_num((block + _UNDER_MM) / _STEP_MM).clip(0).astype(np.uint16)
            yield cls(steps, (*roll.scale[:2], _STEP_MM), (roll.offset[0], 0.0, -_UNDER_MM))

    @classmethod
    def of_vehicle(cls, metres: float, later: bool = False, wide: bool = False) -> "HeightMap":
        """An underside that is crowded with fasteners. The `later` pass is backward, and at an uneven speed."""
        profiler, width_mm = (_WIDE_PROFILER, _WIDE_MM) if wide else (_PROFILER, _NARROW_MM)
        vehicle = random_vehicle(np.random.default_rng(7), 1000 * metres, width_mm)
        roll = Roll(vehicle, LATER if later else Motion(), profiler, np.random.default_rng(int(later)))
        blocks = list(cls.of_blocks(roll))
        return replace(blocks[0], steps=np.concatenate([each.steps for each in blocks]))

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.steps))

    @property
    def points(self) -> np.ndarray:
        return grid_points(self.steps, self.scale, self.offset)[self.steps.ravel() > 0].astype(np.float32)

    @property
    def flags(self) -> list[str]:
        scale, offset = (",".join(map(str, each)) for each in (self.scale, self.offset))
        return ["--units", "mm", "--scale", scale, f"--offset={offset}"]

    def header(self, content: str) -> dict[str, object]:
        return {"content": content, "scale": self.scale, "offset": self.offset, "units": "mm"}


@cache
def crowded() -> Scene:
    points = HeightMap.of_vehicle(4).points
    return Scene("crowded", points, points[len(points) // 2])


@cache
def cluttered() -> Scene:
    """Crumpled goods and loose blocks, without a fastener."""
    rng = np.random.default_rng(7)
    points = scan(random_part(rng, "heap", "hex_head", "M16"), _PROFILER, rng).points
    return Scene("cluttered", points, np.median(points, axis=0))


def lidar(count: int) -> np.ndarray:
    """A spinning sensor 1.8 m above a street between two walls. Its density falls a thousandfold with range."""
    rings = math.isqrt(count // 16)
    turn, ring = np.divmod(np.arange(count), rings)
    azimuth, elevation = 2 * np.pi * turn * rings / count, np.radians(-25 + 28 * (ring + 0.5) / rings)
    rays = np.c_[np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    nearness = np.max([abs(rays[:, 0]) / 80_000, abs(rays[:, 1]) / 9000, -rays[:, 2] / 1800], axis=0)
    return (rays * (1 / nearness + np.random.default_rng(0).normal(0, 10, count))[:, None]).astype(np.float32)


def duplicates(scene: Scene, count: int) -> np.ndarray:
    """A thousand positions, each repeated, in random order."""
    return scene.of_size(1000)[np.random.default_rng(0).integers(1000, size=count)]
