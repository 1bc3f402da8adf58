import tracemalloc
from datetime import date

import dask
import numpy as np
import pytest
import xarray as xr
from odc.geo.xr import xr_coords
from rasterio.features import rasterize
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from fusion.inspection import inspect
from sensors import tiling
from sensors.cube import build_cube, write_cube
from sensors.errors import InputError
from sensors.hyperspectral import Hyperspectral, reader
from sensors.layer import band_names, band_units
from sensors.simulate import simulate_town
from sensors.source import open_source
from sensors.stack import stack_sources
from sensors.vectors import read_vectors
from tests.rasters import NORTH, WEST, centres, utm_grid, write_raster
from tests.sensors.contract import AdapterContract

GRID = utm_grid(24, 30, 10)
NM = np.arange(405.0, 2450, 10)
DRY = ~(((NM > 1340) & (NM < 1460)) | ((NM > 1790) & (NM < 1960)))
AXES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}


def scene(nm=NM, shape=GRID.shape):
    """Reflectance: smooth mixtures of four smooth spectra."""
    spectra = [0.3 + 0.2 * np.sin(nm / period) for period in (90, 170, 310, 800)]
    shares = gaussian_filter(np.random.default_rng(0).random((4, *shape)), (0, 2, 2))
    return np.tensordot(np.transpose(spectra), shares / 2, 1).astype(np.float32)


def listing(values):
    return "{" + ", ".join(map(str, values)) + "}"


def write_envi(path, pixels=None, nm=NM, *, interleave="bsq", west=WEST, **entries):
    pixels = scene(nm) if pixels is None else pixels
    header = {
        "samples": pixels.shape[2],
        "lines": pixels.shape[1],
        "bands": len(pixels),
        "header_offset": 0,
        "data_type": {"i2": 2, "f4": 4, "u2": 12}[pixels.dtype.str[1:]],
        "interleave": interleave,
        "wavelength_units": "Nanometers",
        "wavelength": listing(nm),
        "byte_order": int(pixels.dtype.byteorder == ">"),
        "map_info": listing(["UTM", 1, 1, west, NORTH, 10, 10, 33, "North", "WGS-84"]),
    } | entries
    lines = [f"{k.replace('_', ' ')} = {v}" for k, v in header.items() if v is not None]
    path.with_suffix(".hdr").write_text("\n".join(["ENVI", *lines, ""]))
    path.write_bytes(bytes(header["header_offset"]) + pixels.transpose(AXES[interleave]).tobytes())
    return path


def cube(path, **options):
    return open_source("hyperspectral", path, **options)


def assert_is_the_scene(source, atol=1e-6):
    layer = source.layer(GRID)
    np.testing.assert_allclose(layer["wavelength"], NM[DRY])
    np.testing.assert_allclose(layer.values, scene()[DRY], atol=atol)
    assert set(band_units(layer)) == {"reflectance"}


@pytest.fixture
def clean(tmp_path):
    return write_envi(tmp_path / "clean.img")


class TestContract(AdapterContract):
    @pytest.fixture(params=[{"ranges": [400, 700]}, {"resample": "Sentinel-2"}])
    def source(self, clean, request):
        return cube(clean, **request.param)


@pytest.mark.parametrize("interleave", AXES)
@pytest.mark.parametrize("dtype", ["<i2", ">i2"])
def test_envi_layouts(tmp_path, interleave, dtype):
    stored = np.rint(scene() * 10_000).astype(dtype)
    options = {"interleave": interleave, "header_offset": 12, "reflectance_scale_factor": 10_000}
    assert_is_the_scene(cube(write_envi(tmp_path / "cube", stored, **options)), atol=6e-5)


@pytest.mark.parametrize("name", ["clean.img", "clean.hdr", "", "clean.*"])
def test_header_data_folder_or_glob(clean, name):
    assert cube(clean.parent / name).files == [str(clean)]


@pytest.mark.parametrize(
    "entries",
    [
        {"wavelength": listing(NM / 1000), "wavelength_units": "Micrometers"},
        {"wavelength": listing(NM / 1000), "wavelength_units": None},
        {"wavelength": listing(NM).replace(",", ",\n"), "wavelength_units": "Unknown"},
        {"wavelength": listing(f"{nm:.60f}" for nm in NM)},
        {"wavelength": None, "band_names": listing(f"{nm} Nanometers" for nm in NM)},
        {"reflectance_scale_factor": 10_000},
    ],
    ids=["micrometres", "no unit", "many lines", "one long line", "in names", "stale scale"],
)
def test_headers_as_they_come(tmp_path, entries):
    assert_is_the_scene(cube(write_envi(tmp_path / "a.dat", scene().astype(">f4"), **entries)))


