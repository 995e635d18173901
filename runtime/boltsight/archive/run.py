"""A whole run: which scans, under which names, by whom, and the files that cover them all."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from boltsight.archive import workers
from boltsight.archive.ledger import Ledger
from boltsight.archive.outputs import Outputs, check_targets, real_path
from boltsight.archive.work import FrameOutput, Plan, ScanJob, model_hashes
from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats.folders import list_scans, without_continuations


@dataclass(frozen=True)
class Request:
    """What `boltsight detect` is asked for, beyond its settings."""

    paths: Sequence[Path]
    labels: Path | None = None
    picture: Path | None = None
    report: Path | None = None
    csv: Path | None = None
    labelled: Path | None = None
    clusters: Path | None = None
    resume: Path | None = None
    jobs: int = 1
    cluster: str | None = None


class Run:
    """Making one checks all that can be checked before the work, and loads the models."""

    def __init__(self, config: Config, request: Request) -> None:
        if (request.labelled and config.task == "objects") or (request.clusters and config.task == "bolts"):
            raise InputError(f"--{'labelled' if config.task == 'objects' else 'clusters'} needs the other --task")
        self._request, outputs, options = request, _outputs(request), config.read_options()
        targets = [path for path in (outputs.picture, request.report, request.csv, request.resume) if path]
        listing = list_scans(request.paths, options, lambda path: outputs.holds(path) or _is_earlier(path, request))
        scans = {path: listing.scans[path] for path in without_continuations(listing.scans, options)}
        check_targets(targets, listing.scans)
        for folder in filter(None, (outputs.labels, outputs.labelled, outputs.clusters, outputs.pictures)):
            folder.mkdir(parents=True, exist_ok=True)
        self.jobs = [ScanJob(path.absolute(), str(path), str(name)) for path, name in outputs.names(scans).items()]
        self.passed_over = [path for path in listing.passed_over if real_path(path) not in map(real_path, targets)]
        #: How many scans an earlier run had finished.
        self.recalled = 0
        # A cluster's workers may have a GPU that this machine lacks.
        self._pipeline = (config.model_copy(update={"device": "cpu"}) if request.cluster else config).pipeline()
        self._plan = Plan(config, model_hashes(self._pipeline), outputs, with_sections=bool(request.report))

    def outcomes(self, after_scan: Callable[[], object]) -> Generator[FrameOutput, None, None]:
        """Every frame's outcome, in the order of the scans. The report and the CSV are written after the last."""
        request, kept = self._request, list[FrameOutput]()
        with ExitStack() as stack:
            ledger = stack.enter_context(closing(Ledger(request.resume, self._plan))) if request.resume else None
            done = {job for job in self.jobs if ledger and ledger.is_done(job)}
            runs = stack.enter_context(closing(self._start([job for job in self.jobs if job not in done])))
            self.recalled = len(done)
            for job in self.jobs:
                finished = []
                for outcome in ledger.recall(job) if ledger and job in done else next(runs):
                    finished.append(outcome)
                    yield outcome
                if ledger and job not in done:
                    ledger.note(job, finished)
                kept += finished if request.csv or request.report else ()
                after_scan()
        self._summarise(kept)

    def _start(self, jobs: Sequence[ScanJob]) -> workers.Runs:
        if self._request.cluster:
            return workers.on_cluster(self._plan, jobs, self._request.cluster)
        if (count := min(self._request.jobs, len(jobs))) > 1:
            self._pipeline.warm_up()  # or each process would compile the same kernels
            return workers.in_processes(self._plan, jobs, count)
        return workers.here(self._plan, jobs, self._pipeline)

    def _summarise(self, outcomes: Iterable[FrameOutput]) -> None:
        if self._request.csv:
            from boltsight.report.csv import write_detections

            write_detections(self._request.csv, [outcome.result for outcome in outcomes])
        if self._request.report:
            from boltsight.report.page import describe_models, write_detection_page

            sections = [outcome.section for outcome in outcomes if outcome.section]
            write_detection_page(self._request.report, sections, describe_models(self._pipeline.models))


def _outputs(request: Request) -> Outputs:
    labels, labelled, clusters, picture = (
        path and real_path(path) for path in (request.labels, request.labelled, request.clusters, request.picture)
    )
    if picture and picture.suffix.lower() in (".jpg", ".jpeg", ".svg", ".pdf"):
        raise InputError(f"{request.picture}: a picture is written as .png")
    if picture is None or picture.suffix.lower() != ".png":
        return Outputs(labels, labelled, clusters, pictures=picture)
    if len(request.paths) > 1 or request.paths[0].is_dir():
        return Outputs(labels, labelled, clusters, pictures=picture.with_suffix(""))
    return Outputs(labels, labelled, clusters, picture=picture)


def _is_earlier(path: Path, request: Request) -> bool:
    """Whether this is the table of an earlier run, which lies among the scans and ends as they might."""
    if not (request.csv and real_path(path) == real_path(request.csv)):
        return False
    with path.open("rb") as file:
        return b"source," in file.read(16)
