"""The likeliest path of a scan's rows through a reference map's, by a beam search. Lengths are in cells.

A vehicle keeps its speed unless the shapes say otherwise: a path scores its rows' gains, less a cost for each jerk.
"""

from typing import Any, NamedTuple

import numpy as np

from boltsight.geometry import lanes
from boltsight.inspection.registration.reference_map import BLOCK, MOST_SWING, SAME_CELLS
from boltsight.inspection.registration.tracking.gains import HEAD_GAIN, Unpacked, movement, room_to_unpack, row_gains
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
_MOST_MOVES = 1600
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
# A state that a `source` may go on to, in so many rows of the map. `place` is its row and shift, folded onto the table.
_MOVE = np.dtype(
    [(name, np.int32) for name in ("row", "shift", "source", "step", "place")]
    + [(name, np.float32) for name in ("speed", "ahead", "score")]
)
#: Where a path has one of the scan's rows. `rival_odds` are those of the likeliest path that has it elsewhere.
STEP = np.dtype([("row", np.int64), ("shift", np.int64), ("speed", np.float64), ("rival_odds", np.float64)])


class Speeds(NamedTuple):
    """Those that a path may have. Under 0, it runs backward through the map."""

    lowest: float = -FASTEST
    highest: float = FASTEST
    #: One that cruises makes no jerk. It changes its speed only by this notch, now and then. Else this is 0.
    notch: float = 0.0


@inlined
def mirrored(allowed: Speeds) -> Speeds:
    """The same speeds in the other direction."""
    return Speeds(-allowed.highest, -allowed.lowest, allowed.notch)


def cruising_at(speed: float) -> Speeds | None:
    """For a vehicle that rolls on. None for one that stands."""
    if abs(speed) <= STANDING:
        return None
    forward = Speeds(STANDING, FASTEST, _NOTCH * abs(speed))
    return forward if speed > 0 else mirrored(forward)


class Traced(NamedTuple):
    #: A `STEP` for each of the scan's rows.
    steps: np.ndarray
    score: float
    #: For so many rows, all paths that are still in the running agree.
    settled: int


class _Lattice(NamedTuple):
    #: Those of each row follow those of the row before.
    states: np.ndarray
    #: Those into the present row, and room for their scores.
    moves: np.ndarray
    scores: np.ndarray
    #: By folded place and speed: the last state that reached it. Paths of other speeds have other futures.
    reached: np.ndarray
    #: By folded place: its `row_gains`, and the scan's row that they are of.
    gains: np.ndarray
    gains_rows: np.ndarray
    #: Room for the indices of some moves.
    chosen: np.ndarray


@kernel
def trace(
    scan: np.ndarray, stored: np.ndarray, row: int, shift: int, spread: int, speed: float, allowed: Speeds
) -> Traced:
    """From (rows, 3, columns) slopes, with at least one row in the scan.

    The path begins within `spread` rows of a place. With a spread of 0, a free path's speed is only a sign.
    """
    lanes.keep_loops()
    lattice = _lattice_for(len(scan))
    own, theirs = room_to_unpack(scan, 1), room_to_unpack(stored, _TABLE[0])
    beam = _BEAM if len(scan) > 2 * SETTLING_ROWS else _BEAM / 2  # no halt fits into a short trial
    first, end = 0, _seed(lattice.states, row, shift, spread, min(max(speed, allowed.lowest), allowed.highest))
    for r in range(len(scan)):
        settled = 1.0 if spread else min(1.0, (r + 1) / SETTLING_ROWS)
        count = _list_moves(lattice, first, end, own, r, theirs, beam, settled, allowed)
        _add_gains(lattice, count, own, r, theirs)
        count = _choose(lattice, count, beam)
        first, end = end, _merge(lattice, count, end, allowed)
    return _backtrack(lattice.states, first, end, len(scan))


@kernel
def _lattice_for(rows: int) -> _Lattice:
    places = _TABLE[0] * _TABLE[1]
    # Each state has three steps and three shifts, and the best one may sway farther.
    moves = 3 * (3 * _MOST_MOVES + 2 * MOST_SWING) + 1
    return _Lattice(
        np.empty((rows + 1) * _MOST_MOVES, _STATE),
        np.empty(moves, _MOVE),
        np.empty(moves, np.float32),
        np.full(places * _TABLE[2], -1, np.int32),
        np.empty((places, 3), np.float32),
        np.full(places, -1, np.int32),
        np.empty(moves, np.uint32),
    )


