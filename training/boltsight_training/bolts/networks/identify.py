"""The identifying network: convolutions over rings and bearings, pooled so that a turn of the head changes nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boltsight.bolts.classify.patches import BEARINGS, RINGS

# The frequencies along a ring that tell a shift, a stretch, and the flats or lobes of heads and of their look-alikes.
_HARMONICS = (1, 2, 3, 4, 5, 6, 8, 12)
_FEATURES, _WIDTH = 8, 160


def _wrapped(features: Tensor) -> Tensor:
    """With the last bearing before the first, and the first after the last."""
    return torch.cat([features[..., -1:], features, features[..., :1]], -1)


class _Wrap(torch.autograd.Function):
    """`_wrapped`, with a gradient that keeps its channels last. PyTorch's own does not, which slows all before it."""

    @staticmethod
    def forward(context: Any, features: Tensor) -> Tensor:
        return _wrapped(features)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        inner = gradient[..., 1:-1].clone(memory_format=torch.channels_last)
        inner[..., -1] += gradient[..., 0]
        inner[..., 0] += gradient[..., -1]
        return inner


class _Around(nn.Module):
    """A 3 x 3 convolution whose bearings wrap round."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, rings: int = 3) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, (rings, 3), stride, (int(rings == 3), 0), bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        wrapped = _Wrap.apply(features) if self.training else _wrapped(features)
        return self.norm(self.convolution(wrapped)).relu()


def _waves(bearings: int, harmonics: Sequence[int]) -> Tensor:
    """(bearings, 2 * harmonics): the cosines and then the sines, scaled to give amplitudes."""
    phases = np.outer(np.arange(bearings), harmonics) * 2 * np.pi / bearings
    return torch.tensor(np.hstack([np.cos(phases), np.sin(phases)]) * 2 / bearings, dtype=torch.float32)


def _squashed(values: Tensor) -> Tensor:
    return 2 * values / (1 + values.abs())


def _describe(rings: Tensor) -> Tensor:
    """Heights at three magnifications, the steps outward and around, and where there are points."""
    z, nearness = rings[:, 0], rings[:, 1]
    seen = nearness.sign()
    inner, inner_seen = (torch.cat([each[:, :1], each[:, :-1]], 1) for each in (z, seen))
    before, before_seen = (torch.cat([each[..., -1:], each[..., :-1]], 2) for each in (z, seen))
    outward, around = _squashed(12 * (z - inner)) * seen * inner_seen, _squashed(12 * (z - before)) * seen * before_seen
    radius = torch.tensor(RINGS[:, None] - 1, dtype=z.dtype, device=z.device).expand_as(z)
    heights = z.clamp(-4, 2), _squashed(2.5 * z), _squashed(14 * z)
    return torch.stack([*heights, outward, around, 2 * seen - 1, nearness, radius], 1)


class IdentifyNetwork(nn.Module):
    """`kind` has a logit for each class, and `shift` the x and y of the middle and of the axis. In radii of the patch,
    `sizes` is the top's height, the radius's logarithm, and the depths of the seat and the shoulder; `log_errors` is
    what to expect of the middle, the radius and the seat.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.first = _Around(_FEATURES, 16)
        self.middle = nn.Sequential(_Around(16, 32, 2), _Around(32, 32))
        self.last = nn.Sequential(_Around(32, 48, 2), _Around(48, 48), _Around(48, 96, rings=len(RINGS) // 4))
        self.edges, self.profile = nn.Conv2d(16, 4, 1), nn.Linear(16 * len(RINGS), 64)
        self.spectrum = nn.Linear(4 * len(RINGS) // 2 * len(_HARMONICS), 96)
        self.scales, self.pooled = nn.Linear(2, _WIDTH), nn.Linear(2 * 96 + 96 + 64, _WIDTH)
        self.deep = nn.Sequential(nn.LayerNorm(_WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU())
        self.context, self.pulls = nn.Linear(_WIDTH, 96), nn.Sequential(nn.Linear(96, 64), nn.ReLU(), nn.Linear(64, 2))
        self.sizes, self.log_errors = nn.Linear(_WIDTH, 4), nn.Linear(_WIDTH, 3)
        # A layer for each class, so that a model keeps those that it knows when it is taught another.
        self.kinds = nn.ModuleDict({f"is_{name}": nn.Linear(_WIDTH, 1) for name in classes})

    def forward(self, rings: Tensor, scales: Tensor) -> dict[str, Tensor]:
        features = _describe(rings)
        first = self.first(features.contiguous(memory_format=torch.channels_last) if self.training else features)
        sectors = self.last(self.middle(first))[:, :, 0].transpose(1, 2)
        # The two are equal, but the first keeps the gradient's channels last.
        profile = first.permute(0, 2, 3, 1).mean(2).transpose(1, 2) if self.training else first.mean(3)
        # The two are equal, but the second one's gradient is NaN where it is compiled in bf16.
        strongest = sectors.max(1).values if self.training else sectors.amax(1)
        parts = sectors.mean(1), strongest, self._spectrum(first), self.profile(profile.flatten(1)).relu()
        summary = self.deep(self.pooled(torch.cat(parts, 1)) + self.scales(scales))
        # Each sector pulls the middle and the axis toward itself.
        pulls = self.pulls(sectors + self.context(summary)[:, None]).transpose(1, 2)
        weight, bias = (
            torch.cat([getattr(layer, name) for layer in self.kinds.values()]) for name in ("weight", "bias")
        )
        return {
            "kind": nn.functional.linear(summary, weight, bias),
            "shift": 0.3 * (pulls @ _waves(BEARINGS // 4, (1,)).to(pulls)).flatten(1),
            "sizes": self.sizes(summary) * torch.tensor([0.3, 0.15, 1.0, 0.3]).to(summary),
            "log_errors": self.log_errors(summary) - 3,
        }

    def _spectrum(self, first: Tensor) -> Tensor:
        edges = self.edges(first)
        # The two are equal, but the first has the quicker gradient.
        edges = edges.unflatten(2, (-1, 2)).mean(3) if self.training else nn.functional.avg_pool2d(edges, (2, 1))
        cosines, sines = (edges @ _waves(BEARINGS, _HARMONICS).to(edges)).chunk(2, -1)
        return self.spectrum(4 * (cosines * cosines + sines * sines + 1e-4).sqrt().flatten(1)).relu()
