from pathlib import Path

import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr

from sensors import tiling
from sensors.cube import CubeOptions, build_cube, write_cube
from sensors.errors import InputError
from sensors.layer import band_names, band_units
from sensors.saved_cube import read_acquisitions, sensors_in
from sensors.source import open_source
from sensors.stack import stack_sources
from tests.rasters import utm_grid, write_raster
from tests.sensors.contract import AdapterContract

GRID = utm_grid(24, 24, 10)
FORMAT_1 = Path(__file__).with_name("cube-format-1.nc")
"""Simulated by `simulated_stack`. Never write it again: every release must open it."""
OPTIONS = {"optical": {"bands": [3, 1]}, "sar": {"units": "dB", "despeckle": "lee"}}


def simulated_stack(folder, **options):
    rng = np.random.default_rng(0)
    for day in ("2024-05-02", "2024-05-12", "2024-09-01"):
        pixels = rng.integers(1, 9, (3, 24, 24), np.uint16) * (rng.random((24, 24)) > 0.3)
        write_raster(folder / "s2" / f"{day}.tif", pixels, GRID)
    for day, orbit in (("0424", 53570), ("0506", 53745), ("0530", 54095)):
        name = f"S1A_IW_GRDH_1SDV_2024{day}T170000_2024{day}T170025_0{orbit}_068A1B_ABCD"
        power = rng.gamma(4, 0.02, (24, 24)).astype(np.float32)
        write_raster(folder / "s1" / name / "VV.tif", power, GRID)
    sources = {
        "radar": open_source("sar", folder / "s1", scale="power", **options.get("sar", {})),
        "image": open_source("optical", folder / "s2", **options.get("optical", {})),
    }
    return stack_sources(sources)


def cube_of(stack, **options):
    return build_cube(stack, stack.scenes[0], CubeOptions(**options))


class TestSavedCube(AdapterContract):
    @pytest.fixture
    def source(self):
        return open_source("optical", FORMAT_1)


def test_dates_pair_within_the_tolerance(tmp_path):
    stack = simulated_stack(tmp_path)
    cube = cube_of(stack)
    state, orbit = stack.sources["radar"].series[1].track
    assert state and orbit
    assert cube["radar_orbit_state"].values.tolist() == [state, state, ""]
    paired = np.array(["2024-05-06T17", "2024-05-06T17", "NaT"], "M8[ns]")
    np.testing.assert_array_equal(cube["radar_time"], paired)
    assert cube["radar_relative_orbit"].values.tolist() == [orbit, orbit, 0]
    np.testing.assert_array_equal(cube["radar"][0], stack.layer("radar", GRID)[1])
    assert cube["radar"][2].isnull().all()
    assert cube.sizes["radar_unpaired_time"] == 2
    assert cube_of(stack, tolerance_days=5)["radar_time"].isnull().values.tolist() == [0, 1, 1]


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_a_saved_cube_opens_anywhere_and_gives_the_same_features(tmp_path, suffix):
    stack = simulated_stack(tmp_path, **OPTIONS)
    with tiling.chunked(13):
        path = write_cube(cube_of(stack), tmp_path / f"cube{suffix}")
    with xr.open_dataset(path) as plain:
        assert plain.rio.crs.to_epsg() == plain["radar"].rio.crs.to_epsg() == 32633
        assert plain.rio.transform() == GRID.transform
        assert (plain["radar"].units, plain.attrs["reference"]) == ("dB", stack.reference)
    for name, original in stack.sources.items():
        saved = open_source(original.sensor, path, **OPTIONS[original.sensor]).features(GRID, {})
        expected = stack.features(name, GRID, {})
        np.testing.assert_allclose(saved, expected, 1e-5)
        assert (band_names(saved), band_units(saved)) == (
            band_names(expected),
            band_units(expected),
        )


def test_format_1_still_opens(tmp_path):
    for name, source in (stack := simulated_stack(tmp_path)).sources.items():
        saved = open_source(source.sensor, FORMAT_1).layer(GRID)
        np.testing.assert_array_equal(saved, stack.layer(name, GRID))
        np.testing.assert_array_equal(saved["time"], stack.layer(name, GRID)["time"])


def test_readers_of_one_netcdf_file_may_come_and_go():
    """With a handle each, HDF5 crashes the process."""
    held = []
    for _ in range(4):
        held = [*held[-1:], read_acquisitions(FORMAT_1, "optical")]
        assert sensors_in(FORMAT_1) == {"radar": "sar", "image": "optical"}
    assert held[0][0].read(GRID).notnull().any()


