"""How well a scan's row fits a row of the reference map. Both are (rows, 3, columns) slopes, and lengths are in cells.

A row's gain at a place is how much of its slopes the reference explains there. Plain metal gains nothing.
"""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import lanes
from boltsight.geometry.lanes import Lanes
from boltsight.inspection.registration.reference_map import ACROSS, ALONG, FULL_SLOPE, MIXED, NO_SLOPE
from boltsight.jit import inlined, kernel

#: About one small head's gain in one row. A row's gain levels off here, or else a cross member, which every unit has,
#: would outweigh all that is peculiar.
HEAD_GAIN = 600.0

# Of int16: the widest vector that processors have. A lane's sum has room for a map that is 16 m wide.
_LANES = 32
# What weak evidence counts for. A beam's slopes across fit in every row, and a misfit along may be a lost bolt.
_WEAK_SHARE = 0.25


# The planes of an unpacked row. The first three are its slopes, and 0 where it has none.
# From `_HAS` on, three more have all bits set where it has one.
# The last have the slopes across that have both neighbours, and the range that those three explain.
_HAS, _EDGE, _LOWEST, _HIGHEST = 3, 6, 7, 8
_PLANES = 9


class Unpacked(NamedTuple):
    """Some rows of an image of slopes, laid out so that two can be compared with no test for holes or ends."""

    slopes: np.ndarray
    #: (places, planes, columns) int16. A row lies at its number modulo the places, which are a power of two.
    planes: np.ndarray
    #: The row that each place holds.
    rows: np.ndarray


@kernel
def room_to_unpack(slopes: np.ndarray, places: int) -> Unpacked:
    planes = np.empty((places, _PLANES, slopes.shape[2] + _LANES), np.int16)
    return Unpacked(slopes, planes, np.full(places, -1, np.int64))


@inlined
def row_gains(scan: Unpacked, r: int, stored: Unpacked, row: int, shift: int) -> tuple[np.float32, ...]:
    """What travelling over a place gains forward, and backward; and what lying there gains, at any speed."""
    overlap = _overlap(scan, r, stored, row, shift)
    along = _gain(scan, stored, overlap, ALONG)
    mixed = _gain(scan, stored, overlap, MIXED)
    across = _gain(scan, stored, overlap, ACROSS)[0]
    unmatched = _unmatched_edges(scan, stored, overlap)  # of both rows, so it counts half
    lying = np.float32(_WEAK_SHARE) * _capped(across) - _capped(unmatched) / np.float32(2)
    return _travelling(along[0], mixed[0]), _travelling(along[1], mixed[1]), lying


@inlined
def movement(scan: Unpacked, r: int) -> np.float32:
    """How plainly a row shows that the vehicle moves. One that stands shows no slope along."""
    return _capped(_gain(scan, scan, _overlap(scan, r, scan, r, 0), ALONG)[0])


