"""Comparing the results of two jobs."""

import geopandas as gpd
import numpy as np
import xarray as xr
from geopandas.testing import assert_geodataframe_equal

from sensors.raster import read_raster
from tests import killing

CHUNK = killing.TILE


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def assert_same_probabilities(folder, expected):
    for path in expected.glob("probability/*.tif"):
        found = read_raster(folder / "probability" / path.name)
        # Sums over another number of threads may round another way.
        np.testing.assert_allclose(found, read_raster(path), atol=1.01 / 254)
        assert (found != read_raster(path)).mean() < 1e-3


def assert_same_map(folder, expected):
    assert listing(folder) == listing(expected)
    assert_same_probabilities(folder, expected)
    edges = [gpd.read_file(each / "roads.gpkg", layer="edges") for each in (folder, expected)]
    assert len(edges[1]) > 3
    assert_geodataframe_equal(*edges)


def assert_same_cubes(paths, others):
    for path, other in zip(paths, others, strict=True):
        with xr.open_dataset(path) as cube, xr.open_dataset(other) as wanted:
            xr.testing.assert_identical(cube, wanted)
            assert cube["image"].notnull().any() and cube["gps"].notnull().any()
