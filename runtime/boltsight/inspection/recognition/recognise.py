"""One vehicle's type and name. Its shapes propose the type, and its fasteners have the last word."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from boltsight.frame import Frame
from boltsight.inspection.certainty import DECISIVE, LIKELY
from boltsight.inspection.measurement import Look
from boltsight.inspection.recognition.cutting import ShapeFit
from boltsight.inspection.recognition.layouts import Layout, match_layout, worst_run
from boltsight.inspection.recognition.matching import HeadAngle, angles_in
from boltsight.inspection.recognition.outlines import TypeOutline
from boltsight.inspection.recognition.survey import survey
from boltsight.inspection.registration import Poses
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference

NO_KNOWN_TYPE = "the vehicle is of no known type"
NOT_ALL_PASSED = "only a part of the vehicle has passed, which does not show its type"

# A vehicle's angles are measured for at most so many types and ways round. Each costs a part of an inspection.
_MOST_PROPOSALS = 3
# A quick survey begins at this share of a vehicle's length. That is in its body, since bogies change their vehicles.
_QUICK_START = 0.4
# It needs so many angles. Fewer may all be of one unit, whose heads a jig has set alike.
_ENOUGH_ANGLES = 24
# It is given up after so many.
_MOST_QUICK_ANGLES = 60
# A vehicle shows at least this share of its type's fasteners. With less, most of it is hidden, or is something else.
_LEAST_SHOWN = 0.4
# The log-likelihood ratio that shows another unit. Three foreign fasteners give it, and a swinging lever's do not.
_OTHER_UNIT = 12.0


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
    def fit(self) -> ShapeFit | None: ...

    @property
    def outlines(self) -> Sequence[TypeOutline]:
        """Of all types, as this scanner sees them. Each scanner has them in the same order."""


class _Proposal(NamedTuple):
    part: str
    turned: bool


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A proposal after all its fasteners were looked for, by all scanners."""

    proposal: _Proposal
    #: A negative log-likelihood.
    cost: float
    #: Whether the vehicle shows any of its fasteners.
    shows_any: bool
    #: Whether the vehicle shows enough of its fasteners, and no unit that it lacks.
    is_borne_out: bool


def recognise(
    scans: Sequence[ScannerEvidence],
    tags: Sequence[str],
    references: Mapping[str, Reference],
    pipeline: Pipeline,
    poses: Poses,
    fleet: Fleet | None,
    note_progress: Callable[[], None] = lambda: None,
) -> Recognition:
    """A vehicle whose angles are known is of its type, however damaged. A new one must show no foreign unit.

    A long new one may take minutes, so `note_progress` is called for each frame that is looked at.
    """
    surveyor = _Surveyor(scans, tags, references, pipeline, poses, fleet, note_progress)
    fits = [scan.fit for scan in scans if scan.fit]
    if not fits:
        return Recognition(error=NO_KNOWN_TYPE)
    proposals = _proposals(fits)
    for proposal in proposals[:_MOST_PROPOSALS]:
        if known := surveyor.known_at_once(proposal):
            return known
    likeliest = _likeliest(surveyor.candidates(), proposals) if any(fit.is_whole for fit in fits) else []
    surveyed = []
    for proposal in ([each.proposal for each in likeliest] or proposals)[:_MOST_PROPOSALS]:
        surveyed.append(surveyor.by_all_heads(proposal))
        if surveyed[-1].identity.by == "angles":
            return surveyed[-1]
    error = _objection_to(likeliest) if likeliest else NOT_ALL_PASSED
    return Recognition(error=error) if error else surveyed[0]


