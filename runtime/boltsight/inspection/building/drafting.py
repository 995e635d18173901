"""A reference while it is being made. Only what it will store is kept, so a train takes no more memory than that."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from boltsight import geometry
from boltsight.bolts.propose.proposals import covers
from boltsight.frame import Units
from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import Transform
from boltsight.inspection.measurement import compare
from boltsight.inspection.measurement.baselines import with_patch
from boltsight.inspection.measurement.template import thinned
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.inspection.registration.rigid.site_search import find_sites
from boltsight.reference import Expected, Limits, Reference
from boltsight.reference.heads import PATCH_REACH, MeasuredHead, Site
from boltsight.reference.packed import Packed
from boltsight.reference.places import Places
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface
from boltsight.threads import parallel_map

# A later look at a head replaces the first where it has so many times the points.
_CLEARLY_MORE = 1.25
# Otherwise it fills the first one's shadows: it adds the points that are so many spacings from any, if they are this
# share as many, and if it agrees within so many degrees and mm.
_SHADOW_SPACINGS, _WORTH_FILLING, _SAME_DEG, _SAME_MM = 2.0, 0.03, 3.0, 0.12


class Draft:
    def __init__(self, name: str, units: Units, origin_mm: np.ndarray, limits: Limits, with_sites: bool) -> None:
        self._blank, self._with_sites = Reference(name, units, origin_mm, TiledSurface(), 0.0, limits, ()), with_sites
        self.origin_mm, self.surface, self.spacing = origin_mm, TiledSurface(), 0.0
        self.heads, self._sites = Places[MeasuredHead](), Places[Site]()

    def reference(self) -> Reference:
        """As it stands, with each head as a bolt of a number."""
        bolts = [Expected(str(number), head, self._blank.limits) for number, head in enumerate(self.heads)]
        return replace(self._blank, surface=self.surface, spacing=self.spacing, bolts=bolts, sites=list(self._sites))

    def add(self, searched: SearchedFrame, placement: Transform, surface: np.ndarray) -> None:
        """`surface` is the frame's, in the reference's mm."""

        def stored(found: MeasuredHead) -> MeasuredHead:
            return with_patch(found.transformed(placement), _offsets(found, searched, placement), searched.spacing)

        self.spacing = max(self.spacing, searched.spacing) if searched.heads else self.spacing
        for found, head in zip(searched.heads, parallel_map(stored, searched.heads), strict=True):
            self._add_head(head, partial(_offsets, found, searched, placement), searched.spacing)
        for site in find_sites(searched) if self._with_sites else ():
            moved = replace(site, center=placement(site.center), axis=placement.rotation @ site.axis)
            if not any(other.is_under(moved) for other in self._sites.about(moved)):
                self._sites.add(_with_patch(moved, _offsets(site, searched, placement), searched.spacing))
        self.surface = self.surface.with_points(geometry.voxel_grid(surface, SURFACE_VOXEL_MM).centroids)

    def _add_head(self, head: MeasuredHead, offsets: Callable[[], np.ndarray], spacing: float) -> None:
        twin = next((other for other in self.heads.about(head) if covers(other, head)), None)
        if twin and len(head.patch) < _CLEARLY_MORE * len(twin.patch):
            head = _filled(twin, offsets() + (head.center - twin.center).astype(np.float32), spacing)
        if twin:
            self.heads.remove(twin)
        self.heads.add(head)


def _with_patch(site: Site, offsets: np.ndarray, spacing: float) -> Site:
    """Only what may be a bolt that the search has missed is worth its points."""
    kept, _ = thinned(offsets, MeasuredHead(site.center, site.axis, site.radius), spacing)
    return replace(site, patch=Packed.of(kept)) if site.kind == "other" else site


def _offsets(place: Pose, searched: SearchedFrame, placement: Transform) -> np.ndarray:
    """They are only turned. A stretch that is fitted across a part says too little about heights to rescale them."""
    _, local = searched.survey.column(place, PATCH_REACH, PATCH_REACH + 2, PATCH_REACH + 3)
    return geometry.transform(local, place.basis @ placement.rotation.T)


def _filled(head: MeasuredHead, offsets: np.ndarray, spacing: float) -> MeasuredHead:
    found, stored = compare(head, spacing, offsets, spacing), head.patch.unpacked()
    turn, lift = found.measurement.turn, found.measurement.lift
    if not (turn and lift and abs(turn.value) < _SAME_DEG and abs(lift.value) < _SAME_MM):
        return head
    # Where the stored points were thinned, they lie farther apart than the scan's did.
    squares = geometry.nearest(stored, found.offsets, 1)[1][:, 0]
    new = found.offsets[squares > max(_SHADOW_SPACINGS * spacing, head.radius / 6) ** 2]
    return (
        replace(head, patch=Packed.of(np.concatenate([stored, new])))
        if len(new) > _WORTH_FILLING * len(stored)
        else head
    )
