import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from fusion.checkpoint import Card, Model
from fusion.device import Device
from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.presets import build_network
from fusion.project import load_project
from fusion.targets import Roads
from fusion.training import loop, unlabelled
from fusion.training.adversary import Adversary, with_entropy
from fusion.training.cache import LABELS
from fusion.training.finetune import Start
from fusion.training.ground import prepare_ground
from fusion.training.learner import Learner
from fusion.training.mixing import hide_source, paste
from fusion.training.objective import Objective
from fusion.training.regimes import SemiSupervised
from fusion.training.settings import Training
from fusion.training.train import train
from sensors.errors import InputError
from sensors.grid import lonlat_box
from sensors.source import parse_options

IMAGE = Input(
    sensor="optical", options={}, bands=["red"], units=["1"], stride=1, mean=[0], spread=[1]
)
HEIGHT = IMAGE.model_copy(update={"sensor": "elevation", "bands": ["height"], "stride": 2})
INPUTS = {"image": IMAGE, "height": HEIGHT}
TINY = Architecture(encoder=None, width=4)


def settings(**typed):
    return parse_options(Training, typed, "project.yaml")


def test_traces_are_hidden_and_never_the_radar_that_follows_them():
    inputs = {name: IMAGE.model_copy(update={"sensor": name}) for name in ("gps", "sar")}
    crop = hide_source(dict.fromkeys(inputs, torch.ones(1)), inputs, np.random.default_rng(0))
    assert [name for name in inputs if crop[name].isnan()] == ["gps"]


def stripe(rng):
    labels = torch.zeros(1, 64, 64)
    labels[:, (row := rng.integers(56)) : row + 8] = 1
    image = 2 * labels + torch.tensor(rng.normal(size=(1, 64, 64))).float()
    return {"image": image, "height": labels[:, ::2, ::2].clone(), LABELS: labels}


def learner(regime):
    """For 6 steps of 3 crops, of which the first has labelled ones only."""
    torch.manual_seed(0)
    chosen = settings(regime=regime, crops=1, crop_size=64, batch_size=3, augment={"turn": 0})
    rest = (stripe, Objective({"bce": 1}, {}, share=0.5), chosen, Device.choose("cpu"))
    plain, peer = (Learner(build_network(INPUTS, ["road"], TINY), *rest) for _ in range(2))
    peer = peer if chosen.regime.cross_pseudo else None

    def unlabelled_stripe(rng):
        return stripe(rng) | {LABELS: torch.zeros(1, 64, 64)}

    return SemiSupervised(plain, unlabelled_stripe, INPUTS, ["road"], peer)


def test_mixing_brings_a_teacher_along_and_mistakes_are_named():
    assert not settings().regime
    assert settings(regime="paste") == settings(regime={"mean-teacher": 3, "paste": 0.5})
    assert not settings(regime=["classmix", "cross-pseudo"]).regime.mean_teacher
    with pytest.raises(InputError, match="Did you mean 'mean-teacher'"):
        settings(regime="mean_teacher")
    with pytest.raises(InputError, match="not both"):
        settings(regime=["mean-teacher", "cross-pseudo"])


def test_a_teacher_follows_weights_and_statistics():
    teacher, student = torch.nn.BatchNorm2d(1), learner("mean-teacher")
    student.network = torch.nn.BatchNorm2d(1)
    student.network.weight.data.fill_(5)
    student.network.running_mean.fill_(8)
    student.average_into(teacher, memory=4 / student.settings.steps)
    assert (teacher.weight.item(), teacher.running_mean.item()) == (2, 2)


