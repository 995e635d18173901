"""What has come or gone since a reference was made, and is normal because a person has said so."""

from dataclasses import dataclass

import numpy as np

from boltsight.result import Change


@dataclass(frozen=True, eq=False)
class NormalChange:
    """A change or an unexpected bolt, as its alarm had it."""

    #: The id of that alarm.
    alarm: int
    #: In the reference's units. That of a bolt is a cube of its width.
    box: Change
    is_bolt: bool
    #: (N, 3) in the reference's mm: the surface that has come or gone. It is empty where only the box is known.
    surface: np.ndarray
