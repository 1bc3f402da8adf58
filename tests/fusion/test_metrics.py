import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from odc.geo.geom import box

from fusion.metrics import apls, score, score_lines, score_pixels
from sensors import tiling
from sensors.errors import InputError
from sensors.layer import as_layer
from tests.rasters import NORTH, WEST, utm_grid, write_raster

GRID = utm_grid(60, 200)
LINE_SCORES = ["completeness", "correctness", "quality", "line_f1", "apls", "apls_sat2graph"]
LINE_SCORES += ["topo_precision", "topo_recall", "topo_f1"]


def lines(*paths):
    """Given in metres east and south of the corner."""
    shapes = [
        shapely.LineString(np.multiply(path, (1, -1)) + np.array([WEST, NORTH])) for path in paths
    ]
    return gpd.GeoDataFrame(geometry=shapes, crs="EPSG:32633")


def lattice(count=5):
    steps = 80 * np.arange(count)
    rows = [[(x, y) for x in steps] for y in steps]
    return lines(*rows, *np.flip(rows, axis=2))


def stripe(top, bottom):
    pixels = np.zeros(GRID.shape, np.float32)
    pixels[top:bottom] = 1
    return pixels


def layer(pixels, grid=GRID):
    return as_layer(pixels[None], grid, ["road"])


def test_equal_lines_score_one_in_any_crs():
    scores = score_lines(lattice().to_crs(3857), lattice().to_crs(4326))
    assert [scores[name] for name in LINE_SCORES] == pytest.approx([1] * 9, abs=1e-3)


@pytest.mark.parametrize("sides", [(lattice(), lines()), (lines(), lattice()), (lines(), lines())])
def test_no_lines_score_zero(sides):
    scores = json.loads(json.dumps(score_lines(*sides), allow_nan=False))
    assert scores == dict.fromkeys(LINE_SCORES, 0) | {"snap": 4, "buffer": 4}


def test_length_scores_have_known_values():
    proposal = lines([(0, 3), (50, 3)], [(0, 90), (30, 90)])
    scores = score_lines(lines([(0, 0), (100, 0)]), proposal, buffer=5)
    assert scores["completeness"] == pytest.approx(0.54)
    assert scores["correctness"] == pytest.approx(50 / 80)
    assert scores["quality"] == pytest.approx(50 / (80 + 46), abs=1e-6)


def test_length_scores_agree_with_buffering():
    truth, proposal = (
        lines(*side) for side in np.random.default_rng(0).uniform(0, 300, (2, 9, 3, 2))
    )
    near = truth.intersection(proposal.buffer(7, 64).union_all()).length.sum()
    scores = score_lines(truth, proposal, buffer=7)
    assert scores["completeness"] == pytest.approx(near / truth.length.sum(), abs=1e-4)


def test_a_break_costs_the_paths_across_it():
    broken = lines([(0, 0), (70, 0)], [(74, 0), (150, 0)])
    scores = score_lines(lines([(0, 0), (150, 0)]), broken)
    # Of the six pairs among 0, 50, 100 and 150 m, two survive. The other way all do.
    assert scores["apls"] == pytest.approx(0.5)
    assert (scores["line_f1"], scores["topo_precision"]) == pytest.approx((1, 1))
    assert scores["topo_recall"] == pytest.approx(0.5, abs=0.05)


def test_sat2graph_snaps_further():
    scores = score_lines(lines([(0, 0), (300, 0)]), lines([(0, 7), (300, 7)]))
    assert (scores["apls"], scores["apls_sat2graph"], scores["topo_f1"]) == (0, 1, 1)


def test_only_the_area_counts():
    area = box(WEST - 9, NORTH - 200, WEST + 200, NORTH + 9, "EPSG:32633").to_crs("EPSG:4326")
    assert score_lines(lattice(5), lattice(4))["apls"] < 0.9
    assert score_lines(lattice(5), lattice(4), area=area)["apls"] == pytest.approx(1)


def test_sampling_a_large_graph_is_close_and_repeatable(monkeypatch):
    truth, proposal = lattice(12), lattice(12).drop([3, 8, 17])
    exact = score_lines(truth, proposal)["apls"]
    monkeypatch.setattr(apls, "MAX_PAIRS", 0)
    monkeypatch.setattr(apls, "MIN_SOURCES", 200)
    scores = score_lines(truth, proposal)
    sampled = scores["apls"]
    assert sampled == score_lines(truth, proposal)["apls"] != exact
    assert abs(sampled - exact) < 3 * scores["apls_error"] < 0.01


def test_apls_equals_the_reference(data):
    folder = data / "scores/apls"
    for case in pd.read_csv(folder / "expected.csv").itertuples():
        scores = score(
            folder / case.case / "truth.geojson", folder / case.case / "proposal.geojson"
        )
        assert scores["apls"] == pytest.approx(case.apls, abs=1e-4), case.case


