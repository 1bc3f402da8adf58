"""The path that a GPU takes, driven on the CPU; and, where there is one, the GPU itself."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn
from torch.nn.functional import adaptive_max_pool2d

from fusion.checkpoint import Card, Model
from fusion.device import Device
from fusion.inference import Predictor, compilation
from fusion.inference.compilation import Compilation
from fusion.inference.rewriting import for_inference
from fusion.inference.staging import stage
from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network
from fusion.models.fusions import _within_cells
from fusion.models.presets import build_network
from fusion.project import load_project
from fusion.training.augment import augment
from fusion.training.batch import Batch, prefetched
from fusion.training.cache import LABELS
from fusion.training.gradients import Gradients
from fusion.training.learner import Learner
from fusion.training.loop import optimise
from fusion.training.objective import Objective
from fusion.training.ranks import Ranks
from fusion.training.settings import Augment, Training
from fusion.training.train import train
from sensors.errors import InputError

IMAGE = Input(
    sensor="optical",
    options={},
    bands=["red", "green"],
    units=["DN8"] * 2,
    stride=1,
    mean=[90.3, 120.7],
    spread=[11.1, 47.9],
)
SAR = Input(sensor="sar", options={}, bands=["vv"], units=["dB"], stride=2, mean=[-2], spread=[1.5])
INPUTS = {"image": IMAGE, "sar": SAR}
TINY = Architecture(encoder=None, width=4)
CPU = Device(torch.device("cpu"), torch.float32)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class StandIn(Device):
    """The CPU, taken for a GPU with room for six times the first pass."""

    is_cpu, compiles = False, True

    def room_for(self, work):
        return work(), 6


STAND_IN = StandIn(CPU.place, CPU.dtype)


def model(architecture=TINY):
    torch.manual_seed(0)
    card = Card(
        target="roads",
        architecture=architecture,
        heads=["road"],
        resolution=1,
        inputs=INPUTS,
        training={"crop_size": 64},
    )
    return Model(card, build_network(INPUTS, card.heads, architecture).eval(), {})


def tiles(count, side=32):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(count, 2, side, side)).astype("f4")
    images[0, :, :5] = np.nan
    echoes = rng.normal(-9, 5, (count, 1, side // 2, side // 2)).astype("f4")
    return [{"image": image, "sar": sar} for image, sar in zip(images, echoes, strict=True)]


def watched(network, most=99):
    """The sizes of the batches that a network gets. Past `most`, it runs out of memory."""
    sizes = []

    def watch(_, arguments):
        sizes.append(len(arguments[0]["image"]))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(watch)
    return sizes


@pytest.mark.parametrize(
    ("unit", "pixel", "travels_as"),
    [
        ("DN8", [0, 255], torch.uint8),
        ("DN8", [np.nan, np.nan], torch.uint8),
        ("DN8", [np.nan, 3], torch.float32),
        ("DN8", [0.5, 3], torch.float32),
        ("DN8", [256, 3], torch.float32),
        ("DN8", [np.inf, np.inf], torch.float32),
        ("DN16", [-9, 20_000], torch.int16),
        ("DN16", [40_000, 3], torch.float32),
        ("count", [1, 3], torch.float32),
    ],
)
def test_integers_are_uploaded_only_where_no_bit_changes(unit, pixel, travels_as):
    source = IMAGE.model_copy(update={"units": [unit] * 2})
    images = [tile["image"] for tile in tiles(2)]
    images[1][:, 7, 9] = pixel
    staged = stage(source, images, STAND_IN).to(CPU.place)
    assert staged.pixels.dtype == travels_as
    np.testing.assert_allclose(staged.unpacked(), [source.normalise(x) for x in images], atol=2e-6)


@pytest.mark.parametrize("device", [CPU, STAND_IN])
@pytest.mark.parametrize(("unit", "stored"), [("DN8", "u1"), ("DN16", "i2"), ("DN16", "u2")])
def test_stored_integers_give_what_their_floats_give(device, unit, stored):
    source = IMAGE.model_copy(update={"units": [unit] * 2})
    images = np.random.default_rng(0).integers(np.iinfo(stored).max, size=(2, 2, 9, 9))
    found, expected = (stage(source, images.astype(t), device).unpacked() for t in (stored, "f4"))
    assert torch.equal(found, expected)


@pytest.mark.parametrize(
    ("most", "expected"),
    [(99, [1, 4, 4, 2]), (2, [1, 4, 2, 2, 2, 2, 2]), (1, [1, 4, 2] + [1] * 10)],
)
def test_batches_are_fitted_to_memory_and_shrink_when_it_runs_out(most, expected):
    predictor = Predictor(model(), STAND_IN)
    sizes = watched(predictor.network, most)
    found = predictor.runner(tiles(11), (32, 32))
    assert sizes == expected
    np.testing.assert_allclose(
        found, Predictor(model(), CPU).runner(tiles(11), (32, 32)), atol=1e-6
    )


def test_too_little_memory_for_one_tile_is_named():
    predictor = Predictor(model(), STAND_IN)
    watched(predictor.network, 0)
    with pytest.raises(InputError, match="one tile of 32 x 32"):
        predictor.runner(tiles(2), (32, 32))


def test_many_threads_feed_one_network_thread():
    predictor, threads = Predictor(model(), STAND_IN), set()
    predictor.network.register_forward_pre_hook(lambda *_: threads.add(threading.get_ident()))
    given = tiles(12)
    with ThreadPoolExecutor(4) as readers:
        found = readers.map(lambda i: predictor.runner(given[i : i + 3], (32, 32)), range(0, 12, 3))
    assert len(threads) == 1
    expected = Predictor(model(), CPU).runner(given, (32, 32))
    np.testing.assert_allclose(np.concatenate(list(found)), expected, atol=1e-6)


def test_only_a_norm_that_alone_takes_a_convolution_is_folded_into_it():
    class Tangled(Network):
        def __init__(self):
            super().__init__({"image": IMAGE})
            self.norms = nn.ModuleList([BatchNormAct2d(2), *(nn.BatchNorm2d(2) for _ in range(4))])
            self.convs = nn.ModuleList(nn.Conv2d(2, 2, 1) for _ in range(4))

        def logits(self, sources):
            convs, norms = self.convs, self.norms
            alone = norms[0](convs[0](sources["image"]))
            skipped = norms[1](skip := convs[1](alone)) + skip
            shared = norms[2](convs[2](skipped)) + norms[3](convs[2](alone))
            return norms[4](convs[3](shared).tanh_())

    network, batch = Tangled(), {"image": torch.randn(2, 2, 32, 32)}
    network(batch)
    ready = for_inference(network, {"image": 2})
    assert [type(norm) for norm in ready.norms] == [nn.ReLU, *[nn.BatchNorm2d] * 4]
    torch.testing.assert_close(ready(batch), network.eval()(batch))


@pytest.mark.parametrize("name", ["cuda:99", "cpu:x", "gpu", ""])
def test_a_device_that_is_not_there_is_named(name):
    with pytest.raises(InputError, match="no device"):
        Device.choose(name)


def test_windows_in_one_batch_give_the_same_answer():
    windowed = model(Architecture(encoder=None, width=4, fusion="dem"))
    one_by_one, together = (
        Predictor(windowed, device).runner(tiles(3, 128), (128, 128)) for device in (CPU, STAND_IN)
    )
    np.testing.assert_allclose(together, one_by_one, atol=1e-6)


@pytest.mark.parametrize("shape", [(8, 12), (6, 8), (2, 2)])
def test_pooling_cells_first_leaves_the_maxima(shape):
    features = torch.randn(2, 3, *shape)
    for size in (1, 2, 4):
        pool = partial(adaptive_max_pool2d, output_size=size)
        assert torch.equal(pool(_within_cells(features, 4)), pool(features))


@pytest.mark.parametrize(
    ("planned", "seconds", "compiles_at"),
    [(1000, 1, 10), (80, 1, None), (10**6, 0, None), (None, 1, 88)],
    ids=["long", "short", "bound by files", "of unknown size"],
)
def test_only_a_job_that_repays_it_is_compiled(planned, seconds, compiles_at, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda logits, dynamic: logits)
    compiling = Compilation(model().network)
    compiling.plan(planned)
    while not compiling.shapes and compiling.done < min(planned or 200, 200):
        compiling.record("shape", 1, seconds)
    assert (compiling.done if compiling.shapes else None) == compiles_at


@pytest.mark.parametrize("has_compiler", [True, False])
def test_a_network_compiles_to_one_graph_or_goes_on_without(has_compiler, monkeypatch, capsys):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        if not has_compiler:
            raise RuntimeError("Failed to find C compiler")
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(compilation, "COMPILING_SECONDS", -1)
    monkeypatch.setattr(compilation, "TIMED_PASSES", 0)
    found = Predictor(model(), STAND_IN).runner(tiles(19), (32, 32))
    assert len(graphs) == 1
    assert ("without compiling" in capsys.readouterr().err) != has_compiler
    np.testing.assert_allclose(
        found, Predictor(model(), CPU).runner(tiles(19), (32, 32)), atol=1e-6
    )


def crop(rng):
    noise = torch.from_numpy(rng.normal(size=(2, 64, 64))).float()
    return {"image": noise, "sar": noise[:1, ::2, ::2].clone(), LABELS: (noise[:1] > 1).float()}


def learner(device, loss=("bce", "dice"), turn=0.5):
    """For 4 steps of 8 crops, with every change of pixels."""
    chances = Augment(quadrant=0.5, regions=0.5, speckle=0.5, zoom=0.5, turn=turn)
    change = partial(augment, inputs=INPUTS, heads=["road"], chances=chances)
    objective = Objective(dict.fromkeys(loss, 1), {}, share=0.5)
    return Learner(
        model().network, crop, objective, Training(crops=2, crop_size=64), device, change
    )


def test_drawing_ahead_trains_the_same_weights(tmp_path):
    plain, ahead = learner(CPU), learner(STAND_IN)
    assert optimise(plain, tmp_path / "plain") == optimise(ahead, tmp_path / "ahead")
    torch.testing.assert_close(ahead.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_a_batch_that_found_no_memory_ahead_of_time_is_drawn_again():
    def draw(step):
        if step == 5 and threading.current_thread() is not threading.main_thread():
            raise torch.OutOfMemoryError
        return step

    assert list(prefetched(draw, range(2, 9))) == list(range(2, 9))


def test_a_step_stays_on_its_device_and_reads_nothing_back(monkeypatch):
    # Tensors on this device have no values, so reading one or mixing devices is an error.
    nowhere = Device(torch.device("meta"), torch.float32)
    monkeypatch.setattr(Device, "autocast", lambda _: torch.autocast("cpu", enabled=False))
    student = learner(nowhere).to("meta").train()
    batch = student.batch(8, np.random.default_rng(0), 0.5)
    assert all(pixels.is_meta for each in batch.labelled for pixels in each.values())
    assert Gradients(student, Ranks()).find(batch, 0.5).is_meta
    assert all(weight.grad.is_meta for weight in student.parameters())


def test_a_batch_that_does_not_fit_gives_the_same_gradients_in_parts():
    def gradients(most):
        # In evaluation mode no crop depends on the others, and unturned ones count alike.
        student = learner(CPU, ["bce"], turn=0)
        sizes = watched(student.network, most)
        Gradients(student, Ranks()).find(student.batch(8, np.random.default_rng(0), 0.5), 0.5)
        return sizes, [weight.grad for weight in student.parameters()]

    sizes, in_parts = gradients(3)
    assert sizes == [8, 4, 2, 2, 2, 2]
    torch.testing.assert_close(in_parts, gradients(8)[1])
    with pytest.raises(InputError, match="`crop_size` 64"):
        gradients(1)


@pytest.mark.parametrize("labelled", range(1, 9))
def test_every_part_has_labels_and_two_crops(labelled):
    parts = Batch(range(labelled), range(labelled, 8), None).parts(4)
    assert sorted(crop for p in parts for crop in (*p.labelled, *p.unlabelled)) == list(range(8))
    assert all(part.labelled and len(part) >= 2 for part in parts)


@pytest.fixture(scope="module")
def trained(project, tmp_path_factory):
    """A model trained on the best device, and its project."""
    path = project(training={"crops": 24, "crop_size": 64, "learning_rate": 0.02})
    return Model.load(train(path, tmp_path_factory.mktemp("model"))), load_project(path)


@pytest.mark.parametrize(
    ("device", "compiled"),
    [
        ("bf16 stand-in", False),
        pytest.param("cuda", False, marks=needs_cuda),
        pytest.param("cuda", True, marks=needs_cuda),
    ],
)
def test_probabilities_are_within_the_stated_tolerance(trained, device, compiled, monkeypatch):
    monkeypatch.setattr("fusion.inference.predictor.TILE", 96)
    if compiled:
        monkeypatch.setattr(compilation, "COMPILING_SECONDS", -1)
        monkeypatch.setattr(compilation, "TIMED_PASSES", 0)
    learnt, stack = trained[0], trained[1].stack
    other = Device.choose(device) if device == "cuda" else StandIn(CPU.place, torch.bfloat16)
    predictors = [Predictor(learnt, each) for each in (CPU, other)]
    expected, found = (each.layer(stack, stack.scenes[0]).values for each in predictors)
    assert bool(predictors[1].runner.compilation.shapes) == compiled
    assert np.nanmax(expected) > 0.5
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    errors = np.abs(found - expected)
    assert np.nanmean(errors) < 0.005 and np.nanquantile(errors, 0.999) < 0.05
