"""The likeliest sequence of vehicles, by a beam search through all outlines at once.

A path enters an outline at one end, and scores by how well the scan's slopes agree with it. Between vehicles, and on
one of no known type, it scores nothing. Scores are in units of a usual row's detail.
"""

import math
from typing import Any

import numpy as np

from boltsight.inspection.recognition.outlines import MOST_SHIFT, PLAIN_SHARE, Pages
from boltsight.inspection.registration.tracking.beam_search import FASTEST
from boltsight.jit import inlined, kernel

#: The row of a path that is in no outline.
OUTSIDE = -1
#: What it costs to roll back without a halt, so that mirrored shapes do not pass for that; and to leave an outline
#: before its end, as on an unknown type that begins like a known one. A path that lies so far behind another would
#: need such an event to catch up.
RARE_EVENT = 10.0

# What it costs to roll back in a step that is plain, as at a halt.
_REVERSING_AT_A_HALT = 1.0
# What it costs to enter an outline: more than a chance fit of its first shapes gives.
_ENTERING = 4.0
# A row that correlates by this much with its outline scores nothing. Another shape seldom reaches it for long.
_CHANCE_CORRELATION = 0.5
# What it costs to stray by one cell from a straight way at the nominal speed. It only decides between equal fits.
_STRAYING = 0.04
# In rows for one step: the highest speed.
_FASTEST = math.ceil(FASTEST)
# A path is given up this far behind the best one: what a metre that does not fit at all costs.
_BEAM = 45.0
# Only so many paths go on, which bounds the work where many types begin alike. With 300, the right one gets lost.
_MOST_PATHS = 800
# Beyond those, each outline and heading keeps so many, so that a type whose first unit is damaged stays in the search.
_LEAST_IN_A_LANE = 4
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
) -> np.ndarray:
    """The states after one more step, the best first. Their scores count from that one's.

    `scan` is the step's slopes from the entry `first` of an atlas row on; it is empty where its profiles were lost.
    `places` is -1 for twice the atlas's rows and two more, and is left so.
    """
    outlines = len(pages.starts) - 1
    new = np.empty((_FASTEST + 3) * len(states) + 2 * outlines + 2, STATE)
    gains = np.empty(len(new), np.float32)
    detail = _products(scan, scan[None], 0, 0)[0] / pages.usual_detail
    is_plain = detail < PLAIN_SHARE
    reversing = _REVERSING_AT_A_HALT if is_plain else RARE_EVENT
    count = 0
    for s in range(len(states)):
        old = states[s]
        outline = pages.outlines[max(old.row, 0)]
        may_enter = old.score - _ENTERING > -RARE_EVENT  # so none does while a vehicle fits
        moves = _FASTEST + 3 if old.row != OUTSIDE else 2 + outlines * may_enter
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
            standing_gain = min(0.0, max(gains[at], -_CHANCE_CORRELATION * detail))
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
        return starts[move - 2] if heading > 0 else starts[move - 1] - 1, heading, _ENTERING, step, passed
    if move == 1:
        return OUTSIDE, heading, RARE_EVENT, entered, passed
    row += heading * (move - 2)
    if starts[outline] <= row < starts[outline + 1]:
        return row, heading, _STRAYING * abs(move - 3), entered, passed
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
        agreement, its_detail = _products(scan, pages.slopes, row, first + 2 * (MOST_SHIFT + each))
        fit = (heading * agreement - _CHANCE_CORRELATION * its_detail / 2) / pages.usual_detail
        gain = fit - _CHANCE_CORRELATION * detail / 2 - _STRAYING * (each != shift)
        if gain > best:
            best, best_shift = gain, each
    return best, best_shift


@inlined
def _products(scan: np.ndarray, slopes: np.ndarray, row: int, start: int) -> tuple[int, int]:
    """Of a stored row from the entry `start` on: with the scan's slopes, and with itself."""
    with_scan = with_itself = np.int32(0)
    for j in range(len(scan)):
        stored = np.int32(slopes[np.uint64(row), np.uint64(start + j)])  # an unsigned index needs no check
        with_scan = np.int32(with_scan + stored * np.int32(scan[j]))
        with_itself = np.int32(with_itself + stored * stored)
    return int(with_scan), int(with_itself)


@kernel
def _pruned(states: np.ndarray, pages: Pages) -> np.ndarray:
    """Those that go on, the best first."""
    best = -np.inf
    for state in states:
        best = max(best, state.score)
    # A lane is an outline with a heading. Within one, paths differ only in their place.
    least_in_lane = np.full(2 * len(pages.starts), best - _BEAM)
    for state in states:
        if state.row != OUTSIDE:
            lane = _key(pages.outlines[state.row], state.heading)
            least_in_lane[lane] = max(least_in_lane[lane], state.score - RARE_EVENT)
    near, costs, count = np.empty(len(states), np.int64), np.empty(len(states), np.float32), 0
    for s, state in enumerate(states):
        near[count], costs[count] = s, best - state.score
        count += state.row == OUTSIDE or state.score >= least_in_lane[_key(pages.outlines[state.row], state.heading)]
    count_in_lane = np.zeros(len(least_in_lane), np.int64)
    kept, order, count = np.empty(count, STATE), near[np.argsort(costs[:count], kind="mergesort")], 0
    for s in order:
        state = states[s]
        if state.row != OUTSIDE:
            lane = _key(pages.outlines[state.row], state.heading)
            count_in_lane[lane] += 1
            if count >= _MOST_PATHS and count_in_lane[lane] > _LEAST_IN_A_LANE:
                continue
        kept[count] = state
        kept[count].score -= best
        count += 1
    return kept[:count].copy()
