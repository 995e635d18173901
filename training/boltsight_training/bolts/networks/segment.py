"""The bolt paper's segmentation network, and PointNet as its baseline.

Both give `labels`, a logit a point. In a model of format 1 they also judged the crop: with `judged` classes they give
`kind`, the logits of none and of each kind.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from boltsight.bolts.format1 import EVIDENCE

_POINT_FEATURES = 14
# Of a raw crop: each point's place and normal.
_RAW_FEATURES = 6


class Layer(nn.Module):
    """Linear, batch norm and ReLU over the last axis."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        norm = self.norm
        if self.training:
            mapped = self.linear(features)
            return norm(mapped.flatten(0, -2)).view(mapped.shape).relu()
        # Written so, the norm folds into the weights when the model is loaded.
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        weight, bias = self.linear.weight * scale[:, None], norm.bias - norm.running_mean * scale
        return functional.linear(features, weight, bias).relu()


def layers(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(Layer(inputs, outputs) for inputs, outputs in pairwise(widths)))


def gather(features: Tensor, indices: Tensor) -> Tensor:
    """(B, N, C) at (B, ...) indices gives (B, ..., C), as one lookup in the flattened batch."""
    starts = torch.arange(features.shape[0], device=features.device) * features.shape[1]
    flat = indices + starts.view(-1, *[1] * (indices.ndim - 1))
    return features.flatten(0, 1).index_select(0, flat.flatten()).view(*indices.shape, features.shape[-1])


class Grouping(nn.Module):
    """One level down: a shared MLP over each centre's ball, then a max-pool."""

    def __init__(self, inputs: int, hidden: int, outputs: int, radius: float) -> None:
        super().__init__()
        self.radius = radius
        self.content, self.offset = nn.Linear(inputs, hidden), nn.Linear(3, hidden, bias=False)
        self.shared, self.pooled = nn.Linear(hidden, hidden, bias=False), Layer(hidden + inputs, outputs)

    def forward(self, points: Tensor, features: Tensor, centers: Tensor, balls: Tensor) -> Tensor:
        # The first map is linear, so it is applied once a point, before the gather.
        with torch.autocast(points.device.type, enabled=False):
            place = self.offset(points / self.radius)
        grouped = gather(self.content(features) + place, balls.transpose(1, 2)) - gather(place, centers)[:, None]
        return self.pooled(torch.cat([self.shared(grouped.relu()).amax(1), gather(features, centers)], -1))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width // 4) for _ in range(3))
        self.out, self.scale = nn.Linear(width // 4, width), (width // 4) ** -0.5

    def forward(self, features: Tensor) -> Tensor:
        weights = (self.query(features) * self.scale) @ self.key(features).transpose(1, 2)
        return features + self.out(weights.softmax(-1) @ self.value(features))


def interpolate(coarse: Tensor, features: Tensor, fine: Tensor, nearest: Tensor) -> Tensor:
    """Features at the `fine` points, by inverse squared distance to their three nearest `coarse` ones."""
    # ONNX Runtime is slow to sum or to broadcast along a short last axis, so the points come last while they can.
    offsets = gather(coarse, nearest.transpose(1, 2)).transpose(2, 3) - fine.transpose(1, 2)[:, None]
    weights = 1 / (offsets.square().sum(2) + 1e-3)
    weights = (weights / weights.sum(1, keepdim=True)).to(features.dtype)
    first, second, third = (gather(features, nearest[:, :, k]) * weights[:, k, :, None] for k in range(3))
    return first + second + third


def describe(points: Tensor, normals: Tensor, evidence: Tensor | None) -> Tensor:
    """Each point's input features, in which a normal's sign cancels. Without `evidence` they are left raw."""
    if evidence is None:
        return torch.cat([points, normals], -1)
    (x, y, z), (nx, ny, up) = points.transpose(1, 2).unbind(1), normals.transpose(1, 2).unbind(1)
    out = (x * x + y * y + 1e-4).sqrt()
    away, around = (nx * x + ny * y) / out, (ny * x - nx * y) / out
    beside, ground, near = evidence[:, :1], evidence[:, 1:2], evidence[:, 2:3]
    # A washer is a small step, so the rim and the heights of the levels about the head get magnified copies.
    steps = [(6 * each).tanh() for each in (z, out - 1.15, z - beside, z - near, z - ground)]
    shape = [up * up, away * away, up * away, around * around]
    return torch.stack(
        [z, out, *steps, *shape, *(each.expand_as(z) for each in (beside, beside - near, near - ground))], 1
    ).transpose(1, 2)


class Heads(nn.Module):
    """The outputs, from each point's features, the whole crop's, and the geometric evidence."""

    def __init__(self, per_point: int, whole: int, judged: int) -> None:
        super().__init__()
        self.labels, self.judges = nn.Linear(per_point, 1), bool(judged)
        if judged:
            self.whole, self.evidence = nn.Linear(whole, 64), nn.Linear(EVIDENCE, 64)
            self.kind = nn.Sequential(nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, judged))

    def forward(self, features: Tensor, whole: Tensor, evidence: Tensor | None) -> dict[str, Tensor]:
        said = {"labels": self.labels(features)[..., 0]}
        if self.judges:
            said["kind"] = self.kind(0.25 * self.whole(whole) + 2 * self.evidence(evidence))
        return said


