"""A reference from scans of a sound part, or from its file."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import compress
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats import ReadOptions, is_scan, read_frames
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame
from boltsight.geometry.transforms import Transform
from boltsight.inspection.building.drafting import Draft
from boltsight.inspection.building.editing import open_reference
from boltsight.inspection.building.ids import with_earlier_ids, with_ids
from boltsight.inspection.building.later_passes import LaterPass
from boltsight.inspection.building.overlaps import lies_exactly, with_border
from boltsight.inspection.building.repeatability import SoundReadings
from boltsight.inspection.certainty import CLEAR_MAJORITY, LIKELY
from boltsight.inspection.fusion import Fusion
from boltsight.inspection.inspect import inspect_frame
from boltsight.inspection.inspector import Inspector
from boltsight.inspection.measurement import Look
from boltsight.inspection.measurement.angles import angle_evidence
from boltsight.inspection.measurement.locks import has_lock
from boltsight.inspection.registration.rigid.agreement import ELSEWHERE_MM
from boltsight.inspection.registration.rigid.alignment import RegistrationFailure, count_unmatched
from boltsight.inspection.registration.rigid.searched import Poses, SearchedFrame, as_declared
from boltsight.inspection.registration.rows import sample_of
from boltsight.inspection.repeats import frame_digest
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Expected, Limits, Reference, storage
from boltsight.threads import parallel_map


def load_reference(
    path: Path, pipeline: Pipeline, options: ReadOptions | None = None, poses: Poses | None = None
) -> Reference:
    """A stored reference, or one made on the spot from an earlier scan."""
    if storage.is_stored(path) or not (is_scan(path) or path.is_dir()):
        reference = open_reference(path, pipeline)
    else:
        frames = read_frames(path, options or ReadOptions())
        reference = make_reference(pipeline, frames, path.name, with_sites=False, poses=poses)
    return replace(reference, sha256=digest_of(path))


def digest_of(path: Path) -> str:
    """Of a file, or of a folder's files."""
    digest = hashlib.sha256()
    for file in filter(Path.is_file, sorted(path.iterdir())) if path.is_dir() else [path]:
        with file.open("rb") as content:
            hashlib.file_digest(content, lambda: digest)
    return digest.hexdigest()


def make_reference(
    pipeline: Pipeline,
    frames: Iterable[Frame],
    name: str = "the reference",
    earlier: Reference | None = None,
    accepted: Collection[str] = (),
    *,
    with_sites: bool = True,
    poses: Poses | None = None,
) -> Reference:
    """The first pass lies where it is declared to. Later ones are laid on it, and show what else is normal.

    `earlier` hands on its frame, ids, limits, stretches, and added and struck bolts. A bolt of its takes the state
    that these frames show only if it has not moved, or if its id is `accepted`.
    """
    if unknown := [each for each in accepted if not earlier or each not in earlier.by_id]:
        raise InputError(f"{earlier.name if earlier else name}: it has no bolt {unknown[0]!r} to accept")
    maker = None
    digests = set(earlier.made_from if earlier else ())
    for frame in frames:
        if frame.tags.ends_pass and not frame.count:
            continue
        with _naming(frame.source):
            prepared = pipeline.prepare(frame)
            if maker is None:
                draft = _empty_draft(name, prepared, earlier, with_sites, poses or {})
                maker = _Maker(pipeline, draft, earlier, poses or {})
        maker.add(prepared)
        digests.add(frame_digest(prepared))
    if maker is None:
        raise InputError(f"{name}: no bolts were found, so it cannot be a reference")
    made = replace(maker.finished(), made_from=frozenset(digests))
    made = with_earlier_ids(made, maker.since_earlier, accepted) if maker.since_earlier else with_ids(made)
    return _with_locks_listed(made)


def _with_locks_listed(made: Reference) -> Reference:
    """Glare can hide a lock, which is then never checked. A castle nut has one, and a wire ties two like neighbours."""
    heads = [bolt.head for bolt in made.bolts if bolt.measured]
    locked = set(compress(heads, parallel_map(partial(has_lock, spacing=made.spacing), heads)))

    def listed(bolt: Expected) -> Expected:
        if bolt.head in locked:
            return replace(bolt, lock="checked")
        # Itself, and one to each side.
        near = made.seats.nearest(bolt.head.center, 3)
        is_likely = bolt.head.kind == "castle_nut" or any(
            each in locked and each.kind == bolt.head.kind for each in near
        )
        return replace(bolt, lock="likely") if is_likely else bolt

    return replace(made, bolts=[listed(bolt) for bolt in made.bolts])


