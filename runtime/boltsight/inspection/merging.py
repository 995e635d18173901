"""The frames of one pass over a part, merged by bolt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from boltsight.inspection.changes.boxes import merged
from boltsight.inspection.observations import Observation, Seen, unexpected_ids
from boltsight.inspection.verdicts import contradicts, significance, unseen
from boltsight.reference import Reference
from boltsight.reference.places import Places
from boltsight.result import ALARMS, Cause, Verdict

WORST_FIRST: Sequence[Verdict] = (*ALARMS, "unseen", "ok")
# A whole turn lifts a common thread by about 2 mm, which puts turns and lifts in one order.
_DEGREES_A_MM = 180
# Where looks differ about a bolt: any that saw it counts for more than one that did not, and then the worst counts.
_RANKS = {"unseen": 0, "ok": 2, "unlocked": 4, "loose": 5, "missing": 6}
# An alarm from about a halt may be of a look that lay a little out. Another look that is `ok` makes it a conflict.
_ALARM_AT_A_HALT, _CONFLICT = 1, 3


@dataclass(frozen=True, eq=False)
class Verdicts(Seen):
    """Every bolt of a reference, and then the unexpected ones."""

    @property
    def worst_first(self) -> list[Observation]:
        def rank(seen: Observation) -> tuple[int, float]:
            found = seen.finding
            moved = abs(found.lift_mm or 0) + abs(found.turn_deg or 0) / _DEGREES_A_MM
            return WORST_FIRST.index(found.verdict), -moved if found.verdict == "loose" else 0

        return sorted(self.judged, key=rank)

    @property
    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        expected = len(self.observations) - verdicts["unexpected"]
        counts = {"expected": expected} | {verdict: verdicts[verdict] for verdict in get_args(Verdict)}
        return counts | {"changes": len(self.changes)}


class Merger:
    """It keeps one observation a bolt, however many frames it is given."""

    def __init__(self, reference: Reference, earlier: Seen | None = None) -> None:
        earlier = earlier or Seen()
        self.reference, self.changes, self.covered = reference, list(earlier.changes), earlier.covered
        self._best = {each.finding.id: each for each in earlier.observations}
        self._unexpected = Places(each.in_reference for each in self._best.values() if _is_unexpected(each))
        self._names = (name for name in unexpected_ids(reference) if name not in self._best)

    @property
    def observations(self) -> list[Observation]:
        """Of the bolts that were seen so far, and then the unexpected ones."""
        return sorted(self._best.values(), key=_is_unexpected)

    def add(self, inspection: Seen) -> list[Observation]:
        """Returns the observations that now stand for their bolts."""
        taken = []
        for seen in inspection.observations:
            if not _is_unexpected(seen):
                known = self._best.get(seen.finding.id)
                if known and (seen := _of_both(known, seen, self.reference)) is known:
                    continue
            elif any(other.is_at(seen.in_reference) for other in self._unexpected.about(seen.in_reference)):
                continue
            else:
                seen = replace(seen, finding=replace(seen.finding, id=next(self._names)))
                self._unexpected.add(seen.in_reference)
            self._best[seen.finding.id] = seen
            taken.append(seen)
        for change in inspection.changes:
            self.changes = merged(self.changes, change)
        self.covered |= inspection.covered
        return taken

    def verdicts(self, if_never_seen: Cause = "outside") -> Verdicts:
        never, left, reference = unseen(if_never_seen, "no frame saw it"), dict(self._best), self.reference
        observations = [
            left.pop(b.id) if b.id in left else Observation(never.finding(b.id, b.head, reference), b.head)
            for b in reference.bolts
        ]
        return Verdicts([*observations, *left.values()], list(self.changes), self.covered)


def _of_both(first: Observation, second: Observation, reference: Reference) -> Observation:
    """The one that stands for two looks at a bolt. Where they disagree, it is never `ok`."""
    stands, other = sorted((first, second), key=_rank, reverse=True)
    if stands.finding.verdict != "ok" or not contradicts(other.finding, stands.finding):
        return stands
    conflict = unseen("conflict", f"two looks disagree: {stands.finding.reason}; but {other.finding.reason}")
    return replace(other, finding=conflict.finding(other.finding.id, other.in_reference, reference))


def _rank(seen: Observation) -> tuple[int, float, int]:
    """Of those that are `unseen`, the one that reads most like a fault stays, to be held against a later `ok`."""
    found = seen.finding
    if found.verdict in ALARMS and seen.at_a_halt:
        return _ALARM_AT_A_HALT, _RANKS[found.verdict], seen.points
    if found.cause == "conflict":
        return _CONFLICT, 0, 0
    return _RANKS[found.verdict], significance(found) if found.verdict == "unseen" else 0, seen.points


def _is_unexpected(seen: Observation) -> bool:
    return seen.finding.verdict == "unexpected"
