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
from boltsight.inspection.measurement.zones import OUTSIDE_MIDDLE
from boltsight.inspection.registration.rigid.evidence import MAX_OFFSET_MM
from boltsight.pipeline import Pipeline
from boltsight.reference import storage
from boltsight.reference.edits import Edits, edited
from boltsight.reference.heads import MeasuredHead, Site, points_of
from boltsight.reference.places import Places
from boltsight.reference.record import Expected, Reference


def open_reference(path: Path, pipeline: Pipeline) -> Reference:
    stored, entries = storage.read(path)
    unclaimed = Places(stored.struck_out)
    sites = Places(stored.sites)
    listed = Places[MeasuredHead]()
    bolts: dict[MeasuredHead, Expected] = {}
    for entry in entries:
        place = Pose(storage.position_of(entry, stored), np.zeros(3), 0.0)
        if twin := next((head for head in listed.about(place) if head.is_at(place)), None):
            raise InputError(f"{path}: {bolts[twin].id} and {entry.id} are in the same place")
        head = take_head(unclaimed, place)
        is_measured = True
        if head is None:
            (neighbour,) = stored.landmarks.nearest(place.center, 1)
            typed = _as_typed(entry, place.center, neighbour)
            _check_is_on_the_part(typed, stored, f"{path}: {entry.id}")
            head, is_measured = _added(typed, neighbour, sites, pipeline, stored.spacing)
        head = replace(head, size=entry.size or head.size)
        listed.add(head)
        bolts[head] = Expected(entry.id, head, entry.limits(stored.limits), is_measured)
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
        cause = str(error).removeprefix(str(draft)).lstrip(":, ")
        raise InputError(f"{path.name} was not changed: {cause}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return replace(reference, name=path.name)


def take_head(heads: Places[MeasuredHead], place: Pose) -> MeasuredHead | None:
    """Remove and return the nearest head that stands at a place."""
    there = [head for head in heads.about(place) if head.is_at(place)]
    if not there:
        return None
    nearest = min(there, key=lambda head: np.linalg.norm(head.center - place.center))
    heads.remove(nearest)
    return nearest


def _as_typed(entry: storage.Entry, position: np.ndarray, neighbour: MeasuredHead) -> MeasuredHead:
    """What the line does not say is taken from the nearest head."""
    radius = SIZES[entry.size].flats[0] / 2 if entry.size else neighbour.radius
    return MeasuredHead(position, neighbour.axis, radius, posed=False)


def _check_is_on_the_part(typed: MeasuredHead, stored: Reference, name: str) -> None:
    reach_mm = MAX_OFFSET_MM + typed.width
    positions = typed.center[None]
    if not stored.surface.about(positions, reach_mm).reaches(positions, reach_mm)[0]:
        raise InputError(f"{name} is over {reach_mm:.0f} mm from the part; is its center in {stored.units}?")


def _added(
    typed: MeasuredHead, neighbour: MeasuredHead, sites: Places[Site], pipeline: Pipeline, spacing: float
) -> tuple[MeasuredHead, bool]:
    """A bolt that the search did not find, and whether it is measured. It is if the reference kept its points."""
    site = next((site for site in sites.about(typed) if site.is_under(typed)), None)
    if site is None:
        return typed, False
    typed = replace(typed, axis=site.axis)
    if site.kind == "other" and len(site.patch):
        points = points_of(site)
        head = _measured(typed, site, points, pipeline)
        return with_patch(head, (points - head.center).astype(np.float32), spacing), True
    # A twelve-point head looks like a bare stud too, so only its neighbour says that a nut belongs there.
    if site.kind == "bare stud" and neighbour.shape.middle == "stud":
        typed = replace(typed, kind=neighbour.kind)
    # A hole or stud gives the place more exactly than a typed position does.
    if site.kind in ("empty hole", "bare stud"):
        typed = replace(typed, center=site.center)
    return typed, False


def _measured(typed: MeasuredHead, site: Site, points: np.ndarray, pipeline: Pipeline) -> MeasuredHead:
    """If it is of no kind that the detector knows, its surface still says where its top is."""
    prepared = pipeline.prepare(Frame(points, "mm"))
    guess = Pose(prepared.cloud.from_input(typed.center), site.axis, typed.radius)
    if bolt := pipeline.measure(prepared, guess):
        return replace(MeasuredHead.of(bolt, prepared.cloud), center=np.array(bolt.center))
    x, y, z = site.to_local(points).T
    height = float(np.median(z[np.hypot(x, y) < OUTSIDE_MIDDLE * typed.radius]))
    return replace(typed, center=site.center + height * site.axis, height=height)
