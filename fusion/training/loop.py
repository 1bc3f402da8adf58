"""The training loop, which takes up an interrupted run exactly where it was saved."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from fusion.checkpoint import read_tensors, under, write_tensors
from fusion.device import Device
from fusion.models.base import Network
from fusion.training.cache import LABELS
from fusion.training.objective import Objective
from fusion.training.sampling import Crop
from fusion.training.settings import Training
from sensors.progress import progress, say

SAVE_EVERY_SECONDS = 20.0


def optimise(
    network: Network,
    draw: Callable[[np.random.Generator], Crop],
    objective: Objective,
    settings: Training,
    device: Device,
    state_path: Path,
) -> list[float]:
    """Train in place and return each step's loss."""
    steps = math.ceil(settings.crops * (256 / settings.crop_size) ** 2 / settings.batch_size)
    network.to(device.place, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = _optimiser(network, settings)
    losses = _restore(network, optimiser, state_path) if state_path.exists() else []
    if losses:
        say(f"Resuming at step {len(losses)} of {steps}.")
    save_at = time.monotonic() + SAVE_EVERY_SECONDS
    for step in progress(range(len(losses), steps), "Training"):
        # Seeded by the step, so that a resumed run draws what an unbroken one would.
        rng = np.random.default_rng([settings.seed, step])
        torch.manual_seed(rng.integers(2**31))
        crops = [draw(rng) for _ in range(settings.batch_size)]
        batch = {name: torch.stack([c[name] for c in crops]).to(device.place) for name in crops[0]}
        labels = batch.pop(LABELS)
        with device.autocast():
            logits = network({name: pixels.to(device.dtype) for name, pixels in batch.items()})
        loss = objective(logits, labels, network.side_outputs)
        network.side_outputs.clear()
        optimiser.zero_grad()
        loss.backward()
        pace = _trapezoid((step + 0.5) / steps) if settings.schedule == "trapezoid" else 1
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * pace
        optimiser.step()
        losses.append(loss.item())
        if (now := time.monotonic()) > save_at or step == steps - 1:
            _save(network, optimiser, losses, state_path)
            # A large network saves less often, so that saving stays a small share of the time.
            save_at = now + SAVE_EVERY_SECONDS * max(time.monotonic() - now, 1)
    network.eval()
    return losses


def _trapezoid(done: float) -> float:
    """A short warm-up, a plateau and a straight descent to nothing."""
    return min(done / 0.05, 1.0, (1 - done) / 0.7)


def _optimiser(network: Network, settings: Training) -> torch.optim.Optimizer:
    rate, slow = settings.learning_rate, dict.fromkeys(network.pretrained_parameters())
    groups = [
        {"params": [weight for weight in network.parameters() if weight not in slow], "peak": rate},
        {"params": list(slow), "peak": rate * settings.pretrained_rate},
    ]
    if settings.optimiser == "adam":
        return torch.optim.Adam(groups, fused=True)
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.05, fused=True)


def _save(
    network: Network, optimiser: torch.optim.Optimizer, losses: list[float], path: Path
) -> None:
    tensors = {f"network.{key}": value for key, value in network.state_dict().items()}
    for name, weight in network.named_parameters():
        tensors |= {f"moments.{name}/{k}": v for k, v in optimiser.state[weight].items()}
    write_tensors(path, tensors, {"losses": losses})


def _restore(network: Network, optimiser: torch.optim.Optimizer, path: Path) -> list[float]:
    tensors, facts = read_tensors(path)
    network.load_state_dict(under("network.", tensors))
    for name, weight in network.named_parameters():
        # The fused optimiser needs its moments laid out in memory just like the weight.
        optimiser.state[weight] = {
            key: torch.empty_like(weight).copy_(saved) if saved.ndim else saved.to(weight.device)
            for key, saved in under(f"moments.{name}/", tensors).items()
        }
    return facts["losses"]
