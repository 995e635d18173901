"""How well a scan's row fits a row of the reference map. Both are (rows, 3, columns) slopes, and lengths are in cells.

A row's gain at a place is how much of its slopes the reference explains there. Plain metal on plain metal gains nothing.
"""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.inspection.registration.reference_map import ACROSS, ALONG, MIXED, NO_SLOPE
from boltsight.jit import inlined, kernel

_LANES = 16

# A row's gain levels off here, at about one small head's. Or else a cross member, which every unit has, would
# outweigh all that is peculiar.
_KNEE = 600.0
# What slopes across count for. A beam's are in every row, and would draw a path to where they fit best.
_ACROSS_SHARE = 0.25
# What slopes along count for. A cross member's change their sign when the floor beside it is sprung.
_ALONG_SHARE = 0.5
# What a misfit counts for. A row that does not fit may only have lost a bolt or a cover.
_LOSS_SHARE = 0.1


@inlined
def _gain(scan: np.ndarray, r: int, stored: np.ndarray, row: int, shift: int, kind: int) -> tuple[int, int]:
    """For one kind of slope: travelling forward, and backward."""
    if not 0 <= row < len(stored):
        return 0, 0
    first = max(0, -shift)
    count = min(scan.shape[2], stored.shape[2] - shift) - first
    in_scan = (3 * r + kind) * scan.shape[2] + first
    in_stored = (3 * row + kind) * stored.shape[2] + first + shift
    forward = backward = zero = lanes.splat(0, _LANES)
    for c in range(0, count, _LANES):
        p = lanes.convert(blocks.load_up_to(scan, in_scan + c, count - c, _LANES), np.int32)
        q = lanes.convert(blocks.load_up_to(stored, in_stored + c, count - c, _LANES), np.int32)
        in_both = lanes.where_less(min(p, q), NO_SLOPE + 1, zero, -1)
        p, q = p & in_both, q & in_both
        size = max(p, zero - p)
        forward = forward + size - max(p - q, q - p)
        backward = backward + size - max(p + q, zero - p - q)
    return int(lanes.total(forward)), int(lanes.total(backward))


@inlined
def row_gains(scan: np.ndarray, r: int, stored: np.ndarray, row: int, shift: int) -> tuple[float, float, float]:
    """What travelling over a place gains forward, and backward; and what lying there gains, at any speed."""
    along = _gain(scan, r, stored, row, shift, ALONG)
    mixed = _gain(scan, r, stored, row, shift, MIXED)
    across = _gain(scan, r, stored, row, shift, ACROSS)[0]
    return _combined(along[0], mixed[0]), _combined(along[1], mixed[1]), _ACROSS_SHARE * _capped(across)


@inlined
def movement(scan: np.ndarray, r: int) -> float:
    """How plainly a row shows that the vehicle moves. One that stands shows no slope along."""
    return _capped(_gain(scan, r, scan, r, 0, ALONG)[0])


@inlined
def _combined(along: int, mixed: int) -> float:
    gain = _ALONG_SHARE * _capped(along) + mixed / np.sqrt(1 + abs(mixed) / _KNEE)
    return gain if gain > 0 else _capped(_LOSS_SHARE * (min(along, 0) + min(mixed, 0)))


@inlined
def _capped(gain: float) -> float:
    return gain / (1 + abs(gain) / _KNEE)


@kernel
def gains_anywhere(scan: np.ndarray, r: int, stored: np.ndarray, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(rows, shifts): the gain of one row at each of these places, whichever way it travels and however fast."""
    gains = np.empty((len(rows), len(shifts)), np.float32)
    for i in range(len(rows)):
        for s in range(len(shifts)):
            across = _gain(scan, r, stored, rows[i], shifts[s], ACROSS)[0]
            gains[i, s] = across + max(_gain(scan, r, stored, rows[i], shifts[s], MIXED))
    return gains
