"""What a reload replaces: the models and the references."""

from dataclasses import replace

from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats.wire.header import name_of
from boltsight.frame import Frame
from boltsight.inspection import Inspection, Reference, inspect, load_reference, warm_up
from boltsight.result import Result

BEHIND = "the daemon is behind the scanner"


class Engine:
    def __init__(self, config: Config) -> None:
        settings, options = config.inspection, config.read_options()
        self._inspects, self._task = bool(settings.reference or settings.parts), config.task
        if self._inspects and config.task == "objects":
            raise InputError("an inspection needs bolts, but the task is objects")
        self.pipeline = config.pipeline()
        self._default = load_reference(settings.reference, self.pipeline, options) if settings.reference else None
        self._parts = {part: load_reference(path, self.pipeline, options) for part, path in settings.parts.items()}
        self.models = {
            task: {"provider": model.provider, "sha256": model.sha256} for task, model in self.pipeline.models.items()
        }
        #: Why `device: auto` did not get the GPU.
        self.fallback = next(filter(None, (model.fallback for model in self.pipeline.models.values())), None)

    def warm_up(self) -> None:
        self.pipeline.warm_up()
        if self._inspects:
            warm_up()

    def reference_for(self, frame: Frame) -> Reference | None:
        """Once parts are listed, an unknown one is refused: the default might fit it well enough to mislead."""
        part = name_of(frame.header, "part")
        if part is None or not self._parts:
            return self._default
        if part not in self._parts:
            raise InputError(f"no reference is configured for the part {part!r:.60}")
        return self._parts[part]

    def process(self, frame: Frame, reference: Reference | None, behind: bool) -> tuple[Result, Inspection | None]:
        skip = {"objects": BEHIND} if behind and self._task == "both" else {}
        if self._inspects and reference is None:
            skip["inspection"] = "the header names no part, and there is no default reference"
        result = self.pipeline.detect_frame(frame, skip=skip)
        if reference is None or is_only_an_end_mark(frame):
            return result, None
        try:
            inspection = inspect(self.pipeline, frame, result, reference)
        except InputError as error:
            return replace(result, status="error", error=str(error)), None
        return replace(result, inspection=inspection.findings), inspection


def is_only_an_end_mark(frame: Frame) -> bool:
    """A sender that learns of a pass's end after its last frame says so in an empty one."""
    return bool(frame.header.get("pass_end")) and not len(frame.points)
