"""One vehicle of a train in the workers' hands. Whichever of its frames is taken up first has it recognised."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from boltsight.config import NOT_OURS
from boltsight.frame import Frame
from boltsight.inspection import Inspector
from boltsight.inspection.recognition.recognise import Fleet, Recognition, recognise
from boltsight.reference import Reference
from boltsight.station.engine import Engine, caught
from boltsight.station.outcomes import Examined
from boltsight.station.sequencer import Work
from boltsight.station.vehicle_scans import VehicleScan
from boltsight.threads import at_work

#: From a part, a vehicle, when its pass began, and the part's reference, to the vehicle's own.
Specimens = Callable[[str | None, str | None, int | None, Reference], Reference]

# No vehicle has this name, so it has no baseline. Without a name, a vehicle would be taken for its reference's.
_NOT_KNOWN = "\0"
_NOT_INSPECTED = "the vehicle is not ours, and is not inspected"


class Passage:
    def __init__(
        self,
        scans: Sequence[VehicleScan],
        position: int,
        tags: Sequence[str],
        engine: Engine,
        specimens: Specimens | None,
        fleet: Fleet | None,
        note_progress: Callable[[], None],
    ) -> None:
        self._scans, self._position, self._tags = scans, position, tags
        self._engine, self._specimens, self._fleet = engine, specimens, fleet
        self._note_progress = note_progress
        self._lock = threading.Lock()
        self._recognition: Recognition | None = None
        # For each scan: its inspector, or why it has none.
        self._inspectors = list[Inspector | str | None]()

    def work_on(self, scan: int, frame: Frame) -> Work:
        """For a frame of the scan at that place."""
        return lambda behind, in_order: caught(frame, partial(self._examine, scan, frame, behind, in_order))

    def _examine(self, scan: int, frame: Frame, behind: bool, in_order: AbstractContextManager[None]) -> Examined:
        """Its result's header says what it was taken for."""
        recognition = self._recognised()
        names = {"position": self._position, "part": recognition.part, "vehicle": recognition.identity.name}
        named = frame.with_header({**frame.header, **names})
        return replace(self._engine.examine(named, self._inspectors[scan], behind, in_order), recognition=recognition)

    def _recognised(self) -> Recognition:
        with at_work(is_working=False):
            self._lock.acquire()
        try:
            if self._recognition is None:
                engine, scans = self._engine, self._scans
                found = recognise(
                    scans, self._tags, engine.types, engine.pipeline, engine.poses, self._fleet, self._note_progress
                )
                if found.part and found.part.startswith(NOT_OURS):
                    found = Recognition(error=_NOT_INSPECTED, not_ours=found.part.removeprefix(NOT_OURS))
                self._inspectors = [self._inspector(found, start_of(scans)) for _ in scans]
                # From here on, each frame keeps only its own profiles alive.
                self._recognition, self._scans = found, ()
            return self._recognition
        finally:
            self._lock.release()

    def _inspector(self, found: Recognition, start_ns: int) -> Inspector | str | None:
        if found.part is None:
            return found.error
        vehicle = found.identity.name or _NOT_KNOWN
        specimen = self._specimens and partial(self._specimens, found.part, vehicle, start_ns)
        return self._engine.inspector(found.part, specimen, turned=found.turned)


def start_of(scans: Sequence[VehicleScan]) -> int:
    """When a vehicle's first message arrived."""
    return min(scan.notes[0].received_ns for scan in scans)
