"""A probability to building polygons."""

from pathlib import Path

import numpy as np

from benchmarks.speed.harness import Job, Peer
from benchmarks.speed.rasters import CRS, STRIP, within, write_square

PLOT, RESOLUTION = 64, 0.5


def houses(folder: Path, pixels: int) -> None:
    """Rectangles of 7 to 18 m at any angle, on three in five plots."""
    import cv2

    def strip(top: int, side: int) -> np.ndarray:
        random, mask = np.random.default_rng(top), np.zeros((STRIP, side), np.uint8)
        for y, x in np.argwhere(random.random((STRIP // PLOT, side // PLOT)) < 0.6):
            centre = (x + 0.5) * PLOT, (y + 0.5) * PLOT
            corners = cv2.boxPoints((centre, random.uniform(14, 36, 2), random.uniform(0, 90)))
            cv2.fillPoly(mask, [corners.round().astype(np.int32)], 255)
        return cv2.blur(mask, (3, 3))

    write_square(
        folder / "buildings.tif", pixels, RESOLUTION, strip, dtype="uint8", compress="deflate"
    )


def outline(inputs: Path, out: Path) -> tuple[int, float]:
    from fusion.buildings import buildings

    found = buildings(inputs / "buildings.tif", out / "buildings.gpkg")
    return len(found), found.area.sum()


def with_gdal(inputs: Path, out: Path) -> tuple[int, float]:
    """Simplified pixel outlines, with no right angles and no confidence."""
    import geopandas as gpd
    import rasterio.features
    import shapely.geometry

    with rasterio.open(inputs / "buildings.tif") as raster:
        mask = raster.read(1) > 127
        shapes = rasterio.features.shapes(mask.view(np.uint8), mask, transform=raster.transform)
        outlines = gpd.GeoSeries([shapely.geometry.shape(each) for each, _ in shapes], crs=CRS)
    found = outlines.simplify(RESOLUTION)
    found.to_file(out / "buildings.gpkg")
    return len(found), found.area.sum()


def same_buildings(ours: tuple[int, float], theirs: tuple[int, float]) -> str:
    return f"{within('buildings', ours[0], theirs[0], 0)}; {within('m²', ours[1], theirs[1], 0.02)}"


JOBS = {
    "buildings": Job(
        "pixels",
        (1024**2, 8192**2, 40_000**2),
        houses,
        outline,
        "buildings {inputs}/buildings.tif {out}/buildings.gpkg",
        Peer("GDAL's polygonize + simplify", with_gdal, same_buildings, module="rasterio"),
    )
}