def test_bands_are_sorted_by_wavelength(tmp_path):
    assert_is_the_scene(cube(write_envi(tmp_path / "a.img", nm=NM[::-1])))


def test_rotated_flight_line(tmp_path):
    turned = listing(["UTM", 1, 1, WEST, NORTH, 10, 10, 33, "North", "WGS-84", "rotation=90"])
    source = cube(write_envi(tmp_path / "a.img", map_info=turned), wavelengths=[405])
    layer = source.layer(utm_grid(30, 24, 10, north=NORTH + 300))
    np.testing.assert_allclose(layer.values[0], np.rot90(scene()[0]), atol=1e-6)


def test_a_flight_line_at_any_angle(tmp_path):
    turned = listing(["UTM", 1, 1, WEST, NORTH, 10, 10, 33, "North", "WGS-84", "rotation=-30.0"])
    pixels = scene()
    pixels[:2] = (np.indices(GRID.shape) + 0.5) / 100
    source = cube(write_envi(tmp_path / "a.img", pixels, map_info=turned), wavelengths=[405, 415])
    grid = utm_grid(8, 8, 10, WEST + 30, NORTH - 120)
    east, north = centres(grid) - np.reshape((WEST, NORTH), (2, 1, 1))
    cos, sin = np.cos(np.radians(30)), np.sin(np.radians(30))
    down, along = -east * sin - north * cos, east * cos - north * sin
    np.testing.assert_allclose(source.layer(grid), np.array([down, along]) / 1000, atol=1e-4)


def test_geotiff(tmp_path, clean):
    names = [f"band {n} ({nm / 1000} Micrometers)" for n, nm in enumerate(NM[:-1], 1)]
    metadata = {"descriptions": names, "scales": [1e-4] * len(names)}
    stored = np.rint(scene()[:-1] * 1e4).astype("u2")
    # It shares its name with an ENVI cube of other bands.
    path = write_raster(clean.with_suffix(".tif"), stored, GRID, metadata=metadata)
    np.testing.assert_allclose(cube(path).layer(GRID), scene()[DRY][:-1], atol=6e-5)
    assert Hyperspectral.recognises(str(path))
    assert not Hyperspectral.recognises(str(write_raster(tmp_path / "b.tif", stored[:30], GRID)))


def test_wavelengths_and_scale_can_be_stated(tmp_path):
    path = write_raster(tmp_path / "a.tif", scene() * 10_000, GRID)
    with pytest.raises(InputError, match=r"205 bands but no wavelengths.*`centres`"):
        cube(path).footprints()
    (tmp_path / "bands.csv").write_text("nm,fwhm\n" + "".join(f"{nm},10\n" for nm in NM))
    assert_is_the_scene(cube(path, centres=tmp_path / "bands.csv", reflectance_scale=10_000))
    assert set(band_units(cube(path, centres=list(NM)).layer(GRID))) == {"DN"}


@pytest.mark.parametrize("axes", [("wl", "y", "x"), ("y", "x", "wl"), ("x", "y", "wl")])
def test_netcdf_in_any_order_of_axes(tmp_path, axes):
    coords = xr_coords(GRID, dims=("y", "x")) | {"wl": ("wl", NM / 1000, {"units": "um"})}
    array = xr.DataArray(scene(), coords, ("wl", "y", "x"), attrs={"grid_mapping": "spatial_ref"})
    packed = {"rfl": {"dtype": "i2", "scale_factor": 1e-4, "_FillValue": -1}}
    array.sortby("y").transpose(*axes).rename("rfl").to_netcdf(tmp_path / "a.nc", encoding=packed)
    assert_is_the_scene(cube(tmp_path / "a.nc"), atol=6e-5)
    assert Hyperspectral.recognises(str(tmp_path / "a.nc"))


def test_netcdf_swath_is_refused(tmp_path):
    xr.DataArray(scene().T, dims=("along", "across", "bands")).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(InputError, match="not a swath"):
        cube(tmp_path / "a.nc").footprints()


