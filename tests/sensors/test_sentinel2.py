import json
import multiprocessing
import shutil
import threading
from datetime import date, timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse
from xml.etree import ElementTree

import numpy as np
import pytest

from sensors.errors import InputError
from sensors.layer import band_names, band_units
from sensors.optical import Optical
from sensors.source import open_source
from tests.rasters import WEST, utm_grid, write_raster
from tests.sensors.contract import AdapterContract
from tests.sensors.grd import write_grd

GRID = utm_grid(24, 24, 10)
GROUND = {"B02": 0.04, "B03": 0.06, "B04": 0.05, "B08": 0.35, "B11": 0.2}
EXPECTED = list(GROUND.values())
AREA = (14.9, 45.0, 15.1, 45.3)


def write_bands(folder, offset=0, *, ground=GROUND, scl=None, name="{}.tif", grid=GRID):
    for band, reflectance in ground.items():
        own = grid.zoom_out(2) if band == "B11" else grid
        pixels = np.full(own.shape, round(reflectance * 10_000) + offset, np.uint16)
        write_raster(folder / name.format(band), pixels, own)
    if scl is not None:
        write_raster(folder / name.format("SCL"), scl.astype(np.uint8), grid.zoom_out(2))
    return folder


def read(path, **options):
    return open_source("optical", path, **options).features(GRID, {})


def assert_ground(layer, expected=EXPECTED):
    np.testing.assert_allclose(layer.values.T, np.broadcast_to(expected, layer.shape[::-1]), 1e-5)


def product_name(baseline, day="20230601"):
    return f"S2A_MSIL2A_{day}T100000_N{baseline}_R022_T33TWL_20240101T120000"


class TestSentinel2(AdapterContract):
    @pytest.fixture
    def source(self, tmp_path):
        scl = np.where(np.eye(12), 9, 4)
        write_bands(tmp_path / product_name("0509"), 1000, scl=scl)
        write_bands(tmp_path / product_name("0214", "20200601"), scl=scl[::-1])
        return open_source("optical", tmp_path, indices=["ndvi"])


@pytest.mark.parametrize("pattern", ["*N0212*", "*N0214*", "*N0400*", "*N0509*", "*L1C*"])
def test_real_safe_metadata_gives_the_same_reflectance_on_any_baseline(data, tmp_path, pattern):
    (original,) = (data / "samples/s2-safe-metadata").glob(pattern)
    (xml,) = original.glob("MTD_MSIL*.xml")
    safe = tmp_path / "renamed.SAFE"
    safe.mkdir()
    shutil.copy(xml, safe)
    offset = 1000 if pattern in ("*N0400*", "*N0509*") else 0
    for entry in ElementTree.parse(xml).iter("IMAGE_FILE"):
        band = Path(entry.text).name.split("_")[2]
        if band in GROUND:
            own = GRID.zoom_out({"20m": 2, "60m": 6}.get(entry.text[-3:], 1))
            is_finest = own.width == 24 or (band == "B11" and own.width == 12)
            pixels = np.full(own.shape, round(GROUND[band] * 1e4) * is_finest + offset, np.uint16)
            lossless = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
            write_raster(safe / f"{entry.text}.jp2", pixels, own, **lossless)
    packed = shutil.make_archive(tmp_path / "download", "zip", tmp_path, safe.name)
    for path in (safe, packed, safe / "GRANULE"):
        layer = read(path)
        assert_ground(layer)
        assert band_names(layer) == list(GROUND)
        assert set(band_units(layer)) == {"TOA reflectance" if "L1C" in pattern else "reflectance"}


@pytest.mark.parametrize(
    ("folder", "offset"),
    [
        (product_name("0214"), 0),
        (product_name("0500", "20190601"), 1000),
        (product_name("0509"), 0),
        ("x", 0),
    ],
    ids=["old", "reprocessed", "harmonised", "unnamed"],
)
def test_band_files_get_the_offset_exactly_once(tmp_path, folder, offset):
    assert_ground(read(write_bands(tmp_path / folder, offset)))


def test_an_offset_that_nothing_settles_is_asked_for(tmp_path):
    write_bands(tmp_path / "2023-06-01", 1000)
    write_bands(tmp_path / "2020-06-01")
    with pytest.raises(InputError, match=r"2023-06-01 does not state.*offset: -1000"):
        read(tmp_path)
    assert_ground(read(tmp_path, offset=-1000))


def test_bands_by_common_name_and_indices(tmp_path):
    layer = read(write_bands(tmp_path), bands=["swir16", "red"], indices=["NDVI", "NDWI", "NDBI"])
    assert band_names(layer) == ["B11", "B04", "NDVI", "NDWI", "NDBI"]
    assert_ground(layer, [0.2, 0.05, 0.3 / 0.4, -0.29 / 0.41, -0.15 / 0.55])


