"""Starting from a checkpoint's weights, in a project that may have more sources."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn

from fusion.checkpoint import Card, Model
from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network
from fusion.models.blocks import members
from fusion.models.fusions import ProjectedFusion
from fusion.models.gating import GatedFusion
from fusion.training.settings import Training
from sensors.errors import InputError
from sensors.progress import say
from sensors.source import Fitted

NEWCOMER_GAIN = 0.1
"""An added source starts quietly, so that its noise does not undo what the network knows."""


@dataclass(frozen=True)
class Start:
    path: str
    model: Model

    @classmethod
    def of(cls, settings: Training) -> "Start | None":
        return cls(settings.start[0], Model.load(settings.start[0])) if settings.start else None

    def architecture(self, stated: Architecture) -> Architecture:
        """The checkpoint's, which the project's `model` must not contradict."""
        own = self.model.card.architecture
        for key in sorted(stated.model_fields_set - {"pretrained"}):
            if getattr(stated, key) != getattr(own, key):
                raise InputError(
                    f"{self.path} has `{key}: {getattr(own, key)}`, but the project's `model` has "
                    f"`{key}: {getattr(stated, key)}`. Leave `model` out when fine-tuning."
                )
        return own.model_copy(update=stated.model_dump(include={"pretrained"}, exclude_unset=True))

    def in_order(self, inputs: Mapping[str, Input]) -> dict[str, Input]:
        """The checkpoint's sources first, as a network numbers its parts by their place."""
        known = self.model.card.inputs
        for name, old in known.items():
            if name not in inputs:
                raise InputError(
                    f"{self.path} was trained with the source '{name}' ({old.sensor}), but this "
                    f"training has {', '.join(inputs)}. Give each of its sources under its name."
                )
            if not inputs[name].is_like(old):
                raise InputError(
                    f"{self.path} was trained on {old.summary} as '{name}', but the project has "
                    f"{inputs[name].summary}. Give it files of the same kind, in that band order."
                )
        return {name: inputs[name] for name in (*known, *inputs)}

    def hand_on(self, network: Network) -> list[nn.Parameter]:
        """Copy in the weights that fit, and return those that were copied whole.

        A tensor that has grown, by a source or a head, keeps its fresh values at its end.
        """
        old, weights, whole = self.model.network.state_dict(), dict(network.named_parameters()), []
        for key, tensor in network.state_dict().items():
            if key in old and _fits(old[key].shape, tensor.shape):
                tensor[tuple(map(slice, old[key].shape))] = old[key]
                if key in weights and old[key].shape == tensor.shape:
                    whole.append(weights[key])
        for fusion in network.modules():
            if isinstance(fusion, GatedFusion | ProjectedFusion):
                for name, projection in zip(fusion.names, members(fusion.projections), strict=True):
                    if name in network.strides and name not in self.model.card.inputs:
                        nn.init.constant_(projection[-1].weight, NEWCOMER_GAIN)
        share = sum(map(torch.numel, whole)) / sum(map(torch.numel, weights.values()))
        say(f"Starting from {self.path}, which gives {share:.0%} of the weights.")
        return whole

    def hand_on_fit(self, card: Card) -> Card | None:
        """With the checkpoint's thresholds, if it has learnt the blocks they would be fitted on."""
        own = self.model.card
        if own.training.get("validation_ground") != card.training["validation_ground"]:
            return None
        say(f"Keeping the thresholds of {self.path}, which has learnt these validation blocks.")
        training = card.training | {"validation": own.training["validation"]}
        kept = {"threshold": own.threshold, "vectors": own.vectors, "training": training}
        return card.model_copy(update=kept)


def inherited_transforms(settings: Training) -> Mapping[str, Fitted]:
    """What the checkpoint's sources have fitted, such as a PCA, on which its weights depend."""
    start = Start.of(settings)
    return start.model.fitted if start else {}


def _fits(old: torch.Size, new: torch.Size) -> bool:
    return len(old) == len(new) and all(a <= b for a, b in zip(old, new, strict=True))
