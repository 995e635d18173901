"""Places where a fastener may be, as a table: reading them off the search network's answer, and sorting them out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.poses import Pose
from boltsight.jit import inlined, kernel

#: The search network answers once for so many pixels each way.
STRIDE = 4

# In radii: how far beside and along its axis a fastener's flats, stud and recess reach.
_BESIDE, _ALONG = 1.25, 4.0
# Two proposals are one where centre and radius agree to this share of the radius, and their axes to this cosine.
_SAME_SHARE, _SAME_AXIS = 0.35, 0.85
# In radii: where a head's top is looked for.
_RING = np.tile([0.65, 0.85], 24) * np.exp(1j * np.arange(48) * np.pi / 24)


class Proposals(NamedTuple):
    """(N, 3) `centers` and `axes`, and (N,) `radii` and `logits`, all float64."""

    centers: np.ndarray
    axes: np.ndarray
    radii: np.ndarray
    logits: np.ndarray

    @classmethod
    def of(cls, poses: Sequence[Pose], logits: Sequence[float] | None = None) -> "Proposals":
        centers, axes = (np.array([getattr(each, name) for each in poses], float) for name in ("center", "axis"))
        radii, logits = [each.radius for each in poses], [0.0] * len(poses) if logits is None else logits
        return cls(centers.reshape(-1, 3), axes.reshape(-1, 3), np.array(radii, float), np.array(logits, float))

    @property
    def poses(self) -> list[Pose]:
        return list(map(Pose, self.centers, self.axes, self.radii.tolist()))

    def only(self, rows: np.ndarray) -> "Proposals":
        return Proposals(*(column[rows] for column in self))


def merged(tables: Sequence[Proposals]) -> Proposals:
    """The likeliest first, without those that a likelier one repeats from another tile, image or view."""
    every = Proposals(*map(np.concatenate, zip(Proposals.of([]), *tables, strict=True)))
    every = every.only(np.argsort(-every.logits, kind="stable"))
    return every.only(_unrepeated(every))


def covers(fastener: Pose, pose: Pose) -> bool:
    """Whether a pose is on this fastener. The far end of a bolt through a thin plate is not."""
    return bool(covered(Proposals.of([fastener]), Proposals.of([pose]))[0])


@kernel
def covered(fasteners: Proposals, others: Proposals) -> np.ndarray:
    """Which of the others are on one of the fasteners."""
    found = np.zeros(len(others.radii), np.bool_)
    for j in range(len(found)):
        for i in range(len(fasteners.radii)):
            found[j] |= _covers(fasteners, i, others, j)
    return found


@kernel
def first_in_each_place(table: Proposals) -> np.ndarray:
    """Which rows are on none that was kept before them."""
    kept = np.zeros(len(table.radii), np.bool_)
    for j in range(len(kept)):
        kept[j] = True
        for i in range(j):
            if kept[i] and _covers(table, i, table, j):
                kept[j] = False
    return kept


@kernel
def _unrepeated(table: Proposals) -> np.ndarray:
    kept = np.zeros(len(table.radii), np.bool_)
    for j in range(len(kept)):
        kept[j], room = True, _SAME_SHARE * table.radii[j]
        for i in range(j):
            if abs(table.centers[i, 0] - table.centers[j, 0]) < room:
                apart, _, alike = _between(table, i, table, j)
                kept[j] &= np.sqrt(apart) + abs(table.radii[i] - table.radii[j]) >= room or alike <= _SAME_AXIS
    return kept


@inlined
def _covers(fasteners: Proposals, i: int, others: Proposals, j: int) -> bool:
    (apart, along, alike), radius = _between(fasteners, i, others, j), fasteners.radii[i]
    is_on_it = (apart - along * along < (_BESIDE * radius) ** 2) & (abs(along) < _ALONG * radius)
    return is_on_it & ((alike > -0.5) | (along > -radius))


@inlined
def _between(one: Proposals, i: int, other: Proposals, j: int) -> tuple[float, float, float]:
    """The squared distance, the distance along the first one's axis, and the cosine between the axes."""
    apart = along = alike = 0.0
    for axis in range(3):
        offset, direction = other.centers[j, axis] - one.centers[i, axis], one.axes[i, axis]
        apart, along, alike = apart + offset**2, along + offset * direction, alike + direction * other.axes[j, axis]
    return apart, along, alike


@kernel
def peaks(
    logits: np.ndarray, poses: np.ndarray, heights: np.ndarray, own: tuple[int, int, int, int], least_logit: float
) -> Proposals:
    """In pixels, from the network's `center` and `pose` for an image. `own` bounds the cells that may propose."""
    (top, left, bottom, right), (rows, columns), count = own, logits.shape, 0
    room = max(0, bottom - top) * max(0, right - left)
    centers, axes, radii, found = np.empty((room, 3)), np.empty((room, 3)), np.empty(room), np.empty(room)
    for i in range(top, bottom):
        for j in range(left, right):
            highest = logits[i, j]
            if highest <= least_logit:
                continue
            for a in range(max(i - 1, 0), min(i + 2, rows)):
                for b in range(max(j - 1, 0), min(j + 2, columns)):
                    highest = max(highest, logits[a, b])
            x, y, radius = STRIDE * (j + poses[0, i, j]), STRIDE * (i + poses[1, i, j]), np.exp(poses[2, i, j])
            nx, ny = np.float64(poses[3, i, j]), np.float64(poses[4, i, j])
            nz = np.sqrt(max(0.2, 1 - nx * nx - ny * ny))
            length = np.sqrt(nx * nx + ny * ny + nz * nz)
            nx, ny, nz = nx / length, ny / length, nz / length
            z = _top(heights, x, y, radius, (nx, ny, nz)) if logits[i, j] == highest else np.nan
            if not np.isnan(z):
                centers[count, 0], centers[count, 1], centers[count, 2], radii[count] = x, y, z, radius
                axes[count, 0], axes[count, 1], axes[count, 2], found[count] = nx, ny, nz, highest
                count += 1
    return Proposals(centers[:count], axes[:count], radii[:count], found[:count])


@kernel
def _top(heights: np.ndarray, x: float, y: float, radius: float, axis: tuple[float, float, float]) -> float:
    """The middle height on a ring about (x, y) that leans as the axis does. NaN where it is all but empty."""
    (nx, ny, nz), found, count = axis, np.empty(len(_RING), np.float32), 0
    for place in _RING:
        u, v = radius * place.real, radius * place.imag
        drop = u * nx + v * ny
        row, column = y + v - ny * drop / (1 + nz), x + u - nx * drop / (1 + nz)
        if 0 <= row < heights.shape[0] and 0 <= column < heights.shape[1]:
            found[count] = heights[int(row), int(column)] + drop
            count += not np.isnan(found[count])
    return blocks.median(found[:count]) if count >= 3 else np.nan
