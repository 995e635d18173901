"""A tiny task: tell flat clouds from round ones."""

import numpy as np
import torch
from torch import nn

from boltsight_training.recipe import Recipe


class ToyNetwork(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.lift, self.norm, self.head = nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, classes)
        self.drop = nn.Dropout(0.1)

    def forward(self, points, indices):
        features = self.lift(points)
        features = features.gather(1, indices.long()[..., None].expand(-1, -1, features.shape[-1]))
        return self.head(self.drop(self.norm(features.amax(1)).relu()))


class ToyJob:
    replayable = True

    def __init__(self, recipe, device):
        self.classes = recipe.data.get("classes", ["flat", "round"])
        self.preprocessing = {"points": 32}
        self.device = device

    @staticmethod
    def build_network(section, classes):
        return ToyNetwork(section.get("width", 8), len(classes))

    def batch(self, rng):
        labels = rng.integers(0, 2, 32)
        points = rng.normal(size=(32, 32, 3)).astype(np.float32)
        points[labels == 0, :, 2] *= 0.05
        return {"points": points, "indices": rng.integers(0, 32, (32, 16), dtype=np.int32), "labels": labels}

    def loss(self, network, batch):
        return nn.functional.cross_entropy(network(batch["points"], batch["indices"]), batch["labels"])

    def validate(self, network):
        batch = {k: torch.tensor(v, device=self.device) for k, v in self.batch(np.random.default_rng(99)).items()}
        return {"accuracy": (network(batch["points"], batch["indices"]).argmax(1) == batch["labels"]).float().mean()}

    def examples(self):
        batch = self.batch(np.random.default_rng(7))
        return {"points": batch["points"][:3], "indices": batch["indices"][:3]}


def toy_recipe(**changes):
    settings = {"task": "objects", "steps": 40, "learning_rate": 0.05, "validations": 4, "precision": "fp32"}
    return Recipe(**settings | changes)
