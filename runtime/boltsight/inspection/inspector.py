"""A scanner's frames against a reference: followed where they can be, and else laid on it rigidly."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from boltsight.inspection.looking import glance, look
from boltsight.inspection.merging import Merger
from boltsight.inspection.observations import Inspection, Snapshot
from boltsight.inspection.registration import Poses, RegisteredScan, Registrar, Registration
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Reference
from boltsight.result import Result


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
        self._registrar: Registrar[Inspection] | None = None

    def inspect(
        self, prepared: PreparedFrame, result: Result | None = None, turn: AbstractContextManager[None] | None = None
    ) -> Inspection:
        """`result` has the frame's bolts, if they were searched. Raises InputError where a frame does not align.

        Calls may overlap in threads, if their `turn` lets them in one by one, in the order of the frames.
        """
        frame = prepared.frame
        with turn or nullcontext():
            if self._registrar is None:
                self.reference = self._specimen(self.reference) if self._specimen else self.reference
                callbacks = self._look, partial(glance, self.reference)
                self._registrar = Registrar(self.pipeline, self.reference, self._poses, *callbacks, alone=self._alone)
            registration = self._registrar.register(prepared, result)
        inspection = self._merged(registration)
        source = " ".join(filter(None, (frame.source, None if frame.seq is None else f"#{frame.seq}"))) or None
        return replace(inspection, observations=[replace(each, source=source) for each in inspection.observations])

    def _merged(self, followed: Registration[Inspection]) -> Inspection:
        merger, scans, snapshots = Merger(self.reference), list[RegisteredScan](), list[Snapshot]()
        for each in followed.scans:
            merger.add(inspection := each if isinstance(each, Inspection) else self._look(each))
            scans += inspection.scans
            snapshots += inspection.snapshots
        seen = merger.observations, merger.changes, merger.covered
        return Inspection(
            *seen,
            reference=self.reference,
            placed=followed.is_registered,
            adrift=followed.has_unregistered,
            undecided=followed.is_ambiguous,
            whole=followed.is_whole,
            scans=scans,
            snapshots=snapshots,
        )

    def _look(self, placed: RegisteredScan) -> Inspection:
        inspection = look(self.pipeline, self.reference, placed)
        return replace(inspection, scans=[placed]) if self._keeps_scans else inspection


def inspect(pipeline: Pipeline, prepared: PreparedFrame, result: Result | None, reference: Reference) -> Inspection:
    """One frame by itself."""
    return Inspector(pipeline, reference, {}, alone=True).inspect(prepared, result)
