"""A vehicle rolls over a line scanner, which gives profiles at a steady rate. Lengths are in mm."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from boltsight.formats.heightmap import ScaledFrame, grid_points
from boltsight.frame import Frame
from boltsight_training.simulator.coatings import Coating
from boltsight_training.simulator.conditions import CALM, Conditions
from boltsight_training.simulator.raycast import Scene, cast, pack
from boltsight_training.simulator.scanner import Scanner, degrade, smooth_field
from boltsight_training.simulator.solids import pose
from boltsight_training.simulator.vehicles import Vehicle
from boltsight_training.simulator.views import Stage

BLOCK_ROWS = 200

# The scanner looks from this high. Its line is as long as the vehicle is wide, so a sway takes an edge out of it.
_ABOVE_MM = 300.0
# A point that no profile comes this near to was not scanned.
_MOST_STEP_MM = 2.0
# The RMS of the shaking along each axis, at a strength of 1.
_SHAKING_MM = 0.2
# In profiles: 20 to 200 Hz at 4,000 profiles a second.
_SHAKING_PERIODS = (20, 200)
# Enough that the shaking does not repeat along a vehicle.
_SHAKING_TONES = 5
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
    """One pass. Row r of its scan is declared to lie at y = r times the scanner's pitch.

    Of the conditions it applies the shaking, and what coats the surface. `simulate_pass` applies all of them.
    """

    def __init__(
        self, vehicle: Vehicle, motion: Motion, scanner: Scanner, rng: Generator, conditions: Conditions = CALM
    ) -> None:
        self._vehicle, self._scanner, self._seed = vehicle, scanner, int(rng.integers(1 << 31))
        self._conditions = conditions
        ys = _travel(vehicle.length, motion, scanner.pitch[1], rng)
        sway, bounce = (_waver(rng, len(ys), length / scanner.pitch[1]) for length in (900, 500))
        # The scanner in the vehicle's frame: where it is for each profile, and how it is turned.
        self._places = np.column_stack([motion.aside_mm + motion.sway_mm * sway, ys, motion.bounce_mm * bounce])
        self._places += conditions.shaking * _shaking(np.random.default_rng([self._seed, 1]), len(ys))
        self._turn = pose(yaw=180 * motion.turned + motion.yaw_deg, pitch=motion.lean_deg)[:3, :3]
        self._to_laser = self._turn[:, 2]
        self._to_camera = self._turn @ pose(roll=-scanner.triangulation_deg)[:3, 2]
        self._xs = np.arange(-vehicle.width / 2, vehicle.width / 2, scanner.pitch[0])
        #: As a header gives them.
        self.scale, self.offset = (*scanner.pitch, 1.0), (float(self._xs[0]), 0.0, 0.0)

    def blocks(self) -> Iterator[np.ndarray]:
        """Each is (rows, columns) float32 heights, NaN where nothing returns."""
        rng = np.random.default_rng(self._seed)
        coating = Coating(self._conditions, self._vehicle.dirt_seed, np.random.default_rng([self._seed, 2]))
        line = np.outer(self._xs, self._turn[:, 0]) + _ABOVE_MM * self._to_laser
        stage = Stage(self._vehicle.units)
        for block in np.split(self._places, np.arange(BLOCK_ROWS, len(self._places), BLOCK_ROWS)):
            view = stage.view(block[:, 1], block[:, None] + line, self._to_laser, self._to_camera)
            ranges = coating.ranges(view)
            yield (_ABOVE_MM - degrade(rng, ranges, self._scanner)).astype(np.float32)

    def frame(self) -> Frame:
        """All of it, as a height map in a file gives it."""
        return ScaledFrame(grid_points(np.concatenate(list(self.blocks())), self.scale, self.offset, ()), "mm")

    def where(self, point: np.ndarray, unit: int | None = None) -> np.ndarray:
        """The place in the scan of a point of the vehicle, when that first comes nearest.

        With the place of a `unit`, the point is given at rest, and moves as that unit does.
        """
        row, offset = self._meeting(point, unit)
        return offset + np.array([0, row * self.scale[1], 0])

    def sees(self, points: np.ndarray, unit: int) -> np.ndarray:
        """Whether each of a unit's (N, 3) points at rest crosses the laser's line in sight of the laser and the camera.

        What spins is taken to hide nothing.
        """
        rows, offsets = map(np.array, zip(*(self._meeting(point, unit) for point in points), strict=True))
        met = self._places[rows] + offsets @ self._turn.T
        is_seen = (self._xs[0] <= offsets[:, 0]) & (offsets[:, 0] <= self._xs[-1])
        is_seen &= abs(offsets[:, 1]) < _MOST_STEP_MM
        for direction in (self._to_laser, self._to_camera):
            is_seen &= cast(self._standing, met, direction)[1] < 0
        return is_seen

    @cached_property
    def _standing(self) -> Scene:
        return pack([solid for unit in self._vehicle.units if not unit.axle for solid in unit.solids()])

    def _meeting(self, point: np.ndarray, unit: int | None) -> tuple[int, np.ndarray]:
        """The row that comes nearest to a point, and the point in the scanner's frame then."""
        if unit is not None:
            point = self._vehicle.units[unit].path(point, self._places[:, 1])
        offsets = (point - self._places) @ self._turn
        row = int(abs(offsets[:, 1]).argmin())
        return row, offsets[row]


def _shaking(rng: Generator, count: int) -> np.ndarray:
    """(count, 3) shifts of the scanner: a few tones along each axis, as a mount rings."""
    shortest, longest = np.log(_SHAKING_PERIODS)
    periods = np.exp(rng.uniform(shortest, longest, (_SHAKING_TONES, 3)))
    phases = np.arange(count)[:, None, None] / periods + rng.random(periods.shape)
    return _SHAKING_MM * np.sqrt(2 / _SHAKING_TONES) * np.sin(2 * np.pi * phases).sum(axis=1)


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