@pytest.mark.parametrize(("suffix", "options"), [(".zarr", {"resample": "landsat"}), (".nc", {})])
def test_saved_stack_reads_back(tmp_path, clean, suffix, options):
    source = cube(clean, **options)
    stack = stack_sources({"Cube": source})
    saved = cube(write_cube(build_cube(stack, stack.scenes[0]), tmp_path / f"a{suffix}"), **options)
    xr.testing.assert_allclose(saved.layer(GRID), source.layer(GRID))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"lines": 25}, "holds 590,400 bytes, but its header describes 615,000"),
        ({"samples": 29}, "but its header describes 570,720"),
        ({"data_type": 2}, "x 2 bytes"),
        ({"bands": None}, r"bands = \?"),
        ({"wavelength": listing(NM[1:])}, "205 bands, but 204 wavelengths"),
        ({"wavelength": listing(range(1, 206))}, "expected nanometres or micrometres"),
        ({"wavelength": listing(["x"] * 205)}, "not all numbers"),
        ({"bbl": listing([0] * 205)}, "no usable band"),
        ({"map_info": None}, "no position"),
    ],
)
def test_faulty_header(tmp_path, entries, message):
    with pytest.raises(InputError, match=message):
        cube(write_envi(tmp_path / "a.img", **entries)).footprints()


@pytest.mark.parametrize(("lost", "named"), [("a", "a.hdr"), ("a.hdr", "a")])
def test_half_of_the_pair(tmp_path, lost, named):
    write_envi(tmp_path / "a")
    (tmp_path / lost).unlink()
    with pytest.raises(InputError, match=f"expected {lost}"):
        cube(tmp_path / named).footprints()


def test_bad_and_empty_bands_and_blank_pixels(tmp_path):
    pixels = scene()
    pixels[3], pixels[4], pixels[:, 0, 0], pixels[:, 0, 1] = 0, -9999, 0, -9999
    source = cube(write_envi(tmp_path / "a.img", pixels, bbl=listing([0] + [1] * 204)))
    assert source.describe()["dropped"] == {
        "marked bad": "405 nm",
        "water vapour": "1345-1455, 1795-1955 nm",
        "empty": "435-445 nm",
    }
    layer = source.layer(GRID).values
    assert np.isnan(layer[:, 0, :2]).all()
    assert np.isnan(layer).sum() == 2 * len(layer) == 2 * (DRY.sum() - 3)
    assert cube(source.path, drop_water=False).layer(GRID).sizes["band"] == 202


def test_selection(clean):
    layer = cube(clean, wavelengths=[2203, 552], ranges=[[800, 820]]).layer(GRID)
    assert band_names(layer) == ["555nm", "805nm", "815nm", "2205nm"]
    np.testing.assert_array_equal(layer, scene(layer["wavelength"].values))
    with pytest.raises(InputError, match=r"no usable band near 1400 nm.*water vapour"):
        cube(clean, wavelengths=[1400]).footprints()


def test_resampling_averages_under_the_response(tmp_path):
    parabola = np.broadcast_to(((NM[:, None, None] - 400) / 2000) ** 2, (len(NM), *GRID.shape))
    path = write_envi(tmp_path / "a.img", parabola.astype("f4"))
    boxes, bells = (cube(path, resample=r).layer(GRID) for r in ("sentinel2", [[1000, 200]]))
    assert band_names(boxes)[6:] == ["B08", "B8A", "B11", "B12"]
    for layer, variance in ((boxes, boxes["fwhm"] ** 2 / 12), (bells, (200 / 2.3548) ** 2)):
        expected = ((layer["wavelength"] - 400) ** 2 + variance) / 2000**2
        np.testing.assert_allclose(layer[:, 0, 0], expected, atol=3e-5)


def test_resampling_beyond_the_cube(tmp_path):
    path = write_envi(tmp_path / "vnir.img", nm=NM[:60])
    assert band_names(cube(path, resample="landsat").layer(GRID)) == ["B1", "B2", "B3", "B4", "B5"]
    with pytest.raises(InputError, match="do not cover the bands at 1600 nm"):
        cube(path, resample=[[500, 30], [1600, 90]]).footprints()


def test_mosaic_of_files_with_other_bands(tmp_path):
    write_envi(tmp_path / "a_2024-05-01.img")
    flags = listing([1, 0] + [1] * 203)
    write_envi(tmp_path / "b_2024-07-01.img", nm=NM + 1, west=WEST + 300, bbl=flags)
    write_raster(tmp_path / "quality.tif", np.ones(GRID.shape, "u1"), GRID)
    layer = cube(tmp_path).layer(utm_grid(24, 60, 10))
    assert band_names(layer)[:2] == ["405nm", "425nm"]
    np.testing.assert_allclose(layer[..., 30:], layer[..., :30], atol=2e-3)
    assert len(cube(tmp_path, dates=(date(2024, 6, 1), date(2024, 8, 1))).footprints()) == 1
    write_envi(tmp_path / "vnir.img", nm=NM[:60])
    with pytest.raises(InputError, match=r"vnir.img has 60 bands.*`ranges`"):
        cube(tmp_path).footprints()


