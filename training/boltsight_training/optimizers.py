"""AdamW, alone or with Muon for the inner layers, which gets further on the few steps that a CPU has time for."""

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
        group = self.param_groups[-1]
        for weights in (each for each in group["params"] if each.grad is not None):
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
            self.state[weights].setdefault("step", torch.zeros(()))
            ahead = weights.grad.lerp(momentum.lerp_(weights.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
            step = _orthogonal(ahead).reshape(weights.shape) * (_STEP_SIZE * max(ahead.shape) ** 0.5)
            weights.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step, alpha=group["lr"])
            weights.grad = None
        super().step()


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    (a, b, c), matrix = _POLYNOMIAL, matrix / (matrix.norm() + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
