"""Prediction and training on a GPU, beside a peer's loop and plain fp32.

    python -m benchmarks.gpu [--side 32768] [--device cuda] [--rows files,predict,train]

The rasters are simulated, and the weights are all but random, which costs the same. The default
side needs 40 GB of memory and 12 GB of temporary disk. `--side 512 --device cpu` is a quick trial.
"""

import argparse
import copy
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import rasterio
import torch

from benchmarks.speed.networks import WINDOW, predict, scene_and_model, sliding_window
from fusion.checkpoint import Model
from fusion.device import Device
from fusion.inference import GPU_BATCH, MARGIN, TILE, Predictor, compilation
from fusion.inference.runner import Runner
from fusion.models.architecture import Architecture
from fusion.models.presets import build_network
from fusion.training.augment import augment
from fusion.training.cache import LABELS
from fusion.training.learner import Learner
from fusion.training.loop import optimise
from fusion.training.objective import Objective
from fusion.training.settings import Augment, Training


def seconds(job, *arguments):
    started = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - started


def files(folder, side, device):
    passes = []

    def ours():
        shutil.rmtree(folder / "out", ignore_errors=True)
        passes.clear()
        return seconds(predict, folder, folder / "out", device.asked)

    def timed(*arguments, real=Runner._probabilities):
        started, result = time.perf_counter(), real(*arguments)
        passes.append(time.perf_counter() - started)
        return result

    with patch.object(Runner, "_probabilities", timed):
        first, mine = ours(), ours()
    print(f"{side}² to a COG: {side**2 / 1e6 / mine:.4g} Mpx/s (target 300), {mine:.2f} s")
    print(f"    the network was busy for {sum(passes):.2f} s; the first run took {first:.2f} s")
    for is_half in (False, True)[: 1 + (device.dtype == torch.bfloat16)]:
        peer = partial(sliding_window, folder, folder, str(device.place), is_half)
        theirs = min(seconds(peer) for _ in range(2))
        name = "bf16" if is_half else "fp32"
        print(f"    peer in {name}: {theirs:.2f} s, {theirs / mine:.1f}x as long (target 3)")


def cmmpnet(card):
    architecture = Architecture(name="cmmpnet", pretrained=False)
    card = card.model_copy(update={"architecture": architecture})
    return Model(card, build_network(card.inputs, card.heads, architecture).eval(), {})


def noise(card, *leading, side):
    return {
        name: torch.randn(*leading, len(source.bands), *[side // source.stride] * 2)
        for name, source in card.inputs.items()
    }


def median_seconds(work, device, repeats):
    def finished():
        work()
        device.finish()

    finished()
    return np.median([seconds(finished) for _ in range(repeats)])


@torch.inference_mode()
def cmmpnet_predicts(card, device, count, side, repeats):
    """Both sides get the same windows in one batch, from tiles that are on the device."""
    model = cmmpnet(card)
    predictor, plain = Predictor(model, device), copy.deepcopy(model.network).to(device.place)
    plain.batches_windows = predictor.network.batches_windows
    batch = {name: x.to(device.place) for name, x in noise(card, count, side=side).items()}
    cast = {name: x.to(device.dtype) for name, x in batch.items()}
    theirs = median_seconds(partial(plain, batch), device, repeats)
    print(f"cmmpnet predicts, plain fp32: {count * side**2 / 1e6 / theirs:.4g} Mpx/s")
    ours = partial(predictor.runner.compilation, side, cast)
    print(f"    {device}: {theirs / median_seconds(ours, device, repeats):.1f}x (target 2.5)")
    if device.compiles:
        predictor.runner.compilation.compile_for(side)
        cost, assumed = seconds(ours), compilation.COMPILING_SECONDS
        print(f"    compiled: {theirs / median_seconds(ours, device, repeats):.1f}x (target 2.5)")
        print(f"    compiling took {cost:.0f} s, and is taken to cost {assumed:.0f} s")


def cmmpnet_trains(card, device, batch_size, side, steps, state):
    """Ours uploads and augments each crop. The plain loop's one batch stays on the device."""
    network, objective = cmmpnet(card).network, Objective({"bce": 1, "dice": 1}, {}, share=0.5)
    crop = noise(card, side=side) | {LABELS: torch.rand(1, side, side).round()}
    plain = copy.deepcopy(network).to(device.place).train()
    optimiser = torch.optim.Adam(plain.parameters(), 1e-4)
    batch = {name: torch.stack([x] * batch_size).to(device.place) for name, x in crop.items()}

    def plain_step():
        optimiser.zero_grad()
        objective(plain(batch), batch[LABELS]).backward()
        optimiser.step()

    theirs, clock = median_seconds(plain_step, device, steps), []
    crops = -(-(steps + 4) * batch_size * side**2 // 256**2)
    settings = Training(crops=crops, batch_size=batch_size, crop_size=side, optimiser="adam")
    change = partial(augment, inputs=card.inputs, heads=card.heads, chances=Augment())
    learner = Learner(network, lambda _: crop, objective, settings, device, change)

    def end_step(done):
        if len(clock) in (3, 3 + steps):
            device.finish()
        clock.append(time.perf_counter())

    learner.end_step = end_step
    state.unlink(missing_ok=True)
    with patch("fusion.training.loop.SAVE_EVERY_SECONDS", np.inf):
        optimise(learner, state)
    mine = (clock[3 + steps] - clock[3]) / steps
    print(
        f"cmmpnet trains on {batch_size} x {side}², plain fp32: {batch_size / theirs:.1f} crops/s"
    )
    print(f"    {device}: {theirs / mine:.1f}x (target 2)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32768)
    parser.add_argument("--device")
    parser.add_argument("--rows", default="files,predict,train")
    asked = parser.parse_args()
    device, rows = Device.choose(asked.device), asked.rows.split(",")
    is_cuda = device.place.type == "cuda"
    print(torch.cuda.get_device_name(device.place) if is_cuda else device, torch.__version__)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"):
            scene_and_model(folder, (asked.side if "files" in rows else WINDOW) ** 2)
        card, usual = Model.load(folder / "model.safetensors").card, Training()
        if "files" in rows:
            files(folder, asked.side, device)
        if "predict" in rows:
            sizes = (GPU_BATCH, TILE + 2 * MARGIN, 10) if is_cuda else (1, 192, 1)
            cmmpnet_predicts(card, device, *sizes)
        if "train" in rows:
            batches = [(16, 512, 30), (usual.batch_size, usual.crop_size, 30)]
            for sizes in batches if is_cuda else [(2, 64, 1)]:
                cmmpnet_trains(card, device, *sizes, folder / "state")


if __name__ == "__main__":
    main()
