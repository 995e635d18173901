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
# Types are scored by how many of their heads are absent. The score of their shapes counts this much beside that.
_SHAPE_WEIGHT = 0.5
# One type is taken before another where it scores better by this much.
_CLEARLY_BETTER = 2.0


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


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A proposal after a survey of all its heads."""

    recognition: Recognition
    score: float
    is_borne_out: bool
    #: Whether enough of its heads were even looked at. The tracking may also fail on the right type.
    was_tracked: bool


def recognise(
    scans: Sequence[ScannerEvidence],
    tags: Sequence[str],
    references: Mapping[str, Reference],
    pipeline: Pipeline,
    poses: Poses,
    fleet: Fleet | None,
) -> Recognition:
    """A vehicle whose angles are known is of its type, however damaged. A new one has to fit its type all along."""
    surveyor, proposals = _Surveyor(scans, tags, references, pipeline, poses, fleet), _proposals(scans)
    for proposal in proposals:
        if known := surveyor.known_at_once(proposal):
            return known
    candidates = []
    for proposal in proposals:
        looks = [look for more in surveyor.looks(proposal, is_quick=False) for look in more]
        recognition = surveyor.identified(proposal, looks)
        if recognition.identity.by == "angles":
            return recognition
        if proposal.is_whole:
            candidates.append(_candidate(recognition, proposal, looks, references[proposal.part]))
    if not candidates:
        return Recognition(error=NOT_ALL_PASSED if proposals else NO_KNOWN_TYPE)
    return _clearly_best(candidates)


@dataclass(frozen=True, eq=False)
class _Surveyor:
    """Measures one vehicle's heads as if it were of a proposed type."""

    scans: Sequence[ScannerEvidence]
    tags: Sequence[str]
    references: Mapping[str, Reference]
    pipeline: Pipeline
    poses: Poses
    fleet: Fleet | None

    def known_at_once(self, proposal: _Proposal) -> Recognition | None:
        """By as few heads as it takes. That is how nearly every vehicle is recognised."""
        if not (self.fleet and self.fleet.has_any(proposal.part)):
            return None
        looks = list[Look]()
        for more in filter(None, self.looks(proposal, is_quick=True)):
            looks += more
            angles = len(angles_in(looks, self.references[proposal.part]))
            if angles >= _ENOUGH_ANGLES and (found := self.identified(proposal, looks)).identity.by == "angles":
                return found
            if angles >= _MOST_QUICK_ANGLES:
                break
        return None

    def looks(self, proposal: _Proposal, *, is_quick: bool) -> Iterator[list[Look]]:
        reference, turned = self.references[proposal.part], proposal.turned
        for scan in self.scans:
            frames = scan.frames[int(_QUICK_START * len(scan.frames)) :] if is_quick else scan.frames
            yield from survey(self.pipeline, reference, self.poses, frames, turned=turned, is_quick=is_quick)

    def identified(self, proposal: _Proposal, looks: Sequence[Look]) -> Recognition:
        part, reference = proposal.part, self.references[proposal.part]
        if self.fleet is None:
            return Recognition(part, proposal.turned)
        identity = self.fleet.identify(part, reference, angles_in(looks, reference), self.tags)
        return Recognition(part, proposal.turned, identity)


def _candidate(
    recognition: Recognition, proposal: _Proposal, looks: Sequence[Look], reference: Reference
) -> _Candidate:
    heads = len(reference.fixed_seats)
    untracked = heads - len({look.id for look in looks})
    absent = heads - len({look.id for look in looks if look.measurement.presence in ("there", "hole")})
    most_absent = _MOST_ABSENT if proposal.fits_everywhere else _HARDLY_ANY_ABSENT
    score = _SHAPE_WEIGHT * proposal.score - absent
    return _Candidate(recognition, score, absent <= most_absent * heads, untracked <= _MOST_ABSENT * heads)


def _clearly_best(candidates: Sequence[_Candidate]) -> Recognition:
    """One that looks the same both ways round may be enrolled either way. Its angles tell those apart from then on."""
    best = max(candidates, key=lambda each: each.score)
    # The heads overrule the shapes only where they were seen for both.
    if not (best.is_borne_out and candidates[0].was_tracked):
        return Recognition(error=NO_KNOWN_TYPE)
    alike = sorted({str(each.recognition.part) for each in candidates if each.score > best.score - _CLEARLY_BETTER})
    if len(alike) > 1:
        return Recognition(error=f"the vehicle fits several types alike: {', '.join(alike)}")
    return best.recognition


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
