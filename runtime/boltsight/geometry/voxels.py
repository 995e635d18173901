"""A sparse voxel grid, made in one pass over a whole frame.

Each thread hashes a run of the points into a table of its own, and the tables are merged in order. A cell's key is
its three floored coordinates as floats, which cannot overflow. Positions within a cell are summed as integers, so
that no cut between threads changes a rounding.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import frozen, length, localise, require_finite, restore
from boltsight.geometry.lanes import Lanes, convert, floor, lane, load, pick, prefetch, store, view
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

_STEPS = 1 << 24
_LEAST_SPAN = 1 << 15
_RUN = 256
_XYZ, _COUNT = np.array([1, 1, 1, 0], np.float32), np.array([0, 0, 0, 1], np.int32)


@dataclass(frozen=True, eq=False)
class Voxels:
    """The occupied cells, in the order in which the points first enter them."""

    #: (M, 3) means of each voxel's points: float32 where the points were, else float64.
    centroids: np.ndarray
    #: (M,) int32
    counts: np.ndarray
    #: (N,) int32: each point's voxel.
    of_point: np.ndarray

    def members(self, voxels: np.ndarray) -> np.ndarray:
        """The int32 indices of the points in these voxels (indices, or a mask), voxel by voxel.

        The first call sorts the points by voxel. Later ones cost only as much as they return.
        """
        chosen = np.asarray(voxels)
        chosen = np.flatnonzero(chosen) if chosen.dtype == np.bool_ else frozen(chosen.ravel(), np.int64)
        if len(chosen) and not 0 <= chosen.min() <= chosen.max() < len(self.counts):
            raise InputError(f"voxel indices must be from 0 to {len(self.counts) - 1}")
        return _gather(*self._sorted, self.counts, frozen(chosen, np.int64))

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        ends = np.cumsum(self.counts, dtype=np.int32) - self.counts
        return _sort_by_voxel(self.of_point, ends), ends


def voxel_grid(points: np.ndarray, size: float) -> Voxels:
    """Group (N, 3) points by the cubes of side `size` that they lie in. No points give no voxels."""
    local, origin = localise(points)
    scale = np.float32(min(1 / length("size", size, zero=False), 1e30))
    of_point, pieces = np.empty(len(local), np.int32), spans(len(local), _LEAST_SPAN, 1)
    tables = parallel_map(lambda span: _hash_points(local[slice(*span)], scale, of_point[slice(*span)]), pieces)
    table, renumbered = tables.pop(0), []
    for start, stop in pieces[1:]:
        numbers = table.absorb(tables.pop(0))
        renumbered += [(of_point[start + a : start + b], numbers) for a, b in spans(stop - start, _LEAST_SPAN, 1)]
    parallel_map(lambda job: _renumber(*job), renumbered)
    centroids, counts = _means(table.cells, table.sums, table.count, 1 / float(scale))
    return Voxels(restore(centroids, origin, points), counts, of_point)


class _Table:
    """Open addressing: `slots` holds voxel numbers, or -1, and `cells` and `sums` hold a row for each voxel."""

    def __init__(self, rows: int) -> None:
        # Rows that are never reached take no memory.
        self.cells, self.sums = np.empty((rows, 4), np.float32), np.empty((rows, 4), np.int64)
        self.slots, self.count = np.empty(0, np.int32), 0

    def reserve(self, more: int) -> None:
        """Make sure that `more` new voxels leave the slots at most half full."""
        if 2 * (self.count + more) > len(self.slots):
            self.slots = np.full(1 << (3 * (self.count + more)).bit_length(), -1, np.int32)
            _number_cells(self.cells[: self.count], self.slots, self.cells, 0, np.empty(self.count, np.int32))

    def absorb(self, other: "_Table") -> np.ndarray:
        """Add another table's voxels, and give their numbers here."""
        self.reserve(other.count)
        if self.count + other.count > len(self.cells):
            for name in ("cells", "sums"):
                getattr(self, name).resize((self.count + other.count, 4), refcheck=False)
        numbers, known = np.empty(other.count, np.int32), self.count
        self.count = _number_cells(other.cells[: other.count], self.slots, self.cells, known, numbers)
        self.sums[known : self.count] = 0
        _add_rows(self.sums, numbers, other.sums)
        return numbers


