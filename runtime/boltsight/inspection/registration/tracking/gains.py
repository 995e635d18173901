"""How well a scan's row fits a row of the reference map. Both are (rows, 3, columns) slopes, and lengths are in cells.

A row's gain at a place is how much of its slopes the reference explains there. Plain metal gains nothing.
"""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.lanes import Lanes
from boltsight.inspection.registration.reference_map import ACROSS, ALONG, MIXED, NO_SLOPE
from boltsight.jit import inlined, kernel

#: About one small head's gain in one row. A row's gain levels off here, or else a cross member, which every unit has,
#: would outweigh all that is peculiar.
HEAD_GAIN = 600.0

# Of int32: the widest vector that processors have.
_LANES = 16
# What weak evidence counts for. A beam's slopes across fit in every row, and a misfit along may be a lost bolt.
_WEAK_SHARE = 0.25


@inlined
def row_gains(scan: np.ndarray, r: int, stored: np.ndarray, row: int, shift: int) -> tuple[float, float, float]:
    """What travelling over a place gains forward, and backward; and what lying there gains, at any speed."""
    along = _gain(scan, r, stored, row, shift, ALONG)
    mixed = _gain(scan, r, stored, row, shift, MIXED)
    across = _gain(scan, r, stored, row, shift, ACROSS)[0]
    unmatched = _unmatched_edges(scan, r, stored, row, shift)  # of both rows, so it counts half
    lying = _WEAK_SHARE * _capped(across) - _capped(unmatched) / 2
    return _travelling(along[0], mixed[0]), _travelling(along[1], mixed[1]), lying


@inlined
def movement(scan: np.ndarray, r: int) -> float:
    """How plainly a row shows that the vehicle moves. One that stands shows no slope along."""
    return _capped(_gain(scan, r, scan, r, 0, ALONG)[0])


@kernel
def gains_anywhere(scan: np.ndarray, r: int, stored: np.ndarray, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(rows, shifts): the gain of one row at each of these places, whichever way it travels and however fast."""
    gains = np.empty((len(rows), len(shifts)), np.float32)
    for i in range(len(rows)):
        for s in range(len(shifts)):
            across = _gain(scan, r, stored, rows[i], shifts[s], ACROSS)[0]
            gains[i, s] = across + max(_gain(scan, r, stored, rows[i], shifts[s], MIXED))
    return gains


@inlined
def _travelling(along: int, mixed: int) -> float:
    gain = _capped(along) + mixed / np.sqrt(1 + abs(mixed) / HEAD_GAIN)
    return gain if gain > 0 else _capped(_WEAK_SHARE * (min(along, 0) + min(mixed, 0)))


@inlined
def _capped(gain: float) -> float:
    return gain / (1 + abs(gain) / HEAD_GAIN)


@inlined
def _gain(scan: np.ndarray, r: int, stored: np.ndarray, row: int, shift: int, kind: int) -> tuple[int, int]:
    """For one kind of slope: travelling forward, and backward."""
    in_scan, in_stored, count = _overlap(scan, r, stored, row, shift, kind)
    forward = backward = zero = lanes.splat(0, _LANES)
    for c in range(0, count, _LANES):
        p = _load(scan, in_scan + c, count - c)
        q = _load(stored, in_stored + c, count - c)
        in_both = lanes.where_less(min(p, q), NO_SLOPE + 1, zero, -1)
        p, q = p & in_both, q & in_both
        size = max(p, zero - p)
        forward = forward + size - max(p - q, q - p)
        backward = backward + size - max(p + q, zero - p - q)
    return int(lanes.total(forward)), int(lanes.total(backward))


@inlined
def _unmatched_edges(scan: np.ndarray, r: int, stored: np.ndarray, row: int, shift: int) -> int:
    """The slopes across that either row has, and the other lacks within one column.

    It is 0 at the right place however the cells are cut and whatever the speed, so it places a standing vehicle too.
    """
    in_scan, in_stored, count = _overlap(scan, r, stored, row, shift, ACROSS)
    unmatched = zero = lanes.splat(0, _LANES)
    for c in range(1, count - 1, _LANES):
        p, lowest_p, highest_p = _with_neighbours(scan, in_scan + c, count - 1 - c)
        q, lowest_q, highest_q = _with_neighbours(stored, in_stored + c, count - 1 - c)
        rising = max(p - max(highest_q, zero), zero) + max(q - max(highest_p, zero), zero)
        falling = max(min(lowest_q, zero) - p, zero) + max(min(lowest_p, zero) - q, zero)
        unmatched = unmatched + lanes.where_less(min(lowest_p, lowest_q), NO_SLOPE + 1, zero, rising + falling)
    return int(lanes.total(unmatched))


@inlined
def _overlap(scan: np.ndarray, r: int, stored: np.ndarray, row: int, shift: int, kind: int) -> tuple[int, int, int]:
    """Where the columns that both rows have begin in each array, and their count."""
    first = max(0, -shift)
    count = min(scan.shape[2], stored.shape[2] - shift) - first
    in_scan = (3 * r + kind) * scan.shape[2] + first
    in_stored = (3 * row + kind) * stored.shape[2] + first + shift
    return in_scan, in_stored, count if 0 <= row < len(stored) else 0


@inlined
def _with_neighbours(slopes: np.ndarray, first: int, count: int) -> tuple[Lanes, Lanes, Lanes]:
    """Slopes, and the lowest and the highest of each and the two beside it."""
    left = _load(slopes, first - 1, count)
    own = _load(slopes, first, count)
    right = _load(slopes, first + 1, count)
    return own, min(min(left, right), own), max(max(left, right), own)


@inlined
def _load(slopes: np.ndarray, first: int, count: int) -> Lanes:
    return lanes.convert(blocks.load_up_to(slopes, first, count, _LANES), np.int32)
