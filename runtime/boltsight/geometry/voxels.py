"""A sparse voxel grid, made in one pass over a whole frame.

Each thread hashes a run of the points into a table of its own, and the tables are merged in order. A cell's key is
its three floored coordinates as floats, which cannot overflow. Positions within a cell are summed as integers, so
that no cut between threads changes a rounding.
"""

from dataclasses import dataclass

import numpy as np

from boltsight.cached import cached
from boltsight.errors import InputError
from boltsight.geometry.checks import frozen, length, localise, require_finite, restore
from boltsight.geometry.lanes import (
    Lanes,
    convert,
    first_bit,
    floor,
    get,
    keep_loops,
    load,
    pick,
    prefetch,
    put,
    store,
    view,
)
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

_NO_SLOTS = np.empty(0, np.int32)
_STEPS = 1 << 24
_LEAST_SPAN = 1 << 15
RUN = 256
#: Up to this many cells stay in the processor's cache.
_CACHED = 1 << 17
#: Room for this many voxels costs less than making room twice.
_FEWEST_RESERVED = 4000
_XYZ, _COUNT = np.array([-1, -1, -1, 0], np.int32), np.array([0, 0, 0, 1], np.int32)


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

    @cached
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        order, ends = np.empty(len(self.of_point) + 8, np.int32), np.cumsum(self.counts, dtype=np.int32) - self.counts
        _sort_by_voxel(self.of_point, ends, order)
        return order, ends


def voxel_grid(points: np.ndarray, size: float) -> Voxels:
    """Group (N, 3) points by the cubes of side `size` that they lie in, which have a corner at zero."""
    size = length("size", size, zero=False)
    (local, origin), scale = localise(points, step=size), np.float32(min(max(1 / size, 1e-30), 1e30))
    # A row for each point, of which a thread fills the first in its span. Rows that are never reached take no memory,
    # and SIMD reads go up to eight cells past the last.
    cells, sums = np.empty((len(local) + 8, 3), np.float32), np.empty((len(local), 4), np.int64)
    of_point, pieces = np.empty(len(local), np.int32), spans(len(local), _LEAST_SPAN, 1)

    def hash_span(span: tuple[int, int]) -> _Table:
        table = _Table(cells[span[0] :], sums[span[0] :])
        table.add(local[slice(*span)], scale, of_point[slice(*span)])
        return table

    count = _merge(parallel_map(hash_span, pieces), [of_point[slice(*span)] for span in pieces])
    centroids, counts = np.empty((count, 3), np.float32), np.empty(count, np.int32)
    parallel_map(
        lambda span: _means(cells, sums, 1 / float(scale), centroids, counts, *span), spans(count, _LEAST_SPAN)
    )
    return Voxels(restore(centroids, origin, points), counts, of_point)


