"""The bearing of a socket cap's recess where only a few points span it.

Edge points then scatter by as much as a hexagon differs from a circle. But the recess's centre and size are known from
the head, and only a narrow range of bearings keeps the whole top face outside it and all that is deeper inside.
"""

from dataclasses import replace

import numpy as np

from boltsight.bolts.fit.outlines import Outline, Rim, distances

_BEARINGS = np.radians(np.arange(0, 60, 1.5))
# Recesses are made a little over size.
_OVERSIZE = np.array([0.99, 1.005, 1.02, 1.035, 1.05], np.float32)[:, None, None]


def refine_recess(recess: Outline, rim: Rim, deep: np.ndarray, center: np.ndarray, apothem: float) -> Outline:
    """`deep` is (N, 3): the points on the walls and the floor. `apothem` is the nominal one."""
    points = np.concatenate([rim.top, deep])
    inside = np.repeat(np.array([-1, 1], np.float32), [len(rim.top), len(deep)])
    out = np.linalg.norm(points[:, :2] - center, axis=1) / apothem
    telling = (out > 0.9) & (out < 1.25)
    points, inside = points[telling], inside[telling]
    reach = np.stack([distances(points, 6, np.array([*center, 0, bearing])) for bearing in _BEARINGS])
    blur = 0.015 + 0.04 * rim.pitch + 0.15 * rim.noise
    wrong = inside * (reach - apothem * _OVERSIZE) / blur
    likelihoods = np.log(0.02 + 0.98 / (1 + np.exp(np.clip(wrong, -30, 30)))).sum(axis=2)
    weights = np.exp(likelihoods - likelihoods.max()).sum(axis=0)
    mean = weights @ np.exp(6j * _BEARINGS) / weights.sum()
    sigma = np.hypot(np.sqrt(-2 * np.log(np.clip(abs(mean), 1e-9, 1))) / 6, 0.1 * rim.pitch / apothem)
    return replace(
        recess, shape=np.append(recess.shape[:3], np.angle(mean) / 6), sigma=np.append(recess.sigma[:3], sigma)
    )
