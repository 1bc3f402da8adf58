import numpy as np
import pytest
import torch

from fusion.inputs import Input
from fusion.training.augment import augment
from fusion.training.cache import LABELS
from fusion.training.fixes import disturb_fixes
from fusion.training.settings import Augment
from fusion.training.symmetries import mirror, turn, turn_source

SIZE = 64
GPS = Input(
    sensor="gps",
    options={},
    bands=["points", "trips", "speed", "interval"],
    units=["count", "count", "m/s", "s"],
    stride=1,
    mean=[0.1, 0.3, 9, 2],
    spread=[0.7, 0.9, 4, 1.5],
)
SAR = Input(sensor="sar", options={}, bands=["vv"], units=["1"], stride=1, mean=[0], spread=[1])
INPUTS = {"fine": SAR, "coarse": SAR.model_copy(update={"stride": 4})}
SUBSAMPLE, COARSEN, JITTER, OMIT = range(4)


class Only(np.random.Generator):
    """Chooses one of the four changes, and fixes the draw of its strength."""

    def __init__(self, change, strength):
        super().__init__(np.random.PCG64(0))
        self.change, self.strength = change, strength

    def random(self, size):
        return 1.0 - np.eye(4)[self.change] if size == 4 else super().random(size)

    def uniform(self, low, high, size=None):
        assert np.all((low <= np.array(self.strength)) & (np.array(self.strength) <= high))
        return np.array(self.strength)


def street(points=20):
    """Along row 32: 40 trips at 12 m/s, with fixes 30 s apart."""
    raster = np.full((4, SIZE, SIZE), np.nan, "f4")
    raster[:2] = 0
    raster[:, 32] = np.array([points, 40, 12, 30])[:, None]
    return raster


def disturbed(raster, change, strength):
    cached = torch.from_numpy(GPS.normalise(raster)).half().float()
    pixels = disturb_fixes(cached, GPS, 0.5, Only(change, strength)).numpy()
    values = pixels * np.c_[GPS.spread][..., None] + np.c_[GPS.mean][..., None]
    values[[0, 1, 3]] = np.expm1(values[[0, 1, 3]])
    is_visited = values[1] > 0.01
    np.testing.assert_allclose(values[2:, is_visited].T - (12, 30), 0, atol=0.05)
    assert np.isnan(values[2:, ~is_visited]).all()
    return values[:2]


def test_keeping_every_fix_changes_nothing():
    raster = street(points=3)
    raster[1, 32, :9], raster[0, 32, :9], raster[:, :, 60:] = 0.25, 0, np.nan
    np.testing.assert_allclose(disturbed(raster, SUBSAMPLE, 1), raster[:2], rtol=3e-3, atol=1e-3)


def test_subsampling_is_binomial():
    points, trips = disturbed(street()[:, [32] * SIZE], SUBSAMPLE, 0.25)
    np.testing.assert_allclose(points, points.round(), atol=0.05)
    assert (points.mean(), trips.mean()) == pytest.approx((5, 10), rel=0.02)
    assert points.var() == pytest.approx(20 * 0.25 * 0.75, rel=0.07)


def test_coarsening_gathers_the_fixes_on_a_lattice():
    expected = np.zeros((SIZE, SIZE))
    expected[32, ::4] = 80
    np.testing.assert_allclose(disturbed(street(), COARSEN, 0.25)[0], expected, atol=0.3)


def test_jitter_spreads_the_fixes_and_loses_none():
    by_row = disturbed(street(), JITTER, 5)[0].sum(axis=1)
    assert by_row.sum() == pytest.approx(20 * SIZE, rel=3e-3)
    assert np.average((np.arange(SIZE) - 32) ** 2, weights=by_row) == pytest.approx(25, rel=0.15)


def test_omission_leaves_a_square_without_fixes_that_is_not_missing():
    expected = street()[:2]
    expected[:, 10:42, :22] = 0
    np.testing.assert_allclose(disturbed(street(), OMIT, (10, -10)), expected, atol=0.1)


