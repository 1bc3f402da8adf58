"""What the training loop trains: a network, and how a step's loss is found."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fusion.device import Device
from fusion.models.base import Network
from fusion.training.batch import Batch
from fusion.training.cache import LABELS
from fusion.training.objective import Objective
from fusion.training.sampling import Crop, Draw
from fusion.training.settings import Training
from fusion.training.split import HELD_OUT_UNTIL
from fusion.transfer import upload

WITNESS_MEMORY = 0.03
"""The share of a run that the witness averages over. That stands in for the falling rate."""


@dataclass(frozen=True)
class Answers:
    """A network's logits for a batch, and the labels that they are held to."""

    logits: Tensor
    labels: Tensor
    side_outputs: Sequence[tuple[float, Tensor]]

    def __getitem__(self, crops: slice) -> "Answers":
        sides = [(weight, side[crops]) for weight, side in self.side_outputs]
        return Answers(self.logits[crops], self.labels[crops], sides)

    def loss(self, objective: Objective) -> Tensor:
        return objective(self.logits, self.labels, self.side_outputs)


class Learner(nn.Module):
    """Learns from labelled crops. All that a run needs to resume is in its `state_dict`.

    `augment(crop, rng=, place=)` changes a crop, and leaves it on the device `place`.
    """

    def __init__(
        self,
        network: Network,
        draw: Draw,
        objective: Objective,
        settings: Training,
        device: Device,
        augment: Callable[..., Crop] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.draw, self.objective = network, draw, objective
        self.settings, self.device, self.augment = settings, device, augment
        self.rates: dict[nn.Parameter, float] = {}
        """The weights that learn at another rate than the usual one, as a share of that."""
        self.slow_down(network.pretrained_parameters())
        self.final_draw = draw
        self.witness: Network | None = None
        """The network as it was before `final_draw` showed it the validation blocks."""

    def finish_with(self, final_draw: Draw) -> None:
        self.final_draw = final_draw
        self.witness = copy.deepcopy(self.network).requires_grad_(False)

    def slow_down(self, pretrained: Iterable[nn.Parameter]) -> None:
        self.rates |= dict.fromkeys(pretrained, self.settings.pretrained_rate)

    def labelled(self, rng: np.random.Generator, place: torch.device, done: float = 0) -> Crop:
        crop = self.final_draw(rng) if done > HELD_OUT_UNTIL else self.draw(rng)
        return self.augment(crop, rng=rng, place=place) if self.augment else crop

    def batch(self, size: int, rng: np.random.Generator, done: float) -> Batch:
        """The crops for when this share of the steps is done. No weight has a say in them."""
        return Batch([self.labelled(rng, self.device.place, done) for _ in range(size)], [], rng)

    def end_step(self, done: float) -> None:
        """Called once the weights have moved."""
        if self.witness and done <= HELD_OUT_UNTIL:
            self.average_into(self.witness, WITNESS_MEMORY)

    def average_into(self, follower: Network, memory: float) -> None:
        """Keep its weights and its norms' statistics a mean over this share of the run."""
        share = min(1 / (memory * self.settings.steps), 1)
        pairs = zip(follower.state_dict().values(), self.network.state_dict().values(), strict=True)
        means, latest = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)
        torch._foreach_lerp_(means, latest, share)

    def forward(self, batch: Batch, done: float) -> tuple[Tensor, Tensor]:
        """What to minimise, and the labels' part of it."""
        loss = self.ask(self.network, batch.labelled).loss(self.objective)
        return loss, loss

    def ask(self, network: Network, crops: Sequence[Crop]) -> Answers:
        place, dtype = self.device.place, self.device.dtype
        batch = {
            name: upload(torch.stack([crop[name] for crop in crops]), place) for name in crops[0]
        }
        labels = batch.pop(LABELS)
        with self.device.autocast():
            logits = network({name: pixels.to(dtype) for name, pixels in batch.items()})
        side_outputs, network.side_outputs = network.side_outputs, []
        return Answers(logits, labels, side_outputs)
