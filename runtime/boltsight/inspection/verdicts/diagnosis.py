"""What is wrong with a whole pass. It is told once, in place of the alarms that it would explain.

A pattern has to be twice decisive, as chance would else give one in a few hundred passes.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight.inspection.certainty import CLEAR_MAJORITY, DECISIVE, LEAST_WITNESSES, MINOR_SHARE
from boltsight.inspection.fusion import Symptom
from boltsight.inspection.measurement.angles import angle_evidence, has_turned
from boltsight.inspection.measurement.height_scale import HeightScale
from boltsight.inspection.measurement.lift_scatter import NEIGHBOURS
from boltsight.inspection.registration.coverage import grid_of
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.inspection.registration.tracking.window import MOST_ASIDE
from boltsight.inspection.verdicts.fastener import has_loosened
from boltsight.inspection.verdicts.records import Observation, Verdicts
from boltsight.reference import Reference
from boltsight.result import ALARMS, Diagnosis, DiagnosisCause, Verdict

# The share of the fasteners that cannot be measured through a clean window, at most.
_USUALLY_UNMEASURED = 0.12
# A scale that is off by this share moves a common head by half the limit on its lift.
_DRIFTED_SCALE = 0.01

_ALL_VERDICTS: Collection[Verdict] = ("ok", *ALARMS)


@dataclass(frozen=True)
class _Explanation:
    cause: DiagnosisCause
    reason: str
    #: The verdicts that it could have brought about, which are therefore doubted.
    doubts: Collection[Verdict] = ()
    doubts_changes: bool = False
    #: The ids of the fasteners that it holds for. None for all.
    ids: Collection[str] | None = None


def diagnosed(
    verdicts: Verdicts,
    reference: Reference,
    symptoms: Collection[Symptom],
    scales: Mapping[str | None, HeightScale],
    *,
    is_whole_pass: bool,
) -> Verdicts:
    """With the gravest thing that is wrong with it. Only a whole pass shows what it has left out."""
    explanation = (
        _upside_down(symptoms)
        or (_wrong_type(verdicts, symptoms) if is_whole_pass else None)
        or _other_specimen(verdicts.observations)
        or _frozen(symptoms)
        or (_dirty_window(verdicts, reference) if is_whole_pass else None)
        or _drifted_scale(scales)
    )
    return _explained(verdicts, explanation) if explanation else verdicts


def _explained(verdicts: Verdicts, explanation: _Explanation) -> Verdicts:
    changes = [] if explanation.doubts_changes else verdicts.changes
    observations, withheld = [], len(verdicts.changes) - len(changes)
    for seen in verdicts.observations:
        found = seen.finding
        if found.verdict not in explanation.doubts or (explanation.ids is not None and found.id not in explanation.ids):
            observations.append(seen)
            continue
        withheld += found.verdict in ALARMS
        if found.verdict != "unexpected":
            reason = f"{found.reason}, but the whole pass is in doubt"
            observations.append(replace(seen, finding=replace(found, verdict="unseen", cause="doubted", reason=reason)))
    return Verdicts(observations, changes, verdicts.covered, Diagnosis(explanation.cause, explanation.reason, withheld))


def _upside_down(symptoms: Collection[Symptom]) -> _Explanation | None:
    if "upside_down" not in symptoms:
        return None
    reason = "it fits its reference only upside down: the scanner's z has changed its sign"
    return _Explanation("upside_down", reason, _ALL_VERDICTS, doubts_changes=True)


def _frozen(symptoms: Collection[Symptom]) -> _Explanation | None:
    if "repeated" not in symptoms:
        return None
    return _Explanation("frozen", "its scanner repeats the same data, noise and all: it may have frozen", {"ok"})


def _wrong_type(verdicts: Verdicts, symptoms: Collection[Symptom]) -> _Explanation | None:
    """Where the heads' angles show that it is this very vehicle, whatever differs on it is real."""
    measurements = [each.look.measurement for each in verdicts.observations if each.look]
    there = sum(each.presence == "there" for each in measurements)
    strange = sum(each.presence in ("obscured", "bare", "unexpected") for each in measurements)
    expected = verdicts.counts["expected"]
    is_mostly_unregistered = "unregistered" in symptoms and len(measurements) - strange < expected / 2
    is_strange = bool(verdicts.changes) and strange >= max(LEAST_WITNESSES, MINOR_SHARE * len(measurements))
    if not (is_mostly_unregistered or is_strange):
        return None
    by_angles = sum(map(angle_evidence, measurements))
    if by_angles > (0 if there > strange else 2 * DECISIVE):
        return None
    reason = f"only {there} of its reference's {expected} fasteners were found on it: it may be of another type"
    return _Explanation("wrong_type", reason, _ALL_VERDICTS, doubts_changes=True)


