import json
from datetime import datetime, timedelta

import numpy as np
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox

from sensors.cube import build_cube, write_cube
from sensors.errors import InputError
from sensors.grid import find_scenes
from sensors.layer import band_names, band_units
from sensors.sar import Sar, despeckle, despeckle_file
from sensors.source import open_source
from sensors.stack import stack_sources
from tests.rasters import WEST, utm_grid, write_raster
from tests.sensors.contract import AdapterContract

GRID = utm_grid(48, 48, 10)
SCALES = {"power": np.asarray, "amplitude": np.sqrt, "dB": lambda power: 10 * np.log10(power)}
ROME = "samples/s1-safe/S1B_IW_GRDH_1SDV_20211223T051122_20211223T051147_030148_039993_5371.SAFE"


def speckle(mean=0.1, seed=0):
    return np.random.default_rng(seed).gamma(4, mean / 4, GRID.shape).astype("float32")


def write(path, pixels=None, *, unit=None, names=None, grid=GRID, **profile):
    pixels = speckle() if pixels is None else np.asarray(pixels)
    count = pixels.size // speckle().size
    metadata = {"units": [unit or ""] * count, "descriptions": names or [""] * count}
    return write_raster(path, pixels, grid, metadata=metadata | profile.pop("tags", {}), **profile)


def layer(path, grid=GRID, **options):
    return open_source("sar", path, **options).layer(grid)


def own_layer(source):
    footprints = source.footprints()
    return source.layer(find_scenes(footprints, footprints[0].resolution)[0].grid)


def write_series(folder):
    """Three dates of one Sentinel-1 track and two of another."""
    stamps = ["0607T010800", "0619T010801", "0701T010801", "0903T131212", "0915T131212"]
    for seed, stamp in enumerate(stamps):
        for band, mean in {"VV": 0.1, "VH": 0.02}.items():
            name = f"S1A_IW_2020{stamp}_DVP_RTC10_G_gpuned_03DB_{band}.tif"
            write(folder / name, speckle(mean, seed))
    return folder


class TestOneRaster(AdapterContract):
    @pytest.fixture
    def source(self, tmp_path):
        return open_source("sar", write(tmp_path / "a.tif", np.sqrt(speckle())), scale="amplitude")


class TestFilteredSeries(AdapterContract):
    @pytest.fixture
    def source(self, tmp_path):
        return open_source("sar", write_series(tmp_path), despeckle="lee", units="db")


@pytest.mark.parametrize("stored", SCALES)
@pytest.mark.parametrize("units", SCALES)
def test_pixels_are_averaged_in_power_and_converted_last(stored, units, tmp_path):
    path = write(tmp_path / "a.tif", SCALES[stored](speckle()), unit=stored)
    found = layer(path, utm_grid(12, 12, 40), units=units)
    expected = SCALES[units](speckle().reshape(12, 4, 12, 4).mean(axis=(1, 3)))
    np.testing.assert_allclose(found[0], expected, rtol=1e-5)
    assert band_units(found) == [units]


@pytest.mark.parametrize(
    ("name", "labels", "scale"),
    [
        ("a.tif", {"unit": "intensity"}, "power"),
        ("a.tif", {"names": ["Amplitude_VV"]}, "amplitude"),
        ("a.tif", {}, "dB"),
        ("S1A_IW_20200607T010800_DVP_RTC30_G_gauned_0A1B_VV.tif", {}, "amplitude"),
        ("S1A__IW___A_20150222T170750_VV_gamma0-rtc.tif", {}, "power"),
    ],
)
def test_a_scale_that_the_file_settles_needs_no_option(name, labels, scale, tmp_path):
    found = layer(write(tmp_path / name, SCALES[scale](speckle()), **labels))
    np.testing.assert_allclose(found.squeeze(), speckle(), rtol=1e-5)


@pytest.mark.parametrize("name", ["a.tif", "power.tif", "sigma0_vv.tif"])
def test_an_ambiguous_scale_is_asked_for(name, tmp_path):
    with pytest.raises(InputError, match=f"{name} does not say .* `scale: power`"):
        layer(write(tmp_path / name))


