"""What one look has measured of one fastener, in plain records that can be stored."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from boltsight.copyable import Copyable
from boltsight.result import Finding

#: `obscured`: too little of it shows, or something else is in its place. `blank`: the scan has no points there.
#: `hole`: it is gone, and its hole or stud shows. `bare`: it is gone, and only metal shows.
#: `unexpected`: it stands where the reference has no fastener.
Presence = Literal["there", "obscured", "blank", "hole", "bare", "unexpected"]
#: `doubtful`: something that may have been a lock is gone, or hidden.
Lock = Literal["there", "gone", "hidden", "doubtful"]


@dataclass(frozen=True)
class Reading(Copyable):
    value: float
    #: One standard deviation.
    sigma: float

    def widened(self, *sigmas: float, less: float = 0.0) -> Self:
        """With further errors, which are independent, and `less` an error that is known."""
        return self.but(value=self.value - less, sigma=math.hypot(self.sigma, *sigmas))

    def combined(self, other: "Reading") -> "Reading":
        """The weighted mean with another, whose error is independent."""
        variances = self.sigma**2 + other.sigma**2
        value = (self.value * other.sigma**2 + other.value * self.sigma**2) / variances
        return Reading(value, self.sigma * other.sigma / math.sqrt(variances))


@dataclass(frozen=True)
class Lift(Reading):
    """In mm: how far a top has risen against another face."""

    #: The top's stored height over that face. An error in the height scale adds its share of this to the value.
    height_mm: float = 0.0
    #: The part of `sigma` that comes from ripples and dirt on the two faces.
    surface_sigma: float = 0.0

    def as_a_turn(self, thread_pitch: float) -> Reading:
        """In degrees: the turn along a thread that gives it."""
        return Reading(360 * self.value / thread_pitch, 360 * self.sigma / thread_pitch)


@dataclass(frozen=True)
class Candidate:
    """How a head that could become a baseline differs from the head that it would replace."""

    rise: Reading
    is_same_make: bool
    lacks_lock: bool


@dataclass(frozen=True)
class Enrolment:
    """For a fastener that awaits a baseline. Its readings are against its type's head, or its own before a repair."""

    #: Whether somebody has accepted it as it is.
    accepted: bool = False
    #: While a repair is to be checked: how it read in its alarm.
    repaired: Finding | None = None
    #: None where this look cannot give a baseline.
    candidate: Candidate | None = None


@dataclass(frozen=True)
class Measurement(Copyable):
    """It holds all that a verdict depends on, but for the limits."""

    presence: Presence
    #: In degrees: the smallest turn that looks the same.
    turn: Reading | None = None
    #: The whole flats that its marks add to that turn. None where it has no marks that tell.
    flats: int | None = None
    #: Against its seat.
    lift: Lift | None = None
    #: For a nut: against the tip of its stud.
    stud_lift: Lift | None = None
    #: None where it has none to check.
    lock: Lock | None = None
    #: The probability that the scan shows some other place than this fastener's.
    misregistered: float = 0.0
    #: How often its shape repeats in a turn.
    symmetry: int = 6
    #: In mm. None where its size is not known.
    thread_pitch: float | None = None
    #: False for a fastener that the reference lists, but has never measured.
    has_baseline: bool = True
    enrolment: Enrolment | None = None
    #: The scanner, as each has its own height scale.
    sensor: str | None = None
    #: On an end cap: the probability that it is another screw than this one.
    other_screw: float = 0.0
    #: By how many standard deviations its marks fit best without any whole flats, even if too few to set `flats`.
    marks_lead: float = 0.0

    @property
    def flat_deg(self) -> float:
        return 360 / self.symmetry

    @property
    def mistaken(self) -> float:
        """The probability that it is not this very fastener, for either reason."""
        return max(self.misregistered, self.other_screw)

    @property
    def main_lift(self) -> Lift | None:
        return self.lift or self.stud_lift
