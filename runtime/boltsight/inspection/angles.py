"""What a head's angle says of whether it is the very head that was stored. Those of its equals are as good as random.

So angles tell one place in a regular pattern from the next, and a vehicle from its sisters. All are in degrees.
"""

import numpy as np

#: The share of a specimen's heads that stand as they did. It is set low, so that a few loose ones mislead nothing.
UNTURNED_SHARE = 0.87

# A head that has not turned reads within so many standard deviations.
_WITHIN_SIGMAS = 3.0
# Or within this, however precise its reading claims to be.
_WITHIN_DEG = 4.0


def credible_sigma(sigma: np.ndarray | float) -> np.ndarray:
    """A precise turn has longer tails than its own standard deviation says."""
    return np.maximum(_WITHIN_DEG / _WITHIN_SIGMAS, sigma)


def one_angle_within(sigma: np.ndarray | float) -> np.ndarray:
    """How far two angles of a head that has not turned may differ."""
    return _WITHIN_SIGMAS * credible_sigma(sigma)


def same_head_evidence(turn: np.ndarray | float, sigma: np.ndarray | float, symmetry: np.ndarray | int) -> np.ndarray:
    """The log-likelihood ratio of each turn within a flat: on this very head, against on another of its make."""
    sigma = credible_sigma(sigma)
    density = np.exp(-0.5 * (turn / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    # An angle that is so rough that it could be any says nothing.
    is_telling = sigma * np.sqrt(2 * np.pi) < 360 / symmetry
    return np.asarray(is_telling * np.log(UNTURNED_SHARE * density * 360 / symmetry + 1 - UNTURNED_SHARE))
