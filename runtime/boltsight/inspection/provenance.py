"""Where an inspection's points came from: the way back from a stored place to its points in the frames.

It needs an inspection that has kept its scans.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boltsight.geometry.poses import Pose
from boltsight.inspection.measurement import Look
from boltsight.inspection.measurement.caps import RIDE_MM, laid_on_cap
from boltsight.inspection.measurement.zones import FLANGE_REACH
from boltsight.inspection.registration import RegisteredScan
from boltsight.inspection.results import Inspection
from boltsight.reference import Reference
from boltsight.reference.caps import EndCap, turned
from boltsight.reference.heads import PATCH_REACH
from boltsight.reference.places import Places


@dataclass(frozen=True, eq=False)
class TracedPoints:
    """The same (N, 3) points twice, in mm. They reach well beyond the place."""

    #: In the frame of a place, to within a few mm.
    local: np.ndarray
    #: Where their frames declare them to be on the reference.
    declared: np.ndarray


def traced_looks(inspection: Inspection) -> Iterator[tuple[Look, list[TracedPoints]]]:
    """Each time that a scan shows a fastener. A screw on an end cap comes once for each place on its ring."""
    reference = inspection.reference
    looks = {look.head: look for look in inspection.seen.looks if look.measurement.presence == "there"}
    for scan in inspection.scans:
        for head in scan.owned(reference.fixed_seats):
            if head in looks:
                yield looks[head], [_traced(scan, head)]
        for cap in scan.owned(Places(reference.caps)):
            seen = [looks[screw.head] for screw in reference.screws[cap] if screw.head in looks]
            yield from _traced_screws(scan, cap, reference, seen) if seen else ()


def traced_places(inspection: Inspection, places: Places[Pose]) -> Iterator[tuple[Pose, TracedPoints]]:
    """Each time that a scan shows one of some places on the reference's surface."""
    for scan in inspection.scans:
        for place in scan.owned(places):
            yield place, _traced(scan, place)


def _traced(scan: RegisteredScan, place: Pose) -> TracedPoints:
    offsets, declared = scan.declared_about(place, FLANGE_REACH * place.radius)
    return TracedPoints(offsets @ place.basis.T, declared)


def _traced_screws(
    scan: RegisteredScan, cap: EndCap, reference: Reference, looks: list[Look]
) -> Iterator[tuple[Look, list[TracedPoints]]]:
    offsets, declared = scan.declared_about(cap, cap.reach_mm + RIDE_MM)
    x, y, z = (offsets @ cap.basis.T).T
    is_near = (np.hypot(x, y) < cap.reach_mm + RIDE_MM) & (abs(z) < cap.reach_mm)
    stored = [screw.head for screw in reference.screws[cap] if screw.measured]
    points, declared = laid_on_cap(offsets[is_near].astype(np.float32), cap, tuple(stored)), declared[is_near]
    rotations = [cap.from_local(turned(points, 2 * np.pi * step / cap.count)) for step in range(cap.count)]
    for look in looks:
        laid = [look.head.to_local(each) for each in rotations]
        # The cap is twisted in the scan, so only the points near a screw have moved alike.
        near = [np.hypot(each[:, 0], each[:, 1]) < PATCH_REACH * look.head.radius for each in laid]
        yield look, [TracedPoints(each[which], declared[which]) for each, which in zip(laid, near, strict=True)]
