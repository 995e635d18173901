"""The models and references, which a reload replaces, and the work on one frame."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from boltsight.bolts.finder import ALL_YS
from boltsight.config import Config
from boltsight.errors import NO_MEMORY, InputError
from boltsight.formats.wire import profiles
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.frame import MM_PER_UNIT, NO_POINTS, Frame
from boltsight.geometry.transforms import Transform
from boltsight.inference.driver import NO_DRIVER
from boltsight.inspection import Inspector, inspect_frame, load_reference
from boltsight.inspection.building.making import digest_of
from boltsight.inspection.fusion import Symptom
from boltsight.inspection.inspector import UpsideDown
from boltsight.inspection.recognition.outlines import Atlas
from boltsight.inspection.registration.rigid.alignment import RegistrationFailure
from boltsight.inspection.registration.rigid.searched import Poses
from boltsight.inspection.warm_up import warm_up_inspection
from boltsight.pipeline import Pipeline, PreparedFrame, timed
from boltsight.reference import Reference
from boltsight.result import Result
from boltsight.station import views
from boltsight.station.outcomes import IDLE, Examined, failed
from boltsight.station.seams import own_ys

BEHIND = "the daemon is behind the scanner"
NO_REFERENCE = "the header names no part, and there is no default reference"
UNREGISTERED = "it shows nothing that lies on the reference"


@dataclass(frozen=True, eq=False)
class Engine:
    pipeline: Pipeline
    #: By part. That under None is for frames that name none, and for all frames while no part is listed.
    references: Mapping[str | None, Reference] = field(default_factory=dict)
    poses: Poses = field(default_factory=dict)
    #: Whether each inspection keeps its registered scans, with all their points.
    keeps_scans: bool = False
    #: The settings and the models that its pipeline and its references were loaded with.
    loaded_with: object = None
    # By a scanner's pose, in mm.
    _atlases: dict[bytes, Atlas] = field(default_factory=dict, init=False)

    @classmethod
    def load(cls, config: Config, in_use: "Engine | None" = None) -> Self:
        """What has not changed is taken over from the one `in_use`, which recent passes keep alive anyway."""
        paths = config.inspection.paths
        if paths and config.task == "objects":
            raise InputError("an inspection needs bolts, but the task is objects")
        if (folder := config.inspection.folder) and not folder.is_dir():
            raise InputError(f"{folder}: inspection.folder must be a folder, which may be empty")
        if not (paths or folder) and config.task == "inspect":
            raise InputError("the task is inspect, but there is no inspection.reference and no inspection.parts")
        pipeline, kept = config.pipeline(), dict[tuple[str, str | None], Reference]()
        loaded_with = config.model_dump(exclude={"inspection"}), cls(pipeline).models
        if in_use and in_use.loaded_with == loaded_with:
            pipeline, kept = in_use.pipeline, {(each.name, each.sha256): each for each in in_use.references.values()}

        @cache
        def reference_at(path: Path) -> Reference:
            unchanged = kept.get((path.name, digest_of(path))) if kept and path.is_file() else None
            return unchanged or load_reference(path, pipeline, config.read_options(), config.poses)

        return cls(
            pipeline, {part: reference_at(path) for part, path in paths.items()}, config.poses, loaded_with=loaded_with
        )

    @property
    def models(self) -> dict[str, dict[str, str]]:
        return {task: {"provider": each.provider, "sha256": each.sha256} for task, each in self.pipeline.models.items()}

    @property
    def described_references(self) -> list[dict[str, Any]]:
        return [
            {"part": part, "name": each.name, "sha256": each.sha256, "bolts": len(each.bolts)}
            for part, each in self.references.items()
        ]

    @property
    def fallback(self) -> str | None:
        """Why `device: auto` did not get the GPU, or did not get TensorRT."""
        return next(filter(None, (model.fallback for model in self.pipeline.models.values())), None)

    @property
    def gpu_unused(self) -> bool:
        on_cpu = [model for model in self.pipeline.models.values() if model.provider == "cpu"]
        return any(model.fallback not in (None, NO_DRIVER) for model in on_cpu)

    def warm_up(self) -> None:
        self.pipeline.warm_up()
        profiles.warm_up()
        if self.references:
            views.warm_up()
            warm_up_inspection(self.pipeline, set(self.references.values()), self.poses)
        for sensor in self.poses or [None] if self.cuts_trains else ():
            _ = self.atlas_for(Frame(NO_POINTS, "mm", header={"sensor": sensor})).longest_plain_mm

    @property
    def types(self) -> dict[str, Reference]:
        """The references that have a part's name."""
        return {part: each for part, each in self.references.items() if part is not None}

    @property
    def cuts_trains(self) -> bool:
        """Whether profiles that name no part are a train's. A default reference takes them for itself."""
        return bool(self.references) and None not in self.references

    def atlas_for(self, frame: Frame) -> Atlas:
        """All types as that frame's scanner sees them. Without any type, it needs the frame's points."""
        mm = MM_PER_UNIT[frame.units or "mm"]
        if not self.types:
            return Atlas.empty(mm * float(np.nanmedian(frame.with_points.points[:, 0])))
        pose = frame.pose(self.poses)
        pose = np.eye(4) if pose is None else pose * (1, 1, 1, mm)
        if (key := pose[:3].tobytes()) not in self._atlases:
            if len(self._atlases) >= MAX_SENDERS:
                self._atlases.clear()
            self._atlases[key] = Atlas.of(self.types, Transform(pose[:3, :3], pose[:3, 3]))
        return self._atlases[key]

    def knows(self, part: str | None) -> bool:
        """Once parts are listed, an unknown one is refused: the default might fit it well enough to mislead."""
        return part is None or part in self.references or not self.references.keys() - {None}

    def reference_for(self, part: str | None) -> Reference | None:
        return self.references.get(part, self.references.get(None)) if self.knows(part) else None

    def inspector(
        self,
        part: str | None,
        specimen: Callable[[Reference], Reference] | None,
        *,
        alone: bool = False,
        turned: bool | None = None,
    ) -> Inspector | None:
        reference = self.reference_for(part)
        if reference is None:
            return None
        return Inspector(
            self.pipeline,
            reference,
            self.poses,
            alone=alone,
            turned=turned,
            keeps_scans=self.keeps_scans,
            takes_snapshots=True,
            specimen=specimen,
        )

    def examine(
        self, frame: Frame, inspector: Inspector | str | None, behind: bool, in_order: AbstractContextManager[None]
    ) -> Examined:
        """Search a frame, register it inside the context `in_order`, and inspect it. Nothing is raised.

        In place of an inspector it takes the reason why the frame is not inspected.
        """

        def work() -> Examined:
            pose = self.pipeline.pose_to_apply(frame)
            return replace(self._examine(frame.with_points, inspector, behind, in_order), pose=pose)

        return caught(frame, work)

    def _examine(
        self, frame: Frame, inspector: Inspector | str | None, behind: bool, in_order: AbstractContextManager[None]
    ) -> Examined:
        skip = {}
        if behind and len(self.pipeline.models) > 1:
            skip["objects"] = BEHIND
        # A still part is registered by its bolts, so it needs those in the overlap too.
        needs_all = isinstance(inspector, Inspector) and not inspector.reference.is_long
        ys = ALL_YS if needs_all else own_ys(frame.header, frame.units)
        result = self.pipeline.search(prepared := self.pipeline.prepare(frame), skip=skip, ys=ys)
        if not self.references or is_end_mark(frame):
            return Examined(result, prepared=prepared)
        if inspector is None and result.points:
            return Examined(replace(result, status="error", error=NO_REFERENCE))
        if not isinstance(inspector, Inspector):
            skipped = {**result.skipped, "inspection": inspector or IDLE}
            return Examined(replace(result, skipped=skipped), prepared=prepared)
        with timed(timings := dict[str, float](), "inspection"):
            examined = _inspect(inspector, prepared, result, in_order)
        timings["total"] = round(result.timings_ms["total"] + timings["inspection"], 2)
        return replace(examined, result=replace(examined.result, timings_ms={**result.timings_ms, **timings}))