def _hash_points(points: np.ndarray, scale: np.float32, of_point: np.ndarray) -> _Table:
    table, done = _Table(len(points)), 0
    while done < len(points):
        table.reserve(max(_RUN, table.count, min(len(points) // 16, 1 << 16)))
        done, table.count = _add_points(
            points, scale, done, table.slots, table.cells, table.sums, table.count, of_point
        )
        require_finite(done >= 0)
    return table


@inlined
def scaled(points: np.ndarray, i: int, scale: float) -> Lanes:
    """A point in cell units, with a fourth lane of zero. Adding zero turns -0 into 0, so that equal cells hash alike."""
    return pick(load(points, 3 * i, 3), 0, 1, 4) * (load(_XYZ, 0, 4) * scale) + 0


@inlined
def slot_of(cell: Lanes, slots: int) -> int:
    """A cell's place among `slots` places."""
    words = view(cell, np.uint64)
    mixed = lane(words, 0) * np.uint64(0x9E3779B97F4A7C15) + lane(words, 1) * np.uint64(0xC2B2AE3D27D4EB4F)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(((mixed >> np.uint64(32)) * np.uint64(slots)) >> np.uint64(32))


@kernel
def _number_cells(asked: np.ndarray, slots: np.ndarray, cells: np.ndarray, count: int, numbers: np.ndarray) -> int:
    """Find or add each asked cell, and give the new count. The slots are fetched ahead, so that misses overlap."""
    for first in range(0, len(asked), _RUN):
        last = min(first + _RUN, len(asked))
        for i in range(first, last):
            slot = slot_of(load(asked, 4 * i, 4), len(slots))
            numbers[np.uint64(i)] = slot
            prefetch(slots, slot)
        if len(slots) > 1 << 16:
            for i in range(first, last):
                prefetch(cells, 4 * slots[np.uint32(numbers[np.uint64(i)])])
        for i in range(first, last):
            cell, slot = load(asked, 4 * i, 4), np.int64(numbers[np.uint64(i)])
            while True:
                voxel = np.int64(slots[np.uint64(slot)])
                if voxel < 0:
                    slots[slot], voxel, count = count, count, count + 1
                    store(cells, 4 * voxel, cell)
                    break
                if (load(cells, 4 * voxel, 4) == cell) == 15:
                    break
                slot = (slot + 1) & (len(slots) - 1)
            numbers[np.uint64(i)] = voxel
    return count


@kernel
def _add_points(
    points: np.ndarray,
    scale: float,
    done: int,
    slots: np.ndarray,
    cells: np.ndarray,
    sums: np.ndarray,
    count: int,
    of_point: np.ndarray,
) -> tuple[int, int]:
    """Go on from point `done` until the slots are half full. Returns how far it got (-1: not finite), and the count."""
    asked, within = np.empty((_RUN, 4), np.float32), np.empty((_RUN, 4), np.int32)
    while done < len(points) and 2 * (count + _RUN) <= len(slots):
        run, valid = min(_RUN, len(points) - done), 15
        for i in range(run):
            position = scaled(points, done + i, scale)
            cell = floor(position)
            valid &= position - cell <= 1
            store(asked, 4 * i, cell)
            store(within, 4 * i, convert((position - cell) * _STEPS, np.int32) + load(_COUNT, 0, 4))
        if valid != 15:
            return -1, count
        known, numbers = count, of_point[done : done + run]
        count = _number_cells(asked[:run], slots, cells, count, numbers)
        for voxel in range(known, count):
            store(sums, 4 * voxel, convert(load(_COUNT, 0, 4) * 0, np.int64))
        for i in range(run):
            store(sums, 4 * numbers[i], load(sums, 4 * numbers[i], 4) + convert(load(within, 4 * i, 4), np.int64))
        done += run
    return done, count


@kernel
def _add_rows(sums: np.ndarray, numbers: np.ndarray, more: np.ndarray) -> None:
    for i in range(len(numbers)):
        store(sums, 4 * numbers[i], load(sums, 4 * numbers[i], 4) + load(more, 4 * i, 4))


@kernel
def _renumber(of_point: np.ndarray, numbers: np.ndarray) -> None:
    for i in range(len(of_point)):
        of_point[i] = numbers[np.uint32(of_point[i])]


@kernel
def _means(cells: np.ndarray, sums: np.ndarray, count: int, size: float) -> tuple[np.ndarray, np.ndarray]:
    centroids, counts = np.empty((count, 3), np.float32), np.empty(count, np.int32)
    for voxel in range(count):
        counts[voxel], share = sums[voxel, 3], 1 / (_STEPS * sums[voxel, 3])
        for axis in range(3):
            centroids[voxel, axis] = (cells[voxel, axis] + sums[voxel, axis] * share) * size
    return centroids, counts


@kernel
def _sort_by_voxel(of_point: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`ends` comes holding where each voxel starts."""
    order = np.empty(len(of_point), np.int32)
    for i in range(len(of_point)):
        voxel = np.uint32(of_point[i])
        order[np.uint32(ends[voxel])] = i
        ends[voxel] += 1
    return order


@kernel
def _gather(order: np.ndarray, ends: np.ndarray, counts: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    size = 0
    for voxel in voxels:
        size += counts[voxel]
    members, size = np.empty(size, np.int32), 0
    for voxel in voxels:
        for i in range(ends[voxel] - counts[voxel], ends[voxel]):
            members[size], size = order[i], size + 1
    return members
