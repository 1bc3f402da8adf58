import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sensors import tiling
from sensors.blending import Tiles, blend_tiles
from sensors.layer import as_layer
from tests.rasters import utm_grid


def noise(grid):
    return as_layer(np.random.default_rng(0).random((1, *grid.shape), np.float32), grid, ["a"])


@given(st.integers(1, 200), st.integers(1, 200), st.integers(32, 200), st.sampled_from([32, 64]))
def test_weights_add_up_to_one_and_coarse_layers_line_up(height, width, chunk, overlap):
    def mean(tiles):
        return [(fine + coarse.repeat(4, 1).repeat(4, 2)) / 2 for fine, coarse in tiles]

    tiles = Tiles(utm_grid(height, width), 64, overlap)
    layers = [noise(tiles.cover), noise(tiles.cover.zoom_out(4))]
    with tiling.chunked(chunk):
        result = blend_tiles(mean, layers, tiles, ["mean"])
    expected = mean([[layer.values for layer in layers]])[0][:, :height, :width]
    np.testing.assert_allclose(result, expected, atol=5e-5)


def test_tiles_that_disagree_fade_into_each_other_whatever_the_chunk_size():
    def own_corner(tiles):
        return [np.full_like(pixels, pixels[0, 20, 20]) for (pixels,) in tiles]

    tiles, results = Tiles(utm_grid(250, 190), 64, 32), []
    for chunk in (64, 128, 1000):
        with tiling.chunked(chunk):
            results.append(blend_tiles(own_corner, [noise(tiles.cover)], tiles, ["a"]).values[0])
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])
    assert np.ptp(results[0]) > 0.4
    assert max(np.abs(np.diff(results[0], axis=axis)).max() for axis in (0, 1)) < 1 / 16
