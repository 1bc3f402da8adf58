"""The optimisers of a training, and which weights each one moves."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from fusion.training.learner import Learner

MOMENTUM, WEIGHT_DECAY = 0.9, 0.05
STEP_SIZE = 0.4
"""The root mean square of Muon's step over the rate. It is near AdamW's, so one rate suits both."""
LEAST_CHANNELS = 16
_QUINTIC = (3.4445, -4.775, 2.0315)


class Muon(Optimizer):
    """Momentum whose singular values are evened out (Jordan et al., 2024), for kernels.

    torch's own takes only matrices and computes in bf16, which is slow on most CPUs.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in (each for each in group["params"] if each.grad is not None):
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                ahead = kernel.grad.lerp(
                    state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM
                )
                rows = ahead.permute(0, 2, 3, 1)
                even = orthogonalised(rows.flatten(1))
                rate = group["lr"] * STEP_SIZE * max(even.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * WEIGHT_DECAY)
                kernel.sub_(even.reshape(rows.shape).permute(0, 3, 1, 2), alpha=rate)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with values near 1, by five Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    first, third, fifth = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix


def optimisers_of(learner: Learner) -> list[Optimizer]:
    """Each weight is in one of them, in a group that holds its `peak` rate."""
    name, peak = learner.settings.optimiser, learner.settings.learning_rate
    kernels = _fresh_kernels(learner) if name == "muon" else {}
    by_rate = defaultdict(list)
    for weight in learner.parameters():
        if weight not in kernels:
            by_rate[peak * learner.rates.get(weight, 1)].append(weight)
    groups = [{"params": weights, "peak": rate} for rate, weights in by_rate.items()]
    if name == "adam":
        return [Adam(groups, fused=True)]
    adamw = AdamW(groups, betas=(MOMENTUM, 0.99), weight_decay=WEIGHT_DECAY, fused=True)
    return [adamw, Muon(list(kernels), {"peak": peak})] if kernels else [adamw]


def _fresh_kernels(learner: Learner) -> dict[Tensor, None]:
    """Of the hidden layers, which a norm relieves of a bias. Pretrained ones gain nothing."""
    return dict.fromkeys(
        module.weight
        for module in learner.modules()
        if isinstance(module, nn.Conv2d)
        and module.bias is None
        and min(module.weight.shape[:2]) >= LEAST_CHANNELS
        and module.weight not in learner.rates
    )
