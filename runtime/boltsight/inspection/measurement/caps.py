"""Lays a scan of a spinning end cap on the stored one, so that its screws can be measured against their own cap."""

import math
from functools import lru_cache

import numpy as np

from boltsight import geometry
from boltsight.inspection.certainty import OUTLIER_SIGMAS, SAMPLE_POINTS
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.fastener import PATCH_FREEDOM, PATCH_POINTS
from boltsight.inspection.measurement.height_maps import SmoothMap, median, residuals, smooth_map
from boltsight.inspection.measurement.surface_fit import ENTRIES, TURN, X, Y, Z
from boltsight.inspection.measurement.template import KEPT_TEMPLATES
from boltsight.inspection.measurement.thinning import sample
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.inspection.registration.residual_map import SAME_HEIGHT_MM
from boltsight.reference.caps import EndCap, turned
from boltsight.reference.heads import MeasuredHead, points_of

#: How far an axle may lie from where the scan is registered, as it rides on its springs.
RIDE_MM = 18.0


def laid_on_cap(offsets: np.ndarray, cap: EndCap, screws: tuple[MeasuredHead, ...]) -> np.ndarray:
    """(N, 3) offsets from the cap's center, to its frame as it is stored: at one of the rotations that fit its ring."""
    coarse, image = _maps_of(cap, screws)
    scanned = geometry.transform(offsets, cap.basis.T)
    pose = _searched(cap.standing(scanned), coarse, cap)
    sigmas = PATCH_FREEDOM.copy()
    sigmas[TURN] = CELL_MM / cap.radius
    # The twist is about the axle, so it is taken out anew each time that is placed better.
    for _ in range(surface_fit.ROUNDS):
        scanned = scanned - np.array([pose[X], pose[Y] * cap.stretch, 0], np.float32)
        pose[[X, Y]] = 0
        points = cap.standing(scanned)
        surface_fit.fit(sample(points, SAMPLE_POINTS), image, pose, sigmas, SAME_HEIGHT_MM / OUTLIER_SIGMAS)
    return turned(surface_fit.posed(points, pose), -pose[TURN])


@lru_cache(maxsize=KEPT_TEMPLATES)
def _maps_of(cap: EndCap, screws: tuple[MeasuredHead, ...]) -> tuple[SmoothMap, SmoothMap]:
    """Of its stored points, folded about the axle: one to search on, and a finer one to fit to."""
    stored = cap.to_local(np.concatenate([points_of(screw) for screw in screws])).astype(np.float32)
    coarse, fine = (smooth_map(stored, cap.reach_mm, cell_mm, cap.count) for cell_mm in (CELL_MM, CELL_MM / 2))
    return coarse, fine


def _searched(points: np.ndarray, image: SmoothMap, cap: EndCap) -> np.ndarray:
    """The pose, of every shift and rotation, that lays the points best on the stored ones."""
    few = sample(points[np.hypot(points[:, 0], points[:, 1]) < cap.reach_mm], PATCH_POINTS // 3)
    errors = residuals(few, image, 0.0)[0]
    pose = np.zeros(ENTRIES)
    pose[Z] = median(errors[np.isfinite(errors)])
    shifts = np.arange(-RIDE_MM, RIDE_MM + 1, CELL_MM)
    turns = np.arange(0, 2 * math.pi / cap.count, CELL_MM / cap.radius)
    trials = np.stack(np.meshgrid(shifts, shifts[abs(shifts) <= RIDE_MM / 2], turns, indexing="ij"), -1).reshape(-1, 3)
    losses = surface_fit.losses(surface_fit.posed(few, pose), image, trials, SAME_HEIGHT_MM)
    pose[[X, Y, TURN]] = trials[losses.sum(axis=1).argmin()]
    return pose
