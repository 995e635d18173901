"""What a task gives the trainer. The loop, checkpoints, export and commands are the same for every task."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from boltsight.inference import ModelTask
from boltsight_training.recipe import Recipe

_JOBS = {"bolts": "BoltJob", "objects": "ObjectJob"}


class Job(Protocol):
    """One task's data, network and loss."""

    #: Both go into the model's metadata, from which the runtime takes them. They must fit in JSON.
    classes: Sequence[str]
    preprocessing: Mapping[str, Any]
    #: Whether `loss` always runs the same kernels and never waits for the host, so that a GPU can replay it as a graph.
    replayable: bool

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        """Check `recipe.network` and `recipe.data`, then load or simulate the data."""

    @staticmethod
    def build_network(section: Mapping[str, Any], classes: Sequence[str]) -> nn.Module:
        """The network that a recipe's `network` section describes. It needs no data.

        In eval mode, `network(**inputs)` is what gets exported. It returns one tensor, which is named `logits`, or a
        dict of tensors. So is each module of `network.parts`, a `ModuleDict`, if there is one.
        """

    def batch(self, rng: np.random.Generator) -> Mapping[str, np.ndarray]:
        """One step's arrays, drawn with `rng` alone. Called ahead of time, from several threads."""

    def loss(self, network: nn.Module, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """The scalar to minimise, for a batch that is on the device. Runs under autocast, with torch seeded."""

    def validate(self, network: nn.Module) -> Mapping[str, float]:
        """Scores on the validation split. The first one chooses the checkpoint: higher is better."""

    def examples(self) -> Mapping[str, np.ndarray]:
        """A few real inputs by name, batched, with the dtypes that the runtime feeds. A part's are `PART/NAME`."""


def job_type(task: ModelTask) -> type[Job]:
    return getattr(importlib.import_module(f"boltsight_training.{task}.job"), _JOBS[task])
