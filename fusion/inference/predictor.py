"""A model mapped over the tiling layer."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import compress, product
from typing import Any

import numpy as np
import torch
import xarray as xr

from fusion.checkpoint import Card, Model
from fusion.device import Device
from fusion.inference.rewriting import for_inference, remember_constants
from fusion.inference.runner import ONE_AT_A_TIME, Runner, Shape, Tile
from fusion.models.base import Sources
from fusion.training.symmetries import mirror, mirror_source
from sensors.blending import Tiles, blend_tiles
from sensors.cluster import worker_share
from sensors.grid import Scene
from sensors.labels import inside
from sensors.stack import Stack

TILE, MARGIN = 1024, 64
GPU_BATCH = 4
"""The most whole tiles in a batch: those of a chunk of the default size."""
_OUTLINE = "@outline"
"""Beside the sources, the layer of a scene that does not fill its grid."""


class Predictor:
    """A model made ready for inference on one device.

    With `flips`, it answers with its mean over the eight symmetries of the square.
    """

    sent_once = True

    def __init__(self, model: Model, device: Device, *, flips: bool = False) -> None:
        self.model, self.device, self.flips = model, device, flips
        bands = {name: len(source.bands) for name, source in model.card.inputs.items()}
        self.network = for_inference(model.network, bands).to(  # type: ignore[call-overload]
            device.place, device.dtype, memory_format=torch.channels_last
        )
        if device.is_cpu:
            remember_constants(self.network)
        else:
            self.network.batches_windows = True
        self._answer = partial(_mean_of_flips if flips else _plain, model.card)
        most_pixels = GPU_BATCH * (TILE + 2 * MARGIN) ** 2
        self.runner = Runner(self.network, self._answer, model.card.inputs, device, most_pixels)
        self._planned: Stack | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker makes the model ready anew, for a device of its own."""
        model = replace(self.model, network=copy.deepcopy(self.model.network).cpu())
        return _on_worker, (model, self.device.asked, self.flips)

    @property
    def facts(self) -> object:
        """All that decides a probability but the sources, for a fingerprint."""
        card, network = self.model.card, self.model.network
        weights = [tensor.cpu().numpy() for tensor in network.state_dict().values()]
        shape = card.architecture, card.inputs, card.heads, network.window, TILE, MARGIN
        return shape, weights, dict(self.model.fitted), self.flips, str(self.device.dtype)

    def __call__(self, sources: Mapping[str, torch.Tensor]) -> np.ndarray:
        """A batch of normalised sources to probabilities `(n, head, y, x)`."""
        with ONE_AT_A_TIME, torch.inference_mode():
            batch = {n: x.to(self.device.place, self.device.dtype) for n, x in sources.items()}
            return self._answer(self.network, batch).cpu().numpy()

    def layer(self, stack: Stack, scene: Scene) -> xr.DataArray:
        """The lazy probabilities of a scene, NaN where no source sees it."""
        if self.device.compiles and stack is not self._planned:
            self._planned = stack
            self.runner.compilation.plan(sum(map(_tiled_pixels, stack.scenes)))
        return self._blend(stack, scene, self._predict_tiles, self.model.card.heads)

    def without(self, stack: Stack, scene: Scene, absent: Sequence[str | None]) -> xr.DataArray:
        """The first head, with a band for each source left out. The files are read once."""

        def predict(tiles: Sequence[Tile], shape: Shape) -> list[np.ndarray]:
            fewer = ([_less(tile, name) for tile in tiles] for name in absent)
            answers = [[p[0].copy() for p in self._predict_tiles(each, shape)] for each in fewer]
            return [np.stack(bands) for bands in zip(*answers, strict=True)]

        return self._blend(stack, scene, predict, [f"without {name}" for name in absent])

    def _blend(
        self,
        stack: Stack,
        scene: Scene,
        predict: Callable[[Sequence[Tile], Shape], list[np.ndarray]],
        bands: Sequence[str],
    ) -> xr.DataArray:
        tiles = _tiles(scene)
        layers = {
            name: source.layer(stack, name, tiles.cover, self.model.fitted[name])
            for name, source in self.model.card.inputs.items()
            if name in stack.sources
        }
        if not _is_whole(scene):
            layers[_OUTLINE] = inside(scene.outline, tiles.cover)
        names = list(layers)

        def kernel(pieces: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
            return predict([dict(zip(names, piece, strict=True)) for piece in pieces], tiles.shape)

        return blend_tiles(kernel, list(layers.values()), tiles, bands)

    def _predict_tiles(self, tiles: Sequence[Tile], shape: Shape) -> list[np.ndarray]:
        seen = [_seen(tile, shape) for tile in tiles]
        are_seen = [where.any() for where in seen]
        answers = iter(self.runner(list(compress(tiles, are_seen)), shape))
        results = []
        for where, is_seen in zip(seen, are_seen, strict=True):
            result = (
                next(answers) if is_seen else np.empty((len(self.model.card.heads), *shape), "f4")
            )
            if not where.all():
                np.copyto(result, np.nan, where=~where)
            results.append(result)
        return results


def _on_worker(model: Model, device: str | None, flips: bool) -> Predictor:
    number, cores = worker_share()
    torch.set_num_threads(cores)
    return Predictor(model, Device.for_worker(device, number), flips=flips)


def _plain(card: Card, network: Callable[[Sources], torch.Tensor], batch: Sources) -> torch.Tensor:
    return network(batch).float().sigmoid_()


def _mean_of_flips(
    card: Card, network: Callable[[Sources], torch.Tensor], batch: Sources
) -> torch.Tensor:
    def mirrored(left_right: bool, up_down: bool, diagonal: bool) -> torch.Tensor:
        way = left_right, up_down, diagonal
        turned = {
            name: torch.stack([mirror_source(pixels, card.inputs[name], *way) for pixels in source])
            for name, source in batch.items()
        }
        # Past a transposition, the same axis of the ground is the other one of the array.
        back = (up_down, left_right, diagonal) if diagonal else way
        answers = _plain(card, network, turned)
        return torch.stack([mirror(answer, card.heads, *back) for answer in answers])

    return reduce(torch.add, (mirrored(*way) for way in product((False, True), repeat=3))).div_(8)


def _tiles(scene: Scene) -> Tiles:
    return Tiles(scene.grid, TILE, 2 * MARGIN)


def _tiled_pixels(scene: Scene) -> int:
    return math.prod(axis.count * (axis.step + axis.overlap) for axis in _tiles(scene).axes)


def _is_whole(scene: Scene) -> bool:
    """Whether its outline holds the centre of every pixel."""
    return scene.outline.contains(scene.grid.extent.buffer(-abs(scene.grid.resolution.x) / 4))


def _less(tile: Tile, absent: str | None) -> Tile:
    return {name: pixels for name, pixels in tile.items() if name != absent}


def _seen(tile: Tile, shape: Shape) -> np.ndarray:
    """Where at least one band of a source is valid, within the scene's outline."""
    seen = np.zeros(shape, bool)
    for source in _less(tile, _OUTLINE).values():
        valid, stride = np.isfinite(source[0]), len(seen) // source.shape[1]
        if not valid.all():
            valid = np.isfinite(source).any(axis=0)
        seen |= valid if stride == 1 else valid.repeat(stride, axis=0).repeat(stride, axis=1)
        if seen.all():
            break
    return seen & np.isfinite(tile[_OUTLINE][0]) if _OUTLINE in tile else seen
