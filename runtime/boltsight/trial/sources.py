"""A file's passes through the station, as `inspect` takes them: as they are, or with faults. No history is opened."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from boltsight.archive.inspecting import Feed, InspectionRun
from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.frame import Frame
from boltsight.geometry.poses import Pose
from boltsight.inspection import Inspection, Observation, traced_looks, traced_places
from boltsight.inspection.registration.rigid.searched import as_declared
from boltsight.inspection.repeats import frame_digest
from boltsight.pipeline import PreparedFrame
from boltsight.reference import Reference
from boltsight.reference.places import Places
from boltsight.station import Engine, PassSummary
from boltsight.station.outcomes import Examined
from boltsight.trial.faults import PlantedFault
from boltsight.trial.placing import PlaceInScan, head_placement, spot_placement, with_faults


@dataclass(frozen=True)
class PassSource:
    """A scan, which is one pass, or a recording of any number. It is read anew for each round."""

    name: str
    read: Callable[[], Feed]


@dataclass(frozen=True, eq=False)
class TrialPass:
    #: Its source's, and its own where that has several.
    name: str
    source: PassSource
    summary: PassSummary

    @cached_property
    def by_id(self) -> dict[str, Observation]:
        observations = self.summary.verdicts.observations if self.summary.verdicts else ()
        return {each.finding.id: each for each in observations}


@dataclass(frozen=True, eq=False)
class SoundRun:
    """A source as it is."""

    source: PassSource
    passes: Sequence[TrialPass]
    #: Of each head and spot that could be placed wherever the passes showed it.
    placements: Mapping[Pose, Sequence[PlaceInScan]]
    #: What was wrong with its frames, and what it lacks.
    troubles: Sequence[str]


@dataclass(frozen=True, eq=False)
class _HookedEngine(Engine):
    before: Callable[[Frame], Frame] | None = None
    after: Callable[[PreparedFrame, Inspection], None] | None = None

    def examine(self, frame: Frame, *others: Any, **named: Any) -> Examined:
        examined = super().examine(self.before(frame) if self.before else frame, *others, **named)
        if self.after and examined.prepared and examined.inspection:
            self.after(examined.prepared, examined.inspection)
        return examined


@dataclass(frozen=True, eq=False)
class Replayer:
    """For an engine with one reference."""

    engine: Engine
    config: Config

    @property
    def reference(self) -> Reference:
        return self.engine.references[None]

    def as_it_is(self, source: PassSource, spots: Sequence[Pose]) -> SoundRun:
        placer = _Placer(source, Places(spots))
        run = self._run(source, after=placer.add, keeps_scans=True)
        errors = [result.error for result in run.results if result.error]
        passes = _passes(source, run)
        if not any(each.summary.coverage.fasteners or each.summary.coverage.surface for each in passes):
            raise InputError(errors[0] if errors else f"{source.name}: it shows nothing that lies on the reference")
        return SoundRun(source, passes, placer.placements, [*errors, *run.cuts])

    def with_faults(
        self, sound: SoundRun, faults: Mapping[Pose, PlantedFault]
    ) -> tuple[dict[str, TrialPass], list[Pose]]:
        """Its passes by name, and the places whose faults have gone into each pass that shows them."""
        placed = {each: fault for place, fault in faults.items() for each in sound.placements[place]}
        used = set[PlaceInScan]()

        def planted(frame: Frame) -> Frame:
            try:
                prepared = self.engine.pipeline.prepare(frame.with_points)
                declared = as_declared(prepared, self.reference.origin_mm, self.engine.poses)
            except InputError:  # the engine reports that
                return frame
            frame, placements = with_faults(prepared, declared, placed)
            used.update(placements)
            return frame

        passes = self.passes_of(sound.source, planted)
        return passes, [place for place in faults if used.issuperset(sound.placements[place])]

    def passes_of(self, source: PassSource, before: Callable[[Frame], Frame] | None = None) -> dict[str, TrialPass]:
        """By name. Each frame first goes through `before`."""
        return {each.name: each for each in _passes(source, self._run(source, before=before))}

    def _run(self, source: PassSource, **settings: Any) -> InspectionRun:
        own = {each.name: getattr(self.engine, each.name) for each in fields(Engine) if each.init}
        run = InspectionRun(_HookedEngine(**own | settings), self.config, history="none")
        for _ in run.results_of(source.read()):
            pass
        return run


@dataclass(frozen=True, eq=False)
class _Placer:
    source: PassSource
    spots: Places[Pose]
    _found: defaultdict[Pose, list[PlaceInScan | None]] = field(default_factory=lambda: defaultdict(list))

    def add(self, prepared: PreparedFrame, inspection: Inspection) -> None:
        # Frames that show nothing may well be the same.
        if inspection.is_registered and frame_digest(prepared) in inspection.reference.made_from:
            raise InputError(
                f"{self.source.name}: {inspection.reference.name} was made from this scan, so its figures would be"
                " too good. Give passes that the reference was not made from"
            )
        for look, candidates in traced_looks(inspection):
            self._found[look.head].append(head_placement(look, candidates))
        for spot, traced in traced_places(inspection, self.spots):
            self._found[spot].append(spot_placement(spot, traced))

    @property
    def placements(self) -> dict[Pose, list[PlaceInScan]]:
        """A fault that one look lacked would count as missed, so one failure leaves its place out."""
        return {place: list(filter(None, found)) for place, found in self._found.items() if all(found)}


def _passes(source: PassSource, run: InspectionRun) -> list[TrialPass]:
    summaries = [each for each in run.summaries if each.verdicts]
    if len(summaries) == 1:
        return [TrialPass(source.name, source, summaries[0])]
    passes, labels = [], Counter[object]()
    for summary in summaries:
        label = summary.pass_label
        labels[label] += 1
        words = [source.name, "pass", label, f"({labels[label]})" if label is None or labels[label] > 1 else None]
        passes.append(TrialPass(" ".join(str(word) for word in words if word is not None), source, summary))
    return passes
