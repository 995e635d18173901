"""The likeliest way of a scan's rows through a strip's, by a beam search. Lengths are in cells.

A row's gain at a place is how much of its slopes the strip explains there. Plain metal on plain metal gains nothing.
"""

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.inspection.registration.reference_map import ACROSS, ALONG, NO_SLOPE, TWIST
from boltsight.jit import inlined, kernel

#: A row is measured in so many parts, which shows a yaw.
PARTS = 4
#: Two ways are the same where they come this near.
SAME_ROWS = 4

# A way's entries: where it is, its speed, how far on that takes it from the middle of its row, for how many rows
# it has stood, its score, and the way that it comes from.
_ROW, _SHIFT, _SPEED, _AHEAD, _STOOD, _SCORE, _BEFORE = range(7)
_COLUMNS = 16
_ROWS, _SHIFTS, _MOST_WAYS, _WIDEST_SPREAD = 512, 8, 600, 50
# A way is given up this far behind the best one, or less while a place is sought; and is a rival within that.
_BEAM, _SEEKING_BEAM, _RIVAL = 2500.0, 1600.0, 1200.0
# A vehicle keeps its speed. A way may be so many rows from where that takes it; the rest is a jerk, which costs so
# much a row, and changes the speed by this share. A speed that was not known is learnt in so many rows.
_SLACK, _JERK, _FOLLOWING, _SETTLING_ROWS = 0.4, 250.0, 0.4, 12
# An abrupt jerk costs so many times more, or a halt could pass for the gap that a lost bolt leaves in a row.
_ABRUPT = 3.0
# In rows of the strip for one of the scan.
_STANDING, _FASTEST = 0.3, 2.2
# What it costs to sway by a column; and to reverse at once, of which this share is left once it has stood so long.
_SWAY, _REVERSAL, _LEAST_SHARE, TURNING_ROWS = 200.0, 3000.0, 0.2, 40
# Slopes gain no more than this in a row, and twists more slowly from here on. Or else a cross member, which every unit
# has, would outweigh all that is peculiar.
_KNEE = 600.0
# The shares with which slopes count. A beam's are in every row, and would draw a way to where they fit best; and a
# cross member's change their sign when the floor beside it is sprung.
_ACROSS_SHARE, _ALONG_SHARE = 0.25, 0.5
# A row that does not fit may only have lost a bolt or a cover. So it loses only this share of its misfit, up to that.
_LOSS_SHARE, _WORST_ROW = 0.1, 400.0


@inlined
def _gain(
    own: np.ndarray, r: int, theirs: np.ndarray, row: int, shift: int, kind: int, span: tuple[int, int]
) -> tuple[int, int]:
    """For one kind of slope in a span of columns: as the two are, and with one of them reversed."""
    if not 0 <= row < len(theirs):
        return 0, 0
    first, last = max(span[0], -shift), min(span[1], theirs.shape[2] - shift)
    mine, yours = (3 * r + kind) * own.shape[2] + first, (3 * row + kind) * theirs.shape[2] + first + shift
    same = opposite = zero = lanes.splat(0, _COLUMNS)
    for c in range(0, last - first, _COLUMNS):
        p = lanes.convert(blocks.load_up_to(own, mine + c, last - first - c, _COLUMNS), np.int32)
        q = lanes.convert(blocks.load_up_to(theirs, yours + c, last - first - c, _COLUMNS), np.int32)
        both = lanes.where_less(min(p, q), NO_SLOPE + 1, zero, -1)
        p, q = p & both, q & both
        size = max(p, zero - p)
        same, opposite = same + size - max(p - q, q - p), opposite + size - max(p + q, zero - p - q)
    return int(lanes.total(same)), int(lanes.total(opposite))


