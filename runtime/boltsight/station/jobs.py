"""The work on one frame, and its outcome."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from boltsight.frame import Frame
from boltsight.station.outcomes import Examined
from boltsight.station.sequencer import SequencedWork


@dataclass(eq=False)
class Batch:
    """The jobs of one vehicle in a train. They come at once, and all wait while the first has it recognised."""

    #: On the monotonic clock: when its recognition last got on.
    progress_s: float = 0.0

    def note_progress(self) -> None:
        self.progress_s = time.monotonic()


@dataclass(eq=False)
class FrameJob:
    """Any thread may do its `work` and `settle` it."""

    frame: Frame
    #: Takes whether the queue is backing up. None for a job that came settled.
    work: Callable[[bool], Examined] | None = None
    outcome: Examined | None = None
    #: False for frames that are known only by a gap in their sender's numbers.
    received: bool = True
    batch: Batch | None = None

    @property
    def refusal(self) -> str | None:
        return self.outcome.result.error if self.outcome else None

    @property
    def has_its_turn(self) -> bool:
        return not isinstance(work := self.work, SequencedWork) or work.has_its_turn

    def settle(self, outcome: Examined) -> None:
        if isinstance(self.work, SequencedWork):
            self.work.give_up()
        # The outcome may wait behind a slow frame, and the job must not keep the points alive meanwhile.
        self.frame, self.work, self.outcome = self.frame.without_points, None, outcome
