"""A reference while it is being made. Only what it will store is kept, so a train takes no more memory than that."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from boltsight import geometry
from boltsight.bolts.propose.proposals import covers
from boltsight.frame import Units
from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import Transform
from boltsight.inspection.building.caps import end_caps
from boltsight.inspection.certainty import CELL_SPACINGS, CLEAR_MAJORITY, LEAST_POINTS
from boltsight.inspection.changes.steps import MOST_RIDE_MM
from boltsight.inspection.measurement import compare
from boltsight.inspection.measurement.angles import has_turned
from boltsight.inspection.measurement.baselines import with_patch
from boltsight.inspection.measurement.locks import has_lock
from boltsight.inspection.measurement.thinning import thinned, thinned_spacings
from boltsight.inspection.measurement.zones import CLEAN_NOISE_MM
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.inspection.registration.rigid.site_search import find_sites
from boltsight.inspection.registration.rows import sample_of
from boltsight.pipeline import Pipeline
from boltsight.reference import Expected, Limits, Reference
from boltsight.reference.caps import EndCap
from boltsight.reference.heads import PATCH_HEIGHT, PATCH_REACH, MeasuredHead, Site
from boltsight.reference.packed import Packed
from boltsight.reference.places import Places
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface
from boltsight.reference.zones import Zone
from boltsight.threads import parallel_map


class Draft:
    def __init__(self, name: str, units: Units, origin_mm: np.ndarray, limits: Limits, with_sites: bool) -> None:
        self._empty = Reference(name, units, origin_mm, TiledSurface(), 0.0, limits, ())
        self._with_sites = with_sites
        self.origin_mm = origin_mm
        self.spacing = 0.0
        self.surface = TiledSurface()
        self.heads = Places[MeasuredHead]()
        self.sites = Places[Site]()
        self.restless = list[Zone]()
        self.caps = list[EndCap]()
        self._later_passes = list[TiledSurface]()

    def empty_copy(self) -> "Draft":
        empty = self._empty
        return Draft(empty.name, empty.units, empty.origin_mm, empty.limits, self._with_sites)

    def surface_alone(self) -> Reference:
        return replace(self._empty, surface=self.surface)

    def reference(self) -> Reference:
        """As it stands, with each head as a bolt of a number."""
        return replace(
            self._empty,
            surface=self.surface,
            spacing=self.spacing,
            bolts=[
                Expected(str(at), head, self._empty.limits, len(head.patch) > 0) for at, head in enumerate(self.heads)
            ],
            sites=[site for site in self.sites if not any(cap.zone.holds(site.center) for cap in self.caps)],
            caps=list(self.caps),
            later_passes=list(self._later_passes),
            restless=list(self.restless),
        )

    def add(
        self, searched: SearchedFrame, placement: Transform, surface: np.ndarray, *, with_sites: bool = True
    ) -> None:
        """`surface` is the frame's, in the reference's mm."""

        def as_stored(found: MeasuredHead) -> MeasuredHead:
            return with_patch(found.transformed(placement), _offsets(found, searched, placement), searched.spacing)

        for head in parallel_map(as_stored, searched.heads):
            self.spacing = max(self.spacing, searched.spacing)
            self.add_head(head, searched.spacing)
        for found in find_sites(searched) if with_sites and self._with_sites else ():
            site = replace(found, center=placement(found.center), axis=placement.rotation @ found.axis)
            self.add_site(_site_with_patch(site, _offsets(found, searched, placement), searched.spacing))
        self.surface = self.surface.with_points(geometry.voxel_grid(surface, SURFACE_VOXEL_MM).centroids)

    def add_head(self, head: MeasuredHead, spacing: float) -> None:
        """Two looks at one place become one head."""
        twin = next((other for other in self.heads.about(head) if covers(other, head)), None)
        if twin:
            self.heads.remove(twin)
        if twin and not _is_better(head, twin, spacing):
            offsets = head.patch.unpacked() + (head.center - twin.center).astype(np.float32)
            head = with_shadows_filled(twin, offsets, spacing, LEAST_POINTS)
        self.heads.add(head)

    def spins(self, head: MeasuredHead) -> bool:
        return any(cap.carries(head) for cap in self.caps)

    def add_caps(self, heads: Iterable[MeasuredHead], spacing: float, pipeline: Pipeline) -> None:
        """Those that the heads of one pass show, and that are new. Their screws replace all else on their rings."""
        so_far = self.reference()
        if not (self.surface.tiles and so_far.is_long):
            return
        fixed = [head for head in heads if not self.spins(head)]
        for cap, screws in end_caps(fixed, np.eye(3)[so_far.travel], spacing, pipeline):
            self.caps.append(cap)
            for head in filter(cap.carries, self.heads.within(cap.center, cap.reach_mm)):
                self.heads.remove(head)
            for screw in screws:
                self.heads.add(screw)

    def add_site(self, site: Site) -> None:
        if not any(other.is_under(site) for other in self.sites.about(site)):
            self.sites.add(site)

    def add_later_pass(self, surface: TiledSurface) -> None:
        """One that shows mostly other places than the last one is a further piece of that, as from a second scanner."""
        if not self._later_passes or _mostly_overlaps(surface, self._later_passes[-1]):
            self._later_passes.append(surface)
            return
        for piece in surface.pieces():
            self._later_passes[-1] = self._later_passes[-1].with_points(piece)


def lock_and_angle(head: MeasuredHead, spacing: float) -> tuple[bool, bool]:
    """Whether its points show them. Glare may hide either in one look, so of two looks the greater is stored."""
    return has_lock(head, spacing), head.shows_turn


def _is_better(head: MeasuredHead, stored: MeasuredHead, spacing: float) -> bool:
    own, theirs = lock_and_angle(head, spacing), lock_and_angle(stored, spacing)
    return own > theirs or (own == theirs and len(stored.patch) < CLEAR_MAJORITY * len(head.patch))


def _mostly_overlaps(surface: TiledSurface, other: TiledSurface) -> bool:
    samples = map(sample_of, surface.pieces())
    are_near = [other.about(sample, MOST_RIDE_MM).reaches(sample, MOST_RIDE_MM) for sample in samples]
    return bool(np.concatenate(are_near).mean() > 0.5)


def _site_with_patch(site: Site, offsets: np.ndarray, spacing: float) -> Site:
    """Only what may be a bolt that the search has missed is worth its points."""
    if site.kind != "other":
        return site
    kept, _ = thinned(offsets, MeasuredHead(site.center, site.axis, site.radius), spacing)
    return replace(site, patch=Packed.of(kept))


def _offsets(place: Pose, searched: SearchedFrame, placement: Transform) -> np.ndarray:
    """They are only turned. A stretch that is fitted across a part says too little about heights to rescale them."""
    _, local = searched.survey.column(place, PATCH_REACH, PATCH_HEIGHT, PATCH_HEIGHT + 1)
    return geometry.transform(local, place.basis @ placement.rotation.T)


def with_shadows_filled(head: MeasuredHead, offsets: np.ndarray, spacing: float, least_points: float) -> MeasuredHead:
    """From a later look's (N, 3) offsets, if that agrees with it and adds so many points."""
    comparison = compare(head, spacing, offsets, spacing)
    turn = comparison.measurement.turn
    lift = comparison.measurement.lift
    # A look that reads a lift would blur the head's top.
    if not (turn and lift) or has_turned(turn) or abs(lift.value) > CLEAN_NOISE_MM:
        return head
    stored = head.patch.unpacked()
    squared_gaps = geometry.nearest(stored, comparison.offsets, 1)[1][:, 0]
    # Without any shadow, the stored points lie as far apart as their thinning has left them.
    least_gap_mm = CELL_SPACINGS * (spacing + max(thinned_spacings(head)))
    in_shadows = comparison.offsets[squared_gaps > least_gap_mm**2]
    if len(in_shadows) < least_points:
        return head
    return replace(head, patch=Packed.of(np.concatenate([stored, in_shadows])))
