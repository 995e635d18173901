"""Points from one coordinate frame to another."""

from collections.abc import Sequence

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import frozen, localise
from boltsight.geometry.lanes import lane, load, put
from boltsight.geometry.tree import position
from boltsight.jit import kernel


def transform(points: np.ndarray, matrix: np.ndarray, offset: np.ndarray | Sequence[float] = (0, 0, 0)) -> np.ndarray:
    """`points @ matrix + offset` for (N, 3) points, computed in float64 and returned as float32.

    NumPy hands that product to BLAS, which wakes threads of its own that spin, and so stall the kernels' pool.
    """
    if np.shape(matrix) != (3, 3) or np.shape(offset) != (3,):
        raise InputError(f"a (3, 3) matrix and a (3,) offset are needed, not {np.shape(matrix)} and {np.shape(offset)}")
    (local, origin), matrix = localise(points), frozen(matrix, np.float64)
    moved = np.empty(local.shape, np.float32)
    _apply(local, matrix, origin @ matrix + offset, moved)
    return moved


@kernel
def _apply(points: np.ndarray, matrix: np.ndarray, offset: np.ndarray, moved: np.ndarray) -> None:
    rows = load(matrix, 0, 3), load(matrix, 3, 3), load(matrix, 6, 3)
    shift = load(offset, 0, 3)
    for i in range(len(points)):
        x, y, z = position(points, 3 * i)
        result = rows[0] * x + rows[1] * y + rows[2] * z + shift
        for axis in range(3):
            put(moved, 3 * i + axis, lane(result, axis))
