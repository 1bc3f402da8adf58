import cv2
import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely.affinity import rotate

from fusion.buildings import (
    HEADS,
    BuildingSettings,
    extract_buildings,
    heads_layer,
    trace_outlines,
)
from fusion.buildings.fit import fit_building_settings
from sensors import tiling
from sensors.errors import InputError
from sensors.labels import Labels, burn
from sensors.layer import as_layer
from tests.rasters import NORTH, WEST, utm_grid, write_raster

GRID = utm_grid(120, 160, 0.5)
TERRACE = [shapely.box(10 + 8 * i, 20, 18 + 8 * i, 34) for i in range(5)]
ELL = shapely.box(20, 15, 55, 45) - shapely.box(35, 28, 55, 45)


def table(shapes, grid=GRID):
    """Shapes in metres from the grid's lower left corner."""
    features = gpd.GeoSeries(shapes, crs="EPSG:32633")
    return features.translate(WEST, NORTH - grid.height * grid.resolution.x)


def layer(pixels, grid=GRID):
    pixels = np.asarray(pixels, "f4").reshape(-1, *grid.shape)
    return as_layer(pixels, grid, HEADS[: len(pixels)])


def drawn(shapes, grid=GRID, blur=0):
    pixels = burn(table(shapes, grid), grid).astype("f4")
    return layer(cv2.GaussianBlur(pixels, (0, 0), blur) if blur else pixels, grid)


def heads(shapes, folder):
    table(shapes).to_file(folder / "labels.gpkg")
    table([shapely.box(0, 0, 80, 60)]).to_file(folder / "area.gpkg")
    return heads_layer(Labels(path=folder / "labels.gpkg", area=folder / "area.gpkg"), GRID)


def iou(first, second):
    return (first & second).area / (first | second).area


def turns(ring):
    sides = np.diff(shapely.get_coordinates(ring).view(complex).ravel())
    return np.abs(np.angle(sides / np.roll(sides, 1), deg=True))


@pytest.mark.parametrize("chunk", [None, 17])
def test_a_party_wall_is_boundary(tmp_path, chunk):
    with tiling.chunked(chunk):
        building, boundary, distance = heads(TERRACE, tmp_path).values[:, 66]
    assert np.flatnonzero(building).tolist() == list(range(20, 100))
    assert np.flatnonzero(boundary).tolist() == [x + d for x in range(20, 101, 16) for d in (-1, 0)]
    steps = np.r_[-6, np.arange(-5.5, 6), 6, 6, 6, 6, np.arange(5.5, 0, -1)]
    assert distance[13:36] == pytest.approx(0.5 + steps / 12)


def test_the_edge_of_the_labels_is_no_boundary(tmp_path):
    mask = np.ones(GRID.shape, "u1")
    mask[:10], mask[:, 100:] = 0, 255
    labels = Labels(path=write_raster(tmp_path / "mask.tif", mask, GRID, nodata=255))
    pixels = heads_layer(labels, GRID).values
    assert np.isnan(pixels[:, :, 100:]).all()
    assert np.unique(np.nonzero(pixels[1, :, :100])[0]).tolist() == [9, 10]
    assert (pixels[2, 16:, :100] == 1).all()


def test_lines_are_no_labels_of_buildings(tmp_path):
    with pytest.raises(InputError, match="only LineString"):
        heads([ELL.boundary], tmp_path)


@pytest.mark.parametrize("angle", [0, 7, 30, 45, 71])
@pytest.mark.parametrize("resolution", [0.2, 0.5, 1])
def test_a_blurred_building_gets_its_right_angles_back(angle, resolution):
    grid, shape = (
        utm_grid(int(60 / resolution), int(80 / resolution), resolution),
        rotate(ELL, angle),
    )
    (found,) = extract_buildings([drawn([shape], grid, blur=1.2)]).geometry
    assert turns(found.exterior) == pytest.approx([90] * 6)
    assert iou(found, table([shape], grid)[0]) > 0.96


@pytest.mark.parametrize(
    "shape",
    [
        shapely.Point(40, 30).buffer(15),
        shapely.Polygon([(10, 10), (60, 14), (30, 50)]),
        shapely.Polygon([(10, 10), (50, 10), (65, 40), (25, 40)]),
    ],
)
def test_other_shapes_are_only_simplified(shape):
    (found,) = extract_buildings([drawn([shape])]).geometry
    assert shapely.hausdorff_distance(found, table([shape])[0]) < 1
    assert len(found.exterior.coords) <= min(len(shape.exterior.coords), 17)


