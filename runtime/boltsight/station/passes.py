"""When a pass begins, ends and is carried on. This depends on the times of arrival alone, as a recording has them."""

import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec

from boltsight.frame import Frame
from boltsight.inspection import Inspector
from boltsight.station.accumulator import PassAccumulator
from boltsight.station.engine import Engine
from boltsight.station.events import Event
from boltsight.station.reorder_buffer import ReorderBuffer
from boltsight.station.sequencer import SequencedWork
from boltsight.station.state import Ended, PassageState, PassState, SenderKey
from boltsight.station.train import Train
from boltsight.tags import Label

Arguments = ParamSpec("Arguments")

_SECOND = 10**9
#: How long a pass that was not ended by its flag can be carried on.
CARRIED_ON_NS = 600 * _SECOND
# A pass that had its flag waits this long for more: from its other sensors, or after a late frame.
_LATE_NS = 1 * _SECOND
_MAX_OPEN, _MAX_ENDED = 256, 10_000


@dataclass(eq=False)
class ScannerRun:
    """One scanner's frames over one part."""

    #: Or why its frames are not inspected.
    inspector: Inspector | str | None
    last: SequencedWork | None = None


@dataclass(eq=False)
class Pass:
    """A pass as its frames arrive. It keeps the models and references that it began with, whatever is reloaded."""

    accumulator: PassAccumulator
    engine: Engine
    heard_ns: int
    #: When it times out. None after an interruption, until time goes on.
    due_ns: int | None = None
    interrupted: bool = False
    ended: Ended | None = None
    carried_on_until_ns: int = 0
    #: By header key: the part and the vehicle that each sender named last, the latest last.
    labels: dict[str, dict[SenderKey | None, Label]] = field(default_factory=lambda: {"part": {}, "vehicle": {}})
    #: Each part and vehicle that has come.
    named: set[tuple[str | None, str | None]] = field(default_factory=set)
    #: All that have sent to it, and those of them that have flagged its end.
    senders: set[SenderKey] = field(default_factory=set)
    finished: set[SenderKey] = field(default_factory=set)
    runs: dict[object, ScannerRun] = field(default_factory=dict)
    #: By sender, on its own clock: when it last had something in view, and when it was last heard.
    stamps_ns: dict[SenderKey, tuple[int, int]] = field(default_factory=dict)
    #: Where its profiles name no part: what cuts them, and how many vehicles that has given.
    train: Train | None = None
    vehicles: int = 0

    @property
    def id(self) -> str | None:
        return self.accumulator.state.pass_id

    @property
    def flagged(self) -> bool:
        return bool(self.finished)

    @property
    def is_made_up(self) -> bool:
        return self.accumulator.state.is_made_up

    @property
    def is_named(self) -> bool:
        return self.id is not None and not self.is_made_up

    def takes_frames_at(self, now_ns: int) -> bool:
        return self.ended is None or now_ns <= self.carried_on_until_ns