@pytest.mark.parametrize(
    ("pixels", "unit", "scale", "message"),
    [
        (SCALES["dB"](speckle()), None, "power", "100% of its values are negative"),
        (SCALES["dB"](speckle()), "amplitude", None, "says that it is in amplitude, but"),
        (speckle(), None, "db", "hardly ever negative"),
        (100 * SCALES["dB"](speckle()), None, "db", "its values run from"),
        (speckle(), "power", "amplitude", "but the scale given is amplitude"),
        (speckle(), None, "decibel", "Unknown scale"),
    ],
)
def test_a_contradicted_scale_is_refused(pixels, unit, scale, message, tmp_path):
    with pytest.raises(InputError, match=message):
        layer(write(tmp_path / "a.tif", pixels, unit=unit), scale=scale)


def test_the_option_overrules_a_tag_that_the_values_contradict(tmp_path):
    path = write(tmp_path / "a.tif", SCALES["dB"](speckle()), unit="power")
    np.testing.assert_allclose(layer(path, scale="db")[0], speckle(), rtol=1e-5)


def test_scale_tags_come_before_the_decibels(tmp_path):
    stored = np.rint(100 * SCALES["dB"](speckle())).astype("int16")
    path = write(tmp_path / "a.tif", stored, tags={"scales": [0.01]})
    np.testing.assert_allclose(layer(path)[0], speckle(), rtol=2e-3)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("fill", [0, -9999, -np.inf, np.nan])
def test_a_margin_without_a_nodata_tag_is_missing(scale, fill, tmp_path):
    pixels = SCALES[scale](speckle())
    pixels[:, :44] = fill
    found = layer(write(tmp_path / "a.tif", pixels), scale=scale).values[0]
    assert np.isnan(found[:, :44]).all()
    np.testing.assert_allclose(found[:, 44:], speckle()[:, 44:], rtol=1e-5)


def test_a_sliver_that_the_sample_misses_is_still_asked_about(tmp_path):
    pixels, grid = np.zeros((4, 4096), "float32"), utm_grid(4, 4096, 10)
    pixels[:, 0] = 0.1
    with pytest.raises(InputError, match="does not say"):
        layer(write_raster(tmp_path / "a.tif", pixels, grid), grid).compute()


def test_a_blank_tile_needs_no_scale(tmp_path):
    write(tmp_path / "a.tif", SCALES["dB"](speckle()))
    write(tmp_path / "b.tif", 0 * speckle(), grid=utm_grid(48, 48, 10, west=WEST + 480))
    assert np.isfinite(layer(tmp_path, utm_grid(48, 96, 10))).mean() == 0.5


@pytest.mark.parametrize("pattern", ["{}.tif", "scene_{}.tif", "{}/001.tif"])
def test_a_file_for_each_polarisation(pattern, tmp_path):
    write(tmp_path / pattern.format("vh"), speckle(0.02))
    write(tmp_path / pattern.format("vv"), speckle(0.1))
    write(tmp_path / "scene_inc_map.tif", speckle(35))
    found = layer(tmp_path, scale="power")
    assert band_names(found) == ["VV", "VH"]
    np.testing.assert_array_equal(found, [speckle(0.1), speckle(0.02)])
    assert band_names(layer(tmp_path, scale="power", polarisations=["vh"])) == ["VH"]
    with pytest.raises(InputError, match="expected VV, HH"):
        layer(tmp_path, scale="power", polarisations=["VV", "HH"])


