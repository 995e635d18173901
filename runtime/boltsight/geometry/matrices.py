"""Steps for kernels that solve small systems. Numba's own need SciPy."""

import numpy as np

from boltsight.jit import inlined


@inlined
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inlined
def invert(matrix: np.ndarray) -> None:
    """In place, by Gauss and Jordan. It is positive definite, so no pivot is sought."""
    for k in range(len(matrix)):
        scale = 1 / matrix[k, k]
        matrix[k, k] = 1.0
        for b in range(len(matrix)):
            matrix[k, b] *= scale
        for a in range(len(matrix)):
            if a != k:
                factor = matrix[a, k]
                matrix[a, k] = 0.0
                for b in range(len(matrix)):
                    matrix[a, b] -= factor * matrix[k, b]
