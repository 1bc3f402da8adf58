"""A model mapped over the tiling layer."""

import copy
import threading
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
import xarray as xr
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fusion.checkpoint import Model
from fusion.device import Device
from sensors.blending import Tiles, blend_tiles
from sensors.grid import Scene
from sensors.labels import inside
from sensors.stack import Stack

TILE, MARGIN = 1024, 64
GPU_BATCH = 4
_ONE_AT_A_TIME = threading.Lock()
"""torch spreads one tile over all cores, while dask's other threads read and write."""


class Predictor:
    """A model made ready for inference on one device."""

    def __init__(self, model: Model, device: Device) -> None:
        self.model, self.device = model, device
        self.network = _for_inference(copy.deepcopy(model.network).eval()).to(  # type: ignore[call-overload]
            device.place, device.dtype, memory_format=torch.channels_last
        )

    def __call__(self, sources: Mapping[str, torch.Tensor]) -> np.ndarray:
        """A batch of normalised sources to probabilities `(n, head, y, x)`."""
        with _ONE_AT_A_TIME, torch.inference_mode():
            batch = {n: x.to(self.device.place, self.device.dtype) for n, x in sources.items()}
            return self.network(batch).float().sigmoid_().cpu().numpy()

    def layer(self, stack: Stack, scene: Scene) -> xr.DataArray:
        """The lazy probabilities of a scene, NaN where no source sees it."""
        card, tiles = self.model.card, Tiles(scene.grid, TILE, MARGIN)
        names = [name for name in card.inputs if name in stack.sources]
        layers = [
            card.inputs[name].layer(stack, name, tiles.cover, self.model.fitted[name])
            for name in names
        ]

        def kernel(pieces: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
            return self._predict_tiles(names, pieces)

        return blend_tiles(kernel, [*layers, inside(scene.outline, tiles.cover)], tiles, card.heads)

    def _predict_tiles(
        self, names: Sequence[str], tiles: Sequence[Sequence[np.ndarray]]
    ) -> list[np.ndarray]:
        inputs = self.model.card.inputs
        seen = [_seen(*tile) for tile in tiles]
        height, width = seen[0].shape
        results = [
            np.full((len(self.model.card.heads), height, width), np.nan, "f4") for _ in tiles
        ]
        busy = [index for index, is_seen in enumerate(seen) if is_seen.any()]
        size = 1 if self.device.is_cpu else GPU_BATCH
        for batch in (busy[start : start + size] for start in range(0, len(busy), size)):
            sources = {}
            for name, source in inputs.items():
                if name in names:
                    pixels = [source.normalise(tiles[index][names.index(name)]) for index in batch]
                    sources[name] = torch.from_numpy(np.stack(pixels))
                else:
                    shape = (len(source.bands), height // source.stride, width // source.stride)
                    sources[name] = torch.full((len(batch), *shape), torch.nan)
            for index, probability in zip(batch, self(sources), strict=True):
                np.copyto(results[index], probability, where=seen[index])
        return results


def _seen(*pixels: np.ndarray) -> np.ndarray:
    """Where the last layer, the scene's outline, and at least one source are valid."""
    *sources, outline = pixels
    seen = np.zeros(outline.shape[1:], bool)
    for source in sources:
        stride = len(seen) // source.shape[1]
        seen |= np.isfinite(source).any(axis=0).repeat(stride, axis=0).repeat(stride, axis=1)
    return seen & np.isfinite(outline[0])


def _for_inference(network: nn.Module) -> nn.Module:
    """The same function in fewer passes over memory: norms fold into their convolutions."""
    for module in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            # Only in these two arrangements does the order of children tell the order of calls.
            feeds = type(module) is nn.Sequential or (
                isinstance(module, BasicBlock | Bottleneck | FeatureListNet)
                and norm_name == conv_name.replace("conv", "bn")
            )
            if feeds and type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())
        for name, child in module.named_children():
            if type(child) is nn.MaxPool2d and repr(child) == repr(nn.MaxPool2d(3, 2, 1)):
                setattr(module, name, _StemPool())
    return network


class _StemPool(nn.Module):
    """`MaxPool2d(3, 2, 1)` on an even size, without the indices that torch always computes."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for axis in (2, 3):
            even, odd = features.unflatten(axis, (-1, 2)).unbind(axis + 1)
            features, rest = torch.maximum(even, odd), even.shape[axis] - 1
            features.narrow(axis, 1, rest).clamp_(min=odd.narrow(axis, 0, rest))
        return features
