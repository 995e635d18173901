"""A reference from scans of a sound part, or from its file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from boltsight import geometry
from boltsight.bolts.pose import Pose
from boltsight.bolts.sizes import SIZES
from boltsight.errors import InputError
from boltsight.formats import ReadOptions, is_scan, read_frames
from boltsight.frame import Frame
from boltsight.inspection import storage
from boltsight.inspection.alignment import Misfit, align, count_strangers
from boltsight.inspection.heads import NO_POINTS, Head, Transform
from boltsight.inspection.reference import Expected, Limits, Reference
from boltsight.inspection.scene import SURFACE_VOXEL_MM, Scene, Surface
from boltsight.inspection.sites import find_sites
from boltsight.pipeline import Pipeline

ONLY_BOLTS = {"objects": "not requested"}

# Scans of one part that come this close to each other have to agree.
_TOUCHING_MM = 10.0


def load_reference(path: Path, pipeline: Pipeline, options: ReadOptions | None = None) -> Reference:
    """A stored reference, or one made on the spot from an earlier scan."""
    if storage.is_stored(path) or not (is_scan(path) or path.is_dir()):
        return _as_edited(*storage.read(path), pipeline, path)
    return make_reference(pipeline, read_frames(path, options or ReadOptions()), path.name, with_sites=False)


def make_reference(
    pipeline: Pipeline,
    frames: Iterable[Frame],
    name: str = "the reference",
    earlier: Reference | None = None,
    *,
    with_sites: bool = True,
) -> Reference:
    """From frames in one coordinate frame. `earlier` hands on its frame, ids, limits, and added and struck bolts."""
    reference = None
    for frame in frames:
        with _naming(frame):
            scene = Scene(pipeline, frame, pipeline.detect_frame(frame, skip=ONLY_BOLTS))
            reference = reference or _blank(name, frame, scene, earlier)
            reference = _with_scene(reference, scene, _placement(scene, reference, earlier), with_sites)
    if reference is None or not reference.struck_out:
        raise InputError(f"{name}: no bolts were found, so it cannot be a reference")
    return _with_ids(reference, earlier)


@contextmanager
def _naming(frame: Frame) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{frame.source}: {error}" if frame.source else str(error)) from error


def _blank(name: str, frame: Frame, scene: Scene, earlier: Reference | None) -> Reference:
    if earlier:
        return Reference(name, earlier.units, earlier.origin_mm, Surface(NO_POINTS), 0.0, earlier.limits, ())
    origin = scene.as_declared(np.zeros(3)).shift
    return Reference(name, frame.units or "mm", origin, Surface(NO_POINTS), 0.0, Limits(), ())


def _placement(scene: Scene, so_far: Reference, earlier: Reference | None) -> Transform:
    """Aligned where it shares enough with what there is, and else where it says that it is."""
    declared = scene.as_declared(so_far.origin_mm)
    if earlier:
        return align(scene, earlier.surface, earlier.landmarks, declared).transform
    if not len(so_far.surface.points):
        return declared
    try:
        return align(scene, so_far.surface, so_far.landmarks, declared).transform
    except Misfit as misfit:
        touching = so_far.surface.index.nearest(declared(scene.surface.points), 1, _TOUCHING_MM)[0] >= 0
        strangers = count_strangers(declared, scene, so_far.surface, so_far.landmarks)
        if strangers or (touching.mean() > 0.3 and not misfit.apart):
            raise InputError(
                "lies over the scans before it, but does not match them. Is it another part, or in another frame?"
            ) from None
        return declared


def _with_scene(so_far: Reference, scene: Scene, placement: Transform, with_sites: bool) -> Reference:
    """Until they are given ids, the heads are kept as struck out."""
    heads = list(so_far.struck_out)
    for found in scene.heads:
        head = placement.carry(replace(found, patch=scene.patch(found)))
        twin = next((other for other in heads if other.is_at(head)), None)
        if twin is None:
            heads.append(head)
        elif _quality(head) > _quality(twin):
            heads[heads.index(twin)] = head
    sites = list(so_far.sites)
    for site in find_sites(scene) if with_sites else ():
        moved = placement.carry(Head(site.center, site.axis, site.radius, patch=site.patch))
        if not any(other.is_under(moved) for other in sites):
            sites.append(replace(site, center=moved.center, axis=moved.axis, patch=moved.patch))
    points = placement(scene.surface.points).astype(np.float32)
    if len(so_far.surface.points):
        points = points[geometry.nearest(so_far.surface.points, points, 1)[1][:, 0] > (0.8 * SURFACE_VOXEL_MM) ** 2]
    surface = Surface(np.concatenate([so_far.surface.points, points]))
    return replace(so_far, surface=surface, pitch=max(so_far.pitch, scene.survey.pitch), struck_out=heads, sites=sites)


def _quality(head: Head) -> tuple[bool, bool, float]:
    return head.corner is not None, head.height is not None, len(head.patch) / head.angle_sigma


def _with_ids(reference: Reference, earlier: Reference | None) -> Reference:
    heads, bolts, struck = list(reference.struck_out), list[Expected](), list[Head]()
    for old in earlier.bolts if earlier else ():
        head = _take(heads, old.head)
        unmeasured = replace(old.head, corner=None, height=None, patch=NO_POINTS)
        bolts.append(Expected(old.id, head or unmeasured, old.limits, head is not None))
    for false in earlier.struck_out if earlier else ():
        struck += filter(None, [_take(heads, false)])
    names = (name for number in count(1) if (name := f"B{number}") not in {bolt.id for bolt in bolts})
    bolts += [Expected(name, head, reference.limits) for head, name in zip(_tour(heads), names, strict=False)]
    return replace(reference, bolts=bolts, struck_out=struck)


def _take(heads: list[Head], place: Head) -> Head | None:
    """Remove and return the nearest head that stands at a place."""
    there = [head for head in heads if head.is_at(place)]
    if not there:
        return None
    head = min(there, key=lambda head: np.linalg.norm(head.center - place.center))
    heads.remove(head)
    return head


def _tour(heads: Sequence[Head]) -> Iterator[Head]:
    """From one corner, each time on to the nearest, so that ids run along a row or round a circle."""
    centers = np.array([head.center for head in heads]).reshape(-1, 3)
    gaps, left = centers.sum(axis=1), np.ones(len(heads), bool)
    for _ in heads:
        place = int(np.where(left, gaps, np.inf).argmin())
        yield heads[place]
        gaps, left[place] = np.linalg.norm(centers - centers[place], axis=1), False


def _as_edited(stored: Reference, entries: Sequence[storage.Entry], pipeline: Pipeline, path: Path) -> Reference:
    """Give each line the head that was measured at its position."""
    heads, bolts = list(stored.struck_out), list[Expected]()
    for entry in entries:
        position = storage.position_of(entry, stored)
        place = Head(position, np.zeros(3), 0.0)
        if twin := next((bolt for bolt in bolts if bolt.head.is_at(place)), None):
            raise InputError(f"{path}: {twin.id} and {entry.id} are in the same place")
        head, measured = _take(heads, place), True
        if head is None:
            head, measured = _added(entry, position, stored, pipeline, path)
        bolts.append(
            Expected(entry.id, replace(head, size=entry.size or head.size), entry.limits(stored.limits), measured)
        )
    return replace(stored, bolts=bolts, struck_out=heads)


def _added(
    entry: storage.Entry, position: np.ndarray, stored: Reference, pipeline: Pipeline, path: Path
) -> tuple[Head, bool]:
    """A bolt that the search did not find: measured now if its points were kept, and else only placed."""
    like = min(stored.struck_out, key=lambda head: np.linalg.norm(head.center - position))
    radius = SIZES[entry.size].flats[0] / 2 if entry.size else like.radius
    gap = float(np.sqrt(stored.surface.index.nearest(position[None])[1][0, 0]))
    if gap > 50 + 2 * radius:
        raise InputError(f"{path}: {entry.id} is {gap:.0f} mm from the part; is its center in {stored.units}?")
    head = Head(position, like.axis, radius, posed=False)
    site = next((site for site in stored.sites if site.is_under(head)), None)
    if site is None:
        return head, False
    if site.kind == "other" and len(site.patch):
        cloud = (prepared := pipeline.prepare(Frame(site.patch, "mm"))).cloud
        if bolt := pipeline.measure(prepared, Pose(cloud.from_input(position), site.axis, radius)):
            found = Head.of(bolt, cloud)
            return replace(found, center=np.array(bolt.center), patch=site.patch), True
    # A hole or stud gives the place more exactly than a typed position does.
    on_axis = site.center if site.kind in ("empty hole", "bare stud") else position
    return replace(head, center=on_axis, axis=site.axis), False