def caught(frame: Frame, work: Callable[[], Examined]) -> Examined:
    """Whatever the work raises becomes the frame's error."""
    try:
        return work()
    except InputError as error:
        return failed(frame, str(error))
    except Exception as error:
        cause = NO_MEMORY if isinstance(error, MemoryError) else repr(error)
        return replace(failed(frame, f"detection failed: {cause}"), crash=traceback.format_exc())


def _inspect(
    inspector: Inspector, prepared: PreparedFrame, result: Result, in_order: AbstractContextManager[None]
) -> Examined:
    try:
        inspection = inspect_frame(inspector, prepared, result, in_order)
    except RegistrationFailure as error:
        symptom: Symptom = "upside_down" if isinstance(error, UpsideDown) else "unregistered"
        refused = replace(result, status="error", error=str(error))
        return Examined(refused, registration_failed=True, symptoms=frozenset([symptom]))
    except InputError as error:
        return Examined(replace(result, status="error", error=str(error)))
    if not (inspection.is_registered or inspection.seen.looks):
        return Examined(replace(result, skipped={**result.skipped, "inspection": UNREGISTERED}), inspection, prepared)
    findings, changes = inspection.in_units(result.units)
    diagnosis = inspection.verdicts.diagnosis
    result = replace(result, inspection=findings, changes=changes, diagnosis=diagnosis, warning=inspection.warning)
    return Examined(result, inspection, prepared)


def is_end_mark(frame: Frame) -> bool:
    """A sender that learns of a pass's end after its last frame says so in an empty one."""
    return frame.tags.ends_pass and not frame.count
