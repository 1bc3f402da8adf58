"""What every adapter must do. A sensor's tests inherit this and supply a `source` fixture."""

import json
import pickle

import dask.array as da
import numpy as np
import pytest
from affine import Affine
from odc.geo import CRS

from sensors import tiling
from sensors.errors import InputError
from sensors.grid import find_scenes, grid_over, reproject
from sensors.layer import band_names, band_units, grid_of
from sensors.source import adapter, open_source


class AdapterContract:
    @pytest.fixture
    def grid(self, source):
        footprints = source.footprints()
        return find_scenes(footprints, footprints[0].resolution)[0].grid

    def test_is_registered(self, source):
        assert adapter(source.sensor) is type(source)

    def test_layer_is_lazy_labelled_and_on_the_grid(self, source, grid):
        layer = source.layer(grid)
        assert isinstance(layer.data, da.Array)
        assert layer.dims[-3:] == ("band", "y", "x")
        assert grid_of(layer).shape == grid.shape
        assert grid_of(layer).transform.almost_equals(grid.transform, 1e-6)
        assert len(set(band_names(layer))) == layer.sizes["band"]
        assert all(band_units(layer))
        assert layer.dtype == layer.values.dtype == np.float32
        assert np.isfinite(layer.values).any()

    def test_chunked_equals_whole(self, source, grid):
        whole = source.layer(grid).values
        with tiling.chunked(max(grid.shape) // 3 + 1):
            pieces = source.layer(grid)
        assert pieces.data.npartitions > 1
        np.testing.assert_allclose(pieces.values, whole, rtol=1e-5, atol=1e-6)

    def test_ground_beyond_the_files_is_missing(self, source, grid):
        elsewhere = grid * Affine.translation(grid.width + 20_000 / grid.resolution.x, 0)
        fitted = source.fit([grid])
        features = source.features(elsewhere, fitted)
        assert band_names(features) == band_names(source.features(grid, fitted))
        assert np.isnan(features.values).all()

    def test_lands_on_a_coarser_grid_in_another_crs(self, source, grid):
        lon, lat = reproject(grid.extent, CRS("EPSG:4326")).centroid.coords[0]
        turned = CRS(f"+proj=tmerc +lon_0={lon + 2} +lat_0={lat} +datum=WGS84")
        other = grid_over(reproject(grid.extent, turned), 2 * grid.resolution.x)
        valid, valid_there = (np.isfinite(source.layer(g).values) for g in (grid, other))
        assert valid_there.sum() * 4 > 0.7 * valid.sum()

    def test_features_have_no_time_axis(self, source, grid):
        assert source.features(grid, source.fit([grid])).dims == ("band", "y", "x")

    def test_options_and_facts_are_json(self, source):
        options = json.loads(source.model_dump_json())
        assert open_source(source.sensor, **options).model_dump() == source.model_dump()
        assert isinstance(json.loads(json.dumps(source.describe())), dict)

    def test_can_be_sent_to_a_worker(self, source, grid):
        import cloudpickle

        layer = source.layer(grid)
        np.testing.assert_array_equal(pickle.loads(cloudpickle.dumps(layer)).values, layer.values)

    def test_unknown_option_is_refused(self, source):
        with pytest.raises(InputError, match="unknown key 'colour'"):
            open_source(source.sensor, source.path, colour="red")