def test_bands_of_one_file_are_chosen_or_named(tmp_path):
    pixels = [*SCALES["dB"](np.array([speckle(0.02), speckle(0.1)])), speckle(35)]
    named = layer(write(tmp_path / "a.tif", pixels, names=["VH", "VV", "angle"]))
    np.testing.assert_allclose(named, [speckle(0.1), speckle(0.02)], rtol=1e-5)
    unnamed = write(tmp_path / "b.tif", pixels)
    with pytest.raises(InputError, match="does not say"):
        layer(unnamed)
    assert layer(unnamed, bands=[2, 1], polarisations=["VV", "VH"]).equals(named)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"unit": "power"}, {"unit": "amplitude"}, "cannot mix scales"),
        ({"names": ["Sigma0_VV power"]}, {"names": ["Gamma0_VV power"]}, "mix calibrations"),
        ({"unit": "power"}, {"unit": "power", "names": ["VV"]}, "common `polarisations`"),
        ({"unit": "power"}, {"unit": "power", "grid": GRID}, "nothing tells them apart"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(first, second, message, tmp_path):
    write(tmp_path / "a.tif", **first)
    write(tmp_path / "b.tif", **{"grid": utm_grid(48, 48, 10, west=WEST + 480)} | second)
    with pytest.raises(InputError, match=message):
        layer(tmp_path)


def test_complex_pixels_are_detected_before_they_are_resampled(tmp_path):
    phase = np.exp(1j * np.random.default_rng(0).uniform(0, 7, GRID.shape))
    found = layer(write(tmp_path / "a.tif", (3 * phase).astype("complex64")), utm_grid(12, 12, 40))
    np.testing.assert_allclose(found, 9, rtol=1e-5)
    assert found.attrs["calibration"] == "uncalibrated"


def test_quegan_joins_only_the_dates_of_one_track(tmp_path):
    plain = layer(write_series(tmp_path))
    assert list(plain["relative_orbit"]) == [107, 107, 107, 173, 173]
    assert list(plain["orbit_state"][2:4]) == ["descending", "ascending"]
    found = layer(tmp_path, despeckle={"filter": "quegan", "size": 5})
    for dates in (np.s_[:3], np.s_[3:]):
        np.testing.assert_array_equal(
            found[dates], despeckle(plain[dates], filter="quegan", size=5)
        )
    with pytest.raises(InputError, match="no two dates from one pass"):
        layer(tmp_path, despeckle="quegan", dates=["2020-07-01", "2020-09-03"])


@pytest.mark.parametrize(
    ("place", "time", "track"),
    [
        ((73.3, 30.5), datetime(2020, 6, 7, 1, 8), ("descending", 107)),
        ((73.3, 30.5), datetime(2020, 9, 3, 13, 12), ("ascending", 173)),
        ((13.5, 42), datetime(2021, 12, 23, 5, 11), ("descending", 22)),
    ],
)
def test_later_satellites_get_their_track_from_time_and_place(tmp_path, place, time, track):
    """The passes are those of real products, flown again whole days later."""
    grid = GeoBox(GRID.shape, Affine(1e-4, 0, place[0], 0, -1e-4, place[1]), "EPSG:4326")
    for satellite, days in (("S1C", 1800), ("S1C", 1806), ("S1D", 2207)):
        name = f"{satellite}_IW_{time + timedelta(days):%Y%m%dT%H%M%S}_VV.tif"
        write(tmp_path / name, unit="power", grid=grid)
    assert [each.track for each in open_source("sar", tmp_path).series] == [track] * 3


def test_composites_are_made_in_power(tmp_path):
    source = open_source(
        "sar", write_series(tmp_path), composite="mean", units="dB", relative_orbit=107
    )
    expected = SCALES["dB"](np.mean([speckle(0.1, seed) for seed in range(3)], axis=0))
    np.testing.assert_allclose(source.features(GRID, {})[0], expected, rtol=1e-5)


def test_a_folder_of_pyrosar_outputs_is_a_series(tmp_path):
    for stem in ("S1A__IW___A_20150222T170750", "S1A__IW___A_20150306T170750"):
        for band in ("VV_gamma0-rtc_db", "VH_gamma0-rtc_db", "VV_sigma0-elp_db"):
            write(tmp_path / stem / f"{stem}_{band}.tif", SCALES["dB"](speckle()))
        write(tmp_path / stem / f"{stem}_localIncidenceAngle.tif", speckle(35))
    with pytest.raises(InputError, match="mix calibrations"):
        layer(tmp_path)
    found = layer(tmp_path, calibration="gamma0")
    assert (found.shape[:2], found.attrs["calibration"]) == ((2, 2), "gamma0 flattened")
    assert list(found["relative_orbit"]) == [117, 117]
    np.testing.assert_allclose(found[1, 1], speckle(), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"despeckle": "leee"}, "Did you mean 'lee'"),
        ({"despeckle": {"sise": 5}}, "Did you mean 'size'"),
        ({"despeckle": "multilook"}, "coarser `resolution`"),
        ({"dem": "dem.tif"}, "already on a map grid"),
        ({"calibration": "beta0"}, "cannot be calibrated again"),
        ({"bands": [2]}, "bands 1 to 1"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        layer(write(tmp_path / "a.tif", names=["Sigma0_VV"], unit="power"), **options)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_a_saved_cube_is_not_filtered_twice(suffix, tmp_path):
    def saved(name, **options):
        stack = stack_sources({"radar": open_source("sar", tmp_path / "in", **options)})
        return write_cube(build_cube(stack, stack.scenes[0]), tmp_path / f"{name}{suffix}")

    expected = layer(write_series(tmp_path / "in"), despeckle="boxcar").sel(band=["VH"])
    cube = saved("filtered", despeckle="boxcar", units="dB")
    np.testing.assert_allclose(
        layer(cube, despeckle="boxcar", polarisations=["VH"]), expected, rtol=1e-5
    )
    with pytest.raises(InputError, match="saved with `despeckle: null`"):
        layer(saved("plain"), despeckle="boxcar")


def test_earth_engine_exports(data):
    source = open_source("sar", data / "samples/ssl4eo-s12-sample/s1")
    found = own_layer(source)
    assert [(each.time, *each.track) for each in source.series] == [
        (datetime(2020, 6, 7, 1, 8), "descending", 107),
        (datetime(2020, 9, 3, 13, 12, 12), "ascending", 173),
    ]
    assert (band_names(found), found.attrs["calibration"]) == (["VV", "VH"], "sigma0")
    assert np.nanmedian(found[0, 0]) == pytest.approx(0.11, rel=0.05)
    assert "opposite ways" in json.dumps(source.describe())


def test_capella_scale_factors_give_the_providers_own_backscatter(data):
    chips = data / "samples/spacenet6-rotterdam-chips"
    detected = own_layer(open_source("sar", chips / "sar_??.tif", units="dB"))
    assert band_names(detected) == ["HH", "HV", "VH", "VV"]
    provided = own_layer(open_source("sar", chips / "sar_masked.tif", units="dB"))
    medians = [np.nanmedian(each, axis=(1, 2)) for each in (detected, provided)]
    np.testing.assert_allclose(*medians, atol=1)


def test_products_are_told_from_other_files(data):
    source = open_source("sar", data / ROME, polarisations=["VV"], calibration="beta0")
    assert source.describe()["tracks"] == ["descending 22"]
    radar = [
        ROME,
        "samples/terramesh-s1s2/S1RTC/637U_59R_1_3.tif",
        "tasks/los-angeles/test/s1/049.tif",
    ]
    others = ["samples/s1-safe/Rome-30m-DEM.tif", "tasks/los-angeles/test/s2/049.tif"]
    assert [name for name in radar + others if Sar.recognises(str(data / name))] == radar


def test_a_folder_gives_all_its_products_and_opens_those_of_the_dates(data):
    source = open_source("sar", data / "samples/s1-safe", dates=["2021-12-01", "2021-12-31"])
    assert sum(path.endswith((".zip", ".SAFE")) for path in source.files) == 3
    assert [each.path for each in source.series] == [str(data / ROME)]


def test_a_filtered_file_keeps_the_date_and_track_of_its_name(tmp_path):
    original = sorted(write_series(tmp_path).iterdir())[0]
    filtered = despeckle_file(original, tmp_path / "out" / "smooth.tif")
    before, after = (open_source("sar", path).series[0] for path in (original, filtered))
    assert (after.time, after.track) == (before.time, ("descending", 107))


def test_parts_of_products_are_explained(data):
    causes = {
        f"{ROME}/measurement": "whole product",
        "samples/sicd-sidd/sarpy/example.sicd.xml": "without pixels",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            open_source("sar", data / path).footprints()


@pytest.mark.parametrize("product", [ROME, "samples/sicd-sidd/six/sicd_50x50.nitf"])
def test_a_product_is_not_filtered_as_a_raster(data, tmp_path, product):
    with pytest.raises(InputError, match="is a radar product"):
        despeckle_file(data / product, tmp_path / "out.tif", scale="db")
