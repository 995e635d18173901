"""The frames of one pass over a part, merged by bolt."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from boltsight.inspection.inspector import Inspection, Observation, unexpected_ids, with_doubts
from boltsight.inspection.verdicts import Judgement
from boltsight.reference import Reference
from boltsight.reference.places import Places
from boltsight.result import ALARMS, Cause, Finding, Verdict

WORST_FIRST: Sequence[Verdict] = (*ALARMS, "unseen", "ok")
# Where frames differ about a bolt: any that saw it counts for more than one that did not, and then the worst counts.
_WEIGHT = {"unseen": 0, "ok": 1, "loose": 2, "missing": 3, "unexpected": 3}
# A whole turn lifts a common thread by about 2 mm, which puts turns and lifts in one order.
_DEGREES_A_MM = 180


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Every bolt of a reference, and then the unexpected ones. Centers are in the reference's frame and units."""

    observations: Sequence[Observation]
    warning: str | None = None

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.observations]

    @property
    def worst_first(self) -> list[Observation]:
        def rank(seen: Observation) -> tuple[int, float]:
            found = seen.finding
            moved = abs(found.lift_mm or 0) + abs(found.turn_deg or 0) / _DEGREES_A_MM
            return WORST_FIRST.index(found.verdict), -moved if found.verdict == "loose" else 0

        return sorted(self.observations, key=rank)

    @property
    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        expected = len(self.observations) - verdicts["unexpected"]
        return {"expected": expected} | {verdict: verdicts[verdict] for verdict in get_args(Verdict)}


class Merger:
    """It keeps one observation a bolt, however many frames it is given."""

    def __init__(self, reference: Reference, earlier: Iterable[Observation] = ()) -> None:
        self.reference = reference
        self._best = {each.finding.id: each for each in earlier}
        self._unexpected = Places(each.in_reference for each in self._best.values() if _is_unexpected(each))
        self._names = (name for name in unexpected_ids(reference) if name not in self._best)

    def add(self, inspection: Inspection) -> list[Observation]:
        """Returns the observations that now stand for their bolts."""
        taken = []
        for seen in inspection.observations:
            if not _is_unexpected(seen):
                name = seen.finding.id
                if name in self._best and _weight(self._best[name]) >= _weight(seen):
                    continue
            elif any(other.is_at(seen.in_reference) for other in self._unexpected.about(seen.in_reference)):
                continue
            else:
                name = next(self._names)
                self._unexpected.add(seen.in_reference)
            finding = replace(seen.finding, id=name, center=self.reference.to_input(seen.in_reference.center))
            self._best[name] = replace(seen, finding=finding)
            taken.append(self._best[name])
        return taken

    def verdicts(self, if_never_seen: Cause = "outside") -> Verdicts:
        never, left = Judgement("unseen", "no frame saw it", cause=if_never_seen), dict(self._best)
        observations = [
            left.pop(bolt.id) if bolt.id in left else Observation(never.finding(bolt.id, center), bolt.head)
            for bolt, center in zip(self.reference.bolts, self.reference.centers(), strict=True)
        ]
        return Verdicts(*with_doubts([*observations, *left.values()]))


def _is_unexpected(seen: Observation) -> bool:
    return seen.finding.verdict == "unexpected"


def _weight(seen: Observation) -> tuple[int, int]:
    return _WEIGHT[seen.finding.verdict], seen.points
