"""Crops as the bolt paper has them, and a job that trains on them. Its networks are not for the detector."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from boltsight.bolts.segment.crops import prepare
from boltsight_training.bolts.corpus import Arrays, Corpus
from boltsight_training.bolts.job import NetworkSection, simulated_records
from boltsight_training.bolts.marked import MARK, MarkedScan
from boltsight_training.bolts.scoring import MUST_BE_SEEN, point_scores
from boltsight_training.bolts.stages.segment import SegmentStage, packed, unpacked
from boltsight_training.bolts.stages.stage import Tensors, stack
from boltsight_training.recipe import Recipe, Section
from boltsight_training.simulator import Part, random_part, scan
from boltsight_training.simulator.camera import random_camera
from boltsight_training.simulator.hard import aimed_at, camera_scanner

# The points across a head. A crop then has about twice the points that the network takes, so the sampler matters.
_POINTS_ACROSS = (28, 40)
# In widths of the head: the side of a crop.
_SIDE = (1.8, 2.8)
# As a share of that side: how far the head may lie from the crop's middle, along each axis.
_OFF_MIDDLE = 0.25
# How far the view may lean from the part's upright.
_STEEPEST_DEG = 50
# A crop is scaled to this root-mean-square radius. The network's balls then cover about what they do about a pose.
_RMS_RADIUS = 2.0
# How many crops are scored at once.
_TEST_BATCH = 16


def raw_crop(rng: Generator) -> MarkedScan:
    """A smoothing camera's view of a fastener and what lies about it, in the camera's frame."""
    while True:
        part = random_part(rng, plain=False)
        if part.fasteners and (crop := _view(rng, part)):
            return crop


def _view(rng: Generator, part: Part) -> MarkedScan | None:
    """Of any one of its fasteners. None where too little of that one shows."""
    chosen = rng.integers(len(part.fasteners))
    fastener = part.fasteners[chosen]
    camera = random_camera(rng, fastener.width / rng.uniform(*_POINTS_ACROSS))
    side = fastener.width * rng.uniform(*_SIDE)
    scanner = replace(camera_scanner(rng, camera), tilt_deg=rng.uniform(0, _STEEPEST_DEG), field=(side, side))
    scanner = aimed_at(scanner, fastener.T_part_top[:3, 3] + side * rng.uniform(-_OFF_MIDDLE, _OFF_MIDDLE, 3))
    seen = scan(part, scanner, rng, camera).moved(np.linalg.inv(scanner.T_part_scanner))
    if seen.bolts[chosen].seen < MUST_BE_SEEN:
        return None
    return MarkedScan(seen.points, seen.instance > 0, np.empty(0, MARK), np.array([0.0, 0.0, 1.0]))


class RawCropStage(SegmentStage):
    """Each scan is one crop. It is only moved to its centroid and scaled, and its normals face the camera."""

    def records(self, rng: Generator, scan: MarkedScan) -> list[Arrays]:
        points = scan.points - scan.points.mean(axis=0)
        points *= _RMS_RADIUS / np.sqrt(np.square(points).sum(axis=1).mean())
        sampled, sources, inputs = prepare(points, self._settings)
        inputs["normals"] *= np.copysign(1, inputs["normals"][:, 2:])
        # For each sampled point: how many points of the background, and how many of a bolt, are nearest to it.
        counts = np.bincount(2 * sources + scan.is_bolt, minlength=2 * len(sampled)).reshape(-1, 2)
        return [packed(inputs | {"counts": counts}, scan.is_bolt[sampled])]

    def scores(self, said: Tensors, batch: Tensors) -> dict[str, float]:
        """The paper scores the sampled points, but a sampler may pick harder ones. So all points are scored too."""
        says_bolt = said["labels"] > 0
        neither, missed = batch["counts"][~says_bolt].sum(0).tolist()
        extra, both = batch["counts"][says_bolt].sum(0).tolist()
        return super().scores(said, batch) | {"miou_of_all": point_scores([neither, extra, missed, both])["miou"]}


class RawCropData(Section):
    training_crops: int = Field(gt=0)
    test_crops: int = Field(gt=0)
    cache: Path


class RawCropJob:
    """Every seed has the same crops, as the paper has one data set."""

    classes: Sequence[str] = ("background", "bolt")
    replayable = False

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        settings = NetworkSection.parse(recipe.network, "network").preprocessing()
        data = RawCropData.parse(recipe.data, "data")
        self.preprocessing: Mapping[str, Any] = {"segment": asdict(settings)}
        self._stage = RawCropStage(settings)
        self._batch_size = recipe.batch_size
        self._device = device
        training = simulated_records(self._stage, [Corpus(data.cache, (9, 0), data.training_crops, source=raw_crop)])
        self._draw = self._stage.drawer(training, simulated=True)
        self._test = simulated_records(self._stage, [Corpus(data.cache, (9, 1), data.test_crops, source=raw_crop)])

    @staticmethod
    def build_network(section: Mapping[str, Any], classes: Sequence[str]) -> nn.Module:
        return NetworkSection.parse(section, "network").segmenter(raw=True)

    def batch(self, rng: Generator) -> Mapping[str, np.ndarray]:
        return stack([self._draw(rng) for _ in range(self._batch_size)])

    def loss(self, network: nn.Module, batch: Mapping[str, Tensor]) -> Tensor:
        return self._stage.loss(_run(network, batch), batch)

    def validate(self, network: nn.Module) -> Mapping[str, float]:
        arrays = stack([unpacked(record) for record in self._test])
        test = {name: torch.from_numpy(array).to(self._device) for name, array in arrays.items()}
        logits = []
        for start in range(0, len(self._test), _TEST_BATCH):
            batch = {name: each[start : start + _TEST_BATCH] for name, each in test.items()}
            logits.append(_run(network, batch)["labels"])
        return self._stage.scores({"labels": torch.cat(logits)}, test)

    def examples(self) -> Mapping[str, np.ndarray]:
        return {}


def _run(network: nn.Module, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return network(evidence=None, **{name: each for name, each in batch.items() if name not in ("labels", "counts")})
