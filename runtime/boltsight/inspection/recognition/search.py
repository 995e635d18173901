"""The likeliest sequence of vehicles, by a beam search through all outlines at once.

A path enters an outline at one end, and scores by how well the scan's slopes agree with it. Between vehicles, and on
one of no known type, it scores nothing. Scores are in units of a usual row's detail.
"""

from typing import Any

import numpy as np

from boltsight.inspection.recognition.outlines import MOST_SHIFT, PLAIN_SHARE, Pages
from boltsight.jit import inlined, kernel

#: The row of a path that is in no outline.
OUTSIDE = -1
#: A row that correlates by this much with its outline scores nothing. Another shape seldom reaches it for long.
CHANCE_CORRELATION = 0.5
#: What it costs to enter an outline: more than a chance fit of its first shapes gives.
ENTERING = 4.0

# What it costs to roll back, so that mirrored shapes do not pass for that.
_REVERSING = 8.0
# The same in a step that is plain, as at the halt which a reversal needs.
_REVERSING_AT_A_HALT = 1.0
# What it costs to leave an outline before its end, as on an unknown type that begins like a known one.
_ABANDONING = 12.0
# What it costs to sway by one column.
_SWAYING = 0.1
# What it costs to go one row more or less than a step at the nominal speed.
_HURRYING = 0.03
# In rows for one step: the highest speed.
_FASTEST = 3
# A path is given up this far behind the best one: what a metre that does not fit at all costs.
_BEAM = 45.0
# The same within one outline and heading, where paths differ only in their place.
_NARROW_BEAM = 10.0
# Only so many paths go on, which bounds the work where many types begin alike. With 300, the right one gets lost.
_MOST_PATHS = 1500
# Beyond those, each outline and heading keeps so many, so that a type whose first unit is damaged stays in the search.
_LEAST_IN_AN_OUTLINE = 4
# A path enters outlines only from this near to the best one. So it does not while a vehicle fits.
_ENTRY_BEAM = 9.0
# For so many steps after entering, all shifts are tried. After that, a path only sways.
_SHIFTING_STEPS = 16

#: A path's end after one step. `before` is its place among the last step's. `entered` is the step at which it entered
#: its outline, `way_in` its heading then, and `passed` the step at which it last left one by the other end.
STATE = np.dtype(
    [(name, np.int32) for name in ("row", "before", "entered", "passed")]
    + [("score", np.float32), ("shift", np.int16), ("heading", np.int8), ("way_in", np.int8)]
)


def first_states() -> np.ndarray:
    """Where the shapes do not tell, a train is taken to run as its references did."""
    return np.array([(OUTSIDE, -1, 0, 0, 0.0, 0, 1, 1), (OUTSIDE, -1, 0, 0, -1.0, 0, -1, -1)], STATE)


@kernel
def advance(
    states: np.ndarray, step: int, scan: np.ndarray, first: int, pages: Pages, places: np.ndarray
) -> tuple[np.ndarray, float]:
    """The states after one more step, the best first, and its score. Theirs count from that one's.

    `scan` is the step's slopes from the entry `first` of an atlas row on; it is empty where its profiles were lost.
    `places` is -1 for twice the atlas's rows and two more, and is left so.
    """
    outlines = len(pages.starts) - 1
    new = np.empty((_FASTEST + 3) * len(states) + 2 * outlines + 2, STATE)
    gains = np.empty(len(new), np.float32)
    detail = _product(scan, scan) / pages.usual_detail
    is_plain = detail < PLAIN_SHARE
    reversing = _REVERSING_AT_A_HALT if is_plain else _REVERSING
    count = 0
    for s in range(len(states)):
        old = states[s]
        outline = pages.outlines[max(old.row, 0)]
        moves = _FASTEST + 3 if old.row != OUTSIDE else 2 + outlines * (old.score > -_ENTRY_BEAM)
        for move in range(moves):
            row, toward, cost, entered, passed = _moved(old, move, outline, step, pages.starts, reversing)
            at = places[_key(row, toward)]
            if at < 0:  # the best path to come here says where it is looked for
                at = places[_key(row, toward)] = count
                count += 1
                new[at].row, new[at].heading, new[at].score = row, toward, -np.inf
                reach = MOST_SHIFT if step - entered < _SHIFTING_STEPS and detail else 1
                gains[at], new[at].shift = _best_gain(scan, first, detail, pages, row, toward, old.shift, reach)
            # Where it stands or is slow, a row counts only once. A halt shows no slopes.
            standing_gain = min(0.0, max(gains[at], -CHANCE_CORRELATION * detail))
            score = old.score - cost + (standing_gain if row == old.row else gains[at])
            if score > new[at].score:
                new[at].score, new[at].before = score, s
                new[at].entered, new[at].passed = entered, passed
                new[at].way_in = toward if old.row == OUTSIDE else old.way_in
    for at in range(count):
        places[_key(new[at].row, new[at].heading)] = -1
    return _pruned(new[:count], pages)


