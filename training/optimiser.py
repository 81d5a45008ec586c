"""Muon for weight matrices, and AdamW for everything else."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_MOMENTUM = 0.95
_MIN_MATRIX_SIDE = 16


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum, scaled to the size of an AdamW step.

    torch's own Muon works in bfloat16, which is slow on many CPUs, and one matrix at a time, which
    would cost this project's small networks more than their backward pass.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.flatten(1).shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every matrix from its gradient."""
        for group in self.param_groups:
            gradients = torch.stack([matrix.grad.flatten(1) for matrix in group["params"]])
            momentum = self.state[group["params"][0]].setdefault("momentum", torch.zeros_like(gradients))
            updates = _orthogonalise(gradients.lerp(momentum.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
            step_size = group["lr"] * 0.2 * max(gradients.shape[1:]) ** 0.5
            for matrix, update in zip(group["params"], updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(matrix.shape), alpha=step_size)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Approximate the nearest semi-orthogonal `matrices` by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear
        )
    return matrices


def build_muon_and_adamw(model: nn.Module, learning_rate: float, weight_decay: float) -> list[torch.optim.Optimizer]:
    """Return Muon with `weight_decay` for the matrices of `model`, and AdamW for the rest, at `learning_rate`."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
        is_matrix = parameter.ndim > 1 and min(parameter.flatten(1).shape) >= _MIN_MATRIX_SIDE
        (matrices if is_matrix else others).append(parameter)
    adamw = torch.optim.AdamW(others, learning_rate, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    return [Muon(matrices, learning_rate, weight_decay), adamw]
