"""Inspection's method: register, measure, fuse, decide."""

from contextlib import AbstractContextManager, nullcontext

from boltsight.inspection.fusion import Fusion, Seen
from boltsight.inspection.inspector import Inspector
from boltsight.inspection.results import Inspection
from boltsight.inspection.snapshots import snapshots_of
from boltsight.inspection.verdicts import decide
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Reference
from boltsight.result import Result


def inspect_frame(
    inspector: Inspector,
    prepared: PreparedFrame,
    result: Result | None = None,
    in_order: AbstractContextManager[None] | None = None,
) -> Inspection:
    """The next frame of a scanner's pass. `result` has its bolts, if they were searched.

    Calls may overlap in threads, if `in_order` lets them in one by one, in the order of the frames.
    Raises RegistrationFailure for a frame that fits nowhere, unless it is one of a run of profiles.
    """
    with in_order or nullcontext():
        registration, symptoms = inspector.register(prepared, result)
    scans = [inspector.measure(scan) for scan in registration.scans]
    fusion = Fusion(inspector.reference, Seen(symptoms=symptoms))
    for scan in scans:
        fusion.add(inspector.seen_in(scan, prepared.frame))
    verdicts = decide(fusion.seen, inspector.reference)
    return Inspection(
        inspector.reference,
        fusion.seen,
        verdicts,
        registration.is_registered,
        registration.has_unregistered,
        registration.is_ambiguous,
        registration.is_whole,
        scans=[each.scan for each in scans if each.scan],
        snapshots=list(snapshots_of(verdicts, scans, inspector.reference)) if inspector.takes_snapshots else (),
    )


def inspect(pipeline: Pipeline, prepared: PreparedFrame, result: Result | None, reference: Reference) -> Inspection:
    """One frame by itself."""
    return inspect_frame(Inspector(pipeline, reference, {}, alone=True), prepared, result)
