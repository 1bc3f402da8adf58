"""The example projects, with their data where their comments say to put it."""

import shutil
from pathlib import Path

import pytest

from fusion.plan import plan

EXAMPLES = Path(__file__).parents[2] / "examples"
COPIES = {
    "enmap": "samples/enmap-potsdam-tiles",
    "ign": "samples/ign-lidarhd/ign-pdal-tools",
    "las-vegas/MUL": "tasks/las-vegas/MUL",
    "las-vegas/geojson/spacenetroads": "tasks/las-vegas/roads",
    "ssl4eo": "samples/ssl4eo-s12-sample",
}
FILES = {"enmap": [6], "ign-lidar": [1, 6], "las-vegas": [10], "ssl4eo": [24, 4]}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_finds_its_files(data, tmp_path, path):
    for place, copy in COPIES.items():
        (tmp_path / "data" / place).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / place).symlink_to(data / copy)
    planned = plan(shutil.copy(path, tmp_path))
    assert [source["files"] for source in planned["sources"].values()] == FILES[path.stem]
