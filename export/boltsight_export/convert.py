"""From checkpoint to ONNX file, refused unless the runtime gives PyTorch's answers."""

import base64
import logging
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, cast

import numpy as np
import onnx
import torch
from torch import nn

from boltsight.errors import InputError
from boltsight.inference import Graph, Metadata
from boltsight.inference.graph import disagreement
from boltsight.inference.metadata import FORMAT, KEY, PART_PREFIX
from boltsight.inference.session import UP_TO, open_session
from boltsight_export.operators import OPSET, check_operators
from boltsight_training.bolts.job import NetworkSection
from boltsight_training.checkpoint import PARTS, WEIGHT_PREFIX, Checkpoint
from boltsight_training.job import job_type

#: The largest difference from PyTorch that passes, as a share of the largest output.
TOLERANCE = 1e-3


def convert(sources: Sequence[Path], out: Path, half: bool) -> float:
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out}: a model's name must end in .onnx")
    checkpoint, source = _averaged(sources), sources[-1]
    network = _network(checkpoint).eval()
    if half:
        for weights in network.parameters():
            weights.data = weights.data.half().float() if weights.ndim > 1 else weights.data
    parts = dict(getattr(network, PARTS, {}))
    if parts:
        delattr(network, PARTS)
    model, gap = _checked(network, _inputs(checkpoint, ""), WEIGHT_PREFIX)
    # The search's graph is of today's format, however old its weights are.
    metadata = replace(checkpoint.metadata, format=FORMAT) if parts else checkpoint.metadata
    entries, gaps = {KEY: _without_folders(metadata).to_json()}, [gap]
    for name, part in parts.items():
        graph, gap = _checked(part, _inputs(checkpoint, name), f"{WEIGHT_PREFIX}{PARTS}.{name}.")
        entries[PART_PREFIX + name] = base64.b64encode(graph.SerializeToString()).decode()
        gaps.append(gap)
    if not (gap := float(np.max(gaps))) <= TOLERANCE:
        raise InputError(f"{source}: ONNX Runtime differs from PyTorch by {gap:.2g}, so nothing was written")
    onnx.helper.set_model_props(model, entries)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        candidate = Path(folder, out.name)
        candidate.write_bytes(model.SerializeToString())
        candidate.replace(out)
    return gap


def _averaged(sources: Sequence[Path]) -> Checkpoint:
    """The last one, with the mean of all their weights. No validation has scored that."""
    *others, last = checkpoints = list(map(Checkpoint.load, sources))
    if not others:
        return last
    forms = [(each.metadata.classes, {name: w.shape for name, w in each.weights.items()}) for each in checkpoints]
    if odd := [source for source, form in zip(sources, forms, strict=True) if form != forms[-1]]:
        raise InputError(f"{odd[0]}: it has another network or other classes than {sources[-1]}")
    means = {
        name: torch.stack([each.weights[name].float() for each in checkpoints]).mean(0)
        for name, weights in last.weights.items()
        if weights.is_floating_point()
    }
    return replace(last, weights={**last.weights, **means}, metadata=replace(last.metadata, scores={}))


def _network(checkpoint: Checkpoint) -> nn.Module:
    metadata, section = checkpoint.metadata, checkpoint.metadata.recipe["network"]
    if checkpoint.lacks_search:
        network = NetworkSection.parse(section, "network").segmenter(judged=len(metadata.classes))
    else:
        network = job_type(metadata.task).build_network(section, metadata.classes)
    network.load_state_dict(checkpoint.weights)
    return network


def _inputs(checkpoint: Checkpoint, part: str) -> dict[str, torch.Tensor]:
    named = ((*name.rpartition("/"), tensor) for name, tensor in checkpoint.examples.items())
    return {name: tensor for owner, _, name, tensor in named if owner == part}


def _checked(network: nn.Module, examples: Mapping[str, torch.Tensor], prefix: str) -> tuple[onnx.ModelProto, float]:
    """One graph, whose weights' names begin with `prefix`, and how far it strays from PyTorch."""
    with torch.no_grad():
        expected = {name: tensor.numpy() for name, tensor in _named(network(**examples)).items()}
    model = _trace(network, examples, {name: array.shape for name, array in expected.items()}, prefix)
    check_operators(model)
    return model, _parity(model.SerializeToString(), examples, expected)


