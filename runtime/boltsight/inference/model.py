"""One ONNX file, loaded."""

import base64
from collections.abc import Mapping
from pathlib import Path

from boltsight.errors import InputError
from boltsight.inference.backend import Backend
from boltsight.inference.graph import Graph
from boltsight.inference.metadata import KEY, PART_PREFIX, Metadata, ModelTask


def shipped_model(task: ModelTask) -> Path:
    return Path(__file__).parent / "models" / f"{task}.onnx"


def part_graphs(entries: Mapping[str, str], source: object) -> dict[str, bytes]:
    """The further graphs that a model's metadata entries carry, by name."""
    try:
        return {
            key.removeprefix(PART_PREFIX): base64.b64decode(text, validate=True)
            for key, text in sorted(entries.items())
            if key.startswith(PART_PREFIX)
        }
    except ValueError as error:
        raise InputError(f"{source}: one of its networks is damaged ({error})") from error


class Model(Graph):
    """A file's own network, its metadata, and the `parts` that it carries. With no `path`, the shipped one."""

    def __init__(self, path: Path | None, task: ModelTask, backend: Backend | None = None) -> None:
        self.path = shipped_model(task) if path is None else Path(path)
        try:
            graph = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from error
        super().__init__(graph, self.path)
        self.metadata = Metadata.from_json(self.entries.get(KEY), self.path)
        if self.metadata.task != task:
            raise InputError(f"{self.path}: is a model for {self.metadata.task}, not for {task}")
        graphs = part_graphs(self.entries, self.path)
        self.parts = {name: Graph(part, f"{self.path} ({name})") for name, part in graphs.items()}
        for network in (self, *self.parts.values()):
            network.move_to(backend or Backend())
            self.fallback = self.fallback or network.fallback
