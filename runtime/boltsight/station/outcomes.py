"""What became of a frame."""

from dataclasses import dataclass, replace

import numpy as np

from boltsight.frame import Frame
from boltsight.inspection import Inspection
from boltsight.inspection.fusion import Symptom
from boltsight.inspection.recognition.recognise import Recognition
from boltsight.pipeline import PreparedFrame
from boltsight.result import Result

IDLE = "nothing is in view"

_SENDER_KEYS = ("sensor", "pass", "part", "vehicle")


@dataclass(frozen=True, eq=False)
class Examined:
    result: Result
    inspection: Inspection | None = None
    prepared: PreparedFrame | None = None
    #: Whether it failed because it does not align.
    registration_failed: bool = False
    #: What it shows to be wrong with its pass, beside what its inspection does.
    symptoms: frozenset[Symptom] = frozenset()
    #: The traceback, where it failed by no fault of its sender's.
    crash: str | None = None
    #: What to apply to the detections as they are reported. Until then, seams need them in the scanner's frame.
    pose: np.ndarray | None = None
    #: In a train: what its vehicle was taken for.
    recognition: Recognition | None = None

    @property
    def is_idle(self) -> bool:
        """Whether nothing was in the scanner's view, but for its background."""
        return self.result.status == "ok" and (not self.result.points or self.result.skipped.get("inspection") == IDLE)

    @property
    def without_points(self) -> "Examined":
        """All that is published or merged."""
        inspection = self.inspection and self.inspection.without_points
        return replace(self, result=self.result.without_rows, inspection=inspection, prepared=None)


def failed(frame: Frame, cause: str) -> Examined:
    return Examined(Result(frame.source, frame.seq, frame.stamp_ns, "error", error=cause, header=frame.header or None))


def dropped(frame: Frame, reason: str, frames: int = 1) -> Examined:
    header = {key: frame.header[key] for key in _SENDER_KEYS if key in frame.header} or None
    result = Result(frame.source, frame.seq, frame.stamp_ns, "dropped", frames=frames, reason=reason, header=header)
    return Examined(result)
