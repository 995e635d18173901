"""Maxima over neighbours and over whole shapes. The backward pass sees only each maximum's winner."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from boltsight.jit import kernel


def neighbour_max(features: Tensor, rows: Tensor, training: bool) -> Tensor:
    """(M, C) maxima of (N, C) features over (M, K) rows."""
    if not training:  # the one form that ONNX has
        return F.embedding(rows, features).amax(1)
    if features.is_cuda:
        return F.embedding_bag(rows, features.float(), mode="max")
    return _CpuMax.apply(features.float().contiguous(), rows.contiguous())


def group_max(features: Tensor, size: int, training: bool) -> Tensor:
    """(N / size, C) maxima of each run of `size` rows of (N, C) features."""
    if training and not features.is_cuda:
        return neighbour_max(features, torch.arange(len(features)).view(-1, size), training)
    groups = features.view(-1, size, features.shape[1])
    return groups.max(1).values if training else groups.amax(1)


def mapped_max(features: Tensor, weights: Tensor, training: bool) -> Tensor:
    """(B, M) maxima, over each shape's (B, N, C) points, of their products with (M, C) weights."""
    if not training:
        return F.linear(features, weights).amax(1)
    if not features.is_cuda:
        return _CpuMappedMax.apply(features.float().contiguous(), weights)
    with torch.no_grad():
        winners = (weights @ features.mT).argmax(2)
    return (features.float().gather(1, winners[..., None].expand(-1, -1, features.shape[2])) * weights).sum(2)


class _CpuMax(torch.autograd.Function):
    """PyTorch's own CPU operators for this are not vectorised, and took a third of a step."""

    @staticmethod
    def forward(context: Any, features: Tensor, rows: Tensor) -> Tensor:
        maxima = features.new_empty(len(rows), features.shape[1])
        context.winners, context.shape = np.empty(maxima.shape, np.int32), features.shape
        _find_winners(features.detach().numpy(), rows.numpy(), maxima.numpy(), context.winners)
        return maxima

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        total = torch.zeros(context.shape)
        _credit_winners(gradients[0].contiguous().numpy(), context.winners, total.numpy())
        return total, None


class _CpuMappedMax(torch.autograd.Function):
    """One shape at a time, so that its products stay in the cache."""

    @staticmethod
    def forward(context: Any, features: Tensor, weights: Tensor) -> Tensor:
        maxima = features.new_empty(len(features), 1, len(weights))
        context.winners, everyone = np.empty(maxima.shape, np.int32), np.arange(features.shape[1])[None]
        for shape, best, winners in zip(features, maxima.numpy(), context.winners, strict=True):
            _find_winners(F.linear(shape, weights).float().numpy(), everyone, best, winners)
        context.save_for_backward(features, weights)
        return maxima[:, 0]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        features, weights = (each.detach().numpy() for each in context.saved_tensors)
        totals = np.zeros_like(features), np.zeros_like(weights)
        _credit_factors(gradients[0].contiguous().numpy(), context.winners, features, weights, *totals)
        return torch.from_numpy(totals[0]), torch.from_numpy(totals[1])


@kernel
def _credit_factors(
    gradient: np.ndarray,
    winners: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray,
    to_features: np.ndarray,
    to_weights: np.ndarray,
) -> None:
    for shape in range(len(features)):
        for m in range(len(weights)):
            point, share = winners[shape, 0, m], gradient[shape, m]
            for total, factor in ((to_features[shape, point], weights[m]), (to_weights[m], features[shape, point])):
                for c in range(len(total)):
                    total[c] += share * factor[c]


@kernel
def _find_winners(features: np.ndarray, rows: np.ndarray, maxima: np.ndarray, winners: np.ndarray) -> None:
    for i in range(len(rows)):
        best, who = maxima[i], winners[i]
        best[:], who[:] = -np.inf, rows[i, 0]
        for k in range(rows.shape[1]):
            row, values = np.int32(rows[i, k]), features[rows[i, k]]
            for c in range(len(best)):
                value, held, holder = values[c], best[c], who[c]
                who[c] = row if value > held else holder
                best[c] = value if value > held else held


@kernel
def _credit_winners(gradient: np.ndarray, winners: np.ndarray, total: np.ndarray) -> None:
    for i in range(len(winners)):
        for c in range(winners.shape[1]):
            total[np.uint32(winners[i, c]), c] += gradient[i, c]