@pytest.mark.parametrize("method", ["median", "mean", "best"])
@pytest.mark.parametrize("grid", [GRID, utm_grid(15, 15, 15, west=WEST + 3)], ids=["own", "other"])
def test_no_masked_pixel_enters_a_composite(tmp_path, method, grid):
    rng = np.random.default_rng(0)
    classes = rng.choice([0, 1, 3, 8, 9, 10, 2, 4, 7], (4, 12, 12))
    is_clear = np.isin(classes, [2, 4, 7])
    for day, (scl, clear) in enumerate(zip(classes, is_clear, strict=True), 1):
        folder = write_bands(tmp_path / product_name("0509", f"2023060{day}"), ground={}, scl=scl)
        for band, zoom in (("B04", 2), ("B11", 1)):
            pixels = np.kron(np.where(clear, 1500, 9000), np.ones((zoom, zoom))).astype(np.uint16)
            write_raster(folder / f"{band}.tif", pixels, GRID.zoom_out(2 // zoom))
    pixels = open_source("optical", tmp_path, composite=method).features(grid, {}).values
    np.testing.assert_allclose(pixels[np.isfinite(pixels)], 0.05, 1e-5)
    if grid is GRID:
        seen = np.kron(is_clear.any(axis=0), np.ones((2, 2), bool))
        np.testing.assert_array_equal(np.isfinite(pixels), [seen, seen])


def test_levels_cannot_be_mixed(tmp_path):
    write_bands(tmp_path / product_name("0214"))
    write_bands(tmp_path / product_name("0214", "20230611").replace("L2A", "L1C"))
    with pytest.raises(InputError, match=r"in TOA reflectance, but .* cannot mix"):
        read(tmp_path)


@pytest.mark.parametrize("bands", [["red", "green", "blue"], ["B2", "B3", "B10"]])
def test_band_files_of_other_sensors_are_stacked_as_they_are(tmp_path, bands):
    for value, band in enumerate(bands, 1):
        write_raster(tmp_path / f"LC08_L1TP_{band}.tif", np.full((24, 24), value, "u2"), GRID)
    layer = read(tmp_path)
    assert (band_names(layer), set(band_units(layer))) == (bands, {"DN16"})
    assert_ground(layer, [1, 2, 3])


def test_unnamed_bands_of_one_ground_are_no_mosaic_but_tiles_named_like_bands_are(tmp_path):
    ones = np.ones((24, 24), np.uint16)
    for name, west in (("same/a", 0), ("same/b", 0), ("tiles/B1", 0), ("tiles/B2", 240)):
        write_raster(tmp_path / f"{name}.tif", ones, utm_grid(24, 24, 10, west=WEST + west))
    with pytest.raises(InputError, match="one band of the same ground"):
        read(tmp_path / "same")
    assert band_names(read(tmp_path / "tiles")) == ["band1"]


def test_real_stacks_with_their_classification(data):
    folder = data / "samples/s2-l2a-scl"
    names = ["B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B09", "B11", "B12"]
    source = open_source("optical", folder / "sen2r", names=names, offset=0)
    cloudy, clear = np.isnan(source.layer(source.footprints()[0].pixels).values).mean((1, 2, 3))
    assert cloudy > clear
    source = open_source("optical", folder / "openeo", names=["B04", "B03", "B02", "B08", "SCL"])
    layer = source.layer(source.footprints()[0].pixels)
    assert band_names(layer) == ["B02", "B03", "B04", "B08"]
    assert 0.2 < float(layer.sel(band="B08").mean()) < 0.4


def item(name, day, assets, collection="sentinel-2-l2a", **properties):
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": collection,
        "geometry": None,
        "links": [],
        "properties": {"datetime": f"{day}T10:00:00Z", **properties},
        "assets": assets,
    }


@pytest.mark.parametrize("stored_offset", [0, 1000])
def test_a_real_item_is_followed_unless_its_pixels_deny_the_offset(data, tmp_path, stored_offset):
    (original,) = (data / "samples/stac-items/stactools-sentinel2").glob("*N0509*/*.json")
    record = json.loads(original.read_text())
    keys = dict(zip(["blue", "green", "red", "nir", "swir16"], GROUND, strict=True))
    record["assets"] = {k: record["assets"][k] | {"href": f"{b}.tif"} for k, b in keys.items()}
    (write_bands(tmp_path, stored_offset) / "item.json").write_text(
        json.dumps(record | {"links": []})
    )
    assert_ground(read(tmp_path / "*.json"))
    facts = open_source("optical", tmp_path / "item.json").describe()
    assert ("do not carry" in str(facts["problems"])) == (stored_offset == 0)


def test_an_earth_search_item_that_denies_the_offset_needs_dark_ground(tmp_path):
    def scene(name, ground, offset, scl=None, baseline="05.11"):
        assets = {"red": {"href": "B04.tif", "raster:bands": [{"scale": 1e-4, "offset": -0.1}]}}
        assets |= {} if scl is None else {"scl": {"href": "SCL.tif"}}
        flags = {"earthsearch:boa_offset_applied": False, "s2:processing_baseline": baseline}
        folder = write_bands(tmp_path / name, offset, ground={"B04": ground}, scl=scl)
        (folder / "a.json").write_text(json.dumps(item("S2B_1", "2025-03-02", assets, **flags)))
        return folder / "a.json"

    desert = scene("desert", 0.3, 0)
    with pytest.raises(InputError, match=r"S2B_1 does not state reliably.*sentinel-2-c1-l2a"):
        read(desert)
    assert_ground(read(desert, offset=0), [0.3])
    assert_ground(read(scene("unshifted", 0.3, 1000), offset=-1000), [0.3])
    assert_ground(read(scene("forest", 0.03, 0), offset=-1000), [0.03])
    # Cloud neither hides the little dark ground there is, nor makes a date ambiguous.
    scl = np.full((12, 12), 9)
    assert read(scene("overcast", 0.8, 0, scl)).isnull().all()
    scl[0, 0] = 4
    gap = scene("gap", 0.8, 0, scl)
    write_raster(
        gap.with_name("B04.tif"), np.kron(scl * 1000 - 3700, np.ones((2, 2))).astype("u2"), GRID
    )
    assert float(read(gap).max()) == pytest.approx(0.03)


def write_level1(safe):
    write_bands(safe / "GRANULE/L1C/IMG_DATA", name="T33TWL_20230601T100000_{}.tif")
    (safe / "MTD_MSIL1C.xml").write_text(
        "<a><PRODUCT_TYPE>S2MSI1C</PRODUCT_TYPE>"
        "<PRODUCT_START_TIME>2023-06-01T10:00:00Z</PRODUCT_START_TIME></a>"
    )
    return safe


@pytest.mark.parametrize("layout", ["raster", "outlines"])
def test_level_1c_is_masked_by_its_own_cloud_mask(tmp_path, layout):
    safe = write_level1(tmp_path / "a.SAFE")
    flags = np.zeros((3, 4, 4), np.uint8)
    flags[0, 0, :2] = flags[1, 2, 3] = flags[2, 3, 0] = 1
    write_raster(mask := safe / "GRANULE/L1C/QI_DATA/MSK_CLASSI_B00.tif", flags, GRID.zoom_out(6))
    if layout == "outlines":
        features = "".join(
            f"<e:MaskFeature><e:maskType>{kind}</e:maskType><e:posList srsDimension='2'>"
            f"{' '.join(map(str, np.ravel(part.extent.exterior.points)))}"
            "</e:posList></e:MaskFeature>"
            for kind, part in (("OPAQUE", GRID[:6, :12]), ("CIRRUS", GRID[12:18, 18:]))
        )
        mask.with_name("MSK_CLOUDS_B00.gml").write_text(f"<e:Mask xmlns:e='e'>{features}</e:Mask>")
        mask.unlink()
    packed = shutil.make_archive(tmp_path / "download", "zip", tmp_path, safe.name)
    expected = np.kron(flags, np.ones((6, 6))) > 0
    for path in (safe, packed, safe / "GRANULE"):
        np.testing.assert_array_equal(read(path)[0].isnull(), expected[0] | expected[1])
    np.testing.assert_array_equal(read(safe, mask=[9])[0].isnull(), expected[0])
    assert_ground(read(safe, mask=[3]))
    assert "problems" not in open_source("optical", safe).describe()


def test_one_folder_of_downloads_serves_both_missions(tmp_path):
    safe = write_level1(tmp_path / f"{product_name('0301').replace('L2A', 'L1C')}.SAFE")
    write_grd(tmp_path, 200.0)
    assert_ground(read(tmp_path))
    assert open_source("sar", tmp_path).describe()["calibration"] == "sigma0"
    assert all(map(Optical.recognises, map(str, (safe, safe / "MTD_MSIL1C.xml"))))


@pytest.fixture
def api(tmp_path, monkeypatch):
    """A STAC API on loopback that gives two items a page, and serves their assets."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    items = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            address = urlparse(self.path)
            query = {key: values[0] for key, values in parse_qs(address.query).items()}
            if address.path == "/":
                self.reply(json.dumps(catalogue).encode())
            elif address.path == "/search":
                self.reply(json.dumps(search(query, self.path)).encode())
            elif (file := tmp_path / address.path[1:]).is_file():
                self.reply(file.read_bytes())
            else:
                self.send_error(404)

        do_HEAD = do_GET

        def reply(self, body):
            first, _, last = self.headers.get("Range", "=-").split("=")[1].partition("-")
            part = body[int(first) : int(last) + 1] if first else body
            self.send_response(206 if first else 200)
            if first:
                self.send_header(
                    "Content-Range", f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"
                )
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            self.wfile.write(part * (self.command == "GET"))

        def log_message(self, *_):
            pass

    def search(query, path):
        assert tuple(map(float, query["bbox"].split(","))) == AREA
        first, last = query["datetime"].split("/")
        found = [i for i in items if first <= i["properties"]["datetime"] <= last]
        found = [i for i in found if i["collection"] == query["collections"]]
        start = int(query.get("start", 0))
        more = {"rel": "next", "href": f"{url}{path.split('&start')[0]}&start={start + 2}"}
        links = [more] if start + 2 < len(found) else []
        return {"type": "FeatureCollection", "features": found[start : start + 2], "links": links}

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    url = f"http://127.0.0.1:{server.server_port}"
    catalogue = {
        "type": "Catalog",
        "stac_version": "1.0.0",
        "id": "test",
        "description": "",
        "conformsTo": [
            f"https://api.stacspec.org/v1.0.0/{part}" for part in ("core", "item-search")
        ],
        "links": [
            {
                "rel": "search",
                "href": f"{url}/search",
                "type": "application/geo+json",
                "method": "GET",
            }
        ],
    }
    # GDAL may wait for a reply while it holds the GIL, so assets come from another process.
    store = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    process = multiprocessing.get_context("fork").Process(target=store.serve_forever, daemon=True)
    process.start()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield url, items, f"http://127.0.0.1:{store.server_port}"
    process.kill()
    server.shutdown()
    server.server_close()
    store.server_close()


def test_a_search_follows_pages_across_the_baseline(api, tmp_path):
    url, items, store = api
    for step in range(6):
        day, is_new = date(2022, 1, 10) + timedelta(5 * step), step >= 3
        write_bands(tmp_path / f"{step}", 1000 * is_new, ground={"B04": 0.05})
        baseline = {"s2:processing_baseline": "04.00" if is_new else "03.01"}
        items.append(
            item(f"S2A_{step}", day, {"red": {"href": f"{store}/{step}/B04.tif"}}, **baseline)
        )
    search = {"collection": "sentinel-2-l2a", "area": AREA}
    layer = open_source("optical", url, dates=["2022-01-11", "2022-02-04"], **search).layer(GRID)
    assert layer.sizes["time"] == 5
    np.testing.assert_allclose(layer, 0.05, 1e-5)
    with pytest.raises(InputError, match="has nothing in 'sentinel-2-l2a' from 2020-01-01"):
        read(url, dates=["2020-01-01", "2020-02-01"], **search)
    with pytest.raises(InputError, match="needs the URL of a STAC API"):
        read(url, **search)
    with pytest.raises(InputError, match="cannot be searched"):
        read(f"{url}/wrong", dates=["2022-01-11", "2022-02-04"], **search)
    items[0]["assets"]["red"]["href"] = (tmp_path / "0" / "B04.tif").as_uri()
    with pytest.raises(InputError, match="expected a URL"):
        read(url, dates=["2022-01-10", "2022-01-10"], **search)


def test_a_search_serves_radar(api, tmp_path):
    url, items, store = api
    power = np.where(np.eye(24), 0, 0.1).astype(np.float32)
    write_raster(tmp_path / "vv.tif", power, GRID)
    orbit = {"sat:orbit_state": "ascending", "sat:relative_orbit": 121}
    assets = {"gamma0_vv": {"href": f"{store}/vv.tif", "raster:bands": [{"nodata": 0}]}}
    items.append(item("S1A", "2022-01-10", assets, "sentinel-1-rtc", **orbit))
    search = {"collection": "sentinel-1-rtc", "area": AREA, "dates": ["2022-01-01", "2022-02-01"]}
    layer = open_source("sar", url, **search).layer(GRID)
    np.testing.assert_array_equal(layer[0, 0], np.where(power, power, np.nan))
    assert (band_units(layer), layer["relative_orbit"].item()) == (["power"], 121)
    with pytest.raises(InputError, match="expected sigma0"):
        open_source("sar", url, calibration="sigma0", **search).footprints()
