"""A reference from scans of a sound part, or from its file."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats import ReadOptions, is_scan, read_frames
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame
from boltsight.geometry.transforms import Transform
from boltsight.inspection.building.drafting import Draft
from boltsight.inspection.building.editing import open_reference, take_head
from boltsight.inspection.fusion import Fusion
from boltsight.inspection.inspect import inspect_frame
from boltsight.inspection.inspector import Inspector
from boltsight.inspection.measurement.angles import angle_evidence
from boltsight.inspection.registration.rigid.alignment import RegistrationFailure, count_unmatched
from boltsight.inspection.registration.rigid.matching import same_angle
from boltsight.inspection.registration.rigid.searched import Poses, SearchedFrame, as_declared
from boltsight.inspection.results import Inspection
from boltsight.inspection.verdicts import Observation, decide
from boltsight.inspection.verdicts.trends import is_creeping
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Expected, Limits, Reference, storage
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.places import Places

# A scan of which this share comes this close to the earlier ones has to agree with them.
_TOUCHING_SHARE, _TOUCHING_MM = 0.3, 10.0
# It lies exactly where it says if this share of what is over the earlier ones, and each head, is within this many mm.
_EXACT_SHARE, _EXACT_MM = 0.85, 0.8
# So much of a scanner's last frame is searched again with its next, so that no head is lost between the two.
_BORDER_MM = 70.0
# Bolts whose places along the travel differ by less than this are numbered across.
_ABREAST_MM = 12.0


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
            maker = maker or _Maker(
                pipeline, _blank(name, prepared, earlier, with_sites, poses or {}), earlier, poses or {}
            )
            maker.add(prepared)
    if maker and maker.unplaced:
        raise InputError(f"{maker.unplaced}: a pass does not match the scans before it. Is it of another vehicle?")
    if maker is None or not maker.draft.heads:
        raise InputError(f"{name}: no bolts were found, so it cannot be a reference{maker.shortfall if maker else ''}")
    return _with_ids(maker.draft.reference(), maker.since, set(accepted))


@contextmanager
def _naming(frame: Frame) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{frame.source}: {error}" if frame.source else str(error)) from error


def _blank(name: str, first: PreparedFrame, earlier: Reference | None, with_sites: bool, poses: Poses) -> Draft:
    if earlier:
        return Draft(name, earlier.units, earlier.origin_mm, earlier.limits, with_sites)
    return Draft(name, first.frame.units or "mm", as_declared(first, np.zeros(3), poses).shift, Limits(), with_sites)


class _Maker:
    def __init__(self, pipeline: Pipeline, draft: Draft, earlier: Reference | None, poses: Poses) -> None:
        self._pipeline, self.draft, self._poses = pipeline, draft, poses
        #: What has changed since the earlier reference, and why a frame of a run could not be searched.
        self.since, self.shortfall = Fusion(earlier) if earlier else None, ""
        # By sensor: the inspector of its present run, or None while that lies as declared; and its last frame.
        self._runs = dict[str | None, Inspector | None]()
        self._last = dict[str | None, tuple[PreparedFrame, Transform]]()
        self._first_pass: list[str | None] = []
        self._adrift = dict[Inspector, str | None]()

    @property
    def unplaced(self) -> str | None:
        """The source of a run of which nothing could be placed."""
        return next((source for source in self._adrift.values() if source), None)

    def add(self, prepared: PreparedFrame) -> None:
        frame, sensor = prepared.frame, prepared.frame.tags.sensor
        if stacked := frame.header.get(STACKED):
            if stacked["first"] or sensor not in self._runs:
                self._first_pass = self._first_pass or [frame.tags.pass_id]
                is_first = [frame.tags.pass_id] == self._first_pass and sensor not in self._runs
                is_first &= bool(self._runs) or not self.draft.surface.tiles
                self._runs[sensor] = None if is_first and not self.since else self._inspector()
            if inspector := self._runs[sensor]:
                inspection = self._place(inspector, prepared)
                if inspection.scans or inspector not in self._adrift:
                    self._adrift[inspector] = None if inspection.scans else frame.source or "it"
            else:
                try:
                    self._as_declared(SearchedFrame(self._pipeline, prepared, None, self._poses))
                except InputError as error:  # as before the vehicle has come
                    self.shortfall = f": {error}"
        elif self.since:
            self._runs[sensor] = inspector = self._runs.get(sensor) or self._inspector()
            self._place(inspector, prepared)
        else:
            self._add_scan(prepared)

    def _inspector(self, *, alone: bool = False) -> Inspector:
        reference = self.since.reference if self.since else self.draft.reference()
        return Inspector(self._pipeline, reference, self._poses, alone=alone, keeps_scans=True)

    def _add_scan(self, prepared: PreparedFrame) -> None:
        """Where it says that it is, unless it shares enough with what there is to be placed better."""
        searched = SearchedFrame(self._pipeline, prepared, None, self._poses)
        declared = searched.as_declared(self.draft.origin_mm)
        points = declared(searched.surface.points)
        surface = self.draft.surface.about(points, _TOUCHING_MM)
        touching = surface.reaches(points, _TOUCHING_MM)
        if touching.any() and not self._is_exact(searched, declared, points[touching]):
            try:
                self._place(inspector := self._inspector(alone=True), prepared)
                return
            except RegistrationFailure as misfit:
                differs = touching.mean() > _TOUCHING_SHARE and not misfit.apart
                if differs or count_unmatched(declared, searched, inspector.reference):
                    raise InputError(
                        "lies over the scans before it, but does not match them."
                        " Is it another part, or in another frame?"
                    ) from None
        self._as_declared(self._with_border(searched, declared))

    def _is_exact(self, searched: SearchedFrame, declared: Transform, touching: np.ndarray) -> bool:
        surface = self.draft.surface.about(touching, _TOUCHING_MM)
        nearest, squares = (each[:, 0] for each in surface.index.nearest(touching, 1))
        off = abs(np.vecdot(touching - surface.points[nearest], surface.normals[nearest]))
        is_over = squares - off**2 < 4
        for head in (head.transformed(declared) for head in searched.heads):
            twins = [other for other in self.draft.heads.about(head) if other.is_at(head)]
            if not twins and surface.reaches(head.center[None] - head.depth * head.axis, head.radius / 2)[0]:
                return False
            if any(
                np.linalg.norm(t.center - head.center) > 2 * _EXACT_MM or same_angle(t, head) is False for t in twins
            ):
                return False
        return not is_over.any() or bool(np.mean(off[is_over] < _EXACT_MM) > _EXACT_SHARE)

    def _with_border(self, searched: SearchedFrame, declared: Transform) -> SearchedFrame:
        """With the points of the sensor's last frame that lie just beside this one."""
        prepared, sensor = searched.prepared, searched.frame.tags.sensor
        last, self._last[sensor] = self._last.get(sensor), (prepared, declared)
        if last is None:
            return searched
        cloud, (low, high) = prepared.cloud, searched.bounds
        points = declared.inverse.after(last[1]).moved(last[0].cloud.points)
        beyond = np.maximum(low - points, points - high)[:, np.argsort(high - low)[1:]].max(axis=1)
        border = points[(beyond > 0) & (beyond < _BORDER_MM)]
        if not len(border) or beyond.min() < -_BORDER_MM:
            return searched
        both = np.concatenate([cloud.points, border]) / np.float64(cloud.mm_per_unit) + cloud.origin
        return SearchedFrame(
            self._pipeline, self._pipeline.prepare(replace(searched.frame, points=both)), None, self._poses
        )

    def _as_declared(self, searched: SearchedFrame) -> None:
        declared = searched.as_declared(self.draft.origin_mm)
        self.draft.add(searched, declared, declared.moved(searched.solid_points))

    def _place(self, inspector: Inspector, prepared: PreparedFrame) -> Inspection:
        inspection = inspect_frame(inspector, prepared)
        if self.since:
            self.since.add(inspection.seen)
        elif sum(angle_evidence(look.measurement) for look in inspection.seen.looks) < -1:
            # Nothing loosens between the scans of one reference, so bolts at other angles are other bolts.
            raise RegistrationFailure("its bolts stand at other angles. Is it another part?")
        for placed in inspection.scans:
            with suppress(InputError):  # a piece with too few points to search
                searched = SearchedFrame(
                    self._pipeline, self._pipeline.prepare(Frame(placed.in_reference(), "mm")), None, {}
                )
                shift = searched.as_declared(np.zeros(3))
                self.draft.add(searched, shift, placed.levelled(shift.moved(searched.solid_points)))
        return inspection


