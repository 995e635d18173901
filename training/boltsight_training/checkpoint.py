"""A network's weights and what they mean, in a checkpoint or read back from an ONNX model."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from boltsight.errors import InputError
from boltsight.files import replacing
from boltsight.inference import Metadata, Model, ModelTask, shipped_model
from boltsight.inference.backend import Backend
from boltsight.inference.model import part_graphs

FORMAT = 1
#: In an ONNX model, each entry of the network's state is the initializer with this before its name.
WEIGHT_PREFIX = "weights."
#: A network's submodules under this name are exported as graphs of their own, within its file.
PARTS = "parts"


@dataclass(frozen=True)
class Checkpoint:
    metadata: Metadata
    weights: Mapping[str, torch.Tensor]
    #: Real inputs, on which an export is compared with PyTorch.
    examples: Mapping[str, torch.Tensor] = field(default_factory=dict)
    #: The optimiser and the place in the schedule. Only a resumable checkpoint has them.
    run: Mapping[str, Any] | None = None

    @property
    def lacks_search(self) -> bool:
        """Whether it is a bolt model of format 1, whose one network both judged and segmented."""
        return self.metadata.task == "bolts" and self.metadata.format == 1

    def save(self, path: Path) -> None:
        """A kill midway leaves the earlier file whole."""
        with replacing(path) as partial, partial.open("wb") as file:
            torch.save({**vars(self), "format": FORMAT, "metadata": self.metadata.to_json()}, file)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        try:
            entries = torch.load(path, map_location="cpu", weights_only=True)
            if entries["format"] <= FORMAT:
                metadata = Metadata.from_json(entries["metadata"], path)
                return cls(metadata, entries["weights"], entries["examples"], entries["run"])
        except (pickle.UnpicklingError, EOFError, LookupError, OSError, RuntimeError, TypeError) as error:
            raise InputError(f"{path}: not a boltsight checkpoint, or cut short") from error
        raise InputError(f"{path}: checkpoint format {entries['format']} is newer than this release reads ({FORMAT})")

    def copy_into(self, network: nn.Module, fresh: Sequence[str] = ()) -> list[str]:
        """Load the tensors that fit, but for those whose names begin as `fresh` says. Name those that did not fit."""
        state = {name: tensor for name, tensor in network.state_dict().items() if not name.startswith(tuple(fresh))}
        fitting = {n: w for n, w in self.weights.items() if n in state and state[n].shape == w.shape}
        if len(fitting) < len(state) / 2:
            raise InputError(f"start_from: only {len(fitting)} of the network's {len(state)} tensors fit")
        network.load_state_dict(fitting, strict=False)
        return [name for name in state if name not in fitting]


def load_start(start_from: str, task: ModelTask) -> Checkpoint:
    """What a recipe's `start_from` names."""
    path = shipped_model(task) if start_from == "shipped" else Path(start_from)
    start = _from_onnx(path, task) if path.suffix.lower() == ".onnx" else Checkpoint.load(path)
    if start.metadata.task != task:
        raise InputError(f"{path}: was trained for {start.metadata.task}, not for {task}")
    if start.lacks_search and start_from != "shipped":
        # It runs with the shipped search, so that is where its own begins.
        parts = {name: each for name, each in load_start("shipped", task).weights.items() if name.startswith(PARTS)}
        return replace(start, weights={**start.weights, **parts})
    return start


def _from_onnx(path: Path, task: ModelTask) -> Checkpoint:
    import onnx  # only here, so that a machine that trains from scratch needs none

    model = Model(path, task, Backend("cpu"))
    weights = {
        tensor.name.removeprefix(WEIGHT_PREFIX): torch.tensor(onnx.numpy_helper.to_array(tensor))
        for graph in (path.read_bytes(), *part_graphs(model.entries, path).values())
        for tensor in onnx.load_from_string(graph).graph.initializer
        if tensor.name.startswith(WEIGHT_PREFIX)
    }
    return Checkpoint(model.metadata, weights)
