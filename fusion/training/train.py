"""`geofuse train`: a project's sources and labels to a model."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fusion.checkpoint import Card, Model
from fusion.device import Device
from fusion.inference import Predictor
from fusion.models.presets import build_network
from fusion.project import Project, load_project
from fusion.results import MODEL, Timings, result_folder
from fusion.targets import Target, target_named
from fusion.training.augment import augment
from fusion.training.ground import Ground, prepare_ground
from fusion.training.loop import optimise
from fusion.training.sampling import CropSampler
from fusion.training.validation import fit_threshold, predict_block
from sensors.files import PathLike
from sensors.progress import say

CURVE_POINTS = 100


def train(
    project: PathLike | Project,
    out: PathLike,
    *,
    device: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Train a model and return its path. After an interruption, the same call resumes."""
    project, timings = load_project(project), Timings()
    target, chosen = target_named(project.target, project.path), Device.choose(device)
    with result_folder(out, [MODEL], inputs=project.files, overwrite=overwrite) as work:
        with timings.step("Stack"):
            ground = prepare_ground(project, target, project.stack, work / "cache")
        fit_model(project, target, ground, chosen, work.parent, timings).save(work / MODEL)
    return Path(out, MODEL)


def fit_model(
    project: Project, target: Target, ground: Ground, device: Device, keep: Path, timings: Timings
) -> Model:
    """Train, with the state saved in the folder `keep`, then fit the thresholds."""
    settings = project.training
    with timings.step("Train"):
        torch.manual_seed(settings.seed)
        network = build_network(ground.inputs, target.heads, project.model)
        cells = ground.split.training_cells
        sampler = CropSampler(ground.scenes, ground.counts, cells, settings.crop_size)
        say(f"Training on {settings.crops:,} crops, on {device}.")
        losses = optimise(
            network,
            lambda rng: augment(sampler.draw(rng), ground.inputs, rng),
            settings,
            device,
            keep / f"training-{_fingerprint(project)}.safetensors",
        )
    card = Card(
        target=target.name,
        architecture=project.model,
        heads=list(target.heads),
        resolution=project.stack.resolution,
        inputs=dict(ground.inputs),
        coregister=project.coregister,
        training=settings.model_dump() | {"loss": _loss_curve(losses)},
    )
    with timings.step("Validate"):
        return _validate(Model(card, network, ground.fitted), target, ground, device)


def _validate(model: Model, target: Target, ground: Ground, device: Device) -> Model:
    predictor = Predictor(model, device)
    pairs = [predict_block(predictor, ground.scenes[b.scene], b) for b in ground.split.validation]
    probabilities, truths = zip(*pairs, strict=True)
    threshold, curves = fit_threshold(probabilities, truths)
    iou = curves["iou"][curves["threshold"].index(threshold)]
    say(f"Validation IoU {iou:.3f} at threshold {threshold:.2f}, on {len(pairs)} held-out blocks.")
    fitted = {
        "threshold": threshold,
        "vectors": target.fit(probabilities, truths, threshold),
        "training": model.card.training | {"validation": curves},
    }
    return replace(model, card=model.card.model_copy(update=fitted))


def _loss_curve(losses: list[float]) -> list[float]:
    parts = np.array_split(losses, min(CURVE_POINTS, len(losses)))
    return [round(float(part.mean()), 4) for part in parts]


def _fingerprint(project: Project) -> str:
    """Changes with any setting or input file, so that only the very same training resumes."""
    stats = [Path(file).stat() for file in project.files[1:] if Path(file).exists()]
    areas = [area and area.wkt for area in (project.area, project.test.area)]
    options = [
        entry.model_dump_json() for entry in (*project.inputs, project.model, project.training)
    ]
    facts = (project.target, project.stack.resolution, list(project.sources), areas, options)
    stamps = [(stat.st_size, stat.st_mtime_ns) for stat in stats]
    return hashlib.sha256(repr((facts, stamps)).encode()).hexdigest()[:16]
