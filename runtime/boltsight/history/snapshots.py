"""Stored points about fasteners and changes. Baselines and alarms refer to them, and the rest are swept away."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from boltsight.history.schema import Rows, as_text
from boltsight.inspection import Snapshot
from boltsight.inspection.snapshots import BASELINE, still_there
from boltsight.inspection.verdicts import WORST_FIRST
from boltsight.reference.block import facts_of, place_of
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed

#: What `head_of` takes.
HEAD_COLUMNS = "head, points, count"


def save(rows: Rows, key: tuple[str, int], snapshot: Snapshot) -> int:
    head, bolt = snapshot.head, snapshot.bolt and as_text(snapshot.bolt)
    facts = snapshot.shows, time.time_ns(), snapshot.spacing, len(head.patch), json.dumps(facts_of(head))
    statement = "INSERT INTO snapshots VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    return rows.execute(statement, (*key, bolt, *facts, head.patch.data)).lastrowid or 0


def save_all(rows: Rows, by_part: Iterable[Mapping[tuple[str, int], Sequence[Snapshot]]]) -> None:
    for key, snapshots in (item for each in by_part for item in each.items()):
        for snapshot in snapshots:
            save(rows, key, snapshot)


def head_of(facts: str, points: bytes, count: int) -> MeasuredHead:
    return place_of(MeasuredHead, json.loads(facts), Packed(points, count))


def load(rows: Rows, snapshot: int | None) -> MeasuredHead | None:
    row = rows.execute(f"SELECT {HEAD_COLUMNS} FROM snapshots WHERE id = ?", (snapshot,)).fetchone()
    return head_of(*row) if row else None


class PassSnapshots:
    """Those that one part's frames gave. Of several of a kind, the one with the most points stands."""

    def __init__(self, rows: Rows, key: tuple[str, int]) -> None:
        query = "SELECT {} FROM snapshots WHERE (pass, part) = (?, ?) AND bolt IS {} ORDER BY count"
        listed = rows.execute(query.format("bolt, shows, id", "NOT NULL"), key)
        self._of_bolts = {(bolt, shows): snapshot for bolt, shows, snapshot in listed}
        others = defaultdict[str, dict[int, list[float]]](dict)
        unlisted = rows.execute(query.format("shows, id, json_extract(head, '$.center')", "NULL"), key)
        for shows, snapshot, center in unlisted:
            others[shows][snapshot] = json.loads(center)
        # By what they show: their numbers, and their (N, 3) centers.
        self._others = {shows: (list(own), np.array(list(own.values()))) for shows, own in others.items()}

    def baseline(self, bolt: str) -> int | None:
        return self.of_bolt(bolt, BASELINE)

    def of_bolt(self, bolt: str, shows: str) -> int | None:
        return self._of_bolts.get((as_text(bolt), shows))

    def close_up(self, bolt: str, verdict: str) -> int | None:
        """A frame by itself may have given another verdict than its whole pass did."""
        return next(filter(None, (self.of_bolt(bolt, shows) for shows in (verdict, *WORST_FIRST))), None)

    def show_normal_change(self, alarm: int) -> bool:
        return still_there(alarm) in self._others

    def nearest(self, center_mm: np.ndarray, shows: str) -> int | None:
        if shows not in self._others:
            return None
        numbers, centers = self._others[shows]
        return numbers[np.linalg.norm(centers - center_mm, axis=1).argmin()]