def test_undated_sources_and_choosing_a_variable(tmp_path):
    paths = [write_raster(tmp_path / f"{n}.tif", np.full((24, 24), n, "u1"), GRID) for n in (1, 2)]
    stack = stack_sources(
        {"a": open_source("optical", paths[0]), "b": open_source("optical", paths[1])}
    )
    path = write_cube(cube_of(stack), tmp_path / "cube.zarr")
    with pytest.raises(InputError, match=r"holds a \(optical\), b \(optical\).*`variable`"):
        open_source("optical", path).footprints()
    np.testing.assert_array_equal(
        open_source("optical", path, variable="b").layer(GRID), np.full((1, 24, 24), 2)
    )
    with pytest.raises(InputError, match="already uses the name 'x'"):
        cube_of(stack_sources({"x": stack.sources["a"]}))


def test_a_later_format_is_refused(tmp_path):
    with xr.open_dataset(FORMAT_1) as cube:
        cube.assign_attrs(geofuse_cube=2).to_netcdf(tmp_path / "cube.nc")
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        open_source("optical", tmp_path / "cube.nc").footprints()


def test_a_failed_write_leaves_nothing(tmp_path):
    cube = cube_of(simulated_stack(tmp_path))
    (tmp_path / "s2" / "2024-09-01.tif").unlink()
    with pytest.raises(InputError, match="2024-09-01"):
        write_cube(cube, tmp_path / "out" / "cube.zarr")
    assert not (tmp_path / "out" / "cube.zarr").exists()


def test_the_real_sentinel_sample(data, tmp_path):
    folder = data / "samples/ssl4eo-s12-sample"
    sources = {
        "s2": open_source("optical", folder / "s2a"),
        "s1": open_source("sar", folder / "s1", scale="dB"),
    }
    cube = xr.open_zarr(write_cube(cube_of(stack_sources(sources)), tmp_path / "cube.zarr"))
    days = [cube[axis].dt.strftime("%m-%d").values.tolist() for axis in ("time", "s1_time")]
    assert days == [["06-04", "08-13"], ["06-07", "09-03"]]
    assert {*cube["s2_units"].values, *cube["s1_units"].values} == {"reflectance", "power"}
    assert np.nanmedian(cube["s2"].sel(s2_band="B04")[0]) == pytest.approx(0.109, abs=0.003)
    assert -14 < 10 * np.log10(np.nanmedian(cube["s1"].sel(s1_band="VV"))) < -8


def test_a_saved_cube_is_neither_moved_nor_filtered_again(tmp_path):
    path = write_cube(cube_of(simulated_stack(tmp_path, **OPTIONS)), tmp_path / "cube.zarr")
    stack = stack_sources({sensor: open_source(sensor, path) for sensor in OPTIONS})
    assert str(stack.shifts["sar"]) == "not measured: saved in one cube with the reference"
    assert all(source.recognises(str(path)) for source in stack.sources.values())
    with pytest.raises(InputError, match="saved with `despeckle: lee`, not frost"):
        open_source("sar", path, despeckle="frost").footprints()


def test_a_composite_of_all_dates_pairs_whatever_the_tolerance(tmp_path):
    stack = simulated_stack(tmp_path, optical={"period": "all"}, sar={"period": "all"})
    assert cube_of(stack, tolerance_days=1)["radar"].notnull().all()


def test_saved_composites_survive_the_dates_they_were_made_with(tmp_path):
    dates = ["2024-05-10", "2024-09-30"]
    stack = simulated_stack(tmp_path, optical={"period": "month", "dates": dates})
    path = write_cube(cube_of(stack), tmp_path / "cube.zarr")
    saved = open_source("optical", path, dates=dates)
    assert saved.describe()["dates"] == ["2024-05-10", "2024-09-01"]


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_sensors_that_are_not_read_back_say_so(tmp_path, suffix):
    path = write_cube(cube_of(simulated_stack(tmp_path)), tmp_path / f"cubes/a{suffix}")
    for sensor in ("lidar", "elevation", "gps"):
        for named in (path, path.parent, path.with_stem("*")):
            with pytest.raises(InputError, match=f"saved cube, from which {sensor} is not read"):
                open_source(sensor, named).footprints()
