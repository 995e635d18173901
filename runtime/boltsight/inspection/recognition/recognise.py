"""One vehicle's type and name. Its shapes propose the type, and its heads have the last word."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from boltsight.frame import Frame
from boltsight.inspection.measurement import Look
from boltsight.inspection.recognition.cutting import RIVAL_SCORE, TypeFit
from boltsight.inspection.recognition.matching import HeadAngle, angles_in
from boltsight.inspection.recognition.survey import survey
from boltsight.inspection.registration import Poses
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference

NO_KNOWN_TYPE = "the vehicle is of no known type"
NOT_ALL_PASSED = "only a part of the vehicle has passed, which does not show its type"

# The heads decide among at most so many types and ways round.
_MOST_PROPOSALS = 3
# A quick survey begins at this share of a vehicle's length. That is in its body, since bogies change their vehicles.
_QUICK_START = 0.4
# It needs so many angles. Fewer may all be of one unit, whose heads a jig has set alike.
_ENOUGH_ANGLES = 24
# It is given up after so many.
_MOST_QUICK_ANGLES = 60
# A unit of another design seldom correlates this well with a type's, and a type's own seldom less.
_SAME_UNIT_CORRELATION = 0.55
# Where all units fit, at most this share of a type's heads may be absent. Dirt and failed tracking hide fewer.
_MOST_ABSENT = 0.6
# Where a unit does not fit, as after a halt, at most this share may.
_HARDLY_ANY_ABSENT = 0.05
# One type is taken before another where it fits better by this much: about three heads, or a third of a small unit.
_CLEARLY_BETTER = 3.0


@dataclass(frozen=True)
class VehicleIdentity:
    """Which vehicle it is. Without a `name` it is new, or in doubt."""

    name: str | None = None
    #: `enrolment`: the name is made up, as the vehicle is new.
    by: Literal["angles", "tag", "enrolment"] | None = None
    #: By its angles alone: the probability that it is that vehicle; or, for a new one, that it is none of those known.
    certainty: float | None = None
    #: What speaks against a tag, or keeps it from being known.
    doubt: str | None = None


class Fleet(Protocol):
    """The vehicles that are known. Any thread may ask."""

    def has_any(self, part: str) -> bool: ...

    def identify(
        self, part: str, reference: Reference, angles: list[HeadAngle], tags: Sequence[str]
    ) -> VehicleIdentity:
        """It names only a vehicle that has passed before."""


@dataclass(frozen=True)
class Recognition:
    """Without a `part`, the `error` says why."""

    part: str | None = None
    turned: bool | None = None
    identity: VehicleIdentity = field(default_factory=VehicleIdentity)
    error: str | None = None
    #: Its type, where that is not to be inspected.
    not_ours: str | None = None


class ScannerEvidence(Protocol):
    """What one scanner has of a vehicle."""

    @property
    def frames(self) -> Sequence[Frame]: ...

    @property
    def fits(self) -> Sequence[TypeFit]: ...


@dataclass(frozen=True)
class _Proposal:
    """A type and a way round, by all scanners."""

    part: str
    turned: bool
    score: float
    #: Whether each unit fits. A vehicle of an unknown type may share most of its units with a known one.
    fits_everywhere: bool
    is_whole: bool

    def is_borne_out(self, absent_share: float) -> bool:
        return self.is_whole and absent_share <= (_MOST_ABSENT if self.fits_everywhere else _HARDLY_ANY_ABSENT)


def recognise(
    scans: Sequence[ScannerEvidence],
    tags: Sequence[str],
    references: Mapping[str, Reference],
    pipeline: Pipeline,
    poses: Poses,
    fleet: Fleet | None,
) -> Recognition:
    """A vehicle whose angles are known is of its type, however damaged. A new one has to fit its type all along."""
    proposals = _proposals(scans)

    def surveyed(proposal: _Proposal, start: float) -> Iterator[list[Look]]:
        """All the looks so far, whenever there are more, from this share of each scan on."""
        looks = list[Look]()
        for frames in (scan.frames[int(start * len(scan.frames)) :] for scan in scans):
            for more in survey(pipeline, references[proposal.part], poses, frames, turned=proposal.turned):
                looks += more
                yield from [looks] if more else ()

    def identified(proposal: _Proposal, looks: list[Look]) -> Recognition:
        part, reference = proposal.part, references[proposal.part]
        identity = fleet.identify(part, reference, angles_in(looks, reference), tags) if fleet else VehicleIdentity()
        return Recognition(part, proposal.turned, identity)

    for proposal in (each for each in proposals if fleet and fleet.has_any(each.part)):
        for looks in surveyed(proposal, _QUICK_START):
            angles = len(angles_in(looks, references[proposal.part]))
            if angles >= _ENOUGH_ANGLES and (found := identified(proposal, looks)).identity.by == "angles":
                return found
            if angles >= _MOST_QUICK_ANGLES:
                break
    fitting = dict[Recognition, float]()
    for proposal in proposals:
        *_, looks = [], *surveyed(proposal, 0.0)
        if (found := identified(proposal, looks)).identity.by == "angles":
            return found
        heads = len(references[proposal.part].fixed_seats)
        absent = heads - len({look.id for look in looks if look.measurement.presence in ("there", "hole")})
        if proposal.is_borne_out(absent / max(1, heads)):
            fitting[found] = proposal.score - absent
    if not fitting:
        return Recognition(error=NOT_ALL_PASSED if proposals and not proposals[0].is_whole else NO_KNOWN_TYPE)
    return _clearly_best(fitting)


def _clearly_best(scores: Mapping[Recognition, float]) -> Recognition:
    """One that looks the same both ways round may be enrolled either way. Its angles tell those apart from then on."""
    best = max(scores, key=scores.__getitem__)
    alike = sorted({str(each.part) for each, score in scores.items() if score > scores[best] - _CLEARLY_BETTER})
    return best if len(alike) == 1 else Recognition(error=f"the vehicle fits several types alike: {', '.join(alike)}")


def _proposals(scans: Sequence[ScannerEvidence]) -> list[_Proposal]:
    """The likeliest first."""
    by_scanner = [{(fit.outline.part, fit.outline.turned): fit for fit in scan.fits} for scan in scans]
    proposals = []
    for key in dict.fromkeys(key for fits in by_scanner for key in fits):
        own = [fits[key] for fits in by_scanner if key in fits]
        missing = len(scans) - len(own)
        score = sum(fit.score for fit in own) - RIVAL_SCORE * missing
        fits_everywhere = not missing and all(fit.worst >= _SAME_UNIT_CORRELATION for fit in own)
        proposals.append(_Proposal(*key, score, fits_everywhere, any(fit.is_whole for fit in own)))
    return sorted(proposals, key=lambda each: -each.score)[:_MOST_PROPOSALS]
