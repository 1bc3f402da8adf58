import geopandas as gpd
import pyogrio
import pytest
from shapely import LineString, MultiLineString, Point

from fusion.roads import as_graph, write_roads


def table(*lines, **columns):
    shapes = [LineString(line) if isinstance(line, list) else line for line in lines]
    return gpd.GeoDataFrame(columns, geometry=shapes, crs="EPSG:32633")


def test_lines_join_at_shared_vertices_and_a_bridge_stays_a_bridge():
    road, side, bridge = [(0, 0), (40, 0), (100, 0)], [(40, 0), (40, 30)], [(70, -5), (70, 5)]
    edges = as_graph(table(road, side, bridge))
    assert sorted(edges["length"]) == [10, 30, 40, 60]
    assert len({*edges.u, *edges.v}) == 6


def test_continuations_merge_and_repeats_count_once():
    parts = MultiLineString([[(0, 0), (10, 0), (10, 0)], [(30, 0), (10, 0)]])
    edges = as_graph(table(parts, [(10, 0), (0, 0)], Point(5, 5), None))
    assert edges["length"].tolist() == [30]


def test_a_ring_is_one_edge():
    edges = as_graph(table([(0, 0), (9, 0), (9, 9)], [(9, 9), (0, 9), (0, 0)]))
    assert (edges["length"].tolist(), edges.u[0]) == ([36], edges.v[0])


def test_a_graph_keeps_its_edges_but_not_their_reverses():
    lines = [(0, 0), (10, 0)], [(10, 0), (30, 0)], [(30, 0), (10, 0)]
    edges = as_graph(table(*lines, u=[7, 8, 9], v=[8, 9, 8]))
    assert edges[["u", "v", "length"]].to_numpy().tolist() == [[0, 1, 10], [1, 2, 20]]


@pytest.mark.parametrize("lines", [[], [[(0, 0), (5, 0), (9, 0)], [(5, 0), (5, 5)]]])
def test_the_file_has_edges_then_nodes(tmp_path, lines):
    path = write_roads(as_graph(table(*lines)), tmp_path / "roads.gpkg")
    assert pyogrio.list_layers(path).tolist() == [["edges", "LineString"], ["nodes", "Point"]]
    edges, nodes = (gpd.read_file(path, layer=name) for name in ("edges", "nodes"))
    assert sorted(nodes.degree) == ([1, 1, 1, 3] if lines else [])
    at = dict(zip(nodes.id, nodes.geometry, strict=True))
    for edge in edges.itertuples():
        assert [at[edge.u].coords[0], at[edge.v].coords[0]] == edge.geometry.coords[:]
    assert list(tmp_path.iterdir()) == [path]
