"""The work on one scan, which is the same in this process, in another, and on a cluster."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boltsight.archive.outputs import Outputs
from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats import ReadOptions, read_entries
from boltsight.formats.wire.profiles import Seams
from boltsight.frame import Frame
from boltsight.pipeline import Pipeline
from boltsight.result import Result

if TYPE_CHECKING:
    from boltsight.report.page import ScanSection

_NUMBERED_ENDINGS = (".mcap", ".bag", ".db3")
_loaded: dict[str, Pipeline] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class Plan:
    """What is done to every scan. `models` holds their hashes by task, which a worker's own must equal."""

    config: Config
    models: Mapping[str, str]
    outputs: Outputs
    with_sections: bool = False


@dataclass(frozen=True)
class Job:
    """`path` is absolute, `source` is as the user gave it, and `name` is its place in the output folders."""

    path: Path
    source: str
    name: str


@dataclass(frozen=True)
class Outcome:
    """One frame's result, without its rows; the files written for it; and its part of the report."""

    result: Result
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    section: "ScanSection | None" = None


def model_hashes(pipeline: Pipeline) -> dict[str, str]:
    return {task: model.sha256 for task, model in pipeline.models.items()}


def detections(path: Path, options: ReadOptions, pipeline: Pipeline) -> Iterator[tuple[Frame | None, Result]]:
    """Each frame of a file with its result. What cannot be read or searched has an error result, and no frame."""
    seams, empty = Seams(), True
    for entry in read_entries(path, options):
        empty = False
        if isinstance(entry, InputError):
            yield None, _failure(str(path), str(entry), getattr(entry, "frame", None))
            continue
        try:
            # Seams tells senders apart by `source`, which is the topic in a live run.
            result = seams.once(pipeline.detect_frame(replace(entry, source=str(entry.header.get("topic")))))
        except Exception as error:  # a fault that one frame brings out must not cost the rest of the archive
            cause = str(error) if isinstance(error, InputError) else f"internal error: {error!r}"
            yield None, _failure(str(path), f"{path}: {cause}", entry)
        else:
            yield entry, replace(result, source=str(path))
    if empty:
        yield None, _failure(str(path), f"{path}: it holds no frame")


def examine(plan: Plan, job: Job, pipeline: Pipeline) -> Iterator[Outcome]:
    """A scan's outcomes, each as soon as it is known."""
    always_numbered = job.path.suffix.lower() in _NUMBERED_ENDINGS or job.path.is_dir()
    for index, (frame, found) in enumerate(detections(job.path, plan.config.read_options(), pipeline)):
        error = found.error and found.error.replace(str(job.path), job.source, 1)
        result, number = replace(found, source=job.source, error=error), f".{index:06}" * bool(index or always_numbered)
        written: list[Path | str] = []
        try:
            written += plan.outputs.write(job.name, number, frame, result, pipeline) if frame else ()
        except (InputError, OSError) as refusal:
            frame, result = None, _failure(job.source, f"{job.source}: its output is not written: {refusal}", frame)
        files = tuple(item for item in written if isinstance(item, Path))
        notes = tuple(item for item in written if isinstance(item, str))
        yield Outcome(_without_rows(result), files, notes, _section(plan, frame, result, pipeline))


def examine_elsewhere(plan: Plan, job: Job) -> list[Outcome]:
    """`examine` in a worker, which keeps the models of its latest plan loaded."""
    key = plan.config.model_dump_json() + repr(plan.models)
    with _loading:
        if key not in _loaded:
            pipeline = plan.config.pipeline()
            if model_hashes(pipeline) != plan.models:
                raise InputError("a worker's models are not the ones here: install the same release everywhere")
            _loaded.clear()
            _loaded[key] = pipeline
        pipeline = _loaded[key]
    return list(examine(plan, job, pipeline))


def lost(job: Job, cause: str) -> list[Outcome]:
    """For a scan whose worker gave no answer."""
    return [Outcome(_failure(job.source, f"{job.source}: {cause}"))]


def _failure(source: str, error: str, known: Frame | None = None) -> Result:
    result = Result(source=source, status="error", error=error)
    return replace(result, seq=known.seq, stamp_ns=known.stamp_ns, header=known.header or None) if known else result


def _without_rows(result: Result) -> Result:
    none = np.empty(0, np.int64)
    bolts = result.bolts and [replace(bolt, rows=none) for bolt in result.bolts]
    return replace(result, bolts=bolts, objects=result.objects and [replace(o, rows=none) for o in result.objects])


def _section(plan: Plan, frame: Frame | None, result: Result, pipeline: Pipeline) -> "ScanSection | None":
    if not plan.with_sections:
        return None
    from boltsight.report.page import scan_section

    return scan_section(frame, result, markers=pipeline.markers)
