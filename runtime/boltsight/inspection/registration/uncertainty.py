"""How sure a registration is: of each row of a scan, and of one place in it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from boltsight.jit import kernel


@dataclass(frozen=True)
class PlaceUncertainty:
    """How well a scan is registered about one place. All but the last are standard deviations."""

    #: Across the place's axis, in the direction that is known least.
    sideways_mm: float = 0.0
    #: About that axis.
    turn_deg: float = 0.0
    #: The relative error of lengths along the travel, over the place's own width. It is large about a halt.
    stretch: float = 0.0
    #: The relative error of heights.
    height_scale: float = 0.0
    #: The probability that the scan shows some other place there, such as an equal unit or the metal beside it.
    misregistered: float = 0.0


class RowErrors(NamedTuple):
    """Standard deviations for each row of a scan: of its place, in cells, and of its length, as a share."""

    along: np.ndarray
    across: np.ndarray
    stretch: np.ndarray
    #: The odds of the likeliest path that has the row elsewhere.
    rival_odds: np.ndarray
    #: In radians, for all of them.
    yaw: float = 0.0

    @classmethod
    def none(cls, rows: int) -> Self:
        zeros = np.zeros(rows)
        return cls(zeros, zeros, zeros, zeros)

    def only(self, rows: np.ndarray) -> Self:
        return type(self)(self.along[rows], self.across[rows], self.stretch[rows], self.rival_odds[rows], self.yaw)


@kernel
def errors_about(errors: RowErrors, ys: np.ndarray, y: float, reach: float) -> tuple[float, float, float]:
    """Over the rows within reach of a y, or the nearest: the widest sigma, the RMS stretch, and the mean odds."""
    nearest = np.inf
    for each in ys:
        nearest = min(nearest, abs(each - y))
    sigma = squares = rival_odds = 0.0
    count = 0
    for r in range(len(ys)):
        if abs(ys[r] - y) <= max(reach, nearest):
            sigma = max(sigma, errors.along[r], errors.across[r])
            rival_odds += errors.rival_odds[r]
            squares += errors.stretch[r] ** 2
            count += 1
    return sigma, np.sqrt(squares / count), rival_odds / count
