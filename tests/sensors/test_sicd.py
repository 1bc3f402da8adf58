import pickle

import numpy as np
import pyproj
import pytest
import rasterio
from lxml import etree
from numpy.polynomial.polynomial import polygrid2d
from sarkit import sicd, wgs84
from sarpy.io.complex.sicd_elements.SICD import SICDType
from sarpy.io.complex.sio import SIOWriter

from sensors import tiling
from sensors.errors import InputError
from sensors.grid import grid_over
from sensors.layer import band_names
from sensors.sar import terrain
from sensors.sar.sicd import is_complex_product, open_complex_product
from tests.rasters import write_raster
from tests.sensors.grd import bright_spot, decibels

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SIZE, TARGET = 96, (30, 60)
AMPLITUDES = np.arange(256.0) ** 2 / 4


@pytest.fixture
def samples(data):
    return data / "samples/sicd-sidd"


def chip(samples, name="sarkit/example-sicd-1.3.0.xml"):
    """The metadata of a simulated collection, for a part away from its centre."""
    tree = etree.parse(samples / name)
    image = sicd.ElementWrapper(tree.getroot())["ImageData"]
    image["FirstRow"], image["FirstCol"] = image["SCPPixel"] + (100, -150)
    image["NumRows"] = image["NumCols"] = SIZE
    del image["ValidData"]
    return tree


def write_sicd(path, tree, pixel_type="RE32F_IM32F"):
    """The background has an amplitude of 25, and the target one of 2,500."""
    image = sicd.ElementWrapper(tree.getroot())["ImageData"]
    image["PixelType"] = pixel_type
    pixels = np.zeros((SIZE, SIZE), sicd.PIXEL_TYPES[pixel_type]["dtype"])
    pixels[:], pixels[TARGET] = {
        "RE32F_IM32F": (15 - 20j, 2500j),
        "RE16I_IM16I": ((15, -20), (0, 2500)),
        "AMP8I_PHS8I": ((10, 77), (100, 3)),
    }[pixel_type]
    if pixel_type == "AMP8I_PHS8I":
        image["AmpTable"] = AMPLITUDES
    if path.suffix == ".sio":
        with SIOWriter(str(path), SICDType.from_xml_string(etree.tostring(tree))) as writer:
            writer.write(pixels, start_indices=(0, 0))
        return path
    security = {"security": {"clas": "U"}}
    metadata = sicd.NitfMetadata(
        xmltree=tree,
        file_header_part={"ostaid": "test"} | security,
        im_subheader_part={"isorce": "test"} | security,
        de_subheader_part=security,
    )
    with path.open("wb") as file, sicd.NitfWriter(file, metadata) as writer:
        writer.write_image(pixels)
    return path


def own_grid(product, resolution=None):
    footprint = product.footprints[0]
    return grid_over(footprint.outline, resolution or footprint.resolution)


def target_on_ground(tree, grid, height=None):
    """By sarpy's image-to-ground projection, which shares no code with the reader's."""
    metadata = SICDType.from_xml_string(etree.tostring(tree))
    lat, lon, _ = metadata.project_image_to_ground_geo(TARGET, hae0=height)
    if metadata.CollectionInfo.CollectType == "BISTATIC":  # Only sarkit models it.
        at = sicd.rowcol_to_xrowycol(
            tree, np.add(TARGET, (metadata.ImageData.FirstRow, metadata.ImageData.FirstCol))
        )
        ground, *_ = sicd.image_to_constant_hae_surface(tree, at, height)
        lat, lon, _ = wgs84.cartesian_to_geodetic(ground)
    return pyproj.Transformer.from_crs(4326, grid.crs.epsg, always_xy=True).transform(lon, lat)


def median_scale(tree, tag):
    helper = sicd.XmlHelper(tree)
    at = [(100 + np.arange(SIZE), "Row"), (-150 + np.arange(SIZE), "Col")]
    metres = [pixels * helper.load(f"{{*}}Grid/{{*}}{axis}/{{*}}SS") for pixels, axis in at]
    return np.median(polygrid2d(*metres, helper.load(f"{{*}}Radiometric/{{*}}{tag}")))


@pytest.mark.parametrize(
    ("name", "pixel_type"),
    [*(("a.nitf", each) for each in sicd.PIXEL_TYPES), ("vendor.sio", "RE32F_IM32F")],
)
def test_detects_calibrates_and_places(samples, tmp_path, name, pixel_type):
    tree = chip(samples)
    path = write_sicd(tmp_path / name, tree, pixel_type)
    assert is_complex_product(path)
    product = open_complex_product(path)
    grid = own_grid(product, 0.5)
    layer = pickle.loads(pickle.dumps(product.read))(grid)
    assert (band_names(layer), layer.attrs["calibration"]) == (["VV"], "sigma0")
    values = layer.values[0]
    expected = 25**2 * median_scale(tree, "SigmaZeroSFPoly")
    assert abs(decibels(np.nanmedian(values) / expected)) < 0.01
    np.testing.assert_allclose(bright_spot(values, grid), target_on_ground(tree, grid), atol=0.05)