@pytest.mark.parametrize("chunk", [None, 23])
def test_pixel_scores_have_known_values(chunk):
    truth, found = stripe(20, 30), stripe(25, 45)
    truth[:, :50] = np.nan
    with tiling.chunked(chunk):
        scores = score_pixels([layer(found)], [layer(truth)], threshold=0.5)
    expected = {"iou": 0.2, "precision": 0.25, "recall": 0.5, "pixel_f1": 1 / 3, "threshold": 0.5}
    relaxed = {"relaxed_precision": 0.4, "relaxed_recall": 0.8, "relaxed_f1": 8 / 15}
    del scores["average_precision"]
    assert scores == pytest.approx(expected | relaxed)


@pytest.mark.parametrize("chunk", [None, 23])
def test_pixels_count_on_the_truths_grid_and_unpredicted_ground_is_background(chunk):
    coarse = layer(stripe(20, 30)[::2, :100:2], utm_grid(30, 50, 2))
    left = box(WEST, NORTH - 60, WEST + 125, NORTH, "EPSG:32633")
    with tiling.chunked(chunk):
        whole, part = (
            score_pixels([coarse], [layer(stripe(20, 30))], threshold=0.5, area=area)
            for area in (None, left)
        )
    assert (whole["precision"], whole["recall"], part["recall"]) == (1, 0.5, 0.8)


def test_masks_and_lines_mix(tmp_path):
    labels = stripe(27, 34).astype("u1")
    labels[:, 150:] = 255
    mask = write_raster(tmp_path / "mask.tif", labels, GRID, nodata=255)
    probability = write_raster(tmp_path / "p.tif", stripe(27, 34) * 0.8, GRID)
    lines([(0, 30.5), (200, 30.5)], [(180, 0), (180, 60)]).to_crs(4326).to_file(
        tmp_path / "l.geojson"
    )
    rasters = score(mask, probability)
    assert (rasters["iou"], rasters["apls"], rasters["threshold"]) == (1, 1, 0.5)
    assert score(mask, probability, threshold=0.9)["iou"] == 0
    assert score(mask, tmp_path / "l.geojson")["apls"] == pytest.approx(1, abs=1e-3)
    assert score(tmp_path / "l.geojson", probability)["completeness"] == pytest.approx(
        208 / 260, 1e-3
    )


def test_a_result_is_scored_by_its_vectors_or_against_masks_by_its_pixels(tmp_path):
    mask = write_raster(tmp_path / "mask.tif", stripe(27, 34).astype("u1"), GRID)
    write_raster(tmp_path / "map/probability/scene.tif", stripe(27, 34) * 0.8, GRID)
    for name in ("map/roads.gpkg", "truth.gpkg"):
        lines([(0, 10), (200, 10)]).to_file(tmp_path / name)
    assert score(mask, tmp_path / "map")["iou"] == 1
    assert score(tmp_path / "truth.gpkg", tmp_path / "map")["apls"] == 1


def test_bad_input_is_refused(tmp_path):
    road, table = tmp_path / "road.gpkg", tmp_path / "table.csv"
    lattice().to_file(road)
    lattice().translate(50_000).to_file(tmp_path / "far.gpkg")
    lattice().centroid.to_file(tmp_path / "points.gpkg")
    table.write_text("x,y\n1,2\n")
    (tmp_path / "pixels.csv").write_text('ImageId,WKT_Pix\na,"LINESTRING (0 0, 9 9)"\n')
    for arguments, options, message in [
        ((road, tmp_path / "far.gpkg"), {}, "50 km from"),
        ((road, tmp_path / "points.gpkg"), {}, "only Point"),
        ((road, road), {"area": (0, 0, 1, 1)}, "The area .* km from"),
        ((road, road), {"snap": 0}, "snap is 0"),
        ((road, tmp_path), {}, "one kind"),
        ((road, tmp_path / "pixels.csv"), {}, "--images"),
        ((table, table), {}, "WKT_Pix"),
    ]:
        with pytest.raises(InputError, match=message):
            score(*arguments, **options)


def test_tables_without_images_keep_their_tiles_apart(tmp_path):
    road = '"LINESTRING (0 {0}, 1000 {0})"'
    (tmp_path / "t.csv").write_text(f"ImageId,WKT_Pix\na,{road.format(0)}\nb,{road.format(0)}\n")
    (tmp_path / "p.csv").write_text(f"ImageId,WKT_Pix\nb,{road.format(10)}\na,LINESTRING EMPTY\n")
    scores = score(tmp_path / "t.csv", tmp_path / "p.csv")
    assert (scores["completeness"], scores["correctness"]) == (0.5, 1)
    assert score(tmp_path / "t.csv", tmp_path / "p.csv", pixel_size=1)["correctness"] == 0


def test_spacenets_table_matches_its_geojson(data):
    folder = data / "tasks/las-vegas"
    scores = score(folder / "summaryData", folder / "roads", images=folder / "MUL", buffer=0.3)
    assert scores["line_f1"] > 0.999
    assert scores["apls"] > 0.99
