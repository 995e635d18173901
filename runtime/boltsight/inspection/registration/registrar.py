"""Registers the frames of one scanner in one pass."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import ScaledFrame
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame
from boltsight.geometry.transforms import Transform
from boltsight.inspection.registration.reference_map import CELL_MM, Strip, whole_strip
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.result import Measured, Registration
from boltsight.inspection.registration.rigid.alignment import RegistrationFailure, align
from boltsight.inspection.registration.rigid.searched import Poses, SearchedFrame, as_declared
from boltsight.inspection.registration.tracking.tracker import Tracked, Tracker
from boltsight.jit import kernel
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Reference
from boltsight.reference.heads import PATCH_REACH
from boltsight.result import Result

# A change that is no longer than twice this is seen whole in one piece.
_LEAST_MARGIN_MM = 40.0
# Two stacked frames' copies of one profile differ by less than this in y.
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
    ) -> None:
        self._pipeline, self.reference, self._poses, self._alone = pipeline, reference, poses, alone
        self._measure, self._precheck = measure, precheck
        self._follower: Tracker[Measured] | None = None
        self._heading, self._last_y = 1, np.nan

    def register(self, prepared: PreparedFrame, result: Result | None) -> Registration[Measured]:
        """For each frame in its order. `result` has its bolts, if they were searched.

        Raises RegistrationFailure for a frame that fits nowhere, unless it is one of a run of profiles.
        """
        if STACKED in prepared.frame.header:
            tracked = self._follow(prepared)
            if not tracked.is_registered and result and result.bolts is not None:
                with suppress(InputError):
                    return self._rigidly(prepared, result)
            return tracked
        return (self._of_a_vehicle if self.reference.is_long else self._of_a_part)(prepared, result)

    def _of_a_vehicle(self, prepared: PreparedFrame, result: Result | None) -> Registration[Measured]:
        tracked = self._follow(prepared)
        if not tracked.sure_somewhere or (self._alone and tracked.is_ambiguous):
            try:
                return self._rigidly(prepared, result)
            except RegistrationFailure:
                if not (tracked.sure_somewhere and tracked.scans):
                    raise
        return tracked

    def _of_a_part(self, prepared: PreparedFrame, result: Result | None) -> Registration[Measured]:
        """A height map that fits only row by row was taken at an uneven speed, if it shows no bolt of its own."""
        try:
            return self._rigidly(prepared, result)
        except RegistrationFailure:
            if isinstance(prepared.frame, ScaledFrame) and (tracked := self._follow(prepared)).sure_everywhere:
                seen = [self._measure(each) if isinstance(each, RegisteredScan) else each for each in tracked.scans]
                if seen and not any(each.foreign_bolts for each in seen):
                    return Registration(seen, is_whole=tracked.is_whole)
            raise

    def _rigidly(self, prepared: PreparedFrame, result: Result | None) -> Registration[Measured]:
        searched = SearchedFrame(self._pipeline, prepared, result, self._poses)
        return Registration([RegisteredScan.rigidly(searched, self.reference, align(searched, self.reference))])

    def _follow(self, prepared: PreparedFrame) -> Tracked[Measured]:
        frame, points, stacked = prepared.frame, prepared.cloud.points, prepared.frame.header.get(STACKED)
        declared = as_declared(prepared, self.reference.origin_mm, self._poses)
        self._follower = self._follower or self._begin(frame, declared)
        goes_on = bool(stacked and not stacked["first"] and np.isfinite(self._last_y))
        if stacked and len(points):
            ys, origin = points[:, 1], prepared.cloud.origin[1] * prepared.cloud.mm_per_unit
            self._heading = self._heading if goes_on else 1 if ys[-1] >= ys[0] else -1
            last = self._heading * np.float32(self._last_y - origin) if goes_on else -np.inf
            points, self._last_y = points[_first_beyond(points, self._heading, float(last)) :], origin + float(ys[-1])
        ends, trusted = not stacked or stacked["last"], not stacked and (self._alone or "pose" in frame.header)
        return self._follower.feed(points, declared, heading=self._heading, goes_on=goes_on, ends=ends, trusted=trusted)

    def _begin(self, frame: Frame, declared: Transform) -> Tracker[Measured]:
        reference, is_run = self.reference, STACKED in frame.header or isinstance(frame, ScaledFrame)
        margin_mm = max(_LEAST_MARGIN_MM, (PATCH_REACH + 0.5) * reference.seats.largest_radius)
        strips = reference_maps(reference, declared.rotation if is_run else None)
        return Tracker(strips, self._measure, self._precheck, margin_mm)


@kernel
def _first_beyond(points: np.ndarray, heading: int, last: float) -> int:
    """The first point of a profile that is new, where y times the heading had come up to `last`."""
    first = 0
    while first < len(points) and heading * points[first, 1] - last <= _SAME_PROFILE_MM:
        first += 1
    return first


def reference_maps(reference: Reference, scanner: np.ndarray | None) -> list[Strip]:
    """As it is, and turned round; seen by a line scanner with this rotation, or else from where its bolts face."""
    facing = np.array([head.axis for head in reference.landmarks] or [np.eye(3)[2]])
    if scanner is not None:
        axes, upright = scanner.T, np.eye(3)[2]
    else:
        up = int(np.argmax(abs(facing).sum(axis=0) * (np.arange(3) != reference.travel)))
        along, upright = np.eye(3)[[reference.travel, up]]
        axes = np.array([np.cross(along, upright), along, upright])
    # Some scanners give the distance from them, and not the height toward them.
    if np.count_nonzero(facing @ axes[2] < -0.5) > 2 * np.count_nonzero(facing @ axes[2] > 0.5):
        axes = axes * [[-1], [1], [-1]]
    middle = np.round(reference.surface.bounds.mean(axis=0) / CELL_MM) * CELL_MM
    half_turn = 2 * np.outer(upright, upright) - np.eye(3)
    ways = Transform(axes, np.zeros(3)), Transform(axes @ half_turn, axes @ (middle - half_turn @ middle))
    return [whole_strip(reference.surface, way) for way in ways]
