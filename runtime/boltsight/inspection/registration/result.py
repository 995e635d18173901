"""What registering one frame gives, by whichever method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from boltsight.inspection.registration.registered_scan import RegisteredScan


class Evidence(Protocol):
    """What a measured scan says of the place where it was laid."""

    @property
    def angle_evidence(self) -> float:
        """The log-likelihood ratio of its heads' angles: these very heads, against others of their make."""

    @property
    def foreign_bolts(self) -> int:
        """How many fasteners it shows where the reference has none."""

    @property
    def changes(self) -> Sequence[object]: ...


Measured = TypeVar("Measured", bound=Evidence)


@dataclass(frozen=True, eq=False)
class Registration(Generic[Measured]):
    #: The scans whose place is now settled, which may be from earlier frames. One that had to be measured to settle
    #: it comes as measured.
    scans: Sequence[RegisteredScan | Measured]
    #: Whether some of this frame lay on the reference.
    is_registered: bool = True
    #: Whether some of it showed shapes that lie nowhere on the reference.
    has_unregistered: bool = False
    #: Whether the pass still fits in several places.
    is_ambiguous: bool = False
    #: Whether the pass has by now gone over all of the reference.
    is_whole: bool = False
