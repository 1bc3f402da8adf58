"""What one source adds: the test IoU of a project, trained with it and without it.

    python -m benchmarks.source_gain PROJECT.yaml NAME
    python -m benchmarks.source_gain paved-roofs hyperspectral

`paved-roofs` is a simulated town whose roofs look like its roads and yards in RGB.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from fusion.project import load_project
from fusion.run import run
from sensors.simulate import simulate_town


def paved_roofs(folder):
    simulate_town(folder, sensors=("optical", "hyperspectral"), paved_roofs=True)
    with (folder / "buildings.yaml").open("a") as file:
        file.write("training: {crops: 1000}\n")
    return folder / "buildings.yaml"


def without(project, name):
    def others(sources):
        return {key: source for key, source in sources.items() if key != name}

    test = replace(project.test, sources=others(project.test.sources))
    return replace(project, sources=others(project.sources), test=test)


if __name__ == "__main__":
    path, name = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        project = load_project(paved_roofs(Path(folder)) if path == "paved-roofs" else path)
        for label, variant in (("with", project), ("without", without(project, name))):
            print(f"IoU {label} {name}: {run(variant, Path(folder, label))['iou']:.3f}", flush=True)
