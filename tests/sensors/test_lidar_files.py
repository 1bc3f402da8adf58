import json
import struct
import sys

import numpy as np
import pyproj
import pytest

from sensors.errors import InputError
from sensors.layer import grid_of
from sensors.lidar import Lidar, dsm, export, las
from sensors.raster import read_raster
from sensors.source import open_source
from tests.clouds import garden, write_cloud
from tests.rasters import NORTH, WEST, utm_grid

US_FOOT = 1200 / 3937


def surface(inputs, folder, resolution=1, **options):
    out = folder / "dsm.tif"
    dsm(inputs, out, resolution=resolution, overwrite=True, **{"fill": False} | options)
    return read_raster(out).load()


def row_of(z, **fields):
    steps = np.arange(len(z)) + 0.5
    return {"x": WEST + steps, "y": NORTH - steps % 2, "z": np.array(z, float), **fields}


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [0, 3, 6, 8])
def test_noise_and_withheld_points_go_and_bridges_stay(tmp_path, name, point_format):
    fields = row_of(
        [0, 90, -90, 80, 5, -2], classification=[2, 18, 7, 1, 17, 2], withheld=[0, 0, 0, 1, 0, 0]
    )
    path = write_cloud(tmp_path / name, fields, point_format=point_format)
    heights = surface(path, tmp_path).values
    assert sorted(heights[np.isfinite(heights)]) == [-2, 0, 5]


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("fill", [False, True])
def test_dsm_in_many_blocks_equals_the_layer(tmp_path, monkeypatch, name, fill):
    monkeypatch.setattr(las, "BLOCK_POINTS", 20_000)
    monkeypatch.setattr(export, "_TILES_AT_ONCE", 1)
    path = write_cloud(tmp_path / name, garden(80))
    written = surface(path, tmp_path, 0.2, fill=fill)
    source = open_source("lidar", path, bands=["dsm"], fill=fill)
    assert len(source.opened[0].blocks) > 1
    np.testing.assert_array_equal(written, source.layer(grid_of(written)))
    assert np.isnan(written).mean() < 0.01 if fill else np.isnan(written).mean() > 0.5


def test_a_full_temporary_disk_is_named_and_leaves_the_earlier_result(tmp_path):
    resource = pytest.importorskip("resource")
    path = write_cloud(tmp_path / "a.las", garden(8))
    surface(path, tmp_path)
    earlier, limits = (tmp_path / "dsm.tif").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=r"temporary file .* cannot be written .* TMPDIR"):
            surface(path, tmp_path, 0.5)
        with pytest.raises(OSError, match="TMPDIR"):
            open_source("lidar", path).layer(utm_grid(8, 8)).compute()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "dsm.tif").read_bytes() == earlier
    assert {file.name for file in tmp_path.iterdir()} == {"a.las", "dsm.tif"}


def test_a_user_defined_projection_is_asked_for_and_then_used(tmp_path):
    keys = {1024: 1, 2048: 4269, 3072: 32767}
    path = write_cloud(tmp_path / "a.las", row_of([1, 2]), keys=keys, point_format=1)
    with pytest.raises(InputError, match=r"without an EPSG code.*State it"):
        surface(path, tmp_path)
    assert grid_of(surface(path, tmp_path, crs="EPSG:32633")) == utm_grid(2, 2)


