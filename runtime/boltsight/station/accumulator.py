"""What the frames of one pass add up to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boltsight.formats.wire.header import STACKED
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.inspection import Fusion, Inspection, Seen, Snapshot, decide
from boltsight.inspection.measurement import Look
from boltsight.inspection.recognition.recognise import Recognition
from boltsight.inspection.registration.coverage import Covered
from boltsight.inspection.verdicts import observation_of
from boltsight.reference import Limits, Reference
from boltsight.reference.heads import USUAL_WIDTH_MM, MeasuredHead
from boltsight.reference.surface import TiledSurface
from boltsight.result import ALARMS, Cause, Finding
from boltsight.station.engine import NO_REFERENCE, Engine
from boltsight.station.events import OpenFinding, PassSummary
from boltsight.station.outcomes import Examined
from boltsight.station.state import Ended, PartState, PassageState, PassState, SenderKey, TrainState
from boltsight.tags import Label, name_of

# These have a field of their own in a summary, or describe only one frame.
_NOT_OF_THE_PASS = {"pass", "part", "pass_end", "pose", "sensor", "y", STACKED}
_MOST_HEADER_KEYS = 256
_NOT_THE_PART = "none of its frames could be laid on the reference"
_NOT_RECOGNISED = "all of the vehicle's frames were lost"
_NO_VEHICLE = "its profiles name no part, and show no vehicle"
_LOST_IN_A_TRAIN = "frames were lost between a train's vehicles, so one may have passed unseen"
_TRAIN_CUT_OFF = "the daemon died while it held some of a train's profiles, so a vehicle may have passed unseen"


class PassAccumulator:
    """Its methods are called in the order in which their causes arrived, once all earlier frames have results."""

    def __init__(
        self, state: PassState, engine: Engine, findings: Mapping[int, Sequence[OpenFinding]] | None = None
    ) -> None:
        """`findings` are those of a pass that was stored, by its parts' places."""
        self.state, self._engine = state, engine
        self._fusions = [self._restored(part, (findings or {}).get(at, ())) for at, part in enumerate(state.parts)]
        self._changed: dict[int, dict[str, OpenFinding]] = {}
        self._snapshots: dict[int, list[Snapshot]] = {}
        self._is_news = state.ended is None or state.unstored
        # By sender: stacked frames in a row that were unregistered, all of which the next one may hold.
        self._to_retry: dict[SenderKey, int] = {}

    def take_changed(self) -> dict[int, list[OpenFinding]]:
        """By a part's place: the findings that are new since the last call."""
        changed, self._changed = self._changed, {}
        return {at: list(findings.values()) for at, findings in changed.items()}

    def take_snapshots(self) -> dict[int, list[Snapshot]]:
        snapshots, self._snapshots = self._snapshots, {}
        return snapshots

    def hear(self, header: Mapping[str, Any], time_ns: int) -> None:
        state = self.state
        state.end_ns = max(state.end_ns, time_ns)
        for key in header.keys() - _NOT_OF_THE_PASS if len(state.header) < _MOST_HEADER_KEYS else state.header:
            state.header[key] = header.get(key, state.header.get(key))

    def reopen(self) -> None:
        self.state.ended = self.state.carried_on_until_ns = None

    def name_part(self, name: str | None, label: Label | None, vehicle: str | None) -> None:
        """A frame has named this part and this vehicle, or none."""
        state, reference = self.state, self._engine.reference_for(name)
        if reference is None:
            state.unknown_part = label if state.unknown_part is None else state.unknown_part
            return
        if self._place(name, vehicle) is not None:
            return
        self._is_news, lost = True, 0
        for part, fusion in zip(state.parts, self._fusions, strict=True) if state.label is not None else ():
            if part.name not in (None, name) or part.vehicle not in (None, vehicle) or part.superseded:
                continue
            if fusion.reference is reference and part.vehicle == vehicle:
                part.name, part.label = name, label
                return
            # Frames that came before it was named may have been this one's, held against the wrong reference.
            lost, part.superseded = lost + part.frames + part.lost, fusion.reference is reference
        described = reference.name, reference.sha256, reference.units
        state.parts.append(PartState(label, name, *described, lost=lost, vehicle=vehicle))
        self._fusions.append(Fusion(reference))

    def hold_train(self, *, is_held: bool) -> None:
        self.state.train = replace(self.state.train or TrainState(), is_held=is_held)

    def count_vehicle(self, lost: int) -> None:
        assert self.state.train
        self.state.train.vehicles += 1
        self.state.train.lost_in_vehicles += lost

    def add_tag(self, name: str) -> None:
        assert self.state.passage
        if name not in self.state.passage.tags:
            self.state.passage.tags.append(name)
            self._is_news = True

    def add(self, frame: Frame, examined: Examined, named_its_part: bool) -> None:
        """A frame of this pass, whatever became of it."""
        at = self._place(*self._names_of(frame, examined.recognition))
        sender = frame.source if STACKED in frame.header else None, frame.tags.sensor
        held = self._to_retry.pop(sender, 0) * frame.header.get(STACKED, {}).get("holds_last", False)
        if at is None and (examined.is_idle or examined.recognition):
            return
        if at is None or not (examined.inspection or named_its_part):
            self.lose(1)
        elif inspection := examined.inspection:
            part = self.state.parts[at]
            part.frames += inspection.is_registered
            part.whole |= inspection.is_whole
            part.adrift += inspection.has_unregistered - held * inspection.is_registered
            part.undecided = [each for each in part.undecided if each != sender]
            if inspection.is_ambiguous:
                part.undecided.append(sender)
            if not inspection.is_registered:
                self._to_retry[sender] = held + inspection.has_unregistered
            self._fuse(at, inspection)
        else:
            self.state.parts[at].lost += 1
        if at is not None:
            part, fusion = self.state.parts[at], self._fusions[at]
            part.misfit |= examined.registration_failed
            fusion.symptoms |= examined.symptoms
            part.symptoms = sorted(fusion.symptoms)
        self._is_news = True

    def _names_of(self, frame: Frame, recognition: Recognition | None) -> tuple[str | None, str | None]:
        """Its part and its vehicle. In a train, the first frame with a result brings those of all."""
        if (passage := self.state.passage) is None:
            return frame.tags.part, frame.tags.vehicle
        if passage.recognition is None and recognition:
            passage.recognition = recognition
            self.name_part(recognition.part, recognition.part, recognition.identity.name)
        known = passage.recognition or Recognition()
        return known.part, known.identity.name

    def _fuse(self, at: int, inspection: Inspection) -> None:
        part, fusion = self.state.parts[at], self._fusions[at]
        of_the_frame = {finding.id: finding for finding in inspection.findings if finding.verdict == "ok"}
        own_looks = set(inspection.seen.looks)
        for name in fusion.add(inspection.seen):
            looks = fusion.looks[name]
            is_decided = name in of_the_frame and own_looks.issuperset(looks)
            finding = of_the_frame[name] if is_decided else observation_of(looks, fusion.reference).finding
            self._changed.setdefault(at, {})[name] = OpenFinding(finding, [look.measurement for look in looks])
        part.changes = fusion.changes
        part.covered = fusion.covered.packed
        self._snapshots.setdefault(at, []).extend(inspection.snapshots)

    def suspect(self, part: str | None, examined: Examined) -> None:
        """A frame that names no pass, from a sender in this one. It counts against it unless it shows nothing amiss."""
        if examined.is_idle:
            return
        findings = examined.result.inspection
        if findings is not None and not (examined.result.changes or any(each.verdict in ALARMS for each in findings)):
            return
        if part is None or not self._engine.knows(part):
            self.lose(1)
            return
        for each in (each for each in self.state.parts if each.name == part):
            each.lost, self._is_news = each.lost + 1, True

    def lose(self, frames: int) -> None:
        """Less than 0 for frames that came after all."""
        self.state.lost, self._is_news = self.state.lost + frames, True

    def lose_profiles(self, profiles: int) -> None:
        self.state.profiles_lost = max(0, self.state.profiles_lost + profiles)

    def flag(self, sender: SenderKey) -> None:
        if sender not in self.state.finished:
            self.state.finished.append(sender)

    def doubt(self, sender: SenderKey) -> None:
        if sender not in self.state.unconfirmed:
            self.state.unconfirmed.append(sender)
            self._is_news = True

    def confirm(self, sender: SenderKey, validated: bool) -> None:
        """The sender is heard again, and its number shows what was lost meanwhile, or cannot."""
        if sender in self.state.unconfirmed:
            self.state.unconfirmed.remove(sender)
            self.state.broken |= not validated
            self._is_news |= validated

    def break_off(self) -> None:
        self._is_news |= not self.state.broken
        self.state.broken = True

    def close(self, ended: Ended, carried_on_until_ns: int) -> list[PassSummary]:
        """A summary for each part, unless there is nothing to add to the last ones."""
        state = self.state
        state.ended, state.carried_on_until_ns = ended, carried_on_until_ns
        if not self._is_news:
            return []
        state.revision += 1
        state.unstored = self._is_news = False
        whole = PassSummary(
            (state.key, 0),
            state.label,
            state.unknown_part,
            state.revision,
            ended,
            state.start_ns,
            state.end_ns,
            dict(sorted(state.header.items())),
            state.models,
            reference=None,
            verdicts=None,
            frames=0,
            frames_lost=state.lost,
            profiles_lost=state.profiles_lost,
            interrupted=state.broken or bool(state.unconfirmed),
        )
        error = NO_REFERENCE if state.unknown_part is None else unknown_part(state.unknown_part)
        parts = [self._of_part(whole, at) for at, part in enumerate(state.parts) if not part.superseded]
        if state.passage:
            return [_in_its_train(parts[0] if parts else whole, state.passage)]
        if state.train and not parts:
            return _of_a_train(whole, state.train, state.is_made_up)
        if state.is_made_up and parts and not any(each.frames for each in parts):
            # Nothing says that the part has passed, so its fasteners did not go unseen. Strays are not worth a word.
            return [replace(each, verdicts=None, error=_NOT_THE_PART) for each in parts if not _saw_only_strays(each)]
        return parts or [replace(whole, error=error)]

    def _of_part(self, whole: PassSummary, at: int) -> PassSummary:
        part, fusion = self.state.parts[at], self._fusions[at]
        has_unregistered = part.frames_lost > part.lost
        seen = fusion.seen
        if has_unregistered:
            seen = replace(seen, symptoms=seen.symptoms | {"unregistered"})
        if_never_seen: Cause = "unaligned" if part.misfit or part.undecided or has_unregistered else "outside"
        return replace(
            whole,
            key=(self.state.key, at),
            header=_with_vehicle(whole.header, part.vehicle),
            part_label=part.label,
            vehicle=part.vehicle,
            reference=fusion.reference,
            verdicts=decide(seen, fusion.reference, if_never_seen),
            frames=part.frames,
            frames_lost=whole.frames_lost + part.frames_lost,
        )

    def _place(self, name: str | None, vehicle: str | None) -> int | None:
        places = (at for at, part in enumerate(self.state.parts) if (part.name, part.vehicle) == (name, vehicle))
        return next(places, None)

    def _restored(self, part: PartState, findings: Iterable[OpenFinding]) -> Fusion:
        """Its verdicts stand even if the reference has changed or gone. But the pass can then not be sound."""
        reference = self._engine.reference_for(part.name)
        if reference is None or reference.sha256 != part.reference_sha256:
            self.state.broken = True
        if reference is None:
            gone = part.reference_name, part.units, np.zeros(3), TiledSurface(), 0.0, Limits(), ()
            reference = Reference(*gone, sha256=part.reference_sha256)
        looks = [
            Look(each.finding.id, _head_of(each.finding, reference), measurement)
            for each in findings
            for measurement in each.measurements
        ]
        return Fusion(reference, Seen(looks, part.changes, Covered.unpacked(part.covered), frozenset(part.symptoms)))


