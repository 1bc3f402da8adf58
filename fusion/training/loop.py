"""The training loop, which takes up an interrupted run exactly where it was saved."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from fusion.checkpoint import read_tensors, under, write_tensors
from fusion.training.batch import Batch, prefetched
from fusion.training.gradients import Gradients
from fusion.training.learner import Learner
from fusion.training.optimisers import optimisers_of
from fusion.training.ranks import RANKS, Ranks
from sensors.progress import progress, say

SAVE_EVERY_SECONDS = 20.0


def optimise(learner: Learner, state_path: Path) -> list[float]:
    """Train in place and return each step's loss on the labels."""
    settings, steps, ranks = learner.settings, learner.settings.steps, RANKS.get() or Ranks()
    size = ranks.share(settings.batch_size)
    ranks.announce((learner, state_path))
    learner.to(learner.device.place, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimisers = optimisers_of(learner)
    earlier = _restore(learner, optimisers, state_path) if state_path.exists() else []
    is_first, left = ranks.number == 0, range(len(earlier), steps)
    if earlier and is_first:
        say(f"Resuming at step {len(earlier)} of {steps}.")
    # They stay on the device: reading one would wait for its step to end.
    losses = torch.tensor(earlier + [0.0] * len(left), device=learner.device.place)
    seeds: dict[int, int] = {}

    def draw(step: int) -> Batch:
        # Seeded by the step, so that a resumed run draws what an unbroken one would.
        rng = np.random.default_rng([settings.seed, step, ranks.number])
        seeds[step] = int(rng.integers(2**31))
        return learner.batch(size, rng, (step + 0.5) / steps)

    # On a CPU, drawing ahead would only take cores from the network.
    batches = map(draw, left) if learner.device.is_cpu else prefetched(draw, left)
    gradients = Gradients(learner, ranks)
    save_at = time.monotonic() + SAVE_EVERY_SECONDS
    for step, batch in zip(progress(left, "Training") if is_first else left, batches, strict=True):
        done = (step + 0.5) / steps
        torch.manual_seed(seeds.pop(step))
        losses[step] = gradients.find(batch, done)
        pace = _trapezoid(done) if settings.schedule == "trapezoid" else 1
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * pace
            optimiser.step()
        learner.end_step(done)
        if is_first and ((now := time.monotonic()) > save_at or step == steps - 1):
            _save(learner, optimisers, losses[: step + 1].tolist(), state_path)
            # A large network saves less often, so that saving stays a small share of the time.
            save_at = now + SAVE_EVERY_SECONDS * max(time.monotonic() - now, 1)
    learner.eval()
    return losses.tolist()


def _trapezoid(done: float) -> float:
    """A short warm-up, a plateau and a straight descent to nothing."""
    return min(done / 0.05, 1.0, (1 - done) / 0.7)


def _moments(
    learner: Learner, optimisers: list[Optimizer]
) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
    """Each weight's prefix in the saved state, the weight, and its optimiser's state of it."""
    names = {weight: name for name, weight in learner.named_parameters()}
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            for weight in group["params"]:
                yield f"moments.{names[weight]}/", weight, optimiser.state[weight]


def _save(learner: Learner, optimisers: list[Optimizer], losses: list[float], path: Path) -> None:
    tensors = {f"learner.{key}": value for key, value in learner.state_dict().items()}
    for prefix, _, state in _moments(learner, optimisers):
        tensors |= {prefix + key: value for key, value in state.items()}
    write_tensors(path, tensors, {"losses": losses})


def _restore(learner: Learner, optimisers: list[Optimizer], path: Path) -> list[float]:
    tensors, facts = read_tensors(path)
    learner.load_state_dict(under("learner.", tensors))
    for prefix, weight, state in _moments(learner, optimisers):
        # The fused optimiser needs its moments laid out in memory just like the weight.
        state |= {
            key: torch.empty_like(weight).copy_(saved) if saved.ndim else saved.to(weight.device)
            for key, saved in under(prefix, tensors).items()
        }
    return facts["losses"]
