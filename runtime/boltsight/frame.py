"""One scan, as it was read from a file or a message."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from boltsight.copyable import Copyable
from boltsight.errors import InputError
from boltsight.tags import Tags, declared_pose

Units = Literal["mm", "m"]
Vector = tuple[float, float, float]

MM_PER_UNIT: Mapping[str, float] = {"mm": 1.0, "m": 1000.0}
MAX_POINTS = 50_000_000
#: No scanner gives a point more values than this. A wider array is a grid of heights or depths.
MOST_COLUMNS = 32
NO_POINTS = np.empty((0, 3), np.float32)
UNKNOWN_UNITS = "the units are not known: pass --units mm or --units m, or send units in the header"


@dataclass(frozen=True)
class RowCounters:
    """What a scanner tells of each profile in a message. One of the two lists may be empty."""

    counts: Sequence[int]
    stamps_ns: Sequence[int]
    #: The travel for each count.
    encoder_mm: float = 0.0
    #: The rate at which profiles lie one nominal step apart. None where it is to be learnt from the stamps.
    rate_hz: float | None = None


class LazyPoints(ABC):
    """(N, 3) float64 points that are worked out a slice at a time, so that they need never all be in memory."""

    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), 3

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


PointTable = np.ndarray | LazyPoints


@dataclass(frozen=True, eq=False)
class Frame(Copyable):
    """`points` is (N, 3), a row for each input row, invalid ones included. It may be read-only or strided."""

    points: np.ndarray
    units: Units | None = None
    source: str | None = None
    seq: int | None = None
    stamp_ns: int | None = None
    viewpoint: Vector | None = None
    #: The sender's other header keys (`sensor`, `pose`, `pass`, `part`, ...), which pass through to the result.
    header: Mapping[str, Any] = field(default_factory=dict)
    #: Only in a message of profiles.
    row_counters: RowCounters | None = field(default=None, kw_only=True)

    @cached_property
    def tags(self) -> Tags:
        return Tags.of(self.header)

    @property
    def table(self) -> PointTable:
        """Its points. A height map works out only those that are read."""
        return self.points

    @property
    def count(self) -> int:
        """Of its points, invalid ones included."""
        return math.prod(self.table.shape[:-1])

    @property
    def held_bytes(self) -> int:
        """Its points may be three columns of a wider message, all of which they keep alive."""
        return max(self.points.nbytes, len(self.points) * self.points.strides[0])

    @property
    def with_points(self) -> "Frame":
        """Itself, unless its points are still to be worked out."""
        return self

    @property
    def without_points(self) -> "Frame":
        """All that is needed to account for it."""
        return replace(self, points=NO_POINTS)

    def pose(self, of_sensors: Mapping[str, Any]) -> np.ndarray | None:
        """The 4 x 4 matrix to the part: its header's, or else its sensor's. None where it has neither."""
        given = self.header.get("pose")
        if given is None:
            given = of_sensors.get(self.tags.sensor or "")
        return None if given is None else declared_pose({"pose": given})


def check_shape(array: np.ndarray, for_a_grid: str) -> None:
    """Refuse an array that is not points. `for_a_grid` tells its sender what to do with heights or depths."""
    if array.ndim not in (2, 3) or not 3 <= array.shape[-1] <= MOST_COLUMNS:
        raise InputError(
            f"points have the shape (N, C) or (rows, columns, C) with C from 3 to {MOST_COLUMNS}, "
            f"not {array.shape}; {for_a_grid}"
        )
