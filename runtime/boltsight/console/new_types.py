"""Making a type's reference from a recorded vehicle. `boltsight reference` does that, in a process of its own."""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory
from typing import Literal

from boltsight.config import NOT_OURS, Config
from boltsight.errors import InputError
from boltsight.history.fleet import Visit
from boltsight.tags import name_of

_COMMAND = sys.executable, "-Pc", "import sys; from boltsight.cli.main import main; sys.exit(main())"
# These hold secrets, and the command needs none of them.
_NOT_PASSED_ON = {"console", "webhook", "security"}
# A daemon's frames go first, but a busy daemon must not starve it.
_NICENESS = 10


@dataclass(frozen=True)
class NewType:
    name: str
    is_ours: bool
    #: The stored pass that it is made from.
    visit_id: int
    state: Literal["making", "made", "failed"] = "making"
    error: str | None = None

    @property
    def part(self) -> str:
        return self.name if self.is_ours else NOT_OURS + self.name


class TypeMaker:
    """It makes one at a time, as that takes minutes and gigabytes for a long vehicle."""

    def __init__(self) -> None:
        self.latest: NewType | None = None
        self._lock = threading.Lock()
        self._process: Popen[str] | None = None

    def start(self, config: Config, wanted: NewType, visit: Visit, when_made: Callable[[str], None]) -> None:
        """`when_made` gets the vehicle as `boltsight passes` lists it."""
        if config.record.path is None:
            raise InputError("a type is made from a recording, and the config has no record.path")
        if config.inspection.path_of_type(wanted.name, is_ours=wanted.is_ours).exists():
            raise InputError(f"there is a type {wanted.name} already")
        with self._lock:
            if self.latest and self.latest.state == "making":
                raise InputError(f"the type {self.latest.name} is still being made; try again after that")
            self.latest = wanted
        threading.Thread(target=self._make, args=(config, wanted, visit, when_made), daemon=True).start()

    def forget(self, part: str) -> None:
        """Once it has been taken back."""
        with self._lock:
            if self.latest and (self.latest.part, self.latest.state) == (part, "made"):
                self.latest = None

    def stop(self) -> None:
        if process := self._process:
            process.kill()

    def _make(self, config: Config, wanted: NewType, visit: Visit, when_made: Callable[[str], None]) -> None:
        try:
            vehicle = self._listed_as(config, visit)
            flags = [] if wanted.is_ours else ["--not-ours"]
            self._run(config, ["reference", f"--vehicle={vehicle}", f"--type={wanted.name}", *flags])
            when_made(vehicle)
            self.latest = replace(wanted, state="made")
        except (InputError, OSError) as error:
            self.latest = replace(wanted, state="failed", error=str(error))

    def _listed_as(self, config: Config, visit: Visit) -> str:
        """A type that has come since may cut its train otherwise. So it is known by its start, not its position."""
        for line in self._run(config, ["passes", f"--pass={name_of(visit.label)}", "--json"]).splitlines():
            for vehicle in json.loads(line)["vehicles"]:
                if vehicle["start_ns"] == visit.start_ns and vehicle["part"] is None:
                    return str(vehicle["id"])
        raise InputError("the recording has no such vehicle of an unknown type; see `boltsight passes`")

    def _run(self, config: Config, words: list[str]) -> str:
        """Returns what the command prints."""
        with TemporaryDirectory() as folder:
            path = Path(folder, "site.yaml")
            path.write_text(config.model_dump_json(exclude=_NOT_PASSED_ON, exclude_unset=True), encoding="utf-8")
            command = [*_COMMAND, *words, "--config", str(path)]
            with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True) as process:
                self._process = process
                with suppress(OSError):  # it may have ended already
                    os.setpriority(os.PRIO_PROCESS, process.pid, _NICENESS)
                printed, complaint = process.communicate()
        if process.returncode < 0 or (process.returncode and not complaint):
            raise InputError("the command was stopped, perhaps for lack of memory")
        if process.returncode:
            raise InputError(complaint.splitlines()[-1].removeprefix("boltsight: "))
        return printed
