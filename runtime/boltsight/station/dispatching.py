"""Each frame becomes a job in the reorder buffer, and comes out as a result and as an effect on its passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from boltsight.formats.arrivals import in_file
from boltsight.formats.wire.header import STACKED
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.frame import Frame
from boltsight.inspection.recognition.recognise import Fleet
from boltsight.posing import posed
from boltsight.station.accumulator import PassAccumulator, unknown_part
from boltsight.station.engine import Engine
from boltsight.station.events import Event, FrameDone
from boltsight.station.freezes import Freezes
from boltsight.station.jobs import Batch, FrameJob
from boltsight.station.numbering import Gap
from boltsight.station.outcomes import IDLE, dropped, failed
from boltsight.station.passages import Passage, Specimens
from boltsight.station.passes import Pass, Passes, ScannerRun
from boltsight.station.reorder_buffer import ReorderBuffer
from boltsight.station.seams import Seams
from boltsight.station.sequencer import SequencedWork, Work
from boltsight.station.vehicle_scans import VehicleScan

NEVER_ARRIVED = "never arrived"
NO_VEHICLE = "it shows no vehicle, or one that stands still"


@dataclass(frozen=True)
class AffectedPasses:
    """The passes that a frame's outcome bears on."""

    own: Pass | None
    #: Where it names no pass: those that its sender is in.
    others: Sequence[Pass] = ()
    #: False for what its own pass has already taken into account, or need not.
    counts: bool = True
    named_its_part: bool = True
    #: Whether its scanner has sent this very frame in the last passes too.
    is_frozen: bool = False


class Dispatcher:
    def __init__(self, buffer: ReorderBuffer, passes: Passes, dispatch: Callable[[FrameJob], None]) -> None:
        self._buffer, self._passes, self._dispatch, self._seams = buffer, passes, dispatch, Seams()
        #: The file that is being read, which results and errors then name.
        self.file: str | None = None
        self.specimens: Specimens | None = None
        self.fleet: Fleet | None = None
        self._freezes = Freezes()

    def frame(self, message: Frame, engine: Engine, affected: AffectedPasses) -> FrameJob:
        if not engine.knows(message.tags.part):
            return self.refusal(message, unknown_part(message.header["part"]), affected)
        if affected.own and self._freezes.is_frozen(message, affected.own.accumulator.state.key):
            affected = replace(affected, is_frozen=True)
        if affected.own is None and engine.references:
            message = _as_idle(message, engine)
        run = self._run_of(message, engine, affected.own)
        return self._in_turn(message, run, lambda frame: partial(engine.examine, frame, run.inspector), affected)

    def vehicle(self, scans: Sequence[VehicleScan], own: Pass, position: int, tags: Sequence[str]) -> None:
        """All frames of a vehicle in a train."""
        batch = Batch()
        passage = Passage(scans, position, tags, own.engine, self.specimens, self.fleet, batch.note_progress)
        for at, scan in enumerate(scans):
            run = ScannerRun(None)
            for message in scan.frames:
                self._in_turn(message, run, partial(passage.work_on, at), AffectedPasses(own), batch)

    def between_vehicles(self, message: Frame, own: Pass) -> None:
        run, affected = ScannerRun(NO_VEHICLE), AffectedPasses(own, counts=False)
        message = _as_idle(message, own.engine)
        self._in_turn(message, run, lambda frame: partial(own.engine.examine, frame, NO_VEHICLE), affected)

    def _in_turn(
        self,
        message: Frame,
        run: ScannerRun,
        work_on: Callable[[Frame], Work],
        affected: AffectedPasses,
        batch: Batch | None = None,
    ) -> FrameJob:
        frame = self._as_read(message, affected.own)
        run.last = SequencedWork(work_on(frame), run.last, failed(frame, "it was given up"))
        return self._put(FrameJob(frame, run.last, batch=batch), message, affected)

    def _run_of(self, message: Frame, engine: Engine, own: Pass | None) -> ScannerRun:
        """That of its sender in its pass. Where it named none, only frames stacked from profiles go together."""
        if own is None:
            return ScannerRun(IDLE)
        part, vehicle = message.tags.part, message.tags.vehicle
        specimen = self.specimens and partial(self.specimens, part, vehicle, own.accumulator.state.start_ns)
        if own.is_made_up and STACKED not in message.header:
            return ScannerRun(engine.inspector(part, specimen, alone=True))
        # The frames of several files follow each other, though each has its file as its source.
        key = None if message.source == self.file else message.source, message.tags.sensor, part, vehicle
        if key not in own.runs:
            own.runs[key] = ScannerRun(engine.inspector(part, specimen))
        if len(own.runs) > MAX_SENDERS:
            del own.runs[next(iter(own.runs))]
        return own.runs[key]

    def refusal(self, message: Frame, cause: str, affected: AffectedPasses) -> FrameJob:
        frame = self._as_read(message.without_points, affected.own)
        return self._put(FrameJob(frame, outcome=failed(frame, cause)), message, affected)

    def gap(self, after: Frame, own: Pass | None, gap: Gap) -> None:
        first = self._as_read(replace(after.without_points, seq=gap.first_seq, stamp_ns=None), own)
        job = FrameJob(first, outcome=dropped(first, NEVER_ARRIVED, len(gap.missing)), received=False)
        self._put(job, after, AffectedPasses(None))

    def _as_read(self, frame: Frame, own: Pass | None) -> Frame:
        """A result has the header that was sent, without an id that the station made up."""
        if own and own.is_made_up:
            frame = frame.with_header({key: value for key, value in frame.header.items() if key != "pass"})
        return in_file(frame, self.file) if self.file else frame

    def _put(self, job: FrameJob, message: Frame, affected: AffectedPasses) -> FrameJob:
        if affected.own:
            self._passes.tell(affected.own, PassAccumulator.hear, message.header, affected.own.heard_ns)
        self._buffer.then(partial(self._report, job, message.without_points, affected, self.file), job)
        self._dispatch(job)
        return job

    def _report(self, job: FrameJob, message: Frame, affected: AffectedPasses, file: str | None) -> list[Event]:
        examined, own = job.outcome, affected.own
        assert examined is not None
        if affected.is_frozen:
            examined = replace(examined, symptoms=examined.symptoms | {"repeated"})
        if own and affected.counts:
            self._passes.changing(own).add(message, examined, affected.named_its_part)
        for other in affected.others:
            self._passes.changing(other).suspect(message.tags.part, examined)
        result = self._seams.once((message.source, message.tags.sensor), examined.result)
        if (
            examined.inspection
            and result.inspection is not None
            and own
            and own.is_made_up
            and not examined.recognition
        ):
            result = replace(result, inspection=examined.inspection.in_units(result.units, listing_all=True)[0])
        if file and result.error:
            result = replace(result, error=f"{file}: {result.error}")
        return [FrameDone(job, replace(examined, result=posed(result, examined.pose)))]


def _as_idle(message: Frame, engine: Engine) -> Frame:
    """Where nothing is searched for either, its profiles need not be turned into points."""
    return message.without_points if STACKED in message.header and engine.pipeline.task == "inspect" else message
