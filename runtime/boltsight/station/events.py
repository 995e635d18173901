"""What a station tells of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from boltsight.frame import MM_PER_UNIT
from boltsight.inspection import Snapshot, Verdicts
from boltsight.inspection.measurement import Measurement
from boltsight.inspection.recognition.recognise import VehicleIdentity
from boltsight.inspection.registration.coverage import grid_of
from boltsight.reference import Reference
from boltsight.result import ALARMS, Change, Coverage, Diagnosis, Finding, Outcome, published
from boltsight.station.jobs import FrameJob
from boltsight.station.outcomes import Examined
from boltsight.station.state import Ended, PassState, SenderState
from boltsight.tags import Label


@dataclass(frozen=True, eq=False)
class FrameDone:
    """One for each job, in order of arrival."""

    job: FrameJob
    examined: Examined


@dataclass(frozen=True)
class SenderRestarted:
    topic: str | None
    sensor: str | None
    last_seq: int
    seq: int


@dataclass(frozen=True, eq=False)
class PassSummary:
    """A pass over one part, whole. `verdicts` is None where no frame led to a reference, and `error` says why."""

    #: The same for all revisions of one summary, and for no other.
    key: tuple[str, int]
    pass_label: Label | None
    part_label: Label | None
    revision: int
    ended: Ended
    start_ns: int
    end_ns: int
    header: Mapping[str, Any]
    models: Mapping[str, str]
    reference: Reference | None
    verdicts: Verdicts | None
    frames: int
    frames_lost: int
    profiles_lost: int
    interrupted: bool
    error: str | None = None
    vehicle: str | None = None
    #: Whether it goes out before the history has taken it. A revision then follows.
    pending: bool = False
    #: These are set for a vehicle in a train.
    position: int | None = None
    turned: bool | None = None
    identity: VehicleIdentity | None = None
    tags: Sequence[str] = ()
    not_ours: str | None = None

    @property
    def findings(self) -> list[Finding]:
        return self.verdicts.findings if self.verdicts else []

    @property
    def changes(self) -> Sequence[Change]:
        return self.verdicts.changes if self.verdicts else []

    @property
    def diagnosis(self) -> Diagnosis | None:
        if self.verdicts and self.verdicts.diagnosis:
            return self.verdicts.diagnosis
        return Diagnosis("identity", self.identity.doubt) if self.identity and self.identity.doubt else None

    @property
    def counts(self) -> dict[str, int]:
        return (self.verdicts or Verdicts()).counts | {"frames": self.frames, "frames_lost": self.frames_lost}

    @property
    def is_whole(self) -> bool:
        """Nothing was lost that could have changed a verdict."""
        return bool(self.frames) and not (self.frames_lost or self.interrupted)

    @cached_property
    def coverage(self) -> Coverage:
        if not (self.reference and self.verdicts):
            return Coverage()
        counts = self.counts
        fasteners = 1 - counts["unseen"] / max(1, counts["expected"])
        surface = grid_of(self.reference).share(self.verdicts.covered, self.reference.zones)
        return Coverage(round(fasteners, 5), round(surface, 5))

    @cached_property
    def uncompared(self) -> list[tuple[float, float]]:
        """The stretches along the travel, in the reference's units, in which a change could have gone unnoticed."""
        if not (self.reference and self.verdicts):
            return []
        stretches_mm = np.array(grid_of(self.reference).uncompared(self.verdicts.covered))
        origin_mm, mm_per_unit = self.reference.origin_mm[self.reference.travel], MM_PER_UNIT[self.reference.units]
        return [(start, end) for start, end in ((stretches_mm + origin_mm).round() / mm_per_unit).tolist()]

    @cached_property
    def outcome(self) -> Outcome:
        verdicts = {finding.verdict for finding in self.findings}
        if self.changes or verdicts.intersection(ALARMS):
            return "faults"
        # Only the history knows of a named vehicle's head that has spun by a whole flat.
        is_unsettled = self.error or self.diagnosis or (self.pending and self.vehicle)
        return "incomplete" if is_unsettled or "unseen" in verdicts or self.uncompared or not self.is_whole else "sound"

    @property
    def sound(self) -> bool:
        return self.outcome == "sound"

    def to_dict(self) -> dict[str, Any]:
        return dict(self._published)

    @property
    def _in_its_train(self) -> dict[str, Any]:
        if self.identity is None:
            return {}
        certainty = self.identity.certainty
        identity = {"by": self.identity.by, "certainty": certainty and round(certainty, 9)}
        return {"position": self.position, "turned": self.turned, "identity": identity, "tags": list(self.tags)}

    @cached_property
    def _published(self) -> dict[str, Any]:
        reference, diagnosis = self.reference, self.diagnosis
        return {
            "pass": self.pass_label,
            "part": self.part_label,
            "vehicle": self.vehicle,
            **self._in_its_train,
            **({"not_ours": self.not_ours} if self.not_ours else {}),
            "revision": self.revision,
            "ended": self.ended,
            "start_ns": self.start_ns,
            "end_ns": self.end_ns,
            "header": dict(self.header),
            "reference": reference and {"name": reference.name, "sha256": reference.sha256},
            "models": dict(self.models),
            "units": reference and reference.units,
            "sound": self.sound,
            "outcome": self.outcome,
            "coverage": published(self.coverage),
            "uncompared": published(self.uncompared),
            "interrupted": self.interrupted,
            **({"pending": True} if self.pending else {}),
            **({"diagnosis": published(diagnosis), "warning": diagnosis.reason} if diagnosis else {}),
            **({"error": self.error} if self.error else {}),
            "counts": self.counts,
            "profiles_lost": self.profiles_lost,
            "changes": self.verdicts and published(self.changes),
            "inspection": self.verdicts and published(self.findings),
        }


@dataclass(frozen=True)
class OpenFinding:
    """A fastener in a pass that may go on: its verdict so far, and the measurements that later looks are fused with."""

    finding: Finding
    measurements: Sequence[Measurement]


@dataclass(frozen=True, eq=False)
class Progress:
    """What a station needs to go on after a restart: all of it, or what has changed since it last told."""

    passes: Sequence[PassState]
    #: By the pass's key and the part's place in it.
    findings: Mapping[tuple[str, int], Sequence[OpenFinding]]
    senders: Sequence[SenderState]
    #: As `findings`. They are only told, and not needed to go on.
    snapshots: Mapping[tuple[str, int], Sequence[Snapshot]] = field(default_factory=dict)


Event = FrameDone | PassSummary | SenderRestarted | Progress
