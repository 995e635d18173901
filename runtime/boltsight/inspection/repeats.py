"""A scanner that has frozen sends the same data again. A working one never does, as its noise is always new."""

import hashlib
from collections import Counter

import numpy as np

from boltsight.frame import PointTable
from boltsight.inspection.certainty import MINOR_SHARE
from boltsight.jit import kernel
from boltsight.pipeline import PreparedFrame

# So many heights tell one profile or frame from any other.
_SAMPLES = 64
# A bridge that sends a profile twice now and then hides nothing. So many of them could hide a bolt.
_LEAST_REPEATS = 16


def repeats_profiles(points: np.ndarray) -> bool:
    """For (N, 3) float32 points, profile after profile."""
    counts = Counter(_profile_hashes(points).tolist())
    return counts.total() - len(counts) >= _LEAST_REPEATS


def fingerprint(points: PointTable) -> bytes:
    """Of a whole frame. Each row's last value is its height."""
    return points[:: 1 + len(points) // _SAMPLES**2][..., -1].tobytes()


def frame_digest(prepared: PreparedFrame) -> str:
    """Short enough to store, and the same whatever the frame's file is called."""
    return hashlib.sha256(fingerprint(prepared.cloud.points)).hexdigest()[:16]


@kernel
def _profile_hashes(points: np.ndarray) -> np.ndarray:
    """One for each profile that has noise in it. Points with the same y make a profile."""
    hashes = np.empty(len(points) // _SAMPLES + 1, np.int64)
    count = 0
    start = 0
    while start < len(points):
        end = _end_of_profile(points, start)
        if end - start >= _SAMPLES:
            first = (start + end - _SAMPLES) // 2
            digest = end - start
            zigzags = 0
            for p in range(first + 1, first + _SAMPLES - 1):
                before = points[p, 2] - points[p - 1, 2]
                after = points[p + 1, 2] - points[p, 2]
                zigzags += before * after < 0
                digest = digest * 1_000_003 + int(1e4 * before)
            hashes[count] = digest
            # Of pure noise, two heights in three lie over or under both their neighbours.
            count += zigzags > MINOR_SHARE * _SAMPLES
        start = end
    return hashes[:count]


@kernel
def _end_of_profile(points: np.ndarray, start: int) -> int:
    """It goes in long steps first, so that most points are never read."""
    end = start
    for step in (_SAMPLES, 8, 1):
        while end + step < len(points) and points[end + step, 1] == points[start, 1]:
            end += step
    return end + 1
