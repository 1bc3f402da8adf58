from importlib.metadata import version

from fusion.checkpoint import Model
from fusion.cli.shared import show


def test_the_version_is_the_distributions(geofuse):
    assert geofuse("--version").strip() == version("geofuse")


def test_people_are_shown_no_json(capsys):
    facts = {"bands": ["a", "b"], "none": None, "kept": 0, "at": {"x": 500_000.25, "y": 0.123456}}
    show(facts | {"problems": ["One.", "Two."]})
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    expected = ["bands a, b", "kept 0", "at x: 500000.25, y: 0.1235"]
    assert lines == [*expected, "problems One.", "problems Two."]


def test_a_budget_may_be_given_and_a_model_named_by_its_folder(geofuse, project, town, tmp_path):
    path = project(training={"crops": 5000, "crop_size": 64})
    geofuse("train", path, "--out", tmp_path / "run", "--crops", 2)
    assert Model.load(tmp_path / "run/model.safetensors").card.training["crops"] == 2
    options = ["--out", tmp_path / "map", "--probability-only"]
    geofuse("predict", tmp_path / "run", f"image={town / 'train/image'}", *options)
    assert list(tmp_path.glob("map/probability/*.tif"))
