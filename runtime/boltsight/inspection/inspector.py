"""A scanner's frames against a reference: followed where they can be, and else laid on it rigidly."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import ScaledFrame
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame
from boltsight.inspection.alignment import Misfit, align
from boltsight.inspection.comparing import PATCH_REACH
from boltsight.inspection.following import Followed, Follower
from boltsight.inspection.looking import glance, look
from boltsight.inspection.merging import Merger
from boltsight.inspection.observations import Inspection, Snapshot
from boltsight.inspection.placed import PlacedScan
from boltsight.inspection.searched import Poses, SearchedFrame, as_declared
from boltsight.inspection.strips import CELL_MM, Strip, whole_strip
from boltsight.jit import kernel
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Reference
from boltsight.reference.transform import Transform
from boltsight.result import Result

# A change that is no longer than twice this is seen whole in one piece.
_LEAST_MARGIN_MM = 40.0
# Two stacked frames' copies of one profile differ by less than this in y.
_SAME_PROFILE_MM = 0.004


class Inspector:
    """For the frames of one scanner in one pass, in their order.

    A frame that is `alone` has no others to tell equal units apart, so it is trusted to be where it says.
    `specimen` turns a type's reference into one vehicle's; that may take a while, so the first frame does it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        reference: Reference,
        poses: Poses,
        *,
        alone: bool = False,
        keeps_scans: bool = False,
        specimen: Callable[[Reference], Reference] | None = None,
    ) -> None:
        self.pipeline, self.reference, self._poses = pipeline, reference, poses
        self._alone, self._keeps_scans, self._specimen = alone, keeps_scans, specimen
        self._follower: Follower | None = None
        self._heading, self._last_y = 1, np.nan

    def inspect(
        self, prepared: PreparedFrame, result: Result | None = None, turn: AbstractContextManager[None] | None = None
    ) -> Inspection:
        """`result` has the frame's bolts, if they were searched. Raises InputError where a frame does not align.

        Calls may overlap in threads, if their `turn` lets them in one by one, in the order of the frames.
        """
        frame, is_run = prepared.frame, STACKED in prepared.frame.header
        with turn or nullcontext():
            if self._specimen:
                self.reference, self._specimen = self._specimen(self.reference), None
            if is_run:
                followed = self._follow(prepared)
            else:
                inspection = (self._of_a_vehicle if self.reference.is_long else self._of_a_part)(prepared, result)
        inspection = self._of_a_run(followed, prepared, result) if is_run else inspection
        source = " ".join(filter(None, (frame.source, None if frame.seq is None else f"#{frame.seq}"))) or None
        return replace(inspection, observations=[replace(each, source=source) for each in inspection.observations])

    def _of_a_run(self, followed: Followed, prepared: PreparedFrame, result: Result | None) -> Inspection:
        """Its first frames may show nothing yet, or a locomotive. So only what costs little is tried for them."""
        if not followed.placed and result and result.bolts is not None:
            with suppress(InputError):
                return self._rigidly(prepared, result)
        return self._merged(followed)

    def _of_a_vehicle(self, prepared: PreparedFrame, result: Result | None) -> Inspection:
        """A rigid fit may settle what the following has left open. Where it cannot, what was decided stands."""
        followed = self._follow(prepared)
        if not followed.sure_somewhere or (self._alone and followed.undecided):
            try:
                return self._rigidly(prepared, result)
            except Misfit:
                if not (followed.sure_somewhere and followed.decided):
                    raise
        return self._merged(followed)

    def _of_a_part(self, prepared: PreparedFrame, result: Result | None) -> Inspection:
        """A height map that fits only row by row was taken at an uneven speed, if it shows no bolt of its own."""
        try:
            return self._rigidly(prepared, result)
        except Misfit:
            if isinstance(prepared.frame, ScaledFrame) and (followed := self._follow(prepared)).sure_everywhere:
                findings = (inspection := self._merged(followed)).findings
                if findings and all(finding.verdict != "unexpected" for finding in findings):
                    return inspection
            raise

    def _rigidly(self, prepared: PreparedFrame, result: Result | None) -> Inspection:
        searched, merger = SearchedFrame(self.pipeline, prepared, result, self._poses), Merger(self.reference)
        placed = PlacedScan.rigidly(searched, self.reference, align(searched, self.reference).alignment)
        merger.add(inspection := self._look(placed))
        return replace(inspection, observations=merger.observations)

    def _merged(self, followed: Followed) -> Inspection:
        merger, scans, snapshots = Merger(self.reference), list[PlacedScan](), list[Snapshot]()
        for each in followed.decided:
            merger.add(inspection := each if isinstance(each, Inspection) else self._look(each))
            scans += inspection.scans
            snapshots += inspection.snapshots
        state = {name: getattr(followed, name) for name in ("placed", "adrift", "undecided", "whole")}
        state |= {"scans": scans, "snapshots": snapshots}
        return Inspection(merger.observations, merger.changes, merger.covered, reference=self.reference, **state)

    def _look(self, placed: PlacedScan) -> Inspection:
        inspection = look(self.pipeline, self.reference, placed)
        return replace(inspection, scans=[placed]) if self._keeps_scans else inspection

    def _follow(self, prepared: PreparedFrame) -> Followed:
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

    def _begin(self, frame: Frame, declared: Transform) -> Follower:
        reference, is_run = self.reference, STACKED in frame.header or isinstance(frame, ScaledFrame)
        margin_mm = max(_LEAST_MARGIN_MM, (PATCH_REACH + 0.5) * reference.seats.largest_radius)
        strips = strips_of(reference, declared.rotation if is_run else None)
        return Follower(strips, self._look, partial(glance, reference), margin_mm)


@kernel
def _first_beyond(points: np.ndarray, heading: int, last: float) -> int:
    """The first point of a profile that is new, where y times the heading had come up to `last`."""
    first = 0
    while first < len(points) and heading * points[first, 1] - last <= _SAME_PROFILE_MM:
        first += 1
    return first


def strips_of(reference: Reference, scanner: np.ndarray | None) -> list[Strip]:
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


def inspect(pipeline: Pipeline, prepared: PreparedFrame, result: Result | None, reference: Reference) -> Inspection:
    """One frame by itself."""
    return Inspector(pipeline, reference, {}, alone=True).inspect(prepared, result)
