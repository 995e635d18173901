"""A reference from scans of a sound part, or from its file."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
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
from boltsight.inspection.building.overlaps import TOUCHING_MM, lies_exactly, with_border
from boltsight.inspection.fusion import Fusion
from boltsight.inspection.inspect import inspect_frame
from boltsight.inspection.inspector import Inspector
from boltsight.inspection.measurement.angles import angle_evidence
from boltsight.inspection.registration.rigid.alignment import RegistrationFailure, count_unmatched
from boltsight.inspection.registration.rigid.searched import Poses, SearchedFrame, as_declared
from boltsight.inspection.results import Inspection
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Limits, Reference, storage

# A scan of which this share touches the earlier ones has to agree with them. Less may be only a shared border.
_TOUCHING_SHARE = 0.3
# The log-likelihood ratio under which a scan's bolts stand at other angles: about one head that disagrees.
_OTHER_ANGLES = -1.0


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
    """The first pass lies where it is declared to. Later scans and passes are laid on it, and fill its gaps.

    `earlier` hands on its frame, ids, limits, stretches, and added and struck bolts. A bolt of its takes the state
    that these frames show only if it has not moved, or if its id is `accepted`.
    """
    if unknown := [each for each in accepted if not earlier or each not in earlier.by_id]:
        raise InputError(f"{earlier.name if earlier else name}: it has no bolt {unknown[0]!r} to accept")
    maker = None
    for frame in frames:
        with _naming(frame):
            prepared = pipeline.prepare(frame)
            if maker is None:
                draft = _empty_draft(name, prepared, earlier, with_sites, poses or {})
                maker = _Maker(pipeline, draft, earlier, poses or {})
            maker.add(prepared)
    if maker is None:
        raise InputError(f"{name}: no bolts were found, so it cannot be a reference")
    made = maker.finished()
    return with_earlier_ids(made, maker.since_earlier, accepted) if maker.since_earlier else with_ids(made)


@contextmanager
def _naming(frame: Frame) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{frame.source}: {error}" if frame.source else str(error)) from error


def _empty_draft(name: str, first: PreparedFrame, earlier: Reference | None, with_sites: bool, poses: Poses) -> Draft:
    if earlier:
        return Draft(name, earlier.units, earlier.origin_mm, earlier.limits, with_sites)
    origin_mm = as_declared(first, np.zeros(3), poses).shift
    return Draft(name, first.frame.units or "mm", origin_mm, Limits(), with_sites)


@dataclass
class _Run:
    """One scanner's profiles in one pass."""

    source: str | None
    #: None for a run that lies as it is declared.
    inspector: Inspector | None
    is_placed: bool = False


