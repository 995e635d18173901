"""The findings of passes that may go on, as they are stored: each as it is published, with its measurements."""

import json
import re
from dataclasses import dataclass

from boltsight.inspection.measurement import Enrolment, Lift, Measurement, Reading
from boltsight.inspection.measurement.readings import Lock
from boltsight.result import Finding, published
from boltsight.station.events import OpenFinding

# For a stored reading without a sigma. A wider one could turn its alarm into `unseen`.
_LEAST_SIGMA = 1e-3
# Only its reason has this reading.
_ALONG_ITS_STUD = re.compile(r"moved (\S+) ± \S+ mm along its stud")


@dataclass(frozen=True)
class Measured:
    """What a row has beside its finding. That of an earlier release has nothing."""

    measurements: tuple[Measurement, ...] = ()


def as_json(each: OpenFinding) -> str:
    return json.dumps(published(each.finding) | {"measurements": published(each.measurements)})


def measurement_behind(found: Finding) -> Measurement:
    """One that gives this verdict again, for a row that has only its finding."""
    if found.verdict in ("missing", "unexpected"):
        return Measurement("hole" if found.verdict == "missing" else "unexpected")
    if found.cause == "no_baseline":
        return Measurement("there", enrolment=Enrolment())
    if found.verdict == "unseen":
        return Measurement("obscured")
    turn = None if found.turn_deg is None else Reading(found.turn_deg, found.sigma.turn_deg or _LEAST_SIGMA)
    lift = None if found.lift_mm is None else Lift(found.lift_mm, found.sigma.lift_mm or _LEAST_SIGMA)
    along_stud = _ALONG_ITS_STUD.search(found.reason)
    stud_lift = Lift(float(along_stud[1]), _LEAST_SIGMA) if along_stud else None
    lock: Lock | None = "gone" if found.verdict == "unlocked" else None
    return Measurement("there", turn, lift=lift, stud_lift=stud_lift, lock=lock)