@kernel
def matches(own: np.ndarray, r: int, theirs: np.ndarray, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(rows, shifts): the gain of one row at each of these places, whichever way it travels and however fast."""
    gains, whole = np.empty((len(rows), len(shifts)), np.float32), (0, own.shape[2])
    for i in range(len(rows)):
        for s in range(len(shifts)):
            across = _gain(own, r, theirs, rows[i], shifts[s], ACROSS, whole)[0]
            gains[i, s] = across + max(_gain(own, r, theirs, rows[i], shifts[s], TWIST, whole))
    return gains


@kernel
def trace(
    own: np.ndarray, theirs: np.ndarray, start: tuple[int, int], spread: int, speed: float, is_known: bool
) -> tuple[np.ndarray, float, int]:
    """For each of the scan's rows: the strip's row, the shift of its columns and the direction. Also their total gain,
    and for how many rows no rival lies elsewhere.

    The first lies within `spread` rows of the row and near the shift of `start`. Of a speed that is not known, only
    the sign counts.
    """
    whole, spread, speed = (0, own.shape[2]), min(spread, _WIDEST_SPREAD), min(max(speed, -2.0), 2.0)
    ways, end = np.empty(((len(own) + 1) * _MOST_WAYS, 7)), 0
    for row in range(start[0] - spread, start[0] + spread + 1):
        for shift in range(start[1] - 2, start[1] + 3):
            ways[end], end = (
                (float(row), float(shift), speed, 0.0, float(TURNING_ROWS * (abs(speed) < _STANDING)), 0.0, -1.0),
                end + 1,
            )
    # By a place in the strip, folded onto few: the last way that reached it in each direction, and its gains.
    slots, gains = np.full((_ROWS, _SHIFTS, 2), -1, np.int32), np.empty((_ROWS, _SHIFTS, 3), np.float32)
    order, scores, first, leader = np.empty(_MOST_WAYS, np.uint32), np.empty(_MOST_WAYS), 0, 0
    for r in range(len(own)):
        stir, settled = (
            _capped(_gain(own, r, own, r, 0, ALONG, whole)[0]),
            min(1.0, (r + 1) / _SETTLING_ROWS + is_known),
        )
        floor = ways[leader, _SCORE] - (_BEAM if is_known else _SEEKING_BEAM)
        count, first, best = _rank(ways, first, end, floor, order, scores), end, -np.inf
        for w in order[:count]:
            for move in range(-1, 2):
                step = int(np.rint(ways[w, _AHEAD])) + move
                jerk = np.copysign(max(abs(step - ways[w, _AHEAD]) - _SLACK, 0.0), step - ways[w, _AHEAD])
                v = ways[w, _SPEED] + jerk * _FOLLOWING * (2 - settled)
                moved = ways[w, _SCORE] - _JERK * settled * abs(jerk) * (1 + _ABRUPT * abs(jerk))
                moved -= _REVERSAL * (v * ways[w, _SPEED] < 0) * max(_LEAST_SHARE, 1 - ways[w, _STOOD] / TURNING_ROWS)
                if moved < floor or abs(v) > _FASTEST:
                    continue
                row, way, stands = int(ways[w, _ROW]) + step, int(v < 0), abs(v) < _STANDING
                ahead, stood = ways[w, _AHEAD] + jerk - step + v, (ways[w, _STOOD] + 1) * stands
                for sway in range(-1, 2):
                    score, shift = moved - _SWAY * abs(sway), int(ways[w, _SHIFT]) + sway
                    if score < floor or end - first == _MOST_WAYS:
                        continue
                    i, s = np.uint64(row & _ROWS - 1), np.uint64(shift & _SHIFTS - 1)
                    if max(slots[i, s, 0], slots[i, s, 1]) < first:
                        gains[i, s] = _gains(own, r, theirs, row, shift)
                    along = gains[i, s, way]
                    if stands and not step:  # so it shows no slope along, whatever the strip has there
                        along = max(along, 0.0) - stir
                    score += along + gains[i, s, 2]
                    if slots[i, s, way] < first:
                        slots[i, s, way], end = end, end + 1
                    elif score <= ways[slots[i, s, way], _SCORE]:
                        continue
                    ways[slots[i, s, way]] = float(row), float(shift), v, ahead, stood, score, float(w)
                    if score > best:
                        best, leader = score, slots[i, s, way]
    path, w, agreed = np.empty((len(own), 3), np.int64), leader, len(own)
    for r in range(len(own) - 1, -1, -1):
        path[r], w = (int(ways[w, _ROW]), int(ways[w, _SHIFT]), 1 - 2 * int(ways[w, _SPEED] < 0)), int(ways[w, _BEFORE])
    for rival in range(first, end):
        w = rival
        for r in range((len(own) - 1) * (ways[w, _SCORE] > ways[leader, _SCORE] - _RIVAL), 0, -1):
            agreed, w = min(agreed, r) if abs(ways[w, _ROW] - path[r, 0]) > SAME_ROWS else agreed, int(ways[w, _BEFORE])
    return path, ways[leader, _SCORE], agreed


@inlined
def _rank(ways: np.ndarray, first: int, end: int, floor: float, order: np.ndarray, scores: np.ndarray) -> int:
    """Put the ways that reach the floor into `order`, the best first, and count them. They come nearly sorted."""
    count = 0
    for w in range(first, end):
        if ways[w, _SCORE] >= floor:
            at, count = count, count + 1
            while at and lanes.get(scores, at - 1) < ways[w, _SCORE]:
                order[at], scores[at], at = order[at - 1], scores[at - 1], at - 1
            order[at], scores[at] = w, ways[w, _SCORE]
    return count


@inlined
def _gains(own: np.ndarray, r: int, theirs: np.ndarray, row: int, shift: int) -> tuple[float, float, float]:
    """By the slopes along and the twists, in each direction; and by the slopes across."""
    whole = 0, own.shape[2]
    along, twist = _gain(own, r, theirs, row, shift, ALONG, whole), _gain(own, r, theirs, row, shift, TWIST, whole)
    across = _ACROSS_SHARE * _capped(_gain(own, r, theirs, row, shift, ACROSS, whole)[0])
    return _weighed(along[0], twist[0]), _weighed(along[1], twist[1]), across


@inlined
def _weighed(along: int, twist: int) -> float:
    gain = _ALONG_SHARE * _capped(along) + _eased(twist)
    return gain if gain > 0 else max(_LOSS_SHARE * (min(along, 0) + min(twist, 0)), -_WORST_ROW)


@inlined
def _capped(gain: int) -> float:
    return gain / (1 + abs(gain) / _KNEE)


@inlined
def _eased(gain: int) -> float:
    return gain / np.sqrt(1 + abs(gain) / _KNEE)


@kernel
def peaks(own: np.ndarray, theirs: np.ndarray, path: np.ndarray) -> np.ndarray:
    """(rows, PARTS + 1, 2): how far beside a path the gain peaks, and how sharply; along for each part, and across."""
    found, gains, columns = np.zeros((len(own), PARTS + 1, 2)), np.empty(3), own.shape[2]
    for r in range(len(own)):
        for part in range(PARTS + 1):
            span = (part * columns // PARTS, (part + 1) * columns // PARTS) if part < PARTS else (0, columns)
            for k in range(3):
                row, shift = path[r, 0] + (k - 1) * (part < PARTS), path[r, 1] + (k - 1) * (part == PARTS)
                along = _gain(own, r, theirs, row, shift, ALONG, span)[int(path[r, 2] < 0)]
                gains[k] = _gain(own, r, theirs, row, shift, ACROSS, span)[0] + max(along, 0)
            # The gain falls off as a tent does.
            fall = gains[1] - min(gains[0], gains[2])
            if gains[1] > 0 and abs(gains[2] - gains[0]) < 2 * fall:
                found[r, part, 0], found[r, part, 1] = (gains[2] - gains[0]) / (2 * fall), min(fall, gains[1])
    return found


@kernel
def twist_sums(own: np.ndarray, theirs: np.ndarray, places: np.ndarray, yaw: float) -> np.ndarray:
    """(rows, 3): the sums of the twists' products and of each one's squares. `places` has ys, speeds and shifts."""
    sums = np.zeros((len(own), 3))
    for r in range(len(own)):
        for c in range(own.shape[2]):
            x, y, p = c + places[r, 2], places[r, 0] + yaw * (c + 0.5), own[r, TWIST, c]
            if p != NO_SLOPE and 0 <= y < len(theirs) - 1 and 0 <= x < theirs.shape[2] - 1:
                q = weights = 0.0
                for corner in range(4):
                    i, j = int(y) + corner // 2, int(x) + corner % 2
                    weight = (1 - abs(y - i)) * (1 - abs(x - j)) * (theirs[i, TWIST, j] != NO_SLOPE)
                    q, weights = q + weight * theirs[i, TWIST, j], weights + weight
                if weights > 0.5:
                    q *= min(max(places[r, 1], -1.0), 1.0) / weights
                    sums[r, 0] += p * q
                    sums[r, 1] += 1.0 * p * p
                    sums[r, 2] += q * q
    return sums


@kernel
def smooth(values: np.ndarray, weights: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """The curve nearest to weighted values, where bending at each inner place costs so much."""
    count = len(values)
    bands, curve = np.zeros((count + 2, 3)), np.zeros(count + 2)
    for i in range(count):
        bands[i, 0], curve[i] = weights[i], weights[i] * values[i]
    for i in range(count - 2):
        for a, b, factor in ((0, 0, 1), (0, 1, -2), (0, 2, 1), (1, 0, 4), (1, 1, -2), (2, 0, 1)):
            bands[i + a, b] += factor * stiffness[i]
    for i in range(count):
        for k in (1, 2):
            factor = bands[i, k] / bands[i, 0]
            curve[i + k] -= factor * curve[i]
            for b in range(3 - k):
                bands[i + k, b] -= factor * bands[i, k + b]
    for i in range(count - 1, -1, -1):
        curve[i] = (curve[i] - bands[i, 1] * curve[i + 1] - bands[i, 2] * curve[i + 2]) / bands[i, 0]
    return curve[:count]
