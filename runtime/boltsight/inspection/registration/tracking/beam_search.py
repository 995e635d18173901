"""The likeliest path of a scan's rows through a reference map's, by a beam search. Lengths are in cells.

A vehicle keeps its speed unless the shapes say otherwise: a path scores its rows' gains, less a cost for each jerk.
"""

from typing import Any, NamedTuple

import numpy as np

from boltsight.inspection.registration.reference_map import BLOCK, MOST_SWING, SAME_CELLS
from boltsight.inspection.registration.tracking.gains import HEAD_GAIN, movement, row_gains
from boltsight.jit import inlined, kernel

#: Under this speed, in the map's rows for one of the scan's, a vehicle stands.
STANDING = 0.3
#: A speed that was not known is learnt in so many rows.
SETTLING_ROWS = 12

# The score of one unit of log-likelihood. It is what a sway of one column costs, and a change of direction.
_UNIT = HEAD_GAIN / 2
# A path is given up this far behind the best one: what a halt costs, and some more. Half of it will do for a rival.
_BEAM = 8 * _UNIT
# In rows. A path may lie this far from where its speed takes it, as its places are whole rows. The rest is a jerk.
_SLACK = 0.4
# The share of a jerk that becomes a change of speed.
_SPEED_GAIN = 0.4
# What a jerk of one row costs, and its square. With less, a halt could pass for the gap that a lost cover leaves.
_JERK_COSTS = (HEAD_GAIN / 3, HEAD_GAIN)
# A cruising path may change its speed by this share within half a block: by a fifth in 100 mm. No lever is followed so.
_NOTCH = 0.04
# For one of the scan's rows. It bounds the time where nothing tells the paths apart.
_MOST_STATES = 600
# The rows, shifts and speeds of the table in which paths meet. Places are folded onto it, and no beam is this wide.
_TABLE = (64, 32, 16)
#: In the map's rows for one of the scan's. A faster path would skip whole edges.
FASTEST = 2.4

# `ahead` is how far on the speed takes it from the middle of its row.
# `before` is the state that it came from, and `rival` that of the best other path to it, which has `rival_score`.
_STATE = np.dtype(
    [(name, np.int32) for name in ("row", "shift", "before", "rival")]
    + [(name, np.float32) for name in ("speed", "ahead", "score", "rival_score")]
)
#: Where a path has one of the scan's rows. `rival_odds` are those of the likeliest path that has it elsewhere.
STEP = np.dtype([("row", np.int64), ("shift", np.int64), ("speed", np.float64), ("rival_odds", np.float64)])


class Speeds(NamedTuple):
    """Those that a path may have. Under 0, it runs backward through the map."""

    lowest: float = -FASTEST
    highest: float = FASTEST
    #: One that cruises makes no jerk. It changes its speed only by this notch, now and then. Else this is 0.
    notch: float = 0.0

    @property
    def reversed(self) -> "Speeds":
        return Speeds(-self.highest, -self.lowest, self.notch)


def cruising_at(speed: float) -> Speeds | None:
    """For a vehicle that rolls on. None for one that stands."""
    if abs(speed) <= STANDING:
        return None
    forward = Speeds(STANDING, FASTEST, _NOTCH * abs(speed))
    return forward if speed > 0 else forward.reversed


class Traced(NamedTuple):
    #: A `STEP` for each of the scan's rows.
    steps: np.ndarray
    score: float
    #: For so many rows, all paths that are still in the running agree.
    settled: int


class _Lattice(NamedTuple):
    #: Those of each row follow those of the row before.
    states: np.ndarray
    #: By folded place and speed: the last state that reached it. Paths of other speeds have other futures.
    reached: np.ndarray
    #: By folded place: its `row_gains`, and the scan's row that they are of.
    gains: np.ndarray
    gains_rows: np.ndarray


