"""One scan, as it was read from a file or a message."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from boltsight.cached import cached
from boltsight.copyable import Copyable
from boltsight.errors import InputError
from boltsight.tags import Tags, declared_pose
from boltsight.threads import parallel_map

Units = Literal["mm", "m"]
Vector = tuple[float, float, float]

MM_PER_UNIT: Mapping[str, float] = {"mm": 1.0, "m": 1000.0}
MAX_POINTS = 50_000_000
#: No scanner gives a point more values than this. A wider array is a grid of heights or depths.
MOST_COLUMNS = 32
NO_POINTS = np.empty((0, 3), np.float32)
UNKNOWN_UNITS = "the units are not known: pass --units mm or --units m, or send units in the header"

# So many of a grid's points are worked out at a time, which stay in the processor's cache.
_BLOCK = 1 << 16


@dataclass(frozen=True)
class RowCounters:
    """What a scanner tells of each profile in a message. One of the two lists may be empty."""

    counts: Sequence[int]
    stamps_ns: Sequence[int]
    #: The travel for each count.
    encoder_mm: float = 0.0
    #: The rate at which profiles lie one nominal step apart. None where it is to be learnt from the stamps.
    rate_hz: float | None = None


class GridPoints(ABC):
    """A grid of heights as a table of (N, 3) points, line after line. Only those that are read are worked out."""

    @property
    @abstractmethod
    def xs(self) -> np.ndarray:
        """For each column. Its type is that of the points."""

    @property
    @abstractmethod
    def ys(self) -> np.ndarray:
        """For each line."""

    @abstractmethod
    def zs_at(self, index: slice | tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Of some lines, or of the cells at some lines and columns."""

    @property
    def dtype(self) -> np.dtype:
        return self.xs.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), 3

    def __len__(self) -> int:
        return len(self.xs) * len(self.ys)

    def __getitem__(self, cells: slice, /) -> np.ndarray:
        start, stop, step = cells.indices(len(self))
        width = max(1, len(self.xs))
        if step != 1:
            lines, columns = np.divmod(np.arange(start, stop, step), width)
            return np.column_stack([self.xs[columns], self.ys[lines], self.zs_at((lines, columns))])
        first_line, skipped = divmod(start, width)
        return self._of_lines(first_line, math.ceil(stop / width))[skipped : skipped + max(0, stop - start)]

    def _of_lines(self, start: int, stop: int) -> np.ndarray:
        points = np.empty((max(0, stop - start), len(self.xs), 3), self.dtype)
        step = 1 + _BLOCK // max(1, len(self.xs))

        def fill(first: int) -> None:
            lines, own = slice(first, min(first + step, stop)), points[first - start :][:step]
            own[..., 0], own[..., 1], own[..., 2] = self.xs, self.ys[lines, None], self.zs_at(lines)

        parallel_map(fill, range(start, stop, step))
        return points.reshape(-1, 3)


PointTable = np.ndarray | GridPoints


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

    @cached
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

    def with_header(self, header: Mapping[str, Any]) -> Self:
        """Unlike `replace`, it leaves a grid a grid."""
        changed = self.but(header=header)
        vars(changed).pop("tags", None)
        return changed

    def pose(self, of_sensors: Mapping[str, Any]) -> np.ndarray | None:
        """The 4 x 4 matrix to the part: its header's, or else its sensor's. None where it has neither."""
        given = self.header.get("pose")
        if given is None:
            given = of_sensors.get(self.tags.sensor or "")
        return None if given is None else declared_pose({"pose": given})


class GridFrame(Frame):
    """As points, a grid takes many times the room. So they are made only if `points` is read."""

    _grid: GridPoints

    @classmethod
    def of(cls, grid: GridPoints, *fields: Any) -> Self:
        """The fields are those that follow `points`."""
        frame = cls(NO_POINTS, *fields).but(_grid=grid)
        del vars(frame)["points"]
        return frame

    @cached
    def points(self) -> np.ndarray:
        return self._grid[:]

    @property
    def table(self) -> PointTable:
        """A copy that was given other points has those."""
        return self.points if "points" in vars(self) else self._grid


def check_shape(array: np.ndarray, for_a_grid: str) -> None:
    """Refuse an array that is not points. `for_a_grid` tells its sender what to do with heights or depths."""
    if array.ndim not in (2, 3) or not 3 <= array.shape[-1] <= MOST_COLUMNS:
        raise InputError(
            f"points have the shape (N, C) or (rows, columns, C) with C from 3 to {MOST_COLUMNS}, "
            f"not {array.shape}; {for_a_grid}"
        )