def test_courtyards_stay_and_specks_go():
    block = shapely.box(10, 10, 50, 50) - shapely.box(20, 20, 40, 35) - shapely.box(13, 13, 14, 14)
    (found,) = extract_buildings([drawn([rotate(block, 20), shapely.box(70, 5, 71, 6)])]).geometry
    (courtyard,) = found.interiors
    assert turns(courtyard) == pytest.approx([90] * 4)
    assert found.area == pytest.approx(1300, rel=0.01)


@pytest.mark.parametrize("angle", [0, 25])
def test_terraced_houses_part_at_their_walls(tmp_path, angle):
    houses = [rotate(house, angle, (30, 27)) for house in TERRACE]
    bands = heads(houses, tmp_path)
    found = extract_buildings([bands])
    assert len(found) == 5
    assert all(max(iou(one, true) for one in found.geometry) > 0.9 for true in table(houses))
    assert shapely.coverage_is_valid(found.geometry.values)
    assert found.union_all().geom_type == "Polygon"
    assert len(extract_buildings([bands], BuildingSettings(wall=None))) == 1


def test_one_band_parts_at_necks_and_dips_but_keeps_a_thin_wing():
    pair = [shapely.box(5, 5, 15, 15), shapely.box(17, 5, 27, 15), shapely.box(15, 9, 17, 10)]
    winged = [shapely.box(5, 45, 15, 55), shapely.box(15, 49, 45, 50)]
    bands = drawn([*pair, *winged, shapely.box(40, 5, 70, 15)])
    bands[0, :, 109:111] *= 0.6
    assert sorted(extract_buildings([bands])["area"]) == pytest.approx(
        [101, 101, 130, 150, 150], 0.05
    )
    assert sorted(trace_outlines([bands])["area"]) == [130, 202, 300]


def test_columns_describe_each_building():
    bands = drawn([shapely.box(5, 40, 15, 50), shapely.box(30, 5, 50, 15)]) * 0.75
    height = np.full(GRID.shape, 7.3)
    height[:, :13], height[60:] = 30, np.nan
    found = extract_buildings([bands], heights=[layer(height)])
    expected = [[100, 0.75, 7.3], [200, 0.75, np.nan]]
    np.testing.assert_allclose(found[["area", "confidence", "height"]], expected)
    assert list(extract_buildings([bands])) == ["area", "confidence", "geometry"]


@pytest.mark.parametrize("resolution", [3, 10, 30])
def test_coarse_pixels_keep_the_smallest_buildings(resolution):
    grid, mask = utm_grid(20, 30, resolution), np.zeros((20, 30))
    mask[2, 2] = mask[5:7, 5:8] = mask[10:16, 10:25] = mask[2, 12:20] = 1
    found = extract_buildings([layer(mask, grid)])
    assert sorted(found["area"] / resolution**2) == pytest.approx([1, 6, 8, 90], 0.1)


@pytest.mark.parametrize(("value", "areas"), [(0, []), (np.nan, []), (1, [4800])])
def test_uniform_ground(value, areas):
    with tiling.chunked(50):
        found = extract_buildings([layer(np.full(GRID.shape, value))])
    assert found["area"].tolist() == pytest.approx(areas)
    assert found.crs == "EPSG:32633"


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    chunk=st.integers(25, 60),
    bands=st.sampled_from([1, 3]),
    blur=st.sampled_from([0.5, 1.5, 4]),
    resolution=st.sampled_from([0.3, 1, 10]),
)
def test_noise_gives_valid_polygons_apart_for_any_chunk_size(seed, chunk, bands, blur, resolution):
    rng, grid = np.random.default_rng(seed), utm_grid(70, 90, resolution)
    fields = np.array([cv2.GaussianBlur(rng.normal(size=grid.shape), (0, 0), blur) for _ in "1234"])
    fields = (0.55 + 0.3 * fields / fields.std()).clip(0, 1)
    fields[:, 30:34, 20:60] = np.nan
    layers, heights = [layer(fields[:bands], grid)], [layer(9 * fields[3], grid)]
    whole = extract_buildings(layers, heights=heights)
    with tiling.chunked(chunk):
        assert extract_buildings(layers, heights=heights).equals(whole)
    assert (whole.is_valid & (whole.geom_type == "Polygon")).all()
    assert whole["area"].sum() == pytest.approx(whole.union_all().area, rel=1e-9)
    assert (
        iou(whole.union_all(), extract_buildings(layers, BuildingSettings(detail=0)).union_all())
        > 0.75
    )


def test_fitting_finds_faint_walls_and_else_keeps_the_defaults(tmp_path):
    truth = heads(TERRACE, tmp_path).compute()
    faint = truth * np.float32([1, 0.4, 1])[:, None, None]
    assert fit_building_settings([faint], [truth], 0.4) == BuildingSettings(threshold=0.4, wall=0.3)
    assert fit_building_settings([truth], [truth], 0.5) == BuildingSettings()
