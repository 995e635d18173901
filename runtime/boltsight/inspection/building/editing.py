"""A stored reference as its user has edited it: each line gets the head that was measured at its position."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.fasteners import SIZES
from boltsight.frame import Frame
from boltsight.geometry.poses import Pose
from boltsight.inspection.measurement.baselines import with_patch
from boltsight.pipeline import Pipeline
from boltsight.reference import storage
from boltsight.reference.edits import Edits, edited
from boltsight.reference.heads import MeasuredHead, Site, points_of
from boltsight.reference.places import Places
from boltsight.reference.record import Expected, Reference

# A typed position that lies farther than this from any stored surface is a slip, such as of the units.
_OFF_THE_PART_MM = 50.0


def open_reference(path: Path, pipeline: Pipeline) -> Reference:
    stored, entries = storage.read(path)
    unclaimed, sites = Places(stored.struck_out), Places(stored.sites)
    listed, bolts = Places[MeasuredHead](), dict[MeasuredHead, Expected]()
    for entry in entries:
        place = Pose(storage.position_of(entry, stored), np.zeros(3), 0.0)
        if twin := next((head for head in listed.about(place) if head.is_at(place)), None):
            raise InputError(f"{path}: {bolts[twin].id} and {entry.id} are in the same place")
        head, measured = take_head(unclaimed, place), True
        if head is None:
            head, measured = _added(_as_typed(entry, place.center, stored, path), sites, pipeline, stored)
        listed.add(head := replace(head, size=entry.size or head.size))
        bolts[head] = Expected(entry.id, head, entry.limits(stored.limits), measured)
    return replace(stored, bolts=list(bolts.values()), struck_out=list(unclaimed))


def edit_reference(path: Path, edits: Edits, pipeline: Pipeline) -> Reference:
    """The file is replaced only once its new text has opened."""
    if not storage.is_stored(path):
        raise InputError(f"{path}: it is a scan; make a reference from it with `boltsight reference`")
    draft = path.with_name(f".{path.name}.edited")
    try:
        draft.write_bytes(edited(path.read_bytes(), edits))
        reference = open_reference(draft, pipeline)
        storage.replace_file(path.resolve(), draft.read_bytes())
    except InputError as error:
        raise InputError(f"{path.name} was not changed: {str(error).removeprefix(str(draft)).lstrip(':, ')}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return replace(reference, name=path.name)


def take_head(heads: Places[MeasuredHead], place: Pose) -> MeasuredHead | None:
    """Remove and return the nearest head that stands at a place."""
    there = [head for head in heads.about(place) if head.is_at(place)]
    if not there:
        return None
    heads.remove(head := min(there, key=lambda head: np.linalg.norm(head.center - place.center)))
    return head


def _as_typed(entry: storage.Entry, position: np.ndarray, stored: Reference, path: Path) -> MeasuredHead:
    """What the line does not say is taken from the nearest head."""
    (like,) = stored.landmarks.nearest(position, 1)
    radius = SIZES[entry.size].flats[0] / 2 if entry.size else like.radius
    reach_mm = _OFF_THE_PART_MM + 2 * radius
    if not stored.surface.about(position[None], reach_mm).reaches(position[None], reach_mm)[0]:
        raise InputError(
            f"{path}: {entry.id} is over {reach_mm:.0f} mm from the part; is its center in {stored.units}?"
        )
    return MeasuredHead(position, like.axis, radius, posed=False)


def _added(
    typed: MeasuredHead, sites: Places[Site], pipeline: Pipeline, stored: Reference
) -> tuple[MeasuredHead, bool]:
    """A bolt that the search did not find: measured now if its points were kept, and else only placed."""
    site = next((site for site in sites.about(typed) if site.is_under(typed)), None)
    if site is None:
        return typed, False
    if site.kind == "other" and len(site.patch):
        head = _measured(replace(typed, axis=site.axis), site, points := points_of(site), pipeline)
        return with_patch(head, (points - head.center).astype(np.float32), stored.spacing), True
    # A twelve-point head looks like a bare stud too, so only its neighbour says that a nut belongs there.
    (like,) = stored.landmarks.nearest(typed.center, 1)
    if site.kind == "bare stud" and like.shape.middle == "stud":
        typed = replace(typed, kind=like.kind)
    # A hole or stud gives the place more exactly than a typed position does.
    on_axis = site.center if site.kind in ("empty hole", "bare stud") else typed.center
    return replace(typed, center=on_axis, axis=site.axis), False


def _measured(typed: MeasuredHead, site: Site, points: np.ndarray, pipeline: Pipeline) -> MeasuredHead:
    """Where it is of no kind that the detector knows, its surface still says where its top is."""
    cloud = (prepared := pipeline.prepare(Frame(points, "mm"))).cloud
    if bolt := pipeline.measure(prepared, Pose(cloud.from_input(typed.center), site.axis, typed.radius)):
        return replace(MeasuredHead.of(bolt, cloud), center=np.array(bolt.center))
    x, y, z = site.to_local(points).T
    height = float(np.median(z[np.hypot(x, y) < 0.8 * typed.radius]))
    return replace(typed, center=site.center + height * site.axis, height=height)
