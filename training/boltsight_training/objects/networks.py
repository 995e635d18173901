"""The two classifiers. Both take (B, N, 3) normalised points; `LocalNet` also takes neighbour indices."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from boltsight_training.objects.pooling import group_max, mapped_max, neighbour_max


class Norm(nn.BatchNorm1d):
    """Batch normalisation of (rows, C), which exports as one multiplication and one addition."""

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        assert self.running_mean is not None and self.running_var is not None
        scale = self.weight * torch.rsqrt(self.running_var + self.eps)
        return scale, self.bias - self.running_mean * scale

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return super().forward(input)
        scale, shift = self.scale_and_shift()
        return input * scale + shift


class Dense(nn.Module):
    """A linear map of (rows, C) and its normalisation, which export as one matrix product."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs, bias=False), Norm(outputs)

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return self.norm(self.linear(features))
        scale, shift = self.norm.scale_and_shift()
        return F.linear(features, self.linear.weight * scale[:, None], shift)


def _mlp(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (Dense(*pair), nn.ReLU())))


def _head(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        _mlp(inputs, 512), nn.Dropout(dropout), _mlp(512, 256), nn.Dropout(dropout), nn.Linear(256, outputs)
    )


def _flat(indices: Tensor, size: int) -> Tensor:
    """(B, M, K) indices into each shape's `size` points, as (B * M, K) rows of the whole batch."""
    first = torch.arange(indices.shape[0], device=indices.device) * size
    return (indices + first[:, None, None]).flatten(0, 1)


class Block(nn.Module):
    """Exchanges features between neighbours, then mixes each point's own. The linear map comes before the gather."""

    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.message, self.norm = nn.Linear(width, width, bias=False), Norm(width)
        self.mix = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), Dense(2 * width, width))
        self.drop_path = drop_path

    def forward(self, features: Tensor, rows: Tensor, centres: int) -> Tensor:
        message = self.message(features)
        exchanged = self.norm(neighbour_max(message, rows, self.training) - message)
        features = features + self._sometimes(exchanged, centres)
        return features + self._sometimes(self.mix(features), centres)

    def _sometimes(self, branch: Tensor, centres: int) -> Tensor:
        if not self.training:
            return branch
        shapes = branch.view(-1, centres, branch.shape[1])
        return (shapes * F.dropout(torch.ones_like(shapes[:, :1, :1]), self.drop_path)).flatten(0, 1)


class Level(nn.Module):
    """Describes each centre by the layout of the finer points round it, and by their features."""

    def __init__(self, inputs: int, width: int, layout: int, blocks: int, drop_path: float) -> None:
        super().__init__()
        self.layout = nn.Sequential(_mlp(4, layout // 2), nn.Linear(layout // 2, layout, bias=False))
        self.embed = nn.Sequential(Norm(layout + 4), _mlp(layout + 4, layout * 2), Dense(layout * 2, width))
        self.carry = nn.Linear(inputs, width, bias=False) if inputs else None
        self.carry_norm = Norm(width) if inputs else nn.Identity()
        self.blocks = nn.ModuleList(Block(width, drop_path) for _ in range(blocks))

    def forward(self, points: Tensor, features: Tensor | None, finer: Tensor, peers: Tensor) -> Tensor:
        _, centres, neighbours = finer.shape
        below, beside = _flat(finer, points.shape[1]), _flat(peers, centres)
        own = points[:, :centres].flatten(0, 1)
        offsets = (F.embedding(below, points.flatten(0, 1)) - own[:, None]).flatten(0, 1)
        layout = self.layout(torch.cat([offsets, offsets.norm(dim=1, keepdim=True)], 1))
        pooled = group_max(layout, neighbours, self.training)
        result = self.embed(torch.cat([pooled, own, own[:, :2].norm(dim=1, keepdim=True)], 1))
        if self.carry is not None:
            result = result + self.carry_norm(neighbour_max(self.carry(features), below, self.training))
        for block in self.blocks:
            result = block(result, beside, centres)
        return result


class LocalNet(nn.Module):
    """Three levels of ever fewer centres, which are the first points of a shape."""

    def __init__(
        self,
        outputs: int,
        widths: tuple[int, ...],
        layout: int,
        blocks: tuple[int, ...],
        dropout: float,
        drop_path: float,
    ) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            Level(*pair, layout, count, drop_path) for pair, count in zip(pairwise((0, *widths)), blocks, strict=True)
        )
        self.widen = nn.Sequential(Norm(widths[-1]), nn.GELU(), nn.Linear(widths[-1], 512, bias=False))
        self.head = nn.Sequential(Norm(512), _head(512, outputs, dropout))

    def forward(
        self,
        points: Tensor,
        finer0: Tensor,
        peers0: Tensor,
        finer1: Tensor,
        peers1: Tensor,
        finer2: Tensor,
        peers2: Tensor,
    ) -> Tensor:
        features = None
        for level, finer, peers in zip(self.levels, (finer0, finer1, finer2), (peers0, peers1, peers2), strict=True):
            features = level(points, features, finer, peers)
            points = points[:, : finer.shape[1]]
        return self.head(group_max(self.widen(features), points.shape[1], self.training))


class GlobalFeature(nn.Module):
    """A shared MLP up to 1,024 features, and their maximum over a shape's (B, N, C) points."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.mlp, self.widen, self.norm = _mlp(*widths), nn.Linear(widths[-1], 1024, bias=False), Norm(1024)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.mlp(features.flatten(0, 1)).view(-1, features.shape[1], self.widen.in_features)
        return F.relu(self.norm(mapped_max(hidden, self.widen.weight, self.training)))


class TransformNet(nn.Module):
    """Predicts a (B, C, C) transform of (B, N, C) features, starting from the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.describe = nn.Sequential(GlobalFeature(width, 64, 128), _mlp(1024, 512, 256))
        self.change = nn.Linear(256, width * width)
        nn.init.zeros_(self.change.weight)
        nn.init.zeros_(self.change.bias)

    def forward(self, features: Tensor) -> Tensor:
        width = features.shape[2]
        return self.change(self.describe(features)).view(-1, width, width) + torch.eye(width, device=features.device)


class AlignedPointNet(nn.Module):
    """PointNet with three alignment networks, each followed by a shared MLP."""

    def __init__(self, outputs: int, dropout: float) -> None:
        super().__init__()
        self.alignments = nn.ModuleList(TransformNet(width) for width in (3, 64, 64))
        self.mlps = nn.ModuleList([_mlp(3, 64, 64), _mlp(64, 64, 64)])
        self.head = nn.Sequential(GlobalFeature(64, 64, 128), _head(1024, outputs, dropout))

    def logits_and_transforms(self, points: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and the two feature transforms that `orthogonality_loss` applies to."""
        features, transforms = points @ self.alignments[0](points), []
        for mlp, alignment in zip(self.mlps, self.alignments[1:], strict=True):
            features = mlp(features.flatten(0, 1)).view(-1, points.shape[1], 64)
            transforms.append(alignment(features))
            features = features @ transforms[-1]
        return self.head(features), transforms

    def forward(self, points: Tensor) -> Tensor:
        return self.logits_and_transforms(points)[0]


def orthogonality_loss(transforms: Tensor) -> Tensor:
    """The squared Frobenius norm of I - A A^T, as a mean over (B, C, C) transforms."""
    identity = torch.eye(transforms.shape[1], device=transforms.device)
    return (transforms @ transforms.mT - identity).square().sum((1, 2)).mean()
