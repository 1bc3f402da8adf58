import zipfile

import geopandas as gpd
import numpy as np
import pytest
import shapely

from benchmarks.tracing import METHODS, measure, simulate
from fusion.roads import write_roads
from fusion.roads.graph import edge_table
from fusion.tracing import image, trace
from sensors.errors import InputError
from tests.rasters import NORTH, WEST, centres, utm_grid, write_raster

GRID = utm_grid(150, 150, resolution=2)
CORNER = np.array([WEST, NORTH - 300])
CROSS = [[(0, 150), (300, 150)], [(150, 0), (150, 300)]]


def placed(shape):
    return shapely.transform(shape, lambda xy: xy + CORNER)


@pytest.fixture
def traced(tmp_path):
    """Traces on a probability map of roads 8 m wide. Coordinates are from its corner."""

    def call(roads, seeds, *, hidden=None, columns=None, **options):
        pixels = shapely.points(*centres(GRID))
        shown = placed(shapely.MultiLineString(roads) - (hidden or shapely.Polygon()))
        probability = np.clip(2.5 - shapely.distance(shown, pixels) / 2, 0, 1).astype("f4")
        write_raster(tmp_path / "map.tif", probability, GRID)
        shapes = [(shapely.LineString if np.ndim(s) > 1 else shapely.Point)(s) for s in seeds]
        table = gpd.GeoDataFrame(columns, geometry=placed(shapes), crs=GRID.crs.proj)
        table.to_crs(4326).to_file(tmp_path / "seeds.geojson")
        files = [tmp_path / name for name in ("map.tif", "seeds.geojson", "out.gpkg")]
        return trace(*files, **{"kind": "probability", "width": 8, "overwrite": True} | options)

    return call


def degrees(edges):
    return sorted(np.unique(edges[["u", "v"]], return_counts=True)[1])


@pytest.mark.parametrize("method", METHODS)
def test_a_curved_road_is_followed_past_an_occlusion_in_speckle(tmp_path, method):
    error, share = measure(tmp_path, *simulate(tmp_path, 501), method)
    assert error < 1
    assert share > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_a_gap_in_a_graph_is_mended(traced, tmp_path, method):
    halves = placed(shapely.linestrings([[(0, 150), (120, 150)], [(170, 150), (300, 150)]]))
    columns = {"confidence": [0.7, 0.8], "oneway": [True, False], "speed_kph": 36, "travel_time": 1}
    old = write_roads(edge_table(halves, GRID.crs.proj, **columns), tmp_path / "a.gpkg")
    gap = shapely.box(125, 0, 165, 300)
    edges = traced(CROSS[:1], [(90, 151), (200, 148)], hidden=gap, mend=old, method=method)
    assert degrees(edges) == [1, 1, 2, 2]
    assert edges["length"].sum() == pytest.approx(300, abs=1.5)
    assert edges["confidence"][:2].tolist() == [0.7, 0.8]
    assert edges["oneway"].tolist() == [True, False, False]
    assert edges["travel_time"].sum() == pytest.approx(30, abs=0.2)
    assert list(gpd.list_layers(tmp_path / "out.gpkg")["name"]) == ["edges", "nodes"]


def test_roads_that_cross_or_end_on_each_other_share_a_node(traced):
    across, up = [(20, 150), (280, 150)], [(150, 20), (150, 280)]
    assert degrees(traced(CROSS, [across, up])) == [1, 1, 1, 1, 4]
    seeds, names = [across[0], up[0], across[1], (150, 145)], {"Road": [*"abab"]}
    assert degrees(traced(CROSS, seeds, columns=names)) == [1, 1, 1, 3]


def test_a_road_that_is_seeded_twice_is_traced_once(traced):
    edges = traced(CROSS, [(40, 150), (250, 150)], columns={"id": [1, 2]}, by="id", method="kalman")
    assert edges["length"].sum() == pytest.approx(300, abs=25)


@pytest.mark.parametrize("method", ["kalman", "particle"])
def test_a_ring_closes_and_reach_limits_a_tracker(traced, method):
    ring = shapely.Point(150, 150).buffer(100).exterior
    edges = traced([ring], [(250, 150)], method=method)
    assert degrees(edges) == [2]
    assert edges["length"].sum() == pytest.approx(ring.length, rel=0.01)
    assert traced([ring], [(250, 150)], method=method, reach=50)["length"].sum() == pytest.approx(
        100, abs=12
    )


def test_a_tracker_says_where_it_lost_the_road(traced, capsys):
    gap = shapely.box(100, 0, 200, 300)
    edges = traced(CROSS[:1], [(30, 150), (270, 150)], hidden=gap, method="kalman", gap=20)
    assert len(edges) == 2
    assert "lost at longitude" in capsys.readouterr().err


