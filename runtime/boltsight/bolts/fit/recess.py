"""The bearing of a socket cap's recess, where only a few points span it.

Edge points then scatter by as much as a hexagon differs from a circle. But the recess's centre and size are known from
the head. Only a narrow range of bearings keeps the whole top face outside the recess, and all deeper points inside it.
"""

from dataclasses import replace

import numpy as np

from boltsight.bolts.fit.edges import Rim
from boltsight.bolts.fit.outlines import Outline
from boltsight.bolts.fit.shapes import OutlineShape, distances

#: A recess is fitted as a hexagon. The lobes of a Torx recess lie at its corners.
RECESS_SIDES = 6

# In radians: the bearings that are tried, from one corner to the next.
_BEARINGS = np.radians(np.arange(0, 60, 1.5))
# In nominal apothems: the sizes that are tried. Recesses are made a little over size.
_SIZES = np.array([0.99, 1.005, 1.02, 1.035, 1.05], np.float32)[:, None, None]
# In apothems. A point that is nearer to the centre is inside at every bearing, so it says nothing.
_INNERMOST = 0.9
# In apothems. A point that is farther from the centre is outside at every bearing.
_OUTERMOST = 1.25
# The edge is taken to be blurred by this much even in a perfect scan.
_LEAST_BLUR_MM = 0.015
# In spacings: what a coarse scan adds to that blur.
_BLUR_SPACINGS = 0.04
# In sigmas of the noise: what a noisy scan adds.
_BLUR_SIGMAS = 0.15
# The share of the points that may be on the wrong side for no reason, so that one outlier rules out no bearing.
_OUTLIER_SHARE = 0.02
# In blurs: distances are cut off here, so that their exponential stays finite.
_FARTHEST_BLURS = 30
# In spacings: no corner is placed better than this, however well the points agree.
_LEAST_SIGMA_SPACINGS = 0.1


def refine_recess(recess: Outline, rim: Rim, deep: np.ndarray, center: np.ndarray, apothem: float) -> Outline:
    """The recess with a better bearing. `deep` is the (N, 3) points on its walls and floor. `apothem` is nominal."""
    weights = _bearing_weights(rim, deep, center, apothem)
    # A circular mean, in which the angle from one corner to the next counts as a full turn.
    mean = weights @ np.exp(RECESS_SIDES * 1j * _BEARINGS) / weights.sum()
    bearing = np.angle(mean) / RECESS_SIDES
    spread = np.sqrt(-2 * np.log(np.clip(abs(mean), 1e-9, 1))) / RECESS_SIDES
    sigma = np.hypot(spread, _LEAST_SIGMA_SPACINGS * rim.spacing / apothem)
    return replace(
        recess, shape=recess.shape._replace(bearing=float(bearing)), sigma=recess.sigma._replace(bearing=float(sigma))
    )


def _bearing_weights(rim: Rim, deep: np.ndarray, center: np.ndarray, apothem: float) -> np.ndarray:
    """The likelihood of each bearing, summed over the sizes, up to a common factor."""
    points = np.concatenate([rim.top, deep])
    # -1 for a point that should be outside the recess, and 1 for one that should be inside.
    signs = np.repeat(np.array([-1, 1], np.float32), [len(rim.top), len(deep)])
    radial = np.linalg.norm(points[:, :2] - center, axis=1) / apothem
    is_informative = (radial > _INNERMOST) & (radial < _OUTERMOST)
    points = points[is_informative]
    signs = signs[is_informative]

    x, y = center.tolist()
    hexagons_of_no_size = [OutlineShape(x, y, 0.0, bearing) for bearing in _BEARINGS.tolist()]
    outward = np.stack([distances(points, RECESS_SIDES, hexagon) for hexagon in hexagons_of_no_size])
    blur = _LEAST_BLUR_MM + _BLUR_SPACINGS * rim.spacing + _BLUR_SIGMAS * rim.noise
    # (sizes, bearings, points): by how many blurs a point is on the wrong side.
    violations = np.clip(signs * (outward - apothem * _SIZES) / blur, -_FARTHEST_BLURS, _FARTHEST_BLURS)
    likelihoods = _OUTLIER_SHARE + (1 - _OUTLIER_SHARE) / (1 + np.exp(violations))
    log_likelihoods = np.log(likelihoods).sum(axis=2)
    return np.exp(log_likelihoods - log_likelihoods.max()).sum(axis=0)