class Passes:
    """`before_end` is given the id of a pass that is about to end, to dispatch its unfinished frames.

    With `one_pass`, the frames that name none make up `unnamed`, which ends only with the input.
    """

    def __init__(
        self, buffer: ReorderBuffer, timeout_s: float, one_pass: bool, before_end: Callable[[str], None]
    ) -> None:
        self.timeout_s, self._buffer, self._one_pass, self._before_end = timeout_s, buffer, one_pass, before_end
        self.open: dict[str, Pass] = {}
        self.unnamed: Pass | None = None
        self._ended: dict[str, Pass] = {}
        self._changed: dict[PassAccumulator, None] = {}
        self._has_named = False
        self._latest_ns = 0

    @property
    def timeout_ns(self) -> int:
        return int(self.timeout_s * _SECOND)

    def tell(
        self,
        own: Pass,
        method: Callable[Concatenate[PassAccumulator, Arguments], Iterable[Event] | None],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> None:
        """Call a method of its accumulator, after all that is in the reorder buffer now."""
        self._buffer.then(lambda: method(self.changing(own), *arguments, **keywords))

    def changing(self, own: Pass) -> PassAccumulator:
        self._changed[own.accumulator] = None
        return own.accumulator

    def take_changed(self) -> list[PassAccumulator]:
        changed, self._changed = self._changed, {}
        return list(changed)

    def of(self, frame: Frame) -> Pass | None:
        return self.unnamed if frame.tags.pass_id is None else self.open.get(frame.tags.pass_id)

    def enter(self, message: Frame, engine: Engine, now_ns: int) -> Pass | None:
        """The pass that a message is of: one that is open, one that it carries on, or a new one."""
        pass_id = message.tags.pass_id
        if not engine.references or (pass_id is None and not self._one_pass):
            return None
        if pass_id is None:
            own = self.unnamed = self.unnamed or _begin(None, None, engine, now_ns)
        else:
            own = self.open.get(pass_id) or self._open(message, pass_id, engine, now_ns)
        own.heard_ns, own.interrupted = now_ns, False
        own.due_ns = now_ns + self._patience_ns(own)
        return own

    def begin_vehicle(self, of_train: Pass, start_ns: int, heard_ns: int) -> Pass:
        """The next one of a train. It has the train's label, and an id that no sender is likely to use."""
        of_train.vehicles += 1
        train, pass_id = of_train.accumulator.state, f"{of_train.id}\0{of_train.vehicles}"
        own = self.open[pass_id] = _begin(train.label, pass_id, of_train.engine, start_ns)
        own.accumulator.state.passage = PassageState(of_train.vehicles)
        own.accumulator.state.is_made_up = train.is_made_up
        own.heard_ns = heard_ns
        return own

    def with_names(self, own: Pass | None, sender: SenderKey, message: Frame) -> Frame:
        """A frame that names no part, or no vehicle, takes its sender's last one in the pass, or else any sender's."""
        if own is None:
            return message
        for key, last in own.labels.items():
            if getattr(message.tags, key) is None and last:
                inherited = last.get(sender, next(reversed(last.values())))
                message = message.with_header({**message.header, key: inherited})
            elif getattr(message.tags, key) is not None and own.id is not None and own.engine.knows(message.tags.part):
                last.pop(sender, None)
                last[sender] = message.header[key]
        if (names := (message.tags.part, message.tags.vehicle)) not in own.named:
            own.named.add(names)
            self.tell(
                own, PassAccumulator.name_part, names[0], None if names[0] is None else message.header["part"], names[1]
            )
        return message

    def flag(self, own: Pass, sender: SenderKey, companions: set[SenderKey], now_ns: int) -> None:
        """It ends now if that was the last of the senders that may have a part in it, and else once they are quiet."""
        own.finished.add(sender)
        self.tell(own, PassAccumulator.flag, sender)
        own.due_ns = now_ns + self._patience_ns(own)
        if own.finished >= own.senders | companions:
            self.end(own, "flag", now_ns)

    def end(self, own: Pass, how: Ended, at_ns: int) -> None:
        assert own.id is not None
        self._before_end(own.id)
        own.runs.clear()
        own.ended = "flag" if own.flagged else how
        own.carried_on_until_ns = at_ns + self._carried_on_ns(own)
        self._ended[own.id] = self.open.pop(own.id)
        self.tell(own, PassAccumulator.hear, {}, own.heard_ns)
        self.revise(own)

    def revise(self, own: Pass) -> None:
        """If it has ended, publish what has changed since."""
        if own.ended:
            self.tell(own, PassAccumulator.close, own.ended, own.carried_on_until_ns)

    def expire(self, now_ns: int) -> None:
        if now_ns < self._latest_ns:  # the clock was set back, which must not let an old pass take a new one's frames
            for own in self._ended.values():
                own.carried_on_until_ns = min(own.carried_on_until_ns, now_ns + self._carried_on_ns(own))
        self._latest_ns = now_ns
        for own in self.open.values():
            if own.due_ns is None and now_ns - own.heard_ns > CARRIED_ON_NS + self.timeout_ns:
                own.due_ns = own.heard_ns
            # The clock may also have been set back, or the time-out shortened.
            own.due_ns = min(now_ns + self.timeout_ns, own.due_ns or now_ns + self.timeout_ns)
        for own in sorted((each for each in self.open.values() if (each.due_ns or 0) < now_ns), key=_due):
            # A scanner that an encoder triggers is silent while a vehicle stands over it.
            if not (own.train and own.train.stands_over_a_scanner and now_ns - own.heard_ns < CARRIED_ON_NS):
                self._time_out(own)
        while self._ended:
            pass_id, oldest = next(iter(self._ended.items()))
            if len(self._ended) <= _MAX_ENDED and oldest.takes_frames_at(now_ns):
                break
            del self._ended[pass_id]

    def finish(self) -> None:
        """The input has ended, and nothing says that it was cut short."""
        for own in list(self.open.values()):
            self._time_out(own)
        # Beside named passes, messages that were only refused do not make up one more.
        if (unnamed := self.unnamed) and (unnamed.named or not self._has_named):
            if not unnamed.named:
                self.tell(unnamed, PassAccumulator.name_part, None, None, None)
            self.tell(unnamed, PassAccumulator.close, "end of input", 0)

    def restore(self, accumulator: PassAccumulator, engine: Engine) -> Pass:
        """Oldest first."""
        state = accumulator.state
        own = Pass(
            accumulator, engine, state.end_ns, ended=state.ended, carried_on_until_ns=state.carried_on_until_ns or 0
        )
        own.named, own.finished, own.senders = (
            {(part.name, part.vehicle) for part in state.parts},
            set(state.finished),
            set(state.finished),
        )
        for part in state.parts:
            for key, label in (("part", part.label), ("vehicle", part.vehicle)):
                own.labels[key] |= {} if label is None else {None: label}
        own.vehicles = state.train.vehicles if state.train else 0
        assert own.id is not None
        (self._ended if state.ended else self.open)[own.id] = own
        self._latest_ns = max(self._latest_ns, state.end_ns)
        if state.unstored:
            self.revise(own)
        return own

    def _open(self, message: Frame, pass_id: str, engine: Engine, now_ns: int) -> Pass:
        if len(self.open) == _MAX_OPEN:
            self.end(next(iter(self.open.values())), "too many open passes", now_ns)
        if (own := self._ended.pop(pass_id, None)) and own.takes_frames_at(now_ns):
            own.ended = None
            self.tell(own, PassAccumulator.reopen)
        else:
            own = _begin(message.header["pass"], pass_id, engine, now_ns)
        self.tell(own, PassAccumulator.hear, message.header, now_ns)
        self.open[pass_id], self._has_named = own, True
        return own

    def _carried_on_ns(self, own: Pass) -> int:
        return self.timeout_ns if own.flagged else max(CARRIED_ON_NS, self.timeout_ns)

    def _patience_ns(self, own: Pass) -> int:
        return min(_LATE_NS, self.timeout_ns) if own.flagged else self.timeout_ns

    def _time_out(self, own: Pass) -> None:
        self.end(own, "restart" if own.interrupted else "timeout", _due(own))


def _begin(label: Label | None, pass_id: str | None, engine: Engine, now_ns: int) -> Pass:
    models = {"bolts": engine.models["bolts"]["sha256"]}
    return Pass(
        PassAccumulator(PassState(uuid.uuid4().hex, label, pass_id, now_ns, now_ns, models), engine), engine, now_ns
    )


def _due(own: Pass) -> int:
    return own.due_ns or own.heard_ns
