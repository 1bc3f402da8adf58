from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_edt, gaussian_filter, shift

from fusion.inputs import Input
from fusion.training import radar
from fusion.training.augment import augment
from fusion.training.cache import LABELS
from fusion.training.losses import tolerance
from fusion.training.settings import Augment
from fusion.training.symmetries import mirror, mirror_source
from sensors.sar.scales import from_power

SAR = Input(
    sensor="sar",
    options={},
    bands=["VV", "incidence"],
    units=["power", "degree"],
    stride=1,
    mean=[-2, 35],
    spread=[0.5, 5],
)


@pytest.mark.parametrize("scale", ["power", "amplitude", "dB"])
def test_backscatter_enters_as_the_logarithm_of_power_in_any_scale(scale):
    power = np.exp(np.array([[-2, -1, np.nan]], "f4"))
    pixels = np.stack([from_power(power, scale), np.full_like(power, 45)])
    normalised = SAR.model_copy(update={"units": [scale, "degree"]}).normalise(pixels)
    np.testing.assert_allclose(normalised[:, 0], [[0, 2, np.nan], [2, 2, 2]], atol=1e-5)


def test_added_speckle_has_mean_one_and_the_variance_of_its_looks(monkeypatch):
    monkeypatch.setattr(radar, "LOOKS", (8, 8))
    monkeypatch.setattr(radar, "CALIBRATION_ERROR", 0)
    flat, rng = torch.zeros(2, 200, 200), np.random.default_rng(0)
    backscatter, incidence = radar.speckled(flat, SAR, rng)
    factor = (backscatter * 0.5).exp()
    assert (factor.mean().item(), factor.var().item()) == pytest.approx((1, 1 / 8), rel=0.03)
    assert not incidence.any()
    filtered = SAR.model_copy(update={"processing": {"speckle filter": "lee"}})
    assert not radar.speckled(flat, filtered, rng).any()


@pytest.mark.parametrize(
    ("contrast", "expected"), [(-1, (2.5, -1)), (1, (2.5, -1)), (0, (0, 0))], ids=str
)
def test_the_displacement_of_a_dark_or_a_bright_target_is_found(contrast, expected):
    def draw(rng):
        labels = (gaussian_filter(rng.normal(size=(48, 48)), 2) > 0.1).astype("f4")
        seen = contrast * shift(labels, (2.5, -1), order=1) + rng.normal(size=(2, 48, 48))
        return {"sar": torch.tensor(seen).float(), LABELS: torch.tensor(labels)[None]}

    found = radar.with_displacements({"sar": SAR}, SimpleNamespace(draw=draw))["sar"]
    assert found.displacement == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("way", list(product((False, True), repeat=3)))
def test_a_displacement_points_the_same_way_in_every_mirror_image(way):
    labels, pixels = torch.zeros(1, 32, 32), torch.zeros(2, 32, 32)
    labels[0, 10, 14] = pixels[0, 13, 13] = 1
    turned = mirror_source(pixels, SAR.model_copy(update={"displacement": (3, -1)}), *way)
    apart = (turned == 1).nonzero() - mirror(labels, ["road"], *way).nonzero()
    assert apart.tolist() == [[0, 3, -1]]


def test_keeping_the_look_direction_leaves_west_in_the_west():
    rng, corners = np.random.default_rng(0), set()
    for _ in range(20):
        crop = {"sar": torch.arange(4.0).reshape(2, 2).repeat(2, 1, 1), LABELS: torch.ones(1, 2, 2)}
        turned = augment(crop, {"sar": SAR}, ["road"], Augment(look=1), rng)["sar"]
        corners.add(tuple(turned[0].flatten().tolist()))
    assert corners == {(0, 1, 2, 3), (2, 3, 0, 1)}


def test_radar_augmentation_is_the_default_only_without_optical_imagery():
    assert Augment().settled(["sar", "gps"]) == Augment(look=0.5, speckle=0.5, zoom=0)
    assert Augment(look=1, zoom=1).settled(["sar", "optical"]) == Augment(look=1, zoom=1, speckle=0)


def test_the_tolerance_loss_fades_with_the_distance_to_the_target():
    mask = np.random.default_rng(0).random((30, 40)) < 0.01
    distance = distance_transform_edt(~mask)
    softened = np.where(distance <= 4, 1 - distance / 5, 0)
    loss = tolerance(torch.zeros(1, 1, 30, 40), torch.tensor(mask).float()[None, None])
    assert loss.item() == pytest.approx(((1 + mask) * (softened - 0.5) ** 2).mean())
