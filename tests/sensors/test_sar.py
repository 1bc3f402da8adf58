import numpy as np
import pytest

from sensors.source import open_source
from tests.rasters import utm_grid, write_raster
from tests.sensors.contract import AdapterContract

GRID = utm_grid(48, 48, 10)


def speckle(mean=0.1, seed=0, looks=4, shape=GRID.shape):
    return np.random.default_rng(seed).gamma(looks, mean / looks, shape).astype("float32")


class TestOneRaster(AdapterContract):
    @pytest.fixture
    def source(self, tmp_path):
        path = write_raster(tmp_path / "radar.tif", np.sqrt(speckle()), GRID)
        return open_source("sar", path, scale="amplitude")
