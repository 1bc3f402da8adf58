"""The peer: what most people do for imagery and GPS, written without geofuse.

A segmentation-models-pytorch U-Net on ResNet-34, with GPS density stacked as a fourth channel.

    python -m benchmarks.usual_recipe DATA/tasks/massachusetts [--crops 8000] [--no-test]

A short run, such as `--crops 80 --no-test`, tells what a crop costs.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import segmentation_models_pytorch as smp
import torch
from pyproj import Transformer
from scipy.ndimage import gaussian_filter
from torch.nn.functional import binary_cross_entropy_with_logits

CROPS, BATCH, SIZE, UNLABELLED = 8000, 8, 256, 255
HAS_BF16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
"""Where the processor only emulates it, fp32 is many times faster."""


def peer_unet(pretrained=True):
    weights = pretrained or None
    model = smp.Unet("tu-resnet34.tv_in1k", encoder_weights=weights, in_channels=4)
    return model.to(memory_format=torch.channels_last)


def gps_density(fixes, raster):
    x, y = Transformer.from_crs(4326, raster.crs, always_xy=True).transform(fixes.lon, fixes.lat)
    columns, rows = ~raster.transform @ (x, y)
    extent = [(0, raster.height), (0, raster.width)]
    counts = np.histogram2d(rows, columns, raster.shape, extent)[0].astype("f4")
    return np.clip(np.log1p(gaussian_filter(counts, 2) * 25) * 80, 0, 255).astype("u1")


def load_tiles(folder):
    fixes = pd.read_csv(next(folder.glob("gps*")))
    for path in sorted(folder.glob("image/*.tif")):
        with rasterio.open(path) as image, rasterio.open(folder / "mask" / path.name) as mask:
            yield np.concatenate([image.read(), gps_density(fixes, image)[None], mask.read()])


def random_crop(tiles, rng):
    while True:
        tile = tiles[rng.integers(len(tiles))]
        top, left = rng.integers(np.subtract(tile.shape[1:], SIZE))
        crop = tile[:, top : top + SIZE, left : left + SIZE]
        if (crop[-1] != UNLABELLED).mean() > 0.5:
            break
    crop = np.rot90(crop[..., :: rng.choice([1, -1])], rng.integers(4), (1, 2)).astype("f4")
    crop[:3] *= rng.uniform(0.8, 1.2)
    return crop


def normalise(pixels, layout=torch.channels_last):
    return ((pixels - 110) / 60).contiguous(memory_format=layout)


def train(tiles, crops, pretrained=True):
    """The model, and the median seconds a crop."""
    rng, model, steps = np.random.default_rng(0), peer_unet(pretrained), -(-crops // BATCH)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, steps)
    clock = [time.perf_counter()]
    for _ in range(steps):
        batch = torch.from_numpy(np.stack([random_crop(tiles, rng) for _ in range(BATCH)]))
        with torch.autocast("cpu", torch.bfloat16, HAS_BF16):
            logits = model(normalise(batch[:, :4]))
        known = batch[:, 4:] != UNLABELLED
        logits, truth = logits.float()[known], batch[:, 4:][known]
        dice = (2 * (logits.sigmoid() * truth).sum() + 1) / (
            logits.sigmoid().sum() + truth.sum() + 1
        )
        optimiser.zero_grad()
        (binary_cross_entropy_with_logits(logits, truth) + 1 - dice).backward()
        optimiser.step()
        schedule.step()
        clock.append(time.perf_counter())
    return model.eval(), np.median(np.diff(clock)) / BATCH


@torch.inference_mode()
def pooled_iou(model, tiles):
    both = either = 0
    for tile in tiles:
        height, width = tile.shape[1:]
        padded = np.pad(tile[:4], [(0, 0), (0, -height % 32), (0, -width % 32)], "reflect")
        with torch.autocast("cpu", torch.bfloat16, HAS_BF16):
            logits = model(normalise(torch.from_numpy(padded)[None].float()))
        found = (logits[0, 0, :height, :width] > 0).numpy() & (tile[4] != UNLABELLED)
        both += (found & (tile[4] == 1)).sum()
        either += (found | (tile[4] == 1)).sum()
    return both / either


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--crops", type=int, default=CROPS)
    parser.add_argument("--no-test", action="store_true")
    asked, started = parser.parse_args(), time.perf_counter()
    torch.manual_seed(0)
    tiles = list(load_tiles(asked.task / "train"))
    print(f"Loaded in {time.perf_counter() - started:.1f} s", flush=True)
    model, pace = train(tiles, asked.crops)
    print(f"{pace:.4f} s a crop in {'bf16' if HAS_BF16 else 'fp32'}", flush=True)
    if not asked.no_test:
        trained, iou = time.perf_counter(), pooled_iou(model, load_tiles(asked.task / "test"))
        ended = time.perf_counter()
        print(f"IoU {iou:.3f} in {ended - started:.0f} s, of which {ended - trained:.0f} s to test")
