import numpy as np
import pyproj
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.errors import InputError
from sensors.layer import band_names, band_units
from sensors.raster import RasterFile
from sensors.sar import terrain
from sensors.sar.geoid import EGM96, undulation
from sensors.sar.sentinel1 import open_sentinel1
from sensors.sar.terrain_dem import Dem
from sensors.source import open_source
from tests.rasters import NORTH, WEST, centres, utm_grid, write_raster
from tests.sensors import grd
from tests.sensors.grd import INCIDENCE, RADAR, SIZE, around_centre, decibels, write_grd

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
GAMMA0 = 1.0


def hill(x, y):
    """Its slopes reach 29 degrees."""
    return 200 * np.exp(-(x**2 + y**2) / (2 * 220**2))


def offsets(grid):
    x, y = centres(grid)
    return x - WEST, y - NORTH


def write_dem(folder, relief, grid=None, name="dem.tif", **profile):
    grid = grid or around_centre(400)
    heights = np.broadcast_to(relief(*offsets(grid)), grid.shape).astype("f4")
    return [str(write_raster(folder / name, heights, grid, **profile))]


def simulate(folder, relief):
    numbers = np.sqrt(RADAR.beta0(relief, GAMMA0)) * grd.GAINS["betaNought"]
    return write_grd(folder, numbers), write_dem(folder, relief)


@pytest.fixture(scope="module")
def hill_product(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("hill"), hill)