class _Maker:
    """Decides where each frame lies, and adds it to the draft there."""

    def __init__(self, pipeline: Pipeline, draft: Draft, earlier: Reference | None, poses: Poses) -> None:
        self._pipeline = pipeline
        self._draft = draft
        self._poses = poses
        #: In a renewal: what the frames have shown of the earlier reference.
        self.since_earlier = Fusion(earlier) if earlier else None
        # The pass id of the first run.
        self._first_pass: str | None = None
        self._runs = list[_Run]()
        # By sensor.
        self._present_runs = dict[str | None, _Run]()
        self._last_frames = dict[str | None, tuple[PreparedFrame, Transform]]()
        # Why a frame of a run could not be searched.
        self._search_error: InputError | None = None

    def add(self, prepared: PreparedFrame) -> None:
        if STACKED in prepared.frame.header:
            self._add_profiles(prepared)
        elif self.since_earlier:
            self._add_renewing_scan(prepared)
        else:
            self._add_scan(prepared)

    def finished(self) -> Reference:
        for run in self._runs:
            if run.inspector and not run.is_placed:
                cause = "a pass does not match the scans before it. Is it of another vehicle?"
                raise InputError(f"{run.source or 'it'}: {cause}")
        made = self._draft.reference()
        if not made.bolts:
            cause = f": {self._search_error}" if self._search_error else ""
            raise InputError(f"{made.name}: no bolts were found, so it cannot be a reference{cause}")
        return made

    def _add_profiles(self, prepared: PreparedFrame) -> None:
        frame = prepared.frame
        if frame.header[STACKED]["first"] or frame.tags.sensor not in self._present_runs:
            self._begin_run(frame)
        run = self._present_runs[frame.tags.sensor]
        if run.inspector:
            run.is_placed |= bool(self._add_registered(run.inspector, prepared).scans)
            return
        try:
            self._add_as_declared(self._searched(prepared))
        except InputError as error:  # as before the vehicle has come
            self._search_error = error

    def _begin_run(self, frame: Frame) -> None:
        """Each scanner's first run of the first pass lies as it is declared."""
        if self._present_runs:
            is_first = frame.tags.pass_id == self._first_pass and frame.tags.sensor not in self._present_runs
        else:
            self._first_pass = frame.tags.pass_id
            is_first = not self._draft.surface.tiles
        run = _Run(frame.source, None if is_first and not self.since_earlier else self._new_inspector())
        self._runs.append(run)
        self._present_runs[frame.tags.sensor] = run

    def _add_renewing_scan(self, prepared: PreparedFrame) -> None:
        sensor = prepared.frame.tags.sensor
        run = self._present_runs.get(sensor)
        inspector = run.inspector if run and run.inspector else self._new_inspector()
        self._present_runs[sensor] = _Run(prepared.frame.source, inspector)
        self._add_registered(inspector, prepared)

    def _add_scan(self, prepared: PreparedFrame) -> None:
        """Where it says that it is, unless it shares enough with what there is to be placed better."""
        searched = self._searched(prepared)
        declared = searched.as_declared(self._draft.origin_mm)
        points = declared(searched.surface.points)
        is_touching = self._draft.surface.about(points, TOUCHING_MM).reaches(points, TOUCHING_MM)
        if is_touching.any() and not lies_exactly(searched, declared, points[is_touching], self._draft):
            inspector = self._new_inspector(alone=True)
            try:
                self._add_registered(inspector, prepared)
                return
            except RegistrationFailure as failure:
                differs = is_touching.mean() > _TOUCHING_SHARE and not failure.apart
                if differs or count_unmatched(declared, searched, inspector.reference):
                    raise InputError(
                        "lies over the scans before it, but does not match them."
                        " Is it another part, or in another frame?"
                    ) from None
        self._add_as_declared(self._with_border(searched, declared))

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

    def _add_registered(self, inspector: Inspector, prepared: PreparedFrame) -> Inspection:
        inspection = inspect_frame(inspector, prepared)
        if self.since_earlier:
            self.since_earlier.add(inspection.seen)
        elif sum(angle_evidence(look.measurement) for look in inspection.seen.looks) < _OTHER_ANGLES:
            # Nothing loosens between the scans of one reference, so bolts at other angles are other bolts.
            raise RegistrationFailure("its bolts stand at other angles. Is it another part?")
        for scan in inspection.scans:
            with suppress(InputError):  # a piece with too few points to search
                laid = self._pipeline.prepare(Frame(scan.in_reference(), "mm"))
                searched = SearchedFrame(self._pipeline, laid, None, {})
                shift = searched.as_declared(np.zeros(3))
                self._draft.add(searched, shift, scan.levelled(shift.moved(searched.solid_points)))
        return inspection

    def _searched(self, prepared: PreparedFrame) -> SearchedFrame:
        return SearchedFrame(self._pipeline, prepared, None, self._poses)

    def _new_inspector(self, *, alone: bool = False) -> Inspector:
        reference = self.since_earlier.reference if self.since_earlier else self._draft.reference()
        return Inspector(self._pipeline, reference, self._poses, alone=alone, keeps_scans=True)
