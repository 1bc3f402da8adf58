import re

import geopandas as gpd
import laspy
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import yaml
from rasterio.features import rasterize
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import polygamma

from sensors.errors import InputError
from sensors.simulate import SENSORS, simulate_town
from sensors.simulate.hyperspectral import WAVELENGTHS
from sensors.simulate.sar import write_sar
from sensors.simulate.town import CRS, build_town
from sensors.source import open_source
from tests.rasters import utm_grid

SIZE = 384


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return simulate_town(tmp_path_factory.mktemp("town"), size=SIZE, sensors=SENSORS).parent


@pytest.fixture(scope="module")
def roads(folder):
    return gpd.read_file(folder / "train/roads.gpkg")


@pytest.fixture(scope="module")
def buildings(folder):
    return gpd.read_file(folder / "train/buildings.gpkg")


def burn(shapes, raster):
    return rasterize(shapes[~shapes.is_empty], raster.shape, transform=raster.transform) > 0


def image(folder, size=SIZE):
    grid = utm_grid(size, size, north=5_300_000)
    return grid, open_source("optical", folder / "train/image").layer(grid).values


@pytest.mark.parametrize(("name", "target"), [("project", "roads"), ("buildings", "buildings")])
def test_project_files_name_files_that_exist(folder, name, target):
    text = (folder / f"{name}.yaml").read_text()
    project = yaml.safe_load(text)
    assert "simulated" in text.splitlines()[0]
    assert project["target"] == target
    assert [source["sensor"] for source in project["sources"].values()] == list(SENSORS)
    assert list(project["test"]["sources"]) == list(project["sources"])
    paths = re.findall(r"(?:train|test)/[\w.]+", text)
    assert len(paths) >= 14 and all((folder / path).exists() for path in paths)


@pytest.mark.parametrize("seed", range(6))
def test_any_town_has_a_noded_graph_and_clear_buildings(seed):
    town = build_town(256, (500_000, 5_300_000), np.random.default_rng(seed))
    lines = town.roads.geometry.to_numpy()
    first, second = shapely.STRtree(lines).query(lines, "intersects")
    is_pair = first != second
    assert shapely.relate_pattern(lines[first], lines[second], "FF*F0****")[is_pair].all()
    assert connected_components(coo_array((np.ones(len(first)), (first, second))))[0] == 1
    built = town.buildings.union_all()
    assert town.buildings.is_valid.all() and set(town.buildings.geom_type) == {"Polygon"}
    assert built.area == pytest.approx(town.buildings.area.sum())
    assert (town.roads.distance(built) > town.roads["width"] / 2).all()


def test_town_has_variety(folder, roads, buildings):
    assert roads["width"].nunique() == 3
    assert buildings.interiors.map(len).any()
    assert len(shapely.get_parts(buildings.buffer(0.01).union_all())) < len(buildings)
    assert len(gpd.read_file(folder / "test/roads.gpkg")) != len(roads)


def test_roads_are_grey_but_partly_hidden(folder):
    _, pixels = image(folder)
    with rasterio.open(folder / "train/roads.tif") as mask:
        red, green, blue = pixels[:, mask.read(1) == 1]
    assert np.isfinite(pixels).all()
    assert 0.5 < ((abs(green - blue) < 15) & (red < 160)).mean() < 0.95
    assert (green > blue + 20).mean() > 0.02
    assert 0.02 < (pixels.min(axis=0) > 215).mean() < 0.1


def test_gps_follows_part_of_the_roads_with_faults(folder, roads):
    fixes = pd.read_csv(folder / "train/gps.csv.gz", parse_dates=["time"])
    assert list(fixes) == ["trip_id", "time", "lon", "lat"]
    assert (fixes.lon == 0).any() and fixes.duplicated().any()
    assert fixes.groupby("trip_id").time.diff().nunique() > 4
    fixes = fixes[fixes.lon != 0]
    points = gpd.points_from_xy(fixes.lon, fixes.lat, crs="EPSG:4326").to_crs(CRS)
    distances = points.distance(roads.union_all())
    assert 1.5 < np.median(distances) < 4 and distances.max() > 50
    middles = roads.interpolate(0.5, normalized=True)
    is_driven = middles.distance(shapely.multipoints(np.array(points))) < 8
    assert 0.5 < is_driven.mean() < 0.95


