"""A daemon's recording, what its passes were held against, and the limit on their size."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from boltsight.config import MB, Config
from boltsight.errors import InputError
from boltsight.formats.recording import RecordedPass, Recorder, Section
from boltsight.formats.wire.header import Part
from boltsight.history.basis import BasisFolder, basis_of
from boltsight.history.expiry import Expiry
from boltsight.history.extracts import Extract, extract, size_of
from boltsight.history.schema import Rows, connect
from boltsight.reference import Reference
from boltsight.station import Engine, views
from boltsight.station.passages import Specimens
from boltsight.stream import logs
from boltsight.stream.disk import Spool
from boltsight.stream.recording import PassRecording

# The folder is tidied this often,
_TIDY_S = 1.0
# or less often, so that it takes no more than this share of the time.
_TIDY_SHARE = 0.02
# The workers are never so many passes or vehicles behind.
_RECENT = 1024

# A part and a vehicle.
_Names = tuple[str | None, str | None]


class EvidenceKeeper:
    """For the daemon's loop. Its `spools` write in their own threads."""

    def __init__(self, path: Path, config: Config, decoding: Mapping[str, Any]) -> None:
        views.warm_up()
        max_bytes = int(config.record.max_mb * MB)
        self._record = Spool("record", lambda: Recorder(path, max_bytes=max_bytes, settings=decoding, expires=True))
        self._chores = Spool("evidence", _Chores)
        self.spools = {"record": self._record, "evidence": self._chores}
        timeout_s, keeps_idle = config.inspection.pass_timeout_s, config.record.keep_idle
        self.recording = PassRecording(self._write, self._cut, timeout_s, keeps_idle=keeps_idle)
        self._history, self._folder = config.history.folder, BasisFolder(path)
        self._expiry = Expiry(path, config.record, self._history)
        self._references: list[Reference] = []
        self._extractor: _Extractor | None = None
        self._section = Section()
        self._passes = deque[RecordedPass](maxlen=_RECENT)
        self._ask_at = self._tidy_at = 0.0

    def use(self, engine: Engine, config: Config) -> None:
        """For the passes that begin from now on."""
        self.recording.basis = basis_of(engine, config) if engine.references else {}
        self._references = list(engine.references.values())
        self._ask_at = self._tidy_at = 0.0

    def noting(self, specimens: Specimens) -> Specimens:
        """The same, but that it first notes what the history knows of each vehicle."""
        self._extractor = _Extractor(connect(self._history), specimens)
        return self._extractor

    def tick(self, now_ns: int) -> None:
        self.recording.tick(now_ns)
        self._hand_over_chores()

    def _hand_over_chores(self) -> None:
        while self._extractor and self._extractor.extracts:
            start_ns, names, taken = self._extractor.extracts.popleft()
            begun = (each for each in self._passes if each.start_ns <= start_ns)
            if own := max(begun, key=lambda each: each.start_ns, default=None):
                self._chores.put(size_of(taken), partial(self._folder.keep_extract, own.key, start_ns, names, taken))
        if time.monotonic() >= self._ask_at:
            self._ask_at = time.monotonic() + _TIDY_S
            self._chores.put(0, partial(self._tidy, self._references))

    def end(self, stopped_ns: int) -> None:
        """Nothing more is received."""
        self._record.end(stopped_ns)

    def close(self) -> None:
        self._hand_over_chores()
        for spool in self.spools.values():
            spool.close()
        if self._extractor:
            self._extractor.close()

    def _write(self, parts: Sequence[Part], received_ns: int, section: Section | None, is_idle: bool) -> None:
        if section and section is not self._section:
            self._passes.extend(each for each in section.passes if each not in self._section.passes)
            self._section = section
        self._record.put(sum(map(len, parts)), parts, received_ns, section, is_idle)

    def _cut(self, section: Section) -> None:
        self._record.call(lambda recorder: recorder.cut(section))

    def _tidy(self, references: Sequence[Reference]) -> None:
        """In the thread of the chores."""
        if (start := time.monotonic()) >= self._tidy_at:
            if excess := self._expiry.make_room([each.sha256 or "" for each in references]):
                logs.warning("the recordings that have to be kept are over their limit", bytes=excess)
            self._tidy_at = start + (time.monotonic() - start) / _TIDY_SHARE
        for reference in references:
            self._folder.keep_reference(reference)


class _Extractor:
    """Stands in for `Specimens`, in any thread."""

    def __init__(self, rows: Rows, specimens: Specimens) -> None:
        self._rows, self._specimens, self._lock = rows, specimens, threading.Lock()
        self._taken = deque[tuple[int, _Names]](maxlen=_RECENT)
        #: Each with the start of its pass.
        self.extracts = deque[tuple[int, _Names, Extract]]()

    def __call__(self, part: str | None, vehicle: str | None, start_ns: int | None, reference: Reference) -> Reference:
        with self._lock:
            if start_ns is not None and (start_ns, (part, vehicle)) not in self._taken:
                self._taken.append((start_ns, (part, vehicle)))
                try:
                    self.extracts.append((start_ns, (part, vehicle), extract(self._rows, part, vehicle)))
                except sqlite3.Error as error:
                    logs.warning("a baseline was not kept with its recording", error=str(error))
        return self._specimens(part, vehicle, start_ns, reference)

    def close(self) -> None:
        with self._lock:
            self._rows.close()


class _Chores:
    """A spool's store that is given things to do."""

    def write(self, chore: Callable[[], None]) -> None:
        try:
            chore()
        except InputError as error:  # as from a history that cannot be read
            raise OSError(str(error)) from error

    def skip(self, chores: int) -> None:
        """Nothing counts them."""

    def flush(self) -> None:
        """Each has synced its own files."""

    def close(self) -> None:
        """None has left a file open."""
