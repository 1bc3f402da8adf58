import pickle
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pyproj
import pytest
import rasterio
from rasterio.windows import Window
from scipy.interpolate import RegularGridInterpolator

from sensors import tiling
from sensors.errors import InputError
from sensors.layer import band_names, band_units
from sensors.sar import terrain
from sensors.sar.sentinel1 import is_sentinel1, open_sentinel1
from sensors.sar.sentinel1_orbit import RangeDoppler
from sensors.sar.sentinel1_tables import Radiometry
from sensors.sar.terrain_image import earth_fixed
from tests.rasters import NORTH, WEST, utm_grid
from tests.sensors import grd
from tests.sensors.grd import GAINS, RADAR, SIZE, around_centre, decibels, tags, write_grd

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
WHOLE = slice(0, SIZE), slice(0, SIZE)
TO_UTM = pyproj.Transformer.from_crs("EPSG:4326", "EPSG:32633", always_xy=True)


def radar_pixels(safe, **options):
    return open_sentinel1(safe, **options).read.images[0].power(*WHOLE)


def speckle(mean=200):
    return mean * np.sqrt(np.random.default_rng(0).gamma(4.4, 1 / 4.4, (SIZE, SIZE)))


@pytest.mark.parametrize(
    ("calibration", "tag"), [(None, "sigmaNought"), ("beta0", "betaNought"), ("gamma0", "gamma")]
)
def test_calibrates(tmp_path, calibration, tag):
    safe = write_grd(tmp_path, 200, noise=grd.flat_noise(1500))
    product = open_sentinel1(safe, calibration=calibration)
    layer = product.read(around_centre(16))
    assert (band_names(layer), band_units(layer)) == (["VV", "VH"], ["power"] * 2)
    assert layer.attrs["calibration"] == (calibration or "sigma0")
    assert (product.time, product.track) == (grd.START, ("ascending", 117))
    for plane, number in zip(layer.values, (200, 100), strict=True):
        np.testing.assert_allclose(plane, (number**2 - 1500) / GAINS[tag] ** 2, rtol=1e-5)


def test_every_azimuth_block_and_ragged_vectors(tmp_path):
    noise = tags(noiseRangeVector=tags(line=0, pixel=[0, 100, 200], noiseRangeLut=[1e3, 2e3, 1e3]))
    noise += tags(noiseRangeVector=tags(line=200, pixel=[0, 50, 99], noiseRangeLut=[3e3, 3e3]))
    blocks = [(0, 119, 0, 99, [0, 119], [1, 2]), (120, 239, 0, 99, [120], [3])]
    for top, bottom, left, right, lines, factors in [*blocks, (0, 239, 100, 239, [0], [0.5])]:
        bounds = tags(firstAzimuthLine=top, lastAzimuthLine=bottom)
        bounds += tags(firstRangeSample=left, lastRangeSample=right)
        noise += tags(noiseAzimuthVector=bounds + tags(line=lines, noiseAzimuthLut=factors))
    image = open_sentinel1(write_grd(tmp_path, 200, noise=noise)).read.images[0]
    whole = image.power(*WHOLE)[0]
    removed = 200**2 - whole * GAINS["sigmaNought"] ** 2
    expected = {(0, 50): 1500, (100, 0): 2000 * (1 + 100 / 119), (200, 99): 9000, (0, 230): 500}
    assert {at: removed[at] for at in expected} == pytest.approx(expected, abs=0.1)
    np.testing.assert_array_equal(image.power(*np.s_[110:130, 90:110])[0], whole[110:130, 90:110])


@pytest.mark.parametrize(
    ("version", "scale"), [("002.72", 1), ("002.36", 75088.7 * 470**2), ("002.30", 75088.7 * 470)]
)
def test_old_noise_layout(tmp_path, version, scale):
    safe = write_grd(tmp_path, 200, version=version, noise=grd.flat_noise(1500 / scale, "noise"))
    np.testing.assert_allclose(radar_pixels(safe)[0], (200**2 - 1500) / 600**2, rtol=1e-5)


def test_border_noise_goes_and_a_dark_lake_stays(tmp_path):
    numbers = np.full((SIZE, SIZE), 200)
    numbers[:, :30] = numbers[-12:] = numbers[100:120, 60:80] = 20
    numbers[:, :5], numbers[:, 15] = 0, 60
    expected = np.zeros((SIZE, SIZE), bool)
    expected[:, :30] = expected[-12:] = True
    old = write_grd(tmp_path / "old", numbers, version="002.72", noise=grd.flat_noise(0, "noise"))
    np.testing.assert_array_equal(np.isnan(radar_pixels(old, polarisations=["vh"])[0]), expected)
    part = open_sentinel1(old).read.images[0].power(*np.s_[200:235, 20:40])
    np.testing.assert_array_equal(np.isnan(part[0]), expected[200:235, 20:40])
    np.testing.assert_array_equal(
        np.isnan(radar_pixels(write_grd(tmp_path, numbers))[0]), numbers == 0
    )


