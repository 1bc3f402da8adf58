"""Networks by name, each with the loss and the recipe that it is trained with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusion.inputs import Input
    from fusion.models.architecture import Architecture
    from fusion.models.base import Network


@dataclass(frozen=True)
class Preset:
    network: str = "network:default_network"
    """What builds it, in this package. By name, so that reading a project file needs no torch."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keys of the `model` section that it takes, with their defaults."""
    loss: Mapping[str, float] = field(default_factory=lambda: {"bce": 1.0, "dice": 1.0})
    heads: Mapping[str, float] = field(default_factory=dict)
    """Heads besides the target's own, with their loss weights."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for the `training` section."""
    outreaches_crop: bool = False


def _adam(learning_rate: float, **augment: bool) -> dict[str, Any]:
    """The published recipes have one rate for all weights, and drop no sources."""
    return {
        "optimiser": "adam",
        "learning_rate": learning_rate,
        "pretrained_rate": 1.0,
        "augment": {"drop": 0.0, **augment},
    }


_RESNET34 = {"encoder": "resnet34.tv_in1k"}
_STOCK = "stock:StockNetwork"

PRESETS: Mapping[str, Preset] = {
    "default": Preset(
        options={
            "encoder": "resnet18.tv_in1k",
            "width": 32,
            "fusion": "gated",
            "context": "dilated",
        }
    ),
    "deepdualmapper": Preset(
        "deepdualmapper:DeepDualMapper",
        {"width": 16},
        loss={"bce": 1.0},
        recipe=_adam(1e-4, quadrant=True) | {"schedule": "constant"},
    ),
    "cmmpnet": Preset("linknet:CMMPNet", _RESNET34, recipe=_adam(1e-4), outreaches_crop=True),
    "msfanet": Preset(
        "msfanet:MSFANet",
        {"encoder": "hrnet_w32", "pretrained": False, "shared": True},
        recipe=_adam(2e-4),
        outreaches_crop=True,
    ),
    "mtmsaf": Preset(
        "linknet:MTMSAF",
        _RESNET34,
        heads={"junction": 0.5},
        recipe=_adam(2e-4),
        outreaches_crop=True,
    ),
    "dlinknet": Preset("linknet:DLinkNet", _RESNET34, recipe=_adam(2e-4), outreaches_crop=True),
    "dlinknet-1d": Preset(
        "linknet:DLinkNet1D", _RESNET34, recipe=_adam(2e-4, gps=True), outreaches_crop=True
    ),
    "unet": Preset(_STOCK, _RESNET34),
    "unet++": Preset(_STOCK, _RESNET34),
    "linknet": Preset(_STOCK, _RESNET34),
    "pspnet": Preset(_STOCK, _RESNET34, outreaches_crop=True),
    "deeplabv3+": Preset(_STOCK, _RESNET34, outreaches_crop=True),
    "segformer": Preset(_STOCK, _RESNET34),
}


def build_network(
    inputs: Mapping[str, "Input"], heads: Sequence[str], architecture: "Architecture"
) -> "Network":
    from fusion.models.winograd import use_winograd

    build = resolve_name(f"{__package__}.{PRESETS[architecture.name].network}")
    network = build(inputs, heads, architecture)
    use_winograd(network)
    return network
