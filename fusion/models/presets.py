"""Networks by name, each with the loss and the recipe that it is trained with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusion.inputs import Input
    from fusion.models.architecture import Architecture
    from fusion.models.base import Network


@dataclass(frozen=True)
class Preset:
    loss: Mapping[str, float] = field(default_factory=lambda: {"bce": 1.0, "dice": 1.0})
    heads: Mapping[str, float] = field(default_factory=dict)
    """Heads besides the target's own, with their loss weights."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for the `training` section."""


PRESETS: Mapping[str, Preset] = {"default": Preset()}


def build_network(
    inputs: Mapping[str, "Input"], heads: Sequence[str], architecture: "Architecture"
) -> "Network":
    from fusion.models.network import FusionNetwork

    return FusionNetwork(inputs, heads, architecture)
