"""A scanner that has frozen sends the same data again. A working one never does, as its noise is always new."""

import hashlib
from collections import Counter

import numpy as np

from boltsight.cloud import Cloud
from boltsight.frame import PointTable
from boltsight.geometry.grids import Grid
from boltsight.inspection.certainty import MINOR_SHARE
from boltsight.jit import kernel
from boltsight.pipeline import PreparedFrame

# So many heights tell one profile or frame from any other.
_SAMPLES = 64
# A bridge that sends a profile twice now and then hides nothing. So many of them could hide a bolt.
_LEAST_REPEATS = 16


def repeats_profiles(cloud: Cloud) -> bool:
    """For points that came profile after profile."""
    if isinstance(grid := cloud.valid, Grid):
        heights = grid.zs.ravel()
        spans = (np.flatnonzero(grid.counts >= _SAMPLES)[:, None] + (0, 1)) * len(grid.xs)
    else:
        heights, spans = cloud.points[:, 2], _long_profiles(cloud.points)
    counts = Counter(_profile_hashes(heights, spans).tolist())
    return counts.total() - len(counts) >= _LEAST_REPEATS


def fingerprint(points: PointTable) -> bytes:
    """Of a whole frame. Each row's last value is its height."""
    return points[:: 1 + len(points) // _SAMPLES**2][..., -1].tobytes()


def frame_digest(prepared: PreparedFrame) -> str:
    """Short enough to store, and the same whatever the frame's file is called."""
    return hashlib.sha256(fingerprint(prepared.cloud.points)).hexdigest()[:16]


@kernel
def _profile_hashes(heights: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """One for each profile that has noise in it. `spans` is (N, 2): where each begins and ends. NaN is left out."""
    hashes = np.empty(len(spans) + 1, np.int64)
    sample = np.empty(_SAMPLES, np.float32)
    count = 0
    for start, end in spans:
        p, taken = (start + end - _SAMPLES) // 2, 0
        while taken < _SAMPLES:
            sample[taken] = heights[p]
            taken += np.isfinite(heights[p])
            p = p + 1 if p + 1 < end else start
        digest = end - start
        zigzags = 0
        for p in range(1, _SAMPLES - 1):
            before, after = sample[p] - sample[p - 1], sample[p + 1] - sample[p]
            zigzags += before * after < 0
            digest = digest * 1_000_003 + int(1e4 * before)
        hashes[count] = digest
        # Of pure noise, two heights in three lie over or under both their neighbours.
        count += zigzags > MINOR_SHARE * _SAMPLES
    return hashes[:count]


@kernel
def _long_profiles(points: np.ndarray) -> np.ndarray:
    """(N, 2): where each profile with enough points begins and ends. Points with the same y make a profile."""
    spans = np.empty((len(points) // _SAMPLES + 1, 2), np.int64)
    count = start = 0
    while start < len(points):
        end = _end_of_profile(points, start)
        spans[count, 0], spans[count, 1] = start, end
        count += end - start >= _SAMPLES
        start = end
    return spans[:count]


@kernel
def _end_of_profile(points: np.ndarray, start: int) -> int:
    """It goes in long steps first, so that most points are never read."""
    end = start
    for step in (_SAMPLES, 8, 1):
        while end + step < len(points) and points[end + step, 1] == points[start, 1]:
            end += step
    return end + 1
