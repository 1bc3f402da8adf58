import json
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from fusion.probability import Probabilities
from fusion.run import run
from fusion.trips import Trips, roads_from_traces, roads_from_trips
from sensors.errors import InputError
from sensors.source import open_source
from sensors.stack import stack_sources

CRS, ORIGIN = "EPSG:32633", np.array([500_000, 5_000_000])
EAST, NORTH = [(-400, 0), (400, 0)], [(0, -400), (0, 400)]
TURN = [(-400, 0), (0, 0), (0, 400)]


def drive(*routes, noise=3.0, interval=3, speed=10.0):
    """Fixes along `(vertices, number of trips)`, every other trip in reverse."""
    rng, trips = np.random.default_rng(0), []
    for vertices, count in routes:
        for number in range(count):
            line = shapely.LineString(vertices[:: (-1) ** number])
            step = speed * interval
            stations = np.arange(rng.uniform(0, step), line.length, step)
            xy = shapely.get_coordinates(line.interpolate(stations))
            x, y = (xy + rng.normal(0, noise, xy.shape)).T
            trips.append(
                pd.DataFrame({"x": x, "y": y, "time": stations / speed, "trip": len(trips)})
            )
    return pd.concat(trips, ignore_index=True)


def graph(fixes):
    return roads_from_trips(Trips.of(lambda: [fixes]))


def degrees(edges):
    return sorted(np.unique(edges[["u", "v"]], return_counts=True)[1])


def furthest(edges, *routes):
    vertices = shapely.points(shapely.get_coordinates(edges.segmentize(5)))
    return shapely.distance(vertices, shapely.multilinestrings(routes)).max()


def project(folder, fixes, keys=""):
    fixes.assign(x=fixes["x"] + ORIGIN[0], y=fixes["y"] + ORIGIN[1]).to_csv(
        folder / "gps.csv", index=False
    )
    text = f"target: roads\nsources:\n  gps: {{sensor: gps, path: gps.csv, crs: '{CRS}'}}\n{keys}"
    (folder / "project.yaml").write_text(text)
    return folder / "project.yaml"


@pytest.mark.parametrize(("interval", "noise", "within"), [(1, 3, 3), (3, 10, 8), (20, 3, 5)])
def test_a_crossroads_is_found_at_any_rate_and_noise(interval, noise, within):
    edges = graph(drive((EAST, 30), (NORTH, 30), (TURN, 10), interval=interval, noise=noise))
    assert degrees(edges) == [1, 1, 1, 1, 4]
    assert furthest(edges, 2 * np.array(EAST), 2 * np.array(NORTH)) < within
    assert edges["length"].sum() == pytest.approx(1600, rel=0.06)


@pytest.mark.parametrize("noise", [4, 8])
def test_the_noise_is_measured(noise):
    fixes = drive((EAST, 40), noise=noise, interval=5)
    assert Trips.of(lambda: [fixes]).noise == pytest.approx(noise, rel=0.25)


def test_long_steps_do_not_cut_a_corner():
    edges = graph(drive((TURN, 60), interval=25))
    assert len(edges) == 1
    assert edges.distance(shapely.Point(0, 0)).item() < 10


@pytest.mark.parametrize(
    ("trips", "speed", "turns", "is_bridge"),
    [(3, 10, 0, False), (3, 25, 0, True), (3, 25, 2, False), (30, 10, 0, True)],
)
def test_roads_cross_on_a_bridge_if_trips_would_have_turned(trips, speed, turns, is_bridge):
    edges = graph(drive((EAST, trips), (NORTH, trips), (TURN, turns), speed=speed, interval=2))
    assert degrees(edges) == [1, 1, 1, 1] + [4] * (not is_bridge)


@pytest.mark.parametrize(("aside", "trips", "count"), [(35, 1, 1), (35, 60, 4), (150, 1, 4)])
def test_a_side_way_needs_trips_or_distance(aside, trips, count):
    side = [(-400, 0), (-200, 0), (-200, aside), (200, aside), (200, 0), (400, 0)]
    assert len(graph(drive((EAST, 60), (side, trips), interval=2))) == count


def test_confidence_grows_with_the_trips():
    edges = graph(drive((EAST, 40), (TURN, 1)))
    is_side = edges.centroid.y > 100
    assert 0.6 < edges["confidence"][is_side].item() < 0.7
    assert (edges["confidence"][~is_side] > 0.95).all()


