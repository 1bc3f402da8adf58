import numpy as np
import pytest
import torch

from fusion.training.heads import BANDS, road_heads
from fusion.training.symmetries import mirror
from sensors import tiling
from sensors.layer import as_layer
from tests.rasters import utm_grid

ALL = [band for bands in BANDS.values() for band in bands]


def heads_of(mask, resolution=1.0):
    surface = as_layer(mask[None].astype("f4"), utm_grid(*mask.shape, resolution), ["label"])
    return dict(zip(ALL, road_heads(surface, ALL).values, strict=True))


def t_junction():
    mask = np.zeros((96, 128))
    mask[28:35] = mask[28:, 58:65] = 1
    mask[:, 110:] = np.nan
    return mask


def test_the_heads_of_a_t_junction():
    heads = heads_of(mask := t_junction())
    assert np.flatnonzero(heads["edge"][:, 20]).tolist() == [27, 28, 34, 35]
    assert np.flatnonzero(heads["edge"][:, 109]).tolist() == [27, 28, 34, 35]
    assert heads["centreline"][:, [20, 105]].argmax(axis=0).tolist() == [31, 31]
    assert heads["centreline"][:, 20].sum() == pytest.approx(2, abs=0.1)
    disc = np.argwhere(heads["junction"] == 1)
    assert len(disc) == pytest.approx(np.pi * 5**2, rel=0.1)
    np.testing.assert_allclose(disc.mean(axis=0), (31, 61), atol=2)
    direction = np.stack([heads["orientation_cos2"], heads["orientation_sin2"]])
    np.testing.assert_allclose(direction[:, [29, 80], [20, 63]].T, [(1, 0.5), (0, 0.5)], atol=0.04)
    assert (np.isfinite(direction) == (mask == 1)).all()
    for head in ("junction", "centreline", "edge"):
        assert (np.isnan(heads[head]) == np.isnan(mask)).all()


def test_junctions_are_five_metres_on_any_grid():
    disc = np.nansum(heads_of(t_junction(), resolution=0.5)["junction"])
    assert disc == pytest.approx(np.pi * 10**2, rel=0.05)


def test_heads_do_not_depend_on_the_chunks():
    with tiling.chunked(31):
        chunked = heads_of(t_junction())
    np.testing.assert_equal(chunked, heads_of(t_junction()))


def test_ground_without_roads_has_empty_heads():
    heads = heads_of(np.zeros((32, 32)))
    assert not np.any([heads["junction"], heads["centreline"], heads["edge"]])
    assert np.isnan(heads["orientation_cos2"]).all()


@pytest.mark.parametrize("symmetry", range(8))
def test_orientation_turns_with_the_image(symmetry):
    rows, columns = np.indices((97, 97)) - 48
    angle = np.radians(25)
    mask = np.abs(rows * np.cos(angle) + columns * np.sin(angle)) < 3.5
    bands = ["road", *BANDS["orientation"]]
    heads = heads_of(mask) | {"road": mask.astype("f4")}
    pixels = torch.from_numpy(np.stack([heads[band] for band in bands]))
    np.testing.assert_allclose(pixels[1:, 48, 48] * 2 - 1, (0.643, 0.766), atol=0.06)
    turned = mirror(pixels, bands, *(bool(symmetry & bit) for bit in (1, 2, 4)))
    drawn = heads_of(turned[0].numpy())
    np.testing.assert_allclose(turned[1:, 48, 48], [drawn[b][48, 48] for b in bands[1:]], atol=0.06)