def _with_vehicle(header: Mapping[str, Any], vehicle: str | None) -> Mapping[str, Any]:
    """A pass's header has the last vehicle that any of its frames named."""
    return header if name_of(header.get("vehicle")) in (None, vehicle) else {**header, "vehicle": vehicle}


def _of_a_train(whole: PassSummary, train: TrainState, is_made_up: bool) -> list[PassSummary]:
    """Its vehicles have their own summaries. It has one only for what those do not tell."""
    if train.is_held:
        return [replace(whole, error=_TRAIN_CUT_OFF)]
    if (lost := whole.frames_lost - train.lost_in_vehicles) > 0:
        return [replace(whole, frames_lost=lost, error=_LOST_IN_A_TRAIN)]
    return [] if train.vehicles or is_made_up else [replace(whole, error=_NO_VEHICLE)]


def _in_its_train(summary: PassSummary, passage: PassageState) -> PassSummary:
    """A history has the last word on its name."""
    recognition, tags = passage.recognition or Recognition(error=_NOT_RECOGNISED), passage.tags
    return replace(
        summary,
        error=recognition.error,
        vehicle=recognition.identity.name or (tags[0] if len(tags) == 1 else None),
        position=passage.position,
        turned=recognition.turned,
        not_ours=recognition.not_ours,
        identity=recognition.identity,
        tags=list(tags),
    )


def _saw_only_strays(summary: PassSummary) -> bool:
    return not (summary.frames_lost or summary.interrupted)


def unknown_part(label: Label) -> str:
    return f"no reference is configured for the part {str(label)!r:.60}"


def _head_of(finding: Finding, reference: Reference) -> MeasuredHead:
    """Of a bolt that the reference lacks, only the place was stored."""
    if bolt := reference.by_id.get(finding.id):
        return bolt.head
    center = np.array(finding.center) * MM_PER_UNIT[reference.units] - reference.origin_mm
    return MeasuredHead(center, np.array([0.0, 0, 1]), USUAL_WIDTH_MM / 2, posed=False)
