"""Detections and point labels against the truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.fasteners import KINDS
from boltsight.result import Bolt
from boltsight_training.simulator import TrueBolt

#: A fastener must be found where this share of its top face was seen. Below it, neither answer counts.
MUST_BE_SEEN = 0.5

_MATCH_WIDTHS = 0.25


@dataclass(frozen=True)
class Outcome:
    """A find (both are set), a miss (no `said`) or a false detection (no `truth`)."""

    truth: TrueBolt | None
    said: Bolt | None

    def errors(self) -> dict[str, float | None]:
        """Absolute, in mm and degrees. None where the measurement was null."""
        truth, said = self.truth, self.said
        assert truth and said and said.axis
        half = 180 / KINDS[truth.fastener.kind].symmetry
        turn = None if said.angle_deg is None else abs((said.angle_deg - truth.angle_deg + half) % (2 * half) - half)
        return {
            "center_mm": float(np.linalg.norm(said.center - truth.center)),
            "height_mm": None if said.height_mm is None else abs(said.height_mm - truth.fastener.height),
            "width_mm": None if said.width_mm is None else abs(said.width_mm - truth.fastener.width),
            "axis_deg": float(np.degrees(np.arccos(min(1.0, said.axis @ truth.axis)))),
            "angle_deg": turn,
        }


def match(truths: Sequence[TrueBolt], bolts: Sequence[Bolt]) -> Iterator[Outcome]:
    """Pair each fastener with the nearest detection within a quarter of its width. Both are in mm."""
    left = list(bolts)
    for truth in truths:
        if truth.fastener.present:
            needed, gaps = truth.seen >= MUST_BE_SEEN, [np.linalg.norm(bolt.center - truth.center) for bolt in left]
            reach = truth.fastener.width * (_MATCH_WIDTHS if needed else 2 * _MATCH_WIDTHS)
            said = left.pop(int(np.argmin(gaps))) if gaps and min(gaps) <= reach else None
            if needed:
                yield Outcome(truth, said)
    yield from (Outcome(None, bolt) for bolt in left)


def point_scores(confusion: Sequence[int]) -> dict[str, float]:
    """From the counts of points on a bolt in neither truth nor answer, the answer only, the truth only, and both."""
    neither, extra, missed, both = map(int, confusion)
    bolt, background = both / max(1, both + extra + missed), neither / max(1, neither + extra + missed)
    overall = (both + neither) / max(1, neither + extra + missed + both)
    return {"oa": overall, "bolt_iou": bolt, "background_iou": background, "miou": (bolt + background) / 2}
