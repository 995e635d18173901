"""Where in a frame a bolt may be. Cheap, and recall first: the network and the fits turn down the rest."""

from functools import partial

import numpy as np

from boltsight import geometry
from boltsight.bolts.cells import Cells, gather, sort_into_cells
from boltsight.bolts.plateaus import COLUMNS, find_plateaus
from boltsight.bolts.pose import Pose
from boltsight.bolts.survey import VOXEL_MM, Survey
from boltsight.jit import kernel
from boltsight.threads import parallel_map

#: From an M6 head to an M36 one.
RADII_MM = (5.25, 7.4, 10.5, 15.0, 21.0, 30.0)

_SEEDS_A_JOB = 1024
_MANY_VOXELS = 1_000_000


def find_candidates(survey: Survey, viewpoint: np.ndarray | None = None) -> list[Pose]:
    """Poses that could be a fastener's, the likeliest first. Without a viewpoint, on either side of a surface."""
    radii = [radius for radius in RADII_MM if radius > 2.5 * survey.finest_pitch]
    # A level takes several times the memory of the survey's voxels, so a large frame holds one at a time.
    rounds = [radii] if len(survey.voxels.counts) < _MANY_VOXELS else [[radius] for radius in radii]
    finds = np.concatenate([np.empty((0, COLUMNS)), *(part for each in rounds for part in _search(survey, each))])
    if viewpoint is not None:
        finds = finds[np.einsum("ij,ij->i", viewpoint - finds[:, :3], finds[:, 3:6]) > 0]
    finds = finds[np.argsort(-finds[:, 7], kind="stable")]
    finds = finds[_distinct(sort_into_cells(finds[:, :3].astype(np.float32), 16), finds)]
    return [Pose(find[:3], find[3:6], float(find[6])) for find in finds]


def _search(survey: Survey, radii: list[float]) -> list[np.ndarray]:
    jobs = [job for level in parallel_map(partial(_level, survey), radii) for job in level]
    return parallel_map(lambda job: find_plateaus(*job).copy(), jobs)


def _level(survey: Survey, radius: float) -> list[tuple[Cells, np.ndarray, np.ndarray, float]]:
    """The frame at the resolution that suits one radius, with its seeds split into jobs."""
    points, weights = survey.voxels.centroids, survey.voxels.counts.astype(np.float32)
    if radius > 3.5 * VOXEL_MM:
        coarse = geometry.voxel_grid(points, radius / 3.5)
        points, weights = _weighted_means(points, weights, coarse.of_point, len(coarse.counts))
    patches = geometry.voxel_grid(points, 0.75 * radius)
    seeds = points[_heaviest(weights, patches.of_point, len(patches.counts))]
    cells = sort_into_cells(points, 2.2 * radius)
    weights = weights[cells.indices]
    return [(cells, weights, seeds[at : at + _SEEDS_A_JOB], radius) for at in range(0, len(seeds), _SEEDS_A_JOB)]


@kernel
def _weighted_means(
    points: np.ndarray, weights: np.ndarray, groups: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    means, totals = np.zeros((count, 3), np.float32), np.zeros(count, np.float32)
    for p in range(len(points)):
        group = groups[p]
        totals[group] += weights[p]
        for axis in range(3):
            means[group, axis] += (points[p, axis] - means[group, axis]) * (weights[p] / totals[group])
    return means, totals


@kernel
def _heaviest(weights: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    chosen = np.full(count, -1)
    for p in range(len(weights)):
        if chosen[groups[p]] < 0 or weights[p] > weights[chosen[groups[p]]]:
            chosen[groups[p]] = p
    return chosen


@kernel
def _distinct(cells: Cells, finds: np.ndarray) -> np.ndarray:
    """Which finds are not a better one's face again. They are sorted best first."""
    kept, found = np.ones(len(finds), np.bool_), np.empty(len(finds) + 8, np.int32)
    for i in range(len(finds)):
        if kept[i]:
            for place in found[: gather(cells, finds[i, 0], finds[i, 1], finds[i, 2], 0.8 * finds[i, 6], found)]:
                j = cells.indices[place]
                facing = finds[i, 3] * finds[j, 3] + finds[i, 4] * finds[j, 4] + finds[i, 5] * finds[j, 5]
                if j > i and facing > 0.85 and 0.6 < finds[j, 6] / finds[i, 6] < 1.45:
                    kept[j] = False
    return kept