@inlined
def _key(row: int, heading: int) -> int:
    return 2 * (row + 1) + (heading > 0)


@inlined
def _moved(
    old: Any, move: int, outline: int, step: int, starts: np.ndarray, reversing: float
) -> tuple[Any, Any, float, Any, Any]:
    """The row, heading and cost of one of a state's moves, and the steps at which it has then entered and passed."""
    heading = np.int64(old.heading)
    row, entered, passed = np.int64(old.row), np.int64(old.entered), np.int64(old.passed)
    if move == 0:
        return row, -heading, reversing, entered, passed
    if row == OUTSIDE:
        if move == 1:
            return row, heading, 0.0, entered, passed
        return starts[move - 2] if heading > 0 else starts[move - 1] - 1, heading, ENTERING, step, passed
    if move == 1:
        return OUTSIDE, heading, _ABANDONING, entered, passed
    row += heading * (move - 2)
    if starts[outline] <= row < starts[outline + 1]:
        return row, heading, _HURRYING * abs(move - 3), entered, passed
    return OUTSIDE, heading, 0.0, entered, step if heading == old.way_in else passed


@inlined
def _best_gain(
    scan: np.ndarray, first: int, detail: float, pages: Pages, row: int, heading: int, shift: int, reach: int
) -> tuple[float, int]:
    """At the best shift within reach of the last one, and that shift."""
    if row == OUTSIDE:
        return 0.0, shift
    best, best_shift = -np.inf, shift
    for each in range(max(shift - reach, -MOST_SHIFT), min(shift + reach, MOST_SHIFT) + 1):
        agreement, stored = _compared(scan, first, pages, row, each)
        gain = heading * agreement - CHANCE_CORRELATION * (detail + stored) / 2 - _SWAYING * (each != shift)
        if gain > best:
            best, best_shift = gain, each
    return best, best_shift


@inlined
def _compared(scan: np.ndarray, first: int, pages: Pages, row: int, shift: int) -> tuple[float, float]:
    """The product of a step's slopes with a row's, and that row's detail."""
    start = first + 2 * (MOST_SHIFT + shift)
    stored = pages.slopes[row, start : start + len(scan)]
    return _product(scan, stored) / pages.usual_detail, _product(stored, stored) / pages.usual_detail


@inlined
def _product(first: np.ndarray, second: np.ndarray) -> int:
    total = np.int32(0)
    for j in range(len(first)):
        total = np.int32(total + np.int32(first[j]) * np.int32(second[j]))
    return int(total)


@kernel
def _pruned(states: np.ndarray, pages: Pages) -> tuple[np.ndarray, float]:
    scores = np.empty(len(states), np.float32)
    for s in range(len(states)):
        scores[s] = -states[s].score
    order = np.argsort(scores, kind="mergesort")
    best = states[order[0]].score
    best_within = np.full(2 * len(pages.starts), -np.inf)
    count_within = np.zeros(len(best_within), np.int64)
    kept = np.empty(len(states), STATE)
    count = 0
    for s in order:
        state = states[s]
        if state.row != OUTSIDE:
            lane = _key(pages.outlines[state.row], state.heading)
            best_within[lane] = max(best_within[lane], state.score)
            if state.score < max(best - _BEAM, best_within[lane] - _NARROW_BEAM):
                continue
            if count >= _MOST_PATHS and count_within[lane] >= _LEAST_IN_AN_OUTLINE:
                continue
            count_within[lane] += 1
        kept[count] = state
        kept[count].score -= best
        count += 1
    return kept[:count].copy(), float(best)


@kernel
def agreements(path: np.ndarray, scans: np.ndarray, first: int, end: int, pages: Pages) -> np.ndarray:
    """(steps, 2), for a path within one outline: the product of the slopes, and the mean of the two sides' detail."""
    found = np.empty((len(path), 2))
    for i in range(len(path)):
        scan = scans[i, first:end]
        agreement, stored = _compared(scan, first, pages, path[i].row, path[i].shift)
        found[i, 0] = path[i].heading * agreement
        found[i, 1] = (_product(scan, scan) / pages.usual_detail + stored) / 2
    return found
