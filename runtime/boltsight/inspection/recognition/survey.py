"""A vehicle's heads against its type's, before it is known whose baselines to take. No change is looked for."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from boltsight.errors import InputError
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame
from boltsight.inspection.certainty import DECISIVE
from boltsight.inspection.measurement import Look
from boltsight.inspection.measurement.scan import looks_at_fixed_heads
from boltsight.inspection.registration import Poses, RegisteredScan, Registrar
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference


@dataclass(frozen=True, eq=False)
class _Unmeasured:
    """The type's angles are some other vehicle's, so they say nothing of a scan's place."""

    scan: RegisteredScan
    angle_evidence: float = 0.0
    foreign_bolts: int = 0
    changes: Sequence[object] = ()


def survey(
    pipeline: Pipeline, reference: Reference, poses: Poses, frames: Iterable[Frame], *, turned: bool, is_quick: bool
) -> Iterator[list[Look]]:
    """The looks in one scanner's stacked frames, as they are settled. Those may begin anywhere along the vehicle.

    A quick survey takes any place that the shapes fit. If that is wrong, its angles will match no vehicle.
    """
    evidence = DECISIVE if is_quick else 0.0
    registrar = Registrar(pipeline, reference, poses, _Unmeasured, lambda _: evidence, turned=turned)
    for at, frame in enumerate(frames):
        if not at:
            frame = frame.with_header({**frame.header, STACKED: frame.header[STACKED] | {"first": True}})
        with suppress(InputError):  # the frame's own result will tell of it
            for scan in registrar.register(pipeline.prepare(frame.with_points), None).scans:
                yield looks_at_fixed_heads(reference, scan if isinstance(scan, RegisteredScan) else scan.scan)
