"""AdamW, alone or with Muon for the inner layers, which gets further on the few steps that a CPU has time for."""

from collections import defaultdict

import torch
from torch import Tensor, nn

# A layer with fewer inputs or outputs than this is a network's first or last, where the directions differ in meaning.
_NARROWEST = 16
_MOMENTUM = 0.95
# Jordan et al.'s polynomial, which drives a matrix's singular values toward 1 in five rounds.
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 5
# The root mean square of a step of AdamW, so that one learning rate suits both.
_STEP_SIZE = 0.2


def build_optimizer(network: nn.Module, name: str, weight_decay: float) -> torch.optim.Optimizer:
    weights = list(network.parameters())
    inner = {w for w in weights if name == "muon" and w.ndim > 1 and min(len(w), w[0].numel()) >= _NARROWEST}
    groups = [
        {"params": [w for w in weights if w.ndim > 1 and w not in inner], "weight_decay": weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    if not inner:
        return torch.optim.AdamW(groups, fused=True)
    return _WithMuon(
        [*groups, {"params": [w for w in weights if w in inner], "weight_decay": weight_decay}], fused=True
    )


class _WithMuon(torch.optim.AdamW):
    """The last group takes Muon's steps. PyTorch's own takes no convolutions, and needs bf16, which few CPUs have."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group, by_shape = self.param_groups.pop(), defaultdict(list)
        try:
            super().step()
        finally:
            self.param_groups.append(group)
        for weights in (each for each in group["params"] if each.grad is not None):
            if not self.state[weights]:
                self.state[weights] |= {"momentum": torch.zeros_like(weights), "step": torch.zeros(())}
            by_shape[weights.shape].append(weights)
        for shape, alike in by_shape.items():
            gradients, momenta = [each.grad for each in alike], [self.state[each]["momentum"] for each in alike]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            ahead = torch.stack(gradients).lerp_(torch.stack(momenta), _MOMENTUM).flatten(2)
            steps = _orthogonal(ahead).reshape(-1, *shape).unbind()
            torch._foreach_mul_(alike, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(alike, steps, alpha=group["lr"] * _STEP_SIZE * max(ahead.shape[1:]) ** 0.5)


def _orthogonal(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    (a, b, c), matrices = _POLYNOMIAL, matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if matrices.is_cuda:
        matrices = matrices.bfloat16()
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices.float()
