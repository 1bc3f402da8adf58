import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from fusion.buildings import BuildingSettings, buildings, extract_buildings
from fusion.metrics import score, score_polygons
from fusion.probability import SETTINGS_TAG
from fusion.targets import TARGETS
from sensors.cog import write_cog
from sensors.elevation import Elevation
from sensors.errors import InputError
from sensors.raster import read_raster
from sensors.stack import stack_sources
from tests.fusion.test_buildings import GRID, TERRACE, drawn, heads, table
from tests.rasters import utm_grid, write_raster

MASK = drawn(TERRACE).values[0].astype("u1")


def polygons(*boxes):
    return table([shapely.box(*box) for box in boxes]).to_frame("geometry")


def test_a_building_is_whole_across_files_and_gets_its_height(tmp_path):
    for name, columns in (("a", slice(0, 50)), ("b", slice(50, 160))):
        write_raster(tmp_path / "in" / f"{name}.tif", 255 * MASK[:, columns], GRID[:, columns])
    height = write_raster(tmp_path / "h.tif", MASK * np.float32(6.5), GRID)
    buildings(tmp_path / "in", tmp_path / "out.gpkg", height=height)
    found = gpd.read_file(tmp_path / "out.gpkg", layer="buildings")
    np.testing.assert_allclose(found[["area", "confidence", "height"]], [[560, 1, 6.5]])


def test_degrees_give_square_metres(tmp_path):
    grid = GeoBox.from_bbox((15, 60, 15.0016, 60.0006), "EPSG:4326", shape=GRID.shape, tight=True)
    found = buildings(write_raster(tmp_path / "p.tif", MASK, grid), tmp_path / "out.gpkg")
    assert found["area"].tolist() == pytest.approx([MASK.sum() * 0.558 * 0.557], rel=0.02)


def test_a_models_file_repeats_its_polygons_unless_overruled(tmp_path):
    settings, path = BuildingSettings(threshold=0.1), tmp_path / "p.tif"
    faint = heads(TERRACE, tmp_path) * np.float32([0.2, 1, 1])[:, None, None]
    write_cog(faint, path, fraction=True, tags={SETTINGS_TAG: settings.model_dump_json()})
    found = buildings(path, tmp_path / "a.gpkg")
    assert len(found) == 5
    assert found.equals(extract_buildings([read_raster(path)], settings))
    assert buildings(path, tmp_path / "b.gpkg", threshold=0.5).empty
    assert gpd.read_file(tmp_path / "b.gpkg").empty
    assert score(tmp_path / "labels.gpkg", path)["building_f1"] == 1


def test_bad_input_is_refused_and_results_are_safe(tmp_path):
    path, out = write_raster(tmp_path / "p.tif", MASK, GRID), tmp_path / "out.gpkg"
    surface = write_raster(tmp_path / "s.tif", MASK + np.float32(300), GRID)
    far = write_raster(tmp_path / "far.tif", MASK, utm_grid(120, 160, west=400_000))
    out.write_text("finished")
    for options, message in [
        ({"overwrite": False}, "already exists"),
        ({"threshold": 30}, "threshold is 30"),
        ({"height": surface}, "is a DSM"),
        ({"height": far}, "does not overlap"),
    ]:
        with pytest.raises(InputError, match=message):
            buildings(path, out, **{"overwrite": True} | options)
    with pytest.raises(InputError, match="GeoPackage"):
        buildings(path, path, overwrite=True)
    assert out.read_text() == "finished"


@pytest.mark.parametrize(("kind", "expected"), [("height", [6.5]), ("dtm", [])])
def test_the_target_takes_heights_from_a_source_that_has_them(tmp_path, kind, expected):
    path = write_raster(tmp_path / "h.tif", MASK * np.float32(6.5), GRID)
    stack = stack_sources({"elevation": Elevation(path=path, kind=kind)})
    found = TARGETS["buildings"].extract([drawn(TERRACE)], {}, stack)
    assert list(found.get("height", [])) == expected