@contextmanager
def _naming(source: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}" if source else str(error)) from error


def _empty_draft(name: str, first: PreparedFrame, earlier: Reference | None, with_sites: bool, poses: Poses) -> Draft:
    if earlier:
        draft = Draft(name, earlier.units, earlier.origin_mm, earlier.limits, with_sites)
        draft.caps += earlier.caps
        return draft
    origin_mm = as_declared(first, np.zeros(3), poses).shift
    return Draft(name, first.frame.units or "mm", origin_mm, Limits(), with_sites)


@dataclass
class _Run:
    """What one scanner shows of one pass that is laid on what there is."""

    source: str | None
    inspector: Inspector
    later_pass: LaterPass
    is_placed: bool = False
    #: The log-likelihood ratio that its heads are the stored ones.
    angle_evidence: float = 0.0
    looks: list[Look] = field(default_factory=list)


class _Maker:
    """Decides where each frame lies, and adds it to the draft there."""

    def __init__(self, pipeline: Pipeline, draft: Draft, earlier: Reference | None, poses: Poses) -> None:
        self._pipeline = pipeline
        self._draft = draft
        self._poses = poses
        #: In a renewal: what the frames have shown of the earlier reference.
        self.since_earlier = Fusion(earlier) if earlier else None
        self._readings = SoundReadings()
        # The pass id of the first run.
        self._first_pass: str | None = None
        # By sensor: its present run of profiles, or None while that lies as it is declared.
        self._runs = dict[str | None, _Run | None]()
        # By sensor, for scans that are no profiles.
        self._renewing = dict[str | None, Inspector]()
        self._last_frames = dict[str | None, tuple[PreparedFrame, Transform]]()
        # Why a frame of a run could not be searched.
        self._search_error: InputError | None = None

    def add(self, prepared: PreparedFrame) -> None:
        frame = prepared.frame
        stacked = frame.header.get(STACKED)
        if stacked and (stacked["first"] or frame.tags.sensor not in self._runs):
            self._begin_run(frame)
        with _naming(frame.source):
            if stacked:
                self._add_profiles(prepared)
            elif self.since_earlier:
                self._add_renewing_scan(prepared)
            else:
                self._add_scan(prepared)

    def finished(self) -> Reference:
        for sensor in list(self._runs):
            self._end_run(sensor)
        made = self._so_far()
        if not made.bolts:
            cause = f": {self._search_error}" if self._search_error else ""
            raise InputError(f"{made.name}: no bolts were found, so it cannot be a reference{cause}")
        return replace(made, bolts=[replace(bolt, head=self._readings.taught(bolt.head)) for bolt in made.bolts])

    def _add_profiles(self, prepared: PreparedFrame) -> None:
        if run := self._runs[prepared.frame.tags.sensor]:
            self._add_to(run, prepared)
            return
        try:
            self._add_as_declared(self._searched(prepared))
        except InputError as error:  # as before the vehicle has come
            self._search_error = error

    def _begin_run(self, frame: Frame) -> None:
        """Each scanner's first run of the first pass lies as it is declared."""
        sensor = frame.tags.sensor
        if self._runs:
            is_first = frame.tags.pass_id == self._first_pass and sensor not in self._runs
        else:
            self._first_pass = frame.tags.pass_id
            is_first = not self._draft.surface.tiles
        self._end_run(sensor)
        if self.since_earlier or not is_first:
            self._runs[sensor] = _Run(frame.source, self._new_inspector(), LaterPass(self._pipeline, self._draft))

    def _end_run(self, sensor: str | None) -> None:
        run = self._runs.get(sensor)
        self._runs[sensor] = None
        if run is None:
            return
        with _naming(run.source):
            if not run.is_placed:
                raise InputError("a pass does not match the scans before it. Is it of another vehicle?")
            self._join(run)

    def _add_renewing_scan(self, prepared: PreparedFrame) -> None:
        sensor = prepared.frame.tags.sensor
        if sensor not in self._renewing:
            self._renewing[sensor] = self._new_inspector()
        self._add_registered_scan(self._renewing[sensor], prepared)

    def _add_scan(self, prepared: PreparedFrame) -> None:
        """Where it says that it is, unless it shares enough with what there is to be placed better."""
        declared = as_declared(prepared, self._draft.origin_mm, self._poses)
        # A scan that is registered is searched once it lies in its place.
        searched = cache(partial(self._searched, prepared))
        if self._repeats(declared(sample_of(prepared.cloud.points))) or self._is_misplaced(searched(), declared):
            inspector = self._new_inspector(alone=True)
            try:
                self._add_registered_scan(inspector, prepared)
                return
            except RegistrationFailure as failure:
                # A scan that lies mostly elsewhere may only share a border.
                shared = self._are_touching(declared(searched().surface.points)).mean()
                differs = shared > 1 - CLEAR_MAJORITY and not failure.apart
                if differs or count_unmatched(declared, searched(), inspector.reference):
                    raise InputError(
                        "lies over the scans before it, but does not match them."
                        " Is it another part, or in another frame?"
                    ) from None
        self._add_as_declared(self._with_border(searched(), declared))

    def _repeats(self, points: np.ndarray) -> bool:
        """Whether a scan goes over most of a vehicle again. Its parts may have moved, however exactly the rest lies."""
        so_far = self._draft.surface_alone()
        if not (len(points) and so_far.is_long):
            return False
        places = points[self._are_touching(points), so_far.travel]
        length_mm = np.ptp(so_far.surface.bounds[:, so_far.travel])
        return bool(len(places) and np.ptp(places) > length_mm / 2)

    def _is_misplaced(self, searched: SearchedFrame, declared: Transform) -> bool:
        """Whether it touches what there is, and does not agree with that."""
        points = declared(searched.surface.points)
        touching = points[self._are_touching(points)]
        return bool(len(touching)) and not lies_exactly(searched, declared, touching, self._draft)

    def _are_touching(self, points: np.ndarray) -> np.ndarray:
        return self._draft.surface.about(points, ELSEWHERE_MM).reaches(points, ELSEWHERE_MM)

    def _with_border(self, searched: SearchedFrame, declared: Transform) -> SearchedFrame:
        sensor = searched.frame.tags.sensor
        last = self._last_frames.get(sensor)
        self._last_frames[sensor] = (searched.prepared, declared)
        if last is None:
            return searched
        last_frame, last_declared = last
        widened = with_border(searched, last_frame, declared.inverse.after(last_declared))
        return self._searched(self._pipeline.prepare(widened)) if widened else searched

    def _add_as_declared(self, searched: SearchedFrame) -> None:
        declared = searched.as_declared(self._draft.origin_mm)
        self._draft.add(searched, declared, declared.moved(searched.solid_points))

    def _add_registered_scan(self, inspector: Inspector, prepared: PreparedFrame) -> None:
        run = _Run(prepared.frame.source, inspector, LaterPass(self._pipeline, self._draft))
        self._add_to(run, prepared)
        self._join(run)

    def _add_to(self, run: _Run, prepared: PreparedFrame) -> None:
        inspection = inspect_frame(run.inspector, prepared)
        if self.since_earlier:
            self.since_earlier.add(inspection.seen)
        else:
            run.looks += [
                each.look.without_points
                for each in inspection.verdicts.observations
                if each.look and each.finding.cause != "doubted"
            ]
        run.is_placed |= bool(inspection.scans)
        run.angle_evidence += sum(angle_evidence(look.measurement) for look in inspection.seen.looks)
        run.later_pass.add_left_out_screws(inspection.seen.looks)
        for scan in inspection.scans:
            run.later_pass.add(scan)

    def _join(self, run: _Run) -> None:
        # Nothing loosens between the scans of one reference, so bolts at other angles are other bolts.
        if run.angle_evidence < -LIKELY / 2 and not self.since_earlier:
            raise RegistrationFailure("its bolts stand at other angles. Is it another part?")
        self._readings.add(run.looks)
        run.later_pass.join()

    def _so_far(self) -> Reference:
        self._draft.add_caps(self._draft.heads, self._draft.spacing, self._pipeline)
        return self._draft.reference()

    def _searched(self, prepared: PreparedFrame) -> SearchedFrame:
        return SearchedFrame(self._pipeline, prepared, None, self._poses)

    def _new_inspector(self, *, alone: bool = False) -> Inspector:
        reference = self.since_earlier.reference if self.since_earlier else self._so_far()
        return Inspector(self._pipeline, reference, self._poses, alone=alone, keeps_scans=True)
