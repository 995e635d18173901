"""Files as the messages that a scanner would send, at the pace that it would send them."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from boltsight.errors import InputError
from boltsight.formats import ReadOptions, read_entries
from boltsight.formats.recording import describe, is_recording, read_messages
from boltsight.formats.wire.arrays import pack_numpy
from boltsight.formats.wire.header import WAS_IDLE, Part, parse_header

#: Between messages whose times do not say: plain scans, separate runs, and the rounds of a loop.
PAUSE_S = 1.0

# Across files, a longer silence than this lies between two runs.
_SAME_RUN_S = 10.0


class Cue(NamedTuple):
    parts: Sequence[Part]
    path: Path
    time_ns: int | None
    #: That of its recording.
    run: str | None = None


class Playlist:
    """A recording's messages go out as they came. Any other file's frames go out in the wire format, numbered."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions, topic: str) -> None:
        self._paths, self._options, self._topic, self._numbers = paths, options, topic, count()

    def __iter__(self) -> Iterator[Cue | InputError]:
        for path in self._paths:
            try:
                yield from self._recorded(path) if is_recording(path) else self._packed(path)
            except (InputError, OSError) as error:
                yield InputError(f"{path}: {getattr(error, 'strerror', None) or error}")

    def _recorded(self, path: Path) -> Iterator[Cue]:
        topic, run = (self._options.topic or "").encode(), describe(path).run
        for message in read_messages(path):
            if message.parts and message.parts[0].startswith(topic):
                parts = _marked_as_idle(message.parts) if message.was_idle else message.parts
                yield Cue(parts, path, message.received_ns, run)

    def _packed(self, path: Path) -> Iterator[Cue | InputError]:
        for frame in read_entries(path, self._options):
            if isinstance(frame, InputError):
                yield frame
            else:
                numbered = replace(frame, seq=next(self._numbers), header={"file": path.name, **frame.header})
                yield Cue(pack_numpy(numbered, self._topic), path, frame.stamp_ns)


def _marked_as_idle(parts: Sequence[Part]) -> Sequence[Part]:
    """So that a daemon does not take the idle time that was left out for a loss. Only a JSON header can say it."""
    with suppress(InputError, IndexError):
        return [*parts[:-2], json.dumps(parse_header(parts[-2]) | {WAS_IDLE: True}).encode(), parts[-1]]
    return parts


class Pacer:
    """Pauses add up from the first message, so that reading and sending do not slow the stream.

    Between two files of a run it pauses no longer than it takes a pass to time out.
    """

    def __init__(self, rate: float | None, sleep: Callable[[float], None], pass_timeout_s: float = 0.0) -> None:
        self._longest_s = pass_timeout_s + PAUSE_S
        self._rate, self._sleep, self._due = rate, sleep, 0.0
        self._last: Cue | None = None

    def wait_for(self, cue: Cue) -> None:
        now = time.monotonic()
        # After a stall, go on from about now rather than catch up in a burst.
        self._due = max(self._due + self._pause_s(self._last, cue), now - 1) if self._last else now
        self._last = cue._replace(parts=())
        self._sleep(max(0, self._due - now))

    def _pause_s(self, last: Cue, cue: Cue) -> float:
        if self._rate:
            return 1 / self._rate
        if last.time_ns is None or cue.time_ns is None:
            return PAUSE_S
        pause_s = (cue.time_ns - last.time_ns) / 1e9
        if pause_s < 0 or (cue.path != last.path and pause_s > _SAME_RUN_S):
            return min(pause_s, self._longest_s) if pause_s > 0 and cue.run and cue.run == last.run else PAUSE_S
        return pause_s
