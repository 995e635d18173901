"""A vehicle's readings over its passes, and what only their course shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from boltsight.inspection.verdicts import CREEPING_SHARE
from boltsight.result import Finding, Verdict

#: A stored verdict is its place here, so new ones go to the end.
VERDICTS: Sequence[Verdict] = ("ok", "loose", "missing", "unseen", "unexpected", "unlocked")
assert set(VERDICTS) == set(get_args(Verdict))
#: NaN stands for what was not measured.
READING = np.dtype(
    [("seat", "<i4"), ("verdict", "u1")]
    + [(name, "<f4") for name in ("turn_deg", "total_turn_deg", "lift_mm", "turn_sigma", "lift_sigma")]
)
#: So many earlier passes are looked at.
WINDOW = 30
OVERDUE_PASSES = 5

_UNSEEN = VERDICTS.index("unseen")
_NOT_READ = np.array((-1, 255, *[np.nan] * 5), READING)


@dataclass(frozen=True)
class _Creep:
    least_readings: int = 4
    #: A baseline's own error is in every reading alike, so it takes a slope, of so many standard deviations.
    significant: float = 4.0


_CREEP = _Creep()


def readings_of(seats: np.ndarray, findings: Sequence[Finding]) -> np.ndarray:
    readings = np.zeros(len(seats), READING)
    readings["seat"], readings["verdict"] = seats, [VERDICTS.index(each.verdict) for each in findings]
    measured = [(f.turn_deg, f.total_turn_deg, f.lift_mm, f.sigma.turn_deg, f.sigma.lift_mm) for f in findings]
    for name, column in zip((READING.names or ())[2:], np.array(measured, float).reshape(-1, 5).T, strict=True):
        readings[name] = column
    return readings


def stored_readings(stored: object) -> np.ndarray:
    """There are none in a row that is damaged, which must not keep its vehicle's later passes from raising alarms."""
    if isinstance(stored, bytes) and not len(stored) % READING.itemsize:
        readings = np.frombuffer(stored, READING)
        if (readings["verdict"] < len(VERDICTS)).all() and np.diff(np.sort(readings["seat"])).all():
            return readings
    return np.empty(0, READING)


def lined_up(visits: Sequence[tuple[int, bytes]], seats: np.ndarray, since_ticks: np.ndarray) -> np.ndarray:
    """(visits, seats), from each visit's tick and stored readings. Those before a seat's own tick are blank."""
    table = np.full((len(visits), len(seats)), _NOT_READ)
    for row, (tick, stored) in zip(table, visits, strict=True):
        row[:] = _at_seats(stored_readings(stored), seats)
        row[tick < since_ticks] = _NOT_READ
    return table


def row_of(findings: Mapping[int, Finding], seats: np.ndarray) -> np.ndarray:
    """(1, seats), from the findings of some of them."""
    return _at_seats(readings_of(np.array(list(findings)), list(findings.values())), seats)[None]


def _at_seats(readings: np.ndarray, seats: np.ndarray) -> np.ndarray:
    row = np.full(len(seats), _NOT_READ)
    _, ours, theirs = np.intersect1d(seats, readings["seat"], assume_unique=True, return_indices=True)
    row[ours] = readings[theirs]
    return row


def total_turns(earlier: np.ndarray, now: np.ndarray, flats_deg: np.ndarray) -> np.ndarray:
    """Each turn with the whole flats that bring it nearest to its last total.

    A reading beyond half a flat was told by marks or by the lift. Those know better, as does a lift that has gone.
    """
    latest = (np.isfinite(earlier["total_turn_deg"]) * np.arange(len(earlier))[:, None]).argmax(axis=0)
    last, turns = earlier[latest, np.arange(len(now))], now["turn_deg"]
    had_lifted = abs(last["lift_mm"]) > _CREEP.significant * last["lift_sigma"]
    is_told = (abs(turns) > flats_deg / 2) | (had_lifted & (abs(now["lift_mm"]) < abs(last["lift_mm"]) / 2))
    flats = np.nan_to_num(np.rint((last["total_turn_deg"] - turns) / flats_deg))
    return np.asarray(turns + flats_deg * flats * ~is_told)


def creeping(values: np.ndarray, sigmas: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Of (passes, seats) readings: which seats drift steadily, and are now past a share of their limit."""
    found = np.zeros(len(limits), bool)
    for seat in np.flatnonzero(abs(values[-1]) > CREEPING_SHARE * limits):
        is_read = np.isfinite(values[:, seat])
        if (count := int(is_read.sum())) >= _CREEP.least_readings:
            steps, own = np.arange(count) - (count - 1) / 2, values[is_read, seat] * np.sign(values[-1, seat])
            slope = steps @ own / (steps @ steps)
            line = own.mean() + slope * steps
            sigma = max(np.sqrt(np.square(own - line).sum() / (count - 2)), np.median(sigmas[is_read, seat]))
            is_steady = slope * np.linalg.norm(steps) > _CREEP.significant * sigma
            found[seat] = is_steady and line[-1] > CREEPING_SHARE * limits[seat]
    return found


def overdue(table: np.ndarray) -> np.ndarray:
    return np.asarray((table["verdict"][-OVERDUE_PASSES:] == _UNSEEN).sum(axis=0) == OVERDUE_PASSES)