def test_sar_has_dark_roads_and_bright_walls(folder, roads, buildings):
    with rasterio.open(folder / "train/sar.tif") as raster:
        assert (raster.descriptions, raster.res) == (("VV", "VH"), (2, 2))
        vv = raster.read(1)
        on_road = burn(roads.buffer(2), raster)
        at_wall = burn(buildings.boundary, raster)
    assert np.median(vv[on_road]) < np.median(vv) / 3
    assert vv[at_wall].mean() > 3 * np.median(vv)


def test_speckle_has_the_stated_looks(tmp_path):
    town = build_town(256, (500_000, 5_300_000), np.random.default_rng(0))
    logs = []
    for seed in (1, 2):
        write_sar(town, tmp_path / "sar.tif", np.random.default_rng(seed))
        with rasterio.open(tmp_path / "sar.tif") as raster:
            logs.append(np.log(raster.read()))
            looks = int(raster.tags()["LOOKS"])
    # The scene cancels, and the logarithm of gamma speckle has the variance trigamma(looks).
    assert (logs[0] - logs[1]).var() == pytest.approx(2 * polygamma(1, looks), rel=0.03)


def test_lidar_sees_roofs_and_the_ground_under_trees(folder, buildings):
    tile = laspy.read(folder / "train/lidar/tile-1.laz")
    classes, z = np.array(tile.classification), np.array(tile.z)
    order, counts = np.array(tile.return_number), np.array(tile.number_of_returns)
    assert tile.header.parse_crs().to_epsg() == 32633
    assert (order == 1).sum() / (SIZE / 2) ** 2 == pytest.approx(2, rel=0.12)
    assert {2, 5, 6, 7, 18} <= set(classes)
    below = np.flatnonzero((order == 2) & (counts == 2) & (classes == 2))
    assert np.median(z[below - 1] - z[below]) > 5
    on_roof = shapely.contains_xy(buildings.union_all(), np.array(tile.x), np.array(tile.y))
    assert (classes[on_roof] == 6).mean() > 0.95


def test_paved_roofs_differ_only_in_the_spectrum(tmp_path):
    simulate_town(tmp_path, size=SIZE, sensors=["optical", "hyperspectral"], paved_roofs=True)
    roofs = gpd.read_file(tmp_path / "train/buildings.gpkg").geometry
    paving = gpd.read_file(tmp_path / "train/roads.gpkg").buffer(2)
    grid, pixels = image(tmp_path)
    red, _, blue = pixels[:, burn(roofs.buffer(-2), grid)]
    assert np.percentile(abs(red - blue), 80) < 12
    with rasterio.open(tmp_path / "train/hyperspectral.img") as raster:
        assert raster.crs.to_epsg() == 32633 and raster.bounds == tuple(grid.boundingbox)
        assert float(raster.tags(60)["wavelength"]) == 2450
        cube = raster.read() / 10_000
        on_roof, on_road = burn(roofs.buffer(-3), raster), burn(paving, raster)
    green, infrared, absorbed = (cube[abs(WAVELENGTHS - nm).argmin()] for nm in (550, 2200, 1400))
    is_dark = abs(green - np.median(green[on_road])) < 0.015
    assert np.median(infrared[on_roof & is_dark]) < np.median(infrared[on_road]) / 2
    assert absorbed[on_road].std() > 5 * green[on_road].std()


def test_a_seed_fixes_each_sensor_whatever_the_others(tmp_path):
    def traces(name, **options):
        simulate_town(tmp_path / name, size=256, **options)
        return pd.read_csv(tmp_path / name / "test/gps.csv.gz")

    alone = traces("alone", sensors=["gps"])
    assert alone.equals(traces("both", sensors=["optical", "gps"]))
    assert not alone.equals(traces("other", sensors=["gps"], seed=1))


def test_existing_data_is_kept(tmp_path):
    (tmp_path / "train").mkdir()
    with pytest.raises(InputError, match="already exists"):
        simulate_town(tmp_path, size=256)
    assert [path.name for path in tmp_path.rglob("*")] == ["train"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 100_000}, "256 to 2048"), ({"sensors": ["lider"]}, "Did you mean 'lidar'")],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        simulate_town(tmp_path, **options)
