"""A vehicle's stored readings, lined up by seat."""

from collections.abc import Mapping, Sequence

import numpy as np

from boltsight.inspection.verdicts.trends import READING, VERDICTS, readings_of
from boltsight.result import Finding

#: So many earlier passes are looked at.
WINDOW = 30

UNSEEN = VERDICTS.index("unseen")

_NOT_READ = np.array((-1, 255, *[np.nan] * 5), READING)


def stored_readings(stored: object) -> np.ndarray:
    """There are none in a row that is damaged, which must not keep its vehicle's later passes from raising alarms."""
    if isinstance(stored, bytes) and not len(stored) % READING.itemsize:
        readings = np.frombuffer(stored, READING)
        if (readings["verdict"] < len(VERDICTS)).all() and np.diff(np.sort(readings["seat"])).all():
            return readings
    return np.empty(0, READING)


def are_unseen(stored: object, places: np.ndarray, seats: np.ndarray) -> bool:
    """Whether a row has these seats at these rising places, and all are `unseen`. It looks at no others."""
    if not (isinstance(stored, bytes) and len(places) and len(stored) >= (places[-1] + 1) * READING.itemsize):
        return False
    readings = np.frombuffer(stored, READING, places[-1] + 1)
    return bool(((readings["seat"][places] == seats) & (readings["verdict"][places] == UNSEEN)).all())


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