class _Table:
    """Open addressing: `slots` holds voxel numbers, or -1, and `cells` and `sums` hold a row for each voxel."""

    def __init__(self, cells: np.ndarray, sums: np.ndarray) -> None:
        self.cells, self.sums, self.slots, self.count = cells, sums, _NO_SLOTS, 0

    def add(self, points: np.ndarray, scale: np.float32, of_point: np.ndarray) -> None:
        done = 0
        while left := len(points) - done:
            self._reserve(max(RUN, min(max(self.count, _FEWEST_RESERVED), left), min(left // 8, 100_000)))
            done, self.count = _add_points(points, scale, done, self.slots, self.cells, self.sums, self.count, of_point)
            require_finite(done >= 0)

    def absorb(self, other: "_Table") -> np.ndarray:
        """Add the voxels of a table that lies further on in the same arrays, and give their numbers here."""
        other.slots = _NO_SLOTS
        self._reserve(other.count)
        numbers, known = np.empty(other.count, np.int32), self.count
        self.count = _number_cells(other.cells, self.slots, self.cells, known, numbers)
        _move_rows(self.sums, known, numbers, other.sums)
        return numbers

    def _reserve(self, more: int) -> None:
        """Make sure that `more` new voxels leave the slots at most half full."""
        if 2 * (self.count + more) > len(self.slots):
            self.slots = _NO_SLOTS  # frees them first
            self.slots = np.full(1 << (2 * (self.count + more)).bit_length(), -1, np.int32)
            if self.count:
                _number_cells(self.cells, self.slots, self.cells, 0, np.empty(self.count, np.int32))


def _merge(tables: list[_Table], of_points: list[np.ndarray]) -> int:
    """Take all tables into the first, renumber their points, and count the voxels."""
    jobs = []
    for table, of_point in zip(tables[1:], of_points[1:], strict=True):
        numbers = tables[0].absorb(table)
        jobs += [(of_point[slice(*span)], numbers) for span in spans(len(of_point), _LEAST_SPAN, 1)]
    parallel_map(lambda job: _renumber(*job), jobs)
    return tables[0].count


@inlined
def locate(points: np.ndarray, first: int, scale: np.float32, cells: np.ndarray, within: np.ndarray) -> bool:
    """For a run of points: their cells, and where they lie within them. False if a point is not finite."""
    count, valid = 3 * min(RUN, len(points) - first), 255
    offset = 3 * first
    for i in range(count & -8, (count + 7) & -8):  # so as not to read past the last point
        put(cells, i, get(points, offset + i) if i < count else 0)
    for i in range(0, count, 8):
        # Adding zero turns -0 into 0, so that equal cells hash alike.
        scaled = (load(points, offset + i, 8) if i + 8 <= count else load(cells, i, 8)) * scale + 0
        valid &= scaled - floor(scaled) <= 1
        store(cells, i, floor(scaled))
        store(within, i, convert((scaled - floor(scaled)) * _STEPS, np.int32))
    return valid == 255


@inlined
def hash_cells(cells: np.ndarray, first: int, slots: int) -> Lanes:
    """Eight cells' places among a power of two of slots."""
    bits = view(load(cells, 3 * first, 24), np.int32)
    bits = bits ^ (bits >> 13)  # a whole number's float has only zeros in its low bits
    mixed = pick(bits, 0, 3, 8) * 0x2C1B3C6D + pick(bits, 1, 3, 8) * 0x297A2D39 + pick(bits, 2, 3, 8) * 0x632BE5AB
    return (mixed ^ (mixed >> 15)) * 0x735A2D97 >> (32 - first_bit(slots))


@kernel
def _number_cells(asked: np.ndarray, slots: np.ndarray, cells: np.ndarray, count: int, numbers: np.ndarray) -> int:
    """Find or add a cell for each of `numbers`, and give the new count. Memory is fetched ahead, so misses overlap."""
    keep_loops()
    homes = np.empty(RUN, np.int32)
    for first in range(0, len(numbers), RUN):
        run = min(RUN, len(numbers) - first)
        for i in range(0, run, 8):
            store(homes, i, hash_cells(asked, first + i, len(slots)))
        for i in range(run):
            prefetch(slots, homes[i])
        for i in range(run if count > _CACHED else 0):
            prefetch(cells, 3 * get(slots, homes[i]))
        for i in range(run):
            cell, slot = load(asked, 3 * (first + i), 4), np.int64(homes[i])
            while True:
                voxel = get(slots, slot)
                if voxel < 0 or (load(cells, 3 * voxel, 4) == cell) & 7 == 7:
                    break
                slot = (slot + 1) & (len(slots) - 1)
            if voxel < 0:
                voxel, count = count, count + 1
                put(slots, slot, voxel)
                store(cells, 3 * voxel, pick(cell, 0, 1, 3))
            put(numbers, first + i, voxel)
    return count


@kernel
def _add_points(
    points: np.ndarray,
    scale: np.float32,
    done: int,
    slots: np.ndarray,
    cells: np.ndarray,
    sums: np.ndarray,
    count: int,
    of_point: np.ndarray,
) -> tuple[int, int]:
    """Go on from point `done` until the slots are half full. Returns how far it got (-1: not finite), and the count."""
    keep_loops()
    asked, within = np.empty((RUN + 8, 3), np.float32), np.empty((RUN + 8, 3), np.int32)
    stretch_cells, totals = np.empty((RUN + 8, 3), np.float32), np.empty((RUN + 1, 4), np.int64)
    numbers = np.empty(RUN, np.int32)
    while done < len(points) and 2 * (count + RUN) <= len(slots):
        if not locate(points, done, scale, asked, within):
            return -1, count
        known, own = count, of_point[done : done + RUN]
        stretches = _join_stretches(asked, within, stretch_cells, totals, own)
        count = _number_cells(stretch_cells, slots, cells, count, numbers[:stretches])
        for voxel in range(known, count):
            store(sums, 4 * voxel, load(totals, 0, 4))
        for i in range(stretches):
            at = 4 * get(numbers, i)
            store(sums, at, load(sums, at, 4) + (load(totals, 4 * i + 4, 4) - load(totals, 4 * i, 4)))
        for i in range(len(own)):
            put(own, i, get(numbers, get(own, i)))
        done += len(own)
    return done, count


@inlined
def _join_stretches(
    asked: np.ndarray, within: np.ndarray, cells: np.ndarray, totals: np.ndarray, of_point: np.ndarray
) -> int:
    """A scan line stays in a cell for a stretch of points, which then needs only one look-up. Counts the stretches.

    It fills in the cell of each, and the stretch of each point. Row i of `totals` gets the sums before stretch i.
    """
    total = convert(load(_COUNT, 0, 4) * 0, np.int64)
    store(totals, 0, total)
    previous = load(asked, 0, 4)
    last = 0
    for i in range(len(of_point)):
        cell = load(asked, 3 * i, 4)
        last += (cell == previous) & 7 != 7  # a branch here could not be predicted
        total = total + convert((load(within, 3 * i, 4) & load(_XYZ, 0, 4)) + load(_COUNT, 0, 4), np.int64)
        store(cells, 3 * last, cell)
        store(totals, 4 * last + 4, total)
        put(of_point, i, last)
        previous = cell
    return last + 1


@kernel
def _move_rows(sums: np.ndarray, known: int, numbers: np.ndarray, more: np.ndarray) -> None:
    """A row never moves to a later place, so `more` may be a later part of `sums`."""
    for i in range(len(numbers)):
        row = load(more, 4 * i, 4)
        store(sums, 4 * numbers[i], row + load(sums, 4 * numbers[i], 4) if numbers[i] < known else row)


@kernel
def _renumber(of_point: np.ndarray, numbers: np.ndarray) -> None:
    for i in range(len(of_point)):
        of_point[i] = numbers[np.uint32(of_point[i])]


@kernel
def _means(
    cells: np.ndarray, sums: np.ndarray, size: float, centroids: np.ndarray, counts: np.ndarray, start: int, stop: int
) -> None:
    for voxel in range(start, stop):
        counts[voxel], share = sums[voxel, 3], 1 / (_STEPS * sums[voxel, 3])
        for axis in range(3):
            centroids[voxel, axis] = (cells[voxel, axis] + sums[voxel, axis] * share) * size


@kernel
def _sort_by_voxel(of_point: np.ndarray, ends: np.ndarray, order: np.ndarray) -> None:
    """`ends` comes holding where each voxel starts."""
    for i in range(len(of_point)):
        place = get(ends, of_point[i])
        put(order, place, i)
        put(ends, of_point[i], place + 1)


@kernel
def _gather(order: np.ndarray, ends: np.ndarray, counts: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    keep_loops()
    size = 0
    for voxel in voxels:
        size += counts[voxel]
    members, size = np.empty(size + 8, np.int32), 0
    for place, voxel in enumerate(voxels):
        prefetch(order, get(ends, get(voxels, min(place + 8, len(voxels) - 1))) - 1)
        count = get(counts, voxel)
        for i in range(0, count, 8):  # what goes too far is overwritten by the next voxel
            store(members, size + i, load(order, get(ends, voxel) - count + i, 8))
        size += count
    return members[:size]
