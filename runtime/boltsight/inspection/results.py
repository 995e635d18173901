"""What a frame has shown of a reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from boltsight.frame import MM_PER_UNIT
from boltsight.inspection.fusion import Seen
from boltsight.inspection.registration import RegisteredScan
from boltsight.inspection.snapshots import Snapshot
from boltsight.inspection.verdicts import Verdicts
from boltsight.inspection.verdicts.records import unseen
from boltsight.reference import Reference
from boltsight.result import Change, Finding, Vector


@dataclass(frozen=True, eq=False)
class Inspection:
    reference: Reference
    #: What the frame has measured, to be fused with the other frames of its pass.
    seen: Seen
    #: On the fasteners that it has seen, by this frame alone.
    verdicts: Verdicts
    #: These four are as in its registration.
    is_registered: bool = True
    has_unregistered: bool = False
    is_ambiguous: bool = False
    is_whole: bool = False
    #: Only where they were asked for.
    scans: Sequence[RegisteredScan] = ()
    snapshots: Sequence[Snapshot] = ()

    @property
    def findings(self) -> list[Finding]:
        return self.verdicts.findings

    @property
    def changes(self) -> Sequence[Change]:
        return self.verdicts.changes

    @property
    def warning(self) -> str | None:
        return self.verdicts.warning

    @property
    def without_points(self) -> "Inspection":
        seen = replace(self.seen, looks=[look.without_points for look in self.seen.looks])
        observations = [replace(each, look=None) for each in self.verdicts.observations]
        return replace(self, seen=seen, verdicts=replace(self.verdicts, observations=observations))

    @property
    def without_baselines(self) -> "Inspection":
        """Its looks no longer hold the stored points that they were compared with."""
        return replace(self, seen=replace(self.seen, looks=[look.but(head=look.head.bare) for look in self.seen.looks]))

    @property
    def all_findings(self) -> list[Finding]:
        """With the bolts that the frame does not cover."""
        other = unseen("outside", "it is outside the scan")
        if self.is_ambiguous or (self.has_unregistered and not self.is_whole):
            other = unseen("unaligned", "the scan could not be placed there")
        covered = {finding.id: finding for finding in self.findings}
        listed = [
            covered.pop(bolt.id) if bolt.id in covered else other.finding(bolt.id, bolt.head, self.reference)
            for bolt in self.reference.bolts
        ]
        return [*listed, *covered.values()]

    def in_units(self, units: str | None, *, listing_all: bool = False) -> tuple[list[Finding], list[Change]]:
        """The findings and the changes, as a frame's result gives them."""
        findings = self.all_findings if listing_all else self.findings
        scale = MM_PER_UNIT[self.reference.units] / MM_PER_UNIT[units or self.reference.units]
        if scale == 1:
            return findings, list(self.changes)

        def scaled(vector: Vector) -> Vector:
            x, y, z = (round(value * scale, 6) for value in vector)
            return x, y, z

        changes = [replace(each, center=scaled(each.center), extent=scaled(each.extent)) for each in self.changes]
        return [replace(each, center=scaled(each.center)) for each in findings], changes