@pytest.mark.parametrize("resolution", [4, 10, 30])
def test_simulated_hill_flattens(hill_product, resolution):
    safe, dem = hill_product
    grid = around_centre(1500 // resolution, resolution)
    flattened, only_placed = (
        open_sentinel1(safe, dem=dem, dem_heights="ellipsoid", calibration=kind).read(grid)
        for kind in (None, "beta0")
    )
    assert flattened.attrs["calibration"] == "gamma0 flattened"
    assert np.ptp(decibels(only_placed.values[0])) > 10
    assert np.abs(decibels(flattened.values[0] / GAMMA0)).max() < 0.5


def test_local_incidence(hill_product):
    safe, dem = hill_product
    grid = around_centre(100)
    layer = open_sentinel1(safe, dem=dem, dem_heights="ellipsoid", geometry=True).read(grid)
    assert band_names(layer) == ["VV", "VH", "layover", "shadow", "incidence"]
    assert band_units(layer) == ["power", "power", "1", "1", "degree"]
    x, y = offsets(grid)
    here, east, north = (
        grd.earth_fixed(WEST + u, NORTH + v, hill(u, v))
        for u, v in ((x, y), (x + 0.1, y), (x, y + 0.1))
    )
    normal = np.cross(east - here, north - here)
    cosine = np.vecdot(normal, RADAR.sight(here)[2]) / np.linalg.norm(normal, axis=-1)
    values = layer.values
    np.testing.assert_allclose(values[4], np.degrees(np.arccos(cosine)), atol=0.1)
    assert not values[2:4].any()


@pytest.mark.parametrize("heading", [-12, -168, 70])
def test_layover_and_shadow_of_a_ridge_cross_blocks(tmp_path, monkeypatch, heading):
    monkeypatch.setattr(terrain, "BLOCK", 32)
    top, foot, angle = 400, 100, np.radians(heading)

    def away(x, y):
        return x * np.cos(angle) - y * np.sin(angle)

    dem = write_dem(tmp_path, lambda x, y: top * (1 - abs(away(x, y)) / foot).clip(0))
    safe = write_grd(tmp_path, 100, radar=grd.Radar(heading))
    product = open_sentinel1(safe, dem=dem, dem_heights="ellipsoid", geometry=True)
    grid = around_centre(128)[62:66] if heading != 70 else around_centre(128)[:, 62:66]
    power, _, layover, shadow, _ = product.read(grid).values
    distance, tangent = away(*offsets(grid)), np.tan(INCIDENCE)
    # The far slope is as near to the radar as the near foot, down to this distance.
    far_end = (top / tangent - foot) / (1 + top / foot / tangent)
    for mask, start, end in ((layover, -top / tangent, far_end), (shadow, 0, top * tangent)):
        is_clear = np.minimum(abs(distance - start), abs(distance - end)) > 30
        np.testing.assert_array_equal(
            mask[is_clear], ((distance > start) & (distance < end))[is_clear]
        )
    assert np.isnan(power[shadow == 1]).all()
    assert np.isfinite(power[distance < -30]).all()


def test_layover_shares_out_what_it_gathers(tmp_path):
    def scarp(x, y):
        return 150 / (1 + np.exp(-x / 25))

    safe, dem = simulate(tmp_path, scarp)
    product = open_sentinel1(safe, dem=dem, dem_heights="ellipsoid", geometry=True)
    power, _, layover, *_ = product.read(around_centre(100)).values
    assert layover.mean() > 0.05
    assert np.median(np.abs(decibels(power[layover == 1] / GAMMA0))) < 0.5


def test_chunked_equals_whole_and_blocks_leave_no_seams(hill_product, monkeypatch):
    safe, dem = hill_product
    product, grid = open_sentinel1(safe, dem=dem, dem_heights="ellipsoid"), around_centre(120)
    one_block = product.read(grid).values
    monkeypatch.setattr(terrain, "BLOCK", 64)
    whole = product.read(grid).values
    with tiling.chunked(41):
        np.testing.assert_array_equal(product.read(grid).values, whole)
    np.testing.assert_allclose(whole, one_block, rtol=0.002)


def test_geoid_heights_are_raised_to_the_ellipsoid(tmp_path):
    lon, lat = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform([WEST], [NORTH])
    geoid = undulation(RasterFile.open(EGM96), np.array(lon), np.array(lat)).item()
    assert geoid == pytest.approx(45, abs=2)
    numbers = np.full((SIZE, SIZE), 100)
    numbers[120, 100] = 5000
    safe, grid = write_grd(tmp_path, numbers), around_centre(100, 5)
    own_grid = GeoBox((4, 4), Affine(1, 0, 13, 0, -1, 47), "EPSG:4326")
    own = str(write_raster(tmp_path / "geoid.tif", np.full((4, 4), 30, "f4"), own_grid))
    for stored, crs, options in [
        (100 - geoid, "EPSG:32633+5773", {}),
        ((100 - geoid) * 3937 / 1200, "EPSG:32633+6360", {}),
        (100 - geoid, "EPSG:32633", {"dem_heights": "geoid"}),
        (100, "EPSG:32633", {"dem_heights": "ellipsoid"}),
        (70, "EPSG:32633", {"geoid": own}),
    ]:
        dem = write_dem(tmp_path, lambda x, y, level=stored: level, crs=crs)
        values = open_sentinel1(safe, dem=dem, **options).read(grid).values
        found = grd.bright_spot(values[0], grid)
        np.testing.assert_allclose(found, RADAR.ground(120, 100, 100.0), atol=0.5)


def test_egm96_at_known_places():
    # The equator at Greenwich, the low south of India, and both sides of the antimeridian.
    lon, lat = np.array([(0, 0), (78.75, 4.75), (179.999, 10), (-179.999, 10)]).T
    origin, low, west, east = undulation(RasterFile.open(EGM96), lon, lat)
    assert (origin, low, west) == pytest.approx((17.2, -107, east), abs=0.7)


def test_dem_tiles_join_without_a_step_and_voids_are_missing(tmp_path):
    coarse, grid = around_centre(40, 30), around_centre(100)
    for name, half in (("west.tif", coarse[:, :20]), ("east.tif", coarse[:, 20:])):
        write_dem(tmp_path, lambda x, y: np.where(y > 390, -9999, 0.3 * x), half, name)
    heights = Dem.open([str(tmp_path)], "ellipsoid", None).heights(grid)
    assert np.isnan(heights[:10]).all()
    np.testing.assert_allclose(heights[15:], 0.3 * offsets(grid)[0][15:], atol=0.01)


def test_the_adapter_takes_a_dem_of_part_of_the_product(hill_product, tmp_path):
    safe, _ = hill_product
    dem = write_dem(tmp_path, hill, utm_grid(60, 60, 10, WEST + 100, NORTH - 100))
    source = open_source("sar", safe, dem=dem, dem_heights="ellipsoid", geometry=True)
    layer = source.layer(utm_grid(30, 30, 10, WEST + 200, NORTH - 200))
    assert np.abs(decibels(layer.sel(band="VV").values / GAMMA0)).max() < 0.5


@pytest.mark.parametrize(
    ("saved", "metres"), [({"metadata": {"units": ["cm"]}}, 1), ({"crs": "EPSG:2263"}, 30.48)]
)
def test_a_dem_has_the_units_of_any_height_raster(tmp_path, saved, metres):
    dem = Dem.open(
        write_dem(tmp_path, lambda x, y: 100, around_centre(8), **saved), "ellipsoid", None
    )
    np.testing.assert_allclose(dem.heights(dem.tiles[0].grid), metres, 1e-5)


def test_dem_mistakes(tmp_path):
    safe, dem = write_grd(tmp_path, 100), write_dem(tmp_path, hill, around_centre(100))
    with pytest.raises(InputError, match=r"dem.tif does not say .* `dem_heights: geoid`"):
        open_sentinel1(safe, dem=dem)
    with pytest.raises(InputError, match="Give a `dem`"):
        open_sentinel1(safe, geometry=True)
    product = open_sentinel1(safe, dem=dem, dem_heights="geoid")
    assert np.isfinite(product.read(around_centre(100)).values[:, 1:-1, 1:-1]).all()
    with pytest.raises(InputError, match="the DEM lacks 75% of the area"):
        product.read(utm_grid(100, 100, 10))
    with pytest.raises(InputError, match="expected a geoid's height"):
        open_sentinel1(safe, dem=dem, geoid=dem[0]).read(around_centre(20)).compute()


def test_a_crs_states_ellipsoidal_heights_and_datums_do_not_mix(tmp_path):
    degrees = GeoBox((4, 4), Affine(1, 0, 13, 0, -1, 47), "EPSG:4326")
    tiles = [
        str(
            write_raster(
                tmp_path / f"{code}.tif", np.full((4, 4), 70, "f4"), degrees, crs=f"EPSG:{code}"
            )
        )
        for code in (4979, 9707)
    ]
    np.testing.assert_allclose(Dem.open(tiles[:1], None, None).heights(around_centre(4)), 70)
    with pytest.raises(InputError, match=r"9707.tif has heights above the geoid, but .*4979"):
        Dem.open(tiles, None, None)
