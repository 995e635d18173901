"""A recorded pass once more, against the references and the baselines of its day."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from boltsight.archive.inspecting import Feed, InspectionRun
from boltsight.config import Config, HistorySettings, load_config
from boltsight.errors import InputError
from boltsight.formats.feed import read_arrivals
from boltsight.history import opened
from boltsight.history.alarms import get_alarm
from boltsight.history.basis import Basis, BasisFolder, references_in
from boltsight.history.evidence import PassFiles, PassIndex, Recordings, Which
from boltsight.history.extracts import make_history
from boltsight.history.identities import name_published
from boltsight.inspection import load_reference
from boltsight.station import Engine, PassSummary


def recording_of(config: Config) -> Path:
    if config.record.path is None:
        raise InputError("the config has no record.path, so there are no recordings: pass the daemon's --config")
    return config.record.path


def pass_of_alarm(config: Config, alarm: int | str, which: Which) -> PassFiles:
    index = PassIndex(Recordings(recording_of(config)).files())
    with opened(config.history.folder) as rows:
        found = get_alarm(rows, alarm)
    if own := index.of_alarm(found, which):
        return own
    raise InputError(f"{config.record.path}: no recording holds the {which} pass of alarm {found.id}")


def pass_named(config: Config, name: str) -> PassFiles:
    if own := PassIndex(Recordings(recording_of(config)).files()).named(name):
        return own
    raise InputError(f"{config.record.path}: no recording holds a pass {name!r:.80}")


class Reinspection:
    def __init__(self, config: Config, own: PassFiles) -> None:
        self._own, self._folder, basis = own, BasisFolder(recording_of(config)), own.files[0].basis
        if not references_in(basis):
            raise InputError(f"the pass {own.recorded.id} was recorded without a reference; use `boltsight inspect`")
        self._history = config.history.folder
        self._config = _as_it_was(config, basis)
        self._engine = self._load(basis)
        #: How this run differs from the live one.
        self.caveats: list[str] = []
        if self._engine.models["bolts"]["sha256"] != basis["models"]["bolts"]:
            self.caveats.append("the bolt model is not the one of that day")
        if not self._folder.has_extracts_of(own.recorded.key):
            self.caveats.append("no baseline was kept with this pass, so it is held against its references alone")

    @property
    def feed(self) -> Feed:
        paths = [file.path for file in self._own.files]
        return read_arrivals(paths, self._config.read_options(), one_pass=self._own.recorded.key)

    @contextmanager
    def run(self, *, with_patches: bool = False) -> Iterator[InspectionRun]:
        """It has a history of its own, so the daemon's stays as it is."""
        with TemporaryDirectory() as folder:
            make_history(Path(folder), self._folder.extracts_of(self._own.recorded.key))
            config = self._config.model_copy(update={"history": HistorySettings(path=Path(folder))})
            yield InspectionRun(
                self._engine,
                config,
                with_patches=with_patches,
                history="write",
                only_pass=self._own.recorded.id,
                amend=self._with_its_name,
            )

    def _with_its_name(self, summary: PassSummary) -> PassSummary:
        """A name that its own history makes up may be another vehicle's in the daemon's."""
        if not (summary.identity and summary.identity.by == "enrolment"):
            return summary
        return replace(summary, vehicle=name_published(self._history, summary))

    def _load(self, basis: Basis) -> Engine:
        pipeline, references = self._config.pipeline(), {}
        for each in references_in(basis):
            if not (path := self._folder.reference_path(each["sha256"])).is_file():
                raise InputError(f"{path}: the copy of that day's reference {each['name']} is missing")
            references[each["part"]] = replace(load_reference(path, pipeline), name=each["name"], sha256=each["sha256"])
        return Engine(pipeline, references, self._config.poses)


def _as_it_was(config: Config, basis: Basis) -> Config:
    """Only the device, the threads and the model are today's."""
    own = {name: getattr(config, name) for name in ("device", "threads", "gpu", "bolts", "max_points")}
    own |= {"wire": config.wire} if config.wire.decoder else {}
    return load_config(None, basis["settings"]).model_copy(update=own)
