"""Sentinel-2's cloud masks: the scene classification of L2A, or the coarser mask of L1C."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from xml.etree import ElementTree

import numpy as np
import shapely
from odc.geo.geobox import GeoBox
from rasterio.features import geometry_mask

from sensors.errors import InputError
from sensors.optical.metadata import Product
from sensors.raster import RasterFile

MASKED_CLASSES = (0, 1, 3, 8, 9, 10)
"""No data, defective, cloud shadow, cloud and cirrus. Classes 2 and 7 can hold streets."""
_LEVEL1_CLASSES = {"OPAQUE": 9, "CIRRUS": 10, "SNOW": 11}
"""What L1C marks, in the order of the bands of MSK_CLASSI, with the class that SCL gives it."""


@dataclass(frozen=True)
class CloudRaster(RasterFile):
    """A raster that reads as 1 where it holds one of `values`, and 0 elsewhere."""

    values: tuple[int, ...] = ()

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return (np.isin(stored, self.values) | np.isnan(stored)).astype(np.float32)

    def over(self, window: GeoBox) -> np.ndarray:
        """Which of a band's own pixels hold any cloud."""
        to_own = ~self.grid.transform @ window.transform
        if window.crs != self.grid.crs or not to_own.is_rectilinear or abs(to_own.a) > 1.01:
            return np.fmax.reduce(self.read(window)) > 0
        rows, columns = (
            (start + step * (np.arange(count) + 0.5)).astype(int).clip(0, size - 1)
            for start, step, count, size in zip(
                (to_own.f, to_own.c),
                (to_own.e, to_own.a),
                window.shape,
                self.grid.shape,
                strict=True,
            )
        )
        own = self.read_window(*(slice(at.min(), at.max() + 1) for at in (rows, columns)))
        return own.any(axis=0).take(columns - columns.min(), axis=1)[rows - rows.min()]


@dataclass(frozen=True)
class CloudOutlines:
    """Polygons in the CRS of the bands, as L1C has them before baseline 04.00."""

    polygons: np.ndarray

    def over(self, window: GeoBox) -> np.ndarray:
        near = self.polygons[shapely.intersects(window.extent.geom, self.polygons)]
        if not near.size:
            return np.zeros(window.shape, bool)
        return geometry_mask(near, window.shape, window.transform, invert=True)


Clouds = CloudRaster | CloudOutlines


def open_clouds(product: Product, classes: Sequence[int], crs: str | None) -> Clouds | None:
    """Where a product has these SCL classes, or None if nothing tells."""
    if "SCL" in product.bands:
        scl = replace(product.open("SCL", crs), nodata=None)
        return CloudRaster(**vars(scl), values=tuple(classes))
    if product.cloud_mask is None:
        return None
    kinds = [kind for kind, number in _LEVEL1_CLASSES.items() if number in classes]
    if isinstance(product.cloud_mask, bytes):
        return _parse_outlines(product.cloud_mask, kinds, product.path)
    bands = tuple(list(_LEVEL1_CLASSES).index(kind) + 1 for kind in kinds)
    flags = replace(RasterFile.open(product.cloud_mask, crs=crs), bands=bands, nodata=None)
    return CloudRaster(**vars(flags), values=tuple(range(1, 256))) if bands else None


def _parse_outlines(gml: bytes, kinds: Sequence[str], path: str) -> CloudOutlines:
    polygons = []
    try:
        for feature in ElementTree.fromstring(gml).iterfind(".//{*}MaskFeature"):
            if feature.findtext("{*}maskType") in kinds:
                shell, *holes = map(_ring, feature.iterfind(".//{*}posList"))
                polygons.append(shapely.Polygon(shell, holes))
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(
            f"The cloud mask of {path} cannot be read ({error}). Download it again."
        ) from error
    return CloudOutlines(np.array(polygons, object))


def _ring(positions: ElementTree.Element) -> np.ndarray:
    numbers = np.array((positions.text or "").split(), float)
    return numbers.reshape(-1, int(positions.get("srsDimension", 2)))[:, :2]
