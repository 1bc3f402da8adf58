import numpy as np
import pytest

from fusion.inputs import fit_input
from sensors.errors import InputError
from sensors.source import open_source
from sensors.stack import stack_sources
from tests.rasters import utm_grid, write_raster

GRID = utm_grid()
PIXELS = np.random.default_rng(0).gamma(4, 0.02, (2, 64, 64)).astype("f4")


def stack_of(path, sensor, names, pixels=PIXELS, **options):
    write_raster(path, pixels, GRID, metadata={"descriptions": names})
    return stack_sources({"a": open_source(sensor, path, **options)})


def test_bands_in_another_order_are_put_in_the_models(tmp_path):
    trained = fit_input(stack_of(tmp_path / "a.tif", "optical", ["nir", "swir"]), "a", [GRID], {})
    swapped = stack_of(tmp_path / "b.tif", "optical", ["swir", "nir"], PIXELS[::-1])
    normalised = trained.normalise(trained.layer(swapped, "a", GRID, {}).values)
    np.testing.assert_array_equal(normalised, trained.normalise(PIXELS))
    assert (normalised.mean(), normalised.std()) == pytest.approx((0, 1), abs=0.1)


def test_a_model_of_filtered_sar_refuses_speckle(tmp_path):
    sar = ("sar", ["VV", "VH"])
    filtered = stack_of(tmp_path / "a.tif", *sar, scale="power", despeckle="boxcar")
    trained = fit_input(filtered, "a", [GRID], {})
    with pytest.raises(InputError, match=r"speckle filter 'none'.*'boxcar'"):
        trained.layer(stack_of(tmp_path / "b.tif", *sar, scale="power"), "a", GRID, {})
