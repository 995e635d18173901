"""The vehicles of the studies whose parts move and get dirty, and their passes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.bogies import random_flank, random_underside
from boltsight_training.simulator.conditions import EVERYDAY, Conditions
from boltsight_training.simulator.passes import STEADY, SimulatedPass, simulate_pass
from boltsight_training.simulator.rolling import Motion
from boltsight_training.simulator.scanner import Scanner
from boltsight_training.simulator.vehicles import Vehicle

#: A reference is made from so many passes, as the manual advises.
SOUND_PASSES = 5

_SCANNER = Scanner((0.6, 0.6))
# A bogie, and a few units of the body.
_LENGTH_MM = 2000.0


@dataclass(frozen=True)
class EverydayVehicle:
    """Every third one is seen from the side. Each pass has a name, and does not depend on which others are made."""

    seed: int
    number: int
    sister: int = 0

    @cached_property
    def sound(self) -> Vehicle:
        build = random_flank if self.number % 3 == 2 else random_underside
        return build(np.random.default_rng([self.seed, self.number]), _LENGTH_MM, sister=self.sister)

    @cached_property
    def sound_passes(self) -> list[SimulatedPass]:
        """Those for its reference. The first is at the nominal speed."""
        first = self.passing("reference", 0, replace(EVERYDAY, speed=0))
        return [first, *(self.passing("reference", index) for index in range(1, SOUND_PASSES))]

    def rng(self, name: str, index: int) -> Generator:
        return np.random.default_rng([self.seed, self.number, self.sister, index, *name.encode()])

    def passing(
        self,
        name: str,
        index: int,
        conditions: Conditions = EVERYDAY,
        motion: Motion = STEADY,
        worn: Vehicle | None = None,
    ) -> SimulatedPass:
        """With an odd index it is turned round."""
        motion = replace(motion, turned=index % 2 == 1)
        return simulate_pass(self.rng(name, index), self.sound, _SCANNER, conditions, worn=worn, motion=motion)
