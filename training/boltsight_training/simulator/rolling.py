"""A vehicle rolls over a line scanner, which gives profiles at a steady rate. Lengths are in mm."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from boltsight.formats.heightmap import ScaledFrame, grid_points
from boltsight.frame import Frame
from boltsight_training.simulator.raycast import cast, pack
from boltsight_training.simulator.scanner import Scanner, degrade, smooth_field
from boltsight_training.simulator.solids import pose
from boltsight_training.simulator.vehicles import Unit, Vehicle

BLOCK_ROWS = 200

# The scanner looks from this high. Its line is as long as the vehicle is wide, so a sway takes an edge out of it.
_ABOVE_MM = 300.0
# No shadow is longer than this.
_SHADOW_MM = 40.0
# In profiles: how long it takes to come to a stop, or to get going.
_BRAKING = 120


@dataclass(frozen=True)
class Motion:
    #: Against the nominal speed, and the share of that by which it wavers.
    speed: float = 1.0
    wobble: float = 0.0
    #: The travel that is scanned before the vehicle comes. Under 0, the scan begins partway.
    lead_mm: float = 0.0
    #: Where it stops, as a share of its length; for how many profiles; and how far it then rolls back.
    stop: float | None = None
    standing: int = 400
    back_mm: float = 0.0
    #: Whether it comes from the other side, and whether its other end leads.
    backward: bool = False
    turned: bool = False
    aside_mm: float = 0.0
    sway_mm: float = 0.0
    bounce_mm: float = 0.0
    lean_deg: float = 0.0
    yaw_deg: float = 0.0


def random_motion(rng: Generator) -> Motion:
    speed = rng.uniform(0.6, 1.5)
    return Motion(
        speed,
        wobble=rng.uniform(0, 0.2),
        lead_mm=rng.uniform(20, 500),
        stop=rng.uniform(0.2, 0.8) if rng.random() < 0.3 else None,
        back_mm=rng.uniform(0, 250) * rng.integers(2),
        backward=bool(rng.integers(2)),
        turned=bool(rng.integers(2)),
        aside_mm=rng.uniform(-10, 10),
        sway_mm=rng.uniform(0, 5),
        bounce_mm=rng.uniform(0, 2),
        lean_deg=rng.uniform(-3, 3),
        yaw_deg=rng.uniform(-1.4, 1.4),
    )


class Roll:
    """One pass. Row r of its scan is declared to lie at y = r times the scanner's pitch."""

    def __init__(self, vehicle: Vehicle, motion: Motion, scanner: Scanner, rng: Generator) -> None:
        self._vehicle, self._scanner, self._seed = vehicle, scanner, rng.integers(1 << 31)
        ys = _travel(vehicle.length, motion, scanner.pitch[1], rng)
        sway, bounce = (_waver(rng, len(ys), length / scanner.pitch[1]) for length in (900, 500))
        # The scanner in the vehicle's frame: where it is for each profile, and how it is turned.
        self._places = np.column_stack([motion.aside_mm + motion.sway_mm * sway, ys, motion.bounce_mm * bounce])
        self._turn = pose(yaw=180 * motion.turned + motion.yaw_deg, pitch=motion.lean_deg)[:3, :3]
        self._xs = np.arange(-vehicle.width / 2, vehicle.width / 2, scanner.pitch[0])
        #: As a header gives them.
        self.scale, self.offset = (*scanner.pitch, 1.0), (float(self._xs[0]), 0.0, 0.0)

    def blocks(self) -> Iterator[np.ndarray]:
        """Each is (rows, columns) float32 heights, NaN where nothing returns."""
        rng, units, up = np.random.default_rng(self._seed), self._vehicle.units, self._turn[:, 2]
        line = np.outer(self._xs, self._turn[:, 0]) + _ABOVE_MM * up
        to_camera, solids = self._turn @ pose(roll=-self._scanner.triangulation_deg)[:3, 2], lru_cache(8)(Unit.solids)
        for block in np.split(self._places, np.arange(BLOCK_ROWS, len(self._places), BLOCK_ROWS)):
            low, high = block[:, 1].min() - _SHADOW_MM, block[:, 1].max() + _SHADOW_MM
            near = [unit for unit in units if low < unit.end and unit.start < high] or units[:1]
            scene, origins = (
                pack([each for unit in near for each in solids(unit)]),
                (block[:, None] + line).reshape(-1, 3),
            )
            ranges, hits = cast(scene, origins, -up)
            met, ranges[hits < 0] = np.flatnonzero(hits >= 0), np.nan
            ranges[met[cast(scene, origins[met] - np.outer(ranges[met] - 1e-3, up), to_camera)[1] >= 0]] = np.nan
            yield (_ABOVE_MM - degrade(rng, ranges.reshape(len(block), -1), self._scanner)).astype(np.float32)

    def frame(self) -> Frame:
        """All of it, as a height map in a file gives it."""
        return ScaledFrame(grid_points(np.concatenate(list(self.blocks())), self.scale, self.offset, ()), "mm")

    def where(self, point: np.ndarray) -> np.ndarray:
        """The place in the scan of a point of the vehicle, when that first comes nearest."""
        offsets = (point - self._places) @ self._turn
        row = int(abs(offsets[:, 1]).argmin())
        return offsets[row] + (0, row * self.scale[1], 0)


def _waver(rng: Generator, count: int, length: float) -> np.ndarray:
    """From -1 to 1, changing over so many profiles."""
    return np.tanh(smooth_field(rng, (count, 1), np.array([length / 2, 1]))[:, 0])


def _travel(length: float, motion: Motion, step: float, rng: Generator) -> np.ndarray:
    """The vehicle's y over the scanner, for each profile."""
    count = int(2 * (length + abs(motion.lead_mm) + 2 * motion.back_mm) / step / motion.speed) + motion.standing
    steps = step * motion.speed * (1 + motion.wobble * _waver(rng, count, 700 / step))
    if motion.stop is not None:
        at = np.searchsorted(steps.cumsum(), motion.stop * length + motion.lead_mm)
        back = 2 * motion.back_mm / (step * motion.speed)
        times = at + np.cumsum([0, _BRAKING, motion.standing, back, back, _BRAKING])
        steps *= np.interp(np.arange(count), times, [1, 0, 0, -0.5 * bool(back), 0, 1])
    ys = steps.cumsum() - steps[0] - motion.lead_mm
    ys = ys[: np.argmax(ys > length + 10)]
    return length - ys if motion.backward != motion.turned else ys
