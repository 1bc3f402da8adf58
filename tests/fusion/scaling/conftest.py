import numpy as np
import pytest

from fusion.predict import predict
from fusion.training import train as training
from sensors.raster import RasterFile
from sensors.source import open_source
from tests import killing
from tests.fusion.scaling.results import CHUNK
from tests.rasters import write_raster


@pytest.fixture(scope="module", autouse=True)
def small_tiles():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fusion.inference.predictor.TILE", killing.TILE)
        patch.setattr("fusion.inference.predictor.MARGIN", killing.MARGIN)
        yield


@pytest.fixture(scope="module")
def model(project, tmp_path_factory):
    brief = {"crops": 60, "crop_size": 64, "learning_rate": 0.01}
    return training.train(project(training=brief), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def sources(town, tmp_path_factory):
    """Two scenes, of 2 x 3 tiles and of one, that lie 190 m apart."""
    folder = tmp_path_factory.mktemp("images")
    grid = RasterFile.open(town / "train/roads.tif").grid
    whole = open_source("optical", town / "train/image").layer(grid)
    for name, window in {"a": np.s_[:130, :280], "b": np.s_[320:, :96]}.items():
        pixels = np.nan_to_num(whole.values[:, *window]).astype("u1")
        write_raster(folder / f"{name}.tif", pixels, grid[window], photometric="rgb")
    return {"image": folder, "gps": town / "train/gps.csv.gz"}


@pytest.fixture(scope="module")
def expected(model, sources, tmp_path_factory):
    return predict(model, sources, tmp_path_factory.mktemp("threads"), chunk_size=CHUNK)


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of a function."""

    def count(owner, name):
        made, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: made.append(None) or real(*a, **k))
        return made

    return count
