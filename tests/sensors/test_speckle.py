import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint

from sensors import tiling
from sensors.acquisition import as_series
from sensors.errors import InputError
from sensors.layer import as_layer, band_units, grid_of
from sensors.sar import despeckle, despeckle_file, estimate_looks, speckle_file, speckle_filters
from tests.rasters import utm_grid, write_raster
from tests.sensors import speckle_formulas as formulas

WINDOWED = ["lee", "enhanced-lee", "kuan", "gamma-map", "boxcar", "frost", "refined-lee"]
SPATIAL = [*WINDOWED, "lee-sigma", "multilook"]
SCALES = {"power": np.asarray, "amplitude": np.sqrt, "dB": lambda power: 10 * np.log10(power)}


def speckle(shape, looks=3, seed=0):
    return np.random.default_rng(seed).gamma(looks, 0.1 / looks, shape).astype("float32")


def scene(height=30, width=37, seed=0):
    """Two fields, a bright target, a hole, a lone pixel in it and a missing pixel."""
    image = speckle((height, width), seed=seed)
    image[np.tri(height, width, 4, bool)] *= 5
    image[5:8, 20:23] *= 1e4
    lone = image[22, 6]
    image[17:28, 1:12] = image[12, 28] = np.nan
    image[22, 6] = lone
    return image


def layer_of(pixels, units="power"):
    pixels = pixels.reshape(-1, *pixels.shape[-2:])
    names = ["VV", "VH", "incidence"][: len(pixels)]
    return as_layer(pixels, utm_grid(*pixels.shape[1:]), names, units)


def series_of(dates, orbits=None):
    times = np.datetime64("2024-01-01") + np.arange(len(dates))
    tracks = [("ascending", orbit) for orbit in orbits or [1] * len(dates)]
    return as_series([layer_of(date).chunk() for date in dates], times, tracks)


def written(tmp_path, pixels, **profile):
    return write_raster(tmp_path / "in.tif", pixels, utm_grid(*pixels.shape[-2:]), **profile)


def read(path):
    with rasterio.open(path) as raster:
        return raster.read()


@pytest.mark.parametrize(
    ("name", "size", "looks"),
    [(name, 7, 3) for name in WINDOWED] + [("lee", 3, 1), ("gamma-map", 5, 4.4), ("frost", 11, 1)],
)
def test_filter_matches_its_formula(name, size, looks):
    formula = getattr(formulas, name.replace("-", "_"))
    expected = formulas.each_pixel(formula, scene(), size, looks=looks)
    found = despeckle(layer_of(scene()), filter=name, size=size, looks=looks)
    np.testing.assert_allclose(found[0], expected, rtol=2e-5)


@pytest.mark.parametrize("name", ["frost", "enhanced-lee"])
def test_damping(name):
    formula = getattr(formulas, name.replace("-", "_"))
    expected = formulas.each_pixel(formula, scene(), 5, looks=3, damping=0.3)
    found = despeckle(layer_of(scene()), filter=name, size=5, looks=3, damping=0.3)
    np.testing.assert_allclose(found[0], expected, rtol=2e-5)


@pytest.mark.parametrize(("key", "published"), formulas.SIGMA_TABLE.items())
def test_sigma_intervals_match_the_published_table(key, published):
    low, high, noise = speckle_filters.sigma_interval(*key)
    np.testing.assert_allclose((low, high, np.sqrt(noise)), published, rtol=0.01)


@pytest.mark.parametrize("size", [3, 7])
def test_lee_sigma_matches_its_formula_and_keeps_point_targets(size):
    image, interval = scene(), speckle_filters.sigma_interval(3, 0.9)
    expected = formulas.lee_sigma(image, size, 3, interval, np.nanpercentile(image, 98))
    found = despeckle(layer_of(image), filter="lee-sigma", size=size, looks=3).values[0]
    np.testing.assert_allclose(found, expected, rtol=2e-5)
    np.testing.assert_array_equal(found[5:8, 20:23], image[5:8, 20:23])


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_multilook_averages_blocks_onto_a_coarser_grid():
    layer = layer_of(scene())
    found = despeckle(layer, filter="multilook", size=4)
    expected = [
        [np.nanmean(scene()[y : y + 4, x : x + 4]) for x in range(0, 37, 4)]
        for y in range(0, 30, 4)
    ]
    np.testing.assert_allclose(found[0], expected, rtol=1e-6)
    assert grid_of(found) == utm_grid(8, 10, 4)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_quegan_matches_its_formula_within_each_track():
    dates = np.array([scene(seed=seed) * (seed + 1) for seed in range(5)])
    dates[2, :9, :9] = np.nan
    with tiling.chunked(16):
        found = despeckle(series_of(dates, [1, 2, 1, 2, 1]), filter="quegan", size=5).values[:, 0]
    for track in (np.s_[0::2], np.s_[1::2]):
        np.testing.assert_allclose(found[track], formulas.quegan(dates[track], 5), rtol=2e-5)


