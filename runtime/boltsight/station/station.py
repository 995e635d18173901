"""The one way for a frame, live or from a file: gaps, stacking, passes, and then its result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival, Cut, Stop, is_tag
from boltsight.formats.wire.profiles import Stacker, fault_of, is_profile, shows_nothing
from boltsight.formats.wire_options import ProfileOptions
from boltsight.frame import UNKNOWN_UNITS, Frame
from boltsight.inspection.recognition.recognise import Fleet
from boltsight.station.accumulator import PassAccumulator
from boltsight.station.dispatching import AffectedPasses, Dispatcher
from boltsight.station.engine import Engine, is_end_mark
from boltsight.station.events import Event, Progress, SenderRestarted
from boltsight.station.grouping import Grouper
from boltsight.station.jobs import FrameJob
from boltsight.station.numbering import Numbering, Step
from boltsight.station.passages import Specimens
from boltsight.station.passes import Pass, Passes
from boltsight.station.reorder_buffer import ReorderBuffer
from boltsight.station.senders import Senders, SenderTrack
from boltsight.station.tagging import HeardTag
from boltsight.station.trains import Trains
from boltsight.station.vehicle_scans import MessageNote
from boltsight.tags import declared_pose

#: Missing profiles are excused where they leave a strip this narrow: about half of the smallest head. No bolt can
#: hide in it, and one that it crosses is judged on the points that are left.
HARMLESS_HOLE_MM = 6.0


@dataclass(frozen=True)
class Heard:
    """Where a message has gone."""

    #: The pass that it is of. That has `ended` once it is over.
    own: Pass | None = None
    #: Whether it named no pass, showed nothing but its scanner's background, and came in its turn.
    is_idle: bool = False


class Station:
    """For one thread. It hands each job to `dispatch`, to be settled by any thread at any time; by default, at once.

    Frames that name no pass are grouped into passes as they come. With `one_pass` they make up one, but for a train's.
    """

    def __init__(
        self, engine: Engine, config: Config, dispatch: Callable[[FrameJob], None] | None = None, one_pass: bool = False
    ) -> None:
        self.engine, self._buffer, self._stacker = engine, ReorderBuffer(), Stacker(config.max_points)
        self._passes = Passes(self._buffer, config.inspection.pass_timeout_s, one_pass, self._flush_pass)
        self._senders = Senders(self._buffer, self._passes, config.input.gaps)
        self._grouper = Grouper(self._passes)
        self._one_pass = one_pass
        self._dispatcher = Dispatcher(self._buffer, self._passes, dispatch or _work_now)
        self._trains = Trains(self._passes, self._dispatcher)
        #: Of the last arrival.
        self.last_heard = Heard()

    @property
    def pending_jobs(self) -> int:
        """The jobs whose events are still to come."""
        return self._buffer.jobs

    @property
    def open_passes(self) -> int:
        return len(self._passes.open)

    def run(self, feed: Iterable[Arrival | Cut | Stop]) -> Iterator[Event]:
        """All that a feed comes to, where jobs are settled as they are dispatched."""
        for entry in feed:
            if isinstance(entry, Arrival):
                self.arrive(entry)
            elif isinstance(entry, Stop):
                self.stop(entry.time_ns)
            else:
                self._senders.interrupt(lossy=True)
            yield from self.collect()
        self._dispatch_stacked(self._stacker.flush())
        self._passes.finish()
        yield from self.collect()

    def arrive(self, arrival: Arrival) -> FrameJob | None:
        """Returns the job that stands for the message itself. A good profile has none."""
        now_ns, self._dispatcher.file = arrival.received_ns, arrival.file
        self.tick(now_ns)
        self.last_heard = Heard()
        if arrival.follows_skip:
            self._senders.forget_numbers()
        if is_tag(arrival.message):
            return self._hear_tag(arrival)
        refusal = arrival.refusal or _fault_of(arrival, self.engine)
        message = arrival.message.without_points if refusal else arrival.message
        if refusal and message.tags.pass_id is None:
            return self._refuse_nameless(message, refusal, self._passes.enter(message, self.engine, now_ns), now_ns)
        sender, is_nameless = self._senders.of(message), message.tags.pass_id is None and bool(self.engine.references)
        if arrival.was_idle and is_profile(message):
            sender.view.take_as_background(message)
            sender.numbering = Numbering()
        is_train = self._is_of_a_train(message, sender)
        is_empty = (is_nameless or is_train) and self._is_idle(message, sender, now_ns)
        is_idle = is_nameless and is_empty
        if is_train and message.tags.vehicle:  # it must not cut the profiles, as it may come early or late
            message = message.with_header({key: each for key, each in message.header.items() if key != "vehicle"})
        if is_nameless and (is_train or not self._one_pass):
            message, own = self._grouper.enter(message, sender.key, self.engine, now_ns, is_idle=is_idle)
        else:
            own = self._passes.enter(message, self.engine, now_ns)
        step = self._number(sender, own, message)
        self.last_heard = Heard(own, is_idle and not (step.opens or step.late) and step.restarted_from is None)
        self._senders.hear(sender, own, step, now_ns)
        if is_nameless:
            sender.left_out_of = [each for each in sender.passes if each.is_named]
        named_its_part = message.tags.part is not None
        if is_train and own and is_profile(message):
            note = MessageNote(now_ns, is_empty, sender.view.is_still, vehicle=arrival.message.tags.vehicle)
            self._trains.note(own, message, sender.view, note)
        elif not (is_idle or is_train) or (is_profile(message) and own and own.is_made_up):
            message = self._passes.with_names(own, sender.key, message)
        if refusal:
            affected = AffectedPasses(own, named_its_part=named_its_part)
            job: FrameJob | None = self._refuse(message, refusal, sender, affected)
        else:
            job = self._accept(arrival.but(message=message), sender, own, named_its_part)
        if step.fills:
            self._senders.fill(step.fills, own)
        if message.tags.ends_pass:
            self._end(message, sender, own, now_ns)
        self._senders.note(sender, accounted_for=True)
        return job

    def tick(self, now_ns: int) -> None:
        """What time alone brings: the last frame of an idle run of profiles, and the end of an idle pass."""
        self._dispatch_stacked(self._stacker.flush(now_ns))
        self._passes.expire(now_ns)
        self._trains.expire(now_ns)

    def stop(self, now_ns: int) -> None:
        """Nothing more is listened to, so the passes that are open are cut short."""
        self.tick(now_ns)
        self._dispatch_stacked(self._stacker.flush())
        for own in [each for each in self._passes.open.values() if each.flagged]:
            self._passes.end(own, "flag", now_ns)
        self._senders.interrupt(lossy=False)
        for own in list(self._passes.open.values()):
            self._passes.end(own, "shutdown", now_ns)

    def collect(self) -> list[Event]:
        """What is due by now. A `Progress` comes first, so that it can be stored before the rest is told."""
        events, accumulators, senders = (
            self._buffer.advance(),
            self._passes.take_changed(),
            self._senders.take_changed(),
        )
        if not (accumulators or senders):
            return events
        findings = {(each.state.key, at): new for each in accumulators for at, new in each.take_changed().items()}
        snapshots = {(each.state.key, at): new for each in accumulators for at, new in each.take_snapshots().items()}
        return [Progress([each.state.copy() for each in accumulators], findings, senders, snapshots), *events]

    def reload(self, engine: Engine, config: Config) -> None:
        """For passes that begin from now on."""
        self.engine, self._passes.timeout_s = engine, config.inspection.pass_timeout_s

    def tell_vehicles_apart(self, specimens: Specimens, fleet: Fleet | None = None) -> None:
        """Without this, every vehicle is held against its part's reference as it is, and none is known again."""
        self._dispatcher.specimens, self._dispatcher.fleet = specimens, fleet

    def restore(self, stored: Progress) -> None:
        """Go on from where an earlier process had come to."""
        passes = {}
        for state in sorted(stored.passes, key=lambda state: state.end_ns):
            findings = {at: stored.findings.get((state.key, at), ()) for at in range(len(state.parts))}
            passes[state.key] = self._passes.restore(PassAccumulator(state, self.engine, findings), self.engine)
        for sender in stored.senders:
            self._senders.restore(sender, passes)
        self._senders.interrupt(lossy=False)

    def _is_idle(self, message: Frame, sender: SenderTrack, now_ns: int) -> bool:
        if not is_profile(message):
            return shows_nothing(message)
        may_learn = not any(each.train and each.train.stands_over_a_scanner for each in sender.passes)
        return sender.view.is_idle(message, now_ns, may_learn=may_learn)

    def _is_of_a_train(self, message: Frame, sender: SenderTrack) -> bool:
        """Profiles are, and the empty frames among them, unless they or their pass name a part."""
        own = self._passes.open.get(message.tags.pass_id) if message.tags.pass_id else None
        names_a_part = message.tags.part is not None or bool(own and own.labels["part"])
        is_among_profiles = is_profile(message) or (sender.sends_profiles and not message.count)
        return (own.engine if own else self.engine).cuts_trains and is_among_profiles and not names_a_part

    def _hear_tag(self, arrival: Arrival) -> FrameJob | None:
        """One that cannot be read is no lost frame."""
        try:
            self._trains.hear(HeardTag.of(arrival))
        except InputError as error:
            return self._dispatcher.refusal(arrival.message, arrival.refusal or str(error), AffectedPasses(None))
        return None

    def _number(self, sender: SenderTrack, own: Pass | None, message: Frame) -> Step:
        step = self._senders.step(sender, message)
        if step.restarted_from is not None:
            event = SenderRestarted(message.source, message.tags.sensor, step.restarted_from, message.seq or 0)
            self._buffer.then(lambda: [event])
        if step.opens:
            self._dispatcher.gap(message, own, step.opens)
        if (missing := len(step.opens.missing) if step.opens else 0) or (sender.excused and message.count):
            lost = self._not_excused(sender, own, message, missing)
            self._senders.lose_gap(sender, own, step.opens, lost or missing, excused=not lost)
            self._trains.lose(own, lost)
        return step

    def _not_excused(self, sender: SenderTrack, own: Pass | None, message: Frame, missing: int) -> int:
        """How many count as lost, now that so many more of a sender's messages are missing."""
        sender.excused += missing
        if sender.sends_profiles and self._stacker.hole_mm(message, sender.excused) <= HARMLESS_HOLE_MM:
            return 0
        lost, sender.excused = sender.excused, 0
        if own:
            self._passes.tell(own, PassAccumulator.lose_profiles, missing - lost)
        return lost

    def _accept(self, arrival: Arrival, sender: SenderTrack, own: Pass | None, named_its_part: bool) -> FrameJob | None:
        if is_end_mark(message := arrival.message):
            return self._dispatcher.frame(
                message.without_points, own.engine if own else self.engine, AffectedPasses(own, counts=False)
            )
        sender.sends_profiles, sender.excused = is_profile(message), 0
        if not sender.sends_profiles:
            return self._dispatch(message, own, named_its_part)
        stacking = arrival.stacking
        if (own.engine if own else self.engine).pipeline.task == "inspect":  # only the search needs an overlap
            stacking = _without_overlap(stacking)
        self._dispatch_stacked(self._stacker.add(message, arrival.received_ns, stacking))
        return None

    def _refuse(self, message: Frame, cause: str, sender: SenderTrack, affected: AffectedPasses) -> FrameJob:
        is_lost = bool(self._not_excused(sender, affected.own, message, 1))
        self._trains.lose(affected.own, is_lost)
        if affected.own and not is_lost:
            self._passes.tell(affected.own, PassAccumulator.lose_profiles, 1)
        return self._dispatcher.refusal(message, cause, replace(affected, counts=is_lost))

    def _refuse_nameless(self, message: Frame, cause: str, unnamed: Pass | None, now_ns: int) -> FrameJob:
        if message.seq is not None:
            self._number(self._senders.of(message), None, message)
        job = self._dispatcher.refusal(message, cause, AffectedPasses(None))
        self._senders.lose_nameless(message, now_ns, unnamed)
        self._trains.lose(None, 1)
        return job

    def _end(self, message: Frame, sender: SenderTrack, own: Pass | None, now_ns: int) -> None:
        if own and own.id is not None:
            sender.passes.pop(own, None)
            self._passes.flag(own, sender.key, sender.companions, now_ns)
        else:
            self._dispatch_stacked(self._stacker.end(message))

    def _flush_pass(self, pass_id: str) -> None:
        self._dispatch_stacked(self._stacker.flush_pass(pass_id))
        self._trains.finish(self._passes.open[pass_id])

    def _dispatch_stacked(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            own = self._passes.of(frame)
            if own and own.train and own.train.has(frame):
                self._trains.add(own, frame)
            else:
                self._dispatch(frame, own, named_its_part=True)

    def _dispatch(self, frame: Frame, own: Pass | None, named_its_part: bool) -> FrameJob:
        left_out_of = () if own and own.is_named else self._senders.of(frame).left_out_of
        others = [each for each in left_out_of if each.ended is None]
        affected = AffectedPasses(own, others, named_its_part=named_its_part)
        return self._dispatcher.frame(frame, own.engine if own else self.engine, affected)


@lru_cache(maxsize=1)
def _without_overlap(stacking: ProfileOptions) -> ProfileOptions:
    return stacking.model_copy(update={"overlap_mm": 0.0})


def _fault_of(arrival: Arrival, engine: Engine) -> str | None:
    message = arrival.message
    if message.tags.fault:
        return message.tags.fault
    if is_profile(message) and not is_end_mark(message):
        return fault_of(message, arrival.stacking) or _fault_of_pose(message, engine)
    return None if message.units else UNKNOWN_UNITS


def _fault_of_pose(profile: Frame, engine: Engine) -> str | None:
    """A train's profiles need it before any worker has them."""
    try:
        if engine.cuts_trains and profile.tags.part is None:
            declared_pose(profile.header)
    except InputError as error:
        return str(error)
    return None


def _work_now(job: FrameJob) -> None:
    if job.work:
        job.settle(job.work(False))
