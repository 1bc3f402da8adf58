import numpy as np
import pytest

from fusion.plan import plan
from fusion.typed_yaml import read_yaml
from sensors.errors import InputError
from tests.rasters import WEST, utm_grid, write_raster


@pytest.fixture
def project(tmp_path):
    def write(text):
        (tmp_path / "project.yaml").write_text(f"target: roads\n{text}")
        return tmp_path / "project.yaml"

    return write


def test_a_dry_run_gives_grid_sizes_and_steps_and_writes_nothing(project, tmp_path, geofuse):
    for name, grid in (("a", utm_grid(100, 200)), ("b", utm_grid(50, 50, west=WEST + 9000))):
        write_raster(tmp_path / "2024" / f"{name}.tif", np.ones((3, *grid.shape), "u1"), grid)
    write_raster(tmp_path / "mask.tif", np.eye(100, dtype="u1"), utm_grid(100, 100))
    path = project("sources: {image: {sensor: optical, path: 2024}}\nlabels: mask.tif")
    planned = plan(path)
    assert [(s["width"], s["height"]) for s in planned["scenes"]] == [(200, 100), (50, 50)]
    assert planned["bytes"]["probabilities"] == 22_500
    assert planned["bytes"]["training cache"] == 100 * 100 * (3 + 1) * 2
    printed = geofuse("run", path, "--out", tmp_path / "out", "--dry-run")
    assert "200 x 100 in EPSG:32633" in printed and "2. Train 'default' for 8,000" in printed
    assert not (tmp_path / "out").exists()
    assert "--out" in geofuse("run", path, status=2)


@pytest.mark.parametrize("strays", [1, 9])
def test_fixes_on_another_continent_cost_only_their_own_ground(project, tmp_path, strays):
    rows = [f"a,{15 + n / 2000},45,{10 * n}" for n in range(20)]
    rows += [f"b,{-100 + n / 2000},40,{10 * n}" for n in range(strays)]
    (tmp_path / "fixes.csv").write_text("\n".join(["trip,lon,lat,time", *rows]))
    planned = plan(project("sources: {gps: {sensor: gps, path: fixes.csv}}"))
    assert len(planned["scenes"]) == 1 + (strays > 1)
    assert planned["pixels"] < 50_000
    assert "without a model" in planned["steps"][1]


def test_a_pixel_larger_than_the_ground_is_named(project, tmp_path):
    write_raster(tmp_path / "a.tif", np.ones((64, 64), "u1"), utm_grid())
    with pytest.raises(InputError, match="less than one pixel of 1000 m"):
        plan(project("sources: {image: {sensor: optical, path: a.tif}}\nresolution: 1000"))


def test_numbers_with_leading_zeros_are_decimal_and_paths_stay_text():
    typed = read_yaml("relative_orbit: 022\nbands: [010, 0x10, -3]\npath: 2024-05-31")
    assert typed == {"relative_orbit": 22, "bands": [10, 16, -3], "path": "2024-05-31"}


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("path: *.tif", "in quotes"),
        (r'path: "C:\data"', "single quotes"),
        ("a:\n\tb: 1", "tabs"),
        ("a:\xa01\nb: 2", "no-break"),
    ],
)
def test_usual_slips_in_yaml_come_with_their_fix(text, fix):
    with pytest.raises(ValueError, match=fix):
        read_yaml(text)


def test_a_folder_without_a_target_gets_the_size_of_its_cubes(tmp_path):
    write_raster(tmp_path / "a.tif", np.ones((3, 50, 80), "u1"), utm_grid(50, 80))
    with pytest.raises(InputError, match=r"does not exist.*geofuse init"):
        plan(tmp_path / "project.yaml")
    (tmp_path / "project.yaml").write_text("sources: {image: {sensor: optical, path: a.tif}}")
    planned = plan(tmp_path)
    assert planned["bytes"]["cubes"] == 4 * 3 * 50 * 80
    assert "geofuse stack" in planned["steps"][-1]
