"""What a head's angle says of whether it is the very head that was stored. Those of its equals are as good as random.

So angles tell one place in a regular pattern from the next, and a vehicle from its sisters. All are in degrees.
"""

import math

import numpy as np

from boltsight.inspection.certainty import OUTLIER_SIGMAS

# The share of a specimen's heads that stand as they did. It is set low, so that a few loose ones mislead nothing.
_UNTURNED_SHARE = 0.87

#: A turn that claims a smaller standard deviation still has the tails of this one. Three of it make 4°.
LEAST_SIGMA_DEG = 4 / 3


def one_angle_within(sigma: float) -> float:
    """How far two angles of a head that has not turned may differ."""
    return OUTLIER_SIGMAS * max(sigma, LEAST_SIGMA_DEG)


def same_head_evidence(turn: np.ndarray | float, sigma: np.ndarray | float, symmetry: np.ndarray | int) -> np.ndarray:
    """The log-likelihood ratio of each turn within a flat: on this very head, against on another of its make."""
    sigma = np.maximum(sigma, LEAST_SIGMA_DEG)
    density = np.exp(-0.5 * (turn / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    # An angle that is so rough that it could be any says nothing.
    is_telling = sigma * np.sqrt(2 * np.pi) < 360 / symmetry
    return np.asarray(is_telling * np.log(_UNTURNED_SHARE * density * 360 / symmetry + 1 - _UNTURNED_SHARE))


def any_specimen_evidence(by_angles: float) -> float:
    """From that of all its heads. A part may be another specimen, or serviced. That is as likely as one turned head."""
    return float(np.logaddexp(math.log(_UNTURNED_SHARE) + by_angles, math.log(1 - _UNTURNED_SHARE)))