@dataclass(frozen=True, eq=False)
class _Surveyor:
    """Measures one vehicle's heads as if it were of a proposed type."""

    scans: Sequence[ScannerEvidence]
    tags: Sequence[str]
    references: Mapping[str, Reference]
    pipeline: Pipeline
    poses: Poses
    fleet: Fleet | None
    note_progress: Callable[[], None]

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

    def by_all_heads(self, proposal: _Proposal) -> Recognition:
        """They are measured only where there is a vehicle to know it as."""
        surveyed = self.looks(proposal, is_quick=False) if self.fleet and self.fleet.has_any(proposal.part) else []
        return self.identified(proposal, [look for more in surveyed for look in more])

    def looks(self, proposal: _Proposal, *, is_quick: bool) -> Iterator[list[Look]]:
        reference, turned = self.references[proposal.part], proposal.turned
        for scan in self.scans:
            frames = scan.frames[int(_QUICK_START * len(scan.frames)) :] if is_quick else scan.frames
            yield from survey(
                self.pipeline, reference, self.poses, self._noted(frames), turned=turned, is_quick=is_quick
            )

    def identified(self, proposal: _Proposal, looks: Sequence[Look]) -> Recognition:
        part, reference = proposal.part, self.references[proposal.part]
        if self.fleet is None:
            return Recognition(part, proposal.turned)
        identity = self.fleet.identify(part, reference, angles_in(looks, reference), self.tags)
        return Recognition(part, proposal.turned, identity)

    def candidates(self) -> Iterator[_Candidate]:
        """All types, both ways round, by the fasteners that the vehicle shows.

        A scanner in whose view it fits no type is left out, as no reference may have that view.
        """
        found = {
            scan: Layout.found_in(self._noted(scan.frames), scan.fit.speed, self.pipeline)
            for scan in self.scans
            if scan.fit
        }
        for outlines in zip(*(scan.outlines for scan in found), strict=True):
            self.note_progress()
            yield _candidate(found.values(), outlines, len(self.references[outlines[0].part].bolts))

    def _noted(self, frames: Sequence[Frame]) -> Iterator[Frame]:
        for frame in frames:
            self.note_progress()
            yield frame


def _proposals(fits: Sequence[ShapeFit]) -> list[_Proposal]:
    """By the shapes: each scanner's likeliest first."""
    ranked = sorted((rank, at) for at, fit in enumerate(fits) for rank in range(len(fit.outlines)))
    outlines = (fits[at].outlines[rank] for rank, at in ranked)
    return list(dict.fromkeys(_Proposal(each.part, each.turned) for each in outlines))


def _candidate(found: Iterable[Layout], outlines: Sequence[TypeOutline], bolts: int) -> _Candidate:
    """From what each scanner has found, and one type with so many bolts as each sees it."""
    matches = [match_layout(own, outline.layout) for own, outline in zip(found, outlines, strict=True)]
    in_order = np.argsort(outlines[0].layout.fasteners["y"][:bolts])
    is_shown = np.any([each.is_shown[in_order] for each in matches], axis=0)
    # One lump of snow hides a whole unit, so a large one that is absent says no more than a small one.
    cost = sum(each.cost for each in matches) + min(worst_run(LIKELY * ~is_shown), _OTHER_UNIT)
    has_other_unit = any(each.foreign_evidence > _OTHER_UNIT for each in matches)
    is_borne_out = bool(is_shown.sum() >= _LEAST_SHOWN * bolts) and not has_other_unit
    return _Candidate(_Proposal(outlines[0].part, outlines[0].turned), cost, bool(is_shown.any()), is_borne_out)


def _likeliest(every: Iterable[_Candidate], proposals: Sequence[_Proposal]) -> list[_Candidate]:
    """The best, and those that it does not rule out. One that shows no fastener needs to be the shapes' first.

    They are in the order of the shapes' proposals, which also tell the way round where the fasteners lie symmetrically.
    """
    candidates = [each for each in every if each.shows_any or each.proposal == proposals[0]]
    least, ranks = min(each.cost for each in candidates), {each: rank for rank, each in enumerate(proposals)}
    likeliest = [each for each in candidates if each.cost < least + DECISIVE]
    return sorted(likeliest, key=lambda each: (ranks.get(each.proposal, len(ranks)), each.cost))


def _objection_to(likeliest: Sequence[_Candidate]) -> str | None:
    """One that looks the same both ways round may be enrolled either way. Its angles tell those apart from then on."""
    alike = sorted({each.proposal.part for each in likeliest})
    if not any(each.is_borne_out for each in likeliest):
        return NO_KNOWN_TYPE
    return f"the vehicle fits several types alike: {', '.join(alike)}" if len(alike) > 1 else None