@kernel
def trace(
    scan: np.ndarray, stored: np.ndarray, row: int, shift: int, spread: int, speed: float, allowed: Speeds
) -> Traced:
    """From (rows, 3, columns) slopes, with at least one row in the scan.

    The path begins within `spread` rows of a place. With a spread of 0, a free path's speed is only a sign.
    """
    lattice = _Lattice(
        np.empty((len(scan) + 1) * _MOST_STATES, _STATE),
        np.full(_TABLE, -1, np.int32),
        np.empty((_TABLE[0], _TABLE[1], 3), np.float32),
        np.full((_TABLE[0], _TABLE[1]), -1, np.int32),
    )
    states, order = lattice.states, np.empty(_MOST_STATES, np.int32)
    beam = _BEAM if len(scan) > 2 * SETTLING_ROWS else _BEAM / 2  # no halt fits into a short trial
    first, end = 0, _seed(states, row, shift, spread, min(max(speed, allowed.lowest), allowed.highest))
    for r in range(len(scan)):
        count, floor = _rank(states, first, end, beam, order)
        settled = 1.0 if spread else min(1.0, (r + 1) / SETTLING_ROWS)
        first, end = end, _advance(lattice, order[:count], end, scan, r, stored, floor, settled, allowed)
    count, _ = _rank(states, first, end, _BEAM / 2, order)
    return _backtrack(states, order[:count], len(scan))


