"""Training, prediction and export. Weights are barely trained, which costs the same."""

import math
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.speed.harness import Job, Peer
from benchmarks.speed.rasters import grid, read

WINDOW, OVERLAP = 512, 64
CPU_BATCH, GPU_BATCH = 4, 16


def labelled_town(folder: Path, crops: int) -> None:
    from sensors.simulate import simulate_town

    with simulate_town(folder, size=512, sensors=("optical", "gps")).open("a") as project:
        project.write(f"model: {{pretrained: false}}\ntraining: {{crops: {crops}}}\n")


def train(inputs: Path, out: Path) -> Path:
    from fusion.training.train import train

    return train(inputs / "project.yaml", out, device="cpu")


def usual_training(inputs: Path, _: Path) -> None:
    """On one tile, as large as the town. Unlike `geofuse train`, it validates and saves nothing."""
    import pandas as pd
    import rasterio
    import rasterio.merge
    import yaml

    from benchmarks import usual_recipe

    crops = yaml.safe_load((inputs / "project.yaml").read_text())["training"]["crops"]
    with rasterio.open(inputs / "train/roads.tif") as mask:
        tiles = sorted(inputs.glob("train/image/*.tif"))
        image, _ = rasterio.merge.merge(tiles, mask.bounds, mask.res)
        density = usual_recipe.gps_density(pd.read_csv(inputs / "train/gps.csv.gz"), mask)
        tile = np.concatenate([image[:3], density[None], mask.read()])
    usual_recipe.train([tile], crops, pretrained=False)


def scene_and_model(folder: Path, pixels: int) -> None:
    from sensors.gps import rasterize

    town, half = folder / "town", math.isqrt(pixels) // 2
    labelled_town(town, 8)
    train(town, folder)
    rasterize(town / "train/gps.csv.gz", folder / "traces.tif", resolution=2)
    _repeat(next(town.glob("train/image/*.tif")), folder / "image.tif", 2 * half, 1)
    _repeat(folder / "traces.tif", folder / "gps.tif", half, 2)


def _repeat(source: Path, out: Path, side: int, resolution: float) -> None:
    import rasterio

    with rasterio.open(source) as small:
        repeats = side // min(small.shape) + 1
        transform = grid(side, side, resolution).transform
        shape = {"height": side, "width": side, "tiled": True, "compress": "deflate"}
        profile = {**small.meta, **shape, "transform": transform, "interleave": "band"}
        with rasterio.open(out, "w", **profile) as large:
            large.write(np.tile(small.read(), (1, repeats, repeats))[:, :side, :side])
            large.descriptions, large.units = small.descriptions, small.units
            large.update_tags(**small.tags())


def predict(inputs: Path, out: Path, device: str | None = "cpu") -> Path:
    from fusion.predict import predict

    sources = {name: inputs / f"{name}.tif" for name in ("image", "gps")}
    predict(inputs / "model.safetensors", sources, out, probability_only=True, device=device)
    return next(out.glob("probability/*.tif"))


def sliding_window(
    inputs: Path, out: Path, place: str = "cpu", is_half: bool | None = None
) -> Path:
    """The usual recipe's U-Net. It reads on all cores, uploads bytes, and sums on the device."""
    import rasterio
    import torch

    from benchmarks.usual_recipe import HAS_BF16, normalise, peer_unet

    is_half, is_cpu = HAS_BF16 if is_half is None else is_half, place == "cpu"
    layout = torch.contiguous_format if is_cpu and not is_half else torch.channels_last
    model = peer_unet(pretrained=False).eval().to(place, memory_format=layout)
    with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"):
        with rasterio.open(inputs / "image.tif") as image, rasterio.open(inputs / "gps.tif") as gps:
            density = gps.read([1]).astype("u1").repeat(2, 1).repeat(2, 2)
            pixels, profile = np.concatenate([image.read(), density]), image.profile
        side, size = pixels.shape[1], CPU_BATCH if is_cpu else GPU_BATCH
        starts = sorted({*range(0, side - WINDOW, WINDOW - OVERLAP), side - WINDOW})
        places = [np.s_[y : y + WINDOW, x : x + WINDOW] for y, x in product(starts, starts)]
        total, count = torch.zeros(2, side, side, device=place)
        for first in range(0, len(places), size):
            batch = places[first : first + size]
            windows = torch.from_numpy(np.stack([pixels[:, *each] for each in batch])).to(place)
            with torch.no_grad(), torch.autocast(total.device.type, torch.bfloat16, is_half):
                results = model(normalise(windows.float(), layout)).float().sigmoid()
            for each, result in zip(batch, results[:, 0], strict=True):
                total[each] += result
                count[each] += 1
        where = {key: profile[key] for key in ("height", "width", "crs", "transform")}
        options = {"driver": "COG", "count": 1, "dtype": "uint8", "compress": "deflate"}
        with rasterio.open(out / "peer.tif", "w", **where, **options) as raster:
            raster.write(total.div_(count).mul_(255).byte().cpu().numpy(), 1)
    return out / "peer.tif"


def same_grid(ours: Path, theirs: Path) -> str:
    assert read(ours).shape == read(theirs).shape, "the grids differ"
    return "the same grid; the networks differ, so the values do"


def same_budget(*_: object) -> str:
    return "the same number of pixels seen; the networks differ"


def export(inputs: Path, out: Path) -> None:
    from fusion.export import export

    export(inputs / "model.safetensors", out / "model.onnx")


SMP = "segmentation_models_pytorch"
JOBS = {
    "train": Job(
        "crops",
        (16, 256, None),
        labelled_town,
        train,
        "train {inputs}/project.yaml --out {out} --device cpu",
        Peer("The usual recipe", usual_training, same_budget, module=SMP),
    ),
    "predict": Job(
        "pixels",
        (1024**2, 4096**2, 8192**2),
        scene_and_model,
        predict,
        "predict {inputs}/model.safetensors image={inputs}/image.tif gps={inputs}/gps.tif "
        "--out {out} --probability-only --device cpu",
        Peer("U-Net in sliding windows", sliding_window, same_grid, module=SMP),
    ),
    "export": Job(
        "pixels",
        (1024**2, None, None),
        scene_and_model,
        export,
        "export {inputs}/model.safetensors {out}/model.onnx",
    ),
}