@pytest.mark.parametrize("name", SPATIAL)
def test_chunks_blocks_and_strips_equal_the_whole(name, tmp_path, monkeypatch):
    image = np.array([scene(50, 41), scene(50, 41, seed=1) / 10])
    options = {"filter": name, "looks": "auto", "size": 2 if name == "multilook" else 7}
    whole = despeckle(layer_of(image), **options).values
    monkeypatch.setattr(speckle_filters, "_BLOCK", (9, 13))
    monkeypatch.setattr(speckle_file, "_STRIP_PIXELS", 1)
    with tiling.chunked(16):
        lazy = despeckle(layer_of(image).chunk(), **options)
    assert lazy.data.npartitions > 1
    np.testing.assert_array_equal(lazy, whole)
    out = despeckle_file(written(tmp_path, image), tmp_path / "out.tif", scale="power", **options)
    np.testing.assert_array_equal(read(out), whole)


@pytest.mark.parametrize("name", SPATIAL)
@pytest.mark.parametrize("value", [0, 0.25, np.nan])
def test_constant_ground_is_unchanged(name, value):
    found = despeckle(layer_of(np.full((9, 2), value, "float32")), filter=name, looks="auto")
    np.testing.assert_allclose(found, value, rtol=1e-6)


@pytest.mark.parametrize("scale", SCALES)
def test_any_scale_is_filtered_in_power_and_returned(scale, tmp_path):
    expected = SCALES[scale](despeckle(layer_of(scene())).values)
    found = despeckle(layer_of(SCALES[scale](scene()), scale))
    assert band_units(found) == [scale]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    source = written(tmp_path, SCALES[scale](scene()))
    with rasterio.open(despeckle_file(source, tmp_path / "out.tif", scale=scale.lower())) as out:
        np.testing.assert_allclose(out.read(), expected, rtol=1e-4, atol=1e-5)
        assert (out.units, out.crs, out.transform) == ((scale,), "EPSG:32633", utm_grid().transform)


def test_other_bands_pass_through(tmp_path):
    pixels = np.array([scene(), scene(), speckle((30, 37)) + 30])
    layer = layer_of(pixels, ["power", "power", "degree"])
    found = despeckle(layer, filter="lee-sigma", looks="auto")
    np.testing.assert_array_equal(found[2], pixels[2])
    source = written(tmp_path, pixels, metadata={"descriptions": ["VV", "VH", "angle"]})
    options = {"filter": "lee-sigma", "looks": "auto", "scale": "power"}
    np.testing.assert_array_equal(
        read(despeckle_file(source, tmp_path / "o.tif", **options)), found
    )


