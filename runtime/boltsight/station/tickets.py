"""A frame's place in a station's line, and what became of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from boltsight.frame import Frame
from boltsight.inspection import Inspection
from boltsight.pipeline import PreparedFrame
from boltsight.result import Result

_SENDER_KEYS = ("sensor", "pass", "part")


@dataclass(frozen=True, eq=False)
class Examined:
    result: Result
    inspection: Inspection | None = None
    prepared: PreparedFrame | None = None
    #: Whether it failed because it does not align.
    misfit: bool = False
    #: The traceback, where it failed by no fault of its sender's.
    crash: str | None = None

    @property
    def without_points(self) -> "Examined":
        """All that is published or merged."""
        inspection = self.inspection and self.inspection.without_patches
        return replace(self, result=self.result.without_rows, inspection=inspection, prepared=None)


@dataclass(eq=False)
class Ticket:
    """Any thread may do its `work` and `settle` it."""

    frame: Frame
    #: Takes whether the queue is backing up. None for a ticket that came settled.
    work: Callable[[bool], Examined] | None = None
    outcome: Examined | None = None
    #: False for frames that are known only by a gap in their sender's numbers.
    received: bool = True

    @property
    def refusal(self) -> str | None:
        return self.outcome.result.error if self.outcome else None

    def settle(self, outcome: Examined) -> None:
        # The outcome may wait behind a slow frame, and the ticket must not keep the points alive meanwhile.
        self.frame, self.work, self.outcome = self.frame.without_points, None, outcome


def failed(frame: Frame, cause: str) -> Examined:
    return Examined(Result(frame.source, frame.seq, frame.stamp_ns, "error", error=cause, header=frame.header or None))


def dropped(frame: Frame, reason: str, frames: int = 1) -> Examined:
    header = {key: frame.header[key] for key in _SENDER_KEYS if key in frame.header} or None
    result = Result(frame.source, frame.seq, frame.stamp_ns, "dropped", frames=frames, reason=reason, header=header)
    return Examined(result)
