"""Parameters and operations of every network, for an RGB image and a band of GPS at one stride.

    python -m benchmarks.networks

They are counted on the meta device, so nothing is computed and the hardware does not matter.
"""

from typing import get_args

import torch
from torch.utils.flop_counter import FlopCounterMode

from fusion.inputs import Input
from fusion.models.architecture import Architecture, ContextName, FusionName
from fusion.models.presets import PRESETS, build_network

BANDS, SIDE = {"optical": 3, "gps": 1}, 512
INPUTS = {
    name: Input(sensor=name, options={}, bands=["band"] * n, units=[], stride=1, mean=[], spread=[])
    for name, n in BANDS.items()
}


def cost(architecture):
    heads = ["road", *PRESETS[architecture.name].heads]
    with torch.device("meta"):
        network = build_network(INPUTS, heads, architecture).eval()
        with FlopCounterMode(display=False) as counter:
            network({name: torch.empty(1, n, SIDE, SIDE) for name, n in BANDS.items()})
    parameters = sum(weight.numel() for weight in network.parameters())
    return f"{parameters:12,} parameters {counter.get_total_flops() / SIDE**2 / 1e3:6.1f} GFLOP/Mpx"


if __name__ == "__main__":
    choices = {"name": PRESETS, "fusion": get_args(FusionName), "context": get_args(ContextName)}
    for key, values in choices.items():
        for value in values:
            print(f"{key:8}{value:15}", cost(Architecture(pretrained=False, **{key: value})))
