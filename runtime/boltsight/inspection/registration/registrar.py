"""Registers the frames of one scanner in one pass. The methods have one order:

1. Tracking, for a vehicle and for profiles.
2. A rigid fit, for a still part and wherever the tracking leaves doubt.

Where the rigid fit fails, what was tracked may still stand.
"""

from collections.abc import Callable
from typing import Generic

import numpy as np

from boltsight.cloud import Cloud
from boltsight.errors import InputError
from boltsight.formats.heightmap import ScaledFrame
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame
from boltsight.geometry.grids import Grid
from boltsight.geometry.transforms import Transform
from boltsight.inspection.registration.coverage import grid_of
from boltsight.inspection.registration.reference_map import BLOCK, CELL_MM, ReferenceMap, reference_maps
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.result import Measured, Registration
from boltsight.inspection.registration.rigid.alignment import align
from boltsight.inspection.registration.rigid.searched import Poses, SearchedFrame, as_declared
from boltsight.inspection.registration.tracking.tracker import Tracked, Tracker
from boltsight.jit import kernel
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Reference
from boltsight.reference.heads import PATCH_REACH
from boltsight.result import Result
from boltsight.tags import declared_pose

# In mm. Two stacked frames' copies of one profile differ by less in y, as float32 rounds them.
_SAME_PROFILE_MM = 0.004


class Registrar(Generic[Measured]):
    """Equal units are told apart by their heads: `precheck` gives the evidence of a few, and `measure` that of all.

    A frame that is `alone` has no others to tell equal units apart, so it is trusted to be where it says.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        reference: Reference,
        poses: Poses,
        measure: Callable[[RegisteredScan], Measured],
        precheck: Callable[[RegisteredScan], float],
        *,
        alone: bool = False,
        turned: bool | None = None,
    ) -> None:
        self.reference = reference
        self._pipeline, self._poses, self._alone = pipeline, poses, alone
        self._measure, self._precheck = measure, precheck
        self._turned = turned
        self._tracker: Tracker[Measured] | None = None
        # Of the present run of profiles: whether its y rises or falls, and in mm how far it has come.
        self._heading = 1
        self._last_y: float | None = None

    def register(self, prepared: PreparedFrame, result: Result | None) -> Registration[Measured]:
        """For each frame in its order. `result` has its bolts, if they were searched.

        Raises RegistrationFailure for a frame that fits nowhere, unless it is one of a run of profiles.
        """
        tracked = self._track(prepared) if self.reference.is_long or _has_profiles(prepared.frame) else None
        if tracked and not self._wants_a_rigid_fit(tracked, prepared.frame, result):
            return tracked
        try:
            return self._fit_rigidly(prepared, result)
        except InputError:
            if tracked and (accepted := self._without_a_rigid_fit(tracked, prepared.frame)):
                return accepted
            raise

    def _wants_a_rigid_fit(self, tracked: Tracked[Measured], frame: Frame, result: Result | None) -> bool:
        """It places a still part better. One frame of a run is not searched for bolts only for its sake."""
        if STACKED in frame.header:
            return not tracked.is_registered and result is not None and result.bolts is not None
        is_in_doubt = not tracked.is_sure_somewhere or (self._alone and tracked.is_ambiguous)
        return is_in_doubt or not self.reference.is_long

    def _fit_rigidly(self, prepared: PreparedFrame, result: Result | None) -> Registration[Measured]:
        searched = SearchedFrame(self._pipeline, prepared, result, self._poses)
        alignment = align(searched, self.reference)
        return Registration([RegisteredScan.rigidly(searched, self.reference, alignment)])

    def _without_a_rigid_fit(self, tracked: Tracked[Measured], frame: Frame) -> Registration[Measured] | None:
        """None where the tracking cannot stand by itself."""
        if STACKED in frame.header:
            return tracked
        if not (tracked.is_sure_somewhere and tracked.scans):
            return None
        if self.reference.is_long:
            return tracked
        # A part that fits only row by row was scanned at an uneven speed, unless it shows a bolt of its own.
        if not tracked.is_sure_everywhere:
            return None
        measured = [self._measure(each) if isinstance(each, RegisteredScan) else each for each in tracked.scans]
        is_foreign = any(each.foreign_bolts for each in measured)
        return None if is_foreign else Registration(measured, is_whole=tracked.is_whole)

    def _track(self, prepared: PreparedFrame) -> Tracked[Measured]:
        frame, cloud = prepared.frame, prepared.cloud
        points = cloud.valid if isinstance(cloud.valid, Grid) else cloud.points
        declared = as_declared(prepared, self.reference.origin_mm, self._poses)
        self._tracker = self._tracker or self._new_tracker(frame, declared)
        if not (stacked := frame.header.get(STACKED)):
            trusted = self._alone or "pose" in frame.header
            return self._tracker.feed(points, declared, heading=1, goes_on=False, ends=True, trusted=trusted)
        if stacked["first"]:
            self._last_y = None
        goes_on = self._last_y is not None
        points = self._new_profiles(points, cloud) if cloud.count else points
        return self._tracker.feed(
            points, declared, heading=self._heading, goes_on=goes_on, ends=stacked["last"], trusted=False
        )

    def _new_profiles(self, points: np.ndarray | Grid, cloud: Cloud) -> np.ndarray | Grid:
        """A stacked frame's points, without those that the frame before it had."""
        ys = points.ys if isinstance(points, Grid) else points[:, 1]
        origin = cloud.origin[1] * cloud.mm_per_unit
        first = 0
        if self._last_y is None:
            self._heading = 1 if ys[-1] >= ys[0] else -1
        else:
            first = _first_beyond(ys, self._heading, float(np.float32(self._last_y - origin)))
        self._last_y = origin + float(ys[-1])
        return points.from_line(first) if isinstance(points, Grid) else points[first:]

    def _new_tracker(self, frame: Frame, declared: Transform) -> Tracker[Measured]:
        maps = reference_maps(self.reference, declared.rotation if _has_profiles(frame) else None)
        # Windows overlap by a head's patch, and by enough that a change of two blocks is seen whole in one of them.
        reaches_mm = [PATCH_REACH * self.reference.seats.largest_radius, *(cap.reach_mm for cap in self.reference.caps)]
        margin_mm = max(BLOCK * CELL_MM, max(reaches_mm) + 2 * CELL_MM)
        return Tracker(maps, self._measure, self._precheck, margin_mm, self._turned)


def warm_up(reference: Reference, poses: Poses) -> list[ReferenceMap]:
    """Build a reference's grid, and a vehicle's maps for each scanner, so that no live frame waits for them."""
    grid_of(reference)
    rotations = [declared_pose({"pose": pose})[:3, :3] for pose in [None, *poses.values()]] if reference.is_long else []
    maps = list(dict.fromkeys(each for rotation in rotations for each in reference_maps(reference, rotation)))
    for reference_map in maps:
        _ = reference_map.detail, reference_map.all_slopes
    return maps


def _has_profiles(frame: Frame) -> bool:
    return STACKED in frame.header or isinstance(frame, ScaledFrame)


@kernel
def _first_beyond(ys: np.ndarray, heading: int, last_y: float) -> int:
    first = 0
    while first < len(ys) and heading * (ys[first] - last_y) <= _SAME_PROFILE_MM:
        first += 1
    return first
