"""What a console shows: a history, the references beside it, and the daemons that write it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from boltsight.config import Config
from boltsight.database import writing
from boltsight.history import opened, seats, stations
from boltsight.history.alarms import Changed, Unknown, action_by
from boltsight.history.schema import Rows, as_text
from boltsight.inspection import load_reference
from boltsight.inspection.building.editing import edit_reference
from boltsight.inspection.building.making import digest_of
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference
from boltsight.reference.edits import Edits
from boltsight.station import Engine


class Depot:
    """A daemon that serves the console keeps `config`, `engine` and `own_status` current."""

    def __init__(self, config: Config) -> None:
        self.config, self.folder = config, config.history.folder
        self.engine: Engine | None = None
        self.own_status: Callable[[], Mapping[str, Mapping[str, Any]]] = dict
        self._pipeline: Pipeline | None = None
        self._loaded, self._lock = dict[Path, tuple[object, Reference]](), threading.RLock()

    @contextmanager
    def reading(self) -> Iterator[Rows]:
        with opened(self.folder) as rows, rows:
            rows.execute("BEGIN")
            yield rows

    @contextmanager
    def changing(self) -> Iterator[Rows]:
        with opened(self.folder) as rows, writing(rows):
            yield rows

    def statuses(self) -> list[Mapping[str, Any]]:
        """The daemon in this process is heard even where the disk is full."""
        return list({**stations.statuses(self.folder), **self.own_status()}.values())

    def path_for(self, part: str | None) -> Path | None:
        paths = {name and as_text(name): path for name, path in self.config.inspection.paths.items()}
        return paths.get(part or None, paths.get(None) if paths.keys() == {None} else None)

    def reference(self, part: str | None) -> Reference:
        """As its file now is."""
        if (path := self.path_for(part)) is None:
            raise Unknown(f"no reference is configured for the part {part!r}")
        with self._lock:
            stamp = _stamp(path)
            if self._loaded.get(path, (None,))[0] != stamp:
                in_use, digest = self.engine.references.values() if self.engine else (), digest_of(path)
                known = next((each for each in in_use if each.sha256 == digest), None)
                options = self.config.read_options(), self.config.poses
                self._loaded[path] = stamp, known or load_reference(path, self._bolt_pipeline(), *options)
            return self._loaded[path][1]

    def edit(self, part: str | None, sha256: str, edits: Edits, by: str) -> None:
        """Every daemon on this history then loads its references again."""
        with self._lock:
            record, path = action_by(by, "edited", ""), self.path_for(part)
            if self.reference(part).sha256 != sha256 or path is None:
                raise Changed("the reference has changed since this page read it; load the page again")
            reference = replace(edit_reference(path, edits, self._bolt_pipeline()), sha256=digest_of(path))
            self._loaded[path] = _stamp(path), reference
            with self.changing() as rows:
                for (own,) in rows.execute("SELECT DISTINCT part FROM vehicles").fetchall():
                    if self.path_for(own) == path:
                        seats.register(rows, own, reference)
                stations.note_edit(rows, part, record.by or "", edits.model_dump_json())

    def _bolt_pipeline(self) -> Pipeline:
        if self.engine and self.engine.references:
            return self.engine.pipeline
        self._pipeline = self._pipeline or self.config.for_bolts.model_copy(update={"device": "cpu"}).pipeline()
        return self._pipeline


def _stamp(path: Path) -> object:
    found = path.stat()
    return found.st_ino, found.st_mtime_ns, found.st_size