def test_pca_equals_the_svd_of_all_pixels(tmp_path):
    pixels, grid = scene(shape=(70, 130)), utm_grid(70, 130, 10)
    source = cube(write_envi(tmp_path / "a.img", pixels), components=3)
    features = source.features(grid, source.fit([grid]))
    spectra = pixels[DRY].reshape(DRY.sum(), -1).astype(float)
    _, sizes, scores = np.linalg.svd(spectra - spectra.mean(1, keepdims=True), full_matrices=False)
    assert band_names(features) == ["pca1", "pca2", "pca3"]
    expected = np.abs(sizes[:3, None] * scores[:3])
    np.testing.assert_allclose(np.abs(features.values.reshape(3, -1)), expected, atol=1e-5)


def test_fit_sees_only_the_given_ground(clean):
    mean = cube(clean).fit([GRID[5:9, 3:20]])["mean"]
    np.testing.assert_allclose(mean, scene()[DRY, 5:9, 3:20].mean(axis=(1, 2)), atol=1e-6)
    with pytest.raises(InputError, match="0 complete spectra"):
        cube(clean).fit([utm_grid(west=WEST + 9000)])


def test_mnf_passes_over_a_noisy_band_that_pca_follows(tmp_path):
    pixels = scene(NM[:30])
    noise = np.random.default_rng(1).normal(0, 1e-3, pixels.shape).astype("f4")
    noise[7] *= 200
    path = write_envi(tmp_path / "a.img", pixels + noise, NM[:30])

    def noisiness(method):
        source = cube(path, reduce=method)
        first = source.features(GRID, source.fit([GRID])).values[0]
        return abs(np.corrcoef(first.ravel(), noise[7].ravel())[0, 1])

    assert noisiness("pca") > 0.95
    assert noisiness("mnf") < 0.15


@pytest.mark.parametrize(
    "other",
    [
        {"bbl": listing([0] * 4 + [1] * 50 + [0] * 12 + [1] * 139)},
        {"nm": NM + 1.5},
        {"nm": np.arange(380.0, 2500, 7.4)},
        {"nm": np.arange(380.0, 2500, 2)},
    ],
    ids=["other bad bands", "other calibration", "other sensor", "finer sensor"],
)
@pytest.mark.parametrize("options", [{"components": 3}, {"resample": [[500, 40], [2200, 80]]}])
def test_model_gets_the_same_from_a_cube_that_fits(tmp_path, clean, other, options):
    fitted = cube(clean, **options).fit([GRID])
    expected = cube(clean, **options).features(GRID, fitted)
    found = cube(write_envi(tmp_path / "b.img", **other), **options).features(GRID, fitted)
    assert band_names(found) == band_names(expected)
    assert (abs(found - expected).max(["y", "x"]) < 0.05 * expected.std(["y", "x"])).all()


@pytest.mark.parametrize("nm", [NM[:60], NM[:-25], NM + 300, NM[::10]])
def test_cube_that_does_not_fit_the_model(tmp_path, clean, nm):
    fitted = cube(clean).fit([GRID])
    with pytest.raises(InputError, match=r"b.img do not fit the model.*176 bands from 405 to 2445"):
        cube(write_envi(tmp_path / "b.img", nm=nm)).features(GRID, fitted)


def test_unscaled_cube_does_not_fit_a_model_of_reflectance(tmp_path, clean):
    unscaled = cube(write_envi(tmp_path / "b.img", scene() * 10_000))
    with pytest.raises(InputError, match="is in DN, but the model was trained on reflectance"):
        unscaled.features(GRID, cube(clean).fit([GRID]))


def test_a_few_missing_values_do_not_cost_the_pixel(tmp_path, clean):
    pixels = scene()
    pixels[[0, 20, 21], 2, 2] = pixels[60:, 3, 3] = np.nan
    fitted = cube(clean).fit([GRID])
    expected = cube(clean).features(GRID, fitted).values
    expected[:, 3, 3] = np.nan
    found = cube(write_envi(tmp_path / "b.img", pixels)).features(GRID, fitted)
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("resolution", [4, 10, 25])
def test_reducing_in_pieces_equals_reducing_the_warped_layer(clean, monkeypatch, resolution):
    source = cube(clean, ranges=[400, 700])
    grid, fitted = utm_grid(12, 13, resolution, west=WEST + 20), source.fit([GRID])
    layer = source.layer(grid).values
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**13)
    np.testing.assert_allclose(source.layer(grid), layer, atol=1e-6)
    expected = np.tensordot(fitted["axes"], layer - fitted["mean"][:, None, None], 1)
    np.testing.assert_allclose(source.features(grid, fitted), expected, atol=1e-5)


