"""What a further sound pass adds to a reference. It never moves what the first pass has stored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from boltsight import geometry
from boltsight.bolts.propose.proposals import covers
from boltsight.errors import InputError
from boltsight.frame import Frame
from boltsight.geometry.transforms import bounds_of, corners_of
from boltsight.inspection.building.caps import screw_in
from boltsight.inspection.building.drafting import Draft, lock_and_angle, with_shadows_filled
from boltsight.inspection.certainty import MINOR_SHARE, SEEN_SHARE
from boltsight.inspection.changes.boxes import SAME_BOX_MM, nearest_in_plan
from boltsight.inspection.changes.differences import MOST_MISREGISTERED, differences_from
from boltsight.inspection.changes.sound_maps import sound_points, sound_ranges
from boltsight.inspection.changes.steps import MOST_RIDE_MM
from boltsight.inspection.measurement import Look
from boltsight.inspection.registration import RegisteredScan
from boltsight.inspection.registration.reference_map import CELL_MM, LONGEST_SHADOW_MM
from boltsight.inspection.registration.rigid.matching import SAME_WIDTH_SHARE
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference
from boltsight.reference.heads import PATCH_REACH, MeasuredHead, points_of
from boltsight.reference.places import Places
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface
from boltsight.reference.zones import Zone, in_any, with_zone
from boltsight.threads import parallel_map

#: A fastener may be met this far from where the first pass met it: on a lever that has swung.
MOST_MOVED_MM = 80.0


class LaterPass:
    """It gathers its registered scans by itself, and joins the draft once it is complete."""

    def __init__(self, pipeline: Pipeline, draft: Draft) -> None:
        self._pipeline = pipeline
        self._draft = draft
        # The draft as it was when this pass began.
        self._before = draft.reference()
        self._found = draft.empty_copy()
        self._surface = TiledSurface()
        self._restless = list[Zone]()
        # How many of its points there are, and how many of them lie where the draft has nothing.
        self._points = 0
        self._new_points = 0

    def add(self, scan: RegisteredScan) -> None:
        for zone in _restless_zones(scan, self._before):
            self._restless = with_zone(self._restless, zone)
        self._surface = self._surface.with_points(sound_points(scan))
        try:
            laid = self._pipeline.prepare(Frame(scan.in_reference(), "mm"))
            searched = SearchedFrame(self._pipeline, laid, None, {})
        except InputError:  # a piece with too few points to search
            return
        shift = searched.as_declared(np.zeros(3))
        searched.heads = [head for head in searched.heads if _is_placed(head.transformed(shift), scan)]
        points = geometry.voxel_grid(scan.levelled(shift.moved(searched.solid_points)), SURFACE_VOXEL_MM).centroids
        is_new = _in_voids(points, self._before.surface, scan)
        self._points += len(points)
        self._new_points += int(is_new.sum())
        # On a vehicle, a second copy of a part that has moved would mislead the tracking.
        is_kept = is_new if self._before.is_long else ~in_any(self._restless, points)
        # A vehicle's sites are those of the first pass that shows their place.
        with_sites = not self._before.is_long or is_new.sum() > MINOR_SHARE * len(points)
        self._found.add(searched, shift, points[is_kept], with_sites=with_sites)

    def add_left_out_screws(self, looks: Iterable[Look]) -> None:
        """A cap may show only some of its screws in each pass."""
        heads = self._draft.heads
        for look in looks:
            if not len(look.head.patch) and look.head in heads and (screw := screw_in(look, self._pipeline)):
                heads.remove(look.head)
                heads.add(screw)

    def join(self) -> None:
        draft = self._draft
        is_extension = 2 * self._new_points > self._points
        if is_extension or not self._before.is_long:
            draft.spacing = max(draft.spacing, self._found.spacing)
            for site in self._found.sites:
                draft.add_site(site)
        if self._only_repeats():
            self._drop_heads_outside()
        else:
            for piece in self._found.surface.pieces():
                draft.surface = draft.surface.with_points(piece)
        self._join_heads()
        for zone in self._restless:
            draft.restless = with_zone(draft.restless, zone)
        if self._surface.tiles and not is_extension:
            draft.add_later_pass(self._surface)

    def _only_repeats(self) -> bool:
        """Whether it goes over most of a vehicle again. What it then shows beyond that was most likely misplaced."""
        before = self._before
        own_mm, before_mm = (np.ptp(each.bounds[:, before.travel]) for each in (self._surface, before.surface))
        return before.is_long and own_mm > before_mm / 2 and self._new_points < MINOR_SHARE * self._points

    def _drop_heads_outside(self) -> None:
        start, end = self._before.surface.bounds[:, self._before.travel]
        for head in list(self._found.heads):
            if not start <= head.center[self._before.travel] <= end:
                self._found.heads.remove(head)

    def _join_heads(self) -> None:
        draft = self._draft
        draft.add_caps(self._found.heads, self._found.spacing, self._pipeline)
        fixed = [head for head in self._found.heads if not draft.spins(head)]
        stored = Places(head for head in draft.heads if not draft.spins(head))
        twins = _twins(fixed, self._surface, stored, self._before.surface)
        # A still part's head that has stayed in its place is merged by the draft.
        paired = [head for head, twin in twins.items() if self._before.is_long or not covers(twin, head)]
        better = dict(zip(paired, parallel_map(lambda head: self._better_of(twins[head], head), paired), strict=True))
        for head in fixed:
            if head in better:
                draft.heads.remove(twins[head])
                draft.heads.add(better[head])
            elif not self._before.is_long:
                draft.add_head(head, self._found.spacing)
            # Where the earlier passes show its place without it, it is not there to stay.
            elif not any(zone.holds(head.center) for zone in self._restless):
                self._add_new(head)

    def _better_of(self, stored: MeasuredHead, head: MeasuredHead) -> MeasuredHead:
        if lock_and_angle(head, self._found.spacing) > lock_and_angle(stored, self._before.spacing):
            return replace(head, center=stored.center)
        # Another pass has other dirt, and blurs a head. So it has to add much.
        return with_shadows_filled(stored, head.patch.unpacked(), self._found.spacing, MINOR_SHARE * len(stored.patch))

    def _add_new(self, head: MeasuredHead) -> None:
        """At the height at which the first pass met its part. Its points fill the gap that hid it there."""
        draft = self._draft
        own = head.to_local(geometry.voxel_grid(points_of(head), SURFACE_VOXEL_MM).centroids)
        stored = _points_about(head, draft.surface, PATCH_REACH * head.radius)
        nearest = nearest_in_plan(own, stored, SURFACE_VOXEL_MM)
        is_shown = nearest >= 0
        if is_shown.any():
            ride_mm = np.median(own[is_shown, 2] - stored[nearest[is_shown], 2])
            head = replace(head, center=head.center - ride_mm * head.axis)
        draft.add_head(head, self._found.spacing)
        draft.surface = draft.surface.with_points((own[~is_shown] @ head.basis + head.center).astype(np.float32))


def _is_placed(head: MeasuredHead, scan: RegisteredScan) -> bool:
    return scan.owns(head) and scan.uncertainty_at(head).misregistered <= MOST_MISREGISTERED


def _restless_zones(scan: RegisteredScan, before: Reference) -> Iterator[Zone]:
    """About what the earlier sound passes do not explain."""
    sound = sound_ranges([before.surface, *before.later_passes], scan)
    for found, is_certain in differences_from(sound, scan, replace(before, restless=())):
        if is_certain and found.is_high:
            # Where sound passes differ, the next one will differ a little beside that.
            yield Zone(bounds_of(found.outer) + np.array([[-SAME_BOX_MM], [SAME_BOX_MM]]))


def _in_voids(points: np.ndarray, surface: TiledSurface, scan: RegisteredScan) -> np.ndarray:
    """Which of a scan's (N, 3) points lie where a surface, as the scanner sees it, has a gap too wide for a shadow."""
    near = surface.about(corners_of(bounds_of(points)), 2 * LONGEST_SHADOW_MM).points
    own, stored = (CELL_MM * scan.to_cells.moved(each) for each in (points, near))
    far_from_all = own[nearest_in_plan(own, stored, LONGEST_SHADOW_MM) < 0]
    return nearest_in_plan(own, far_from_all, LONGEST_SHADOW_MM) >= 0