def _other_specimen(observations: Sequence[Observation]) -> _Explanation | None:
    """A head may then stand at its old angle by chance, and its lock may be fitted otherwise."""
    measurements = {each.finding.id: each.look.measurement for each in observations if each.look}
    with_angles = [name for name, each in measurements.items() if each.turn and not each.enrolment]
    turned = np.array([has_turned(turn) for name in with_angles if (turn := measurements[name].turn)], np.int64)
    is_doubted = np.zeros(len(turned), bool)
    if turned.sum() >= LEAST_WITNESSES and turned.mean() > 0.5:
        is_doubted[:] = True
    # On a long part, one car may be another specimen.
    elif len(turned) > NEIGHBOURS:
        for first in np.flatnonzero(np.convolve(turned, np.ones(NEIGHBOURS), "valid") > 0.6 * NEIGHBOURS):
            is_doubted[first : first + NEIGHBOURS] = True
    if not is_doubted.any():
        return None
    suspects = [measurements[with_angles[at]] for at in np.flatnonzero(is_doubted & (turned > 0))]
    # Bolts that have also risen on their threads are this specimen's, and have really come loose.
    have_loosened = sum(map(has_loosened, suspects)) >= 0.75 * len(suspects)
    doubts: Collection[Verdict] = ("ok", "unlocked") if have_loosened else ("ok", "unlocked", "loose")
    which = f"the {len(turned)} bolts seen" if is_doubted.all() else f"{is_doubted.sum()} bolts together"
    reason = f"{len(suspects)} of {which} have turned: it may be another specimen, or reassembled"
    ids = None if is_doubted.all() else {with_angles[at] for at in np.flatnonzero(is_doubted)}
    return _Explanation("other_specimen", reason, doubts, ids=ids)


def _dirty_window(verdicts: Verdicts, reference: Reference) -> _Explanation | None:
    """It spoils one band across the scanner's line, all along the vehicle."""
    if not reference.is_long:
        return None
    across = reference.across
    band = _unmeasured_band(verdicts.observations, across) or _blind_band(*grid_of(reference).lanes(verdicts.covered))
    if band is None:
        return None
    low, high = np.add(band, reference.origin_mm[across])
    where = f"from {'xyz'[across]} = {low:.0f} to {high:.0f} mm"
    reason = f"little could be measured {where}, all along it: a scanner's window may be dirty there"
    ids = {each.finding.id for each in verdicts.observations if band[0] <= each.in_reference.center[across] <= band[1]}
    return _Explanation("dirty_window", reason, ("loose", "unlocked"), ids=ids)


def _unmeasured_band(observations: Sequence[Observation], across: int) -> tuple[float, float] | None:
    """From where to where, in mm, most fasteners were in view and not measured, while the others were."""
    in_view = [each for each in observations if each.finding.cause in (None, "hidden", "imprecise")]
    in_view = [each for each in in_view if not _is_lost_to_a_crust(each)]
    in_view.sort(key=lambda each: each.in_reference.center[across])
    is_unmeasured = np.array([each.finding.cause is not None for each in in_view], bool)
    if not is_unmeasured.any():
        return None
    for_dirt = math.log(CLEAR_MAJORITY / _USUALLY_UNMEASURED)
    against_dirt = math.log((1 - CLEAR_MAJORITY) / (1 - _USUALLY_UNMEASURED))
    sums = np.r_[0, np.cumsum(np.where(is_unmeasured, for_dirt, against_dirt))]
    end = int(np.argmax(sums - np.minimum.accumulate(sums)))
    first = int(np.argmin(sums[: end + 1]))
    others = np.delete(is_unmeasured, slice(first, end))
    if (
        sums[end] - sums[first] < 2 * DECISIVE
        or len(others) < LEAST_WITNESSES
        or others.mean() > 2 * _USUALLY_UNMEASURED
    ):
        return None
    lowest, highest = in_view[first].in_reference, in_view[end - 1].in_reference
    return lowest.center[across] - lowest.radius, highest.center[across] + highest.radius


def _is_lost_to_a_crust(seen: Observation) -> bool:
    """Dirt on the vehicle changes the surface, where dirt on a window adds noise."""
    lift = seen.look.measurement.main_lift if seen.look and seen.finding.cause else None
    return bool(lift and lift.surface_sigma**2 > lift.sigma**2 / 2)


def _blind_band(edges: np.ndarray, shares: np.ndarray) -> tuple[float, float] | None:
    """The widest run of lanes that were compared less than half as well as is usual in the others."""
    # A pass may run to the side, so a narrow blind edge is no sign of dirt.
    is_blind = shares < np.nanmax(shares, initial=0) / 2
    runs = np.flatnonzero(np.diff(is_blind, prepend=False, append=False)).reshape(-1, 2)
    bands = [
        (float(edges[first]), float(edges[end]))
        for first, end in runs
        if (first > 0 and end < len(shares)) or edges[end] - edges[first] > MOST_ASIDE * CELL_MM
    ]
    return max(bands, key=lambda band: band[1] - band[0], default=None) if np.nanmax(shares, initial=0) > 0.5 else None


def _drifted_scale(scales: Mapping[str | None, HeightScale]) -> _Explanation | None:
    """The verdicts already allow for it."""
    for sensor, scale in scales.items():
        if abs(scale.shared) > _DRIFTED_SCALE:
            scanner = "its scanner" if sensor is None else f"the scanner {sensor}"
            reason = f"all heads read {scale.shared:+.1%} in height: the height scale of {scanner} may have drifted"
            is_ambiguous = abs(scale.shared - scale.error) > _DRIFTED_SCALE / 10
            return _Explanation("height_scale", reason + (", or they have all risen" if is_ambiguous else ""))
    return None
