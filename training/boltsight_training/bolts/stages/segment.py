"""Teaching the paper's network which points are a fastener's."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from boltsight.bolts.segment.crops import Crop, Preprocessing, cut_crop
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight_training.bolts.corpus import Arrays
from boltsight_training.bolts.marked import MarkedScan, pose_of
from boltsight_training.bolts.scoring import point_scores
from boltsight_training.bolts.stages.stage import Tensors, random_turn

# About as far off as an identified pose is, in radii.
_SPREAD = 0.025


class SegmentStage:
    per_crop = 1

    def __init__(self, settings: Preprocessing) -> None:
        self._settings, self.key = settings, repr(("crops", settings))
        levels = range(1, len(settings.centers) + 1)
        indices = (f"{name}{level}" for level in levels for name in ("centers", "balls", "nearest"))
        self.inputs: Sequence[str] = ("points", "normals", "evidence", *indices)

    def records(self, rng: Generator, scan: MarkedScan) -> list[Arrays]:
        survey, marks = Survey(scan.points), scan.fasteners
        crops = (cut_crop(survey, _jittered(rng, pose_of(mark)), self._settings) for mark in marks[marks["clear"]])
        return [_record(crop, scan.is_bolt[crop.indices]) for crop in crops if crop]

    def drawer(self, records: Sequence[Arrays], simulated: bool) -> Callable[[Generator], Arrays]:
        return partial(_draw, records)

    def loss(self, said: Tensors, batch: Tensors) -> Tensor:
        return 3 * functional.binary_cross_entropy_with_logits(said["labels"], batch["labels"].float())

    def scores(self, said: Tensors, batch: Tensors) -> dict[str, float]:
        """Like the paper's, they count the points of crops that hold a bolt."""
        pairs = 2 * batch["labels"].long() + (said["labels"] > 0)
        scores = point_scores(torch.bincount(pairs.flatten(), minlength=4).tolist())
        return {"miou": scores["miou"], **scores}


def _jittered(rng: Generator, pose: Pose) -> Pose:
    axis, center = pose.axis + rng.normal(0, 0.6 * _SPREAD, 3), pose.center + pose.radius * rng.normal(0, _SPREAD, 3)
    return Pose(center, axis / np.linalg.norm(axis), pose.radius * np.exp(rng.normal(0, _SPREAD)))


def _record(crop: Crop, is_bolt: np.ndarray) -> Arrays:
    labels = (2 * np.bincount(crop.thinned.of_point, is_bolt) > crop.thinned.counts)[crop.sampled]
    return packed(crop.inputs, labels)


def packed(inputs: Arrays, labels: np.ndarray) -> Arrays:
    """A crop's record, in narrow types."""
    narrow = {name: each.astype(np.float16 if each.dtype.kind == "f" else np.int16) for name, each in inputs.items()}
    return narrow | {"labels": labels.astype(np.int8)}


def unpacked(record: Arrays) -> Arrays:
    """Widened to the types that the runtime feeds."""
    return {name: each.astype(np.float32 if each.dtype.kind == "f" else np.int32) for name, each in record.items()}


def _draw(records: Sequence[Arrays], rng: Generator) -> Arrays:
    """Turned about its z axis."""
    record, turn = records[int(rng.integers(len(records)))], random_turn(rng).astype(np.float32)
    arrays = unpacked(record)
    return arrays | {name: arrays[name] @ turn for name in ("points", "normals")}
