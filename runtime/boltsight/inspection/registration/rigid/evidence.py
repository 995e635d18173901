"""How likely it is that a scan shows the reference's part at some pose, and not another part or another place.

Each function gives one term of the log-likelihood ratio, in natural logarithms. The terms add up.
"""

import numpy as np

from boltsight.geometry.transforms import Transform

#: How far a part may lie from where it is declared to be. This is the documented range.
MAX_OFFSET_MM = 50.0
#: By how much it may be rotated. This is the documented range.
MAX_ROTATION_RAD = np.radians(10)
#: The share by which a scan may be stretched or sheared along its travel. This is the documented range.
MAX_STRAIN = 0.08
#: The share by which lengths differ between two scans of a scanner that is set up well, as a standard deviation.
USUAL_STRAIN = 0.012
#: A log-likelihood ratio that settles a pose: odds of 12 to 1. A part with few bolts seldom gives more.
ENOUGH = 2.5

# The odds for the part grow with this power of the number of paired heads. They do not grow exponentially, because
# a regular pattern that matches in three heads by chance tends to match in all.
_PAIRS_POWER = 3.0
# The odds fall with this power of an error that is larger than usual. Real errors have such long tails.
_TAIL_POWER = 2.0
# The odds grow with this power of the share of a scan that lies on the reference. A part of equal units also fits one
# unit farther on, and often only the unit that then overhangs tells the two poses apart.
_OVERLAP_POWER = 4.0
# The share of a surface that may differ at the true pose, because of shadows, dirt and things that have come or gone.
_CHANGED_SHARE = 0.25
# A thing that has come or gone, such as a stone, seldom covers more than this share of a scan.
_SMALL_CHANGE_SHARE = 0.03
# So many sample points may conflict even on a plain surface, where stray returns lie.
_STRAY_POINTS = 2.0


def strain_sigma(transform: Transform) -> float:
    """A scan that shows a large strain in one direction may hide one in another, so this grows with what it shows."""
    return max(USUAL_STRAIN, transform.stretch)


def of_pose(move: Transform, middle: np.ndarray) -> float:
    """For the move from the declared pose to the fitted one. `middle` is the scan's, at the declared pose."""
    offset_mm = np.linalg.norm(move(middle) - middle)
    return float(_tail(offset_mm / MAX_OFFSET_MM) + _tail(move.angle / MAX_ROTATION_RAD))


def of_strain(transform: Transform) -> float:
    """A wrong speed or a skewed scanner leaves the laser line its length. So a scan never grows in all directions."""
    along_the_line = abs(transform.scales[1] - 1)
    return float(_tail(transform.stretch / (2 * USUAL_STRAIN)) + _tail(along_the_line / (USUAL_STRAIN / 2)))


def of_positions(misses: np.ndarray) -> float:
    """`misses` is (N, 3): each paired head's offset from its partner in standard deviations, with z along the axis.

    One pair says nothing, since a shift lays any head on any other.
    """
    if not len(misses):
        return 0.0
    sideways = np.hypot(misses[:, 0], misses[:, 1])
    # Any head may have risen. But where all stand at another height, they are probably other bolts.
    least_height = np.abs(misses[:, 2]).min()
    return float(_PAIRS_POWER * np.log(len(misses)) + _tail(sideways / 2).sum() + _tail(least_height / 2))


def of_unmatched(count: int) -> float:
    """For heads in whose place the other scan shows intact metal. No loosening explains one."""
    return -2 * ENOUGH * count


def of_shape(conflicts: int, by_chance: int, points: int) -> float:
    """Of so many sample points, `conflicts` contradict the reference, and `by_chance` do so at a wrong pose.

    So a flat plate, which fits everywhere, says nothing, and a rib or a step says much.
    """
    usual = _CHANGED_SHARE * by_chance + _STRAY_POINTS
    against_chance = _TAIL_POWER * np.log(usual / (conflicts + _STRAY_POINTS))
    return float(against_chance + _tail(conflicts / (_SMALL_CHANGE_SHARE * points)))


def of_overlap(share: float) -> float:
    """For the share of the scan that lies on the reference. It tells where a plain part ends."""
    return float(_OVERLAP_POWER * np.log(share / (1 - _CHANGED_SHARE))) if share else -np.inf


def _tail(ratio: np.ndarray | float) -> np.ndarray:
    """The log-likelihood of an error that is `ratio` times as large as is usual. It is 0 up to a ratio of 1."""
    return -_TAIL_POWER * np.log(np.maximum(ratio, 1))
