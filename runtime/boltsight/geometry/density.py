"""How finely a cloud is sampled."""

import numpy as np

from boltsight.geometry.checks import finite, frozen, localise, require_finite
from boltsight.geometry.lanes import get, put, store
from boltsight.geometry.neighbours import nearest
from boltsight.geometry.voxels import RUN, hash_cells, locate, voxel_grid
from boltsight.jit import kernel
from boltsight.threads import parallel_map, spans

_PROBES = 255
_COARSE = 4096
_MARKS = 1 << 17
#: The side of the cell that is kept around a probe, in expected spacings.
_CELL = 16


def spacing(points: np.ndarray) -> float:
    """The median distance from one of (N, 3) points to the nearest other position; 0 where there is none.

    Duplicates do not count as neighbours. On a grid of unequal pitches it is the finer one. The median is taken over
    255 seeded probes, and a large cloud is read once, to keep only what lies around them.
    """
    local = localise(points)[0]
    if len(local) < 2:
        return 0.0
    random = np.random.default_rng(0)
    probes = finite(local[random.integers(len(local), size=_PROBES)] if len(local) > _PROBES else local)
    if len(local) > 4 * _COARSE:
        coarse = _median_gap(np.concatenate([probes, local[random.integers(len(local), size=_COARSE)]]), probes)
        cell = 2 * _CELL * coarse * (_COARSE / len(local)) ** 0.5  # as on a surface; a random sample's gaps are half
        while 0 < cell < 4 * _CELL * coarse:
            gap = _median_gap(_around(local, probes, cell), probes)
            if 0 < gap < cell / 4:
                return gap
            cell *= 4
    return _median_gap(local, probes)


def _median_gap(points: np.ndarray, probes: np.ndarray) -> float:
    distinct = voxel_grid(points, 2.0**-60).centroids  # cells this fine hold one position each, exactly
    squares = nearest(distinct, probes, 2)[1][:, -1]
    return float(np.sqrt(np.sort(squares)[len(squares) // 2]))


def _around(points: np.ndarray, probes: np.ndarray, cell: float) -> np.ndarray:
    """The points that share a cell with a probe, and a few whose cell only hashes alike."""
    scale = np.float32(1 / cell)

    def keep(span: tuple[int, int]) -> np.ndarray:
        part = points[slice(*span)]
        rows, valid = _marked(part, frozen(probes, np.float32), scale)
        require_finite(valid)
        return part[rows]

    return np.concatenate(parallel_map(keep, spans(len(points), 1 << 16, 1)))


@kernel
def _marked(points: np.ndarray, probes: np.ndarray, scale: np.float32) -> tuple[np.ndarray, bool]:
    marks, rows, count = np.zeros(_MARKS, np.uint8), np.empty(len(points), np.int32), 0
    cells, within, homes = np.empty(3 * RUN, np.float32), np.empty(3 * RUN, np.int32), np.empty(RUN, np.int32)
    for marking, source in ((True, probes), (False, points)):
        for first in range(0, len(source), RUN):
            if not locate(source, first, scale, cells, within):
                return rows[:0], False
            for i in range(0, RUN, 8):
                store(homes, i, hash_cells(cells, i, _MARKS))
            for i in range(min(RUN, len(source) - first)):
                if marking:
                    put(marks, homes[i], 1)
                else:
                    put(rows, count, first + i)
                    count += get(marks, homes[i])
    return rows[:count], True
