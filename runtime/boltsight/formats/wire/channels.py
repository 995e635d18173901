"""Which values of a scanner's array are heights and which are x. The rest, such as an intensity, is left aside."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import grid_heights
from boltsight.frame import Vector


class Channels(NamedTuple):
    """Raw views of one shape. `xs` is None where the columns are evenly spaced."""

    heights: np.ndarray
    xs: np.ndarray | None = None


def by_name(array: np.ndarray, names: Sequence[str] | None) -> dict[str, np.ndarray] | None:
    """The fields of a record, or else what `names` says of the last axis. None where nothing has a name."""
    if array.dtype.names:
        return {name.lower(): array[name] for name in array.dtype.names if array[name].dtype.kind in "fiu"}
    if not names:
        return None
    if len(set(names)) < len(names) or array.shape[-1:] != (len(names),):
        raise InputError(
            f"channels must name each value of the last axis once, but {list(names)!r:.80} does not fit {array.shape}"
        )
    return {name.lower(): array[..., at] for at, name in enumerate(names)}


def heights_among(named: dict[str, np.ndarray]) -> Channels:
    if "z" not in named:
        raise InputError(f"none of the channels {list(named)!r:.80} is z; intensities alone are content 'intensity'")
    return Channels(named["z"], named.get("x"))


def scaled_pairs(
    xs: np.ndarray, heights: np.ndarray, scale: Vector, offset: Vector, invalid: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """From (rows, columns) raw values. z is NaN as in a height map, and for the (0, 0) of no return."""
    zs = grid_heights(heights, scale, offset, invalid)
    is_hole = (xs == 0) & (heights == 0)
    if xs.dtype.kind == "i":  # Gocator marks a hole in its x
        is_hole |= xs == np.iinfo(xs.dtype).min
    if xs.dtype.kind in "iu":  # as for a height, this stands for anything beyond the range
        is_hole |= xs == np.iinfo(xs.dtype).max
    np.copyto(zs, np.nan, where=is_hole)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.multiply(xs, scale[0], dtype=np.float64) + offset[0], zs
