"""Where a vehicle's parts move against each other. Lengths are in mm."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.solids import pose


@dataclass(frozen=True, eq=False)
class Joint:
    """It rides along its own z axis, shifts along its x axis, and turns about its z axis, to either side."""

    #: The field of `Conditions` that gives its strength.
    condition: Literal["bogies", "axles", "swing"]
    T_vehicle_joint: np.ndarray
    ride_mm: float = 0.0
    shift_mm: float = 0.0
    turn_deg: float = 0.0

    def random_move(self, rng: Generator, strength: float) -> np.ndarray:
        """A transform of the vehicle's frame, from rest to anywhere in the joint's range."""
        ride, shift, turn = strength * rng.uniform(-1, 1, 3) * (self.ride_mm, self.shift_mm, self.turn_deg)
        return self.T_vehicle_joint @ pose(shift, 0, ride, yaw=turn) @ np.linalg.inv(self.T_vehicle_joint)


@dataclass(frozen=True, eq=False)
class Axle:
    """It spins about its own z axis, and its x axis points at the rail."""

    T_vehicle_axle: np.ndarray
    wheel_radius: float
    #: Its rotation when the laser is at the vehicle's y = 0.
    start_deg: float = 0.0
    #: 1 where the wheel rolls, and 0 where it slides.
    rolling: float = 0.0

    def spins(self, laser_ys: np.ndarray) -> np.ndarray:
        """(N, 4, 4) transforms of the vehicle's frame: from rest to where the axle is when the laser is at each y."""
        angles = np.radians(self.start_deg) + self.rolling * laser_ys / self.wheel_radius
        turns = np.tile(np.eye(4), (len(angles), 1, 1))
        turns[:, 0, 0] = turns[:, 1, 1] = np.cos(angles)
        turns[:, 1, 0] = np.sin(angles)
        turns[:, 0, 1] = -np.sin(angles)
        return self.T_vehicle_axle @ turns @ np.linalg.inv(self.T_vehicle_axle)