def _twins(
    heads: Sequence[MeasuredHead], surface: TiledSurface, stored: Places[MeasuredHead], stored_surface: TiledSurface
) -> dict[MeasuredHead, MeasuredHead]:
    """For each head the stored one that is the same fastener, if any. The nearest pairs are made first."""
    pairs = [(head, other) for head in heads for other in stored.within(head.center, MOST_MOVED_MM)]
    pairs.sort(key=lambda pair: np.linalg.norm(np.cross(pair[0].center - pair[1].center, pair[1].axis)))
    twins = dict[MeasuredHead, MeasuredHead]()
    taken = set[MeasuredHead]()
    for head, other in pairs:
        if head in twins or other in taken:
            continue
        # Of two that the passes see by turns, neither has been seen to leave its place.
        if covers(other, head) or (are_alike(head, other) and (_shows(surface, other) or _shows(stored_surface, head))):
            twins[head] = other
            taken.add(other)
    return twins


def are_alike(head: MeasuredHead, other: MeasuredHead) -> bool:
    """Either of them may be stretched, as where it spins under the scanner."""
    narrower, wider = sorted((head.width, other.width))
    return wider < (1 + SAME_WIDTH_SHARE) ** 2 * narrower and bool(head.axis @ other.axis > 0)


def _shows(surface: TiledSurface, head: MeasuredHead) -> bool:
    count = len(_points_about(head, surface, head.radius))
    return count > SEEN_SHARE * np.pi * (head.radius / SURFACE_VOXEL_MM) ** 2


def _points_about(head: MeasuredHead, surface: TiledSurface, reach_mm: float) -> np.ndarray:
    """In the head's own frame: those near its axis, at any height at which its part may ride."""
    local = head.to_local(surface.about(head.center[None], reach_mm + MOST_RIDE_MM).points)
    x, y, z = local.T
    return np.asarray(local[(np.hypot(x, y) < reach_mm) & (abs(z) < MOST_RIDE_MM)])
