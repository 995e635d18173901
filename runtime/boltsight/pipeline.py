"""Points in, detections out. The daemon, the file commands, the tests and the benchmarks all come through here."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar, cast, get_args

import numpy as np

from boltsight.bolts import BoltDetector
from boltsight.bolts.detector import BoltSearch, survey_of
from boltsight.bolts.finder import ALL_YS
from boltsight.cached import cached
from boltsight.cloud import VENDOR_MARKERS, Cloud, admit
from boltsight.errors import InputError, NotSearched
from boltsight.frame import Frame, Units, Vector
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.inference import Backend, Device, Model
from boltsight.objects import ObjectDetector
from boltsight.posing import posed
from boltsight.result import Bolt, Result
from boltsight.tags import declared_pose

Task = Literal["bolts", "objects", "both", "inspect"]
Matrix = np.ndarray | Sequence[Sequence[float]]
Found = TypeVar("Found")


@dataclass(frozen=True, eq=False)
class PreparedFrame:
    """A frame with its valid points, and their index once something needs that."""

    frame: Frame
    cloud: Cloud
    admit_ms: float

    @cached
    def survey(self) -> Survey | None:
        """None where the points are too few."""
        return survey_of(self.cloud)


class Pipeline:
    """Holds the models. The same frame always gives the same result, and calls may overlap across threads.

    With `apply_pose`, a frame's detections are moved by its header's `pose`, or else by its sensor's in `poses`.
    """

    def __init__(
        self,
        task: Task = "both",
        *,
        device: Device | Backend = "auto",
        bolt_model: Path | None = None,
        object_model: Path | None = None,
        up: Vector | None = None,
        classes: Sequence[str] | None = None,
        invalid_markers: Sequence[float] = VENDOR_MARKERS,
        apply_pose: bool = False,
        poses: Mapping[str, Matrix] | None = None,
    ) -> None:
        if task not in get_args(Task):
            raise InputError(f"task must be 'bolts', 'objects', 'both' or 'inspect', not {task!r}")
        backend = device if isinstance(device, Backend) else Backend(device)
        self.task, self.markers = task, tuple(invalid_markers)
        self._applies_pose = apply_pose
        self._poses = dict(poses or {})
        self._bolts = BoltDetector(bolt_model, backend) if task != "objects" else None
        finds_objects = task in ("objects", "both")
        self._objects = ObjectDetector(object_model, backend, up=up, classes=classes) if finds_objects else None

    @property
    def models(self) -> Mapping[str, Model]:
        """The loaded models, by task."""
        detectors = {"bolts": self._bolts, "objects": self._objects}
        return {task: detector.model for task, detector in detectors.items() if detector}

    def detect(
        self,
        points: np.ndarray,
        units: str | None = None,
        *,
        viewpoint: Vector | None = None,
        skip: Mapping[str, str] | None = None,
        pose: Matrix | None = None,
    ) -> Result:
        """Search (N, C) or (rows, columns, C) points, x, y, z first.

        `skip` names tasks to leave out, with reasons. A 4 x 4 `pose` is applied to the detections.
        """
        return self.detect_frame(Frame(points, cast(Units, units), viewpoint=viewpoint), skip=skip, pose=pose)

    def detect_frame(
        self, frame: Frame, *, skip: Mapping[str, str] | None = None, pose: Matrix | None = None
    ) -> Result:
        """`detect`, with the frame's source, number, time and other header keys carried into the result."""
        matrix = self.pose_to_apply(frame) if pose is None else declared_pose({"pose": pose})
        return posed(self.search(self.prepare(frame), skip=skip), matrix)

    def pose_to_apply(self, frame: Frame) -> np.ndarray | None:
        """None where that was not asked for, or the frame has no pose."""
        return frame.pose(self._poses) if self._applies_pose else None

    def prepare(self, frame: Frame) -> PreparedFrame:
        """Admit and index a frame, once for all that is then done with it."""
        if frame.units is None:
            raise InputError("the units are not known: pass --units mm or --units m (in Python, units=...)")
        with timed(timings := dict[str, float](), "admit"):
            cloud = admit(frame.table, frame.units, frame.viewpoint, self.markers)
        return PreparedFrame(frame, cloud, timings["admit"])

    def search(
        self, prepared: PreparedFrame, *, skip: Mapping[str, str] | None = None, ys: tuple[float, float] = ALL_YS
    ) -> Result:
        """Each task's detections in a prepared frame, with no pose applied. Bolts outside `ys` may be left out."""
        frame, cloud, skipped, timings = prepared.frame, prepared.cloud, dict(skip or {}), {"admit": prepared.admit_ms}
        find_bolts = partial(self.find_bolts, prepared, ys=ys) if self.task in ("bolts", "both") else None
        search = _run("bolts", find_bolts, skipped, timings)
        find_objects = partial(self._objects.detect, cloud, search.bolts if search else ()) if self._objects else None
        objects = _run("objects", find_objects, skipped, timings)
        return Result(
            source=frame.source,
            seq=frame.seq,
            stamp_ns=frame.stamp_ns,
            units=frame.units,
            points=cloud.count,
            invalid=cloud.invalid,
            bolts=search.bolts if search else None,
            pitch_mm=search.pitch_mm if search else None,
            smallest_bolt=search.smallest if search else None,
            objects=objects,
            skipped=skipped,
            header=frame.header or None,
            timings_ms=timings | {"total": round(sum(timings.values()), 2)},
        )

    def find_bolts(self, prepared: PreparedFrame, *, ys: tuple[float, float] = ALL_YS) -> BoltSearch:
        """Raises NotSearched."""
        return self._bolt_detector.detect(prepared.cloud, prepared.survey, ys)

    def measure(self, prepared: PreparedFrame, pose: Pose, *, may_reject: bool = False) -> Bolt | None:
        """Measure a bolt about there, in the cloud's coordinates. Unless `may_reject`, it is known that one is."""
        return self.measure_each(prepared, [pose], may_reject=may_reject)[0]

    def measure_each(self, prepared: PreparedFrame, poses: Sequence[Pose], *, may_reject: bool) -> list[Bolt | None]:
        """`measure`, for several places at once."""
        if (survey := prepared.survey) is None:
            return [None] * len(poses)
        return self._bolt_detector.measure(prepared.cloud, survey, poses, may_reject=may_reject)

    @property
    def _bolt_detector(self) -> BoltDetector:
        if self._bolts is None:
            raise InputError("the task 'objects' does not look at bolts")
        return self._bolts

    def warm_up(self) -> None:
        """Compile every kernel and run every model, so that no live frame pays for it."""
        for floats in (np.float32, np.float64):
            admit(np.ones((1, 3), floats), "mm")
        for detector in (self._bolts, self._objects):
            if detector:
                detector.warm_up()


def _run(
    task: str, detect: Callable[[], Found] | None, skipped: dict[str, str], timings: dict[str, float]
) -> Found | None:
    """One task's detections; or None, with the reason put into `skipped`."""
    if detect is None:
        skipped[task] = "not requested"
    if detect is None or task in skipped:
        return None
    with timed(timings, task):
        try:
            return detect()
        except NotSearched as reason:
            skipped[task] = str(reason)
            return None


@contextmanager
def timed(timings: dict[str, float], stage: str) -> Iterator[None]:
    """Put the block's time into `timings`, in ms."""
    start = time.perf_counter()
    yield
    timings[stage] = round(1000 * (time.perf_counter() - start), 2)
