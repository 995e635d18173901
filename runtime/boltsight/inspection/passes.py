"""The frames of one pass over a part, merged by bolt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, get_args

from boltsight.inspection.inspector import Inspection, Sighting, unexpected_ids
from boltsight.inspection.reference import Reference
from boltsight.result import Finding, Verdict

WORST_FIRST: Sequence[Verdict] = ("missing", "loose", "unexpected", "unseen", "ok")
# Where frames differ about a bolt: any that saw it counts for more than one that did not, and then the worst counts.
_WEIGHT = {"unseen": 0, "ok": 1, "loose": 2, "missing": 3}


@dataclass(frozen=True, eq=False)
class Summary:
    """Centers are in the reference's frame and `units`."""

    sightings: Sequence[Sighting]
    units: str
    frames: int
    frames_lost: int

    @property
    def findings(self) -> list[Finding]:
        return [sighting.finding for sighting in self.sightings]

    @property
    def worst_first(self) -> list[Sighting]:
        def rank(seen: Sighting) -> tuple[int, float]:
            found = seen.finding
            moved = abs(found.lift_mm or 0) + abs(found.turn_deg or 0) / 180 if found.verdict == "loose" else 0
            return WORST_FIRST.index(found.verdict), -moved

        return sorted(self.sightings, key=rank)

    @property
    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        counts = {"expected": len(self.sightings) - verdicts["unexpected"]}
        counts |= {verdict: verdicts[verdict] for verdict in get_args(Verdict)}
        return counts | {"frames": self.frames, "frames_lost": self.frames_lost}

    @property
    def sound(self) -> bool:
        """Every bolt is ok, and no frame was lost that could have said otherwise."""
        return not self.frames_lost and all(finding.verdict == "ok" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        findings = [asdict(finding) | {"center": list(finding.center)} for finding in self.findings]
        return {"units": self.units, "sound": self.sound, "counts": self.counts, "inspection": findings}


class Pass:
    """It keeps one sighting a bolt, however many frames it is given."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._frames = self._lost = 0
        self._unexpected: list[Sighting] = []
        self._expected = {
            bolt.id: Sighting(Finding(bolt.id, (0, 0, 0), "unseen", reason="no frame saw it"), bolt.head, bolt.head)
            for bolt in reference.bolts
        }

    def add(self, inspection: Inspection) -> None:
        self._frames += 1
        for seen in inspection.sightings:
            if seen.finding.verdict != "unexpected":
                self._expected[seen.finding.id] = max(self._expected[seen.finding.id], seen, key=_weight)
            elif not any(other.in_reference.is_at(seen.in_reference) for other in self._unexpected):
                self._unexpected.append(seen)

    def lose(self, frames: int = 1) -> None:
        """Count frames that were dropped, or could not be read or aligned."""
        self._lost += frames

    def summary(self) -> Summary:
        reference = self._reference
        named = [*self._expected.items(), *zip(unexpected_ids(reference), self._unexpected, strict=False)]
        sightings = [
            replace(seen, finding=replace(seen.finding, id=name, center=reference.to_input(seen.in_reference.center)))
            for name, seen in named
        ]
        return Summary(sightings, reference.units, self._frames, self._lost)


def _weight(seen: Sighting) -> tuple[int, int]:
    return _WEIGHT[seen.finding.verdict], len(seen.patch)