@kernel
def gains_anywhere(scan: np.ndarray, r: int, stored: np.ndarray, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(rows, shifts): the gain of one row at each of these places, whichever way it travels and however fast."""
    lanes.keep_loops()
    own, theirs = room_to_unpack(scan, 1), room_to_unpack(stored, 1)
    gains = np.empty((len(rows), len(shifts)), np.float32)
    for i in range(len(rows)):
        for s in range(len(shifts)):
            overlap = _overlap(own, r, theirs, rows[i], shifts[s])
            gains[i, s] = _gain(own, theirs, overlap, ACROSS)[0] + max(_gain(own, theirs, overlap, MIXED))
    return gains


@inlined
def _travelling(along: np.float32, mixed: np.float32) -> np.float32:
    gain = _capped(along) + mixed / np.sqrt(_excess(mixed))
    misfit = _capped(np.float32(_WEAK_SHARE) * (min(along, np.float32(0)) + min(mixed, np.float32(0))))
    return gain if gain > 0 else misfit


@inlined
def _capped(gain: np.float32) -> np.float32:
    return gain / _excess(gain)


@inlined
def _excess(gain: np.float32) -> np.float32:
    return np.float32(1) + abs(gain) * np.float32(1 / HEAD_GAIN)


class _Overlap(NamedTuple):
    """The columns that two rows both have: where they begin in the first plane of each, and their count."""

    in_scan: int
    in_stored: int
    columns: int


@inlined
def _overlap(scan: Unpacked, r: int, stored: Unpacked, row: int, shift: int) -> _Overlap:
    if not 0 <= row < len(stored.slopes):
        return _Overlap(0, 0, 0)
    first = max(0, -shift)
    columns = min(scan.slopes.shape[2], stored.slopes.shape[2] - shift) - first
    return _Overlap(_offset_of(scan, r) + first, _offset_of(stored, row) + first + shift, columns)


@inlined
def _gain(scan: Unpacked, stored: Unpacked, overlap: _Overlap, kind: int) -> tuple[np.float32, np.float32]:
    """For one kind of slope: travelling forward, and backward."""
    forward = backward = lanes.splat(np.int16(0), _LANES)
    for c in range(0, overlap.columns, _LANES):
        p = _load(scan, kind, overlap.in_scan + c)
        q = _load(stored, kind, overlap.in_stored + c) & _load(scan, _HAS + kind, overlap.in_scan + c)
        forward = forward + (_size(p) - _size(p - q))
        backward = backward + (_size(p) - _size(p + q))
    return _total(forward), _total(backward)


@inlined
def _unmatched_edges(scan: Unpacked, stored: Unpacked, overlap: _Overlap) -> np.float32:
    """The slopes across that either row has, and the other lacks within one column.

    It is 0 at the right place however the cells are cut and whatever the speed, so it places a standing vehicle too.
    """
    unmatched = lanes.splat(np.int16(0), _LANES)
    for c in range(0, overlap.columns, _LANES):
        in_scan, in_stored = overlap.in_scan + c, overlap.in_stored + c
        unmatched = unmatched + _beyond(_load(scan, _EDGE, in_scan), stored, in_stored)
        unmatched = unmatched + _beyond(_load(stored, _EDGE, in_stored), scan, in_scan)
    return _total(unmatched)


@inlined
def _beyond(slopes: Lanes, other: Unpacked, at: int) -> Lanes:
    return _size(slopes - min(max(slopes, _load(other, _LOWEST, at)), _load(other, _HIGHEST, at)))


@inlined
def _load(image: Unpacked, plane: int, at: int) -> Lanes:
    return lanes.load(image.planes, at + plane * image.planes.shape[2], _LANES)


@inlined
def _size(values: Lanes) -> Lanes:
    return max(values, values * -1)


@inlined
def _total(values: Lanes) -> np.float32:
    return np.float32(lanes.total(lanes.convert(values, np.int32)))


@inlined
def _offset_of(image: Unpacked, row: int) -> int:
    """Of a row's first plane. It is unpacked if it has to be."""
    place = row & len(image.rows) - 1
    if lanes.get(image.rows, place) != row:
        lanes.put(image.rows, place, row)
        _unpack(image.slopes[row], image.planes[place])
    return place * _PLANES * image.planes.shape[2]


@kernel
def _unpack(slopes: np.ndarray, planes: np.ndarray) -> None:
    columns = slopes.shape[1]
    for plane in range(_PLANES):
        for c in range(planes.shape[1]):
            planes[plane, c] = -FULL_SLOPE if plane == _LOWEST else FULL_SLOPE if plane == _HIGHEST else 0
    for kind in (ACROSS, ALONG, MIXED):
        for c in range(columns):
            planes[_HAS + kind, c] = -(slopes[kind, c] != NO_SLOPE)
            planes[kind, c] = slopes[kind, c] & planes[_HAS + kind, c]
    for c in range(columns - 2):
        left, own, right = slopes[ACROSS, c], slopes[ACROSS, c + 1], slopes[ACROSS, c + 2]
        lowest, highest = min(left, own, right, np.int8(0)), max(left, own, right, np.int8(0))
        is_known = lowest != NO_SLOPE
        planes[_EDGE, c + 1] = own if is_known else 0
        planes[_LOWEST, c + 1] = lowest if is_known else -FULL_SLOPE
        planes[_HIGHEST, c + 1] = highest if is_known else FULL_SLOPE
