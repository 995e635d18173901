"""What inspection keeps from one frame of a scanner's pass to the next."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.heightmap import ScaledFrame
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame
from boltsight.geometry.grids import ListedPoints
from boltsight.inspection.certainty import LEAST_WITNESSES
from boltsight.inspection.fusion import SURELY_REGISTERED, Seen, Symptom
from boltsight.inspection.measurement import Look, MeasuredScan, measure, precheck
from boltsight.inspection.measurement.baselines import with_candidate
from boltsight.inspection.registration import Poses, RegisteredScan, Registrar, Registration, RegistrationFailure
from boltsight.inspection.registration.rigid.searched import as_declared
from boltsight.inspection.repeats import repeats_profiles
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference import Reference
from boltsight.result import Result
from boltsight.threads import parallel_map


class UpsideDown(RegistrationFailure):
    def __init__(self) -> None:
        super().__init__("it fits only upside down. Has the scanner's z changed its sign?")


class Inspector:
    """For the frames of one scanner in one pass, in their order.

    A frame that is `alone` has no others to tell equal units apart, so it is trusted to be where it says.
    `turned` is which way round the part lies, where that is known.
    `specimen` turns a type's reference into one vehicle's; that may take a while, so the first frame does it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        reference: Reference,
        poses: Poses,
        *,
        alone: bool = False,
        turned: bool | None = None,
        keeps_scans: bool = False,
        takes_snapshots: bool = False,
        specimen: Callable[[Reference], Reference] | None = None,
    ) -> None:
        self.takes_snapshots = takes_snapshots
        self._pipeline = pipeline
        self.reference = reference
        self._poses = poses
        self._alone = alone
        self._turned = turned
        self._keeps_scans = keeps_scans
        self._specimen = specimen
        self._has_fitted = False
        self._registrar: Registrar[MeasuredScan] | None = None
        self._upside_down_registrar: Registrar[MeasuredScan] | None = None

    def register(
        self, prepared: PreparedFrame, result: Result | None
    ) -> tuple[Registration[MeasuredScan], frozenset[Symptom]]:
        """Also what the frame shows to be wrong with its scanner."""
        if self._registrar is None:
            self.reference = self._specimen(self.reference) if self._specimen else self.reference
            self._registrar = self._new_registrar()
        symptoms = set[Symptom]()
        has_profiles = STACKED in prepared.frame.header or isinstance(prepared.frame, ScaledFrame)
        if has_profiles and repeats_profiles(prepared.cloud):
            symptoms.add("repeated")
        try:
            registration = self._registrar.register(prepared, result)
        except RegistrationFailure as failure:
            raise UpsideDown() if self._fits_upside_down(prepared) else failure from None
        self._has_fitted |= bool(registration.scans) and not registration.has_unregistered
        if registration.has_unregistered and self._fits_upside_down(prepared):
            symptoms.add("upside_down")
        return registration, frozenset(symptoms)

    def measure(self, scan: RegisteredScan | MeasuredScan) -> MeasuredScan:
        """One that was measured to settle its place is not measured again."""
        if isinstance(scan, MeasuredScan):
            return scan
        measured = measure(self._pipeline, self.reference, scan)
        return replace(measured, scan=scan) if self._keeps_scans else measured

    def seen_in(self, scan: MeasuredScan, frame: Frame) -> Seen:
        """Its looks get the frame's names, and a baseline where one is awaited."""
        source = " ".join(filter(None, (frame.source, None if frame.seq is None else f"#{frame.seq}"))) or None
        looks = [
            look.but(source=source, measurement=look.measurement.but(sensor=frame.tags.sensor)) for look in scan.looks
        ]
        if self.takes_snapshots and any(look.measurement.enrolment for look in looks):
            looks = parallel_map(self._with_candidate, looks)
        return Seen(looks, scan.changes, scan.covered)

    def _with_candidate(self, look: Look) -> Look:
        measured = look.measurement
        if measured.presence not in ("there", "obscured") or measured.mistaken >= SURELY_REGISTERED:
            return look
        return with_candidate(look, self.reference.by_id[look.id].spacing or self.reference.spacing, self._pipeline)

    def _new_registrar(self) -> Registrar[MeasuredScan]:
        callbacks = self.measure, partial(precheck, self.reference)
        return Registrar(
            self._pipeline, self.reference, self._poses, *callbacks, alone=self._alone, turned=self._turned
        )

    def _fits_upside_down(self, prepared: PreparedFrame) -> bool:
        """It is asked only until something has fitted the right way up."""
        if self._has_fitted or not prepared.cloud.count:
            return False
        self._upside_down_registrar = self._upside_down_registrar or self._new_registrar()
        with suppress(InputError):
            scans = self._upside_down_registrar.register(self._flipped(prepared), None).scans
            presences = [look.measurement.presence for scan in scans for look in self.measure(scan).looks]
            return presences.count("there") >= max(LEAST_WITNESSES, len(presences) / 2)
        return False

    def _flipped(self, prepared: PreparedFrame) -> PreparedFrame:
        """With z negated, and set at its reference's height, since a scanner counts z from anywhere."""
        cloud, reference = prepared.cloud, self.reference
        middle = as_declared(prepared, reference.origin_mm, self._poses).inverse(reference.surface.bounds.mean(axis=0))
        points = cloud.points * np.array([1, 1, -1], np.float32)
        points[:, 2] += middle[2] - np.median(points[:: 1 + len(points) // 1000, 2])
        return PreparedFrame(prepared.frame, replace(cloud, valid=ListedPoints(points, cloud.rows)), 0.0)
