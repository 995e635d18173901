"""A second start for a candidate that led to no bolt.

Where a shadow or the frame's edge takes half of a nut or cap, its top is an arc. The search then finds a piece of that
arc, off the middle, or a slope that leans from the arc to the stud's tip.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from boltsight import geometry
from boltsight.bolts.faces import commonest_height
from boltsight.bolts.pose import Pose
from boltsight.bolts.survey import Survey
from boltsight.threads import parallel_map

#: Crumpled material gives candidates by the hundred. So many get a second start, and more where there are bolts.
RETRIES = 64

_REACH, _MOST_POINTS, _FEWEST_POINTS = 5.0, 4000, 12
# Cosines: a candidate leans from the ground by over 5°, and no face leans by over 40°.
_LEANING, _STEEPEST = 0.996, 0.77
# The middle of a nut's or cap's ring, as a share of its radius.
_RING = 0.82


def retry_poses(survey: Survey, candidates: Sequence[Pose]) -> list[Pose]:
    """Fewer than the candidates: most have no better start."""
    return [pose for pose in parallel_map(partial(_retry, survey), candidates) if pose]


def _retry(survey: Survey, candidate: Pose) -> Pose | None:
    """Upright on the ground, and in the middle of the arc if there is one. None where that changes nothing."""
    _, local = survey.column(candidate, _REACH, 4, 1.5, _MOST_POINTS)
    upright = _upright(candidate, local)
    if upright is None:
        return None
    local = candidate.reframe(local, upright)
    local = local[abs(local[:, 2]) < 0.45 * upright.radius]
    near = np.hypot(local[:, 0], local[:, 1]) < 1.5 * upright.radius
    if near.sum() < _FEWEST_POINTS:
        return None
    thickness = 0.05 * upright.radius + 0.15
    level = commonest_height(local[near, 2], thickness)
    on_face = abs(local[:, 2] - level) < thickness
    plan = local[on_face, 0] + 1j * local[on_face, 1].astype(float)
    if ring := _ring_through(plan, near[on_face]) or _ring_through(plan, abs(plan) < 3.2 * upright.radius):
        middle, radius = ring
        return Pose(upright.from_local(np.array([middle.real, middle.imag, level])), upright.axis, radius / _RING)
    if upright is candidate:
        return None
    return Pose(upright.from_local(local[near & on_face].mean(0)), upright.axis, upright.radius)


def _upright(candidate: Pose, local: np.ndarray) -> Pose | None:
    """With the normal of the flat ground below it as its axis. None where there is none, as in crumpled goods."""
    out, tolerance = np.hypot(local[:, 0], local[:, 1]), 0.03 * candidate.radius + 0.1
    low = local[(local[:, 2] < -0.35 * candidate.radius) & (out < 3 * candidate.radius)]
    low = low[:: 1 + len(low) // 128]
    ground = geometry.fit_plane(low, tolerance)
    if ground is None or abs(ground.normal[2]) < _STEEPEST or np.mean(abs(ground.distances(low)) < tolerance) < 0.28:
        return None
    if abs(ground.normal[2]) > _LEANING:
        return candidate
    return Pose(candidate.center, np.sign(ground.normal[2]) * ground.normal @ candidate.basis, candidate.radius)


def _ring_through(plan: np.ndarray, chosen: np.ndarray) -> tuple[complex, float] | None:
    """The circle along a narrow band of points, as x + iy, grown from the `chosen` ones. None for a filled face."""
    for _ in range(4):
        some = plan[chosen]
        if len(some) < _FEWEST_POINTS:
            return None
        # Kåsa's least-squares circle, about the mean.
        mean = some.mean()
        offsets = some - mean
        spread, skew, pull = np.vdot(offsets, offsets).real, offsets @ offsets, np.vdot(offsets, offsets * offsets)
        shift = (spread * pull - skew * pull.conjugate()) / (spread**2 - abs(skew) ** 2 + 1e-9)
        middle, radius = mean + shift, float(np.sqrt(abs(shift) ** 2 + spread / len(some) + 1e-9))
        out = abs(plan - middle) / radius
        chosen = (out > 0.4) & (out < 1.35)
    is_band = chosen.sum() >= _FEWEST_POINTS and out[chosen].std() < 0.19
    is_alone = np.count_nonzero((out < 1.6) & ~chosen) < 0.25 * chosen.sum()
    return (middle, radius) if is_band and is_alone and 3 < radius < 27 else None
