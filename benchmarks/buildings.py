"""What polygons lose against the mask, what they save in vertices, and how long they take.

python -m benchmarks.buildings PROJECT.yaml RESULT_FOLDER [--train]

The folder is that of `geofuse run`; with --train, that of `predict` on the training sources.
"""

import sys
import timeit
from pathlib import Path

import shapely

from fusion.buildings import HEADS, extract_buildings, trace_outlines
from fusion.buildings.extract import DEFAULTS
from fusion.metrics import score_pixels, score_polygons
from fusion.probability import Probabilities
from fusion.project import load_project
from fusion.targets import TARGETS
from sensors.labels import labelled_area
from sensors.layer import grid_of

if __name__ == "__main__":
    project = load_project(sys.argv[1])
    labels = project.labels if "--train" in sys.argv else project.test.truth
    source = Probabilities(path=Path(sys.argv[2], "probability"), heads=HEADS)
    layers, settings = [layer.compute() for layer in source.layers()], source.settings(DEFAULTS)
    grids = [grid_of(layer) for layer in layers]
    truths = [labels.layer(grid) for grid in grids] if labels.is_vector else labels.native_layers()
    ground = labelled_area(truths, grids[0].crs)
    if project.test.area and "--train" not in sys.argv:
        ground &= project.test.area.to_crs(ground.crs)

    surfaces, cut = [layer[:1] for layer in layers], settings.threshold
    mask_iou = score_pixels(surfaces, truths, threshold=cut, area=ground)["iou"]
    raw = trace_outlines([(layer >= cut).astype("f4") for layer in surfaces])
    polygons = extract_buildings(layers, settings)
    true = TARGETS["buildings"].true_vectors(labels, grids)
    iou = score_polygons(true, polygons, area=ground)["polygon_iou"]
    kept, before = (shapely.get_num_coordinates(each.geometry).sum() for each in (polygons, raw))
    seconds = min(timeit.repeat(lambda: extract_buildings(layers, settings), number=1, repeat=3))
    print(f"IoU: mask {mask_iou:.4f}, polygons {iou:.4f}, lost {mask_iou - iou:.4f}")
    print(f"Vertices: pixel outline {before:,}, polygons {kept:,}, share {kept / before:.3f}")
    pixels = sum(layer[0].size for layer in layers)
    print(f"{len(polygons):,} buildings from {pixels / 1e6:.1f} M pixels in {seconds:.2f} s")