@pytest.mark.parametrize("looks", [1, 4.4, 20])
def test_looks_are_estimated_despite_edges_and_texture(looks):
    image = speckle((256, 256), looks)
    image[:, 100:180] *= 8
    image[:80] *= np.random.default_rng(1).lognormal(0, 1, (80, 256))
    assert estimate_looks(layer_of(np.sqrt(image), "amplitude")) == pytest.approx(looks, rel=0.07)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": "forst"}, "Did you mean 'frost'"),
        ({"size": 4}, "odd number"),
        ({"size": 1001}, "3 to 99"),
        ({"filter": "refined-lee", "size": 5}, "needs 7"),
        ({"looks": 0}, "looks are 0"),
        ({"looks": float("nan")}, "looks are nan"),
        ({"scale": "db"}, "VV in power"),
        ({"filter": "quegan"}, "several dates"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        despeckle(layer_of(scene()), **options)


def test_a_layer_without_a_scale_is_asked_for_one():
    with pytest.raises(InputError, match="Give `scale`"):
        despeckle(layer_of(scene(), "1"))
    assert band_units(despeckle(layer_of(scene(), "1"), scale="amplitude")) == ["amplitude"]


@pytest.mark.parametrize(
    ("fill", "profile"),
    [(0, {}), (-9999, {}), (7, {"nodata": 7}), (np.inf, {}), (3, {"mask": np.isfinite(scene())})],
)
def test_missing_pixels_of_a_file_neither_count_nor_spread(fill, profile, tmp_path):
    source = written(tmp_path, np.nan_to_num(scene(), nan=fill), **profile)
    found = read(despeckle_file(source, tmp_path / "out.tif", scale="power"))
    np.testing.assert_array_equal(found, despeckle(layer_of(scene())))


@pytest.mark.parametrize(("name", "step"), [("lee", 1), ("multilook", 3)])
def test_radar_geometry_keeps_its_control_points(name, step, tmp_path):
    points = [
        GroundControlPoint(r, c, 12 + c / 1e3, 42 - r / 1e3, 5) for r in (0, 30) for c in (0, 36)
    ]
    profile = {"height": 30, "width": 36, "count": 1, "dtype": "uint16", "crs": "EPSG:4326"}
    with rasterio.open(tmp_path / "iw-vv.tiff", "w", gcps=points, **profile) as raster:
        raster.write(np.full((1, 30, 36), 300, "uint16"))
    options = {"filter": name, "size": 3, "scale": "amplitude"}
    with rasterio.open(despeckle_file(raster.name, tmp_path / "o.tif", **options)) as out:
        kept, crs = out.gcps
        assert [(p.row * step, p.col * step, p.x, p.z) for p in kept] == [
            (p.row, p.col, p.x, p.z) for p in points
        ]
        assert (crs, out.descriptions) == ("EPSG:4326", ("VV",))
        np.testing.assert_allclose(out.read(), 300)


def test_complex_pixels_without_a_position_come_out_as_power(tmp_path):
    profile = {"height": 8, "width": 8, "count": 1, "dtype": "complex_int16"}
    with rasterio.open(tmp_path / "slc.tif", "w", **profile) as raster:
        raster.write(np.full((1, 8, 8), 300 + 400j, "complex64"))
    with rasterio.open(despeckle_file(raster.name, tmp_path / "out.tif")) as out:
        assert (out.units, out.crs, out.transform.is_identity) == (("power",), None, True)
        np.testing.assert_allclose(out.read(), 500**2)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_quegan_takes_the_bands_of_a_file_as_dates(tmp_path):
    dates = np.array([scene(seed=seed) for seed in range(3)])
    options = {"filter": "quegan", "size": 3, "scale": "power", "overwrite": True}
    out = despeckle_file(written(tmp_path, dates), tmp_path / "out.tif", **options)
    np.testing.assert_allclose(read(out), formulas.quegan(dates, 3), rtol=2e-5)
    with pytest.raises(InputError, match="one for each date"):
        despeckle_file(written(tmp_path, dates[0]), out, **options)


def test_files_are_safe(tmp_path):
    source, out = written(tmp_path, scene(200, 200)), tmp_path / "out.tif"
    with pytest.raises(InputError, match="does not say whether"):
        despeckle_file(source, out)
    with pytest.raises(InputError, match="replace the input"):
        despeckle_file(source, source, scale="power", overwrite=True)
    finished = despeckle_file(source, out, scale="power").read_bytes()
    with pytest.raises(InputError, match="already exists"):
        despeckle_file(source, out, scale="power")
    os.truncate(source, source.stat().st_size - 2000)
    with pytest.raises(InputError, match="truncated"):
        despeckle_file(source, out, scale="power", overwrite=True)
    assert out.read_bytes() == finished
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tif", "out.tif"]


@pytest.mark.parametrize("shortfall", [1000, 1_500_000])
def test_a_full_disk_leaves_no_file(shortfall, tmp_path):
    resource = pytest.importorskip("resource")
    source = written(tmp_path, speckle((600, 600)))
    needed = despeckle_file(source, tmp_path / "whole.tif", scale="power").stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (needed - shortfall, limits[1]))
    try:
        with pytest.raises(OSError, match="could not be written in full"):
            despeckle_file(source, tmp_path / "out.tif", scale="power")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "out.tif").exists()


def test_filtering_a_file_loads_neither_xarray_nor_dask(tmp_path):
    script = (
        "import sys; from sensors.sar import despeckle_file;"
        "despeckle_file(*sys.argv[1:], scale='power');"
        "sys.exit(bool({'xarray', 'dask', 'pandas'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, written(tmp_path, scene()), tmp_path / "out.tif"]
    assert subprocess.run(command, check=False).returncode == 0


@pytest.mark.skipif(not shutil.which("otbcli_Despeckle"), reason="needs Orfeo ToolBox (otb-bin)")
@pytest.mark.parametrize(
    ("name", "key", "options"),
    [("frost", "deramp", {"damping": 2}), ("gammamap", "nblooks", {"looks": 3})],
)
def test_agrees_with_orfeo(name, key, options, tmp_path):
    source = written(tmp_path, np.nan_to_num(scene(96, 96), nan=0.02))
    command = ["otbcli_Despeckle", "-in", source, "-out", tmp_path / "orfeo.tif", "-filter", name]
    command += [f"-filter.{name}.rad", "3", f"-filter.{name}.{key}", str(*options.values())]
    subprocess.run(command, check=True, capture_output=True)
    ours = despeckle_file(source, tmp_path / "ours.tif", filter=name, scale="power", **options)
    # Orfeo repeats the outermost pixels beyond the edge, where geofuse has none.
    inner = np.s_[0, 3:-3, 3:-3]
    np.testing.assert_allclose(read(ours)[inner], read(tmp_path / "orfeo.tif")[inner], rtol=1e-5)
