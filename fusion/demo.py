"""`geofuse demo`: the whole way on a simulated town."""

from pathlib import Path
from typing import Any

import yaml

from fusion.mapping import write_map_report
from fusion.project import load_project
from fusion.report import picture
from fusion.results import REPORT, Timings, result_folder
from fusion.run import map_project
from sensors.files import PathLike, check_output
from sensors.progress import say
from sensors.simulate import SENSORS, simulate_town

NOTE = "All of this data is simulated. Its scores say nothing about real ground."
PICTURE = "roads.jpg"
_PROJECTS = {"roads": "project.yaml", "buildings": "buildings.yaml"}


def demo(
    folder: PathLike = "geofuse-demo",
    *,
    size: int = 1024,
    crops: int = 1500,
    overwrite: bool = False,
) -> dict[str, dict[str, Any]]:
    """Write a town as five sensors' raw files, map its roads and buildings, return the scores.

    The town is `size` metres wide, and each of the two models trains on `crops` crops.
    """
    town, timings, maps = Path(folder, "town"), Timings(), {}
    # Thin encoders throughout: pretrained weights would have to be downloaded.
    settings = {"model": {"encoder": None}, "training": {"crops": crops, "learning_rate": 0.004}}
    check_output(town, overwrite=overwrite)
    names = [*_PROJECTS, REPORT, PICTURE]
    with result_folder(folder, names, inputs=(), overwrite=overwrite) as work:
        say(NOTE)
        with timings.step("Simulate"):
            simulate_town(town, size=size, sensors=SENSORS, overwrite=True)
        for target, name in _PROJECTS.items():
            say(f"\nMapping the {target} of {town / name}")
            with (town / name).open("a") as file:
                yaml.safe_dump(settings, file)
            (work / target).mkdir()
            maps[target] = map_project(load_project(town / name), work / target, None, timings)
        write_map_report(list(maps.values()), work / REPORT, "A simulated town", timings, [NOTE])
        picture(maps["roads"].as_result(), work / PICTURE)
    return {target: dict(mapped.scores) for target, mapped in maps.items()}