@pytest.mark.parametrize("regime", [None, "mean-teacher"])
def test_only_the_end_of_a_training_learns_the_validation_blocks(regime, tmp_path):
    def trained(final_draw, name):
        each = learner(regime)
        each.finish_with(final_draw)
        loop.optimise(each, tmp_path / name)
        return each.witness.state_dict(), each.network.state_dict()

    witness, network = trained(stripe, "alike")
    same_witness, other = trained(lambda rng: stripe(rng) | {LABELS: torch.ones(1, 64, 64)}, "not")
    torch.testing.assert_close(witness, same_witness, rtol=0, atol=0)
    assert not torch.equal(network["heads.bias"], other["heads.bias"])
    assert not torch.equal(witness["heads.bias"], learner(regime).network.heads.bias)


def test_pasting_cuts_all_sources_and_the_labels_along_one_line():
    rng = np.random.default_rng(0)
    donor = stripe(rng) | {"image": torch.ones(1, 64, 64), "height": torch.ones(1, 32, 32)}
    mixed = paste({name: torch.full_like(x, -1) for name, x in donor.items()}, donor, rng)
    taken = mixed["image"] == 1
    assert torch.equal(taken[:, ::2, 1::2], mixed["height"] == 1)
    assert torch.equal(mixed[LABELS], donor[LABELS].where(taken, -1))
    assert taken[donor[LABELS] == 1].all() and 12 <= taken[0, :, 0].sum() <= 42


def test_the_imagery_is_never_the_hidden_source():
    rng = np.random.default_rng(0)
    hidden = hide_source(stripe(rng), INPUTS, rng)
    assert hidden["height"].isnan().all() and hidden["image"].isfinite().all()
    assert hide_source(hidden, INPUTS, rng)["image"].isfinite().all()


def test_the_judge_and_the_network_each_learn_from_their_own_loss():
    in_bits = with_entropy(torch.tensor([0.5, 0.25, 1e-9]).logit().reshape(1, 1, 1, 3))[0, 1, 0]
    assert in_bits.tolist() == pytest.approx([1, 0.8113, 0], abs=1e-4)
    adversary, logits = Adversary(), torch.randn(2, 1, 64, 64, requires_grad=True)
    judging, fooling = adversary(logits[:1], logits[1:])
    fooling.backward()
    assert logits.grad[1].any() and not logits.grad[0].any()
    assert all(weight.grad is None for weight in adversary.parameters())
    logits.grad = None
    judging.backward()
    assert logits.grad is None and all(weight.grad.any() for weight in adversary.parameters())


def test_pseudo_labels_turn_with_their_crop_and_stay_off_barred_ground():
    class Oracle(torch.nn.Module):
        side_outputs = ()

        def forward(self, sources):
            return 20 * sources["image"] - 10

    rng = np.random.default_rng(0)
    crops = [stripe(rng) for _ in range(8)]
    for crop in crops:
        crop["image"], crop[LABELS] = crop[LABELS], torch.zeros(1, 64, 64)
        crop[LABELS][..., :16] = torch.nan
    for crop in learner("mean-teacher")._lesson(Oracle(), crops, rng):
        known = crop[LABELS].isfinite()
        assert known.float().mean() == 0.75
        if crop["image"].isfinite().all():
            assert torch.equal(
                (crop["image"] > crop["image"].mean())[known], crop[LABELS][known] > 0.5
            )


@pytest.mark.parametrize(
    "regime", [["paste", "adversarial"], ["cross-pseudo", "classmix"]], ids=str
)
def test_a_regime_resumes_exactly(regime, tmp_path, monkeypatch):
    unbroken, broken, resumed = (learner(regime) for _ in range(3))
    before = copy.deepcopy(unbroken)
    losses = loop.optimise(unbroken, tmp_path / "unbroken")
    for part, old in zip(unbroken.children(), before.children(), strict=True):
        assert not torch.equal(next(part.parameters()), next(old.parameters()))

    def interrupt(_, arguments):
        if arguments[1] > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    broken.register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        loop.optimise(broken, tmp_path / "broken")
    assert loop.optimise(resumed, tmp_path / "broken") == losses
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def thirds(project):
    """Keys of a project whose west is labelled and whose east is the test area."""
    loaded = load_project(project())
    grid = loaded.stack.scenes[0].grid
    west, east = (list(lonlat_box(part.extent)) for part in (grid[:, :128], grid[:, 256:]))
    labels = {"path": loaded.labels.files}
    return {"labels": labels | {"area": west}, "test": {"labels": labels, "area": east}}


