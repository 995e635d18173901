"""A reference from scans of a sound part, or from its file."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats import ReadOptions, is_scan, read_frames
from boltsight.frame import Frame
from boltsight.inspection.alignment import Misfit, align, count_unmatched
from boltsight.inspection.inspector import compare
from boltsight.inspection.merging import Merger
from boltsight.inspection.searched import SearchedFrame
from boltsight.inspection.site_search import find_sites
from boltsight.inspection.verdicts import is_creeping
from boltsight.pipeline import Pipeline
from boltsight.reference import Expected, Limits, Reference, storage
from boltsight.reference.editing import open_reference, take_head
from boltsight.reference.heads import NO_POINTS, MeasuredHead
from boltsight.reference.places import Places
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface
from boltsight.reference.transform import Transform
from boltsight.result import Finding

# A scan of which this share comes this close to the earlier ones has to agree with them.
_TOUCHING_SHARE, _TOUCHING_MM = 0.3, 10.0
# A later scan adds to the surface only where that has no point this near.
_SAME_POINT_MM = 0.8 * SURFACE_VOXEL_MM


def load_reference(path: Path, pipeline: Pipeline, options: ReadOptions | None = None) -> Reference:
    """A stored reference, or one made on the spot from an earlier scan."""
    if storage.is_stored(path) or not (is_scan(path) or path.is_dir()):
        reference = open_reference(path, pipeline)
    else:
        reference = make_reference(pipeline, read_frames(path, options or ReadOptions()), path.name, with_sites=False)
    digest = hashlib.sha256()
    for file in filter(Path.is_file, sorted(path.iterdir())) if path.is_dir() else [path]:
        with file.open("rb") as content:
            hashlib.file_digest(content, lambda: digest)
    return replace(reference, sha256=digest.hexdigest()).indexed()


def make_reference(
    pipeline: Pipeline,
    frames: Iterable[Frame],
    name: str = "the reference",
    earlier: Reference | None = None,
    accepted: Collection[str] = (),
    *,
    with_sites: bool = True,
) -> Reference:
    """From frames in one coordinate frame.

    `earlier` hands on its frame, ids, limits, and added and struck bolts. A bolt of its takes the state that these
    frames show only if it has not moved, or if its id is `accepted`.
    """
    if unknown := [each for each in accepted if not earlier or each not in earlier.by_id]:
        raise InputError(f"{earlier.name if earlier else name}: it has no bolt {unknown[0]!r} to accept")
    made, since = None, Merger(earlier) if earlier else None
    for frame in frames:
        with _naming(frame):
            prepared = pipeline.prepare(frame)
            searched = SearchedFrame(pipeline, prepared, pipeline.search(prepared, skip={"objects": "not requested"}))
            made = made or _blank(name, searched, earlier)
            placement = _renewed_placement(searched, since) if since else _placement(searched, made)
            made = _with_frame(made, searched, placement, with_sites)
    if made is None or not made.struck_out:
        raise InputError(f"{name}: no bolts were found, so it cannot be a reference")
    return _with_ids(made, since, set(accepted))


@contextmanager
def _naming(frame: Frame) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{frame.source}: {error}" if frame.source else str(error)) from error


def _blank(name: str, first: SearchedFrame, earlier: Reference | None) -> Reference:
    if earlier:
        return Reference(name, earlier.units, earlier.origin_mm, PartSurface(NO_POINTS), 0.0, earlier.limits, ())
    origin = first.as_declared(np.zeros(3)).shift
    return Reference(name, first.frame.units or "mm", origin, PartSurface(NO_POINTS), 0.0, Limits(), ())


def _renewed_placement(searched: SearchedFrame, since: Merger) -> Transform:
    """Aligned with the earlier reference. What has changed since then goes into `since`."""
    alignment = align(searched, since.reference).alignment
    since.add(compare(searched, since.reference, alignment))
    return alignment.transform


def _placement(searched: SearchedFrame, so_far: Reference) -> Transform:
    """Aligned where it shares enough with what there is, and else where it says that it is."""
    declared = searched.as_declared(so_far.origin_mm)
    if not len(so_far.surface.points):
        return declared
    try:
        trial = align(searched, so_far)
        # Nothing loosens between the scans of one reference, so bolts at other angles are other bolts.
        if trial.turned <= trial.same:
            return trial.alignment.transform
        differs = True
    except Misfit as misfit:
        differs = not misfit.apart
    touches = so_far.surface.reaches(declared(searched.surface.points), _TOUCHING_MM).mean() > _TOUCHING_SHARE
    if (touches and differs) or count_unmatched(declared, searched, so_far):
        raise InputError(
            "lies over the scans before it, but does not match them. Is it another part, or in another frame?"
        )
    return declared


def _with_frame(so_far: Reference, searched: SearchedFrame, placement: Transform, with_sites: bool) -> Reference:
    """Until they are given ids, the heads are kept as struck out."""
    heads, sites = Places(so_far.struck_out), Places(so_far.sites)
    for found in searched.heads:
        head = placement.carry(replace(found, patch=searched.patch(found)))
        twin = next((other for other in heads.about(head) if other.is_at(head)), None)
        if twin is None or _quality(head) > _quality(twin):
            heads.add(head)
            if twin:
                heads.remove(twin)
    for site in find_sites(searched) if with_sites else ():
        moved = placement.carry(MeasuredHead(site.center, site.axis, site.radius, patch=site.patch))
        if not any(other.is_under(moved) for other in sites.about(moved)):
            sites.add(replace(site, center=moved.center, axis=moved.axis, patch=moved.patch))
    points = placement(searched.surface.points).astype(np.float32)
    surface = PartSurface(
        np.concatenate([so_far.surface.points, points[~so_far.surface.reaches(points, _SAME_POINT_MM)]])
    )
    spacing = max(so_far.spacing, searched.spacing)
    return replace(so_far, surface=surface, spacing=spacing, struck_out=list(heads), sites=list(sites))


def _quality(head: MeasuredHead) -> tuple[bool, bool, float]:
    return head.corner is not None, head.height is not None, len(head.patch) / head.angle_sigma


def _with_ids(made: Reference, since: Merger | None, accepted: set[str]) -> Reference:
    heads, bolts, struck = Places(made.struck_out), list[Expected](), list[MeasuredHead]()
    if since:
        for old, finding in zip(since.reference.bolts, since.verdicts().findings, strict=False):
            bolts.append(_renewed(old, take_head(heads, old.head), None if old.id in accepted else finding))
        struck = [head for false in since.reference.struck_out if (head := take_head(heads, false))]
    taken = {bolt.id for bolt in bolts}
    names = (name for number in count(1) if (name := f"B{number}") not in taken)
    bolts += [Expected(name, head, made.limits) for head, name in zip(_tour(list(heads)), names, strict=False)]
    return replace(made, bolts=bolts, struck_out=struck)


def _renewed(old: Expected, now: MeasuredHead | None, change: Finding | None) -> Expected:
    """`change` is None where it is accepted, whatever it is."""
    if change and old.measured:
        # One that lacks an angle can never be `ok`, and a finer scan is what it needs.
        is_still = change.verdict == "ok" or (change.cause == "imprecise" and old.lack)
        if not (now and is_still) or is_creeping(change, old.limits):
            return replace(old, retained=f"{change.verdict}, {change.reason}")
    return Expected(old.id, now or replace(old.head.bare, corner=None, height=None), old.limits, now is not None)


def _tour(heads: Sequence[MeasuredHead]) -> Iterator[MeasuredHead]:
    """From one corner, each time on to the nearest, so that ids run along a row or round a circle."""
    left, ahead = Places(heads), sorted(heads, key=lambda head: head.center.sum())[:1]
    while ahead:
        yield (head := ahead[0])
        left.remove(head)
        ahead = left.nearest(head.center, 1)