def test_a_tracker_invents_no_road_in_speckle(tmp_path, capsys):
    power = np.random.default_rng(0).gamma(4, 0.025, GRID.shape).astype("f4")
    write_raster(tmp_path / "sar.tif", power, GRID)
    gpd.GeoSeries([placed(shapely.Point(50, 150))], crs=GRID.crs.proj).to_file(tmp_path / "a.gpkg")
    files = [tmp_path / name for name in ("sar.tif", "a.gpkg", "out.gpkg")]
    assert trace(*files, method="kalman", scale="power").empty
    assert "no road stands out" in capsys.readouterr().err


def test_only_the_ground_near_the_seeds_is_read(tmp_path, monkeypatch):
    _, clicks, _ = simulate(tmp_path, 501)
    (tmp_path / "vast.vrt").write_text(
        """<VRTDataset rasterXSize="200000" rasterYSize="200000"><SRS>EPSG:32633</SRS>
        <GeoTransform>500000, 2, 0, 5000000, 0, -2</GeoTransform>
        <VRTRasterBand dataType="Float32" band="1"><SimpleSource>
        <SourceFilename relativeToVRT="1">sar.tif</SourceFilename>
        <SrcRect xOff="0" yOff="0" xSize="256" ySize="256"/>
        <DstRect xOff="0" yOff="0" xSize="256" ySize="256"/>
        </SimpleSource></VRTRasterBand></VRTDataset>"""
    )
    gpd.GeoSeries(shapely.points(clicks), crs=32633).to_file(tmp_path / "seeds.gpkg")
    sizes, pixels = [], image._Darkness.pixels
    monkeypatch.setattr(
        image._Darkness, "pixels", lambda s, g: sizes.append(g.extent.area) or pixels(s, g)
    )
    files = [tmp_path / name for name in ("vast.vrt", "seeds.gpkg", "out.gpkg")]
    assert trace(*files, scale="power", width=9)["length"].sum() == pytest.approx(370, abs=10)
    assert sum(sizes) < 10e6


@pytest.mark.parametrize(
    ("seeds", "options", "message"),
    [
        ([(20, 150), (320, 150)], [], "is outside"),
        ([(20, 150), (280, 150)], ["--width", 1.5], "below the"),
        ([(20, 150)], [], "one seed"),
        ([(20, 20), (40, 20)], ["--width", 8], "shows no road"),
        ([(20, 150)], ["--method", "kalmann"], "'kalman'"),
        ([(20, 150)], ["--by", "name"], "no attribute 'name'"),
        ([(20, 150)], None, "--kind"),
    ],
)
def test_mistakes_are_named(tmp_path, geofuse, seeds, options, message):
    road = np.zeros(GRID.shape, "f4")
    road[73:77] = 1
    gpd.GeoSeries(placed(shapely.points(seeds)), crs=32633).to_file(tmp_path / "seeds.gpkg")
    files = (
        write_raster(tmp_path / "a.tif", road, GRID),
        tmp_path / "seeds.gpkg",
        tmp_path / "o.gpkg",
    )
    options = [] if options is None else [*options, "--kind", "probability"]
    assert message in geofuse("trace", *files, *options, status=2)
    assert not files[2].exists()


def test_seeds_in_a_table_or_a_kmz(traced, tmp_path):
    expected = traced(CROSS[:1], [(50, 150), (250, 150)]).union_all()
    (a, b), (c, d) = gpd.read_file(tmp_path / "seeds.geojson").get_coordinates().to_numpy()
    (x, y), line = CORNER, f"<LineString><coordinates>{a},{b} {c},{d}</coordinates></LineString>"
    with zipfile.ZipFile(tmp_path / "a.kmz", "w") as archive:
        folder = f"<Document><Folder><Placemark>{line}</Placemark></Folder></Document>"
        archive.writestr("doc.kml", f'<kml xmlns="http://www.opengis.net/kml/2.2">{folder}</kml>')
    tables = {
        "a.csv": f"\ufeffRoad;Latitude;LON\r\nA;{b};{a}\r\n;;\r\nA;{d};{c}\r\n".replace(".", ","),
        "xy.csv": f"x,y\n{x + 50},{y + 150}\n{x + 250},{y + 150}\n",
        "bad.csv": f"lon,lat\n{a},{b}\n{c},north\n",
    }
    for name, text in tables.items():
        (tmp_path / name).write_bytes(text.encode())

    def run(name, **options):
        files = tmp_path / "map.tif", tmp_path / name, tmp_path / "out.gpkg"
        return trace(*files, kind="probability", width=8, overwrite=True, **options).union_all()

    for line in run("a.kmz"), run("a.csv"), run("xy.csv", crs=str(GRID.crs)):
        assert line.hausdorff_distance(expected) < 0.01
    with pytest.raises(InputError, match="no CRS"):
        run("xy.csv")
    with pytest.raises(InputError, match="seed 2 has no position"):
        run("bad.csv")
