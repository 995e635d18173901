"""Who is in which pass, and so which passes a frame that was lost or refused could have belonged to."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from weakref import WeakKeyDictionary

from boltsight.frame import Frame
from boltsight.station.accumulator import PassAccumulator
from boltsight.station.numbering import Gap, Numbering, Step
from boltsight.station.passes import Pass, Passes
from boltsight.station.reorder_buffer import ReorderBuffer
from boltsight.station.state import SenderKey, SenderState
from boltsight.station.views import ScannerView

_MAX_SENDERS, _MAX_NAMELESS, _MAX_BYPASSED = 1024, 64, 64


@dataclass(eq=False)
class SenderTrack:
    key: SenderKey
    numbering: Numbering = field(default_factory=Numbering)
    #: Those that were open at its last frame, and that it has not itself ended.
    passes: dict[Pass, None] = field(default_factory=dict)
    #: The senders that it has shared a pass with; and their passes since, which it may have lost all its frames of.
    companions: set[SenderKey] = field(default_factory=set)
    bypassed: list[Pass] = field(default_factory=list)
    #: The named passes that it was in when it last sent something of no pass.
    left_out_of: list[Pass] = field(default_factory=list)
    #: Whether it was not listened to for a while since its last frame.
    interrupted: bool = False
    #: The place of its last frame among all arrivals.
    heard: int = -1
    sends_profiles: bool = False
    view: ScannerView = field(default_factory=ScannerView)
    #: Profiles that are missing since its last good one, and that hide nothing so far.
    excused: int = 0
    #: As it was last queued to be stored.
    noted: SenderState | None = None
    noted_from: tuple[object, ...] = ()

    def may_have_sent(self, origin: SenderKey) -> bool:
        return all(None in pair or pair[0] == pair[1] for pair in zip(self.key, origin, strict=True))

    def state_at(self, seq: int | None) -> SenderState:
        passes = [each.accumulator.state.key for each in self.passes if each.id is not None]
        bypassed = [each.accumulator.state.key for each in self.bypassed if each.id is not None]
        return SenderState(self.key, seq, tuple(passes), tuple(bypassed), tuple(sorted(self.companions, key=repr)))


@dataclass(eq=False)
class _Nameless:
    """A loss that names no pass. It may have been the start of one that has not begun yet."""

    place: int
    origin: SenderKey
    #: Whether it had a number. If not, a sender whose numbers run on past it did not lose it.
    numbered: bool
    effect: Callable[[PassAccumulator], None]
    charged: set[Pass]
    time_ns: int | None = None


class Senders:
    """`by` is what tells senders apart: `topic`, `sensor`, `sender` for both, or `off` to ignore their numbers."""

    def __init__(self, buffer: ReorderBuffer, passes: Passes, by: str) -> None:
        self._buffer, self._passes, self._by, self._places = buffer, passes, by, count()
        self._tracks: dict[SenderKey, SenderTrack] = {}
        self._changed: dict[SenderKey, SenderState] = {}
        self._nameless: deque[_Nameless] = deque(maxlen=_MAX_NAMELESS)
        self._refunds: WeakKeyDictionary[Gap, tuple[list[Pass], Callable[[PassAccumulator, int], None]]] = (
            WeakKeyDictionary()
        )

    def of(self, message: Frame) -> SenderTrack:
        key = (None if self._by == "sensor" else message.source, None if self._by == "topic" else message.tags.sensor)
        self._tracks[key] = track = self._tracks.pop(key, None) or SenderTrack(key)
        if len(self._tracks) > _MAX_SENDERS:
            del self._tracks[next(iter(self._tracks))]
        return track

    def step(self, sender: SenderTrack, message: Frame) -> Step:
        return sender.numbering.step(None if self._by == "off" else message.seq, message.tags.pass_id)

    def forget_numbers(self) -> None:
        """Messages were left out on purpose, so the next ones leave no gap."""
        for track in self._tracks.values():
            track.numbering = Numbering()

    def lose_gap(self, sender: SenderTrack, own: Pass | None, gap: Gap | None, frames: int, excused: bool) -> None:
        """What went missing since a sender's last frame counts against all that it was in, passed by, or is in now."""
        suspects = [each for each in dict.fromkeys((*sender.passes, *sender.bypassed, own)) if each]
        lose = PassAccumulator.lose_profiles if excused else PassAccumulator.lose
        if gap:
            gap.pass_ids = {None, *(each.id for each in suspects)}
            self._refunds[gap] = suspects, lose
        self._charge(suspects, lambda accumulator: lose(accumulator, frames))

    def fill(self, gap: Gap, own: Pass | None) -> None:
        """One of its frames came after all. It is queued by now, so that no summary goes out without it."""
        suspects, lose = self._refunds.get(gap, ((), PassAccumulator.lose))
        if own in suspects:
            self._charge(suspects, lambda accumulator: lose(accumulator, -1))

    def lose_nameless(self, message: Frame, now_ns: int, also: Pass | None) -> None:
        """A message that was refused, and names no pass."""
        origin, lose = (message.source, message.tags.sensor), partial(PassAccumulator.lose, frames=1)
        tracks = (each for each in self._tracks.values() if each.may_have_sent(origin))
        suspects = {own: None for track in tracks for own in track.passes if own.takes_frames_at(now_ns)}
        self._charge(suspects := suspects | ({also: None} if also else {}), lose)
        self._nameless.append(
            _Nameless(next(self._places), origin, message.seq is not None, lose, set(suspects), now_ns)
        )

    def hear(self, sender: SenderTrack, own: Pass | None, step: Step, now_ns: int) -> None:
        """Settle what a sender's message clears up, before its frame is queued."""
        if sender.interrupted:
            self._charge(sender.passes, partial(PassAccumulator.confirm, sender=sender.key, validated=step.follows))
        breaks = (sender.interrupted or step.restarted_from is not None) and not (step.follows or step.late)
        if breaks and own and own.id is not None and own in sender.passes:
            self._charge([own], PassAccumulator.break_off)
        for loss in self._nameless:
            loss.time_ns = loss.time_ns or now_ns
            if own and own not in loss.charged and self._could_begin_with(loss, sender, step, now_ns):
                loss.charged.add(own)
                self._charge([own], loss.effect)
        while self._nameless and now_ns - (self._nameless[0].time_ns or now_ns) > self._passes.timeout_ns:
            self._nameless.popleft()
        sender.interrupted, sender.heard = False, next(self._places)
        if not step.late:
            sender.passes = {each: None for each in (*sender.passes, own) if each and each.ended is None}
        if own and own.id is not None and sender.key not in own.senders:
            self._join(sender, own)
        self.note(sender, accounted_for=False)

    def note(self, sender: SenderTrack, accounted_for: bool) -> None:
        """Have it stored, from its first pass on. Its number advances only once its frame is queued."""
        # Profiles wait for their frame, so their numbers cannot validate what was done with them.
        seq = None if sender.sends_profiles else sender.numbering.highest
        if not accounted_for:
            seq = sender.noted.seq if sender.noted else None if seq is None else seq - 1
        # Most profiles change nothing, which this tells in a fraction of the time.
        basis = seq, *sender.passes, None, *sender.bypassed, len(sender.companions)
        if basis == sender.noted_from:
            return
        state, sender.noted_from = sender.state_at(seq), basis
        if state != (sender.noted or replace(state, passes=())):
            sender.noted = state
            self._buffer.then(lambda: self._changed.update({state.key: state}))

    def take_changed(self) -> list[SenderState]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def interrupt(self, lossy: bool) -> None:
        """Nobody listens for a while. With `lossy`, messages are likely to be missing, and not only able to be."""
        for track in self._tracks.values():
            track.interrupted = True
        for own in self._passes.open.values():
            own.due_ns, own.interrupted = None, True
            senders = [track.key for track in self._tracks.values() if own in track.passes]
            for key in senders:
                self._passes.tell(own, PassAccumulator.doubt, key)
            if not (senders or own.flagged):
                self._passes.tell(own, PassAccumulator.break_off)
        if lossy:
            self._charge(filter(None, [self._passes.unnamed]), PassAccumulator.break_off)
            known = {own for track in self._tracks.values() for own in track.passes}
            self._nameless.append(_Nameless(next(self._places), (None, None), False, PassAccumulator.break_off, known))

    def restore(self, state: SenderState, passes: Mapping[str, Pass]) -> None:
        own, bypassed = ([passes[key] for key in keys if key in passes] for keys in (state.passes, state.bypassed))
        track = SenderTrack(state.key, Numbering(state.seq), dict.fromkeys(own), set(state.companions), bypassed)
        self._tracks[state.key], track.noted = track, state
        for each in own:
            each.senders.add(state.key)

    def _join(self, sender: SenderTrack, own: Pass) -> None:
        sender.bypassed = sender.bypassed[sender.bypassed.index(own) + 1 :] if own in sender.bypassed else []
        sender.companions |= own.senders
        own.senders.add(sender.key)
        for other in (self._tracks[key] for key in sender.companions if key in self._tracks):
            other.companions.add(sender.key)
            if other.key not in own.senders and own not in other.bypassed:
                other.bypassed = [*other.bypassed, own][-_MAX_BYPASSED:]
            self.note(other, accounted_for=False)

    def _could_begin_with(self, loss: _Nameless, sender: SenderTrack, step: Step, now_ns: int) -> bool:
        recent = loss.place > sender.heard and now_ns - (loss.time_ns or now_ns) <= self._passes.timeout_ns
        return recent and sender.may_have_sent(loss.origin) and (loss.numbered or not step.follows)

    def _charge(self, suspects: Iterable[Pass], effect: Callable[[PassAccumulator], None]) -> None:
        for own in suspects:
            self._passes.tell(own, effect)
            self._passes.revise(own)