class _WeightsAsInputs(nn.Module):
    """The exporter folds, merges and renames weights, but leaves inputs alone. So they are traced as inputs, and a
    model can later be fine-tuned from its ONNX file. ONNX Runtime does the folding when it loads the file."""

    def __init__(self, network: nn.Module, inputs: list[str]) -> None:
        super().__init__()
        names = list(network.state_dict())
        # A closure hides the network's own tensors from the exporter.
        self._call = lambda tensors: torch.func.functional_call(
            network,
            dict(zip(names, tensors[len(inputs) :], strict=True)),
            kwargs=dict(zip(inputs, tensors, strict=False)),
            tie_weights=False,
        )

    def forward(self, tensors: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return tuple(_named(self._call(tensors)).values())


def _trace(
    network: nn.Module, examples: Mapping[str, torch.Tensor], outputs: Mapping[str, tuple[int, ...]], prefix: str
) -> onnx.ModelProto:
    weights = {prefix + name: tensor.clone() for name, tensor in network.state_dict().items()}
    # A batch of 1 would be traced as a constant.
    tensors = [example[[0, -1]] for example in examples.values()]
    free: tuple[str, ...] = getattr(network, "free_axes", ())
    lengths = {-1 - i: cast(int, network.grain) * torch.export.Dim(name, min=2) for i, name in enumerate(free[::-1])}
    batch = torch.export.Dim("batch")
    shapes = [{0: batch} | {tensor.ndim + axis: length for axis, length in lengths.items()} for tensor in tensors]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _WeightsAsInputs(network, list(examples)).eval(),
            ([*tensors, *weights.values()],),
            input_names=[*examples, *weights],
            output_names=list(outputs),
            dynamic_shapes=(shapes + [{}] * len(weights),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    del graph.input[len(tensors) :]
    _add_weights(graph, weights)
    for port in (*graph.input, *graph.output):
        dimensions = port.type.tensor_type.shape.dim[1:]
        shape = outputs[port.name] if port.name in outputs else examples[port.name].shape
        for dimension, size in zip(dimensions, shape[1:], strict=True):
            dimension.dim_value = size
        for dimension, name in zip(dimensions[::-1], free[::-1], strict=False):
            dimension.dim_param = f"{name}{UP_TO}{dimension.dim_value}"
    # The exporter notes stack traces, with this machine's paths, on all of these.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
        part.ClearField("doc_string")
    return model


def _add_weights(graph: onnx.GraphProto, weights: Mapping[str, torch.Tensor]) -> None:
    """A matrix that 16 bits hold exactly is stored in them. ONNX Runtime widens it when it loads the file."""
    narrow = {name: f"wide.{name}" for name, w in weights.items() if w.ndim > 1 and torch.equal(w, w.half().float())}
    for name, tensor in weights.items():
        graph.initializer.append(
            onnx.numpy_helper.from_array((tensor.half() if name in narrow else tensor).numpy(), name)
        )
    for node in graph.node:
        node.input[:] = [narrow.get(name, name) for name in node.input]
    for name, wide in narrow.items():
        graph.node.insert(0, onnx.helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.FLOAT))


def _parity(graph: bytes, examples: Mapping[str, torch.Tensor], expected: Mapping[str, np.ndarray]) -> float:
    """Item by item, as the CPU runs it, and as one batch, as a GPU does."""
    inputs = {name: tensor.numpy() for name, tensor in examples.items()}
    singly = Graph(graph, "the export").run(inputs)
    together = dict(zip(expected, open_session(graph).run(list(expected), inputs), strict=True))
    return float(np.max([disagreement(singly, expected), disagreement(together, expected)]))


def _named(outputs: torch.Tensor | Mapping[str, torch.Tensor]) -> Mapping[str, torch.Tensor]:
    return {"logits": outputs} if isinstance(outputs, torch.Tensor) else outputs


def _without_folders(metadata: Metadata) -> Metadata:
    """A model is passed around, so it names the files of its recipe but not where they lay."""

    def shorten(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: shorten(item) for key, item in value.items()}
        if isinstance(value, list):
            return [shorten(item) for item in value]
        return PurePath(value).name if isinstance(value, str) else value

    return replace(metadata, recipe=shorten(metadata.recipe))
