"""The work on one scan, which is the same in this process, in another, and on a cluster."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boltsight.archive.outputs import Outputs
from boltsight.config import Config
from boltsight.errors import NO_MEMORY, InputError
from boltsight.formats.feed import read_arrivals
from boltsight.frame import Frame
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.result import Result
from boltsight.station import Engine, FrameDone, Station
from boltsight.station.outcomes import Examined, failed

if TYPE_CHECKING:
    from boltsight.report.page import ScanSection

_NUMBERED_ENDINGS = (".mcap", ".bag", ".db3", ".zstd")
_NO_FRAME = Frame(np.empty((0, 3)))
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
class ScanJob:
    """`path` is absolute, `source` is as the user gave it, and `name` is its place in the output folders."""

    path: Path
    source: str
    name: str


@dataclass(frozen=True)
class FrameOutput:
    """One frame's result, without its rows; the files written for it; and its part of the report."""

    result: Result
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    section: "ScanSection | None" = None


def model_hashes(pipeline: Pipeline) -> dict[str, str]:
    return {task: model.sha256 for task, model in pipeline.models.items()}


def detections(path: Path, config: Config, pipeline: Pipeline) -> Iterator[Examined]:
    """Each frame of a file, as the daemon would take it. One that was not searched has no `prepared`."""
    events = Station(Engine(pipeline), config).run(read_arrivals([path], config.read_options()))
    return (event.examined for event in events if isinstance(event, FrameDone))


def examine(plan: Plan, job: ScanJob, pipeline: Pipeline) -> Iterator[FrameOutput]:
    """A scan's outcomes, each as soon as it is known."""
    always_numbered, places = job.path.suffix.lower() in _NUMBERED_ENDINGS or job.path.is_dir(), count()
    for examined in detections(job.path, plan.config, pipeline):
        found, prepared = examined.result, examined.prepared
        error = found.error and found.error.replace(str(job.path), job.source, 1)
        result, index = replace(found, source=job.source, error=error), 0 if found.status == "dropped" else next(places)
        written: list[Path | str] = []
        try:
            number = f".{index:06}" * bool(index or always_numbered)
            written += plan.outputs.write(job.name, number, prepared, result) if prepared else ()
        except (InputError, OSError, MemoryError) as refusal:
            known = prepared.frame if prepared else _NO_FRAME
            prepared, result = (
                None,
                _failure(known, job.source, f"its output is not written: {str(refusal) or NO_MEMORY}"),
            )
        files = tuple(item for item in written if isinstance(item, Path))
        notes = tuple(item for item in written if isinstance(item, str))
        yield FrameOutput(result.without_rows, files, notes, _section(plan, prepared, result))


def examine_elsewhere(plan: Plan, job: ScanJob) -> list[FrameOutput]:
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


def lost(job: ScanJob, cause: str) -> list[FrameOutput]:
    """For a scan whose worker gave no answer."""
    return [FrameOutput(_failure(_NO_FRAME, job.source, cause))]


def _failure(frame: Frame, source: str, cause: str) -> Result:
    return failed(replace(frame, source=source), f"{source}: {cause}").result


def _section(plan: Plan, prepared: PreparedFrame | None, result: Result) -> "ScanSection | None":
    if not plan.with_sections:
        return None
    from boltsight.report.page import scan_section

    return scan_section(prepared.cloud if prepared else None, result)