def _with_ids(made: Reference, since: Fusion | None, accepted: set[str]) -> Reference:
    heads, bolts, struck = Places(made.by_head), list[Expected](), list[MeasuredHead]()
    if since:
        observations = decide(since.seen, since.reference, "outside").observations
        for old, seen in zip(since.reference.bolts, observations, strict=False):
            now = take_head(heads, old.head) or (seen.look.head_as_measured if seen.look else None)
            bolts.append(_renewed(old, now, None if old.id in accepted else seen))
        struck = [head for false in since.reference.struck_out if (head := take_head(heads, false))]
        made = replace(made, stretches=since.reference.stretches, taken_over=since.changes)
    taken = {bolt.id for bolt in bolts}
    names = (name for number in count(1) if (name := f"B{number}") not in taken)
    order = _along(list(heads), made.travel) if made.is_long else _tour(list(heads))
    bolts += [Expected(name, head, made.limits) for head, name in zip(order, names, strict=False)]
    return replace(made, bolts=bolts, struck_out=struck)


def _renewed(old: Expected, now: MeasuredHead | None, seen: Observation | None) -> Expected:
    """`seen` is None where it is accepted, whatever it is."""
    if seen and old.measured:
        # One that lacks an angle can never be `ok`, and a finer scan is what it needs.
        change = seen.finding
        is_still = change.verdict == "ok" or (change.cause == "imprecise" and old.lack)
        if not (now and is_still) or is_creeping(change, old.limits):
            return replace(old, retained=f"{change.verdict}, {change.reason}")
    return Expected(old.id, now or replace(old.head.bare, corner=None, height=None), old.limits, now is not None)


def _along(heads: Sequence[MeasuredHead], travel: int) -> Iterator[MeasuredHead]:
    ordered = sorted(heads, key=lambda head: head.center[travel])
    while ordered:
        abreast = sum(head.center[travel] < ordered[0].center[travel] + _ABREAST_MM for head in ordered[:64])
        yield from sorted(ordered[:abreast], key=lambda head: np.delete(head.center, travel).sum())
        del ordered[:abreast]


def _tour(heads: Sequence[MeasuredHead]) -> Iterator[MeasuredHead]:
    """From one corner, each time on to the nearest, so that ids run along a row or round a circle."""
    left, ahead = Places(heads), sorted(heads, key=lambda head: head.center.sum())[:1]
    while ahead:
        yield (head := ahead[0])
        left.remove(head)
        ahead = left.nearest(head.center, 1)