def test_memory_follows_the_pieces_and_not_the_cube(tmp_path, monkeypatch):
    pixels, grid = scene(shape=(256, 256)), utm_grid(256, 256, 10)
    source = cube(write_envi(tmp_path / "a.img", pixels))
    fitted = source.fit([grid[:32, :32]])
    assert np.prod(source.layer(utm_grid(5000, 5000, 10)).data.chunksize) * 4 <= 2**27
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**22)
    with tiling.chunked(256), dask.config.set(scheduler="synchronous"):
        tracemalloc.start()
        source.features(grid, fitted).compute()
        source.layer(utm_grid(32, 32, 80)).compute()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < pixels.nbytes / 2


@pytest.mark.parametrize(
    ("name", "first", "spectrum"),
    [
        ("emit/emit20250324t221005_jpl_unmix_ex", 381.01, "241 bands from 381 to 2493 nm"),
        ("enmap-box/cubus_gamsberg_subset.hdr", 426.82, "160 bands from 427 to 2325 nm"),
    ],
)
def test_real_cubes_without_a_position_show_their_wavelengths(data, name, first, spectrum):
    (facts,) = inspect([data / "samples/envi-cubes" / name])
    assert (facts["wavelengths"][0], facts["spectrum"]) == (first, spectrum)
    assert "no position" in facts["problems"][-1]


def test_real_spectral_library_is_named(data):
    for facts in inspect(list(data.glob("samples/envi-cubes/enmap-box/library*"))):
        assert "spectral library of 75 spectra" in facts["problems"][0]


def test_real_enmap_tiles(data):
    source = cube(data / "samples/enmap-potsdam-tiles/images", resample="sentinel2")
    (scene,) = stack_sources({"enmap": source}).scenes
    layer = source.layer(scene.grid).compute()
    assert layer.shape == (10, 64, 96)
    assert np.isnan(layer[0]).sum() == 2  # Its lakes are 0 in most bands, and two pixels in all.
    assert 0.02 < layer.sel(band="B04").median() < 0.08 < 0.2 < layer.sel(band="B08").median() < 0.4


def test_simulated_roofs_that_look_like_paving_are_found_with_the_cube(tmp_path):
    simulate_town(tmp_path, size=256, sensors=("optical", "hyperspectral"), paved_roofs=True)

    def pixels(town, fitted=None):
        image, spectra = open_source("optical", town / "image"), cube(town / "hyperspectral.img")
        grid = stack_sources({"image": image}).scenes[0].grid
        fitted = fitted or spectra.fit([grid])
        bands = np.concatenate([image.layer(grid) / 255, spectra.features(grid, fitted)])
        roofs = rasterize(
            read_vectors(town / "buildings.gpkg").geometry, grid.shape, transform=grid.transform
        )
        return bands.reshape(len(bands), -1).T[::7], roofs.ravel()[::7] > 0, fitted

    known, roofs, fitted = pixels(tmp_path / "train")
    unknown, truth, _ = pixels(tmp_path / "test", fitted)

    def iou_of_nearest_neighbours(bands):
        found = roofs[KDTree(known[:, bands]).query(unknown[:, bands], 9)[1]].mean(axis=1) > 0.5
        return (found & truth).sum() / (found | truth).sum()

    fused, rgb = iou_of_nearest_neighbours(slice(None)), iou_of_nearest_neighbours(slice(3))
    assert fused > rgb + 0.05


def test_drifted_bands_of_overlapping_detectors_are_not_mixed(tmp_path):
    nm, step = np.r_[NM[:60], NM[50:90] + 0.2], np.r_[np.zeros(60), np.full(40, 0.05)]
    paths = [
        write_envi(
            tmp_path / name,
            scene(at) + step[:, None, None].astype("f4"),
            at,
            fwhm=listing([10] * 100),
        )
        for name, at in (("a.img", nm), ("b.img", nm + 0.5))
    ]
    fitted = cube(paths[0], reduce="none").fit([GRID])
    old, new = (cube(path, reduce="none").features(GRID, fitted) for path in paths)
    np.testing.assert_allclose(new, old, atol=2e-3)


def test_water_that_is_zero_in_the_infrared_is_data(tmp_path):
    pixels = scene() * np.clip(1 - NM / 800, 0, None).astype("f4")[:, None, None]
    pixels[:, 0, 0] = 0
    path = write_envi(tmp_path / "lake.img", pixels)
    assert "empty" not in cube(path).describe()["dropped"]
    infrared = cube(path, wavelengths=[1605]).layer(GRID).values.ravel()
    np.testing.assert_array_equal(infrared, [np.nan] + [0] * (infrared.size - 1))
