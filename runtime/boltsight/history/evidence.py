"""The way from an alarm to the recordings of its passes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, get_args

from boltsight.errors import InputError
from boltsight.formats.recording import Description, RecordedPass, describe, numbered_files
from boltsight.history.alarms import Alarm
from boltsight.history.basis import Basis
from boltsight.tags import Label, name_of

#: Of the passes that showed an alarm's fault.
Which = Literal["first", "last"]

# The clock of a file's time may lag behind that of the daemon by this.
_FILE_TIME_NS = 5 * 10**9


@dataclass(frozen=True)
class RecordedFile:
    path: Path
    description: Description
    inode: int
    size: int
    written_ns: int

    @classmethod
    def of(cls, path: Path, known: Mapping[tuple[Path, int], Description] | None = None) -> Self:
        """`known` has descriptions by path and inode."""
        status = path.stat()
        description = (known or {}).get((path, status.st_ino)) or describe(path)
        return cls(path, description, status.st_ino, status.st_size, status.st_mtime_ns)

    @property
    def passes(self) -> Sequence[RecordedPass]:
        return self.description.section.passes if self.description.section else ()

    @property
    def basis(self) -> Basis:
        return self.description.section.basis if self.description.section else {}


@dataclass(frozen=True)
class PassFiles:
    """The files that are kept of one pass, in their order."""

    recorded: RecordedPass
    files: list[RecordedFile]

    def lasts_over(self, time_ns: int) -> bool:
        return self.recorded.start_ns <= time_ns <= max(each.written_ns for each in self.files) + _FILE_TIME_NS


@dataclass(frozen=True)
class AlarmPass:
    """`files` is empty where no recording holds the pass."""

    which: Which
    pass_id: Label | None
    start_ns: int
    files: list[str]
    bytes: int


class Recordings:
    """The files under a `record.path`, from all its runs. It reads each one's description once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._described: dict[tuple[Path, int], Description] = {}

    def files(self) -> list[RecordedFile]:
        """The oldest first."""
        found = []
        for path in numbered_files(self._path).values():
            with suppress(InputError, OSError):  # it is being made or deleted, or is no recording
                found.append(RecordedFile.of(path, self._described))
        self._described = {(each.path, each.inode): each.description for each in found}
        return found


class PassIndex:
    def __init__(self, files: Iterable[RecordedFile]) -> None:
        self.by_key: dict[str, PassFiles] = {}
        self._by_id: dict[str | None, list[PassFiles]] = {}
        for file in files:
            for recorded in file.passes:
                if recorded.key not in self.by_key:
                    self.by_key[recorded.key] = PassFiles(recorded, [])
                    self._by_id.setdefault(recorded.id, []).append(self.by_key[recorded.key])
                self.by_key[recorded.key].files.append(file)

    def named(self, label: Label | None, time_ns: int | None = None) -> PassFiles | None:
        """An id may have been used again, so this is the last such pass, or the one that was under way at that time."""
        found = reversed(self._by_id.get(name_of(label), ()))
        return next((each for each in found if time_ns is None or each.lasts_over(time_ns)), None)

    def of_alarm(self, alarm: Alarm, which: Which) -> PassFiles | None:
        return self.named(*_pass_of(alarm, which))

    def evidence(self, alarm: Alarm) -> list[AlarmPass]:
        told = []
        for which in get_args(Which):
            files = found.files if (found := self.of_alarm(alarm, which)) else []
            names = [str(each.path) for each in files]
            told.append(AlarmPass(which, *_pass_of(alarm, which), names, sum(each.size for each in files)))
        return told


def _pass_of(alarm: Alarm, which: Which) -> tuple[Label | None, int]:
    return (alarm.first_pass, alarm.first_ns) if which == "first" else (alarm.last_pass, alarm.last_ns)