@pytest.mark.parametrize("resolution", [2.5, 10])
def test_point_target_is_placed_by_the_control_points(tmp_path, resolution):
    numbers = np.full((SIZE, SIZE), 100)
    numbers[100, 110] = 5000
    grid = around_centre(int(3000 / resolution), resolution)
    layer = open_sentinel1(write_grd(tmp_path, numbers, height=300.0)).read(grid)
    found = grd.bright_spot(layer.values[0], grid)
    np.testing.assert_allclose(found, RADAR.ground(100, 110, 300.0), atol=0.7)


def test_a_scene_at_84_degrees_north_is_placed_as_well(tmp_path, monkeypatch):
    monkeypatch.setattr(grd, "NORTH", 9_330_000)
    radar, numbers = grd.Radar(heading=-80), np.full((SIZE, SIZE), 100)
    numbers[100, 110] = 5000
    grid = around_centre(300)
    layer = open_sentinel1(write_grd(tmp_path, numbers, radar=radar)).read(grid)
    found = grd.bright_spot(layer.values[0], grid)
    np.testing.assert_allclose(found, radar.ground(100, 110), atol=0.7)


def test_a_noise_table_that_starts_before_the_image_and_ends_within_it(tmp_path):
    vectors = (tags(line=n, pixel=[0, SIZE], noiseRangeLut=[1100 + n] * 2) for n in (-100, 100))
    noise = "".join(tags(noiseRangeVector=vector) for vector in vectors)
    power = radar_pixels(write_grd(tmp_path, 200, noise=noise))[0]
    removed = 200**2 - power[[0, 50, SIZE - 1], 7] * GAINS["sigmaNought"] ** 2
    np.testing.assert_allclose(removed, [1100, 1150, 1200], atol=0.1)


@pytest.mark.parametrize(("size", "resolution"), [(8, 100), (1, 1500)])
def test_coarse_grid_is_the_unbiased_mean_power(tmp_path, monkeypatch, size, resolution):
    monkeypatch.setattr(terrain, "BLOCK", 64)
    safe = write_grd(tmp_path, speckle(100), noise=grd.flat_noise(7000))
    values = open_sentinel1(safe).read(around_centre(size, resolution)).values
    assert values[0].mean() == pytest.approx((100**2 - 7000) / 600**2, rel=0.04)
    assert values[0].std() < 0.2 * values[0].mean()
    assert (values[1] == np.float32(1e-5)).all()


def test_chunked_equals_whole_and_elsewhere_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(terrain, "BLOCK", 128)
    product, grid = open_sentinel1(write_grd(tmp_path, speckle())), around_centre(300)
    whole = product.read(grid).values
    with tiling.chunked(101):
        np.testing.assert_array_equal(product.read(grid).values, whole)
    assert np.isfinite(whole[0]).sum() == pytest.approx(SIZE**2, rel=0.01)
    assert np.isnan(product.read(utm_grid(8, 8, 10, WEST - 1e6, NORTH)).values).all()


def test_zip_equals_folder_under_any_name(tmp_path):
    safe, grid = write_grd(tmp_path, speckle()), around_centre(32)
    archive = shutil.make_archive(tmp_path / "scene (1)", "zip", tmp_path, safe.name)
    expected = open_sentinel1(safe).read(grid).values
    renamed = safe.rename(tmp_path / "scene")
    for path in (archive, renamed, renamed / "manifest.safe"):
        assert is_sentinel1(path)
        read = pickle.loads(pickle.dumps(open_sentinel1(path).read))
        np.testing.assert_array_equal(read(grid).values, expected)
    assert not is_sentinel1(tmp_path)


@pytest.mark.parametrize("kind", ["calibration", "noise"])
def test_missing_table_is_named(tmp_path, kind):
    safe = write_grd(tmp_path, 100)
    next(safe.glob(f"annotation/calibration/{kind}-*-vh-*")).unlink()
    with pytest.raises(InputError, match=f"has no {kind} file .* for VH"):
        open_sentinel1(safe)
    assert len(radar_pixels(safe, polarisations=["VV"])) == 1
    with pytest.raises(InputError, match="has VV, VH; expected HH"):
        open_sentinel1(safe, polarisations=["HH"])


@pytest.mark.parametrize("pattern", ["*.zip", "*/annotation/*vv*", "*/measurement/*vv*"])
def test_truncated_download(tmp_path, pattern):
    safe = write_grd(tmp_path, speckle())
    shutil.make_archive(safe.with_suffix(""), "zip", tmp_path, safe.name)
    file = next(tmp_path.glob(pattern))
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"(?i)download it again"):
        open_sentinel1(file if file.suffix == ".zip" else safe)


@pytest.fixture(scope="module")
def rome(data, tmp_path_factory):
    """The real product's metadata, with a sparse image to paint in."""
    original = next((data / "samples/s1-safe").glob("*.SAFE"))
    safe = tmp_path_factory.mktemp("rome") / original.name
    (safe / "measurement").mkdir(parents=True)
    for name in ("manifest.safe", "annotation"):
        (safe / name).symlink_to(original / name)
    image = safe / "measurement" / next(original.glob("measurement/*")).name
    layout = {"dtype": "uint16", "tiled": True, "sparse_ok": True}
    rasterio.open(image, "w", "GTiff", 26102, 16705, 1, **layout).close()
    return safe


