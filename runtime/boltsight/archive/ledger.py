"""What earlier runs finished, in SQLite, so that a run that was interrupted goes on where it stopped."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from boltsight.archive.work import FrameOutput, Plan, ScanJob
from boltsight.database import open_database, usable_for
from boltsight.formats.folders import continued_in
from boltsight.result import Result

_PURPOSE = "--resume"
_TABLE = "CREATE TABLE done (scan TEXT PRIMARY KEY, fingerprint TEXT, files TEXT, outcomes TEXT)"
# None of these changes a result.
_FREE_SETTINGS = {"threads", "device", "history"}


class Ledger:
    """A scan counts as done while it, the settings, the models and the release are the same and its files exist."""

    def __init__(self, path: Path, plan: Plan) -> None:
        settings = plan.config.model_dump_json(exclude=_FREE_SETTINGS)
        self._path, self._options = path, plan.config.read_options()
        self._plan = (version("boltsight"), settings, plan.models, plan.outputs, plan.with_sections)
        self._fingerprints: dict[ScanJob, str] = {}
        self._rows = open_database(path, _PURPOSE, b"bolt", [[_TABLE]])

    def is_done(self, job: ScanJob) -> bool:
        """Ask before the scan is read: one that changes while it is examined is then done again."""
        self._fingerprints[job] = self._fingerprint(job)
        query = "SELECT files FROM done WHERE scan = ? AND fingerprint = ?"
        with usable_for(self._path, _PURPOSE):
            row = self._rows.execute(query, (ascii(job.path), self._fingerprints[job])).fetchone()
        return row is not None and all(Path(file).exists() for file in json.loads(row[0]))

    def recall(self, job: ScanJob) -> list[FrameOutput]:
        with usable_for(self._path, _PURPOSE):
            (stored,) = self._rows.execute("SELECT outcomes FROM done WHERE scan = ?", (ascii(job.path),)).fetchone()
        return list(map(_outcome, json.loads(stored)))

    def note(self, job: ScanJob, outcomes: Sequence[FrameOutput]) -> None:
        """A scan that ended in an error is not noted, so it is tried again."""
        if outcomes[-1].result.status == "ok":
            files = json.dumps([str(file) for outcome in outcomes for file in outcome.files])
            row = (ascii(job.path), self._fingerprints[job], files, json.dumps(list(map(_plain, outcomes))))
            with usable_for(self._path, _PURPOSE):
                self._rows.execute("REPLACE INTO done VALUES (?, ?, ?, ?)", row)

    def close(self) -> None:
        self._rows.close()

    def _fingerprint(self, job: ScanJob) -> str:
        try:
            files = (
                sorted(job.path.iterdir()) if job.path.is_dir() else [job.path, *continued_in(job.path, self._options)]
            )
            state = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        except OSError:
            state = []
        return hashlib.sha256(ascii((self._plan, job, state)).encode()).hexdigest()


def _plain(outcome: FrameOutput) -> dict[str, Any]:
    return {"result": outcome.result.to_dict(), "section": outcome.section and asdict(outcome.section)}


def _outcome(plain: dict[str, Any]) -> FrameOutput:
    (result,) = _results().validate_python([plain["result"]])
    if not plain["section"]:
        return FrameOutput(result)
    from boltsight.report.page import ScanSection

    return FrameOutput(result, section=ScanSection(**plain["section"]))


@functools.cache
def _results() -> TypeAdapter[list[Result]]:
    return TypeAdapter(list[Result], config=ConfigDict(arbitrary_types_allowed=True))
