"""What a console shows: a history, the references beside it, and the daemons that write it."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from boltsight.config import Config
from boltsight.console.editing import Edit, Merge, StruckOut, struck_out_of
from boltsight.console.new_types import NewType, TypeMaker
from boltsight.database import writing
from boltsight.errors import InputError
from boltsight.history import fleet, opened, seats, stations
from boltsight.history.alarms import Changed, Unknown, action_by
from boltsight.history.evidence import Recordings
from boltsight.history.schema import Rows, as_text
from boltsight.inspection import load_reference
from boltsight.inspection.building.editing import edit_reference
from boltsight.inspection.building.making import digest_of
from boltsight.pipeline import Pipeline
from boltsight.reference import Reference, storage
from boltsight.reference.edits import Comments, comments_of
from boltsight.station import Engine

Part = TypeVar("Part", str, str | None)


class Depot:
    """A daemon that serves the console keeps `config`, `engine` and `own_status` current."""

    def __init__(self, config: Config, *, is_trial: bool = False) -> None:
        """A trial shows one reference, over an empty history of its own."""
        self.config, self.folder, self.is_trial = config, config.history.folder, is_trial
        self.engine: Engine | None = None
        self.own_status: Callable[[], Mapping[str, Mapping[str, Any]]] = dict
        self.type_maker = TypeMaker()
        self.recordings = Recordings(config.record.path) if config.record.path else None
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
        return _path_in(self._paths(), part)

    def sharing_reference(self, part: str | None, others: Iterable[Part]) -> list[Part]:
        """Those of the other parts that have its reference."""
        paths = self._paths()
        return [other for other in others if _path_in(paths, other) == _path_in(paths, part)]

    def reference(self, part: str | None) -> Reference:
        """As its file now is."""
        path = self._path(part)
        with self._lock:
            stamp = _stamp(path)
            if self._loaded.get(path, (None,))[0] != stamp:
                in_use, digest = self.engine.references.values() if self.engine else (), digest_of(path)
                known = next((each for each in in_use if each.sha256 == digest), None)
                options = self.config.read_options(), self.config.poses
                self._loaded[path] = stamp, known or load_reference(path, self._bolt_pipeline(), *options)
            return self._loaded[path][1]

    def reference_stamps(self) -> list[object]:
        """They change when the files do."""
        stamps = []
        for path in self.config.inspection.paths.values():
            with suppress(OSError):
                stamps.append(_stamp(path))
        return stamps

    def comments(self, part: str | None) -> Comments:
        path = self._path(part)
        return _comments_in(path, _stamp(path))

    def struck_out(self, part: str | None, reference: Reference) -> list[StruckOut]:
        with self.reading() as rows:
            unlisted = [
                seat
                for own in self._parts_like(rows, part)
                for seat in seats.list_seats(rows, own, but=set(seats.seats_of(rows, own, reference).tolist()))
            ]
        return struck_out_of(reference, self.comments(part), unlisted)

    def edit(self, part: str | None, wanted: Sequence[Edit], by: str, sha256: str | None = None) -> Merge:
        """With the file's `sha256`, all are made or none. Each daemon on this history then loads it again."""
        record, path = action_by(by, "edited", ""), self._path(part)
        with _taking_turns(path):
            reference = self.reference(part)
            if sha256 not in (None, reference.sha256):
                raise Changed("the reference has changed since this page read it; load the page again")
            merge = Merge(reference, self.struck_out(part, reference), wanted)
            if sha256 and merge.skipped:
                raise InputError(f"{path.name} was not changed: {merge.skipped[0].reason}")
            if not merge.done:
                return merge
            reference = edit_reference(path, merge.text_edits(), self._bolt_pipeline())
            with self._lock:
                self._loaded[path] = _stamp(path), (reference := replace(reference, sha256=digest_of(path)))
            with self.changing() as rows:
                for own in self._parts_like(rows, part):
                    seats.register(rows, own, reference)
                done = [edit.model_dump() for edit in merge.done]
                stations.note_edits(
                    rows, stations.SavedEdits(part, record.by or "", record.time_ns, reference.sha256, done)
                )
        return merge

    def make_type(self, wanted: NewType, by: str) -> None:
        """In the background. Each daemon on this history then loads its references again."""
        record, part = action_by(by, "made", ""), wanted.part
        with self.reading() as rows:
            visit = fleet.get_visit(rows, wanted.visit_id)
        if visit.position is None:
            raise InputError("only a vehicle that the station has cut out of a train can become a type")

        def note(vehicle: str) -> None:
            sha256, edits = digest_of(self._path(part)), [{"kind": "type", "now": vehicle}]
            with self.changing() as rows:
                stations.note_edits(rows, stations.SavedEdits(part, record.by or "", record.time_ns, sha256, edits))

        self.type_maker.start(self.config, wanted, visit, note)

    def undo_type(self, part: str, by: str) -> Path:
        """Sets aside the file of a type that `make_type` made, and returns where it is. Daemons then drop the type."""
        record, path = action_by(by, "undone", ""), self._path(part)
        with _taking_turns(path), self.changing() as rows:
            edited = (edit for each in stations.list_edits(rows) if each.part == part for edit in each.edits)
            made = any(edit["kind"] == "type" for edit in edited)
            if not made or (folder := self.config.inspection.set_aside_folder(part)) is None:
                raise InputError(f"{path.name} was not made in the console, so it cannot be taken back here")
            if not path.exists():
                raise Changed(f"somebody has taken back the type {part}")
            if len(self._paths()) == 1:
                raise InputError(f"{path.name} is the only reference, and a daemon needs one")
            aside = folder / f"{record.time_ns}.yaml"
            edits = [{"kind": "type", "now": None}]
            stations.note_edits(rows, stations.SavedEdits(part, record.by or "", record.time_ns, None, edits))
            folder.mkdir(parents=True, exist_ok=True)
            path.rename(aside)
        self.type_maker.forget(part)
        return aside

    def _paths(self) -> dict[str | None, Path]:
        return {name and as_text(name): path for name, path in self.config.inspection.paths.items()}

    def _path(self, part: str | None) -> Path:
        if (path := self.path_for(part)) is None:
            raise Unknown(f"no reference is configured for the part {part!r}")
        return path

    def _parts_like(self, rows: Rows, part: str | None) -> list[str]:
        """Those in the history that have the same reference."""
        stored: list[str] = [own for (own,) in rows.execute("SELECT DISTINCT part FROM vehicles")]
        return self.sharing_reference(part, stored)

    def _bolt_pipeline(self) -> Pipeline:
        if self.engine and self.engine.references:
            return self.engine.pipeline
        self._pipeline = self._pipeline or self.config.for_bolts.model_copy(update={"device": "cpu"}).pipeline()
        return self._pipeline


def _path_in(paths: Mapping[str | None, Path], part: str | None) -> Path | None:
    """The default reference, if it is the only one, serves every part."""
    return paths.get(part or None, paths.get(None) if paths.keys() == {None} else None)


@contextmanager
def _taking_turns(path: Path) -> Iterator[None]:
    """Among threads and processes. The lock is on its folder, as each edit replaces the file."""
    folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


@lru_cache(maxsize=64)
def _comments_in(path: Path, _stamp: object) -> Comments:
    return comments_of(path.read_bytes()) if storage.is_stored(path) else Comments()


def _stamp(path: Path) -> object:
    found = path.stat()
    return found.st_ino, found.st_mtime_ns, found.st_size
