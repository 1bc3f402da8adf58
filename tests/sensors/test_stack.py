import numpy as np
import pytest
from scipy import ndimage

from sensors import tiling
from sensors.errors import InputError
from sensors.layer import grid_of
from sensors.optical import Optical
from sensors.source import open_source
from sensors.stack import stack_sources
from tests.rasters import NORTH, WEST, utm_grid, write_raster

GROUND = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 128)), 2).astype("f4")


class Radar(Optical):
    sensor = "radar"


def ground(path, *, east=0.0, north=0.0, resolution=1.0):
    grid = utm_grid(128, 128, resolution, WEST + east, NORTH + north)
    return open_source("optical", write_raster(path, GROUND, grid))


def test_the_finest_source_is_the_reference(tmp_path):
    sources = {
        "coarse": ground(tmp_path / "c.tif", resolution=4),
        "fine": ground(tmp_path / "f.tif"),
    }
    stack = stack_sources(sources)
    assert (stack.reference, stack.resolution) == ("fine", 1)
    assert [scene.grid for scene in stack.scenes] == [utm_grid(128, 128)]
    assert list(stack.shifts) == ["coarse"]


def test_imagery_stays_put_whatever_the_order_of_equals(tmp_path):
    radar = Radar(path=ground(tmp_path / "radar.tif", east=3).path)
    stack = stack_sources({"radar": radar, "image": ground(tmp_path / "image.tif")})
    assert stack.reference == "image"
    assert stack.shifts["radar"].east == pytest.approx(-3, abs=0.1)


class Cloud(Optical):
    sensor = "cloud"


@pytest.mark.parametrize(("pixel", "anchor"), [(1, "image"), (4, "cloud")])
def test_sharp_imagery_stays_under_its_labels_beside_a_finer_cloud(tmp_path, pixel, anchor):
    fine = utm_grid(256, 256, pixel / 2, WEST + 5 * pixel)
    path = write_raster(tmp_path / "cloud.tif", GROUND.repeat(2, 0).repeat(2, 1), fine)
    image = ground(tmp_path / "image.tif", resolution=pixel)
    stack = stack_sources({"cloud": Cloud(path=path), "image": image})
    assert (stack.reference, stack.resolution, stack.anchor) == ("cloud", pixel / 2, anchor)
    assert stack.move(anchor) == (0, 0)
    assert np.subtract(stack.move("image"), stack.move("cloud")) == pytest.approx(
        (5 * pixel, 0), abs=0.3
    )


def test_a_shifted_source_is_read_into_place(tmp_path):
    off = ground(tmp_path / "off.tif", east=4.3, north=-6)
    stack = stack_sources({"image": ground(tmp_path / "image.tif"), "off": off})
    grid = stack.scenes[0].grid
    for layer in (stack.layer("off", grid), stack.features("off", grid, {})):
        assert grid_of(layer) == grid
        assert layer.values[0] == pytest.approx(GROUND, abs=0.1 * float(GROUND.std()))
        assert layer.attrs["coregistered_to"] == "image"
        assert layer.attrs["shift_north"] == pytest.approx(6, abs=0.1)
    assert grid_of(stack.layer("off", grid.zoom_out(4))) == grid.zoom_out(4)
    with tiling.chunked(40):
        np.testing.assert_array_equal(stack.layer("off", grid), layer)


def test_a_source_that_lines_up_keeps_its_very_pixels(tmp_path):
    stack = stack_sources({name: ground(tmp_path / f"{name}.tif") for name in "ab"})
    assert stack.shifts["b"].verdict == "lines up"
    np.testing.assert_array_equal(stack.layer("b", stack.scenes[0].grid)[0], GROUND)


def test_coregistration_can_be_turned_off(tmp_path):
    sources = {"a": ground(tmp_path / "a.tif"), "b": ground(tmp_path / "b.tif", east=4)}
    stack = stack_sources(sources, coregister=False)
    assert stack.shifts == {}
    np.testing.assert_array_equal(stack.layer("b", stack.scenes[0].grid)[0, :, 4:], GROUND[:, :-4])


def test_only_the_area_is_measured(tmp_path):
    for place, error in enumerate((4, -4)):
        ground(tmp_path / f"a/{place}.tif", east=1000 * place)
        ground(tmp_path / f"b/{place}.tif", east=1000 * place + error)
    sources = {name: open_source("optical", tmp_path / name) for name in "ab"}
    assert not stack_sources(sources).shifts["b"].applied
    area = utm_grid(128, 128, west=WEST + 1000).extent.to_crs("EPSG:4326")
    assert stack_sources(sources, area=area).shifts["b"].east == pytest.approx(4, abs=0.1)


def test_a_source_elsewhere_is_an_error(tmp_path):
    sources = {"a": ground(tmp_path / "a.tif"), "b": ground(tmp_path / "b.tif", east=9000)}
    with pytest.raises(InputError, match=r"b\.tif.*does not overlap the source 'a'"):
        stack_sources(sources)


def test_a_resolution_in_degrees_is_an_error(tmp_path):
    with pytest.raises(InputError, match="metres, not degrees"):
        stack_sources({"a": ground(tmp_path / "a.tif")}, resolution=1e-5)