def test_unlabelled_ground_is_neither_labelled_nor_tested(project, thirds, tmp_path, monkeypatch):
    loaded = load_project(project(**thirds))
    ground = prepare_ground(loaded, Roads(), loaded.stack, tmp_path)
    sampler = unlabelled.cache_unlabelled(loaded, ground, 64)
    (scene,) = sampler.scenes
    columns = np.flatnonzero(scene.read(LABELS, 0, 0, 384).isfinite()[0].any(dim=0))
    assert 128 <= columns[0] < 150 and 234 < columns[-1] < 256
    rng = np.random.default_rng(0)
    for crop in (sampler.draw(rng) for _ in range(20)):
        assert torch.equal(crop["image"][0].isnan(), crop[LABELS][0].isnan())

    monkeypatch.setattr(unlabelled, "WINDOW", 192)
    monkeypatch.setattr(unlabelled, "MAX_WINDOWS", 2)
    assert len(unlabelled.cache_unlabelled(loaded, ground, 64).scenes) == 2
    everywhere = replace(loaded.test, area=loaded.stack.scenes[0].outline, labels=None)
    with pytest.raises(InputError, match="needs unlabelled ground"):
        unlabelled.cache_unlabelled(replace(loaded, test=everywhere), ground, 64)


def start_with(inputs):
    card = Card(target="roads", architecture=TINY, heads=["road"], resolution=1, inputs=inputs)
    return Start("old.safetensors", Model(card, build_network(inputs, ["road"], TINY).eval(), {}))


def test_with_an_added_source_absent_the_answers_are_the_checkpoints():
    start = start_with({"image": IMAGE})
    inputs = start.in_order({"height": HEIGHT, "image": IMAGE})
    network = build_network(inputs, ["road", "edge"], start.architecture(Architecture())).eval()
    start.hand_on(network)
    sources = {"image": torch.randn(1, 1, 64, 64), "height": torch.full((1, 1, 32, 32), torch.nan)}
    torch.testing.assert_close(network(sources)[:, :1], start.model.network(sources))


def test_a_checkpoint_that_does_not_fit_is_refused():
    start = start_with(INPUTS)
    with pytest.raises(InputError, match="the source 'height'"):
        start.in_order({"image": IMAGE})
    with pytest.raises(InputError, match=r"red .* nir"):
        start.in_order(INPUTS | {"image": IMAGE.model_copy(update={"bands": ["nir"]})})
    with pytest.raises(InputError, match="`width: 4`"):
        start.architecture(Architecture(width=8))


def test_a_project_fine_tunes_with_one_more_source_under_a_regime(project, thirds, tmp_path):
    brief = {"crops": 2, "crop_size": 64}
    optical = {
        "image": {"sensor": "optical", "path": load_project(project()).sources["image"].files}
    }
    first = train(project(**thirds, sources=optical, training=brief), tmp_path / "a", device="cpu")
    training = brief | {
        "start": str(first),
        "pretrained_rate": 0,
        "regime": "paste",
        "heads": "edge",
    }
    path = project(**thirds, model=None, training=training)
    old, new = Model.load(first), Model.load(train(path, tmp_path / "b", device="cpu"))
    assert list(new.card.inputs) == ["image", "gps"]
    assert new.card.architecture == old.card.architecture
    assert new.card.training["start"] == "model.safetensors"
    assert new.card.training["validation"] == old.card.training["validation"]  # Learnt ground.
    for kept, weight in zip(*(m.network.decoder.parameters() for m in (new, old)), strict=True):
        assert torch.equal(kept, weight)
    with pytest.raises(InputError, match="input"):
        train(path, tmp_path / "a", overwrite=True)