def test_an_outlier_makes_no_road():
    fixes = drive((EAST, 4))
    fixes.loc[[0, 10], "y"] += 200
    assert furthest(graph(fixes), EAST) < 6


def test_crowds_are_sampled_and_a_rare_turn_is_kept():
    fixes = drive((EAST, 1000), (TURN, 1))
    trips = Trips.of(lambda: [fixes])
    assert len(trips.xy) < len(fixes) / 4
    assert trips.weight.sum() == pytest.approx(len(fixes), rel=0.1)
    assert degrees(roads_from_trips(trips)) == [1, 1, 1, 3]


def test_parts_give_the_graph_of_the_whole():
    fixes = drive((EAST, 200), (TURN, 5))
    parts = [part for _, part in fixes.groupby(fixes["trip"] // 70)]
    assert roads_from_trips(Trips.of(lambda: parts)).equals(graph(fixes))


def test_run_writes_every_result_whatever_the_chunks(tmp_path):
    lines = [shapely.LineString(np.add(line, ORIGIN)) for line in (EAST, TURN)]
    gpd.GeoSeries([shapely.union_all(lines)], crs=CRS).to_file(tmp_path / "truth.gpkg")
    path = project(tmp_path, drive((EAST, 20), (TURN, 10)), "test: {vectors: truth.gpkg}")
    scores = run(path, tmp_path / "a")
    assert scores["line_f1"] > 0.97
    assert scores["iou"] > 0.6
    assert (tmp_path / "a/report.html").exists()
    assert gpd.read_file(tmp_path / "a/roads.gpkg", layer="edges")["confidence"].min() > 0.85
    assert run(path, tmp_path / "b", chunk_size=200) == scores
    whole, chunked = (Probabilities(path=tmp_path / n / "probability").layers()[0] for n in "ab")
    np.testing.assert_array_equal(whole, chunked)


def test_two_fleets_make_one_graph(tmp_path):
    project(tmp_path, drive((NORTH, 8)))
    (tmp_path / "gps.csv").rename(tmp_path / "vans.csv")
    vans = f"  vans: {{sensor: gps, path: vans.csv, crs: '{CRS}'}}"
    run(project(tmp_path, drive((EAST, 8)), vans), tmp_path / "out")
    edges = gpd.read_file(tmp_path / "out/roads.gpkg", layer="edges")
    lengths = edges.groupby("sensors")["length"].sum().to_dict()
    assert lengths == pytest.approx({"gps": 800, "vans": 800}, rel=0.06)


def test_roads_run_to_the_edge_of_the_area_and_no_further(tmp_path):
    area = shapely.box(*(ORIGIN - 200), *(ORIGIN + 200))
    gpd.GeoSeries([area], crs=CRS).to_file(tmp_path / "area.gpkg")
    run(project(tmp_path, drive((EAST, 20), interval=15), "area: area.gpkg"), tmp_path / "out")
    edges = gpd.read_file(tmp_path / "out/roads.gpkg", layer="edges")
    assert edges["length"].item() == pytest.approx(400, abs=2)


def test_each_scene_reads_its_own_fixes_and_may_have_no_road(tmp_path):
    far, stub = np.add(EAST, (30_000, 0)).tolist(), [(0, 20_000), (10, 20_000)]
    project(tmp_path, fixes := drive((EAST, 3), (far, 2), (stub, 6), interval=1))
    gps = open_source("gps", tmp_path / "gps.csv", crs=CRS)
    stack = stack_sources({"gps": gps})
    near = [pd.concat(gps.fixes(scene.grid)) for scene in stack.scenes]
    assert sorted(table["trip"].nunique() for table in near) == [2, 3, 6]
    assert sum(map(len, near)) == len(fixes)
    assert roads_from_traces(stack, "gps")["length"].tolist() == pytest.approx([800, 800], abs=30)


@pytest.mark.parametrize("columns", [["x", "y"], ["x", "y", "time", "trip"]])
def test_fixes_without_a_drive_are_refused(tmp_path, columns):
    fixes = drive((EAST, 8)).groupby("trip").head(2 if "trip" in columns else 99)
    with pytest.raises(InputError, match=r"gps\.csv: no trip follows a road"):
        run(project(tmp_path, fixes[columns].assign(x=fixes["x"] * 0.6)), tmp_path / "out")


def test_athens_is_mapped_without_torch(data, tmp_path):
    code = "import sys, fusion.run as r; r.run(*sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", code, data / "tasks/athens/project.yaml", tmp_path], check=True
    )
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["line_f1"] >= 0.77
    assert scores["apls"] >= 0.56
