"""What the job asks of a stage, and the sums that they share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.random import Generator
from torch import Tensor

from boltsight.bolts.classify.patches import turn_about_z
from boltsight_training.bolts.corpus import Arrays
from boltsight_training.bolts.marked import MarkedScan

Tensors = Mapping[str, Tensor]


class Stage(Protocol):
    #: All that its records depend on. It names their cache.
    key: str
    #: The names of its network's inputs, and how many of its examples cost as much as one crop of points.
    inputs: Sequence[str]
    per_crop: int

    def records(self, rng: Generator, scan: MarkedScan) -> list[Arrays]:
        """What it keeps of a scan."""

    def drawer(self, records: Sequence[Arrays], simulated: bool) -> Callable[[Generator], Arrays]:
        """A function that draws a record, varies it, and gives inputs and answers."""

    def loss(self, said: Tensors, batch: Tensors) -> Tensor: ...

    def scores(self, said: Tensors, batch: Tensors) -> dict[str, float]:
        """The first is the one to choose a checkpoint by."""


def stack(examples: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([each[name] for each in examples]) for name in examples[0]}


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def share(part: Tensor, whole: Tensor) -> float:
    return (part & whole).sum().item() / max(1, whole.sum().item())


def random_turn(rng: Generator) -> np.ndarray:
    """A 3 x 3 turn by any angle, mirrored half of the time."""
    return turn_about_z(rng.uniform(0, 2 * np.pi), mirrored=bool(rng.integers(2)))
