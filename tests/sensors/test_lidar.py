import numpy as np
import pyproj
import pytest
from affine import Affine

from sensors import tiling
from sensors.errors import InputError
from sensors.layer import band_names
from sensors.lidar import las, store
from sensors.source import open_source
from tests.clouds import garden, hillside, joined, part, write_cloud
from tests.rasters import NORTH, WEST, centres, utm_grid
from tests.sensors.contract import AdapterContract

GRID = utm_grid()
HOUSE = np.s_[10:22, 10:30]


@pytest.fixture
def lidar(tmp_path):
    def make(*clouds, **options):
        names = (tmp_path / f"{len(list(tmp_path.iterdir()))}.laz" for _ in clouds)
        return open_source("lidar", list(map(write_cloud, names, clouds)), **options)

    return make


@pytest.fixture
def decoded(monkeypatch):
    """The file and offset of each block that is decoded."""
    calls, read = [], las.LasFile.read

    def counted(file, block, **options):
        calls.append((file.path, block.offset))
        return read(file, block, **options)

    monkeypatch.setattr(las.LasFile, "read", counted)
    return calls


def band(source, name, grid=GRID):
    return source.layer(grid).sel(band=name).values


def true_terrain(grid=GRID, terrain=hillside):
    x, y = centres(grid)
    return terrain(x - WEST, NORTH - y)


class TestContract(AdapterContract):
    @pytest.fixture
    def source(self, lidar):
        return lidar(garden(32, classified=False))


@pytest.mark.parametrize("classified", [True, False])
def test_bands_have_known_values(lidar, classified):
    source = lidar(garden(classified=classified))
    bands = dict(zip(source.bands, source.layer(GRID).values, strict=True))
    assert source.footprints()[0].resolution == pytest.approx(1 / 3, rel=0.02)
    np.testing.assert_allclose(bands["dtm"], true_terrain(), atol=0.1)
    np.testing.assert_allclose(bands["height"][HOUSE], 6, atol=0.2)
    assert bands["height"][45, 45] > 8 and bands["height"][50:, :30].max() < 0.1
    assert (bands["density"] == 9).all()
    assert (bands["multiple_returns"][45, 45], bands["multiple_returns"][15, 15]) == (1, 0)
    np.testing.assert_allclose(bands["intensity"][[50, 15], 15], [1, 2], rtol=1e-4)
    assert bands["slope"][50:, :30].mean() == pytest.approx(6.38, abs=0.1)
    assert bands["roughness"][15, 15] < 0.02 < 0.2 < bands["roughness"][45, 45]


@pytest.mark.parametrize("classified", [True, False])
def test_buildings_are_found_and_trees_are_not(lidar, classified):
    layer = lidar(garden(classified=classified)).building_probability(utm_grid(64, 80))
    probability, house = layer.values[0], np.zeros((64, 64), bool)
    house[HOUSE] = True
    assert band_names(layer) == ["building"] and np.isnan(probability[:, 65:]).all()
    assert 0 <= np.nanmin(probability) < np.nanmax(probability) <= 1
    assert ((probability[:, :64] >= 0.5) != house).sum() <= 8


def test_unclassified_overlap_does_not_outvote_the_building_class(lidar):
    overlap = garden() | {"classification": np.full(192**2, 12)}
    source = lidar(joined(garden(), overlap, overlap))
    assert (source.building_probability(GRID).values[0][HOUSE] > 0.5).all()


def test_stored_classes_can_be_ignored(lidar):
    wrong = garden()
    wrong["classification"] = np.where(wrong["classification"] == 6, 2, 6)
    ignoring, erased = lidar(wrong, classes=False), lidar(garden(classified=False))
    np.testing.assert_array_equal(ignoring.layer(GRID), erased.layer(GRID))
    np.testing.assert_array_equal(*(s.building_probability(GRID) for s in (ignoring, erased)))


def test_features_know_neither_altitude_nor_building_class(lidar):
    low, high = garden(), garden(terrain=lambda *at: hillside(*at) + 1500)
    high["classification"] = np.where(high["classification"] == 2, 2, 1)
    features = [lidar(cloud).features(GRID, {}) for cloud in (low, high)]
    assert not {"dsm", "dtm"} & set(band_names(features[0]))
    np.testing.assert_allclose(*features, atol=0.01, rtol=0.01)
    assert band_names(lidar(low, bands=["dsm"]).features(GRID, {})) == ["height"]


def test_ground_filter_keeps_a_steep_hill_and_removes_a_hall_and_strays(lidar):
    def hill(east, south):
        return 20 * np.exp(-((east - 110) ** 2 + (south - 110) ** 2) / 900)

    cloud = garden(160, classified=False, terrain=hill)
    east, south = cloud["x"] - WEST, NORTH - cloud["y"]
    cloud["z"] += 8 * ((east > 75) & (east < 150) & (south > 5) & (south < 55))
    cloud["z"][::20_001] -= 15
    grid = utm_grid(160, 160)
    error = band(lidar(cloud, bands=["dtm"]), "dtm", grid) - true_terrain(grid, hill)
    assert np.abs(error).max() < 0.5 and error.std() < 0.1


