"""One look at one fastener: what it measured, and the points that it measured that on."""

from dataclasses import dataclass, field, replace

import numpy as np

from boltsight.copyable import Copyable
from boltsight.frame import NO_POINTS
from boltsight.geometry.transforms import rotation_by
from boltsight.inspection.measurement.readings import Measurement
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed


@dataclass(frozen=True, eq=False)
class Look(Copyable):
    #: Empty for an unexpected fastener, until the looks are fused.
    id: str
    #: As it is stored, or for an unexpected fastener as it was found.
    head: MeasuredHead
    measurement: Measurement
    #: The scan's points there, in mm from the head's center.
    patch: np.ndarray = field(default_factory=lambda: NO_POINTS, repr=False)
    #: In mm, between the scan's points.
    spacing: float = 0.0
    #: The frame that it is from.
    source: str | None = None
    #: For a fastener that awaits a baseline: the head that could be stored as one.
    candidate: MeasuredHead | None = None

    @property
    def without_points(self) -> "Look":
        return self.but(patch=NO_POINTS, candidate=None)

    @property
    def head_as_measured(self) -> MeasuredHead | None:
        """The stored head, turned and lifted as measured, and with this look's points. None without those readings."""
        head, turn, lift = self.head, self.measurement.turn, self.measurement.main_lift
        if lift is None or not len(self.patch) or (turn is None and head.shows_turn):
            return None
        rotation = rotation_by(np.radians(turn.value if turn else 0.0) * head.axis)
        rise = lift.value * head.axis
        return replace(
            head,
            center=head.center + rise,
            corner=None if head.corner is None else rotation @ head.corner,
            height=head.height and head.height + lift.value,
            patch=Packed.of(self.patch - rise),
            usual_turn_deg=0.0,
            usual_lift_mm=0.0,
        )
