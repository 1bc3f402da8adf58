"""`geofuse train`: a project's sources and labels to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from fusion.checkpoint import Card, Model
from fusion.device import Device
from fusion.inference import Predictor
from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network
from fusion.models.presets import build_network
from fusion.project import Project, load_project
from fusion.results import MODEL, Timings, result_folder
from fusion.targets import Target, target_named
from fusion.training.augment import augment
from fusion.training.finetune import Start
from fusion.training.ground import Ground, prepare_ground
from fusion.training.identity import training_origin
from fusion.training.launch import lead_or_assist
from fusion.training.learner import Learner
from fusion.training.loop import optimise
from fusion.training.radar import with_displacements
from fusion.training.recipe import Recipe
from fusion.training.regimes import SemiSupervised
from fusion.training.sampling import CropSampler
from fusion.training.unlabelled import cache_unlabelled
from fusion.training.validation import fit_threshold, predict_block
from sensors.files import PathLike
from sensors.fingerprint import fingerprint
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
    lead_or_assist(partial(_train, load_project(project), out, overwrite), device)
    return Path(out, MODEL)


def _train(project: Project, out: PathLike, overwrite: bool, device: str | None) -> None:
    timings = Timings()
    target, chosen = target_named(project.target, project.path), Device.choose(device)
    with result_folder(out, [MODEL], inputs=project.files, overwrite=overwrite) as work:
        with timings.step("Stack"):
            ground = prepare_ground(
                project, target, project.stack, work / "cache", device=chosen, keep=work.parent
            )
        fit_model(project, target, ground, chosen, work.parent, timings).save(work / MODEL)


def fit_model(
    project: Project, target: Target, ground: Ground, device: Device, keep: Path, timings: Timings
) -> Model:
    """Train, with the state saved in the folder `keep`, then fit the thresholds."""
    key = training_origin(project, ground.inputs).common
    if start := Start.of(project.training):
        project = project.varied(start.architecture(project.model), project.training)
        ground = replace(ground, inputs=start.in_order(ground.inputs))
    recipe = Recipe.of(project, target).for_inputs(ground.inputs, target)
    settings = recipe.settings
    with timings.step("Train"):
        scenes = ground.scenes_with([*recipe.extra_bands])
        sampler, final_sampler = (
            CropSampler(scenes, ground.counts, cells, settings.crop_size)
            for cells in (ground.split.training_cells, ground.split.final_cells)
        )
        ground = replace(ground, inputs=with_displacements(ground.inputs, sampler))
        learner = _learner(project, recipe, ground, sampler, start, device)
        learner.finish_with(final_sampler.draw)
        say(f"Training on {settings.crops:,} crops, on {device}.")
        losses = optimise(learner, keep / f"training-{key}.safetensors")
    card = Card(
        target=target.name,
        architecture=project.model,
        heads=list(recipe.products),
        resolution=project.stack.resolution,
        inputs=dict(ground.inputs),
        coregister=project.coregister,
        training=settings.model_dump()
        | {"fingerprint": key, "test_blocks": [list(astuple(b)) for b in ground.split.test]}
        | {"validation_ground": fingerprint(target.name, ground.grids_of(ground.split.validation))}
        | {"start": start and Path(start.path).name}
        | {"loss_terms": settings.loss, "loss": _loss_curve(losses)},
    )
    assert learner.witness
    network, witness = (
        with_first_heads(each, card.inputs, card.heads, card.architecture)
        if recipe.products != recipe.bands
        else each
        for each in (learner.network, learner.witness)
    )
    with timings.step("Validate"):
        inherited = start and start.hand_on_fit(card)
        card = inherited or _validated(Model(card, witness, ground.fitted), target, ground, device)
    return Model(card, network, ground.fitted)


def _learner(
    project: Project,
    recipe: Recipe,
    ground: Ground,
    sampler: CropSampler,
    start: Start | None,
    device: Device,
) -> Learner:
    settings, inputs, architecture = recipe.settings, ground.inputs, project.model
    if start and start.model.card.inputs.keys() == inputs.keys():
        architecture = architecture.model_copy(update={"pretrained": False})  # Nothing to fetch.

    objective = recipe.objective(share=ground.share)
    change = partial(augment, inputs=inputs, heads=recipe.bands, chances=settings.augment)

    def supervised() -> Learner:
        network = build_network(inputs, recipe.bands, architecture)
        learner = Learner(network, sampler.draw, objective, settings, device, change)
        learner.slow_down(start.hand_on(network) if start else ())
        return learner

    torch.manual_seed(settings.seed)
    if not settings.regime:
        return supervised()
    learner, peer = supervised(), supervised() if settings.regime.cross_pseudo else None
    unlabelled = cache_unlabelled(project, ground, settings.crop_size)
    return SemiSupervised(learner, unlabelled.draw, inputs, recipe.bands, peer)


def with_first_heads(
    trained: Network, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
) -> Network:
    """The same network without the heads after these, whose weights are last in each tensor."""
    network = build_network(inputs, heads, architecture.model_copy(update={"pretrained": False}))
    weights = trained.state_dict()
    for key, tensor in network.state_dict().items():
        tensor.copy_(weights[key][tuple(map(slice, tensor.shape))])
    return network.eval()


def _validated(model: Model, target: Target, ground: Ground, device: Device) -> Card:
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
    return model.card.model_copy(update=fitted)


def _loss_curve(losses: list[float]) -> list[float]:
    parts = np.array_split(losses, min(CURVE_POINTS, len(losses)))
    return [round(float(part.mean()), 4) for part in parts]
