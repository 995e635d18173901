"""What has been decided."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from boltsight.cached import cached
from boltsight.frame import NO_POINTS
from boltsight.inspection.measurement import Lift, Look, Reading
from boltsight.inspection.registration.coverage import Covered
from boltsight.reference import Limits, Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.result import ALARMS, Cause, Change, Diagnosis, Finding, FindingSigma, Verdict

WORST_FIRST: Sequence[Verdict] = (*ALARMS, "unseen", "ok")


@dataclass(frozen=True)
class Judgement:
    """A verdict, before it is put to a fastener's name and place."""

    verdict: Verdict
    reason: str
    turn: Reading | None = None
    lift: Lift | None = None
    cause: Cause | None = None

    def finding(self, name: str, head: MeasuredHead, reference: Reference) -> Finding:
        turn, lift = self.turn, self.lift
        return Finding(
            name,
            reference.to_input(head.center),
            self.verdict,
            lift_mm=round(lift.value, 4) if lift else None,
            turn_deg=round(turn.value, 3) if turn else None,
            reason=self.reason,
            cause=self.cause,
            sigma=FindingSigma(round(turn.sigma, 3) if turn else None, round(lift.sigma, 4) if lift else None),
            stretch=reference.stretch_at(head.center),
        )


def unseen(cause: Cause, reason: str) -> Judgement:
    return Judgement("unseen", reason, cause=cause)


@dataclass(frozen=True, eq=False)
class Observation:
    """A finding in the reference's units, its fastener's head, and the look that it rests on, if there was one."""

    finding: Finding
    in_reference: MeasuredHead
    look: Look | None = None

    @property
    def patch(self) -> np.ndarray:
        return self.look.patch if self.look else NO_POINTS

    @property
    def source(self) -> str | None:
        return self.look.source if self.look else None


@dataclass(frozen=True, eq=False)
class Verdicts:
    """The reference's fasteners come first, and then the unexpected ones."""

    observations: Sequence[Observation] = ()
    changes: Sequence[Change] = ()
    covered: Covered = field(default_factory=Covered)
    diagnosis: Diagnosis | None = None

    @cached
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.observations]

    @property
    def warning(self) -> str | None:
        return self.diagnosis.reason if self.diagnosis else None

    @property
    def worst_first(self) -> list[Observation]:
        def rank(seen: Observation) -> tuple[int, float]:
            found = seen.finding
            moved = Limits().share_used(found.turn_deg, found.lift_mm)
            return WORST_FIRST.index(found.verdict), -moved if found.verdict == "loose" else 0

        return sorted(self.observations, key=rank)

    @property
    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        expected = len(self.observations) - verdicts["unexpected"]
        counts = {"expected": expected} | {verdict: verdicts[verdict] for verdict in get_args(Verdict)}
        return counts | {"changes": len(self.changes)}
