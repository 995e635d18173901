"""Tickets go into the line, and each comes out as a result and as an effect on its passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from boltsight.formats.arrivals import in_file
from boltsight.formats.wire.header import STACKED
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.frame import Frame
from boltsight.reference import Reference
from boltsight.station.engine import Engine
from boltsight.station.events import Event, FrameDone
from boltsight.station.line import Line
from boltsight.station.numbering import Gap
from boltsight.station.outcomes import dropped, failed
from boltsight.station.passes import Pass, Passes, ScannerRun
from boltsight.station.seams import Seams
from boltsight.station.tally import Tally, unknown_part
from boltsight.station.tickets import Ticket
from boltsight.station.turns import Turn

NEVER_ARRIVED = "never arrived"

#: From a part, a vehicle, when its pass began, and the part's reference, to the vehicle's own.
Specimens = Callable[[str | None, str | None, int | None, Reference], Reference]


@dataclass(frozen=True)
class Stake:
    """The passes that a frame's outcome bears on."""

    own: Pass | None
    #: Where it names no pass: those that its sender is in.
    others: Sequence[Pass] = ()
    #: False for what its own pass has already taken into account, or need not.
    counts: bool = True
    named_its_part: bool = True


class Issuer:
    def __init__(self, line: Line, passes: Passes, dispatch: Callable[[Ticket], None]) -> None:
        self._line, self._passes, self._dispatch, self._seams = line, passes, dispatch, Seams()
        #: The file that is being read, which results and errors then name.
        self.file: str | None = None
        self.specimens: Specimens | None = None

    def frame(self, message: Frame, engine: Engine, stake: Stake) -> Ticket:
        if not engine.knows(message.tags.part):
            return self.refusal(message, unknown_part(message.header["part"]), stake)
        frame = self._as_read(message, stake.own)
        run = self._run_of(message, engine, stake.own)
        run.last = Turn(partial(engine.examine, frame, run.inspector), run.last, failed(frame, "it was given up"))
        return self._put(Ticket(frame, run.last), message, stake)

    def _run_of(self, message: Frame, engine: Engine, own: Pass | None) -> ScannerRun:
        """That of its sender in its pass. Where it named none, only frames stacked from profiles go together."""
        if own is None:
            return ScannerRun(None)
        part, vehicle = message.tags.part, message.tags.vehicle
        specimen = self.specimens and partial(self.specimens, part, vehicle, own.tally.state.start_ns)
        if own.is_made_up and STACKED not in message.header:
            return ScannerRun(engine.inspector(part, specimen, alone=True))
        # The frames of several files follow each other, though each has its file as its source.
        key = None if message.source == self.file else message.source, message.tags.sensor, part, vehicle
        if key not in own.runs:
            own.runs[key] = ScannerRun(engine.inspector(part, specimen))
        if len(own.runs) > MAX_SENDERS:
            del own.runs[next(iter(own.runs))]
        return own.runs[key]

    def refusal(self, message: Frame, cause: str, stake: Stake) -> Ticket:
        frame = self._as_read(message.without_points, stake.own)
        return self._put(Ticket(frame, outcome=failed(frame, cause)), message, stake)

    def gap(self, after: Frame, own: Pass | None, gap: Gap) -> None:
        first = self._as_read(replace(after.without_points, seq=gap.first_seq, stamp_ns=None), own)
        ticket = Ticket(first, outcome=dropped(first, NEVER_ARRIVED, len(gap.missing)), received=False)
        self._put(ticket, after, Stake(None))

    def _as_read(self, frame: Frame, own: Pass | None) -> Frame:
        """A result has the header that was sent, without an id that the station made up."""
        if own and own.is_made_up:
            frame = replace(frame, header={key: value for key, value in frame.header.items() if key != "pass"})
        return in_file(frame, self.file) if self.file else frame

    def _put(self, ticket: Ticket, message: Frame, stake: Stake) -> Ticket:
        if stake.own:
            self._passes.tell(stake.own, Tally.hear, message.header, stake.own.heard_ns)
        self._line.then(partial(self._report, ticket, message.without_points, stake, self.file), ticket)
        self._dispatch(ticket)
        return ticket

    def _report(self, ticket: Ticket, message: Frame, stake: Stake, file: str | None) -> list[Event]:
        examined, own = ticket.outcome, stake.own
        assert examined is not None
        if own and stake.counts:
            self._passes.changing(own).add(message, examined, stake.named_its_part)
        for other in stake.others:
            self._passes.changing(other).suspect(message.tags.part, examined)
        result = self._seams.once((message.source, message.tags.sensor), examined.result)
        if examined.inspection and result.inspection is not None and own and own.is_made_up:
            result = replace(result, inspection=examined.inspection.in_units(result.units, listing_all=True)[0])
        if file and result.error:
            result = replace(result, error=f"{file}: {result.error}")
        return [FrameDone(ticket, replace(examined, result=result))]