def test_pits_and_small_voids_are_filled_but_a_lake_is_not(lidar):
    cloud = garden()
    column, row = (cloud["x"] - WEST) // 1, (NORTH - cloud["y"]) // 1
    cloud["z"][(row == 15) & (column == 15)] -= 6
    is_void = (row == 18) & (column // 2 == 10) | (row // 10 == 4) & (column // 10 == 1)
    filled, raw = (band(lidar(part(cloud, ~is_void), fill=fill), "height") for fill in (1, 0))
    assert raw[15, 15] < 0.2 and np.isnan(raw[18, 20:22]).all()
    np.testing.assert_allclose(filled[HOUSE], 6, atol=0.3)
    assert np.isnan(filled[40:50, 10:20]).all()


@pytest.mark.parametrize("overlap", [0, 16])
def test_flight_lines_get_one_brightness(lidar, overlap):
    cloud = garden()
    south = NORTH - cloud["y"]
    second = part(cloud, south > 32 - overlap)
    second["intensity"], second["point_source_id"] = second["intensity"] * 3, 7
    source = lidar(part(cloud, south <= 32), second)
    expected = band(lidar(cloud), "intensity")
    np.testing.assert_allclose(band(source, "intensity"), expected, rtol=0.06)


def test_overlap_decides_where_lines_see_different_ground(lidar):
    cloud = garden()
    south = NORTH - cloud["y"]
    cloud["intensity"] = np.where(south > 41, 4000, 1000)
    second = part(cloud, south > 24) | {"point_source_id": 2}
    intensity = band(lidar(part(cloud, south < 38), second), "intensity")
    assert intensity[60, 5] / intensity[2, 5] == pytest.approx(4, rel=0.02)


def test_files_chunks_and_windows_make_no_difference(lidar):
    cloud, grid = garden(classified=False), utm_grid(128, 128, 0.5)
    whole = lidar(cloud, bands=["dsm", "dtm", "density", "slope"])
    expected = whole.layer(grid).values, whole.building_probability(grid).values
    is_west = cloud["x"] < WEST + 20
    split = lidar(part(cloud, is_west), part(cloud, ~is_west), bands=whole.bands)
    with tiling.chunked(50):
        found = split.layer(grid), split.building_probability(grid)
    for pieces, values in zip(found, expected, strict=True):
        np.testing.assert_allclose(pieces, values, atol=1e-4)
    np.testing.assert_array_equal(whole.layer(grid[25:40, 30:50]), expected[0][:, 25:40, 30:50])


def test_a_turned_grid_and_a_cloud_in_degrees(lidar, tmp_path):
    cloud, turned = garden(), GRID[30:40, 8:18] * Affine.rotation(20)
    lon, lat = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(
        cloud["x"], cloud["y"]
    )
    path = write_cloud(tmp_path / "degrees.las", cloud | {"x": lon, "y": lat}, crs="EPSG:4326")
    for source in (lidar(cloud), open_source("lidar", path)):
        for name in ("dsm", "dtm"):
            np.testing.assert_allclose(band(source, name, turned), true_terrain(turned), atol=0.1)


def test_each_file_is_decoded_once_and_only_when_needed(lidar, decoded):
    far = garden(16)
    far["x"] += 2000
    source = lidar(garden(), far, bands=["height", "density"])
    source.footprints(), source.describe(), source.layer(GRID)
    assert not decoded
    with tiling.chunked(16):
        source.layer(GRID).compute()
    source.features(GRID[8:24, 8:24], {}).compute()
    source.building_probability(utm_grid(32, 32, 2)).compute()
    assert [path for path, _ in decoded] == source.files[:1]


def test_a_full_store_forgets_and_deletes(lidar, monkeypatch):
    monkeypatch.setattr(store, "STORE", store.Store())
    monkeypatch.setattr(store, "MAX_BYTES", 1000)
    before = set(store.scratch_path("").parent.iterdir())
    assert (band(lidar(garden(16), bands=["density"]), "density")[:16, :16] == 9).all()
    assert set(store.scratch_path("").parent.iterdir()) <= before


def test_copc_index_spares_distant_nodes(data, decoded):
    folder = data / "samples/las-variants/pdal"
    options = {"bands": ["dsm"], "fill": False}
    copc = open_source("lidar", folder / "1.2-with-color.copc.laz", **options)
    plain = open_source(
        "lidar", folder / "1.2-with-color.las", crs="EPSG:2991", units="us-ft", **options
    )
    corner = type(GRID)((40, 40), Affine(20, 0, 636_000, 0, -20, 850_000), "EPSG:2991")
    found = copc.layer(corner).values
    assert 0 < len(decoded) < len(copc.opened[0].blocks) / 3 and np.isfinite(found).sum() > 20
    np.testing.assert_allclose(found, plain.layer(corner), atol=1e-3)


@pytest.mark.parametrize(("classes", "least"), [(True, 0.86), (False, 0.78)])
def test_delft_footprints(data, classes, least):
    from benchmarks.lidar import delft_iou

    folder = data / "tasks/delft"
    source = open_source("lidar", folder / "*.laz", crs="EPSG:28992", classes=classes)
    assert delft_iou(source, folder) >= least


def test_a_cloud_of_noise_is_not_a_town_without_buildings(lidar):
    source = lidar(garden(8) | {"classification": 7})
    with pytest.raises(InputError, match="empty but for noise"):
        source.building_probability(GRID)
    with pytest.raises(InputError, match="empty but for noise"):
        source.features(GRID, {})
