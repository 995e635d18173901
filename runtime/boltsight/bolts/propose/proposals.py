"""Places where a fastener may be: how they are read from the search network's output, and which of them are one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boltsight.bolts.propose.channels import GridBounds
from boltsight.geometry import blocks
from boltsight.geometry.poses import Pose
from boltsight.jit import inlined, kernel

#: In pixels: the side of a cell. The search network gives one output for each cell.
STRIDE = 4

# In radii: how far from its axis a fastener's flats and corners reach.
_REACH_BESIDE = 1.25
# In radii: how far along its axis its stud and its recess reach.
_REACH_ALONG = 4.0
# The cosine of 120°. A pose that is turned farther from a fastener's axis faces the other way.
_OPPOSITE_COSINE = -0.5
# In radii. Two proposals can be one if their centres and radii differ by less than this, taken together.
_SAME_PLACE = 0.35
# The cosine of about 32°. Their axes must also be closer than that.
_SAME_AXIS_COSINE = 0.85
# The least square of an axis's z. The axis then faces the viewer even where the network's x and y are too long.
_LEAST_SQUARED_Z = 0.2
# In radii, as complex numbers: 48 places on two circles, where a head has its top face and no stud or recess.
_TOP_RING = np.tile([0.65, 0.85], 24) * np.exp(1j * np.arange(48) * np.pi / 24)
# The median of fewer heights on that ring could be an outlier.
_FEWEST_TOP_HEIGHTS = 3


class Proposals(NamedTuple):
    """A table with a row for each proposal. All arrays are float64."""

    #: (N, 3) each.
    centers: np.ndarray
    axes: np.ndarray
    #: (N,) each.
    radii: np.ndarray
    logits: np.ndarray

    @classmethod
    def of(cls, poses: Sequence[Pose], logits: Sequence[float] | None = None) -> "Proposals":
        """Without `logits`, they are all 0."""
        return cls(
            centers=np.array([pose.center for pose in poses], float).reshape(-1, 3),
            axes=np.array([pose.axis for pose in poses], float).reshape(-1, 3),
            radii=np.array([pose.radius for pose in poses], float),
            logits=np.zeros(len(poses)) if logits is None else np.array(logits, float),
        )

    @property
    def poses(self) -> list[Pose]:
        return list(map(Pose, self.centers, self.axes, self.radii.tolist()))

    def only(self, rows: np.ndarray) -> "Proposals":
        """`rows` is a mask or indices."""
        return Proposals(*(column[rows] for column in self))


class _Separation(NamedTuple):
    """Of one pose from another."""

    squared_distance: float
    #: The part of the distance that lies along the first one's axis.
    along: float
    #: Of the angle between their axes.
    cosine: float


def merged(tables: Sequence[Proposals]) -> Proposals:
    """One table, the likeliest first. Where another tile, image or view repeats a proposal, the likelier one stays."""
    columns = zip(Proposals.of([]), *tables, strict=True)
    table = Proposals(*map(np.concatenate, columns))
    table = table.only(np.argsort(-table.logits, kind="stable"))
    return table.only(_not_repeated(table))


def covers(fastener: Pose, pose: Pose) -> bool:
    """Whether a pose lies on this fastener. The far end of a bolt through a thin plate does not."""
    return bool(covered(Proposals.of([fastener]), Proposals.of([pose]))[0])


@kernel
def covered(fasteners: Proposals, others: Proposals) -> np.ndarray:
    """A mask of those of the others that lie on one of the fasteners."""
    is_covered = np.zeros(len(others.radii), np.bool_)
    for j in range(len(is_covered)):
        for i in range(len(fasteners.radii)):
            is_covered[j] |= _covers(fasteners, i, others, j)
    return is_covered


@kernel
def first_in_each_place(table: Proposals) -> np.ndarray:
    """A mask of the rows to keep. A row is kept unless it lies on an earlier row that was kept."""
    is_kept = np.ones(len(table.radii), np.bool_)
    for j in range(len(is_kept)):
        for i in range(j):
            if is_kept[i] and _covers(table, i, table, j):
                is_kept[j] = False
    return is_kept


@kernel
def _not_repeated(table: Proposals) -> np.ndarray:
    """A mask of the rows that differ from all earlier ones."""
    is_kept = np.ones(len(table.radii), np.bool_)
    for j in range(len(is_kept)):
        tolerance = _SAME_PLACE * table.radii[j]
        for i in range(j):
            if abs(table.centers[i, 0] - table.centers[j, 0]) < tolerance:  # a cheap test that most pairs fail
                separation = _separation(table, i, table, j)
                difference = np.sqrt(separation.squared_distance) + abs(table.radii[i] - table.radii[j])
                is_kept[j] &= difference >= tolerance or separation.cosine <= _SAME_AXIS_COSINE
    return is_kept


@inlined
def _covers(fasteners: Proposals, i: int, others: Proposals, j: int) -> bool:
    squared_distance, along, cosine = _separation(fasteners, i, others, j)
    radius = fasteners.radii[i]
    is_near_axis = squared_distance - along * along < (_REACH_BESIDE * radius) ** 2
    is_near_top = abs(along) < _REACH_ALONG * radius
    is_on_same_side = (cosine > _OPPOSITE_COSINE) | (along > -radius)
    return is_near_axis & is_near_top & is_on_same_side


@inlined
def _separation(one: Proposals, i: int, other: Proposals, j: int) -> _Separation:
    squared_distance = along = cosine = 0.0
    for k in range(3):
        offset = other.centers[j, k] - one.centers[i, k]
        squared_distance += offset**2
        along += offset * one.axes[i, k]
        cosine += one.axes[i, k] * other.axes[j, k]
    return _Separation(squared_distance, along, cosine)


@kernel
def peaks(logits: np.ndarray, poses: np.ndarray, heights: np.ndarray, own: GridBounds, least_logit: float) -> Proposals:
    """A proposal, in pixels, for each of the cells in `own` whose logit is a local maximum over `least_logit`.

    `logits` is the network's output `center`, (rows, columns). `poses` is its `pose`, (5, rows, columns): x and y from
    the cell's corner in cells, the radius's logarithm, and x and y of the axis. `heights` is the height map.
    """
    most = max(0, own.bottom - own.top) * max(0, own.right - own.left)
    found = Proposals(np.empty((most, 3)), np.empty((most, 3)), np.empty(most), np.empty(most))
    count = 0
    for i in range(own.top, own.bottom):
        for j in range(own.left, own.right):
            if logits[i, j] <= least_logit or not _is_local_maximum(logits, i, j):
                continue
            x = STRIDE * (j + poses[0, i, j])
            y = STRIDE * (i + poses[1, i, j])
            radius = np.exp(poses[2, i, j])
            axis = _unit_axis(np.float64(poses[3, i, j]), np.float64(poses[4, i, j]))
            z = _top_height(heights, x, y, radius, axis)
            if np.isnan(z):
                continue
            found.centers[count, 0], found.centers[count, 1], found.centers[count, 2] = x, y, z
            found.axes[count, 0], found.axes[count, 1], found.axes[count, 2] = axis
            found.radii[count] = radius
            found.logits[count] = logits[i, j]
            count += 1
    return Proposals(found.centers[:count], found.axes[:count], found.radii[:count], found.logits[:count])


@inlined
def _is_local_maximum(logits: np.ndarray, i: int, j: int) -> bool:
    rows, columns = logits.shape
    highest = logits[i, j]
    for row in range(max(i - 1, 0), min(i + 2, rows)):
        for column in range(max(j - 1, 0), min(j + 2, columns)):
            highest = max(highest, logits[row, column])
    return logits[i, j] == highest


@inlined
def _unit_axis(x: float, y: float) -> tuple[float, float, float]:
    z = np.sqrt(max(_LEAST_SQUARED_Z, 1 - x * x - y * y))
    length = np.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length


@kernel
def _top_height(heights: np.ndarray, x: float, y: float, radius: float, axis: tuple[float, float, float]) -> float:
    """The height at (x, y) of a top face with this axis: the median over a ring. NaN where the ring is nearly empty."""
    rows, columns = heights.shape
    axis_x, axis_y, axis_z = axis
    found = np.empty(len(_TOP_RING), np.float32)
    count = 0
    for place in _TOP_RING:
        u, v = radius * place.real, radius * place.imag
        # The ring leans with the axis, so this place is lower than the middle, and nearer to it in the image.
        drop = u * axis_x + v * axis_y
        row = y + v - axis_y * drop / (1 + axis_z)
        column = x + u - axis_x * drop / (1 + axis_z)
        if 0 <= row < rows and 0 <= column < columns:
            found[count] = heights[int(row), int(column)] + drop
            if not np.isnan(found[count]):
                count += 1
    return blocks.median(found[:count]) if count >= _FEWEST_TOP_HEIGHTS else np.nan
