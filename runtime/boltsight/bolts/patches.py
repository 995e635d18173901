"""The surface about a pose, unrolled into rings and bearings. Training calls this too. Lengths are in radii.

A turn of the fastener only rolls such an image, and the number of its flats or lobes is a frequency along a ring.
"""

import numpy as np

from boltsight import geometry
from boltsight.bolts.pose import Pose
from boltsight.bolts.survey import Survey
from boltsight.jit import kernel

BEARINGS = 48
#: Close together over the head, and wider apart over its washer and seat.
RINGS = 0.06 + 0.045 * np.arange(40) + 0.75 * (np.arange(40) / 39) ** 4

# A patch's cylinder has room for the outermost ring after a small move, a double nut below and a long stud above.
_REACH, _BELOW, _ABOVE = 2.9, 4.5, 7.0
_FINEST = 0.05
_MOST_POINTS = 20_000
# The ring that is on the head of every kind, and the side of the cells in which points are counted.
_ON_HEAD, _CELL = (0.62, 0.9), 0.3
# In spacings: a sample farther than this from every point is empty.
_EMPTY = 1.4


def cut_patch(survey: Survey, pose: Pose) -> np.ndarray:
    """(N, 3) float32 points in the pose's frame, averaged down to what the rings can show."""
    _, local = survey.facing(pose, _REACH, _BELOW, _ABOVE, _MOST_POINTS)
    return geometry.voxel_grid(local * np.float32(1 / pose.radius), _FINEST).centroids


def unroll(points: np.ndarray, radius_mm: float) -> tuple[dict[str, np.ndarray], float]:
    """The network's inputs, and the level that their heights count from: the middle one on the head."""
    level, spacing = _level_and_spacing(points)
    image = _sample(points, level, spacing, RINGS)
    return {"rings": image, "scales": np.log([radius_mm / 12, spacing / 0.1], dtype=np.float32)}, level


@kernel
def _level_and_spacing(points: np.ndarray) -> tuple[float, float]:
    side = int(2 * _REACH / _CELL) + 1
    counts, heights, count = np.zeros(side * side), np.empty(len(points), np.float32), 0
    for p in range(len(points)):
        x, y, z = points[p, 0], points[p, 1], points[p, 2]
        if max(abs(x), abs(y)) < 1.8:
            counts[int((y + _REACH) / _CELL) * side + int((x + _REACH) / _CELL)] += 1
        if _ON_HEAD[0] ** 2 < x * x + y * y < _ON_HEAD[1] ** 2 and abs(z) < 1.5:
            heights[count], count = z, count + 1
    filled = np.sort(counts[counts > 0])
    # The middle half leaves out cells at a shadow's edge, and those that hold a wall.
    usual = filled[len(filled) // 4 : len(filled) - len(filled) // 4].mean() if len(filled) else 1.0
    return float(np.median(heights[:count])) if count else 0.0, max(_FINEST, _CELL / np.sqrt(usual))


@kernel
def _sample(points: np.ndarray, level: float, spacing: float, rings: np.ndarray) -> np.ndarray:
    """(2, rings, bearings): the height of the nearest point, and its nearness, from 1 down to 0 where there is none."""
    size = _EMPTY * spacing
    middle = int(rings[-1] / size) + 2
    first, following = np.full((2 * middle + 1, 2 * middle + 1), -1, np.int32), np.empty(len(points), np.int32)
    for p in range(len(points)):
        u, v = points[p, 0] / size + middle, points[p, 1] / size + middle
        if 0 <= u < len(first) and 0 <= v < len(first):
            following[p], first[int(v), int(u)] = first[int(v), int(u)], p
    image = np.zeros((2, len(rings), BEARINGS), np.float32)
    for bearing in range(BEARINGS):
        cos, sin = np.cos(2 * np.pi * bearing / BEARINGS), np.sin(2 * np.pi * bearing / BEARINGS)
        for ring in range(len(rings)):
            x, y, best = rings[ring] * cos, rings[ring] * sin, np.inf
            for i in range(int(y / size + middle) - 1, int(y / size + middle) + 2):
                for j in range(int(x / size + middle) - 1, int(x / size + middle) + 2):
                    p = first[i, j]
                    while p >= 0:
                        square, z = ((points[p, 0] - x) ** 2 + (points[p, 1] - y) ** 2) / size**2, points[p, 2] - level
                        # Of two layers, as under an overhang, the one nearer to the head wins.
                        if square < 1 and square + 0.08 * abs(z) < best:
                            best = square + 0.08 * abs(z)
                            image[0, ring, bearing], image[1, ring, bearing] = z, 1 - square
                        p = following[p]
    return image