def test_polygon_scores_have_known_values():
    truth = polygons((0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 41, 1))
    proposal = polygons((2, 0, 12, 10), (50, 0, 60, 10), (70, 0, 80, 10)).to_crs(4326)
    assert score_polygons(truth, proposal) == pytest.approx(
        {
            "building_precision": 1 / 3,
            "building_recall": 1 / 2,
            "building_f1": 0.4,
            "polygon_iou": 80 / 421,
            "boundary_iou": 16 / (5 * 36 + 1 - 16),
            "polis": 1,
            "buffer": 1,
        },
        abs=1e-5,
    )


def test_a_building_is_matched_once_and_only_above_half():
    truth = polygons((0, 0, 10, 10))
    twice = score_polygons(truth, polygons((0, 0, 10, 10), (0, 0, 10, 10)))
    assert (twice["building_precision"], twice["polygon_iou"], twice["polis"]) == (0.5, 1, 0)
    for proposal in (polygons((0, 0, 10, 5)), polygons()):
        scores = score_polygons(truth, proposal)
        assert scores["building_f1"] == 0
        assert "polis" not in scores


def test_only_the_area_counts():
    area = Geometry(table([shapely.box(0, 0, 15, 60)])[0], "EPSG:32633")
    truth, proposal = polygons((5, 5, 15, 15)), polygons((5, 5, 50, 15), (15, 20, 30, 30))
    scores = score_polygons(truth, proposal, area=area)
    assert (scores["building_f1"], scores["polygon_iou"], scores["boundary_iou"]) == (1, 1, 1)


def test_masks_and_polygons_mix(tmp_path):
    mask = write_raster(tmp_path / "mask.tif", MASK, GRID)
    named = write_cog(drawn(TERRACE[:4]), tmp_path / "named.tif", fraction=True)
    table(TERRACE).to_crs(4326).to_file(tmp_path / "houses.geojson")
    table([TERRACE[0].boundary]).to_file(tmp_path / "lines.gpkg")
    assert "apls" in score(mask, mask)
    assert score(mask, mask, target="buildings")["building_f1"] == 1
    rasters, mixed = score(mask, named), score(tmp_path / "houses.geojson", named)
    assert (rasters["iou"], rasters["pixel_f1"]) == pytest.approx((0.8, 8 / 9))
    assert (rasters["building_f1"], mixed["building_f1"]) == (1, 0)
    assert mixed["iou"] == pytest.approx(0.8, abs=1e-4)
    with pytest.raises(InputError, match="only LineString; expected the polygons"):
        score(tmp_path / "lines.gpkg", named)
    with pytest.raises(InputError, match="target is 'houses'"):
        score(mask, mask, target="houses")


def test_building_f1_equals_spacenets(data, tmp_path):
    folder = data / "scores/spacenet-buildings"
    paths = [folder / f"SN2_sample_{side}.csv" for side in ("truth", "preds")]
    scores = score(*paths)
    cities = [scores[f"building_f1_{city}"] for city in ("AOI_2_Vegas", "AOI_5_Khartoum")]
    assert cities == pytest.approx(pd.read_csv(folder / "SN2_test_results.csv").F1Score, abs=1e-12)
    assert (scores["building_precision"], scores["building_recall"]) == (87 / 144, 87 / 169)
    for tile in pd.read_csv(folder / "SN2_test_results_full.csv").itertuples():
        for path in paths:
            pd.read_csv(path).query("ImageId == @tile.imageID").to_csv(tmp_path / path.name)
        own = score(*(tmp_path / path.name for path in paths), target="buildings")
        assert own["building_f1"] == pytest.approx(tile.F1Score, abs=1e-12)


def test_a_result_without_buildings_is_scored_as_buildings(tmp_path):
    buildings(write_raster(tmp_path / "p.tif", 0 * MASK, GRID), tmp_path / "none.gpkg")
    truth = write_raster(tmp_path / "truth.tif", MASK, GRID)
    assert score(truth, tmp_path / "none.gpkg")["building_f1"] == 0