@pytest.mark.parametrize(
    ("saved", "options", "across", "up"),
    [
        ({"crs": "EPSG:2263"}, {}, US_FOOT, US_FOOT),
        ({"crs": "EPSG:2263"}, {"units": "m"}, US_FOOT, 1),
        ({"crs": "EPSG:2263+5703"}, {}, US_FOOT, 1),
        ({"crs": "EPSG:32118+6360"}, {}, 1, US_FOOT),
        ({"crs": None}, {"crs": pyproj.CRS("EPSG:32118+6360").to_wkt()}, 1, US_FOOT),
        ({"keys": {3072: 32118, 4099: 9002}, "point_format": 1}, {}, 1, 0.3048),
        ({"keys": {3072: 32118, 4096: 6360}, "point_format": 1}, {}, 1, US_FOOT),
        ({"keys": {3072: 32118, 3076: 9003}, "point_format": 1}, {}, US_FOOT, US_FOOT),
    ],
)
def test_feet_become_metres(tmp_path, saved, options, across, up):
    x, y = np.array([300_000.5, 300_009.5]), np.array([60_000.5, 60_009.5])
    fields = {"x": x / across, "y": y / across, "z": np.array([100, 200]) / up}
    path = write_cloud(tmp_path / "a.las", fields, **saved)
    grid = type(utm_grid()).from_bbox(
        (300_000, 60_000, 300_010, 60_010), "EPSG:32118", resolution=1
    )
    heights = open_source("lidar", path, bands=["dsm"], **options).layer(grid).values[0]
    np.testing.assert_allclose([heights[9, 0], heights[0, 9]], [100, 200], atol=1e-3)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"crs": None}, "a.las has no CRS"),
        ({"keys": {1024: 1, 2048: 4269, 3072: 32767}, "point_format": 1}, "without an EPSG code"),
        ({"keys": {2048: 4326}, "point_format": 1}, "not on Earth"),
        ({"crs": "EPSG:4978"}, "expected map coordinates"),
    ],
)
def test_unusable_crs(tmp_path, saved, message):
    with pytest.raises(InputError, match=message):
        surface(write_cloud(tmp_path / "a.las", row_of([1, 2]), **saved), tmp_path)


def test_empty_clouds(tmp_path):
    empty = write_cloud(tmp_path / "empty.las", row_of([]))
    noise = write_cloud(tmp_path / "noise.las", row_of([1, 2], classification=7))
    for path in (empty, noise):
        with pytest.raises(InputError, match=f"{path.name} is empty"):
            surface(path, tmp_path)
    assert surface([empty, write_cloud(tmp_path / "a.las", row_of([1, 2]))], tmp_path).max() == 2


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.01, 0.7])
def test_truncated_files_fail_on_opening(tmp_path, name, kept):
    path = write_cloud(tmp_path / name, garden(32))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        open_source("lidar", path).footprints()


def test_stale_bounds_lose_no_points_silently(tmp_path):
    path = write_cloud(tmp_path / "a.las", garden(16))
    with path.open("r+b") as stream:
        stream.seek(179)
        stream.write(struct.pack("<d", WEST + 8))
    with pytest.raises(InputError, match="Mend the header"):
        surface(path, tmp_path)


def test_dsm_refuses_bad_requests(tmp_path):
    path, out = write_cloud(tmp_path / "a.las", garden(16)), tmp_path / "out.tif"
    for resolution, message in ((0, "above 0"), (np.nan, "above 0"), (1e-5, "the limit")):
        with pytest.raises(InputError, match=message):
            dsm(path, out, resolution=resolution)
    with pytest.raises(InputError, match=r"End the name in \.tif"):
        dsm(path, tmp_path / "b.las", resolution=1, overwrite=True)
    dsm(path, out, resolution=1)
    with pytest.raises(InputError, match="already exists"):
        dsm(path, out, resolution=1)


VARIANTS = {
    "laspy/1_4_w_evlr.laz": 5599.07 * US_FOOT,
    "laspy/file_with_both_wkt_and_geotiff_vlrs.las": 1403.96 * US_FOOT,
    "laspy/fullwave.laz": 1003.70,
    "laspy/simple1_3.las": "no CRS",
    "lidR/Topography.laz": 829.76,
    **{
        f"pdal/1.{name}.las": 16
        for name in ("0_0", "0_1", "1_0", "1_1", "2_0", "2_1", "2_2", "2_3")
    },
    "pdal/1.2-with-color.copc.laz": 586.38 * US_FOOT,
    "pdal/1.2-with-color.las": "no CRS",
    "pdal/autzen-bmx-2010.las": 434.51 * US_FOOT,
    "pdal/epsg_4326.las": 78.12,
    "pdal/extrabytes.las": "no CRS",
    "pdal/no-points.las": "empty",
    "pdal/sample_c.las": "no CRS",
    "pdal/test1_4.las": 5599.07 * US_FOOT,
    "pdal/wontcompress3.las": 109.96,
}