@pytest.mark.parametrize("fill", [np.nan, 0])
def test_a_crop_without_fixes_stays_as_it_is(fill):
    raster = np.full((4, SIZE, SIZE), np.nan, "f4")
    raster[:2] = fill
    pixels = torch.from_numpy(GPS.normalise(raster))
    result = disturb_fixes(pixels, GPS, 1, np.random.default_rng(0))
    torch.testing.assert_close(result, pixels, equal_nan=True)


def gaps(inputs=INPUTS, **chances):
    """Where each source is missing in 100 crops, at the coarser stride."""
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        crop = {name: torch.ones(1, *[SIZE // s.stride] * 2) for name, s in inputs.items()}
        crop[LABELS] = torch.ones(1, SIZE, SIZE)
        crop = augment(crop, inputs, ["road"], Augment(**{"drop": 0, "turn": 0} | chances), rng)
        assert crop[LABELS].isfinite().all()
        found.append([crop[n][0, :: 4 // s.stride, :: 4 // s.stride] for n, s in inputs.items()])
    return np.isnan(found)


def test_sources_lose_different_quadrants():
    missing = gaps(quadrant=True)
    by_quadrant = missing.reshape(100, 2, 2, 8, 2, 8).mean(axis=(3, 5))
    assert set(by_quadrant.flat) == {0, 1}
    assert by_quadrant.sum(axis=(2, 3)).max() == 1
    assert missing.any(axis=(2, 3)).mean() == pytest.approx(0.5, abs=0.1)


def test_clouds_cover_part_of_one_source_in_patches():
    missing = gaps(regions=1)
    cover = np.sort(missing.mean(axis=(2, 3)))
    assert not cover[:, 0].any()
    assert 0.05 < cover[:, 1].min() < 0.2 and 0.6 < cover[:, 1].max() < 0.75
    assert np.diff(missing.any(axis=1)).mean() < 0.2


def test_some_source_always_sees_the_ground():
    chances = {"drop": 0.4, "regions": 0.5, "quadrant": 1}
    assert not gaps(**chances).all(axis=1).any()
    assert not gaps({"fine": SAR}, **chances).any()


def test_the_leading_source_is_dropped_least():
    assert gaps(drop=1).all(axis=(2, 3)).mean(axis=0) == pytest.approx([0.2, 0.8], abs=0.1)


@pytest.mark.parametrize("head", ["heading", "orientation"])
def test_a_quarter_turn_is_two_mirrors(head):
    bands, pixels = ["road", f"{head}_cos2", f"{head}_sin2"], torch.rand(3, 8, 8)
    mirrored = mirror(pixels, bands, left_right=True, up_down=False, diagonal=True)
    torch.testing.assert_close(turn(pixels, bands, np.pi / 2, 1), mirrored)


def test_headings_turn_with_their_road():
    eastward = torch.zeros(3, SIZE, SIZE)
    eastward[:2, 30:34] = 1
    turned = turn(eastward, ["road", "heading_cos2", "heading_sin2"], np.pi / 4, 1)
    assert turned[:, 16, 47].tolist() == pytest.approx([1, 0, 1], abs=1e-5)  # To the north-east.
    assert turned[0, 16, 16] == 0 and turned[:, 0, 0].isnan().all()


def test_an_enlarged_building_is_taller_too():
    height = GPS.model_copy(
        update={"sensor": "elevation", "bands": ["height"], "mean": [2], "spread": [4]}
    )
    metres = torch.zeros(1, SIZE, SIZE)
    metres[:, 24:40, 24:40] = 5
    enlarged = turn_source((metres - 2) / 4, height, 0, 2) * 4 + 2
    assert (enlarged.min(), enlarged.max()) == pytest.approx((0, 10))
    assert (enlarged > 5).sum() == 32**2


def test_a_turned_radar_keeps_its_displacement():
    radar = GPS.model_copy(update={"sensor": "sar", "bands": ["VH"], "displacement": (2, 3)})
    labels = torch.zeros(1, SIZE, SIZE)
    labels[:, 20:26, 30:44] = 1
    turned = turn_source(labels.roll((2, 3), (1, 2)), radar, np.pi / 2, 1).nan_to_num()
    torch.testing.assert_close(turned, turn(labels, ["road"], np.pi / 2, 1).roll((2, 3), (1, 2)))