@inlined
def _seed(states: np.ndarray, row: int, shift: int, spread: int, speed: float) -> int:
    """Returns how many states it made."""
    sway = SAME_CELLS // 2
    spread = min(spread, _MOST_STATES // (2 * sway + 1) // 2 - 1)
    count = 0
    for each_row in range(row - spread, row + spread + 1):
        for each_shift in range(shift - sway, shift + sway + 1):
            state = states[count]
            state.row = each_row
            state.shift = each_shift
            state.speed = speed
            state.ahead = state.score = 0
            state.before = state.rival = -1
            count += 1
    return count


@inlined
def _rank(states: np.ndarray, first: int, end: int, beam: float, order: np.ndarray) -> tuple[int, float]:
    """Put the states within the beam into `order`, the best first. Returns their count, and the beam's lowest score."""
    floor = -np.inf
    for s in range(first, end):
        floor = max(floor, states[s].score - beam)
    count = 0
    for s in range(first, end):
        if states[s].score >= floor:
            at = count
            while at and states[order[at - 1]].score < states[s].score:  # they come nearly sorted
                order[at] = order[at - 1]
                at -= 1
            order[at] = s
            count += 1
    return count, floor


@inlined
def _advance(
    lattice: _Lattice,
    sources: np.ndarray,
    first: int,
    scan: np.ndarray,
    r: int,
    stored: np.ndarray,
    floor: float,
    settled: float,
    allowed: Speeds,
) -> int:
    """Add the states of one row, from `first` on. Returns where they end."""
    states, reached, gains, gains_rows = lattice
    end = first
    moving = movement(scan, r)
    choices = int(not allowed.notch or _may_change_speed(r, allowed.notch))
    speeds_apart = allowed.notch or 2 * FASTEST / (_TABLE[2] - 1)
    for source in sources:
        old = states[source]
        sway = 0 if r % SAME_CELLS else 1  # nothing sways faster, and it saves half the time
        if sway and source == sources[0] and _lies_aside(old, scan, r, stored):
            sway = MOST_SWING
        for choice in range(-choices, choices + 1):
            if allowed.notch:
                step, jerk, speed, cost = _cruising_motion(old, choice, allowed)
            else:
                step, jerk, speed, cost = _free_motion(old, choice, settled, allowed)
            if old.score - cost < floor:
                continue
            row = old.row + step
            k = np.uint64(int(np.floor(speed / speeds_apart + 0.5 * bool(allowed.notch))) & _TABLE[2] - 1)
            for shift in range(old.shift - sway, old.shift + sway + 1):
                score = old.score - cost - _UNIT * min(abs(shift - old.shift), SAME_CELLS)
                if score < floor or end - first == _MOST_STATES:
                    continue
                i, j = np.uint64(row & _TABLE[0] - 1), np.uint64(shift & _TABLE[1] - 1)
                if gains_rows[i, j] != r:
                    gains_rows[i, j] = r
                    gains[i, j] = row_gains(scan, r, stored, row, shift)
                score += gains[i, j, 2] + _step_gain(gains[i, j, int(speed < 0)], step, speed, moving)
                if reached[i, j, k] < first:
                    reached[i, j, k] = end
                    states[end].score = states[end].rival_score = -np.inf
                    states[end].before = states[end].rival = -1
                    end += 1
                new = states[reached[i, j, k]]
                if _wins(new, source, score):
                    new.row, new.shift = row, shift
                    new.speed = speed
                    new.ahead = old.ahead + jerk - step + speed
    return end


@inlined
def _lies_aside(old: Any, scan: np.ndarray, r: int, stored: np.ndarray) -> bool:
    """Whether a row's edges are out of place, as where a bogie lies to the side of its body."""
    return row_gains(scan, r, stored, int(old.row + old.ahead), old.shift)[2] < -_UNIT / 2


@inlined
def _may_change_speed(r: int, notch: float) -> bool:
    """In the first rows it may at each, as the speed that it begins with is an estimate."""
    return r < SETTLING_ROWS // 2 or r % max(1, int(BLOCK / 2 * _NOTCH / notch)) == 0


@inlined
def _cruising_motion(old: Any, notches: int, allowed: Speeds) -> tuple[int, float, float, float]:
    """The rows that it goes on, its jerk, the speed after it, and its cost."""
    speed = min(max(old.speed + notches * allowed.notch, allowed.lowest), allowed.highest)
    return int(np.rint(old.ahead)), 0.0, speed, _UNIT * abs(notches)


@inlined
def _free_motion(old: Any, farther: int, settled: float, allowed: Speeds) -> tuple[int, float, float, float]:
    """The same, for one that goes so many rows farther than its speed takes it."""
    step = int(np.rint(old.ahead)) + farther
    jerk = np.copysign(max(abs(step - old.ahead) - _SLACK, 0.0), step - old.ahead)
    speed = min(max(old.speed + jerk * _SPEED_GAIN * (2 - settled), allowed.lowest), allowed.highest)
    cost = settled * (_JERK_COSTS[0] * abs(jerk) + _JERK_COSTS[1] * jerk**2)
    if speed * old.speed < 0:
        cost += _UNIT
    return step, jerk, speed, cost


@inlined
def _step_gain(travelling: float, step: int, speed: float, moving: float) -> float:
    """A misfit counts for each of the map's rows that is crossed, so that nothing is saved by rushing over it."""
    gain = travelling if travelling > 0 else travelling * abs(step)
    return gain - moving if abs(speed) < STANDING and not step else gain


@inlined
def _wins(state: Any, source: int, score: float) -> bool:
    """Whether a path to a state is the best so far. The state keeps the best two."""
    if score > state.score:
        state.rival, state.rival_score = state.before, state.score
        state.before, state.score = source, score
        return True
    if score > state.rival_score:
        state.rival, state.rival_score = source, score
    return False


@kernel
def _backtrack(states: np.ndarray, last: np.ndarray, rows: int) -> Traced:
    """From the last row's states, the best first. Rivals are those, and the paths that lost where they met the best."""
    steps = np.zeros(rows, STEP)
    best = np.empty(rows, np.int32)
    s = last[0]
    for r in range(rows - 1, -1, -1):
        best[r] = s
        steps[r].row, steps[r].shift = states[s].row, states[s].shift
        steps[r].speed = states[s].speed
        s = states[s].before
    for r in range(1, rows):
        met = states[best[r]]
        if met.rival >= 0:
            _note_rival(states, best, met.rival, r - 1, met.score - met.rival_score, steps)
    score, settled = float(states[last[0]].score), rows
    for s in last[1:]:
        settled = min(settled, _note_rival(states, best, s, rows - 1, score - states[s].score, steps))
    return Traced(steps, score, settled)


@inlined
def _note_rival(states: np.ndarray, best: np.ndarray, s: int, r: int, behind: float, steps: np.ndarray) -> int:
    """Raise the odds of the rows that the path to a state has elsewhere. Returns the first, or else their count."""
    odds, first = np.exp(-behind / _UNIT), len(steps)
    while r >= 0 and s != best[r]:
        if abs(states[s].row - steps[r].row) > SAME_CELLS:
            steps[r].rival_odds = max(steps[r].rival_odds, odds)
            first = r
        s = states[s].before
        r -= 1
    return first
