"""Leaving out the far face of a part that was scanned from all sides, which lies under the near one."""

import numpy as np

from boltsight.jit import kernel

# One scanner's view has a few points under others too: in a narrow gap, or beneath a pipe. Those are kept.
_SECOND_LAYER_SHARE = 0.2
# A cell is so many spacings wide, so that even a random sample leaves none empty.
_CELL_SPACINGS = 3.0
# In radii: the narrowest cell, and the thinnest sheet.
_CELL, _SHEET = 0.15, 0.15


def near_layer(local: np.ndarray, radius: float, spacing: float) -> np.ndarray | slice:
    """The rows to keep of (N, 3) float32 points about a head, in its frame."""
    cell = max(_CELL * radius, _CELL_SPACINGS * min(spacing, radius))
    hidden = _hidden(local, cell, _SHEET * radius)
    return ~hidden if np.count_nonzero(hidden) > _SECOND_LAYER_SHARE * len(local) else slice(None)


def count_hidden(points: np.ndarray, spacing: float) -> int:
    """How many of (N, 3) float32 points, seen down their z axis, lie more than a spacing under others."""
    return int(_hidden(points - points.max(axis=0), _CELL_SPACINGS * spacing, spacing).sum())


@kernel
def _hidden(points: np.ndarray, cell: float, depth: float) -> np.ndarray:
    """Which points lie `depth` below z = 0, and as far below the highest point of every filled cell about them."""
    reach = 0.0
    for p in range(len(points)):
        reach = max(reach, abs(points[p, 0]), abs(points[p, 1]))
    middle = int(reach / cell) + 2
    tops = np.full((2 * middle + 1, 2 * middle + 1), -np.inf, np.float32)
    for p in range(len(points)):
        i, j = int(points[p, 0] / cell + middle), int(points[p, 1] / cell + middle)
        tops[i, j] = max(tops[i, j], points[p, 2])
    roofs, hidden = np.zeros_like(tops), np.empty(len(points), np.bool_)
    for i in range(1, 2 * middle):
        for j in range(1, 2 * middle):
            for top in tops[i - 1 : i + 2, j - 1 : j + 2].flat:
                if top > -np.inf:
                    roofs[i, j] = min(roofs[i, j], top)
    for p in range(len(points)):
        hidden[p] = points[p, 2] < roofs[int(points[p, 0] / cell + middle), int(points[p, 1] / cell + middle)] - depth
    return hidden
