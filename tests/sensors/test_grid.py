import numpy as np
import pytest
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from sensors.errors import InputError
from sensors.grid import Footprint, find_scenes, is_metric, parse_crs, touching_groups
from tests.rasters import NORTH, WEST, utm_grid


def scenes_of(*grids, resolution=1, **options):
    return find_scenes([Footprint.of(grid) for grid in grids], resolution, **options)


def test_adjoining_files_make_one_scene_and_distant_ones_keep_their_own_pixels():
    far = utm_grid(west=WEST + 90_000.25)
    near, distant = scenes_of(utm_grid(), far, utm_grid(west=WEST + 64))
    assert near.grid == utm_grid(64, 128)
    assert distant.grid == far


def test_only_ground_within_the_area_is_kept():
    area = utm_grid(10, 20, west=WEST + 5, north=NORTH - 5)
    (scene,) = scenes_of(utm_grid(), utm_grid(west=WEST + 999), within=[area.extent])
    assert scene.grid == area


def test_scenes_on_two_continents_are_each_in_true_metres():
    grids = [GeoBox((9, 9), Affine(1e-4, 0, lon, 0, -1e-4, 40), "EPSG:4326") for lon in (-100, 20)]
    scenes = scenes_of(*grids)
    assert [scene.grid.crs.epsg for scene in scenes] == [32614, 32634]
    assert all(is_metric(scene.outline) for scene in scenes)


def test_an_absurd_grid_is_refused():
    with pytest.raises(InputError, match="resolution in metres"):
        scenes_of(utm_grid(), resolution=1e-5)


def test_a_city_of_shapes_is_grouped_without_pairing_them_all():
    corners = np.random.default_rng(0).uniform(0, 600, (50_000, 2))
    corners[1::2] += 1200
    groups = touching_groups(shapely.box(*corners.T, *(corners + 10).T), gap=500)
    assert [group.tolist() for group in groups] == [list(range(n, 50_000, 2)) for n in (0, 1)]


def test_a_compound_crs_may_be_written_as_two_codes():
    assert parse_crs("EPSG:2991+6360").proj.axis_info[2].unit_name == "US survey foot"