@inlined
def _seed(states: np.ndarray, row: int, shift: int, spread: int, speed: float) -> int:
    """Returns how many states it made."""
    sway = SAME_CELLS // 2
    spread = min(spread, _MOST_MOVES // (2 * sway + 1) // 2 - 1)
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
def _best_of(states: np.ndarray, first: int, end: int) -> int:
    best, highest = first, states[first].score
    for s in range(first, end):
        if states[np.uint64(s)].score > highest:
            best, highest = s, states[np.uint64(s)].score
    return best


@inlined
def _list_moves(
    lattice: _Lattice,
    first: int,
    end: int,
    scan: Unpacked,
    r: int,
    stored: Unpacked,
    beam: float,
    settled: float,
    allowed: Speeds,
) -> int:
    """From the states of the row before, as far as their costs leave them within the beam. Returns their count.

    Here and in the next two steps, each entry is written and only a wanted one is counted. That spares a branch.
    """
    states, moves = lattice.states, lattice.moves
    best = _best_of(states, first, end)
    floor = np.float32(states[best].score - beam)
    choices = int(not allowed.notch or _may_change_speed(r, allowed.notch))
    usual_sway = 0 if r % SAME_CELLS else 1  # nothing sways faster, and it saves half the time
    best_sway = MOST_SWING if usual_sway and _lies_aside(states[best], scan, r, stored) else usual_sway
    count = 0
    for source in range(first, end):
        old = states[np.uint64(source)]
        sway = best_sway if source == best else usual_sway
        for choice in range(-choices, choices + 1):
            if allowed.notch:
                step, jerk, speed, cost = _cruising_motion(old, choice, allowed)
            else:
                step, jerk, speed, cost = _free_motion(old, choice, settled, allowed)
            for aside in range(-sway, sway + 1):
                move = moves[np.uint64(count)]
                move.source, move.step = source, step
                move.row, move.shift = old.row + step, old.shift + aside
                move.place = (move.row & _TABLE[0] - 1) * _TABLE[1] + (move.shift & _TABLE[1] - 1)
                move.speed = speed
                move.ahead = old.ahead + jerk - step + speed
                move.score = old.score - cost - _UNIT * min(abs(aside), SAME_CELLS)
                count += move.score >= floor
    return count


@inlined
def _add_gains(lattice: _Lattice, count: int, scan: Unpacked, r: int, stored: Unpacked) -> None:
    """To the scores of so many moves. Those to one place share its gains."""
    moves, gains, chosen = lattice.moves, lattice.gains, lattice.chosen
    places = 0
    for m in range(count):
        place = np.uint64(moves[m].place)
        lanes.put(chosen, places, m)
        places += lattice.gains_rows[place] != r
        lattice.gains_rows[place] = r
    for m in chosen[:places]:
        place = np.uint64(moves[m].place)
        gains[place, 0], gains[place, 1], gains[place, 2] = row_gains(scan, r, stored, moves[m].row, moves[m].shift)
    moving = float(movement(scan, r))
    for m in range(count):
        move = moves[m]
        place = np.uint64(move.place)
        travelling = gains[place, np.uint64(move.speed < 0)]
        move.score += gains[place, 2] + _step_gain(travelling, move.step, move.speed, moving)
        lattice.scores[m] = move.score


@inlined
def _choose(lattice: _Lattice, count: int, beam: float) -> int:
    """The moves that are within the beam, or the best of those. Returns their count."""
    scores, chosen = lattice.scores, lattice.chosen
    highest = scores[0]
    for m in range(count):
        highest = max(highest, scores[m])
    floor = highest - beam
    while True:
        kept = 0
        for m in range(count):
            lanes.put(chosen, kept, m)
            kept += scores[m] >= floor
        if kept <= _MOST_MOVES or highest - floor < 1:
            return min(kept, _MOST_MOVES)
        floor += (highest - floor) / 8


@inlined
def _merge(lattice: _Lattice, count: int, first: int, allowed: Speeds) -> int:
    """Add the states that the chosen moves lead to, from `first` on. Returns where they end."""
    states, reached = lattice.states, lattice.reached
    per_speed = 1 / allowed.notch if allowed.notch else (_TABLE[2] - 1) / (2 * FASTEST)
    end = first
    for m in lattice.chosen[:count]:
        move = lattice.moves[m]
        folded_speed = int(np.floor(move.speed * per_speed + 0.5 * bool(allowed.notch))) & _TABLE[2] - 1
        at = np.uint64(move.place * _TABLE[2] + folded_speed)
        if reached[at] < first:
            reached[at] = end
            new = states[np.uint64(end)]
            new.score = -np.inf
            new.before = -1
            end += 1
        new = states[np.uint64(reached[at])]
        if _wins(new, move.source, move.score):
            new.row, new.shift = move.row, move.shift
            new.speed, new.ahead = move.speed, move.ahead
    return end


@inlined
def _lies_aside(old: Any, scan: Unpacked, r: int, stored: Unpacked) -> bool:
    """Whether a row's edges are out of place, as where a bogie lies to the side of its body."""
    return bool(row_gains(scan, r, stored, int(old.row + old.ahead), old.shift)[2] < -_UNIT / 2)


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
    return step, jerk, speed, cost + _UNIT * (speed * old.speed < 0)


@inlined
def _step_gain(travelling: float, step: int, speed: float, moving: float) -> float:
    """A misfit counts for each of the map's rows that is crossed, so that nothing is saved by rushing over it."""
    stands = (abs(speed) < STANDING) & (step == 0)
    return max(travelling, 0.0) + min(travelling, 0.0) * abs(step) - moving * stands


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
def _backtrack(states: np.ndarray, first: int, end: int, rows: int) -> Traced:
    """From the last row's states. Rivals are those, and the paths that lost where they met the best."""
    steps = np.zeros(rows, STEP)
    best = np.empty(rows, np.int32)
    s = last = _best_of(states, first, end)
    for r in range(rows - 1, -1, -1):
        best[r] = s
        steps[r].row, steps[r].shift = states[s].row, states[s].shift
        steps[r].speed = states[s].speed
        s = states[s].before
    for r in range(1, rows):
        met = states[best[r]]
        if met.rival >= 0:
            _note_rival(states, best, met.rival, r - 1, met.score - met.rival_score, steps)
    score, settled = float(states[last].score), rows
    for other in range(first, end):
        behind = score - states[other].score
        if behind <= _BEAM / 2:
            settled = min(settled, _note_rival(states, best, other, rows - 1, behind, steps))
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
