"""What the trainer needs to train a bolt model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from boltsight.bolts.crops import Preprocessing
from boltsight.bolts.network import CLASSES
from boltsight.errors import InputError
from boltsight.inference import Backend
from boltsight_training.bolts.examples import ANSWERS, ANY_KIND, UNDECIDED, Examples
from boltsight_training.bolts.networks import BoltNetwork, PointNet
from boltsight_training.bolts.scoring import point_scores
from boltsight_training.bolts.simulated import simulated_shards
from boltsight_training.recipe import Recipe, Section

_VALIDATION_BATCH = 64


class NetworkSection(Section):
    architecture: Literal["levels", "pointnet"] = "levels"
    width: int = Field(24, ge=4, multiple_of=2)
    attention: bool = True
    filter: Literal["awgf", "guided", "none"] = "awgf"
    sampler: Literal["ffps_kp", "fps"] = "ffps_kp"

    def preprocessing(self) -> Preprocessing:
        if self.architecture == "pointnet":
            return Preprocessing(centers=(), radii=(), filter=self.filter, sampler=self.sampler)
        return Preprocessing(filter=self.filter, sampler=self.sampler)


class DataSection(Section):
    #: A folder of labelled scans, their units, and the share of them that is kept for validation.
    path: Path | None = None
    units: Literal["mm", "m"] | None = None
    validation_share: float = Field(0.2, gt=0, lt=1)
    #: How many scans to simulate, and where their crops are kept. With `path`, they fill half of each batch.
    simulated_scans: int = Field(0, ge=0)
    validation_scans: int = Field(160, gt=0)
    cache: Path = Path("runs/crops")


class BoltJob:
    classes: Sequence[str] = CLASSES

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        settings = NetworkSection.parse(recipe.network, "network").preprocessing()
        data = DataSection.parse(recipe.data, "data")
        if not (data.path or data.simulated_scans):
            raise InputError("there is nothing to train on: pass --data, or set data.simulated_scans")
        self.preprocessing: Mapping[str, Any] = asdict(settings)
        self._batch_size, self._sources = recipe.batch_size, []
        if data.path:
            # The file readers are not needed on a machine that only simulates.
            from boltsight_training.bolts.labelled import labelled_shards

            training, validation = labelled_shards(data.path, data.units, data.validation_share, settings, recipe.seed)
            self._sources.append(on_device(training, device))
        else:
            validation = list(simulated_shards(settings, (1,), data.validation_scans, data.cache))
        self._validation = on_device(validation, device)
        if data.simulated_scans:
            shards = simulated_shards(settings, (0, recipe.seed), data.simulated_scans, data.cache)
            self._sources.append(on_device(shards, device))

    @staticmethod
    def build_network(section: Mapping[str, Any], classes: Sequence[str]) -> nn.Module:
        network = NetworkSection.parse(section, "network")
        if network.architecture == "pointnet":
            return PointNet(len(classes), network.width)
        return BoltNetwork(len(classes), network.width, network.preprocessing().radii, network.attention)

    def batch(self, rng: np.random.Generator) -> Mapping[str, np.ndarray]:
        """The crops are on the device already: this is which of them, and a turn or mirror for each about its axis."""
        each = max(2, self._batch_size // len(self._sources))
        chosen = np.stack([rng.integers(len(source["kind"]), size=each) for source in self._sources])
        angles, mirror = rng.uniform(0, 2 * np.pi, chosen.size), rng.choice([-1, 1], chosen.size)
        turns = np.tile(np.eye(3, dtype=np.float32), (chosen.size, 1, 1))
        turns[:, 0, 0], turns[:, 0, 1] = np.cos(angles), np.sin(angles)
        turns[:, 1, 0], turns[:, 1, 1] = -np.sin(angles) * mirror, np.cos(angles) * mirror
        return {"chosen": chosen, "turns": turns}

    def loss(self, network: nn.Module, batch: Mapping[str, Tensor]) -> Tensor:
        parts = [_take(source, rows) for source, rows in zip(self._sources, batch["chosen"], strict=True)]
        crops = parts[0] if len(parts) == 1 else {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        with torch.autocast(batch["turns"].device.type, enabled=False):
            crops["points"], crops["normals"] = crops["points"] @ batch["turns"], crops["normals"] @ batch["turns"]
        return _loss(network(**_inputs(crops)), crops)

    def validate(self, network: nn.Module) -> Mapping[str, float]:
        return score_crops(network, self._validation)

    def examples(self) -> Mapping[str, np.ndarray]:
        crops = _take(self._validation, slice(4))
        return {name: tensor.cpu().numpy() for name, tensor in _inputs(crops).items()}

    @staticmethod
    def evaluate(model: Path | None, data: Path, backend: Backend, units: str | None) -> Mapping[str, Any]:
        from boltsight_training.bolts.evaluation import evaluate_scans

        return evaluate_scans(model, data, backend, units)


def on_device(shards: Iterable[Examples], device: torch.device) -> dict[str, Tensor]:
    moved = [{name: torch.from_numpy(array).to(device) for name, array in shard.items()} for shard in shards if shard]
    return {name: torch.cat([shard.pop(name) for shard in moved]) for name in list(moved[0])}


def score_crops(network: nn.Module, crops: Mapping[str, Tensor]) -> dict[str, float]:
    """Like the paper's, OA and IoU count the points of crops that hold a bolt."""
    rows = [slice(start, start + _VALIDATION_BATCH) for start in range(0, len(crops["kind"]), _VALIDATION_BATCH)]
    outputs = [network(**_inputs(_take(crops, some))) for some in rows]
    said = {name: torch.cat([each[name] for each in outputs]) for name in ANSWERS}
    kind, found = crops["kind"], said["kind"].float().softmax(-1)[:, 0] < 0.5
    bolt, none = (kind > 0) | (kind == ANY_KIND), kind == 0
    counted = bolt[:, None] & (crops["labels"] != UNDECIDED)
    pairs = 2 * crops["labels"][counted].long() + (said["labels"][counted] > 0)
    points = point_scores(torch.bincount(pairs, minlength=4).tolist())
    recall, precision = ((found & bolt).sum().item() / max(1, of.sum().item()) for of in (bolt, found & (bolt | none)))
    score = (2 * points["miou"] + recall + precision) / 4
    return {"score": score, **points, "crop_recall": recall, "crop_precision": precision}


def _take(crops: Mapping[str, Tensor], rows: Tensor | slice) -> dict[str, Tensor]:
    """Some of the crops, widened to the types that the runtime feeds."""
    return {name: each[rows].float() if each.is_floating_point() else each[rows].int() for name, each in crops.items()}


def _inputs(crops: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in crops.items() if name not in ANSWERS}


def _loss(said: Mapping[str, Tensor], crops: Mapping[str, Tensor]) -> Tensor:
    labels, kind = crops["labels"], crops["kind"].long()
    per_point = functional.binary_cross_entropy_with_logits(said["labels"], (labels > 0).float(), reduction="none")
    likelihoods = said["kind"].log_softmax(-1)
    named = likelihoods.gather(1, kind.clamp(min=0)[:, None])[:, 0]
    per_crop = -torch.where(kind == ANY_KIND, likelihoods[:, 1:].logsumexp(-1), named)
    return 3 * _mean(per_point, labels != UNDECIDED) + _mean(per_crop, kind != UNDECIDED)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)
