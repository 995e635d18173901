"""Points from one coordinate frame to another."""

from collections.abc import Sequence

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import localise
from boltsight.geometry.lanes import Lanes, convert, load, store
from boltsight.geometry.tree import position
from boltsight.jit import inlined, kernel


def transform(points: np.ndarray, matrix: np.ndarray, offset: np.ndarray | Sequence[float] = (0, 0, 0)) -> np.ndarray:
    """`points @ matrix + offset` for (N, 3) points, as float32.

    NumPy hands that product to BLAS, which wakes threads of its own that spin, and so stall the kernels' pool.
    """
    matrix, offset = np.array(matrix, np.float64, order="C"), np.array(offset, np.float64)
    if matrix.shape != (3, 3) or offset.shape != (3,):
        raise InputError(f"a (3, 3) matrix and a (3,) offset are needed, not {matrix.shape} and {offset.shape}")
    local, origin = localise(points)
    return moved(local, matrix, origin @ matrix + offset if any(origin.tolist()) else offset)


@kernel
def moved(points: np.ndarray, matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """`transform` for kernels, of contiguous float32 points and float64 factors."""
    along_x, along_y, along_z = _floats(matrix, 0), _floats(matrix, 3), _floats(matrix, 6)
    shift = _floats(offset, 0)
    placed = np.empty((len(points), 3), np.float32)
    for i in range(len(points)):
        x, y, z = position(points, 3 * i)
        store(placed, 3 * i, along_x * x + along_y * y + along_z * z + shift)
    return placed


@inlined
def _floats(values: np.ndarray, first: int) -> Lanes:
    return convert(load(values, first, 3), np.float32)