def paint(safe, row, column, patch):
    """Centre a square patch on a pixel."""
    with rasterio.open(next(safe.glob("measurement/*")), "r+") as raster:
        half = len(patch) // 2
        raster.write(patch, 1, window=Window(column - half, row - half, *patch.shape))


def listed(parent, path):
    return np.array([each.text.split() for each in parent.iterfind(path)], float)


def control_points(annotation):
    names = ("line", "pixel", "longitude", "latitude", "height")
    return np.hstack([listed(annotation, f".//geolocationGridPoint/{name}") for name in names])


def table_value(root, vector, tag, row, column):
    axes = listed(root, f".//{vector}/line")[:, 0], listed(root, f".//{vector}/pixel")[0]
    return RegularGridInterpolator(axes, listed(root, f".//{vector}/{tag}"))((row, column))


@pytest.mark.parametrize(
    ("calibration", "tag"),
    [("sigma0", "sigmaNought"), ("beta0", "betaNought"), ("gamma0", "gamma")],
)
def test_rome_matches_its_tables(rome, calibration, tag):
    annotation, gains, noises = (
        ElementTree.parse(next(rome.glob(f"annotation/{pattern}")))
        for pattern in ("s1*.xml", "calibration/calibration-*", "calibration/noise-*")
    )
    product = open_sentinel1(rome, calibration=calibration)
    assert product.track == ("descending", 22)
    for swath, point in enumerate(control_points(annotation)[[23, 94, 165]]):
        row, column = point[:2].astype(int)
        paint(rome, row, column, np.full((21, 21), 70, "u2"))
        block = noises.findall(".//noiseAzimuthVector")[swath]
        assert listed(block, "firstRangeSample") < column < listed(block, "lastRangeSample")
        noise = table_value(noises, "noiseRangeVector", "noiseRangeLut", row, column)
        noise *= np.interp(row, listed(block, "line")[0], listed(block, "noiseAzimuthLut")[0])
        expected = (70**2 - noise) / table_value(gains, "calibrationVector", tag, row, column) ** 2
        x, y = TO_UTM.transform(*point[2:4])
        found = product.read(utm_grid(1, 1, 10, x - 5, y + 5)).values.item()
        assert abs(decibels(found / expected)) < 0.01


def test_rome_target_lands_on_its_control_point(rome):
    point = control_points(ElementTree.parse(next(rome.glob("annotation/s1*.xml"))))[54]
    patch = np.full((41, 41), 100, "u2")
    patch[20, 20] = 5000
    paint(rome, *point[:2].astype(int), patch)
    x, y = TO_UTM.transform(*point[2:4])
    grid = utm_grid(80, 80, 2.5, x - 90, y + 110)
    found = grd.bright_spot(open_sentinel1(rome).read(grid).values[0], grid)
    np.testing.assert_allclose(found, (x, y), atol=0.3)


def test_range_doppler_meets_the_geolocation_grid(rome):
    annotation = ElementTree.parse(next(rome.glob("annotation/s1*.xml"))).getroot()
    points = control_points(annotation)
    model = RangeDoppler(annotation)
    del model.control_points
    error = model.locate(earth_fixed(*points[:, 2:].T)).pixel - points[:, :2]
    assert len(points) == 210
    assert (np.abs(error).max(axis=0) < (0.01, 0.55)).all()


def test_rome_with_its_dem(rome, data):
    dem = [str(data / "samples/s1-safe/Rome-30m-DEM.tif")]
    product = open_sentinel1(rome, dem=dem, geometry=True)
    x, y = TO_UTM.transform(12.5, 42)
    incidence = product.read(utm_grid(64, 64, 10, x, y)).sel(band="incidence").values
    assert np.median(incidence) == pytest.approx(44, abs=2)
    with pytest.raises(InputError, match=r"Rome-30m-DEM.tif: the DEM lacks \d+%"):
        product.read(utm_grid(1000, 1000, 10, x, y))


@pytest.mark.parametrize(("year", "version", "blocks"), [(2015, 2.36, 0), (2021, 3.31, 3)])
def test_real_zips_in_both_layouts(data, year, version, blocks):
    path = next((data / "samples/s1-safe/zips").glob(f"*_{year}*.zip"))
    with pytest.raises(InputError, match="has no measurement file"):
        open_sentinel1(path)
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if "-vh-" in name)
        roots = [ElementTree.fromstring(archive.read(name)) for name in names]
    tables = Radiometry.parse(*roots, "sigma0", version)
    assert len(tables.azimuth_noise) == blocks
    # The product of 2015 states a noise of zero.
    level = tables.noise(*np.s_[8000:8010, 100:25000]).mean() / 600**2
    assert -30 < decibels(level) < -20 if blocks else level == 0
