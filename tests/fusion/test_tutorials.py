"""The tutorials' code blocks, in order and as written, on the smallest town with a tiny network."""

import json
import re
import runpy
import shlex
from pathlib import Path

import geopandas as gpd
import matplotlib.pyplot as plt
import numpy as np
import pytest
import yaml

from sensors.simulate.project import MIN_SIZE

ROOT = Path(__file__).parents[2]
TUTORIALS = ROOT / "docs/tutorials"
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def follow(geofuse, tmp_path, monkeypatch, capsys):
    """Follows a tutorial in an empty folder, and returns the variables of its Python blocks."""
    monkeypatch.chdir(tmp_path)

    def shrink(project, crops):
        keys = yaml.safe_load(project.read_text())
        keys["model"] = {"encoder": None, "width": 8}
        keys["training"] = {"crops": crops, "crop_size": 64, "learning_rate": 0.01}
        project.write_text(yaml.safe_dump(keys, sort_keys=False))

    def command(line, crops):
        program, name, *arguments = shlex.split(line, comments=True)
        assert program == "geofuse"
        if name == "simulate":
            arguments += ["--size", MIN_SIZE]
        if name in ("run", "compare"):
            shrink(Path(arguments[0]), crops)
        geofuse(name, *arguments)

    def page(name, crops):
        variables = {}
        for language, code in _BLOCK.findall((TUTORIALS / f"{name}.md").read_text()):
            if language == "yaml":
                Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
            elif language == "python":
                exec(code, variables)
                capsys.readouterr()
            else:
                for line in code.splitlines():
                    command(line, crops)
        return variables

    yield page
    plt.close("all")


def test_every_tutorial_is_followed():
    names = {page.stem for page in TUTORIALS.glob("*.md")}
    assert names == {"sentinel", "road-recovery", "sar-study", "buildings"}


def test_sentinel(follow):
    cube = follow("sentinel", crops=1)["cube"]
    assert (cube["s1_time"] - cube["time"] == np.timedelta64(3 * 24 + 7, "h")).all()
    assert 0 < cube["s2"].isnull().mean() < 0.6
    # The ground is the same on all five dates, of which three are stored with an offset.
    red = cube["s2"].sel(s2_band="B04")
    assert cube.sizes["time"] == 5 and (red.max("time") - red.min("time")).max() < 0.001
    assert -25 < cube["s1"].median() < -5
    assert "apls" in json.loads(Path("map/scores.json").read_text())


def test_the_sentinel_example(tmp_path):
    example = runpy.run_path(ROOT / "examples/sentinel.py")["main"]
    example(tmp_path, size=MIN_SIZE, crops=1, pretrained=False)
    assert (tmp_path / "model/model.safetensors").exists()


def test_road_recovery(follow, geofuse):
    route = follow("road-recovery", crops=28)["route"]
    scores = json.loads(geofuse("score", "town/train/roads.gpkg", "map/roads.gpkg", "--json"))
    assert scores["line_f1"] > 0.5
    true, old = (gpd.read_file(name) for name in ("town/train/roads.gpkg", "old-map.gpkg"))
    lacking = true.union_all() - old.union_all()
    new = gpd.read_file("changes.gpkg").query("change == 'new'")
    assert new.intersection(lacking.buffer(6)).length.sum() > lacking.length / 3
    assert route["length"].sum() > MIN_SIZE / 2
    assert 3 < route["length"].sum() / route["travel_time"].sum() < 15


def test_sar_study(follow):
    table = follow("sar-study", crops=1)["table"].set_index(["model", "filter"])
    assert len(table) == 6
    assert table["quality"]["mrf-genetic", "none"] > 0.5

    example = runpy.run_path(ROOT / "examples/sar_study.py")["main"]
    example(Path(), project=Path("study.yaml"), filters=["none"], crops=1, pretrained=False)
    assert "fuzzy-connectedness" in Path("study/table.md").read_text()


def test_buildings(follow, geofuse):
    truth = "town/test/buildings.gpkg"
    found = follow("buildings", crops=10)["found"]
    assert json.loads(geofuse("score", truth, "from-lidar/buildings.gpkg", "--json"))["iou"] > 0.8
    assert 2 < found["height"].median() < 40
    assert "height" not in gpd.read_file("from-image/buildings.gpkg")
