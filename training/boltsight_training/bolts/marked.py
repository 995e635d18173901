"""A scan with its answers: what simulated and labelled scans both become before any stage learns from them."""

from dataclasses import dataclass

import numpy as np

from boltsight.geometry.poses import Pose

#: In place of a kind: a look-alike, and a fastener of a kind that the labels do not name.
NONE, ANY_KIND = "none", "any"

#: A thing in a scan. Lengths are in mm, and NaN where they are not known. `clear` is false where so little of it was
#: seen that neither answer is wrong, and `exact` where the pose is only good enough to find it by.
MARK = np.dtype(
    [
        ("kind", "U32"),
        ("center", "f8", 3),
        ("axis", "f8", 3),
        ("radius", "f8"),
        ("height", "f8"),
        ("shoulder", "f8"),
        ("clear", "?"),
        ("exact", "?"),
    ]
)


@dataclass(frozen=True, eq=False)
class MarkedScan:
    #: (N, 3) float32 in mm, and whether each point is on a fastener.
    points: np.ndarray
    is_bolt: np.ndarray
    marks: np.ndarray
    #: A unit vector toward the scanner.
    toward: np.ndarray

    @property
    def fasteners(self) -> np.ndarray:
        return self.marks[self.marks["kind"] != NONE]


def pose_of(mark: np.void) -> Pose:
    return Pose(mark["center"].copy(), mark["axis"].copy(), float(mark["radius"]))
