import geopandas as gpd
import numpy as np
import pytest
import shapely
from odc.geo.geobox import GeoBox
from scipy.ndimage import gaussian_filter, label

from fusion.metrics import score_lines
from fusion.roads import RoadSettings, extract_roads, tidy, trace_mask
from fusion.roads.fit import fit_road_settings
from fusion.roads.graph import end_points
from fusion.roads.thinning import thin
from sensors import tiling
from sensors.labels import Labels
from sensors.layer import as_layer
from tests.rasters import NORTH, WEST, centres, utm_grid

GRID = utm_grid(200, 200)


def paint(*lines, width=7, grid=GRID):
    """Roads along lines given in metres east and south of the corner."""
    x, y = centres(grid)
    roads = shapely.MultiLineString(lines).buffer(width / 2)
    return shapely.contains_xy(roads, x - WEST, NORTH - y).astype(np.float32)


def layer(pixels, grid=GRID):
    return as_layer(pixels[None].astype(np.float32), grid, ["road"])


def extract(pixels, grid=GRID, **settings):
    return extract_roads([layer(pixels, grid)], RoadSettings(**settings))


def nodes(edges, degree):
    points = end_points(edges.geometry.to_numpy()).reshape(-1, 2)
    points, counts = np.unique((points - (WEST, NORTH)) * (1, -1), axis=0, return_counts=True)
    return points[counts == degree]


@pytest.mark.parametrize(("resolution", "scale"), [(0.3, 1), (1, 1), (10, 8)])
def test_a_crossroads_is_one_node_and_its_roads_reach_the_edge(resolution, scale):
    grid = utm_grid(*[round(180 * scale / resolution)] * 2, resolution)
    lines = np.array([[(-90, 30), (270, 150)], [(130, -90), (50, 270)]]) * scale
    edges = extract(paint(*lines, width=7 * scale, grid=grid), grid)
    assert len(edges) == 4
    assert nodes(edges, 4) / scale == pytest.approx(np.array([[90, 90]]), abs=1.2)
    assert np.abs(nodes(edges, 1) / scale - 90).max(axis=1) == pytest.approx(90)
    assert edges["length"].sum() / scale == pytest.approx(189.7 + 184.4, rel=0.01)
    assert edges["confidence"].tolist() == [1] * 4


def test_a_wide_t_junction_lies_on_the_through_road():
    edges = extract(paint([(0, 60), (200, 60)], [(100, 60), (100, 200)], width=18))
    assert nodes(edges, 3) == pytest.approx(np.array([[100, 60]]), abs=1)


def test_spurs_specks_and_holes_go_but_short_roads_off_the_edge_stay():
    pixels = paint([(0, 10), (200, 10)], [(50, 10), (50, 17)], [(150, 10), (150, -20)])
    pixels[9:12, 99:103] = 0
    pixels[100:106, 100:112] = 1
    edges = extract(pixels)
    assert nodes(edges, 3) == pytest.approx(np.array([[150, 10]]), abs=1)
    assert len(edges) == 3


@pytest.mark.parametrize(
    ("length", "probability", "count"), [(18, 1, 3), (18, 0.6, 1), (40, 0.6, 1), (40, 0.9, 3)]
)
def test_a_doubtful_dead_end_must_be_longer_than_a_certain_one(length, probability, count):
    side = probability * paint([(100, 50), (100, 50 + length)])
    pixels = np.maximum(paint([(0, 50), (200, 50)]), side)
    assert len(extract(pixels, threshold=0.5)) == count
    assert len(extract(pixels, threshold=0.5, stub=0)) == 3


def test_a_speck_beside_a_road_is_not_bridged_into_a_side_road():
    assert len(extract(paint([(0, 50), (200, 50)], [(100, 64), (100, 70)], width=5))) == 1


@pytest.mark.parametrize("rise", [60, 110, 150])
def test_a_slanting_road_leaves_the_data_straight_on(rise):
    line = [(-200, 100 - 1.5 * rise), (400, 100 + 1.5 * rise)]
    ends = nodes(extract(paint(line)), 1)
    assert len(ends) == 2
    assert shapely.distance(shapely.points(ends), shapely.LineString(line)).max() < 1.5


@pytest.mark.parametrize("width", [63, 64, 65, 200])
def test_thinning_keeps_pieces_and_holes_across_its_words(width):
    field = gaussian_filter(np.random.default_rng(width).normal(size=(88, width - 2)), 2)
    mask = np.pad(field > 0, 1).astype(np.uint8)
    pieces, holes, area = label(mask, np.ones((3, 3)))[1], label(mask == 0)[1], mask.sum()
    assert np.array_equal(thin(mask, 60, 0), np.flatnonzero(mask))
    assert (label(mask, np.ones((3, 3)))[1], label(mask == 0)[1]) == (pieces, holes)
    assert np.count_nonzero(mask) < area / 4


def test_a_roundabout_keeps_its_island():
    ring = shapely.Point(100, 100).buffer(15).exterior.coords[:]
    assert extract(paint(ring))["length"].tolist() == pytest.approx([30 * np.pi], rel=0.03)
    assert len(extract(paint(ring, [(115, 100), (200, 100)]))) == 2


def test_unseen_ground_ends_a_road_and_is_not_bridged():
    pixels = paint([(0, 100), (200, 100)])
    pixels[:, 95:105] = np.nan
    assert sorted(nodes(extract(pixels), 1)[:, 0]) == [0, 95, 105, 200]