@pytest.mark.parametrize(("name", "expected"), VARIANTS.items())
def test_real_variants(data, tmp_path, name, expected):
    path = data / "samples/las-variants" / name
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            surface(path, tmp_path)
    else:
        assert surface(path, tmp_path, 10).max() == pytest.approx(expected, abs=0.01)


def pipeline(folder, *stages):
    path = folder / "pipeline.json"
    path.write_text(json.dumps({"pipeline": stages}))
    return path


@pytest.mark.parametrize(
    "stage",
    [
        "out.las",
        {"filename": "out.las"},
        {"type": "writers.las", "filename": "out.las"},
        {"type": "filters.python", "script": "a.py"},
        {"type": "filters.shell", "command": "true"},
        {"type": "readers.numpy", "filename": "a.py"},
        {"type": "filters.smrf", "dir": "."},
        {"type": "filters.csf", "debug": True},
        {"type": "filters.head", "log": "out.txt"},
        {"type": "filters.head", "plugin": "libpdal_plugin_filter_absent.so"},
    ],
)
def test_pipelines_may_not_write_or_run_code(tmp_path, stage):
    with pytest.raises(InputError, match="may not write files or run code"):
        open_source("lidar", pipeline(tmp_path, "a.las", stage)).footprints()


def test_without_pdal_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pdal", None)
    path = pipeline(tmp_path, "a.las")
    assert Lidar.recognises(str(path))
    with pytest.raises(InputError, match=r"needs PDAL.*environment\.yml"):
        open_source("lidar", path).footprints()


@pytest.mark.conda
class TestWithPdal:
    @pytest.fixture(autouse=True)
    def run(self):
        pdal = pytest.importorskip("pdal")
        return lambda *stages: pdal.Pipeline(json.dumps(stages, default=str)).execute()

    def test_pipeline_as_a_source(self, tmp_path):
        write_cloud(tmp_path / "a.laz", garden())
        no_trees = {"type": "filters.expression", "expression": "Classification != 5"}
        source = open_source("lidar", pipeline(tmp_path, "a.laz", no_trees))
        height = source.height_above_ground(utm_grid()).values[0]
        assert height[15, 15] == pytest.approx(6, abs=0.2) and height[40:50, 40:50].max() < 0.3

    def test_pipeline_that_ends_in_degrees_keeps_its_precision(self, tmp_path):
        path = write_cloud(tmp_path / "a.laz", garden())
        degrees = {"type": "filters.reprojection", "out_srs": "EPSG:4326"}
        sources = (
            Lidar(path=at, bands=["density"]) for at in (path, pipeline(tmp_path, "a.laz", degrees))
        )
        np.testing.assert_array_equal(*(source.layer(utm_grid()) for source in sources))

    @pytest.mark.parametrize("name", ["a.bpf", "a.csv"])
    def test_formats_that_only_pdal_reads(self, tmp_path, run, name):
        path = write_cloud(tmp_path / "a.laz", garden(32))
        run(path, tmp_path / name)
        found = surface(tmp_path / name, tmp_path, crs="EPSG:32633")
        np.testing.assert_allclose(found, surface(path, tmp_path), atol=0.002)

    def test_pdal_failures_name_the_file(self, tmp_path):
        with pytest.raises(InputError, match=r"PDAL cannot read .*pipeline\.json"):
            open_source("lidar", pipeline(tmp_path, "missing.las")).footprints()

    @pytest.mark.parametrize("resolution", [0.3, 0.5])
    def test_dsm_equals_binmode(self, tmp_path, run, resolution):
        from benchmarks.speed.lidar import highest_like
        from benchmarks.speed.rasters import read

        path = write_cloud(tmp_path / "a.laz", garden())
        ours = surface(path, tmp_path, resolution)
        run(path, highest_like(tmp_path / "dsm.tif", tmp_path / "pdal.tif"))
        np.testing.assert_array_equal(ours[0], read(tmp_path / "pdal.tif"))
