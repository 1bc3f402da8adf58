import sys
from datetime import date
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from sensors.errors import InputError
from sensors.sar import select_scenes
from sensors.source import open_source
from tests.rasters import utm_grid, write_raster


def test_without_pyrosar_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyroSAR", None)
    (tmp_path / "scenes.db").touch()
    with pytest.raises(InputError, match=r"needs pyroSAR.*environment\.yml"):
        open_source("sar", tmp_path / "scenes.db").footprints()


@pytest.mark.conda
@pytest.mark.skipif(not find_spec("pyroSAR"), reason="needs pyroSAR, from environment.yml")
class TestWithPyrosar:
    @pytest.fixture
    def folder(self, data):
        return data / "samples/s1-safe"

    @pytest.fixture
    def database(self, folder, tmp_path):
        import pyroSAR

        with pyroSAR.Archive(str(tmp_path / "scenes.db")) as archive:
            archive.insert([str(path) for path in (*folder.glob("*.SAFE"), *folder.glob("zips/*"))])
        return tmp_path / "scenes.db"

    def test_a_folder_and_its_database_give_the_same_scenes(self, folder, database):
        before = database.read_bytes()
        scenes = select_scenes(folder)
        assert [(s.sensor, s.time.date(), s.orbit_state, s.relative_orbit) for s in scenes] == [
            ("S1A", date(2015, 2, 22), "ascending", 117),
            ("S1A", date(2021, 1, 19), "descending", 79),
            ("S1B", date(2021, 12, 23), "descending", 22),
        ]
        assert select_scenes(database) == scenes
        assert database.read_bytes() == before

    @pytest.mark.parametrize(
        ("condition", "endings"),
        [
            ({"area": (12.4, 41.8, 12.6, 42.0)}, ["5371"]),
            ({"dates": (date(2015, 2, 22), date(2021, 1, 19))}, ["3768", "8255"]),
            ({"orbit_state": "descending"}, ["8255", "5371"]),
            ({"relative_orbit": 117, "polarisations": ["vh"]}, ["3768"]),
        ],
    )
    def test_selection(self, database, condition, endings):
        assert [Path(s.path).stem[-4:] for s in select_scenes(database, **condition)] == endings

    @pytest.mark.parametrize(
        "condition", [{"polarisations": ["HH"]}, {"dates": (date(2019, 1, 1), date(2019, 2, 1))}]
    )
    def test_an_empty_selection_names_its_cause(self, database, condition):
        with pytest.raises(InputError, match=f"`{next(iter(condition))}`.* from 2015-02-22"):
            select_scenes(database, **condition)

    def test_what_is_no_archive_is_refused(self, tmp_path):
        (tmp_path / "notes.db").write_text("not a database" * 100)
        with pytest.raises(InputError, match="cannot be read as a pyroSAR archive"):
            select_scenes(tmp_path / "notes.db")
        with pytest.raises(InputError, match="no scene that pyroSAR identifies"):
            select_scenes(tmp_path)

    def test_a_database_is_a_source(self, database):
        source = open_source("sar", database, area=(12.4, 41.8, 12.6, 42.0), polarisations=["VV"])
        assert source.describe()["dates"] == ["2021-12-23"]

    def test_outputs_named_by_pyrosar_are_a_series(self, folder, tmp_path):
        import pyroSAR
        from pyroSAR.ancillary import find_datasets

        scenes, grid = select_scenes(folder), utm_grid(20, 20, 10)
        for number, scene in enumerate(scenes, 1):
            stem = pyroSAR.identify(scene.path).outname_base()
            decibels = np.full(grid.shape, -10 * number, "float32")
            write_raster(tmp_path / f"{stem}_VV_gamma0-rtc_db.tif", decibels, grid)
        assert len(find_datasets(str(tmp_path), polarization="VV")) == 3
        source = open_source("sar", tmp_path)
        assert [(each.time, *each.track) for each in source.series] == [
            (scene.time, scene.orbit_state, scene.relative_orbit) for scene in scenes
        ]
        np.testing.assert_allclose(source.layer(grid)[:, 0, 0, 0], [0.1, 0.01, 0.001], rtol=1e-5)