@pytest.mark.parametrize(
    ("gap", "evidence", "bridge", "pieces"),
    [(12, 0, None, 1), (12, 0, 0, 2), (50, 0, None, 2), (50, 0.15, None, 1), (50, 0, 60, 1)],
)
def test_gaps_are_bridged_as_far_as_the_evidence_goes(gap, evidence, bridge, pieces):
    pixels = paint([(0, 80), (200, 120)])
    pixels[:, 80 : 80 + gap] *= evidence
    edges = extract(pixels, bridge=bridge)
    assert len(edges) == pieces
    if pieces == 1:
        assert edges["length"][0] == pytest.approx(204, rel=0.01)
        assert edges["confidence"][0] < 0.96


def test_a_bridge_follows_the_evidence_round_a_bend():
    bend = shapely.Point(100, 190).buffer(80).exterior
    pixels = paint(bend.coords[:], width=5)
    pixels[:, 70:130] *= 0.25
    edges = extract(pixels)
    assert len(edges) == 1
    assert edges.geometry[0].distance(shapely.Point(WEST + 100, NORTH - 110)) < 3


def test_no_bridge_runs_sideways():
    assert len(extract(paint([(0, 100), (200, 100)], [(0, 112), (100, 112)]))) == 2


def test_a_hidden_crossroads_is_restored():
    pixels = paint([(0, 100), (200, 100)], [(100, 0), (100, 200)])
    pixels[85:115, 85:115] *= 0.1
    assert nodes(extract(pixels), 4) == pytest.approx(np.array([[100, 100]]), abs=1.5)


@pytest.mark.parametrize("seed", range(4))
def test_any_chunk_size_gives_the_same_valid_graph(seed, monkeypatch):
    grid, rng = utm_grid(330, 370, 3), np.random.default_rng(seed)
    field = gaussian_filter(rng.normal(size=grid.shape), 1 + 3 * seed)
    pixels = np.exp(-((2.5 * field / field.std()) ** 2)) * rng.uniform(0.2, 1, grid.shape)
    pixels[100:130, 150:260], pixels[200:290, 40:140] = np.nan, 1
    whole = extract(pixels, grid)
    monkeypatch.setattr(tidy, "BATCH_PIXELS", 300)
    with tiling.chunked(90):
        assert extract(pixels, grid).equals(whole)
    assert len(whole) > 20
    assert whole["confidence"].between(0, 1).all()
    assert (whole["length"] > 0).all()
    ends = end_points(whole.geometry.to_numpy()).reshape(-1, 2)
    assert len(np.unique(ends, axis=0)) == len({*whole.u, *whole.v})
    assert shapely.covers(grid.extent.geom, whole.geometry.to_numpy()).all()


@pytest.mark.parametrize("value", [0, np.nan])
def test_no_road_gives_an_empty_graph(value):
    edges = extract(np.full(GRID.shape, value))
    assert (len(edges), edges.crs.to_epsg()) == (0, 32633)
    assert list(edges.columns) == ["u", "v", "length", "confidence", "geometry"]


def test_scenes_in_other_systems_land_in_the_first_with_true_lengths():
    pixels = paint([(0, 100), (200, 100)])
    degrees = GeoBox.from_bbox((30, 0, 30.002, 0.002), "EPSG:4326", shape=GRID.shape, tight=True)
    edges = extract_roads([layer(pixels), layer(pixels, degrees)])
    assert edges.crs.to_epsg() == 32633
    assert edges["length"].tolist() == pytest.approx([200, 222.6], rel=0.003)
    assert edges.to_crs(4326).geometry[1].centroid.coords[0] == pytest.approx((30.001, 0.001), 0.01)


def streets():
    return paint(
        *(line for at in (40, 100, 160) for line in ([(0, at), (200, at)], [(at, 0), (at, 200)]))
    )


def test_fitting_finds_the_threshold_of_a_timid_and_of_a_rash_model():
    truth = streets()
    assert fit_road_settings([layer(truth * 0.15)], [layer(truth)]).threshold <= 0.1
    rash = np.maximum(truth, 0.35 * np.roll(truth, (30, 30), (0, 1)))
    assert fit_road_settings([layer(rash)] * 2, [layer(truth)] * 2).threshold >= 0.4


def test_fitting_bridges_as_far_as_the_gaps_need():
    truth, broken = streets(), streets()
    broken[:, 55:85] = 0
    settings = fit_road_settings([layer(broken)], [layer(truth)])
    assert len(extract_roads([layer(broken)], settings)) == len(trace_mask([layer(truth)])) == 24


def test_fitting_stays_at_the_usual_without_a_reason_to_move():
    nothing = layer(np.zeros(GRID.shape))
    assert fit_road_settings([nothing], [nothing]) == fit_road_settings([], []) == RoadSettings()
    perfect = [layer(streets())]
    assert fit_road_settings(perfect, perfect) == RoadSettings(threshold=0.5, bridge=35)


def test_real_masks_trace_to_their_reference_lines(data):
    folder = data / "tasks/massachusetts/train"
    traced = trace_mask(Labels(path=folder / "mask").native_layers())
    scores = score_lines(gpd.read_file(folder / "roads.gpkg"), traced)
    assert scores["apls"] > 0.97
    assert scores["line_f1"] > 0.99
