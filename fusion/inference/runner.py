"""Running a network for many reading threads: on one thread of its own, in batches that fit."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fusion.device import Device
from fusion.inference.compilation import Compilation
from fusion.inference.staging import Staged, stage
from fusion.inputs import Input
from fusion.models.base import Network, Sources
from fusion.transfer import download, on_stream
from sensors.errors import InputError
from sensors.progress import say

Shape = tuple[int, ...]
Tile = Mapping[str, np.ndarray]
"""The pixels of the sources that are given, by name."""
Answer = Callable[[Callable[[Sources], Tensor], Sources], Tensor]
"""From a network and its batch to probabilities."""
MEMORY_SHARE = 0.7
"""Of a GPU's free memory, for one pass. Other batches are on their way at the same time."""
ONE_AT_A_TIME = threading.Lock()
"""torch spreads one pass over all cores, and MPS does not allow several threads."""


class Runner:
    """Any thread may call it. That thread also packs, uploads and downloads its own batches."""

    def __init__(
        self,
        network: Network,
        answer: Answer,
        inputs: Mapping[str, Input],
        device: Device,
        most_pixels: int,
    ) -> None:
        self.answer, self.inputs, self.device = answer, inputs, device
        self.compilation, self.most_pixels = Compilation(network), most_pixels
        self.fitting_pixels: int | None = 0 if device.is_cpu else None
        """How large a batch may be, once a pass has shown it. It has one tile at least."""
        self._thread, self._idle_since = ThreadPoolExecutor(1, "network"), 0.0
        is_cuda = device.place.type == "cuda"
        self._copies = torch.cuda.Stream(device.place) if is_cuda else None
        # One batch goes up and one comes down while a third is in the network.
        self._slots = threading.Semaphore(3) if is_cuda else ONE_AT_A_TIME

    def __call__(self, tiles: Sequence[Tile], shape: Shape) -> list[np.ndarray]:
        """The probabilities `(head, y, x)` of tiles whose ground has this shape."""
        results, pixels = list[np.ndarray](), shape[0] * shape[1]
        while rest := tiles[len(results) :]:
            fitting = min(max((self.fitting_pixels or 0) // pixels, 1), len(rest))
            # In powers of two, so that a job has few shapes to find kernels or to compile for.
            size = 1 << (fitting.bit_length() - 1)
            if (probabilities := self._try(rest[:size], shape)) is not None:
                results.extend(probabilities.numpy())
            elif size == 1:
                raise InputError(
                    f"{self.device.place} has too little free memory for one tile of {shape[0]} x "
                    f"{shape[1]} pixels. Free some, or use `--device cpu`."
                )
            elif (self.fitting_pixels or 0) >= size * pixels:
                self.fitting_pixels = size // 2 * pixels
                say(f"Out of memory: going on with batches of {size // 2}.")
        return results

    def _try(self, tiles: Sequence[Tile], shape: Shape) -> Tensor | None:
        """None if the device's memory runs out."""
        staged = {
            name: stage(source, [tile[name] for tile in tiles], self.device)
            for name, source in self.inputs.items()
            if name in tiles[0]
        }
        ready_at = time.perf_counter()
        # These copies wait for their own stream alone. As `_pass` waits for the network's, no
        # tensor is used or freed by one stream while the other still works on it.
        with self._slots, on_stream(self._copies), suppress(torch.OutOfMemoryError):
            batch = {name: each.to(self.device.place) for name, each in staged.items()}
            passing = self._thread.submit(self._pass, batch, (len(tiles), *shape), ready_at)
            return None if (result := passing.result()) is None else download(result)
        return None

    def _pass(self, batch: Mapping[str, Staged], shape: Shape, ready_at: float) -> Tensor | None:
        pixels, started = shape[0] * shape[1] * shape[2], time.perf_counter()
        # Caught here, so that the failed pass's memory is free before the next one begins.
        with suppress(torch.OutOfMemoryError), torch.inference_mode():
            work = partial(self._probabilities, batch, shape)
            if self.fitting_pixels is None:
                result, room = self.device.room_for(work)
                self.fitting_pixels = int(min(MEMORY_SHARE * room * pixels, self.most_pixels))
            else:
                result = work()
            was_awaited, self._idle_since = ready_at < self._idle_since, time.perf_counter()
            if self.device.compiles:
                self.compilation.record(shape, pixels, was_awaited * (self._idle_since - started))
            return result
        return None

    def _probabilities(self, batch: Mapping[str, Staged], shape: Shape) -> Tensor:
        (count, height, width), place, dtype = shape, self.device.place, self.device.dtype
        sources = {}
        for name, source in self.inputs.items():
            if name in batch:
                sources[name] = batch[name].unpacked().to(dtype)
            else:
                size = count, len(source.bands), height // source.stride, width // source.stride
                sources[name] = torch.full(size, torch.nan, dtype=dtype, device=place)
        result = self.answer(partial(self.compilation, shape), sources)
        self.device.finish()
        return result
