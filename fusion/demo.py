"""`geofuse demo`: the whole way on a simulated town."""

from pathlib import Path
from typing import Any

from fusion.results import REPORT
from fusion.run import run
from sensors.files import PathLike, check_output, whole_or_nothing
from sensors.progress import say
from sensors.simulate import simulate_town

NOTE = "All of this data is simulated. Its scores say nothing about real ground."


def demo(
    folder: PathLike = "geofuse-demo",
    *,
    size: int = 1024,
    crops: int = 3000,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a town `size` metres wide as raw files into `folder/town`, and map it."""
    town = Path(folder, "town")
    check_output(Path(folder, REPORT), overwrite=overwrite)
    check_output(town, overwrite=overwrite)
    say(NOTE)
    with whole_or_nothing(town) as scratch, simulate_town(scratch, size=size).open("a") as file:
        # Without pretrained weights, the demo downloads nothing.
        file.write(f"model: {{pretrained: false}}\ntraining: {{crops: {crops}}}\n")
    return run(town / "project.yaml", folder, notes=[NOTE], overwrite=overwrite)
