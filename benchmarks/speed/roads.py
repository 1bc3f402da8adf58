"""A probability to a road graph, whole or from seeds, and scoring and comparing graphs."""

import math
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.harness import Job, Peer
from benchmarks.speed.rasters import CRS, NORTH, STRIP, WEST, grid, read, within, write_square

BLOCK, WIDTH, THRESHOLD = 160, 7, 0.3


def _sides(corners: np.ndarray) -> np.ndarray:
    pairs = [np.stack([c[:-1], c[1:]], 2) for c in (corners, corners.swapaxes(0, 1))]
    return np.concatenate([each.reshape(-1, 2, 2) for each in pairs])


def streets(folder: Path, pixels: int) -> None:
    """A jittered street grid at 1 m, with a fifth of its streets missing."""
    import cv2

    random, reach = np.random.default_rng(0), math.isqrt(pixels) + BLOCK
    corners = np.moveaxis(np.mgrid[:reach:BLOCK, :reach:BLOCK], 0, -1)
    lines = _sides(corners + random.integers(-40, 40, corners.shape)).astype(np.int32)
    lines = lines[random.random(len(lines)) > 0.2]

    def strip(top: int, side: int) -> np.ndarray:
        mask = np.zeros((STRIP + 2, side), np.uint8)
        near = lines[np.abs(lines[:, 0, 1] - top - STRIP / 2) < STRIP + BLOCK]
        cv2.polylines(mask, near - np.int32((0, top - 1)), False, 255, WIDTH - 1)
        return cv2.blur(mask, (3, 3))[1:-1]

    write_square(folder / "roads.tif", pixels, 1, strip, dtype="uint8", compress="deflate")


@cache
def _probability(inputs: Path) -> np.ndarray:
    return read(inputs / "roads.tif") / 255


def extract(inputs: Path, _: Path) -> float:
    from fusion.roads import extract_roads
    from sensors.layer import as_layer

    pixels = _probability(inputs)
    return extract_roads([as_layer(pixels[None], grid(*pixels.shape, 1), ["road"])]).length.sum()


def extract_file(inputs: Path, out: Path) -> float:
    from fusion.roads import roads

    return roads(inputs / "roads.tif", out / "roads.gpkg").length.sum()


def _sknw_edges(mask: np.ndarray) -> list[tuple[int, int, dict[str, Any]]]:
    import sknw
    from skimage.morphology import skeletonize

    return list(sknw.build_sknw(skeletonize(mask), multi=True).edges(data=True))


def with_sknw(inputs: Path, _: Path) -> float:
    return sum(edge["weight"] for _, _, edge in _sknw_edges(_probability(inputs) >= THRESHOLD))


def file_with_sknw(inputs: Path, out: Path) -> float:
    """With no bridging, tidying, widths or layer of nodes."""
    import geopandas as gpd
    import rasterio
    import shapely

    with rasterio.open(inputs / "roads.tif") as raster:
        u, v, edges = zip(*_sknw_edges(raster.read(1) >= THRESHOLD * 255), strict=True)
    lines = [
        shapely.linestrings((edge["pts"][:, ::-1] + 0.5) * (1, -1) + (WEST, NORTH))
        for edge in edges
    ]
    lines = shapely.simplify(lines, 1, preserve_topology=False)
    gpd.GeoDataFrame({"u": u, "v": v}, geometry=lines, crs=CRS).to_file(out / "roads.gpkg")
    return shapely.length(lines).sum()


def winding_road(folder: Path, metres: int) -> None:
    """A road 8 m wide that crosses a square from west to east, and a seed every 200 m."""
    import geopandas as gpd

    def south(east: np.ndarray) -> np.ndarray:
        return metres / 2 + 40 * np.sin(east / 90)

    def strip(top: int, side: int) -> np.ndarray:
        rows, columns = np.ogrid[top : top + STRIP, :side]
        return (np.abs(rows - south(columns)) < 4) * np.uint8(255)

    write_square(folder / "road.tif", metres**2, 1, strip, dtype="uint8", compress="deflate")
    east = np.arange(20, metres, 200)
    seeds = gpd.points_from_xy(WEST + east, NORTH - south(east), crs=CRS)
    gpd.GeoSeries(seeds).to_file(folder / "seeds.gpkg")


def trace(inputs: Path, out: Path) -> None:
    from fusion.tracing import trace

    trace(inputs / "road.tif", inputs / "seeds.gpkg", out / "roads.gpkg", kind="probability")


def two_maps(folder: Path, edges: int) -> None:
    """A jittered grid of 100 m blocks, and a proposal a metre off that lacks a tenth of it."""
    import shapely

    from fusion.roads import write_roads
    from fusion.roads.graph import edge_table

    random, side = np.random.default_rng(0), round((edges / 2) ** 0.5) + 1
    corners = 100 * np.moveaxis(np.indices((side, side)), 0, -1) + (WEST, NORTH)
    corners = corners + random.normal(0, 12, corners.shape)
    truth, proposal = _sides(corners), _sides(corners + random.normal(0, 1, corners.shape))
    for name, lines in ("truth", truth), ("proposal", proposal[random.random(len(truth)) > 0.1]):
        table = edge_table(shapely.linestrings(lines), CRS, confidence=np.ones(len(lines)))
        write_roads(table, folder / f"{name}.gpkg")


def apls(inputs: Path, _: Path) -> None:
    from fusion.metrics.apls import estimate_apls
    from fusion.metrics.network import Network
    from fusion.roads import read_roads

    sides = (Network(read_roads([inputs / f"{name}.gpkg"])) for name in ("truth", "proposal"))
    print("  APLS {:.4f} ± {:.4f}".format(*estimate_apls(*sides)))


def score(inputs: Path, _: Path) -> None:
    from fusion.metrics import score

    score(inputs / "truth.gpkg", inputs / "proposal.gpkg")


def diff(inputs: Path, out: Path) -> None:
    from fusion.diff import diff

    diff(inputs / "proposal.gpkg", inputs / "truth.gpkg", out / "changes.gpkg")


SKNW = "skeletonize + sknw"
JOBS = {
    # sknw measures along the pixel staircase, which adds up to 8%.
    "roads-in-memory": Job(
        "pixels",
        (1024**2, 8192**2, None),
        streets,
        extract,
        None,
        Peer(SKNW, with_sknw, partial(within, "metres", share=0.08), module="sknw"),
    ),
    "roads": Job(
        "pixels",
        (1024**2, 8192**2, 40_000**2),
        streets,
        extract_file,
        "roads {inputs}/roads.tif {out}/roads.gpkg",
        Peer(SKNW, file_with_sknw, partial(within, "metres", share=0.02), module="sknw"),
    ),
    "trace": Job(
        "m",
        (512, 8192, None),
        winding_road,
        trace,
        "trace {inputs}/road.tif {inputs}/seeds.gpkg {out}/roads.gpkg --kind probability",
    ),
    "apls": Job("edges", (1e3, 1e5, None), two_maps, apls),
    "score": Job(
        "edges",
        (1e3, 1e4, None),
        two_maps,
        score,
        "score {inputs}/truth.gpkg {inputs}/proposal.gpkg",
    ),
    "diff": Job(
        "edges",
        (1e3, 1e4, None),
        two_maps,
        diff,
        "diff {inputs}/proposal.gpkg {inputs}/truth.gpkg {out}/changes.gpkg",
    ),
}
