"""What every function here does with its arguments, once, so that the kernels can trust them."""

import math
import operator

import numpy as np

from boltsight.errors import InputError
from boltsight.jit import kernel

#: Squared distances between points within this range fit in float32.
FARTHEST = 1e18
_ORIGIN_SAMPLE = 1024
_ZERO = np.broadcast_to(0.0, 3)


def localise(points: np.ndarray, origin: np.ndarray | None = None, step: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) points as contiguous, read-only float32 about an origin, and that origin in float64.

    The origin is zero for float32. For other types it is a median point, moved to a multiple of `step`, so that far
    coordinates keep their precision. Every input ends as one Numba type, and so never costs a compile.
    """
    array = np.asarray(points)
    if array.dtype.kind not in "fiu" or array.ndim != 2 or array.shape[1] != 3:
        raise InputError(f"points must be an (N, 3) array of numbers, not {array.dtype} of shape {array.shape}")
    if origin is None:
        origin = _ZERO
        if array.dtype != np.float32 and len(array):
            sample = np.sort(array[:: 1 + len(array) // _ORIGIN_SAMPLE], axis=0)
            origin = sample[len(sample) // 2].astype(np.float64)
            if step and np.isfinite(origin).all():
                origin -= origin % step
    if array.dtype != np.float32 or origin is not _ZERO:
        with np.errstate(invalid="ignore", over="ignore"):
            array = np.subtract(array, origin, out=np.empty(array.shape, np.float32), casting="same_kind")
    return frozen(array, np.float32), origin


def frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    """A contiguous, aligned, read-only view, or a copy where it takes one."""
    result: np.ndarray = np.ascontiguousarray(array, dtype)
    result = result.view() if result.flags.aligned else result.copy()
    result.setflags(write=False)
    return result


def restore(local: np.ndarray, origin: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Undo `localise`: float32 where the input was, else float64."""
    return local if np.asarray(like).dtype == np.float32 else local + origin


def require_finite(holds: bool) -> None:
    if not holds:
        raise InputError(f"points must be finite, and within {FARTHEST:g} of each other")


def finite(points: np.ndarray) -> np.ndarray:
    """`points` is what `localise` gives."""
    require_finite(_is_in_range(points.reshape(-1)))
    return points


@kernel
def _is_in_range(values: np.ndarray) -> bool:
    count = 0
    for i in range(len(values)):
        count += abs(values[i]) < np.float32(FARTHEST)
    return count == len(values)


def whole(name: str, value: int, least: int) -> int:
    if operator.index(value) < least:
        raise InputError(f"{name} must be at least {least}, not {value}")
    return int(value)


def length(name: str, value: float, *, zero: bool = True) -> float:
    if not (math.isfinite(value) and (value > 0 or (zero and value == 0))):
        raise InputError(f"{name} must be finite and {'not negative' if zero else 'positive'}, not {value}")
    return float(value)


def squared_radius(radius: float) -> np.float32:
    return np.float32(min(length("radius", radius), 4 * FARTHEST) ** 2)
