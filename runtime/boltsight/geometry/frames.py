"""Points from one coordinate frame to another."""

from collections.abc import Sequence

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import localise
from boltsight.geometry.lanes import load, store
from boltsight.geometry.tree import position
from boltsight.jit import kernel


def transform(points: np.ndarray, matrix: np.ndarray, offset: np.ndarray | Sequence[float] = (0, 0, 0)) -> np.ndarray:
    """`points @ matrix + offset` for (N, 3) points, as float32.

    NumPy hands that product to BLAS, which wakes threads of its own that spin, and so stall the kernels' pool.
    """
    if np.shape(matrix) != (3, 3) or np.shape(offset) != (3,):
        raise InputError(f"a (3, 3) matrix and a (3,) offset are needed, not {np.shape(matrix)} and {np.shape(offset)}")
    local, origin = localise(points)
    moved, affine = np.empty(local.shape, np.float32), np.empty((4, 3), np.float32)
    affine[:3], affine[3] = matrix, origin @ matrix + offset if origin.any() else offset
    _apply(local, affine, moved)
    return moved


@kernel
def _apply(points: np.ndarray, affine: np.ndarray, moved: np.ndarray) -> None:
    along_x, along_y, along_z, shift = load(affine, 0, 3), load(affine, 3, 3), load(affine, 6, 3), load(affine, 9, 3)
    for i in range(len(points)):
        x, y, z = position(points, 3 * i)
        store(moved, 3 * i, along_x * x + along_y * y + along_z * z + shift)