class BoltNetwork(nn.Module):
    """Three levels down, and interpolation back up, with self-attention on the skip connections."""

    def __init__(self, width: int, radii: Sequence[float], attention: bool, judged: int = 0, raw: bool = False) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 6 * width]
        self.stem = layers(_RAW_FEATURES if raw else _POINT_FEATURES, width)
        self.down = nn.ModuleList(Grouping(widths[i], width << i, widths[i + 1], radii[i]) for i in range(3))
        # The full 2,048 points are left out: attention among them would cost more than all the rest.
        self.skips = nn.ModuleList(Attention(each) if attention else nn.Identity() for each in widths[1:])
        self.whole = layers(2 * widths[3], widths[3])
        self.narrow = nn.ModuleList(nn.Linear(widths[i + 1], widths[i], bias=False) for i in range(3))
        self.up = nn.ModuleList(layers(2 * each, each, each) for each in widths[:3])
        self.heads = Heads(width, widths[3] + widths[2], judged)

    def forward(
        self,
        points: Tensor,
        normals: Tensor,
        evidence: Tensor | None,
        centers1: Tensor,
        balls1: Tensor,
        nearest1: Tensor,
        centers2: Tensor,
        balls2: Tensor,
        nearest2: Tensor,
        centers3: Tensor,
        balls3: Tensor,
        nearest3: Tensor,
    ) -> dict[str, Tensor]:
        places, features = [points], [self.stem(describe(points, normals, evidence))]
        for down, centers, balls in zip(
            self.down, (centers1, centers2, centers3), (balls1, balls2, balls3), strict=True
        ):
            features.append(down(places[-1], features[-1], centers, balls))
            places.append(gather(places[-1], centers))
        skips = [features[0], *(skip(each) for skip, each in zip(self.skips, features[1:], strict=True))]
        rising = [self.whole(torch.cat([skips[3], skips[3].amax(1, keepdim=True).expand_as(skips[3])], -1))]
        for level, nearest in ((2, nearest3), (1, nearest2), (0, nearest1)):
            spread = interpolate(places[level + 1], self.narrow[level](rising[-1]), places[level], nearest)
            rising.append(self.up[level](torch.cat([spread, skips[level]], -1)))
        return self.heads(rising[3], torch.cat([rising[0].amax(1), rising[1].amax(1)], -1), evidence)


class PointNet(nn.Module):
    """A shared MLP, one max-pool over the crop, and each point's features joined with the pooled ones."""

    def __init__(self, width: int, judged: int = 0, raw: bool = False) -> None:
        super().__init__()
        self.local = layers(_RAW_FEATURES if raw else _POINT_FEATURES, 2 * width, 2 * width)
        self.deep = layers(2 * width, 4 * width, 10 * width)
        self.context, self.joined = layers(10 * width, 4 * width), layers(6 * width, 4 * width, width)
        self.heads = Heads(width, 10 * width, judged)

    def forward(self, points: Tensor, normals: Tensor, evidence: Tensor | None) -> dict[str, Tensor]:
        local = self.local(describe(points, normals, evidence))
        whole = self.deep(local).amax(1)
        context = self.context(whole)[:, None].expand(-1, local.shape[1], -1)
        return self.heads(self.joined(torch.cat([local, context], -1)), whole, evidence)
