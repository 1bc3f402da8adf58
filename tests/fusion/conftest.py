import sys

import pytest
import yaml

from fusion.cli import main
from sensors.simulate import simulate_town

QUICK = {
    "model": {"encoder": None, "width": 8},
    "training": {"crops": 120, "crop_size": 64, "learning_rate": 0.01},
}


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """A small simulated town with imagery and GPS."""
    folder = tmp_path_factory.mktemp("town")
    return simulate_town(folder, size=384, sensors=("optical", "gps")).parent


@pytest.fixture(scope="session")
def project(town):
    """Writes a quick project for the town, with some keys changed, or removed by `None`."""

    def write(**changes):
        keys = yaml.safe_load((town / "project.yaml").read_text()) | QUICK | changes
        path = town / f"project-{len(list(town.glob('*.yaml')))}.yaml"
        path.write_text(yaml.safe_dump({k: v for k, v in keys.items() if v}, sort_keys=False))
        return path

    return write


@pytest.fixture
def geofuse(monkeypatch, capsys):
    """Runs the command, checks its exit status, and returns what it printed."""

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["geofuse", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err + printed.out if status else printed.out

    return call