@pytest.mark.parametrize("name", ["sarkit/example-sicd-1.4.0.xml", "sarpy/example.sicd.rma.xml"])
def test_stated_height_and_dem_agree_with_the_sensor_model(samples, tmp_path, name):
    tree = chip(samples, name)
    path = write_sicd(tmp_path / "a.nitf", tree)
    raised = open_complex_product(path, height=60)
    grid = own_grid(raised, 0.5)
    dem = write_raster(tmp_path / "dem.tif", np.full(grid.shape, 60, "f4"), grid)
    on_dem = open_complex_product(path, dem=[str(dem)], dem_heights="ellipsoid")
    for product in (raised, on_dem):
        found = bright_spot(product.read(grid).values[0], grid)
        np.testing.assert_allclose(found, target_on_ground(tree, grid, 60), atol=0.1)


def test_flattening_level_ground_gives_the_stated_gamma0(samples, tmp_path):
    tree = chip(samples)
    path = write_sicd(tmp_path / "a.nitf", tree)
    grid = own_grid(open_complex_product(path))
    dem = write_raster(tmp_path / "dem.tif", np.zeros(grid.shape, "f4"), grid)
    layer = open_complex_product(path, dem=[str(dem)], dem_heights="ellipsoid").read(grid)
    expected = 25**2 * median_scale(tree, "GammaZeroSFPoly")
    assert abs(decibels(np.nanmedian(layer.values) / expected)) < 0.02


def test_sigma0_follows_from_another_scale(samples, tmp_path):
    tree = chip(samples)
    expected = 25**2 * median_scale(tree, "SigmaZeroSFPoly")
    etree.strip_elements(tree, "{*}SigmaZeroSFPoly", "{*}GammaZeroSFPoly")
    product = open_complex_product(write_sicd(tmp_path / "a.nitf", tree))
    assert abs(decibels(np.nanmedian(product.read(own_grid(product)).values) / expected)) < 0.02


def test_pixels_outside_the_valid_data_are_missing(samples, tmp_path):
    tree = chip(samples)
    image = sicd.ElementWrapper(tree.getroot())["ImageData"]
    corners = [(10, 20), (10, 59), (29, 59), (29, 20)]
    image["ValidData"] = np.add(corners, (image["FirstRow"], image["FirstCol"]))
    product = open_complex_product(write_sicd(tmp_path / "a.nitf", tree))
    expected = np.zeros((SIZE, SIZE), bool)
    expected[10:30, 20:60] = True
    window = np.s_[5:50, 15:70]
    np.testing.assert_array_equal(
        np.isfinite(product.read.images[0].power(*window)[0]), expected[window]
    )


def test_real_crop_chunked_equals_whole(samples, monkeypatch):
    monkeypatch.setattr(terrain, "BLOCK", 64)
    product = open_complex_product(samples / "six/sicd_50x50.nitf")
    assert (f"{product.time:%F %H:%M}", product.orbit_state) == ("2019-10-28 22:43", "ascending")
    grid = own_grid(product)
    whole = product.read(grid).values
    assert np.isfinite(whole).sum() == pytest.approx(50 * 50, rel=0.1)
    with tiling.chunked(20):
        np.testing.assert_array_equal(product.read(grid).values, whole)


def test_uncalibrated_crops_in_two_versions(samples):
    paths = [samples / f"six/cropped_sicd_{version}.nitf" for version in (110, 120)]
    products = [open_complex_product(path) for path in paths]
    for path, product in zip(paths, products, strict=True):
        layer = product.read(own_grid(product, 0.2))
        with rasterio.open(path) as raster:
            power = np.square(raster.read(), dtype=float).sum(axis=0)
        assert layer.attrs["calibration"] == "uncalibrated"
        assert np.nanmean(layer.values) == pytest.approx(power.mean(), rel=0.03)
    with pytest.raises(InputError, match="no radiometric metadata, so it cannot give sigma0"):
        open_complex_product(paths[0], calibration="sigma0")


def test_sidd_truncation_and_wrong_options(samples, tmp_path):
    sidd, crop = samples / "six/cropped_sidd.nitf", samples / "six/sicd_50x50.nitf"
    assert is_complex_product(sidd)
    with pytest.raises(InputError, match="is a SIDD, whose pixels are stretched"):
        open_complex_product(sidd)
    with pytest.raises(InputError, match="has HH; expected VV"):
        open_complex_product(crop, polarisations=["VV"])
    (tmp_path / "cut.nitf").write_bytes(crop.read_bytes()[:10_000])
    with pytest.raises(InputError, match="download it again"):
        open_complex_product(tmp_path / "cut.nitf")


def test_recognises_vendors_and_explains_what_it_cannot_read(tmp_path):
    (tmp_path / "notes.ntf").write_text("not radar")
    assert not is_complex_product(tmp_path / "notes.ntf")
    assert not is_complex_product(tmp_path)
    (tmp_path / "product.xml").write_text("<product/>")
    assert is_complex_product(tmp_path)
    with pytest.raises(InputError, match="cannot be read as a complex radar product"):
        open_complex_product(tmp_path)


def test_bursts_of_one_polarisation_make_one_band(samples, tmp_path):
    trees = chip(samples), chip(samples)
    sicd.ElementWrapper(trees[1].getroot())["ImageData"]["FirstCol"] += SIZE // 2
    products = [open_complex_product(write_sicd(tmp_path / f"{i}.nitf", trees[i])) for i in (0, 1)]
    grid = own_grid(products[0]).pad(80)
    first, second = (product.read(grid).values for product in products)
    both = terrain.Geocoder([product.read.images[0] for product in products], "sigma0")(grid)
    assert np.isfinite(both.values).sum() == pytest.approx(1.5 * SIZE**2, rel=0.02)
    np.testing.assert_allclose(both.values, np.where(np.isnan(first), second, first), rtol=0.01)
